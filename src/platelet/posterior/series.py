"""Outcomes that a model computes with, as an autoregression does with its lags.

When the data is drawn again, such a column is a site of its own, a *series*, which the sites that observe it fill in.
Summaries of an outcome, such as `y.mean()` in a prior or the total of a row's counts, keep their training values.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor
from torch.distributions import constraints

from platelet.errors import NotApplicableError, listing
from platelet.ir import operations
from platelet.ir.graph import Node, ancestors, constant, substitute, unbroadcast
from platelet.ir.reach import reach
from platelet.tracing import Program, Site
from platelet.tracing.axes.proofs import relations_in
from platelet.tracing.axes.summaries import is_pick, summary_nodes
from platelet.tracing.outlets import JOINS, outlet_of
from platelet.tracing.rows.subsets import is_ordered

_BY_STEP = JOINS | {"setitem_"}  # what is below these may serve only one step, as the sum of a window does
_MOST_READ = 8  # cells of a sequence that Python may read as summaries; more are its steps


class Series:
    """The `drawn` sites of a program, with their outcomes as series. `program` is the one to draw from."""

    def __init__(self, training: Program, drawn: Sequence[Site]) -> None:
        self._training, self._drawn = training, drawn
        observers = [site for site in drawn if site.observed is not None and site.observed.arguments]
        self._keys = frozenset().union(*(site.fed_by for site in observers))
        self._is_used = any(self._keys & node.arguments for site in training.sites.values() for node in _inputs(site))
        plain = () if self._is_used else training.aliases.values()
        self.outlets = {site.name: outlet_of(training, site) for site in observers if site.name not in plain}
        self.sources = {outlet.name: outlet.source for outlet in self.outlets.values()}
        self._require_recorded()

    def _require_recorded(self) -> None:
        program = self._training

        def is_cell_by_cell(node: Node) -> bool:
            return node.op not in operations.SEES_MISSING

        read = [
            node
            for node in program.escapes
            if any(step.op == "argument" and step.name in self._keys for step in ancestors([node], is_cell_by_cell))
        ]
        is_looped = any(site.loops for site in self._drawn) or bool(program.turns)
        if sum(math.prod(node.shape) for node in read) > _MOST_READ and (
            is_looped or any(is_ordered(program, name) for name in program.axes)
        ):
            raise self._refusal("the model reads its steps in Python. Use PyTorch's operations instead")
        if sum(math.prod(node.shape) for node in read) > 1:
            steps = ancestors(node for site in self._drawn for node in _inputs(site))
            if any(self._is_as_long(unbroadcast(node.constant).shape) for node in steps if node.constant is not None):
                raise self._refusal("a column that the model makes in Python may be its lag. Use PyTorch's operations")

    def _is_as_long(self, shape: Sequence[int]) -> bool:
        """Whether it may have a cell for each step of an outcome, and so be more than a summary."""
        return not self._lengths.isdisjoint(shape)

    @cached_property
    def _lengths(self) -> set[int]:
        observers = [site for site in self._drawn if site.fed_by]
        lengths = {len(self._training.binding.array(key)) for key in self._keys & self._training.binding.arrays.keys()}
        lengths |= {plate.size for site in observers for plate in site.plates if plate == self._training.rows}
        return lengths - {1}

    def _refusal(self, why: str) -> NotApplicableError:
        return NotApplicableError(f"{listing(sorted(self._keys))} cannot be drawn again, because {why}.")

    def starts(self) -> dict[str, Tensor]:
        """Each series as it was in training, which is how it stays in the cells that no site observes."""
        return {name: self._training.fixed(node) for name, node in self.sources.items()}

    def unknown(self) -> dict[str, Tensor]:
        """The cells of each series that some site will fill."""
        marks = {name: torch.zeros(node.shape, dtype=torch.bool) for name, node in self.sources.items()}
        for outlet in self.outlets.values():
            marks[outlet.name].view(-1)[outlet.places[outlet.places >= 0]] = True
        return marks

    @cached_property
    def program(self) -> Program:
        training = self._training
        if not self._is_used:
            return training
        held = {node: constant(training.fixed(node)) for node in self._held}
        nodes = iter(substitute(training.nodes, held | self._leaves))
        sites = {name: site.with_nodes(nodes).but(mask=site.mask) for name, site in training.sites.items()}
        users = [sites[site.name] for site in self._drawn]
        if any(self._keys & node.arguments for site in users for node in _inputs(site)):
            raise self._refusal(
                "its steps do not follow one by one from what is observed. Observe the column itself, as in obs=y[1:]"
            )
        if training.opacity and any(site.sources & self.sources.keys() for site in users):
            raise self._refusal(f"{training.opacity.reason}. Use PyTorch's operations there")
        series = {
            name: Site(name, "param", tuple(start.shape), start.dtype, start.dim(), (), (), constraints.real, start)
            for name, start in self.starts().items()
        }
        return training if training.opacity else replace(training, sites=series | sites)

    def require_whole_rows(self) -> None:
        """New outcomes would not go with a column that completes the old ones, as failures do successes."""
        for node in self._held if self._is_used else ():
            if (others := node.arguments - self._keys) and self._is_as_long(node.shape):
                raise self._refusal(
                    f"{listing(sorted(others))} would have to change too. Pass what they fix together, such as a "
                    "total, as a column. Or ask for draws="
                )

    @cached_property
    def _leaves(self) -> dict[Node, Node]:
        return {node: Node("site", node.shape, node.dtype, name) for name, node in self.sources.items()}

    @cached_property
    def _held(self) -> set[Node]:
        """What a site computes from outcomes that are not drawn before it, and that is no lag."""
        training, leaves, unknown, held = self._training, self._leaves, self.unknown(), set[Node]()
        steps = ancestors(training.nodes)
        twins, related = dict(zip(steps, substitute(steps, leaves), strict=True)), relations_in(training)
        summaries = {*summary_nodes(training, training.axes), *(node for node in steps if not node.shape)}
        summaries = {node for node in summaries if self._is_of_outcomes(node) and node not in leaves}
        summaries = {node for node in summaries if not self._is_as_long(node.shape)}
        held |= {node for node in summaries if _takes_a_column(node, training)}
        drawn = {site.name for site in self._drawn}

        def marked(leaf: Node) -> Tensor:
            return unknown[leaf.name] if leaf.op == "site" else torch.ones(leaf.shape, dtype=torch.bool)

        def is_open(node: Node) -> bool:
            return not (node.sites.isdisjoint(unknown) and node.arguments.isdisjoint(self._keys))

        for site in (site for site in training.sites.values() if site.arguments & self._keys or site.name in drawn):
            shared = ancestors(_inputs(site), lambda node: node.op not in _BY_STEP)
            own = [node for node in shared if node in summaries and node.op not in operations.POINTWISE]
            features = filter(self._is_of_outcomes, ancestors(_inputs(site), lambda n: not self._is_of_outcomes(n)))
            rowwise = [node for node in features if node in related and not related[node].mixed and node not in leaves]
            rowwise = [node for node in rowwise if related[node].names or not self._is_as_long(node.shape)]
            marks = reach([twins[node] for node in (*own, *rowwise)], is_open, marked, training.fixed)
            held |= {node for node in own if twins[node] in marks and marks[twins[node]].any()}
            if outlet := self.outlets.get(site.name):
                plain = [node for node in rowwise if held.isdisjoint(ancestors([node]))]
                held |= {node for node in plain if twins[node] in marks and marks[twins[node]].all()}
                unknown[outlet.name].view(-1)[outlet.places[outlet.places >= 0]] = False
        return held

    def _is_of_outcomes(self, node: Node) -> bool:
        return not node.sites and not node.arguments.isdisjoint(self._keys)


def _inputs(site: Site) -> list[Node]:
    """What its draws or its value are computed from."""
    return [*(site.spec.nodes if site.spec else ()), *filter(None, [site.expression])]


def _takes_a_column(node: Node, program: Program) -> bool:
    sizes = {argument.numel() for name, argument in program.arguments.items() if name in node.arguments}
    return not is_pick(node) and any(math.prod(source.shape) in sizes for source in node.inputs if source.shape)
