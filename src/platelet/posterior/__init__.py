"""Results, prediction, diagnostics and storage."""

from platelet.posterior.posterior import Posterior
from platelet.posterior.prediction import Prediction

__all__ = ["Posterior", "Prediction"]
