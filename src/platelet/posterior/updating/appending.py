"""Read a program again with further rows after its own."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from platelet.data import Column, Table
from platelet.errors import DataError, ModelError, NotApplicableError, listing
from platelet.posterior.inputs import Cells, Inputs, cells_of, columns_of, inputs_of
from platelet.posterior.layouts import Layout
from platelet.posterior.outline import counter_guesses, row_layouts, row_repeats
from platelet.tracing import Binding, Program


def appended(program: Program, table: Table, weights: Tensor | None) -> Program:
    """Summaries such as `x.mean()` stay as they were. Counts such as `group.max()` do not, so groups can be added."""
    layouts, repeats = row_layouts(program), sorted(row_repeats(program))
    if not layouts:
        raise NotApplicableError("The model has no plate of rows to add to. Fit all the data at once.")
    new = _by_key(program, _given(program, table), layouts)
    constants = {k: v for k, v in table.constants.items() if k in program.binding.parameters and k not in layouts}
    if not new:
        raise DataError(f"The new rows have none of the keys that vary by row: {listing(layouts)}.")
    for repeat in repeats:
        if own := {key: cells for key, cells in new.items() if _runs_along(layouts[key], repeat, repeats)}:
            is_weighted = program.rows is not None and program.rows.name == repeat
            if weights is not None and (not is_weighted or len(own) < len(new)):
                raise DataError("Weights need all the new rows to be in the model's one plate of rows.")
            program = _extended(program, repeat, own, constants, weights, is_weighted)
    return program


def last_rows(program: Program, weights: Tensor) -> Program:
    """As many of the last rows as there are weights, with those weights."""
    layouts, rows, inputs = row_layouts(program), program.rows, inputs_of(program)
    assert rows is not None
    dropped, arrays = rows.size - len(weights), dict(inputs.arrays)
    for key, cells in inputs.arrays.items():
        if key in layouts and isinstance(cells, Cells):
            leading = [slice(None)] * layouts[key].axes.get(rows.name, 0)
            arrays[key] = replace(cells, values=cells.values[(*leading, slice(dropped, None), ...)].copy())
    inputs = replace(inputs, arrays=arrays, weights=None if (weights == 1).all() else weights)
    return _read_again(program, inputs, rows.name, rows.size, len(weights))


def _runs_along(layout: Layout, repeat: str, repeats: list[str]) -> bool:
    return repeat == next(iter(layout.axes), repeats[0])


def _extended(
    program: Program,
    repeat: str,
    new: dict[str, Cells],
    constants: dict[str, Any],
    weights: Tensor | None,
    is_weighted: bool,
) -> Program:
    inputs, repeats = inputs_of(program), sorted(row_repeats(program))
    layouts = {key: layout for key, layout in row_layouts(program).items() if _runs_along(layout, repeat, repeats)}
    old = _by_key(program, columns_of(program), layouts)
    axes = {key: layouts[key].axes.get(repeat, 0) for key in old | new}
    new = {key: _one_row(cells, axes[key], layouts[key]) for key, cells in new.items()}
    _check_keys(program, old, new)
    lengths = {key: cells.shape[axes[key]] for key, cells in new.items()}
    if len(set(lengths.values())) != 1:
        raise DataError(f"The new rows differ in length: {', '.join(f'{k!r} has {n}' for k, n in lengths.items())}.")
    count = max(lengths.values())
    before = next((cells.shape[axes[key]] for key, cells in old.items()), program.n_rows)
    arrays: dict[str, Any] = {key: cells for key, cells in inputs.arrays.items() if key not in layouts}
    arrays |= {key: _joined(key, [old.get(key), new.get(key)], [before, count], axis) for key, axis in axes.items()}
    if is_weighted and (weights is not None or inputs.weights is not None):
        parts = zip((inputs.weights, weights), (before, count), strict=True)
        joined = torch.cat([torch.ones(size, dtype=torch.float64) if part is None else part for part, size in parts])
        inputs = replace(inputs, weights=joined)
    inputs = replace(inputs, arrays=arrays, constants=inputs.constants | constants)
    return _read_again(program, inputs, repeat, before, before + count)


def _read_again(program: Program, inputs: Inputs, repeat: str, before: int, after: int) -> Program:
    """On inputs whose rows have gone from `before` to `after` in number."""
    plate, is_empty = program.plates.get(repeat), program.is_empty
    summaries = {} if is_empty else {key: v for key, v in program.summaries.items() if v.is_floating_point()}
    inputs = replace(
        inputs,
        n_rows=max(array.shape[0] for array in inputs.arrays.values() if array.shape),
        index=None,
        sizes=inputs.sizes | ({repeat: plate.size - is_empty + after - before} if plate else {}),
        roles={name: role for name, role in inputs.roles.items() if not program.sites[name].repeats},
        summaries=summaries or None,
    )
    candidates, failure = [], None
    for counters in counter_guesses(program, before):
        constants = inputs.constants | dict.fromkeys(counters, after)
        try:
            candidates.append(replace(inputs, constants=constants).read(program.binding.model))
        except (ModelError, DataError) as error:
            failure = failure or error
    if not candidates:
        raise failure or AssertionError
    # A constant that equals the number of rows by chance shows itself by changing the shape of some other site.
    shapes = {name: site.shape for name, site in program.sites.items() if repeat not in site.repeats}
    return min(candidates, key=lambda p: sum(site.shape != shapes.get(n, site.shape) for n, site in p.sites.items()))


def _given(program: Program, table: Table) -> dict[str, Column]:
    samples = [site for site in program.sites.values() if site.kind == "sample"]
    names = [*program.binding.parameters, *(name for site in samples for name in (site.name, *(site.columns or ())))]
    found = {name: Column.of(name, table.constants[name]) for name in row_layouts(program) if name in table.constants}
    found |= {name: column for name in names if (column := table.find(name)) is not None}
    found = {name: column for name, column in found.items() if column.name == name or column.name not in names}
    used = {column.name for column in found.values()} | (table.constants.keys() & set(names))
    lacking = [site.name for site in samples if site.holds_data and site.name not in found]
    Binding(program.binding.model, table).check_names(names, lacking, used)
    return found


def _by_key(program: Program, columns: dict[str, Column], layouts: dict[str, Layout]) -> dict[str, Cells]:
    """The arrays that vary by row. A matrix for a site that declares columns counts as those columns."""
    found: dict[str, Column] = {}
    for key, column in columns.items():
        names = program.sites[key].columns if key in program.sites and key not in program.binding.parameters else None
        if names and key in layouts and column.shape[1:] == (len(names),):
            found |= {part.name: part for part in column.split(names)}
        elif key in layouts:
            found[key] = column
    return {key: cells_of(program, key, column) for key, column in found.items()}


def _one_row(cells: Cells, axis: int, layout: Layout) -> Cells:
    return replace(cells, values=np.expand_dims(cells.values, axis)) if len(cells.shape) < len(layout.shape) else cells


def _check_keys(program: Program, old: dict[str, Cells], new: dict[str, Cells]) -> None:
    """Data that reached a site by two routes would be read by only one of them."""
    for key in sorted(new.keys() - old.keys()):
        if key in program.sites and (earlier := program.sites[key].fed_by & old.keys()):
            raise DataError(f"The earlier rows gave {key!r} as {listing(sorted(earlier))}. Use the same key.")
        if key in program.binding.parameters and key not in program.aliases and old:
            raise DataError(f"The earlier rows had no {key!r}. Use the same keys as they did: {listing(old)}.")


def _joined(key: str, pieces: list[Cells | None], lengths: list[int], axis: int) -> Cells:
    """A piece that lacks the key, or has only gaps in it, takes the kind of the other."""
    if all(piece and piece.is_sparse for piece in pieces) and len({piece.shape[1:] for piece in pieces if piece}) == 1:
        from scipy.sparse import vstack

        return Cells(vstack([piece.values for piece in pieces if piece], "csr"))
    pieces = [Cells(piece.values.toarray()) if piece and piece.is_sparse else piece for piece in pieces]
    filled = [piece if piece and (piece.labels or not np.isnan(piece.values).all()) else None for piece in pieces]
    first = next(piece for piece in (*filled, *reversed(pieces)) if piece)
    labels = first.labels and tuple(dict.fromkeys(label for piece in filled if piece for label in piece.labels or ()))
    parts = []
    for piece, length in zip(filled, lengths, strict=True):
        shape = (*first.shape[:axis], length, *first.shape[axis + 1 :])
        if piece is None:
            parts += [np.full(shape, -1 if labels else np.nan)] if length else []
        elif piece.shape != shape or (piece.labels is None) != (labels is None):
            kind = "labels" if labels else "numbers"
            raise DataError(f"The new rows' {key!r} must be {kind} of shape {shape}, like the earlier rows'.")
        elif labels:
            places = {label: place for place, label in enumerate(labels)}
            parts.append(np.array([*(places[label] for label in piece.labels or ()), -1])[piece.values])
        else:
            parts.append(piece.values)
    return Cells(np.concatenate(parts, axis), labels, first.is_ordered)
