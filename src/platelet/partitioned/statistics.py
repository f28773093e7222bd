"""Closed forms and EM, from the sum of each partition's sufficient statistics."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from platelet.engines import em, exact
from platelet.engines.conjugate import System
from platelet.engines.conjugate.summary import SystemSummary
from platelet.engines.conjugate.system import Values
from platelet.engines.expectation import Expectation
from platelet.engines.likelihood_summary import empty_summary, likelihood_of
from platelet.engines.starts import softened
from platelet.errors import NotApplicableError, listing
from platelet.partitioned.problem import TOL, Fitted, Partitioned, Plan
from platelet.posterior.memory import Memory
from platelet.posterior.updating.parts import sum_over, with_partitions
from platelet.tracing import Program
from platelet.tracing.placement import device_of, fetched


def prepare_exact(problem: Partitioned) -> Plan:
    sample, reader = problem.sample, problem.reader
    plan = exact.prepare(sample)
    if sample.options.estimate == "bayes" and not sample.is_point:
        belief = plan.run().belief
        likelihood = empty_summary(sample, problem.rows, belief.samples, belief.forms)
    else:
        likelihood = empty_summary(sample, problem.rows, [site.name for site in sample.maximised])
    likelihood.plus(sample.program, problem.rows)  # refuses statistics that would grow with the rows

    def run() -> Fitted:
        whole, n_rows = with_partitions(likelihood, problem.partitions, reader)
        program = whole.attached(reader.program)
        return (
            program,
            whole.solve(program, problem.rows, sample.options),
            Memory(whole, n_rows, True),
        )

    return Plan(f"{plan.reason}; one pass sums up {problem.passes}", run)


def prepare_em(problem: Partitioned) -> Plan:
    sample = problem.sample
    plan = em.prepare(sample)
    problem.require_summable()
    conjugacy = sample.conjugacy.completed
    if conjugacy.others:
        raise NotApplicableError(f"the M-step of {listing((s.name for s in conjugacy.others), 4)} has no closed form")
    tallies = [SystemSummary.empty(system, sample.dropped_priors) for system in conjugacy.systems]
    origin = sample.coordinates.values(sample.coordinates.vector(sample.initial))
    _expected(tallies, problem.rows, origin, sample.program)  # refuses statistics that would grow with the rows

    def run() -> Fitted:
        if (sample.options.init or {}).keys() >= origin.keys():
            start = origin
        else:
            # A gain of 0.01 in the sample's own log likelihood is far less than its error.
            tol = 0.01 * float(sample.program.frequencies.mean())
            (found, *_), _ = problem.start(lambda part: em.prepare(part).run(), tol)
            start = softened(conjugacy.systems, found, problem.survey.n_rows)
        options = replace(sample.options, tol=TOL if sample.options.tol is None else sample.options.tol)
        mode = _Search(replace(sample, options=options), problem, tallies).mode_from(start)
        return problem.at_mode(mode, mode.objective() - problem.prior.log_density_at(mode.values))

    return Plan(f"{plan.reason}; it starts from a sample's fit, and each step is a pass over {problem.passes}", run)


def _expected(
    tallies: Sequence[SystemSummary], rows: Collection[str], values: Values, program: Program
) -> tuple[Any, ...]:
    """The E-step on some rows: their log likelihood, and then each tally."""
    joint = likelihood_of(program, rows, ())
    systems: list[Any] = [tally.system(joint, rows, is_expected=True) for tally in tallies]
    log_likelihood, statistics = Expectation(joint, systems)(values)
    statistics = fetched(statistics) if device_of(program) else statistics
    return log_likelihood, *(t.plus(s, own) for t, s, own in zip(tallies, systems, statistics, strict=True))


@dataclass(frozen=True)
class _Search(em.Search):
    """The local EM, with a pass for its E-step."""

    whole: Partitioned
    tallies: Sequence[Any]
    systems: list[System] = field(default_factory=list)  # they learn from a pass which coefficients the rows tie

    @cached_property
    def expect(self) -> Callable[[Values], tuple[float, list[Any]]]:
        whole, prior = self.whole, self.whole.prior

        def expect(values: Values) -> tuple[float, list[Any]]:
            log_prior, step = prior.log_density_at(values), partial(_expected, self.tallies, whole.rows, values)
            log_likelihood, *found = sum_over(whole.partitions, whole.reader, step).total or ()
            self.systems[:] = [summary.system(prior, prior.factors) for summary in found]
            return log_likelihood + log_prior, [
                summary.total(own) for summary, own in zip(found, self.systems, strict=True)
            ]

        return expect
