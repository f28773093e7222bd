"""What the user already knows about the graph, and how long they will wait."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np

from platelet.errors import PlateletError, whole_number
from platelet.structure.scores import Parents
from platelet.structure.variables import MOST_PARENTS, Variables


@dataclass(frozen=True)
class Constraints:
    required: Parents
    permitted: np.ndarray  # children x parents
    most_parents: int

    def settles(self, parent: int, child: int) -> bool:
        """Whether this edge of a graph could not have pointed the other way."""
        return parent in self.required[child] or not self.permitted[parent, child]


def read_constraints(
    variables: Variables,
    required: Iterable[tuple[str, str]] = (),
    forbidden: Iterable[tuple[str, str]] = (),
    tiers: Iterable[Iterable[str]] | None = (),
    max_parents: int | None = None,
    joins_constants: bool = False,
) -> Constraints:
    """Unless it is required, an edge of a constant column is ruled out: it would cost nothing, and mean nothing."""
    names, size = variables.names, len(variables.names)
    if max_parents is not None:
        max_parents = whole_number("max_parents", max_parents, 0)
    most_parents = min(size - 1, size if max_parents is None else int(max_parents))
    if any(variables.states):
        most_parents = min(most_parents, MOST_PARENTS)
    bans = {"a node cannot be its own parent": np.eye(size, dtype=bool)}
    level = _levels(variables, () if tiers is None else tiers)
    bans["it points back to an earlier tier"] = level[:, None] < level
    listed = bans["it is also forbidden"] = np.zeros((size, size), bool)
    for parent, child in _edges(variables, forbidden, "forbidden="):
        listed[child, parent] = True

    parents: Parents = [()] * size
    for parent, child in _edges(variables, required, "required="):
        for reason, banned in bans.items():
            if banned[child, parent]:
                raise PlateletError(f"The edge {names[parent]!r} → {names[child]!r} is required, but {reason}.")
        parents[child] = tuple(sorted({*parents[child], parent}))
        if len(parents[child]) > most_parents:
            raise PlateletError(
                f"{names[child]!r} is required to have more parents than the limit of {most_parents}. "
                "Require fewer, or raise max_parents."
            )
    if any(parents):
        refuse_cycle(parents, names, "The required edges")
    permitted = ~np.logical_or.reduce(list(bans.values()))
    for constant in () if joins_constants else variables.constants:
        permitted[constant] &= np.isin(np.arange(size), parents[constant])
        permitted[:, constant] &= [constant in own for own in parents]
    return Constraints(parents, permitted, most_parents)


def _levels(variables: Variables, tiers: Iterable[Iterable[str]]) -> np.ndarray:
    """Each variable's tier, or NaN, which is neither before nor after any other."""
    if isinstance(tiers, Mapping | str | set | frozenset):
        raise PlateletError(
            "tiers= takes lists of names, earliest first, as in [['age', 'sex'], ['income']], not a "
            f"{type(tiers).__name__}."
        )
    level = np.full(len(variables.names), np.nan)
    for number, tier in enumerate(tiers):
        for name in [tier] if isinstance(tier, str) else tier:
            variable = variables.index(name, "tiers=")
            if level[variable] < number:
                raise PlateletError(f"tiers= has {name!r} in two tiers. Keep it in one.")
            level[variable] = number
    return level


def edge_list(edges: Any) -> Iterable[Any]:
    if {"from", "to"} <= {*getattr(edges, "columns", ())}:  # as in bnlearn, and in a result's table
        return zip(edges["from"], edges["to"], strict=True)
    return () if edges is None else edges.edges() if hasattr(edges, "edges") else edges


def _edges(variables: Variables, edges: Any, option: str) -> Iterator[tuple[int, int]]:
    for edge in edge_list(edges):
        if not isinstance(edge, tuple | list | np.ndarray) or len(edge) != 2:
            raise PlateletError(f"{option} takes a list of (parent, child) pairs, but holds {edge!r}.")
        yield variables.index(edge[0], option), variables.index(edge[1], option)


def parents_first(parents: Parents, preference: Iterable[int] | None = None) -> list[int]:
    """An ordering that agrees with the graph. Raises CycleError if there is none."""
    nodes = range(len(parents)) if preference is None else preference
    return list(TopologicalSorter({child: parents[child] for child in nodes}).static_order())


def refuse_cycle(parents: Parents, names: Sequence[str], subject: str) -> None:
    try:
        parents_first(parents)
    except CycleError as error:
        cycle = " → ".join(repr(names[node]) for node in error.args[1])
        raise PlateletError(f"{subject} form a cycle: {cycle}. Remove one of them.") from None
