"""Expectation-maximisation: closed-form M-steps for conjugate systems, and quasi-Newton steps for the rest."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from platelet.density.target import Target
from platelet.engines.acceleration import Anderson
from platelet.engines.batches import Batches
from platelet.engines.conjugate import Conjugacy, Statistics
from platelet.engines.conjugate.system import System, Values
from platelet.engines.expectation import Expectation
from platelet.engines.modes import Mode, best_mode, discrete_parameters
from platelet.engines.optimize import unbounded
from platelet.engines.problem import Plan, Problem
from platelet.engines.starts import Seeder, has_hidden_states, maximised, softened
from platelet.errors import NotApplicableError, UndefinedError, listing
from platelet.factors.compiling import repeated
from platelet.progress import Progress
from platelet.solvers.quasi_newton import maximize
from platelet.solvers.workers import Workers
from platelet.tracing.placement import placed

MAX_ITER = 5000
TOL = 1e-9  # on the objective still to be gained
RESTARTS = 20
_SCOUT_ITER, _SCOUT_TOL = 200, 0.01
_PLAIN_STEPS = 10  # come before any acceleration; with tol=0, every step is plain
_TYPICAL_STEPS = 20
_SAMPLE_ROWS, _ROWS_FOR_A_PARAMETER = 10_000, 50
_SAMPLE_ITER, _SAMPLE_TOL = 30, 0.1  # finer differences on a sample are noise


def prepare(problem: Problem) -> Plan:
    problem.require_point()
    _, first = next(problem.hypotheses(discrete_parameters(problem)))
    first.joint.summed  # noqa: B018  refuses an elimination that is too large
    hidden, others = first.joint.variables, [site.name for site in first.conjugacy.completed.others]
    steps = f"the M-step of {listing(others, 4)} follows the gradient" if others else "every M-step has a closed form"
    reason = f"the E-step sums out {listing(hidden, 4)}, and {steps}" if hidden else f"nothing is hidden, and {steps}"
    return Plan(reason, lambda: best_mode(problem, lambda rest: Search(rest).mode()))


@dataclass
class _Run:
    values: Values
    history: list[float]  # the objective at the start and after each step
    statistics: list[Statistics]
    plain_steps: int = 0  # since the last accelerated one
    anderson: Anderson | None = None

    def move(self, values: Values, objective: float, statistics: list[Statistics]) -> None:
        self.values, self.statistics = values, statistics
        self.history.append(objective)

    def is_within(self, tol: float) -> bool:
        return self.plain_steps >= 2 and is_within(self.history, tol)


def is_within(history: Sequence[float], tol: float) -> bool:
    """Plain gains shrink geometrically near a mode, so the last two tell how much is left (Aitken's estimate)."""
    if len(history) < 3 or tol == 0:
        return False
    earlier, last = history[-2] - history[-3], history[-1] - history[-2]
    return last <= 4e-16 * abs(history[-1]) or (last < earlier and last / (1 - last / earlier) < tol)


@dataclass(frozen=True)
class Search:
    problem: Problem

    def __reduce__(self) -> tuple[Any, ...]:
        return Search, (self.problem,)

    @cached_property
    def systems(self) -> list[System]:
        return self._conjugacy.systems

    @cached_property
    def expect(self) -> Callable[[Values], tuple[float, list[Statistics]]]:
        """The E-step."""
        return Expectation(self.problem.joint, self.systems)

    @cached_property
    def limits(self) -> tuple[int, float]:
        options = self.problem.options
        return MAX_ITER if options.max_iter is None else options.max_iter, TOL if options.tol is None else options.tol

    def mode(self) -> Mode:
        """Every restart runs a little way, and the best goes on."""
        with Progress("EM", None, self.problem.options.progress) as progress:
            scouts = self._sample() or self
            with repeated(scouts._steps):
                runs, collapses = scouts._scouted(progress)
                if scouts is not self:
                    starts = [softened(self.systems, run.values, self.problem.program.n_rows) for run in runs]
                    runs = [run for run in map(self._run_from, starts) if math.isfinite(run.history[0])]
                if not runs and scouts is not self:
                    scouts = self
                    runs, collapses = self._scouted(progress)
                for run in sorted(runs, key=lambda run: -np.nan_to_num(run.history[-1], nan=-math.inf)):
                    try:
                        return self._finish(self._climb(run, *self.limits, progress), scouts._restarts, len(collapses))
                    except UndefinedError as collapse:
                        collapses.append(collapse)
        raise collapses[0]

    def _sample(self) -> "Search | None":
        """Of large data, a few rows tell good starts from bad as well as all do."""
        problem, options = self.problem, self.problem.options
        count = max(_SAMPLE_ROWS, _ROWS_FOR_A_PARAMETER * problem.coordinates.size)
        if problem.program.n_rows < 3 * count or self._restarts == 1 or options.max_iter is not None:
            return None
        try:
            batches = Batches(replace(problem, program=placed(problem.program, None)), count)
        except NotApplicableError:
            return None
        program = batches.joint(batches.data(batches.choose(np.random.default_rng(options.seed)))).program
        tol = _SAMPLE_TOL * float(program.frequencies.mean())
        sample = Search(Problem(program, replace(options, max_iter=_SAMPLE_ITER, tol=tol)))
        return sample if sample.problem.coordinates.slices == problem.coordinates.slices else None

    def _scouted(self, progress: Progress) -> tuple[list[_Run], list[UndefinedError]]:
        runs, collapses = self._starts(self._restarts)
        executor = self.problem.options.executor
        scout = partial(Search._scout, progress=None if executor else progress)
        found = list(Workers(executor if len(runs) > 1 else None, self).each(scout, runs))
        collapses += [run for run in found if isinstance(run, UndefinedError)]
        return [run for run in found if isinstance(run, _Run)], collapses

    def mode_from(self, values: Values) -> Mode:
        with Progress("EM", None, self.problem.options.progress) as progress:
            return self._finish(self._climb(self._run_from(values), *self.limits, progress), 1, 0)

    def _run_from(self, values: Values) -> _Run:
        objective, statistics = self.expect(values)
        return _Run(values, [objective], statistics)

    def _starts(self, count: int) -> tuple[list[_Run], list[UndefinedError]]:
        """The distinct ones, and the errors of those that collapsed."""
        seeded, collapses = Seeder(self.problem), []
        runs: list[_Run] = []
        for _ in range(count):
            try:
                run = self._run_from(seeded())
            except UndefinedError as collapse:
                collapses.append(collapse)
                continue
            if not any(math.isclose(run.history[0], other.history[0], rel_tol=1e-13) for other in runs):
                runs.append(run)
        return runs, collapses

    def _scout(self, run: _Run, progress: Progress | None) -> _Run | UndefinedError:
        if self._restarts == 1:
            return run
        max_iter, tol = self.limits
        try:
            with repeated(self._steps):
                run = self._climb(run, min(max_iter, _SCOUT_ITER), max(tol, _SCOUT_TOL), progress)
        except UndefinedError as collapse:
            return collapse
        return replace(run, anderson=None)  # it holds the systems, which stay with the worker

    @cached_property
    def _restarts(self) -> int:
        """By default fewer on large data, where each costs more and the seeding is more reliable."""
        joint, options = self.problem.joint, self.problem.options
        if options.restarts or options.init or not (joint.valued and has_hidden_states(joint)):
            return options.restarts or 1
        return max(3, min(RESTARTS, 1_000_000 // sum(math.prod(site.shape) for site in joint.sites)))

    @property
    def _steps(self) -> int:
        return self._restarts * min(self.limits[0], _TYPICAL_STEPS)

    @property
    def _conjugacy(self) -> Conjugacy:
        return self.problem.conjugacy.completed

    def _climb(self, run: _Run, max_iter: int, tol: float, progress: Progress | None) -> _Run:
        while len(run.history) <= max_iter and not run.is_within(tol) and math.isfinite(run.history[-1]):
            values = maximised(self.systems, run.statistics, run.values)[0]
            if self._conjugacy.others:
                values = self._gradient_step(values)
            if self._conjugacy.others or not self._leap(run, values, tol):
                run.move(values, *self.expect(values))
                run.plain_steps += 1
            if progress:
                progress.advance()
        return run

    def _leap(self, run: _Run, plain: Values, tol: float) -> bool:
        """Go beyond the plain step, if a guess at where the steps lead turns out better than where the run stands."""
        if self.problem.options.tol == 0 or len(run.history) < _PLAIN_STEPS - 1 or not self.systems:
            return False
        run.anderson = run.anderson or Anderson(self.systems, run.statistics, run.values)
        run.anderson.note(run.values, plain)
        if run.history[-1] - run.history[-2] < tol and run.plain_steps < 2:  # it takes plain steps to test convergence
            return False
        try:
            if (guess := run.anderson.guess()) is None:
                return False
            objective, statistics = self.expect(guess)
        except torch.linalg.LinAlgError:
            objective = -math.inf
        if not run.history[-1] <= objective < math.inf:
            run.anderson.forget()
            return False
        assert guess is not None
        run.move(guess, objective, statistics)
        run.plain_steps = 0
        return True

    @cached_property
    def _target(self) -> Target:
        return self.problem.coordinates.target(self.problem.joint.log_density, jacobian=False)

    def _gradient_step(self, values: Values) -> Values:
        """Climb the marginal density itself, which is compiled once, in the latents that have no closed form."""
        coordinates, names = self.problem.coordinates, [site.name for site in self._conjugacy.others]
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

    def _finish(self, run: _Run, restarts: int, collapsed: int) -> Mode:
        problem, tol, steps, notes = self.problem, self.limits[1], len(run.history) - 1, []
        if not math.isfinite(run.history[-1]):
            if not any(site.data and not site.holds_data for site in problem.joint.sites):
                raise problem.joint.impossible(problem.program.at(run.values))
            return Mode(run.values, lambda: -math.inf)  # a hypothesis that the data rules out
        after, ties = maximised(self.systems, run.statistics, run.values, with_ties=True)
        ties = [{name: run.values[name] + (tie[name] - after[name]) for name in tie} for tie in ties]
        if not run.is_within(tol):
            notes.append(f"EM stopped at its limit of {steps} steps, before it converged. Raise max_iter.")
        if collapsed:
            notes.append(f"{collapsed} of {restarts} restarts collapsed onto a point, and were discarded.")
        diagnostics = {"iterations": steps, "restarts": restarts, "collapsed": collapsed, "history": run.history}
        return Mode(run.values, lambda: run.history[-1], run.is_within(tol), ties, diagnostics, tuple(notes))
