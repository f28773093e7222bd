"""A model bound to its data, read into sites and plates."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from platelet.data.spelling import loose_name
from platelet.errors import ModelError, did_you_mean
from platelet.ir.graph import Node, Replay, ancestors
from platelet.tracing.binding import Binding
from platelet.tracing.domains import Domains
from platelet.tracing.probing import probe_parents
from platelet.tracing.site import Observations, Plate, Site
from platelet.tracing.state import Rerun, State


@dataclass(frozen=True, eq=False)
class Opacity:
    """Why the recorded operations do not tell the whole story, so that the model must be run for each evaluation."""

    reason: str
    hidden_sources: frozenset[str]  # sites that later ones may depend on unrecorded
    leaves_torch: bool  # a value goes through Python, where it cannot be compiled
    loses_gradient: bool


@dataclass(frozen=True)
class Axis:
    """Something that the data runs along, such as its rows or its groups, and what has been proved about it."""

    repeats: tuple[str, ...]  # the plates and loops that run over it
    size: int
    recorded: int  # its size when the model was run
    keys: Mapping[str, int]  # the arrays of the data that have it, and which of their axes it is
    derived: Mapping[str, int] = field(default_factory=dict)  # deterministic sites that have it, though in no plate
    obstacle: str | None = None  # why a member's distribution needs more than its own cells and fixed summaries
    loose: tuple[str, ...] = ()  # evidence that depends on its members, but is in none of its plates
    wraps: bool = False  # the model picks its members by negative numbers too, from the end
    is_symbolic: bool = False  # the graph's sizes follow it
    stands_alone: bool | None = None  # the model gives some members the same distribution when run on them alone


@dataclass(frozen=True, eq=False)
class Program:
    binding: Binding
    sites: dict[str, Site]  # in the order that the model makes them
    arguments: Mapping[str, Tensor]  # the arrays that the sites are computed from
    aliases: Mapping[str, str] = field(default_factory=dict)  # arguments that are a site's data
    turns: Mapping[str, tuple[str, int]] = field(default_factory=dict)  # a rolled loop's names, as (site, turn)
    rows: Plate | None = None  # the plate of the data's rows
    weights: Tensor | None = None  # how often each row occurs
    axes: dict[str, Axis] = field(default_factory=dict)  # under the name of their first plate
    groups: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # arguments that pick members, with the axes
    counters: Mapping[str, str] = field(default_factory=dict)  # the arguments that are sizes, each with its axis
    escapes: tuple[Node, ...] = ()  # what the model computes from the data, and then reads in Python
    reads_rows: bool = False  # it takes whole columns out of PyTorch
    withheld: frozenset[str] = frozenset()  # the sites that it holds no rows for
    silenced: frozenset[str] = frozenset()  # those among them that are flat only for that reason
    opacity: Opacity | None = None
    read_in_python: frozenset[str] = frozenset()  # observed sites whose values the record holds as constants
    rerun: Rerun | None = None
    named_in_python: frozenset[str] = frozenset()  # deterministic sites that the model reads outside the record

    def __getstate__(self) -> dict[str, Any]:
        """Without what it has worked out. The nodes come first, in order, or pickle would recurse through them."""
        nodes = ancestors([*self.nodes, *self.escapes])
        return {"_nodes": nodes} | {each.name: getattr(self, each.name) for each in fields(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({each.name: state[each.name] for each in fields(self)})

    @cached_property
    def plates(self) -> dict[str, Plate]:
        return {plate.name: plate for site in self.sites.values() for plate in site.plates}

    @property
    def nodes(self) -> list[Node]:
        """All that its sites are computed from."""
        return [node for site in self.sites.values() for node in site.every_node]

    @cached_property
    def memo(self) -> dict[Any, Any]:
        """For what others work out about it. Nothing in it may refer to the program."""
        return {}

    def axis_of(self, repeat: str) -> str:
        return next(name for name, axis in self.axes.items() if repeat in (name, *axis.repeats))

    def name_of(self, axis: Axis) -> str:
        return self.axis_of(axis.repeats[0]) if axis.repeats else self.row_axis

    @property
    def row_axis(self) -> str:
        """The axis that the data's rows run along, though no plate may."""
        return self.axis_of(self.rows.name) if self.rows else next(reversed(self.axes))

    def is_tempered(self, site: Site) -> bool:
        """Whether it is a continuous latent with a scaled density, which does not integrate to one."""
        is_scaled = site.kind == "sample" and site.scale is not None and not site.is_discrete
        return is_scaled and self.binding.is_training and not site.holds_data and site.name not in self.binding.targets

    def is_data(self, node: Node) -> bool:
        """Whether its value is known before the fit."""
        return all(name in self.sites and not self.sites[name].is_latent for name in node.sites)

    @cached_property
    def depth(self) -> int:
        """The number of batch axes that the plates use."""
        return max((-plate.dim for site in self.sites.values() for plate in site.plates), default=0)

    @cached_property
    def cells(self) -> int:
        """Of the largest tensor that it takes, or gives to a distribution."""
        groups = self.sites.values(), self.nodes, self.arguments.values()
        return max((math.prod(tensor.shape) for group in groups for tensor in group), default=0)

    @property
    def n_rows(self) -> int:
        return 0 if self.rows is None or self.is_empty else self.rows.size

    @property
    def has_evidence(self) -> bool:
        """Whether anything but the priors can bear on the latents."""
        return any(site.holds_data or site.data or site.kind == "factor" for site in self.sites.values())

    @property
    def frequencies(self) -> np.ndarray:
        """Each row's weight, or ones where there are none."""
        return np.ones(self.n_rows) if self.weights is None else self.weights.numpy()

    @property
    def is_empty(self) -> bool:
        """Whether its one row is only there because Pyro has no empty plates."""
        return self.rows is not None and self.binding.n_rows == 0 and self.rows.size == 1 and self.weights is not None

    def site(self, name: str) -> Site:
        """By its own name, or by that of its data."""
        if name in self.sites:
            return self.sites[name]
        if (key := self.key_for(name)) in self.aliases or key in self.sites:
            return self.sites[key] if key in self.sites else self.sites[self.aliases[key]]
        computed = [site.name for site in self.sites.values() if key in site.fed_by]
        if len(computed) == 1:
            hint = f" Site {computed[0]!r} observes what the model computes from it, so ask for that."
        else:
            hint = did_you_mean(name, {**self.sites, **self.aliases})
        raise ModelError(f"The model has no site {name!r}.{hint}")

    def key_for(self, name: str) -> str:
        """The model's spelling of an observed column, which a file may spell `Body Mass`. Other names stay."""
        if not isinstance(name, str):
            raise ModelError(f"A site is named by a string, but this is a {type(name).__name__}. Name the site first.")
        if name in self.sites or name in self.binding.parameters:
            return name
        keys = {*self.aliases, *(key for site in self.sites.values() for key in site.fed_by)}
        alike = [key for key in keys if loose_name(key) == loose_name(name)]
        return alike[0] if len(alike) == 1 else name

    def members(self, plate: Plate) -> list[Any]:
        """The labels of a plate's members: a text argument's, a frame's index, or their positions."""
        for argument, axes in self.groups.items():
            if any(plate.name in self.axes[axis].repeats for axis in axes) and (
                labels := self.binding.labels_of(argument)
            ):
                return [*labels, *range(len(labels), plate.size)][: plate.size]
        index = self.binding.table.index
        if plate == self.rows and index is not None and len(index) == plate.size:
            return list(index)
        return list(range(plate.size))

    def sources(self, site: Site) -> frozenset[str]:
        """The sample and param sites that a site's density or value may depend on."""
        if self.opacity is None:
            return site.sources
        return site.sources | self.opacity.hidden_sources.intersection(islice(self.sites, self._places[site.name]))

    def ancestry(self, names: Iterable[str], stop: Collection[str] = ()) -> list[Site]:
        """These sites and all that they depend on, in the model's order, looking no further back than `stop`."""
        needed = set(names)
        for site in reversed(self.sites.values()):
            if site.name in needed and site.name not in stop:
                needed |= self.sources(site)
        return [site for site in self.sites.values() if site.name in needed]

    def parents(self, site: Site) -> list[str]:
        """The sites, deterministic ones too, that feed a site directly."""
        named = {node.name for node in self._nearest(site) if node.op in ("site", "deterministic")}
        named |= self._probed_parents.get(site.name, set())
        return sorted(named - {site.name}, key=self._places.__getitem__)

    def inputs(self, site: Site) -> list[str]:
        """The model's array arguments that feed a site directly."""
        named = {node.name for node in self._nearest(site) if node.op == "argument"}
        return [name for name in self.binding.parameters if name in named]

    def _nearest(self, site: Site) -> list[Node]:
        return ancestors(site.nodes, lambda node: not node.name)

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.sites)}

    @cached_property
    def _probed_parents(self) -> dict[str, set[str]]:
        suspects = self.read_in_python | (self.opacity.hidden_sources if self.opacity else frozenset())
        return probe_parents(self.sites, suspects, self.rerun) if suspects and self.rerun else {}

    def at(self, values: Mapping[str, Tensor]) -> State:
        """The program at these values of its latents. A latent that is left out takes an arbitrary value."""
        pinned = {name: self.sites[name].observed_values() for name in self._pinned}
        rerun = self.rerun if self.opacity else None
        return State(self.fixed, pinned | dict(values) if rerun else values, rerun, self.domains)

    @cached_property
    def domains(self) -> Domains:
        return Domains(self.sites, self.fixed, self.opacity is not None, self.memo.get("wholes"))

    @cached_property
    def fixed(self) -> Replay:
        """Evaluates, once, whatever depends on the data alone."""
        # A cycle through `self` would keep the data alive too long.
        binding, arguments, sites = self.binding, self.arguments, self.sites

        def leaf(node: Node) -> Tensor:
            if node.op == "argument":
                return arguments[node.name] if node.name in arguments else torch.from_numpy(binding.dense(node.name))
            site = sites[node.name]
            return site.example if site.data is None else site.observed_values()

        return Replay(leaf)

    @cached_property
    def _pinned(self) -> list[str]:
        return [name for name, site in self.sites.items() if site.data is not None and not site.holds_data]

    def pinning(self, values: Mapping[str, Tensor]) -> "Program":
        """The program with some latents held at these values."""
        sites = dict(self.sites)
        for name, value in values.items():
            site = sites[name]
            value = value.expand(site.shape)
            sites[name] = site.but(data=Observations(site.encode(value) if site.n_states else value))
        return replace(self, sites=sites)
