"""Write a table as Parquet, or as CSV that a spreadsheet opens safely."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from platelet.data.cells import is_instance
from platelet.data.frames import with_index_as_columns
from platelet.data.spelling import FORMULA, is_number
from platelet.errors import PlateletError
from platelet.files import replacing

if TYPE_CHECKING:
    import pandas as pd

_PIECE_CELLS, _PIECES_AT_ONCE = 1 << 16, 64


def check_table_name(path: str | os.PathLike[str]) -> None:
    if Path(path).suffix.lower() in (".xls", ".xlsx", ".xlsm", ".json", ".jsonl", ".ndjson", ".gz"):
        raise PlateletError(f"Cannot write {str(path)!r}: tables are written as .csv, .tsv or .parquet.")


def write_table(rows: "pd.DataFrame | Iterable[pd.DataFrame]", path: str | os.PathLike[str]) -> Path:
    """Write the columns, and the index if it has a name. `rows` is a frame, or frames that follow one another."""
    import pyarrow.parquet

    check_table_name(path)
    suffix, frames = Path(path).suffix.lower(), [rows] if is_instance(rows, "pandas", "DataFrame") else rows
    is_parquet = suffix in (".parquet", ".pq")
    tables = map(_for_parquet if is_parquet else _for_spreadsheet, map(with_index_as_columns, frames))
    first = next(tables)
    with replacing(path) as file:
        if is_parquet:
            with pyarrow.parquet.ParquetWriter(file, first.schema) as writer:
                for table in chain([first], tables):
                    writer.write_table(table)
        else:
            file.writelines(_as_csv(first, tables, "\t" if suffix == ".tsv" else ","))
    return Path(path).expanduser()


def _as_csv(first: Any, others: Iterable[Any], separator: str) -> Iterator[Any]:
    """The text in pieces. Spelling numbers is most of the work, and Arrow's writer does it on one thread."""
    import pyarrow as pa
    import pyarrow.csv

    def spelled(rows: Any, is_header: bool = False) -> Any:
        text, options = pa.BufferOutputStream(), pyarrow.csv.WriteOptions(include_header=is_header, delimiter=separator)
        pyarrow.csv.write_csv(rows, text, options)
        return text.getvalue()

    yield spelled(first[:0], is_header=True)
    with ThreadPoolExecutor(pa.cpu_count()) as threads:
        for table in chain([first], others):
            pieces = table.to_batches(max(_PIECE_CELLS // max(table.num_columns, 1), 1024))
            for start in range(0, len(pieces), _PIECES_AT_ONCE):
                yield from (threads.map if len(pieces) > 1 else map)(spelled, pieces[start : start + _PIECES_AT_ONCE])


def _for_parquet(frame: "pd.DataFrame") -> Any:
    import pyarrow as pa

    return pa.table([_array(cells) for _, cells in frame.items()], list(map(str, frame.columns)))


def _array(cells: "pd.Series") -> Any:
    """Labels of several types, such as 2, 4 and 'more', become text."""
    import pyarrow as pa

    try:
        return pa.array(cells)
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        return pa.array(cells.astype("string"))


def _for_spreadsheet(frame: "pd.DataFrame") -> Any:
    import pyarrow as pa

    spells_gaps = bool(frame.isna().all(axis=1).any())  # a row of empty cells would be taken for spacing
    arrays = []
    for _, cells in frame.items():
        if cells.dtype.kind == "f" or (cells.dtype.kind in "iu" and not cells.hasnans):
            arrays.append(pa.array(cells.to_numpy(), from_pandas=not spells_gaps))
        else:
            codes, labels = cells.factorize()
            texts = pa.array([*map(_as_text, labels), "NA" if spells_gaps else None], pa.string())
            arrays.append(texts.take(codes % len(texts)))
    return pa.table(arrays, list(map(_as_text, frame.columns)))


def _as_text(cell: Any) -> str:
    """Text that looks like a formula gets a leading '."""
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) and not is_number(cell) else str(cell)
