"""Rows of counts that are mostly zero, such as the words of documents. All work goes by the counts that are not."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class SparseCounts:
    """Tables are (settings, places): a row's group and a count's column together make its `place`."""

    row: Tensor
    place: Tensor
    count: Tensor
    n_rows: int

    def _by_row(self, terms: Tensor) -> Tensor:
        return torch.zeros(self.n_rows).index_add(0, self.row, terms)

    @cached_property
    def totals(self) -> Tensor:
        return self._by_row(self.count)

    @cached_property
    def _log_orderings(self) -> Tensor:
        return (self.totals + 1).lgamma() - self._by_row((self.count + 1).lgamma())

    def pooled(self, weights: Tensor, n_places: int) -> Tensor:
        """The counts at each place, under weights (settings, rows)."""
        return torch.stack(
            [self.place.bincount(weight[self.row] * self.count, n_places) for weight in weights]
        ).double()

    def log_multinomial(self, log_probs: Tensor) -> Tensor:
        """(settings, rows). Each row's total is taken as given."""
        sums = [self._by_row(self.count * setting.index_select(0, self.place)) for setting in log_probs]
        return torch.stack(sums) + self._log_orderings

    def log_dirichlet_multinomial(self, concentration: Tensor, mass: Tensor) -> Tensor:
        """The same with the probabilities integrated out. `mass` is the total concentration, (settings, rows or 1)."""
        sums = [
            self._by_row((setting[self.place] + self.count).lgamma() - setting.lgamma()[self.place])
            for setting in concentration
        ]
        return torch.stack(sums) + mass.lgamma() - (mass + self.totals).lgamma() + self._log_orderings
