"""The edges of a model's domain, beyond which some distribution is invalid: getting inside, and climbing along them."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from platelet.density.coordinates import Coordinates
from platelet.density.factor import Factor
from platelet.density.joint import Joint
from platelet.density.target import Target, eager_target
from platelet.errors import UndefinedError, listing
from platelet.solvers.differences import probe
from platelet.solvers.quasi_newton import Optimum, maximize
from platelet.tracing import State
from platelet.tracing.fence import Fence

_ROOMS = (1e-1, 1e-3, 1e-6)  # the margins that a start is given, until one can be had
_BARRIERS = (1e-1, 1e-2, 1e-4, 1e-6)  # each edge that binds costs the last of these in log density
_OFTEN = 0.01  # the share of trajectories that end at an edge, above which it shapes the posterior
_PROBED_DRAWS = 40
_SAME = 1e-3  # in log density
_ON_EDGE = (
    "The best value is on the edge of what the distribution of {} allows. "
    "Beyond it an argument or a value is invalid, and the density is zero."
)
_STOPPED = "it stopped where a distribution becomes invalid, and found no best point along that edge"


class Edges:
    """It is false if the graph proves that there are none."""

    def __init__(self, joint: Joint, coordinates: Coordinates) -> None:
        self.joint, self.coordinates = joint, coordinates
        placed = coordinates.slices.keys() | coordinates.held.keys()
        self._locals = {site.name: site.example for site in joint.valued if site.name not in placed}
        counted = (f for name, f in joint.factors.items() if name not in joint.blank and name not in self._locals)
        self._factors = [factor for factor in counted if factor.has_edges]
        # What is invalid under only some states of a summed-out site just rules those states out.
        self._walls = [factor for factor in self._factors if not factor.scope]
        self._barriers: dict[tuple[Factor, ...], Target] = {}

    def __bool__(self) -> bool:
        return bool(self._factors)

    def entered(self, target: Target, start: np.ndarray) -> np.ndarray | None:
        """A point near the start that is clear of the edges, and where the density and its gradient are finite."""
        kinds = dict.fromkeys(filter(None, (tuple(self._walls), tuple(self._factors))))
        return next((point for kind in kinds if (point := self._cleared(kind, target, start)) is not None), None)

    def _cleared(self, factors: Sequence[Factor], target: Target, start: np.ndarray) -> np.ndarray | None:
        def lack_of(room: float, vector: Tensor) -> Tensor:
            return _over_margins(factors, partial(_lack_of_room, room), self._at(vector))

        for room in _ROOMS:
            lack = eager_target(partial(lack_of, room), len(start), "")
            point = maximize(lack, start, max_iter=60, tol=1e-3 * room**2).point
            if probe(target, point).usable:
                return point
        return None

    def climbed(self, target: Target, best: Optimum, climb: Callable[..., Optimum]) -> tuple[Optimum, list[str]] | None:
        """Where a climb ran into an edge, the best point along it, with notes. None if no edge is in the way."""
        is_blocked = not best.unbounded and self._is_blocked(target, best.point)
        if best.unbounded or (best.converged and not is_blocked):
            return None
        if (path := self._central_path(target, best.point, climb)) is not None:
            *_, before, found = path
            value, iterations = probe(target, found.point).value, sum(each.iterations for each in (best, *path))
            # A margin that binds shrinks with the barrier's weight, so going on as far again crosses it.
            binding = self._crossed(self._factors, found.point, [2 * found.point - before.point])
            if found.converged and value > best.value + (-_SAME if binding else _SAME):
                found = replace(found, value=value, iterations=iterations, peak=None)
                return found, [_ON_EDGE.format(listing(binding, 4))] * bool(binding)
            if found.converged and value > best.value - _SAME:
                return None
        return (replace(best, converged=False, reason=_STOPPED), []) if is_blocked and best.converged else None

    def unstuck(self, target: Target, found: Optimum) -> Optimum:
        """Climbs stop wherever they meet an edge, and those places are not modes."""
        is_blocked = self and found.is_stuck and self._is_blocked(target, found.point)
        return on_edge[0] if is_blocked and (on_edge := self.climbed(target, found, maximize)) else found

    def _central_path(self, target: Target, start: np.ndarray, climb: Callable[..., Optimum]) -> list[Optimum] | None:
        """The optima under a log barrier that fades."""
        if (point := self._cleared(self._factors, target, start)) is None:
            return None
        walls = tuple(factor for factor in self._factors if not factor.count_invalid(self._at(point)))
        if walls not in self._barriers:
            self._barriers[walls] = self.coordinates.target(partial(_over_margins, walls, _log_margin), jacobian=False)
        barrier, path = self._barriers[walls], []
        for weight in _BARRIERS:
            path.append(climb(Target(target.size, partial(_with_barrier, target, barrier, weight)), point))
            point = path[-1].point
        return path

    def _is_blocked(self, target: Target, point: np.ndarray) -> bool:
        slope, step = probe(target, point).gradient, 1e-6 * (1 + abs(point).max(initial=0))
        return bool(slope.any() and self._crossed(self._factors, point, [point + step * slope / abs(slope).max()]))

    def notes(self, positions: np.ndarray, n_stopped: int) -> tuple[str, ...]:
        """For draws, of whose trajectories `n_stopped` ended where the density is zero."""
        draws = positions.reshape(-1, positions.shape[-1])
        if not self._walls or n_stopped < _OFTEN * len(draws):
            return ()
        some, centre = draws[:: math.ceil(len(draws) / _PROBED_DRAWS)], draws.mean(0)
        beyond = centre + 3 * np.concatenate([some - centre, centre - some])
        if not (crossed := self._crossed(self._walls, draws[0], beyond)):
            return ()
        return (
            f"The posterior is cut off where an argument or a value of {listing(crossed, 4)} becomes invalid. "
            "If that is not meant, keep it in range with exp, sigmoid or a prior on the right support.",
        )

    def _crossed(self, factors: Sequence[Factor], origin: np.ndarray, points: Iterable[np.ndarray]) -> list[str]:
        """The sites that have more invalid cells at some of the points than at the origin."""
        before, states = self._at(origin), list(map(self._at, points))
        return [f.site.name for f in factors if max(map(f.count_invalid, states)) > f.count_invalid(before)]

    def no_start(self, target: Target, point: np.ndarray) -> UndefinedError:
        """The error for a search that found nowhere to begin, which proves nothing where latents are continuous."""
        if math.isfinite(probe(target, point).value):
            stuck = np.flatnonzero(~np.isfinite(probe(target, point).gradient)).tolist()
            names = listing(dict.fromkeys(map(self.coordinates.site_at, stuck)), 4)
            return UndefinedError(
                f"The density is positive, but its gradient in {names} is not finite at any start that was tried. "
                "Look for a branch of torch.where that is NaN or infinite where it is not taken."
            )
        return self.joint.impossible(self._at(point), is_searched=True)

    def _at(self, point: np.ndarray | Tensor) -> State:
        return self.coordinates.constrain(torch.as_tensor(point), self._locals)[0]


def _over_margins(factors: Iterable[Factor], term: Callable[[Tensor], Tensor], state: State) -> Tensor:
    def measure(fence: Fence) -> Tensor:
        return sum((term(margin).sum(-1) for margin in fence.margins()), torch.zeros(()))

    return sum((factor.over_checks(state, measure).sum() for factor in factors), torch.zeros(()))


def _lack_of_room(room: float, margin: Tensor) -> Tensor:
    return -(room - torch.where(margin.isfinite(), margin, room)).clamp(min=0).square()


def _log_margin(margin: Tensor) -> Tensor:
    """It levels off, so as to push nothing to infinity. A margin that the data fixes at zero does not count."""
    return torch.where(margin < 0, -math.inf, -(1 / torch.where(margin > 0, margin, 1.0)).log1p())


def _with_barrier(target: Target, barrier: Target, weight: float, point: np.ndarray) -> tuple[float, np.ndarray]:
    (value, gradient), (wall, push) = target.value_and_gradient(point), barrier.value_and_gradient(point)
    return value + weight * wall, gradient + weight * push
