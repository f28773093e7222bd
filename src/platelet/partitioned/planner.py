"""Choose among the engines that work by passes over the partitions."""

from dataclasses import replace

from platelet.engines.planner import first_that_applies
from platelet.engines.registry import Engine
from platelet.errors import NotApplicableError
from platelet.partitioned import gradients, statistics
from platelet.partitioned.problem import Partitioned, Plan

_ENGINES = {
    "exact": statistics.prepare_exact,
    "em": statistics.prepare_em,
    "optimize": gradients.prepare_optimize,
    "svi": gradients.prepare_svi,
}


def choose_partitioned(problem: Partitioned, method: str) -> tuple[str, Plan, dict[str, str]]:
    """The method, its plan, and why those that were preferred do not apply."""

    def prepare(engines: list[Engine]) -> Plan:
        if (name := engines[-1].name) not in _ENGINES:
            raise NotApplicableError("it needs the rows in memory, since it goes over them all thousands of times")
        plan, device = _ENGINES[name](problem), problem.sample.options.device
        return replace(plan, reason=f"{plan.reason}, on device {device}") if device else plan

    return first_that_applies(problem.sample, method, prepare, instead={"mcmc": "svi"})
