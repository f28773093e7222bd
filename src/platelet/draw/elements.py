"""Which elements of its sources an element of a recorded tensor needs: the edges of the unrolled graph.

The walk goes backwards with a table of needs. Each row is a question's number, then one coordinate for each
axis, where ALL stands for the whole axis. So the work follows the questions, not the size of a plate.
An operation that is not understood needs all of its inputs: an edge may be drawn in vain, but none is lost.
"""

import contextlib
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch

from platelet.ir import operations
from platelet.ir.axes import carried_axes
from platelet.ir.graph import Node, Shape, ancestors, swap

ALL = -1
MOST_ROWS = 20_000
_FIRST_TAG = 2.0**40 + 0.5  # unlike any number that an operation pads or fills with


@dataclass(frozen=True)
class DependencyWalk:
    value: Callable[[Node], torch.Tensor]  # of a node that the data fixes
    invented: frozenset[str]  # arguments whose values are stand-ins, and could be anything

    def _is_unknown(self, node: Node) -> bool:
        return bool(node.sites or node.arguments & self.invented)

    def sources(self, roots: Iterable[tuple[Node, np.ndarray]]) -> Iterator[tuple[Node, np.ndarray]]:
        """The sites and arguments behind the roots, with what is needed of each."""
        needs: dict[Node, list[np.ndarray]] = defaultdict(list)
        for root, table in roots:
            needs[root].append(table)
        for node in reversed(ancestors(needs, lambda node: not node.name and bool(node.sites or node.arguments))):
            if node not in needs or not (node.name or node.sites or node.arguments):
                continue
            tables = needs.pop(node)
            table = tables[0] if len(tables) == 1 else np.unique(np.concatenate(tables), axis=0)
            if node.name:
                yield node, table
                continue
            for source, wanted in zip(node.inputs, self._step(node, table), strict=True):
                if len(wanted):
                    needs[source].append(wanted)

    def _step(self, node: Node, table: np.ndarray) -> list[np.ndarray]:
        needs = []
        for source, axes in zip(node.inputs, carried_axes(node), strict=True):
            wanted = np.full((len(table), 1 + len(source.shape)), ALL)
            wanted[:, 0] = table[:, 0]
            for axis, to in axes.items():
                wanted[:, axis] = table[:, to]
            needs.append(wanted)
        if node.op == "cumsum" and (along := {*range(-len(node.shape), 0)} - carried_axes(node)[0].keys()):
            return [_running(table, node.shape, min(along))] if len(along) == 1 else needs
        moved = self._moved_inputs(node)
        inputs = [node.inputs[place] for place in moved]
        matters = any(source.sites or (source.arguments and math.prod(source.shape) <= MOST_ROWS) for source in inputs)
        if matters and count_rows(table, node.shape) <= max(MOST_ROWS, 64 * len(table)):
            for place, wanted in self._origins(node, moved, spelled_out(table, node.shape)):
                needs[place] = wanted
        return needs

    def _moved_inputs(self, node: Node) -> list[int]:
        """The inputs whose elements the operation only picks and rearranges; the others steer it."""
        places = range(len(node.inputs))
        if node.op == "where":
            steering = [place for place in places if node.inputs[place].dtype == torch.bool]
            return (
                [p for p in places if p not in steering]
                if len(steering) == 1 and not self._is_unknown(node.inputs[steering[0]])
                else []
            )
        if node.op not in operations.MOVES or node.op in operations.POINTWISE:
            return []
        if node.op == "setitem_":
            moved = [0, places[-1]] if isinstance(node.args[-1], Node) else [0]
            return [] if any(self._is_unknown(node.inputs[place]) for place in places if place not in moved) else moved
        if node.op in ("cat", "stack", "hstack", "vstack", "column_stack"):
            return list(places)
        is_lookup = node.op in ("getitem", "index_select", "gather", "take_along_dim")
        steered_at_random = [index for index in node.inputs[1:] if self._is_unknown(index)]
        return [0] if all(is_lookup and index.dtype != torch.bool for index in steered_at_random) else []

    def _origins(self, node: Node, moved: list[int], table: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """Run the operation on numbered tags, and read off where each wanted element came from.

        A random index is set to 0 and then to 1. Where that changes a coordinate, the whole axis is needed.
        """
        sizes = [math.prod(node.inputs[place].shape) for place in moved]
        starts = dict(zip(moved, np.cumsum([0, *sizes]).tolist(), strict=False))
        random = [p for p, source in enumerate(node.inputs) if self._is_unknown(source) and p not in moved]

        def run(raised: int | None) -> np.ndarray:
            tensors = iter(
                (torch.arange(math.prod(source.shape), dtype=torch.float64) + (starts[place] + _FIRST_TAG)).view(
                    source.shape
                )
                if place in moved
                else torch.tensor(int(place == raised)).expand(source.shape)
                if place in random
                else self.value(source)
                for place, source in enumerate(node.inputs)
            )
            args, kwargs = swap(Node, lambda _: next(tensors), (node.args, node.kwargs))
            assert node.function is not None
            tags = node.function(*args, **kwargs).numpy()[tuple(table[:, 1:].T)]
            return np.broadcast_to(tags - _FIRST_TAG, len(table)).astype(np.int64)

        runs = [run(None)]
        for place in random:
            with contextlib.suppress(IndexError, RuntimeError):  # its axis has one element, so there is no choice
                runs.append(run(place))
        for place, size in zip(moved, sizes, strict=True):
            shape = node.inputs[place].shape
            here = (runs[0] >= starts[place]) & (runs[0] < starts[place] + size)
            first, *others = (coordinates(tags[here] - starts[place], shape) for tags in runs)
            for other in others:
                first[first != other] = ALL
            yield place, np.unique(np.column_stack([table[here, 0], first]), axis=0)


def spelled_out(table: np.ndarray, shape: Shape) -> np.ndarray:
    """The table with a row for each element that an ALL stands for."""
    for column, size in enumerate(shape, start=1):
        whole = table[:, column] == ALL
        if whole.any():
            rows = np.repeat(table[whole], size, axis=0)
            rows[:, column] = np.tile(np.arange(size), whole.sum())
            table = np.concatenate([table[~whole], rows])
    return table


def count_rows(table: np.ndarray, shape: Shape) -> int:
    """How many rows `spelled_out` would give."""
    return int(np.where(table[:, 1:] == ALL, shape, 1).prod(axis=1, dtype=float).sum())


def _running(table: np.ndarray, shape: Shape, axis: int) -> np.ndarray:
    """A running total needs everything up to its own place."""
    lengths = table[:, axis] % shape[axis] + 1  # ALL counts as the last place
    rows = np.repeat(table, lengths, axis=0)
    rows[:, axis] = np.arange(len(rows)) - np.repeat(lengths.cumsum() - lengths, lengths)
    return rows


def coordinates(flat: np.ndarray, shape: Shape) -> np.ndarray:
    return np.column_stack(np.unravel_index(flat, shape)) if shape else np.empty((len(flat), 0), dtype=np.int64)
