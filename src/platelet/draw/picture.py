"""A laid-out graph, ready to be saved in any format or shown in a notebook."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from platelet.draw import labels, writers
from platelet.draw.dot import to_dot
from platelet.draw.layout import Layout, lay_out
from platelet.draw.marks import Mark, Text
from platelet.files import known_suffix, write_file

if TYPE_CHECKING:
    import networkx as nx

MARGIN = 6.0
EQUALS_ROOM = 60.0
FORMATS = {".svg": "svg", ".png": "png", ".pdf": "pdf", ".dot": "dot", ".gv": "dot", ".tex": "tikz"}


class Picture:
    """One layout, or several side by side with "=" between them."""

    def __init__(self, layouts: Sequence[Layout]) -> None:
        bounds = [layout.bounds().grown(MARGIN) for layout in layouts]
        height = max(box.height for box in bounds)
        self.panels: list[tuple[Layout, complex]] = []
        self._signs: list[Text] = []
        left = 0.0
        for layout, box in zip(layouts, bounds, strict=True):
            if self.panels:
                self._signs.append(Text(labels.plain("="), complex(left + EQUALS_ROOM / 2, height / 2), 28.0))
                left += EQUALS_ROOM
            self.panels.append((layout, complex(left + box.width / 2, height / 2) - box.centre))
            left += box.width
        self.size = complex(left, height)

    @functools.cached_property
    def marks(self) -> list[Mark]:
        ink = [mark.moved(offset) for layout, offset in self.panels for mark in layout.marks()]
        return [*ink, *self._signs]

    @property
    def svg(self) -> str:
        return writers.to_svg(self.marks, self.size)

    @property
    def tikz(self) -> str:
        """A standalone LaTeX document."""
        return writers.to_tikz(self.marks, self.size)

    @property
    def dot(self) -> str:
        return to_dot(self.panels, self._signs, self.size)

    @property
    def png(self) -> bytes:
        return writers.to_image(self.marks, self.size, "png")

    @property
    def pdf(self) -> bytes:
        return writers.to_image(self.marks, self.size, "pdf")

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the format that the suffix names: .svg, .png, .pdf, .dot, or .tex for TikZ."""
        return write_file(path, getattr(self, FORMATS[known_suffix(path, FORMATS)]))

    def _repr_svg_(self) -> str:
        return self.svg


def draw_graph(graph: nx.Graph) -> Picture:
    """Draw a graph with parents above their children. Every attribute is optional.

    Nodes: `observed`, `partly_observed`, `plates` (names, outermost first), `label`, `subscripts`, `caption`
    (a second line), `bars` (state to probability), and `kind`: "random", "deterministic", "param", "input",
    "constant", "ellipsis" or "factor" (a black square, named only if it has a `label`).

    Edges: `undirected` (no arrowhead), `confidence` (0 to 1, shown by weight and label), and for chains
    `lags` (dashed unless one is 0) and `steps` (their labels).

    The graph: `plates` (name to PlateInfo) or `rows` (all the nodes, level by level from the top).
    """
    return Picture([lay_out(graph)])
