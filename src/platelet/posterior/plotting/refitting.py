"""Other fits of the same program, for pictures that set them side by side."""

from dataclasses import replace
from typing import Any

from platelet.engines.planner import choose
from platelet.engines.problem import Problem
from platelet.errors import NotApplicableError
from platelet.posterior.posterior import Posterior
from platelet.program import isolated


def has_rows(posterior: Posterior) -> bool:
    """Whether the fit still holds all the data that it learned from."""
    return not posterior.program.is_empty and any(site.is_evidence for site in posterior.program.sites.values())


def require_rows(posterior: Posterior) -> None:
    if not has_rows(posterior):
        raise NotApplicableError("This plot shows the training rows, and the fit holds none. Save fits with rows=True.")


def refit(posterior: Posterior, method: str = "auto", **changes: Any) -> Posterior:
    options = replace(posterior.options, guide=None, batch_size=None, progress=False, **changes)
    with isolated(options.seed):
        choice = choose(Problem(posterior.program, options), method)
        return Posterior(posterior.program, options, choice.method, choice.plan.reason, choice.plan.run())
