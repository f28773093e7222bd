"""ML, MAP and Bayes side by side, as the priors, the arguments and the rows change."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from platelet.api.posterior import Posterior
from platelet.api.quantities import Quantity, as_given
from platelet.api.three_ways import one_fit
from platelet.draw import site_symbol
from platelet.engines.problem import ESTIMATES
from platelet.errors import NotApplicableError, PlateletError, UndefinedError, did_you_mean
from platelet.explorer.charts import STYLES, Axis, Chart, cell_text
from platelet.explorer.controls import Choice, Control, Settings
from platelet.explorer.experiment import Experiment
from platelet.explorer.markup import fragment
from platelet.explorer.rows import Rows
from platelet.explorer.views import parameters
from platelet.explorer.views.parameters import Fits, Numbers
from platelet.explorer.views.plane import Plane, axes_of, forecasts_of, held_text, label_of, predictions_of
from platelet.explorer.views.view import Answer, View
from platelet.progress import Progress
from platelet.report.wording import NAMES, counted
from platelet.tracing import Program

_SLOW_GRID = 10  # how many times fewer settings are exported where there is no closed form


class Learning(View):
    title = "ML, MAP and Bayes"
    hint = "Move a slider, and all three are fitted again."

    def __init__(self, experiment: Experiment, given: Mapping[str, Any]) -> None:
        super().__init__(experiment)
        quantities = experiment.quantities
        self._up, self._candidates = axes_of(list(quantities.values()), experiment.target)
        if experiment.is_in_order:
            self._candidates = []
        for name in given.keys() - quantities.keys():
            raise PlateletError(f"given= cannot set {name!r}.{did_you_mean(name, quantities)}")
        self._covariates = {q: given.get(q.name, q.typical) for q in quantities.values() if q.site is None}
        self._held: dict[Quantity, Any] = self._covariates | {quantities[name]: given[name] for name in given}
        self._is_asked = bool(given)
        self._last_ml: tuple[Settings, Posterior] | None = None

    @property
    def applies(self) -> bool:
        return bool(parameters.shown_sites(self.experiment.program))

    @cached_property
    def _across(self) -> Choice:
        return Choice("across", "across", [label_of(quantity) for quantity in self._candidates], "Chart")

    @cached_property
    def _state(self) -> Choice:
        states = (self._up.states if self._up else None) or [""]
        return Choice("state", "probability of", [str(state) for state in states], "Chart", str(len(states) - 1))

    @cached_property
    def controls(self) -> list[Control]:
        has_curve = self._up is not None and self._candidates and Plane(self._up, self._candidates[0], {}).has_lanes
        choices = [self._across, *([self._state] if has_curve and len(self._state.options) > 2 else [])]
        return [*self.experiment.sliders, *(choice for choice in choices if len(choice.options) > 1)]

    def grid(self, most: int) -> Any:
        fits, _ = self._fits(self.experiment.program, {})
        return super().grid(most if all(fit.exact for fit in fits.values()) else max(most // _SLOW_GRID, 3))

    def answer(self, settings: Settings, is_live: bool = True) -> Answer:
        experiment = self.experiment
        rows = Rows.of(
            settings, experiment.rows_seen(settings), experiment.n_rows, experiment.quantities, self._covariates
        )
        program = experiment.at(settings, rows)
        fits, notes = self._fits(program, settings)
        for key, value in experiment.strayed(program, settings).items():
            notes.append(f"The model computes {key}, which is {value:g} here. Move its slider to fix it instead.")
        numbers = parameters.numbers_of(fits)
        charts, editor, prediction = self._predictions(settings, rows, fits, notes, is_live)
        charts += parameters.charts_of(fits, numbers)
        heading = fragment("heading", parameters.closed_forms(fits["bayes"]), _methods(fits, len(rows)))
        table = _table(prediction | numbers, fits["bayes"].program, len(numbers) >= parameters.MOST_ENTRIES)
        remarks = fragment("notes", list(dict.fromkeys(notes)))
        drawn = [chart.html for chart in charts]
        return {"parts": [heading, editor, *drawn[:3], table, *drawn[3:], remarks]}

    def _fits(self, program: Program, settings: Settings) -> tuple[dict[str, Posterior], list[str]]:
        """Those that exist, and what a reader should know of each."""
        fits, notes = {}, []
        with Progress("Fitting", len(ESTIMATES), show=False) as progress:
            for estimate in ESTIMATES:
                try:
                    fits[estimate] = self._ml(program, settings) if estimate == "ml" else self._fit(program, estimate)
                    notes += [f"{NAMES[estimate]}: {note}" for note in fits[estimate].notes]
                except (UndefinedError, NotApplicableError) as why:
                    if estimate == "bayes":
                        raise
                    notes.append(f"{NAMES[estimate]}: {why}")
                progress.advance()
        return fits, notes

    def _fit(self, program: Program, estimate: str) -> Posterior:
        return one_fit(program, estimate, self.experiment.options | {"progress": False})

    def _ml(self, program: Program, settings: Settings) -> Posterior:
        """An exact one stands while only the priors move. A search starts from them, so it is made again."""
        seen = self.experiment.seen_by_ml(settings)
        if not (self._last_ml and self._last_ml[0] == seen and self._last_ml[1].exact):
            self._last_ml = seen, self._fit(program, "ml")
        return self._last_ml[1]

    def _predictions(
        self, settings: Settings, rows: Rows, fits: Fits, notes: list[str], is_live: bool
    ) -> tuple[list[Chart], str, Numbers]:
        """The charts, the form that edits the rows, and the table's rows. A failure to predict goes in the notes."""
        charts, editor, numbers, is_drawn = [], "", Numbers(), False
        try:
            if self._up is not None and self.experiment.is_editable:
                across = self._candidates[self._across.read(settings)] if self._candidates else None
                plane = Plane(self._up, across, self._held, self.experiment.is_in_order)
                charts.append(plane.data_chart(rows, is_live))
                fields = [(label_of(q), q.name, q.states) for q in (across, self._up) if q is not None]
                editor = fragment("editor", fields) if is_live else ""
                if across is not None or (self._up.states is None and not plane.is_sequence):
                    charts += plane.overlay(charts[0], fits, self._state.read(settings))
                    is_drawn = across is not None and self._up.site is self.experiment.target
            if self.experiment.target is not None and (self._is_asked or not is_drawn):
                numbers = self._next_case(fits, charts, notes)
        except PlateletError as why:
            notes.append(f"There is no prediction to show. {why}")
        return charts, editor, numbers

    def _next_case(self, fits: Fits, charts: list[Chart], notes: list[str]) -> Numbers:
        assert self.experiment.target is not None
        site, name = self.experiment.target, site_symbol(self.experiment.target.name)
        if site.role == "parameter":  # which is in the table already
            return {}
        given = as_given({quantity: np.array([value]) for quantity, value in self._held.items()})
        predictions = (forecasts_of if self.experiment.is_sequence else predictions_of)(fits, site.name, given)
        drawn = [estimate for estimate, each in predictions.items() if fits[estimate].exact and not each.exact]
        notes += [f"{NAMES[estimate]}: The prediction is estimated from draws." for estimate in drawn]
        if (states := predictions["bayes"].states) is None:
            means = {estimate: each.mean.ravel() for estimate, each in predictions.items()}
            means["sd"] = predictions["bayes"].sd.ravel()
            entries = [""] if len(means["sd"]) == 1 else [f"[{k}]" for k in site.columns or range(len(means["sd"]))]
            return _by_row([f"mean of the next {name}{entry}" for entry in entries], means)
        probs = {estimate: each.probs_array().reshape(-1, len(states))[0] for estimate, each in predictions.items()}
        chart = Chart(f"Prediction of the next {name}", Axis.of_states(name, states), Axis("probability", 0, 1.12))
        chart.caption = held_text(self._held)
        chart.bars({estimate: probs.get(estimate, np.full(len(states), np.nan)) for estimate in ESTIMATES})
        charts.append(chart)
        return _by_row([f"P(next {name} = {state})" for state in states], probs)


def _by_row(names: list[str], columns: Mapping[str, np.ndarray]) -> Numbers:
    shown = enumerate(names[: parameters.MOST_ENTRIES])
    return {name: {key: float(values[place]) for key, values in columns.items()} for place, name in shown}


def _methods(fits: Fits, n_rows: int) -> str:
    how = ", ".join(f"{NAMES[name]} {'exact' if fit.exact else f'by {fit.method}'}" for name, fit in fits.items())
    has_rows = n_rows or fits["bayes"].program.rows
    return f"{counted(n_rows, 'row')}. {how}." if has_rows else f"{how}."


def _table(numbers: Numbers, program: Program, is_cut: bool) -> str:
    columns = [*(STYLES[estimate] for estimate in ESTIMATES), STYLES["bayes"]._replace(label="Bayes sd")]
    rows = [
        (name, [*(cell_text(row.get(key, np.nan)) for key in ESTIMATES), cell_text(row["sd"]) if "sd" in row else ""])
        for name, row in numbers.items()
    ]
    order = "Each fit may number the hidden states in its own way. " * parameters.has_hidden_states(program)
    cut = f"Only the first {parameters.MOST_ENTRIES} entries are shown." * is_cut
    return fragment("table", "Estimates", columns, rows, order + cut)
