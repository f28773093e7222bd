"""One axis of a layout: what lies before what, and the coordinates that honour it."""

from collections.abc import Hashable, Iterable
from typing import Any

import kiwisolver


class AxisConstraints:
    """Constraints `before + gap <= after`, and wishes of the form `expression == 0`.

    Gaps are positive, so the constraints can be met exactly when they form no cycle. Keeping the transitive
    closure answers that before the solver is asked.
    """

    def __init__(self) -> None:
        self._variables: dict[Hashable, kiwisolver.Variable] = {}
        self._bits: dict[Hashable, int] = {}
        self._later: dict[Hashable, int] = {}  # a bit for everything that lies after the key
        self._constraints: list[kiwisolver.Constraint] = []

    def __getitem__(self, key: Hashable) -> kiwisolver.Variable:
        if key not in self._variables:
            self._variables[key] = kiwisolver.Variable()
            self._bits[key], self._later[key] = 1 << len(self._bits), 0
        return self._variables[key]

    def precedes(self, before: Hashable, after: Hashable) -> bool:
        return bool(self._later.get(before, 0) & self._bits.get(after, 0))

    def require(self, before: Hashable, after: Hashable, gap: float) -> None:
        self._constraints.append(self[before] + gap <= self[after])
        if not self.precedes(before, after):
            gained, bit = self._later[after] | self._bits[after], self._bits[before]
            for key, later in self._later.items():
                if later & bit or key == before:
                    self._later[key] = later | gained

    def in_order(self, keys: Iterable[Any]) -> list[Any]:
        """The keys as given, except where the constraints already say otherwise."""
        ordered: list[Any] = []
        for key in keys:
            later = [other for other in ordered if self.precedes(key, other)]
            ordered = [*(other for other in ordered if other not in later), key, *later]
        return ordered

    def wish(self, constraint: kiwisolver.Constraint, weight: float) -> None:
        """Pay `weight` for each point by which the constraint is broken."""
        # Unequal weights leave no ties for the solver to break by memory address.
        self._constraints.append(constraint | weight * (1 + 1e-3 * (len(self._constraints) * 0.618034 % 1)))

    def solve(self) -> dict[Hashable, float]:
        solver = kiwisolver.Solver()
        for constraint in self._constraints:
            solver.addConstraint(constraint)
        solver.addConstraint(next(iter(self._variables.values())) == 0)
        solver.updateVariables()
        return {key: round(variable.value(), 3) for key, variable in self._variables.items()}
