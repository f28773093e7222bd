"""A guide's dependences, in dashes over the diagram of its model."""

from collections.abc import Callable
from typing import Any

import networkx as nx

from platelet.draw import merging
from platelet.draw.folding import fold
from platelet.draw.outline import Outline
from platelet.errors import ModelError, PlateletError, did_you_mean
from platelet.tracing import read_program


def _read(guide: Callable[..., Any], model: Outline) -> Outline:
    if not callable(guide) or (guide if isinstance(guide, type) else type(guide)).__module__.startswith("pyro.infer"):
        raise PlateletError("guide= takes a Pyro function that you wrote. An automatic guide has no arrows of its own.")
    binding = model.program.binding
    arrays = {name: binding.filled(name).numpy() for name in (*binding.arrays, *binding.absent)}

    def run(**values: Any) -> None:
        binding.guide_call(guide, values)()

    vars(run).update(keywords=list(arrays))
    try:
        program = read_program(run, arrays or None, roll=False, join=False)
    except PlateletError as error:
        raise ModelError(f"The guide cannot be read. {error}") from error
    return Outline(program, (), model.invented, (), {plate: info.letter for plate, info in model.plates.items()})


def guide_graph(function: Callable[..., Any], model: Outline, folds_modules: bool) -> nx.DiGraph:
    """Its folded graph, in which an argument has the name of the model's site that observes it."""
    guide = _read(function, model)
    graph = fold(guide)
    for name, kind in graph.nodes(data="kind"):
        if kind == "random" and name not in model.families:
            raise ModelError(f"The guide samples {name!r}, but the model does not.{did_you_mean(name, model.families)}")
    observers = {key: family.name for family in model.families.values() for key in family.first.fed_by}
    inputs = {found.name: observers.get(argument, argument) for argument, found in guide.inputs.items()}
    graph = nx.relabel_nodes(graph, {name: inputs[name] for name in inputs if name in graph})
    return merging.merged(graph, merging.modules(graph, {}, ()) if folds_modules else {})


def overlaid(graph: nx.DiGraph, guide: nx.DiGraph) -> nx.DiGraph:
    """Nodes that only the guide has are added. An edge that both have gets a dashed `twin`."""
    owners = {site: node for node, sites in graph.nodes(data="sites") for site in sites or [node]}
    owners |= {node: node for node in graph}
    result = graph.copy()
    result.graph["plates"] = graph.graph["plates"] | guide.graph["plates"] | graph.graph["plates"]
    for node, data in guide.nodes(data=True):
        if node not in owners and guide.succ[node]:
            result.add_node(node, **data, dashed=True)
    edges = {(owners.get(a, a), owners.get(b, b), a == b): edge for a, b, edge in guide.edges(data=True)}
    for (parent, child, is_loop), edge in edges.items():
        if child in result and (parent != child or is_loop):
            dashed = edge | {"dashed": True, "constraint": parent not in graph}
            result.add_edge(parent, child, **({"twin": True} if graph.has_edge(parent, child) else dashed))
    return result
