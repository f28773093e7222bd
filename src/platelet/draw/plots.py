"""A figure of panels that pyplot does not know of, so it needs no display and leaves no state.

Importing this imports Matplotlib, so its users import it late.
"""

import io
import math
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.text import Text

from platelet.draw.labels import plain
from platelet.draw.symbols import site_symbol
from platelet.draw.writers import WIDE_FONTS
from platelet.errors import PlateletError
from platelet.files import known_suffix, write_file

# Okabe and Ito's colours, which stay apart for colour-blind readers.
BLUE, RED, GREEN, GREY, INK = "#0072B2", "#D55E00", "#009E73", "#8A8A8A", "#222222"
# For states, components and chains. The first three above stand only for the estimates.
COLOURS = ("#AA3377", "#E69F00", "#332288", "#56B4E9", "#999933", "#8C510A", INK, GREY)
ESTIMATES: dict[str, dict[str, Any]] = {
    "ml": {"label": "ML", "color": RED, "linestyle": "--"},
    "map": {"label": "MAP", "color": GREEN, "linestyle": "-."},
    "bayes": {"label": "Bayes", "color": BLUE, "linestyle": "-"},
}
MARKERS = {"ml": "v", "map": "D", "bayes": "o"}
_UNDATED: dict[str, Any] = {"png": None, "svg": {"Date": None}, "pdf": {"CreationDate": None}}
_LONGEST_LABEL = 48
_DPI = 120
_SETTINGS: dict[Any, Any] = {
    "svg.hashsalt": "platelet",
    "pdf.fonttype": 42,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
}


class _Ready(str):
    """Text that is already as Matplotlib should have it."""


def literal(text: object, longest: int = _LONGEST_LABEL) -> str:
    """Text as it was typed. Matplotlib would read $...$ as mathematics, and keep _name out of a legend."""
    if isinstance(text, _Ready):
        return text
    line = plain(text)[0].text
    line = line if len(line) <= longest else f"{line[: longest // 2]}…{line[1 - longest // 2 :]}"
    return " " * line.startswith("_") + line.replace("$", r"\$")


def symbol(name: str, after: str = "", before: str = "", among: Collection[str] = ()) -> str:
    """A site as the diagram shows it, between literal texts."""
    shown = site_symbol(name, "mathtext", among=among)
    return _Ready(literal(before) + (shown if shown.startswith("$") else literal(name)) + literal(after))


def colour(place: int) -> str:
    return COLOURS[place % len(COLOURS)]


class Plot(Figure):
    """A Matplotlib figure that shows itself in a notebook, and saves atomically."""

    @classmethod
    def of(cls, panels: int = 1, columns: int = 3, height: float | None = None, **sharing: Any) -> Self:
        """`height` is that of a row of panels, in inches. The panels are in `.axes`."""
        rows = math.ceil(panels / columns)
        columns = math.ceil(panels / rows)
        width = 6.4 if columns == 1 else 9.0 if panels in (2, 4) and rows <= 2 else 10.8
        plot = cls(figsize=(width, rows * (height or (3.6 if columns == 1 else 2.9)) + 0.4), layout="constrained")
        grid = plot.subplots(
            rows, columns, squeeze=False, gridspec_kw={"wspace": 0.06, "hspace": 0.25 / rows}, **sharing
        ).ravel()
        for axes in grid[panels:]:
            axes.remove()
        for axes in plot.axes:
            axes.spines[["top", "right"]].set_visible(False)
            axes.xaxis.set_tick_params(labelbottom=True)
        return plot

    def finished(self) -> Self:
        """Add one legend for all the panels, and fonts for scripts that the default one lacks."""
        keys = {
            label: handle for axes in self.axes for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
        }
        if keys:
            room = int(self.get_figwidth() * 13 / (sum(map(len, keys)) / len(keys) + 7))
            columns = max(1, min(len(keys), room))
            self.legend(
                keys.values(), keys, loc="outside upper center", ncols=columns, frameon=False, columnspacing=1.4
            )
        wide = sorted(set(WIDE_FONTS) & set(fontManager.get_font_names()))
        for text in self.findobj(Text):
            text.set_fontfamily([*text.get_fontfamily(), *wide])
        return self

    def render(self, format: str) -> bytes:
        """The picture as "png", "svg" or "pdf". The same picture always gives the same bytes."""
        image = io.BytesIO()
        with mpl.rc_context(_SETTINGS), self._laid_out():
            self.savefig(image, format=format, dpi=_DPI, metadata=_UNDATED[format])
        return image.getvalue()

    @contextmanager
    def _laid_out(self) -> Iterator[None]:
        """With its layout engine on, `savefig` would draw everything twice."""
        engine, dpi, canvas = self.get_layout_engine(), self.dpi, self.canvas
        try:
            FigureCanvasAgg(self)  # which keeps the sizes of the texts for the drawing
            self.set_dpi(_DPI)
            if engine is not None:
                engine.execute(self)
            self.set_layout_engine(None)
            yield
        finally:
            self.set_layout_engine(engine)
            self.set_dpi(dpi)
            self.set_canvas(canvas)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the format that the suffix names: .png, .svg or .pdf."""
        return write_file(path, self.render(format_of(path)))

    def show(self, warn: bool = True) -> None:
        raise PlateletError('A plot has no window. End a notebook\'s cell with it, or call .save("plot.png").')

    def _repr_png_(self) -> bytes:
        return self.render("png")


def format_of(path: str | os.PathLike[str]) -> str:
    return known_suffix(path, [f".{name}" for name in _UNDATED])[1:]


def keep_on(axes: Axes, values: Any, room: float) -> None:
    """Let the vertical axis reach past these values by no more than so many times their range."""
    finite = np.asarray(values, float)[np.isfinite(values)]
    if len(finite) and (reach := room * np.ptp(finite)):
        low, high = axes.get_ylim()
        axes.set_ylim(max(low, finite.min() - reach), min(high, finite.max() + reach))


def title(axes: Axes, text: object) -> None:
    axes.set_title(literal(text), fontsize="medium")


def name_ticks(axes: Axes, labels: list[Any]) -> None:
    """Names along the bottom: slanted if they would touch, and then thinned if they still would."""
    room = axes.get_position().width * axes.figure.bbox.width / axes.figure.dpi * 14  # in letters
    places = range(0, len(labels), math.ceil(3 * len(labels) / room))
    texts = [literal(labels[place], 20) for place in places]
    slant: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(places, texts, **(slant if (max(map(len, texts)) + 1) * len(texts) > room else {}))
