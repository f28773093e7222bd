"""Other fits of the same program, for pictures that set them side by side."""

from dataclasses import replace
from typing import Any

from platelet.engines.planner import choose
from platelet.engines.problem import Problem
from platelet.posterior.posterior import Posterior
from platelet.program import isolated


def has_likelihood(posterior: Posterior) -> bool:
    """Whether the fit learned from some data, and still holds it."""
    program = posterior.program
    return posterior.has_rows and not program.is_empty and any(site.is_evidence for site in program.sites.values())


def refit(posterior: Posterior, method: str = "auto", **changes: Any) -> Posterior:
    options = replace(posterior.options, guide=None, batch_size=None, progress=False, **changes)
    with isolated(options.seed):
        choice = choose(Problem(posterior.program, options), method)
        return Posterior(posterior.program, options, choice.method, choice.plan.reason, choice.plan.run())
