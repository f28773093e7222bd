"""The fit after further rows: exactly for closed forms, by reweighting for draws, and otherwise by a refit."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from platelet.data import Column, Table, read_data
from platelet.engines.planner import choose
from platelet.engines.problem import Problem
from platelet.errors import DataError, NotApplicableError, did_you_mean, listing
from platelet.posterior.appending import appended
from platelet.posterior.ledger import EARLIER_ROWS
from platelet.posterior.memory import Memory
from platelet.posterior.new_rows import new_rows
from platelet.posterior.outline import row_layouts
from platelet.posterior.posterior import Posterior
from platelet.posterior.reweighting import log_likelihoods, particles_of, reweighted
from platelet.posterior.signature import difference, signature_of
from platelet.program import Program, isolated


def update(posterior: Posterior, rows: Any, weights: Any = None) -> Posterior:
    table, frequencies = weighted_rows(posterior.program, rows, weights)
    if not n_rows_in(posterior.program, table):
        return posterior
    whole = None
    try:
        if posterior.program.is_empty:
            raise NotApplicableError("there were no rows before")
        if posterior.result.belief.kind != "draws":
            return add_exactly(posterior, table, frequencies)
        whole = appended(posterior.program, table, frequencies) if posterior.has_rows else None
        return _reweigh(posterior, table, frequencies, whole)
    except NotApplicableError as why:
        posterior.require_rows(f"Since {str(why).rstrip('.')}, this update")
        return refit(posterior, whole or appended(posterior.program, table, frequencies), str(why))


def weighted_rows(program: Program, rows: Any, weights: Any) -> tuple[Table, Tensor | None]:
    """The rows, less any column of weights, and the weights."""
    table = read_data(rows)
    if weights is None:
        return table, None
    column = table.find(weights) if isinstance(weights, str) else Column.of("weights", weights)
    if column is None:
        raise DataError(f"There is no column {weights!r} to take weights from.{did_you_mean(weights, table.columns)}")
    table = replace(table, columns={name: other for name, other in table.columns.items() if other is not column})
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


def add_exactly(posterior: Posterior, table: Table | None, weights: Tensor | None, discount: float = 1.0) -> Posterior:
    """Weigh the earlier rows by `discount`, and add any new ones. The result holds statistics in place of rows."""
    if posterior.method != "exact":
        raise NotApplicableError("the fit has no closed form")
    posterior = posterior.without_rows()
    memory, program, options = posterior.memory, posterior.program, posterior.options
    if memory is None or memory.ledger is None or not memory.is_closed:
        raise NotApplicableError("no statistics of a fixed size sum up its rows")
    ledger, n_rows, rows = memory.ledger.scaled(discount), memory.n_rows if discount else 0, memory.outline.withheld
    if memory.outline.obstacle:
        raise NotApplicableError(memory.outline.obstacle)
    with isolated(options.seed):
        if table is not None:
            batch = read_batch(program, memory, table, weights)
            ledger, n_rows = ledger.plus(batch, rows), n_rows + batch.n_rows
        program = ledger.attached(program)
        result = ledger.solve(program, rows, options)
    return replace(posterior, program=program, result=result, memory=replace(memory, ledger=ledger, n_rows=n_rows))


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


def _reweigh(posterior: Posterior, table: Table, weights: Tensor | None, whole: Program | None) -> Posterior:
    program, memory, old = posterior.program, posterior.memory, posterior.particles or particles_of(posterior.result)
    count = len(old.log_weights)
    with isolated(posterior.options.seed):
        if memory is not None:
            batch = read_batch(program, memory, table, weights)
            gain = log_likelihoods(batch, old.worlds, count, batch.sites.keys() - set(memory.outline.withheld))
            memory = replace(memory, n_rows=memory.n_rows + batch.n_rows)
        else:
            assert whole is not None
            _require_same_members(program, whole)
            # A ratio of whole densities is right even where rows depend on earlier ones, as in a time series.
            after, before = (log_likelihoods(each, old.worlds, count, ()) for each in (whole, program))
            gain, program = torch.where(before > -torch.inf, after - before, -torch.inf), whole
        result, particles = reweighted(posterior.result, old, gain)
    return replace(posterior, program=program, result=result, memory=memory, particles=particles)


def _require_same_members(program: Program, whole: Program) -> None:
    for name in program.arguments.keys() & program.groups.keys():
        if program.binding.labels_of(name) != whole.binding.labels_of(name):
            raise NotApplicableError(f"the new rows bring new groups in {name!r}")


def refit(posterior: Posterior, program: Program, why: str) -> Posterior:
    """By the same engine, unless that was the exact one, which the new rows may rule out."""
    shapes = {name: site.shape for name, site in program.sites.items()}
    init = {k: v for k, v in (posterior.options.init or {}).items() if shapes.get(k) == posterior.program.site(k).shape}
    options = replace(posterior.options, init=init or None)
    with isolated(options.seed):
        choice = choose(Problem(program, options), "auto" if posterior.method == "exact" else posterior.method)
        result = choice.plan.run()
    result = replace(result, diagnostics=result.diagnostics | {"refitted": why})
    return Posterior(program, options, choice.method, choice.plan.reason, result)
