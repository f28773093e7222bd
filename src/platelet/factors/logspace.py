"""Arithmetic on log probabilities in which zero stays zero, and gradients stay finite."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

_FEW = 32  # terms, which are added faster one at a time


def safe_log(probability: Tensor) -> Tensor:
    """The logarithm, with a zero gradient at zero instead of NaN."""
    if not torch.is_grad_enabled():
        return probability.log()
    impossible = probability == 0
    return torch.where(impossible, -math.inf, torch.where(impossible, 1.0, probability).log())


def weighted(weights: Tensor, log_values: Tensor) -> Tensor:
    """The product, in which a weight of zero cancels even an impossible value."""
    return weights * torch.where(weights == 0, 0.0, log_values)


def weighted_sum(weights: Tensor, values: Tensor | Sequence[Tensor]) -> Tensor:
    """Along the first axis. A weight of zero cancels even NaN."""
    if isinstance(values, Tensor) and len(values) > _FEW:
        total = (weights * values).sum(0)
    else:
        total = weights[0] * values[0]
        for weight, value in zip(weights[1:], values[1:], strict=True):
            total.addcmul_(weight, value)
    return weighted(weights, torch.stack(list(values))).sum(0) if total.sum().isnan() else total


def exp_in_place(log_values: Tensor) -> Tensor:
    """By way of base two, for which PyTorch's kernel is up to three times as fast."""
    return log_values.mul_(math.log2(math.e)).exp2_()


def shifted_exp(log_values: Tensor, overwrite: bool = False) -> tuple[Tensor, Tensor]:
    """The exponential scaled so that its largest entry along the first axis is one, and the log of that scale."""
    peak = log_values.detach().amax(0).clamp_min_(torch.finfo(log_values.dtype).min)
    return exp_in_place(log_values.sub_(peak)) if overwrite else (log_values - peak).exp(), peak


def log_sum(log_values: Tensor) -> Tensor:
    """logsumexp along the first axis."""
    scaled, peak = shifted_exp(log_values)
    return safe_log(scaled.sum(0)) + peak


def increments(log_totals: Tensor) -> Tensor:
    """Undo a running sum along the last axis. All that follows an impossible step is impossible too."""
    steps = log_totals.diff(prepend=torch.zeros_like(log_totals[..., :1]))
    return torch.where(log_totals == -math.inf, -math.inf, steps)
