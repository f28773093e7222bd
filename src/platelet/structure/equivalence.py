"""Equivalence classes: the graphs that make the same claims of independence, which no data can tell apart."""

from collections.abc import Iterable
from itertools import combinations

from platelet.structure.scores import Parents

Edge = tuple[int, int]


class Pattern:
    """A graph in which some edges have no direction yet."""

    def __init__(self, size: int, edges: Iterable[Edge]) -> None:
        self.adjacent: list[set[int]] = [set() for _ in range(size)]
        for one, other in edges:
            self.adjacent[one].add(other)
            self.adjacent[other].add(one)
        self.loose = [set(others) for others in self.adjacent]
        self.parents: list[set[int]] = [set() for _ in range(size)]

    def direct(self, parent: int, child: int) -> None:
        self.loose[parent].discard(child)
        self.loose[child].discard(parent)
        self.parents[child].add(parent)

    def propagate(self) -> None:
        """Direct each edge whose other direction would make a cycle or a new collider: Meek's four rules (1995)."""
        changed = True
        while changed:
            changed = False
            for one in range(len(self.loose)):
                for other in sorted(self.loose[one]):
                    if self._is_forced(one, other):
                        self.direct(one, other)
                        changed = True

    def _is_forced(self, tail: int, head: int) -> bool:
        adjacent, parents = self.adjacent, self.parents
        beside = parents[head] & self.loose[tail]
        return (
            bool(parents[tail] - adjacent[head])
            or any(tail in parents[middle] for middle in parents[head])
            or any(other not in adjacent[one] for one, other in combinations(beside, 2))
            or any(parents[middle] & self.loose[tail] - adjacent[head] for middle in parents[head] & adjacent[tail])
        )


def undecided_edges(parents: Parents, settled: Iterable[Edge] = ()) -> set[Edge]:
    """The edges that point the other way in some equivalent graph that keeps the `settled` edges as they are."""
    edges = [(parent, child) for child, own in enumerate(parents) for parent in own]
    pattern = Pattern(len(parents), edges)
    for parent, child in edges:
        if any(other != parent and other not in pattern.adjacent[parent] for other in parents[child]):
            pattern.direct(parent, child)
    for edge in settled:
        pattern.direct(*edge)
    pattern.propagate()
    return {(parent, child) for parent, child in edges if parent in pattern.loose[child]}
