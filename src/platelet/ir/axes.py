"""Follow an axis through recorded operations, to prove that row i of a result needs only row i of its sources."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from platelet.ir import operations
from platelet.ir.graph import Node, Shape, swap

# From an input's axes to the output's. Both count from the right, as plates do.
AxisMap = dict[int, int]


def carried_axes(node: Node) -> list[AxisMap]:
    """For each input, the axes along which slice i of the output depends on slice i of that input alone."""
    if node.carried is None:
        node.carried = _carried(node)
    return node.carried


def _carried(node: Node) -> list[AxisMap]:
    maps = _candidates(node)
    if len(maps) != len(node.inputs):
        return [{} for _ in node.inputs]
    return [
        {axis: to for axis, to in axes.items() if to >= -len(node.shape) and source.shape[axis] == node.shape[to]}
        for source, axes in zip(node.inputs, maps, strict=True)
    ]


def _axes(node: Node) -> range:
    return range(-len(node.shape), 0)


def _candidates(node: Node) -> list[AxisMap]:
    op, inputs = node.op, node.inputs
    if not inputs:
        return []
    first, rank = inputs[0], len(node.shape)
    if op in operations.POINTWISE or (op in ("max", "min") and len(inputs) == 2):
        return [{axis: axis for axis in _axes(source)} for source in inputs]
    if op in operations.RESHAPES:
        return [_reshaped(first.shape, node.shape)]
    if op in operations.PERMUTES and node.function is not None:
        marked = torch.zeros(()).expand([2 - axis for axis in _axes(first)])
        args, kwargs = swap(Node, lambda _: marked, (node.args, node.kwargs))
        return [{2 - size: to - rank for to, size in enumerate(node.function(*args, **kwargs).shape)}]
    if op in operations.REDUCTIONS:
        kept = [axis for axis in _axes(first) if axis not in _dims(node, len(first.shape), None)]
        return [dict(zip(kept, kept if rank == len(first.shape) else _axes(node), strict=False))]
    if op in operations.ALONG_AN_AXIS or op == "gather":
        along = _dims(node, rank, -1 if op == "sort" else 0)
        others = {axis: axis for axis in _axes(node) if axis not in along}
        if op == "index_select":
            return [others, {-1: along[0]} if inputs[1].shape else {}]
        if op == "gather":
            return [others, {axis: axis for axis in _axes(node)}]
        return [others for source in inputs if len(source.shape) == rank]
    if op == "stack":
        (new,) = _dims(node, rank, 0)
        return [{axis: axis - (axis <= new) for axis in _axes(first)}] * len(inputs)
    if op in operations.ON_MATRICES:
        return [{axis: axis for axis in _axes(source) if axis < -2} for source in inputs]
    if op == "one_hot":
        return [{axis: axis - 1 for axis in _axes(first)}]
    if op == "diag_embed" and len(node.args) == 1 and not node.kwargs:
        return [{axis: axis - 1 for axis in _axes(first)[:-1]}]
    if op == "linear":
        return [{axis: axis for axis in _axes(first)[:-1]}] + [{}] * (len(inputs) - 1)
    if op == "matmul" and len(inputs) == 2:
        left_vector, right_vector = (len(source.shape) == 1 for source in inputs)
        right = {axis: axis + left_vector for axis in _axes(inputs[1])[:-2]} | ({} if right_vector else {-1: -1})
        return [{axis: axis + right_vector for axis in _axes(first)[:-1]}, right]
    if op == "getitem":
        return _indexed(first, node.args[1], rank)
    return []


def _dims(node: Node, rank: int, default: int | None) -> list[int]:
    """The axes that the operation works along; all of them if it names none."""
    named = [node.kwargs[key] for key in ("dim", "axis", "dims") if key in node.kwargs]
    given: Any = next(iter([*named, *node.args[1:]]), default)
    if node.op == "flip" and not named and isinstance(given, int):
        given = node.args[1:]
    dims = given if isinstance(given, tuple | list) else [given]
    if not dims or any(type(dim) is not int for dim in dims):
        return list(range(-rank, 0))
    return [dim - rank if dim >= 0 else dim for dim in dims]


def _reshaped(old: Shape, new: Shape) -> AxisMap:
    def marks(shape: Shape) -> dict[tuple[int, int], int]:
        return {(size, math.prod(shape[axis:])): axis - len(shape) for axis, size in enumerate(shape)}

    after = marks(new)
    return {axis: after[mark] for mark, axis in marks(old).items() if mark in after}


def index_terms(index: Any, rank: int) -> list[Any]:
    """An index with its ellipsis, or the axes that it leaves out, written as slices."""
    terms = list(index) if isinstance(index, tuple) else [index]
    rest = [slice(None)] * (rank - sum(term is not None and term is not ... for term in terms))
    place = next((place for place, term in enumerate(terms) if term is ...), len(terms))
    return terms[:place] + rest + terms[place + 1 :]


def _indexed(table: Node, index: Any, rank: int) -> list[AxisMap]:
    terms = index_terms(index, len(table.shape))
    tensors = [term for term in terms if isinstance(term, Node)]
    if any(isinstance(term, list | tuple | bool) for term in terms) or any(t.dtype == torch.bool for t in tensors):
        return []
    axis = -len(table.shape)
    layout: list[int | str] = []  # what makes each axis of the result, before the tensor indices merge
    for term in terms:
        if isinstance(term, Node) and term.shape:
            layout.append("tensor")
        elif term is None or isinstance(term, slice):
            layout.append(axis if term == slice(None) else "other")
        axis += term is not None
    places = [place for place, maker in enumerate(layout) if maker == "tensor"]
    start = places[0] if places and places[-1] - places[0] < len(places) else 0
    width = max((len(tensor.shape) for tensor in tensors), default=0)
    layout = [maker for maker in layout if maker != "tensor"]
    layout[start:start] = ["tensor"] * width
    sliced = {maker: place - rank for place, maker in enumerate(layout) if isinstance(maker, int)}
    return [sliced, *({axis: start + width + axis - rank for axis in _axes(tensor)} for tensor in tensors)]


def with_size(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[len(shape) + axis + 1 :])


def _first_rows(tensor: Tensor, axis: int, count: int) -> Tensor:
    return tensor.narrow(axis, 0, count)


def one_row(roots: Sequence[tuple[Node, int]], count: int = 1) -> list[Node]:
    """The computation of the first `count` rows of each root, along the axis given with it.

    Where the axis can be followed no further, a "row" node takes `args[0]`'s first row along `args[1]`.
    Those nodes are the sources that vary by row; whatever else the result reaches is used whole.
    """
    done: dict[tuple[Node, int], Node] = {}
    pending = [root for root in roots if has_rows(*root)]
    while pending:
        node, axis = key = pending[-1]
        carriers = [
            next(((source, old) for old, new in axes.items() if new == axis), None)
            for source, axes in zip(node.inputs, carried_axes(node), strict=True)
        ]
        if waiting := [carrier for carrier in carriers if carrier and carrier not in done]:
            pending.extend(waiting)
            continue
        pending.pop()
        shape = with_size(node.shape, axis, count)
        inputs = [done[carrier] if carrier else source for carrier, source in zip(carriers, node.inputs, strict=True)]
        if node.op == "expand":
            done[key] = Node("expand", shape, node.dtype, function=Tensor.expand, args=(inputs[0], shape))
        elif not any(carriers):
            done[key] = Node("row", shape, node.dtype, function=_first_rows, args=(node, axis), kwargs={"count": count})
        elif node.op in operations.RESHAPES:
            done[key] = Node("reshape", shape, node.dtype, function=Tensor.reshape, args=(inputs[0], shape))
        else:
            done[key] = node.with_inputs(inputs, shape=shape)
    return [done.get(root, root[0]) for root in roots]


def has_rows(node: Node, axis: int) -> bool:
    return len(node.shape) >= -axis and node.shape[axis] > 1
