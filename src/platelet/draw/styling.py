"""The labels, places, colours and shapes that a user gives to a diagram."""

import re
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import networkx as nx

from platelet.draw import symbols
from platelet.draw.attributes import DIRECTIONS
from platelet.draw.merging import site_of
from platelet.errors import PlateletError, did_you_mean, require_known

_UNESCAPED = re.compile(r"\$(?!\d)[^$]*[\a\b\f\n\r\t\v][A-Za-z][^$]*\$(?!\d)")  # what Python makes of \tau or \beta


@dataclass(frozen=True)
class Style:
    """A key is a node, one member such as "z[1]", a plate, or a pair of nodes for an edge."""

    labels: Mapping[Any, str]
    positions: Mapping[str, Sequence[float]]
    colors: Mapping[Any, Any]
    shapes: Mapping[str, str]
    direction: str
    sizes: bool
    subscripts: bool

    def __post_init__(self) -> None:
        require_known("direction", self.direction, DIRECTIONS)
        for option, given in self._options.items():
            if not isinstance(given, Mapping):
                raise PlateletError(f"{option}= takes a mapping from names, but it is {given!r}.")
        for label in (label for label in self.labels.values() if _UNESCAPED.search(str(label))):
            raise PlateletError(rf'The label {label!r} has a control character. Write TeX as r"$\tau$", with the r.')

    @property
    def _options(self) -> dict[str, Mapping[Any, Any]]:
        return {"labels": self.labels, "positions": self.positions, "colors": self.colors, "shapes": self.shapes}

    @property
    def names(self) -> set[str]:
        """All that it mentions."""
        keys = (key for given in self._options.values() for key in given)
        return {name for key in keys for name in (key if isinstance(key, tuple) else (key,))}

    def require_known(self, nodes: Collection[str], plates: Collection[str], edges: Collection[Hashable]) -> None:
        for option, given in self._options.items():
            known = [*nodes, *plates] if option in ("labels", "colors") else nodes
            for key in given:
                if not isinstance(key, tuple) and key not in known:
                    raise PlateletError(f"{option}= names {key!r}, which is not drawn.{did_you_mean(key, known)}")
                if isinstance(key, tuple) and (key not in edges or option not in ("labels", "colors")):
                    raise PlateletError(f"{option}= cannot be given for {key!r}. Labels and colours take drawn edges.")

    def label(self, name: str, among: Collection[str]) -> str | None:
        return self.labels.get(name, symbols.as_variance(name, among))

    def apply(self, graph: nx.DiGraph) -> None:
        """A member takes what its site is given, except for a position."""
        sites = {site_of(graph, node) for node in graph}
        for node, data in graph.nodes(data=True):
            site = site_of(graph, node)
            if data["kind"] == "ellipsis":
                continue
            if (label := self.label(site, sites)) is not None:
                data["label"] = label
            if node != site and node in self.labels:
                data.update(label=self.labels[node], letters=(), subscripts=())
            data.update(_given((site, node), color=self.colors, shape=self.shapes))
            if node in self.positions:
                data["pos"] = self.positions[node]
        for parent, child, edge in graph.edges(data=True):
            pairs = (site_of(graph, parent), site_of(graph, child)), (parent, child)
            edge.update(_given(pairs, label=self.labels, color=self.colors))
        graph.graph["direction"] = self.direction
        if plates := graph.graph.get("plates"):
            graph.graph["plates"] = {
                name: info._replace(
                    size=info.size if self.sizes else None,
                    label=self.labels.get(name, info.label),
                    color=self.colors.get(name, info.color),
                )
                for name, info in plates.items()
            }

    def finished(self, graph: nx.DiGraph) -> nx.DiGraph:
        """As it is laid out. The factorisation needs the subscripts that a picture may do without."""
        if not self.subscripts:
            graph = graph.copy()
            for data in graph.nodes.values():
                pairs = zip(data.get("letters", ()), data.get("subscripts", ()), strict=True)
                data["subscripts"] = tuple("" if shown == letter else shown for letter, shown in pairs)
        return graph


def _given(keys: Sequence[Hashable], **options: Mapping[Any, Any]) -> dict[str, Any]:
    """Each attribute that one of the keys has. The last key has the last word."""
    return {attribute: given[key] for attribute, given in options.items() for key in keys if key in given}
