"""Draw one path of a Markov chain by filtering forwards and sampling backwards, in one compiled loop."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from platelet.algebra.chain import Trellis
from platelet.algebra.compiling import compiled
from platelet.algebra.contraction import Eliminated

_LEAST_LOG_MOVE = -300.0  # with no move rarer than this, a state whose probability underflows is never missed


def for_one_draw(eliminated: Eliminated) -> Eliminated:
    """The same elimination, made quick for a single random choice in a single world."""
    trellises = {
        name: (_OnePath(one.steps, one.initial, one.transition, one.emission), batch)
        for name, (one, batch) in eliminated.trellises.items()
        if one.transition.min() > _LEAST_LOG_MOVE
    }
    return replace(eliminated, trellises={**eliminated.trellises, **trellises})


class _OnePath(Trellis):
    def choose(self, pick: Callable[[Tensor], Tensor], count: int) -> Tensor:
        starts = self.steps.starts
        weights = self.steps.by_step(self.emission[:, 0]) + torch.where(starts, self.initial, 0.0)
        weights = (weights - weights.amax(0)).exp_().T.contiguous()
        path = torch.empty(len(starts), dtype=torch.long)
        arrays = starts, self.transition[..., 0].exp().contiguous(), weights, torch.rand(len(starts)), path
        compiled(_draw_path)(*(array.numpy() for array in arrays))
        return self.steps.by_row(path[None])


def _draw_path(
    starts: np.ndarray, transition: np.ndarray, weights: np.ndarray, uniforms: np.ndarray, path: np.ndarray
) -> None:
    length, size = weights.shape
    for step in range(length):
        total = 0.0
        for to in range(size):
            if not starts[step]:
                reach = 0.0
                for origin in range(size):
                    reach += weights[step - 1, origin] * transition[origin, to]
                weights[step, to] *= reach
            total += weights[step, to]
        for to in range(size):
            weights[step, to] /= total
    for step in range(length - 1, -1, -1):
        total = 0.0
        for state in range(size):
            if step + 1 < length and not starts[step + 1]:
                weights[step, state] *= transition[state, path[step + 1]]
            total += weights[step, state]
        path[step], passed = 0, 0.0
        for state in range(size - 1):
            passed += weights[step, state]
            path[step] += passed <= uniforms[step] * total
