"""Write a frame as CSV that a spreadsheet opens safely."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from platelet.data.spelling import FORMULA, is_number
from platelet.files import write_file

if TYPE_CHECKING:
    import pandas as pd


def write_table(frame: "pd.DataFrame", path: str | os.PathLike[str]) -> Path:
    """Write the columns, and the index if it has a name. Text that looks like a formula gets a leading '."""
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    safe = frame.rename(columns=_as_text)
    for place, dtype in enumerate(safe.dtypes):
        if dtype.kind not in "biufmM":
            safe.isetitem(place, safe.iloc[:, place].astype(object).map(_as_text))
    # A row of empty cells would read back as a blank line, not as a row.
    gap = "NA" if frame.isna().all(axis=1).any() else ""
    return write_file(path, safe.to_csv(index=False, na_rep=gap, lineterminator="\r\n"))


def _as_text(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) and not is_number(cell) else cell
