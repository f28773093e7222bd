"""Draw the missing entries of normal vectors, so that their means and precisions are conjugate again."""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from platelet.engines.conjugate.gaussian import Gaussians, NormalChild, Statistics
from platelet.engines.conjugate.system import Values
from platelet.factors.gaussian.missing import completed, moments_about
from platelet.factors.gaussian.regression import Moments


class VectorGaps:
    """Of one child, whose rows share a distribution under each setting of their discrete parents."""

    def __init__(self, system: Gaussians, child: NormalChild) -> None:
        self._system, self._child = system, child
        self._patterns, self._pattern = child.factor.grid.patterns

    def filled(self, statistics: Statistics, marginals: Mapping[str, Tensor], values: Values) -> Statistics:
        """The statistics with this child's moments taken from one draw. `marginals` must be certain."""
        child, system = self._child, self._system
        weights = child.factor.responsibilities(marginals.get(child.factor.site.name, torch.ones(())))[..., 0]
        means = child.items.mean(system.coefficients.pack(values))
        precisions = child.items.precision(system.scales.pack(values))
        found = [self._moments(*setting) for setting in zip(weights, means, precisions, strict=True)]
        drawn = Moments(*map(torch.stack, zip(*found, strict=True)))
        return replace(
            statistics, normal=[(items, drawn if items is child.items else old) for items, old in statistics.normal]
        )

    def _moments(self, weights: Tensor, mean: Tensor, precision: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        rows = weights.nonzero().flatten()
        weights, residual = weights[rows], self._child.observations[rows, 0] - mean
        # A free draw, moved by the regression on how far it misses the present entries, is a conditional draw.
        root = torch.linalg.cholesky(precision)
        free = torch.linalg.solve_triangular(root, torch.randn(residual.shape), upper=False, left=False)
        residual = free + completed(residual - free, precision, self._patterns, self._pattern[rows])[0]
        return moments_about(mean, residual, weights)
