"""Read CSV and its kin: find the separator and the header, and make columns of what is below."""

import csv
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import zip_longest

import numpy as np
import pyarrow as pa

from platelet.data.arrow_cells import arrow_cells, is_numeric, written_numbers
from platelet.data.blank_rows import without_blank_rows
from platelet.data.cells import Cells
from platelet.data.column import Column, Origin
from platelet.data.layout import HEAD_ROWS, Row, assemble, find_header
from platelet.data.limits import check_shape
from platelet.data.meaning import Marks
from platelet.data.options import ReadOptions
from platelet.data.spelling import MISSING, TRUTH, decimal_mark, is_number, tidy
from platelet.data.splitting import LABELS, Body, open_quote
from platelet.data.table import Table
from platelet.data.text import as_utf8, encoding_notes, without_ending
from platelet.errors import DataError

_SEPARATORS = ",;\t|"
_SAMPLE, _SAMPLE_LINES = 1 << 12, 50  # the most bytes and lines in which the separator is found
_HEAD_CELLS, _LEAST_ROWS = 1500, 12  # a wide table shows its header in few rows
_LINE = re.compile(rb"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]+")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_LONE_NUMBER = re.compile(r"(?<=\n) *[-+]?[\d.]*,\d+([eE][-+]?\d+)? *(\n|$)")


def read_delimited(file: str, options: ReadOptions, content: memoryview) -> Table:
    content, encoding = as_utf8(file, content, options.encoding)
    separator = options.separator or _separator(content)
    head, ends = _head(file, content, separator)
    top = find_header(file, head)
    names, first_rows = head[top], head[top + 1 :]
    if options.separator is None:
        _refuse_rival_separator(file, separator, head[top:])
    body = Body(file, without_ending(content, ends[top]), separator, max(map(len, head[top:])), top + 1)
    check_shape(file, body.n_lines, body.width)
    decimal = options.decimal or _shared_decimal_mark(first_rows, separator)
    marks = Marks(decimal, "," if separator == "," else ".,", _quotes_text_but_not_na(content, ends[-1], first_rows))
    body, table = _split(body, names, first_rows, decimal or ".")
    empty, blank = body.unfilled(table)
    rows = range(top + 2, top + 2 + len(table))
    used = replace(options, encoding=encoding, separator=separator)
    origin = Origin(file, rows, marks, used, encoding_notes(file, options.encoding, encoding))
    columns = [
        _column(name or "", body, place, values, origin)
        for place, (name, values) in enumerate(zip_longest(names, table.columns))
    ]
    return assemble(without_blank_rows(columns, blank, empty), first_rows)


def _separator(content: memoryview) -> str:
    """A line that is one number with a decimal comma says nothing, except that commas are no default."""
    lines = str(content[:_SAMPLE], "utf-8", "ignore").splitlines()
    if len(content) > _SAMPLE and len(lines) > _LEAST_ROWS:
        del lines[min(len(lines) - 1, _SAMPLE_LINES) :]  # the last is cut short
    sample, n_numbers = _LONE_NUMBER.subn("", "\n".join(lines))
    marks = [mark for mark in _SEPARATORS if mark in sample] or [","]
    if marks == [","] and not n_numbers:
        return ","
    import clevercsv  # which takes a tenth of a second

    dialect = clevercsv.Detector().detect(sample, delimiters=marks)
    return (dialect and dialect.delimiter) or (";" if n_numbers else ",")


def _refuse_rival_separator(file: str, separator: str, rows: list[list[str]]) -> None:
    """As in `Weight, kg;Height, cm` above `70,5;180,2`."""
    counts = {sum(cell.count(";") for cell in row) for row in rows if any(row)}
    if separator == "," and len(rows) > 1 and len(counts) == 1 and counts != {0}:
        raise DataError(f"{file!r} could be separated by commas or by semicolons. Say which with separator=.")


def _head(file: str, content: memoryview, separator: str) -> tuple[list[list[str]], list[int]]:
    """The first rows as tidy cells, and the offset at which each ends."""
    rows: list[list[str]] = []
    ends, offset, cells, n_full = [], 0, 0, 0

    def lines() -> Iterator[str]:
        nonlocal offset
        for found in _LINE.finditer(content):
            line, offset = str(found[0], "utf-8"), found.end()
            check_shape(file, 1, line.count(separator) + 1)
            yield line.rstrip("\x1a")

    try:
        for row in csv.reader(lines(), delimiter=separator, skipinitialspace=separator != " "):
            rows.append([tidy(cell) for cell in row])
            ends.append(offset)
            if sum(map(bool, row)) > 4:  # unlike a title
                cells, n_full = cells + len(row), n_full + 1
            is_enough = cells >= _HEAD_CELLS and n_full >= max(_LEAST_ROWS, 3 * (len(rows) - n_full))
            if is_enough or len(rows) == HEAD_ROWS:
                break
    except csv.Error as error:
        raise open_quote(file, len(rows) + 1) from error
    return rows, ends


def _shared_decimal_mark(rows: list[list[str]], separator: str) -> str | None:
    """A version such as 1.2, or a list such as "1,2", must not make 45,000 a fraction in another column.

    So a mark that is unusual beside this separator holds for the file only if no column looks like thousands.
    """
    mark = decimal_mark(_first_cells(rows))
    if mark is None or (mark == ",") == (separator == ";"):
        return mark
    for column in zip_longest(*rows, fillvalue=""):
        marked = [cell for cell in column if mark in cell]
        if marked and all(map(_THOUSANDS.fullmatch, marked)) and any(cell.endswith("00") for cell in marked):
            return None
    return mark


def _first_cells(rows: list[list[str]]) -> set[str]:
    return {cell for row in rows for cell in row[: _HEAD_CELLS // _LEAST_ROWS]}


def _quotes_text_but_not_na(content: memoryview, head_end: int, rows: list[list[str]]) -> bool:
    """As R writes a table, which shows that its NA is no text."""
    head = bytes(content[:head_end])
    words = [cell for cell in _first_cells(rows) - MISSING if cell.isalpha() and cell.lower() not in TRUTH]
    return bool(words) and all(f'"{word}"'.encode() in head for word in words) and not re.search(b'"NA"', content)


def _split(body: Body, names: Row, first_rows: list[list[str]], decimal: str) -> tuple[Body, pa.Table]:
    """Arrow is told the types that the first row shows. It then looks for no dates in text, and is twice as quick."""
    first = {place: cell for place, cell in enumerate(next(filter(any, first_rows), [])) if cell not in MISSING}
    labels = {place: LABELS for place, cell in first.items() if not is_number(cell)}
    table = body.typed(decimal, {place: pa.float64() for place, cell in first.items() if decimal in cell} | labels)
    if table is None or body.has_loose_quotes(table):
        body = body.mended(needed=max(place for place, name in enumerate(names, 1) if name))
        table = body.typed(decimal, labels)
    if table is None:
        raise DataError(f"{body.file!r} cannot be split into rows. Check its quotes, or give its separator=.")
    return body, table


def _column(name: str, body: Body, place: int, values: pa.ChunkedArray, origin: Origin) -> Column:
    """Numbers if every cell is a plain one or a gap. Any other column is judged by its distinct cells."""
    if pa.types.is_dictionary(values.type):
        return Column(name, partial(arrow_cells, values), len(values), origin)
    verbatim = partial(_verbatim, body, place)
    return Column(name, partial(_numbers, values, origin.marks, verbatim), len(values), origin, verbatim)


def _numbers(values: pa.ChunkedArray, marks: Marks, verbatim: Callable[[], Cells | None]) -> Cells | None:
    if pa.types.is_null(values.type):
        return np.full(len(values), np.nan)
    is_doubtful = marks.decimal is None and "." in marks.doubtful and pa.types.is_floating(values.type)
    numbers = written_numbers(values) if is_numeric(values.type) and not is_doubtful else None
    return verbatim() if numbers is None else numbers


def _verbatim(body: Body, place: int) -> Cells | None:
    return arrow_cells(body.verbatim.column(place))
