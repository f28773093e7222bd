"""An inverse Hessian built from recent steps and the changes of gradient along them (L-BFGS)."""

from collections import deque

import numpy as np

REMEMBERED_STEPS = 20


class InverseHessian:
    """Of the negative log density, so positive definite.

    The steps correct a base matrix: `factor @ factor.T`, or for a vector `diag(factor**2)`. A diagonal goes
    on learning from the steps (Gilbert and Lemaréchal 1989), which copes with coordinates of unlike scales.
    """

    def __init__(self, factor: np.ndarray) -> None:
        self.factor = factor if factor.ndim == 2 else None
        self.diagonal = factor**2 if factor.ndim == 1 else np.ones(len(factor))
        self._pairs: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=REMEMBERED_STEPS)

    @property
    def base(self) -> np.ndarray:
        """The factor that the steps correct."""
        return np.sqrt(self.diagonal) if self.factor is None else self.factor

    def remember(self, step: np.ndarray, drop: np.ndarray) -> None:
        """`drop` is the gradient before the step minus the gradient after it."""
        overlap = step @ drop
        if not 0 < overlap < np.inf:
            return
        self._pairs.append((step, drop, overlap))
        if self.factor is None:
            precision = (drop**2 @ self.diagonal) / overlap / self.diagonal
            explained = precision * step**2
            updated = 1 / (precision * (1 - explained / explained.sum()) + drop**2 / overlap)
            self.diagonal = np.where(np.isfinite(updated) & (updated > 0), updated, self.diagonal)

    def least_variances(self) -> np.ndarray | float:
        """Lower bounds on the diagonal, from the Cauchy-Schwarz inequality."""
        return np.max([step**2 / overlap for step, _, overlap in self._pairs], axis=0, initial=0)

    def times(self, vector: np.ndarray) -> np.ndarray:
        weights = []
        for step, drop, overlap in reversed(self._pairs):
            weights.append(step @ vector / overlap)
            vector = vector - weights[-1] * drop
        vector = self.diagonal * vector if self.factor is None else self.factor @ (vector @ self.factor)
        for step, drop, overlap in self._pairs:
            vector += (weights.pop() - drop @ vector / overlap) * step
        return vector
