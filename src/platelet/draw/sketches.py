"""First guesses at where the nodes of a plate diagram go. Only their order matters."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from platelet.draw.engine import Link, layered
from platelet.draw.geometry import Box, Curve

Members = frozenset[int]
MOST_NESTINGS = 4
SMALL = 60  # nodes; a larger diagram gets one sketch, and keeps its spacing


class Sketch(NamedTuple):
    centres: list[complex]
    curves: dict[tuple[int, int], Curve]
    clusters: list[Members]  # the plates that are sure to be whole in it
    beside: Members = frozenset()  # nodes that stand at the side of the main plate


def cross(first: Members, second: Members) -> bool:
    return bool(first & second and first - second and second - first)


def sketches(boxes: Sequence[Box], links: Sequence[Link], plates: list[Members], gaps: complex) -> Iterator[Sketch]:
    """Plates come largest first. Graphviz can only nest them, so each crossing one gets a turn."""
    crossing = [members for members in plates if any(cross(members, other) for other in plates)]
    main = max(plates, key=lambda plate: sum(link.head in plate for link in links))
    if not crossing and len({*(feeders := _feeders(len(boxes), links, main)).values()}) > 2:
        yield _around_the_plate(boxes, links, plates, gaps, main, feeders)
    for first in crossing[:MOST_NESTINGS] or plates[:1]:
        clusters = [first]
        for members in plates:
            if not any(cross(members, other) for other in clusters):
                clusters.append(members)
        yield Sketch(*layered(boxes, links, gaps=gaps, clusters=clusters), clusters)


def _feeders(count: int, links: Sequence[Link], plate: Members) -> dict[Members, int]:
    """Groups of nodes outside the plate that touch only one of its members: that member's parameters."""
    import networkx as nx

    graph = nx.empty_graph(count)
    graph.add_edges_from(link[:2] for link in links)
    groups = map(frozenset, nx.connected_components(graph.subgraph(graph.nodes - plate)))
    touched = {group: nx.node_boundary(graph, group) for group in sorted(groups, key=min)}
    return {group: members.pop() for group, members in touched.items() if len(members) == 1}


def _around_the_plate(
    boxes: Sequence[Box],
    links: Sequence[Link],
    clusters: list[Members],
    gaps: complex,
    plate: Members,
    feeders: dict[Members, int],
) -> Sketch:
    """Each member's parameters go on its nearest side of the plate: above, below, left or right."""
    inside = layered(boxes, [link for link in links if {*link[:2]} <= plate], gaps=gaps).centres
    top, bottom = (end(inside[member].imag for member in plate) for end in (min, max))
    below = {node for group, fed in feeders.items() if top < inside[fed].imag == bottom for node in group}
    beside = {min(group): fed for group, fed in feeders.items() if top < inside[fed].imag < bottom and len(group) == 1}
    clusters = [members.difference(beside) for members in clusters if members.difference(beside)]
    kept = [
        Link(link.head, link.tail) if link.tail in below else link for link in links if not beside.keys() & link[:2]
    ]
    sizes = [Box(0j, 1, 1) if node in beside else box for node, box in enumerate(boxes)]
    centres, curves = layered(sizes, kept, gaps=gaps, clusters=clusters)

    span = Box.around(centre for node, centre in enumerate(centres) if node not in beside)
    middle = Box.around(centres[member] for member in plate).centre.real
    rows = defaultdict(list)
    for node, fed in sorted(beside.items(), key=lambda item: centres[item[1]].real):
        rows[centres[fed].imag].append(node)
    for level, row in rows.items():
        peers = [centres[member].real for member in plate if centres[member].imag == level]
        half = (len(row) + (centres[beside[row[len(row) // 2]]].real < middle)) // 2
        for side, nodes in ((-1, row[:half]), (1, row[half:][::-1])):
            # The outermost member is reached on the level; the others by lanes above the row.
            in_view = bool(nodes) and all(side * (centres[beside[nodes[0]]].real - x) >= 0 for x in peers)
            for node, lane in zip(nodes, itertools.count(0 if in_view else 1)):
                centres[node] = complex(span.centre.real + side * (span.width / 2 + 50), level - 2 * lane)
    return Sketch(centres, curves, [], frozenset(beside))


class Mirror(NamedTuple):
    """The last nodes of a graph are images of earlier ones, and all the others stand between the two."""

    originals: list[int]
    is_upright: bool  # the mirror stands between left and right, not between top and bottom


def mirrored(
    boxes: Sequence[Box], links: Sequence[Link], plates: list[Members], gaps: complex, mirror: Mirror
) -> Sketch:
    count = len(boxes) - len(mirror.originals)
    links = [link for link in links if max(link[:2]) < count]
    options = list(sketches(boxes[:count], links, [plate for plate in plates if max(plate) < count], gaps))
    centres = options[-1 if mirror.is_upright else 0].centres
    between = [node for node in range(count) if node not in mirror.originals]
    span = Box.around(centres)
    top, bottom = (end(centres[node].imag for node in mirror.originals) for end in (min, max))
    fed = {link.tail: centres[link.head].imag for link in links if link.head in mirror.originals}
    loose = [node for node in between if node in fed and not any(node in plate for plate in plates)]
    if mirror.is_upright:
        for node in loose:  # it reaches both sides over the top of any plate of parameters
            if fed[node] == top and not any(link.head == node for link in links):
                centres[node] = complex(centres[node].real, span.top_left.imag - 100)
        for node in mirror.originals:
            centres[node] -= span.width + 100
        images = [2 * span.centre.real - centres[node].conjugate() for node in mirror.originals]
    else:
        for node in loose:  # it reaches past the nearest rows by the side
            centres[node] += 0 if fed[node] == bottom else 5 * span.width
        depths = dict.fromkeys(between, 0)
        for tail, head, _ in sorted(links, key=lambda link: link.head):
            if tail in depths and head in depths:
                depths[head] = max(depths[head], depths[tail] + 1)
        for node in between:
            centres[node] = complex(centres[node].real, span.bottom_right.imag + 100 * (1 + depths[node]))
        images = [
            centres[node].conjugate() + 2j * Box.around(centres).grown(50).bottom_right.imag
            for node in mirror.originals
        ]
    return Sketch(centres + images, {}, [])
