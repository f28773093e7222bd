"""Fit an estimator once for each fold of the rows."""

from collections.abc import Callable, Iterator
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.model_selection import KFold, StratifiedKFold, check_cv
from sklearn.utils import _safe_indexing, indexable  # the first is public too, despite its name

from platelet.errors import PlateletError
from platelet.estimators.base import encode_classes
from platelet.estimators.general import Classifier, Density, Mixture, Regressor
from platelet.executors import Outcome, each
from platelet.tracing import Program, isolated, read_program
from platelet.tracing.axes.independence import generic
from platelet.tracing.axes.weights import table_axes
from platelet.tracing.rows.subsets import on_rows


def take(values: Any, rows: np.ndarray) -> Any:
    return None if values is None else _safe_indexing(values, rows)


def _read_once(estimator: Any, X: Any, y: Any) -> Program | None:
    """The model on all the rows, if each fold's can be bound to its graph and mean what a reading of its own would.

    A builder makes a model for each fold, and the labels and groups of a fold are only those that it has seen.
    """
    if type(estimator) not in (Classifier, Regressor, Density, Mixture) or "guide" in (estimator.options or {}):
        return None
    try:
        table = clone(estimator)._training_table(X, y)
        program = read_program(estimator.model, table)
    except PlateletError:  # each fold says what is wrong with its own rows
        return None
    if program.rows is None or program.n_rows != table.n_rows or len(table_axes(program)) > 1:
        return None
    if program.groups or any(map(program.binding.labels_of, program.binding.arrays)):
        return None
    with isolated():
        program.memo["generic"] = graph = generic(program, program.row_axis)
    return None if graph is None else program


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

    whole = _read_once(unfitted, X, y) if weights is None and executor is None else None

    def fold(rows: tuple[np.ndarray, np.ndarray]) -> Outcome:
        train, test = rows
        extra = {} if weights is None else {"sample_weight": take(weights, train)}
        member = clone(unfitted)
        if whole is not None:
            with isolated():
                member._fold = on_rows(whole, np.arange(whole.n_rows)[train])
        return use(member.fit(take(X, train), take(y, train), **extra), test)

    return each(executor, fold, check_cv(cv).split(X, encode_classes(np.ravel(y))[0] if is_stratified else y))
