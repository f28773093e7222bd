"""Read a model and its data into a Program."""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from platelet.collector import collector_paused
from platelet.data import Column, SparseColumn, read_data
from platelet.errors import DataError
from platelet.tracing import checks
from platelet.tracing.binding import Binding, Model
from platelet.tracing.isolation import isolated
from platelet.tracing.loops import rolled
from platelet.tracing.program import Program
from platelet.tracing.recording.recorder import NeedsValuesError
from platelet.tracing.recording.runs import Reading
from platelet.tracing.roles import assign_roles, find_groups, find_rows

LONG = 4096  # from this many rows on, tracing computes shapes and no values


def read_program(
    model: Model, data: Any = None, *, weights: Any = None, n: int | None = None, targets: Collection[str] = ()
) -> Program:
    """`n` is the number of rows where the data has none. `targets` are sites that will be predicted."""
    table = read_data(_for_sole_argument(model, data))
    if isinstance(weights, str):
        table, weights = table.without_weights(weights)
    program = read_bound(Binding(model, table, n), targets)
    return program if weights is None else _weighted(program, Column.of("weights", weights))


def _for_sole_argument(model: Model, data: Any) -> Any:
    """A bare array has no names, so it goes to the model's argument if there is just one."""
    if isinstance(data, np.ndarray | Tensor):
        names = [name for name in Binding(model, read_data(None)).parameters if name != "n"]
        return {names[0]: data} if len(names) == 1 and not hasattr(model, "features") else data
    return data


def read_bound(binding: Binding, targets: Collection[str] = ()) -> Program:
    with isolated(), collector_paused():
        try:
            program = Reading(binding, binding.n_rows if _is_long(binding) else None).program()
        except NeedsValuesError:
            program = Reading(binding, None).program()
        claims = Counter(column.name for name in program.sites if (column := binding.column_for(name)))
        if contested := {name for name, count in claims.items() if count > 1} - binding.reserved:
            return read_bound(replace(binding, reserved=binding.reserved | contested), targets)
        program = rolled(program, keep=targets)
        rows = find_rows(program)
        is_empty = rows is not None and binding.n_rows == 0 and rows.size == 1
        program = replace(program, rows=rows, weights=torch.zeros(1) if is_empty else None)
        program = replace(program, sites=assign_roles(program, targets), groups=find_groups(program))
        checks.check_values(program)
        return program


def _is_long(binding: Binding) -> bool:
    """A sparse matrix is long sooner, since its rows are wide and it was never meant to be dense."""
    sparse = [math.prod(column.shape) for column in binding.table.columns.values() if isinstance(column, SparseColumn)]
    return binding.n_rows >= LONG or (binding.n_rows > 64 and sum(sparse) > 2**20)


def first_rows(program: Program, count: int, targets: Collection[str] = ()) -> Program:
    """The same model on its first rows alone. Its groups and states stay as they are."""
    binding, rows = program.binding, program.rows
    assert rows is not None
    table = binding.table.take(slice(count), rows.size)
    constants = {k: max(count, 1) if type(v) is int and v == rows.size else v for k, v in table.constants.items()}
    sizes = {name: plate.size for name, plate in program.plates.items()} | {rows.name: max(count, 1)}
    states = {site.name: site.states for site in program.sites.values() if site.states}
    part = read_bound(
        replace(binding, table=replace(table, constants=constants), rows=count, sizes=sizes, states=states), targets
    )
    return part if program.weights is None or not count else replace(part, weights=program.weights[:count])


def _weighted(program: Program, column: Column) -> Program:
    if program.rows is None or column.shape != (program.n_rows,):
        rows = (
            f"plate {program.rows.name!r} has {program.n_rows} rows"
            if program.rows
            else "the model has no plate of rows"
        )
        raise DataError(f"There must be one weight for each row, but they have shape {column.shape} and {rows}.")
    weights = column.numbers().astype(np.float64)
    for place in np.flatnonzero(~(weights >= 0))[:1]:
        raise DataError(f"A weight is a frequency, zero or more, but {column.where(place)} is {weights[place]}.")
    return replace(program, weights=torch.from_numpy(weights)) if program.n_rows else program
