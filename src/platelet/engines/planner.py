"""Choose the best engine that a program's structure allows."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from typing import TypeVar

from platelet import deadline
from platelet.engines.gibbs.selection import GivenIndicators, is_selection
from platelet.engines.problem import ESTIMATES, Options, Plan, Problem, TooSlowError
from platelet.engines.registry import ENGINES, Engine
from platelet.engines.result import Result
from platelet.errors import NotApplicableError, PlateletError, listing
from platelet.tracing.placement import Device, device_of, placed

Prepared = TypeVar("Prepared")
LEAVE_METHOD_OUT = " Leave method= out to let Platelet choose."


@dataclass(frozen=True)
class Choice:
    method: str
    plan: Plan
    rejected: dict[str, str]  # the methods that were preferred but do not apply, and why


def choose(problem: Problem, method: str = "auto") -> Choice:
    if method in ("auto", "mcmc", "selection") and is_selection(problem):
        problem = GivenIndicators(problem.program, problem.options)
    integrates_locals = problem.options.estimate != "bayes" and problem.integrated
    problem = _on(problem, None if integrates_locals else problem.options.device)
    chosen, plan, rejected = first_that_applies(problem, method, lambda engines: _prepare_best(problem, engines))
    return Choice(chosen, replace(plan, run=partial(_run_in_time, plan, problem, chosen)), rejected)


def _run_in_time(plan: Plan, problem: Problem, method: str) -> Result:
    with deadline.within(problem.options.time_limit):
        try:
            return noting_deadline(plan.run(), problem.options)
        except TooSlowError:  # a shortcut that was asked for by name may have had no time to find its footing
            if not deadline.current().was_hit:
                raise
        *_, general = (engine for engine in ENGINES if engine.method == method)
        return noting_deadline(_prepare(problem, general).run(), problem.options)


def noting_deadline(result: Result, options: Options) -> Result:
    is_cut_short = options.time_limit is not None and deadline.current().was_hit
    return result.cut_short(options.time_limit or 0) if is_cut_short else result


def first_that_applies(
    problem: Problem,
    method: str,
    prepare: Callable[[list[Engine]], Prepared],
    instead: Mapping[str, str] | None = None,
) -> tuple[str, Prepared, dict[str, str]]:
    """The method, what `prepare` gave for its engines, and why the methods before it do not apply.

    When the user names none, some methods may be tried `instead` of others.
    """
    known = dict.fromkeys(["auto", *(engine.method for engine in ENGINES), *(engine.name for engine in ENGINES)])
    if method not in known:
        fix = f"Write estimate={method!r}" if method in ESTIMATES else f"Choose one of {listing(known)}"
        raise PlateletError(f"There is no method {method!r}. {fix}.")
    problem.initial  # noqa: B018  a fault in the program or in init= is no engine's to explain away
    # Lazily, since whether a later engine suits may take work to tell.
    suited = ((instead or {}).get(engine.method, engine.method) for engine in ENGINES if engine.suits(problem))
    rejected: dict[str, str] = {}
    for name in (name for name in (suited if method == "auto" else [method]) if name not in rejected):
        engines = [engine for engine in ENGINES if engine.method == name] or [_named(name)]
        try:
            return engines[0].method, prepare([_able(problem, engine) for engine in engines]), rejected
        except NotApplicableError as why:
            rejected[name] = str(why)
    reasons = " ".join(f"Method {name!r} does not apply: {why.rstrip('.')}." for name, why in rejected.items())
    raise NotApplicableError(reasons if method == "auto" else reasons + LEAVE_METHOD_OUT)


def _named(name: str) -> Engine:
    return next(engine for engine in ENGINES if engine.name == name)


def _able(problem: Problem, engine: Engine) -> Engine:
    is_point = problem.options.estimate == "bayes" and problem.is_point
    # A network has no peak for a quasi-Newton search to find, so a guide's steps go on serving it.
    is_trained = callable(problem.options.guide) and any(site.is_network_weight for site in problem.maximised)
    return _named(engine.at_point) if engine.at_point and is_point and not is_trained else engine


def _on(problem: Problem, device: Device | None) -> Problem:
    program = placed(problem.program, device)
    return problem if program is problem.program else replace(problem, program=program)


def _prepare_best(problem: Problem, engines: list[Engine]) -> Plan:
    *shortcuts, general = engines
    if problem.options.estimate != "bayes":
        return _prepare(problem, general)
    passed_over = ""
    for engine in (engine for engine in shortcuts if engine.may_pay(problem)):
        try:
            plan = _prepare(problem, engine, only_if_best=True)
            return replace(plan, run=partial(_run_or_give_way, plan, problem, general))
        except NotApplicableError as why:
            passed_over += f" (not {engine.name!r}: {str(why).rstrip('.')})"
    plan, rescuers = _prepare(problem, general), [engine for engine in shortcuts if engine.rescues]
    return Plan(plan.reason + passed_over, partial(_run_or_rescue, plan, problem, rescuers), plan.cost)


def _run_or_rescue(plan: Plan, problem: Problem, rescuers: list[Engine]) -> Result:
    result = plan.run()
    for engine in deadline.in_time(rescuers if not result.converged and problem.options.draws is None else ()):
        with contextlib.suppress(NotApplicableError):
            if (other := _prepare(problem, engine).run()).converged:
                return replace(other, diagnostics=other.diagnostics | {"took_over": " ".join(result.notes)})
    return result


def _run_or_give_way(plan: Plan, problem: Problem, general: Engine) -> Result:
    try:
        return plan.run()
    except TooSlowError as error:
        why = str(error)
    result = _prepare(problem, general).run()
    return replace(result, diagnostics=result.diagnostics | {"algorithm": general.name, "took_over": why})


def _prepare(problem: Problem, engine: Engine, **settings: bool) -> Plan:
    problem = problem if engine.uses_device else _on(problem, None)
    plan = _plan(problem, engine, **settings)
    if (device := problem.options.device) is None:
        return plan
    where = f"device {device}" if device_of(problem.program) else "the CPU, as a device would not help here"
    return replace(plan, reason=f"{plan.reason}; the work over the rows runs on {where}")


def _plan(problem: Problem, engine: Engine, **settings: bool) -> Plan:
    module = import_module(engine.module)
    if engine.follows and problem.options.estimate == "bayes" and problem.maximised:
        estimating = replace(problem, options=replace(problem.options, draws=2))
        return module.prepare_after(problem, _plan(estimating, _named(engine.follows)))
    return module.prepare(problem, **settings)
