"""Edges: straight where they can be, bowed where something is in the way, and steered as a last resort."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from platelet.draw.engine import steered
from platelet.draw.geometry import Box, Curve, Obstacles, line, sample, trim_end, trim_start

CLEARANCE = 3.0
LOOP_REACH = 20.0

Pair = tuple[int, int]


def route(boxes: Sequence[Box], pairs: Sequence[Pair], suggested: Mapping[Pair, Curve]) -> dict[Pair, Curve]:
    """A curve from centre to centre for each pair of boxes, clear of all the other boxes."""
    obstacles, wanted = Obstacles(boxes), set(pairs)

    def is_clear(pair: Pair, curve: Curve, margin: float) -> bool:
        distances = obstacles.distances(sample(curve, 4.0))
        distances[list(pair)] = np.inf
        return bool(distances.min() >= margin)

    def candidates(pair: Pair) -> Iterator[tuple[Curve, float]]:
        start, end = boxes[pair[0]].centre, boxes[pair[1]].centre
        two_way = pair[::-1] in wanted
        if not two_way:
            yield line(start, end), CLEARANCE
            if pair in suggested:
                yield suggested[pair], 0.5
        for depth in (14, 24, 36, 50, 66, 84):
            for side in (1,) if two_way else (1, -1):
                bulge = side * depth * 1j * (end - start) / abs(end - start)
                yield (
                    (start, (3 * start + end) / 4 + bulge, (start + 3 * end) / 4 + bulge, end),
                    2 * CLEARANCE,
                )

    curves = {pair: _loop(boxes[pair[0]]) for pair in pairs if pair[0] == pair[1]}
    for pair in pairs:
        clear = (curve for curve, margin in candidates(pair) if is_clear(pair, curve, margin))
        if pair not in curves and (curve := next(clear, None)):
            curves[pair] = curve
    if blocked := [pair for pair in pairs if pair not in curves]:
        curves |= steered(boxes, blocked)
    return curves


def _loop(box: Box) -> Curve:
    """Out of a node's right side and back."""
    side = box.centre + box.width / 2
    return (side - 8 + 5j, side + 1.45 * LOOP_REACH + 27j, side + 1.45 * LOOP_REACH - 27j, side - 8 - 5j)


def with_arrow(curve: Curve, tail: Box, head: Box, length: float) -> tuple[Curve, Curve]:
    """The visible part of an edge, and the outline of an arrowhead of this length (none if zero)."""
    curve = trim_end(trim_start(curve, tail), head.grown(0.6 if length else 0))
    if not length:
        return curve, ()
    tip = curve[-1]
    shaft = trim_end(curve, Box(tip, 1.5 * length, 1.5 * length, 0.75 * length))
    back = (shaft[-1] - tip) / abs(shaft[-1] - tip) * length
    return shaft, line(tip, tip + back * (1 + 0.36j), tip + 0.78 * back, tip + back * (1 - 0.36j), tip)
