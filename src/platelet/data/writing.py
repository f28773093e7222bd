"""Write a frame as CSV that a spreadsheet opens safely."""

import csv
import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from platelet.data.frames import with_index_as_columns
from platelet.data.spelling import FORMULA, is_number
from platelet.errors import PlateletError
from platelet.files import write_file

if TYPE_CHECKING:
    import pandas as pd


def write_table(frame: "pd.DataFrame", path: str | os.PathLike[str]) -> Path:
    """Write the columns, and the index if it has a name. Text that looks like a formula gets a leading '."""
    if Path(path).suffix.lower() in (".xlsx", ".parquet", ".json", ".jsonl", ".gz"):
        raise PlateletError(f"Cannot write {str(path)!r}: tables are written as CSV. End the name in .csv.")
    frame = with_index_as_columns(frame)
    safe = frame.rename(columns=_as_text)
    for place, dtype in enumerate(safe.dtypes):
        if dtype.kind not in "biufmM":
            safe.isetitem(place, safe.iloc[:, place].astype(object).map(_as_text))
    # A row of empty cells would read back as a blank line, not as a row.
    gap = "NA" if frame.isna().all(axis=1).any() else ""
    separator = "\t" if Path(path).suffix.lower() == ".tsv" else ","
    render = partial(safe.to_csv, sep=separator, index=False, na_rep=gap, lineterminator="\r\n")
    text = render()
    if any(other in text for other in ";|\t" if other != separator):  # a reader might split on it
        text = render(quoting=csv.QUOTE_NONNUMERIC)
    return write_file(path, text)


def _as_text(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) and not is_number(cell) else cell
