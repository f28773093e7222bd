"""The likelihood of rows that are no longer held, and the exact fit that follows from it."""

import math
import operator
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.distributions import constraints

from platelet.density.coordinates import Coordinates
from platelet.density.joint import Joint
from platelet.density.variables import MOST_JOINT_STATES
from platelet.engines import exact
from platelet.engines.conjugate import ClosedForm
from platelet.engines.conjugate.system import Values
from platelet.engines.modes import Mode, best_mode
from platelet.engines.problem import Options, Problem
from platelet.engines.result import Belief, ClosedForms, Result
from platelet.engines.statistics import empty_tally, form_from
from platelet.errors import NotApplicableError, UndefinedError, listing
from platelet.ir.graph import Node
from platelet.tracing import Program, Site

EARLIER_ROWS = "(earlier rows)"  # the name of the factor that stands for them


@dataclass(frozen=True, eq=False)
class LikelihoodSummary:
    """log P(rows | latents) is `table` at the discrete latents, plus the kernels of the tallies at the continuous ones.

    There is a list of tallies for each joint state of the `pinned` latents. The `summed` ones meet no continuous one.
    """

    pinned: tuple[str, ...]
    summed: tuple[str, ...]
    tallies: list[list[Any]]
    table: Tensor  # (states of pinned, states of summed)

    def scaled(self, factor: float) -> "LikelihoodSummary":
        tallies = [[tally.scaled(factor) for tally in case] for case in self.tallies]
        return replace(self, tallies=tallies, table=factor * self.table if factor else torch.zeros_like(self.table))

    def __add__(self, other: "LikelihoodSummary") -> "LikelihoodSummary":
        """For the rows of both."""
        tallies = [list(map(operator.add, *cases)) for cases in zip(self.tallies, other.tallies, strict=True)]
        return replace(self, tallies=tallies, table=self.table + other.table)

    def plus(self, program: Program, rows: Collection[str]) -> "LikelihoodSummary":
        """With the evidence at these sites too."""
        tallies, table = [], []
        for (_, case), old in zip(self._cases(program), self.tallies, strict=True):
            joint = likelihood_of(case, rows, self.summed)
            systems = [tally.system(joint, rows) for tally in old]
            new = [tally.plus(system) for tally, system in zip(old, systems, strict=True)]
            at = {name: v for tally, s in zip(new, systems, strict=True) for name, v in tally.reference(s).items()}
            shift = sum(a.kernel(s, at) - b.kernel(s, at) for a, b, s in zip(old, new, systems, strict=True))
            tallies.append(new)
            table.append(_by_state(joint, self.summed, at) + shift)
        return replace(self, tallies=tallies, table=self.table + torch.stack(table))

    def attached(self, program: Program) -> Program:
        """The program with the table as a factor."""
        sites = [program.sites[name] for name in (*self.pinned, *self.summed)]
        leaves = tuple(Node("site", site.shape, site.dtype, site.name) for site in sites)
        node = Node("take", (), torch.float64, function=partial(_look_up, self.table.flatten(), sites), args=leaves)
        factor = Site(EARLIER_ROWS, "factor", (), node.dtype, 0, (), (), constraints.real, torch.zeros(()), None, node)
        return replace(program, sites=program.sites | {EARLIER_ROWS: factor}) if self.summed else program

    def _cases(self, program: Program) -> Iterator[tuple[Values, Program]]:
        hypotheses = Problem(program, Options()).hypotheses([program.sites[name] for name in self.pinned])
        return ((pinned, rest.program) for pinned, rest in hypotheses)

    def _joined(self, program: Program, case: int, omit: Collection[str]) -> tuple[Joint, list[tuple[Any, Any]]]:
        """What is left of the program under one hypothesis, and each of its systems with all its statistics."""
        tallies = self.tallies[case]
        joint = Joint(program, include=[name for tally in tallies for name in tally.latents], omit=omit)
        return joint, [tally.joined(tally.system(joint, program.sites)) for tally in tallies]

    def _log_density(self, joint: Joint, case: int, systems: Sequence[Any], values: Values) -> float:
        kernels = sum(tally.kernel(s, values) for tally, (s, _) in zip(self.tallies[case], systems, strict=True))
        constant = 0.0 if self.summed else self.table[case, 0]
        return float((joint.log_density(joint.program.at(values)) if joint.sites else 0.0) + kernels + constant)

    def forms(self, program: Program, rows: Collection[str], arrays: list[Any]) -> list[list[ClosedForm]]:
        """Saved closed forms, on systems that hold no rows."""
        return [
            [form_from(system, own) for (system, _), own in zip(self._joined(rest, case, rows)[1], saved, strict=True)]
            for case, ((_, rest), saved) in enumerate(zip(self._cases(program), arrays, strict=True))
        ]

    def solve(self, program: Program, rows: Collection[str], options: Options) -> Result:
        """The exact fit of a program to which this likelihood is attached."""
        problem = Problem(program, options)
        if not self.table.max() > -math.inf:
            raise UndefinedError("The rows are impossible under the model, given the earlier ones. Check the data.")
        if not self.tallies[0] and self.summed:
            return exact.prepare(problem).run()
        if options.estimate == "bayes" and not problem.maximised:
            return self._posterior(program, rows)
        return self._mode(problem, rows)

    def _posterior(self, program: Program, rows: Collection[str]) -> Result:
        points, forms, evidences = [], [], []
        for case, (pinned, rest) in enumerate(self._cases(program)):
            joint, systems = self._joined(rest, case, rows)
            for system, _ in systems:
                system.require_joint()
            forms.append([system.posterior(statistics) for system, statistics in systems])
            centre = {name: value for form in forms[-1] for name, value in form.centre().items()}
            log_posterior = float(sum(form.log_density(centre) for form in forms[-1]))
            evidences.append(self._log_density(joint, case, systems, centre) - log_posterior)
            points.append(pinned | centre)
        samples = {name: torch.stack([point[name] for point in points]) for name in points[0]}
        belief = ClosedForms(samples, torch.tensor(evidences).softmax(0), forms)
        log_evidence = float(torch.tensor(evidences).logsumexp(0))
        return Result(belief, exact=True, converged=True, log_evidence=lambda: log_evidence, evidence_kind="exact")

    def _mode(self, problem: Problem, rows: Collection[str]) -> Result:
        program, omit = problem.program, [*rows, *problem.dropped_priors]
        sites = [program.sites[name] for name in self.pinned]

        def find(rest: Problem) -> Mode:
            case = int(_place(sites, [rest.program.sites[name].observed_values() for name in self.pinned]))
            joint, systems = self._joined(rest.program, case, omit)
            values: Values = {}
            rival: Values = {}
            for system, statistics in systems:
                start = {site.name: site.example for site in system.latents}
                step = system.maximise(statistics, start, start)
                values |= step.values
                if step.undetermined:
                    coordinates = Coordinates(program, system.latents)
                    spare = coordinates.values(torch.randn(coordinates.size).numpy())
                    rival |= system.maximise(statistics, start, spare).values
            objective = self._log_density(joint, case, systems, values)
            return Mode(values, lambda: objective, rivals=[values | rival] if rival else [])

        result = best_mode(problem, find, exact=True)
        best = {name: value[0] for name, value in result.belief.samples.items()}
        case = int(_place(sites, [best[name] for name in self.pinned]))
        systems = self._joined(program.pinning({name: best[name] for name in self.pinned}), case, omit)[1]
        log_likelihood = self._log_density(Joint(program, given=best, omit=[*rows, *best]), case, systems, best)
        log_evidence = result.log_evidence and (lambda: log_likelihood)
        return replace(result, log_likelihood=lambda: log_likelihood, log_evidence=log_evidence)


def exact_summary(program: Program, rows: Collection[str], options: Options, belief: Belief) -> LikelihoodSummary:
    """Of an exact fit. Raises NotApplicableError if its rows have continuous latents of their own."""
    return empty_summary(Problem(program, options), rows, belief.samples, belief.forms).plus(program, rows)


def empty_summary(
    problem: Problem, rows: Collection[str], learned: Collection[str], forms: Sequence[Sequence[ClosedForm]] = ()
) -> LikelihoodSummary:
    """For an exact fit that holds the values of the `learned` sites and, under Bayes, these closed forms."""
    program, sites = problem.program, problem.program.sites
    if own := [name for name in learned if name in rows]:
        raise NotApplicableError(f"each row has its own {own[0]!r}")
    is_discrete = all(sites[name].is_discrete for name in learned)
    pinned = [] if is_discrete else [site for name, site in sites.items() if name in learned and site.is_discrete]
    if forms:
        systems = [[form.system for form in case] for case in forms]
    else:
        systems = [rest.conjugacy.systems for _, rest in problem.hypotheses(pinned)]
    tallies = [[empty_tally(system, problem.dropped_priors) for system in case] for case in systems]
    names = tuple(site.name for site in pinned)
    return LikelihoodSummary(names, _summed(program, rows, names), tallies, torch.zeros(()))


def point_summary(program: Program, rows: Collection[str], belief: Belief) -> LikelihoodSummary:
    """Of any point estimate. It holds only at that point, so it cannot be updated."""
    summed, values = _summed(program, rows, belief.samples), {name: value[0] for name, value in belief.samples.items()}
    if not summed:
        return LikelihoodSummary((), (), [[]], torch.zeros(1, 1))
    return LikelihoodSummary(
        (), summed, [[]], _by_state(likelihood_of(program, rows, summed, values), summed, values)[None]
    )


def discrete_parents(program: Program, rows: Collection[str]) -> list[Site]:
    """The discrete latents outside the rows that the rows depend on."""
    parents = frozenset().union(*(program.sources(program.sites[name]) for name in rows))
    return [
        s for name, s in program.sites.items() if name in parents and name not in rows and s.is_latent and s.is_discrete
    ]


def _summed(program: Program, rows: Collection[str], known: Collection[str]) -> tuple[str, ...]:
    sites = [site for site in discrete_parents(program, rows) if site.name not in known]
    names = tuple(site.name for site in sites)
    bits = sum(math.prod(site.cell_shape) * math.log2(site.n_states or math.inf) for site in sites)
    if bits > math.log2(MOST_JOINT_STATES) or (sites and program.opacity):
        raise NotApplicableError(f"the joint states of {listing(names, 4)} cannot be listed")
    return names


def likelihood_of(program: Program, rows: Collection[str], summed: Sequence[str], given: Collection[str] = ()) -> Joint:
    """The density of the rows alone. A factor over the summed latents makes each one variable, whatever its plates."""
    program = LikelihoodSummary((), tuple(summed), [], torch.zeros(())).attached(program)
    return Joint(
        program, include=[EARLIER_ROWS] * bool(summed), given=given, omit=program.sites.keys() - {*rows, EARLIER_ROWS}
    )


def _by_state(joint: Joint, summed: Sequence[str], values: Values) -> Tensor:
    if lacking := [site.name for site in joint.valued if site.name not in values]:
        raise NotApplicableError(f"{lacking[0]!r} has no closed form")
    if not joint.sites:
        return torch.zeros(1)
    blank = {EARLIER_ROWS: joint.factors[EARLIER_ROWS].blank()} if summed else {}
    return joint.contraction(keep=summed).run(joint.quick_tables(joint.program.at(values), blank)).log_total.flatten()


def _place(sites: Sequence[Site], values: Sequence[Tensor]) -> Tensor:
    """The number of a joint state, counting as `Problem.hypotheses` and `Variable.codes` do."""
    place = torch.zeros((), dtype=torch.long)
    for site, value in zip(sites, values, strict=True):
        base, cells = site.n_states or 1, math.prod(site.cell_shape)
        place = place * base**cells + (site.encode(value).flatten() * base ** torch.arange(cells).flip(0)).sum()
    return place


def _look_up(table: Tensor, sites: Sequence[Site], *values: Tensor) -> Tensor:
    return table[_place(sites, values)[None]][0]
