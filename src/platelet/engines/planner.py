"""Choose the best engine that a program's structure allows."""

from dataclasses import dataclass
from importlib import import_module

from platelet.engines.problem import Plan, Problem
from platelet.errors import NotApplicableError, PlateletError, listing

METHODS = ("exact", "em", "optimize", "svi", "mcmc")


@dataclass(frozen=True)
class Choice:
    method: str
    plan: Plan
    rejected: dict[str, str]  # the engines that were preferred but do not apply, and why


def choose(problem: Problem, method: str = "auto") -> Choice:
    if method not in ("auto", *METHODS):
        raise PlateletError(f"There is no method {method!r}. Choose one of {listing(('auto', *METHODS))}.")
    problem.initial  # noqa: B018  a fault in the program or in init= is no engine's to explain away
    rejected: dict[str, str] = {}
    for name in _preferences(problem) if method == "auto" else [method]:
        try:
            return Choice(name, import_module(f"platelet.engines.{name}").prepare(problem), rejected)
        except NotApplicableError as why:
            rejected[name] = str(why)
    reasons = " ".join(f"Method {name!r} does not apply: {why.rstrip('.')}." for name, why in rejected.items())
    raise NotApplicableError(reasons if method == "auto" else f"{reasons} Leave method= out to let Platelet choose.")


def _preferences(problem: Problem) -> list[str]:
    options = problem.options
    if options.guide is not None or options.batch_size is not None:
        return ["svi"]
    if options.estimate == "bayes" and not problem.is_point:
        return ["exact", "svi" if problem.maximised else "mcmc"]
    has_locals = any(variable.site not in problem.maximised for variable in problem.joint.variables.values())
    return ["exact", *(["em"] if has_locals else []), "optimize"]
