"""Compile a loop with Numba when it is first needed, since importing Numba takes longer than a small problem."""

from collections.abc import Callable
from functools import cache
from typing import Any


@cache
def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    import numba

    try:
        return numba.njit(cache=True, nogil=True, error_model="numpy")(function)
    except RuntimeError:  # there is no folder that the cache may be written to
        return numba.njit(nogil=True, error_model="numpy")(function)
