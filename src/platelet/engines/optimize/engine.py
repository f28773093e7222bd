"""Point estimates by quasi-Newton search on the marginal density."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from platelet.density.target import Target
from platelet.engines.locals.problem import Marginalised
from platelet.engines.optimize.optimum_checks import CheckedOptimum, Inspection, has_kinks, settle_kinks
from platelet.engines.problem import Plan, Problem
from platelet.engines.result import FitDiagnostics
from platelet.engines.shared.edges import Edges
from platelet.engines.shared.modes import Mode, best_mode, discrete_parameters, is_hypothesis, unbounded
from platelet.engines.shared.optima import Climb, local_optima
from platelet.engines.shared.restarts import collapse_notes, count_restarts
from platelet.errors import UndefinedError
from platelet.solvers.quasi_newton import Optimum, maximize

RESTARTS = 12


def prepare(problem: Problem) -> Plan:
    if problem.options.estimate != "bayes" and problem.integrated:
        problem = Marginalised(problem.program, problem.options)
    else:
        problem.require_point()
    _, first = next(problem.hypotheses(discrete_parameters(problem)))
    reason = f"L-BFGS climbs {first.objective.description}"
    if isinstance(first, Marginalised):
        reason += f", with {first.names} integrated out {first.integral.description}"
    return Plan(reason, lambda: best_mode(problem, _mode))


def _mode(problem: Problem) -> Mode:
    options, coordinates, target = problem.options, problem.coordinates, problem.objective
    restarts = count_restarts(problem, RESTARTS, fewest=RESTARTS)
    limits = {name: value for name in ("max_iter", "tol") if (value := getattr(options, name)) is not None}
    climb = partial(maximize, **limits)
    try:
        optima = local_optima(problem, target, restarts, climb)
    except UndefinedError:
        if not is_hypothesis(problem):
            raise
        return Mode(coordinates.values(np.zeros(target.size)), lambda: -math.inf)
    bounded = [optimum for optimum in optima if not optimum.unbounded]
    if not bounded:
        raise unbounded(coordinates, optima[0].runaway[0])
    verdict = _finish(problem, target, bounded[0], climb)
    best, collapsed = verdict.optimum, restarts - len(bounded)
    notes = verdict.notes + ([] if best.converged else [f"The search stopped before it converged: {best.reason}."])
    notes += collapse_notes(collapsed, restarts)
    ties = [coordinates.values(point) for point in verdict.ties]
    diagnostics = FitDiagnostics(iterations=best.iterations, restarts=restarts, collapsed=collapsed)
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


def _finish(problem: Problem, target: Target, best: Optimum, climb: Climb) -> CheckedOptimum:
    """Go on from the best start's end, with a finer rule and past kinks and plateaus, and say what was reached."""
    if best.iterations >= (math.inf if problem.options.max_iter is None else problem.options.max_iter):
        return CheckedOptimum(best, [], [])
    edges = None if isinstance(problem, Marginalised) else Edges(problem.joint, problem.coordinates)
    if edges and (on_edge := edges.climbed(target, best, climb)):
        return CheckedOptimum(on_edge[0], [on_edge[1]], [])
    inspection = Inspection(target, problem.coordinates)
    if retreated := inspection.retreat(best, climb):
        return retreated
    if has_kinks(problem.joint):
        best = settle_kinks(target, best, climb)
    best, scans = inspection.leave_plateaus(best, climb)
    while isinstance(problem, Marginalised) and problem.integral.refine(best.point):
        finer = climb(target, best.point)
        best, scans = inspection.leave_plateaus(replace(finer, iterations=best.iterations + finer.iterations), climb)
    if best.unbounded:
        raise unbounded(problem.coordinates, best.runaway[0])
    return inspection.retreat(best, climb) or inspection.judge(best, scans)
