"""From a graph to the one geometry that every format is written from."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from platelet.draw import labels, plates
from platelet.draw.engine import Link, layered
from platelet.draw.geometry import Box, Curve, Obstacles, sample
from platelet.draw.marks import INK, NOTE_SIZE, PLATE_INK, Mark, Shape, Text
from platelet.draw.nodes import Look, look, node_label
from platelet.draw.routes import LOOP_REACH, route, with_arrow
from platelet.draw.sketches import Mirror
from platelet.errors import PlateletError

if TYPE_CHECKING:
    import networkx as nx


class PlateInfo(NamedTuple):
    """What `graph.graph["plates"]` may say about each plate."""

    letter: str  # the subscript that runs over it
    size: int | None = None


class PlacedNode(NamedTuple):
    name: Hashable
    attributes: Mapping[str, Any]
    box: Box
    marks: tuple[Mark, ...]


class PlacedEdge(NamedTuple):
    tail: int
    head: int
    shaft: Shape
    arrow: Curve
    label: Text | None = None


@dataclass(frozen=True)
class Layout:
    nodes: list[PlacedNode]
    edges: list[PlacedEdge]
    frames: list[plates.Frame]
    notes: list[Text]  # names that stand beside their nodes

    def marks(self) -> list[Mark]:
        """All the ink, from the back to the front."""
        marks: list[Mark] = [Shape(frame.box, stroke=PLATE_INK, weight=0.7) for frame in self.frames]
        for edge in self.edges:
            marks.append(edge.shaft)
            if edge.arrow:
                marks.append(Shape(edge.arrow, stroke=None, fill=edge.shaft.stroke))
        marks += [mark for node in self.nodes for mark in node.marks]
        marks += [frame.label for frame in self.frames]
        return [*marks, *(edge.label for edge in self.edges if edge.label), *self.notes]

    def bounds(self) -> Box:
        points: list[complex] = []
        for mark in self.marks():
            form = mark.box if isinstance(mark, Text) else mark.form
            points += [form.top_left, form.bottom_right] if isinstance(form, Box) else list(sample(form, 20.0))
        return Box.around(points)


def lay_out(graph: nx.Graph, mirror: Mirror | None = None) -> Layout:
    names = list(graph)
    if not names:
        return Layout([], [], [], [])
    numbers = {name: number for number, name in enumerate(names)}
    edges = {(numbers[tail], numbers[head]): data for tail, head, data in graph.edges(data=True)}
    for (tail, head), data in list(edges.items()):
        if tail > head and data.get("undirected") and edges.get((head, tail), {}).get("undirected"):
            del edges[tail, head]  # one line stands for both directions
    texts = {pair: _edge_text(names[pair[0]], names[pair[1]], data) for pair, data in edges.items()}
    looks = [look(name, graph.nodes[name]) for name in names]
    asides = {
        number: Text(node_label(name, graph.nodes[name]), size=NOTE_SIZE)
        for number, name in enumerate(names)
        if graph.nodes[name].get("kind") == "factor" and "label" in graph.nodes[name]
    }
    rooms = [_room(looks[n], (n, n) in edges, texts.get((n, n)) or asides.get(n)) for n in range(len(names))]
    for (tail, head), text in texts.items():  # labels stand on both sides of a two-way pair
        if text and tail != head and (head, tail) in edges:
            reach = complex(text.box.width + 14)
            rooms[head] = Box.around([rooms[head].top_left, rooms[head].bottom_right, -reach, reach])
    links = [Link(*pair, ranks=0 in data.get("lags", (0,))) for pair, data in edges.items() if pair[0] != pair[1]]
    is_labelled = any(text for (tail, head), text in texts.items() if tail != head)
    centres, frames, suggested = _arranged(graph, rooms, links, is_labelled, mirror)
    nodes = [
        PlacedNode(name, graph.nodes[name], box._replace(centre=centre), tuple(mark.moved(centre) for mark in marks))
        for name, (box, marks), centre in zip(names, looks, centres, strict=True)
    ]

    placer = _Placer((node.box for node in nodes), (frame.box.outline() for frame in frames))
    frames = [frame._replace(label=_label_in_the_clear(frame, placer)) for frame in frames]
    solid = [node.box for node in nodes] + [frame.label.box for frame in frames]
    curves = route(solid, list(edges), suggested)
    drawn = [_edge(pair, curves[pair], nodes, data, graph.is_directed()) for pair, data in edges.items()]
    placer = _Placer(solid, [*(edge.shaft.form for edge in drawn), *(f.box.outline() for f in frames)])
    notes = [placer.place(text, _around(nodes[number].box, text)) for number, text in asides.items()]
    for position, edge in enumerate(drawn):
        if text := texts[edge.tail, edge.head]:
            drawn[position] = edge._replace(label=placer.place(text, _along(edge, text)))
    return Layout(nodes, drawn, frames, notes)


def _arranged(
    graph: nx.Graph, rooms: list[Box], links: list[Link], is_labelled: bool, mirror: Mirror | None
) -> plates.Arrangement:
    gaps = 34 + 48j if is_labelled else 20 + 30j
    gaps += 1j * min(len(links) / 8, 25)  # more edges need more room to be told apart
    frames, numbers = _frames(graph), {name: number for number, name in enumerate(graph)}
    if mirror:
        return plates.arrange_mirrored(rooms, links, frames, gaps, mirror)
    if frames:
        return plates.arrange(rooms, links, frames, gaps)
    if rows := [[numbers[name] for name in row] for row in graph.graph.get("rows", ())]:
        return plates.arrange_rows(rooms, links, rows, gaps + 6)
    centres, curves = layered(rooms, links, gaps=gaps)
    return plates.Arrangement(centres, [], curves)


def _room(node: Look, looped: bool, aside: Text | None) -> Box:
    """The node with what stands to its right: a loop, a label, or both."""
    extra = (LOOP_REACH if looped else 0) + (aside.box.width + 5 if aside else 0)
    return node.box if not extra else Box(complex(extra / 2), node.box.width + extra, node.box.height)


def _frames(graph: nx.Graph) -> list[plates.Frame]:
    members = defaultdict(set)
    for number, (_, held_by) in enumerate(graph.nodes(data="plates")):
        if isinstance(held_by, str):
            held_by = [held_by]
        for plate in sorted(held_by, key=str) if isinstance(held_by, set | frozenset) else held_by or ():
            members[plate].add(number)
    known = graph.graph.get("plates", {})
    frames = [
        plates.Frame(plate, frozenset(nodes), Text(_plate_label(plate, known.get(plate)), 0j, NOTE_SIZE, PLATE_INK))
        for plate, nodes in members.items()
    ]
    return sorted(frames, key=lambda frame: -len(frame.members))


def _plate_label(name: Hashable, info: PlateInfo | None) -> labels.Label:
    if info is None:
        return labels.plain(name)
    size = "" if info.size is None else f" ({info.size:,})"
    return (
        labels.Span(info.letter, italic=True),
        *labels.plain(size if name == info.letter else f" ∈ {name}{size}"),
    )


def _edge_text(tail: Hashable, head: Hashable, data: Mapping[str, Any]) -> Text | None:
    if (confidence := data.get("confidence")) is not None:
        if not -1e-6 <= confidence <= 1 + 1e-6:
            raise PlateletError(f"Edge {tail!r} → {head!r} has confidence {confidence}. Give one from 0 to 1.")
        return Text(labels.plain(f"{abs(confidence):.2f}"), size=NOTE_SIZE - 1, colour=PLATE_INK)
    if steps := data.get("steps"):
        return Text(labels.formula(", ".join(steps)), size=NOTE_SIZE)
    return None


def _edge(
    pair: tuple[int, int], curve: Curve, nodes: list[PlacedNode], data: Mapping[str, Any], directed: bool
) -> PlacedEdge:
    confidence = data.get("confidence")
    weight = 0.9 if confidence is None else 0.35 + 1.85 * float(confidence)
    length = 5.6 + 1.9 * weight if directed and not data.get("undirected") else 0
    shaft, arrow = with_arrow(curve, nodes[pair[0]].box, nodes[pair[1]].box, length)
    return PlacedEdge(*pair, Shape(shaft, INK, weight=weight, dashed=0 not in data.get("lags", (0,))), arrow)


def _label_in_the_clear(frame: plates.Frame, placer: _Placer) -> Text:
    """A plate's label slides along its margin if another plate's border runs through it."""
    reach = (frame.box.width - frame.label.box.width) / 2 - plates.INSET
    home = frame.label.centre
    spots = frame.box.centre.real + np.linspace(-reach, reach, 15) + 1j * home.imag
    return placer.place(frame.label.moved(-home), sorted(spots.tolist(), key=lambda spot: abs(spot - home)))


def _around(box: Box, text: Text) -> list[complex]:
    x, y = (box.width + text.box.width) / 2 + 4, (box.height + text.box.height) / 2 + 2
    return [box.centre + offset for offset in (x, -x, x - 0.6j * y, x + 0.6j * y, -1j * y, 1j * y)]


def _along(edge: PlacedEdge, text: Text) -> list[complex]:
    """Spots on either side of an edge, from its middle outwards."""
    assert not isinstance(edge.shaft.form, Box)
    points = sample(edge.shaft.form, 1.0)
    if edge.tail == edge.head:
        return [complex(points[points.real.argmax()]) + text.box.width / 2 + 3]
    spots = []
    for share in (0.5, 0.4, 0.6, 0.3, 0.7, 0.2, 0.8, 0.1):
        at = int(share * (len(points) - 1))
        heading = points[min(at + 2, len(points) - 1)] - points[max(at - 2, 0)]
        normal = 1j * heading / abs(heading)
        reach = (abs(normal.real) * text.box.width + abs(normal.imag) * text.box.height) / 2 + 2.5
        spots += [complex(points[at] + side * reach * normal) for side in (-1, 1)]
    return spots


class _Placer:
    """Puts small labels where they cover the least."""

    def __init__(self, boxes: Iterable[Box], curves: Iterable[Any]) -> None:
        self._boxes, self._curves = list(boxes), list(curves)
        self._ink: np.ndarray | None = None

    def place(self, text: Text, spots: list[complex]) -> Text:
        if self._ink is None:
            self._ink = np.concatenate([np.zeros(0, complex), *(sample(curve, 2.0) for curve in self._curves)])
        options = [text.moved(spot) for spot in spots]
        region = Box.around(spots).grown(text.box.width + text.box.height)
        ink = self._ink[Obstacles([region]).distances(self._ink)[0] < 0]
        near = [box for box in self._boxes if box.overlaps(region)]
        costs = (Obstacles([option.box for option in options]).distances(ink) < 0.5).sum(axis=1)
        costs += [100 * sum(option.box.overlaps(box) for box in near) for option in options]
        best = options[int(costs.argmin())]
        self._boxes.append(best.box.grown(1))
        return best
