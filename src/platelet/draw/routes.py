"""Edges: straight where they can be, bowed where something is in the way, and steered as a last resort."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice, product

from platelet.draw.engine import steered
from platelet.draw.geometry import Box, Curve, Obstacles, line, sample, trim_end, trim_start

CLEARANCE = 3.0
ARROW_ROOM = 5.0
LOOP_REACH = 20.0

Pair = tuple[int, int]


def route(boxes: Sequence[Box], pairs: Sequence[Pair], suggested: Mapping[Pair, Curve]) -> dict[Pair, Curve]:
    """A curve from centre to centre for each pair of boxes, clear of all the other boxes."""
    obstacles, wanted = Obstacles(boxes), set(pairs)
    curves: dict[Pair, Curve] = {}
    arrivals: dict[int, list[complex]] = defaultdict(list)
    for tail, head in pairs:
        if tail == head:
            curves[tail, head] = _loop(boxes[head])
        elif (head, tail) not in wanted:
            straight = line(boxes[tail].centre, boxes[head].centre)
            if not _in_the_way(obstacles, (tail, head), straight, CLEARANCE):
                curves[tail, head] = straight
                arrivals[head].append(trim_end(straight, boxes[head])[-1])
    for pair in (pair for pair in pairs if pair not in curves):
        start, end = (boxes[number].centre for number in pair)
        guesses = chain(
            () if pair[::-1] in wanted else _guesses(start, end, suggested.get(pair), suggested.get(pair[::-1])),
            _bows(start, end, sides=(1,) if pair[::-1] in wanted else (1, -1)),
        )
        clear = (curve for curve, margin in guesses if not _in_the_way(obstacles, pair, curve, margin))
        if curve := _with_room_to_land(islice(clear, 3), boxes[pair[1]], arrivals[pair[1]]):
            arrivals[pair[1]].append(trim_end(curve, boxes[pair[1]])[-1])
        curves[pair] = curve or _steer(obstacles, boxes, pair)
    return curves


def _in_the_way(obstacles: Obstacles, pair: Pair, curve: Curve, margin: float) -> set[int]:
    return set(obstacles.within(margin, sample(curve, 4.0))) - {*pair}


def _with_room_to_land(curves: Iterable[Curve], head: Box, arrivals: Sequence[complex]) -> Curve:
    """The first whose arrowhead is clear of the others, or else the very first. Empty if there is none."""
    first: Curve = ()
    for curve in curves:
        tip, first = trim_end(curve, head)[-1], first or curve
        if all(abs(tip - other) > ARROW_ROOM for other in arrivals):
            return curve
    return first


def _steer(obstacles: Obstacles, boxes: Sequence[Box], pair: Pair) -> Curve:
    """Graphviz's time is cubic in the obstacles, so it is told of them only as they are met."""
    curve, known = line(*(boxes[end].centre for end in pair)), list(pair)
    while met := sorted(_in_the_way(obstacles, pair, curve, 2.0).difference(known)):
        known += met
        curve = steered([boxes[number] for number in known])
    return curve


def _guesses(
    start: complex, end: complex, forward: Curve | None, backward: Curve | None
) -> Iterator[tuple[Curve, float]]:
    """Likely curves, each with the clearance that it must have."""
    if curve := forward or (backward and backward[::-1]):
        yield curve, 0.5
    if abs((end - start).real) > 1.5 * abs((end - start).imag) > 0:
        for slant in (1.0, 0.35, 1.8):
            yield _along_the_level(start, end, slant), CLEARANCE


def _bows(start: complex, end: complex, sides: Sequence[int]) -> Iterator[tuple[Curve, float]]:
    for depth, side in product((14, 24, 36, 50, 66, 84), sides):
        bulge = side * depth * 1j * (end - start) / abs(end - start)
        yield (start, (3 * start + end) / 4 + bulge, (start + 3 * end) / 4 + bulge, end), 2 * CLEARANCE


def _along_the_level(start: complex, end: complex, slant: float) -> Curve:
    """Straight along the tail's own level, then round into the head."""
    run = math.copysign(
        min(slant * min(abs((end - start).imag), 60), abs((end - start).real) / 1.5), (end - start).real
    )
    corner = complex(end.real, start.imag)
    return (*line(start, corner - 1.4 * run), corner - 0.7 * run, (corner + end) / 2 - 0.35 * run, end)


def _loop(box: Box) -> Curve:
    """Out of a node's right side and back."""
    side = box.centre + box.width / 2
    return (side - 8 - 3j, side + 1.45 * LOOP_REACH - 24j, side + 1.45 * LOOP_REACH + 24j, side - 8 + 3j)


def with_arrow(curve: Curve, tail: Box, head: Box, length: float) -> tuple[Curve, Curve]:
    """The visible part of an edge, and the outline of an arrowhead of this length (none if zero)."""
    curve = trim_end(trim_start(curve, tail), head.grown(0.6 if length else 0))
    if not length:
        return curve, ()
    tip = curve[-1]
    shaft = trim_end(curve, Box(tip, 1.5 * length, 1.5 * length, 0.75 * length))
    back = (shaft[-1] - tip) / abs(shaft[-1] - tip) * length
    return shaft, line(tip, tip + back * (1 + 0.36j), tip + 0.78 * back, tip + back * (1 - 0.36j), tip)
