"""Draw sites in order, and a site that depends on its own earlier cells a step at a time."""

import math
from collections.abc import Collection, Sequence

import numpy as np
import torch
from torch import Tensor

from platelet.density.forward import draw_missing, draw_site, require_sampler, require_valid
from platelet.density.joint import Samples
from platelet.errors import NotApplicableError
from platelet.ir import operations
from platelet.ir.cells import moved_cells
from platelet.ir.graph import Node, for_each, swap
from platelet.ir.reach import reach
from platelet.posterior.series import Series
from platelet.tracing import Program, Site
from platelet.tracing.outlets import JOINS


def draw_in_order(
    series: Series, names: Sequence[str], filled: Collection[str], samples: Samples, count: int
) -> Samples:
    """The samples with these sites, and with the series. Of the `filled` sites only the gaps are drawn."""
    sweeps = _Sweeps(series, samples, count)
    pending = [series.program.sites[name] for name in names]
    for site in pending:
        require_sampler(site)
    while pending:
        before = sweeps.steps
        pending = [site for site in pending if not sweeps.advance(site, site.name in filled)]
        if sweeps.steps == before:
            raise NotApplicableError(
                f"Site {pending[0]} cannot be drawn again, since a step may depend on its own observation or on later "
                "ones. Take lags by slicing, as in y[:-1]."
            )
    return sweeps.samples


class _Sweeps:
    def __init__(self, series: Series, samples: Samples, count: int) -> None:
        self.program, self.outlets, self.count = series.program, series.outlets, count
        self.samples, self.steps = dict(samples), 0
        self._unknown = series.unknown()  # the cells that are not drawn yet, of whatever is drawn in steps
        self._cells = _Cells(self.program, self.samples)
        for name, start in series.starts().items():
            self._cells.open(name, start, count)

    def advance(self, site: Site, is_filled: bool) -> bool:
        """Draw the cells whose parents are known, and say whether that completes the site."""
        waiting = self._waiting(site)
        if site.name not in self._unknown and not waiting.any():
            if is_filled:
                self.samples |= draw_missing(self.program, [site], self.samples, self.count)
            else:
                self.samples[site.name] = draw_site(self.program, site, self.samples, self.count)
            if site.name in self.outlets:
                self._pass_on(site, _by_cell(self.samples[site.name]), torch.arange(math.prod(site.shape)))
            self.steps += 1
            return True
        if site.name not in self._unknown:
            self._unknown[site.name] = torch.ones(site.shape, dtype=torch.bool)
            self._cells.open(site.name, site.example.expand(site.shape), self.count)
        unknown = self._unknown[site.name].view(len(waiting), -1)
        ready = (unknown[:, 0] & ~waiting).nonzero()[:, 0]
        if len(ready):
            cells = _with_events(ready, unknown.shape[1])
            values = self._step(site, ready, cells)
            self._cells.stores[site.name][cells], unknown[ready] = values, False
            if site.name in self.outlets:
                self._pass_on(site, values, cells)
            self.steps += 1
        return not unknown.any()

    def _waiting(self, site: Site) -> Tensor:
        """By cell, whether its distribution may depend on something that is not drawn yet."""
        marks, spec = torch.zeros(site.cell_shape, dtype=torch.bool), site.spec
        if spec is not None and not site.sources.isdisjoint(self._unknown):
            done = reach(spec.nodes, self._cells.is_open, lambda leaf: self._unknown[leaf.name], self.program.fixed)
            for node, dims in zip(spec.nodes, spec.event_dims or [None] * len(spec.nodes), strict=True):
                if node in done:
                    cells = () if dims is None or site.is_chain else node.shape[: len(node.shape) - dims]
                    marks = marks | done[node].reshape(*cells, -1).any(-1)
        return marks.flatten()

    def _step(self, site: Site, ready: Tensor, cells: Tensor) -> Tensor:
        """Some cells of a site, as (cells, draws)."""
        spec = site.spec
        assert spec is not None
        if not spec.is_plain:
            return _by_cell(draw_site(self.program, site, self.samples, self.count))[cells]
        arguments = []
        for node, dims in zip(spec.nodes, spec.event_dims, strict=True):
            batch, event = node.shape[: len(node.shape) - dims], node.shape[len(node.shape) - dims :]
            own = _with_events(self._cells.broadcast(batch, site.cell_shape)[ready], math.prod(event))
            values = self._cells.at(node, own).T
            arguments.append(values.reshape(len(values), len(ready), *event))
        require_valid(self.program, site.but(shape=(len(ready), *site.shape[len(site.cell_shape) :])), arguments)
        return _by_cell(spec.build(arguments).expand((self.count, len(ready))).sample().to(site.dtype))

    def _pass_on(self, site: Site, values: Tensor, cells: Tensor) -> None:
        outlet = self.outlets[site.name]
        places, store = outlet.places[cells], self._cells.stores[outlet.name]
        if not (counts := places >= 0).all():
            places, values, cells = places[counts], values[counts], cells[counts]
        store[places] = outlet.undone(values, cells).to(store.dtype)
        self._unknown[outlet.name].view(-1)[places] = False


def _by_cell(draws: Tensor) -> Tensor:
    return draws.reshape(len(draws), -1).T


def _with_events(cells: Tensor, size: int) -> Tensor:
    return cells if size == 1 else (cells[:, None] * size + torch.arange(size)).flatten()


class _Cells:
    """Evaluates some cells of a node and no others, so that a step costs the same however long the series is.

    Values are (cells, draws). An operation that has no rule here is evaluated whole.
    """

    def __init__(self, program: Program, samples: Samples) -> None:
        self._program, self._samples = program, samples
        self.stores: dict[str, Tensor] = {}  # of the sites that still change; their samples are views of these
        self._settled: dict[Node, Tensor] = {}
        self._moves: dict[Node, tuple[list[Node], Tensor, np.ndarray] | None] = {}
        self._spread: dict[tuple[tuple[int, ...], tuple[int, ...]], Tensor] = {}

    def open(self, name: str, start: Tensor, count: int) -> None:
        self.stores[name] = start.reshape(-1, 1).repeat(1, count)
        self._samples[name] = self.stores[name].view(*start.shape, count).movedim(-1, 0)

    def is_open(self, node: Node) -> bool:
        return not node.sites.isdisjoint(self.stores)

    def broadcast(self, shape: tuple[int, ...], wider: tuple[int, ...]) -> Tensor:
        """For each cell of the wider shape, the cell that it repeats."""
        if (shape, wider) not in self._spread:
            self._spread[shape, wider] = torch.arange(math.prod(shape)).reshape(shape).expand(wider).flatten()
        return self._spread[shape, wider]

    def at(self, node: Node, cells: Tensor) -> Tensor:
        if not self.is_open(node):
            if node not in self._settled:
                self._settled[node] = self._whole(node)
            return self._settled[node][cells]
        if node.op == "site":
            return self.stores[node.name][cells]
        if node.op in operations.COPIES:
            return self.at(node.inputs[0], cells).to(node.dtype)
        if node.op == "expand":
            return self.at(node.inputs[0], self.broadcast(node.inputs[0].shape, node.shape)[cells])
        if node.op in operations.POINTWISE and not node.op.endswith("_"):
            return self._pointwise(node, cells)
        if node.op == "matmul" and all(len(source.shape) <= 2 for source in node.inputs):
            return self._product(node, cells)
        moves = self._moves_of(node)
        return self._whole(node)[cells] if moves is None else self._moved(node, cells, *moves)

    def _whole(self, node: Node) -> Tensor:
        known = {name: self._samples[name] for name in node.sites if name in self._samples}
        return _by_cell(for_each(lambda values: self._program.at(values).replay(node), known))

    def _pointwise(self, node: Node, cells: Tensor) -> Tensor:
        def value(source: Node) -> Tensor:
            return self.at(
                source, cells if source.shape == node.shape else self.broadcast(source.shape, node.shape)[cells]
            )

        assert node.function is not None
        args, kwargs = swap(Node, value, (node.args, node.kwargs))
        return node.function(*args, **kwargs).to(node.dtype)

    def _product(self, node: Node, cells: Tensor) -> Tensor:
        left, right = node.inputs
        inner, width = right.shape[0], math.prod(right.shape[1:])
        across = self.at(left, _with_events(cells // width, inner))
        down = self.at(right, (cells[:, None] % width + torch.arange(inner) * width).flatten())
        return (across * down).reshape(len(cells), inner, -1).sum(1)

    def _moves_of(self, node: Node) -> tuple[list[Node], Tensor, np.ndarray] | None:
        """Of a step that only moves cells: its sources, each cell's number among theirs, and where each starts."""
        if node not in self._moves:
            self._moves[node] = None
            moved = list(dict.fromkeys(node.inputs)) if node.op in JOINS else [node.inputs[0]]
            if node.op in operations.MOVES and not any(source.sites for source in node.inputs if source not in moved):
                places, fills = moved_cells(node, moved, self._program.fixed)
                starts = np.cumsum([0, *(math.prod(source.shape) for source in moved)])
                self._moves[node] = (moved, torch.tensor(places).flatten(), starts) if fills is None else None
        return self._moves[node]

    def _moved(self, node: Node, cells: Tensor, sources: list[Node], places: Tensor, starts: np.ndarray) -> Tensor:
        places = places[cells]
        if len(sources) == 1:
            return self.at(sources[0], places)
        homes = torch.from_numpy(starts.searchsorted(places.numpy(), "right") - 1)
        parts = {
            home: self.at(sources[home], places[homes == home] - int(starts[home])) for home in set(homes.tolist())
        }
        values = torch.empty(len(cells), max(part.shape[1] for part in parts.values()), dtype=node.dtype)
        for home, part in parts.items():
            values[homes == home] = part.to(node.dtype)
        return values
