"""A program with further rows after its own."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from platelet.data import Column, Table
from platelet.errors import DataError, NotApplicableError, PlateletError, listing
from platelet.ir.graph import ancestors
from platelet.tracing.axes.columns import (
    Cells,
    carried_over,
    cells_of,
    columns_of,
    joined,
    like_at,
    n_rows_at,
    resized_constants,
    shape_of,
    with_members,
)
from platelet.tracing.axes.labels import in_order, sharing_labels
from platelet.tracing.axes.members import of_new_members, size_for
from platelet.tracing.axes.proofs import sites_along
from platelet.tracing.axes.rebinding import GroupResizer, bound, extended
from platelet.tracing.axes.summaries import is_pick, summaries, summary_nodes
from platelet.tracing.axes.weights import as_one_plate, merged, table_axes
from platelet.tracing.binding import Binding
from platelet.tracing.isolation import isolated
from platelet.tracing.program import Program
from platelet.tracing.rows.branching import may_branch, with_any_branches, with_branches_for
from platelet.tracing.rows.given import Given, is_same_column
from platelet.tracing.rows.later_turns import require_same_next_turns
from platelet.tracing.rows.rereading import require_same_meaning, reread_grown
from platelet.tracing.rows.validation import validated


def data_axes(program: Program) -> list[str]:
    """The axes that rows can be added along, that of the rows first."""
    groups = {name for axes in program.groups.values() for name in axes}
    rows = [program.row_axis] if program.rows else []
    others = [
        name
        for name, axis in program.axes.items()
        if name not in groups and (axis.loose or any(site.is_evidence for site in sites_along(program, axis)))
    ]
    return list(dict.fromkeys(rows + others))


def axes_to_extend(program: Program, given: Given) -> dict[str, int]:
    """Each with its number of new members. A matrix grows down its first axis, unless only another differs."""
    found: dict[str, int] = {}
    taken: set[str] = set()
    for name in data_axes(program):
        keys = {key: dim for key, dim in program.axes[name].keys.items() if key in given.columns}
        if (
            keys
            and taken.isdisjoint(keys)
            and all(_fits(program, given.columns[key], dim) for key, dim in keys.items())
        ):
            found[name] = given.sizes(program, [name]).get(name, 1)
            taken |= keys.keys()
    if not found and given.columns:
        for name in data_axes(program):
            for key in sorted(program.axes[name].keys.keys() & given.columns.keys()):
                old = shape_of(program, key)
                raise DataError(
                    f"The new rows' {key!r} has shape {given.columns[key].shape}, unlike the earlier {old}."
                )
    return found


def _fits(program: Program, column: Column, dim: int) -> bool:
    old = shape_of(program, column.name)
    others = old[:dim] + old[dim + 1 :]
    return column.shape[:dim] + column.shape[dim + 1 :] == others or column.shape in (others, ())


def appended(program: Program, table: Table, weights: Tensor | None) -> Program:
    """For one fit to all the rows. Summaries such as `x.mean()` stay as they were, and new groups join their plates."""
    given = Given.of(program, table)
    sizes = axes_to_extend(program, given)
    if not sizes:
        keys = [key for name in data_axes(program) for key in program.axes[name].keys if key in columns_of(program)]
        if not keys and program.rows is None:
            raise NotApplicableError("The model has no plate of rows to add to. Fit all the data at once.")
        raise DataError(f"The new rows have none of the keys that vary by row: {listing(keys)}.")
    with isolated():
        if weights is not None and program.rows is not None:
            names = table_axes(program)
            if not sizes.keys() <= set(names) or len(set(sizes.values())) > 1:
                raise DataError("Weights need all the new rows to be in the model's one plate of rows.")
            program, sizes = merged(program, names), {names[0]: max(sizes.values())}
        elif _are_read_together(program, sizes):
            program, sizes = merged(program, table_axes(program)), {program.row_axis: max(sizes.values())}
        for name, count in sizes.items():
            program = with_rows(program, name, count, given, given.changes(program, sizes), weights)
    return program


def _are_read_together(program: Program, sizes: Mapping[str, int]) -> bool:
    """A model that must be run again may need all of one table's columns to be as long as one another."""
    if program.rows is None or len(sizes) < 2 or len(set(sizes.values())) > 1 or set(table_axes(program)) != set(sizes):
        return False
    return any(program.axes[name].obstacle and not program.axes[name].is_symbolic for name in sizes)


def with_rows(
    program: Program, name: str, count: int, given: Given, changes: dict[str, Any], weights: Tensor | None
) -> Program:
    new = given.spread(program, {name: count})
    _check_keys(program, name, new)
    program = with_any_branches(with_branches_in(program, name, count, given))
    axis, before = program.axes[name], 0 if program.is_empty else program.axes[name].size
    binding = binding_after(program, name, count, new, _by_row(program, changes, before, count))
    binding = replace(binding, labels={**binding.labels, **_group_labels(program, given)}, is_training=True)
    is_loose = any(not program.sites[site].is_normal_vector for site in axis.loose)
    is_first = program.is_empty and (program.binding.model is not None or bool(summary_nodes(program, [name])))
    if changes or is_loose or is_first or program.opacity or (axis.obstacle and not axis.is_symbolic):
        whole = _read_with_rows(program, name, binding, before + count)
    else:
        require_same_next_turns(program, name, count)
        try:
            whole = _bound_with_rows(program, name, binding, count, given)
        except (DataError, NotApplicableError) as why:  # the model may size some table by the data
            try:
                whole = _read_with_rows(program, name, binding, before + count)
            except PlateletError:
                raise why from None
    if program.rows is None or program.rows.name not in axis.repeats or (weights is None and program.weights is None):
        return whole
    earlier = torch.from_numpy(program.frequencies)[:before] if before else torch.zeros(0)
    both = torch.cat([earlier, torch.ones(count) if weights is None else weights])
    return replace(whole, weights=None if (both == 1).all() else both)


def with_branches_in(program: Program, name: str, count: int, given: Given) -> Program:
    if not may_branch(program):
        return program
    binding = binding_after(program, name, count, given.spread(program, {name: count}))
    return with_branches_for(program, name, binding, program.axes[name].size + count)


def _bound_with_rows(program: Program, name: str, binding: Binding, count: int, given: Given) -> Program:
    axis = program.axes[name]
    if not axis.is_symbolic:
        size = count if program.is_empty else axis.size + count
        return validated(_with_groups(bound(program, {name: size}, binding), given), program)
    whole = validated(_with_groups(extended(program, name, count, binding), given), program)
    require_same_meaning(program, whole, name)
    return whole


def binding_after(
    program: Program, name: str, count: int, new: Mapping[str, Column], widened: Mapping[str, Column] = {}
) -> Binding:
    """The training data with these columns after it. Whatever one of the two lacks is gaps there."""
    axis, columns = program.axes[name], columns_of(program)
    before = 0 if program.is_empty else axis.size
    old = _by_key(program, {key: column for key, column in columns.items() if key in axis.keys and before})
    fresh = _by_key(program, new)
    columns = {key: column for key, column in columns.items() if key not in axis.keys} | dict(widened)
    for key in old | fresh:
        dim = axis.keys[key]
        length = old[key].shape[dim] if key in old else before
        columns[key] = joined(key, [old.get(key), fresh.get(key)], [length, count], dim).column(key)
    constants = {k: v for k, v in resized_constants(program, axis, before + count).items() if k not in widened}
    binding = carried_over(
        program,
        columns,
        constants=constants,
        rows=n_rows_at(program, axis, before + count),
        like=like_at(program, {name: before + count}),
        summaries={} if program.is_empty else summaries(program, [name]),
    )
    return replace(binding, labels={k: v for k, v in binding.labels.items() if k not in sequence_keys(program)})


def sequence_keys(program: Program) -> set[str]:
    """Sequence numbers only tell rows apart, so new ones are welcome, and without any there is one sequence."""
    sites = program.sites.values()
    keys = {key for site in sites if site.spec and site.is_chain for key in site.spec.argument("sequence").arguments}
    return keys - {key for site in sites if keys and not site.is_chain for key in site.arguments}


def _by_key(program: Program, columns: Mapping[str, Column]) -> dict[str, Cells]:
    """A matrix for a site that declares columns counts as those columns."""
    found: dict[str, Column] = {}
    for key, column in columns.items():
        names = program.sites[key].columns if key in program.sites and key not in program.binding.parameters else None
        if names and column.shape[1:] == (len(names),):
            found |= {part.name: part for part in column.split(names)}
        else:
            found[key] = column
    return {key: cells_of(program, key, column) for key, column in found.items()}


def _by_row(program: Program, changes: dict[str, Any], before: int, count: int) -> dict[str, Column]:
    """A batch's own value of a scalar applies to that batch alone, so the scalar becomes a column."""
    widened = {}
    for key, value in changes.items():
        old = program.binding.constants.get(key, program.binding.parameters[key].default)
        new = value.numbers() if isinstance(value, Column) else value
        if old is None and isinstance(value, Column) and key not in program.binding.arrays:
            old = np.full(new.shape[1:], np.nan)
        elif key in program.binding.arrays or not isinstance(old, int | float) or np.ndim(new) > 1:
            raise DataError(f"The new rows change {key!r}, which applies to all rows. Give it a value for each row.")
        parts = [np.broadcast_to(part, (size, *np.shape(old))) for part, size in ((old, before), (new, count))]
        widened[key] = Column.of(key, np.concatenate(parts))
    return widened


def _check_keys(program: Program, name: str, new: Mapping[str, Column]) -> None:
    old = columns_of(program).keys() & program.axes[name].keys
    for key in sorted(new.keys() - old):  # data that reached a site by two routes would be read by only one of them
        site = program.sites.get(key)
        if site is not None and (earlier := (site.fed_by - set(site.columns or ())) & old):
            raise DataError(f"The earlier rows gave {key!r} as {listing(sorted(earlier))}. Use the same key.")
    for site in sites_along(program, program.axes[name]):
        if site.data is not None and not site.fed_by and site.observed is not None and site.observed.origin is None:
            raise DataError(f"The model closes over the data of {site}, so it can take no more. Make it an argument.")


def _group_labels(program: Program, given: Given) -> dict[str, tuple[Any, ...]]:
    """New labels take their places among the old, as in one fit, unless something else relies on the order."""
    found = {}
    for key, labels in given.labels(program).items():
        labels = tuple(label for label in labels if not (isinstance(label, tuple) and label[0] == "spare"))
        partners = next(names for names in sharing_labels(program) if key in names)
        axes = [program.axes[axis] for name in partners for axis in program.groups.get(name, ())]
        is_declared = any(
            program.binding.arrays[name].declared_states for name in partners if name in program.binding.arrays
        )
        is_described = any(axis.keys.keys() & columns_of(program).keys() for axis in axes)
        is_plain = not any(axis.is_symbolic or axis.obstacle for axis in program.axes.values())
        found[key] = (
            in_order(program.binding, key, labels) if is_plain and not (is_declared or is_described) else labels
        )
    return found


def _with_groups(program: Program, given: Given) -> Program:
    """With each axis of groups as long as the codes that index it need."""
    for name in {axis for axes in program.groups.values() for axis in axes}:
        axis, size = program.axes[name], size_for(program, name)
        own = {key: column for key, column in given.columns.items() if key in axis.keys}
        old = columns_of(program)
        own = {
            key: column
            for key, column in own.items()
            if key not in old or not is_same_column(program, column, old[key])
        }
        if size > axis.size:
            new = {key: of_new_members(axis, column, size - axis.size) for key, column in own.items()}
            binding = binding_after(program, name, size - axis.size, new)
            program = bound(
                program, {name: size}, replace(binding, summaries=program.binding.summaries), resizer=GroupResizer
            )
        elif own:
            raise DataError(
                f"The new rows change {listing(own)}, which describes the old groups. Fit all the rows again."
            )
    return program


def _read_with_rows(program: Program, name: str, binding: Binding, size: int) -> Program:
    axis = program.axes[name]
    nodes = summary_nodes(program, [name])
    loose = [site for site in map(program.sites.__getitem__, axis.loose) if not site.is_normal_vector]
    totals = {node for node in nodes if not is_pick(node)}
    scored = {site: site.nodes if site.kind == "factor" else site.every_node[len(site.nodes) :] for site in loose}
    if behind := [site for site, own in scored.items() if not totals.isdisjoint(ancestors(own))]:
        raise NotApplicableError(
            f"Rows cannot be added, since {behind[0]} sums them up outside their plate. Put it in the plate, with a "
            "term for each row, or fit all the rows at once."
        )
    sizes = {
        plate: max(program.axes[own].size, len(binding.labels.get(key, ())))
        for key, axes in program.groups.items()
        for own in axes
        for plate in program.axes[own].repeats
        if key in binding.labels and own != name
    }
    whole = reread_grown(program, name, replace(binding, sizes=sizes, like={}), size)
    if not program.is_empty:
        require_same_meaning(program, whole, name)
    return whole


def last_rows(program: Program, weights: Tensor) -> Program:
    """As many of the last rows as there are weights, with those weights."""
    name = program.row_axis
    program = as_one_plate(program)
    axis, dropped = program.axes[name], program.n_rows - len(weights)
    if axis.obstacle or axis.loose:  # the others stay, uncounted, since the last rows need them or their number
        return replace(program, weights=torch.cat([torch.zeros(dropped, dtype=weights.dtype), weights]))
    with isolated():
        binding = with_members(program, axis, np.arange(dropped, axis.size))
        last = bound(program, {name: len(weights)}, replace(binding, summaries=summaries(program, [name])))
        return replace(validated(last, program), weights=None if (weights == 1).all() else weights)
