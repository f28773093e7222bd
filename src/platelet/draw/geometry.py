"""Boxes and curves. A point is a complex number in printer's points, with y growing down the page."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

Curve = tuple[complex, ...]
"""Cubic Bézier pieces: a start, then two control points and an end for each piece."""


class Box(NamedTuple):
    """A rectangle with round corners. A circle is one whose radius is half its side."""

    centre: complex
    width: float
    height: float
    radius: float = 0.0
    is_diamond: bool = False  # its border joins the middles of the rectangle's sides

    @classmethod
    def between(cls, top_left: complex, bottom_right: complex, radius: float = 0.0) -> "Box":
        size = bottom_right - top_left
        return cls(top_left + size / 2, size.real, size.imag, radius)

    @classmethod
    def around(cls, points: Iterable[complex]) -> "Box":
        cloud = points if isinstance(points, np.ndarray) else np.array(list(points) or [0j])
        low, high = complex(cloud.real.min(), cloud.imag.min()), complex(cloud.real.max(), cloud.imag.max())
        return cls.between(low, high)

    @property
    def top_left(self) -> complex:
        return self.centre - complex(self.width, self.height) / 2

    @property
    def bottom_right(self) -> complex:
        return self.centre + complex(self.width, self.height) / 2

    def grown(self, margin: float) -> "Box":
        if self.is_diamond:
            scale = 1 + margin / self._depth
            return self._replace(width=scale * self.width, height=scale * self.height)
        radius = max(self.radius + margin, 0.0) if self.radius else 0.0
        return Box(self.centre, self.width + 2 * margin, self.height + 2 * margin, radius)

    @property
    def _depth(self) -> float:
        """How far a diamond's sides are from its centre."""
        return self.width * self.height / abs(complex(self.width, self.height)) / 2

    def distances(self, points: np.ndarray) -> np.ndarray:
        """How far each point is outside the border, negative inside."""
        apart = points - self.centre
        if self.width == self.height == 2 * self.radius and not self.is_diamond:
            return np.abs(apart) - self.radius
        if not self.is_diamond:
            return _outside(apart, self.width / 2 - self.radius, self.height / 2 - self.radius) - self.radius
        return (2 * np.abs(apart.real) / self.width + 2 * np.abs(apart.imag) / self.height - 1) * self._depth

    def overlaps(self, other: "Box") -> bool:
        apart = other.centre - self.centre
        return 2 * abs(apart.real) < self.width + other.width and 2 * abs(apart.imag) < self.height + other.height

    def outline(self) -> Curve:
        """The border, clockwise from the top left."""
        half = complex(self.width, self.height) / 2
        if self.is_diamond:
            tips = (-half.real, -1j * half.imag, half.real, 1j * half.imag, -half.real)
            return line(*(self.centre + tip for tip in tips))
        points: list[complex] = []
        for sign_x, sign_y, heading in ((-1, -1, -1j), (1, -1, 1), (1, 1, 1j), (-1, 1, -1)):
            corner = self.centre + complex(sign_x * half.real, sign_y * half.imag)
            before, after = -heading * self.radius, heading * 1j * self.radius
            points += line(points[-1], corner + before)[1:] if points else [corner + before]
            points += [corner + 0.4477 * before, corner + 0.4477 * after, corner + after]  # a quarter circle
        return (*points, *line(points[-1], points[0])[1:])


class Obstacles:
    """Many boxes, measured against many points at once."""

    def __init__(self, boxes: Sequence[Box]) -> None:
        self._centres = np.array([box.centre for box in boxes], dtype=complex)[:, None]
        self._radii = np.array([box.radius for box in boxes])[:, None]
        self._half_widths = np.array([box.width / 2 for box in boxes])[:, None] - self._radii
        self._half_heights = np.array([box.height / 2 for box in boxes])[:, None] - self._radii

    def within(self, margin: float, points: np.ndarray) -> list[int]:
        """The boxes that some point comes nearer to than the margin."""
        span = Box.around(points)
        apart, reach = self._centres - span.centre, self._radii + margin
        near = np.flatnonzero(
            (np.abs(apart.real) < self._half_widths + reach + span.width / 2)
            & (np.abs(apart.imag) < self._half_heights + reach + span.height / 2)
        )
        return near[self.distances(points, near).min(axis=1) < margin].tolist()

    def distances(self, points: np.ndarray, among: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Boxes x points: how far each point is outside each box, negative inside."""
        apart = points - self._centres[among]
        return _outside(apart, self._half_widths[among], self._half_heights[among]) - self._radii[among]


def _outside(points: np.ndarray, half_width: np.ndarray | float, half_height: np.ndarray | float) -> np.ndarray:
    """How far points are outside a rectangle about the origin."""
    x, y = np.abs(points.real) - half_width, np.abs(points.imag) - half_height
    return np.hypot(np.maximum(x, 0), np.maximum(y, 0)) + np.minimum(np.maximum(x, y), 0)


def line(*corners: complex) -> Curve:
    """Straight pieces through the corners."""
    points = [corners[0]]
    for end in corners[1:]:
        start = points[-1]
        points += [start + (end - start) / 3, end - (end - start) / 3, end]
    return tuple(points)


def pieces(curve: Curve) -> list[Curve]:
    return [curve[start : start + 4] for start in range(0, len(curve) - 1, 3)]


@lru_cache(1024)
def _bernstein(count: int) -> np.ndarray:
    """The weights of a piece's four points, at so many even steps along it."""
    t = np.linspace(0, 1, count)
    return np.column_stack([(1 - t) ** 3, 3 * (1 - t) ** 2 * t, 3 * (1 - t) * t**2, t**3]).astype(complex)


def _along(piece: Curve, spacing: float) -> np.ndarray:
    a, b, c, d = piece
    return _bernstein(2 + int((abs(b - a) + abs(c - b) + abs(d - c)) / spacing)).dot(piece)


def sample(curve: Curve, spacing: float = 3.0) -> np.ndarray:
    """Points along the curve, about `spacing` apart."""
    parts = [_along(piece, spacing) for piece in pieces(curve)]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def trim_start(curve: Curve, box: Box) -> Curve:
    """The curve from where it first leaves the box."""
    for number, piece in enumerate(pieces(curve)):
        distances = box.distances(_along(piece, 1.0))
        first = int((distances > 0).argmax())
        if (outside := distances.item(first)) > 0:
            t = (first - outside / (outside - distances.item(first - 1))) / (len(distances) - 1) if first else 0
            a, b, c, d = piece  # de Casteljau's split at t
            ab, bc, cd = a + t * (b - a), b + t * (c - b), c + t * (d - c)
            abc, bcd = ab + t * (bc - ab), bc + t * (cd - bc)
            return (abc + t * (bcd - abc), bcd, cd, *curve[3 * number + 3 :])
    return curve


def trim_end(curve: Curve, box: Box) -> Curve:
    return trim_start(curve[::-1], box)[::-1]
