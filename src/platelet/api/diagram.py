"""The plate diagram of a model, and what can be read from it."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, Literal

import networkx as nx

from platelet.draw import Picture, guides, unrolling
from platelet.draw.attributes import checked
from platelet.draw.factorization import factorization
from platelet.draw.folding import fold, fold_network
from platelet.draw.hyperparameters import users_of_arguments
from platelet.draw.layout import lay_out
from platelet.draw.learning import NEW, LearningPicture
from platelet.draw.merging import require_mergeable, site_of
from platelet.draw.nodes import node_symbol
from platelet.draw.outline import Outline
from platelet.draw.placeholder_data import PlaceholderProgram, read_without_data
from platelet.draw.styling import Style
from platelet.draw.views import Views
from platelet.errors import LimitError, ModelError, PlateletError, did_you_mean, whole_number
from platelet.networks.network import Network
from platelet.networks.separation import Independence, markov_blanket, separation
from platelet.tracing import read_program
from platelet.tracing.binding import Model

Names = str | Iterable[str]


def diagram(
    model: Model,
    data: Any = None,
    *,
    unroll: bool | Literal["both"] = False,
    observed: Names = (),
    distributions: bool = False,
    hyperparameters: bool | Names = False,
    n: int | None = None,
    members: int = unrolling.SHOWN_WHOLE,
    labels: Mapping[Any, str] | None = None,
    indices: Mapping[str, str] | bool = True,
    sizes: bool = True,
    positions: Mapping[str, Sequence[float]] | None = None,
    direction: str = "down",
    colors: Mapping[Any, Any] | None = None,
    shapes: Mapping[str, str] | None = None,
    hide: Names = (),
    merge: Mapping[str, Names] | bool = True,
    guide: Model | None = None,
) -> Diagram:
    """Draw a model from its code, with or without data.

    `unroll=True` draws the ground graph that the plates stand for, and "both" draws the two with "=" between
    them; a plate of more than `members` has its middle left out. `observed` names further sites to shade.
    `distributions` writes each site's distribution in its node. `hyperparameters` draws the fixed numbers as dots,
    or only the arguments that it names. `n` is the number of rows where there is no data.

    `labels` and `colors` take nodes, plates, and pairs of nodes for edges; a label may hold `$mathematics$`.
    `indices` gives plates their letters, or is False for no subscripts, and `sizes=False` leaves out the plates'
    sizes. `positions` pins nodes at (x, y), with y upwards. `direction` is "down", "right", "up" or "left", and a
    shape is "circle", "box", "diamond" or "dot".

    `hide` leaves nodes out. `merge` gives a name to several sites that are drawn as one node; False also keeps apart
    a module's weights and a builder's like columns. `guide` is a Pyro guide to draw over the model, in dashes.
    """
    if unroll not in (False, True, "both"):
        raise PlateletError(f"unroll is False, True or 'both', not {unroll!r}.")
    if guide is not None and unroll is True:
        raise PlateletError("A guide is drawn over the plates, not over the ground graph. Use unroll='both'.")
    n, members = None if n is None else whole_number("n", n), whole_number("members", members)
    letters, groups = _letters(indices), {name: _listed(sites) for name, sites in _mapping("merge", merge).items()}
    style = Style(labels or {}, positions or {}, colors or {}, shapes or {}, direction, sizes, indices is not False)
    read = cache(partial(_outline, model, data, n, _listed(observed), letters))
    parents = _declared_parents(model) if data is None and not (observed or letters) else None
    folded = fold(read()) if parents is None else fold_network(parents, n)
    require_mergeable(folded, groups)
    wanted = None if isinstance(hyperparameters, bool) else _listed(hyperparameters)
    views = Views(
        read,
        folded,
        style,
        merge=groups,
        merges_unasked=merge is not False and parents is None,
        hide=_listed(hide),
        indices=letters,
        distributions=distributions,
        arguments=users_of_arguments(read(), wanted) if hyperparameters else {},
        literals=hyperparameters is True,
        guide=None if guide is None else guides.guide_graph(guide, read(), merge is not False),
    )
    return Diagram(views, unroll, members)


def _outline(model: Model, data: Any, n: int | None, observed: list[str], letters: Mapping[str, str]) -> Outline:
    if data is None:
        reading = read_without_data(model, n)
    else:
        reading = PlaceholderProgram(read_program(model, data, n=n, roll=False, join=False), frozenset(), frozenset())
    if not reading.program.sites:
        raise ModelError("The model has no sites to draw. If it builds another model, call it first: coin().")
    return Outline(reading.program, observed, reading.invented, reading.unsized, letters)


def _declared_parents(model: Model) -> dict[str, tuple[str, ...]] | None:
    """Of a network whose nodes are all random, and leave the plate of rows its usual name and letter."""
    if not isinstance(model, Network):
        return None
    definition = model._definition
    is_usual = definition.order and not definition.constants and {"rows", "n"}.isdisjoint(definition.order)
    return {node: definition.parents[node] for node in definition.order} if is_usual else None


def _listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _mapping(option: str, given: Mapping[str, Any] | bool | None) -> Mapping[str, Any]:
    if not isinstance(given, Mapping | bool | None):
        raise PlateletError(f"{option}= takes a mapping from names, or False, but it is {given!r}.")
    return given if isinstance(given, Mapping) else {}


def _letters(indices: Mapping[str, str] | bool) -> Mapping[str, str]:
    letters = _mapping("indices", indices)
    for plate, letter in letters.items():
        if not (isinstance(letter, str) and re.fullmatch("[A-Za-z]", letter)):
            raise PlateletError(f"indices= gives {plate!r} the index {letter!r}. Give one letter, such as 'i'.")
        if list(letters.values()).count(letter) > 1:
            raise PlateletError(f"indices= gives the letter {letter!r} to more than one plate.")
    return letters


class Diagram:
    """What `diagram` returns. Nothing is laid out until a picture is asked for."""

    def __init__(self, views: Views, unroll: bool | str, members: int) -> None:
        self._views, self._unroll, self._members = views, unroll, members
        self._folded = views.folded
        self._plates = views.plates()
        self._shown = views.shown(self._plates)
        if views.style.names or views.hide or views.indices:
            self._check()

    @property
    def _outline(self) -> Outline:
        return self._views.outline

    def _check(self) -> None:
        """Refuse an option that would have no effect, and one that cannot be drawn."""
        views, graphs, plates = self._views, self._panels, self._shown.graph["plates"]
        nodes = {name for graph in graphs for node in graph for name in (node, site_of(graph, node))}
        nodes |= {node + NEW for node, held_by in self._plates.nodes(data="plates") if held_by}
        edges = {edge for graph in (self._shown, *graphs) for edge in graph.edges}
        views.style.require_known({*nodes, *self._plates}, plates, edges)
        hideable = {*self._plates, *(views.guide or ()), *(name for name in nodes if name.endswith(NEW))}
        hideable |= {*self._elided} if self._unroll and views.hide else set()
        for option, names, known in (("hide", views.hide, hideable), ("indices", views.indices, plates)):
            for name in (name for name in names if name not in known):
                raise PlateletError(f"{option}= names {name!r}, which is not drawn.{did_you_mean(name, known)}")
        for name in views.style.positions:
            if not name.endswith(NEW) and not any(name in graph for graph in graphs):
                raise PlateletError(f"positions= names {name!r}, which is hidden, or unrolled into {name}[0] and more.")
        for graph in graphs:
            for node, attributes in checked(graph).nodes(data=True):
                node_symbol(node, attributes)

    @cached_property
    def _ground(self) -> nx.DiGraph:
        return unrolling.whole(self._outline, self._folded)

    @cached_property
    def _elided(self) -> nx.DiGraph:
        return unrolling.elided(self._outline, self._folded, self._members)

    @cached_property
    def _panels(self) -> list[nx.DiGraph]:
        graphs = [self._shown] if self._unroll in (False, "both") else []
        return graphs + ([self._views.arranged(self._elided)] if self._unroll else [])

    @cached_property
    def graph(self) -> nx.DiGraph:
        """What is drawn. Nodes have `plates`, `observed` and `kind`, and a merged one has its `sites`.

        Unrolled, they are named `x[0]` and all are there, unless there are too many: then this is the graph
        as it is drawn, with nodes of kind "ellipsis".
        """
        if not self._unroll:
            return self._shown
        try:
            return self._views.unrolled(self._ground)
        except LimitError:
            return self._panels[-1]

    @cached_property
    def picture(self) -> Picture:
        """The drawing, with `.svg`, `.tikz`, `.dot`, `.png`, `.pdf` and `.positions`."""
        return Picture([lay_out(self._views.style.finished(graph)) for graph in self._panels])

    @property
    def svg(self) -> str:
        return self.picture.svg

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the format that the suffix names: .svg, .png, .pdf, .dot, or .tex for TikZ."""
        return self.picture.save(path)

    def _repr_svg_(self) -> str:
        return self.svg

    def __repr__(self) -> str:
        return f"<Diagram {self.factorization()}>"

    def factorization(self, format: Literal["text", "latex", "html"] = "text") -> str:
        """The joint distribution, with a product over each plate. Hidden nodes are in it too."""
        return factorization(self._plates, format)

    def learning(self, target: str | None = None, *, plate: str | None = None) -> LearningPicture:
        """Learning as inference: the training plate, a test case outside it, and the parameters between.

        `target` is the site to predict, by default the last observed one, and `plate` is the plate that gains
        a member, by default the target's innermost. The picture has a `.graph` and a `.factorization()`.
        """
        return LearningPicture(self._views, target, plate)

    def independent(self, a: Names, b: Names, given: Names = ()) -> Independence:
        """Whether the graph makes `a` independent of `b`, given only `given`: shading is not conditioning.

        A plain name stands for all of a site's members, and `x[0]` for one. The answer is true or false, and
        has an open `.path` when it is false.
        """
        graph, (starts, ends, known) = self._find(a, b, given)
        for name in sorted(set(starts) & set(ends))[:1]:
            raise PlateletError(f"{name!r} is on both sides. To compare members of a plate, write x[0] and x[1].")
        if answer := separation(graph, starts, ends, known):
            self._require_every_edge(_listed(given))
        return answer

    def _require_every_edge(self, given: Collection[str] = ()) -> None:
        """An input is taken as a constant, which it is not if a site that is not given observes it."""
        if (opacity := self._outline.program.opacity) and opacity.leaves_torch:
            raise ModelError(
                f"The graph cannot show this: {opacity.reason}, and a branch that is seldom taken there could hide an "
                "edge. Use PyTorch's operations, with torch.where in place of `if`."
            )
        for argument, owner, reader in self._outline.outcomes_as_inputs():
            if owner not in given:
                raise ModelError(
                    f"The graph cannot show this: {reader!r} reads {argument!r} as a fixed input, but it is also the "
                    f"data of {owner!r}. Use the value that pyro.sample returns, in a pyro.markov loop for a series."
                )

    def markov_blanket(self, name: Names) -> list[str]:
        """The random variables that make `name` independent of all the others."""
        graph, (nodes,) = self._find(name)
        self._require_every_edge()
        return markov_blanket(graph, nodes)

    def _find(self, *groups: Names) -> tuple[nx.DiGraph, list[list[str]]]:
        """The nodes of each group: in the folded graph if all names are plain, else in the ground one."""
        named = [[self._spelled(site) for name in _listed(group) for site in self._sites(name)] for group in groups]
        if all(name in self._folded for names in named for name in names):
            return self._folded, named
        return self._ground, [[node for name in names for node in self._members_of(name)] for names in named]

    def _sites(self, name: str) -> list[str]:
        """Those that a merged node, or one of its members, stands for."""
        for node, data in self._plates.nodes(data=True):
            if "sites" in data and (name == node or str(name).startswith(f"{node}[")):
                return [site + name[len(node) :] for site in data["sites"]]
        return [name]

    def _spelled(self, name: str) -> str:
        """A name as the graphs have it: a loop's site `z_3` is `z[3]`."""
        if name in self._folded:
            return name
        if name in self._outline.places:
            family, at = self._outline.places[name]
            return unrolling.member_name(family.name, [*at, *[":"] * len(family.plates)])
        match = re.fullmatch(r"(.*)\[([^\[]*)\]", str(name))
        if match is None or match[1] not in self._folded:
            raise ModelError(f"The model has no site {name!r}.{did_you_mean(name, self._folded)}")
        return f"{match[1]}[{match[2].replace(' ', '')}]"

    def _members_of(self, name: str) -> Collection[str]:
        site, index = (name, None) if name in self._folded else name[:-1].rsplit("[", 1)
        members = {node: data["subscripts"] for node, data in self._ground.nodes(data=True) if data["site"] == site}
        if index is None:
            return members
        wanted = index.split(",")
        found = [
            node
            for node, at in members.items()
            if len(at) == len(wanted) and all(want in (":", have) for want, have in zip(wanted, at, strict=True))
        ]
        if not found:
            first, last = next(iter(members)), next(reversed(members))
            known = "is in no plate" if first == site else f"has the members {first} to {last}"
            raise ModelError(f"There is no {name}: {site!r} {known}.")
        return found
