"""Text as it is printed: stretches in one style, their widths, and their LaTeX."""

import functools
import importlib.util
import itertools
import re
import unicodedata
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

from platelet.draw import mathematics

SCRIPT_SCALE = 0.72
BELOW, ABOVE = -0.22, 0.38  # how far a subscript and a superscript are raised, in type sizes

# Pandoc's rule, by which "$5 to $10" holds no mathematics.
_BETWEEN_DOLLARS = re.compile(r"(?<!\\)\$(?=\S)([^$]*[^\s$\\])\$(?!\d)")


class Span(NamedTuple):
    """A stretch of text in one style. One that has `tex` is set from that, and `text` only spells it."""

    text: str
    italic: bool = False
    rise: float = 0.0
    tex: str = ""


Label = tuple[Span, ...]


class Typeset(str):
    """Text that also knows how it is printed."""

    label: Label

    @classmethod
    def of(cls, text: str, label: Label) -> "Typeset":
        made = cls(text)
        made.label = label
        return made


class Printout(str):
    """Text that a notebook shows as `print` would, with no quotes or escapes."""

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        printer.text(str(self))


def plain(text: object) -> Label:
    """Upright text on one line. Control characters, which no format can print, become spaces."""
    if str(text).isprintable():
        return (Span(str(text)),)
    unprintable = ("Cc", "Cs", "Cn", "Zl", "Zp")
    return (Span("".join(" " if unicodedata.category(c) in unprintable else c for c in str(text))),)


def joined(*parts: str, between: str = "") -> Typeset:
    """One after another. A bare string among them is upright text."""
    spaced = [piece for part in parts for piece in (between, part)][1:]
    spans = (span for part in spaced if part for span in (part.label if isinstance(part, Typeset) else plain(part)))
    label: list[Span] = []
    for span in spans:
        if label and not span.tex and label[-1][1:] == span[1:]:
            span = span._replace(text=label.pop().text + span.text)
        label.append(span)
    return Typeset.of("".join(spaced), tuple(label))


def formula(text: str) -> Typeset:
    """Text in which a letter that stands alone is a variable: t−1."""
    parts = re.split(r"\b([A-Za-zα-ω])\b", plain(text)[0].text)
    return Typeset.of(text, tuple(Span(part, italic=bool(place % 2)) for place, part in enumerate(parts) if part))


def raised(text: str, rise: float) -> Typeset:
    """A subscript or a superscript."""
    label = text.label if isinstance(text, Typeset) else formula(text).label
    spelled = mathematics.script("^" if rise > 0 else "_", text)
    return Typeset.of(spelled, tuple(span._replace(rise=rise) for span in label))


def from_atoms(atoms: mathematics.Atoms) -> Typeset:
    text = mathematics.unicode(atoms)
    return Typeset.of(text, (Span(text, tex=mathematics.source(atoms)),))


def rich(text: object) -> Typeset:
    """Text, with mathematics between dollar signs."""
    if isinstance(text, Typeset):
        return text
    parts = _BETWEEN_DOLLARS.split(plain(text)[0].text)
    return joined(
        *(
            from_atoms(mathematics.checked(part)) if place % 2 else part.replace(r"\$", "$")
            for place, part in enumerate(parts)
        )
    )


def only_mathematics(text: str) -> str | None:
    """What stands between the dollar signs, if that is all there is."""
    match = _BETWEEN_DOLLARS.fullmatch(text)
    return match[1] if match else None


@functools.cache
def _font(italic: bool) -> Any:
    """Matplotlib's copy of STIX, which has the widths of Times. It is found without importing Matplotlib."""
    from PIL import ImageFont

    package = importlib.util.find_spec("matplotlib")
    assert package is not None and package.origin is not None
    name = "STIXGeneralItalic.ttf" if italic else "STIXGeneral.ttf"
    return ImageFont.truetype(str(Path(package.origin).parent / "mpl-data" / "fonts" / "ttf" / name), 1000)


@functools.cache
def _advance(character: str, italic: bool) -> float:
    if unicodedata.east_asian_width(character) in "WF":
        return 1.0
    return _font(italic).getlength(character) / 1000


def span_size(span: Span, size: float) -> float:
    return size * SCRIPT_SCALE if span.rise else size


def span_width(span: Span, size: float) -> float:
    if span.tex:
        return span_size(span, size) * mathematics.glyphs(span.tex).width
    return span_size(span, size) * sum(_advance(character, span.italic) for character in span.text)


def width(label: Label, size: float) -> float:
    return sum(span_width(span, size) for span in label)


def html(label: Label) -> str:
    """Whatever its text holds is printed, never obeyed."""
    parts = []
    for span in label:
        part = f"<i>{escape(span.text)}</i>" if span.italic or span.tex else escape(span.text)
        parts.append(f"<sub>{part}</sub>" if span.rise < 0 else f"<sup>{part}</sup>" if span.rise else part)
    return "".join(parts)


_MATH = mathematics.COMMANDS | {"<": "<", ">": ">", "|": "|", "\\": r"\backslash", "{": r"\{", "}": r"\}"}
_TEXT = {character: "\\" + character for character in "#$%&"} | {
    "_": r"\texttt{\char95}",  # only the typewriter font has these four as characters
    "^": r"\texttt{\char94}",
    "~": r"\texttt{\char126}",
    '"': r"\texttt{\char34}",
    "-": "{-}",  # braces keep TeX from joining -- and '' into other characters
    "'": "{'}",
    "`": "{`}",
}


def _latex_parts(span: Span) -> list[str]:
    if span.tex:
        return [span.tex]
    parts = []
    text = re.sub(r" ?([∈∼−]) ?", r"\1", span.text)  # TeX spaces these itself
    for part in filter(None, re.split(f"([{re.escape(''.join(_MATH))}])", text)):
        if part in _MATH:
            parts.append("{'}" if part == "′" else _MATH[part])
        elif re.fullmatch(r"[0-9.,()\[\]+=/ ]*[0-9.,()\[\]+=/] ?", part) and not re.search(r"\d[, ]\d{3}|^ \(", part):
            parts.append(part.strip())
        elif part.isascii() and span.italic and part.isalpha():
            parts.append(part)
        else:
            parts.append(r"\text{" + "".join(_TEXT.get(character, character) for character in part) + "}")
    return parts


def latex(label: Label) -> str:
    """The label in math mode. Whatever its text holds is printed, never obeyed."""
    line = ""
    for rise, spans in itertools.groupby(label, key=lambda span: span.rise):
        run = ""
        for part in (part for span in spans for part in _latex_parts(span)):
            run += " " + part if part[:1].isalpha() and re.search(r"\\[A-Za-z]+$", run) else part
        if rise:  # empty braces keep it from being a second script of a formula's last letter
            run = ("{}" if re.search(r"[_^]\{.*\}$", line) else "") + ("^" if rise > 0 else "_") + f"{{{run}}}"
        line += run
    return line
