"""Real latents that enter the means of normal children linearly: the design that each child gives them."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.distributions import constraints

from platelet.density.factor import Factor
from platelet.engines.conjugate.probing import nearest, probes
from platelet.engines.conjugate.system import Packing
from platelet.errors import NotApplicableError
from platelet.ir.dependence import obstacle_to_affine
from platelet.ir.graph import Node, for_each
from platelet.tracing import Site, State
from platelet.tracing.supports import base_support

MOST_ENTRIES = 2**27
_GLANCE = 64  # items, which are enough to rule most designs out
_PROBE = 2.0**60  # so large that no offset blurs a slope, and a power of two, so that dividing by it is exact


def is_coefficient(site: Site) -> bool:
    return base_support(site.support) is constraints.real


def read_design(factor: Factor, coefficients: Packing) -> tuple[Tensor, Tensor, Tensor]:
    """The index, design and offset of a normal site's items. A latent's own value moves to the mean's side."""
    site, grid, spec = factor.site, factor.grid, factor.site.spec
    assert spec is not None
    node = spec.argument("loc")
    if obstacle := obstacle_to_affine(node, coefficients.slices.keys()):
        raise NotApplicableError(f"it reaches the mean of {site.name!r} through {obstacle}()")
    sources = [latent for latent in coefficients.sites if latent.name in node.sites]
    zeros = {latent.name: torch.zeros(latent.shape) for latent in sources}
    width = site.shape[-1] if spec.event_dim else 1

    def mean(values: dict[str, Tensor]) -> Tensor:
        def location(state: State, shared: Site) -> Tensor:
            assert shared.spec is not None
            loc = state.replay(shared.spec.argument("loc"))
            return loc.expand(*loc.shape[:-1], width) if spec.event_dim else loc[..., None]

        return grid.evaluate(factor.program.at(zeros | values), location, 1).flatten(0, 2)

    offset = mean({})
    parts = []
    for latent in sources:

        def slope(direction: Tensor, latent: Site = latent) -> Tensor:
            return (mean({latent.name: _PROBE * direction.reshape(latent.shape)}) - offset).div_(_PROBE)

        size = math.prod(latent.shape)
        part = _as_product(factor, node, latent) or (_as_selection(slope, size) if size > width else None)
        if part is None:
            if size * offset.numel() > MOST_ENTRIES:
                raise NotApplicableError(f"the design matrix of {site.name!r} would be too large")
            columns = for_each(lambda unit, slope=slope: slope(unit["axis"]), {"axis": torch.eye(size)})  # type: ignore[misc]
            part = torch.arange(size)[None], columns.permute(1, 2, 0).contiguous()
        parts.append((part[0] + coefficients.slices[latent.name].start, part[1]))
    if factor.is_valued:
        place = coefficients.slices[site.name]
        own = grid.by_row(torch.arange(place.start, place.stop).reshape(*site.cell_shape, width), 1).flatten(0, 1)
        parts.append((own.repeat(grid.n_settings, 1), -torch.eye(width).expand(len(offset), -1, -1)))
    if not parts:
        return torch.zeros(1, 0, dtype=torch.long), torch.zeros(*offset.shape, 0), offset
    count = max(len(index) for index, _ in parts)
    index = torch.cat([index.expand(count, -1) for index, _ in parts], 1)
    design = torch.cat([design for _, design in parts], 2) if len(parts) > 1 else parts[0][1]
    return *_without_zeros(index, design), offset


def _as_product(factor: Factor, node: Node, latent: Site) -> tuple[Tensor, Tensor] | None:
    """The design if the latent adds `matrix @ latent` to each row's mean, which needs no probe and no copy."""
    while node.op in ("add", "expand", "deterministic") and not node.kwargs:
        node, *others = (source for source in node.inputs if latent.name in source.sites)
        if others:
            return None
    if (
        node.op != "matmul"
        or node.kwargs
        or factor.parents
        or factor.grid.is_shared
        or factor.site.shape != factor.site.cell_shape
    ):
        return None
    (matrix, vector), program = node.inputs, factor.program
    if vector.op != "site" or any(program.sites[name].is_latent for name in matrix.sites):
        return None
    if len(latent.shape) != 1 or len(matrix.shape) != 2 or matrix.shape != factor.site.shape + latent.shape:
        return None
    return torch.arange(latent.shape[0])[None], program.fixed(matrix).double()[:, None]


def _as_selection(slope: Callable[[Tensor], Tensor], size: int) -> tuple[Tensor, Tensor] | None:
    """The design if each mean is a multiple of one coefficient, which three probes show however many there are."""
    multiple, (first, second) = slope(torch.ones(size)), probes(size)
    found = slope(first)
    for items in (slice(_GLANCE), slice(None)) if len(found) > _GLANCE else (slice(None),):
        index = nearest(first, (found[items] / multiple[items]).nan_to_num(1.0))
        if not torch.allclose(found[items], multiple[items] * first[index], 1e-12, 0):
            return None
    is_same = torch.allclose(slope(second), multiple * second[index], 1e-12, 0)
    return (index, multiple.diag_embed()) if is_same else None


def _without_zeros(index: Tensor, design: Tensor) -> tuple[Tensor, Tensor]:
    """Drop the coefficients that an item does not use, so that they do not join its block."""
    if len(index) == 1 and (design[:_GLANCE] != 0).any(1).all(1).any():  # one item joins them all anyway
        return index, design
    used = (design != 0).any(1)
    if used.all() or (len(index) == 1 and used.all(1).any()):
        return index, design
    order = (~used).to(torch.int8).argsort(dim=1, stable=True)[:, : max(int(used.sum(1).max()), 1)]
    index = index.expand(len(design), -1).gather(1, order)
    index = torch.where(used.gather(1, order), index, index[:, :1])
    return index, design.gather(2, order[:, None, :].expand(-1, design.shape[1], -1))
