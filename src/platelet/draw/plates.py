"""Place nodes and plates so that a plate's box holds its members and nothing else.

Graphviz can only nest its clusters, so its layout is taken as a sketch. Every pair of things that must not
touch is then given a side (left, right, above or below), as near to the sketch as the earlier choices allow,
and each axis is solved as a linear program. Some families of sets have no picture in rectangles; then a plate
is drawn as several boxes with one label. A node is never drawn twice.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import kiwisolver
import numpy as np

from platelet.draw.engine import Link, layered
from platelet.draw.geometry import Box, Curve, Obstacles, line, sample
from platelet.draw.marks import Text
from platelet.draw.ordering import AxisConstraints
from platelet.draw.sketches import SMALL, Mirror, Sketch, cross, mirrored, sketches

PAD = 11.0  # between a plate's border and what it holds
GAP = 11.0  # between a plate's border and what it does not
BAND = 22.0  # the margin that holds the label
INSET = 5.0  # between the label and the border
LABEL_CLEARANCE = 12.0  # between the label and an edge that passes it
LABEL_DEPTH = 9.5  # of its middle, from the border
FEW = 12  # nodes, which repay lining up even if one plate holds them all
X, Y = 0, 1
POINT = Box(0j, 0, 0)


class Frame(NamedTuple):
    """One box of a plate."""

    plate: Hashable
    members: frozenset[int]
    label: Text
    box: Box = POINT


class Arrangement(NamedTuple):
    centres: list[complex]
    frames: list[Frame]
    curves: dict[tuple[int, int], Curve]  # the sketch's edges, moved with their rows

    def moved(self, offset: complex) -> "Arrangement":
        frames = [
            frame._replace(label=frame.label.moved(offset), box=frame.box._replace(centre=frame.box.centre + offset))
            for frame in self.frames
        ]
        curves = {pair: tuple(point + offset for point in curve) for pair, curve in self.curves.items()}
        return Arrangement([centre + offset for centre in self.centres], frames, curves)


def arrange(boxes: Sequence[Box], links: Sequence[Link], frames: list[Frame], gaps: complex) -> Arrangement:
    """Frames come outermost first. `boxes` give the room that each node needs."""
    if len(boxes) > FEW and len(frames) == 1 and len(frames[0].members) == len(boxes):
        return _framed(boxes, links, frames[0], gaps)
    while True:
        found, blamed = [], []
        for sketch in sketches(boxes, links, [frame.members for frame in frames], gaps):
            problem = _ConstrainedLayout(boxes, links, frames, sketch, gaps)
            if stuck := problem.choose_sides():
                blamed += [(number, sketch.clusters) for number in stuck if sketch.clusters]
            elif len(boxes) > SMALL:
                return problem.solve()
            else:
                found.append(problem.solve())
        if found:
            return min(found, key=lambda arrangement: _untidiness(arrangement, boxes, links))
        number, clusters = min(
            blamed,
            key=lambda blame: (len(frames[blame[0]].members) == 1, frames[blame[0]].members in blame[1]),
        )
        frames = [*frames[:number], *_split(frames[number], clusters), *frames[number + 1 :]]


def _framed(boxes: Sequence[Box], links: Sequence[Link], frame: Frame, gaps: complex) -> Arrangement:
    """One plate around everything has nothing to keep out, so Graphviz's layout stands, with its room for edges."""
    centres, curves = layered(boxes, links, gaps=gaps)
    points = [
        centre + end for box, centre in zip(boxes, centres, strict=True) for end in (box.top_left, box.bottom_right)
    ]
    span = Box.around(np.concatenate([points, *(sample(curve, 20.0) for curve in curves.values())])).grown(PAD)
    label, corner = frame.label.box, span.bottom_right + 1j * (BAND - PAD)
    corner += max(label.width + 2 * INSET - span.width, 0)
    text = frame.label.moved(corner - complex(INSET + label.width / 2, LABEL_DEPTH))
    return Arrangement(centres, [frame._replace(box=Box.between(span.top_left, corner, 5.0), label=text)], curves)


def arrange_mirrored(
    boxes: Sequence[Box], links: Sequence[Link], frames: list[Frame], gaps: complex, mirror: Mirror
) -> Arrangement:
    """As `arrange`, but symmetrical if the plates allow it."""
    sketch = mirrored(boxes, links, [frame.members for frame in frames], gaps, mirror)
    problem = _ConstrainedLayout(boxes, links, frames, sketch, gaps)
    return arrange(boxes, links, frames, gaps) if problem.choose_sides() else problem.solve()


def arrange_rows(
    boxes: Sequence[Box], links: Sequence[Link], rows: list[list[int]], columns: list[list[int]], gaps: complex
) -> Arrangement:
    """A graph with no plates, whose levels and their order are already chosen. A column's nodes stand in line."""
    width = max(sum(boxes[node].width + gaps.real for node in row) for row in rows)
    spots = {
        node: complex(width * (place + 0.5) / len(row), 100 * level)
        for level, row in enumerate(rows)
        for place, node in enumerate(row)
    }
    sketch = Sketch([spots[node] for node in range(len(boxes))], {}, [])
    in_line = {pair for column in columns for pair in itertools.permutations(column, 2)}
    problem = _ConstrainedLayout(boxes, [link for link in links if link[:2] not in in_line], [], sketch, gaps)
    problem.choose_sides()
    across = problem.axes[X]
    for upper, lower in (pair for column in columns for pair in itertools.pairwise(column)):
        across.wish(across[upper] == across[lower], 200)
    for left, middle, right in zip(columns, columns[1:], columns[2:], strict=False):
        across.wish(2 * across[middle[0]] == across[left[0]] + across[right[0]], 40)
    for left, right in itertools.pairwise(columns):  # room for the edges that bow out of a tall column
        across.wish(across[right[0]] - across[left[0]] >= min(44 + 10 * len(left), 100), 40)
    return problem.solve()


def _split(frame: Frame, clusters: list[frozenset[int]]) -> list[Frame]:
    """Cut a frame along the plates that cross it, or failing that, around each node."""
    parts = defaultdict(set)
    for node in sorted(frame.members):
        parts[tuple(node in other for other in clusters if cross(other, frame.members))].add(node)
    groups = list(parts.values()) if len(parts) > 1 else [{node} for node in sorted(frame.members)]
    return [frame._replace(members=frozenset(group)) for group in groups]


def _untidiness(arrangement: Arrangement, boxes: Sequence[Box], links: Sequence[Link]) -> float:
    """The length of all the lines, with a charge for each edge that has to bend."""
    centres = arrangement.centres
    nodes = Obstacles([box._replace(centre=centre) for box, centre in zip(boxes, centres, strict=True)])
    total = sum(frame.box.width + frame.box.height for frame in arrangement.frames)
    for tail, head, _ in links:
        met = len(nodes.within(3.0, sample(line(centres[tail], centres[head]), 6.0)))
        total += abs(centres[tail] - centres[head]) + 100 * (met > 2)
    return total


class _Thing(NamedTuple):
    """A node or a frame, as the constraints see it."""

    low: Hashable  # the variables for its two ends; a node has only its centre
    high: Hashable
    room: Box  # how far it reaches past them
    sketch: Box
    frame: int | None = None

    def before(self, axis: int) -> float:
        return -_part(self.room.top_left, axis)

    def after(self, axis: int) -> float:
        return _part(self.room.bottom_right, axis)


def _part(point: complex, axis: int) -> float:
    return point.imag if axis == Y else point.real


class _ConstrainedLayout:
    def __init__(
        self,
        boxes: Sequence[Box],
        links: Sequence[Link],
        frames: list[Frame],
        guess: Sketch,
        gaps: complex,
    ) -> None:
        self.links, self.frames, self.guess, self.gaps = links, frames, guess, gaps
        self.sketch = sketch = guess.centres
        self.axes = (AxisConstraints(), AxisConstraints())
        self.nodes = [
            _Thing(number, number, box, Box(centre, 1, 1))
            for number, (box, centre) in enumerate(zip(boxes, sketch, strict=True))
        ]
        self.plates = [
            _Thing(("low", n), ("high", n), POINT, Box.around(sketch[m] for m in frame.members).grown(1), n)
            for n, frame in enumerate(frames)
        ]
        rows = defaultdict(list)
        for number in sorted(range(len(sketch)), key=lambda number: sketch[number].real):
            rows[round(sketch[number].imag)].append(number)
        self.rows = [rows[level] for level in sorted(rows)]
        self.label_on_top = [self._top_is_quieter(frame) for frame in frames]
        self.label_on_left = [self._leans_left(number) for number in range(len(frames))]

    def _crossings(self, frame: Frame, downward: bool) -> list[tuple[int, int]]:
        """Edges that leave the frame through its bottom or its top, as (member, outsider)."""
        levels = [self.sketch[member].imag for member in frame.members]
        return [
            (inner, outer)
            for link in self.links
            for inner, outer in (link[:2], link[1::-1])
            if inner in frame.members
            and (self.sketch[outer].imag > max(levels) if downward else self.sketch[outer].imag < min(levels))
        ]

    def _top_is_quieter(self, frame: Frame) -> bool:
        return len(self._crossings(frame, downward=False)) < len(self._crossings(frame, downward=True))

    def _leans_left(self, number: int) -> bool:
        """Whether the label is better off on the left: away from a crossing plate, or from the edges."""
        frame, centre = self.frames[number], self.plates[number].sketch.centre
        pulls = [
            plate.sketch.centre - centre
            for other, plate in zip(self.frames, self.plates, strict=True)
            if cross(frame.members, other.members)
        ]
        exits = self._crossings(frame, downward=not self.label_on_top[number])
        return sum(pulls or [self.sketch[outer] - centre for _, outer in exits]).real > 1

    def _margins(self, number: int, axis: int) -> tuple[float, float]:
        if axis == X:
            return PAD, PAD
        return (BAND, PAD) if self.label_on_top[number] else (PAD, BAND)

    def _holds(self, outer: int, inner: int) -> bool:
        first, second = self.frames[outer].members, self.frames[inner].members
        return second < first or (second == first and outer < inner)

    def choose_sides(self) -> list[int]:
        """State every hard constraint. Returns the frames of any pair that has no side left."""
        self._stack_rows()
        pairs = []
        for number, (frame, plate) in enumerate(zip(self.frames, self.plates, strict=True)):
            inside = [self.nodes[member] for member in sorted(frame.members)]
            inside += [other for n, other in enumerate(self.plates) if self._holds(number, n)]
            for axis, thing in itertools.product((X, Y), inside):
                before, after = self._margins(number, axis)
                self.axes[axis].require(plate.low, thing.low, before + thing.before(axis))
                self.axes[axis].require(thing.high, plate.high, after + thing.after(axis))
            self.axes[X].require(plate.low, plate.high, frame.label.box.width + 2 * INSET)
            pairs += [(plate, node) for n, node in enumerate(self.nodes) if n not in frame.members]
            pairs += [(plate, self.plates[n]) for n in range(number) if not frame.members & self.frames[n].members]
        # The tightest pairs choose first, while there is most freedom; far pairs are then mostly implied.
        choices = [(self._sides(*pair), pair) for pair in pairs]
        for sides, pair in sorted(choices, key=lambda choice: max(side[0] for side in choice[0])):
            if not self._separate(sides):
                return [thing.frame for thing in pair if thing.frame is not None]
        for first, second in itertools.combinations(range(len(self.frames)), 2):
            if cross(self.frames[first].members, self.frames[second].members):
                self._stagger(first, second)
        for row in self.rows:
            for left, right in itertools.pairwise(self.axes[X].in_order(row)):
                room = self.nodes[left].after(X) + self.nodes[right].before(X) + self.gaps.real
                self.axes[X].require(left, right, room)
        return []

    def _stack_rows(self) -> None:
        for level, row in enumerate(self.rows):
            for node in row:
                gap = 3 if node in self.guess.beside else self.gaps.imag / 2
                self.axes[Y].require(("row", level), node, self.nodes[node].before(Y) + gap)
                self.axes[Y].require(node, ("row", level + 1), self.nodes[node].after(Y) + gap)

    @staticmethod
    def _sides(first: _Thing, second: _Thing) -> list[tuple[float, int, _Thing, _Thing]]:
        """The four ways to part two things, with the room that the sketch leaves for each. Best first."""
        sides = [
            (_part(after.sketch.top_left - before.sketch.bottom_right, axis), axis, before, after)
            for axis in (X, Y)
            for before, after in ((first, second), (second, first))
        ]
        # Rows that are already apart cost nothing. Otherwise, moving sideways keeps the rows level.
        return sorted(sides, key=lambda side: (not (side[1] == Y and side[0] > 0), side[1], -side[0]))

    def _separate(self, sides: list[tuple[float, int, _Thing, _Thing]]) -> bool:
        if any(self.axes[axis].precedes(before.high, after.low) for _, axis, before, after in sides):
            return True
        for _, axis, before, after in sides:
            if not self.axes[axis].precedes(after.low, before.high):
                self.axes[axis].require(before.high, after.low, before.after(axis) + after.before(axis) + GAP)
                return True
        return False

    def _stagger(self, first: int, second: int) -> None:
        """Keep the borders of two crossing plates off each other, and off each other's labels."""
        for axis, end in itertools.product((X, Y), ("low", "high")):
            corner = "top_left" if end == "low" else "bottom_right"
            before, after = sorted(
                (first, second), key=lambda n: round(_part(getattr(self.plates[n].sketch, corner), axis))
            )
            if self.axes[axis].precedes((end, after), (end, before)):
                before, after = after, before
            outer = before if end == "low" else after
            gap = self._margins(outer, axis)[end == "high"]
            if axis == X and self.label_on_left[outer] == (end == "low"):
                gap = self.frames[outer].label.box.width + 2 * INSET
            self.axes[axis].require((end, before), (end, after), gap)

    def solve(self) -> Arrangement:
        across, down = self.axes
        down.wish(down["row", len(self.rows)] == down["row", 0], 1)
        for row in self.rows:
            for left, right in itertools.pairwise(row):
                down.wish(down[left] == down[right], 20)
        for axis, plate in itertools.product(self.axes, self.plates):
            axis.wish(axis[plate.high] == axis[plate.low], 1.5)
        is_small = len(self.nodes) <= SMALL
        if is_small:
            self._align(down, 0.1)
            self._align(across, 1)
            self._centre()
        else:
            self._keep_spacing()
        x = across.solve()
        for tail, head, _ in self.links:  # an edge that runs far across needs height, or it grazes its rows
            upper, lower = sorted((tail, head), key=lambda node: self.sketch[node].imag)
            if self.sketch[lower].imag > self.sketch[upper].imag and tail not in self.guess.beside:
                down.wish(down[lower] - down[upper] >= min(0.4 * abs(x[head] - x[tail]), 170), 10)
        y = down.solve()
        if is_small:
            self._clear_edges(y)
            x = across.solve()

        frames = []
        for number, (frame, plate) in enumerate(zip(self.frames, self.plates, strict=True)):
            low, high = complex(x[plate.low], y[plate.low]), complex(x[plate.high], y[plate.high])
            reach = INSET + frame.label.box.width / 2
            spot = complex(
                low.real + reach if self.label_on_left[number] else high.real - reach,
                self._label_level(number, y),
            )
            frames.append(frame._replace(box=Box.between(low, high, 5.0), label=frame.label.moved(spot)))
        centres = [complex(x[node], y[node]) for node in range(len(self.nodes))]
        return Arrangement(centres, frames, {} if is_small else self._moved_curves(centres))

    def _keep_spacing(self) -> None:
        """Stay with the sketch, which left channels for the long edges, and keep those in their plates."""
        across = self.axes[X]
        for node, centre in enumerate(self.sketch):
            across.wish(across[node] - across["origin"] == centre.real, 0.1 if node in self.guess.beside else 5)
        for frame, plate in zip(self.frames, self.plates, strict=True):
            if curves := [curve for pair, curve in self.guess.curves.items() if {*pair} <= frame.members]:
                span = Box.around(np.concatenate([sample(curve, 20.0) for curve in curves])).grown(PAD)
                across.wish(across[plate.low] - across["origin"] <= span.top_left.real, 4)
                across.wish(across[plate.high] - across["origin"] >= span.bottom_right.real, 4)

    def _moved_curves(self, centres: list[complex]) -> dict[tuple[int, int], Curve]:
        firsts = [row[0] for row in self.rows if not self.guess.beside.issuperset(row)]
        old, new = ([points[node].imag for node in firsts] for points in (self.sketch, centres))
        curves = {}
        for (tail, head), curve in self.guess.curves.items():
            points = np.array(curve[1:-1])
            moved = points.real + (centres[tail] - self.sketch[tail]).real + 1j * np.interp(points.imag, old, new)
            curves[tail, head] = (centres[tail], *moved.tolist(), centres[head])
        return curves

    def _label_level(self, number: int, y: dict[Hashable, float]) -> float:
        return y["low", number] + LABEL_DEPTH if self.label_on_top[number] else y["high", number] - LABEL_DEPTH

    def _align(self, axis: AxisConstraints, weight: float) -> None:
        """Short edges, above all within a plate; and a slight pull together for nodes that have none."""
        homes = [[node in frame.members for frame in self.frames] for node in range(len(self.nodes))]
        is_down = {(tail, head): self.sketch[tail].imag < self.sketch[head].imag for tail, head, _ in self.links}
        children = Counter(tail for tail, _ in is_down)
        arrivals = Counter((head, side) for (_, head), side in is_down.items())
        for tail, head, _ in self.links:
            is_local = homes[tail] == homes[head] and (any(homes[tail]) or children[tail] <= (1 if self.frames else 2))
            is_local |= children[tail] == arrivals[head, is_down[tail, head]] == 1
            share = 0.05 if tail in self.guess.beside else 2.5 if is_local else 1
            axis.wish(axis[tail] == axis[head], weight * share)
        for node in range(len(self.nodes)):
            axis.wish(axis[node] == axis[0], 0.001)

    def _centre(self) -> None:
        """A node sits midway over its children and under its parents, and a plate around its members."""
        across = self.axes[X]
        children, parents = defaultdict(list), defaultdict(list)
        for link in filter(lambda link: link.tail not in self.guess.beside, self.links):
            children[link.tail].append(link.head)
            parents[link.head].append(link.tail)
        for node, others in (*children.items(), *parents.items()):
            # One parent above and one below is no reason to stand between them.
            if len(others) > 2 or (len(others) == 2 and self._on_one_side(node, others)):
                across.wish(across[node] == sum(across[other] for other in others) / len(others), 0.6)
        for row in self.rows:
            for left, node, right in zip(row, row[1:], row[2:], strict=False):
                if node not in children and node not in parents:
                    across.wish(across[node] == (across[left] + across[right]) / 2, 0.05)
        for frame, plate in zip(self.frames, self.plates, strict=True):
            middle = sum(across[member] for member in sorted(frame.members)) / len(frame.members)
            is_column = len({self.sketch[member].imag for member in frame.members}) == len(frame.members)
            weight = 1.3 if is_column else 0.05
            across.wish((across[plate.low] + across[plate.high]) / 2 == middle, weight)

    def _on_one_side(self, node: int, others: Sequence[int]) -> bool:
        rises = [self.sketch[other].imag - self.sketch[node].imag for other in others]
        return min(rises) * max(rises) >= 0

    def _clear_edges(self, y: dict[Hashable, float]) -> None:
        """Make room for each edge to run straight past the nodes and labels on its way."""
        across = self.axes[X]

        def edge_at(tail: int, head: int, level: float) -> kiwisolver.Expression:
            share = (level - y[tail]) / (y[head] - y[tail])
            return (1 - share) * across[tail] + share * across[head]

        passes = [
            (tail, head, node)
            for tail, head, _ in self.links
            if tail not in self.guess.beside
            for node in range(len(self.nodes))
            if min(y[tail], y[head]) + 20 < y[node] < max(y[tail], y[head]) - 20
        ]
        for tail, head, node in passes if len(passes) <= 300 else ():  # a dense graph bends its edges instead
            share = (y[node] - y[tail]) / (y[head] - y[tail])
            sketched = (1 - share) * self.sketch[tail].real + share * self.sketch[head].real
            side = 1 if self.sketch[node].real >= sketched else -1
            thing = self.nodes[node]
            reach = thing.before(X) if side > 0 else thing.after(X)
            for level in (y[node] - 0.7 * thing.before(Y), y[node] + 0.7 * thing.after(Y)):
                across.wish(side * (across[node] - edge_at(tail, head, level)) >= reach + 5, 6)
        for number, (frame, plate) in enumerate(zip(self.frames, self.plates, strict=True)):
            level, room = self._label_level(number, y), frame.label.box.width + INSET + LABEL_CLEARANCE
            side, border = (1, plate.low) if self.label_on_left[number] else (-1, plate.high)
            for inner, outer in self._crossings(frame, downward=not self.label_on_top[number]):
                for edge in (level - 6, level + 6):
                    across.wish(side * (edge_at(inner, outer, edge) - across[border]) >= room, 8)
