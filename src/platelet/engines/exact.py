"""Exact answers: elimination over discrete latents, closed forms for conjugate ones, and both together."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch

from platelet.density.joint import Joint
from platelet.engines.conjugate import ClosedForm, Conjugacy, recognise
from platelet.engines.conjugate.system import Values
from platelet.engines.modes import Mode, best_mode, discrete_parameters, point_result
from platelet.engines.problem import Plan, Problem
from platelet.engines.result import ClosedForms, Result
from platelet.engines.starts import closed_step
from platelet.errors import NotApplicableError
from platelet.factors.discrete.contraction import pick_a_best
from platelet.tracing import Site

_SPOT_CHECKED = 100_000  # cells of data; beyond this the probes that proved the structure must do
_TIE_TRIALS = 24  # a two-way tie is missed once in 2^23 fits


def prepare(problem: Problem) -> Plan:
    if problem.options.estimate == "bayes" and not problem.is_point:
        return _plan_posterior(problem)
    problem.require_point()
    if not problem.joint.valued:
        problem.joint.contraction(maximise=[site.name for site in discrete_parameters(problem)])
        return Plan("every latent is discrete, so they are eliminated exactly", lambda: _most_probable(problem))
    hypotheses = discrete_parameters(problem)
    _require_counted(problem.joint, hypotheses)
    for _, rest in problem.hypotheses(hypotheses):
        _require_closed(rest.conjugacy)
    return Plan(_reason(rest.conjugacy, hypotheses), lambda: best_mode(problem, _closed_mode, exact=True))


def _linked(joint: Joint) -> list[Site]:
    """The summed-out sites that meet a continuous latent in some factor."""
    continuous = {site.name for site in joint.valued}
    factors = [f for name, f in joint.factors.items() if continuous & (joint.program.sources(f.site) | {name})]
    linked = {name for factor in factors for name in factor.scope}
    return [variable.site for name, variable in joint.variables.items() if name in linked]


def _require_counted(joint: Joint, hypotheses: list[Site]) -> None:
    for site in _linked(joint):
        if site not in hypotheses:
            what = "has missing cells that other sites depend on" if site.data else "is a discrete local"
            raise NotApplicableError(f"{site.name!r} {what}, so its parameters have no closed form")


def _require_closed(conjugacy: Conjugacy) -> None:
    conjugacy.require_all()
    for system in conjugacy.systems:
        system.require_joint()


def _reason(conjugacy: Conjugacy, hypotheses: list[Site]) -> str:
    families = ", ".join(dict.fromkeys(system.description for system in conjugacy.systems))
    above = f", under each value of {', '.join(repr(site.name) for site in hypotheses)}" if hypotheses else ""
    return f"every continuous latent has a closed form ({families}){above}"


def _most_probable(problem: Problem) -> Result:
    joint, names = problem.joint, [site.name for site in discrete_parameters(problem)]
    eliminated = joint.eliminate({}, joint.contraction(maximise=names))
    if not eliminated.log_total.sum() > -math.inf:
        raise joint.impossible(problem.program.at({}))
    chosen = eliminated.choose(pick_a_best, (_TIE_TRIALS, *[1] * problem.program.depth), names)
    values = {name: joint.variables[name].values_for(states) for name, states in chosen.items()}
    trials = {tuple(str(v[i].tolist()) for v in values.values()): i for i in range(_TIE_TRIALS)}
    points = [{name: value[trials[key]] for name, value in values.items()} for key in sorted(trials)]
    return point_result(problem, points, Mode({}, lambda: float(eliminated.log_total.sum())), exact=True)


def _closed_mode(problem: Problem) -> Mode:
    joint = problem.joint
    values, rivals = closed_step(problem, {}, {site.name: site.example for site in joint.valued}, with_rivals=True)
    mode = Mode(values, lambda: joint.log_density_at(values), rivals=rivals)
    if _is_small(joint) and not any(site.is_discrete and site.data and not site.holds_data for site in joint.sites):
        if not mode.objective() > -math.inf:
            raise joint.impossible(problem.program.at(values))
    return mode


def _is_small(joint: Joint) -> bool:
    return sum(math.prod(site.shape) for site in joint.sites) <= _SPOT_CHECKED


@dataclass(frozen=True, eq=False)
class _Case:
    """The posterior under one hypothesis."""

    pinned: Values
    joint: Joint
    forms: list[ClosedForm]

    @cached_property
    def centre(self) -> Values:
        return {name: value for form in self.forms for name, value in form.centre().items()}

    def evidence_at(self, values: Values) -> float:
        """Prior times likelihood over posterior, which is the evidence at every point if the posterior is right."""
        log_posterior = sum(form.log_density(values) for form in self.forms)
        return self.joint.log_density_at(values) - float(log_posterior)

    @cached_property
    def log_evidence(self) -> float:
        return self.evidence_at(self.centre)

    def spot_check(self) -> None:
        draws = {name: value[0] for form in self.forms for name, value in form.sample(1).items()}
        other = self.evidence_at({name: (value + draws[name]) / 2 for name, value in self.centre.items()})
        if self.log_evidence > -math.inf and not abs(other - self.log_evidence) < 1e-3 + 1e-8 * abs(other):
            raise NotApplicableError("its closed form disagrees with the model's own density")


def _plan_posterior(problem: Problem) -> Plan:
    if problem.maximised:
        raise NotApplicableError(f"{problem.maximised[0].name!r} is a pyro.param above continuous latents")
    sites = problem.program.sites.values()
    spare = [s.name for s in sites if s.role == "parameter" and not s.is_discrete and s not in problem.joint.sites]
    try:  # parameters that no data depends on keep their priors, in closed form if those are conjugate
        return _plan_cases(problem, spare)
    except NotApplicableError:
        if not spare:
            raise
    return _plan_cases(problem, [])


def _plan_cases(problem: Problem, spare: list[str]) -> Plan:
    whole = Joint(problem.program, include=spare) if spare else problem.joint
    hypotheses = [site for site in _linked(whole) if site.role == "parameter"]
    _require_counted(whole, hypotheses)
    whole.summed  # noqa: B018  refuses an elimination that is too large
    cases = []
    for pinned, rest in problem.hypotheses(hypotheses):
        joint = Joint(rest.program, include=spare) if pinned else whole
        conjugacy = recognise(joint)
        _require_closed(conjugacy)
        cases.append(_Case(pinned, joint, [s.posterior(s.statistics({})) for s in conjugacy.systems]))
    if conjugacy.systems and _is_small(whole):
        cases[-1].spot_check()
    reason = (
        _reason(conjugacy, hypotheses)
        if conjugacy.systems
        else ("every latent that the data depends on is discrete, so they are eliminated exactly")
    )
    return Plan(reason, lambda: _posterior(whole, cases))


def _posterior(whole: Joint, cases: list[_Case]) -> Result:
    def log_evidence() -> float:
        return float(torch.tensor([case.log_evidence for case in cases]).logsumexp(0))

    if (_is_small(whole) or whole.variables or not whole.valued) and not log_evidence() > -math.inf:
        raise whole.impossible(whole.program.at(cases[0].centre))
    weights = torch.tensor([case.log_evidence for case in cases]).softmax(0) if len(cases) > 1 else torch.ones(1)
    points = [case.pinned | case.centre for case in cases]
    samples = {name: torch.stack([point[name] for point in points]) for name in points[0]}
    belief = ClosedForms(samples, weights, [case.forms for case in cases])
    return Result(belief, exact=True, converged=True, log_evidence=log_evidence, evidence_kind="exact")
