"""Arrays that are placed to suit the processor's cache."""

import numpy as np
from numpy.typing import DTypeLike

_LINE = 8  # numbers of eight bytes in a cache line


def aligned_zeros(length: int, dtype: DTypeLike = np.float64) -> np.ndarray:
    """They start on a cache line: a vector that straddles two takes twice as long to load."""
    room = np.zeros(length + _LINE, dtype)
    start = -room.ctypes.data // 8 % _LINE
    return room[start : start + length]


def private(length: int, dtype: DTypeLike = np.float64) -> np.ndarray:
    """Zeros that share no cache line with anything that another core writes."""
    return np.zeros(length + 4 * _LINE, dtype)[2 * _LINE : -2 * _LINE]
