"""Look for a density's other modes: along each coordinate through those that are known, and from scattered starts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np

from platelet import deadline
from platelet.density.target import Target
from platelet.solvers.differences import covariance_factor, equilibrate, probe
from platelet.solvers.hops import Hop, between
from platelet.solvers.lines import Line, moved, values_at
from platelet.solvers.quasi_newton import LARGEST_DENSE, Optimum

Climb = Callable[[Target, np.ndarray], Optimum]

NEGLIGIBLE = 10.0  # a mode this far below the best in log mass holds next to none
MOST_LINES = 16  # coordinates that are scanned
RISE = 1e-3  # in log density, which makes one mode the better
_MOST_PEAKS = 100  # on a line
_ROUNDS = 20
_LESS_NOISE = 3.0
_LEADS = 4  # peaks on the lines that are followed up however low they are
_RUGGED_SCANS = 8  # modes that are scanned through where a line has countless peaks, as along a period
_OFFSETS = np.geomspace(1e-9, 1e9, 120)


def holding(target: Target, point: np.ndarray, held: np.ndarray) -> Target:
    """The density in the coordinates that are not held."""
    point = point.copy()

    def in_the_others(free: np.ndarray) -> tuple[float, np.ndarray]:
        point[~held] = free
        value, gradient = target.value_and_gradient(point)
        return value, gradient[~held]

    return Target(int((~held).sum()), in_the_others)


def climb_holding(target: Target, start: np.ndarray, held: np.ndarray, climb: Climb) -> Optimum:
    found, point = climb(holding(target, start, held), start[~held]), start.copy()
    point[~held] = found.point
    runaway = tuple(np.flatnonzero(~held)[list(found.runaway)].tolist())
    return Optimum(point, found.value, found.converged, found.iterations, found.reason, runaway)


@dataclass(frozen=True)
class Terrain:
    """A density, with where to look along each of its coordinates."""

    target: Target
    places: dict[int, np.ndarray]  # for the coordinates that are scanned
    finest: int  # the most points on a line
    stepped: np.ndarray  # whether the density may jump along each coordinate, so that its slope is no guide
    circular: np.ndarray  # whether a full turn along it changes nothing
    noise: np.ndarray  # whether it is the logarithm of the data's noise
    rounding: Callable[[np.ndarray], float] | None = None  # how far the value at a point may be off

    @property
    def dip(self) -> float:
        """The fall in log density that parts two modes. Stairs are ragged, and not every tooth counts."""
        return 3.0 if self.stepped.any() else 0.05

    @property
    def is_measured(self) -> bool:
        """Whether it is small enough for the volumes of its modes to be worked out."""
        return self.target.size <= LARGEST_DENSE

    @property
    def negligible(self) -> float:
        """How far below the best a mode holds no mass. An unknown volume could make up for some height."""
        return NEGLIGIBLE + (0 if self.is_measured else 2 * self.target.size**0.5)

    def given(self, point: np.ndarray, held: np.ndarray) -> "Terrain":
        """The terrain of the coordinates that are not held."""
        free, ranks = ~held, np.cumsum(~held) - 1
        places = {int(ranks[index]): own for index, own in self.places.items() if free[index]}
        target = holding(self.target, point, held)
        return Terrain(target, places, self.finest, self.stepped[free], self.circular[free], self.noise[free])

    def line(self, point: np.ndarray, index: int) -> Line:
        return Line.through(self.target, point, index, self.places[index]).resolved(self.finest)

    def ascend(self, climb: Climb, start: np.ndarray, keeps_step: bool = False) -> Optimum:
        """Climb to a top, and give its angles between -π and π."""
        top = climb_holding(self.target, start, self.stepped, climb) if keeps_step else self._past_steps(climb, start)
        return replace(top, point=np.where(self.circular, np.angle(np.exp(1j * top.point)), top.point))

    def towards_data(self, climb: Climb, point: np.ndarray) -> list[np.ndarray]:
        """A prior that is at odds with the data may explain it away as noise. With less noise, the data has its way."""
        if not self.noise.any():
            return []
        return [climb_holding(self.target, point - _LESS_NOISE * self.noise, self.noise | self.stepped, climb).point]

    def _past_steps(self, climb: Climb, start: np.ndarray) -> Optimum:
        """Climb, and then take turns between the best place along each stepped coordinate and a climb in the rest."""
        best = climb(self.target, start)
        steps = [index for index in self.places if self.stepped[index]]
        if not steps or not np.isfinite(best.value):
            return best
        if best.unbounded:
            best = climb_holding(self.target, start, self.stepped, climb)
        for _ in range(_ROUNDS):
            point, before = best.point.copy(), best
            for index in steps:
                line = self.line(point, index).zoomed()
                point[index] = line.places[line.peaks()[0]]
            best = climb_holding(self.target, point, self.stepped, climb)
            if not best.value > before.value + RISE:
                return best
            # A latent may act smoothly too, and then a free climb goes up a ridge that turns would crawl along.
            if (free := climb(self.target, best.point)).value > best.value + RISE and not free.unbounded:
                best = free
        return replace(best, converged=False, reason="it was still finding higher steps")


@dataclass(eq=False)
class Hill:
    terrain: Terrain
    top: Optimum
    is_scanned: bool = False

    @cached_property
    def factor(self) -> np.ndarray:
        """Of a covariance: from the curvature, or along steps from how far the density stays high."""
        target, point, stepped = self.terrain.target, self.top.point, self.terrain.stepped
        factor = np.zeros((target.size, target.size))
        if not stepped.all():
            factor[np.ix_(~stepped, ~stepped)] = covariance_factor(holding(target, point, stepped), point[~stepped])
        for index in np.flatnonzero(stepped).tolist():
            sides = [values_at(target, moved(point, index, point[index] + side * _OFFSETS)) for side in (1, -1)]
            factor[index, index] = _OFFSETS[np.argmax(np.maximum(*sides) < self.top.value - 1)]
        return factor

    @cached_property
    def log_mass(self) -> float:
        """By Laplace's method, less a constant."""
        return self.top.value + (np.linalg.slogdet(self.factor)[1] if self.terrain.is_measured else 0.0)

    @cached_property
    @np.errstate(all="ignore")
    def widths(self) -> np.ndarray:
        """Each coordinate's sd, roughly."""
        target = self.terrain.target
        if self.terrain.is_measured:
            return np.linalg.norm(self.factor, axis=1)
        return equilibrate(target, probe(target, self.top.point), np.ones(target.size))

    def hops_to(self, other: "Hill") -> list[Hop]:
        stretch = other.widths / self.widths if self.terrain.is_measured else np.ones(len(self.widths))
        return between(self.top.point, other.top.point, self.widths, np.where(stretch > 0, stretch, 1.0))

    def holds(self, other: Optimum) -> bool:
        """Whether no valley lies on the straight way between the two."""
        way = self.top.point + np.linspace(0.05, 0.95, 10)[:, None] * (other.point - self.top.point)
        return bool(values_at(self.terrain.target, way).min() > min(self.top.value, other.value) - self.terrain.dip)


class Survey:
    """The modes found so far. `by_mass` wants all that hold some of the mass, and otherwise only the highest counts.

    With `are_copies`, modes of one height are taken for images of one another under a symmetry.
    """

    def __init__(self, terrain: Terrain, by_mass: bool, are_copies: bool = False) -> None:
        self.terrain, self.by_mass, self.are_copies = terrain, by_mass, are_copies or not by_mass
        self.error = 0.0  # in the heights
        self.hills: list[Hill] = []
        self.climbs, self.failures = 0, 0  # a failure is a climb that found no top
        self.is_complete = True  # false if the budget ran out while modes that matter were still turning up
        self._is_rugged = False

    @property
    def leading(self) -> list[Hill]:
        """Those that matter, the best first."""
        if len(self.hills) < 2 or not self.by_mass:
            return sorted(self.hills, key=lambda hill: -hill.top.value)[:1]
        ranked = sorted(self.hills, key=lambda hill: -hill.log_mass)
        return [
            hill for hill in ranked if not hill.log_mass < ranked[0].log_mass - self.terrain.negligible - self.error
        ]

    def add(self, found: Optimum) -> bool:
        """Whether it is a new mode that matters."""
        if not (found.converged or found.is_stuck):
            self.failures += 1
            return False
        if self.are_copies and any(abs(hill.top.value - found.value) < RISE for hill in self.hills):
            return False
        nearest = sorted(self.hills, key=lambda hill: np.abs(hill.top.point - found.point).sum())[:3]
        if same := next((hill for hill in nearest if hill.holds(found)), None):
            if found.value > same.top.value + RISE and self._is_real(found):
                self.hills[self.hills.index(same)] = Hill(self.terrain, found)
            return False
        if not self._is_real(found):
            return False
        self.hills.append(Hill(self.terrain, found))
        return self.hills[-1] in self.leading

    def _is_real(self, found: Optimum) -> bool:
        """Far out, a formula may be left with nothing but its rounding errors, and those have peaks of any height."""
        if self.terrain.rounding is None or not self.hills:
            return True
        gain = found.value - max(hill.top.value for hill in self.hills)
        return gain < -self.terrain.negligible or self.terrain.rounding(found.point) < max(1.0, abs(gain))

    def remeasure(self, whole: Target, error: float) -> None:
        """Keep the highest few, each with the height of another density at its top."""
        tops = sorted((hill.top for hill in self.hills), key=lambda top: -top.value)[: 2 * _LEADS]
        self.hills = [Hill(self.terrain, replace(top, value=probe(whole, top.point).value)) for top in tops]
        self.error = error

    def explore(self, climb: Climb, starts: Iterator[np.ndarray], fewest: int, most: int) -> None:
        """Go on until `fewest` starts in a row find nothing that matters; more of them, the more modes there are."""
        self.add(top := self.terrain.ascend(climb, next(starts)))
        leads, idle = self.terrain.towards_data(climb, top.point), 1
        while self.climbs < most and not deadline.is_up():
            leads = leads or self._leads()
            is_rugged = len(self.hills) > 1
            if not leads and idle >= fewest * (min(3 + len(self.leading), 10) if is_rugged else 1):
                self.is_complete = self._stands_out
                return
            idle += not leads
            self.climbs += 1
            keeps_step = bool(leads and self.by_mass and self.terrain.stepped.any())
            if self.add(self.terrain.ascend(climb, leads.pop(0) if leads else next(starts), keeps_step)):
                idle = 0
        is_exhausted = idle >= max(fewest, len(self.leading)) and not leads
        self.is_complete = len(self.hills) < 2 or (is_exhausted and self._stands_out)

    @property
    def _stands_out(self) -> bool:
        """Among countless peaks, one that is hardly above the tenth is noise, and says nothing of those not seen."""
        heights = sorted((hill.top.value for hill in self.hills), reverse=True)[:10]
        return not self._is_rugged or len(heights) < 10 or heights[0] - heights[-1] > NEGLIGIBLE

    def _leads(self) -> list[np.ndarray]:
        """Other peaks on the lines through one of the best modes, its mirror image, and it with two parts exchanged."""
        # Which of countless peaks show on a line depends on the other coordinates, such as a phase.
        others = sorted(self.hills, key=lambda hill: -hill.top.value)[:_RUGGED_SCANS] if self._is_rugged else []
        hill = next((hill for hill in (*self.leading[:_LEADS], *others) if not hill.is_scanned), None)
        if hill is None:
            return []
        hill.is_scanned, point = True, hill.top.point
        found = [(values_at(self.terrain.target, -point[None])[0], -point)]
        found = [pair for pair in found if pair[0] > hill.top.value - NEGLIGIBLE]
        for index in self.terrain.places:
            line = self.terrain.line(point, index)
            self._is_rugged |= len(line.peaks()) > _MOST_PEAKS and not self.terrain.stepped[index]
            peaks = _other_peaks(
                line, [other.top.point[index] for other in self.hills if _is_on(line, other)], self.terrain.dip
            )
            found += zip(line.values[peaks], moved(point, index, line.places[peaks]), strict=True)
        found.sort(key=lambda pair: -pair[0])
        floor = found[0][0] - NEGLIGIBLE if found and self.by_mass else np.inf
        floor = max(floor, hill.top.value - 1.5 * NEGLIGIBLE)
        leads = [start for rank, (value, start) in enumerate(found) if rank < _LEADS or value > floor]
        return leads + self._exchanges(hill)

    def _exchanges(self, hill: Hill) -> list[np.ndarray]:
        """Components that are only nearly alike have a mode for each order. A valley lies between two such."""
        point, pairs = hill.top.point, np.array(list(combinations(self.terrain.places, 2)), int).reshape(-1, 2)
        points = np.tile(point, (len(pairs), 1))
        np.put_along_axis(points, pairs, point[pairs[:, ::-1]], 1)
        if not len(points):
            return []
        falls, ways = (hill.top.value - values_at(self.terrain.target, each) for each in (points, (points + point) / 2))
        is_past_a_valley = (ways > falls + self.terrain.dip) & (ways > 1)
        return list(points[is_past_a_valley][falls[is_past_a_valley].argsort()[:_LEADS]])


def _is_on(line: Line, hill: Hill) -> bool:
    return np.allclose(np.delete(line.point, line.index), np.delete(hill.top.point, line.index))


def _other_peaks(line: Line, known: Sequence[float], dip: float) -> list[int]:
    """The highest peaks that a valley parts from one another, and from the places that are known."""
    taken = np.searchsorted(line.places, known).clip(max=len(line.places) - 1).tolist()
    for peak in line.peaks()[:_MOST_PEAKS].tolist():
        ways = (line.values[min(peak, other) : max(peak, other) + 1] for other in taken)
        if all(way.min() < min(way[0], way[-1]) - dip for way in ways):
            taken.append(peak)
    return taken[len(known) :]
