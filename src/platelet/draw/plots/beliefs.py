"""Panels about parameters: densities, intervals, hypotheses and traces."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from platelet.draw.plots.canvas import BLUE, ESTIMATES, GREY, MARKERS, RED, colour, literal, name_ticks, title

_CURVES: dict[str, dict[str, Any]] = {
    "prior": {"color": GREY, "linestyle": ":"},
    "likelihood": {"color": RED, "linewidth": 1.2},
    "posterior": {"color": BLUE, "linewidth": 2.0},
}


def smoothed(draws: np.ndarray, grid: np.ndarray, low: float, high: float) -> np.ndarray:
    """A kernel density estimate. Draws are mirrored in the support's ends, where it would otherwise sag."""
    spread = min(draws.std(), np.subtract(*np.quantile(draws, [0.75, 0.25])) / 1.34 or np.inf)
    width = max(1.06 * spread * len(draws) ** -0.2, grid[1] - grid[0])
    centres = np.concatenate([draws, *(2 * end - draws for end in (low, high) if np.isfinite(end))])
    return np.exp(-0.5 * ((grid[:, None] - centres) / width) ** 2).sum(1) / (len(draws) * width * np.sqrt(2 * np.pi))


def densities(
    axes: Axes, name: str, grid: np.ndarray, curves: Mapping[str, np.ndarray], points: Mapping[str, float]
) -> None:
    """`curves` are among "prior", "likelihood" and "posterior", and `points` among "ml" and "map"."""
    for kind, heights in curves.items():
        axes.plot(grid, heights, label="likelihood (scaled)" if kind == "likelihood" else kind, **_CURVES[kind])
    axes.fill_between(grid, curves["posterior"], color=BLUE, alpha=0.12, linewidth=0)
    for estimate, value in points.items():
        axes.axvline(value, linewidth=1.2, clip_on=False, zorder=3, **ESTIMATES[estimate])
    # A density may have a pole at the end of its support.
    peak = max(np.nanmax(heights[3:-3], initial=0) for heights in curves.values())
    axes.margins(x=0.002)
    axes.set(ylim=(0, 1.08 * peak or 1), xlabel=literal(name), yticks=[])
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.spines["left"].set_visible(False)


def intervals(
    axes: Axes, name: str, entries: Sequence[str], draws: np.ndarray | None, points: Mapping[str, np.ndarray]
) -> None:
    """A line for each entry. `draws` is (draws, entries), and `points` holds any of the three estimates."""
    places = np.arange(len(entries))
    if draws is not None:
        for share, weight in ((0.9, 1.2), (0.5, 4.0)):
            ends = np.quantile(draws, [(1 - share) / 2, (1 + share) / 2], axis=0)
            axes.hlines(places, *ends, color=BLUE, linewidth=weight, alpha=0.6, label=f"{share:.0%} interval")
    for estimate, values in points.items():
        shift = {"ml": -0.25, "map": 0.25}.get(estimate, 0) * (len(points) > 1) * min(1, len(entries) / 6)
        label = "posterior mean" if estimate == "bayes" else ESTIMATES[estimate]["label"]
        axes.plot(values, places + shift, MARKERS[estimate], color=ESTIMATES[estimate]["color"], ms=4.5, label=label)
    axes.set_yticks(places, [literal(entry, 40) for entry in entries], fontsize="small")
    axes.set_ylim(len(entries) - 0.4, -0.6)
    axes.grid(axis="y", color="#E8E8E8")
    axes.set_axisbelow(True)
    axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    title(axes, name)


def bars(axes: Axes, states: Sequence[Any], heights: Mapping[str, np.ndarray]) -> None:
    """Probabilities by state, for some of the curves of `densities` or some of the estimates."""
    width = 0.8 / len(heights)
    for place, (kind, values) in enumerate(heights.items()):
        style = ESTIMATES.get(kind) or _CURVES[kind]
        label = style.get("label", "likelihood (scaled)" if kind == "likelihood" else kind)
        left = np.arange(len(states)) - 0.4 + place * width
        drawn = axes.bar(left, np.nan_to_num(values), width, align="edge", color=style["color"], label=label)
        if len(states) <= 5:  # so that zero and undefined can be told from small
            texts = ["n/a" if np.isnan(v) else "0" if v == 0 else "<.01" if v < 0.005 else f"{v:.2f}" for v in values]
            axes.bar_label(drawn, texts, fontsize="x-small", padding=1)
    name_ticks(axes, list(states))
    axes.set_ylabel("probability")
    axes.margins(y=0.1)


def memberships(axes: Axes, name: str, states: Sequence[Any], probs: np.ndarray) -> None:
    """Each member's probabilities as one stacked column. `probs` is (members, states)."""
    tops = probs.cumsum(1)
    for place, state in enumerate(states):
        below, label = tops[:, place] - probs[:, place], literal(f"{name} = {state}")
        axes.stairs(tops[:, place], np.arange(len(probs) + 1) - 0.5, baseline=below, fill=True, label=label)
        axes.patches[-1].set_facecolor(colour(place))
    axes.set(xlim=(-0.5, len(probs) - 0.5), ylim=(0, 1), xlabel="position", ylabel="probability")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    title(axes, name)


def traces(axes: Axes, name: str, draws: np.ndarray) -> None:
    """`draws` is (chains, draws). Long chains are thinned to what can be seen."""
    steps = np.arange(draws.shape[1])[:: max(1, draws.shape[1] // 500)]
    for place, chain in enumerate(draws):
        axes.plot(steps, chain[steps], color=colour(place), linewidth=0.5, alpha=0.75, label=f"chain {place + 1}")
    axes.set_xlabel("draw")
    axes.margins(x=0)
    title(axes, name)


def climb(axes: Axes, objective: str, history: Sequence[float]) -> None:
    axes.plot(history, color=BLUE, marker="o" if len(history) < 40 else None, markersize=3)
    axes.set(xlabel="step", ylabel=objective)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
