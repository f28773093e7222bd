"""The forward-backward algorithm as one compiled loop, for chains that are long enough to repay its compilation."""

import numpy as np
from torch import Tensor

from platelet.algebra.compiling import compiled, pays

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
    moves = weights.new_zeros(batch, size, size)
    arrays = starts, transition.permute(2, 0, 1).exp().contiguous(), weights.exp_(), moves, log_total
    unrolled = (0,) * size if size <= _UNROLLED_STATES and length >= _UNROLLED_STEPS else ()
    compiled(_forward_backward)(unrolled, *(array.numpy() for array in arrays))
    return log_total, weights[..., first].sum(-1), moves.permute(1, 2, 0), weights


def _forward_backward(
    unrolled: tuple[int, ...],
    starts: np.ndarray,
    transition: np.ndarray,
    weights: np.ndarray,
    moves: np.ndarray,
    log_total: np.ndarray,
) -> None:
    """Overwrites the weights with each step's filtered states, and those with its smoothed ones.

    The length of `unrolled` is known when compiling.
    """
    _, batch, length = weights.shape
    size = len(unrolled) if len(unrolled) else len(weights)
    now, ahead = np.empty(size), np.empty(size)
    for member in range(batch):
        move, count = transition[member].copy(), np.zeros((size, size))
        for step in range(length):
            total = 0.0
            for to in range(size):
                reach = 1.0
                if not starts[step]:
                    reach = 0.0
                    for origin in range(size):
                        reach += now[origin] * move[origin, to]
                ahead[to] = reach * weights[to, member, step]
                total += ahead[to]
            # Rescaling only when it is due keeps a division out of most steps' way.
            if total < _RESCALE_BELOW or step == length - 1 or starts[step + 1]:
                log_total[member] += np.log(total)
                for to in range(size):
                    ahead[to] /= total
            for to in range(size):
                now[to] = weights[to, member, step] = ahead[to]
        for step in range(length - 2, -1, -1):
            if starts[step + 1]:
                continue
            for to in range(size):  # how much likelier the later rows make each next state
                reach = 0.0
                for origin in range(size):
                    reach += weights[origin, member, step] * move[origin, to]
                ahead[to] = weights[to, member, step + 1] / reach
            for origin in range(size):
                onward, filtered = 0.0, weights[origin, member, step]
                for to in range(size):
                    onward += move[origin, to] * ahead[to]
                    count[origin, to] += filtered * ahead[to]
                weights[origin, member, step] = filtered * onward
        for origin in range(size):
            for to in range(size):
                moves[member, origin, to] = count[origin, to] * move[origin, to]
