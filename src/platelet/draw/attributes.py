"""What a graph may say about how it is drawn. Each attribute is honoured, or refused here."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

from platelet.errors import PlateletError, did_you_mean, listing

if TYPE_CHECKING:
    import networkx as nx

KINDS = ("random", "deterministic", "param", "input", "constant", "factor", "decision", "utility", "ellipsis")
SHAPES = ("circle", "box", "diamond", "dot")
ENDS = ("none", "arrow", "circle")
DIRECTIONS = ("down", "right", "up", "left")

Check = Callable[[Any], Any]
"""Returns the value as the drawing takes it, or raises ValueError with what to give."""


class PlateInfo(NamedTuple):
    """What `graph.graph["plates"]` may say about each plate."""

    letter: str  # the subscript that runs over it
    size: int | None = None
    label: str | None = None  # in place of the letter, name and size
    color: str | None = None
    copy_of: str | None = None  # the plate whose name it shows
    of_columns: bool = False  # it stands for like columns, and is no plate of the model


def _anything(value: Any) -> Any:
    return value


def _one_of(choices: Collection[Any]) -> Check:
    def check(value: Any) -> Any:
        if not isinstance(value, Hashable) or value not in choices:
            raise ValueError(f"one of {listing(choices)}")
        return value

    return check


def _number(low: float, high: float) -> Check:
    def check(value: Any) -> float:
        if not (isinstance(value, Real) and low - 1e-6 <= float(value) <= high + 1e-6):
            raise ValueError(f"a number from {low:g} to {high:g}")
        return min(max(float(value), low), high)

    return check


def _colour(value: Any) -> str:
    from matplotlib.colors import to_hex

    try:
        return to_hex(value)
    except (ValueError, TypeError):
        raise ValueError("a colour, such as 'red' or '#1f77b4'") from None


def _point(value: Any) -> tuple[float, float]:
    try:
        x, y = map(float, () if isinstance(value, str) else value)
    except (TypeError, ValueError):
        x = y = math.nan
    if not (math.isfinite(x) and math.isfinite(y)):
        raise ValueError("a pair of numbers, (x, y)")
    return x, y


def _names(value: Any) -> tuple[Any, ...]:
    if isinstance(value, set | frozenset):
        return tuple(sorted(value, key=str))
    return tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)


def _bars(value: Any) -> dict[Any, float]:
    try:
        return {state: float(share) for state, share in value.items()}
    except (AttributeError, TypeError, ValueError):
        raise ValueError("a mapping from each state to its probability") from None


def _plates(value: Any) -> dict[Any, PlateInfo]:
    if not (isinstance(value, Mapping) and all(isinstance(info, PlateInfo) for info in value.values())):
        raise ValueError("a mapping from each plate's name to a PlateInfo")
    return {name: info._replace(color=info.color and _colour(info.color)) for name, info in value.items()}


def _flag(value: Any) -> bool:
    return bool(_one_of((True, False))(value))


# The last few of each are what `diagram` notes in its own graphs, which can be drawn again.
_OF_NODES: dict[str, Check] = {
    **{"kind": _one_of(KINDS), "shape": _one_of(SHAPES), "color": _colour, "fill": _colour, "pos": _point},
    **dict.fromkeys(("observed", "partly_observed", "intervened", "hidden", "dashed"), _flag),
    **{"plates": _names, "subscripts": _names, "bars": _bars, "label": _anything, "caption": _anything},
    **dict.fromkeys(("site", "sites", "letters", "place", "chain", "turns", "is_symbol"), _anything),
}
_OF_EDGES: dict[str, Check] = {
    **{"tail": _one_of(ENDS), "head": _one_of(ENDS), "color": _colour, "width": _number(0.1, 10)},
    **{"confidence": _number(0, 1), "label": _anything, "weight": _anything},
    **dict.fromkeys(("undirected", "bidirected", "dashed", "cut", "constraint"), _flag),
    **dict.fromkeys(("lags", "steps", "whole", "sides", "when", "twin", "recurs"), _anything),
}
_OF_GRAPHS: dict[str, Check] = {
    **{"direction": _one_of(DIRECTIONS), "plates": _plates},
    **dict.fromkeys(("name", "rows", "columns"), _anything),
}
_OTHER_NAMES = {"colour": "color", "fillcolor": "fill", "position": "pos", "style": "dashed", "penwidth": "width"}
_CLASHES = (
    *((kind, end) for kind in ("undirected", "bidirected") for end in ("head", "tail")),
    ("undirected", "bidirected"),
    ("confidence", "width"),
    ("bars", "caption"),
    ("hidden", "observed"),
)


def checked(graph: nx.Graph, ignore: Collection[str] = ()) -> nx.Graph:
    """A copy whose attributes are all valid, and in the forms that the drawing takes."""
    if not hasattr(graph, "is_directed"):
        raise PlateletError(f"A networkx graph is needed, but this is a {type(graph).__name__}.")
    result = graph.copy()
    _check("The graph", result.graph, _OF_GRAPHS, ignore)
    for name, attributes in result.nodes(data=True):
        _check(f"Node {name!r}", attributes, _OF_NODES, ignore)
    for tail, head, attributes in result.edges(data=True):
        _check(f"Edge {tail!r} → {head!r}", attributes, _OF_EDGES, ignore)
    return result


def _check(owner: str, attributes: dict[str, Any], checks: Mapping[str, Check], ignore: Collection[str]) -> None:
    for key, value in list(attributes.items()):
        if key in ignore or value is None:
            del attributes[key]
        elif key not in checks:
            hint = did_you_mean(_OTHER_NAMES.get(key, key), checks)
            raise PlateletError(
                f"{owner} has the attribute {key!r}, which cannot be drawn.{hint} To skip it, pass ignore=[{key!r}]."
            )
        else:
            try:
                attributes[key] = checks[key](value)
            except ValueError as error:
                raise PlateletError(f"{owner} has {key} {value!r}. Give {error}.") from None
    for first, second in _CLASHES:
        if attributes.get(first) and attributes.get(second) not in (None, False, "none", ""):
            raise PlateletError(f"{owner} has both {first!r} and {second!r}, which cannot be drawn together.")
