"""Pictures of ML, MAP and Bayes side by side."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from platelet.api.plots import panels, plot_posterior, with_options
from platelet.draw.plots import ESTIMATES, Plot, symbol, title
from platelet.errors import PlateletError, require_known
from platelet.predict.prediction import Prediction
from platelet.predict.targets import is_before_censoring

if TYPE_CHECKING:
    from platelet.api.comparison import Comparison, LearningCurve

_MOST_CASES = 6
_NINETY = 1.645  # standard errors
_LEVELS = np.array([0.1, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95])


def plot_comparison(comparison: Comparison, **options: Any) -> Plot:
    """Calibration on held-out rows, or else the three predictions. `site=` shows a parameter's three estimates."""
    if (site := options.pop("site", None)) is not None:
        sites = [site] if isinstance(site, str) else site
        return plot_posterior(comparison["bayes"], *sites, points=comparison, **options)
    if comparison.losses is not None:
        return with_options(_differences, comparison, **options)
    return with_options(_calibration if has_true_values(comparison) else _predictions, comparison, **options)


def has_true_values(comparison: Comparison) -> bool:
    """Whether there are held-out rows, and censoring hides none of their values."""
    if comparison.truth is None:
        return False
    return not is_before_censoring(comparison["bayes"].program, comparison.predictions["bayes"].site)


def _differences(comparison: Comparison) -> Plot:
    plot, table = Plot.of(height=1.8), comparison.table
    gaps, widths = table["difference"], _NINETY * table["difference_se"]
    ranges = {name: (gap, gap - widths[name], gap + widths[name]) for name, gap in gaps.items() if np.isfinite(gap)}
    panels.spreads(plot.axes[0], "log loss, less that of Bayes", ranges)
    return plot


def _predictions(comparison: Comparison) -> Plot:
    tables = {estimate: prediction.table() for estimate, prediction in comparison.predictions.items()}
    cases, states = tables["bayes"].index, comparison.predictions["bayes"].states
    plot = Plot.of(min(len(cases), _MOST_CASES), height=3.0 if states else 1.8)
    for place, axes in enumerate(plot.axes):
        rows = {estimate: table.iloc[place] for estimate, table in tables.items()}
        if states is None:
            ranges = {estimate: (row["mean"], row["5%"], row["95%"]) for estimate, row in rows.items()}
            panels.spreads(axes, symbol(comparison.target), ranges)
        else:
            panels.bars(axes, states, {estimate: row.to_numpy() for estimate, row in rows.items()})
        if states or len(cases) > 1:
            title(axes, symbol(comparison.target, f": {cases[place]} (of {len(cases)})" * (len(cases) > 1)))
    return plot


def _calibration(comparison: Comparison) -> Plot:
    truth, states, plot = comparison.truth, comparison.predictions["bayes"].states, Plot.of(height=4.2)
    assert truth is not None
    by_row = np.ones(len(truth)) if comparison.weights is None else comparison.weights
    truth, weights = truth.ravel(), by_row.repeat(truth[0].size)
    if states is None:
        shares = {
            estimate: _coverage(prediction, truth, weights) for estimate, prediction in comparison.predictions.items()
        }
        panels.coverage(plot.axes[0], _LEVELS, shares)
    else:
        # Each state is an event. Of two states, one would only mirror the other.
        events = np.arange(len(states))[len(states) == 2 :]
        forecasts = {
            estimate: prediction.probs.to_numpy()[truth >= 0][:, events].ravel()
            for estimate, prediction in comparison.predictions.items()
        }
        happened = (truth[truth >= 0, None] == events).ravel()
        panels.calibration(plot.axes[0], forecasts, happened, weights[truth >= 0].repeat(len(events)))
    title(plot.axes[0], symbol(comparison.target, " in the held-out rows"))
    return plot


def _coverage(prediction: Prediction, truth: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The share of rows inside each central interval. One set of draws is far cheaper than so many exact quantiles."""
    draws = prediction.sample(min(1000, max(100, 4_000_000 // len(truth)))).reshape(-1, len(truth))
    known = ~np.isnan(truth + draws[0])
    low, high = np.quantile(draws, [(1 - _LEVELS) / 2, (1 + _LEVELS) / 2], axis=0, method="weibull")
    inside = ((low <= truth) & (truth <= high))[:, known]
    return np.average(inside, 1, weights[known]) if known.any() else _LEVELS * np.nan


def plot_curve(curve: LearningCurve, **options: Any) -> Plot:
    return with_options(_curve, curve, **options)


def _curve(curve: LearningCurve, state: Any = None, estimate: str | None = None) -> Plot:
    """The three predictions of one `state`, or every state under one `estimate`. By default, all that there is."""
    table, sizes = curve.table.sort_index(), np.sort(curve.table.index.to_numpy())
    if table.columns.nlevels > 2:
        raise PlateletError("A learning curve is drawn for one number or state. Give one row in given=.")
    states = list(table["bayes"].columns)
    for name, value, known in (("estimate", estimate, list(ESTIMATES)), ("state", state, states)):
        if value is not None:
            require_known(name, value, known)
    estimates = list(ESTIMATES) if estimate is None else [estimate]
    is_number = states == ["mean", "sd", "5%", "95%"]
    if not is_number and state is None and (len(states) > 2 or estimate):
        plot = Plot.of(len(estimates), sharey=True)
        for axes, name in zip(plot.axes, estimates, strict=True):
            panels.states_by_rows(axes, sizes, symbol(curve.target, ")", "P("), {s: table[name][s] for s in states})
            title(axes, ESTIMATES[name]["label"])
        return plot
    part = state if state is not None else "mean" if is_number else states[-1]
    spreads = {name: table[name]["sd"] for name in estimates} if part == "mean" and is_number else {}
    around = (f": {part}{' ± sd' * bool(spreads)}", "") if is_number else (f" = {part})", "P(")
    what = symbol(curve.target, *around)
    plot = Plot.of()
    panels.estimates_by_rows(plot.axes[0], sizes, what, {name: table[name][part] for name in estimates}, spreads)
    return plot
