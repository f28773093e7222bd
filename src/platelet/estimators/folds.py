"""Fit an estimator once for each fold of the rows."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.model_selection import KFold, StratifiedKFold, check_cv
from sklearn.utils import _safe_indexing, indexable  # the first is public too, despite its name

from platelet.estimators.base import encode_classes


def take(values: Any, rows: np.ndarray) -> Any:
    return None if values is None else _safe_indexing(values, rows)


def fit_folds(estimator: Any, X: Any, y: Any, weights: Any, cv: Any, seed: Any) -> Iterator[tuple[Any, np.ndarray]]:
    """Each fit, with the rows that it did not see. `cv` is a number of shuffled folds, or a scikit-learn splitter.

    Unlike scikit-learn's own loop, this takes gaps in y, and never swallows a failed fit.
    """
    X, y, weights = indexable(X, y, weights)
    is_stratified = is_classifier(estimator) and y is not None
    if isinstance(cv, Integral):
        cv = (StratifiedKFold if is_stratified else KFold)(cv, shuffle=True, random_state=seed)
    for train, test in check_cv(cv).split(X, encode_classes(np.ravel(y))[0] if is_stratified else y):
        extra = {} if weights is None else {"sample_weight": take(weights, train)}
        yield clone(estimator).fit(take(X, train), take(y, train), **extra), test
