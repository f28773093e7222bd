"""Learning as inference: the training plate, one test case outside it, and the parameters between."""

import itertools

import networkx as nx

from platelet.draw.layout import Layout, lay_out
from platelet.draw.picture import Picture
from platelet.draw.sketches import Mirror
from platelet.errors import PlateletError, did_you_mean, listing


def learning_picture(graph: nx.DiGraph, target: str | None, plate: str | None) -> Picture:
    """The test case mirrors the plate: on the right, or underneath if that is much tidier."""
    both = _with_test_case(graph, target, plate)
    originals = [list(graph).index(both.nodes[copy]["label"]) for copy in both if copy not in graph]
    beside, below = (lay_out(both, Mirror(originals, is_upright)) for is_upright in (True, False))
    return Picture([below if _tangle(below) + 2 < _tangle(beside) else beside])


def _tangle(layout: Layout) -> int:
    """How many pairs of edges would cross if they were straight."""

    def straddles(a: complex, b: complex, c: complex, d: complex) -> bool:
        return ((c - a) / (b - a)).imag * ((d - a) / (b - a)).imag < -1e-9

    ends = [(layout.nodes[edge.tail].box.centre, layout.nodes[edge.head].box.centre) for edge in layout.edges]
    pairs = itertools.combinations([(a, b) for a, b in ends if a != b], 2)
    return sum(straddles(*one, *other) and straddles(*other, *one) for one, other in pairs)


def _with_test_case(graph: nx.DiGraph, target: str | None, plate: str | None) -> nx.DiGraph:
    """Add `x[new]` for each node `x` of the plate. The target is unshaded there; other data stay given."""
    plated = [node for node, data in graph.nodes(data=True) if data["plates"] and data["kind"] == "random"]
    if not plated:
        raise PlateletError("The model has no plate of training rows to set a test case beside.")
    if target is None:
        target = ([node for node in plated if graph.nodes[node]["observed"]] or plated)[-1]
    if target not in plated:
        raise PlateletError(f"The target {target!r} is no site in a plate.{did_you_mean(target, plated)}")
    choices = graph.nodes[target]["plates"]
    if plate is None:
        plate = max(choices, key=list(graph.graph["plates"]).index)
    if plate not in choices:
        raise PlateletError(f"Site {target!r} is not in plate {plate!r}. Its plates are {listing(choices)}.")

    result = graph.copy()
    copies = {node: f"{node}[new]" for node, plates in graph.nodes(data="plates") if plate in plates}
    # A plate inside the training plate is copied with it; one that crosses it is shared.
    shared = {name for node, plates in graph.nodes(data="plates") if node not in copies for name in plates}
    known = result.graph["plates"] = dict(graph.graph["plates"])
    known |= {f"new {name}": info for name, info in known.items() if name not in shared}
    for node, copy in copies.items():
        attributes = graph.nodes[node] | {"label": node, "partly_observed": False}
        attributes["observed"] &= node != target
        if attributes.get("chain") == plate:
            raise PlateletError(
                f"The steps of {plate!r} form a chain, so no one of them stands apart as a test case. "
                "Put the chain in a plate of sequences and pass that as plate=."
            )
        held_by = attributes["plates"]
        attributes["subscripts"] = tuple("new" if name == plate else known[name].letter for name in held_by)
        attributes["plates"] = tuple(name if name in shared else f"new {name}" for name in held_by if name != plate)
        result.add_node(copy, **attributes)
    for parent, child, attributes in graph.edges(data=True):
        if child in copies:
            result.add_edge(copies.get(parent, parent), copies[child], **attributes)
    return result
