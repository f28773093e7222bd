"""The graphs that a diagram shows: the model's own, with nodes merged, added, styled and hidden."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import networkx as nx

from platelet.draw import captions, guides, levels, like_columns, merging, symbols
from platelet.draw.folding import label_steps
from platelet.draw.hyperparameters import with_dots
from platelet.draw.labels import Typeset
from platelet.draw.merging import Groups
from platelet.draw.outline import Outline
from platelet.draw.styling import Style


@dataclass(frozen=True)
class Views:
    read: Callable[[], Outline]  # called only for what the folded graph does not say
    folded: nx.DiGraph  # with a node for each family
    style: Style
    merge: Groups
    merges_unasked: bool  # a module's weights, and a builder's like columns
    hide: Collection[str]
    indices: Mapping[str, str]
    distributions: bool
    arguments: Mapping[str, set[str]]  # those drawn as dots, with the families that they feed
    literals: bool  # other fixed numbers are drawn as dots too
    guide: nx.DiGraph | None

    @cached_property
    def outline(self) -> Outline:
        return self.read()

    @cached_property
    def _kept(self) -> set[str]:
        """What the user names is not merged unasked."""
        return {*self.style.names, *self.hide, *(name for names in self.merge.values() for name in names)}

    @cached_property
    def _modules(self) -> Groups:
        return merging.modules(self.folded, self.merge, self._kept) if self.merges_unasked else {}

    def plates(self, apart: Collection[str] = (), folds_columns: bool = True) -> nx.DiGraph:
        """The plate diagram before anything is hidden. The columns in `apart` keep their own nodes."""
        columns = []
        if self.merges_unasked and folds_columns:
            columns = like_columns.column_plates(self.outline, self.folded, {*self._kept, *apart}, self.merge)
        unasked = {**self._modules, **{name: sites for plate in columns for name, sites in plate.groups.items()}}
        graph = merging.merged(self.folded, {**self.merge, **unasked})
        for plate in columns:
            like_columns.add_plate(graph, plate, self.indices.get(plate.name))
        graph = self._with_dots(graph)
        if self.distributions:
            self._add_captions(graph, {site: name for name, sites in unasked.items() for site in sites})
        self.style.apply(graph)
        return graph

    def shown(self, plates: nx.DiGraph) -> nx.DiGraph:
        """A plate diagram as it is drawn."""
        graph = plates if self.guide is None else guides.overlaid(plates, self.guide)
        graph = merging.without(graph, self.hide) if self.hide else graph
        label_steps(graph)
        self.style.apply(graph)
        return graph

    def unrolled(self, ground: nx.DiGraph) -> nx.DiGraph:
        graph = merging.without(self._with_dots(merging.merged(ground, {**self.merge, **self._modules})), self.hide)
        self.style.apply(graph)
        return graph

    def arranged(self, elided: nx.DiGraph) -> nx.DiGraph:
        """An unrolled graph, with the rows and columns that it is drawn in."""
        graph = self.unrolled(elided)
        levels.arrange(merging.without(self.plates(folds_columns=False), self.hide), graph, self.outline.chains)
        return graph

    def _with_dots(self, graph: nx.DiGraph) -> nx.DiGraph:
        return (
            with_dots(graph, self.outline, self.arguments, self.literals) if self.arguments or self.literals else graph
        )

    def _add_captions(self, graph: nx.DiGraph, owners: Mapping[str, str]) -> None:
        def namer(site: str, step: str) -> Typeset:
            name = owners.get(site, site)
            letters = graph.nodes[name]["letters"] if name in graph else ()
            indices = [(letter, step if step[:1] == letter else "") for letter in letters]
            return symbols.symbol(name, indices, self.style.label(name, graph))

        for node, data in graph.nodes(data=True):
            if data["kind"] not in ("input", "constant"):
                families = [self.outline.families[name] for name in data.get("sites", [node])]
                data["caption"] = captions.distribution(self.outline, families, namer)
