"""The forward-backward algorithm as one compiled loop, for chains that are long enough to repay its compilation."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from platelet.factors.compiling import pays
from platelet.factors.jit import compiled
from platelet.factors.logspace import exp_in_place

_UNROLLED_STATES, _UNROLLED_STEPS = 8, 20_000  # a long chain with few states gets a loop compiled for their number
# The loop rescales instead of taking logs. That loses a state whose probability underflows, which matters only if
# no other state leads where it does.
LEAST_LOG_MOVE = -300.0
_RESCALE_BELOW = 1e-20


@dataclass(frozen=True, eq=False)
class Passes:
    """What the two passes leave, by step. Tables are (states, batch, steps), and the rest (batch, steps)."""

    starts: Tensor
    move: Tensor  # (batch, states, states)
    later: Tensor  # how well each state explains its row and the later ones; zero where no move leads to the step
    filtered: Tensor  # up to scale
    states: Tensor
    log_total: Tensor  # (batch,)
    peaks: Tensor  # taken out of each step's log weights
    shares: Tensor  # what each step was rescaled by

    def counts(self) -> tuple[Tensor, Tensor]:
        """The expected counts of first states and of moves."""
        moves = self.move * (self.filtered[..., :-1].transpose(0, 1) @ self.later[..., 1:].permute(1, 2, 0))
        return self.states[..., self.starts.nonzero().flatten()].sum(-1), moves.permute(1, 2, 0)

    def log_totals_by_step(self) -> Tensor:
        totals = self.filtered.sum(0)  # one at the end of each sequence
        return (totals / self.shares).div_(totals.roll(1, -1)).log_().add_(self.peaks)


def forward_backward(starts: Tensor, initial: Tensor, transition: Tensor, emission: Tensor) -> Passes | None:
    """From a trellis's tables, by step; None where the loop would not pay, or could underflow."""
    size, batch, length = emission.shape
    if not pays(size**3 * batch * length) or not transition.min() > LEAST_LOG_MOVE:
        return None
    first = starts.nonzero().flatten()
    peaks, opening = emission.amax(0), emission[..., first] + initial[..., None]
    peaks[:, first] = opening.amax(0)
    if not (log_total := peaks.sum(1)).isfinite().all():
        return None
    weights = (emission - peaks).contiguous()
    weights[..., first] = opening - peaks[:, first]
    move = transition.permute(2, 0, 1).exp().contiguous()
    filtered, states, shares = torch.empty_like(weights), torch.empty_like(weights), weights.new_empty(batch, length)
    arrays = starts, move, exp_in_place(weights), filtered, states, log_total
    unrolled = (0,) * size if size <= _UNROLLED_STATES and length >= _UNROLLED_STEPS else ()
    compiled(_forward_backward, _backward)(unrolled, *(array.numpy() for array in (*arrays, shares)))
    return Passes(*arrays, peaks, shares)


def _forward_backward(
    unrolled: tuple[int, ...],
    starts: np.ndarray,
    transition: np.ndarray,
    weights: np.ndarray,
    filtered: np.ndarray,
    states: np.ndarray,
    log_total: np.ndarray,
    all_shares: np.ndarray,
) -> None:
    """Overwrites the weights with `Passes.later`. The length of `unrolled` is known when compiling."""
    _, batch, length = weights.shape
    size = len(unrolled) if len(unrolled) else len(weights)
    now, ahead = np.zeros(size), np.zeros(size)
    for member in range(batch):
        move, shares = transition[member].copy(), all_shares[member]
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
        _backward(size, member, starts, move, shares, weights, filtered, states, now, ahead)


def _backward(
    size: int,
    member: int,
    starts: np.ndarray,
    move: np.ndarray,
    shares: np.ndarray,
    weights: np.ndarray,
    filtered: np.ndarray,
    states: np.ndarray,
    now: np.ndarray,
    ahead: np.ndarray,
) -> None:
    is_end = True
    for step in range(len(starts) - 1, -1, -1):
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
