"""Panels about predictions: learning curves, calibration, bands, mixtures and predictive checks."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.ticker import MaxNLocator, ScalarFormatter

from platelet.draw.plots.canvas import BLUE, ESTIMATES, GREY, INK, MARKERS, colour, literal, name_ticks

MOST_DOTS = 2000
_BINS = 10
_DASHES = ("-", "--", "-.", ":")


def estimates_by_rows(
    axes: Axes, sizes: np.ndarray, what: str, lines: Mapping[str, np.ndarray], spreads: Mapping[str, np.ndarray]
) -> None:
    """A line for each estimate, in a band of one sd each way where `spreads` has one."""
    for estimate, values in lines.items():
        axes.plot(sizes, values, marker=MARKERS[estimate] if len(sizes) <= 30 else None, ms=4, **ESTIMATES[estimate])
        if estimate in spreads:
            ends = values - spreads[estimate], values + spreads[estimate]
            axes.fill_between(sizes, *ends, color=ESTIMATES[estimate]["color"], alpha=0.1, linewidth=0)
    _rows_axis(axes, sizes, what)


def states_by_rows(axes: Axes, sizes: np.ndarray, what: str, lines: Mapping[Any, np.ndarray]) -> None:
    for place, (state, values) in enumerate(lines.items()):
        style: dict[str, Any] = {"color": colour(place), "linestyle": _DASHES[place % len(_DASHES)]}
        axes.plot(sizes, values, marker="o" if len(sizes) <= 30 else None, ms=3.5, label=literal(state), **style)
    _rows_axis(axes, sizes, what)


def _rows_axis(axes: Axes, sizes: np.ndarray, what: str) -> None:
    axes.set(xlabel="training rows", ylabel=literal(what))
    if sizes.max() > 100:
        axes.set_xscale("symlog", linthresh=1, linscale=0.4)
        axes.xaxis.set_major_formatter(ScalarFormatter())
        axes.set_xlim(left=sizes.min())
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))


def calibration(axes: Axes, forecasts: Mapping[str, np.ndarray], happened: np.ndarray, weights: np.ndarray) -> None:
    """How often events happened, against their predicted probability. A mark's area grows with its bin's count."""
    _diagonal(axes, "predicted probability", "observed frequency")
    for estimate, probs in forecasts.items():
        known = ~np.isnan(probs)
        bins = np.minimum((probs[known] * _BINS).astype(int), _BINS - 1)
        counts, predicted, seen = (np.bincount(bins, (weights * of)[known], _BINS) for of in (1, probs, happened))
        x, y = (total[counts > 0] / counts[counts > 0] for total in (predicted, seen))
        style, areas = ESTIMATES[estimate], 14 + 160 * counts[counts > 0] / max(counts.max(), 1)
        axes.scatter(x, y, areas, "none", marker=MARKERS[estimate], edgecolors=style["color"], label=style["label"])


def coverage(axes: Axes, levels: np.ndarray, shares: Mapping[str, np.ndarray]) -> None:
    _diagonal(axes, "probability of the predicted interval", "share of held-out rows inside it")
    for estimate, values in shares.items():
        axes.plot(levels, values, marker=MARKERS[estimate], ms=4, **ESTIMATES[estimate])


def _diagonal(axes: Axes, across: str, up: str) -> None:
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=1, linestyle=":", label="calibrated")
    axes.set(xlim=(-0.04, 1.04), ylim=(-0.04, 1.04), xlabel=across, ylabel=up)


def spreads(axes: Axes, name: str, predictions: Mapping[str, tuple[float, float, float]]) -> None:
    """Each estimate's predictive mean, and the ends of its 90% interval."""
    for place, (estimate, (mean, low, high)) in enumerate(predictions.items()):
        axes.hlines(place, low, high, color=ESTIMATES[estimate]["color"], linewidth=2)
        axes.plot(mean, place, MARKERS[estimate], color=ESTIMATES[estimate]["color"])
    axes.set_yticks(range(len(predictions)), [ESTIMATES[estimate]["label"] for estimate in predictions])
    axes.set(ylim=(len(predictions) - 0.5, -0.5), xlabel=f"{literal(name)}: mean and 90% interval")


def bands(axes: Axes, grid: np.ndarray, mean: np.ndarray, ends: Mapping[float, Sequence[np.ndarray]]) -> None:
    for share, (low, high) in sorted(ends.items(), reverse=True):
        label = f"{share:.0%} of new rows"
        axes.fill_between(grid, low, high, color=BLUE, alpha=0.42 - 0.3 * share, linewidth=0, label=label)
    axes.plot(grid, mean, color=BLUE, linewidth=2, label="predictive mean")


def dots(axes: Axes, x: np.ndarray, y: np.ndarray, shares: np.ndarray | None = None) -> None:
    """Rows as dots, evenly thinned if they are many. `shares` blends the components' colours."""
    kept = np.linspace(0, len(x) - 1, min(len(x), MOST_DOTS)).astype(int)
    area = 14 if len(kept) < 500 else 5
    if shares is None:
        axes.scatter(x[kept], y[kept], area, color=INK, alpha=0.6, linewidths=0, zorder=3, label="training rows")
    else:
        blend = np.nan_to_num(shares[kept]) @ np.array([to_rgb(colour(k)) for k in range(shares.shape[1])])
        axes.scatter(x[kept], y[kept], area, blend.clip(0, 1), alpha=0.75, linewidths=0)


def contours(axes: Axes, grids: Sequence[np.ndarray], labels: Sequence[str], heights: np.ndarray) -> None:
    """`heights` is (y, x, components). For a Gaussian component, the lines lie one and two sd out."""
    for place, label in enumerate(labels):
        if (peak := np.nanmax(heights[..., place], initial=0)) > 0:
            levels = peak * np.exp([-2.0, -0.5])
            axes.contour(*grids, heights[..., place], levels, colors=colour(place), linewidths=[0.9, 1.6])
        axes.plot([], [], color=colour(place), label=literal(label))


def components(axes: Axes, grid: np.ndarray, labels: Sequence[str], heights: np.ndarray, values: np.ndarray) -> None:
    """A mixture in one dimension over a histogram of its rows. `heights` is (x, components)."""
    axes.hist(values, min(60, max(8, int(2 * len(values) ** 0.5))), density=True, color=GREY, alpha=0.25)
    for place, label in enumerate(labels):
        axes.plot(grid, heights[:, place], color=colour(place), label=literal(label))
    axes.plot(grid, heights.sum(1), color=INK, linewidth=1, linestyle=":", label="mixture")
    axes.set_ylabel("density")


def check_shares(axes: Axes, states: Sequence[Any], observed: np.ndarray, replicated: np.ndarray) -> None:
    """Each state's share of the rows. `replicated` is (replicates, states)."""
    places = np.arange(len(states))
    across = places + np.linspace(-0.2, 0.2, len(replicated))[:, None]
    axes.scatter(across.ravel(), replicated.ravel(), 10, color=BLUE, alpha=0.4, linewidths=0)
    axes.hlines(observed, places - 0.32, places + 0.32, color=INK, linewidth=2)
    name_ticks(axes, list(states))
    axes.set(ylim=(0, None), ylabel="share of rows")
    _check_key(axes)


def check_values(axes: Axes, observed: np.ndarray, replicated: np.ndarray, weights: np.ndarray) -> None:
    """Cumulative distributions, which need no choice of bins. `replicated` is (replicates, cells)."""
    low, high = np.quantile(replicated, [0.005, 0.995])
    grid = np.linspace(min(low, observed.min()), max(high, observed.max()), 200)
    for place, values in enumerate([observed, *replicated]):
        order = values.argsort()
        below = np.append(0, weights[order].cumsum())[values[order].searchsorted(grid, "right")] / weights.sum()
        style: dict[str, Any] = {"color": BLUE, "linewidth": 0.7, "alpha": 0.3}
        axes.plot(grid, below, **(style if place else {"color": INK, "linewidth": 2, "zorder": 3}))
    axes.set_ylabel("share of rows up to here")
    _check_key(axes)


def _check_key(axes: Axes) -> None:
    axes.plot([], [], color=INK, linewidth=2, label="observed")
    axes.plot([], [], color=BLUE, alpha=0.6, label="drawn again from the fit")
