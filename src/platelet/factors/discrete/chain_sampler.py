"""One path of a Markov chain, drawn at random or the most probable, by compiled loops forwards and backwards."""

import numpy as np
import torch
from torch import Tensor

from platelet.factors.compiling import pays
from platelet.factors.discrete.chain_kernel import LEAST_LOG_MOVE
from platelet.factors.jit import compiled


def draw_quickly(starts: Tensor, initial: Tensor, transition: Tensor, emission: Tensor) -> Tensor | None:
    """Each step's state, from log tables with no batch axis; None if the loop would not pay, or could underflow."""
    if not pays(len(initial) ** 3 * len(starts)) or not transition.min() > LEAST_LOG_MOVE:
        return None
    weights = emission + torch.where(starts, initial[:, None], 0.0)
    weights = (weights - weights.amax(0)).exp_().T.contiguous()
    path = torch.empty(len(starts), dtype=torch.long)
    arrays = starts, transition.exp().contiguous(), weights, torch.rand(len(starts), dtype=weights.dtype), path
    compiled(_draw_path)(*(array.detach().numpy() for array in arrays))
    return path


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


def best_quickly(starts: Tensor, initial: Tensor, transition: Tensor, emission: Tensor) -> tuple[Tensor, Tensor] | None:
    """The most probable path and its log probability, from the same tables; None if the loop would not pay."""
    if not pays(len(initial) ** 3 * len(starts)) or (initial.sum() + transition.sum() + emission.sum()).isnan():
        return None
    path = torch.empty(len(starts), dtype=torch.long)
    arrays = starts, initial, transition, emission, path
    return path, torch.tensor([compiled(_viterbi)(*(array.contiguous().numpy() for array in arrays))])


def _viterbi(
    starts: np.ndarray, initial: np.ndarray, transition: np.ndarray, emission: np.ndarray, path: np.ndarray
) -> float:
    size, length = emission.shape
    now, ahead, came_from = np.zeros(size), np.empty(size), np.zeros((length, size), np.int32)
    for step in range(length):
        for to in range(size):
            best = -np.inf
            for origin in range(size):
                score = now[origin] + (initial[to] if starts[step] else transition[origin, to])
                if score > best:
                    best, came_from[step, to] = score, origin
            ahead[to] = best + emission[to, step]
        now, ahead = ahead, now
    path[-1] = now.argmax()
    for step in range(length - 1, 0, -1):
        path[step - 1] = came_from[step, path[step]]
    return now[path[-1]]
