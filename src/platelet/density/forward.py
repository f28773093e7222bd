"""Draw sites from their distributions, given their parents, in many worlds at once."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from platelet.algebra.gaussian import regression_on_present
from platelet.density.grid import pad
from platelet.density.joint import Worlds
from platelet.errors import UndefinedError
from platelet.program import Program, Site
from platelet.program.graph import for_each


def batched(site: Site, arguments: Sequence[Tensor]) -> Any:
    """A plain law's distribution, from arguments that have one leading axis more."""
    law = site.law
    assert law is not None
    return law.build([pad(a, len(site.cell_shape) + dims) for a, dims in zip(arguments, law.event_dims, strict=True)])


def draw_site(program: Program, site: Site, worlds: Worlds, count: int) -> Tensor:
    """A fresh draw in each of `count` worlds, whatever the site's data. A single world stands for all."""
    known = worlds if program.opacity else {name: worlds[name] for name in sorted(site.sources) if name in worlds}
    length = max(map(len, known.values()), default=1)
    known = {name: value.expand(length, *value.shape[1:]) for name, value in known.items()}
    loop = bool(program.opacity)
    if site.law is None:
        values = for_each(lambda values: program.at(values).value(site), known, loop)
        return values.expand(count, *site.shape)
    if site.is_flat and not site.holds_data:
        raise UndefinedError(
            f"Site {site.name!r} has an improper prior, which cannot be drawn from. Give it a proper one."
        )
    if site.law.is_plain:
        arguments = for_each(lambda values: program.at(values).arguments(site), known, loop)
        return batched(site, arguments).expand((count, *site.cell_shape)).sample().to(site.dtype)
    states = [program.at({name: value[i] for name, value in known.items()}) for i in range(length)]
    draws = [state.distribution(site).expand(site.cell_shape).sample((count // length,)) for state in states]
    return torch.cat(draws).to(site.dtype)


def draw_missing(program: Program, sites: Iterable[Site], worlds: Worlds, count: int) -> Worlds:
    """The worlds with these sites added, in order. Observed cells keep their values."""
    worlds = dict(worlds)
    for site in sites:
        if site.name in worlds or not (site.is_latent or site.kind == "deterministic"):
            continue
        value = site.example[None] if site.kind == "param" else draw_site(program, site, worlds, count)
        if site.data is not None and site.data.missing is not None:
            missing = site.data.missing.reshape(
                *site.data.missing.shape, *[1] * (len(site.shape) - site.data.missing.dim())
            )
            if site.gaps is not None and bool((missing.reshape(*site.cell_shape, -1).any(-1) & ~site.gaps).any()):
                value = _conditioned(program, site, worlds, value, missing)
            value = torch.where(missing, value, site.observed_values())
        worlds[site.name] = value
    return worlds


def _conditioned(program: Program, site: Site, worlds: Worlds, draws: Tensor, missing: Tensor) -> Tensor:
    """Move draws of a normal vector to be draws given the entries that are present."""
    known = {name: worlds[name].expand(len(draws), *worlds[name].shape[1:]) for name in site.sources if name in worlds}
    covariance = batched(site, for_each(lambda values: program.at(values).arguments(site), known)).covariance_matrix
    return draws + regression_on_present(covariance, missing, site.observed_values() - draws)
