"""Further rows as a program of their own, apart from those that a fit has learned from."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from platelet.data import Table, read_data
from platelet.errors import DataError, NotApplicableError, listing
from platelet.tracing import Program, isolated
from platelet.tracing.axes.agreement import disagreement
from platelet.tracing.axes.weights import merged
from platelet.tracing.rows.appending import axes_to_extend
from platelet.tracing.rows.forgetting import obstacle_to_batches
from platelet.tracing.rows.given import Given
from platelet.tracing.rows.new_rows import new_rows
from platelet.tracing.rows.steps import as_steps


def weighted_rows(program: Program, rows: Any, weights: Any) -> tuple[Table, Tensor | None]:
    """The rows, less any column of weights, and the weights."""
    table = as_steps(program, read_data(rows))
    if weights is None:
        return table, None
    table, column = table.without_weights(weights)
    values, count = np.atleast_1d(column.numbers()).astype(np.float64), n_rows_in(program, table)
    if values.shape != (count,) or not (values >= 0).all():
        raise DataError(f"There must be one weight, zero or more, for each of the {count} new rows.")
    return table, torch.from_numpy(values)


def n_rows_in(program: Program, table: Table) -> int:
    """Values with no axis of rows are one row."""
    if table.n_rows == 0 or not (table.columns or table.constants):
        return 0
    return max(axes_to_extend(program, Given.of(program, table)).values(), default=1)


def read_batch(program: Program, table: Table, weights: Tensor | None) -> Program:
    """Raises NotApplicableError unless their density is all that the new rows add to the model."""
    if obstacle := obstacle_to_batches(program):
        raise NotApplicableError(obstacle)
    name = program.row_axis
    rows, *others = new_rows(program, table, None, name, "error")
    if groups := [label for part in (rows, *others) for labels in part.members.values() for label in labels]:
        raise NotApplicableError(f"the new rows bring new groups ({listing(groups, 4)})")
    batch = rows.program
    for key in sorted(set(batch.binding.absent) & batch.arguments.keys()):
        raise DataError(f"The new rows lack {key!r}, which the model needs for each row. Add it.")
    if not rows.is_row_wise:
        shared = [site for site in batch.sites if site not in program.withheld and site in program.sites]
        with isolated():
            if site := disagreement(program, batch, shared):
                raise NotApplicableError(f"the new rows change the distribution of {site}")
    return replace(merged(batch, [name]), weights=weights)
