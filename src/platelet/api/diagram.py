"""The plate diagram of a model, and what can be read from it."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import networkx as nx

from platelet.draw import Picture, unrolling
from platelet.draw.factorization import factorization
from platelet.draw.folding import fold
from platelet.draw.layout import lay_out
from platelet.draw.learning import learning_picture
from platelet.draw.outline import Outline
from platelet.draw.placeholder_data import PlaceholderProgram, read_without_data
from platelet.errors import LimitError, ModelError, PlateletError, did_you_mean, whole_number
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
    hyperparameters: bool = False,
    n: int | None = None,
    members: int = unrolling.SHOWN_WHOLE,
) -> Diagram:
    """Draw a model from its code, with or without data.

    `unroll=True` draws the ground graph that the plates stand for, and "both" draws the two with "=" between
    them; a plate of more than `members` has its middle left out. `observed` names further sites to shade.
    `distributions` writes each site's spec in its node, and `hyperparameters` adds its fixed numbers as a
    parent. `n` is the number of rows where there is no data.
    """
    if unroll not in (False, True, "both"):
        raise PlateletError(f"unroll is False, True or 'both', not {unroll!r}.")
    n, members = None if n is None else whole_number("n", n), whole_number("members", members)
    if data is None:
        reading = read_without_data(model, n)
    else:
        reading = PlaceholderProgram(read_program(model, data, n=n, roll=False), frozenset(), frozenset())
    if not reading.program.sites:
        raise ModelError("The model has no sites to draw. If it builds another model, call it first: coin().")
    outline = Outline(reading.program, _listed(observed), reading.invented, reading.unsized)
    folded = fold(outline, distributions=distributions, hyperparameters=hyperparameters)
    return Diagram(outline, folded, unroll, members)


def _listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


class Diagram:
    """What `diagram` returns. Nothing is laid out until a picture is asked for."""

    def __init__(self, outline: Outline, folded: nx.DiGraph, unroll: bool | str, members: int) -> None:
        self._outline, self._folded, self._unroll, self._members = outline, folded, unroll, members

    @cached_property
    def _ground(self) -> nx.DiGraph:
        return unrolling.whole(self._outline, self._folded)

    @cached_property
    def _elided(self) -> nx.DiGraph:
        return unrolling.elided(self._outline, self._folded, self._members)

    @cached_property
    def graph(self) -> nx.DiGraph:
        """Nodes have `plates`, `observed` and `kind`.

        Unrolled, they are named `x[0]` and all are there, unless there are too many: then this is the graph
        as it is drawn, with nodes of kind "ellipsis".
        """
        if not self._unroll:
            return self._folded
        try:
            return self._ground
        except LimitError:
            return self._elided

    @cached_property
    def picture(self) -> Picture:
        """The drawing, with `.svg`, `.tikz`, `.dot`, `.png` and `.pdf`."""
        graphs = [self._folded] if self._unroll in (False, "both") else []
        return Picture([lay_out(graph) for graph in graphs + ([self._elided] if self._unroll else [])])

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

    def factorization(self, format: Literal["text", "latex"] = "text") -> str:
        """The joint distribution, with a product over each plate."""
        return factorization(self._folded, format)

    def learning(self, target: str | None = None, *, plate: str | None = None) -> Picture:
        """Learning as inference: the training plate, a test case outside it, and the parameters between.

        `target` is the site to predict, by default the last observed one, and `plate` is the plate that gains
        a member, by default the target's innermost.
        """
        return learning_picture(self._folded, target, plate)

    def independent(self, a: Names, b: Names, given: Names = ()) -> Independence:
        """Whether the graph makes `a` independent of `b`, given only `given`: shading is not conditioning.

        A plain name stands for all of a site's members, and `x[0]` for one. The answer is true or false, and
        has an open `.path` when it is false.
        """
        graph, (starts, ends, known) = self._find(a, b, given)
        for name in sorted(set(starts) & set(ends))[:1]:
            raise PlateletError(f"{name!r} is on both sides. To compare members of a plate, write x[0] and x[1].")
        return separation(graph, starts, ends, known)

    def markov_blanket(self, name: Names) -> list[str]:
        """The random variables that make `name` independent of all the others."""
        graph, (nodes,) = self._find(name)
        return markov_blanket(graph, nodes)

    def _find(self, *groups: Names) -> tuple[nx.DiGraph, list[list[str]]]:
        """The nodes of each group: in the folded graph if all names are plain, else in the ground one."""
        named = [[self._spelled(name) for name in _listed(group)] for group in groups]
        if all(name in self._folded for names in named for name in names):
            return self._folded, named
        return self._ground, [[node for name in names for node in self._members_of(name)] for names in named]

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
