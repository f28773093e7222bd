"""The two ways to hold a column: as numbers, or as indices into its distinct cells."""

import datetime
import decimal
import math
import sys
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from platelet.data.limits import MAX_NESTING

CHUNK = 1 << 15  # cells whose temporaries stay in the processor's cache
_SCALARS = (
    str,
    bytes,
    int,
    float,
    np.generic,
    datetime.date,
    datetime.time,
    datetime.timedelta,
    decimal.Decimal,
)


class Pooled(NamedTuple):
    """Cell i is `pool[index[i]]`. An index of -1 is a gap, and so is None in the pool."""

    index_: np.ndarray
    pool: Sequence[Any]
    is_declared: bool = False  # the pool is a Categorical's categories


Cells = np.ndarray | Pooled


def is_instance(value: object, module: str, *classes: str) -> bool:
    """`isinstance` for a library that is too slow to import just for the question."""
    return any(isinstance(value, getattr(sys.modules.get(module), name, ())) for name in classes)


def code_type(count: int) -> np.dtype:
    """The smallest signed integer type that holds -1 and the codes of `count` states."""
    return np.min_scalar_type(-max(count, 1))


def chunks(size: int) -> Iterator[slice]:
    return (slice(start, start + CHUNK) for start in range(0, size, CHUNK))


def to_cells(values: Any) -> Cells | None:
    """Any array-like or scalar as cells; None for other objects and for ragged lists."""
    if is_instance(values, "pandas", "Series", "Index", "Categorical") or is_instance(
        values, "pandas.api.extensions", "ExtensionArray"
    ):
        return from_pandas_column(values)
    if is_instance(values, "torch", "Tensor"):
        tensor = values.detach().cpu().to_dense()
        return to_cells((tensor.double() if tensor.is_floating_point() else tensor).numpy(force=True))
    if isinstance(values, range):
        return np.arange(values.start, values.stop, values.step)
    if isinstance(values, list | tuple):
        return _from_list(values)
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        return to_cells(np.ma.filled(values.astype(float if values.dtype.kind in "biuf" else object), np.nan))
    if is_instance(values, "polars", "Series") or is_instance(values, "pyarrow", "Array", "ChunkedArray"):
        return from_pandas_column(_to_pandas(values), trust_unordered=False)
    if not (hasattr(values, "__array__") or _is_scalar(type(values))):
        return None
    array = np.asarray(values)
    if array.dtype.kind in "biuf":
        return array
    if array.dtype.kind in "Mm":
        array = array.astype(f"{array.dtype.kind}8[us]")
    return _from_list(array.ravel().tolist(), array.shape)


def _to_pandas(values: Any) -> Any:
    """pandas would turn integers with gaps into floats, which merges long identifiers."""
    import pandas as pd
    import pyarrow as pa

    array = values.to_arrow() if hasattr(values, "to_arrow") else values
    return pd.Series(pd.arrays.ArrowExtensionArray(array)) if pa.types.is_integer(array.type) else values.to_pandas()


def _is_scalar(kind: type) -> bool:
    return issubclass(kind, _SCALARS) or kind.__name__ in ("NoneType", "NAType", "Interval", "Period")


def _from_list(items: Sequence[Any], shape: tuple[int, ...] | None = None) -> Cells | None:
    shape = (len(items),) if shape is None else shape
    kinds = set(map(type, items))
    if all(issubclass(kind, int | float | np.integer | np.floating | np.bool_) for kind in kinds):
        array = np.array(items).reshape(shape)
        if array.dtype.kind in "biuf":
            return array
    if all(map(_is_scalar, kinds)):
        places = {cell: place for place, cell in enumerate(dict.fromkeys(items))}
        index = np.fromiter(map(places.__getitem__, items), code_type(len(places)), len(items))
        return Pooled(index.reshape(shape), [plain_cell(cell) for cell in places])
    if any(hasattr(kind, "tolist") and not _is_scalar(kind) for kind in kinds):
        return _from_list([item.tolist() if hasattr(item, "tolist") else item for item in items], shape)
    if len(shape) >= MAX_NESTING:
        return None
    rows = [item for item in items if item is not None]
    if all(isinstance(row, list | tuple) for row in rows) and len(set(map(len, rows))) == 1:
        gap = [None] * len(rows[0])
        flat = list(chain.from_iterable(gap if item is None else item for item in items))
        return _from_list(flat, (*shape, len(gap)))
    return None


def from_pandas_column(values: Any, trust_unordered: bool = True) -> Cells | None:
    """Without `trust_unordered`, unordered categories are only compression, and declare no states."""
    import pandas as pd

    if isinstance(values.dtype, pd.CategoricalDtype):
        array = getattr(values, "array", values)
        pool = [plain_cell(label) for label in array.categories.tolist()]
        if array.ordered or trust_unordered:
            return Pooled(array.codes, pool, is_declared=True)
        return drop_unused(Pooled(array.codes, pool))
    if values.dtype.kind in "biuf":
        if isinstance(values.dtype, np.dtype) or not values.isna().any():
            return np.asarray(values.to_numpy(getattr(values.dtype, "numpy_dtype", None)))
        numbers = values.to_numpy(float, na_value=np.nan)
        if values.dtype.kind == "f" or (values.dtype.kind != "b" and not (np.abs(numbers) >= 2**53).any()):
            return numbers
    try:
        index, distinct = pd.factorize(values)
    except (TypeError, NotImplementedError):  # cells that are themselves lists
        return _from_list(values.tolist())
    pool = [plain_cell(cell) for cell in distinct.tolist()]
    if pool and index.min() >= 0 and pd.api.types.infer_dtype(values) == "boolean":  # as `dropna` leaves them
        return np.asarray(values, bool)
    return Pooled(index.astype(code_type(len(distinct))), pool)


def plain_cell(cell: Any) -> str | int | float | None:
    """A cell as text, a Python number or None, which is all that a saved fit can hold."""
    if isinstance(cell, np.generic):
        cell = (cell.astype(f"{cell.dtype.kind}8[us]") if cell.dtype.kind in "Mm" else cell).item()
    if cell is None or type(cell).__name__ == "NAType" or cell != cell:
        return None
    if isinstance(cell, decimal.Decimal):
        return float(cell)
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if isinstance(cell, datetime.datetime):
        return str(cell).removesuffix(" 00:00:00")
    if isinstance(cell, int) and abs(cell) > sys.float_info.max:
        return float("inf")
    return cell if isinstance(cell, str | int | float) else str(cell)


@np.errstate(all="ignore")
def total_of(values: np.ndarray) -> float:
    """It makes no temporary, and is finite only if every term is."""
    return float(np.einsum("i->", values) if values.ndim == 1 else values.sum())


@np.errstate(all="ignore")
def total_of_squares(values: np.ndarray) -> float:
    """In runs that are too short for BLAS to wake its threads."""
    runs, rest = np.split(values, [len(values) - len(values) % 4096])
    return float(np.vecdot(*[runs.reshape(-1, 4096)] * 2).sum() + rest @ rest)


def all_finite(values: np.ndarray) -> bool:
    return values.dtype.kind != "f" or math.isfinite(total_of(values)) or bool(np.isfinite(values).all())


def pool_numbers(values: np.ndarray) -> Pooled:
    """Numbers as indices into their sorted distinct values."""
    if pooled := _pool_whole_numbers(values):
        return drop_unused(pooled)
    distinct = np.unique(values)  # NaN sorts last
    index = np.searchsorted(distinct, values).astype(code_type(len(distinct)))
    if values.dtype.kind == "f" and values.itemsize < 8:
        distinct = distinct.astype(str).astype(float)  # so that float32's 0.1 is the label 0.1
    return Pooled(np.asarray(index), [None if value != value else value for value in distinct.tolist()])


def _pool_whole_numbers(values: np.ndarray) -> Pooled | None:
    """Whole numbers in a narrow range as offsets from the least, with no sort. Not all the pool is used."""
    if values.dtype.kind == "b":
        return Pooled(values.astype(np.int8), [False, True])
    if not values.size:
        return None
    flat = np.ascontiguousarray(values).reshape(-1)
    is_float = flat.dtype.kind == "f"
    if not is_float and (codes := _small_codes(flat)) is not None:
        return Pooled(codes.reshape(values.shape), range(int(codes.max()) + 1))
    least, greatest = (np.fmin, np.fmax) if is_float else (np.minimum, np.maximum)
    ends = np.array([(least.reduce(flat[part]), greatest.reduce(flat[part])) for part in chunks(flat.size)])
    low, high = least.reduce(ends[:, 0]).item(), greatest.reduce(ends[:, 1]).item()
    if not (high - low < CHUNK and abs(low) < 2**53 and low == int(low)):
        return None
    pool = range(int(low), int(high) + 1)
    index = np.empty(flat.size, code_type(len(pool)))
    if not is_float:  # narrowing first is quicker, and wrapping around leaves the difference right
        np.copyto(index, flat, casting="unsafe")
        index -= np.array(low).astype(index.dtype)
        return Pooled(index.reshape(values.shape), pool)
    for part in chunks(flat.size):
        cells = flat[part].astype(float, copy=False)
        if not all_finite(cells):
            cells = np.fmax(cells, low - 1)  # a gap gets the offset -1
        if not np.array_equal(np.rint(cells), cells):
            return None
        index[part] = cells - low if low else cells
    return Pooled(index.reshape(values.shape), pool)


def _small_codes(flat: np.ndarray) -> np.ndarray | None:
    """The integers as bytes if they start at 0 and stay below 128, as most codes do. It reads the memory once."""
    codes = np.empty(flat.size, np.int8)
    for part in chunks(flat.size):
        if not 0 <= np.bitwise_or.reduce(flat[part]) < 128:
            return None
        codes[part] = flat[part]
    return codes if codes.min() == 0 else None


def drop_unused(pooled: Pooled) -> Pooled:
    """The same cells, with None for the entries of the pool that no cell uses."""
    flat = pooled.index_.reshape(-1)
    used = np.zeros(len(pooled.pool) + 1, bool)
    for part in chunks(flat.size):
        used[flat[part]] = True
        if used[:-1].all():
            break
    return Pooled(pooled.index_, [cell if used[place] else None for place, cell in enumerate(pooled.pool)])


def look_up(table: np.ndarray, index: np.ndarray) -> np.ndarray:
    """`table[index]` as a fresh array, without widening the whole index. The table's last entry serves -1."""
    if table.dtype.kind == "i" and table.tolist() == [*range(len(table) - 1), -1]:
        return index.astype(table.dtype)
    flat, result = index.reshape(-1), np.empty(index.size, table.dtype)
    for part in chunks(flat.size):
        table.take(flat[part], out=result[part], mode="wrap")
    return result.reshape(index.shape)
