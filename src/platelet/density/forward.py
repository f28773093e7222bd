"""Draw sites from their distributions, given their parents, in many samples at once."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from platelet.density.grid import pad
from platelet.density.joint import Samples
from platelet.errors import UndefinedError
from platelet.factors.gaussian.missing import regression_on_present
from platelet.ir.graph import for_each
from platelet.tracing import Program, Site
from platelet.tracing.fence import Fence


def padded(site: Site, arguments: Sequence[Tensor]) -> list[Tensor]:
    """A plain spec's arguments, which have one leading axis more, with all the axes of its cells."""
    assert site.spec is not None
    return [pad(a, len(site.cell_shape) + dims) for a, dims in zip(arguments, site.spec.event_dims, strict=True)]


def batched(site: Site, arguments: Sequence[Tensor]) -> Any:
    assert site.spec is not None
    return site.spec.build(padded(site, arguments))


def draw_site(program: Program, site: Site, samples: Samples, count: int) -> Tensor:
    """A fresh draw in each of `count` samples, whatever the site's data. A single sample stands for all."""
    known = samples if program.opacity else {name: samples[name] for name in sorted(site.sources) if name in samples}
    length = max(map(len, known.values()), default=1)
    known = {name: value.expand(length, *value.shape[1:]) for name, value in known.items()}
    loop = bool(program.opacity)
    if site.spec is None:
        values = for_each(lambda values: program.at(values).value(site), known, loop)
        return values.expand(count, *site.shape)
    if site.is_flat and not site.holds_data:
        raise UndefinedError(
            f"Site {site.name!r} has an improper prior, which cannot be drawn from. Give it a proper one."
        )
    if site.spec.is_plain:
        arguments = for_each(lambda values: program.at(values).arguments(site), known, loop)
        _require_valid(program, site, arguments)
        return batched(site, arguments).expand((count, *site.cell_shape)).sample().to(site.dtype)
    states = [program.at({name: value[i] for name, value in known.items()}) for i in range(length)]
    draws = [state.distribution(site).expand(site.cell_shape).sample((count // length,)) for state in states]
    return torch.cat(draws).to(site.dtype)


def _require_valid(program: Program, site: Site, arguments: Sequence[Tensor]) -> None:
    assert site.spec is not None
    fence = Fence()
    program.domains.confined(site.spec, padded(site, arguments), fence)
    if fence.fits is not None and site.mask is None and not fence.fits.all():
        raise UndefinedError(
            f"Site {site.name!r} cannot be drawn, because some values of the latents or covariates give its "
            f"{site.spec.family.__name__} an invalid argument. Keep it in range, as exp and sigmoid do."
        )


def require_sampler(site: Site) -> None:
    if site.spec is not None and not site.spec.samples_its_density:
        raise UndefinedError(
            f"Site {site.name!r} cannot be drawn or predicted, since its {site.spec.family.__name__} has a log_prob "
            "of its own and its parent's sampler. Give it a sample method that matches."
        )


def draw_missing(program: Program, sites: Iterable[Site], samples: Samples, count: int) -> Samples:
    """The samples with these sites added, in order. Observed cells keep their values."""
    samples = dict(samples)
    for site in sites:
        if site.name in samples or not (site.is_latent or site.kind == "deterministic"):
            continue
        require_sampler(site)
        value = site.example[None] if site.kind == "param" else draw_site(program, site, samples, count)
        if site.data is not None and site.data.missing is not None:
            missing = site.data.missing.reshape(
                *site.data.missing.shape, *[1] * (len(site.shape) - site.data.missing.dim())
            )
            if site.gaps is not None and bool((missing.reshape(*site.cell_shape, -1).any(-1) & ~site.gaps).any()):
                value = _conditioned(program, site, samples, value, missing)
            value = torch.where(missing, value, site.observed_values())
        samples[site.name] = value
    return samples


def _conditioned(program: Program, site: Site, samples: Samples, draws: Tensor, missing: Tensor) -> Tensor:
    """Move draws of a normal vector to be draws given the entries that are present."""
    known = {
        name: samples[name].expand(len(draws), *samples[name].shape[1:]) for name in site.sources if name in samples
    }
    covariance = batched(site, for_each(lambda values: program.at(values).arguments(site), known)).covariance_matrix
    return draws + regression_on_present(covariance, missing, site.observed_values() - draws)
