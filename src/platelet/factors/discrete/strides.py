"""Where the cells of a table lie in flat memory, for the executors that run as compiled loops."""

from collections.abc import Mapping

import numpy as np

from platelet.factors.discrete.elimination import Scope


def strides_of(scope: Scope, sizes: Mapping[str, int]) -> dict[str, int]:
    strides, stride = {}, 1
    for variable in reversed(scope):
        strides[variable] = stride
        stride *= sizes[variable]
    return strides


def offsets_of(axes: Scope, strides: Mapping[str, int], sizes: Mapping[str, int]) -> np.ndarray:
    """A table's place at each joint state of these variables, of which it may lack some."""
    offsets = np.zeros(1, np.uint32)  # unsigned, so that compiled code need not test for negatives
    for variable in axes:
        offsets = np.add.outer(offsets, np.arange(sizes[variable], dtype=np.uint32) * strides.get(variable, 0)).ravel()
    return offsets


class Offsets:
    """Lists of offsets, laid end to end. Operands that walk alike share one."""

    def __init__(self, sizes: Mapping[str, int]) -> None:
        self.parts = [np.zeros(0, np.uint32)]
        self._sizes, self._length = sizes, 0
        self._starts: dict[tuple[tuple[int, int], ...], int] = {}

    def find(self, axes: Scope, strides: Mapping[str, int]) -> int:
        """Where the list for a table with these strides starts."""
        walk = tuple([(self._sizes[variable], strides.get(variable, 0)) for variable in axes])
        if walk not in self._starts:
            self.parts.append(offsets_of(axes, strides, self._sizes))
            self._starts[walk], self._length = self._length, self._length + len(self.parts[-1])
        return self._starts[walk]
