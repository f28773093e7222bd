"""Co-training, after Blum and Mitchell: two classifiers, each with its own columns, label rows for each other."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.utils import _safe_indexing as take
from sklearn.utils import check_consistent_length, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

from platelet.errors import DataError, PlateletError, whole_number
from platelet.estimators.base import SharesExecutor, encode_classes, most_probable


class CoTraining(ClassifierMixin, MetaEstimatorMixin, SharesExecutor):
    """`views` is two lists of columns, by name or position. Rows with a gap in y are unlabelled.

    In each round, each view's classifier labels about `per_round` rows: those that it is surest of, with the classes
    in their labelled proportions. The prediction takes the views to be independent given the class.
    """

    _by_row = ("labelled_in_", "transduction_")

    def __init__(self, estimator: Any, views: Sequence[Sequence[Any]], rounds: int = 10, per_round: int = 10) -> None:
        self.estimator, self.views, self.rounds, self.per_round = estimator, views, rounds, per_round

    def fit(self, X: Any, y: Any) -> Self:
        """`transduction_` holds each row's label, given or gained, and `labelled_in_` its round: 0, or -1 for never."""
        rounds, per_round = whole_number("rounds", self.rounds), whole_number("per_round", self.per_round)
        views = self._split(X, reset=True)
        check_consistent_length(X, y)
        codes, classes = encode_classes(column_or_1d(y))
        if len(classes) < 2:
            raise DataError("Co-training needs labelled rows of two classes or more.")
        self.classes_, self.labelled_in_ = classes, np.where(codes < 0, -1, 0)
        self.class_prior_ = np.bincount(codes[codes >= 0]) / (codes >= 0).sum()
        quotas = np.maximum((per_round * self.class_prior_).round().astype(int), 1)

        def fit_views() -> list[Any]:
            known = np.flatnonzero(codes >= 0)
            return [clone(self.estimator).fit(take(view, known), self.classes_[codes[known]]) for view in views]

        self.estimators_ = fit_views()
        for turn in range(1, rounds + 1):
            if not (waiting := np.flatnonzero(codes < 0)).size:
                break
            for member, view in zip(self.estimators_, views, strict=True):
                probs = member.predict_proba(take(view, waiting))
                for code, quota in enumerate(quotas):
                    is_open = (codes[waiting] < 0) & (probs[:, code] == probs.max(1))
                    chosen = waiting[is_open][np.argsort(-probs[is_open, code], kind="stable")[:quota]]
                    codes[chosen], self.labelled_in_[chosen] = code, turn
            self.estimators_ = fit_views()
        self.transduction_ = pd.Categorical.from_codes(codes, self.classes_)
        self._class_counts = np.bincount(codes[codes >= 0])
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """P(y | both) ∝ P(y | one) P(y | other) / P(y). It is NaN where each view rules out the other's classes."""
        check_is_fitted(self)
        one, other = (m.predict_proba(view) for m, view in zip(self.estimators_, self._split(X), strict=True))
        product = one * other / self._class_counts
        with np.errstate(invalid="ignore"):
            return product / product.sum(1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        best = most_probable(self.predict_proba(X))
        return self.classes_[best]

    def _split(self, X: Any, reset: bool = False) -> list[Any]:
        if len(self.views) != 2 or any(isinstance(view, str) or not np.ndim(view) for view in self.views):
            raise PlateletError(f"views= is two lists of columns, such as [['a', 'b'], ['c']], not {self.views!r}.")
        if shared := set(self.views[0]) & set(self.views[1]):
            raise PlateletError(f"Column {min(shared)!r} is in both views, so it would count twice. Keep it in one.")
        X = X if hasattr(X, "shape") else np.array(X, object)
        validate_data(self, X, reset=reset, skip_check_array=True)
        return [take(X, list(view), axis=1) for view in self.views]
