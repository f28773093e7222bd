"""Choose the best engine that a program's structure allows."""

from dataclasses import dataclass, replace
from importlib import import_module

from platelet.engines.problem import Plan, Problem
from platelet.errors import NotApplicableError, PlateletError, listing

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
    if method not in (known := ("auto", *METHODS, *ALGORITHMS)):
        raise PlateletError(f"There is no method {method!r}. Choose one of {listing(known)}.")
    problem.initial  # noqa: B018  a fault in the program or in init= is no engine's to explain away
    rejected: dict[str, str] = {}
    for name in _preferences(problem) if method == "auto" else [method]:
        family, engine = ALGORITHMS.get(name, (name, name))
        try:
            plan = _prepare_best(problem, name) if name in _CONJUGATE else _prepare(problem, engine)
            return Choice(family, plan, rejected)
        except NotApplicableError as why:
            rejected[name] = str(why)
    reasons = " ".join(f"Method {name!r} does not apply: {why.rstrip('.')}." for name, why in rejected.items())
    raise NotApplicableError(reasons if method == "auto" else f"{reasons} Leave method= out to let Platelet choose.")


def _prepare(problem: Problem, engine: str, **settings: bool) -> Plan:
    return import_module(f"platelet.engines.{engine}").prepare(problem, **settings)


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


def _preferences(problem: Problem) -> list[str]:
    options = problem.options
    if options.guide is not None or options.batch_size is not None:
        return ["svi"]
    if options.estimate == "bayes" and not problem.is_point:
        return ["exact", "svi" if problem.maximised else "mcmc"]
    has_locals = any(variable.site not in problem.maximised for variable in problem.joint.variables.values())
    return ["exact", *(["em"] if has_locals and not _is_energy_model(problem) else []), "optimize"]


def _is_energy_model(problem: Problem) -> bool:
    """Whether factors tie its discrete sites together, and no M-step has a closed form: then EM only adds steps."""
    joint = problem.joint
    is_tied = any(factor.site.kind == "factor" and factor.variables for factor in joint.factors.values())
    return is_tied and bool(joint.valued) and not problem.conjugacy.systems
