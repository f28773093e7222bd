"""Point estimates by quasi-Newton search on the marginal density."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from platelet.density.coordinates import Coordinates
from platelet.density.target import Target
from platelet.engines.locals.problem import Marginalised
from platelet.engines.modes import Mode, best_mode, discrete_parameters
from platelet.engines.optimum_checks import Climb, Survey, Verdict, has_kinks, settle_kinks
from platelet.engines.problem import Plan, Problem
from platelet.engines.starts import Seeder, finite_start, has_hidden_states
from platelet.errors import UndefinedError
from platelet.progress import Progress
from platelet.solvers.quasi_newton import Optimum, maximize
from platelet.solvers.workers import Workers

RESTARTS = 12


def prepare(problem: Problem) -> Plan:
    if problem.options.estimate != "bayes" and problem.integrated:
        problem = Marginalised(problem.program, problem.options)
    else:
        problem.require_point()
    _, first = next(problem.hypotheses(discrete_parameters(problem)))
    target = _target(first)

    def find(rest: Problem) -> Mode:
        return _mode(rest, target if rest is first else _target(rest))

    reason = f"L-BFGS climbs {describe(target)}"
    if isinstance(first, Marginalised):
        reason += f", with {first.names} integrated out {first.integral.description}"
    return Plan(reason, lambda: best_mode(problem, find))


def describe(target: Target) -> str:
    return f"the eager density, since {target.why_eager}" if target.why_eager else "the compiled density"


def _target(problem: Problem) -> Target:
    if isinstance(problem, Marginalised):
        return problem.integral.target
    return problem.coordinates.target(problem.joint.log_density, jacobian=False)


def unbounded(coordinates: Coordinates, coordinate: int) -> UndefinedError:
    name = coordinates.site_at(coordinate)
    return UndefinedError(
        f"The density is unbounded in {name!r}, so it has no mode. Give {name!r} a prior that keeps it away from the "
        "edge of its support, or use estimate='bayes'."
    )


def local_optima(problem: Problem, target: Target, restarts: int, **limits: Any) -> list[Optimum]:
    """One from each start, best first."""
    rng = np.random.default_rng(problem.options.seed)
    seeded = Seeder(Problem(problem.program, problem.options) if isinstance(problem, Marginalised) else problem)

    def start(restart: int) -> np.ndarray:
        if has_hidden_states(problem.joint) and target.size:
            with contextlib.suppress(UndefinedError):  # a guess that collapses gives way to a random start
                guess = problem.coordinates.vector(seeded())
                if math.isfinite(target.value_and_gradient(guess)[0]):
                    return guess
        return finite_start(problem, target, rng, spread=2.0 if restart else 0.1)

    if restarts == 1:
        return [maximize(target, start(0), **limits)]
    new_target = problem.integral.new_target if isinstance(problem, Marginalised) else lambda: target
    workers, optima = Workers(problem.options.executor, new_target, uses_torch=not target.native), []
    with Progress("Optimising", restarts, problem.options.progress) as progress:
        for optimum in workers.each(partial(_climb_from, limits), [start(restart) for restart in range(restarts)]):
            optima.append(optimum)
            progress.advance()
    return sorted(optima, key=lambda optimum: -optimum.value)


def _climb_from(limits: dict[str, Any], new_target: Callable[[], Target], start: np.ndarray) -> Optimum:
    return maximize(new_target(), start, **limits)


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
    verdict = _finish(problem, target, bounded[0], partial(maximize, **limits))
    best, collapsed = verdict.optimum, restarts - len(bounded)
    notes = verdict.notes + ([] if best.converged else [f"The search stopped before it converged: {best.reason}."])
    if collapsed:
        notes.append(f"{collapsed} of {restarts} restarts collapsed onto a point, and were discarded.")
    ties = [coordinates.values(point) for point in verdict.ties]
    diagnostics = {"iterations": best.iterations, "restarts": restarts, "collapsed": collapsed}
    mode = Mode(coordinates.values(best.point), lambda: best.value, best.converged, ties, diagnostics, tuple(notes))
    if not isinstance(problem, Marginalised):
        return mode
    found, integral = problem.integrated_at(best.point), problem.integral
    return replace(
        mode,
        converged=mode.converged and found.is_trusted,
        diagnostics=mode.diagnostics | {"integration": integral.method, "integration_error": integral.error},
        notes=mode.notes + found.notes,
        locals=found.locals,
    )


def _finish(problem: Problem, target: Target, best: Optimum, climb: Climb) -> Verdict:
    """Go on from the best start's end, with a finer rule and past kinks and plateaus, and say what was reached."""
    if best.iterations >= (math.inf if problem.options.max_iter is None else problem.options.max_iter):
        return Verdict(best, [], [])
    survey = Survey(target, problem.coordinates)
    if retreated := survey.retreat(best, climb):
        return retreated
    if has_kinks(problem.joint):
        best = settle_kinks(target, best, climb)
    best, scans = survey.leave_plateaus(best, climb)
    while isinstance(problem, Marginalised) and problem.integral.refine(best.point):
        finer = climb(target, best.point)
        best, scans = survey.leave_plateaus(replace(finer, iterations=best.iterations + finer.iterations), climb)
    if best.unbounded:
        raise unbounded(problem.coordinates, best.runaway[0])
    return survey.retreat(best, climb) or survey.judge(best, scans)
