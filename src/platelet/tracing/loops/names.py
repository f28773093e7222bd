"""Let the names that a model gives to the turns of a rolled loop stand for parts of its site."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
from torch.distributions import Distribution

from platelet.errors import PlateletError
from platelet.tracing.constructors import constructor_arguments
from platelet.tracing.loops.finding import numberings
from platelet.tracing.program import Program
from platelet.tracing.site import Observations, Site


def site_named(program: Program, name: str) -> Site:
    """A site, or one turn of a rolled site."""
    if name not in program.turns:
        return program.site(name)
    whole, turn = program.turns[name]
    return one_turn(program.sites[whole], name, turn)


def one_turn(site: Site, name: str, turn: int) -> Site:
    """For labelling results and reading data. Its nodes are still those of the whole."""
    data = site.data and Observations(site.data.values[turn], None if site.missing is None else site.missing[turn])
    example, labels = site.example.expand(site.shape)[turn], site.axis_labels and site.axis_labels[1:]
    return site.but(name=name, shape=site.shape[1:], plates=(), example=example, data=data, axis_labels=labels)


def turn_called(program: Program, name: str) -> tuple[Site, int] | None:
    """The rolled site and the turn that have this name, or would have it if the loop ran further."""
    if name in program.turns:
        whole, turn = program.turns[name]
        return program.sites[whole], turn
    site = program.sites.get(name)  # which may be a first turn that differs
    is_other = site is not None and (site.plates or (site.is_latent and not site.holds_data))
    readings = numberings(name) if program.turns and not is_other else {}
    for first, (whole, turn) in program.turns.items() if readings else ():
        for (before, after), number in numberings(first).items() if turn == 0 else ():
            if (before, after) in readings and program.turns.get(f"{before}{number + 1}{after}") == (whole, 1):
                return program.sites[whole], readings[before, after] - number
    return None


def as_written(program: Program, sites: Iterable[Site]) -> list[Site]:
    """The sites, with each rolled one as its turns."""
    names: dict[str, list[str]] = {}
    for name, (whole, _) in program.turns.items():
        names.setdefault(whole, []).append(name)
    return [site_named(program, name) for site in sites for name in names.get(site.name, [site.name])]


def by_rolled_site(program: Program, init: Mapping[str, Any] | None) -> Mapping[str, Any] | None:
    """Starting values for the program's own sites. A turn that has none starts at an arbitrary valid value."""
    if not (init and program.turns):
        return init
    values = {name: value for name, value in init.items() if name not in program.turns}
    for name in sorted(init.keys() - values.keys()):
        (whole, turn), shape = program.turns[name], site_named(program, name).shape
        if np.shape(init[name]) not in [shape[axis:] for axis in range(len(shape) + 1)]:
            raise PlateletError(f"init= gives {name!r} shape {tuple(np.shape(init[name]))}, but it has shape {shape}.")
        example = program.sites[whole].example
        values[whole] = torch.as_tensor(values.get(whole, example), dtype=torch.float64).expand(example.shape).clone()
        values[whole][turn] = torch.as_tensor(init[name], dtype=torch.float64).detach()
    return values


def distribution_of_turn(whole: Distribution, turn: int) -> Distribution:
    """The marginal of one turn. The turns are the first axis of the batch, or else of a normal or Student vector."""
    if isinstance(whole, dist.MultivariateNormal | dist.MultivariateStudentT) and not whole.batch_shape:
        loc, scale = whole.loc[turn], whole.scale_tril[turn].norm()
        return dist.StudentT(whole.df, loc, scale) if hasattr(whole, "df") else dist.Normal(loc, scale)
    names = constructor_arguments(whole, type(whole))
    assert names is not None
    return type(whole)(**{name: getattr(whole, name)[turn] for name in names})
