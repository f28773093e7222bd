"""How a graph names a node of the step before, and how rows make sequences."""

import re
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from platelet.data import Column, Table, read_data
from platelet.data.blank_rows import with_blank_rows
from platelet.errors import DataError, did_you_mean

LAG = "[t-1]"
_TIMED = re.compile(r"\[\s*t\s*(?:[-+\N{MINUS SIGN}]\s*\d+\s*)?\]\Z")


def lagged(node: str) -> str:
    return node + LAG


def is_lagged(name: str) -> bool:
    if (time := _TIMED.search(str(name))) and time[0] != LAG:
        node = name[: time.start()]
        raise DataError(
            f"{name!r} is in neither slice: write {node!r} for this step, and {lagged(node)!r} for the one before. "
            "For a longer lag, add a node that copies the one before."
        )
    return time is not None


def present(name: str) -> str:
    return name.removesuffix(LAG)


class Sequences(NamedTuple):
    """The rows of one sequence are in order of time, but need not be adjacent."""

    order: np.ndarray  # the row at each step
    starts: np.ndarray  # whether each step begins a sequence
    labels: list[object]  # of the sequences, in the order of their steps


def read_in_order(data: Any) -> Table:
    """A blank row within a file is a step at which nothing was seen."""
    return with_blank_rows(read_data(data), but_final=True)


def not_discrete(name: str) -> DataError:
    return DataError(
        f"A dynamic Bayes net has discrete nodes, but {name!r} is continuous. Cut it into bins with `discretize`, "
        f"pass types={{{name!r}: 'categorical'}}, or leave it out."
    )


def read_sequences(table: Table, sequence: str | None, known: Collection[str]) -> Sequences:
    """Any column but the `known` ones could be the true sequences or the true clock, so it must agree with these."""
    found, used = _grouped(table, sequence), [table.find(name) for name in (*known, sequence)]
    for column in table.columns.values():
        if column not in used:
            _check_spare(column, found, f"The column {column.name!r}", "leave the column out")
    for level in range(getattr(table.index, "nlevels", 0)):
        cells = table.index.get_level_values(level)
        is_data = cells.name is not None or table.index.nlevels > 1
        if cells.name not in table.columns and (is_data or cells.inferred_type in ("datetime64", "date", "period")):
            column = Column.of("index", cells.to_timestamp() if cells.inferred_type == "period" else cells)
            _check_spare(column, found, "The index" + (f" {cells.name!r}" if cells.name else ""), "drop the index")
    return found


def _check_spare(column: Column, sequences: Sequences, subject: str, remedy: str) -> None:
    """A column tells nothing new if it is constant within each sequence, or rises at every step."""
    places, is_ordered = _places(column)
    rows, moves = _moves(places, sequences)
    if not moves.any() or (is_ordered and (moves > 0).all()):
        return
    if not is_ordered:
        finding = f"changes at row {rows[(moves != 0).argmax()] + 1}"
    elif (moves < 0).any():
        finding = f"goes back at row {rows[(moves < 0).argmax()] + 1}"
    else:
        finding = f"repeats at row {rows[(moves == 0).argmax()] + 1}"
    raise DataError(
        f"{subject} is no node, and {finding} within a sequence. If it says which sequence a row is in, name it with "
        f"sequence=. If it is the time, put the rows in order of time, one for each step. Otherwise {remedy}."
    )


def could_be_clock(column: Column, sequences: Sequences) -> bool:
    """Whether no sequence has any of its values twice."""
    places = _places(column)[0][sequences.order]
    cells = (np.cumsum(sequences.starts) + 1j * places)[~np.isnan(places)]
    return len(np.unique(cells)) == len(cells) > len(np.unique(cells.real))


def _places(column: Column) -> tuple[np.ndarray, bool]:
    """A number for each row's value, with NaN for a gap, and whether the numbers have the values' own order."""
    if len(column.shape) != 1:
        raise DataError(f"The column {column.name!r} has shape {column.shape}, but needs one value a row, or none.")
    if column.dates and column.is_dates and not column.dates.doubts:
        return column.numbers().astype(float), True
    codes = column.codes(column.every_label())
    return np.where(codes < 0, np.nan, codes), not (column.is_text or column.has_words)


def _moves(places: np.ndarray, sequences: Sequences) -> tuple[np.ndarray, np.ndarray]:
    """The rows whose value follows another in their sequence, and the differences."""
    is_filled = ~np.isnan(places[sequences.order])
    rows, is_within = sequences.order[is_filled], np.diff(np.cumsum(sequences.starts)[is_filled]) == 0
    return rows[1:][is_within], np.diff(places[rows])[is_within]


def _grouped(table: Table, sequence: str | None) -> Sequences:
    if sequence is None:
        rows = np.arange(table.n_rows or 0)
        return Sequences(rows, rows == 0, [None])
    if (column := table.find(sequence)) is None:
        if sequence in getattr(table.index, "names", ()):
            raise DataError(f"{sequence!r} is in the index. Make it a column, with `reset_index`.")
        raise DataError(f"The data has no column {sequence!r}.{did_you_mean(sequence, table.columns)}")
    labels = list(column.every_label())
    if (codes := column.codes(labels).astype(np.intp)).min(initial=0) < 0:
        raise DataError(f"Row {codes.argmin() + 1} has no {sequence!r}, so it belongs to no sequence. Fill it in.")
    order = codes.argsort(kind="stable")
    starts = np.diff(codes[order], prepend=-1) != 0
    return Sequences(order, starts, [labels[code] for code in codes[order][starts]])
