"""Read a model and its data into a Program."""

import copy
import sys
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from platelet.collector import collector_paused
from platelet.data import Column, read_data
from platelet.data.cells import is_instance
from platelet.errors import DataError, PlateletError
from platelet.tracing import checks
from platelet.tracing.axes.labels import digit_labels, refuse_codes_as_amounts, shared_labels, used_as_labels
from platelet.tracing.axes.survey import surveyed
from platelet.tracing.axes.weights import weighted
from platelet.tracing.binding import Binding, Model
from platelet.tracing.gp_modules import with_data_as_arguments
from platelet.tracing.isolation import isolated
from platelet.tracing.program import Program
from platelet.tracing.recorded import recorded
from platelet.tracing.roles import assign_roles


def read_program(
    model: Model,
    data: Any = None,
    *,
    weights: Any = None,
    n: int | None = None,
    targets: Collection[str] = (),
    roll: bool = True,
    join: bool = True,
) -> Program:
    """`n` is the number of rows where the data has none. `targets` are sites that will be predicted."""
    model, data = with_data_as_arguments(model, data)
    table = read_data(_copied(_for_sole_argument(model, data)))
    model = under_weights(model, table, weights)
    if isinstance(weights, str) and weights in (Binding(model, table).columns or ()):
        raise DataError(
            f"The model was built to use the column {weights!r}, so it cannot be the weights too. Build it with "
            f"types={{{weights!r}: 'ignore'}}."
        )
    if weights is not None:
        table, weights = table.without_weights(weights)
    program = read_bound(Binding(model, table, n, frozenset(targets), rolls=roll, joins=join))
    program.binding.remember_reading(
        {key for site in program.sites.values() for key in site.fed_by} - set(program.binding.constants)
    )
    if weights is None:
        return program
    with isolated():
        return weighted(program, Column.of("weights", weights), read_bound)


def under_weights(model: Model, data: Any, weights: Any) -> Model:
    """A model that was scaled to its rows may offer `under_weights(data, weights)`: itself for the repeated rows."""
    offer = getattr(model, "under_weights", None)
    # `functools.wraps` copies the offer to a wrapper, which the answer would leave out.
    if weights is None or offer is None or offer is getattr(getattr(model, "__wrapped__", None), "under_weights", None):
        return model
    return offer(data, weights) or model


def _copied(data: Any) -> Any:
    """A fit reads its rows again for later questions, by when the caller may have written into these arrays."""
    if isinstance(data, Mapping):
        return {key: value if isinstance(value, Mapping) else _copied(value) for key, value in data.items()}
    if isinstance(data, Tensor):
        return data.detach().clone()
    is_shared_frame = is_instance(data, "pandas", "DataFrame") and sys.modules["pandas"].__version__.startswith("2.")
    if is_shared_frame or is_instance(data, "pandas", "Series"):  # pandas 3 copies a held frame before it writes
        return data.copy()
    return copy.copy(data) if isinstance(data, np.ndarray) and data.flags.writeable else data


def _for_sole_argument(model: Model, data: Any) -> Any:
    """A bare array has no names, so it goes to the model's argument if there is just one."""
    if isinstance(data, np.ndarray | Tensor):
        binding = Binding(model, read_data(None))
        names = [name for name in binding.parameters if name != "n"]
        return {names[0]: data} if len(names) == 1 and binding.columns is None else data
    return data


def read_bound(binding: Binding) -> Program:
    with isolated(cells=binding.n_rows), collector_paused():
        program = _with_digits_as_labels(binding) or recorded(binding)
        binding = program.binding
        claims = Counter(column.name for name in program.sites if (column := binding.column_for(name)))
        contested = {name for name, count in claims.items() if count > 1} - binding.reserved
        if (labels := shared_labels(program)) or contested:
            labels = {**binding.labels, **labels}
            return read_bound(replace(binding, reserved=binding.reserved | contested, labels=labels))
        if binding.rolls and not program.turns:  # so that other readings of it have the same sites
            vars(binding).update(rolls=False)
        covariates = checks.searched_for_gaps([node for site in program.sites.values() for node in site.nodes])
        vars(binding).update(takes_gaps=covariates.difference(program.aliases))
        program = surveyed(program)
        is_empty = program.rows is not None and binding.n_rows == 0 and program.rows.size == 1
        program = replace(program, weights=torch.zeros(1) if is_empty else None)
        program = replace(program, sites=assign_roles(program, binding.targets))
        refuse_codes_as_amounts(program)
        checks.refuse_inverted_integers(program)
        checks.refuse_truths_as_places(program)
        checks.check_indices(program)
        checks.check_values(program, program.sites)
        return program


def _with_digits_as_labels(binding: Binding) -> Program | None:
    """Text is a label even when it is made of digits, unless the model does arithmetic on it."""
    labels = digit_labels(binding)
    while labels:
        try:
            program = recorded(replace(binding, labels={**binding.labels, **labels}))
        except PlateletError:  # some of them are numbers, and it cannot be told which
            whole = {name: own for name, own in labels.items() if all(map(str.isdigit, own))}
            labels = whole if len(whole) < len(labels) else {}
            continue
        kept = used_as_labels(program, labels)
        if len(kept) == len(labels):
            return program
        labels = {name: labels[name] for name in kept}
    return None
