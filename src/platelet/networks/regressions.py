"""Nodes that are regressions on their continuous parents, with coefficients for each state of their discrete ones."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from platelet.data.cells import is_instance
from platelet.errors import DataError, listing
from platelet.networks.labelled import Family, aligned
from platelet.networks.read_only import ReadOnlyDict

INTERCEPT, SD = "(intercept)", "(sd)"  # columns of a frame of coefficients, beside one for each continuous parent

Change = Callable[[Any], Any]


@dataclass(frozen=True, eq=False)
class Regression:
    """In a network, each coefficient is an array whose first axes are the discrete parents, in order."""

    intercept: Any = 0.0
    slopes: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if is_instance(self.slopes, "pandas", "Series") and len(slopes := dict(self.slopes)) == len(self.slopes):
            object.__setattr__(self, "slopes", slopes)

    def map(self, change: Change) -> Self:
        """With the same change to each coefficient."""
        parts = {name: change(part) for name, part in vars(self).items() if name != "slopes"}
        return type(self)(**parts, slopes=ReadOnlyDict({name: change(slope) for name, slope in self.slopes.items()}))

    def columns(self) -> dict[str, Any]:
        return {INTERCEPT: self.intercept, **self.slopes}

    def switches(self, parents: Sequence[str]) -> tuple[str, ...]:
        """The discrete ones among the node's parents."""
        return tuple(parent for parent in parents if parent not in self.slopes)


@dataclass(frozen=True, eq=False)
class Gaussian(Regression):
    """A continuous node: normal, with the mean `intercept + Σ slopes[parent] * parent`.

    A coefficient is one number, or one for each state of the discrete parents: an array, dict or Series.
    A Series whose index is named after some of those parents holds for every state of the others.
    """

    sd: Any = field(kw_only=True)

    @property
    def is_constant(self) -> bool:
        return not np.any(self.sd)

    def columns(self) -> dict[str, Any]:
        return super().columns() | {SD: self.sd}

    def mean(self, values: Mapping[str, Any]) -> Any:
        """A parent that has no value counts as zero."""
        return sum((slope * values[name] for name, slope in self.slopes.items() if name in values), self.intercept)


@dataclass(frozen=True, eq=False)
class Softmax(Regression):
    """A discrete node whose states' probabilities are proportional to `exp(intercept + Σ slopes[parent] * parent)`.

    A coefficient has a number for each of the node's states, or a table of them by the discrete parents' states.
    """

    def logits(self, values: Mapping[str, Any]) -> Any:
        """A parent that has no value counts as zero."""
        terms = (slope * values[name][..., None] for name, slope in self.slopes.items() if name in values)
        return sum(terms, self.intercept)


@dataclass(frozen=True, eq=False)
class Logistic(Regression):
    """A node with two states. The log odds of `state` are `intercept + Σ slopes[parent] * parent`.

    `state` may be left out if the labels show which one means yes. Coefficients are given as for a `Gaussian`.
    """

    state: Any = field(default=None, kw_only=True)


def as_regression(values: Any) -> Regression | None:
    """Also from a frame of coefficients, as `Network.table` gives."""
    if isinstance(values, Regression):
        return values
    if not is_instance(values, "pandas", "DataFrame") or INTERCEPT not in values.columns:
        return None
    is_one_row = len(values) == 1 and not any(values.index.names)
    slopes = {name: column.iloc[0] if is_one_row else column for name, column in values.items()}
    intercept, sd = slopes.pop(INTERCEPT), slopes.pop(SD, None)
    return Softmax(intercept, slopes) if sd is None else Gaussian(intercept, slopes, sd=sd)


def checked_gaussian(node: str, switches: Family, given: Gaussian) -> Gaussian:
    checked = given.map(lambda values: _coefficient(node, switches, values))
    if checked.sd.min() <= 0 and (switches or checked.slopes or checked.sd < 0):
        raise DataError(f"The sd of {node!r} must be above zero, but found {checked.sd.min():g}.")
    return checked


def checked_softmax(node: str, switches: Family, states: Sequence[Any], given: Regression) -> Softmax:
    def by_state(values: Any) -> np.ndarray:
        is_flat = is_instance(values, "pandas", "Series") and values.index.nlevels == 1
        is_flat = is_flat and values.index.name not in switches
        is_flat |= isinstance(values, Mapping) and not any(isinstance(key, tuple) for key in values)
        is_flat |= isinstance(values, list | tuple | np.ndarray) and np.asarray(values, object).ndim == 1
        if np.isscalar(values) and values != 0:
            raise DataError(
                f"A coefficient of {node!r} needs a number for each of its states ({listing(states)}), but found "
                f"{values!r}. For the log odds of one of two states, use Logistic."
            )
        array = _coefficient(node, {**({} if is_flat else switches), node: states}, values)
        return np.broadcast_to(array, (*map(len, switches.values()), len(states)))

    return Softmax(given.intercept, given.slopes).map(by_state)


def logistic_as_softmax(node: str, switches: Family, code: int, given: Logistic) -> Softmax:
    """`code` is the state whose log odds are given."""
    return Softmax(given.intercept, given.slopes).map(
        lambda values: np.where(np.arange(2) == code, _coefficient(node, switches, values)[..., None], 0.0)
    )


def check_slopes(node: str, inputs: Sequence[str], given: Regression) -> None:
    if not isinstance(given.slopes, Mapping):
        raise DataError(f"The slopes of {node!r} must be a dict by parent, but found {given.slopes!r}.")
    if strangers := [name for name in given.slopes if name not in inputs]:
        raise DataError(
            f"Node {node!r} has a slope on {strangers[0]!r}, which is not one of its continuous parents. "
            "List it in the parents; or, if it is discrete, give the intercept a value for each of its states."
        )
    if lacking := [name for name in inputs if name not in given.slopes]:
        raise DataError(f"Node {node!r} has no slope on its continuous parent {lacking[0]!r}. Give it one.")


def _has_truth_values(values: Any) -> bool:
    if isinstance(values, Mapping | list | tuple):
        return any(map(_has_truth_values, values.values() if isinstance(values, Mapping) else values))
    cells = np.asarray(values)
    return cells.dtype == bool or (cells.dtype == object and any(type(cell) in (bool, np.bool_) for cell in cells.flat))


def _coefficient(node: str, family: Family, values: Any) -> np.ndarray:
    """A read-only copy, with an axis for each member of the family."""
    shape = tuple(map(len, family.values()))
    named = set(values.index.names) if is_instance(values, "pandas", "Series") else set()
    if named and named < family.keys() and (node in named or node not in family):
        own = _coefficient(node, {member: family[member] for member in family if member in named}, values)
        return np.broadcast_to(own[tuple(slice(None) if member in named else None for member in family)], shape)
    if _has_truth_values(values):
        raise DataError(f"The coefficients of {node!r} must be numbers, not true or false, but found {values!r}.")
    labelled = aligned(node, family, values) if family else values
    try:
        array = np.array(labelled, np.float64)
    except (TypeError, ValueError, OverflowError):
        array = None
    if array is None or array.shape not in ((), shape):
        wanted = f", or have one for each state of {listing(family)} (shape {shape})" if family else ""
        raise DataError(f"A coefficient of {node!r} must be one number{wanted}, but found {values!r}.")
    if not np.isfinite(array).all():
        raise DataError(f"The coefficients of {node!r} must be finite numbers, but found {values!r}.")
    return np.broadcast_to(array, shape)
