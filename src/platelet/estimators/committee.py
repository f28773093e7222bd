"""A cross-validated committee. Bagging, boosting and stacking are scikit-learn's own."""

from typing import Any, Self

import numpy as np
from sklearn.base import MetaEstimatorMixin, is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from platelet.estimators.base import SharesExecutor, most_probable
from platelet.estimators.folds import fit_folds


class Committee(MetaEstimatorMixin, SharesExecutor):
    """The average of `cv` copies of a classifier or a regressor, each fitted with one fold of the rows left out."""

    def __init__(self, estimator: Any, cv: Any = 5, random_state: Any = 0, executor: Any = None) -> None:
        self.estimator, self.cv, self.random_state, self.executor = estimator, cv, random_state, executor

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        validate_data(self, X, y, skip_check_array=True)
        self.estimators_ = list(
            fit_folds(
                self.estimator, X, y, sample_weight, self.cv, self.random_state, self.executor, lambda fit, _: fit
            )
        )
        if is_classifier(self):
            self.classes_ = np.unique(np.concatenate([member.classes_ for member in self.estimators_]))
        return self

    @available_if(lambda self: is_classifier(self))
    def predict_proba(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        spread = [m.predict_proba(X) @ (m.classes_[:, None] == self.classes_) for m in self.estimators_]
        return np.mean(spread, 0)

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        if is_classifier(self):
            return self.classes_[most_probable(self.predict_proba(X))]
        return np.mean([member.predict(X) for member in self.estimators_], 0)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        return (accuracy_score if is_classifier(self) else r2_score)(y, self.predict(X), sample_weight=sample_weight)

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.estimator)
