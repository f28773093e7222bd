"""How large a file may be. Arrays and frames that are already in memory have no limit."""

from platelet.errors import LimitError

MAX_FILE_BYTES = 2**31  # after unpacking
MAX_CELLS = 200_000_000
MAX_SHEET_CELLS = 10_000_000  # a workbook's cells pass through Python one by one
MAX_COLUMNS = 100_000
MAX_NESTING = 16  # lists within lists

_FIX = "Keep only the rows and columns that the model needs, or load the data yourself and pass a DataFrame."


def check_bytes(name: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise LimitError(f"{name!r} holds more than the limit of {MAX_FILE_BYTES:,} bytes. {_FIX}")


def check_shape(name: str, rows: int, columns: int, is_sheet: bool = False) -> None:
    most = MAX_SHEET_CELLS if is_sheet else MAX_CELLS
    if columns > MAX_COLUMNS:
        raise LimitError(f"{name!r} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}. {_FIX}")
    if rows * columns > most:
        raise LimitError(f"{name!r} has {rows:,} rows of {columns:,} cells, and the limit is {most:,} cells. {_FIX}")
