"""Discrete distributions whose impossible values have log probability -inf. PyTorch's clamp it near -36."""

import pyro.distributions as dist
import torch
from torch import Tensor

from platelet.factors.logspace import safe_log


def _weighted_log(count: Tensor, probability: Tensor) -> Tensor:
    return count * safe_log(torch.where(count == 0, 1.0, probability))


class Bernoulli(dist.Bernoulli):
    def log_prob(self, value: Tensor) -> Tensor:
        if "logits" in vars(self):
            return torch.nn.functional.logsigmoid((2 * value - 1) * self.logits)
        return safe_log(torch.where(value == 1, self.probs, 1 - self.probs))


class Categorical(dist.Categorical):
    def log_prob(self, value: Tensor) -> Tensor:
        logits = self.logits if "logits" in vars(self) else safe_log(self.probs)
        index, logits = torch.broadcast_tensors(value.long().unsqueeze(-1), logits)
        return logits.gather(-1, index[..., :1]).squeeze(-1)


class Binomial(dist.Binomial):
    def log_prob(self, value: Tensor) -> Tensor:
        if "logits" in vars(self):
            return super().log_prob(value)
        misses = self.total_count - value
        ways = (self.total_count + 1).lgamma() - (value + 1).lgamma() - (misses + 1).lgamma()
        return ways + _weighted_log(value, self.probs) + _weighted_log(misses.clamp(min=0), 1 - self.probs)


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
        possible = torch.minimum(value, self.total_count)
        return torch.where(value == possible, super().log_prob(possible), -torch.inf)


REPLACEMENTS = {kind.__base__: kind for kind in (Bernoulli, Categorical, Binomial, Multinomial)}
FAMILIES = (*REPLACEMENTS.values(), Poisson, BetaBinomial)
