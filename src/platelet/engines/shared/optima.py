"""Where the engines that follow gradients start: at any point of positive density, or near the best local optima."""

import contextlib
import math
from collections.abc import Callable
from functools import partial
from operator import attrgetter

import numpy as np

from platelet.density.target import Target
from platelet.engines.problem import Problem
from platelet.engines.shared.edges import Edges
from platelet.engines.shared.restarts import from_each
from platelet.engines.shared.starts import Seeder, has_hidden_states
from platelet.errors import UndefinedError
from platelet.progress import Progress
from platelet.solvers.quasi_newton import Optimum, maximize

Climb = Callable[[Target, np.ndarray], Optimum]

NEGLIGIBLE = 10.0  # a mode this far below the best in log density holds next to no mass
_ATTEMPTS = 100
_PUSHED = 20  # one failed attempt in this many is pushed into the domain
_SCOUTS = 6


def finite_start(problem: Problem, target: Target, rng: np.random.Generator, spread: float) -> np.ndarray:
    """A point of positive density: the initial values, with the rest random up to `spread` or as far as it takes."""
    coordinates, edges = problem.coordinates, Edges(problem.joint, problem.coordinates)
    for attempt in range(_ATTEMPTS):
        reach = spread if attempt == 0 else 2.0 ** rng.uniform(-3, 1 + attempt / 20)
        start = rng.uniform(-reach, reach, coordinates.size)
        start = coordinates.vector(problem.initial, start) if problem.initial else start
        value, gradient = target.value_and_gradient(start)
        if np.isfinite(value) and np.isfinite(gradient).all():
            return start
        if attempt % _PUSHED == 0 and (inside := edges.entered(target, start)) is not None:
            return inside
    raise edges.no_start(target, coordinates.vector(problem.initial))


def local_optima(problem: Problem, target: Target, restarts: int, climb: Climb) -> list[Optimum]:
    """One from each start, best first."""
    rng, seeded = np.random.default_rng(problem.options.seed), Seeder(problem.whole)

    def start(restart: int) -> np.ndarray:
        if has_hidden_states(problem.joint) and target.size:
            with contextlib.suppress(UndefinedError):  # a guess that collapses gives way to a random start
                guess = problem.coordinates.vector(seeded())
                if math.isfinite(target.value_and_gradient(guess)[0]):
                    return guess
        return finite_start(problem, target, rng, spread=2.0 if restart else 0.1)

    if restarts == 1:
        return [climb(target, start(0))]
    with Progress("Optimising", restarts, problem.options.progress) as progress:
        search, starts = partial(_climb_from, climb), [start(restart) for restart in range(restarts)]
        return from_each(
            problem, search, problem.fresh(target), starts, attrgetter("value"), progress, uses_torch=not target.native
        )


def _climb_from(climb: Climb, new_target: Callable[[], Target], start: np.ndarray) -> Optimum:
    return climb(new_target(), start)


def good_starts(problem: Problem, target: Target, count: int) -> np.ndarray:
    """Dispersed points or, since a mixture has many poor modes to be caught in, points near its best ones."""
    rng = np.random.default_rng(problem.options.seed)
    if has_hidden_states(problem.joint) and not problem.options.init:
        climb = partial(maximize, max_iter=100, tol=0.01)
        optima = local_optima(problem, target, problem.options.restarts or _SCOUTS, climb)
        if bounded := [optimum for optimum in optima if not optimum.unbounded]:
            best = [optimum.point for optimum in bounded if optimum.value > bounded[0].value - NEGLIGIBLE]
            return np.array([best[chain % len(best)] for chain in range(count)])
    return np.array([finite_start(problem, target, rng, spread=2.0) for _ in range(count)])
