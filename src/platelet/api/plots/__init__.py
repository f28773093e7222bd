"""Pictures of a fit. They are made from its program, so a user's model gets the same ones as a built-in."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from platelet.api.plots.parameters import plot_parameters, plot_trace
from platelet.api.plots.rows import plot_bands, plot_check, plot_mixture
from platelet.draw.plots import Plot
from platelet.errors import PlateletError, did_you_mean, require_known
from platelet.tracing.loops.names import site_named

if TYPE_CHECKING:
    from platelet.api.posterior import Posterior

KINDS: dict[str, Callable[..., Plot]] = {
    "posterior": plot_parameters,
    "trace": plot_trace,
    "check": plot_check,
    "bands": plot_bands,
    "mixture": plot_mixture,
}


def plot_posterior(posterior: Posterior, *sites: str, kind: str = "posterior", **options: Any) -> Plot:
    require_known("plot of kind", kind, KINDS)
    return with_options(KINDS[kind], posterior, [site_named(posterior.program, name) for name in sites], **options)


def with_options(draw: Callable[..., Plot], *subjects: Any, **options: Any) -> Plot:
    """Draw, after refusing any option that this picture does not have."""
    known = list(inspect.signature(draw).parameters)[len(subjects) :]
    for name in options.keys() - set(known):
        raise PlateletError(f"This plot has no option {name!r}.{did_you_mean(name, known)}")
    return draw(*subjects, **options).finished()
