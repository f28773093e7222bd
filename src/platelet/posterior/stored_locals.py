"""The posterior of a point estimate's continuous locals, cut loose from the rows that it was computed from."""

import math
from collections.abc import Collection
from dataclasses import dataclass

import torch
from torch import Tensor

from platelet.density.joint import Samples
from platelet.engines.result import Locals
from platelet.tracing import Program, isolated

_DRAWS, _FEWEST_DRAWS, _MOST_CELLS = 4000, 100, 2**23


@dataclass(frozen=True, eq=False)
class StoredLocals:
    means: dict[str, Tensor]
    variances: dict[str, Tensor]
    draws: Samples

    @property
    def names(self) -> Collection[str]:
        return self.draws.keys()

    def moments(self, name: str) -> tuple[Tensor, Tensor]:
        return self.means[name], self.variances[name]

    def sample(self, count: int) -> Samples:
        """All the stored draws in order, if that many are asked for; otherwise each as often as the others."""
        stored = len(next(iter(self.draws.values())))
        picks = torch.arange(count) if count == stored else torch.randperm(stored)[torch.arange(count) % stored]
        return {name: draws[picks] for name, draws in self.draws.items()}


def stored_locals(program: Program, found: Locals | None, withheld: Collection[str] = ()) -> StoredLocals | None:
    names = [name for name in (found.names if found else ()) if name not in withheld]
    if found is None or not names:
        return None
    if isinstance(found, StoredLocals) and len(names) == len(found.names):
        return found
    cells = sum(math.prod(program.sites[name].shape) for name in found.names)
    with isolated():
        draws = found.sample(max(min(_DRAWS, _MOST_CELLS // cells), _FEWEST_DRAWS))
        means, variances = (
            dict(zip(names, part, strict=True)) for part in zip(*map(found.moments, names), strict=True)
        )
    return StoredLocals(means, variances, {name: draws[name] for name in names})
