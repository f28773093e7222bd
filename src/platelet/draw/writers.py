"""Shapes and text as SVG, TikZ, PNG and PDF."""

import io
import math
from collections.abc import Sequence
from html import escape

from platelet.draw import labels
from platelet.draw.geometry import Box, Curve, line, pieces
from platelet.draw.marks import PAPER, Mark, Shape, Text

FONTS = "STIXGeneral, 'Times New Roman', 'Liberation Serif', Times, serif"
WIDE_FONTS = (
    "Noto Serif CJK JP",
    "Noto Sans CJK JP",
    "Hiragino Sans",
    "Microsoft YaHei",
    "WenQuanYi Zen Hei",
)
DASH = (3.5, 2.5)
DOTS_PER_INCH = 220
MOST_PIXELS = 30e6


def number(value: float) -> str:
    return f"{round(value, 2) + 0.0:g}" if abs(value) < 1e4 else f"{value:.1f}"


def pair(point: complex) -> str:
    return f"{number(point.real)},{number(point.imag)}"


def _is_straight(piece: Curve) -> bool:
    return all(abs(a - b) < 0.01 for a, b in zip(piece, line(piece[0], piece[-1]), strict=True))


def to_svg(marks: Sequence[Mark], size: complex) -> str:
    width, height = number(size.real), number(size.imag)
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}pt" height="{height}pt" '
            f'viewBox="0 0 {width} {height}" font-family="{FONTS}" role="img">',
            f'<rect width="{width}" height="{height}" rx="4" fill="{PAPER}"/>',  # legible on a dark page
            *(_svg_text(mark) if isinstance(mark, Text) else _svg_shape(mark) for mark in marks),
            "</svg>\n",
        ]
    )


def _svg_shape(shape: Shape) -> str:
    style = f'fill="{shape.fill or "none"}"'
    if shape.stroke:
        style += f' stroke="{shape.stroke}" stroke-width="{number(shape.weight)}"'
    if shape.dashed:
        style += f' stroke-dasharray="{DASH[0]} {DASH[1]}"'
    if isinstance(box := shape.form, Box):
        return (
            f'<rect x="{number(box.top_left.real)}" y="{number(box.top_left.imag)}" '
            f'width="{number(box.width)}" height="{number(box.height)}" rx="{number(box.radius)}" {style}/>'
        )
    steps = (
        f"L{pair(piece[3])}" if _is_straight(piece) else "C" + " ".join(map(pair, piece[1:])) for piece in pieces(box)
    )
    return f'<path d="M{pair(box[0])}{"".join(steps)}" {style}/>'


def _svg_text(text: Text) -> str:
    elements = []
    for span, start in text.spans():
        style = ' font-style="italic"' if span.italic else ""
        # Whatever font the viewer has, the text keeps to the room that it was given.
        style += f' textLength="{number(labels.span_width(span, text.size))}" lengthAdjust="spacingAndGlyphs"'
        if " " in span.text:
            style += ' xml:space="preserve"'
        elements.append(
            f'<text x="{number(start.real)}" y="{number(start.imag)}" fill="{text.colour}" '
            f'font-size="{number(labels.span_size(span, text.size))}"{style}>{escape(span.text)}</text>'
        )
    return "".join(elements)


def to_tikz(marks: Sequence[Mark], size: complex) -> str:
    used = {c for m in marks for c in ([m.colour] if isinstance(m, Text) else [m.stroke, m.fill]) if c}
    body = [_tikz_text(mark) if isinstance(mark, Text) else _tikz_shape(mark) for mark in marks]
    # pdflatex stops at a character that it has no glyph for; this prints its code point instead.
    foreign = [
        rf"\ifcsname u8:\detokenize{{{c}}}\endcsname\else"
        rf"\DeclareUnicodeCharacter{{{ord(c):04X}}}{{\scalebox{{0.4}}[0.8]{{{ord(c):04X}}}}}\fi"
        for c in sorted(set("".join(body)))
        if not c.isascii()
    ]
    scale = min(1.0, 14000 / max(size.real, size.imag))  # TeX has no length above 16,383 points
    return "\n".join(
        [
            r"\documentclass[tikz]{standalone}",
            r"\usepackage{amsmath}",
            *([r"\usepackage[T1]{fontenc}"] if foreign else []),
            *([r"\ifdefined\DeclareUnicodeCharacter", *foreign, r"\fi"] if foreign else []),
            r"\begin{document}",
            r"% A label is set in the document's own font, and narrowed if it would outgrow its room.",
            r"\providecommand\plateletlabel[2]{\resizebox{\ifdim\width>#1#1\else\width\fi}{\height}{$#2$}}",
            *(rf"\definecolor{{{_colour(colour)}}}{{HTML}}{{{colour[1:].upper()}}}" for colour in sorted(used)),
            rf"\begin{{tikzpicture}}[x=1pt, y=-1pt, scale={scale:.3g}, transform shape,",
            r"  anchor=base, inner sep=0]",
            rf"\useasboundingbox (0,0) rectangle ({pair(size)});",
            *body,
            r"\end{tikzpicture}",
            "\\end{document}\n",
        ]
    )


def _colour(code: str) -> str:
    return "platelet" + code[1:]


def _tikz_shape(shape: Shape) -> str:
    style = [f"draw={_colour(shape.stroke)}", f"line width={number(shape.weight)}pt"] if shape.stroke else []
    style += [f"fill={_colour(shape.fill)}"] if shape.fill else []
    style += ["dashed"] if shape.dashed else []
    form = shape.form
    if isinstance(form, Box) and math.isclose(form.width, 2 * form.radius):
        path = f"({pair(form.centre)}) circle[radius={number(form.radius)}pt]"
    elif isinstance(form, Box):
        style.append(f"rounded corners={number(form.radius)}pt")
        path = f"({pair(form.top_left)}) rectangle ({pair(form.bottom_right)})"
    else:
        path = f"({pair(form[0])})" + "".join(
            f" -- ({pair(p[3])})"
            if _is_straight(p)
            else f" .. controls ({pair(p[1])}) and ({pair(p[2])}) .. ({pair(p[3])})"
            for p in pieces(form)
        )
    return rf"\path[{', '.join(style)}] {path};"


def _tikz_text(text: Text) -> str:
    spot = pair(complex(text.centre.real, text.baseline))
    scale = text.size / 10.5  # TeX's ten-point letters are a little wider than those of Times
    label = rf"\plateletlabel{{{number((text.box.width + 2) / scale)}pt}}{{\strut {labels.latex(text.label)}}}"
    return rf"\node[text={_colour(text.colour)}, scale={scale:.2f}] at ({spot}) {{{label}}};"


def to_image(marks: Sequence[Mark], size: complex, format: str) -> bytes:
    """PNG or PDF, whatever Matplotlib's settings are."""
    from matplotlib import style
    from matplotlib.figure import Figure
    from matplotlib.font_manager import fontManager
    from matplotlib.patches import PathPatch
    from matplotlib.path import Path
    from matplotlib.text import Text as Letters
    from matplotlib.transforms import Affine2D

    families = ["STIXGeneral", "DejaVu Sans", *(f for f in WIDE_FONTS if f in fontManager.get_font_names())]
    dpi = min(DOTS_PER_INCH, 72 * math.sqrt(MOST_PIXELS / (size.real * size.imag)))
    settings = {"pdf.fonttype": 42, "path.snap": False, "text.hinting": "none", "lines.scale_dashes": False}
    with style.context(["default", settings]):
        figure = Figure(figsize=(size.real / 72, size.imag / 72), dpi=dpi)
        page = Affine2D().scale(1 / size.real, -1 / size.imag).translate(0, 1) + figure.transFigure
        for mark in marks:
            if isinstance(mark, Text):
                for span, start in mark.spans():
                    letters = Letters(start.real, start.imag, span.text, color=mark.colour, parse_math=False)
                    letters.set(family=families, style="italic" if span.italic else "normal", transform=page)
                    letters.set_fontsize(labels.span_size(span, mark.size))
                    figure.add_artist(letters)
                continue
            curve = mark.form.outline() if isinstance(mark.form, Box) else mark.form
            path = Path([(p.real, p.imag) for p in curve], [Path.MOVETO] + [Path.CURVE4] * (len(curve) - 1))
            patch = PathPatch(path, facecolor=mark.fill or "none", edgecolor=mark.stroke or "none")
            patch.set(linewidth=mark.weight, linestyle=(0, DASH) if mark.dashed else "-", transform=page)
            figure.add_artist(patch)
        image = io.BytesIO()
        figure.savefig(image, format=format, metadata={"CreationDate": None} if format == "pdf" else None)
    return image.getvalue()
