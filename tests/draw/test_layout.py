"""The geometry is truthful and legible, whatever the graph."""

import itertools
import random
import re
import runpy
import shutil
import subprocess
from pathlib import Path

import networkx as nx
import numpy as np
import pytest

from platelet.draw import draw_graph
from platelet.draw.attributes import PlateInfo
from platelet.draw.geometry import Obstacles, sample
from platelet.draw.layout import lay_out
from platelet.draw.marks import Text
from platelet.errors import PlateletError

DOCS = Path(__file__).resolve().parents[2] / "docs"


def random_graph(seed, nodes, plates, density=1.3):
    """Plates are arbitrary sets of nodes, so they nest, cross and coincide."""
    rng = random.Random(seed)
    graph = nx.DiGraph(plates={f"plate{p}": PlateInfo("nkmjil"[p], 10**p) for p in range(plates)})
    for node in range(nodes):
        held_by = tuple(name for name in graph.graph["plates"] if rng.random() < 0.35)
        graph.add_node(node, plates=held_by, label=rng.choice(["x", "theta", "a rather long name"]))
    for _ in range(int(density * nodes)):
        graph.add_edge(*sorted(rng.sample(range(nodes), 2)))
    return graph


def holds(outer, inner):
    low, high = inner.top_left - outer.top_left, outer.bottom_right - inner.bottom_right
    return min(low.real, low.imag, high.real, high.imag) > 0


def check(graph):
    layout = lay_out(graph)
    assert [node.name for node in layout.nodes] == list(graph)
    assert len(layout.edges) == graph.number_of_edges()
    return check_layout(layout)


def check_layout(layout):
    for node in layout.nodes:
        around = {frame.plate for frame in layout.frames if holds(frame.box, node.box)}
        touched = {frame.plate for frame in layout.frames if frame.box.overlaps(node.box)}
        assert around == touched == set(node.attributes.get("plates", ()))
        assert all(holds(node.box, mark.box) for mark in node.marks if isinstance(mark, Text))
    assert all(holds(frame.box, frame.label.box) for frame in layout.frames)

    solid = [node.box for node in layout.nodes] + [frame.label.box for frame in layout.frames]
    solid += [edge.label.box for edge in layout.edges if edge.label]
    assert not any(a.overlaps(b) for a, b in itertools.combinations(solid, 2))

    nodes = Obstacles([node.box for node in layout.nodes])
    for edge in layout.edges:
        assert nodes.distances(sample(edge.shaft.form)).min() > -0.1
        ends = nodes.distances(np.array(edge.tips))
        assert abs(ends[edge.tail, 0]) < 0.5 and abs(ends[edge.head, 1]) < 1
    return layout


@pytest.mark.parametrize("seed", range(120))
def test_random_plates_hold_their_members_and_nothing_else(seed):
    check(random_graph(seed, nodes=2 + seed % 11, plates=1 + seed % 5))


@pytest.mark.parametrize("count", [2, 3])
def test_crossing_plates_are_one_box_each(count):
    names = "ijk"[:count]
    graph = nx.DiGraph((name, "y") for name in names)
    nx.set_node_attributes(graph, {"y": tuple(names)} | {name: (name,) for name in names}, "plates")
    frames = check(graph).frames
    assert len(frames) == count
    assert all(a.box.overlaps(b.box) for a, b in itertools.combinations(frames, 2))


def test_plates_that_no_rectangles_can_show_are_drawn_in_pieces():
    # Of any five points, one lies in the bounding box of the other four.
    graph = nx.DiGraph()
    graph.add_nodes_from((node, {"plates": set("abcde") - {node}}) for node in "abcde")
    assert len(check(graph).frames) > 5


@pytest.mark.parametrize(("nodes", "plates"), [(37, 0), (37, 1), (200, 0)])
def test_large_networks(nodes, plates):
    layout = check(random_graph(0, nodes, plates, density=1.25))
    boxes = [node.box for node in layout.nodes]
    assert all(boxes[edge.tail].centre.imag < boxes[edge.head].centre.imag for edge in layout.edges)


@pytest.mark.parametrize("seed", range(10))
def test_confidence_labels_cover_nothing(seed):
    graph = random_graph(seed, 8, 0)
    graph.add_edge(*next(iter(graph.edges))[::-1])
    nx.set_edge_attributes(graph, {edge: (1 + i) / 20 for i, edge in enumerate(graph.edges)}, "confidence")
    weights = [edge.shaft.weight for edge in check(graph).edges]
    assert weights == sorted(set(weights))


def test_an_undirected_edge_is_one_line_with_no_arrowhead():
    graph = nx.DiGraph([("a", "b", {"undirected": True}), ("b", "a", {"undirected": True}), ("b", "c")])
    assert [edge.ends[1] for edge in lay_out(graph).edges] == ["none", "arrow"]


def test_bars_are_as_long_as_their_probabilities():
    graph = nx.DiGraph()
    graph.add_node("rain", bars={"none": 0.0, "light": 0.25, "heavy": 0.7499, "flood": 0.0001})
    marks = check(graph).nodes[0].marks
    widths = [mark.form.width for mark in marks[1:] if not isinstance(mark, Text)]
    assert np.divide(widths[1::2], widths[::2]) == pytest.approx([0, 0.25, 0.7499, 0.0001])
    assert {"0%", "25.0%", "<0.1%"} <= {mark.label[0].text for mark in marks if isinstance(mark, Text)}


def test_numbers_that_are_no_probabilities_are_refused():
    graph = nx.DiGraph([("a", "b", {"confidence": 80})])
    with pytest.raises(PlateletError, match="confidence 80"):
        draw_graph(graph)
    graph = nx.DiGraph()
    graph.add_node("a", bars={"yes": float("nan")})
    with pytest.raises(PlateletError, match="'a' has a bar of nan"):
        draw_graph(graph)


def test_the_same_graph_gives_the_same_picture():
    for seed in range(8):
        assert len({draw_graph(random_graph(seed, 8, 3)).svg for _ in range(3)}) == 1


@pytest.fixture(scope="module")
def gallery():
    return runpy.run_path(str(DOCS / "make_gallery.py"))["pictures"]()


def test_the_gallery_is_legible_and_shown(gallery):
    pages = "".join((DOCS / page).read_text(encoding="utf-8") for page in ("gallery.md", "plate-notation.md"))
    assert set(re.findall(r"images/(.*?)\.svg", pages)) == gallery.keys()
    for name, picture in gallery.items():
        assert (DOCS / "images" / f"{name}.svg").exists()
        for layout, _ in picture.panels:
            check_layout(layout)
            assert len(layout.frames) == len({frame.plate for frame in layout.frames})
            lines = [edge.shaft.form for edge in layout.edges] + [f.box.outline() for f in layout.frames]
            labels = [frame.label for frame in layout.frames] + [e.label for e in layout.edges if e.label]
            covered = Obstacles([label.box for label in labels])
            assert not any(covered.within(0, sample(curve)) for curve in lines), name
            plate_labels = Obstacles([frame.label.box for frame in layout.frames])
            assert not any(plate_labels.within(6, sample(edge.shaft.form)) for edge in layout.edges), name


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_gallery_compiles_with_pdflatex(gallery, tmp_path):
    parts = [re.split(r"\\(?:begin|end)\{document\}", picture.tikz) for picture in gallery.values()]
    (preamble,) = {part[0] for part in parts}
    pages = "".join(part[1] for part in parts)
    (tmp_path / "all.tex").write_text(rf"{preamble}\begin{{document}}{pages}\end{{document}}")
    subprocess.run(["pdflatex", "-interaction=batchmode", "all"], cwd=tmp_path, check=True)
    assert f"({len(gallery)} pages" in (tmp_path / "all.log").read_text(errors="replace")


def test_one_plate_around_many_nodes_holds_them_and_its_label():
    graph = nx.DiGraph((parent, child) for child in range(14) for parent in range(max(child - 3, 0), child, 2))
    nx.set_node_attributes(graph, ("a plate with a long name",), "plates")
    ((layout, _),) = draw_graph(graph).panels
    (frame,) = layout.frames
    for box in (frame.label.box, *(node.box for node in layout.nodes)):
        assert frame.box.distances(np.array([box.top_left, box.bottom_right])).max() < 0
    assert not any(node.box.overlaps(frame.label.box) for node in layout.nodes)
