"""Read CSV and its kin. clevercsv finds the separator, and pandas parses the cells."""

import csv
import io
import re
from collections import deque
from functools import cache, partial
from itertools import islice
from typing import Any

import clevercsv
import numpy as np
import pandas as pd

from platelet.data.cells import Cells, to_cells
from platelet.data.column import Column, Origin
from platelet.data.layout import HEAD_ROWS, assemble, find_header
from platelet.data.limits import check_shape
from platelet.data.spelling import MISSING, decimal_mark, tidy
from platelet.data.table import Table
from platelet.errors import DataError

_SAMPLE = 1 << 13  # characters from which the separator is found, and on to the end of a line
_NO_MARK = (
    "\x01"  # as the decimal mark, this leaves every fraction as text, to be judged with its whole column
)


def read_delimited(file: str, text: str) -> Table:
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    separator = _separator(text)
    content = text.rstrip("\n\x1a").encode()
    head, ends = _head(file, content, separator)
    top = find_header(file, head)
    body, names = head[top + 1 :], head[top]
    width = max(map(len, head[top:]))
    if width == 1:  # pandas writes a lone gap as "", which is a row, where an empty line is not
        content = content[: ends[top]] + re.sub(rb'(?m)^""$', b"NA", content[ends[top] :])
    lines = content.count(b"\n", ends[top]) + (len(content) > ends[top])
    check_shape(file, lines, width)
    decimal = decimal_mark(cell for row in body for cell in row[:HEAD_ROWS])
    parser_decimal = "." if separator == "," else decimal or _NO_MARK
    parse = partial(_parse, file, content, ends[top], top + 1, sep=separator, names=range(width + 1))
    frame = parse(decimal=parser_decimal, na_values=sorted(MISSING))
    if len(frame) < lines:
        _check_quotes(file, content, separator)
    verbatim = cache(partial(parse, dtype=str, na_filter=False))
    rows = _filled_rows(frame, verbatim)
    origin = Origin(file, np.arange(top + 2, top + 2 + len(frame))[rows], decimal)

    def cells(place: int) -> Cells | None:
        return whole_as_integers(to_cells(frame[place].iloc[rows]))

    def verbatim_cells(place: int) -> Cells | None:
        return to_cells(verbatim()[place].iloc[rows])

    columns = [
        Column(name, partial(cells, place), len(origin.rows), origin, partial(verbatim_cells, place))
        for place, name in enumerate([*names, *[""] * (width + 1 - len(names))])
    ]
    return assemble(columns, body, origin)


def whole_as_integers(cells: Cells | None) -> Cells | None:
    """In a file, 3.0 is only another spelling of 3."""
    if isinstance(cells, np.ndarray) and cells.dtype.kind == "f":
        for part in (cells[:100], cells):
            if not np.all((np.rint(part) == part) & (np.abs(part) <= 2**53)):
                return cells
        return cells.astype(np.int64)
    return cells


def _separator(text: str) -> str:
    sample = text[: max(text.find("\n", _SAMPLE), _SAMPLE)][: 16 * _SAMPLE]
    dialect = clevercsv.Detector().detect(sample, delimiters=[",", ";", "\t", "|"])
    return (dialect and dialect.delimiter) or ","


def _reader(stream: io.BytesIO, separator: str, strict: bool = False) -> Any:
    return csv.reader(map(bytes.decode, stream), delimiter=separator, skipinitialspace=True, strict=strict)


def _head(file: str, content: bytes, separator: str) -> tuple[list[list[str]], list[int]]:
    """The first rows as tidy cells, and the offset at which each ends."""
    stream, rows, ends = io.BytesIO(content), [], []
    try:
        for row in islice(_reader(stream, separator), HEAD_ROWS):
            check_shape(file, 1, len(row))
            rows.append([tidy(cell) for cell in row])
            ends.append(stream.tell())
    except csv.Error as error:
        raise _open_quote(file, len(rows) + 1) from error
    return rows, ends


def _parse(file: str, content: bytes, start: int, rows_above: int, **options: Any) -> pd.DataFrame:
    stream = io.BytesIO(content)
    stream.seek(start)
    try:
        return pd.read_csv(
            stream,
            header=None,
            keep_default_na=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
            **options,
        )
    except pd.errors.ParserError as error:
        if long := re.search(r"in line (\d+), saw (\d+)", str(error)):
            raise DataError(
                f"{file!r}, row {rows_above + int(long[1])} has {long[2]} cells, more than the header has names. "
                "Put quotes around cells that contain the separator."
            ) from error
        _check_quotes(file, content, options["sep"])
        raise DataError(f"Cannot read {file!r} as a table: {str(error).strip()}") from error


def _check_quotes(file: str, content: bytes, separator: str) -> None:
    """A stray quote swallows the rows up to the next one, which then does not end a cell."""
    last = deque([(0, None)], maxlen=1)
    try:
        last.extend(enumerate(_reader(io.BytesIO(content), separator, strict=True), 1))
    except csv.Error as error:
        raise _open_quote(file, last[0][0] + 1) from error


def _open_quote(file: str, row: int) -> DataError:
    return DataError(
        f"{file!r}, row {row} has a quote that is not closed at the end of its cell, or a cell of more than "
        f"{csv.field_size_limit():,} characters. Close or remove the quote."
    )


def _filled_rows(frame: pd.DataFrame, verbatim: Any) -> np.ndarray | slice:
    """All but the blank rows. A row of NA is an observation, though the parser sees only gaps in it too."""
    blank = np.arange(len(frame))
    for _, values in frame.items():
        blank = blank[values.iloc[blank].isna().to_numpy() | _are_spaces(values.iloc[blank])]
        if not blank.size:
            return slice(None)
    spelled = verbatim().iloc[blank].fillna("")
    return np.delete(np.arange(len(frame)), blank[spelled.apply(_are_spaces).all(axis=1).to_numpy()])


def _are_spaces(values: pd.Series) -> np.ndarray:
    if values.dtype.kind != "O":
        return np.zeros(len(values), bool)
    return (values.astype(str).str.strip() == "").to_numpy(bool)
