"""Learning as inference: the training plate, one test case outside it, and the parameters between."""

import itertools
from typing import Literal

import networkx as nx

from platelet.draw.factorization import factorization, sides_of
from platelet.draw.layout import Layout, lay_out
from platelet.draw.picture import Picture
from platelet.draw.sketches import Mirror
from platelet.draw.views import Views
from platelet.errors import PlateletError, did_you_mean, listing

NEW = "[new]"


class LearningPicture(Picture):
    """The test case mirrors the plate: on the right, or underneath if that is much tidier."""

    def __init__(self, views: Views, target: str | None, plate: str | None) -> None:
        graph = views.plates(apart=[target] if target else [])
        self._whole = _with_test_case(graph, *_chosen(graph, target, plate))
        views.style.apply(self._whole)
        self.graph = views.shown(self._whole)
        drawn = views.style.finished(self.graph)
        super().__init__([_laid_out(drawn)])

    def factorization(self, format: Literal["text", "latex", "html"] = "text") -> str:
        """The joint distribution of the parameters, the training rows and the test case."""
        return factorization(self._whole, format)


def _laid_out(graph: nx.DiGraph) -> Layout:
    names = list(graph)
    copies = [name for name in names if name.endswith(NEW) and name.removesuffix(NEW) in graph]
    is_pinned = any("pos" in data for data in graph.nodes.values())
    if is_pinned or not copies or names[-len(copies) :] != copies:
        return lay_out(graph)
    originals = [names.index(copy.removesuffix(NEW)) for copy in copies]
    beside, below = (lay_out(graph, Mirror(originals, is_upright)) for is_upright in (True, False))
    return below if _tangle(below) + 2 < _tangle(beside) else beside


def _tangle(layout: Layout) -> int:
    """How many pairs of edges would cross if they were straight."""

    def straddles(a: complex, b: complex, c: complex, d: complex) -> bool:
        return ((c - a) / (b - a)).imag * ((d - a) / (b - a)).imag < -1e-9

    ends = [(layout.nodes[edge.tail].box.centre, layout.nodes[edge.head].box.centre) for edge in layout.edges]
    pairs = itertools.combinations([(a, b) for a, b in ends if a != b], 2)
    return sum(straddles(*one, *other) and straddles(*other, *one) for one, other in pairs)


def _chosen(graph: nx.DiGraph, target: str | None, plate: str | None) -> tuple[str, str]:
    plated = [node for node, data in graph.nodes(data=True) if data["plates"] and data["kind"] == "random"]
    if not plated:
        raise PlateletError("The model has no plate of training rows to set a test case beside.")
    if target is None:
        target = ([node for node in plated if graph.nodes[node]["observed"]] or plated)[-1]
    if target not in plated:
        raise PlateletError(f"The target {target!r} is no site in a plate.{did_you_mean(target, plated)}")
    choices = graph.nodes[target]["plates"]
    if plate is None:
        own = (name for name in choices if not graph.graph["plates"][name].of_columns)
        plate = max(own, key=list(graph.graph["plates"]).index)
    if plate not in choices:
        raise PlateletError(f"Site {target!r} is not in plate {plate!r}. Its plates are {listing(choices)}.")
    return target, plate


def _with_test_case(graph: nx.DiGraph, target: str, plate: str) -> nx.DiGraph:
    """Add `x[new]` for each node `x` of the plate. The target is unshaded there; other data stay given."""
    result = graph.copy()
    copies = {node: node + NEW for node, plates in graph.nodes(data="plates") if plate in plates}
    # A plate inside the training plate is copied with it; one that crosses it is shared.
    shared = {name for node, plates in graph.nodes(data="plates") if node not in copies for name in plates}
    known = result.graph["plates"] = dict(graph.graph["plates"])
    known |= {f"new {name}": info._replace(copy_of=name) for name, info in known.items() if name not in shared}
    for node, copy in copies.items():
        attributes = graph.nodes[node] | {"site": node, "partly_observed": False}
        attributes.pop("pos", None)
        attributes["observed"] &= node != target
        if attributes.get("chain") == plate:
            raise PlateletError(
                f"The steps of {plate!r} form a chain, so no one of them stands apart as a test case. "
                "Put the chain in a plate of sequences and pass that as plate=."
            )
        held_by = attributes["plates"]
        attributes["subscripts"] = tuple("new" if name == plate else known[name].letter for name in held_by)
        attributes["plates"] = tuple(name if name in shared else f"new {name}" for name in held_by if name != plate)
        if attributes.get("chain") and attributes["chain"] not in shared:
            attributes["chain"] = f"new {attributes['chain']}"
        result.add_node(copy, **attributes)
    for parent, child, attributes in graph.edges(data=True):
        if child in copies:
            if 0 in (sides_of(graph, parent, child, plate) or (0,)):  # otherwise it needs only other turns
                result.add_edge(copies.get(parent, parent), copies[child], **attributes)
            if plate in attributes.get("whole", ()):  # it needs the training rows too
                result.add_edge(parent, copies[child], **attributes)
    return result
