"""Many Dirichlet distributions of different sizes, held in one flat vector of entries."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Dirichlets:
    concentration: Tensor
    simplex: Tensor  # which distribution each entry belongs to, in rising order

    @cached_property
    def _count(self) -> int:
        return int(self.simplex[-1]) + 1

    def _sums(self, entries: Tensor) -> Tensor:
        sums = entries.new_zeros(*entries.shape[:-1], self._count)
        return sums.index_add_(-1, self.simplex, entries)

    def totals(self, entries: Tensor) -> Tensor:
        """For each entry, the sum over its distribution."""
        return self._sums(entries).index_select(-1, self.simplex)

    def updated(self, counts: Tensor) -> "Dirichlets":
        return Dirichlets(self.concentration + counts, self.simplex)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.totals(self.concentration)

    @property
    def mean_log(self) -> Tensor:
        return self.concentration.digamma() - self.totals(self.concentration).digamma()

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean) / (self.totals(self.concentration) + 1)

    @cached_property
    def _log_normaliser(self) -> Tensor:
        return self.concentration.lgamma().sum() - self._sums(self.concentration).lgamma().sum()

    def log_density(self, entries: Tensor) -> Tensor:
        return torch.xlogy(self.concentration - 1, entries).sum() - self._log_normaliser

    def sample(self, count: int) -> Tensor:
        # Gamma(a) is Gamma(a + 1) times U^(1/a); in logs this does not underflow when a is tiny.
        shape = self.concentration.expand(count, -1)
        logs = torch.distributions.Gamma(shape + 1, 1.0).sample().log() + torch.rand(shape.shape).log() / shape
        peaks = torch.zeros_like(self._sums(logs)).scatter_reduce_(
            1, self.simplex.expand(count, -1), logs, "amax", include_self=False
        )
        scaled = (logs - peaks[:, self.simplex]).exp()
        return scaled / self.totals(scaled)
