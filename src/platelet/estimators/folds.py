"""Fit an estimator once for each fold of the rows."""

from collections.abc import Callable, Iterator
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.model_selection import KFold, StratifiedKFold, check_cv
from sklearn.utils import _safe_indexing, indexable  # the first is public too, despite its name

from platelet.estimators.base import encode_classes
from platelet.executors import Outcome, each


def take(values: Any, rows: np.ndarray) -> Any:
    return None if values is None else _safe_indexing(values, rows)


def fit_folds(
    estimator: Any,
    X: Any,
    y: Any,
    weights: Any,
    cv: Any,
    seed: Any,
    executor: Any,
    use: Callable[[Any, np.ndarray], Outcome],
) -> Iterator[Outcome]:
    """`use` each fit, with the rows that it did not see. `cv` is a number of shuffled folds, or a splitter.

    Unlike scikit-learn's own loop, this takes gaps in y, and never swallows a failed fit.
    """
    X, y, weights = indexable(X, y, weights)
    unfitted, is_stratified = clone(estimator), is_classifier(estimator) and y is not None
    if isinstance(cv, Integral):
        cv = (StratifiedKFold if is_stratified else KFold)(cv, shuffle=True, random_state=seed)

    def fold(rows: tuple[np.ndarray, np.ndarray]) -> Outcome:
        train, test = rows
        extra = {} if weights is None else {"sample_weight": take(weights, train)}
        return use(clone(unfitted).fit(take(X, train), take(y, train), **extra), test)

    return each(executor, fold, check_cv(cv).split(X, encode_classes(np.ravel(y))[0] if is_stratified else y))
