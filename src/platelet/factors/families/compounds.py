"""Predictive distributions that Pyro lacks."""

from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.distributions import Distribution, Gamma, constraints


class GammaGamma(Distribution):
    """Gamma(concentration, r) with r ~ Gamma(shape, rate) integrated out. With concentration 1 it is the Lomax."""

    arg_constraints: ClassVar[dict[str, Any]] = dict.fromkeys(("concentration", "shape", "rate"), constraints.positive)
    support = constraints.nonnegative

    def __init__(self, concentration: Tensor, shape: Tensor, rate: Tensor) -> None:
        self.concentration, self.shape, self.rate = torch.broadcast_tensors(concentration, shape, rate)
        super().__init__(self.rate.shape)

    @property
    def mean(self) -> Tensor:
        return self.concentration * self.rate / (self.shape - 1).clamp(min=0)

    @property
    def variance(self) -> Tensor:
        return self.mean**2 * (self.concentration + self.shape - 1) / self.concentration / (self.shape - 2).clamp(min=0)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "GammaGamma":
        return GammaGamma(self.concentration, self.shape, self.rate.expand(batch_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        both = self.concentration + self.shape
        log_beta = self.concentration.lgamma() + self.shape.lgamma() - both.lgamma()
        ratio = value / self.rate
        return torch.xlogy(self.concentration - 1, ratio) - both * ratio.log1p() - self.rate.log() - log_beta

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return Gamma(self.concentration, Gamma(self.shape, self.rate).sample(sample_shape)).sample()
