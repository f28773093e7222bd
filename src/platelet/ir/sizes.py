"""Sizes that follow the number of rows.

`len(x)` is a bare integer by the time that an operation sees it. So the model is recorded again with more rows and
nothing else changed, and an integer that grows in step in every recording becomes a symbol.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from platelet.ir import operations
from platelet.ir.graph import Node, Replay, Shape, constant, postorder, unbroadcast

Versions = tuple[Node, ...]  # one value in each recording


class Size(int):
    """An integer that grows by `slope` with each further row."""

    slope: int

    def __new__(cls, value: int, slope: int) -> "Size":
        size = super().__new__(cls, value)
        size.slope = slope
        return size

    def __reduce__(self) -> tuple[Any, ...]:
        return Size, (int(self), self.slope)


class UnlikeError(Exception):
    """The recordings differ in more than their sizes."""


def grows(shape: Shape) -> bool:
    return any(isinstance(size, Size) for size in shape)


def grown(tree: Any, rows: int) -> Any:
    """A size, or nested arguments, after this many further rows."""
    if isinstance(tree, Size):
        return Size(tree + tree.slope * rows, tree.slope)
    if isinstance(tree, slice):
        return slice(*grown((tree.start, tree.stop, tree.step), rows))
    if isinstance(tree, dict):
        return {key: grown(item, rows) for key, item in tree.items()}
    if isinstance(tree, tuple | list):
        return (tuple if isinstance(tree, tuple) else list)(grown(item, rows) for item in tree)
    return tree


@dataclass(frozen=True)
class Recordings:
    """Compares recordings that have `extra` rows more than the first.

    Any other number that differs is a summary of the rows, such as the divisor in `x.sum() / len(x)`, and keeps its
    first value. So does whatever `is_data` and keeps its shape. If `is_strict`, no such number may differ.
    """

    extra: Sequence[int]
    is_data: Callable[[Node], bool]
    is_strict: bool = False
    is_prior: bool = False  # there the number of rows is a range, as for a change point, and follows them

    def size(self, versions: Sequence[int]) -> int:
        first, *others = versions
        slope = (others[0] - first) // self.extra[0]
        if any(other != first + slope * rows for other, rows in zip(others, self.extra, strict=True)):
            raise UnlikeError
        return Size(first, slope) if slope else first

    def shape(self, versions: Sequence[Shape]) -> Shape:
        if len(set(map(len, versions))) > 1:
            raise UnlikeError
        return tuple(map(self.size, zip(*versions, strict=True)))

    def symbolic(self, roots: Sequence[Versions]) -> list[Node]:
        """The first version of each root, with symbols."""
        done: dict[Versions, Node] = {}
        for versions in postorder(roots, self._inputs):
            inputs = [done[source] for source in self._inputs(versions)]
            is_constant = versions[0].constant is not None
            done[versions] = self._constant(versions, inputs) if is_constant else self._step(versions, inputs)
        return [done[root] for root in roots]

    def _is_kept(self, versions: Versions) -> bool:
        first = versions[0]
        is_free = self.is_strict or (self.is_prior and not (first.sites or first.arguments))
        return not is_free and self.is_data(first) and all(node.shape == first.shape for node in versions)

    def _inputs(self, versions: Versions) -> list[Versions]:
        if self._is_kept(versions):
            return []
        if len({(node.op, node.name, node.function, len(node.inputs)) for node in versions}) > 1:
            raise UnlikeError
        origins = tuple(node.origin for node in versions if node.origin is not None)
        return [origins] if len(origins) == len(versions) else list(zip(*(n.inputs for n in versions), strict=True))

    def _constant(self, versions: Versions, origin: list[Node]) -> Node:
        first, shape = versions[0], self.shape([node.shape for node in versions])
        if origin and (grows(shape) or self.is_prior):
            return Node("constant", shape, first.dtype, constant=first.constant, origin=origin[0])
        value, *others = (unbroadcast(node.constant) for node in versions if node.constant is not None)
        for other in others:
            if other.shape != value.shape or (self.is_strict and not other.equal(value)):
                raise UnlikeError
        if self.is_prior and not shape and [other.item() - value.item() for other in others] == list(self.extra):
            whole = int(value)
            count = Node("scalar_tensor", (), torch.float64, function=torch.scalar_tensor, args=(Size(whole, 1),))
            return constant(value, Node("add", (), count.dtype, function=torch.add, args=(count, float(value) - whole)))
        return Node("constant", shape, first.dtype, constant=first.constant) if grows(shape) else first

    def _step(self, versions: Versions, inputs: list[Node]) -> Node:
        first = versions[0]
        if self._is_kept(versions):
            return first
        takes_sizes = first.op == "expand" or first.op not in operations.POINTWISE
        args, kwargs = self._arguments([(node.args, node.kwargs) for node in versions], iter(inputs), takes_sizes)
        shape = self.shape([node.shape for node in versions])
        return Node(first.op, shape, first.dtype, first.name, None, first.function, args, kwargs)

    def _arguments(self, trees: Sequence[Any], inputs: Iterator[Node], takes_sizes: bool) -> Any:
        def merged(parts: Iterable[Sequence[Any]]) -> list[Any]:
            parts = list(parts)
            if len(set(map(len, parts))) > 1:
                raise UnlikeError
            return [self._arguments(items, inputs, takes_sizes) for items in zip(*parts, strict=True)]

        match first := trees[0]:
            case _ if len(set(map(type, trees))) > 1:
                raise UnlikeError
            case Node():
                return next(inputs)
            case slice():
                return slice(*merged((tree.start, tree.stop, tree.step) for tree in trees))
            case dict():
                return dict(zip(first, merged(list(tree.values()) for tree in trees), strict=True))
            case tuple() | list():
                return tuple(merged(trees)) if isinstance(first, tuple) else merged(trees)
            case int() if takes_sizes and not isinstance(first, bool):
                return self.size(trees)
        if (self.is_strict or not isinstance(first, int | float)) and len(set(map(repr, trees))) > 1:
            raise UnlikeError
        return first


def with_more_rows(roots: Sequence[Node], rows: int, kept: Callable[[Node], Node | None]) -> list[Node]:
    """The roots after this many further rows. `kept` gives what stands in for a node, if it is not to be rebuilt."""
    done: dict[Node, Node] = {}

    def inputs(node: Node) -> Sequence[Node]:
        if (replacement := kept(node)) is not None:
            done[node] = replacement
            return ()
        return node.inputs if node.origin is None else (node.origin,)

    for node in postorder(roots, inputs):
        if node in done:
            continue
        shape = grown(node.shape, rows)
        if node.constant is None:
            step = node.with_inputs((done[source] for source in node.inputs), shape=shape)
            step.args, step.kwargs = grown((step.args, step.kwargs), rows)
            done[node] = step
        elif node.origin is not None:
            origin = done[node.origin]
            done[node] = Node("constant", shape, node.dtype, constant=Replay()(origin).to(node.dtype), origin=origin)
        else:
            value = unbroadcast(node.constant).expand(shape)
            done[node] = Node("constant", shape, node.dtype, constant=value) if grows(shape) else node
    return [done[root] for root in roots]
