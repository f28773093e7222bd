"""Distributions that no model writes, and that its program is given in place of what it does write."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, ClassVar

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.distributions.constraints import Constraint

from platelet.distributions import MarkovChain


class ChainSteps(MarkovChain):
    """A chain whose steps count as cells, as its site's do."""

    def __init__(self, initial: Tensor, transition: Tensor, sequence: Tensor) -> None:
        super().__init__(initial, transition, len(sequence), sequence)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "ChainSteps":
        return self

    def log_prob(self, value: Tensor) -> Tensor:
        return self.log_prob_by_step(value)


class Switch(dist.TorchDistribution):
    """One of several distributions of different families, for a model that chooses among them with `if`."""

    arg_constraints: ClassVar[dict[str, Constraint]] = {}

    def __init__(self, which: Tensor, options: Sequence[Distribution]) -> None:
        self.which, self.options = which, options
        batch_shape = torch.broadcast_shapes(which.shape, *(option.batch_shape for option in options))
        super().__init__(batch_shape, options[0].event_shape)

    @property
    def support(self) -> Constraint | None:
        return self.options[0].support

    def expand(self, batch_shape: torch.Size, _instance: Any = None) -> "Switch":
        return Switch(self.which, [option.expand(batch_shape) for option in self.options])

    def log_prob(self, value: Tensor) -> Tensor:
        return _pick(self.which, [option.log_prob(value) for option in self.options])

    def sample(self, sample_shape: Any = ()) -> Tensor:
        draws = [option.expand(self.batch_shape).sample(sample_shape) for option in self.options]
        return _pick(self.which[(..., *[None] * len(self.event_shape))], draws)


def _pick(which: Tensor, results: list[Tensor]) -> Tensor:
    return reduce(lambda last, case: torch.where(which == case[0], case[1], last), enumerate(results), results[0])
