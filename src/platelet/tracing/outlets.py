"""Follow `obs=` back to the column that it is computed from, as `y` is in `obs=y[1:].log()`."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from platelet.ir import operations
from platelet.ir.cells import moved_cells
from platelet.ir.graph import Node, swap
from platelet.tracing.program import Program
from platelet.tracing.site import Site

Inverse = Callable[[Tensor, Tensor], Tensor]  # from values as (cells, draws), and which of the site's cells they are

JOINS = frozenset({"cat", "stack", "hstack", "vstack", "column_stack"})
_INVERSES = {
    "log": torch.exp,
    "exp": torch.log,
    "log1p": torch.expm1,
    "log10": lambda values: 10**values,
    "log2": torch.exp2,
    "sqrt": torch.square,
    "logit": torch.sigmoid,
}


def series_name(key: str) -> str:
    return f"{key} (series)"


@dataclass(frozen=True)
class Outlet:
    """Where a site's cells go: for each, its place in `source`, or -1, and the steps that undo the way from there."""

    source: Node
    places: Tensor
    inverses: tuple[Inverse, ...]

    @property
    def name(self) -> str:
        return series_name(self.source.name if self.source.op == "argument" else str(self.source.order))

    def undone(self, values: Tensor, cells: Tensor) -> Tensor:
        for inverse in self.inverses:
            values = inverse(values.double(), cells)
        return values if self.source.dtype.is_floating_point or not self.inverses else values.round()


def outlet_of(program: Program, site: Site) -> Outlet:
    """Follow `obs=` back, for as long as each step can be undone."""
    node = site.observed
    assert node is not None
    places = torch.arange(math.prod(site.shape))
    inverses: list[Inverse] = []
    while node.inputs:
        sources = [source for source in node.inputs if source.arguments]
        whole = [source for source in sources if source.shape == node.shape]
        if node.op in operations.COPIES:
            node = node.inputs[0]
        elif (moved := _one_source(program, node)) is not None:
            node, places = moved[0], moved[1][places]
        elif len(whole) == 1 and (inverse := _inverse(program, node, whole[0], places)):
            node, inverses = whole[0], [*inverses, inverse]
        else:
            break
    if site.mask is not None and not site.mask.sites and site.mask.arguments.isdisjoint(site.fed_by):
        counts = program.fixed(site.mask).expand(site.cell_shape).reshape(-1, 1)
        places = torch.where(counts, places.reshape(len(counts), -1), -1).flatten()
    return Outlet(node, places, tuple(inverses))


def _one_source(program: Program, node: Node) -> tuple[Node, Tensor] | None:
    """The tensor whose cells a step only moves, and where each comes from."""
    if node.op not in operations.MOVES or not node.inputs[0].arguments:
        return None
    moved = list(dict.fromkeys(node.inputs)) if node.op in JOINS else [node.inputs[0]]
    cells, fills = moved_cells(node, moved, program.fixed)
    if fills is not None:
        return None
    places = torch.tensor(cells).flatten()
    if len(moved) == 1:
        return moved[0], places
    parts = [_one_source(program, part) for part in moved]
    if all(part is not None and parts[0] is not None and part[0] is parts[0][0] for part in parts):
        return parts[0][0], torch.cat([part[1] for part in parts if part])[places]  # type: ignore[index]
    return None


def _inverse(program: Program, node: Node, source: Node, places: Tensor) -> Inverse | None:
    if node.op in _INVERSES:
        return lambda values, _: _INVERSES[node.op](values)
    is_affine = node.op in (operations.SUMS | operations.PRODUCTS) & operations.POINTWISE
    if node.kwargs or not (is_affine or (node.op == "div" and node.args[0] is source)):
        return None

    def at(level: float) -> Tensor:
        assert node.function is not None
        args = swap(Node, lambda own: torch.full(own.shape, level) if own is source else program.fixed(own), node.args)
        return node.function(*args).flatten()[places, None]

    offset, slope = at(0.0), at(1.0) - at(0.0)
    return (lambda values, cells: (values - offset[cells]) / slope[cells]) if slope.all() else None
