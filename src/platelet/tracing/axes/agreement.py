"""Whether some rows mean the same among more rows as they do alone."""

from collections.abc import Iterable

import torch
from torch import Tensor

from platelet.tracing.program import Program
from platelet.tracing.site import Site


def disagreement(few: Program, many: Program, sites: Iterable[str], start: int = 0) -> Site | None:
    """The first of these sites whose distribution or data differs. In `many`, the rows of `few` begin at `start`."""
    own = {name: site.example for name, site in few.sites.items() if site.is_latent and site.data is None}
    padded = {name: _padded(value, many.sites[name], start) for name, value in own.items() if name in many.sites}
    one, other = few.at(own), many.at(padded)
    for site in map(few.sites.__getitem__, sites):
        twin = many.sites.get(site.name)
        if twin is None or len(site.nodes) != len(twin.nodes) or (site.n_states != twin.n_states and not site.plates):
            return site
        pairs = list(zip(one.inputs(site), other.inputs(twin), strict=True))
        if few.n_rows == 1:  # `squeeze()` may have taken its axis
            pairs = [(before[(None,) * (after.dim() - before.dim())], after) for before, after in pairs]
        if site.data is not None and twin.data is not None and not site.data.values.is_sparse:
            known = torch.tensor(True) if site.missing is None else ~site.missing
            pairs.append((site.data.values * known, _part(twin.data.values, site.data.values, start) * known))
        if not all(_agree(before, _part(after, before, start)) for before, after in pairs):
            return site
    return None


def _part(many: Tensor, few: Tensor, start: int) -> Tensor:
    for axis in range(-min(many.dim(), few.dim()), 0):
        if many.shape[axis] >= start + few.shape[axis] and many.shape[axis] != few.shape[axis]:
            many = many.narrow(axis, start, few.shape[axis])
    return many


def _padded(value: Tensor, site: Site, start: int) -> Tensor:
    whole = site.example.expand(site.shape).clone()
    if (part := _part(whole, value, start)).shape == value.shape:
        part.copy_(value)
    return whole


def _agree(one: Tensor, other: Tensor) -> bool:
    if any(a != b and 1 not in (a, b) for a, b in zip(reversed(one.shape), reversed(other.shape), strict=False)):
        return False
    one, other = one.double(), other.double()
    scale = float(one.nan_to_num(0.0, 0.0, 0.0).abs().max()) if one.numel() else 0.0
    return torch.allclose(one, other, 1e-8, 1e-10 * scale, equal_nan=True)
