"""Discrete distributions whose impossible values have log probability -inf. PyTorch's clamp it near -36.

They also hold for any concentration, where PyTorch's differences of log gammas are mere noise by 10^15.
"""

import copy

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from platelet.factors.logspace import safe_log, weighted

_LARGE = 1e6  # beyond this Stirling's series is the more accurate


def _log_rising(shape: Tensor, count: Tensor) -> Tensor:
    """log Γ(shape + count) - log Γ(shape)."""
    small, large = shape.clamp(max=2 * _LARGE), shape.clamp(min=_LARGE / 2)
    stirling = (large + count - 0.5) * (count / large).log1p() + count * (large.log() - 1)
    return torch.where(shape > _LARGE, stirling, (small + count).lgamma() - small.lgamma())


def _weighted_log(count: Tensor, probability: Tensor) -> Tensor:
    return count * safe_log(torch.where(count == 0, 1.0, probability))


class Bernoulli(dist.Bernoulli):
    def log_prob(self, value: Tensor) -> Tensor:
        if "logits" in vars(self):
            return logsigmoid((2 * value - 1) * self.logits)
        return safe_log(torch.where(value == 1, self.probs, 1 - self.probs))


class Categorical(dist.Categorical):
    def log_prob(self, value: Tensor) -> Tensor:
        logits = self.logits if "logits" in vars(self) else safe_log(self.probs)
        if value.dim() >= logits.dim():  # a broadcast table would be spelled out in the gradient, a copy for each value
            starts = torch.arange(0, logits.numel(), logits.shape[-1]).reshape(logits.shape[:-1])
            return logits.flatten()[starts + value.long()]
        index, logits = torch.broadcast_tensors(value.long().unsqueeze(-1), logits)
        return logits.gather(-1, index[..., :1]).squeeze(-1)


class Binomial(dist.Binomial):
    def log_prob(self, value: Tensor) -> Tensor:
        misses = self.total_count - value
        ways = (self.total_count + 1).lgamma() - (value + 1).lgamma() - (misses + 1).lgamma()
        misses = misses.clamp(min=0)
        if "logits" in vars(self):
            return ways + weighted(value, logsigmoid(self.logits)) + weighted(misses, logsigmoid(-self.logits))
        return ways + _weighted_log(value, self.probs) + _weighted_log(misses, 1 - self.probs)


class NegativeBinomial(dist.NegativeBinomial):
    """An exposure of zero makes the logit infinite, and a count of zero certain."""

    def log_prob(self, value: Tensor) -> Tensor:
        total = self.total_count
        ways = (_log_rising(total, value) - (value + 1).lgamma()).masked_fill(total + value == 0, 0.0)
        return ways + weighted(value, logsigmoid(self.logits)) + total * logsigmoid(-self.logits)


class ZeroInflatedNegativeBinomial(dist.ZeroInflatedNegativeBinomial):
    def log_prob(self, value: Tensor) -> Tensor:
        twin = copy.copy(self)
        twin.base_dist = NegativeBinomial(self.total_count, logits=self.logits)
        return dist.ZeroInflatedNegativeBinomial.log_prob(twin, value)


class GammaPoisson(dist.GammaPoisson):
    """An exposure of zero makes the rate infinite, and a count of zero certain."""

    def log_prob(self, value: Tensor) -> Tensor:
        shape, scale = self.concentration, 1 / self.rate
        ways = _log_rising(shape, value) - (value + 1).lgamma()
        return ways + _weighted_log(value, scale) - (shape + value) * scale.log1p()


class Multinomial(dist.Multinomial):
    def log_prob(self, value: Tensor) -> Tensor:
        if "logits" in vars(self._categorical):
            return super().log_prob(value)
        return (value.sum(-1) + 1).lgamma() + (_weighted_log(value, self.probs) - (value + 1).lgamma()).sum(-1)


class Poisson(dist.Poisson):
    """A rate of zero, as in a zero-inflated model, leaves the gradient finite."""

    def log_prob(self, value: Tensor) -> Tensor:
        return _weighted_log(value, self.rate) - self.rate - (value + 1).lgamma()


class BetaBinomial(dist.BetaBinomial):
    """Rows with different totals are summed over the same counts, some of which are beyond a row's own."""

    def log_prob(self, value: Tensor) -> Tensor:
        total, first, second = self.total_count, self.concentration1, self.concentration0
        hits = torch.minimum(value, total)
        ways = (total + 1).lgamma() - (hits + 1).lgamma() - (total - hits + 1).lgamma()
        urn = _log_rising(first, hits) + _log_rising(second, total - hits) - _log_rising(first + second, total)
        return torch.where(value == hits, ways + urn, -torch.inf)


class DirichletMultinomial(dist.DirichletMultinomial):
    def log_prob(self, value: Tensor) -> Tensor:
        total = value.sum(-1)
        parts = (_log_rising(self.concentration, value) - (value + 1).lgamma()).sum(-1)
        return parts + (total + 1).lgamma() - _log_rising(self.concentration.sum(-1), total)


REPLACEMENTS = {kind.__base__: kind for kind in (Bernoulli, Categorical, Binomial, Multinomial)}
WITH_LIMITS = {
    kind.__base__: kind
    for kind in (BetaBinomial, DirichletMultinomial, GammaPoisson, NegativeBinomial, ZeroInflatedNegativeBinomial)
}
FAMILIES = (*REPLACEMENTS.values(), *WITH_LIMITS.values(), Poisson)
