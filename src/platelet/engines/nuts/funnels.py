"""Other coordinates for a hierarchy whose first draws went badly, chosen from those draws."""

from collections.abc import Iterator

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor

from platelet.density.coordinates import Coordinates
from platelet.density.target import Target
from platelet.errors import listing

_DRAWS = 200
_PINNED_SPREAD = 0.55  # of its prior's; the data holds a narrower cell in place, and it is better left centred
_DIFFERENCE = 0.01  # in spreads


def non_centrings(plain: Coordinates, target: Target, positions: np.ndarray) -> Iterator[Coordinates]:
    """The most promising first: weighing prior against data, then for the cells with little data, then for all."""
    whole = plain.with_non_centred()
    if not whole.non_centred:
        return
    vectors = positions.reshape(-1, plain.size)
    vectors = vectors[:: max(len(vectors) // _DRAWS, 1)]
    spreads = np.subtract(*np.quantile(vectors, [0.75, 0.25], axis=0)) / 1.35
    scales = whole.prior_scales(plain.samples(vectors))
    if pulls := _pulls(plain, target, vectors, spreads, scales):
        yield Coordinates(plain.program, plain.sites, whole.non_centred, plain.held, pulls)
    loose = {}
    for name, own in scales.items():
        shares = torch.from_numpy(spreads[whole.slices[name]]) / own.median(0).values.flatten()
        loose[name] = shares.reshape(*whole.non_centred[name].shape, -1).amax(-1) > _PINNED_SPREAD
    if any(cells.any() for cells in loose.values()) and not all(cells.all() for cells in loose.values()):
        yield plain.with_non_centred({name: cells for name, cells in loose.items() if cells.any()})
    yield whole


def advice_on_divergences(sampled: Coordinates) -> str:
    """Hierarchies that can be non-centred have been tried that way already, so only others are worth rewriting."""
    tried, names = sampled.hierarchical(), sampled.slices.keys()
    if centred := [site.name for site in sampled.sites if site.sources & names and site not in tried]:
        return (
            f"Try writing {listing(centred, 4)} in non-centred form (as a function of a latent with a fixed prior), or "
            "give scales priors that keep them away from zero."
        )
    return "Look for a scale whose prior lets it near zero, a very heavy tail or a sharp edge, and tighten that prior."


def _pulls(
    plain: Coordinates, target: Target, vectors: np.ndarray, spreads: np.ndarray, scales: dict[str, Tensor]
) -> dict[str, tuple[Tensor, Tensor]]:
    """For the lowest normal latents, a Gaussian that stands in for each cell's likelihood: its precision and moment.

    Where a scale may be small or large, centring leaves a funnel at one end and non-centring at the other. Measuring
    a cell from its posterior given the scale leaves neither (Kleppe 2019). A poor stand-in only costs speed.
    """
    members = plain.hierarchical()
    above = {name for site in members for name in plain.program.sources(site)}
    sites = [s for s in members if s.name not in above and s.spec and s.spec.family in (dist.Normal, dist.LogNormal)]
    if not sites:
        return {}
    # With random signs, the other cells' share of a change in the gradient averages out.
    steps, random = np.zeros_like(vectors), np.random.default_rng(0)
    for place in (plain.slices[site.name] for site in sites):
        steps[:, place] = _DIFFERENCE * spreads[place] * random.choice([-1, 1], steps[:, place].shape)
    here, there = (np.array([target.value_and_gradient(x)[1] for x in points]) for points in (vectors, vectors + steps))
    standard, pulls = plain.with_non_centred().vectors(plain.samples(vectors)), {}
    for site in sites:
        place, scale = plain.slices[site.name], scales[site.name].reshape(len(vectors), -1).numpy()
        with np.errstate(all="ignore"):
            precision = ((here - there)[:, place] / steps[:, place] - scale**-2).mean(axis=0).clip(min=0)
            moment = (here[:, place] + standard[:, place] / scale + precision * vectors[:, place]).mean(axis=0)
        is_known = np.isfinite(moment) & (precision > 0)
        precision, moment = (np.where(is_known, part, 0.0).reshape(site.shape) for part in (precision, moment))
        pulls[site.name] = torch.from_numpy(precision), torch.from_numpy(moment)
    return pulls
