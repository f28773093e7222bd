"""The fit after further rows: exactly for closed forms, by reweighting for draws, and otherwise by a refit."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from platelet.data import Table
from platelet.data.partitions import Partitions, is_partitioned
from platelet.density.counts import ranged_counts
from platelet.engines.result import Draws
from platelet.errors import NotApplicableError
from platelet.executors import require_executor
from platelet.posterior.fit import AnyFit
from platelet.posterior.ranges import solved
from platelet.posterior.updating.further_rows import n_rows_in, read_batch, weighted_rows
from platelet.posterior.updating.parts import Reader, require_column_name, with_partitions
from platelet.posterior.updating.reweighting import log_likelihoods, particles_of, reweighted
from platelet.tracing import Program, isolated
from platelet.tracing.axes.agreement import disagreement
from platelet.tracing.axes.weights import spelled_out
from platelet.tracing.checks import NoSuchMemberError
from platelet.tracing.rows.appending import appended, with_branches_in
from platelet.tracing.rows.branching import may_branch
from platelet.tracing.rows.forgetting import obstacle_to_batches
from platelet.tracing.rows.given import Given
from platelet.tracing.rows.later_turns import require_same_next_turns


def update(posterior: AnyFit, rows: Any, weights: Any = None, executor: Any = None) -> AnyFit:
    require_executor(executor)
    if is_partitioned(rows):
        try:
            return add_exactly(posterior, Partitions.of(rows, executor), require_column_name(weights))
        except NotApplicableError as why:
            raise NotApplicableError(
                f"Rows in partitions can be added only to a closed form, but {str(why).rstrip('.')}. Fit all again."
            ) from None
    table, frequencies = weighted_rows(posterior.program, rows, weights)
    if not (count := n_rows_in(posterior.program, table)):
        return posterior
    with isolated():
        require_same_next_turns(posterior.program, posterior.program.row_axis, count)
    updated = _with_rows(posterior, table, frequencies, executor)
    return replace(updated, result=updated.result.noting(table.merges)) if table.merges else updated


def _with_rows(posterior: AnyFit, table: Table, frequencies: Tensor | None, executor: Any) -> AnyFit:
    whole = None
    try:
        if posterior.program.is_empty:
            raise NotApplicableError("there were no rows before")
        if counts := ranged_counts(posterior.program):
            raise NotApplicableError(f"the range of {counts[0]} may need to grow")
        if not isinstance(posterior.result.belief, Draws):
            return add_exactly(posterior, table, frequencies)
        whole = appended(posterior.program, table, frequencies) if posterior.has_rows else None
        return _reweigh(posterior, table, frequencies, whole)
    except (NotApplicableError, NoSuchMemberError) as why:
        if isinstance(why, NoSuchMemberError) and not posterior.has_rows:
            raise
        posterior.require_rows(f"Since {str(why).rstrip('.')}, this update")
        return refit(posterior, whole or appended(posterior.program, table, frequencies), str(why), executor)


def add_exactly(posterior: AnyFit, table: Table | Partitions | None, weights: Any, discount: float = 1.0) -> AnyFit:
    """Weigh the earlier rows by `discount`, and add any new ones. The result holds statistics in place of rows."""
    if posterior.method != "exact":
        raise NotApplicableError("the fit has no closed form")
    program = posterior.program
    if isinstance(table, Table) and may_branch(program):
        with isolated():
            program = with_branches_in(program, program.row_axis, n_rows_in(program, table), Given.of(program, table))
    if posterior.has_rows and (obstacle := program.axes[program.row_axis].obstacle or obstacle_to_batches(program)):
        raise NotApplicableError(obstacle)
    posterior = posterior.without_rows()
    memory, program, options = posterior.memory, posterior.program, posterior.options
    if memory is None or memory.likelihood is None or not memory.is_closed:
        raise NotApplicableError("no statistics of a fixed size sum up its rows")
    likelihood, n_rows, rows = (
        memory.likelihood.scaled(discount),
        memory.n_rows if discount else 0,
        program.withheld,
    )
    if obstacle := obstacle_to_batches(program):
        raise NotApplicableError(obstacle)
    with isolated(options.seed):
        if isinstance(table, Partitions):
            reader = Reader(program, weights, options.device, 4 * len(table.frame.columns))
            likelihood, count = with_partitions(likelihood, table, reader)
            n_rows += count
        elif table is not None:
            batch = read_batch(program, table, weights)
            likelihood, n_rows = likelihood.plus(batch, rows), n_rows + batch.n_rows
        program = likelihood.attached(program)
        result = likelihood.solve(program, rows, options)
    return replace(
        posterior, program=program, result=result, memory=replace(memory, likelihood=likelihood, n_rows=n_rows)
    )


def _reweigh(posterior: AnyFit, table: Table, weights: Tensor | None, whole: Program | None) -> AnyFit:
    program, memory, old = posterior.program, posterior.memory, posterior.particles or particles_of(posterior.result)
    count = len(old.log_weights)
    with isolated(posterior.options.seed):
        if memory is not None:
            batch = read_batch(program, table, weights)
            gain = log_likelihoods(batch, old.samples, count, batch.sites.keys() - set(program.withheld))
            memory = replace(memory, n_rows=memory.n_rows + batch.n_rows)
        else:
            assert whole is not None
            _require_same_members(program, whole)
            # A ratio of whole densities is right even where rows depend on earlier ones, as in a time series.
            after, before = (log_likelihoods(each, old.samples, count, ()) for each in (whole, program))
            gain, program = torch.where(before > -torch.inf, after - before, -torch.inf), whole
        result, particles = reweighted(posterior.result, old, gain)
    return replace(posterior, program=program, result=result, memory=memory, particles=particles)


def _require_same_members(program: Program, whole: Program) -> None:
    """Draws say nothing of what their priors ruled out, such as a change point among the new rows."""
    priors = [name for name, site in program.sites.items() if site.is_latent and not site.repeats]
    if site := disagreement(program, whole, priors):
        raise NotApplicableError(f"the new rows change the prior of {site}")
    for name in program.groups:
        if program.binding.labels_of(name) != whole.binding.labels_of(name):
            raise NotApplicableError(f"the new rows bring new groups in {name!r}")


def refit(posterior: AnyFit, program: Program, why: str, executor: Any = None) -> AnyFit:
    """By the same engine, unless that was the exact one, which the new rows may rule out."""
    with isolated():
        program = spelled_out(program) if posterior.estimate == "bayes" and program.weights is not None else program
    shapes = {name: site.shape for name, site in program.sites.items()}
    init = {k: v for k, v in (posterior.options.init or {}).items() if shapes.get(k) == posterior.program.site(k).shape}
    options = replace(posterior.options, init=init or None, executor=executor)
    with isolated(options.seed, program.cells):
        program, choice, result = solved(program, options, "auto" if posterior.method == "exact" else posterior.method)
    result = replace(result, diagnostics=result.diagnostics | {"refitted": why})
    return type(posterior)(program, options, choice.method, choice.plan.reason, result)
