"""Names as they are printed: Greek letters, subscripts, their widths, and their LaTeX."""

import functools
import importlib.util
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

_SMALL = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon "
    "phi chi psi omega"
)
_CAPITAL = "Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
GREEK = dict(zip(f"{_SMALL} {_CAPITAL}".split(), "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ", strict=True))

SUBSCRIPT_SCALE = 0.72
SUBSCRIPT_DROP = 0.22  # of the type size


class Span(NamedTuple):
    """A stretch of text in one style."""

    text: str
    italic: bool = False
    subscript: bool = False


Label = tuple[Span, ...]


def plain(text: object) -> Label:
    """Upright text on one line. Control characters, which no format can print, become spaces."""
    if str(text).isprintable():
        return (Span(str(text)),)
    unprintable = ("Cc", "Cs", "Cn", "Zl", "Zp")
    return (Span("".join(" " if unicodedata.category(c) in unprintable else c for c in str(text))),)


def split_name(name: str) -> tuple[str, str]:
    """A name's letter and qualifier: `mu_a` is (μ, a). A name that is a word is kept whole."""
    name = name.replace("$$$", ".")  # how pyro.module joins a module's name to a parameter's
    match = re.fullmatch(r"([^\W\d_]+)(?:_(.*)|(\d*))", name)
    if match and (match[1] in GREEK or (len(match[1]) == 1 and not match[3])):
        return GREEK.get(match[1], match[1]), match[2] or match[3] or ""
    return name, ""


def symbol(name: object, subscripts: Sequence[str] = ()) -> Label:
    """A variable as a textbook sets it: one letter in italics, a word upright, indices below the line."""
    base, qualifier = split_name(plain(name)[0].text)
    letter = Span(base, italic=len(base) == 1 and base.isalpha())
    below = ",".join(filter(None, (qualifier, *subscripts)))
    return (letter, *(span._replace(subscript=True) for span in formula(below)))


def formula(text: str) -> Label:
    """Text in which a letter that stands alone is a variable: t−1."""
    parts = re.split(r"\b([A-Za-z])\b", plain(text)[0].text)
    return tuple(Span(part, italic=bool(position % 2)) for position, part in enumerate(parts) if part)


def font_file(italic: bool) -> Path:
    """Matplotlib's copy of STIX, which has the widths of Times. It is found without importing Matplotlib."""
    package = importlib.util.find_spec("matplotlib")
    assert package is not None and package.origin is not None
    name = "STIXGeneralItalic.ttf" if italic else "STIXGeneral.ttf"
    return Path(package.origin).parent / "mpl-data" / "fonts" / "ttf" / name


@functools.cache
def _font(italic: bool) -> Any:
    from PIL import ImageFont

    return ImageFont.truetype(str(font_file(italic)), 1000)


@functools.cache
def _advance(character: str, italic: bool) -> float:
    if unicodedata.east_asian_width(character) in "WF":
        return 1.0
    return _font(italic).getlength(character) / 1000


def span_size(span: Span, size: float) -> float:
    return size * SUBSCRIPT_SCALE if span.subscript else size


def span_width(span: Span, size: float) -> float:
    return span_size(span, size) * sum(_advance(character, span.italic) for character in span.text)


def width(label: Label, size: float) -> float:
    return sum(span_width(span, size) for span in label)


_MATH = {letter: "\\" + name for name, letter in GREEK.items()} | {
    "φ": r"\varphi",
    "ε": r"\varepsilon",
    "∈": r"\in",
    "−": "-",
    "∼": r"\sim",
    "·": r"\cdot",
    "′": "'",
    "…": r"\ldots",
    "<": "<",
    ">": ">",
    "|": "|",
    "\\": r"\backslash",
    "{": r"\{",
    "}": r"\}",
}
_TEXT = {character: "\\" + character for character in "#$%&"} | {
    "_": r"\texttt{\char95}",  # only the typewriter font has these four as characters
    "^": r"\texttt{\char94}",
    "~": r"\texttt{\char126}",
    '"': r"\texttt{\char34}",
    "-": "{-}",  # braces keep TeX from joining -- and '' into other characters
    "'": "{'}",
    "`": "{`}",
}


def _latex_span(span: Span) -> str:
    pieces = []
    for part in filter(None, re.split(f"([{re.escape(''.join(_MATH))}])", span.text)):
        if part in _MATH:
            pieces.append("{" + _MATH[part] + "}" if len(span.text) > 1 or span.subscript else _MATH[part])
        elif part.isascii() and (set(part) <= set("0123456789,") or (span.italic and part.isalpha())):
            pieces.append(part)
        else:
            pieces.append(r"\text{" + "".join(_TEXT.get(character, character) for character in part) + "}")
    return "".join(pieces)


def latex(label: Label) -> str:
    """The label in math mode. Whatever the name holds is printed, never obeyed."""
    line = " ".join(_latex_span(span) for span in label if not span.subscript)
    below = "".join(_latex_span(span) for span in label if span.subscript)
    return f"{line}_{{{below}}}" if below else line
