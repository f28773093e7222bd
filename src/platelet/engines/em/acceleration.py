"""Anderson acceleration of EM: from its last few steps, guess where they lead. A guess is kept only if it is
better than where it stands, so EM still never goes down."""

import contextlib
import math
from collections import deque
from collections.abc import Callable, Sequence

import numpy as np
import torch

from platelet.engines.conjugate import Statistics
from platelet.engines.conjugate.system import System, Values
from platelet.engines.shared.alternation import Iterate

_MEMORY = 8
_RIDGE = 1e-8
_PLAIN_STEPS = 10  # come before any leap

EmIterate = Iterate[Values, list[Statistics]]


class Anderson:
    """Steps are compared in the complete data's information, so that the guess does not depend on the data's units."""

    def __init__(
        self, systems: Sequence[System], expect: Callable[[Values], tuple[float, list[Statistics]]], tol: float
    ) -> None:
        self._systems, self._expect, self._tol = systems, expect, tol
        self._metrics: list[np.ndarray] = []
        self._ends: deque[np.ndarray] = deque(maxlen=_MEMORY + 1)
        self._moves: deque[np.ndarray] = deque(maxlen=_MEMORY + 1)

    def leap(self, iterate: EmIterate, plain: Values) -> bool:
        """Move beyond the plain step, if the guess turns out better than where the iterate stands."""
        if len(iterate.history) < _PLAIN_STEPS - 1:
            return False
        self._note(iterate, plain)
        if iterate.objective - iterate.history[-2] < self._tol and iterate.plain_steps < 2:
            return False  # it takes plain steps to test convergence
        with contextlib.suppress(torch.linalg.LinAlgError):
            if (guess := self._guess()) is None:
                return False
            objective, statistics = self._expect(guess)
            if iterate.objective <= objective < math.inf:
                iterate.move(guess, objective, statistics, is_plain=False)
                return True
        self._ends.clear()
        self._moves.clear()
        return False

    def _vector(self, values: Values) -> np.ndarray:
        return np.concatenate([system.unconstrained(values).numpy() for system in self._systems])

    def _note(self, iterate: EmIterate, end: Values) -> None:
        pairs = zip(self._systems, iterate.expected, strict=True)
        self._metrics = self._metrics or [system.metric(own, iterate.point).numpy() for system, own in pairs]
        self._ends.append(self._vector(end))
        self._moves.append((self._ends[-1] - self._vector(iterate.point)) * np.concatenate(self._metrics))

    def _guess(self) -> Values | None:
        """The blend of the steps' ends for which the same blend of their moves is shortest."""
        if len(self._moves) < 3:
            return None
        changes = np.diff(self._moves, axis=0)
        gram = changes @ changes.T
        if not (np.isfinite(gram).all() and gram.diagonal().all()):
            return None
        blend = np.linalg.solve(gram + _RIDGE * np.diag(gram.diagonal()), changes @ self._moves[-1])
        vector = torch.from_numpy(self._ends[-1] - blend @ np.diff(self._ends, axis=0))
        pairs = zip(self._systems, vector.split([len(metric) for metric in self._metrics]), strict=True)
        return {name: value for system, part in pairs for name, value in system.constrained(part).items()}
