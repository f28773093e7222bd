"""What a graph says about independence."""

from collections import deque
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import networkx as nx

from platelet.draw.nodes import FIXED_KINDS
from platelet.reachability import reachable


@dataclass(frozen=True)
class Independence:
    """True or false. When false, `path` is a shortest open path, and printing shows its arrows."""

    path: tuple[str, ...]
    reason: str

    def __bool__(self) -> bool:
        return not self.path

    def __eq__(self, other: object) -> bool:
        return bool(self) == other if isinstance(other, bool) else self is other

    def __repr__(self) -> str:
        return f"{bool(self)}: {self.reason}"


def _of_kind(graph: nx.DiGraph, *kinds: str) -> set[str]:
    return {node for node, kind in graph.nodes(data="kind") if kind in kinds}


def _reached(starts: Iterable[str], neighbours: Mapping[str, Iterable[str]], through: Collection[str]) -> set[str]:
    """The neighbours of `starts`, and theirs in turn for those in `through`."""
    nearest = [other for start in starts for other in neighbours[start]]
    return reachable(nearest, lambda node: neighbours[node] if node in through else ())


def _known(graph: nx.DiGraph, given: Iterable[str]) -> set[str]:
    """What is given, what is not random, and every deterministic node that those settle."""
    known = set(given) | _of_kind(graph, *FIXED_KINDS, "factor")
    computed = _of_kind(graph, "deterministic") - known
    unsettled = _reached(graph.nodes - known - computed, graph.succ, computed)
    return known | (computed - unsettled)


def separation(
    graph: nx.DiGraph, starts: Collection[str], ends: Collection[str], given: Collection[str]
) -> Independence:
    """D-separation, by a breadth-first search over (node, whether it was entered along an arrow).

    A factor weighs its parents as an observed child would, so it is always among the given.
    """
    known = _known(graph, given)
    # A node that is merely computed from known ones tells nothing new, so it opens no collider above it.
    evidence = set(given) | _of_kind(graph, "factor")
    opens_collider = reachable(evidence, graph.predecessors)
    goals = set(ends) - known
    came_from: dict[tuple[str, bool], tuple[str, bool] | None]
    came_from = {(node, False): None for node in starts if node not in known}
    queue = deque(came_from)
    while queue:
        node, downward = state = queue.popleft()
        if node in goals:
            return _open_path(state, came_from)
        steps = [] if node in known else [(child, True) for child in graph.succ[node]]
        if (node in opens_collider) if downward else (node not in known):
            steps += [(parent, False) for parent in graph.pred[node]]
        for step in steps:
            if step not in came_from:
                came_from[step] = state
                queue.append(step)
    return Independence((), "every path is blocked")


def _open_path(end: tuple[str, bool], came_from: dict[tuple[str, bool], tuple[str, bool] | None]) -> Independence:
    states = [end]
    while (previous := came_from[states[-1]]) is not None:
        states.append(previous)
    (first, _), *rest = states = states[::-1]
    arrows = first + "".join(f" {'→' if downward else '←'} {node}" for node, downward in rest)
    return Independence(tuple(node for node, _ in states), f"the path {arrows} is open")


def markov_blanket(graph: nx.DiGraph, nodes: Collection[str]) -> list[str]:
    """The random parents, children and children's other parents, looking through deterministic nodes."""
    computed = _of_kind(graph, "deterministic")
    children = _reached(nodes, graph.succ, computed) - computed
    blanket = children | _reached({*nodes, *children}, graph.pred, computed)
    blanket -= {*nodes, *computed, *_of_kind(graph, *FIXED_KINDS, "factor")}
    return [node for node in graph if node in blanket]
