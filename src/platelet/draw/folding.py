"""The plate diagram of a program, as a graph with one node for each family."""

from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import networkx as nx
import numpy as np

from platelet.draw import captions
from platelet.draw.elements import ALL
from platelet.draw.factorization import MOST_LAGS, shortened, step_name
from platelet.draw.families import Index, SiteFamily, unused
from platelet.draw.outline import Outline
from platelet.tracing import Site

KINDS = {"sample": "random"}


def fold(outline: Outline, *, distributions: bool, hyperparameters: bool) -> nx.DiGraph:
    graph = nx.DiGraph(plates=outline.plates)

    def add(name: str, plates: tuple[str, ...], **attributes: Any) -> None:
        subscripts = tuple(outline.plates[plate].letter for plate in plates)
        graph.add_node(name, plates=plates, subscripts=subscripts, **attributes)

    for family in outline.families.values():
        parents = _parents(outline, family)
        for name in (name for name in parents if name not in graph and name not in outline.families):
            add(name, outline.axes(name), kind="input", observed=True)
        if hyperparameters and (fixed := captions.hyperparameters(outline, family)):
            constant = unused(f"{family.name} prior", graph)
            add(constant, (), kind="constant", observed=False, label=fixed)
            parents[constant] = {"lags": (0,)}
        some, whole = zip(*map(outline.shading, family.members.values()), strict=True)
        kind = KINDS.get(family.first.kind, family.first.kind)
        add(
            family.name,
            family.axes,
            kind=kind,
            observed=any(some),
            partly_observed=any(some) and not all(whole),
        )
        attributes = graph.nodes[family.name]
        attributes["chain"], attributes["first_step"] = _chain(outline, family)
        if kind == "factor":
            attributes["label"] = family.name
        if distributions:
            attributes["caption"] = captions.distribution(outline, family)
        attributes["parents"] = parents
    for name, attributes in graph.nodes(data=True):
        graph.add_edges_from((parent, name, edge) for parent, edge in attributes.pop("parents", {}).items())
    return graph


def _chain(outline: Outline, family: SiteFamily) -> tuple[str | None, int]:
    """A family's innermost chain, along which it may look back, and its first index there."""
    for depth, loop in reversed(list(enumerate(family.loops))):
        if loop in outline.chains:
            return loop, min(at[depth] for at in family.members)
    return None, 0


def _representatives(outline: Outline, family: SiteFamily) -> list[tuple[Index, Site]]:
    """The first few members, and any later one whose parents are of another pattern."""
    patterns: set[Hashable] = set()
    chosen = []
    for count, (at, site) in enumerate(family.members.items()):
        places = (outline.places[name] for name in outline.program.parents(site))
        pattern = frozenset((parent.name, at[-1] - to[-1] if at and to else 0) for parent, to in places)
        if count < 2 * MOST_LAGS or pattern not in patterns:
            chosen.append((at, site))
        patterns.add(pattern)
    return chosen


def _parents(outline: Outline, family: SiteFamily) -> dict[str, dict[str, Any]]:
    """Each parent with the attributes of its edge.

    `lags` say how many steps back it lies in the chain, `whole` names the shared plates that it is not paired
    along, and `only` is "first" or "later" if just those steps of the chain have the edge.
    """
    chain, start = _chain(outline, family)
    lags: dict[str, set[int]] = defaultdict(set)
    whole, used_first = defaultdict(set), defaultdict(set)
    for at, site in _representatives(outline, family):
        cells = outline.samples(site)
        own = np.column_stack([np.tile(np.array(at, dtype=np.int64), (len(cells), 1)), cells])
        # The last question asks about every cell, so that an edge that few of them have is found too.
        for parent, table in outline.needs(site, np.vstack([cells, np.full(len(site.plates), ALL)])):
            used_first[parent].add(chain is not None and at[family.loops.index(chain)] == start)
            table, back = table[table[:, 0] < len(cells)], {0}
            for column, plate in enumerate(outline.axes(parent), start=1):
                if plate in family.axes and len(table) and len(outline.ranges[plate]) > 1:
                    apart = own[table[:, 0], family.axes.index(plate)] - table[:, column]
                    if plate == chain and ALL not in table[:, column]:
                        back = set(apart.tolist())
                    elif apart.any():
                        whole[parent].add(plate)
            lags[parent] |= back

    inputs = (outline.inputs[name].name for name in outline.program.arguments if name in outline.inputs)
    order = {name: place for place, name in enumerate([*outline.families, *inputs])}
    return {
        parent: {"whole": tuple(sorted(whole[parent]))} | _timing(outline, family, lags[parent], used_first[parent])
        for parent in sorted(lags, key=lambda name: order.get(name, len(order)))
    }


def _timing(outline: Outline, family: SiteFamily, lags: set[int], used_first: set[bool]) -> dict[str, Any]:
    """An edge's `lags`, `only`, and the `steps` that label it."""
    chain, start = _chain(outline, family)
    edge: dict[str, Any] = {"lags": tuple(sorted(lags))}
    if chain and any(lags):
        letter = outline.plates[chain].letter
        edge["steps"] = tuple("…" if lag is None else step_name(letter, lag) for lag in shortened(edge["lags"]))
    elif chain and len(used_first) == 1 and len(outline.ranges[chain]) > 1:
        edge["only"] = "first" if True in used_first else "later"
        if edge["only"] == "first":
            edge["steps"] = (f"{outline.plates[chain].letter} = {start}",)
    return edge
