"""The forward-backward algorithm as one compiled loop, for chains that are long enough to repay its compilation."""

import numpy as np
import torch
from torch import Tensor

from platelet.algebra.compiling import compiled

_WORTH_COMPILING = 100_000  # states cubed times steps times batch
# The loop rescales instead of taking logs. That loses a state whose probability underflows, which matters only if
# no other state leads where it does.
_LEAST_LOG_MOVE = -300.0


def smooth_quickly(
    starts: Tensor, initial: Tensor, transition: Tensor, emission: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor] | None:
    """As `Trellis.smoothed`, by step; None where the loop would not pay, or could underflow."""
    size, batch, length = emission.shape
    if size**3 * batch * length < _WORTH_COMPILING or not transition.min() > _LEAST_LOG_MOVE:
        return None
    first = starts.nonzero().flatten()
    weights = emission.permute(1, 2, 0).clone(memory_format=torch.contiguous_format)
    weights[:, first] += initial.T[:, None]
    peaks = weights.amax(-1, keepdim=True)
    if not peaks.isfinite().all():
        return None
    weights = weights.sub_(peaks).exp_()
    states, moves, totals = (
        torch.empty_like(weights),
        weights.new_zeros(batch, size, size),
        torch.empty_like(weights[..., 0]),
    )
    arrays = transition.permute(2, 0, 1).exp().contiguous(), weights, states, moves, totals
    compiled(_forward_backward)(starts.numpy(), *(array.numpy() for array in arrays))
    log_total = totals.log_().sum(1) + peaks.sum((1, 2))
    return log_total, states[:, first].sum(1).T, moves.permute(1, 2, 0), states.permute(2, 0, 1)


def _forward_backward(
    starts: np.ndarray,
    transition: np.ndarray,
    weights: np.ndarray,
    states: np.ndarray,
    moves: np.ndarray,
    totals: np.ndarray,
) -> None:
    batch, length, size = weights.shape
    later, ahead = np.empty(size), np.empty(size)
    for member in range(batch):
        move, weight, state, count = transition[member], weights[member], states[member], moves[member]
        for step in range(length):
            total = 0.0
            for to in range(size):
                reach = 1.0
                if not starts[step]:
                    reach = 0.0
                    for origin in range(size):
                        reach += state[step - 1, origin] * move[origin, to]
                ahead[to] = reach * weight[step, to]
                total += ahead[to]
            totals[member, step], share = total, 1.0 / total
            for to in range(size):
                state[step, to] = ahead[to] * share
        later[:] = 1.0
        for step in range(length - 1, -1, -1):
            share = 1.0 / totals[member, step]
            for to in range(size):
                ahead[to] = later[to] * weight[step, to] * share
                state[step, to] *= later[to]
            for origin in range(size):
                onward = 1.0
                if not starts[step]:
                    onward = 0.0
                    for to in range(size):
                        flow = move[origin, to] * ahead[to]
                        onward += flow
                        count[origin, to] += state[step - 1, origin] * flow
                later[origin] = onward
