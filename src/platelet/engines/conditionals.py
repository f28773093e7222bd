"""What Gibbs sampling and variational Bayes share: conjugate systems given the discrete sites, and where to start."""

import math
from collections.abc import Mapping, Sequence
from functools import partial

import torch
from torch import Tensor

from platelet.engines.conjugate import Statistics
from platelet.engines.conjugate.system import Values
from platelet.engines.expectation import Expectation
from platelet.engines.problem import Problem
from platelet.engines.starts import Seeder, has_hidden_states
from platelet.errors import NotApplicableError, UndefinedError
from platelet.factors.compiling import repeated
from platelet.factors.discrete.contraction import Eliminated
from platelet.solvers.workers import Workers

_SCOUTS, _SCOUT_STEPS, _SCOUT_GAIN = 8, 60, 0.02


def require_conjugate(problem: Problem) -> None:
    """Every continuous latent must be conjugate, given the discrete ones and the other continuous ones."""
    problem.require_bayes()
    if problem.maximised:
        raise NotApplicableError(f"{problem.maximised[0].name!r} is a pyro.param, which has no prior")
    if not problem.joint.valued:
        raise NotApplicableError("no continuous latent affects the data")
    problem.conjugacy.completed.require_all()
    for site in problem.joint.valued:
        if site.is_flat:
            raise NotApplicableError(f"{site.name!r} has an improper prior")


class Conditionals:
    """The continuous latents given the discrete ones, and the reverse."""

    def __init__(self, problem: Problem) -> None:
        self.joint, self.systems = problem.joint, problem.conjugacy.completed.systems

    def eliminate_at(self, values: Values, shifts: Mapping[str, Tensor] | None = None) -> Eliminated:
        """Sum out the discrete sites, with `shifts` added to some factors' tables."""
        joint = self.joint
        known = {name: table for system in self.systems for name, table in system.terms(values).items()}
        tables = joint.quick_tables(joint.program.at(values), known)
        for place, name in enumerate(joint.factors):
            if shifts and name in shifts:
                tables[place] = tables[place] + shifts[name]
        eliminated = joint.summed.run(tables, remember=True)
        if not eliminated.log_total.sum() > -math.inf:
            raise joint.impossible(joint.program.at(values))
        return eliminated

    def statistics(self, marginals: Mapping[str, Tensor], current: Values) -> list[Statistics]:
        return [system.drawn_statistics(marginals, current) for system in self.systems]

    def next(self, statistics: Sequence[Statistics], current: Values, at_random: bool) -> Values:
        """A draw, or the centre."""
        values: Values = {}
        for system, own in zip(self.systems, statistics, strict=True):
            values |= system.conditional(own, current, at_random)
        return values


def starting_values(problem: Problem, conditionals: Conditionals, count: int) -> list[tuple[float, Values]]:
    """At least `count` dispersed points; or, as hidden states make many poor modes, some modes by log density."""
    if not has_hidden_states(problem.joint) or problem.options.init:
        return [(0.0, _at_random(problem)) for _ in range(count)]
    cells = sum(math.prod(site.shape) for site in problem.joint.sites)
    restarts = problem.options.restarts or max(3, min(_SCOUTS, 1_000_000 // cells))
    seeder, repeats = Seeder(problem), restarts * _SCOUT_STEPS // 3
    with repeated(repeats):
        starts = [_seeded(problem, seeder) for _ in range(restarts)]
    workers = Workers(problem.options.executor, (conditionals, Expectation(problem.joint, conditionals.systems)))
    return sorted(workers.each(partial(_scout, repeats), starts), key=lambda found: -found[0])


def _at_random(problem: Problem) -> Values:
    coordinates = problem.coordinates
    return coordinates.values(torch.rand(coordinates.size).numpy() * 2 - 1) | problem.initial


def _seeded(problem: Problem, seeder: Seeder) -> Values:
    try:
        return seeder()
    except UndefinedError:
        return _at_random(problem)


def _scout(repeats: int, steps: tuple[Conditionals, Expectation], values: Values) -> tuple[float, Values]:
    """EM with posterior means in place of modes, since a mode need not exist."""
    (conditionals, expect), height = steps, math.inf
    with repeated(repeats):
        for _ in range(_SCOUT_STEPS):
            before, (height, statistics) = height, expect(values)
            if not height > -math.inf:
                raise conditionals.joint.impossible(conditionals.joint.program.at(values))
            if abs(height - before) < _SCOUT_GAIN:
                break
            values = conditionals.next(statistics, values, at_random=False)
    return height, values
