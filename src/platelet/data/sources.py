"""Turn whatever a user passes as data into a table."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from platelet.data.blank_rows import with_blank_rows
from platelet.data.cells import is_instance, to_cells
from platelet.data.column import Column, Origin
from platelet.data.frames import by_name, from_arrow, from_pandas
from platelet.data.options import ReadOptions
from platelet.data.sparse import SparseColumn
from platelet.data.table import Table, refuse_misaligned
from platelet.errors import DataError


def read_data(source: Any, **options: Any) -> Table:
    """A table from a path, a pandas, Polars or Arrow frame, a mapping, an array, a table or None.

    The options are the fields of `ReadOptions`.
    """
    if not (options or isinstance(source, str | os.PathLike)):
        return _from_memory(source)
    given = ReadOptions.of(**options)
    if isinstance(source, str | os.PathLike):
        from platelet.data.formats import read_file

        table = read_file(os.fspath(source), given)
    else:
        table = _with_options(_from_memory(source), given)
    given.require_columns([*table.columns, *table.constants])
    return table


def _with_options(table: Table, options: ReadOptions) -> Table:
    origins = {column.origin for column in table.columns.values()}
    changed = {origin: replace(origin, options=options) for origin in origins}
    columns = {name: replace(own, origin=changed[own.origin], merges={}) for name, own in table.columns.items()}
    return replace(table, columns=columns, scalar_options=options)


def read_every_row(source: Any) -> Table:
    """Rows that each get an answer, so that a file's blank rows keep their places."""
    return with_blank_rows(read_data(source))


def _from_memory(source: Any) -> Table:
    if source is None:
        return Table()
    if isinstance(source, Table):
        return source
    if isinstance(source, Mapping):
        return _from_mapping(source)
    return _from_library(source)


def _from_library(source: Any) -> Table:
    if is_instance(source, "pandas", "DataFrame"):
        return from_pandas(source)
    if is_instance(source, "pandas", "Series"):
        return from_pandas(source.to_frame("x" if source.name is None else source.name))
    if is_instance(source, "polars", "DataFrame") or is_instance(source, "pyarrow", "Table", "RecordBatch"):
        return from_arrow(source, Origin())
    if isinstance(source, np.ndarray) or is_instance(source, "torch", "Tensor"):
        return _from_array(source)
    if _is_sparse(source):
        return _from_mapping({"x": source})
    if is_instance(source, "dask.dataframe", "DataFrame"):
        raise DataError(
            "This needs the rows in memory. Call .compute() on the Dask DataFrame, or on a .sample() of it."
        )
    raise DataError(
        f"Cannot use a {type(source).__name__} as data. Pass a file's path, a DataFrame, "
        "or a mapping from names to values, such as {'x': values}."
    )


def _from_mapping(source: Mapping[Any, Any]) -> Table:
    _refuse_misaligned({key: value.index for key, value in source.items() if is_instance(value, "pandas", "Series")})
    columns, constants = [], {}
    for key, value in source.items():
        if isinstance(value, Column):
            columns.append(Column.of(key, value))
        elif _is_sparse(value):
            columns.append(SparseColumn.read(str(key), value))
        elif _is_array_like(value) and (cells := to_cells(value)) is not None:
            columns.append(Column.holding(str(key), cells))
        else:
            constants[str(key)] = value
    return Table(by_name(columns), constants)


def _refuse_misaligned(indices: Mapping[Any, Any]) -> None:
    by_length: dict[int, Any] = {}
    for key, index in indices.items():
        first = by_length.setdefault(len(index), key)
        refuse_misaligned(f"The Series {first!r} and {key!r}", indices[first], index, "Pass pd.DataFrame(data)")


def _is_sparse(value: Any) -> bool:
    return is_instance(value, "scipy.sparse", "sparray", "spmatrix")


def _is_array_like(value: Any) -> bool:
    is_array = hasattr(value, "__array__") and not isinstance(value, np.generic | type)
    return is_array or isinstance(value, list | tuple | range)


def _from_array(array: Any) -> Table:
    if fields := getattr(array.dtype, "names", None):
        return Table(by_name(Column.of(name, array[name]) for name in fields), is_frame=True)
    if array.ndim not in (1, 2):
        raise DataError(
            f"A bare array needs one or two axes, but this has shape {tuple(array.shape)}. "
            "Name it after its site or argument: {'x': array}."
        )
    whole = Column.of("x", array)
    if array.ndim == 1:
        return Table({"x": whole}, is_frame=True)
    columns = whole.split([f"x{place}" for place in range(array.shape[1])])
    return Table(by_name(columns), is_frame=True).with_block(lambda: whole.array().copy("K"))
