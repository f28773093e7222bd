"""A weight of 3 is the row three times: in every plate over the rows, and in the summaries that the model takes."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from platelet.data import Column
from platelet.errors import DataError, NotApplicableError
from platelet.ir.graph import Node, constant, substitute
from platelet.tracing.axes.columns import with_members
from platelet.tracing.axes.independence import stands_alone, uses_count
from platelet.tracing.axes.proofs import relations_in, sites_along
from platelet.tracing.axes.rebinding import bound, with_supports
from platelet.tracing.axes.summaries import by_fingerprint, summaries, summary_nodes
from platelet.tracing.binding import Binding
from platelet.tracing.program import Program

MOST_COPIES = 5_000_000
_EXTREMES = ("max", "min", "amax", "amin")


def table_axes(program: Program) -> list[str]:
    """The axis of the rows, and the others that are as long and run down the columns of the same table."""
    assert program.rows is not None
    first = program.row_axis
    groups = {name for axes in program.groups.values() for name in axes}
    return [first] + [
        name
        for name, axis in program.axes.items()
        if name != first and name not in groups and axis.size == program.axes[first].size
        if any(site.is_evidence and program.rows not in site.plates for site in sites_along(program, axis))
        if 0 in axis.keys.values()
    ]


def merged(program: Program, names: list[str]) -> Program:
    """The plates over these axes as one, the plate of rows."""
    rows, axes = program.rows, [program.axes[name] for name in names]
    repeats = tuple(plate for axis in axes for plate in axis.repeats)
    plates = [plate for name, plate in program.plates.items() if name in repeats]
    if len(plates) < 2 or rows is None:
        return program
    if any((plate.size, plate.dim) != (rows.size, rows.dim) for plate in plates):
        raise NotApplicableError(f"the plates over the rows differ in size or dim. Put their sites in {rows.name!r}")
    sites = {
        name: site.but(plates=tuple(rows if plate in plates else plate for plate in site.plates))
        for name, site in program.sites.items()
    }
    if any(site.plates.count(rows) > 1 for site in sites.values()):
        raise NotApplicableError("a site has a cell for each pair of rows")
    whole = replace(
        axes[0],
        repeats=repeats,
        is_symbolic=axes[0].is_symbolic and len(axes) == 1,  # the others' sizes do not follow the first's
        keys={key: dim for axis in axes for key, dim in axis.keys.items()},
        derived={site: dim for axis in axes for site, dim in axis.derived.items()},
        obstacle=next((axis.obstacle for axis in axes if axis.obstacle), None),
        loose=tuple(site for axis in axes for site in axis.loose if rows not in sites[site].plates),
    )
    others = {name: axis for name, axis in program.axes.items() if name not in names}
    return replace(program, sites=sites, axes=others | {names[0]: whole})


def as_one_plate(program: Program) -> Program:
    """With one plate for all that runs down the table's rows."""
    return program if program.rows is None else merged(program, table_axes(program))


def weighted(program: Program, column: Column, read: Callable[[Binding], Program]) -> Program:
    if program.rows is None:
        raise DataError("There must be one weight for each row, but the model has no plate of rows.")
    name = program.row_axis
    count = 0 if program.is_empty else program.axes[name].size
    if column.shape != (count,):
        raise DataError(
            f"There must be one weight for each row, but they have shape {column.shape} and plate "
            f"{program.rows.name!r} has {program.n_rows} rows."
        )
    weights = column.numbers().astype(np.float64)
    for place in np.flatnonzero(~(weights >= 0))[:1]:
        raise DataError(f"A weight is a frequency, zero or more, but {column.where(place)} is {weights[place]}.")
    if not count:
        return program
    try:
        return replace(_counting(as_one_plate(program), name, weights, read), weights=torch.from_numpy(weights))
    except NotApplicableError as why:
        raise NotApplicableError(
            f"The rows cannot be weighted, since {why}. Repeat the rows instead, or compute that before the fit and "
            "pass it as a column."
        ) from None


def _counting(program: Program, name: str, weights: np.ndarray, read: Callable[[Binding], Program]) -> Program:
    """With its summaries taken over the repeated rows."""
    axis = program.axes[name]
    if axis.loose:
        raise NotApplicableError(f"{program.sites[axis.loose[0]]} depends on all the rows at once")
    if axis.obstacle and not stands_alone(program, name):
        raise NotApplicableError(axis.obstacle)
    is_in_python = not axis.obstacle and (program.reads_rows or uses_count(program, name, round(weights.sum())))
    nodes = summary_nodes(program, [name])
    if not (nodes or is_in_python) or (weights == 1).all():
        return program
    if (weights % 1).any() or not 2 <= weights.sum() <= MOST_COPIES:
        if is_in_python:
            raise NotApplicableError("the model counts its rows, or sums them up outside PyTorch")
        return as_one_plate(
            read(replace(program.binding, summaries=_weighted_summaries(program, nodes, name, weights)))
        )
    copies = with_members(program, axis, np.repeat(np.arange(axis.size), weights.astype(int)))
    copies = replace(copies, sizes={**copies.sizes, **dict.fromkeys(axis.repeats, int(weights.sum()))})
    repeated = as_one_plate(read(copies))
    kept = summaries(repeated, [name])
    if axis.obstacle:
        return as_one_plate(read(replace(program.binding, summaries=kept)))
    return bound(repeated, {name: axis.size}, replace(program.binding, summaries=kept))


def _weighted_summaries(program: Program, nodes: list[Node], name: str, weights: np.ndarray) -> dict[str, Tensor]:
    related, values = relations_in(program), dict[Node, Tensor]()
    for node in nodes:
        (source,) = substitute(node.inputs[:1], {earlier: constant(value) for earlier, value in values.items()})
        axes = [axis for axis, own in related[node.inputs[0]].names.items() if own == name]
        is_plain = (
            len(axes) == 1 and len(source.shape) - len(node.shape) <= 1 and not node.kwargs.keys() - {"dim", "keepdim"}
        )
        if node.op in _EXTREMES and weights.all():
            continue
        if node.op not in ("sum", "mean", "var", "std") or not is_plain or any(type(a) is bool for a in node.args):
            raise NotApplicableError(f"the model takes {node.op}() of the rows, which has no meaning for such weights")
        cells = program.fixed(source).double().movedim(axes[0], -1)
        values[node] = _moment(node.op, cells, torch.from_numpy(weights)).reshape(node.shape)
    return by_fingerprint(program, values)


def _moment(op: str, cells: Tensor, weights: Tensor) -> Tensor:
    total = cells @ weights
    if op in ("sum", "mean"):
        return total if op == "sum" else total / weights.sum()
    if weights.sum() <= 1:
        raise NotApplicableError(f"the model takes {op}() of the rows, and the weights add up to one row or less")
    variance = (cells - (total / weights.sum())[..., None]).square() @ weights / (weights.sum() - 1)
    return variance if op == "var" else variance.sqrt()


def spelled_out(program: Program) -> Program:
    """With each row as often as it occurs, if rows have continuous latents: every copy then has its own."""
    weights, name = program.frequencies, program.row_axis
    axis = program.axes[name]
    has_own = any(site.is_latent and not site.is_discrete and site.data is None for site in sites_along(program, axis))
    if (
        program.weights is None
        or not has_own
        or axis.obstacle
        or (weights % 1).any()
        or not 0 < weights.sum() <= MOST_COPIES
    ):
        return program
    copies = with_members(program, axis, np.repeat(np.arange(axis.size), weights.astype(int)))
    repeated = bound(program, {name: int(weights.sum())}, replace(copies, summaries=summaries(program, [name])))
    return with_supports(repeated, repeated.sites)
