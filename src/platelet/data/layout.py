"""Find the table in a sheet as people lay it out: titles above, blank rows within, totals below."""

import re
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

from platelet.data.cells import all_finite
from platelet.data.column import Column, Origin
from platelet.data.frames import by_name
from platelet.data.spelling import MISSING, fold, is_number, tidy
from platelet.data.table import Table
from platelet.errors import DataError, listing

HEAD_ROWS = 200  # the header is looked for in these
_TOTAL = re.compile(
    r"(grand |sub-?)?(totals?|totale|totaal|gesamt|gesamtergebnis|insgesamt|summe)( \(.*\))?:?"
)
_SUMMARY = re.compile(r"(sum|all|overall|mean|average|avg)\.?:?")

Row = Sequence[str]


def _extent(row: Row) -> int:
    return max((place + 1 for place, cell in enumerate(row) if cell), default=0)


def _below(rows: Sequence[Row], place: int) -> list[str]:
    return [row[place] for row in rows if place < len(row) and row[place] not in MISSING]


def _data_like(row: Row, rest: Sequence[Row]) -> list[bool]:
    """For each filled cell, whether it is a number or occurs again further down."""
    return [
        is_number(cell) or cell in MISSING or cell in _below(rest, place)
        for place, cell in enumerate(row)
        if cell
    ]


def _could_be_names(row: Row, rest: Sequence[Row]) -> bool:
    # A column may well be called 2019, or y with the labels y and n.
    return not any(_data_like(["" if re.fullmatch(r"\d{4}|\D", cell) else cell for cell in row], rest))


def find_header(file: str, head: Sequence[Row]) -> int:
    """The header's place among a file's first rows, whose cells are tidy."""
    places = [place for place, row in enumerate(head) if any(row)]
    if not places:
        raise DataError(
            f"{file!r} is empty. It needs a row of column names, then one row for each observation."
        )
    rows = [head[place] for place in places]
    width = statistics.median_high(map(_extent, rows[len(rows) // 2 :]))
    found = 0
    for found, row in enumerate(rows[:-1]):
        is_narrow = _extent(row) < width or (2 * sum(map(bool, row)) <= width and _extent(row) > 2)
        rest = rows[found + 2 :]
        is_set_apart = places[found + 1] > places[found] + 1 or row[0].startswith("#")
        if not (is_narrow or (is_set_apart and _heads_data(rows[found + 1], rest))):
            break
    else:
        found = len(rows) - 1
    header, rest = rows[found], rows[found + 1 :]
    if found and not _could_be_names(header, rest):
        raise DataError(
            f"{file!r}, row {places[found] + 1} has {_extent(header)} cells of data, but no row above it names "
            "them all. Give every column a name, and put quotes around cells that contain the separator."
        )
    names = [cell for cell in header if cell]
    if all(_data_like(header, rest)) and names != list(map(str, range(len(names)))) and names != ["y"]:
        raise DataError(
            f"{file!r}, row {places[found] + 1} holds data ({listing(names, 4)}), not column names. "
            "Add a first row that names the columns."
        )
    return places[found]


def _heads_data(row: Row, rest: Sequence[Row]) -> bool:
    """Whether the row stands out from those below it, as names do."""
    columns = [_below(rest, place) for place, cell in enumerate(row) if cell]
    is_regular = any(
        cells and (all(map(is_number, cells)) or 4 * len(set(cells)) <= len(cells)) for cells in columns
    )
    return (
        is_regular
        and all(row[1 : _extent(row)])
        and _extent(row) >= _extent(rest[0])
        and _could_be_names(row, rest)
    )


def assemble(columns: Sequence[Column], body: Sequence[Row], origin: Origin) -> Table:
    """The table of these columns, unless a row is no observation. `body` is their first rows, as tidy text."""
    last = max(place for place, column in enumerate(columns) if column.name)
    kept = []
    for place, column in enumerate(columns):
        if column.name:
            kept.append(column)
            continue
        mask = column.missing()
        filled = np.arange(column.length or 0) if mask is None else np.flatnonzero(~mask)
        if not filled.size or (place == 0 and len(column.spellings()) == column.length):
            continue  # a margin, or the row names that pandas and R write
        fix = "Put quotes around cells that contain the separator, or name" if place > last else "Name"
        raise DataError(
            f"{origin.where(filled[0])} has a value in column {place + 1}, which has no name. {fix} it."
        )
    table = Table(by_name(kept), is_frame=True)
    if not table.n_rows:
        return table
    _refuse_units([column.name for column in columns], [row for row in body if any(row)], origin)
    _refuse_repeated_header(kept, origin)
    _refuse_footer(table, origin)
    return table


def _refuse_units(names: Sequence[str], body: Sequence[Row], origin: Origin) -> None:
    if len(body) < 3:
        return
    first = {place: cell for place, cell in enumerate(body[0]) if cell not in MISSING and cell != "-"}
    if any(map(is_number, first.values())):
        return
    below = {place: _below(body[1:], place) for place in first}
    units = [place for place, cells in below.items() if cells and all(map(is_number, cells))]
    if units and len(names) > 1 and not any(first[place] in cells for place, cells in below.items()):
        raise DataError(
            f"{origin.where(0, names[units[0]])}: {first[units[0]]!r} stands above numbers, so this row looks like "
            "units or a second header. Delete the row, or correct the cell."
        )


def _refuse_repeated_header(columns: Sequence[Column], origin: Origin) -> None:
    rows = None
    for column in columns:
        found = column.rows_spelled(column.name)
        rows = found if rows is None else np.intersect1d(rows, found)
        if not rows.size:
            return
    if rows is not None and (len(columns) > 1 or len(columns[0].name) > 1):
        raise DataError(
            f"{origin.where(rows[0])} repeats the header, as in two files joined. Delete the row."
        )


def _refuse_footer(table: Table, origin: Origin) -> None:
    row = (table.n_rows or 0) - 1
    cells: dict[Column, Any] = {column: column.cell(row) for column in table.columns.values()}
    cells = {column: cell for column, cell in cells.items() if cell is not None and cell not in MISSING}
    if row < 2 or not cells:
        return
    words = {column: cell for column, cell in cells.items() if isinstance(cell, str) and not is_number(cell)}
    is_sparse = len(cells) < len(table.columns)
    lone = {
        c: tidy(word) for c, word in words.items() if _is_footer_word(word, len(cells) == 1 and is_sparse)
    }
    lone = {column: word for column, word in lone.items() if len(column.rows_spelled(word)) == 1}
    numeric = [column for column in cells if column not in words]
    for column, word in lone.items():
        if not _SUMMARY.fullmatch(fold(word)) or any(_sums_up(other, or_mean=True) for other in numeric):
            raise DataError(
                f"{origin.where(row, column.name)}: {word!r} looks like a totals row or a note, "
                "not an observation. Delete the row."
            )
    if numeric and not words and (is_sparse or len(numeric) > 1) and row > 3 and all(map(_sums_up, numeric)):
        raise DataError(
            f"{origin.where(row, numeric[0].name)} is the sum of the rows above, so this looks like a totals row. "
            "Delete the row."
        )


def _is_footer_word(word: str, is_alone: bool) -> bool:
    is_note = is_alone and re.search(r": |^[#*(©]| \S+ ", word)
    return bool(is_note or _TOTAL.fullmatch(fold(word)) or _SUMMARY.fullmatch(fold(word)))


def _sums_up(column: Column, or_mean: bool = False) -> bool:
    values = column.array()
    if values.dtype.kind not in "if" or not all_finite(above := values[:-1][~np.isnan(values[:-1])]):
        return False
    if np.count_nonzero(above) > 2 and np.isclose(above.sum(), values[-1], rtol=1e-4, atol=0):
        return True
    return (
        or_mean
        and np.unique(above).size > 2
        and bool(np.isclose(above.mean(), values[-1], rtol=2e-3, atol=0))
    )
