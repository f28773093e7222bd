"""One named array of the data, read as numbers or as labels on demand."""

import math
import reprlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from platelet.data.cells import (
    CHUNK,
    Cells,
    Pooled,
    all_finite,
    chunks,
    code_type,
    drop_unused,
    look_up,
    pool_numbers,
    to_cells,
    total_of,
    total_of_squares,
)
from platelet.data.dates import Dates, read_dates
from platelet.data.meaning import ERROR_CELL, INFINITE, Marks, Meaning, Pool, interpret, match_states, sorted_labels
from platelet.data.options import ColumnOptions, ReadOptions
from platelet.data.spelling import MISSING, is_number, loose_key, plain_number, tidy
from platelet.data.variants import merged_spellings, one_or_two, rival_notations
from platelet.errors import DataError, listing


@dataclass(frozen=True, eq=False)
class Origin:
    """Where cells came from, for messages and for reading their numbers."""

    file: str | None = None
    rows: Any = None  # what the user calls each row; None for positions counted from 0
    marks: Marks = field(default_factory=Marks)
    options: ReadOptions = field(default_factory=ReadOptions)  # as given, or as the reader chose them
    notes: tuple[str, ...] = ()  # what the reader chose that the user should know

    def where(self, row: int | None = None, column: str | None = None) -> str:
        parts = [repr(self.file)] if self.file else []
        if row is not None:
            label = row if self.rows is None else self.rows[row]
            parts.append(f"row {label!r}" if isinstance(label, str) else f"row {label}")
        if column is not None:
            parts.append(f"column {column!r}")
        return ", ".join(parts)

    def take(self, rows: np.ndarray | slice, length: int) -> "Origin":
        names = range(length) if self.rows is None else self.rows
        if isinstance(names, range) and not isinstance(rows, slice):
            names = np.arange(names.start, names.stop, names.step)
        return replace(self, rows=names[rows])


@dataclass(frozen=True, eq=False)
class Column:
    """Nothing is read until it is asked for, so a fault in an unused column is never raised."""

    name: str
    load: Callable[[], Cells | None] = field(repr=False)
    length: int | None = field(repr=False)  # of the first axis; None for a scalar
    origin: Origin = field(default=Origin(), repr=False)
    # A file's cells before its reader turned "NA" into a gap and "01" into 1.
    load_verbatim: Callable[[], Cells | None] | None = field(default=None, repr=False)
    with_blanks: "Column | None" = field(default=None, repr=False, kw_only=True)  # if a file's blank rows are left out
    own_options: ColumnOptions | None = field(default=None, repr=False, kw_only=True)  # in place of the origin's
    # The spellings that have been read as another label so far, here or in a column that was made from this one.
    merges: dict[str, Any] = field(default_factory=dict, repr=False, kw_only=True)

    @staticmethod
    def of(name: object, values: Any) -> "Column":
        """A column from any array-like, or a 0-d one from a scalar."""
        if isinstance(values, Column):
            return values if values.name == name else replace(values, name=str(name), own_options=values.options)
        return Column.holding(str(name), _or_refuse(to_cells(values), f"Column {str(name)!r}"))

    @staticmethod
    def holding(name: str, cells: Cells) -> "Column":
        shape = _array(cells).shape
        return Column(name, lambda: cells, shape[0] if shape else None)

    @staticmethod
    def settled(name: str, cells: Cells, dates: str | None = None) -> "Column":
        """A column of labels that have been read already, so that each stands as it is spelled."""
        shape, options = _array(cells).shape, ColumnOptions(name, "exact", "label", dates)
        return _Settled(name, lambda: cells, shape[0] if shape else None, own_options=options)

    @property
    def options(self) -> ColumnOptions:
        return self.own_options or self.origin.options.for_column(self.name)

    def options_used(self) -> ColumnOptions:
        """What other rows need, to be read as these were."""
        dates = vars(self).get("dates")
        format_ = dates.format if dates and not dates.doubts and dates.format != "ISO8601" else self.options.dates
        in_days = dates.noun if dates and dates.are_numbers and "_numbers" in vars(self) else self.options.in_days
        return self.options._replace(dates=format_, merged=tuple(map(tidy, self.merges)), in_days=in_days)

    def read_like(self, earlier: ColumnOptions) -> "Column":
        """With these options, wherever it has none of its own."""
        options = (own or other for own, other in zip(self.options, earlier, strict=True))
        return replace(self, own_options=ColumnOptions._make(options))

    @property
    def shape(self) -> tuple[int, ...]:
        return _array(self._cells).shape

    @property
    def is_text(self) -> bool:
        """Whether the cells are labels. A column of numbers with a typo in it is not text."""
        return isinstance(self._cells, Pooled) and self._meaning.is_text

    @cached_property
    def dates(self) -> Dates | None:
        """If most of the labels are dates."""
        labels = [label for label in dict.fromkeys(self._meaning.values) if label is not None] if self.is_text else []
        return read_dates(labels, self.options)

    @property
    def is_dates(self) -> bool:
        """Whether `numbers` gives days: since 1970, or of a duration."""
        return self.dates is not None and self.dates.are_numbers

    @property
    def has_words(self) -> bool:
        """Whether some cells that cannot be read as numbers would do as labels."""
        return any(fault not in (ERROR_CELL, INFINITE) for fault in self._meaning.faults.values())

    @property
    def has_truth_values(self) -> bool:
        """Whether some cells that are read as 0 or 1 were not given as numbers."""
        if not isinstance(self._cells, Pooled):
            return self._cells.dtype == bool
        cells = (cell for cell, value in zip(self._cells.pool, self._meaning.values, strict=True) if value is not None)
        return any(isinstance(cell, bool) or str(cell).strip().isalpha() for cell in cells)

    @property
    def declared_states(self) -> tuple[Any, ...] | None:
        """A Categorical's categories, in their order."""
        if isinstance(self._cells, Pooled) and self._cells.is_declared:
            return tuple(map(plain_number, self._cells.pool))
        return None

    def numbers(self) -> np.ndarray:
        """int64 for whole input with no gaps, else float64 with NaN for gaps. Shared: do not write to it."""
        return self._numbers

    def moments(self, weights: np.ndarray | None = None) -> tuple[float, float] | None:
        """The mean and variance of a column of single numbers, gaps left out; None if nothing is left."""
        values = self.numbers()
        if (gaps := self.missing()) is not None:
            values, weights = values[~gaps], None if weights is None else weights[~gaps]
        if not (total := len(values) if weights is None else weights.sum()):
            return None
        if weights is None and values is self._cells and values.dtype.kind == "f":
            mean, mean_square = self._total / total, total_of_squares(values) / total
            if mean * mean < 0.99 * mean_square < math.inf:  # so that the difference loses two digits at most
                return mean, mean_square - mean**2
        mean, squares = float(np.average(values, weights=weights)), 0.0
        for part in chunks(len(values)):
            centred = values[part] - mean
            squares += np.einsum("i,i", centred, centred if weights is None else centred * weights[part])
        return mean, float(squares / total)

    def labels(self) -> tuple[Any, ...]:
        """The distinct values, with spelling variants merged: in declared order, else sorted."""
        if (declared := self.declared_states) is not None:
            return declared
        self._refuse(self._meaning.faults)
        return self._labels

    def n_labels(self) -> int:
        """Each cell that is in doubt counts as one."""
        return len(set(self._meaning.values) - {None}) + len(self._meaning.faults)

    def ordered_labels(self) -> tuple[Any, ...]:
        """The labels, for a use that may rely on their order."""
        labels = self.labels()
        if self.declared_states is None and self.dates and not self.dates.is_order_sure:
            self._refuse_labels({key: doubt for key, doubt in self.dates.doubts.items() if not key.isalpha()})
        return labels

    def digit_labels(self) -> tuple[str, ...] | None:
        """If every cell was given as text, and yet is a number: that text, in the order of the numbers."""
        cells = self._cells
        if not isinstance(cells, Pooled) or self.is_text or self._meaning.faults or self.load_verbatim:
            return None
        pairs = [
            (value, cell) for cell, value in zip(cells.pool, self._meaning.values, strict=True) if value is not None
        ]
        is_text = all(isinstance(cell, str) for _, cell in pairs) and self.origin.file is None
        return tuple(cell for _, cell in sorted(pairs)) if pairs and is_text else None

    def every_label(self) -> tuple[Any, ...]:
        """The labels, and also the cells that `labels` refuses: for a user who says that all are labels."""
        faults = self._meaning.faults
        if self.is_text:
            return self.labels()
        self._refuse({place: fault for place, fault in faults.items() if fault in (ERROR_CELL, INFINITE)})
        if codes := self._verbatim._distinct_codes() if self.load_verbatim else self._distinct_codes():
            return codes
        return sorted_labels([*self._labels, *(tidy(str(self._pooled.pool[place])) for place in faults)])

    def _distinct_codes(self) -> tuple[str, ...] | None:
        """The cells as text, if some spell one number and yet are two labels, as 1.1 and 1.10 can be."""
        if self.options.spelling == "loose" or not isinstance(self._cells, Pooled):
            return None
        pairs = enumerate(zip(self._cells.pool, self._meaning.values, strict=True))
        cells = {place: tidy(cell) for place, (cell, value) in pairs if isinstance(cell, str) and value is not None}
        numbers = {text: self._meaning.values[place] for place, text in cells.items()}
        if not (rivals := rival_notations(numbers)):
            return None
        if self.options.spelling != "exact":
            self._refuse({p: one_or_two([rivals[text]], self.options) for p, text in cells.items() if text in rivals})
        return tuple(sorted(numbers, key=lambda text: (numbers[text], text)))

    def among(self, known: Sequence[Any]) -> "Column":
        """The same cells, where those that are one of these labels are spelled as it is."""
        source, meaning = self._matched(known)
        source._refuse(meaning.faults)
        index, _, is_declared = source._pooled
        if not is_declared:
            return Column.settled(self.name, drop_unused(Pooled(index, meaning.values)), self.options.dates)
        places = {label: place for place, label in enumerate(dict.fromkeys(meaning.values))}
        codes = look_up(np.array([*map(places.__getitem__, meaning.values), -1]), index)
        return Column.settled(self.name, Pooled(codes, list(places), is_declared))

    def merged_in_words(self) -> str:
        return ", ".join(f"{spelling!r} read as {label!r}" for spelling, label in sorted(self.merges.items()))

    def codes(self, states: Sequence[Any], unknown: str = "error") -> np.ndarray:
        """Each cell's place in `states`, or -1 for a gap; with unknown="missing", -1 for other labels too."""
        if unknown not in ("error", "missing"):
            raise DataError(f"unknown= must be 'error' or 'missing', not {unknown!r}.")
        if unknown == "error" and isinstance(self._cells, np.ndarray) and (self.length or 0) > CHUNK:
            # Measurements at a discrete site fail in the first rows, before millions of them are sorted.
            self.take(slice(100), self.origin.take(slice(100), self.shape[0])).codes(states)
        source, (_, values, faults) = self._matched(states)
        source._refuse(faults)
        places = {state: code for code, state in enumerate(states)} | {None: -1}
        if unknown == "error" and (unmatched := [place for place, value in enumerate(values) if value not in places]):
            fault = f"is not one of the known states: {listing(states)}. Correct it, or declare it as a state."
            source._refuse(dict.fromkeys(unmatched, fault))
        codes = [places.get(value, -1) for value in values]
        return look_up(np.array([*codes, -1], code_type(len(states))), source._pooled.index_)

    def _matched(self, states: Sequence[Any]) -> tuple["Column", Meaning]:
        """The column whose pool is matched with these states, and what its cells mean beside them."""
        source = self._verbatim if self.load_verbatim and any(map(_parsers_change, states)) else self
        meaning = match_states(source._pool, source._meaning, states)
        source._record_merges(meaning.values)
        return source, meaning

    def _record_merges(self, labels: list[Any]) -> None:
        cells = self._pooled.pool
        if not isinstance(self._cells, Pooled) or (labels == cells and not self.merges):
            return
        for cell in self.merges.keys() & set(cells):  # as it was read beside other labels
            del self.merges[cell]
        self.merges.update(merged_spellings(cells, labels))

    def missing(self) -> np.ndarray | None:
        """A mask of the gaps, or None if there are none. A site that declares "NA" a state needs `codes`."""
        return self._missing

    def n_missing(self) -> int:
        mask = self.missing()
        return 0 if mask is None else int(np.count_nonzero(mask))

    def where(self, position: int) -> str:
        """The cell at a flat position, as its user would look for it."""
        if not self.shape:
            return self.origin.where(column=self.name)
        row, *within = map(int, np.unravel_index(position, self.shape))
        return self.origin.where(row, self.name) + (f", entry {within}" if within else "")

    def cell(self, position: int) -> Any:
        """The cell at a flat position, before any interpretation; None for a gap."""
        value = _array(self._cells).flat[position].item()
        if isinstance(self._cells, Pooled):
            return self._cells.pool[value] if value >= 0 else None
        return value if value == value else None

    def rows_spelled(self, text: str) -> np.ndarray:
        """The flat positions of the cells that hold this tidy text."""
        pool = self._cells.pool if isinstance(self._cells, Pooled) else ()
        places = [place for place, cell in enumerate(pool) if isinstance(cell, str) and tidy(cell) == text]
        return np.flatnonzero(np.isin(_array(self._cells), places) if places else [])

    def take(self, rows: np.ndarray | slice, origin: Origin) -> "Column":
        """These rows, which `origin` names."""
        verbatim = self.load_verbatim and (lambda: _rows_of(self._verbatim._cells, rows))
        cells, shared = lambda: _rows_of(self._cells, rows), self._shared
        return _RowSubset(self.name, cells, len(origin.rows), origin, verbatim, self, **shared)

    def broadcast(self, shape: tuple[int, ...]) -> "Column":
        cells, spread = self._cells, np.broadcast_to(_array(self._cells), shape)
        column = Column.holding(self.name, cells._replace(index_=spread) if isinstance(cells, Pooled) else spread)
        return replace(column, origin=Origin(marks=self.origin.marks, options=self.origin.options), **self._shared)

    def split(self, names: Sequence[str]) -> list["Column"]:
        """The columns of a 2-D column."""
        if isinstance(self._cells, Pooled):
            cells = np.array([*self._cells.pool, None], object)[self._cells.index_]
            return [Column.of(name, cells[:, place]) for place, name in enumerate(names)]
        block = self._cells
        return [
            _Strided(name, partial(block.__getitem__, (slice(None), place)), self.length, whole=self)
            for place, name in enumerate(names)
        ]

    @property
    def _shared(self) -> dict[str, Any]:
        """The fields that a column of the same cells takes over."""
        return {"own_options": self.own_options, "merges": self.merges}

    def array(self) -> np.ndarray:
        """Numbers, or labels as objects with None for gaps. An unreadable cell stays as it was typed."""
        if isinstance(self._cells, np.ndarray):
            return self._cells
        is_text, values, faults = self._meaning
        if not (is_text or faults):
            return self.numbers()
        shown = [self._cells.pool[place] if place in faults else value for place, value in enumerate(values)]
        return np.array([*shown, None], object)[self._cells.index_]

    def as_given(self) -> np.ndarray:
        """The cells for a copy of the data: numbers only if that changes no spelling, as it would in the code 01000."""
        source = self._verbatim if self.load_verbatim else self
        if isinstance(cells := source._cells, np.ndarray):
            return cells
        is_text, values, faults = source._meaning
        pairs = list(zip(cells.pool, values, strict=True))
        are_plain = (v is None or (type(v) in (int, float) and cell == str(v) and abs(v) < 2**53) for cell, v in pairs)
        if self.origin.file and not (is_text or faults) and all(are_plain):
            return self.numbers()
        is_settled = self._pool.options.na == "missing"  # the copy could not tell that NA is no label
        pool = [None if value is None and is_settled and cell in MISSING else cell for cell, value in pairs]
        return np.array([*(None if cell == "" else cell for cell in pool), None], object)[cells.index_]

    @cached_property
    def _cells(self) -> Cells:
        return _or_refuse(self.load(), self.origin.where(column=self.name))

    @cached_property
    def _verbatim(self) -> "Column":
        return Column(self.name, self.load_verbatim or self.load, self.length, self.origin, **self._shared)

    @cached_property
    def _pooled(self) -> Pooled:
        return self._cells if isinstance(self._cells, Pooled) else pool_numbers(self._cells)

    @property
    def _pool(self) -> Pool:
        index, pool, is_declared = self._pooled

        def count() -> np.ndarray:
            return np.bincount(index[index >= 0], minlength=len(pool))

        options = (
            self.options._replace(na=self.options.na or "missing") if self.origin.marks.is_na_a_gap else self.options
        )
        return Pool(pool, count, options, is_declared, self.origin.file is not None)

    @cached_property
    def _meaning(self) -> Meaning:
        _, pool, is_declared = self._pooled
        if is_declared:
            return Meaning(True, list(map(plain_number, pool)), {})
        if isinstance(self._cells, np.ndarray) and not {np.inf, -np.inf}.intersection([*pool[:1], *pool[-2:]]):
            return Meaning(False, list(map(plain_number, pool)), {})
        return interpret(self._pool, self.origin.marks, self.origin.options.decimal)

    @cached_property
    def _labels(self) -> tuple[Any, ...]:
        if isinstance(self._cells, np.ndarray):  # its pool is sorted already
            return tuple(value for value in self._meaning.values if value is not None)
        self._record_merges(self._meaning.values)
        return sorted_labels(self._meaning.values, self.dates)

    @cached_property
    def _is_finite(self) -> bool:
        cells = _array(self._cells)
        return cells.dtype.kind != "f" or math.isfinite(self._total) or all_finite(cells)

    @cached_property
    def _total(self) -> float:
        return total_of(_array(self._cells))

    @cached_property
    def _numbers(self) -> np.ndarray:
        cells = self._cells
        if isinstance(cells, Pooled):
            return self._parse(cells)
        if not self._is_finite and (infinite := np.flatnonzero(np.isinf(cells))).size:
            raise DataError(f"{_sentence(self.where(infinite[0]))}: {cells.flat[infinite[0]]} {INFINITE}")
        is_whole = cells.dtype.kind in "bi" or (cells.dtype.kind == "u" and cells.max(initial=0) < 2**63)
        is_reversed = min(cells.strides, default=0) < 0  # which PyTorch cannot take
        return cells.astype(np.int64 if is_whole else np.float64, copy=is_reversed)

    def _parse(self, cells: Pooled) -> np.ndarray:
        values = self._meaning.values
        self._refuse(self._meaning.faults)
        if self.dates and self.is_dates:
            self._refuse_labels(self.dates.doubts)
            values = list(map(self.dates.days.get, values))
        elif self.is_text:
            values = [loose_key(value) for value in values]
            fault = "is a label, but numbers are needed here. Give numbers, or model the column as categorical."
            self._refuse({place: fault for place, value in enumerate(values) if isinstance(value, str)})
            self._refuse({p: INFINITE for p, value in enumerate(values) if value in (np.inf, -np.inf)})
        numbers = [value if isinstance(value, int | float) else None for value in (*values, None)]
        if self._missing is None and all(n is None or (isinstance(n, int) and abs(n) < 2**63) for n in numbers):
            return look_up(np.array([number or 0 for number in numbers], np.int64), cells.index_)
        return look_up(np.array(numbers, np.float64), cells.index_)

    @cached_property
    def _missing(self) -> np.ndarray | None:
        cells = self._cells
        if isinstance(cells, Pooled):
            _, values, faults = self._meaning
            is_gap = [value is None and place not in faults for place, value in enumerate(values)]
            mask = look_up(np.array([*is_gap, True]), cells.index_) if any(is_gap) else cells.index_ < 0
        elif self._is_finite:
            return None
        else:
            mask = np.isnan(cells)
        return np.asarray(mask) if mask.any() else None

    def _refuse_labels(self, faults: dict[Any, str]) -> None:
        self._refuse({place: faults[label] for place, label in enumerate(self._meaning.values) if label in faults})

    def _refuse(self, faults: dict[int, str]) -> None:
        """Raise for the first cell that is at one of these places in the pool."""
        if not faults:
            return
        index, pool, _ = self._pooled
        positions = np.flatnonzero(np.isin(index, list(faults)))
        if positions.size:
            place = int(index.flat[positions[0]])
            others = " Other cells in this column are at fault too." if positions.size > 1 else ""
            cell = _SHORT.repr(pool[place])
            raise DataError(f"{_sentence(self.where(positions[0]))}: {cell} {faults[place]}{others}")


class _Settled(Column):
    """A word among its numbers is a label, and no slip."""

    @cached_property
    def _meaning(self) -> Meaning:
        pool = self._cells.pool if isinstance(self._cells, Pooled) else ()
        if any(isinstance(loose_key(label), str) for label in pool):
            return Meaning(True, list(map(plain_number, pool)), {})
        return super()._meaning


@dataclass(frozen=True, eq=False)
class _RowSubset(Column):
    """Some rows of a column. What the cells mean was settled on all of its rows."""

    whole: Column = field(default=None, repr=False)  # type: ignore[assignment]

    @cached_property
    def _meaning(self) -> Meaning:
        return self.whole._meaning if isinstance(self._cells, Pooled) else super()._meaning

    @cached_property
    def _labels(self) -> tuple[Any, ...]:
        if self.is_text or isinstance(self._cells, np.ndarray):
            return super()._labels
        return sorted_labels(drop_unused(Pooled(self._cells.index_, self._meaning.values)).pool)


@dataclass(frozen=True, eq=False)
class _Strided(Column):
    """A column of a 2-D array. One pass over the whole array is far cheaper than one per column."""

    whole: Column = field(default=None, repr=False)  # type: ignore[assignment]

    @cached_property
    def _is_finite(self) -> bool:
        return self.whole._is_finite or super()._is_finite


_SHORT = reprlib.Repr()
_SHORT.maxstring = 80


def _array(cells: Cells) -> np.ndarray:
    return cells.index_ if isinstance(cells, Pooled) else cells


def _rows_of(cells: Cells, rows: np.ndarray | slice) -> Cells:
    return cells._replace(index_=cells.index_[rows]) if isinstance(cells, Pooled) else cells[rows]


def _or_refuse(cells: Cells | None, where: str) -> Cells:
    if cells is None:
        raise DataError(
            f"{_sentence(where)} is not an array of numbers or labels. "
            "Give one value in each cell, or lists of one length, padded with None."
        )
    return cells


def _parsers_change(state: Any) -> bool:
    return isinstance(state, str) and (state in MISSING or is_number(state))


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:]
