"""Tensors as arrays of addresses, and their translation into the graph's scalars and vectors.

A float64 array holds constants. An int64 array holds, for each element, the number of the node that computes
it and a position within that node. So views, indexing and concatenation only shuffle addresses, and cost
nothing at run time. A tensor with one long axis becomes a vector for each place on its short axes; sums
along short axes are then element-wise, and a whole likelihood fuses into one loop over the rows.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from platelet.density.compiler.graph import Expr, ExprGraph, fold
from platelet.density.compiler.sums import total

Array = np.ndarray
Shape = tuple[int, ...]

_SHIFT = 32
_POSITION = (1 << _SHIFT) - 1
SHORT = 8  # an axis shorter than this is not worth a loop
_MOST_SCALARS = 32
_MOST_COLUMNS = 64


def addresses(node: Expr, shape: Shape) -> Array:
    if node.length == 1:
        return np.full(shape, node.number << _SHIFT)
    start = node.number << _SHIFT
    return np.arange(start, start + node.length).reshape(shape)


def as_addresses(graph: ExprGraph, array: Array) -> Array:
    if array.dtype == np.int64:
        return array
    return addresses(graph.constant(array), array.shape) if array.size else array.astype(np.int64)


def stack(graph: ExprGraph, arrays: Sequence[Array], axis: int) -> Array:
    return np.stack([as_addresses(graph, array) for array in arrays], axis)


def _scalars(graph: ExprGraph, array: Array) -> list[Expr]:
    items = array.ravel().tolist()
    if array.dtype != np.int64:
        return [graph.scalar(item) for item in items]
    return [graph.element(graph.nodes[item >> _SHIFT], item & _POSITION) for item in items]


def vector(graph: ExprGraph, array: Array) -> Expr:
    """The node that holds the array's elements in order; a scalar if they are all one value."""
    if array.dtype != np.int64:
        return graph.constant(array)
    flat = array.reshape(-1)
    number = int(flat[0]) >> _SHIFT
    positions = flat - (number << _SHIFT)
    if positions.view(np.uint64).max() <= _POSITION:
        return graph.take(graph.nodes[number], positions)
    if (flat & _POSITION == np.arange(len(flat))).all():
        # Each row picks one of several columns. Selecting keeps them all in one loop.
        first, *others = sources = [graph.nodes[each] for each in np.unique(flat >> _SHIFT).tolist()]
        if len(sources) <= 2 * SHORT and all(source.length == len(flat) for source in sources):
            for source in others:
                first = graph.constant(flat >> _SHIFT == source.number).choose(source, first)
            return first
    distinct, order = np.unique(flat, return_inverse=True)
    numbers, starts = np.unique(distinct >> _SHIFT, return_index=True)
    bounds = [*starts.tolist(), len(distinct)]
    parts = [
        (graph.take(graph.nodes[number], distinct[start:stop] & _POSITION), np.arange(start, stop))
        for number, start, stop in zip(numbers.tolist(), bounds, bounds[1:], strict=False)
    ]
    return graph.take(graph.scatter(parts, len(distinct)), order)


def is_small(shape: Shape) -> bool:
    """Whether each element gets a scalar of its own."""
    return max(shape, default=1) < SHORT and math.prod(shape) <= _MOST_SCALARS


def long_axis(shape: Shape) -> int | None:
    """The axis along which vectors run, or None if the whole array makes a single vector."""
    longest = max(shape)
    columns = math.prod(shape) // longest
    return shape.index(longest) if columns <= min(max(1, longest // 4), _MOST_COLUMNS) else None


def _without_repeats(array: Array) -> Array:
    """Shrink to length one each axis along which nothing changes."""
    for axis, size in enumerate(array.shape):
        if size > 1:
            before = (slice(None),) * axis
            first = array[(*before, slice(0, 1))]
            same_ends = first.flat[0] == array[(*before, slice(-1, None))].flat[0]
            if same_ends and (array.strides[axis] == 0 or (array == first).all()):
                array = first
    return array


def _columns(graph: ExprGraph, array: Array, shape: Shape, axis: int) -> list[Expr]:
    array = np.moveaxis(array.reshape((1,) * (len(shape) - array.ndim) + array.shape), axis, -1)
    nodes = [vector(graph, column) for column in array.reshape(-1, array.shape[-1])]
    places = np.arange(len(nodes)).reshape(array.shape[:-1])
    return [nodes[place] for place in np.broadcast_to(places, shape[:axis] + shape[axis + 1 :]).flat]


def _expanded(array: Array, shape: Shape) -> Array:
    if array.shape == shape:
        return array
    full = np.empty(shape, array.dtype)
    full[...] = array
    return full


def apply(graph: ExprGraph, formula: Callable[..., Expr], *arrays: Array) -> Array:
    """An element-wise formula, with broadcasting. What is merely repeated is computed once."""
    full = shape = _common_shape(arrays)
    if 0 in full:
        return np.zeros(full)
    if not is_small(shape):
        arrays = tuple(_without_repeats(array) for array in arrays)
        shape = _common_shape(arrays)
    if is_small(shape):
        operands = [_scalars(graph, _expanded(array, shape)) for array in arrays]
        numbers = [formula(*args).number << _SHIFT for args in zip(*operands, strict=True)]
        result = np.array(numbers).reshape(shape)
    elif (axis := long_axis(shape)) is None:
        nodes = [vector(graph, array if array.size == 1 else _expanded(array, shape)) for array in arrays]
        result = addresses(formula(*nodes), shape)
    else:
        operands = [_columns(graph, array, shape, axis) for array in arrays]
        columns = [addresses(formula(*args), (shape[axis],)) for args in zip(*operands, strict=True)]
        result = np.moveaxis(np.array(columns).reshape(*shape[:axis], *shape[axis + 1 :], -1), -1, axis)
    return result if shape == full else np.broadcast_to(result, full)


def _common_shape(arrays: Sequence[Array]) -> Shape:
    shapes = {array.shape for array in arrays}
    return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)


def slices(array: Array, axis: int) -> list[Array]:
    leading = array.transpose(axis, *[other for other in range(array.ndim) if other != axis % array.ndim])
    return [leading[place, ...] for place in range(len(leading))]


def merge_axes(array: Array, axes: Sequence[int]) -> Array:
    """Move the axes to the end and make them one."""
    kept = [axis for axis in range(array.ndim) if axis not in axes]
    shape = [array.shape[axis] for axis in kept]
    return array.transpose([*kept, *axes]).reshape(*shape, math.prod(array.shape[axis] for axis in axes))


def reduce(graph: ExprGraph, op: str, array: Array, axes: Sequence[int]) -> Array:
    """Combine along the axes by "add", "mul", "maximum" or "larger". Those axes remain, with length one."""
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(array.shape))
    if array.size == 0:
        return np.full(shape, {"add": 0.0, "mul": 1.0}.get(op, -math.inf))
    if shape == array.shape:
        return array
    small = is_small(array.shape)
    axis = None if small else long_axis(array.shape)
    merged = merge_axes(array, axes)
    if small or (axis is not None and axis not in axes):
        return apply(graph, lambda *nodes: fold(op, nodes), *slices(merged, -1)).reshape(shape)
    if op != "mul" and axis is not None:
        ends = [_whole(op, node, array.shape[axis]) for node in _columns(graph, array, array.shape, axis)]
        partial = np.array([node.number << _SHIFT for node in ends])
        return reduce(graph, op, partial.reshape(*array.shape[:axis], 1, *array.shape[axis + 1 :]), axes)
    if op != "mul" and math.prod(shape) == 1:
        return addresses(_whole(op, vector(graph, array), array.size), shape)
    # Slices along leading axes lie together in memory, so combining them moves nothing.
    if merged.shape[-1] <= 2 * SHORT and (op != "add" or math.prod(array.shape[max(axes) + 1 :]) == math.prod(shape)):
        return apply(graph, lambda *nodes: fold(op, nodes), *slices(merged, -1)).reshape(shape)
    if op == "add":
        groups = np.broadcast_to(np.arange(math.prod(shape)).reshape(shape), array.shape).reshape(-1)
        return addresses(graph.scatter([(vector(graph, array), groups)], math.prod(shape)), shape)
    half = merged.shape[-1] // 2
    pairs = apply(graph, lambda a, b: a.call(op, b), merged[..., :half], merged[..., half : 2 * half])
    rest = np.concatenate([pairs, as_addresses(graph, merged[..., 2 * half :])], -1)
    return reduce(graph, op, rest, [rest.ndim - 1]).reshape(shape)


def _whole(op: str, node: Expr, rows: int) -> Expr:
    if op == "add":
        return total(node, rows)
    return node if node.length == 1 else node.graph.node("max", (node,), 1)


def scan(graph: ExprGraph, op: str, array: Array, axis: int) -> Array:
    """Running sums or products."""
    if array.ndim == 0 or array.size == 0:
        return array
    length = array.shape[axis]
    if op == "add" and length >= 2 * SHORT:
        rows = np.moveaxis(array, axis, -1)
        return np.moveaxis(routine(graph, "cumsum", [rows], rows.shape, (rows.size // length, length)), -1, axis)
    steps = slices(array, axis)
    for place in range(1, length):
        steps[place] = apply(graph, lambda a, b: a.call(op, b), steps[place - 1], steps[place])
    return stack(graph, steps, axis)


def routine(graph: ExprGraph, name: str, arrays: Sequence[Array], shape: Shape, sizes: Shape) -> Array:
    """Call one of the loops in `routines` on arrays laid out in memory."""
    args = tuple(graph.spread(vector(graph, array), array.size) for array in arrays)
    return addresses(graph.node(name, args, math.prod(shape), sizes), shape)
