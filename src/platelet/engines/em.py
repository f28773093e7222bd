"""Expectation-maximisation: closed-form M-steps for conjugate systems, and quasi-Newton steps for the rest."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from torch import Tensor

from platelet.density.target import Target
from platelet.engines.conjugate.system import Values
from platelet.engines.modes import Mode, best_mode, discrete_parameters
from platelet.engines.optimize import unbounded
from platelet.engines.problem import Plan, Problem
from platelet.engines.starts import closed_step, has_hidden_states, seeded_values
from platelet.errors import UndefinedError, listing
from platelet.progress import Progress
from platelet.solvers.quasi_newton import maximize

MAX_ITER = 5000
TOL = 1e-9  # on the objective still to be gained
RESTARTS = 20
_SCOUT_ITER, _SCOUT_TOL = 200, 0.01  # every restart runs this far, and the best goes on


def prepare(problem: Problem) -> Plan:
    problem.require_point()
    _, first = next(problem.hypotheses(discrete_parameters(problem)))
    first.joint.summed  # noqa: B018  refuses an elimination that is too large
    hidden, others = first.joint.variables, [site.name for site in first.conjugacy.others]
    steps = f"the M-step of {listing(others, 4)} follows the gradient" if others else "every M-step has a closed form"
    reason = f"the E-step sums out {listing(hidden, 4)}, and {steps}" if hidden else f"nothing is hidden, and {steps}"
    return Plan(reason, lambda: best_mode(problem, lambda rest: _Search(rest).mode()))


@dataclass
class _Run:
    values: Values
    history: list[float] = field(default_factory=list)  # the objective at the start and after each step
    marginals: dict[str, Tensor] = field(default_factory=dict)

    def is_within(self, tol: float) -> bool:
        """Gains shrink geometrically near a mode, so the last two tell how much is left (Aitken's estimate)."""
        if len(self.history) < 3 or tol == 0:
            return False
        earlier, last = np.diff(self.history[-3:]).tolist()
        return last <= 4e-16 * abs(self.history[-1]) or (last < earlier and last / (1 - last / earlier) < tol)


@dataclass
class _Search:
    problem: Problem

    def mode(self) -> Mode:
        problem, options = self.problem, self.problem.options
        max_iter = MAX_ITER if options.max_iter is None else options.max_iter
        tol = TOL if options.tol is None else options.tol
        is_free = has_hidden_states(problem.joint) and not options.init and problem.joint.valued
        restarts = options.restarts or (self._affordable_restarts() if is_free else 1)
        collapses: list[UndefinedError] = []
        with Progress("EM", None, options.progress) as self._progress:
            runs = []
            for _ in range(restarts):
                try:
                    runs.append(
                        self._climb(_Run(seeded_values(problem)), min(max_iter, _SCOUT_ITER), max(tol, _SCOUT_TOL))
                    )
                except UndefinedError as collapse:
                    collapses.append(collapse)
            for run in sorted(runs, key=lambda run: -np.nan_to_num(run.history[-1], nan=-math.inf)):
                try:
                    return self._finish(self._climb(run, max_iter, tol), tol, restarts, len(collapses))
                except UndefinedError as collapse:
                    collapses.append(collapse)
        raise collapses[0]

    def _affordable_restarts(self) -> int:
        """Fewer on large data, where each costs more and the seeding is more reliable."""
        cells = sum(math.prod(site.shape) for site in self.problem.joint.sites)
        return max(3, min(RESTARTS, 1_000_000 // cells))

    def _climb(self, run: _Run, max_iter: int, tol: float) -> _Run:
        if not run.history:
            self._expect(run)
        while len(run.history) <= max_iter and not run.is_within(tol) and math.isfinite(run.history[-1]):
            run.values = closed_step(self.problem, run.marginals, run.values)[0]
            if self.problem.conjugacy.others:
                run.values = self._gradient_step(run.values)
            self._expect(run)
            self._progress.advance()
        return run

    def _expect(self, run: _Run) -> None:
        problem, joint = self.problem, self.problem.joint
        known = {name: table for s in problem.conjugacy.systems for name, table in s.tables(run.values).items()}
        eliminated = joint.summed.run(joint.tables(problem.program.at(run.values), known), remember=True)
        run.history.append(float(eliminated.log_total.sum()))
        run.marginals = joint.marginals(eliminated)

    @cached_property
    def _target(self) -> Target:
        return self.problem.coordinates.target(self.problem.joint.log_density, jacobian=False)

    def _gradient_step(self, values: Values) -> Values:
        """Climb the marginal density itself, which is compiled once, in the latents that have no closed form."""
        coordinates, names = self.problem.coordinates, [site.name for site in self.problem.conjugacy.others]
        whole = coordinates.vector(values)
        part = np.concatenate([np.arange(coordinates.size)[coordinates.slices[name]] for name in names])

        def value_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
            whole[part] = point
            value, gradient = self._target.value_and_gradient(whole)
            return value, gradient[part]

        optimum = maximize(Target(len(part), value_and_gradient), whole[part], max_iter=20)
        if optimum.unbounded:
            raise unbounded(coordinates, part[optimum.runaway[0]])
        whole[part] = optimum.point
        moved = coordinates.values(whole)
        return values | {name: moved[name] for name in names}

    def _finish(self, run: _Run, tol: float, restarts: int, collapsed: int) -> Mode:
        problem, steps, notes = self.problem, len(run.history) - 1, []
        if not math.isfinite(run.history[-1]):
            if not any(site.data and not site.holds_data for site in problem.joint.sites):
                raise problem.joint.impossible(problem.program.at(run.values))
            return Mode(run.values, lambda: -math.inf)  # a hypothesis that the data rules out
        after, rivals = closed_step(problem, run.marginals, run.values, with_rivals=True)
        rivals = [{name: run.values[name] + (rival[name] - after[name]) for name in rival} for rival in rivals]
        if not run.is_within(tol):
            notes.append(f"EM stopped at its limit of {steps} steps, before it converged. Raise max_iter.")
        if collapsed:
            notes.append(f"{collapsed} of {restarts} restarts collapsed onto a point, and were discarded.")
        diagnostics = {
            "iterations": steps,
            "restarts": restarts,
            "collapsed": collapsed,
            "history": run.history,
        }
        return Mode(run.values, lambda: run.history[-1], run.is_within(tol), rivals, diagnostics, tuple(notes))
