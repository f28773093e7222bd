"""Read a Parquet file, or a folder of them as a whole."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from platelet.data import limits
from platelet.data.arrow_cells import arrow_cells, is_numeric, is_text
from platelet.data.cells import Cells, Pooled, drop_unused, to_cells
from platelet.data.column import Column, Origin
from platelet.data.frames import by_name, from_arrow, from_pandas, with_index_as_columns
from platelet.data.options import ReadOptions
from platelet.data.partitions import open_folder
from platelet.data.table import Table


def read_parquet(name: str, options: ReadOptions, content: memoryview) -> Table:
    # Parquet holds text as places in a list of labels, which is how it is wanted.
    file = pq.ParquetFile(source := pa.BufferReader(content))
    schema = file.schema_arrow
    texts = [key for key, kind in zip(schema.names, schema.types, strict=True) if is_text(kind)]
    if texts := [text for text in texts if not text.startswith("__index_level_")]:
        file = pq.ParquetFile(source, metadata=file.metadata, read_dictionary=texts)
    return _as_table(name, options, [file.metadata], file.read, set(texts))


def read_folder(name: str, options: ReadOptions) -> Table:
    folder = open_folder(name)
    return _as_table(name, options, [file.metadata for file in folder.get_fragments()], folder.to_table, ())


def _as_table(
    name: str, options: ReadOptions, footers: list[Any], read: Callable[[], pa.Table], texts: Collection[str]
) -> Table:
    """`footers` describe the files that `read` makes one Arrow table of."""
    groups = [footer.row_group(place) for footer in footers for place in range(footer.num_row_groups)]
    limits.check_bytes(name, sum(group.total_byte_size for group in groups))
    limits.check_shape(name, sum(group.num_rows for group in groups), max(footer.num_columns for footer in footers))
    table = read()
    table.validate(full=True)
    origin, names = Origin(name, range(1, table.num_rows + 1), options=options), table.column_names
    pandas = table.schema.pandas_metadata
    index = pandas["index_columns"] if pandas else []
    found = by_name(
        Column(key, partial(_cells, values), table.num_rows, origin)
        for key, values in zip(names, table.columns, strict=True)
        if key in texts or (is_numeric(values.type) and key not in index)
    )
    rest = table.select([place for place, key in enumerate(names) if key not in found])
    if not pandas:  # only pandas stores the order of its categories
        found |= from_arrow(rest, origin).columns
    elif rest.num_columns or any(isinstance(level, dict) and level["name"] is not None for level in index):
        found = from_pandas(with_index_as_columns(rest.to_pandas(split_blocks=True)), origin).columns | found
    stored = set(names)
    order = [*(key for key in found if key not in stored), *names]
    return Table({key: found[key] for key in order if key in found}, is_frame=True)


def _cells(values: pa.ChunkedArray) -> Cells | None:
    cells = to_cells(values) if pa.types.is_integer(values.type) and values.null_count else arrow_cells(values)
    return drop_unused(cells) if isinstance(cells, Pooled) else cells
