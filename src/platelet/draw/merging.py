"""Draw several sites as one node, or leave a site out."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import networkx as nx

from platelet.draw.families import unused
from platelet.errors import PlateletError, did_you_mean
from platelet.reachability import reachable

Attributes = Mapping[str, Any]
Groups = Mapping[str, Sequence[str]]
"""The name of each merged node, with the sites that it stands for."""

_WEIGHT = re.compile(r"(.+?)(?:\$\$\$.+|(?:\..+)?\.(?:weight|bias)\w*)")  # from pyro.module, or from a PyroModule
_DIFFERENCES = {"plates": "in different plates", "kind": "of different kinds", "turns": "at different steps"}


def site_of(graph: nx.DiGraph, node: str) -> str:
    """The folded graph's name for a node: `z` for `z[3]`."""
    return graph.nodes[node].get("site", node)


def modules(folded: nx.DiGraph, taken: Groups, kept: Collection[str]) -> dict[str, list[str]]:
    """The weights of each network, less those that are `kept` apart."""
    found = defaultdict(list)
    for name, kind in folded.nodes(data="kind"):
        if kind in ("param", "random") and name not in kept and (match := _WEIGHT.fullmatch(name)):
            found[match[1]].append(name)
    groups: dict[str, list[str]] = {}
    for module, names in found.items():
        name = unused(module, {*folded, *taken})
        if (len(names) > 1 or "$$$" in names[0]) and not obstacle(folded, {**taken, **groups, name: names}):
            groups[name] = names
    return groups


def obstacle(folded: nx.DiGraph, groups: Groups) -> str | None:
    """Why one node for each group would misstate the model."""
    counts = Counter(name for names in groups.values() for name in {*names})
    for group, names in groups.items():
        if group in folded and group not in counts:
            return f"{group!r} is the name of another node. Choose a new one."
        if shared := [name for name in names if counts[name] > 1]:
            return f"{shared[0]!r} is in more than one group."
        if why := _mismatch(folded, names) if names else f"{group!r} has no sites.":
            return why
    if nx.is_directed_acyclic_graph(_same_step(folded)):
        for cycle in nx.simple_cycles(_same_step(_contracted(folded, groups))):
            return f"the arrows would form the cycle {' → '.join([*cycle, cycle[0]])}. Merge those nodes too."
    return None


def _mismatch(folded: nx.DiGraph, names: Sequence[str]) -> str | None:
    for name in names:
        if name not in folded:
            return f"there is no node {name!r}.{did_you_mean(name, folded)}"
        for key, fault in _DIFFERENCES.items():
            if folded.nodes[name].get(key) != folded.nodes[names[0]].get(key):
                return f"{names[0]!r} and {name!r} are {fault}."
    for parent, child, whole in folded.subgraph(names).edges(data="whole"):
        if whole and parent != child:
            return f"each {child!r} depends on other members of {parent!r} than its own."
    return None


def require_mergeable(folded: nx.DiGraph, groups: Groups) -> None:
    if groups and (why := obstacle(folded, groups)):
        raise PlateletError(f"merge= cannot be drawn: {why}")


def _same_step(graph: nx.DiGraph) -> nx.DiGraph:
    """Without the edges that come from an earlier step."""
    result = nx.DiGraph()
    result.add_nodes_from(graph)
    result.add_edges_from((a, b) for a, b, lags in graph.edges(data="lags", default=(0,)) if min(lags) <= 0 and a != b)
    return result


def merged(graph: nx.DiGraph, groups: Groups) -> nx.DiGraph:
    """A copy of a folded or a ground graph, in which parents still come before their children."""
    result = _contracted(graph, groups)
    if not (groups and nx.is_directed_acyclic_graph(arrows := _same_step(result))):
        return result
    places = {node: place for place, node in enumerate(result)}
    ordered = nx.DiGraph(**result.graph)
    ordered.add_nodes_from(
        (node, result.nodes[node]) for node in nx.lexicographical_topological_sort(arrows, places.get)
    )
    ordered.add_edges_from(result.edges(data=True))
    return ordered


def _contracted(graph: nx.DiGraph, groups: Groups) -> nx.DiGraph:
    owners = {name: group for group, names in groups.items() for name in names}
    result, renamed = nx.DiGraph(**graph.graph), {}
    for node, data in graph.nodes(data=True):
        site = site_of(graph, node)
        name = renamed[node] = owners[site] + node[len(site) :] if site in owners else node
        if name in result:
            first = result.nodes[name]
            is_mixed = first["observed"] != data["observed"] or data.get("partly_observed")
            first.update(observed=first["observed"] or data["observed"])
            first.update(partly_observed=bool(is_mixed or first.get("partly_observed")))
        elif site in owners:
            named = {"label": owners[site]} if "label" in data else {}
            result.add_node(name, **data | named | {"site": owners[site], "sites": tuple(groups[owners[site]])})
        else:
            result.add_node(name, **data)
    for child in graph:
        for parent, edge in graph.pred[child].items():
            if renamed[parent] == renamed[child] and parent != child:
                edge = _looking_back(edge)
                if not edge["lags"]:
                    continue
            _join(result, renamed[parent], renamed[child], edge)
    return result


def _looking_back(edge: Mapping[str, Any]) -> dict[str, Any]:
    when = {lag: steps for lag, steps in edge.get("when", {}).items() if lag}
    return {**edge, "when": when, "lags": tuple(sorted(when))}


def _join(graph: nx.DiGraph, parent: str, child: str, edge: Mapping[str, Any]) -> None:
    """Add an edge, or widen the one that is there to say what both do."""
    if not graph.has_edge(parent, child):
        graph.add_edge(parent, child, **edge)
        return
    known = graph.edges[parent, child]
    for key in {"lags", "whole", "sides"} & edge.keys():
        known[key] = tuple(sorted({*known.get(key, ()), *edge[key]}))
    if "recurs" in edge:
        known["recurs"] = edge["recurs"]
    if "when" in edge and "when" in known:
        known["when"] = {lag: {*known["when"].get(lag, ()), *edge["when"].get(lag, ())} for lag in known["lags"]}
    else:
        known.pop("when", None)


def without(graph: nx.DiGraph, hidden: Collection[str]) -> nx.DiGraph:
    """A copy in which each path through a hidden node is an edge."""
    result = merged(graph, {})
    for node in [node for node in graph if node in hidden or site_of(graph, node) in hidden]:
        entering, leaving, hidden_one = dict(result.pred[node]), dict(result.succ[node]), result.nodes[node]
        loop = entering.pop(node, None)
        leaving.pop(node, None)
        result.remove_node(node)
        for (parent, first), (child, second) in itertools.product(entering.items(), leaving.items()):
            edge = {key: value for key, value in second.items() if key in ("dashed", "constraint")}
            if "lags" in second:
                edge |= _lags_through(hidden_one, first, loop, second, result.nodes[parent], result.nodes[child])
            _join(result, parent, child, edge)
    return result


def _lags_through(
    hidden: Attributes, first: Attributes, loop: Attributes | None, second: Attributes, *ends: Attributes
) -> dict[str, Any]:
    """Of the paths along two edges, which may go round the hidden node's own `loop` any number of times."""
    chain = ends[1].get("chain") or hidden.get("chain") or second.get("recurs")
    if not all(chain in end["plates"] for end in ends):
        return {"lags": (0,)}
    lags = {a + b for a in first.get("lags") or (0,) for b in second["lags"] or (0,)}
    strides = [lag for lag in loop.get("lags", ()) if lag] if loop else []
    if strides:
        turns = hidden.get("turns", (0,))
        most = max(turns[-1] - turns[0], max(map(abs, lags)) + max(map(abs, strides)))
        lags = reachable(lags, lambda lag: (lag + stride for stride in strides if abs(lag + stride) <= most))
    recurs = strides or "recurs" in first or "recurs" in second
    return {"lags": tuple(sorted(lags))} | ({"recurs": chain} if recurs else {})
