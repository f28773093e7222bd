"""Read CSV and its kin. clevercsv finds the separator, and pandas parses the cells."""

import csv
import io
import re
from collections.abc import Iterable
from functools import cache, partial
from itertools import islice, zip_longest
from typing import Any

import clevercsv
import numpy as np
import pandas as pd

from platelet.data.cells import Cells, from_pandas_column
from platelet.data.column import Column, Origin
from platelet.data.layout import HEAD_ROWS, assemble, find_header
from platelet.data.limits import check_shape
from platelet.data.meaning import Marks
from platelet.data.spelling import MISSING, decimal_mark, is_number, read_number, tidy
from platelet.data.table import Table
from platelet.errors import DataError

_SAMPLE = 1 << 13  # characters from which the separator is found, and on to the end of a line
_NO_MARK = "\x01"  # as the decimal mark, this leaves fractions as text, to be judged with their whole column


def read_delimited(file: str, text: str) -> Table:
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    separator = _separator(text)
    content = text.rstrip("\n\x1a").encode()
    head, ends = _head(file, content, separator)
    top = find_header(file, head)
    names, body, start = head[top], head[top + 1 :], ends[top]
    width = max(map(len, head[top:]))
    if width == 1:  # pandas writes a lone gap as "", which is a row, where an empty line is not
        content = content[:start] + re.sub(rb'(?m)^""$', b"NA", content[start:])
    lines = content.count(b"\n", start) + (len(content) > start)
    check_shape(file, lines, width)
    decimal = decimal_mark(cell for row in body for cell in row[:HEAD_ROWS])
    marks = Marks(decimal, doubtful="," if separator == "," else ".,")
    # The spare column takes a trailing separator, and shows a cell too many.
    parse = partial(_parse, file, content, start, top + 1, sep=separator, names=range(width + 1))
    frame = parse(
        decimal=decimal or (_NO_MARK if "." in marks.doubtful else "."),
        na_values=sorted(MISSING),
        dtype=dict.fromkeys(_label_columns(body), "category"),
    )
    verbatim = cache(partial(parse, dtype=str, na_filter=False))
    rows = _filled_rows(frame, verbatim)
    origin = Origin(file, np.arange(top + 2, top + 2 + len(frame))[rows], marks)

    def cells(place: int) -> Cells | None:
        return _whole_as_integers(from_pandas_column(frame[place].iloc[rows], trust_unordered=False))

    def verbatim_cells(place: int) -> Cells | None:
        return from_pandas_column(verbatim()[place].iloc[rows])

    columns = [
        Column(name, partial(cells, place), len(origin.rows), origin, partial(verbatim_cells, place))
        for place, name in enumerate([*names, *[""] * (width + 1 - len(names))])
    ]
    table = assemble(columns, body, origin)
    # The parser pads short rows and lets a stray quote swallow rows, both in silence.
    last = max(place for place, name in enumerate(names) if name)
    is_regular = content.count(separator.encode(), start) == lines * last and content.find(b'"', start) < 0
    if len(frame) < lines or (not is_regular and frame[last].hasnans):
        _check_rows(file, content, start, top + 1, separator, last + 1)
    return table


def _label_columns(body: list[list[str]]) -> list[int]:
    """The columns that start with a few repeated words; they parse fastest as categories."""
    columns = (set(cells) - MISSING for cells in zip_longest(*body, fillvalue=""))
    return [
        place
        for place, cells in enumerate(columns)
        if 0 < 4 * len(cells) <= len(body) and not any(map(is_number, cells))
    ]


def _whole_as_integers(cells: Cells | None) -> Cells | None:
    """In a file, 3.0 is only another spelling of 3."""
    if isinstance(cells, np.ndarray) and cells.dtype.kind == "f":
        for part in (cells[:100], cells):
            if not np.all((np.rint(part) == part) & (np.abs(part) <= 2**53)):
                return cells
        return cells.astype(np.int64)
    return cells


def _separator(text: str) -> str:
    sample = text[: max(text.find("\n", _SAMPLE), _SAMPLE)][: 16 * _SAMPLE]
    name, *cells = sample.strip().split("\n")
    if "," not in name and cells and all(c in MISSING or read_number(c.strip(), ",") is not None for c in cells):
        return ";" if "," in sample else ","  # a single column, so any comma in it is a decimal mark
    dialect = clevercsv.Detector().detect(sample, delimiters=[",", ";", "\t", "|"])
    return (dialect and dialect.delimiter) or ","


def _reader(lines: Iterable[bytes], separator: str, strict: bool = False) -> Any:
    return csv.reader(map(bytes.decode, lines), delimiter=separator, skipinitialspace=True, strict=strict)


def _head(file: str, content: bytes, separator: str) -> tuple[list[list[str]], list[int]]:
    """The first rows as tidy cells, and the offset at which each ends."""
    stream, rows, ends = io.BytesIO(content), [], []

    def checked(line: bytes) -> bytes:
        check_shape(file, 1, line.count(separator.encode()) + 1)
        return line

    try:
        for row in islice(_reader(map(checked, stream), separator), HEAD_ROWS):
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
                f"{file!r}, row {rows_above + int(long[1])} has {long[2]} cells, more than the header has "
                "names. Put quotes around cells that contain the separator."
            ) from error
        _check_rows(file, content, start, rows_above, options["sep"], 0)
        raise DataError(f"Cannot read {file!r} as a table: {str(error).strip()}") from error


def _check_rows(file: str, content: bytes, start: int, rows_above: int, separator: str, width: int) -> None:
    stream, number = io.BytesIO(content), rows_above
    stream.seek(start)
    # Spaces after a closing quote are harmless, but a strict reader would stop at them.
    lines = map(partial(re.compile(rb'" +').sub, b'"'), stream)
    try:
        for number, row in enumerate(_reader(lines, separator, strict=True), rows_above + 1):
            if len(row) < width and any(map(tidy, row)):
                raise DataError(
                    f"{file!r}, row {number} ends after {len(row)} of its {width} cells. Add the cells "
                    "that it lacks, empty if the values are missing, or delete the row."
                )
    except csv.Error as error:
        raise _open_quote(file, number + 1) from error


def _open_quote(file: str, row: int) -> DataError:
    return DataError(
        f"{file!r}, row {row} has a quote that is not closed at the end of its cell, or a cell of more than "
        f"{csv.field_size_limit():,} characters. Close or remove the quote."
    )


def _filled_rows(frame: pd.DataFrame, verbatim: Any) -> np.ndarray | slice:
    """All but the blank rows. A row of NA is an observation, though the parser sees only gaps in it too."""
    blank = np.arange(len(frame))
    for _, values in frame.items():
        blank = blank[_are_blank(values.iloc[blank])]
        if not blank.size:
            return slice(None)
    is_blank = verbatim().iloc[blank].apply(_are_blank).all(axis=1).to_numpy()
    return np.delete(np.arange(len(frame)), blank[is_blank])


def _are_blank(values: pd.Series) -> np.ndarray:
    if values.dtype == object:  # true and false among gaps, or integers too large for int64
        values = values.astype("string")
    if values.dtype.kind != "O" or not values.count():
        return values.isna().to_numpy()
    return values.str.fullmatch(r"\s*", na=True).to_numpy(bool)
