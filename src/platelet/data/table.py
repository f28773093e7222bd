"""Named columns, and the values of a mapping that are not arrays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from platelet.data.cells import is_instance
from platelet.data.column import Column, Origin
from platelet.data.options import ReadOptions
from platelet.data.spelling import loose_name
from platelet.errors import DataError, LimitError, did_you_mean

if TYPE_CHECKING:
    import pandas as pd

MOST_REPEATED_CELLS = 200_000_000


def refuse_misaligned(both: str, index: Any, other: Any, remedy: str) -> None:
    """pandas would pair such rows by their labels, and NumPy by their places."""
    if len(index) == len(other) and not other.equals(index) and other.is_unique and other.isin(index).all():
        raise DataError(
            f"{both} have the same index in different orders. {remedy} to pair their rows by the index, or pass "
            ".to_numpy() to pair them as they stand."
        )


@dataclass(frozen=True, eq=False)
class Table:
    columns: dict[str, Column] = field(default_factory=dict)
    constants: dict[str, Any] = field(default_factory=dict)
    is_frame: bool = False  # a file or frame, whose names match loosely, as opposed to a mapping
    index: Any = None  # a pandas frame's index
    scalar_options: ReadOptions = field(default_factory=ReadOptions, kw_only=True)  # for labels among the constants
    # All the columns side by side, unchanged for as long as this table lives. A table made from this one has none.
    block: Callable[[], np.ndarray] | None = field(default=None, init=False, repr=False)

    def with_block(self, block: Callable[[], np.ndarray] | None) -> "Table":
        """For a table that was just made."""
        object.__setattr__(self, "block", block)
        return self

    def renamed(self, names: Sequence[str]) -> "Table":
        if list(self.columns) == names:
            return self
        named = zip(names, self.columns.values(), strict=True)
        return replace(self, columns={name: Column.of(name, column) for name, column in named}).with_block(self.block)

    @cached_property
    def n_rows(self) -> int | None:
        """The common length of the columns; None if they differ or there is none."""
        lengths = {column.length for column in self.columns.values()} - {None}
        return lengths.pop() if len(lengths) == 1 else None

    @property
    def options(self) -> ReadOptions:
        """How the table was read: what was given, and what the reader chose."""
        origin = next((column.origin for column in self.columns.values()), Origin())
        return replace(origin.options, decimal=origin.options.decimal or origin.marks.decimal)

    @property
    def notes(self) -> tuple[str, ...]:
        """The choices in reading that a user should know of."""
        chosen = dict.fromkeys(note for column in self.columns.values() for note in column.origin.notes)
        return (*chosen, *self.merges)

    @property
    def merges(self) -> tuple[str, ...]:
        """A sentence for each column in which some spellings have been read as another label."""
        columns = (*self.columns.values(), *self._scalars.values())
        return tuple(f"In column {column.name!r}, {column.merged_in_words()}." for column in columns if column.merges)

    def cells_for(self, name: str) -> Column | None:
        """The single value of this name as a column with no axes, or else the column of this name."""
        if (value := self.constants.get(name)) is None:
            return self.find(name)
        if name not in self._scalars:
            self._scalars[name] = replace(Column.of(name, value), origin=Origin(options=self.scalar_options))
        return self._scalars[name]

    @cached_property
    def _scalars(self) -> dict[str, Column]:
        return {}

    def find(self, name: object) -> Column | None:
        """The column of this name. A frame also ignores case, spacing and accent composition."""
        if str(name) in self.columns or not self.is_frame:
            return self.columns.get(str(name))
        return self._by_folded_name.get(loose_name(str(name)))

    @cached_property
    def _by_folded_name(self) -> dict[str, Column | None]:
        found: dict[str, Column | None] = {}
        for name, column in self.columns.items():
            key = loose_name(name)
            found[key] = None if key in found else column
        return found

    def without_weights(self, weights: Any) -> tuple["Table", Column]:
        """The other columns, and the weights, which are given as a column's name or as a number for each row."""
        if not isinstance(weights, str):
            if is_instance(weights, "pandas", "Series") and self.index is not None:
                refuse_misaligned("The rows and the weights", self.index, weights.index, "Name a column of weights")
            return self, Column.of("weights", weights)
        if (column := self.find(weights)) is None:
            hint = did_you_mean(weights, self.columns)
            raise DataError(f"There is no column {weights!r} to take weights from.{hint}")
        return replace(self, columns={key: other for key, other in self.columns.items() if other is not column}), column

    def repeated(self, weights: Any) -> "Table":
        """Each row as many times as its weight. `weights` is a column's name, a number for each row, or None."""
        if weights is None:
            return self
        table, column = self.without_weights(weights)
        counts = column.numbers()
        is_aligned = counts.ndim == 1 and any(own.length == len(counts) for own in table.columns.values())
        if not is_aligned or not (counts >= 0).all() or (counts % 1).any() or not counts.any():
            raise DataError("Here weights are counts: whole numbers, not all 0, one for each row.")
        if counts.sum() * len(table.columns) > MOST_REPEATED_CELLS:
            raise LimitError(f"The weights add up to {counts.sum():,.0f} rows, which are too many to write out.")
        return table.take(np.repeat(np.arange(len(counts)), counts.astype(int)), len(counts))

    def take(self, rows: np.ndarray | slice, length: int | None = None) -> "Table":
        """These rows of the columns whose first axis has `length`. Messages still name the original rows."""
        length = self.n_rows if length is None else length
        if length is None:
            if any(column.length is not None for column in self.columns.values()):
                raise self._unequal_lengths()
            return self
        if not isinstance(rows, slice):
            rows = np.asarray(rows) if len(rows) else np.empty(0, int)
        origins: dict[Origin, Origin] = {}
        columns = dict(self.columns)
        for name, column in self.columns.items():
            if column.length == length:
                if column.origin not in origins:
                    origins[column.origin] = column.origin.take(rows, length)
                columns[name] = column.take(rows, origins[column.origin])
        index = self.index[rows] if self.index is not None and len(self.index) == length else self.index
        return replace(self, columns=columns, index=index)

    def frame(self, as_given: bool = False) -> "pd.DataFrame":
        """The columns as they were understood, or else `as_given`. A row of a wider column is a list."""
        import pandas as pd

        if self.n_rows is None and any(column.length is not None for column in self.columns.values()):
            raise self._unequal_lengths()
        index = pd.RangeIndex(self.n_rows or 0) if self.index is None else self.index
        content: dict[str, Any] = {}
        for name, column in self.columns.items():
            if len(column.shape) != 1:
                content[name] = column.array().tolist()
            elif (states := column.declared_states) is not None:
                content[name] = pd.Categorical.from_codes(column.codes(states), list(states))
            else:
                content[name] = column.as_given() if as_given else column.array()
        return pd.DataFrame(content, index=index)

    def _unequal_lengths(self) -> DataError:
        lengths = ", ".join(f"{name!r} has {column.length}" for name, column in self.columns.items())
        return DataError(f"Rows are needed here, but the columns differ in length: {lengths}.")
