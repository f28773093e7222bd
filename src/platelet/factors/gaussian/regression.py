"""Weighted least squares for normal vectors whose means are linear in some coefficients.

An item is a set of observations that share a distribution: N(offset + design @ coefficients[index], precision^-1).
A normal prior is one more item. Coefficients that no chain of items joins are solved apart, in blocks.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import torch
from torch import Tensor

from platelet.factors.gaussian.layout import Layout


@dataclass(frozen=True, eq=False)
class Items:
    index: Tensor  # (items or 1, q)
    design: Tensor  # (items, d, q)
    offset: Tensor  # (items, d)
    base: Tensor  # (items, d, d), or (items, 1, 1) for a multiple of an unknown matrix
    cell: Tensor | None  # (items,) which unknown precision multiplies `base`; -1 for none

    def mean(self, coefficients: Tensor) -> Tensor:
        if not coefficients.any():  # as at the start of a solution
            return self.offset.clone()
        if len(self.index) == 1:
            return (self.design.flatten(0, 1) @ coefficients[self.index[0]]).view_as(self.offset).add_(self.offset)
        return self.offset + (self.design * coefficients[self.index][:, None, :]).sum(-1)

    def parts(self, width: int = 0) -> Iterator[tuple[slice, "Items"]]:
        """So few at a time that a matrix for each stays small, even if its rows are `width` long."""
        count, size = self.index.shape
        step = max(4 * _CACHED_CELLS // max(size * max(size, width), 1), 1)
        if count <= step:
            yield slice(None), self
            return
        for rows in (slice(start, start + step) for start in range(0, count, step)):
            yield rows, replace(self, index=self.index[rows], design=self.design[rows])

    def spread(self, covariance: Tensor) -> Tensor:
        """The covariance of each item's mean, given that of its coefficients: (items or 1, q, q)."""
        if len(covariance) > 1 or self.design.shape[1] > 1:
            return self.design @ covariance @ self.design.mT
        parts = self.design[:, 0].split(max(_CACHED_CELLS // max(covariance.shape[-1], 1), 256))
        return torch.cat([(covariance[0] @ rows.T).mul_(rows.T).sum(0) for rows in parts])[:, None, None]

    def pulled_back(self, weight: Tensor) -> Tensor:
        """The precision of each item's coefficients, given that of its mean."""
        if (diagonal := self._diagonal) is not None and weight.shape[-1] == diagonal.shape[-1]:
            return diagonal[:, :, None] * weight * diagonal[:, None, :]
        weighted = _times(weight, self.design)
        return weighted.mT * self.design if self.design.shape[1] == 1 else weighted.mT @ self.design

    @cached_property
    def _diagonal(self) -> Tensor | None:
        """Of a design that has nothing else, as when each mean is a vector of coefficients."""
        diagonal, (_, width, size) = self.design.diagonal(dim1=1, dim2=2), self.design.shape
        return diagonal if width == size and diagonal.count_nonzero() == self.design.count_nonzero() else None

    @property
    def are_equally_precise(self) -> bool:
        """Whether one precision is broadcast over them all, as when the rows share their noise."""
        return self.base.stride(0) == 0 and (self.cell is None or self.cell.stride(0) == 0)

    def precision(self, unknown: Tensor) -> Tensor:
        if self.cell is not None and self.are_equally_precise:
            return (self.base[:1] * with_one(unknown)[self.cell[:1]]).expand(len(self.base), -1, -1)
        return self.base if self.cell is None else self.base * with_one(unknown)[self.cell]


def with_one(values: Tensor) -> Tensor:
    """The values followed by a one, which index -1 picks."""
    return torch.cat([values, values.new_ones(1, *values.shape[1:])])


@dataclass(frozen=True)
class Moments:
    count: Tensor  # (items,)
    mean: Tensor  # (items, d)
    scatter: Tensor | None  # (items, d, d) about the mean; None if each item is one observation

    def scaled(self, factor: float) -> "Moments":
        return Moments(factor * self.count, self.mean, None if self.scatter is None else factor * self.scatter)


_Pull = tuple[
    Items, Tensor, Tensor
]  # with the items' observed means, and the precision of those: one for each, or for all
_CACHED_CELLS = 2**17


# The best coefficients, their cores' covariances and their border, and whether the items leave each undetermined.
Solution = tuple[Tensor, Tensor, Tensor, Tensor]


class CoefficientBlocks(Layout):
    def curvature(self, terms: Sequence[tuple[Items, Moments]], unknown: Tensor) -> tuple[Tensor, Tensor]:
        """Of the log density: the cores' and the border."""
        return self._curvature(list(_pulls(terms, unknown)))

    def _curvature(self, pulls: Sequence[_Pull]) -> tuple[Tensor, Tensor]:
        width, first = self.width, self.count * self.width
        curvature = torch.cat([self.padding.flatten(), torch.zeros(len(self.effects) * (width + 1) + 1)])
        starts = self.position * width + (self.position - first).clamp(min=0)  # of each coefficient's row
        for items, _, weight in pulls:
            for index, outer in _outer_products(items, weight):
                pairs = starts[index][:, :, None] + self.slot[index][:, None, :]
                if len(self.effects):  # the border is held once, so the last place takes its mirror image
                    is_effect = self.is_effect[index]
                    pairs.masked_fill_(~is_effect[:, :, None] & is_effect[:, None, :], len(curvature) - 1)
                curvature.index_add_(0, pairs.flatten(), outer.flatten())
        cores, border = curvature[: first * width], curvature[first * width : -1]
        return cores.reshape(self.count, width, width), border.reshape(-1, width + 1)

    def eliminated(self, cores: Tensor, border: Tensor) -> tuple[Tensor, Tensor]:
        """From a curvature, the cores' with the effects integrated out, and the covariance's border."""
        if not len(border):
            return cores, border
        variance, cores = torch.where(border[:, -1:] > 0, 1 / border[:, -1:], 0.0), cores.clone()
        slopes = -border[:, :-1] * variance
        for block, rows in self.bordered():
            cores[block] += border[rows, :-1].T @ slopes[rows]
        return cores, torch.cat([slopes, variance], 1)

    def _gradient(self, pulls: Sequence[_Pull], coefficients: Tensor) -> Tensor:
        gradient = torch.zeros_like(coefficients)
        for items, observed, weight in pulls:
            excess = items.mean(coefficients).sub_(observed)[..., None]
            if len(items.index) > 1:
                slope = (_times(weight, excess) * items.design).sum(1)
            elif weight.numel() == 1:
                slope = weight[0] * (excess.flatten() @ items.design.flatten(0, 1))
            else:
                slope = _times(weight, excess).flatten() @ items.design.flatten(0, 1)
            gradient.index_add_(0, items.index.flatten(), -slope.flatten())
        return gradient

    def solve(
        self, terms: Sequence[tuple[Items, Moments]], unknown: Tensor, start: Tensor, passes: int = 1
    ) -> Solution:
        """Undetermined coefficients stay near `start`. Further passes remove rounding error, while there is any."""
        if not len(start):
            return start, self.padding, torch.zeros(0, 1), torch.zeros(0, dtype=torch.bool)
        coefficients, pulls = start, list(_pulls(terms, unknown))
        whole, border = self._curvature(pulls)
        cores, border = self.eliminated(whole, border)
        covariance, loose = _invert(cores, whole.diagonal(dim1=-2, dim2=-1))
        gains: list[Tensor] = []  # of each block, in each pass
        while len(gains) < passes and (len(gains) < 2 or (gains[-1] > _SETTLED * gains[0]).any()):
            gradient = self._gradient(pulls, coefficients)
            of_cores, of_effects = self.split(gradient)
            for block, rows in self.bordered():
                of_cores[block] += of_effects[rows] @ border[rows, :-1]
            step = (covariance @ of_cores[..., None])[..., 0]
            step = self.joined(step, of_effects * border[:, -1] + self.moved(border, step))
            coefficients = coefficients + step
            gains.append(self.block.bincount(step * gradient))
        follows = self.moved(border.abs(), loose.double()) > 1e-8
        return coefficients, covariance, border, self.joined(loose, follows | (border[:, -1] == 0))


def _outer_products(items: Items, weight: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Sets of coefficients, each with what the items add to the curvature among them."""
    design = items.design
    if len(items.index) == 1 and weight.numel() == 1:
        yield items.index, weight[0] * (design.flatten(0, 1).T @ design.flatten(0, 1))
    elif len(items.index) == 1:
        step = max(_CACHED_CELLS // design[0].numel(), 256)
        parts = zip(weight.expand(len(design), -1, -1).split(step), design.split(step), strict=True)
        yield (
            items.index,
            reduce(torch.add, (_times(w, rows).flatten(0, 1).T @ rows.flatten(0, 1) for w, rows in parts)),
        )
    else:
        for rows, part in items.parts():
            yield part.index, part.pulled_back(weight.expand(len(design), -1, -1)[rows])


def _pulls(terms: Sequence[tuple[Items, Moments]], unknown: Tensor) -> Iterator[_Pull]:
    for items, moments in terms:
        if items.index.shape[1]:
            few = slice(1) if _are_alike(items, moments) else slice(None)
            yield items, moments.mean, items.precision(unknown)[few] * moments.count[few, None, None]


def _are_alike(items: Items, moments: Moments) -> bool:
    """Whether the items are single observations that share one precision and one weight, as a regression's rows do."""
    return items.are_equally_precise and moments.scatter is None and moments.count.stride(0) == 0


def _times(weight: Tensor, matrices: Tensor) -> Tensor:
    return weight * matrices if weight.shape[-1] == 1 else weight @ matrices


_SETTLED = 1e-20  # a pass that gains this share of the first one's leaves the next below rounding
_FLAT = 1e-14  # a curvature this small beside the diagonal's is rounding error


def _invert(curvature: Tensor, diagonal: Tensor) -> tuple[Tensor, Tensor]:
    """`diagonal` is that from before any elimination, which sets the size of the rounding error."""
    unit = torch.where(diagonal > 0, diagonal.rsqrt(), 1.0)
    units = unit[:, :, None] * unit[:, None, :]
    factor, failures = torch.linalg.cholesky_ex(curvature * units)
    if not failures.any():
        inverse = torch.cholesky_inverse(factor)
        # The factor's pivots can all be large though a direction is flat, if its last coefficient barely moves.
        if inverse.diagonal(dim1=-2, dim2=-1).max() * 100 * _FLAT < 1:
            return inverse * units, torch.zeros_like(diagonal, dtype=torch.bool)
    values, vectors = torch.linalg.eigh(curvature * units)
    flat = values <= _FLAT * values.shape[-1]
    inverse = (vectors * torch.where(flat, 0.0, 1 / values)[:, None, :]) @ vectors.mT
    return inverse * units, (vectors**2 * flat[:, None, :]).sum(-1) > 1e-8


def _squares(items: Items, moments: Moments, mean: Tensor) -> Tensor:
    """Each item's scatter about this mean, times its `base` entry by entry."""
    residual = moments.mean - mean
    squares = (moments.count[:, None] * residual)[:, :, None] * residual[:, None, :]
    return items.base * (squares if moments.scatter is None else squares + moments.scatter)


def known_squares(terms: Sequence[tuple[Items, Moments]], coefficients: Tensor) -> Tensor:
    """The sum of squared standard residuals, over the items whose precision is known."""
    total = torch.zeros(())
    for items, moments in terms:
        squares = _squares(items, moments, items.mean(coefficients))
        total = total + (squares if items.cell is None else squares[items.cell < 0]).sum()
    return total


def residual_sums(
    terms: Sequence[tuple[Items, Moments]], coefficients: Tensor, n_cells: int, size: int
) -> tuple[Tensor, Tensor, Tensor]:
    """What the items add to each unknown precision's shape and rate, and the rounding error in that rate's diagonal."""
    shape, rate = torch.zeros(n_cells + 1), torch.zeros(n_cells + 1, size, size)
    noise = torch.zeros(n_cells + 1, size)
    for items, moments in terms:
        if items.cell is None:
            continue
        mean, count, base, cell = items.mean(coefficients), moments.count, items.base, items.cell
        if _are_alike(items, moments):  # then they are summed as one item
            residual, weight, base, cell = moments.mean - mean, count[:1], base[:1], cell[:1]
            count, squares = len(mean) * weight, base * weight * (residual.T @ residual)
            magnitude = weight * (mean.T @ mean + moments.mean.T @ moments.mean).diagonal()[None]
        else:
            squares, magnitude = _squares(items, moments, mean), count[:, None] * (mean**2 + moments.mean**2)
        rounding = 1e-28 * base.diagonal(dim1=-2, dim2=-1) * magnitude
        if size == 1:
            squares, rounding = squares.sum((1, 2), keepdim=True), rounding.sum(1, keepdim=True)
        cell = cell % (n_cells + 1)
        shape.index_add_(0, cell, count * mean.shape[1] / size / 2)
        rate.index_add_(0, cell, squares / 2)
        noise.index_add_(0, cell, rounding)
    return shape[:-1], rate[:-1], noise[:-1]
