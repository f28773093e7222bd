"""Sliders for the fixed numbers in a model's priors, and the Pyro handler that puts their values in."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyro.distributions as dist
import torch
from pyro.poutine.messenger import Messenger
from torch import Tensor
from torch.distributions import Distribution, Independent

from platelet.draw import site_symbol
from platelet.explorer.controls import SettingError, Slider, stops_around
from platelet.ir.graph import unbroadcast
from platelet.tracing import Program, Site, isolated
from platelet.tracing.constructors import constraints_of, constructor_arguments, pyro_family
from platelet.tracing.supports import base_support

_MOST_ENTRIES = 8  # of an argument, that get a slider each

Change = Callable[[Tensor, float], Tensor]


@dataclass(frozen=True, eq=False)
class Hyperparameter:
    """One argument of a prior, or one entry of it."""

    sites: tuple[str, ...]  # as the model names them: several for the turns of a loop
    argument: str
    slider: Slider
    change: Change
    bounds: tuple[float, float]
    options: Mapping[str, Any]  # the prior's arguments that are not tensors
    counts_under_ml: bool

    def checked(self, value: float) -> float:
        """A value on a bound is left to the distribution, which may take it."""
        low, high = self.bounds
        if not low <= value <= high:
            wanted = f"be between {low:g} and {high:g}" if high < math.inf else "be positive"
            raise SettingError(self.slider.key, f"The prior's {self.argument} must {wanted}, but it is {value:g}.")
        return value


def hyperparameters_of(program: Program) -> dict[str, Hyperparameter]:
    """Of the latents that the rows share, by key."""
    latents = [site for site in program.sites.values() if site.is_latent and not site.holds_data]
    shared = [site for site in latents if program.rows not in site.plates and not (site.loops and site.role == "local")]
    with isolated():
        return {each.slider.key: each for site in shared for each in _of_site(program, site)}


def _of_site(program: Program, site: Site) -> Iterator[Hyperparameter]:
    if site.spec is None or not site.spec.is_plain or site.is_flat or site.is_chain:
        return
    turns = tuple(name for name, (whole, _) in program.turns.items() if whole == site.name)
    nodes, options = dict(zip(site.spec.names, site.spec.nodes, strict=True)), dict(site.spec.options)
    values = {name: unbroadcast(program.fixed(node)).double() for name, node in nodes.items()}
    constraints = constraints_of(site.spec.build([program.fixed(node) for node in site.spec.nodes]))
    width = 3 * float(values["scale"].max()) if "scale" in nodes and not nodes["scale"].sites else 0.0
    group = f"Prior: {site_symbol(site.name, among=program.sites)} ~ {site.spec.family.__name__}"
    for name, node in nodes.items():
        if node.sites:
            continue
        bounds = _bounds(constraints[name])
        is_settled = not node.arguments and constraints[name].event_dim < 2
        for suffix, start, change in _ways(site, name, values[name], is_settled, bool(turns), bounds):
            limits = (0.0, math.inf) if change is torch.mul else bounds
            stops = stops_around(start, *limits, width or (0.0 if start else 2 * float(values[name].abs().max())))
            key = f"{site.name}.{name}{suffix if suffix.startswith('[') else ''}"
            slider = Slider(key, name + suffix, float(f"{start:.5g}"), stops, group)
            yield Hyperparameter(turns or (site.name,), name, slider, change, limits, options, _counts_under_ml(site))


def _counts_under_ml(site: Site) -> bool:
    """A random effect's prior does, and so does one whose numbers may set its support, as a Uniform's do."""
    family = site.spec and site.spec.family
    support = getattr(family, "support", None)
    is_fixed = isinstance(support, dist.constraints.Constraint) and not dist.constraints.is_dependent(support)
    return site.role != "parameter" or not (is_fixed or family is dist.Categorical)


def _bounds(constraint: Any) -> tuple[float, float]:
    """Of an argument's entries, as far as they are the usual ones. A matrix is scaled, so it counts as positive."""
    base = base_support(constraint)
    low, high = (getattr(base, end, None) for end in ("lower_bound", "upper_bound"))
    if base is dist.constraints.simplex or (isinstance(high, float) and (low, high) == (0, 1)):
        return 0.0, 1.0
    is_positive = base.event_dim == 2 or (isinstance(low, int | float) and low >= 0)
    return (0.0 if is_positive else -math.inf), math.inf


def _ways(
    site: Site, name: str, values: Tensor, is_settled: bool, is_loop: bool, bounds: tuple[float, float]
) -> Iterator[tuple[str, float, Change]]:
    """One slider for equal entries, one each for a few, and else one that scales or shifts them all."""
    is_relative = name in ("probs", "logits") and values.dim() > len(site.cell_shape)
    entries = values.flatten().tolist()
    if is_settled and len(set(entries)) == 1 and not is_relative:
        yield "", entries[0], torch.full_like
    elif is_settled and len(entries) <= _MOST_ENTRIES and not is_loop:
        labels = site.labels if is_relative and len(site.labels) == len(entries) else range(len(entries))
        for place, (label, entry) in enumerate(zip(labels, entries, strict=True)):
            yield f"[{label}]", entry, partial(_with_entry, tuple(values.shape), place)
    elif not is_relative:
        yield (" times", 1.0, torch.mul) if bounds[0] == 0 else (" plus", 0.0, torch.add)


def _with_entry(shape: tuple[int, ...], place: int, values: Tensor, value: float) -> Tensor:
    return torch.where(torch.arange(math.prod(shape)).reshape(shape) == place, value, values)


class WithHyperparameters(Messenger):
    """Gives each site its own family again, with some of the arguments changed."""

    def __init__(self, values: Mapping[Hyperparameter, float]) -> None:
        super().__init__()
        self._values = values

    def _pyro_sample(self, msg: dict[str, Any]) -> None:
        if own := [each for each in self._values if msg["name"] in each.sites]:
            msg["fn"] = self._changed(msg["fn"], own)

    def _changed(self, prior: Distribution, own: list[Hyperparameter]) -> Distribution:
        if isinstance(prior, Independent):
            return dist.Independent(self._changed(prior.base_dist, own), prior.reinterpreted_batch_ndims)
        if isinstance(prior, dist.torch_distribution.ExpandedDistribution):
            return self._changed(prior.base_dist, own).expand(prior.batch_shape)
        kind: Any = type(prior)
        family = pyro_family(kind)
        arguments = {name: getattr(prior, name) for name in constructor_arguments(prior, family) or ()}
        for each in own:
            if each.argument not in arguments:
                raise SettingError(each.slider.key, "This prior is wrapped in a way that a slider cannot reach.")
            arguments[each.argument] = each.change(arguments[each.argument], float(self._values[each]))
        return family(**arguments, **own[0].options)
