"""Point estimates by quasi-Newton search on the marginal density."""

import contextlib
import math

import numpy as np

from platelet.density.coordinates import Coordinates
from platelet.density.target import Target
from platelet.engines.modes import Mode, best_mode, discrete_parameters
from platelet.engines.problem import Plan, Problem
from platelet.engines.starts import finite_start, has_hidden_states, seeded_values
from platelet.errors import UndefinedError
from platelet.progress import Progress
from platelet.solvers.quasi_newton import Optimum, curvature, maximize

RESTARTS = 12
_LARGEST_CHECKED = 300  # for flat directions, which takes a gradient a coordinate


def prepare(problem: Problem) -> Plan:
    problem.require_point()
    _, first = next(problem.hypotheses(discrete_parameters(problem)))
    target = _target(first)

    def find(rest: Problem) -> Mode:
        return _mode(rest, target if rest is first else _target(rest))

    return Plan(f"L-BFGS climbs {describe(target)}", lambda: best_mode(problem, find))


def describe(target: Target) -> str:
    return f"the eager density, since {target.why_eager}" if target.why_eager else "the compiled density"


def _target(problem: Problem) -> Target:
    return problem.coordinates.target(problem.joint.log_density, jacobian=False)


def unbounded(coordinates: Coordinates, coordinate: int) -> UndefinedError:
    name = next(name for name, place in coordinates.slices.items() if place.start <= coordinate < place.stop)
    return UndefinedError(
        f"The density is unbounded in {name!r}, so it has no mode. Give {name!r} a prior that keeps it away from the "
        "edge of its support, or use estimate='bayes'."
    )


def local_optima(problem: Problem, target: Target, restarts: int, **limits: float) -> list[Optimum]:
    """One from each start, best first."""
    rng, optima = np.random.default_rng(problem.options.seed), []
    with Progress("Optimising", restarts, problem.options.progress) as progress:
        for restart in range(restarts):
            start = None
            if has_hidden_states(problem.joint) and target.size:
                with contextlib.suppress(UndefinedError):  # a guess that collapses gives way to a random start
                    start = problem.coordinates.vector(seeded_values(problem))
            if start is None or not math.isfinite(target.value_and_gradient(start)[0]):
                start = finite_start(problem, target, rng, spread=2.0 if restart else 0.1)
            optima.append(maximize(target, start, **limits))  # type: ignore[arg-type]
            progress.advance()
    return sorted(optima, key=lambda optimum: -optimum.value)


def _mode(problem: Problem, target: Target) -> Mode:
    options, coordinates = problem.options, problem.coordinates
    restarts = options.restarts or (RESTARTS if has_hidden_states(problem.joint) and not options.init else 1)
    limits = {name: value for name in ("max_iter", "tol") if (value := getattr(options, name)) is not None}
    try:
        optima = local_optima(problem, target, restarts, **limits)
    except UndefinedError:
        if not any(site.data and not site.holds_data for site in problem.joint.sites):
            raise
        return Mode(coordinates.values(np.zeros(target.size)), lambda: -math.inf)  # the data rules this hypothesis out
    bounded = [optimum for optimum in optima if not optimum.unbounded]
    if not bounded:
        raise unbounded(coordinates, optima[0].runaway[0])
    best, collapsed = bounded[0], restarts - len(bounded)
    notes = [] if best.converged else [f"The search stopped before it converged: {best.reason}."]
    if collapsed:
        notes.append(f"{collapsed} of {restarts} restarts collapsed onto a point, and were discarded.")
    rivals = [coordinates.values(point) for point in (_rivals(target, best) if best.converged else [])]
    diagnostics = {"iterations": best.iterations, "restarts": restarts, "collapsed": collapsed}
    return Mode(coordinates.values(best.point), lambda: best.value, best.converged, rivals, diagnostics, tuple(notes))


def _rivals(target: Target, best: Optimum) -> list[np.ndarray]:
    """Another point that is as good, found by stepping along the directions with no curvature and climbing back."""
    if not 0 < target.size <= _LARGEST_CHECKED or not np.isfinite(matrix := curvature(target, best.point)).all():
        return []
    diagonal = np.abs(np.diag(matrix))
    unit = np.where(diagonal > 0, diagonal, 1.0) ** -0.5
    values, vectors = np.linalg.eigh(matrix * np.outer(unit, unit))
    flat = vectors[:, np.abs(values) < 1e-7]
    if not flat.size:
        return []
    step = flat @ np.ones(flat.shape[1]) * unit
    other = maximize(target, best.point + 0.5 * step / np.abs(step).max())
    moved = np.abs(other.point - best.point) > 1e-3
    return [np.where(moved, other.point, best.point)] if abs(other.value - best.value) < 1e-7 and moved.any() else []
