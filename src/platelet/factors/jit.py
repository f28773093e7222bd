"""Compile a Numba kernel once, for all later processes."""

from collections.abc import Callable
from typing import Any


def cached_kernel(function: Callable[..., Any], **options: Any) -> Any:
    import numba

    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # there is no folder that the cache may be written to
        return numba.njit(**options)(function)
