"""Carry the names of axes forwards through a graph, which proves how each value is related to the rows."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import torch

from platelet.ir import operations
from platelet.ir.axes import carried_axes
from platelet.ir.axis_rules import index_terms
from platelet.ir.graph import Node, ancestors

Names = Mapping[int, str]  # of a value's axes, which count from the right
_PICKING = frozenset(["getitem", "select", "narrow", "flip", "roll", "t", "T", "transpose", "cat", "stack"])


class Relation(NamedTuple):
    """A value that has neither names nor mixed axes is, at most, a summary."""

    names: Names
    mixed: frozenset[str] = frozenset()  # axes whose members it holds in some other arrangement, as a lag does

    def holds(self, name: str) -> bool:
        return name in self.mixed or name in self.names.values()


UNRELATED = Relation({})


def relations(roots: Iterable[Node], names_of: Callable[[Node], Names]) -> dict[Node, Relation]:
    """`names_of` names the axes of sites and arguments."""
    found: dict[Node, Relation] = {}
    for node in ancestors(roots):
        if node.op in ("site", "argument"):
            found[node] = Relation(names_of(node))
        elif all(found[source] is UNRELATED for source in node.inputs) or not node.shape:
            found[node] = UNRELATED
        else:
            found[node] = _derived(node, [found[source] for source in node.inputs])
    return found


def _derived(node: Node, inputs: list[Relation]) -> Relation:
    names: dict[int, str] = {}
    mixed: set[str] = set()
    for place, (relation, carried) in enumerate(zip(inputs, carried_axes(node), strict=True)):
        mixed |= relation.mixed
        for axis, name in relation.names.items():
            if axis in carried:
                if names.setdefault(carried[axis], name) != name:
                    mixed.add(name)
            elif not _is_consumed(node, place, axis):
                mixed.add(name)
    return Relation(names, frozenset(mixed)) if names or mixed else UNRELATED


def _is_consumed(node: Node, place: int, axis: int) -> bool:
    if node.op == "getitem" and place == 0:
        terms = [term for term in index_terms(node.args[1], len(node.inputs[0].shape)) if term is not None]
        return len(terms) == len(node.inputs[0].shape) and isinstance(terms[axis], int)
    return node.op in operations.REDUCTIONS


@dataclass(frozen=True)
class Lookup:
    """In `a[g]`, the index `g` maps the axes of the result to an axis of the table `a`."""

    node: Node
    table: Node
    axis: int
    index: Node

    @property
    def column(self) -> str | None:
        """The argument whose cells the index holds, as they are."""
        return cells_from(self.index)


def column_of(node: Node) -> str | None:
    """The argument that a value is, in whatever shape or type."""
    while node.op in operations.SAME_CELLS or _adds_axes(node):
        node = node.inputs[0]
    return node.name if node.op == "argument" else None


def cells_from(node: Node) -> str | None:
    """The argument that all of a value's cells are picked from, as by a slice."""
    steps = ancestors([node], lambda step: bool(step.arguments))
    is_moved = all(
        step.op in operations.SAME_CELLS | _PICKING or step.op == "argument" for step in steps if step.arguments
    )
    joins = (step for step in steps if step.op in ("cat", "stack"))
    is_alone = (
        len(node.arguments) == 1 and not node.sites and all(source.arguments for s in joins for source in s.inputs)
    )
    is_table = all(step.inputs[0].arguments for step in steps if step.op == "getitem" and step.arguments)
    return min(node.arguments) if is_moved and is_alone and is_table else None


def _adds_axes(node: Node) -> bool:
    return node.op == "getitem" and all(term is None or term == slice(None) for term in index_terms(node.args[1], 0))


def lookups(roots: Iterable[Node]) -> Iterator[Lookup]:
    """Each place where something computed from the arguments alone indexes an axis."""
    for node in ancestors(roots, lambda node: bool(node.arguments)):
        if node.arguments:
            for table, axis, index in _indices(node):
                if isinstance(index, Node) and index.arguments and not index.sites and index.dtype != torch.bool:
                    yield Lookup(node, table, axis % len(table.shape) - len(table.shape), index)


def subscripts(node: Node) -> list[object]:
    """What `a[...]`, read or written, has for each axis of `a`."""
    return [term for term in index_terms(node.args[1], len(node.inputs[0].shape)) if term is not None]


def _indices(node: Node) -> list[tuple[Node, int, object]]:
    if node.op == "getitem":
        return [(node.inputs[0], axis, term) for axis, term in enumerate(subscripts(node))]
    if node.op in ("index_select", "gather"):
        given = dict(zip(("input", "dim", "index"), node.args, strict=False)) | dict(node.kwargs)
        return [(given["input"], given["dim"], given["index"])]
    return [(node.args[1], 0, node.args[0])] if node.op == "embedding" else []
