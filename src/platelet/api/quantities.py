"""The training rows as columns of numbers or codes, to draw them or to choose a case that is like them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from platelet.data import Column
from platelet.errors import NotApplicableError, listing
from platelet.ir.graph import Node, ancestors
from platelet.tracing import Program, Site, isolated
from platelet.tracing.axes.independence import stands_alone
from platelet.tracing.axes.kernels import is_exchangeable
from platelet.tracing.outlets import outlet_of


@dataclass(frozen=True, eq=False)
class Quantity:
    """One number or label for each training row: a column, or one entry of a vector."""

    key: str  # what it is given under
    values: np.ndarray  # codes if it has states; NaN for gaps
    site: Site | None = None  # None for a covariate
    states: tuple[Any, ...] | None = None
    entry: int | None = None
    width: int = 1  # of the vector
    is_whole: bool = False  # it is a discrete site, or a number of trials
    computed_in: Program | None = None  # if its site's `obs=` computes it, as in obs=y.log()

    @property
    def name(self) -> str:
        return self.key if self.entry is None else f"{self.key}[{self.entry}]"

    @property
    def typical(self) -> Any:
        """Its median, or its commonest state."""
        present = self.values[~np.isnan(self.values)]
        if self.states is None:
            return float(np.quantile(present, 0.5, method="lower"))
        return self.states[np.bincount(present.astype(int)).argmax()]

    def grid(self, points: int, margin: float) -> np.ndarray:
        low, high = np.nanmin(self.values), np.nanmax(self.values)
        margin *= (high - low) or 1
        return np.linspace(low - margin, high + margin, points)


def quantities_of(program: Program) -> dict[str, Quantity]:
    """The covariates, and then the observed sites. There are none without a plate of rows."""
    specs = [site.spec for site in program.sites.values() if site.spec and "total_count" in site.spec.names]
    found, trials = [], {key for spec in specs for key in spec.argument("total_count").arguments}
    for key in program.arguments:
        if (array := program.arguments[key].numpy()).shape[:1] == (program.n_rows,):
            states = program.binding.labels_of(key) or (
                tuple(range(array.max() + 1)) if key in program.groups else None
            )
            found += [replace(each, is_whole=key in trials) for each in _split(key, array.astype(float), None, states)]
    keys = {site: argument for argument, site in program.aliases.items()}
    for site in program.sites.values():
        if site.holds_data and site.data is not None and program.rows in site.plates and program.rows:
            values = site.data.values.to_dense().double().numpy()
            if site.missing is not None:
                values = np.where(site.missing.numpy(), np.nan, values)
            values = np.moveaxis(values, site.axis(program.rows) + len(site.shape), 0)
            own = _split(keys.get(site.name, site.name), values, site, site.labels if site.n_states else None)
            found += [replace(each, is_whole=site.is_discrete, computed_in=if_computed(program, site)) for each in own]
    return {quantity.name: quantity for quantity in found}


def depends_on_place(program: Program) -> bool:
    """Whether new rows follow on from one another, as with a trend, so that a grid of them traces no curve."""
    if program.rows is None or not (axis := program.axes[program.row_axis]).obstacle:
        return False
    with isolated():
        return not ((axis.is_symbolic and is_exchangeable(program)) or stands_alone(program, program.row_axis))


def if_computed(program: Program, site: Site) -> Program | None:
    is_plain = not (site.observed and site.observed.arguments) or site.columns or site.name in program.aliases.values()
    return None if is_plain else program


def _split(key: str, array: np.ndarray, site: Site | None, states: tuple[Any, ...] | None) -> list[Quantity]:
    columns = array.reshape(len(array), -1).T
    if site is not None and site.columns:
        return [Quantity(name, column, site, states) for name, column in zip(site.columns, columns, strict=True)]
    if array.ndim == 1:
        return [Quantity(key, array, site, states)]
    return [Quantity(key, column, site, states, entry, len(columns)) for entry, column in enumerate(columns)]


def _column_read(site: Site, entry: int, source: Node, places: np.ndarray) -> int | None:
    """The column of the source whose last rows are, one by one, those of this entry of the site."""
    if source.op != "argument" or len(source.shape) not in (1, 2):
        return None
    own, width = places.reshape(site.shape[0], -1)[:, entry], math.prod(source.shape[1:])
    column = int(own.max()) % width
    expected = np.arange(source.shape[0] - len(own), source.shape[0]) * width + column
    return column if ((own == expected) | (own < 0)).all() else None


def _is_alike_in_each_row(site: Site, source: Node) -> bool:
    """Whether `obs=` mixes in nothing else that has a cell for each row."""
    steps = ancestors(filter(None, [site.observed]), lambda step: bool(step.arguments))
    by_row = (step for step in steps if len(step.shape) == len(site.shape) and step.shape[0] == site.shape[0] > 1)
    return all(step.arguments == source.arguments for step in by_row)


def _as_argument(program: Program, quantity: Quantity, values: Any) -> tuple[Quantity, np.ndarray]:
    """The column that `obs=` reads, with the values from which it computes these."""
    site, entry = quantity.site, quantity.entry or 0
    assert site is not None and program.rows is not None
    outlet = outlet_of(program, site)
    source = outlet.source.inputs[0] if outlet.source.op == "nan_to_num" else outlet.source
    has_rows_first = site.axis(program.rows) == -len(site.shape)
    column = _column_read(site, entry, source, outlet.places.numpy()) if has_rows_first else None
    if column is None or (outlet.inverses and not _is_alike_in_each_row(site, source)):
        raise NotApplicableError(
            f"A value of {site.name!r} does not say what {listing(sorted(site.fed_by))} would be, from which obs= "
            "computes it. Compute that column before the fit."
        )
    if outlet.inverses:
        codes = Column.of(quantity.key, values).codes(quantity.states) if quantity.states else None
        cells = torch.tensor(np.array([values if codes is None else np.where(codes < 0, np.nan, codes)], float))
        for inverse in outlet.inverses:
            cells = inverse(cells, torch.tensor([entry]))
        values = cells[0].numpy()
    width = math.prod(source.shape[1:])
    return replace(quantity, key=source.name, entry=column if source.shape[1:] else None, width=width), values


def as_given(columns: Mapping[Quantity, np.ndarray], to_append: bool = False) -> dict[str, np.ndarray]:
    """New rows, with gaps for the entries of a vector that are not set.

    A site takes its values by name, unless an argument has that name too, or the rows are to join the training data.
    """
    given: dict[str, np.ndarray] = {}
    for quantity, values in columns.items():
        if (program := quantity.computed_in) and (to_append or quantity.key in program.binding.parameters):
            quantity, values = _as_argument(program, quantity, values)
        if quantity.entry is None:
            given[quantity.key] = values
        else:
            given.setdefault(quantity.key, np.full((len(values), quantity.width), np.nan))[:, quantity.entry] = values
    return given


def on_mesh(grids: Mapping[Quantity, np.ndarray]) -> dict[str, np.ndarray]:
    """A new row for each point of one grid or two, with the first changing fastest."""
    return as_given(
        {quantity: mesh.ravel() for quantity, mesh in zip(grids, np.meshgrid(*grids.values()), strict=True)}
    )
