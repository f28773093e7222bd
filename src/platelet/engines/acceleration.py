"""Anderson acceleration of EM: from its last few steps, guess where they lead. The caller keeps a guess only if it
is better than where it stands, so EM still never goes down."""

from collections import deque
from collections.abc import Sequence

import numpy as np
import torch

from platelet.engines.conjugate import Statistics
from platelet.engines.conjugate.system import System, Values

_MEMORY = 8
_RIDGE = 1e-8


class Anderson:
    """Steps are compared in the complete data's information, so that the guess does not depend on the data's units."""

    def __init__(self, systems: Sequence[System], statistics: Sequence[Statistics], values: Values) -> None:
        self._systems = systems
        metrics = [system.metric(own, values) for system, own in zip(systems, statistics, strict=True)]
        self._metric, self._sizes = torch.cat(metrics).numpy(), [len(metric) for metric in metrics]
        self._ends: deque[np.ndarray] = deque(maxlen=_MEMORY + 1)
        self._moves: deque[np.ndarray] = deque(maxlen=_MEMORY + 1)

    def _vector(self, values: Values) -> np.ndarray:
        return np.concatenate([system.unconstrained(values).numpy() for system in self._systems])

    def note(self, start: Values, end: Values) -> None:
        """A plain step of EM led from `start` to `end`."""
        self._ends.append(self._vector(end))
        self._moves.append((self._ends[-1] - self._vector(start)) * self._metric)

    def forget(self) -> None:
        self._ends.clear()
        self._moves.clear()

    def guess(self) -> Values | None:
        """The blend of the steps' ends for which the same blend of their moves is shortest."""
        if len(self._moves) < 3:
            return None
        changes = np.diff(self._moves, axis=0)
        gram = changes @ changes.T
        if not (np.isfinite(gram).all() and gram.diagonal().all()):
            return None
        blend = np.linalg.solve(gram + _RIDGE * np.diag(gram.diagonal()), changes @ self._moves[-1])
        parts = torch.from_numpy(self._ends[-1] - blend @ np.diff(self._ends, axis=0)).split(self._sizes)
        pairs = zip(self._systems, parts, strict=True)
        return {name: value for system, part in pairs for name, value in system.constrained(part).items()}
