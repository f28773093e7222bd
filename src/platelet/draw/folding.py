"""The plate diagram of a program, as a graph with one node for each family.

A node in a chain has `turns`, the steps at which it exists. An edge into it has `when`, which gives for each lag the
steps that look that far back. An edge's `whole` names the shared plates that it is not paired along. Its `sides` are
triples of a lag, a loop other than the child's chain, and the sign of the parent's turn less the child's.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import networkx as nx
import numpy as np

from platelet.draw.attributes import PlateInfo
from platelet.draw.elements import ALL
from platelet.draw.factorization import MOST_LAGS, shortened, step_name
from platelet.draw.families import Index, SiteFamily
from platelet.draw.outline import Outline
from platelet.ir.graph import ancestors
from platelet.tracing import Site

KINDS = {"sample": "random"}
_TELLING_STEPS = 3  # of a MarkovChain, whose later steps are all alike


def fold(outline: Outline) -> nx.DiGraph:
    graph = nx.DiGraph(plates=outline.plates)

    def add(name: str, plates: tuple[str, ...], **attributes: Any) -> None:
        letters = tuple(outline.plates[plate].letter for plate in plates)
        graph.add_node(name, plates=plates, letters=letters, subscripts=letters, **attributes)

    edges = []
    for family in outline.families.values():
        parents = _parents(outline, family)
        for name in (name for name in parents if name not in graph and name not in outline.families):
            add(name, outline.axes(name), kind="input", observed=True)
        some, whole = zip(*map(outline.shading, family.members.values()), strict=True)
        kind = KINDS.get(family.first.kind, family.first.kind)
        add(family.name, family.axes, kind=kind, observed=any(some), partly_observed=any(some) and not all(whole))
        if chain := outline.chain_of(family):
            turns = {step for at, site in family.members.items() for step in _steps(family, chain, at, site)}
            graph.add_node(family.name, chain=chain, turns=tuple(sorted(turns)))
        if kind == "factor":
            graph.add_node(family.name, label=family.name)
        edges += [(parent, family.name, edge) for parent, edge in parents.items()]
    graph.add_edges_from(edges)
    for argument, owner, _ in outline.outcomes_as_inputs():
        if (name := outline.inputs[argument].name) in graph:
            graph.add_node(name, caption=f"data of {owner}")
    return graph


def fold_network(parents: Mapping[str, Sequence[str]], n_rows: int | None) -> nx.DiGraph:
    """What `fold` makes of a network's rows, with no need to run it. Parents come before their children."""
    graph, order = nx.DiGraph(plates={"rows": PlateInfo("n", n_rows)}), {node: at for at, node in enumerate(parents)}
    in_rows = {"plates": ("rows",), "letters": ("n",), "subscripts": ("n",)}
    graph.add_nodes_from(parents, **in_rows, kind="random", observed=False, partly_observed=False)
    for child, own in parents.items():
        graph.add_edges_from(((parent, child) for parent in sorted(own, key=order.__getitem__)), whole=(), lags=(0,))
    return graph


def label_steps(graph: nx.DiGraph) -> None:
    """Say on each edge of a chain how far back it looks, or that only the steps at one end have it."""
    for _, child, edge in graph.edges(data=True):
        if chain := edge.get("recurs") or graph.nodes[child].get("chain"):
            letter, turns = graph.graph["plates"][chain].letter, graph.nodes[child].get("turns", ())
            lags = (*sorted(edge["lags"], key=abs)[:2], None) if "recurs" in edge else shortened(edge["lags"])
            if any(edge["lags"]):
                edge["steps"] = tuple("…" if lag is None else step_name(letter, lag) for lag in lags)
            elif 0 < len(only := tuple(sorted(edge.get("when", {}).get(0, ())))) < min(len(turns), MOST_LAGS + 1):
                if only in (turns[: len(only)], turns[-1:]):
                    edge["steps"] = (f"{letter} = {', '.join(map(str, only))}",)


def _steps(family: SiteFamily, chain: str | None, at: Index, site: Site) -> list[int]:
    if chain is None:
        return []
    if chain in family.loops:
        return [at[family.loops.index(chain)]]
    size = site.plates[family.plates.index(chain)].size
    return list(range(min(size, _TELLING_STEPS) if site.is_chain else size))


def _representatives(outline: Outline, family: SiteFamily) -> list[tuple[Index, Site, list[int]]]:
    """The first few members, and any later one whose parents are of another pattern, with the steps each stands for."""
    chain = outline.chain_of(family)
    steps: dict[Hashable, list[int]] = {}
    chosen = []
    for count, (at, site) in enumerate(family.members.items()):
        places = (outline.places[name] for name in outline.program.parents(site))
        parents = frozenset((parent.name, at[-1] - to[-1] if at and to else 0) for parent, to in places)
        pattern = parents, tuple(_slices(site)) if family.loops and site.arguments else ()
        if count < 2 * MOST_LAGS or pattern not in steps:
            steps[pattern] = []
            chosen.append((at, site, steps[pattern]))
        steps[pattern] += _steps(family, chain, at, site)
    return chosen


def _slices(site: Site) -> Iterator[Hashable]:
    """How much of which arguments a site reads, as far as shapes tell."""
    nodes = ancestors(site.nodes, lambda node: not node.name and bool(node.arguments))
    return ((node.arguments, node.shape) for node in nodes if node.op == "getitem" and not node.sites)


def _parents(outline: Outline, family: SiteFamily) -> dict[str, dict[str, Any]]:
    """Each parent with the attributes of its edge."""
    chain = outline.chain_of(family)
    when: dict[str, dict[int, set[int]]] = defaultdict(lambda: defaultdict(set))
    whole = defaultdict(set)
    sides: dict[str, set[tuple[int, str, int]]] = defaultdict(set)
    for at, site, steps in _representatives(outline, family):
        cells = outline.cells(site) if outline.is_lagged(family) else outline.samples(site)
        own = np.column_stack([np.tile(np.array(at, dtype=np.int64), (len(cells), 1)), cells])
        # The last question asks about every cell, so that an edge that few of them have is found too.
        for parent, table in outline.needs(site, np.vstack([cells, np.full(len(site.plates), ALL)])):
            if site.is_chain and parent == family.name:
                when[parent][1].update(steps[1:])
                continue
            table = table[table[:, 0] < len(cells)]
            lags = np.zeros(len(table), np.int64)
            for column, plate in enumerate(outline.axes(parent), start=1):
                if plate in family.axes and len(table) and len(outline.ranges[plate]) > 1:
                    apart = own[table[:, 0], family.axes.index(plate)] - table[:, column]
                    if plate == chain and ALL not in table[:, column] and not site.is_chain:
                        lags = apart
                    elif apart.any():
                        whole[parent].add(plate)
            sides[parent].update(_sides(outline, family, at, parent, table, lags))
            for lag in set(lags.tolist()) or {0}:
                if outline.is_lagged(family):
                    when[parent][lag].update(own[table[lags == lag, 0], family.axes.index(str(chain))].tolist())
                else:
                    asking = _asking(outline, site, cells[table[:, 0]], steps) if site.is_chain else steps
                    when[parent][lag].update(asking)

    inputs = (outline.inputs[name].name for name in outline.program.arguments if name in outline.inputs)
    order = {name: place for place, name in enumerate([*outline.families, *inputs])}
    return {
        parent: {"whole": tuple(sorted(whole[parent])), "lags": tuple(sorted(when[parent]))}
        | ({"sides": tuple(sorted(sides[parent]))} if sides[parent] else {})
        | ({"when": dict(when[parent])} if chain else {})
        for parent in sorted(when, key=lambda name: order.get(name, len(order)))
    }


def _sides(
    outline: Outline, family: SiteFamily, at: Index, parent: str, table: np.ndarray, lags: np.ndarray
) -> Iterator[tuple[int, str, int]]:
    loops = outline.families[parent].loops if parent in outline.families else ()
    for loop in set(loops) & set(family.loops) - {outline.chain_of(family)}:
        signs = np.sign(table[:, 1 + loops.index(loop)] - at[family.loops.index(loop)])
        yield from ((lag, loop, sign) for lag, sign in zip(lags.tolist(), signs.tolist(), strict=True))


def _asking(outline: Outline, site: Site, cells: np.ndarray, steps: list[int]) -> list[int]:
    """The steps of a MarkovChain that have a parent, given some cells that do. Any step may start a sequence."""
    is_later = cells.any() or not len(cells) or (outline.previous(site)[1:] < 0).any()
    return steps[: 0 in cells] + (steps[1:] if is_later else [])
