"""Other fits of the same program, for pictures that set them side by side."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from platelet.engines.planner import choose
from platelet.engines.problem import Problem
from platelet.tracing import isolated

if TYPE_CHECKING:
    from platelet.api.posterior import Posterior


def has_likelihood(posterior: Posterior) -> bool:
    """Whether the fit learned from some data, and still holds it."""
    program = posterior.program
    return posterior.has_rows and not program.is_empty and any(site.is_evidence for site in program.sites.values())


def refit(posterior: Posterior, method: str = "auto", **changes: Any) -> Posterior:
    options = replace(posterior.options, guide=None, batch_size=None, progress=False, **changes)
    with isolated(options.seed):
        choice = choose(Problem(posterior.program, options), method)
        return type(posterior)(posterior.program, options, choice.method, choice.plan.reason, choice.plan.run())
