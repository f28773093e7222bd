"""Normal, Gamma and Wishart latents: regression coefficients, precisions, and the rates of counts and waits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import pyro.distributions as dist
import torch
from torch import Tensor

from platelet.density import terms
from platelet.density.factor import Factor
from platelet.density.terms import Table
from platelet.engines.conjugate.linear import MOST_ENTRIES, is_coefficient, read_design
from platelet.engines.conjugate.probing import Alike
from platelet.engines.conjugate.scales import Scales, is_scale
from platelet.engines.conjugate.system import Child, Packing, Step, System, Values, family_name
from platelet.errors import NotApplicableError, UndefinedError
from platelet.factors.gaussian import row_kernels
from platelet.factors.gaussian.missing import completed, moments_about
from platelet.factors.gaussian.regression import Blocks, Items, Moments, residual_sums, with_one
from platelet.ir.graph import Node
from platelet.tracing import Program, Site, State
from platelet.tracing.placement import on_device

if TYPE_CHECKING:
    from platelet.engines.conjugate.gaussian_posterior import GaussianPosterior

NORMALS = (dist.Normal, dist.MultivariateNormal)
_RATED = (dist.Poisson, dist.Exponential, dist.Gamma)
_FEW_GROUPS = 32  # the compiled moments pass over the rows once for each group


@dataclass(frozen=True, eq=False)
class NormalChild(Child):
    items: Items

    @cached_property
    def observations(self) -> Tensor:
        """(rows, cells, width). A latent's are zero, since its value is part of its design."""
        site, width = self.factor.site, self.items.offset.shape[1]
        values = torch.zeros(()) if site.data is None else site.observed_values().reshape(*site.cell_shape, width)
        return self.factor.grid.by_row(values.expand(*site.cell_shape, width), 1)

    def table(self, coefficients: Tensor, precisions: Tensor) -> Table:
        factor, precision = self.factor, self.items.precision(precisions)
        mean = factor.grid.by_item(self.items.mean(coefficients), 1)
        if factor.site.shape == factor.site.cell_shape:
            normal = dist.Normal(mean[..., 0], factor.grid.by_item(precision[:, 0, 0].rsqrt()))
        else:
            normal = dist.MultivariateNormal(mean, precision_matrix=factor.grid.by_item(precision, 2))
        return terms.of_distribution(factor, normal)

    def moments(self, marginal: Tensor) -> Moments:
        if self.factor.grid.is_shared:
            return self._pooled_moments(marginal)
        weights = self.factor.responsibilities(marginal)
        return Moments(weights.flatten(), self.observations.expand(*weights.shape, -1).flatten(0, 2), None)

    @on_device
    def _pooled_moments(self, marginal: Tensor) -> Moments:
        factor, grid, values = self.factor, self.factor.grid, self.observations
        weights = factor.responsibilities(marginal)
        if factor.is_plain_data and grid.n_groups <= _FEW_GROUPS and terms.is_worth_it(factor):
            is_plain = not factor.variables and grid.frequencies is None
            cells = [
                row_kernels.moments(vectors, None if is_plain else weights[..., cell], grid.narrow_group, grid.n_groups)
                for cell, vectors in enumerate(grid.vectors)
            ]
            return Moments(*(torch.stack(part, 1).flatten(0, 1) for part in zip(*cells, strict=True)))
        count = grid.pool(weights)
        mean = grid.pool(weights[..., None] * values) / count.clamp(min=1e-300)[..., None]
        # A second pass about the mean, so that a large offset costs no precision.
        centred = values - grid.spread(mean)
        pulled = weights[..., None] * centred
        if grid.group is None and values.shape[-1] > 1:
            scatter = (pulled.permute(0, 2, 3, 1) @ centred.transpose(1, 2))[:, None]
        else:
            scatter = grid.pool(pulled[..., None] * centred[..., None, :])
        return Moments(count.flatten(), mean.flatten(0, 2), scatter.flatten(0, 2))

    @on_device
    def completed_moments(self, marginal: Tensor, at: tuple[Tensor, Tensor] | None) -> Moments:
        """With missing entries expected under these coefficients and precisions, or else under each column's own."""
        (patterns, pattern), values = self.factor.grid.patterns, self.observations[:, 0]
        weights = self.factor.responsibilities(marginal)[..., 0]
        if at is None:
            present = weights[..., None] * ~patterns[pattern] + 1e-12 * ~patterns[pattern]
            totals = present.sum(1).clamp(min=1e-300)
            means = (present * values).sum(1) / totals
            variances = (present * (values - means[:, None]) ** 2).sum(1) / totals
            precisions = torch.where(variances > 0, 1 / variances, 1.0).diag_embed()
        else:
            means, precisions = self.items.mean(at[0]), self.items.precision(at[1])
        found = []
        for weight, mean, precision in zip(weights, means, precisions, strict=True):
            residual, covariances = completed(values - mean, precision, patterns, pattern)
            count, centre, scatter = moments_about(mean, residual, weight)
            unseen = torch.tensordot(torch.bincount(pattern, weight, len(patterns)), covariances, 1)
            found.append((count, centre, scatter + unseen))
        return Moments(*map(torch.stack, zip(*found, strict=True)))


@dataclass(frozen=True, eq=False)
class RateChild(Child):
    """A Poisson, Exponential or Gamma site whose rate is `multiple` times a cell."""

    multiple: Tensor
    cell: Tensor
    concentration: Tensor | None  # None for a Poisson

    def table(self, precisions: Tensor) -> Tensor:
        grid = self.factor.grid
        rate = grid.by_item(self.multiple * with_one(precisions)[self.cell, 0, 0])
        shape = self.concentration
        return self.factor.from_distribution(
            dist.Poisson(rate) if shape is None else dist.Gamma(grid.by_item(shape), rate)
        )

    @on_device
    def sums(self, marginal: Tensor) -> tuple[Tensor, Tensor]:
        """What each item adds to its cell's shape and rate."""
        grid, weights = self.factor.grid, self.factor.responsibilities(marginal)
        count = grid.pool(weights).flatten()
        total = grid.pool(weights * grid.by_row(self.factor.site.observed_values())).flatten()
        if self.concentration is None:
            return total, self.multiple * count
        return self.concentration * count, self.multiple * total


@dataclass(frozen=True)
class Statistics:
    normal: list[tuple[Items, Moments]]
    shape: Tensor  # from the rate children
    rate: Tensor


class Gaussians(System):
    def __init__(
        self, program: Program, latents: list[Site], children: Sequence[Factor], priors: set[str], free_power: int
    ) -> None:
        """The children include the coefficients' own priors."""
        self.program, self.latents = program, latents
        self.coefficients = Packing([site for site in latents if is_coefficient(site)])
        self.scales = Scales(program, [site for site in latents if is_scale(site)], priors, free_power)
        self._alike = Alike(
            latents, {site.name: (self.scales.powers.get(site.name), self.scales.size) for site in latents}
        )
        read = [self.read(factor) for factor in children]
        self.normal = [child for child in read if isinstance(child, NormalChild)]
        self.rated = [child for child in read if isinstance(child, RateChild)]
        self.blocks = Blocks(self.coefficients.size, [child.items for child in self.normal])
        pairs = max((child.items.index.numel() * child.items.index.shape[1] for child in self.normal), default=0)
        if max(self.blocks.count * self.blocks.width**2 * 4, pairs) > MOST_ENTRIES:
            raise NotApplicableError("too many coefficients depend on one another")

    @property
    def description(self) -> str:
        scales = [] if not self.scales.count else ["Wishart" if self.scales.size > 1 else "Gamma"]
        rated = dict.fromkeys(family_name(child.factor.site) for child in self.rated)
        return "-".join([*(["Normal"] if self.normal or not scales else []), *scales, *rated])

    def read(self, factor: Factor) -> NormalChild | RateChild:
        site, spec = factor.site, factor.site.spec
        is_prior = factor.is_valued
        if spec is None or spec.family not in (NORMALS if is_prior else NORMALS + _RATED):
            role = f"its {family_name(site)} prior is not conjugate"
            raise NotApplicableError(role if is_prior else f"it feeds the {family_name(site)} {site.name!r}")
        *others, last = spec.nodes
        misplaced = last.sites & self.coefficients.slices.keys()
        for node in others:
            misplaced |= node.sites & (
                self.scales.powers.keys() if spec.family in NORMALS else {s.name for s in self.latents}
            )
        if misplaced:
            raise NotApplicableError(f"{min(misplaced)!r} is in the wrong argument of {site.name!r}")
        if spec.family in NORMALS:
            return NormalChild(factor, replace(self._alike.probed(factor, lambda: self._items(factor, last))))
        base, cell = self._alike.probed(factor, lambda: self.scales.locate(factor, last, _rate))
        assert cell is not None
        concentration = None
        if spec.family is not dist.Poisson:
            concentration = factor.grid.evaluate(factor.program.at({}), _concentration).flatten()
        return RateChild(factor, base.flatten(), cell % (self.scales.count + 1), concentration)

    def _items(self, factor: Factor, spread: Node) -> Items:
        base, cell = self.scales.locate(factor, spread, _precision)
        if self.scales.size > 1 and cell is not None and (cell < 0).any():
            raise NotApplicableError(f"only some rows of {factor.site.name!r} have a known covariance")
        return Items(*read_design(factor, self.coefficients), base, cell)

    @cached_property
    def cell_of_block(self) -> Tensor:
        """The one unknown precision that scales all of a block's items, or -1."""
        low, high = torch.full((self.blocks.count,), self.scales.count), torch.full((self.blocks.count,), -1)
        for items in (child.items for child in self.normal if child.items.index.shape[1]):
            live = (items.design != 0).flatten(1).any(1)
            block = self.blocks.block[items.index[:, 0]].expand(len(live))[live]
            cell = torch.full_like(block, -1) if items.cell is None else items.cell[live]
            low, high = (low.scatter_reduce(0, block, cell, "amin"), high.scatter_reduce(0, block, cell, "amax"))
        if (low < high).any():
            name = self.coefficients.names((low < high)[self.blocks.block])[0]
            raise NotApplicableError(f"the prior and the children of {name!r} do not share one unknown precision")
        return high

    def require_joint(self) -> None:
        if (self.cell_of_block >= 0).any() and self.scales.size > 1:
            if (self.blocks.sizes != self.scales.size).any():
                raise NotApplicableError("a mean vector with an unknown covariance is tied to others")
            for child in self.normal:
                self.multiples(child.items)

    def multiples(self, items: Items) -> Tensor:
        """Under a Wishart, each item's mean must be a multiple of one whole block."""
        size = self.scales.size
        slots = self.blocks.slot[items.index].expand(len(items.design), -1)
        placed = items.design @ torch.nn.functional.one_hot(slots, size).double()
        if placed.shape[1] != size or not torch.equal(placed, placed[:, :1, :1] * torch.eye(size)):
            raise NotApplicableError("the entries of a mean vector with an unknown covariance are mixed")
        return placed[:, 0, 0]

    def statistics(self, marginals: Mapping[str, Tensor]) -> Statistics:
        return self.statistics_at(marginals, None)

    def statistics_at(self, marginals: Mapping[str, Tensor], values: Values | None) -> Statistics:
        def marginal(child: NormalChild | RateChild) -> Tensor:
            return marginals.get(child.factor.site.name, torch.ones(()))

        def moments(child: NormalChild) -> Moments:
            if not child.factor.grid.is_partly_missing:
                return child.moments(marginal(child))
            at = None if values is None else (self.coefficients.pack(values), self.scales.pack(values))
            return child.completed_moments(marginal(child), at)

        shape, rate = torch.zeros(2, self.scales.count + 1)
        for child in self.rated:
            more_shape, more_rate = child.sums(marginal(child))
            shape.index_add_(0, child.cell, more_shape)
            rate.index_add_(0, child.cell, more_rate)
        normal = [(child.items, moments(child)) for child in self.normal]
        return Statistics(normal, shape[:-1], rate[:-1, None, None])

    @on_device
    def solve(self, statistics: Statistics, precisions: Tensor, start: Tensor, passes: int) -> tuple[Tensor, ...]:
        return self.blocks.solve(statistics.normal, precisions, start, passes)

    @on_device
    def curvature(self, statistics: Statistics, precisions: Tensor, coefficients: Tensor) -> Tensor:
        return self.blocks.normal_equations(statistics.normal, precisions, coefficients)[0]

    @on_device
    def scale_sums(self, statistics: Statistics, coefficients: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        shape, rate, noise = residual_sums(statistics.normal, coefficients, self.scales.count, self.scales.size)
        return shape + statistics.shape, rate + statistics.rate, noise

    def maximise(self, statistics: Statistics, current: Values, spare: Values) -> Step:
        scales, precisions = self.scales, self.scales.pack(current)
        coefficients, _, loose = self.solve(statistics, precisions, self.coefficients.pack(current), 2)
        if loose.any():
            coefficients = self.solve(statistics, precisions, self.coefficients.pack(spare), 3)[0]
        values, undetermined = self.coefficients.unpack(coefficients), self.coefficients.names(loose)
        if not scales.count:
            return Step(values, undetermined)

        shape, rate, noise = self.scale_sums(statistics, coefficients)
        exponent, rate = scales.exponent + shape, scales.rate + rate
        diagonal = rate.diagonal(dim1=-2, dim2=-1)
        empty = (exponent == 0) & (diagonal == 0).all(1)
        rate = torch.where(empty[:, None, None], torch.eye(scales.size), rate)
        factor, failed = torch.linalg.cholesky_ex(rate)
        pivots = factor.diagonal(dim1=-2, dim2=-1) ** 2
        collapsed = (failed > 0) | (pivots <= noise + 1e-13 * diagonal).any(1)
        for name in scales.packing.names(collapsed):
            raise UndefinedError(
                f"The likelihood is unbounded: the spread that {name!r} describes collapses to zero, because too few "
                "distinct rows fall under it. Give it a prior and use estimate='map' or 'bayes'."
            )
        for name in scales.packing.names(exponent < 0):
            raise UndefinedError(
                f"The posterior density of {name!r} is unbounded at zero, so it has no mode. "
                "Use a prior with a larger shape, or estimate='bayes'."
            )
        precisions = exponent[:, None, None] * torch.cholesky_inverse(factor)
        if empty.any():
            precisions = torch.where(empty[:, None, None], scales.pack(spare), precisions)
        return Step(values | scales.unpack(precisions), undetermined + scales.packing.names(empty))

    def roots(self, values: Values) -> Tensor:
        return torch.cat(
            [self.coefficients.pack(values), torch.linalg.cholesky_ex(self.scales.pack(values)).L.flatten()]
        )

    def from_roots(self, roots: Tensor) -> Values:
        count, size = self.coefficients.size, self.scales.size
        factor = roots[count:].reshape(self.scales.count, size, size)
        return self.coefficients.unpack(roots[:count]) | self.scales.unpack(factor @ factor.mT)

    def metric(self, statistics: Statistics, values: Values) -> Tensor:
        coefficients, precisions = self.coefficients.pack(values), self.scales.pack(values)
        curvature = self.curvature(statistics, precisions, coefficients)
        shape = self.scale_sums(statistics, coefficients)[0] + self.scales.shape
        of_factor = (4 * shape[:, None] / precisions.diagonal(dim1=-2, dim2=-1))[..., None].expand_as(precisions)
        of_mean = curvature.diagonal(dim1=-2, dim2=-1).flatten()[self.blocks.position]
        return torch.cat([of_mean, of_factor.flatten()]).sqrt().nan_to_num(0.0, 0.0)

    def terms(self, values: Values) -> dict[str, Table]:
        coefficients, precisions = self.coefficients.pack(values), self.scales.pack(values)
        normal = [child for child in self.normal if child.factor.is_plain_data and not child.factor.grid.context]
        tables = {child.factor.site.name: child.table(coefficients, precisions) for child in normal}
        return tables | {c.factor.site.name: c.table(precisions) for c in self.rated if c.factor.is_plain_data}

    def posterior(self, statistics: Statistics) -> "GaussianPosterior":
        from platelet.engines.conjugate.gaussian_posterior import GaussianPosterior

        return GaussianPosterior.of(self, statistics)


def _precision(state: State, site: Site) -> Tensor:
    assert site.spec is not None
    name, spread = site.spec.names[-1], state.replay(site.spec.nodes[-1])
    if name == "scale":
        return spread[..., None, None] ** -2
    if name == "precision_matrix":
        return spread
    return torch.linalg.inv(spread @ spread.mT if name == "scale_tril" else spread)


def _rate(state: State, site: Site) -> Tensor:
    return state.arguments(site)[-1][..., None, None]


def _concentration(state: State, site: Site) -> Tensor:
    arguments = state.arguments(site)
    return arguments[0] if len(arguments) > 1 else torch.ones(())
