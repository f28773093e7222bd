"""All that a program was read from, but for the model, as plain values that can be saved or added to."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch import Tensor

from platelet.data import Column, SparseColumn, Table
from platelet.data.cells import Pooled, is_instance
from platelet.tracing import Binding, Program, read_bound
from platelet.tracing.binding import Model
from platelet.tracing.observations import read_cells
from platelet.tracing.recording.describing import IMPLIED_PLATE


@dataclass(frozen=True, eq=False)
class Cells:
    """Numbers, in an array or a sparse matrix, or places in `labels` with -1 for gaps."""

    values: Any
    labels: tuple[Any, ...] | None = None
    is_ordered: bool = True  # the labels' order is declared, and not merely sorted

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def is_sparse(self) -> bool:
        return is_instance(self.values, "scipy.sparse", "sparray")

    def column(self, name: str) -> Column:
        if self.is_sparse:
            return SparseColumn.read(name, self.values)
        cells = self.values if self.labels is None else Pooled(self.values, list(self.labels), self.is_ordered)
        return Column.holding(name, cells)


@dataclass(frozen=True)
class Blank:
    """Stands in for an array whose cells are withheld. `fill` is "gaps", "zeros", "ones" or "fractions"."""

    shape: tuple[int, ...]
    dtype: str
    fill: str
    labels: tuple[Any, ...] | None = None

    def column(self, name: str) -> Column:
        if self.labels is not None:
            return Cells(np.full(self.shape, -(self.fill == "gaps"), np.int32), self.labels).column(name)
        if self.fill == "fractions":
            return Column.holding(name, 0.1 + 0.8 * scattered(int(np.prod(self.shape))).reshape(self.shape))
        if self.fill == "gaps":
            return Column.holding(name, np.full(self.shape, np.nan))
        return Column.holding(name, np.full(self.shape, self.fill == "ones", self.dtype))


def scattered(count: int) -> np.ndarray:
    """Numbers in [0, 1) with no simple pattern, which are the same on every machine."""
    return (np.arange(1, count + 1) ** 2 % 1_000_003 * 618_034 % 1_000_003) / 1_000_003


@dataclass(frozen=True, eq=False)
class Inputs:
    arrays: dict[str, Cells | Blank]  # under the model's own names
    constants: dict[str, Any]
    n_rows: int
    is_frame: bool
    index: list[Any] | None
    weights: Tensor | None
    sizes: dict[str, int]
    states: dict[str, tuple[Any, ...]]
    roles: dict[str, str | None]
    summaries: dict[str, Tensor] | None  # those that are fixed, whatever the arrays hold
    unplated: tuple[str, ...]
    unobserved: tuple[str, ...] = ()  # sites whose `obs=` counts only if it comes from an argument

    def read(self, model: Model) -> Program:
        columns = {name: cells.column(name) for name, cells in self.arrays.items()}
        binding = Binding(
            model,
            Table(columns, self.constants, self.is_frame, _as_index(self.index)),
            self.n_rows,
            states=self.states,
            sizes=self.sizes,
            summaries=self.summaries,
            unplated=frozenset(self.unplated),
            forget=frozenset(self.unobserved),
        )
        blanks = {name: a for name, a in self.arrays.items() if isinstance(a, Blank) and name in binding.parameters}
        program = read_bound(replace(binding, like={k: (a.shape, np.dtype(a.dtype)) for k, a in blanks.items()}))
        return replace(
            program,
            sites={name: replace(site, role=self.roles.get(name, site.role)) for name, site in program.sites.items()},
            weights=program.weights if self.weights is None else self.weights,
            summaries={**(self.summaries or {}), **program.summaries},
        )


def _as_index(labels: list[Any] | None) -> Any:
    if labels is None:
        return None
    import pandas as pd

    return pd.Index(labels)


def inputs_of(program: Program, replaced: Mapping[str, Blank] | None = None) -> Inputs:
    """Columns that the model does not use are left out. The `replaced` ones are not even read."""
    binding, index, replaced = program.binding, program.binding.table.index, replaced or {}
    is_counting = index is None or replaced or np.array_equal(index, np.arange(len(index)))
    sites = program.sites.values()
    return Inputs(
        {key: replaced.get(key) or cells_of(program, key, column) for key, column in columns_of(program).items()},
        dict(binding.table.constants),
        binding.n_rows,
        binding.table.is_frame,
        None if is_counting else list(index),
        None if program.is_empty else program.weights,
        dict(binding.sizes),
        {site.name: site.states for site in sites if site.states},
        {site.name: site.role for site in sites},
        None if binding.summaries is None else dict(binding.summaries),
        tuple(s.name for s in sites if s.plates and s.innermost is None and s.plates[0].name == IMPLIED_PLATE),
    )


def columns_of(program: Program) -> dict[str, Column]:
    """The arrays that reach an argument or a site."""
    binding = program.binding
    keys = sorted({key for site in program.sites.values() for key in site.fed_by} - binding.arrays.keys())
    return binding.arrays | {key: column for key in keys if (column := binding.table.find(key)) is not None}


def cells_of(program: Program, key: str, column: Column) -> Cells:
    """The column as the program understands it, so that a file's dialect and spellings need not be kept."""
    if isinstance(column, SparseColumn):
        return Cells(column.matrix)
    is_argument = key in program.binding.parameters and program.binding.column_for(key) is None
    sites = [site for site in program.sites.values() if key in (site.name, *(site.columns or ()))]
    sites = [program.site(key)] if key in program.aliases else [] if is_argument else sites
    if sites and sites[0].states and (column.is_text or not is_argument):
        return Cells(read_cells(sites[0], column, "error"), sites[0].states)
    if column.is_text:
        labels = column.labels()
        return Cells(column.codes(labels), labels, column.declared_states is not None)
    return Cells(column.array() if column.array().dtype == bool else column.numbers())
