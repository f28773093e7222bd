"""Every format opens in its own reader, with the user's names as text."""

import html
import io
import re
import shutil
import subprocess
from xml.etree import ElementTree

import matplotlib
import networkx as nx
import pygraphviz
import pytest
from PIL import Image

from platelet.draw import draw_graph
from platelet.errors import PlateletError

NAMES = ["<b>&amp;", 'say "hi"', "50% of_it", r"\N \end{x}", "$a^2$ #1~", "back\\", "café--'s", "温度"]
needs_latex = pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs pdflatex and pdftotext"
)


@pytest.fixture(scope="module")
def picture():
    graph = nx.path_graph(NAMES, nx.DiGraph)
    graph.nodes[NAMES[0]].update(plates=("<p> & 100%",), observed=True, bars={"<yes>": 0.3, "n_o": 0.7})
    graph.nodes[NAMES[1]].update(partly_observed=True, caption="∼ Beta(α, 2)")
    graph.add_edge("theta_a&b", "line\nbreak\x00", confidence=0.5)
    graph.add_node("f", kind="factor", label="f")
    return draw_graph(graph)


def svg_texts(svg):
    return [text.text for text in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


def test_svg(picture):
    assert {*NAMES, "<p> & 100%", "<yes>", "θ", "line break "} <= set(svg_texts(picture.svg))
    assert picture._repr_svg_() == picture.svg


def test_dot_is_drawn_by_graphviz_with_the_same_names(picture):
    graph = pygraphviz.AGraph(string=picture.dot)
    assert graph.number_of_edges() == len(NAMES)
    drawn = graph.draw(format="svg", prog="nop2").decode()
    texts = {html.unescape(text).replace("\xa0", " ") for text in re.findall(">([^<]*)</text>", drawn)}
    assert {*NAMES, "<p> & 100%"} <= texts


@needs_latex
def test_tikz_compiles_and_prints_the_names(picture, tmp_path):
    picture.save(tmp_path / "picture.tex")
    subprocess.run(["pdflatex", "-interaction=batchmode", "picture"], cwd=tmp_path, check=True)
    printed = subprocess.check_output(["pdftotext", "-raw", "picture.pdf", "-"], cwd=tmp_path, text=True)
    for name in ["<b>&amp;", "50%of_it", r"\N\end{x}", "back\\", "<p>&100%", "#1", "café--"]:
        assert name in printed.replace(" ", "")


@pytest.mark.filterwarnings("ignore:Glyph")
def test_png_and_pdf_ignore_matplotlib_settings(picture, tmp_path):
    with matplotlib.rc_context({"text.usetex": True, "savefig.bbox": "tight", "figure.facecolor": "red"}):
        image = Image.open(io.BytesIO(picture.png)).convert("L")
        assert picture.save(tmp_path / "picture.PDF").read_bytes().startswith(b"%PDF")
    assert image.width / image.height == pytest.approx(picture.size.real / picture.size.imag, rel=0.01)
    left, top, right, bottom = image.point(lambda grey: 255 - grey).getbbox()
    assert min(left, top, image.width - right, image.height - bottom) > 5  # nothing is clipped


def test_an_unknown_suffix_is_refused(picture, tmp_path):
    with pytest.raises(PlateletError, match=r"'\.svg', '\.png'"):
        picture.save(tmp_path / "picture.jpg")
    assert not list(tmp_path.iterdir())


def test_an_empty_graph_is_a_blank_picture():
    assert svg_texts(draw_graph(nx.DiGraph()).svg) == []
