"""Prior, likelihood and posterior, and the path that an engine took."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from platelet.api.entries import entry_labels
from platelet.api.plots import panels
from platelet.api.plots.curves import Entry, grid_over, likelihood_slice, state_probabilities
from platelet.api.refitting import has_likelihood, refit
from platelet.draw.plots import Plot, symbol
from platelet.engines.result import ClosedForms, PointEstimate
from platelet.errors import NotApplicableError, UndefinedError, listing
from platelet.posterior.summary import default_sites
from platelet.tracing import Program, Site

if TYPE_CHECKING:
    from platelet.api.posterior import Posterior

MOST_DENSITIES = 6  # more entries than this are drawn as intervals
MOST_PANELS = 12
_MANY_CELLS = 100_000  # from which one pass for the statistics beats a pass for each estimate
MOST_ENTRIES = 24  # in a panel of intervals


def plot_parameters(
    posterior: Posterior, sites: Sequence[Site], points: bool | Mapping[str, Posterior] | None = None
) -> Plot:
    """`points` marks ML and MAP. They are found unasked, unless locals make them slow or their labels arbitrary."""
    sites = sites or _default(posterior)
    shown = sites[:MOST_PANELS]
    others = point_fits(posterior, points, shown)
    sizes = [1 if site.n_states else math.prod(site.shape) for site in shown]
    is_dense, is_point = sum(sizes) <= MOST_DENSITIES, isinstance(posterior.result.belief, PointEstimate)
    if is_point and is_dense and (plot := _likelihoods(posterior, shown)) is not None:
        return plot
    is_dense = is_dense and not is_point
    height = None if is_dense else max(2.0, 0.9 + 0.24 * min(max(sizes), MOST_ENTRIES))
    is_wordy = not is_dense and any(len(entry) > 24 for site in shown for entry in _entries(posterior.program, site))
    plot = Plot.of(sum(sizes) if is_dense else len(shown), 2 if is_wordy else 3, height)
    free = iter(plot.axes)
    for site in shown:
        if site.n_states:
            _states(next(free), posterior, site)
        elif is_dense:
            for entry in range(math.prod(site.shape)):
                _density(next(free), posterior, site, entry, _values(others, site))
        else:
            _intervals(next(free), posterior, site, _values(others, site))
    _count_the_rest(plot, len(shown), len(sites), "sites")
    return plot


def _likelihoods(point: Posterior, sites: Sequence[Site]) -> Plot | None:
    """The curve that a point estimate climbed, if there is one for every entry."""
    entries = [(site, place) for site in sites for place in range(math.prod(site.shape))]
    slices = [None if site.is_discrete else likelihood_slice(point, site, place) for site, place in entries]
    if not all(slices):
        return None
    plot = Plot.of(len(entries))
    for axes, (site, place), (grid, heights) in zip(plot.axes, entries, filter(None, slices), strict=True):
        mark = {point.estimate: float(point.mean(site.name).ravel()[place])}
        panels.densities(axes, _names(point.program, site)[place], grid, {"likelihood": heights}, mark)
    if point.n_parameters > 1:
        plot.supxlabel("In each panel the other parameters are at their estimates.", fontsize="small")
    return plot


def plot_trace(posterior: Posterior, sites: Sequence[Site]) -> Plot:
    """The draws of each chain or, for EM, the objective after each step."""
    if "history" in posterior.diagnostics and isinstance(posterior.result.belief, PointEstimate):
        plot = Plot.of()
        objective = "log-likelihood" if posterior.estimate == "ml" else "log-likelihood + log prior"
        panels.climb(plot.axes[0], objective, posterior.diagnostics["history"], posterior.estimate)
        return plot
    if posterior.method != "mcmc":
        raise NotApplicableError(f"Only MCMC and EM leave a trace, and this fit's method is {posterior.method!r}.")
    sites = sites or _default(posterior)
    entries: list[tuple[str, np.ndarray]] = []
    for site in sites[:MOST_PANELS]:
        draws = posterior.draws(site.name)
        by_entry = np.moveaxis(draws.reshape(*draws.shape[:2], -1), -1, 0)
        entries += zip(_names(posterior.program, site), by_entry, strict=False)
    plot = Plot.of(min(len(entries), MOST_PANELS), height=2.0)
    for axes, (name, draws) in zip(plot.axes, entries, strict=False):
        panels.traces(axes, name, draws)
    _count_the_rest(plot, len(plot.axes), sum(math.prod(site.shape) for site in sites), "entries")
    return plot


def _default(posterior: Posterior) -> list[Site]:
    program = posterior.program
    if sites := [site for site in default_sites(program) if posterior.holds(site.name)]:
        return sites
    raise NotApplicableError(f"The model has no parameters to plot. Name one of its sites: {listing(program.sites)}.")


def _count_the_rest(plot: Plot, shown: int, total: int, what: str) -> None:
    if shown < total:
        plot.supxlabel(f"The first {shown} of {total} {what}.", fontsize="small")


def point_fits(
    posterior: Posterior, points: bool | Mapping[str, Posterior] | None, sites: Sequence[Site]
) -> dict[str, Posterior]:
    """ML and MAP, which can give these sites."""
    if isinstance(points, Mapping):
        return {name: fit for name, fit in points.items() if name != "bayes"}
    latents = [site for site in posterior.program.sites.values() if site.is_latent and not site.holds_data]
    has_locals = any(site.role != "parameter" for site in latents)
    if not (
        posterior.estimate == "bayes" and has_likelihood(posterior) and (not has_locals if points is None else points)
    ):
        return {}
    if posterior.program.cells > _MANY_CELLS and isinstance(posterior.result.belief, ClosedForms) and not has_locals:
        with contextlib.suppress(NotApplicableError):
            light = posterior.without_rows()
            if light.memory and light.memory.is_closed and light.program.withheld.isdisjoint(s.name for s in sites):
                posterior = light
    fits = {}
    for estimate in ("ml", "map"):
        with contextlib.suppress(UndefinedError, NotApplicableError):  # an unbounded estimate has no mark
            fits[estimate] = refit(posterior, estimate=estimate, max_iter=None, tol=None)
    return fits


def _values(fits: Mapping[str, Posterior], site: Site) -> dict[str, np.ndarray]:
    """A local has no point estimate, so it gets no marks."""
    found = {}
    for estimate, fit in fits.items() if site.role != "local" else ():
        with contextlib.suppress(UndefinedError):
            found[estimate] = fit.mean(site.name).ravel()
    return found


def _entries(program: Program, site: Site) -> list[str]:
    """The labels of as many entries as are ever shown."""
    return list(itertools.islice(entry_labels(program, site), MOST_ENTRIES))


def _names(program: Program, site: Site) -> list[str]:
    return [symbol(site.name, f"[{entry}]" if entry else "", among=program.sites) for entry in _entries(program, site)]


def _intervals(axes: Axes, posterior: Posterior, site: Site, points: Mapping[str, np.ndarray]) -> None:
    entries, size, draws = _entries(posterior.program, site), math.prod(site.shape), None
    if not isinstance(posterior.result.belief, PointEstimate):
        draws = posterior.draws(site.name).reshape(-1, size)[:, :MOST_ENTRIES].astype(float)
    marks = {posterior.estimate: posterior.mean(site.name).ravel(), **points}
    share = "" if size <= MOST_ENTRIES else f" ({MOST_ENTRIES} of {size:,})"
    name = symbol(site.name, share, among=posterior.program.sites)
    panels.intervals(axes, name, entries, draws, {k: v[:MOST_ENTRIES] for k, v in marks.items()})


def _states(axes: Axes, posterior: Posterior, site: Site) -> None:
    probs = posterior.probs(site.name).to_numpy()
    if probs.ndim > 1:
        panels.memberships(axes, site.name, site.labels, probs)
        return
    heights = state_probabilities(posterior, site) if posterior.estimate == "bayes" else {}
    panels.bars(axes, site.labels, heights | {"posterior" if heights else posterior.estimate: probs})
    axes.set_xlabel(symbol(site.name))


def _density(axes: Axes, posterior: Posterior, site: Site, place: int, points: Mapping[str, np.ndarray]) -> None:
    marks = {estimate: float(values[place]) for estimate, values in points.items() if np.isfinite(values[place])}
    entry = Entry(posterior, site, place)
    grid = grid_over(*entry.window(marks.values()))
    panels.densities(axes, _names(posterior.program, site)[place], grid, entry.curves(grid), marks)
