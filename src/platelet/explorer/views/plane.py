"""The rows as dots on one axis or two, and what each fit predicts there."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from platelet.api.posterior import Posterior
from platelet.api.quantities import Quantity, as_given, on_mesh
from platelet.data import read_every_row
from platelet.draw import site_symbol
from platelet.errors import UndefinedError
from platelet.explorer.charts import STYLES, Axis, Chart
from platelet.explorer.rows import Rows
from platelet.explorer.views.parameters import Fits
from platelet.predict import queries
from platelet.predict.prediction import Prediction

MOST_DOTS = 600
MESH = 36
_LINE = 48

Found = TypeVar("Found")


def label_of(quantity: Quantity) -> str:
    return site_symbol(quantity.key) + quantity.name.removeprefix(quantity.key)


def predictions_of(fits: Fits, target: str, given: Mapping[str, Any]) -> dict[str, Prediction]:
    """By the general path, since a fit that is asked only once would not repay a compiled one."""
    query = queries.Query(fits["bayes"].program, target, read_every_row(given or None))
    return _where_defined(fits, lambda fit: query.predict(fit.result, 0))


def forecasts_of(fits: Fits, target: str, given: Mapping[str, Any]) -> dict[str, Prediction]:
    return _where_defined(fits, lambda fit: fit.forecast(target, 1, given or None))


def _densities_of(fits: Fits, given: Mapping[str, Any]) -> dict[str, np.ndarray]:
    rows = read_every_row(given)
    return _where_defined(fits, lambda fit: np.exp(queries.log_prob(fit.program, fit.result, rows, "error", 0)))


def _where_defined(fits: Fits, ask: Callable[[Posterior], Found]) -> dict[str, Found]:
    """A point estimate may have no answer where Bayes has one. Its notes say why."""
    found = {}
    for estimate, fit in fits.items():
        try:
            found[estimate] = ask(fit)
        except UndefinedError:
            if estimate == "bayes":
                raise
    return found


def thinned(count: int) -> np.ndarray:
    """The places of the dots that are drawn. The last are all there, since added rows are among them."""
    spread = np.linspace(0, count - 1, min(count, MOST_DOTS)).astype(int)
    return np.union1d(spread, np.arange(max(count - 50, 0), count))


@dataclass(frozen=True, eq=False)
class Plane:
    y: Quantity
    x: Quantity | None
    held: Mapping[Quantity, Any]  # the values of whatever else a prediction is given
    is_sequence: bool = False

    @property
    def is_joint(self) -> bool:
        """Whether the two axes are entries of one vector."""
        return self.x is not None and self.x.site is self.y.site

    @property
    def has_lanes(self) -> bool:
        """States have lanes, unless they are counts."""
        states = self.y.states
        return states is not None and (len(states) <= 2 or states != tuple(range(len(states))))

    def axis(self, quantity: Quantity, rows: Rows | None = None) -> Axis:
        """It covers all the data, so that it stays put as rows come and go."""
        if quantity is self.y and quantity.states is not None and (self.has_lanes or self.x is None):
            return Axis.of_states(label_of(quantity), quantity.states, quantity.name)
        axis = Axis.around(label_of(quantity), quantity.values, 0.3 if quantity is self.y else 0.15, quantity.name)
        added = [row[quantity] for row in rows.new.values() if quantity in row] if rows else []
        return replace(axis, low=min([axis.low, *added]), high=max([axis.high, *added]))

    def data_chart(self, rows: Rows, is_editable: bool) -> Chart:
        y, x, up = self.y, self.x, self.axis(self.y, rows)
        seen, waiting = rows.values(y), y.values[rows.waiting]
        if x is not None:
            chart = Chart("Data", self.axis(x, rows), up)
            across, later = rows.values(x), x.values[rows.waiting]
        elif y.states is not None or self.is_sequence:
            chart = Chart("Data", Axis("row", 0, max(len(y.values), *rows.new, 9) + 1), up)
            across, later = rows.numbers, rows.waiting + 1
        else:
            chart = Chart("Data", up, Axis("", -0.1, 1.1, has_ticks=False))  # the dots lie below the curves' zero
            across, later, seen, waiting = seen, waiting, np.full(len(seen), -0.05), np.full(len(waiting), -0.05)
        shown, faint = thinned(len(seen)), thinned(len(waiting))
        chart.dots(later[faint], waiting[faint], [0] * len(faint))
        chart.dots(across[shown], seen[shown], rows.numbers[shown])
        chart.is_editable = is_editable
        return chart

    def overlay(self, chart: Chart, fits: Fits, state: int) -> list[Chart]:
        """Draws the predictions on the data's chart or, where they are probabilities, returns a chart of them."""
        grid = np.linspace(chart.x.low, chart.x.high, _LINE)
        if self.x is None:
            self._densities(chart, fits)
        elif self.is_joint:
            self._contours(chart, fits, self.x)
        elif self.has_lanes:
            return [self._probabilities(chart.x, grid, fits, state)]
        else:
            self._bands(chart, grid, fits)
        return []

    def _given(self, grids: Mapping[Quantity, np.ndarray]) -> dict[str, np.ndarray]:
        count = len(next(iter(grids.values())))
        return as_given({q: np.full(count, value) for q, value in self.held.items()} | dict(grids))

    def _inside(self, grid: np.ndarray, quantity: Quantity) -> np.ndarray:
        """The points at which the quantity can be: whole for a count, and never past zero if no row is."""
        grid = np.unique(grid.round()) if quantity.is_whole else grid
        if len(quantity.values) and np.nanmin(quantity.values) >= 0:
            return grid[(grid > 0) | ((grid == 0) & quantity.is_whole)]
        return grid

    def _along(self, grid: np.ndarray, fits: Fits) -> tuple[np.ndarray, dict[str, Prediction]]:
        assert self.x is not None and self.y.site is not None
        grid = self._inside(grid, self.x)
        return grid, predictions_of(fits, self.y.site.name, self._given({self.x: grid}))

    def _bands(self, chart: Chart, grid: np.ndarray, fits: Fits) -> None:
        assert self.y.site is not None
        grid, predictions = self._along(grid, fits)
        place = self.y.site.columns.index(self.y.key) if self.y.site.columns else self.y.entry or 0
        for estimate, prediction in predictions.items():
            # The quantiles of a count would need many draws.
            is_count, middle = self.y.is_whole, prediction.mean
            limits = (middle - prediction.sd, middle + prediction.sd) if is_count else prediction.interval(0.9)
            mean, low, high = (array.reshape(len(grid), -1)[:, place] for array in (middle, *limits))
            chart.band(grid, low, high, STYLES[estimate])
            chart.line(grid, mean, STYLES[estimate])
        band = "reaches one sd each way" if self.y.is_whole else "holds 90% of new rows"
        chart.title, chart.caption = "Data and predictions", f"Each band {band}. {self.held_text}"

    def _probabilities(self, across: Axis, grid: np.ndarray, fits: Fits, state: int) -> Chart:
        assert self.y.states is not None
        grid, predictions = self._along(grid, fits)
        what = f"P({label_of(self.y)} = {self.y.states[state]})"
        chart = Chart(f"Prediction: {what}", across, Axis("probability", -0.03, 1.03), self.held_text)
        for estimate, prediction in predictions.items():
            chart.line(grid, prediction.probs_array().reshape(len(grid), -1)[:, state], STYLES[estimate])
        return chart

    def _densities(self, chart: Chart, fits: Fits) -> None:
        grid = self._inside(np.linspace(chart.x.low, chart.x.high, 2 * _LINE), self.y)
        curves = _densities_of(fits, self._given({self.y: grid}))
        peak = np.nanmax(curves["bayes"], initial=0)
        top = min(max(np.nanmax(heights, initial=0) for heights in curves.values()), 3 * peak) or 1.0
        for estimate, heights in curves.items():
            chart.line(grid, heights / top, STYLES[estimate])
        chart.title, chart.caption = "Data and predictions", f"Each curve is for the next row. {self.held_text}"

    def _contours(self, chart: Chart, fits: Fits, x: Quantity) -> None:
        across, up = (np.linspace(axis.low, axis.high, MESH) for axis in (chart.x, chart.y))
        given = as_given({q: np.full(MESH**2, value) for q, value in self.held.items()}) | on_mesh(
            {x: across, self.y: up}
        )
        for estimate, heights in _densities_of(fits, given).items():
            chart.contours(across, up, heights.reshape(MESH, MESH), STYLES[estimate])
        chart.title, chart.caption = "Data and predictions", "Each contour is of the density of the next row."

    @property
    def held_text(self) -> str:
        return held_text({quantity: value for quantity, value in self.held.items() if quantity is not self.x})


def held_text(held: Mapping[Quantity, Any]) -> str:
    shown = [f"{label_of(q)} = {f'{value:.4g}' if isinstance(value, float) else value}" for q, value in held.items()]
    return f"At {', '.join(shown[:6])}{', …' * (len(shown) > 6)}." if shown else ""


def axes_of(quantities: Sequence[Quantity], target: Any) -> tuple[Quantity | None, list[Quantity]]:
    """What goes up, which is the target if that is observed, and the numbers that could go across."""
    # A vector of counts is observed whole, so two of its entries make no row.
    quantities = [q for q in quantities if not (q.is_whole and q.site and q.site.spec and q.site.spec.event_dim)]
    observed = [quantity for quantity in quantities if quantity.site is not None]
    own = [q for q in observed if target is not None and q.site and q.site.name == target.name] or observed[-1:]
    if not own:
        return None, []
    up = own[min(1, len(own) - 1)]
    others = [q for q in quantities if q is not up and q.states is None and not np.isnan(q.values).all()]
    return up, sorted(others, key=lambda quantity: quantity.site is not up.site)
