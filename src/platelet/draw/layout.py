"""From a graph to the one geometry that every format is written from."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from platelet.draw import labels, plates
from platelet.draw.attributes import PlateInfo, checked
from platelet.draw.edges import Edge, PlacedEdge, edges_of, placed
from platelet.draw.engine import Link, layered
from platelet.draw.geometry import Box, line, sample
from platelet.draw.marks import NOTE_SIZE, PLATE_INK, Group, Mark, Shape, Text
from platelet.draw.nodes import Look, look
from platelet.draw.pinning import UNIT, Pinboard, turned, turned_back
from platelet.draw.placing import Placer
from platelet.draw.routes import LOOP_REACH, route
from platelet.draw.sketches import Mirror, cross

if TYPE_CHECKING:
    import networkx as nx


class PlacedNode(NamedTuple):
    name: Hashable
    attributes: Mapping[str, Any]
    look: Look
    box: Box
    marks: tuple[Mark, ...]
    aside: Text | None = None


@dataclass(frozen=True)
class Layout:
    nodes: list[PlacedNode]
    edges: list[PlacedEdge]
    frames: list[plates.Frame]
    unit: float = UNIT  # points between positions that are one apart
    canvas: Box | None = None  # what the picture covers at least

    def groups(self) -> list[Group]:
        """All the ink, from the back to the front."""
        groups = [
            Group("plate", {"plate": frame.plate}, (Shape(frame.box, frame.label.colour, weight=0.7), frame.label))
            for frame in self.frames
        ]
        for edge in self.edges:
            ends = {"tail": self.nodes[edge.tail].name, "head": self.nodes[edge.head].name}
            groups.append(Group("edge", ends, edge.marks))
        for node in self.nodes:
            site = node.attributes.get("site", node.name)
            names = {"node": node.name, "site": site, "sites": list(map(str, node.attributes.get("sites", [site])))}
            groups.append(Group("node", names, (*node.marks, *filter(None, [node.aside]))))
        return groups

    def bounds(self) -> Box:
        points = [self.canvas.top_left, self.canvas.bottom_right] if self.canvas else []
        for mark in (mark for group in self.groups() for mark in group.marks):
            form = mark.box if isinstance(mark, Text) else mark.form
            points += [form.top_left, form.bottom_right] if isinstance(form, Box) else sample(form, 20.0).tolist()
        return Box.around(points)


class Plan(NamedTuple):
    """Where the nodes and plates go."""

    arrangement: plates.Arrangement
    unit: float = UNIT
    is_solved: bool = True  # the solver made it, and kept the edges off the plates' labels


def lay_out(graph: nx.Graph, mirror: Mirror | None = None, margin: float = 0.0) -> Layout:
    """With a `margin`, the picture covers that much around its nodes and plates, and its edges keep within it."""
    graph = checked(graph)
    if not graph:
        return Layout([], [], [])
    edges, looks = edges_of(graph), [look(name, attributes) for name, attributes in graph.nodes(data=True)]
    return inked(graph, looks, edges, plan(graph, looks, edges, mirror), margin)


def inked(graph: nx.Graph, looks: list[Look], edges: list[Edge], where: Plan, margin: float = 0.0) -> Layout:
    """Route the edges and place the labels."""
    centres, frames, suggested = where.arrangement
    nodes = [
        PlacedNode(name, data, own, own.box._replace(centre=centre), tuple(mark.moved(centre) for mark in own.marks))
        for (name, data), own, centre in zip(graph.nodes(data=True), looks, centres, strict=True)
    ]
    solid, borders = [node.box for node in nodes], [frame.box.outline() for frame in frames]
    corners = (corner for box in (*solid, *(f.box for f in frames)) for corner in (box.top_left, box.bottom_right))
    canvas = Box.around(corners).grown(margin) if margin else None

    if not where.is_solved or any(cross(a.members, b.members) for a in frames for b in frames):
        straight = [] if where.is_solved else [line(centres[edge.tail], centres[edge.head]) for edge in edges]
        placer = Placer(solid, borders + straight)
        frames = [frame._replace(label=placer.in_margin(frame, 0.5 if where.is_solved else 4.0)) for frame in frames]
    solid += [frame.label.box for frame in frames]
    paths = route(solid, edges, suggested, canvas)
    drawn = [placed(edge, path, solid[edge.tail], solid[edge.head]) for edge, path in zip(edges, paths, strict=True)]

    placer = Placer(solid, [*(edge.shaft.form for edge in drawn), *borders])
    for number, node in enumerate(nodes):
        if node.look.aside:
            nodes[number] = node._replace(aside=placer.beside(node.box, node.look.aside, node.look.shape == "dot"))
    for number, edge in enumerate(edges):
        if edge.text:
            drawn[number] = drawn[number]._replace(label=placer.along(drawn[number], edge.text))
    return Layout(nodes, drawn, frames, where.unit, canvas)


def plan(graph: nx.Graph, looks: list[Look], edges: list[Edge], mirror: Mirror | None = None) -> Plan:
    names, frames, direction = list(graph), _frames(graph), graph.graph.get("direction", "down")
    links = [edge.link for edge in edges if edge.tail != edge.head]
    pins = {n: complex(pos[0], -pos[1]) for n, (_, pos) in enumerate(graph.nodes(data="pos")) if pos is not None}
    rooms = _rooms(looks, edges)
    if len(pins) == len(names):
        return Plan(*Pinboard(names, rooms, links, frames).pin(pins, []), is_solved=False)

    texts = [edge.text.box.width for edge in edges if edge.text and edge.tail != edge.head]
    gaps = 34 + 48j if texts else 20 + 30j
    gaps += 1j * min(len(links) / 8, 25)  # more edges need more room to be told apart
    if direction == "down":
        found = _arranged(graph, rooms, links, frames, gaps, mirror)
    else:
        gaps += 1j * max(max(texts, default=0) - 30, 0) * (direction != "up")
        found = _turned(graph, rooms, links, frames, gaps, mirror)
    if len(pins) > 1:
        return Plan(*Pinboard(names, rooms, links, found.frames).pin(pins, found.centres), is_solved=False)
    shift = sum(UNIT * pin - found.centres[node] for node, pin in pins.items())
    return Plan(found.moved(shift), is_solved=direction == "down")


def _turned(
    graph: nx.Graph,
    rooms: list[Box],
    links: list[Link],
    frames: list[plates.Frame],
    gaps: complex,
    mirror: Mirror | None,
) -> plates.Arrangement:
    direction, texts = graph.graph["direction"], {frame.plate: frame.label for frame in frames}
    bare = [frame._replace(label=Text(())) for frame in frames]
    down = _arranged(graph, [turned_back(room, direction) for room in rooms], links, bare, gaps, mirror)
    labelled = [frame._replace(label=texts[frame.plate]) for frame in down.frames]
    curves = {pair: tuple(turned(point, direction) for point in curve) for pair, curve in down.curves.items()}
    guess = plates.Arrangement([turned(centre, direction) for centre in down.centres], labelled, curves)
    return Pinboard(list(graph), rooms, links, labelled).spread(guess)


def _arranged(
    graph: nx.Graph,
    rooms: list[Box],
    links: list[Link],
    frames: list[plates.Frame],
    gaps: complex,
    mirror: Mirror | None,
) -> plates.Arrangement:
    numbers = {name: number for number, name in enumerate(graph)}
    if mirror:
        return plates.arrange_mirrored(rooms, links, frames, gaps, mirror)
    if frames:
        return plates.arrange(rooms, links, frames, gaps)
    rows, columns = (
        [found for group in graph.graph.get(key, ()) if (found := [numbers[name] for name in group if name in numbers])]
        for key in ("rows", "columns")
    )
    if sum(map(len, rows)) == len(numbers):
        return plates.arrange_rows(rooms, links, rows, columns, gaps + 6)
    centres, curves = layered(rooms, links, gaps=gaps)
    return plates.Arrangement(centres, [], curves)


def _rooms(looks: list[Look], edges: list[Edge]) -> list[Box]:
    """Each node with what stands beside it: its name, a loop, or the labels of a two-way pair."""
    corners = [[own.box.top_left, own.box.bottom_right] for own in looks]
    for own, points in zip(looks, corners, strict=True):
        if own.aside and own.shape == "dot":
            reach = complex(own.aside.box.width / 2, own.box.height / 2 + own.aside.box.height + 2)
            points += [-reach, complex(reach.real)]
        elif own.aside:
            points.append(complex(own.box.width / 2 + own.aside.box.width + 5))
    counts = Counter(frozenset(edge[:2]) for edge in edges)
    for edge in edges:
        width = edge.text.box.width if edge.text else 0
        if edge.tail == edge.head:
            corners[edge.head].append(complex(looks[edge.head].box.width / 2 + LOOP_REACH + width + 5 * bool(width)))
        elif width and counts[frozenset(edge[:2])] > 1:
            corners[min(edge[:2])] += [-width - 14, width + 14]
            corners[max(edge[:2])] += [-width - 14, width + 14]
    return [own.box if len(points) == 2 else Box.around(points) for own, points in zip(looks, corners, strict=True)]


def _frames(graph: nx.Graph) -> list[plates.Frame]:
    members = defaultdict(set)
    for number, (_, held_by) in enumerate(graph.nodes(data="plates")):
        for plate in held_by or ():
            members[plate].add(number)
    known = graph.graph.get("plates", {})
    frames = [
        plates.Frame(plate, frozenset(nodes), _plate_label(plate, known.get(plate))) for plate, nodes in members.items()
    ]
    order = {plate: place for place, plate in enumerate(known)}
    return sorted(frames, key=lambda frame: (-len(frame.members), order.get(frame.plate, 0)))


def _plate_label(name: Hashable, info: PlateInfo | None) -> Text:
    if info is None:
        return Text(labels.plain(name), 0j, NOTE_SIZE, PLATE_INK)
    text, size = str(info.copy_of or name), "" if info.size is None else f" ({info.size:,})"
    if info.label is not None:
        label = labels.formula(info.label) if len(str(info.label)) == 1 else labels.rich(info.label)
    elif text == "∞":
        label = labels.joined(text)
    elif re.fullmatch("[A-Z]", text):  # it is named by its size, as in a textbook
        label = labels.formula(text if info.size is None else f"{text} = {info.size:,}")
    elif not info.letter or text.split()[-1:] == [info.letter]:
        label = labels.formula(text + size) if info.letter else labels.joined(text + size)
    else:
        label = labels.joined(labels.formula(info.letter), f" ∈ {text}{size}")
    is_short = len(label) <= 2
    return Text(label.label, 0j, NOTE_SIZE + 2 * is_short, info.color or PLATE_INK)
