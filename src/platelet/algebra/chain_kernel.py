"""The forward-backward algorithm as one compiled loop, for chains that are long enough to repay its compilation."""

import numpy as np
import torch
from torch import Tensor

from platelet.algebra.compiling import compiled, pays
from platelet.algebra.logspace import exp_in_place

_UNROLLED_STATES, _UNROLLED_STEPS = 8, 20_000  # a long chain with few states gets a loop compiled for their number
# The loop rescales instead of taking logs. That loses a state whose probability underflows, which matters only if
# no other state leads where it does.
_LEAST_LOG_MOVE = -300.0
_RESCALE_BELOW = 1e-20


def smooth_quickly(
    starts: Tensor, initial: Tensor, transition: Tensor, emission: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor] | None:
    """As `Trellis.smoothed`, by step; None where the loop would not pay, or could underflow."""
    size, batch, length = emission.shape
    if not pays(size**3 * batch * length) or not transition.min() > _LEAST_LOG_MOVE:
        return None
    first = starts.nonzero().flatten()
    peaks, opening = emission.amax(0), emission[..., first] + initial[..., None]
    peaks[:, first] = opening.amax(0)
    if not (log_total := peaks.sum(1)).isfinite().all():
        return None
    weights = (emission - peaks).contiguous()
    weights[..., first] = opening - peaks[:, first]
    move = transition.permute(2, 0, 1).exp().contiguous()
    filtered, states = torch.empty_like(weights), torch.empty_like(weights)
    arrays = starts, move, exp_in_place(weights), filtered, states, log_total
    unrolled = (0,) * size if size <= _UNROLLED_STATES and length >= _UNROLLED_STEPS else ()
    compiled(_forward_backward)(unrolled, *(array.numpy() for array in arrays))
    moves = move * (filtered[..., :-1].transpose(0, 1) @ weights[..., 1:].permute(1, 2, 0))
    return log_total, states[..., first].sum(-1), moves.permute(1, 2, 0), states


def _forward_backward(
    unrolled: tuple[int, ...],
    starts: np.ndarray,
    transition: np.ndarray,
    weights: np.ndarray,
    filtered: np.ndarray,
    states: np.ndarray,
    log_total: np.ndarray,
) -> None:
    """Overwrites each step's weights with how well each state explains that row and the later ones, or with zero
    where no move leads to the step. The length of `unrolled` is known when compiling."""
    _, batch, length = weights.shape
    size = len(unrolled) if len(unrolled) else len(weights)
    now, ahead, shares = np.zeros(size), np.zeros(size), np.empty(length)
    for member in range(batch):
        move = transition[member].copy()
        for step in range(length):
            total, is_start = 0.0, starts[step]
            for to in range(size):
                reach = 0.0
                for origin in range(size):
                    reach += now[origin] * move[origin, to]
                ahead[to] = (1.0 if is_start else reach) * weights[to, member, step]
                total += ahead[to]
            # Rescaling only when it is due keeps a division out of most steps' way.
            shares[step] = 1.0
            if total < _RESCALE_BELOW or step == length - 1 or starts[step + 1]:
                log_total[member] += np.log(total)
                shares[step] = 1.0 / total
                for to in range(size):
                    ahead[to] /= total
            for to in range(size):
                now[to] = filtered[to, member, step] = ahead[to]
        is_end = True
        for step in range(length - 1, -1, -1):
            for origin in range(size):
                later = 0.0
                for to in range(size):
                    later += move[origin, to] * ahead[to]
                now[origin] = 1.0 if is_end else later
            share, is_end = shares[step], starts[step]
            for origin in range(size):
                later = now[origin]
                ahead[origin] = explains = later * (weights[origin, member, step] * share)
                weights[origin, member, step] = 0.0 if is_end else explains
                states[origin, member, step] = filtered[origin, member, step] * later
