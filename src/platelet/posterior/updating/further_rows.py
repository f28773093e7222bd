"""Read a model on further rows, apart from those that it has learned from."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from platelet.data import Column, Table, read_data
from platelet.engines.likelihood_summary import EARLIER_ROWS
from platelet.errors import DataError, NotApplicableError, listing
from platelet.posterior.memory import Memory
from platelet.posterior.new_rows import new_rows
from platelet.posterior.outline import row_layouts
from platelet.posterior.signature import difference, signature_of
from platelet.tracing import Program


def weighted_rows(program: Program, rows: Any, weights: Any) -> tuple[Table, Tensor | None]:
    """The rows, less any column of weights, and the weights."""
    table = read_data(rows)
    if weights is None:
        return table, None
    table, column = (
        table.without_weights(weights) if isinstance(weights, str) else (table, Column.of("weights", weights))
    )
    values, count = np.atleast_1d(column.numbers()).astype(np.float64), n_rows_in(program, table)
    if values.shape != (count,) or not (values >= 0).all():
        raise DataError(f"There must be one weight, zero or more, for each of the {count} new rows.")
    return table, torch.from_numpy(values)


def n_rows_in(program: Program, table: Table) -> int:
    """Values with no axis of rows are one row."""
    for key, (shape, axes) in row_layouts(program).items():
        if (column := table.find(key)) is not None and len(column.shape) >= len(shape):
            return column.shape[min(axes.values(), default=0)]
    return 0 if table.n_rows == 0 or not (table.columns or table.constants) else 1


def read_batch(program: Program, memory: Memory, table: Table, weights: Tensor | None) -> Program:
    """The model read on the new rows alone."""
    outline = memory.outline
    if outline.obstacle:
        raise NotApplicableError(outline.obstacle)
    rows, *others = new_rows(program, table, None, outline.repeats, "error")
    if groups := [label for part in (rows, *others) for labels in part.members.values() for label in labels]:
        raise NotApplicableError(f"the new rows bring new groups ({listing(groups, 4)})")
    batch = rows.program
    for name in batch.binding.absent:
        if name in batch.arguments:
            raise DataError(f"The new rows lack {name!r}, which the model needs for each row. Add it.")
    shared = program.sites.keys() - {*outline.withheld, EARLIER_ROWS}
    if change := difference(signature_of(program, shared), signature_of(batch, shared)):
        raise NotApplicableError(f"the new rows change the model ({change})")
    return replace(batch, rows=batch.plates[outline.repeats[0]], weights=weights)
