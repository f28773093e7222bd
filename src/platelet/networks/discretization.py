"""Turn columns of numbers into bins, for a network of tables."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from platelet.data import Column, ColumnType, Table, column_types, read_data, read_every_row
from platelet.data.bins import bin_labels
from platelet.data.cells import is_instance
from platelet.errors import DataError, PlateletError, did_you_mean, listing, require_known, whole_number
from platelet.networks import cutting

if TYPE_CHECKING:
    import pandas as pd

METHODS = ("quantile", "width", "mdl", "hartemink")
_ALIASES = {"quantiles": "quantile", "interval": "width"}  # the second is bnlearn's name
_BINS = 3
_MOST_BINS = 1000

Cuts = dict[str, list[float]]


@dataclass(frozen=True, eq=False, repr=False)
class Discretization:
    """`table` has the rows with their numbers in bins, and `cuts` the boundaries in each such column.

    A bin's label is its interval, such as "(99.5, 127]", and the outer bins are unbounded. So any fit, network or file
    that is made from the table knows the cuts, and takes a raw number as evidence.
    """

    table: pd.DataFrame
    cuts: Cuts
    method: str

    def apply(self, data: Any) -> pd.DataFrame:
        """Other rows in the same bins. They need not have every column. A dict of single values is one row."""
        table = read_every_row(data)
        if not table.columns:
            table = read_data({name: [value] for name, value in table.constants.items()})
        if self.cuts and not any(map(table.find, self.cuts)):
            raise DataError(f"The rows have none of the columns that were cut: {listing(self.cuts)}.")
        return _binned(data, table, self.cuts)

    def __repr__(self) -> str:
        width = max(map(len, self.cuts), default=0)
        lines = [
            f"  {name:<{width}}  {', '.join(f'{cut:.15g}' for cut in cuts) or 'no cut'}"
            for name, cuts in self.cuts.items()
        ]
        return "\n".join([f"Cuts by {self.method}, from {len(self.table):,} rows", *lines])


def discretize(
    data: Any,
    method: str | None = None,
    target: str | None = None,
    *,
    bins: int | Mapping[str, int] | None = None,
    cuts: Mapping[str, Sequence[float]] | None = None,
    types: Mapping[str, str] | None = None,
    initial_bins: int | None = None,
) -> Discretization:
    """Bin every continuous column. Gaps stay gaps, and the other columns stay as they are.

    "quantile" gives bins of equal counts, and "width" of equal widths. "mdl" keeps only the cuts that help to predict
    the labels of `target`, and is the default if there is one. "hartemink" starts from `initial_bins` quantiles, and
    joins them so as to keep the mutual information between the columns.

    `bins` is a number (3 by default), or one for each of some columns. `cuts` sets a column's cuts by hand.
    `types` overrides which columns are "gaussian" and so binned, "categorical", or dropped with "ignore".
    """
    method = _checked_method(method, target, bins, initial_bins)
    table = read_data(data)
    if not table.n_rows:
        raise DataError("discretize needs one or more rows, in columns of the same length.")
    own = {_column(table, name, "cuts=").name: _checked_cuts(name, places) for name, places in (cuts or {}).items()}
    asked = bins.items() if isinstance(bins, Mapping) else ()
    counts = {_column(table, name, "bins=").name: _checked_count("bins", count) for name, count in asked}
    told = dict.fromkeys([*own, *counts], "gaussian") | dict(types or {})
    with warnings.catch_warnings(action="ignore"):  # an identifier is not left out here, but copied
        kinds = column_types(table, told, ("categorical", "gaussian", "ignore"), ignores_identifiers=True)
    values = {
        name: _numbers(table.columns[name])
        for name, found in kinds.items()
        if found.kind == "gaussian" and name not in own and not table.columns[name].is_dates
    }
    usual = _BINS if bins is None or isinstance(bins, Mapping) else _checked_count("bins", bins)
    counts = {name: counts.get(name, usual) for name in values}
    if method == "mdl":
        found = _for_target(values, _codes(table, _column(table, target, "target=").name, kinds, own)[0])
    elif method == "hartemink":
        labelled = [_codes(table, name, kinds, own) for name in kinds if name in own or kinds[name].states]
        found = _for_one_another(values, labelled, counts, initial_bins)
    else:
        cut = cutting.at_quantiles if method == "quantile" else cutting.at_equal_widths
        found = {name: cut(_present(numbers), counts[name]) for name, numbers in values.items()}
    own |= {name: _shortened(places, _present(values[name])) for name, places in found.items()}
    dropped = [table.find(name) for name, kind in told.items() if kind == "ignore"]
    kept = {name: column for name, column in table.columns.items() if column not in dropped}
    own = {name: own[name] for name in kept if name in own}
    return Discretization(_binned(data, replace(table, columns=kept), own), own, method)


def _checked_method(method: str | None, target: str | None, bins: Any, initial_bins: int | None) -> str:
    method = _ALIASES.get(method, method) if method else "quantile" if target is None else "mdl"
    require_known("method", method, METHODS)
    if method == "mdl" and target is None:
        raise PlateletError("method='mdl' cuts so as to predict a column of labels. Name it with target=.")
    if method != "mdl" and target is not None:
        raise PlateletError(f"method={method!r} has no use for a target. Leave out target=, or use method='mdl'.")
    if method == "mdl" and bins is not None:
        raise PlateletError("method='mdl' chooses the number of bins itself. Leave out bins=.")
    if method != "hartemink" and initial_bins is not None:
        raise PlateletError("initial_bins= is only for method='hartemink'. Leave it out.")
    return method


def _column(table: Table, name: object, option: str) -> Column:
    if (column := table.find(name)) is None:
        raise DataError(f"{option} names {name!r}, which is not a column.{did_you_mean(name, table.columns)}")
    return column


def _checked_count(option: str, count: Any) -> int:
    if (count := whole_number(option, count, 2)) > _MOST_BINS:
        raise PlateletError(f"{option}= can be at most {_MOST_BINS:,}, but it is {count:,}.")
    return count


def _checked_cuts(name: str, places: Any) -> list[float]:
    try:
        cuts = np.atleast_1d(np.asarray(places, float))
    except (TypeError, ValueError):
        cuts = np.array([np.nan])
    if cuts.ndim > 1 or not np.isfinite(cuts).all() or (np.diff(cuts) <= 0).any():
        raise DataError(f"The cuts of {name!r} must be finite numbers that increase, but found {places!r}.")
    return cuts.tolist()


def _as_written(column: Column) -> np.ndarray:
    """float32's 0.1 is 0.1, as it is in evidence, and so does not lie above a cut there."""
    numbers, cells = column.numbers(), column.array()
    return (cells.astype(str) if cells.dtype in (np.float16, np.float32) else numbers).astype(float)


def _numbers(column: Column) -> np.ndarray:
    numbers = _as_written(column)
    if numbers.ndim != 1 or np.isnan(numbers).all():
        raise DataError(f"Column {column.name!r} needs one number a row, and not only gaps, to be cut into bins.")
    return numbers


def _present(numbers: np.ndarray) -> np.ndarray:
    return numbers[~np.isnan(numbers)]


def _bin_codes(numbers: np.ndarray, cuts: Sequence[float] | np.ndarray) -> np.ndarray:
    return np.where(np.isnan(numbers), -1, np.searchsorted(cuts, numbers))


def _codes(table: Table, name: str, kinds: Mapping[str, ColumnType], own: Cuts) -> tuple[np.ndarray, int]:
    """Of a column that has labels or was cut by hand, and their number."""
    if name in own:
        return _bin_codes(_numbers(table.columns[name]), own[name]), len(own[name]) + 1
    if not (states := kinds[name].states):
        raise DataError(
            f"The target {name!r} must hold labels. Put it into bins with cuts=, "
            f"or make its numbers labels with types={{{name!r}: 'categorical'}}."
        )
    return table.columns[name].codes(states), len(states)


def _for_target(values: Mapping[str, np.ndarray], classes: np.ndarray) -> dict[str, np.ndarray]:
    found = {}
    for name, numbers in values.items():
        rows = (classes >= 0) & ~np.isnan(numbers)
        found[name] = cutting.by_description_length(numbers[rows], classes[rows])
    return found


def _for_one_another(
    values: Mapping[str, np.ndarray],
    labelled: list[tuple[np.ndarray, int]],
    counts: Mapping[str, int],
    initial_bins: int | None,
) -> dict[str, np.ndarray]:
    if not values:
        return {}
    if len(values) + len(labelled) < 2:
        raise DataError(f"Hartemink's method needs another column beside {listing(values)}. Use method='quantile'.")
    rows, most = len(next(iter(values.values()))), max(counts.values())
    usual = 50 if rows > 500 else 20 if rows > 100 else 10 if rows > 50 else 5  # as in bnlearn
    initial = max(usual, 2 * most) if initial_bins is None else _checked_count("initial_bins", initial_bins)
    if initial < most:
        raise PlateletError(f"initial_bins= must be at least the {most} bins that are wanted, but it is {initial}.")
    fine = {name: cutting.at_quantiles(_present(numbers), initial) for name, numbers in values.items()}
    columns = [(_bin_codes(values[name], cuts), len(cuts) + 1) for name, cuts in fine.items()] + labelled
    codes, sizes = zip(*columns, strict=True)
    kept = cutting.by_mutual_information(codes, sizes, [*counts.values(), *sizes[len(fine) :]])
    return {name: cuts[places] for (name, cuts), places in zip(fine.items(), kept, strict=False)}


def _shortened(cuts: np.ndarray, values: np.ndarray) -> list[float]:
    """With six digits, or as many more as keep the cuts apart and every value in its bin."""
    values = np.sort(values)
    below = np.searchsorted(values, cuts, "right")
    for digits in range(6, 17):
        short = [float(f"{cut:.{digits}g}") + 0.0 for cut in cuts]
        if len(set(short)) == len(short) and (np.searchsorted(values, short, "right") == below).all():
            return short
    return cuts.tolist()


def _binned(data: Any, table: Table, cuts: Cuts) -> pd.DataFrame:
    """The `table` was read from `data`. Its other columns are copied, not as they were understood but as they came."""
    import pandas as pd

    given = {str(name): own.array for name, own in data.items()} if is_instance(data, "pandas", "DataFrame") else {}
    for name, places in cuts.items():
        if column := table.find(name):
            labels = bin_labels(places)
            codes = column.codes(labels) if column.is_text else _bin_codes(_as_written(column), places)
            given[column.name] = pd.Categorical.from_codes(codes, labels, ordered=True)
    others = {name: column for name, column in table.columns.items() if name not in given}
    copied = replace(table, columns=others).frame(as_given=True) if others else {}
    index = pd.RangeIndex(table.n_rows or 0) if table.index is None else table.index
    return pd.DataFrame({name: given[name] if name in given else copied[name].array for name in table.columns}, index)
