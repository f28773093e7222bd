"""How each kind of node looks, drawn around the origin."""

import math
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from platelet.draw import labels
from platelet.draw.geometry import Box, line, pieces
from platelet.draw.marks import BAR, INK, NOTE_SIZE, PAPER, SHADE, TRACK, Mark, Shape, Text
from platelet.errors import PlateletError

FIXED_KINDS = ("param", "input", "constant")  # those that are not random
DIAMETER = 34.0
BAR_LENGTH = 46.0
BAR_PITCH = 12.0
MOST_BARS = 12


class Look(NamedTuple):
    """A node's border, where its edges end, and its ink."""

    box: Box
    marks: tuple[Mark, ...]


def node_label(name: Hashable, attributes: Mapping[str, Any]) -> labels.Label:
    return labels.symbol(attributes.get("label", name), attributes.get("subscripts", ()))


def look(name: Hashable, attributes: Mapping[str, Any]) -> Look:
    kind = attributes.get("kind", "random")
    title = Text(node_label(name, attributes))
    if kind == "factor":
        square = Box(0j, 9.0, 9.0)
        return Look(square, (Shape(square, fill=INK),))
    if kind == "ellipsis":
        dots = (Shape(Box(complex(x), 1.8, 1.8, 0.9), stroke=None, fill=INK) for x in (-5.5, 0, 5.5))
        return Look(Box(0j, 22.0, 14.0, 7.0), tuple(dots))
    if kind == "constant":
        title = title._replace(size=12.0)
        return Look(Box(0j, title.box.width + 6, 18.0, 6.0), (title,))
    if attributes.get("bars") is not None:
        return _bar_chart(name, title, attributes)

    texts, height = [title], DIAMETER
    if caption := attributes.get("caption"):
        texts, height = [title.moved(-7.5j), Text(labels.plain(caption), 8j, NOTE_SIZE)], 44.0
    widest = max(text.box.width for text in texts)
    if kind in ("param", "input"):
        box = Box(0j, max(height - 8, widest + 12), height - 8, 1.0)
    else:
        snug = widest + (12 if kind == "deterministic" else 7) <= height
        box = Box(0j, height if snug else widest + 0.55 * height, height, height / 2)
    return Look(box, (*_body(box, attributes), *texts))


def _body(box: Box, attributes: Mapping[str, Any]) -> list[Mark]:
    partly = attributes.get("partly_observed")
    marks: list[Mark] = [Shape(box, fill=SHADE if attributes.get("observed") and not partly else PAPER)]
    if partly:
        border = pieces(box.outline())
        top, bottom = -0.5j * box.height, 0.5j * box.height
        left_half = (*line(top, bottom, border[6][0]), *border[6][1:], *border[7][1:], *border[0][1:])
        marks += [Shape(left_half, stroke=None, fill=SHADE), Shape(box)]
    if attributes.get("kind") == "deterministic":
        marks.append(Shape(box.grown(-2.4), weight=0.6))
    return marks


def _bar_chart(name: Hashable, title: Text, attributes: Mapping[str, Any]) -> Look:
    bars = [(str(state), float(share)) for state, share in attributes["bars"].items()]
    for state, share in bars:
        if not (math.isfinite(share) and -1e-6 <= share <= 1 + 1e-6):
            raise PlateletError(f"Node {name!r} has a bar of {share} for {state!r}. Give a probability.")
    if len(bars) > MOST_BARS:
        bars.sort(key=lambda bar: -bar[1])
        rest = bars[MOST_BARS - 1 :]
        bars[MOST_BARS - 1 :] = [(f"{len(rest)} others", sum(share for _, share in rest))]
    title = title._replace(size=12.0)
    states = [Text(labels.plain(state), size=NOTE_SIZE) for state, _ in bars]
    state_width = max((state.box.width for state in states), default=0.0)
    row_width = state_width + BAR_LENGTH + 38
    box = Box(0j, max(row_width, title.box.width) + 14, 26 + BAR_PITCH * len(bars), 5.0)
    marks = [*_body(box, attributes), title.moved(1j * (11 - box.height / 2))]
    for row, (text, (_, share)) in enumerate(zip(states, bars, strict=True)):
        start = complex(state_width + 4 - row_width / 2, 27 - box.height / 2 + row * BAR_PITCH)
        number = Text(labels.plain(_percent(share)), size=NOTE_SIZE)
        marks += [
            text.moved(start - 4 - text.box.width / 2),
            Shape(Box.between(start - 4j, start + BAR_LENGTH + 4j), stroke=None, fill=TRACK),
            Shape(Box.between(start - 4j, start + BAR_LENGTH * max(share, 0) + 4j), stroke=None, fill=BAR),
            number.moved(start + BAR_LENGTH + 34 - number.box.width / 2),
        ]
    return Look(box, tuple(marks))


def _percent(share: float) -> str:
    """Only what is impossible reads 0%, and only what is certain reads 100%."""
    if share <= 0 or share >= 1 - 1e-12:
        return f"{abs(share):.0%}"
    return "<0.1%" if share < 0.001 else ">99.9%" if share > 0.999 else f"{share:.1%}"
