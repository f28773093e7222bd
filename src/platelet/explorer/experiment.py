"""A model and its data, with the numbers that can be varied, and the program at any setting of them."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from numbers import Integral, Real
from typing import Any

import numpy as np

from platelet.api.quantities import Quantity, depends_on_place, if_computed, quantities_of
from platelet.data import Table, read_data
from platelet.errors import PlateletError, require_known
from platelet.explorer.controls import Settings, Slider, counts_between, stops_around
from platelet.explorer.priors import Hyperparameter, WithHyperparameters, hyperparameters_of
from platelet.explorer.rows import Rows
from platelet.predict import queries
from platelet.tracing import Program, Site, isolated, read_program
from platelet.tracing.axes.weights import as_one_plate
from platelet.tracing.binding import Binding, Model
from platelet.tracing.rows.steps import read_steps
from platelet.tracing.rows.subsets import is_ordered, on_rows

ROWS = "rows seen"  # which no argument can be called

Values = tuple[tuple[str, float], ...]  # of the sliders that have moved, by key


class Experiment:
    """With `build`, the model is a builder and those are its arguments. It is always given all the data."""

    def __init__(
        self,
        model: Callable[..., Any],
        data: Any,
        target: str | None,
        build: Mapping[str, Any] | None,
        stops: Mapping[str, Sequence[float]],
        options: Mapping[str, Any],
    ) -> None:
        self._function, self._build, self._stops, self._target = model, build, stops, target
        self.options = dict(options)
        self._weights = self.options.pop("weights", None)
        if not isinstance(self._weights, str | None):
            raise PlateletError("To explore weighted rows, give weights= as the name of a column.")
        self._data = read_data(data)
        self._read = lru_cache(8)(self._read_afresh)
        self.model = self._model({})
        self.table: Table = read_steps(self.model, data if isinstance(data, np.ndarray) else self._data)
        self.program = self._read((), None)
        self.target = self._target_site()
        for key in stops:
            require_known("slider", key, [slider.key for slider in self.sliders])

    def _model(self, arguments: Mapping[str, float]) -> Model:
        if self._build is None:
            return self._function
        takes_data = "data" in inspect.signature(self._function).parameters
        return self._function(**({"data": self._data} if takes_data else {}) | dict(self._build) | dict(arguments))

    def _target_site(self) -> Site | None:
        """By default the one that a builder was told of, or else the last that is observed."""
        program = self.program
        if name := self._target or program.binding.target:
            return queries.site_called(program, name)
        sites = [site for site in program.sites.values() if site.kind == "sample" and not site.loops]
        per_row = [site for site in sites if site.holds_data] or [s for s in sites if program.rows in s.plates]
        return per_row[-1] if per_row else None

    @cached_property
    def _arguments(self) -> dict[str, Slider]:
        if self._build is None:
            binding = self.program.binding
            names = binding.parameters.keys() - {"n", *binding.arrays, *self.program.aliases}
            parameters, given = {k: p for k, p in binding.parameters.items() if k in names}, binding.constants
        else:
            parameters, given = dict(Binding(self._function, Table()).parameters), dict(self._build)
        values = {name: given.get(name, parameter.default) for name, parameter in parameters.items()}
        return {
            name: _argument_slider(name, value, parameters[name].annotation)
            for name, value in values.items()
            if isinstance(value, Real) and not isinstance(value, bool) and np.isfinite(float(value))
        }

    @cached_property
    def _hyperparameters(self) -> dict[str, Hyperparameter]:
        """A number that follows an argument has that argument's slider, and none of its own."""
        found = hyperparameters_of(self.program)
        for key, slider in self._arguments.items():
            other = min((stop for stop in slider.stops if stop > slider.start), default=slider.start)
            with suppress(PlateletError):
                moved = hyperparameters_of(self._read_afresh(((key, other),), None))
                found = {k: own for k, own in found.items() if k in moved and moved[k].slider.start == own.slider.start}
        return found

    @cached_property
    def n_rows(self) -> int:
        return self.program.n_rows if self.is_editable else self.program.binding.table.n_rows or 0

    @cached_property
    def is_editable(self) -> bool:
        """Whether its rows are the members of one plate, and each counts once."""
        program = self.program
        if program.rows is None or self._weights is not None:
            return False
        return program.is_empty or program.axes[program.row_axis].size == program.n_rows

    @cached_property
    def is_sequence(self) -> bool:
        """Whether a row depends on the outcomes before it, so that the next is forecast."""
        return bool(self.program.axes) and is_ordered(self.program, self.program.row_axis)

    @cached_property
    def is_in_order(self) -> bool:
        """Whether a row's place matters, so that the rows are drawn in their order."""
        return self.is_sequence or depends_on_place(self.program)

    @cached_property
    def sliders(self) -> list[Slider]:
        rows = Slider(ROWS, "rows seen", self.n_rows, counts_between(0, self.n_rows), "Data", is_count=True)
        priors = [each.slider for each in self._hyperparameters.values()]
        found = [*[rows] * bool(self.n_rows), *self._arguments.values(), *priors]
        return [_with_stops(each, self._stops[each.key]) if each.key in self._stops else each for each in found]

    @cached_property
    def quantities(self) -> dict[str, Quantity]:
        """Of all the rows. With no data, the target is one that has no values yet."""
        site = self.target
        if not self.program.is_empty:
            return quantities_of(self.program) if self.program.rows else {}
        if site is None or self.program.rows not in site.plates or len(site.shape) > 1:
            return {}
        states = site.labels if site.n_states else None
        quantity = Quantity(site.name, np.empty(0), site, states, is_whole=site.is_discrete)
        return {site.name: replace(quantity, computed_in=if_computed(self.program, site))}

    def seen_by_ml(self, settings: Settings) -> dict[str, str]:
        """Less the numbers in the priors that ML drops."""
        dropped = {key for key, each in self._hyperparameters.items() if not each.counts_under_ml}
        return {key: value for key, value in settings.items() if key not in dropped}

    def strayed(self, program: Program, settings: Settings) -> dict[str, float]:
        """The values of the priors' unmoved numbers that the model has since changed, by computing them in Python."""
        resting = [key for key in self._hyperparameters if key not in settings]
        now = hyperparameters_of(program) if resting and settings else {}
        starts = {key: now[key].slider.start for key in resting if key in now}
        return {key: start for key, start in starts.items() if start != self._hyperparameters[key].slider.start}

    def rows_seen(self, settings: Settings) -> int:
        return int(self.sliders[0].read(settings)) if self.n_rows else 0

    def at(self, settings: Settings, rows: Rows) -> Program:
        read = {slider.key: slider.read(settings) for slider in self.sliders if slider.key in settings}
        moved = tuple((key, value) for key, value in read.items() if key != ROWS)
        if not self.is_editable:
            return self._read(moved, int(read[ROWS]) if ROWS in read else None)
        program = self._read(moved, None)
        if len(rows.kept) < self.n_rows:
            with isolated():
                program = on_rows(program, rows.kept)
        return rows.added_to(program)

    def _read_afresh(self, moved: Values, count: int | None) -> Program:
        arguments = {key: value for key, value in moved if key in self._arguments}
        changed = {self._hyperparameters[key]: value for key, value in moved if key not in arguments}
        model, table = self._model(arguments) if arguments else self.model, self.table
        if moved or count is not None:
            table = self.program.binding.table if isinstance(table, np.ndarray) else table
            table = table if count is None else table.take(slice(count))
            table = table if self._build is not None else replace(table, constants=table.constants | arguments)
        if changed:
            model = WithHyperparameters({each: each.checked(value) for each, value in changed.items()})(model)
        targets = [self._target] if self._target else []
        return as_one_plate(read_program(model, table, weights=self._weights, targets=targets))


def _argument_slider(name: str, value: Any, annotation: Any) -> Slider:
    """A positive number is taken to be a scale, and a whole one a count unless it is annotated as a float."""
    if isinstance(value, Integral) and "float" not in str(annotation):
        whole = int(value)
        stops = counts_between(1 if whole > 0 else 2 * whole - 5, max(3 * whole, 10))
        return Slider(name, name, whole, stops, "Arguments")
    return Slider(name, name, float(value), stops_around(float(value), 0 if value > 0 else -np.inf), "Arguments")


def _with_stops(slider: Slider, stops: Sequence[float]) -> Slider:
    try:
        texts = [{slider.key: str(stop)} for stop in stops]
        values = sorted({slider.read(text) for text in texts})
    except (TypeError, PlateletError):
        values = []
    if not values:
        raise PlateletError(f"The slider {slider.key!r} needs a list of numbers to stop at, but has {stops!r}.")
    return replace(slider, stops=sorted({*values, slider.start}), is_chosen=True)
