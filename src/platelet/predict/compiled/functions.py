"""A node of the graph as a function of the rows, in each of some cases: samples, and states of discrete parents."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
import torch

from platelet.density.grid import pad
from platelet.density.joint import Samples
from platelet.ir import operations
from platelet.ir.axes import one_row
from platelet.ir.dependence import obstacle_to_affine
from platelet.ir.graph import Node, Replay, ancestors, constant, for_each, substitute
from platelet.predict.compiled.columns import Batch, ColumnReader, Leaf, require
from platelet.tracing import Program, isolated

RowFunction = Callable[[Batch], np.ndarray]  # gives (cases, rows or 1, ...)

LARGE = 2.0**200  # no offset blurs a slope that is this large, and dividing by it is exact
_MOST_SLOPES = 2**22


@dataclass(frozen=True, eq=False)
class Fixed:
    value: np.ndarray

    def __call__(self, batch: Batch) -> np.ndarray:
        return self.value


@dataclass(frozen=True, eq=False)
class Affine:
    """However many operations spell it, it is one product of matrices."""

    slopes: np.ndarray  # (cases * entries, width)
    offset: np.ndarray  # (cases, 1, *entries)

    def __call__(self, batch: Batch) -> np.ndarray:
        cases, _, *entries = self.offset.shape
        values = (self.slopes @ batch.numbers.T).reshape(cases, -1, len(batch.numbers))
        values += self.offset.reshape(cases, -1, 1)
        return values.transpose(0, 2, 1).reshape(cases, -1, *entries)


class Replayed:
    """The recorded operations, on the given rows. `axis` is that of the rows in `root`."""

    def __init__(self, program: Program, reader: ColumnReader, root: Node, axis: int, cases: Samples) -> None:
        self._reader, self._axis, self._cases = reader, axis, cases
        self._graph = lru_cache(2)(partial(_for_rows, program, reader, root, axis, frozenset(cases)))
        _, self.root, self.leaves = self._graph(2)

    def __call__(self, batch: Batch) -> np.ndarray:
        with isolated():
            _, _, leaves = self._graph(len(batch.numbers))
            read = partial(self._reader.values, batch)
            inputs = {node.name: torch.tensor(read(leaf), dtype=node.dtype) for leaf, node in leaves.items()}
            return self._at(inputs, len(batch.numbers))

    def _at(self, inputs: Samples, rows: int) -> np.ndarray:
        fixed, root, _ = self._graph(rows)
        replay = fixed.given(inputs)
        for step in ancestors([root], lambda node: not node.sites.isdisjoint(inputs)):
            if step.sites and step.sites <= inputs.keys():
                require(not replay(step).isnan().any(), "a covariate is undefined")
            for index in () if step.op in operations.POINTWISE else step.inputs[1:]:
                if index.dtype == torch.long and index.sites and index.sites <= inputs.keys():
                    require(replay(index).min() >= 0, "an index counts from the end")
        cases = {name: value for name, value in self._cases.items() if name in root.sites}
        values = for_each(lambda case: replay.given(case)(root), cases)
        require(values.dim() <= 1 - self._axis, "the rows are not its first axis")
        return pad(values, -self._axis).numpy()

    def simplified(self) -> RowFunction:
        reader, leaves = self._reader, self.leaves
        if not leaves:
            return Fixed(self._at({}, 1))
        cases = max(map(len, self._cases.values()), default=1)
        is_small = (cases * math.prod(self.root.shape) + reader.width) * reader.width <= _MOST_SLOPES
        if not (is_small and leaves.keys() <= reader.places.keys() and _is_affine(self.root, leaves)):
            return self
        probes = Batch(LARGE * np.eye(reader.width + 1, reader.width, -1), {})
        inputs = {node.name: torch.tensor(reader.values(probes, leaf)) for leaf, node in leaves.items()}
        values = self._at(inputs, reader.width + 1)
        slopes = np.moveaxis(values[:, 1:] - values[:, :1], 1, -1).reshape(-1, reader.width) / LARGE
        return Affine(slopes, values[:, :1].copy()) if np.isfinite(slopes).all() else self


def _for_rows(
    program: Program, reader: ColumnReader, root: Node, axis: int, cases: frozenset[str], rows: int
) -> tuple[Replay, Node, dict[Leaf, Node]]:
    """The root for this many rows, and the leaves that take its inputs. It proves that a row needs no other."""
    (root,) = one_row([(root, axis)], rows)
    replacements: dict[Node, Node] = {}
    leaves: dict[Leaf, Node] = {}
    for node in ancestors([root], lambda node: node.op != "row"):
        if node.op != "row":
            is_by_row = node.op == "site" and program.rows in program.sites[node.name].plates
            require(not is_by_row and (node.op, node.name) not in reader.shapes, "it uses all the rows at once")
            continue
        source, along = node.args
        leaf = source.op, source.name
        if source.constant is not None:
            require(not source.constant.stride(along), "a constant differs from row to row")
            value = source.constant.narrow(along, 0, 1).expand(node.shape)
            replacements[node] = constant(value)
            continue
        require(along == -len(source.shape), "the rows are not its first axis")
        if source.op == "site" and source.name in cases and program.rows in program.sites[source.name].plates:
            replacements[node] = Node("site", node.shape, node.dtype, source.name)
        else:
            require(reader.shapes.get(leaf) == source.shape[1:], "it does not come from the given rows")
            replacements[node] = leaves.setdefault(leaf, Node("site", node.shape, node.dtype, "\0".join(leaf)))
    return Replay(program.fixed), substitute([root], replacements)[0], leaves


def _is_affine(root: Node, leaves: dict[Leaf, Node]) -> bool:
    """Integers may be moved and shifted before they become floats, since floats would give the same values."""
    names = {node.name for node in leaves.values()}
    steps = [step for step in ancestors([root]) if not step.sites.isdisjoint(names)]
    whole = {step for step in steps if not step.dtype.is_floating_point}
    for step in steps:
        if step in whole and step.inputs:
            is_shift = step.op in ("add", "sub") and step.dtype == torch.long
            is_plain = len(step.inputs) == 1 and (is_shift or step.op in operations.RESHAPES | {"getitem"})
        else:
            is_plain = whole.isdisjoint(step.inputs) or step.op in ("double", "to", "add", "sub", "mul", "div")
        if not is_plain:
            return False
    floats = {step: Node("site", step.shape, torch.float64, min(names)) for step in whole}
    return obstacle_to_affine(substitute([root], floats)[0], names) is None
