"""Labels belong to the axis that they index, and not to a column."""

from collections.abc import Collection, Iterable
from numbers import Real
from typing import Any

import numpy as np
import torch

from platelet.data import Column, SparseColumn
from platelet.data.cells import Pooled
from platelet.errors import DataError, listing
from platelet.ir import operations
from platelet.ir.graph import Node, ancestors
from platelet.ir.relations import cells_from, lookups
from platelet.tracing.binding import Binding
from platelet.tracing.program import Program
from platelet.tracing.trails import connected, trail_of

Labels = dict[str, tuple[Any, ...]]
_TAKE_CODES = frozenset(["eq", "ne", "max", "unique", "one_hot", "bincount", "index_add", "index_add_", "scatter_add"])


def sharing_labels(program: Program) -> list[list[str]]:
    """The sets of columns that index one axis, or are compared with one another."""
    links: list[Collection[object]] = []
    for lookup in lookups(program.nodes):
        if lookup.column is not None:
            trail = trail_of(program, lookup.table, lookup.axis)
            homes = [*(("plate", name) for name in trail.plates), *trail.unplated.items(), *trail.keys.items()]
            links.append([lookup.column, (lookup.table, lookup.axis), *homes])
    for node in ancestors([*program.nodes, *program.escapes], lambda node: len(node.arguments) > 1):
        if node.op in ("eq", "ne") and len(node.inputs) == 2 and all(map(cells_from, node.inputs)):
            links.append([cells_from(source) for source in node.inputs])
    return [[name for name in program.binding.parameters if name in joined] for joined in connected(links)]


def shared_labels(program: Program) -> Labels:
    """For each text column whose own labels are not those of its axis, the labels of the axis."""
    binding, found = program.binding, Labels()
    if sum(binding.labels_of(name) is not None for name in binding.arrays) < 2:
        return {}
    for names in sharing_labels(program):
        own = {name: labels for name in names if (labels := binding.labels_of(name))}
        declared = [own[name] for name in own if name in binding.arrays and binding.arrays[name].declared_states]
        if len(set(own.values())) > 1:
            labels = tuple(dict.fromkeys(label for labels in declared for label in labels))
            every = labels
            for name in own:
                is_settled = name in binding.labels
                every += own[name] if is_settled else binding.arrays[name].among(every).labels()
            labels = tuple(dict.fromkeys([*labels, *in_order(binding, next(iter(own)), every)]))
            found |= dict.fromkeys(own, labels)
    return found


def in_order(binding: Binding, key: str, labels: Iterable[Any]) -> tuple[Any, ...]:
    """These labels of an argument, sorted."""
    labels = list(dict.fromkeys(labels))
    dates = binding.as_in_training(binding.arrays.get(key) or Column.of(key, ())).options.dates
    column = Column.settled(key, Pooled(np.arange(len(labels)), labels), dates)
    return column.digit_labels() or column.labels()


def digit_labels(binding: Binding) -> Labels:
    """For each argument that was given as text made of digits, that text."""
    columns = {name: column for name, column in binding.arrays.items() if not isinstance(column, SparseColumn)}
    found = {name: column.digit_labels() for name, column in columns.items() if name not in binding.labels}
    return {name: labels for name, labels in found.items() if labels}


def used_as_labels(program: Program, names: Collection[str]) -> set[str]:
    """Those of these arguments that pick members, and that no arithmetic is done on."""
    picked = {(lookup.node, lookup.column) for lookup in lookups(program.nodes)}
    picking = {column for _, column in picked}
    computed = set(program.aliases)
    for node in ancestors([*program.nodes, *program.escapes]):
        for name in filter(None, map(cells_from, node.inputs)):
            if node.op == "one_hot":
                picking.add(name)
            is_compared_with_number = node.op in ("eq", "ne") and len(node.inputs) == 1
            is_moved = cells_from(node) or node.op in operations.MOVES - operations.POINTWISE
            if is_compared_with_number or not (is_moved or node.op in _TAKE_CODES or (node, name) in picked):
                computed.add(name)
    computed.update(filter(None, map(cells_from, program.nodes)))
    return (set(names) & picking) - computed


def refuse_codes_as_amounts(program: Program) -> None:
    """Codes measure something only if there are two, or if the user put the labels in order and they are no numbers."""
    binding = program.binding
    if not binding.is_training or binding.columns is not None:
        return
    for name, column in binding.arrays.items():
        if name in program.aliases or not (labels := binding.labels_of(name)) or len(labels) < 3:
            continue
        are_numbers = all(isinstance(label, Real) for label in labels)
        if labels == tuple(range(len(labels))) or (column.declared_states and not are_numbers):
            continue
        if _is_amount(program, name, are_numbers):
            fix = "" if are_numbers else ", or a pandas Categorical in the order that they should count"
            raise DataError(
                f"The model computes with {name!r}, but column {column.name!r} holds the labels {listing(labels, 4)}, "
                f"which would count as 0, 1, 2 and so on. Give it as numbers{fix}."
            )


def indicator_notes(program: Program) -> tuple[str, ...]:
    """Which of two labels counts as 1, where the model computes with them and the user gave no order."""
    binding, notes = program.binding, []
    for name, column in binding.arrays.items() if binding.columns is None else ():
        labels = binding.labels_of(name) or ()
        if len(labels) == 2 and name not in program.aliases and not column.declared_states:
            if _is_amount(program, name, are_numbers=False):
                notes.append(
                    f"The model computes with {name!r}, where {labels[0]!r} counts as 0 and {labels[1]!r} as 1. "
                    f"To choose, write ({name} == {labels[0]!r})."
                )
    return tuple(notes)


def _is_amount(program: Program, name: str, are_numbers: bool) -> bool:
    """Whether a distribution gets real numbers that were computed from the codes, and not picked by them."""
    roots = [node for site in program.sites.values() if site.spec for node in site.spec.nodes]
    is_computed: dict[Node, bool] = {}  # for each value that carries the codes
    for node in ancestors(roots, lambda node: name in node.arguments):
        carried = [source for source in node.inputs if source in is_computed]
        if node.op == "argument" and node.name == name:
            is_computed[node] = False
        elif not carried:
            continue
        elif node.op in operations.SAME_CELLS | {"stack", "cat"} or (
            node.op == "getitem" and node.inputs[0] in carried
        ):
            is_computed[node] = any(map(is_computed.get, carried))
        elif node.dtype == torch.bool and node.op in operations.POINTWISE:
            if are_numbers and len(node.inputs) == 1:  # as in `dose > 15`
                is_computed[node] = True
        elif node.op in operations.POINTWISE | operations.PRODUCTS | operations.SUMS:
            is_computed[node] = node.dtype.is_floating_point or any(map(is_computed.get, carried))
    return any(map(is_computed.get, roots))
