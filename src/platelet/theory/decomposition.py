"""The bias-variance decomposition of squared error, under each estimate."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from platelet.api.comparison import compare
from platelet.engines.problem import ESTIMATES
from platelet.errors import DataError, listing
from platelet.executors import each
from platelet.predict.prediction import Prediction
from platelet.tracing.binding import Model


def bias_variance(
    model: Model,
    datasets: Iterable[Any],
    target: str,
    truth: Any,
    *,
    given: Any = None,
    executor: Any = None,
    **options: Any,
) -> pd.DataFrame:
    """Fit each training set by ML, MAP and Bayes, and split each estimate's squared error from the truth in two.

    `truth` is the target's true mean in each row of `given` or, if it has states, their true probabilities, by state.
    Errors are summed over states and averaged over rows. `undefined` counts the training sets that gave no
    prediction; an estimate that has any is NaN, since the sets that are left are no fair sample. An `executor` fits
    the training sets at once.
    """

    def misses(data: Any) -> list[np.ndarray]:
        predictions = compare(model, data, target, given=given, **options).predictions
        aim = _aligned(truth, predictions["bayes"])
        return [_centre(predictions[name]) - aim if name in predictions else aim * np.nan for name in ESTIMATES]

    found = np.array(list(each(executor, misses, datasets)))
    if len(found) < 2:
        raise DataError("A variance needs two training sets or more. Draw them with simulate(), or by resampling rows.")
    return pd.DataFrame(map(_split, found.swapaxes(0, 1)), pd.Index(ESTIMATES, name="estimate"))


def _centre(prediction: Prediction) -> np.ndarray:
    return prediction.probs.to_numpy() if prediction.states else prediction.mean.reshape(-1, 1)


def _aligned(truth: Any, prediction: Prediction) -> np.ndarray:
    """The truth in the layout of `_centre`."""
    if prediction.states and isinstance(truth, dict | pd.Series | pd.DataFrame):
        if set(truth.keys()) != set(prediction.states):
            raise DataError(f"truth= needs a probability for each of the states {listing(prediction.states)}.")
        truth = np.stack([np.asarray(truth[state], float) for state in prediction.states], -1)
    truth, centre = np.asarray(truth, float), _centre(prediction)
    if truth.size not in (centre.shape[1], centre.size) or np.isnan(truth).any():
        raise DataError(
            f"truth= has shape {truth.shape}, but it needs {centre.shape[1]} number(s) for each of the "
            f"{len(centre)} prediction(s), with no gaps."
        )
    return np.broadcast_to(truth.reshape(-1, centre.shape[1]), centre.shape)


def _split(misses: np.ndarray) -> dict[str, float]:
    """`misses` is training sets by rows by states."""
    return {
        "squared_bias": (misses.mean(0) ** 2).sum(-1).mean(),
        "variance": misses.var(0).sum(-1).mean(),
        "error": (misses**2).sum(-1).mean(),
        "undefined": np.isnan(misses).any((1, 2)).sum(),
    }
