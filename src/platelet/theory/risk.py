"""Risk, or mean loss, of a scikit-learn estimator: on given rows, or by cross-validation."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.metrics import pairwise_distances_argmin_min
from sklearn.utils import check_consistent_length

from platelet.errors import DataError, NotApplicableError, PlateletError, require_known
from platelet.estimators.folds import fit_folds, take

Loss = Callable[[Any, Any, Any], np.ndarray]  # from a fitted estimator, X and y, to each row's loss


@dataclass(frozen=True, eq=False)
class Risk:
    """`error` is the standard error over rows. It leaves out how much the fit varies with the training set."""

    mean: float
    error: float
    undefined: int  # rows with no prediction, which make the mean NaN
    losses: np.ndarray = field(repr=False)  # by row; NaN in rows that were never scored


def empirical_risk(estimator: Any, X: Any, y: Any = None, *, loss: str | Loss = "log", weights: Any = None) -> Risk:
    """The mean loss of a fitted estimator on these rows. `weights` are row frequencies.

    `loss` is "zero_one", "squared", "log", "quantization", or a function of (estimator, X, y) with a loss for each row.
    """
    check_consistent_length(X, y, weights)
    rows = _labelled(np.arange(np.shape(X)[0]), y)
    losses = np.full(np.shape(X)[0], np.nan)
    losses[rows] = _by_row(_find(loss), estimator, X, y, rows)
    return _summarise(losses, rows, weights)


def cross_validated_risk(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    loss: str | Loss = "log",
    cv: Any = 5,
    weights: Any = None,
    seed: int = 0,
    executor: Any = None,
) -> Risk:
    """Each row's loss under a fit to the other folds. `cv` is a number of shuffled folds, or a splitter.

    An `executor` fits and scores the folds at once.
    """
    score, (totals, counts) = _find(loss), np.zeros((2, np.shape(X)[0]))

    def scored(fitted: Any, test: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = _labelled(test, y)
        return rows, _by_row(score, fitted, X, y, rows) if rows.size else np.zeros(0)

    for rows, losses in fit_folds(estimator, X, y, weights, cv, seed, executor, scored):
        totals[rows] += losses
        counts[rows] += 1
    return _summarise(totals / np.where(counts > 0, counts, np.nan), np.flatnonzero(counts), weights)


def _by_row(loss: Loss, estimator: Any, X: Any, y: Any, rows: np.ndarray) -> np.ndarray:
    losses = np.asarray(loss(estimator, take(X, rows), take(y, rows)), float)
    if losses.shape != rows.shape:
        raise PlateletError(f"A risk needs a loss for each of the {len(rows)} rows, but got shape {losses.shape}.")
    return losses


def _labelled(rows: np.ndarray, y: Any) -> np.ndarray:
    return rows if y is None else rows[~pd.isna(np.asarray(y)[rows]).reshape(len(rows), -1).any(1)]


def _summarise(losses: np.ndarray, rows: np.ndarray, weights: Any) -> Risk:
    frequency = np.ones(len(rows)) if weights is None else np.asarray(weights, float)[rows]
    if not (frequency >= 0).all() or not (total := frequency.sum()):
        raise DataError("A risk needs rows to score, and weights that are zero or more and not all zero.")
    counted, frequency = losses[rows][frequency > 0], frequency[frequency > 0]
    mean = float(frequency @ counted / total)
    is_spread = np.isfinite(mean) and total > 1
    error = float(np.sqrt(frequency @ (counted - mean) ** 2 / total / (total - 1))) if is_spread else np.nan
    return Risk(mean, error, int(np.isnan(counted).sum()), losses)


def _find(loss: str | Loss) -> Loss:
    if callable(loss):
        return loss
    require_known("loss", loss, LOSSES)
    return LOSSES[loss]


def _required(y: Any) -> np.ndarray:
    if y is None:
        raise DataError("This loss compares predictions with the truth. Pass y.")
    return np.asarray(y).reshape(len(y), -1)


def _class_probs(classifier: Any, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
    """The probabilities of the classes, and a mask of each row's true class; a class that is new has no column."""
    return classifier.predict_proba(X), _required(y).astype(object) == classifier.classes_.astype(object)


def _zero_one(estimator: Any, X: Any, y: Any) -> np.ndarray:
    """A tie costs what a random choice among the tied classes would."""
    if not (is_classifier(estimator) and hasattr(estimator, "predict_proba")):
        return (_required(y) != _required(estimator.predict(X))).any(1).astype(float)
    probs, is_true = _class_probs(estimator, X, y)
    is_best = probs == probs.max(1, keepdims=True)
    return 1 - (is_best & is_true).sum(1) / np.where(is_best.any(1), is_best.sum(1), np.nan)


def _squared(estimator: Any, X: Any, y: Any) -> np.ndarray:
    """For a classifier this is the Brier score, summed over the classes."""
    if not is_classifier(estimator):
        return ((_required(y) - _required(estimator.predict(X))) ** 2).sum(1)
    probs, is_true = _class_probs(estimator, X, y)
    return ((probs - is_true) ** 2).sum(1) + ~is_true.any(1)


def _log(estimator: Any, X: Any, y: Any) -> np.ndarray:
    """In nats, and never clipped: a true class with probability zero costs infinity."""
    if is_classifier(estimator) and hasattr(estimator, "predict_proba"):
        probs, is_true = _class_probs(estimator, X, y)
        with np.errstate(divide="ignore"):
            return -np.log((probs * is_true).sum(1))
    if hasattr(estimator, "log_prob"):
        return -estimator.log_prob(X, _required(y))
    if hasattr(estimator, "score_samples"):
        return -estimator.score_samples(X)
    raise NotApplicableError(f"{type(estimator).__name__} gives no probabilities, so use another loss than 'log'.")


def _quantization(estimator: Any, X: Any, y: Any) -> np.ndarray:
    """The squared distance to the nearest centre."""
    centres = getattr(estimator, "cluster_centers_", getattr(estimator, "means_", None))
    if centres is None:
        raise NotApplicableError(f"{type(estimator).__name__} has no cluster_centers_ or means_ to quantize to.")
    return pairwise_distances_argmin_min(X, centres)[1] ** 2


LOSSES: dict[str, Loss] = {"zero_one": _zero_one, "squared": _squared, "log": _log, "quantization": _quantization}
