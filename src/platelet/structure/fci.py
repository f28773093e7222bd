"""Fast causal inference: what independences say of causes, when some causes or the selection of rows may be hidden.

With hidden causes, a pair may be separated only by variables that are neighbours of neither. FCI+ (Claassen, Mooij and
Heskes, 2013) finds those sets among the ones already known, in far fewer tests than the original search takes. The
marks then follow from Zhang's (2008) rules, which are complete.
"""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import combinations, permutations

import numpy as np

from platelet.reachability import reachable
from platelet.structure.constraints import Constraints
from platelet.structure.equivalence import Edge
from platelet.structure.graphs import ARROW, CIRCLE, TAIL
from platelet.structure.skeleton import PValue, Separation, Skeleton, ordered


def separate_distant_pairs(skeleton: Skeleton, p_value: PValue) -> None:
    p_value = cache(p_value)
    while True:
        for pair in _suspects(skeleton, p_value):
            if separation := _distant_separation(skeleton, p_value, pair):
                skeleton.remove(pair, separation)
                break
        else:
            return


def _suspects(skeleton: Skeleton, p_value: PValue) -> Iterator[Edge]:
    """A pair that only distant variables separate is always the middle of u ↔ x ↔ y ↔ v."""
    adjacent, separations = skeleton.adjacent, skeleton.separations
    involving: list[list[Edge]] = [[] for _ in adjacent]
    for pair, separation in separations.items():
        for node in (*pair, *separation.given):
            involving[node].append(pair)

    def undoes(node: int, pair: Edge, level: float) -> bool:
        given = separations[pair].given
        if node in (*pair, *given) or skeleton.deadline.has_passed():
            return False
        p = p_value(*pair, tuple(sorted((*given, node))))
        return p is not None and p <= level

    @cache
    def is_no_ancestor(node: int, of: int) -> bool:
        """A variable that undoes a smallest separation is an ancestor of none of its members."""
        return any(undoes(node, pair, skeleton.alpha / len(involving[of])) for pair in involving[of])

    def is_bidirected(one: int, other: int) -> bool:
        return is_no_ancestor(one, other) and is_no_ancestor(other, one)

    for pair in skeleton.edges:
        beyond = {end: sorted(adjacent[end] - {*pair}) for end in pair}
        is_open = pair not in skeleton.kept and all(beyond.values()) and is_bidirected(*pair)
        if is_open and all(any(is_bidirected(end, other) for other in beyond[end]) for end in pair):
            yield pair


def _distant_separation(skeleton: Skeleton, p_value: PValue, pair: Edge) -> Separation | None:
    def clarity(given: set[int]) -> float:
        return p_value(*pair, tuple(sorted(given))) or 0.0

    separators = [({*ends}, {*own.given}) for ends, own in skeleton.separations.items() if own.given]
    near = sorted((skeleton.adjacent[pair[0]] | skeleton.adjacent[pair[1]]) - {*pair})
    for base in (base for length in range(2, len(near) + 1) for base in combinations(near, length)):
        if skeleton.deadline.has_passed():
            break
        given = _with_separators({*pair, *base}, separators) - {*pair}
        if clarity(given) > skeleton.alpha:
            while spare := [node for node in sorted(given) if clarity(given - {node}) > skeleton.alpha]:
                given.remove(spare[0])
            return Separation(clarity(given), tuple(sorted(given)))
    return None


def _with_separators(nodes: set[int], separators: list[tuple[set[int], set[int]]]) -> set[int]:
    """The nodes, the set that separates each two of them, and so on."""
    size = 0
    while size < (size := len(nodes)):
        for ends, given in separators:
            if ends <= nodes:
                nodes |= given
    return nodes


def orient_fci(skeleton: Skeleton, constraints: Constraints) -> np.ndarray:
    """The marks. Constraints say what does and does not cause what."""
    graph = _AncestralGraph(skeleton)
    for a, b in graph.ends:
        if a in constraints.required[b]:
            graph.direct(a, b)
        elif not constraints.permitted[a, b]:  # b does not cause a, so the arrowhead is at b
            graph.mark(a, b, ARROW)
    for (a, c), separation in skeleton.separations.items():
        for b in skeleton.adjacent[a] & skeleton.adjacent[c] - {*separation.given}:
            graph.mark(a, b, ARROW)
            graph.mark(c, b, ARROW)
    for rules in (graph.find_arrowheads, graph.find_selection, graph.find_tails):
        before = np.zeros_like(graph.marks)
        while not np.array_equal(before, graph.marks):
            before = graph.marks.copy()
            rules()
    return graph.marks


class _AncestralGraph:
    """Only a circle ever changes, so where tests contradict each other, the first mark stays."""

    def __init__(self, skeleton: Skeleton) -> None:
        self.near, self.separations = [sorted(others) for others in skeleton.adjacent], skeleton.separations
        self.ends = [(a, b) for a, others in enumerate(self.near) for b in others]
        self.marks = np.zeros((len(self.near),) * 2, np.int8)
        for end in self.ends:
            self.marks[end] = CIRCLE

    def mark(self, a: int, b: int, mark: int) -> None:
        if self.marks[a, b] == CIRCLE:
            self.marks[a, b] = mark

    def direct(self, a: int, b: int) -> None:
        if self.marks[a, b] != TAIL and self.marks[b, a] != ARROW:
            self.marks[b, a], self.marks[a, b] = TAIL, ARROW

    def apart(self, a: int, b: int) -> bool:
        return ordered(a, b) in self.separations

    def is_parent(self, a: int, b: int) -> bool:
        return self.marks[a, b] == ARROW and self.marks[b, a] == TAIL

    def may_lead(self, a: int, b: int) -> bool:
        return self.marks[b, a] != ARROW and self.marks[a, b] != TAIL

    def has_two_circles(self, a: int, b: int) -> bool:
        return self.marks[a, b] == self.marks[b, a] == CIRCLE

    def circles(self) -> Iterator[Edge]:
        """Each (a, b) with a circle at b."""
        return (end for end in self.ends if self.marks[end] == CIRCLE)

    def walks(self, first: Edge, allows: Callable[[int, int], bool]) -> set[Edge]:
        """The steps of all uncovered walks that start so. The rules' proofs need no more of a path than that."""

        def onward(step: Edge) -> Iterator[Edge]:
            return ((step[1], c) for c in self.near[step[1]] if self.apart(step[0], c) and allows(step[1], c))

        return reachable([first], onward)

    def find_arrowheads(self) -> None:
        marks = self.marks
        for c, b in self.circles():
            into = [a for a in self.near[b] if marks[a, b] == ARROW]
            beside = [a for a in into if marks[a, c]]
            is_above = any(self.is_parent(c, a) or (marks[c, a] == ARROW and self.is_parent(a, b)) for a in beside)
            circled = [a for a in beside if marks[a, c] == CIRCLE]
            if any(self.apart(a, c) for a in into):  # R1
                self.direct(b, c)
            elif is_above or any(self.apart(*pair) for pair in combinations(circled, 2)):  # R2 and R3
                self.mark(c, b, ARROW)
            else:
                self._discriminate(b, c)

    def _discriminate(self, b: int, c: int) -> None:
        """R4: a path of colliders, all of them parents of c, that leads to b from a node apart from c."""
        marks = self.marks

        def colliders_beside(node: int) -> list[int]:
            return [a for a in self.near[node] if marks[node, a] == ARROW and self.is_parent(a, c)]

        for a in colliders_beside(b):
            inner = reachable([a], lambda node: [u for u in colliders_beside(node) if marks[u, node] == ARROW])
            for far in sorted({u for node in inner for u in self.near[node] if marks[u, node] == ARROW}):
                if self.apart(far, c):
                    if b in self.separations[ordered(far, c)].given:
                        self.direct(b, c)
                    else:
                        for end in ((a, b), (c, b), (b, c)):
                            self.mark(*end, ARROW)
                    return

    def find_selection(self) -> None:
        marks = self.marks
        cycles = [
            (a, b)
            for a, b in self.circles()
            if self.has_two_circles(a, b)
            and any(end == a and self.apart(last, b) for last, end in self.walks((a, b), self.has_two_circles))
        ]
        for end in cycles:  # R5
            self.mark(*end, TAIL)
        for c, b in self.circles():
            for a in self.near[b]:
                is_undirected, has_circle = marks[a, b] == TAIL, marks[a, b] == CIRCLE
                if marks[b, a] == TAIL and (is_undirected or (has_circle and self.apart(a, c))):  # R6 and R7
                    self.mark(c, b, TAIL)

    def find_tails(self) -> None:
        marks = self.marks
        for c, a in self.circles():
            if marks[a, c] != ARROW:
                continue
            parents = {b for b in self.near[c] if self.is_parent(b, c)}
            firsts = [b for b in self.near[a] if b != c and self.may_lead(a, b)]
            reached = {b: {end for _, end in self.walks((a, b), self.may_lead)} for b in firsts}
            if (
                any(b in parents and marks[b, a] == TAIL for b in firsts)  # R8
                or any(self.apart(b, c) and c in reached[b] for b in firsts)  # R9
                or any(
                    self.apart(b, d) and reached[b] & parents and reached[d] & parents  # R10
                    for b, d in permutations(firsts, 2)
                )
            ):
                self.mark(c, a, TAIL)
