"""Run the model again, for what its graph cannot say. Its summaries keep their training values."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from platelet.data import Column
from platelet.errors import DataError, ModelError, NotApplicableError, PlateletError, listing
from platelet.tracing.axes.agreement import disagreement
from platelet.tracing.axes.columns import carried_over, columns_of, like_at, resized_constants
from platelet.tracing.axes.growth import ways_to_read
from platelet.tracing.axes.independence import moved_by_others
from platelet.tracing.axes.proofs import sites_along
from platelet.tracing.axes.summaries import summaries, used_whole
from platelet.tracing.binding import Binding
from platelet.tracing.program import Program
from platelet.tracing.reader import read_bound


def require_model(program: Program, why: str) -> None:
    if program.binding.model is None:
        raise NotApplicableError(f"This needs the model's code, since {why}. Load the fit with load(path, model).")


def reread(program: Program, name: str, binding: Binding, size: int) -> Program:
    """With this axis at another size."""
    axis = program.axes[name]
    require_model(program, axis.obstacle or "its arguments have changed")
    plates = [plate for plate in program.plates.values() if plate.name in axis.repeats]
    failures: list[PlateletError] = []
    for attempt in ways_to_read(program, axis, binding, size):
        try:
            found = read_bound(attempt)
        except (ModelError, DataError) as error:
            failures.append(error)
            continue
        is_told = not attempt.sizes.keys().isdisjoint(axis.repeats)
        if size == axis.size or is_told or set(plates).isdisjoint(found.plates.values()):
            _require_same_loops(program, found, axis.repeats)
            return with_roles_of(program, found)
    if isinstance(failures[-1], DataError):
        raise failures[-1]
    raise ModelError(
        "The model cannot be run on the new rows. Whatever varies by row must come in through its arguments, not "
        f"from outside the function. {failures[-1]}"
    )


def reread_grown(program: Program, name: str, binding: Binding, size: int) -> Program:
    """With more rows than its summaries were taken from, and perhaps more groups."""
    try:
        return reread(program, name, binding, size)
    except (DataError, ModelError):  # a whole number, such as the largest id or a count of rows, sizes something
        kept = {key: value for key, value in binding.summaries.items() if value.is_floating_point()}
        return reread(program, name, replace(binding, summaries=kept), size)


def _require_same_loops(program: Program, other: Program, resized: Collection[str]) -> None:
    """A site that was fitted whole would be taken for new if the model now made it turn by turn."""
    for name in dict.fromkeys(whole for whole, _ in program.turns.values()):
        if name not in other.sites and program.sites[name].repeats[0] not in resized:
            raise NotApplicableError(
                f"On these rows the model's loops are not read as in training, so {name!r} cannot keep its posterior. "
                "Give more rows, or write the loops as plates."
            )


def with_roles_of(program: Program, other: Program) -> Program:
    old = program.sites
    return replace(
        other, sites={n: site.but(role=old[n].role) if n in old else site for n, site in other.sites.items()}
    )


def varied(program: Program, axes: Collection[str], changes: Mapping[str, Any]) -> Program:
    """The graph that the model records when some arguments that did not vary by row have other values.

    Its rows are placeholders. An array in place of a scalar has a value for each member of the first of these axes.
    """
    require_model(program, f"{listing(changes)} differs from training")
    sizes = {name: program.axes[name].recorded for name in axes}
    like = like_at(program, sizes)
    columns = {key: column for key, column in columns_of(program).items() if key not in like}
    columns = {key: column for key, column in columns.items() if all(key not in program.axes[n].keys for n in axes)}
    plates = {name: plate.size for name, plate in program.plates.items()}
    plates |= {plate: sizes[name] for name in axes for plate in program.axes[name].repeats}
    constants = dict(program.binding.table.constants)
    for name in axes:
        resized = resized_constants(program, program.axes[name], sizes[name])
        constants |= {key: resized[key] for key, own in program.counters.items() if own == name}
    binding = carried_over(
        program,
        columns,
        constants=constants,
        rows=sizes.get(program.axis_of(program.rows.name), program.rows.size) if program.rows else None,
        like=like,
        sizes=plates,
        summaries=summaries(program, axes),
        forget=frozenset(program.sites),
        is_training=False,
    )
    if program.reads_rows or not all(is_cut for name in axes for is_cut in used_whole(program, name).values()):
        how = "reads its rows outside PyTorch" if program.reads_rows else "uses all its training rows for each new one"
        raise NotApplicableError(
            f"New rows cannot change {listing(changes)}, since the model {how}. Give it a value for each row, in "
            "training too."
        )
    arrays = {key: column for key, column in changes.items() if isinstance(column, Column)}
    by_row = {key: column for key, column in arrays.items() if key not in columns and sizes}
    like |= {key: _like(column, next(iter(sizes.values()))) for key, column in by_row.items()}
    columns |= {key: column for key, column in arrays.items() if key not in by_row}
    constants = {key: value for key, value in (constants | dict(changes)).items() if key not in arrays}
    other = read_bound(replace(binding, table=replace(binding.table, columns=columns, constants=constants), like=like))
    if other.axes.keys() != program.axes.keys():
        raise DataError(f"With this {listing(changes)} the model has other plates than the one that was fitted.")
    return with_roles_of(program, other)


def _like(column: Column, size: int) -> tuple[tuple[int, ...], np.dtype]:
    return (size, *column.shape[1:]), np.dtype(np.int64) if column.is_text else column.numbers().dtype


def require_same_meaning(program: Program, longer: Program, name: str) -> None:
    """That the training rows have the same distribution with the further ones after them."""
    axis = program.axes[name]
    names = [site.name for site in sites_along(program, axis) if site.kind != "deterministic"]
    observed = (site for site in program.sites.values() if site.kind == "sample" and site.is_evidence)
    names += [site.name for site in observed if site.name not in names]
    if program.reads_rows:  # a summary in NumPy may be behind a prior too
        names += [site.name for site in program.sites.values() if site.is_latent and site.name not in names]
    site = disagreement(program, longer, names)
    if site is None and program.reads_rows and axis.obstacle and not axis.is_symbolic:
        site = moved_by_others(program, name)
    if site is not None:
        raise ModelError(
            f"The distribution of {site} in one row depends on which other rows there are, so new rows would change "
            "what the parameters mean. Compute that part before the fit, and pass it as a column or a constant."
        )
