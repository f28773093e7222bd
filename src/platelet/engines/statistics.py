"""All that some rows say about one conjugate system, in a size that does not grow with them.

The rows' log likelihood is a tally's `kernel` plus a constant. Tallies leave the priors out, so that they serve all
three estimates and can be discounted.
"""

import copy
from collections.abc import Collection
from dataclasses import dataclass, replace
from types import SimpleNamespace

import torch
from torch import Tensor
from torch.nn.functional import pad

from platelet.density.factor import Factor
from platelet.density.joint import Joint
from platelet.engines.conjugate import ClosedForm, System
from platelet.engines.conjugate.gaussian import Gaussians, Statistics
from platelet.engines.conjugate.gaussian_posterior import GaussianPosterior
from platelet.engines.conjugate.linear import is_coefficient
from platelet.engines.conjugate.proportions import Proportions
from platelet.engines.conjugate.recognition import can_complete, check_child
from platelet.engines.conjugate.system import Values
from platelet.errors import NotApplicableError
from platelet.factors.families.precision import Precisions
from platelet.factors.gaussian.regression import Blocks, Items, Moments, residual_sums


@dataclass(frozen=True, eq=False)
class Counts:
    """For Beta and Dirichlet latents: how often each of their entries was drawn."""

    latents: tuple[str, ...]
    priors: tuple[str, ...]  # the latents whose priors count
    counts: Tensor

    def scaled(self, factor: float) -> "Counts":
        return replace(self, counts=factor * self.counts)

    def __add__(self, other: "Counts") -> "Counts":
        return replace(self, counts=self.counts + other.counts)

    def system(self, joint: Joint, sites: Collection[str], is_expected: bool = False) -> Proportions:
        """The system whose children are among these sites. If its statistics are expected ones, cells may be hidden."""
        latents = [joint.program.sites[name] for name in self.latents]
        children = _children(joint, self.latents, sites, is_expected)
        return Proportions(joint.program, latents, children, set(() if is_expected else self.priors))

    def plus(self, system: Proportions, statistics: Tensor | None = None) -> "Counts":
        """With the system's rows too, or with these statistics of them."""
        return replace(self, counts=self.counts + (system.statistics({}) if statistics is None else statistics))

    def joined(self, system: Proportions) -> tuple[Proportions, Tensor]:
        """The system with these rows among its children, and its statistics."""
        return system, self.plus(system).counts

    def kernel(self, system: Proportions, values: Values) -> Tensor:
        return torch.xlogy(self.counts, system.pack(values)).sum()

    def reference(self, system: Proportions) -> Values:
        """A point at which the rows' likelihood is moderate, so that its logarithm keeps its digits."""
        return system.unpack((self.counts + 1) / system.prior.totals(self.counts + 1))


@dataclass(frozen=True, eq=False)
class Squares:
    """For normal coefficients and their precisions: a quadratic about the rows' own best fit, block by block.

    Holding it about that fit, and not as sums of squares about zero, keeps its precision under a large offset.
    """

    latents: tuple[str, ...]
    priors: tuple[str, ...]
    power: int  # of the scales that have no prior
    index: Tensor  # (blocks, width) of each block's coefficients
    best: Tensor  # (blocks, width)
    curvature: Tensor  # (blocks, width, width), when the unknown precision is one
    cell: Tensor  # (blocks,) which unknown precision that is, or -1
    shape: Tensor  # what the rows add to each precision's shape
    rate: Tensor  # and to its rate, at the best fit

    def scaled(self, factor: float) -> "Squares":
        return replace(self, curvature=factor * self.curvature, shape=factor * self.shape, rate=factor * self.rate)

    def __add__(self, other: "Squares") -> "Squares":
        """The blocks of both, side by side. `plus` makes one of those that share coefficients."""
        parts = [part for part in (self, other) if len(part.index)] or [self]
        width = max(part.index.shape[1] for part in parts)
        columns = zip(*(part._widened(width) for part in parts), strict=True)
        index, best, curvature, cell = map(torch.cat, columns)
        shape, rate = self.shape + other.shape, self.rate + other.rate
        return replace(self, index=index, best=best, curvature=curvature, cell=cell, shape=shape, rate=rate)

    def _widened(self, width: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        more = width - self.index.shape[1]
        index = torch.cat([self.index, self.index[:, :1].expand(-1, more)], 1)
        return index, pad(self.best, (0, more)), pad(self.curvature, (0, more, 0, more)), self.cell

    def system(self, joint: Joint, sites: Collection[str], is_expected: bool = False) -> Gaussians:
        latents = [joint.program.sites[name] for name in self.latents]
        children = _children(joint, self.latents, sites, is_expected)
        return Gaussians(joint.program, latents, children, set(self.priors), self.power)

    def joined(self, system: Gaussians, own: Statistics | None = None) -> tuple[Gaussians, Statistics]:
        """Each block becomes one observation of its coefficients, with the curvature as its precision."""
        own, scales = own or system.statistics({}), system.scales
        if not len(self.index):
            return system, Statistics(own.normal, own.shape + self.shape, own.rate + self.rate)
        design = (self.curvature.diagonal(dim1=1, dim2=2) > 0).double().diag_embed()
        base = self.curvature if scales.size == 1 else self.curvature[:, :1, :1]
        items = Items(self.index, design, torch.zeros_like(self.best), base, self.cell if scales.count else None)
        term = items, Moments(torch.ones(len(self.best)), self.best, None)
        surplus = residual_sums([term], torch.zeros(system.coefficients.size), scales.count, scales.size)[0]
        wider = copy.copy(system)
        vars(wider).pop("cell_of_block", None)
        wider.normal = [*system.normal, SimpleNamespace(items=items)]  # type: ignore[list-item]
        wider.blocks = Blocks(system.coefficients.size, [child.items for child in wider.normal])
        return wider, Statistics([*own.normal, term], own.shape + (self.shape - surplus), own.rate + self.rate)

    def plus(self, system: Gaussians, statistics: Statistics | None = None) -> "Squares":
        system, statistics = self.joined(system, statistics)
        system.require_joint()
        scales, blocks, start = system.scales, system.blocks, torch.zeros(system.coefficients.size)
        identity = torch.eye(scales.size).expand(scales.count, -1, -1)
        best = blocks.solve(statistics.normal, identity, start, 3)[0]
        curvature = blocks.normal_equations(statistics.normal, identity, best)[0] - blocks.padding
        shape, rate, _ = system.scale_sums(statistics, best)
        index = torch.full((blocks.count * blocks.width,), -1).index_copy(0, blocks.position, torch.arange(len(best)))
        index = index.reshape(blocks.count, blocks.width)
        index = torch.where(index < 0, index[:, :1], index)
        is_seen = curvature.diagonal(dim1=1, dim2=2) > 0
        kept, cell = is_seen.any(1) | (blocks.sizes > 1), torch.where(is_seen.any(1), system.cell_of_block, -1)
        return replace(
            self, index=index[kept], best=(best[index] * is_seen)[kept], curvature=curvature[kept], cell=cell[kept],
            shape=shape, rate=rate,
        )  # fmt: skip

    def kernel(self, system: Gaussians, values: Values) -> Tensor:
        precisions = system.scales.pack(values)
        total = (
            torch.xlogy(self.shape, precisions.det()) if system.scales.size == 1 else self.shape * precisions.logdet()
        )
        total = total.sum() - (self.rate * precisions).sum()
        unknown = torch.cat([precisions, torch.eye(system.scales.size)[None]])[self.cell]
        weight = unknown * (self.curvature if system.scales.size == 1 else self.curvature[:, :1, :1])
        offset = system.coefficients.pack(values)[self.index] - self.best
        return total - torch.einsum("bi,bij,bj->", offset, weight, offset) / 2 if len(offset) else total

    def reference(self, system: Gaussians) -> Values:
        is_seen = self.curvature.diagonal(dim1=1, dim2=2) > 0
        best = torch.zeros(system.coefficients.size).index_copy(0, self.index[is_seen], self.best[is_seen])
        spread = 1 + self.rate.diagonal(dim1=1, dim2=2) / (self.shape[:, None] + 1)
        return system.coefficients.unpack(best) | system.scales.unpack((1 / spread).diag_embed())


Tally = Counts | Squares


def empty_tally(system: System, dropped: Collection[str]) -> Tally:
    """Of no rows. `dropped` are the sites whose priors do not count."""
    latents = tuple(site.name for site in system.latents)
    priors = tuple(site.name for site in system.latents if site.kind == "sample" and site.name not in dropped)
    if isinstance(system, Proportions):
        return Counts(latents, priors, torch.zeros_like(system.prior.concentration))
    if not isinstance(system, Gaussians):
        raise NotApplicableError(f"a {system.description} posterior keeps no statistics")
    scales, none = system.scales, torch.zeros(0, 1)
    power = next((power for name, power in scales.powers.items() if name not in priors), 1)
    blocks = none.long(), none, none[..., None], none[:, 0].long()
    return Squares(latents, priors, power, *blocks, torch.zeros_like(scales.shape), torch.zeros_like(scales.rate))


def _children(joint: Joint, latents: Collection[str], sites: Collection[str], is_expected: bool) -> list[Factor]:
    program, children = joint.program, []
    for name, factor in joint.factors.items():
        is_own = name in latents
        if name not in sites or name in joint.omit or not (is_own or not factor.site.sources.isdisjoint(latents)):
            continue
        if factor.scope and not is_expected:
            raise NotApplicableError(f"{factor.scope[0]!r} is not always observed, which leaves no closed form")
        for other in sorted({name, *factor.site.sources} - set(latents)):
            if any(site.name == other for site in joint.valued):
                raise NotApplicableError(f"{name!r} ties {other!r} to {min(latents)!r}, which were learned apart")
        check_child(factor, is_prior=is_own, whole_vectors=not (is_expected and can_complete(factor)))
        children += [factor] if not is_own or is_coefficient(program.sites[name]) else []
    return children


def arrays_of(form: ClosedForm) -> list[Tensor]:
    """The numbers that define a closed form."""
    if isinstance(form, GaussianPosterior):
        return [form.mean, form.covariance, form.precisions.shape, form.precisions.rate]
    return [form.dirichlets.concentration]  # type: ignore[attr-defined]


def form_from(system: System, arrays: list[Tensor]) -> ClosedForm:
    if isinstance(system, Gaussians):
        blocks, scales = system.blocks, system.scales
        form: ClosedForm = GaussianPosterior(system, arrays[0], arrays[1], Precisions(*arrays[2:]))
        shapes = [(system.coefficients.size,), blocks.padding.shape, scales.shape.shape, scales.rate.shape]
    else:
        assert isinstance(system, Proportions)
        form = replace(system.posterior(arrays[0]), dirichlets=replace(system.prior, concentration=arrays[0]))
        shapes = [system.prior.concentration.shape]
    if [array.shape for array in arrays] != shapes:
        raise NotApplicableError(f"the closed form of {system.latents[0].name!r} has another shape in this model")
    return form
