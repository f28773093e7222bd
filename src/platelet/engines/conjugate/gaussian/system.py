"""Recognise a Gaussian system, and take its steps."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import pyro.distributions as dist
import torch
from torch import Tensor

from platelet.density.factor import Factor
from platelet.density.terms import Table
from platelet.engines.conjugate.gaussian.children import NormalChild, RateChild
from platelet.engines.conjugate.gaussian.conflicts import higher_mode
from platelet.engines.conjugate.gaussian.linear import MOST_ENTRIES, is_coefficient, read_design, without_zeros
from platelet.engines.conjugate.gaussian.posterior import GaussianPosterior
from platelet.engines.conjugate.gaussian.scales import POWERS, Scales, is_scale
from platelet.engines.conjugate.gaussian.statistics import Squares
from platelet.engines.conjugate.probing import Alike
from platelet.engines.conjugate.system import (
    Component,
    Conflict,
    MStep,
    Packing,
    System,
    Values,
    child_not_conjugate,
    family_name,
    prior_not_conjugate,
)
from platelet.errors import NotApplicableError, UndefinedError, listing
from platelet.factors.families.precision import Precisions
from platelet.factors.gaussian.batches import inverses, log_determinants
from platelet.factors.gaussian.regression import (
    CoefficientBlocks,
    Items,
    Moments,
    Solution,
    known_squares,
    residual_sums,
)
from platelet.ir.graph import Node, unbroadcast
from platelet.tracing import Site, State
from platelet.tracing.placement import on_device

NORMALS = (dist.Normal, dist.MultivariateNormal)
_RATED = (dist.Poisson, dist.Exponential, dist.Gamma)


class Gaussians(System[Squares]):
    family, statistics_type = "normal-wishart", Squares

    def __init__(self, component: Component, power: int = 1, earlier: Sequence[Items] = ()) -> None:
        """`power` makes a precision of each scale that has no prior. The `earlier` items tie coefficients too."""
        super().__init__(component)
        latents, self.power = self.latents, power
        self.coefficients = Packing([site for site in latents if is_coefficient(site)])
        self.scales = Scales(self.program, [site for site in latents if is_scale(site)], self.priors, power)
        self._alike = Alike(
            latents, {site.name: (self.scales.powers.get(site.name), self.scales.size) for site in latents}
        )
        # A coefficient's prior is one more normal child.
        read = [self.read(factor) for factor in component.factors if factor.site.name not in self.scales.powers]
        self.normal = [child for child in read if isinstance(child, NormalChild)]
        self.rated = [child for child in read if isinstance(child, RateChild)]
        self._all_items = [*(child.items for child in self.normal), *earlier]
        self.blocks = blocks = self._blocks(has_border=self.scales.size == 1)
        if (4 * blocks.count * blocks.width + len(blocks.effects)) * blocks.width > MOST_ENTRIES:
            raise NotApplicableError("too many coefficients depend on one another")

    def _blocks(self, has_border: bool) -> CoefficientBlocks:
        return CoefficientBlocks(self.coefficients.size, [items.index for items in self._all_items], has_border)

    @staticmethod
    def supports(site: Site) -> bool:
        return is_coefficient(site) or is_scale(site)

    @classmethod
    def recognise(cls, component: Component, earlier: Squares | None = None) -> "Gaussians":
        if earlier is not None:
            return cls(component, earlier.power, [items for items, _ in earlier.normal])
        has_free_scale = any(is_scale(site) and site.name not in component.priors for site in component.latents)
        failures = []
        for power in POWERS if has_free_scale else POWERS[:1]:
            try:
                return cls(component, power)
            except NotApplicableError as why:
                failures.append(why)
        raise failures[0]

    @property
    def description(self) -> str:
        scales = [] if not self.scales.count else ["Wishart" if self.scales.size > 1 else "Gamma"]
        rated = dict.fromkeys(family_name(child.factor.site) for child in self.rated)
        return "-".join([*(["Normal"] if self.normal or not scales else []), *scales, *rated])

    def read(self, factor: Factor) -> NormalChild | RateChild:
        site, spec = factor.site, factor.site.spec
        is_prior = factor.is_valued
        if spec is None or spec.family not in (NORMALS if is_prior else NORMALS + _RATED):
            raise prior_not_conjugate(site) if is_prior else child_not_conjugate(site, bool(self.priors))
        *others, last = spec.nodes
        misplaced = last.sites & self.coefficients.slices.keys()
        for node in others:
            misplaced |= node.sites & (
                self.scales.powers.keys() if spec.family in NORMALS else {s.name for s in self.latents}
            )
        if misplaced:
            raise self._misplaced(self.program.sites[min(misplaced)], site)
        if spec.family in NORMALS:
            return NormalChild(factor, replace(self._alike.probed(factor, lambda: self._items(factor, last))))
        base, cell = self._alike.probed(factor, lambda: self.scales.locate(factor, last, _rate))
        assert cell is not None
        concentration = None
        if spec.family is not dist.Poisson:
            concentration = factor.grid.evaluate(factor.program.at({}), _concentration).flatten()
        return RateChild(factor, base.flatten(), cell % (self.scales.count + 1), concentration)

    def _misplaced(self, latent: Site, child: Site) -> NotApplicableError:
        binding, use = self.program.binding, f"the {family_name(child)} site {child.name!r}"
        assert child.spec is not None
        spread = child.spec.nodes[-1]
        gappy = [name for name in sorted(spread.arguments & binding.takes_gaps) if binding.gaps(name) is not None]
        if gappy and latent.name in spread.sites and child.spec.family in NORMALS:
            return NotApplicableError(
                f"the spread of {use} depends on {latent.name!r} and on the missing cells of {listing(gappy, 4)}"
            )
        if latent.name not in self.priors:
            return child_not_conjugate(child, has_prior=False)
        return NotApplicableError(
            f"the {family_name(latent)} prior of {latent.name!r} is not conjugate to its use in {use}"
        )

    def _items(self, factor: Factor, spread: Node) -> Items:
        base, cell = self.scales.locate(factor, spread, _precision)
        if self.scales.size > 1 and cell is not None and (cell < 0).any():
            raise NotApplicableError(f"only some rows of {factor.site.name!r} have a known covariance")
        return Items(*read_design(factor, self.coefficients), base, cell)

    @cached_property
    def cell_of_block(self) -> Tensor:
        """The one unknown precision that scales all of a block's items, or -1."""
        low, high = torch.full((self.blocks.count,), self.scales.count), torch.full((self.blocks.count,), -1)
        for items in (items for items in self._all_items if items.index.shape[1]):
            # Where all the items share their block and their precision, any one that is live stands for them.
            is_one = len(items.index) == 1 and items.are_equally_precise and items.design[:1].any()
            few = slice(1) if is_one else slice(None)
            live = (items.design[few] != 0).flatten(1).any(1)
            block = self.blocks.block[items.index[:, 0]].expand(len(live))[live]
            cell = torch.full_like(block, -1) if items.cell is None else items.cell[few][live]
            low, high = (low.scatter_reduce(0, block, cell, "amin"), high.scatter_reduce(0, block, cell, "amax"))
        if (low < high).any():
            name = self.coefficients.names((low < high)[self.blocks.block])[0]
            raise NotApplicableError(f"the prior of {name!r} is not scaled by the same unknown noise as its data")
        return high

    def require_joint(self) -> None:
        if (self.cell_of_block >= 0).any() and self.scales.size > 1:
            if (self.blocks.sizes != self.scales.size).any():
                raise NotApplicableError("a mean vector has an unknown covariance, and depends on other means")
            for items in self._all_items:
                self.multiples(items)

    def multiples(self, items: Items) -> Tensor:
        """Under a Wishart, each item's mean must be a multiple of one whole block."""
        size = self.scales.size
        slots = self.blocks.slot[items.index].expand(len(items.design), -1)
        placed = items.design.new_zeros(*items.design.shape[:2], size)
        placed.scatter_add_(2, slots[:, None].expand_as(items.design), items.design)
        if placed.shape[1] != size or not torch.equal(placed, placed[:, :1, :1] * torch.eye(size)):
            raise NotApplicableError("a mean vector has an unknown covariance, and its entries are combined")
        return placed[:, 0, 0]

    def statistics(self, marginals: Mapping[str, Tensor], values: Values | None = None) -> Squares:
        return self._statistics(marginals, values, NormalChild.completed_moments)

    def drawn_statistics(self, marginals: Mapping[str, Tensor], values: Values) -> Squares:
        return self._statistics(marginals, values, NormalChild.drawn_moments)

    def _statistics(
        self, marginals: Mapping[str, Tensor], values: Values | None, filled: Callable[..., Moments]
    ) -> Squares:
        """`filled` gives the moments of a child whose vectors lack some entries."""

        def marginal(child: NormalChild | RateChild) -> Tensor:
            return marginals.get(child.factor.site.name, torch.ones(()))

        def moments(child: NormalChild) -> Moments:
            if not child.factor.grid.is_partly_missing:
                return child.moments(marginal(child))
            at = None if values is None else (self.coefficients.pack(values), self.scales.pack(values))
            return filled(child, marginal(child), at)

        shape, rate = torch.zeros(2, self.scales.count + 1)
        for child in self.rated:
            more_shape, more_rate = child.sums(marginal(child))
            shape.index_add_(0, child.cell, more_shape)
            rate.index_add_(0, child.cell, more_rate)
        normal = [(child.items, moments(child)) for child in self.normal]
        return Squares(normal, shape[:-1], rate[:-1, None, None].expand_as(self.scales.rate), self.power)

    def empty_statistics(self) -> Squares:
        return Squares([], torch.zeros_like(self.scales.shape), torch.zeros_like(self.scales.rate), self.power)

    def compressed(self, statistics: Squares) -> Squares:
        self.require_joint()
        blocks, best = self.blocks, self.best_fit(statistics)[0]
        curvature, border = blocks.eliminated(*self.curvature(statistics, self.scales.identity))
        curvature, index = curvature - blocks.padding, blocks.split(torch.arange(len(best)) + 1)[0] - 1
        index = torch.where(index < 0, index[:, :1], index)
        is_seen = curvature.diagonal(dim1=1, dim2=2) > 0
        kept, cell = is_seen.any(1) | (blocks.sizes > 1), torch.where(is_seen.any(1), self.cell_of_block, -1)
        shape, rate, _ = self.scale_sums(statistics, best)
        squares = Squares.about(
            index[kept], (best[index] * is_seen)[kept], curvature[kept], cell[kept], shape, rate, self.power
        )
        for block, rows in blocks.bordered():
            rows = rows[border[rows, -1] > 0]
            own = torch.cat([blocks.effects[rows, None], index[block].expand(len(rows), -1)], 1)
            design = torch.cat([torch.ones(len(rows), 1), -border[rows, :-1]], 1)[:, None]
            if len(rows):
                effects = *without_zeros(own, design), 1 / border[rows, -1], int(self.cell_of_block[block])
                squares = squares.with_rows(*effects, best)
        return squares

    def log_kernel(self, statistics: Squares, values: Values) -> Tensor:
        coefficients, precisions = self.coefficients.pack(values), self.scales.pack(values)
        shape, rate, _ = self.scale_sums(statistics, coefficients)
        powers = torch.xlogy(shape, precisions.det()) if self.scales.size == 1 else shape * log_determinants(precisions)
        return powers.sum() - (rate * precisions).sum() - known_squares(statistics.normal, coefficients) / 2

    def reference(self, statistics: Squares) -> Values:
        best = self.best_fit(statistics)[0]
        shape, rate, _ = self.scale_sums(statistics, best)
        spread = 1 + rate.diagonal(dim1=1, dim2=2) / (shape[:, None] + 1)
        return self.coefficients.unpack(best) | self.scales.unpack((1 / spread).diag_embed())

    def best_fit(self, statistics: Squares) -> Solution:
        """As `CoefficientBlocks.solve`. If `require_joint` passes, the unknown precisions do not move it."""
        return self.solve(statistics, self.scales.identity, torch.zeros(self.coefficients.size), 3)

    @on_device
    def solve(self, statistics: Squares, precisions: Tensor, start: Tensor, passes: int) -> Solution:
        return self.blocks.solve(statistics.normal, precisions, start, passes)

    @on_device
    def curvature(self, statistics: Squares, precisions: Tensor) -> tuple[Tensor, Tensor]:
        return self.blocks.curvature(statistics.normal, precisions)

    @on_device
    def scale_sums(self, statistics: Squares, coefficients: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        shape, rate, noise = residual_sums(statistics.normal, coefficients, self.scales.count, self.scales.size)
        return shape + statistics.shape, rate + statistics.rate, noise

    def maximise(self, statistics: Squares, current: Values, spare: Values) -> MStep:
        scales, precisions = self.scales, self.scales.pack(current)
        coefficients, *_, loose = self.solve(statistics, precisions, torch.zeros(self.coefficients.size), 2)
        if loose.any():
            coefficients = self.solve(statistics, precisions, self.coefficients.pack(spare), 3)[0]
        values, undetermined = self.coefficients.unpack(coefficients), self.coefficients.names(loose)
        if not scales.count:
            return MStep(values, undetermined)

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
        return MStep(values | scales.unpack(precisions), undetermined + scales.packing.names(empty))

    def conflict(self, statistics: Squares, in_logarithms: bool) -> Conflict | None:
        scales, priors = self.scales, [child.items for child in self.normal if child.factor.is_valued]
        if self.is_joint or not priors or any(items.cell is not None for items in priors):
            return None
        powers = scales.shape if in_logarithms else scales.exponent

        def solved(precisions: Tensor) -> Tensor:
            return self.solve(statistics, precisions, torch.zeros(self.coefficients.size), 2)[0]

        def step(precisions: Tensor) -> tuple[Tensor, float]:
            coefficients = solved(precisions)
            shape, rate, _ = self.scale_sums(statistics, coefficients)
            shape, rate = (powers + shape).clamp(min=1e-9), scales.rate + rate
            height = (shape * log_determinants(precisions)).sum() - (rate * precisions).sum()
            height = height - known_squares(statistics.normal, coefficients) / 2
            return shape[:, None, None] * inverses(rate, may_fail=True), float(height)

        if (found := higher_mode(step, step(scales.identity)[0])) is None:
            return None
        return Conflict(self.coefficients.unpack(solved(found[0])) | scales.unpack(found[0]), found[1])

    def conditional(self, statistics: Squares, current: Values, at_random: bool) -> Values:
        """Without a joint closed form: the coefficients given the precisions, and then the precisions given those."""
        if self.is_joint:
            return super().conditional(statistics, current, at_random)
        scales, blocks = self.scales, self.blocks
        coefficients, covariance, border, _ = self.solve(
            statistics, scales.pack(current), self.coefficients.pack(current), 2
        )
        if at_random:
            coefficients = coefficients + blocks.draws(torch.linalg.cholesky(covariance), border, 1)[0]
        form = scales.prior.updated(*self.scale_sums(statistics, coefficients)[:2])
        return self.coefficients.unpack(coefficients) | scales.unpack(form.sample(1)[0] if at_random else form.mean)

    def unconstrained(self, values: Values) -> Tensor:
        return torch.cat(
            [self.coefficients.pack(values), torch.linalg.cholesky_ex(self.scales.pack(values)).L.flatten()]
        )

    def constrained(self, vector: Tensor) -> Values:
        count, size = self.coefficients.size, self.scales.size
        factor = vector[count:].reshape(self.scales.count, size, size)
        return self.coefficients.unpack(vector[:count]) | self.scales.unpack(factor @ factor.mT)

    def metric(self, statistics: Squares, values: Values) -> Tensor:
        coefficients, precisions = self.coefficients.pack(values), self.scales.pack(values)
        curvature, border = self.curvature(statistics, precisions)
        shape = self.scale_sums(statistics, coefficients)[0] + self.scales.shape
        of_factor = (4 * shape[:, None] / precisions.diagonal(dim1=-2, dim2=-1))[..., None].expand_as(precisions)
        of_mean = self.blocks.joined(curvature.diagonal(dim1=-2, dim2=-1), border[:, -1])
        return torch.cat([of_mean, of_factor.flatten()]).sqrt().nan_to_num(0.0, 0.0)

    def terms(self, values: Values) -> dict[str, Table]:
        coefficients, precisions = self.coefficients.pack(values), self.scales.pack(values)
        normal = [child for child in self.normal if child.factor.is_plain_data and not child.factor.grid.context]
        tables = {child.factor.site.name: child.table(coefficients, precisions) for child in normal}
        return tables | {c.factor.site.name: c.table(precisions) for c in self.rated if c.factor.is_plain_data}

    def posterior(self, statistics: Squares) -> GaussianPosterior:
        scales = self.scales
        mean, covariance, border, loose = self.best_fit(statistics)
        for name in self.coefficients.names(loose):
            raise NotApplicableError(f"the normal equations of {name!r} are singular to working precision")
        shape, rate, _ = self.scale_sums(statistics, mean)
        integrated = torch.zeros(scales.count + 1)
        integrated.index_add_(0, self.cell_of_block % (scales.count + 1), self.blocks.sizes.double())
        precisions = scales.prior.updated(shape - integrated[:-1] / scales.size / 2, rate)
        return GaussianPosterior(self, mean, covariance, border, precisions)

    def restored(self, arrays: Mapping[str, Tensor]) -> GaussianPosterior:
        if "border" not in arrays:
            self.blocks = self._blocks(has_border=False)
        shape = len(self.blocks.effects), self.blocks.width + 1
        arrays = {"border": torch.zeros(shape), **arrays}
        self.require_shapes(arrays, mean=[self.coefficients.size], covariance=self.blocks.padding.shape, border=shape)
        self.require_shapes(arrays, shape=self.scales.shape.shape, rate=self.scales.rate.shape)
        precisions = Precisions(arrays["shape"], arrays["rate"])
        return GaussianPosterior(self, arrays["mean"], arrays["covariance"], arrays["border"], precisions)


def _precision(state: State, site: Site) -> Tensor:
    assert site.spec is not None
    name, spread = site.spec.names[-1], state.replay(site.spec.nodes[-1])
    if name == "scale":
        return unbroadcast(spread)[..., None, None] ** -2
    if name == "precision_matrix":
        return spread
    return inverses(spread @ spread.mT if name == "scale_tril" else spread)


def _rate(state: State, site: Site) -> Tensor:
    return state.arguments(site)[-1][..., None, None]


def _concentration(state: State, site: Site) -> Tensor:
    arguments = state.arguments(site)
    return arguments[0] if len(arguments) > 1 else torch.ones(())
