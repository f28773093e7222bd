"""Choose the best engine that a program's structure allows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib import import_module
from typing import TypeVar

from platelet.engines.problem import Plan, Problem
from platelet.errors import NotApplicableError, PlateletError, listing
from platelet.tracing.placement import Device, device_of, placed

Prepared = TypeVar("Prepared")

METHODS = ("exact", "em", "optimize", "svi", "mcmc")
# Names that force one of a method's algorithms, with that method and the algorithm's engine.
ALGORITHMS = {"gibbs": ("mcmc", "gibbs"), "nuts": ("mcmc", "mcmc"), "cavi": ("svi", "cavi")}
_CONJUGATE = {"mcmc": "gibbs", "svi": "cavi"}  # tried before the method's general engine


@dataclass(frozen=True)
class Choice:
    method: str
    plan: Plan
    rejected: dict[str, str]  # the engines that were preferred but do not apply, and why


def choose(problem: Problem, method: str = "auto") -> Choice:
    integrates_locals = problem.options.estimate != "bayes" and problem.integrated
    problem = _on(problem, None if integrates_locals else problem.options.device)

    def prepare(name: str) -> Plan:
        if name in _CONJUGATE:
            return _prepare_best(problem, name)
        return _prepare(problem, ALGORITHMS.get(name, (name, name))[1])

    return Choice(*first_that_applies(problem, method, prepare))


def first_that_applies(
    problem: Problem, method: str, prepare: Callable[[str], Prepared], sampler: str = "mcmc"
) -> tuple[str, Prepared, dict[str, str]]:
    """The method, what `prepare` gave for it, and why those before it do not apply."""
    if method not in (known := ("auto", *METHODS, *ALGORITHMS)):
        raise PlateletError(f"There is no method {method!r}. Choose one of {listing(known)}.")
    problem.initial  # noqa: B018  a fault in the program or in init= is no engine's to explain away
    rejected: dict[str, str] = {}
    for name in _preferences(problem, sampler) if method == "auto" else [method]:
        try:
            return ALGORITHMS.get(name, (name,))[0], prepare(name), rejected
        except NotApplicableError as why:
            rejected[name] = str(why)
    reasons = " ".join(f"Method {name!r} does not apply: {why.rstrip('.')}." for name, why in rejected.items())
    raise NotApplicableError(reasons if method == "auto" else f"{reasons} Leave method= out to let Platelet choose.")


def _on(problem: Problem, device: Device | None) -> Problem:
    program = placed(problem.program, device)
    return problem if program is problem.program else replace(problem, program=program)


def _prepare(problem: Problem, engine: str, **settings: bool) -> Plan:
    problem = _on(problem, None) if engine in _CONJUGATE.values() else problem  # their steps are many and small
    plan = import_module(f"platelet.engines.{engine}").prepare(problem, **settings)
    if (device := problem.options.device) is None:
        return plan
    where = f"device {device}" if device_of(problem.program) else "the CPU, as a device would not help here"
    return replace(plan, reason=f"{plan.reason}; the work over the rows runs on {where}")


def _prepare_best(problem: Problem, method: str) -> Plan:
    """Conjugate steps can pay only where discrete sites stand between the data and the continuous latents."""
    if problem.options.estimate != "bayes" or not (problem.joint.variables and problem.joint.valued):
        return _prepare(problem, method)
    try:
        return _prepare(problem, _CONJUGATE[method], only_if_best=True)
    except NotApplicableError as why:
        passed_over = f" (not {_CONJUGATE[method]!r}: {str(why).rstrip('.')})"
    plan = _prepare(problem, method)
    return replace(plan, reason=plan.reason + passed_over)


def _preferences(problem: Problem, sampler: str) -> list[str]:
    options = problem.options
    if options.guide is not None or options.batch_size is not None:
        return ["svi"]
    if options.estimate == "bayes" and not problem.is_point:
        return ["exact", "svi" if problem.maximised else sampler]
    has_locals = any(variable.site not in problem.maximised for variable in problem.joint.variables.values())
    return ["exact", *(["em"] if has_locals and not _is_energy_model(problem) else []), "optimize"]


def _is_energy_model(problem: Problem) -> bool:
    """Whether factors tie its discrete sites together, and no M-step has a closed form: then EM only adds steps."""
    joint = problem.joint
    is_tied = any(factor.site.kind == "factor" and factor.variables for factor in joint.factors.values())
    return is_tied and bool(joint.valued) and not problem.conjugacy.systems
