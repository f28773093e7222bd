"""How far a child's expected log density, under a conjugate posterior, lies from its log density at the centre.

In an exponential family the gap is linear in the child's statistics, and for normal children it is a constant.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import constraints

from platelet.density.factor import Factor
from platelet.engines.conjugate.gaussian import Gaussians, NormalChild, RateChild
from platelet.engines.conjugate.proportions import Proportions


def shifts_of(form: Any) -> dict[str, Tensor]:
    """What to add to the table of each child that has variables."""
    system = form.system
    if isinstance(system, Proportions):
        concentration = form.dirichlets.concentration
        totals = form.dirichlets.totals(concentration)
        gaps = torch.cat([_log_gap(concentration) - _log_gap(totals), torch.zeros(1)])
        return {c.factor.site.name: _counted(c.factor, gaps[c.entry]) for c in system.children if c.factor.variables}
    assert isinstance(system, Gaussians)
    shape, size = form.precisions.shape[:, None], system.scales.size
    gaps = torch.cat([((shape - torch.arange(size) / 2).digamma() - shape.log()).sum(1), torch.zeros(1)])
    shifts = {
        c.factor.site.name: _normal(system, c, form.covariance, gaps) for c in system.normal if c.factor.variables
    }
    return shifts | {c.factor.site.name: _rated(c, gaps) for c in system.rated if c.factor.variables}


def _log_gap(shape: Tensor) -> Tensor:
    """E log x - log E x, for a Gamma variable."""
    return shape.digamma() - shape.log()


@dataclass(frozen=True)
class _Shift:
    """Stands in for a distribution, so that the factor lays it out, with its masks and gaps."""

    log_prob: Callable[[Tensor], Tensor]
    support = constraints.real


def _laid_out(factor: Factor, by_value: Callable[[Tensor], Tensor]) -> Tensor:
    return factor.from_distribution(_Shift(by_value))  # type: ignore[arg-type]


def _counted(factor: Factor, gaps: Tensor) -> Tensor:
    if factor.is_looked_up:
        return factor.from_states(gaps)
    spec, gaps = factor.site.spec, factor.grid.by_item(gaps.flatten(0, 2), 1)
    assert spec is not None
    if spec.family is dist.Categorical:
        return _laid_out(factor, lambda value: (gaps * (value[..., None] == torch.arange(gaps.shape[-1]))).sum(-1))
    if spec.family in (dist.Bernoulli, dist.Binomial):
        total = factor.program.fixed(spec.argument("total_count")) if spec.family is dist.Binomial else 1
        return _laid_out(factor, lambda value: (total - value) * gaps[..., 0] + value * gaps[..., 1])
    return _laid_out(factor, lambda value: (gaps * value).sum(-1))


def _normal(system: Gaussians, child: NormalChild, covariance: Tensor, gaps: Tensor) -> Tensor:
    """The mean's uncertainty scales with the noise, so the unknown precision cancels from the expected square."""
    items = child.items
    block, slot = system.blocks.block[items.index], system.blocks.slot[items.index]
    joined = block[..., None] == block[..., None, :]
    unsure = items.design @ (covariance[block[..., None], slot[..., None], slot[..., None, :]] * joined)
    unsure = unsure @ items.design.mT
    width = unsure.shape[-1]
    precision = items.base if items.base.shape[-1] == width else items.base * torch.eye(width)
    shift = -(precision * unsure).sum((1, 2)) / 2
    if items.cell is not None:
        shift = shift + gaps[items.cell] * width / system.scales.size / 2
    return _laid_out(child.factor, lambda _: child.factor.grid.by_item(shift))


def _rated(child: RateChild, gaps: Tensor) -> Tensor:
    factor, gap = child.factor, gaps[child.cell]
    if (concentration := child.concentration) is None:
        return _laid_out(factor, lambda value: value * factor.grid.by_item(gap))
    return _laid_out(factor, lambda _: factor.grid.by_item(concentration * gap))
