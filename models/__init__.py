"""The model library. Each builder returns a plain Pyro function, written to be read and copied."""

from platelet.models.bayes_net import bayes_net
from platelet.models.candy import candy
from platelet.models.coin import coin
from platelet.models.gaussian_mixture import gaussian_mixture
from platelet.models.naive_bayes import naive_bayes

__all__ = ["bayes_net", "candy", "coin", "gaussian_mixture", "naive_bayes"]
