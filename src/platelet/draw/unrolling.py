"""The ground graph that a plate diagram stands for, whole or with the middles of its plates left out."""

import itertools
import math
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import networkx as nx
import numpy as np

from platelet.draw.elements import ALL
from platelet.draw.families import Index
from platelet.draw.outline import Outline
from platelet.errors import LimitError

MOST_NODES = 20_000
MOST_EDGES = 500_000
SHOWN_WHOLE = 5
GAP = "…"

Shown = Mapping[str, Sequence[int]]


def member_name(name: str, index: Sequence[object]) -> str:
    return f"{name}[{','.join(map(str, index))}]" if index else name


def whole(outline: Outline, folded: nx.DiGraph) -> nx.DiGraph:
    size = sum(math.prod(len(outline.ranges[p]) for p in plates) for _, plates in folded.nodes(data="plates"))
    if size > MOST_NODES:
        raise LimitError(
            f"Unrolled, the model has {size:,} nodes, and at most {MOST_NODES:,} are built. Use the sites' "
            "plain names, or make the diagram from fewer rows."
        )
    return _Unrolling(outline, folded, outline.ranges).graph


def elided(outline: Outline, folded: nx.DiGraph, most: int) -> nx.DiGraph:
    """A plate of more than `most` members keeps its first few and its last."""
    shown = {}
    for plate, members in outline.ranges.items():
        leading = max(most - (2 if plate in outline.chains else 3), 1)
        shown[plate] = members if len(members) <= most else [*members[:leading], members[-1]]
    return _Unrolling(outline, folded, shown).graph


class _Unrolling:
    def __init__(self, outline: Outline, folded: nx.DiGraph, shown: Shown) -> None:
        self.outline, self.folded, self.shown = outline, folded, shown
        self.is_shown = {plate: set(members) for plate, members in shown.items()}
        self.graph = nx.DiGraph()
        for name in folded:
            self._add_members(name)
        for family in outline.families.values():
            for at, site in family.members.items():
                if all(index in self.is_shown[loop] for loop, index in zip(family.loops, at, strict=True)):
                    self._add_edges(family.name, at, site)

    def _cells(self, name: str, site: Any) -> list[Index]:
        plates = zip(self.outline.families[name].plates, site.plates, strict=True)
        return list(itertools.product(*([i for i in self.shown[known] if i < plate.size] for known, plate in plates)))

    def _members(self, name: str) -> Iterator[tuple[Index, dict[str, bool]]]:
        """The shown members of a node, each with its shading."""
        family = self.outline.families.get(name)
        if family is None:
            plates = self.folded.nodes[name]["plates"]
            yield from ((index, {}) for index in itertools.product(*(self.shown[plate] for plate in plates)))
            return
        for at, site in family.members.items():
            if all(index in self.is_shown[loop] for loop, index in zip(family.loops, at, strict=True)):
                for cell in self._cells(name, site):
                    some, every = self.outline.shading(site, cell)
                    yield at + cell, {"observed": some, "partly_observed": some and not every}

    def _outermost_first(self, name: str) -> list[int]:
        plates = self.folded.nodes[name]["plates"]
        return sorted(range(len(plates)), key=lambda axis: self.outline.nesting.index(plates[axis]))

    def _stand_in(self, name: str, index: Sequence[int]) -> str:
        """A member's own name if it is shown, and otherwise that of the ellipsis which covers it."""
        plates, written, is_hidden = self.folded.nodes[name]["plates"], list(map(str, index)), False
        for axis in self._outermost_first(name):
            is_hidden = is_hidden or index[axis] not in self.is_shown[plates[axis]]
            written[axis] = GAP if is_hidden else written[axis]
        return member_name(name, written)

    def _add_members(self, name: str) -> None:
        attributes, order = self.folded.nodes[name], self._outermost_first(name)
        shared = {"kind": attributes["kind"], "observed": attributes["observed"], "plates": (), "site": name}
        shared |= {key: attributes[key] for key in ("letters", "label", "caption") if key in attributes}
        members = sorted(self._members(name), key=lambda member: [member[0][axis] for axis in order])
        for position, (index, shading) in enumerate(members):
            previous = members[position - 1][0]
            axis = next((axis for axis in order if index[axis] != previous[axis]), None)
            node = member_name(name, index)
            if position and axis is not None:
                self._add_gap(name, previous, index, axis)
            self.graph.add_node(node, **shared | shading, subscripts=tuple(map(str, index)))
            self.graph.nodes[node]["place"] = tuple(index[axis] for axis in order)

    def _add_gap(self, name: str, previous: Index, index: Index, axis: int) -> None:
        """An ellipsis between two shown members that part along this axis, if any are left out there."""
        attributes, order = self.folded.nodes[name], self._outermost_first(name)
        plate = attributes["plates"][axis]
        members = self.outline.ranges[plate]
        following = members[min(bisect_right(members, previous[axis]), len(members) - 1)]
        if following in self.is_shown[plate]:
            return
        gap = self._stand_in(name, (*previous[:axis], following, *previous[axis + 1 :]))
        place = (*(previous[other] for other in order[: order.index(axis)]), following)
        self.graph.add_node(gap, kind="ellipsis", observed=False, plates=(), site=name, place=place)
        if self.folded.has_edge(name, name) and plate == attributes.get("chain"):
            is_backward = max(self.folded.edges[name, name]["lags"]) < 0
            self.graph.add_edge(member_name(name, index if is_backward else previous), gap)

    def _add_edges(self, name: str, at: Index, site: Any) -> None:
        cells = self._cells(name, site)
        children = [member_name(name, at + cell) for cell in cells]
        questions = np.array(cells, dtype=np.int64).reshape(len(cells), len(site.plates))
        for parent, table in self.outline.needs(site, questions):
            plates = self.folded.nodes[parent]["plates"]
            edges = []
            for question, *index in np.unique(table, axis=0).tolist():
                choices = (self.shown[plate] if i == ALL else [i] for plate, i in zip(plates, index, strict=True))
                tails = (self._stand_in(parent, choice) for choice in itertools.product(*choices))
                edges += [(tail, children[question]) for tail in tails if tail in self.graph]
                if len(edges) > MOST_EDGES:
                    raise LimitError(
                        f"Unrolled, {name!r} has more than {MOST_EDGES:,} edges from {parent!r}. Use the "
                        "sites' plain names, or make the diagram from fewer rows."
                    )
            self.graph.add_edges_from(edges)
