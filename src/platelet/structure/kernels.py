"""How this package's Numba functions are compiled.

Numba's cache watches only the file that holds a kernel. After editing what it calls in another file, touch it too.
"""

from collections.abc import Callable
from typing import Any

from numba import njit

# These functions allocate nothing. Without reference counts, a call that passes a tuple of arrays costs little.
helper = njit(_nrt=False, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)


def kernel(function: Callable[..., Any], allocates: bool = False) -> Any:
    """A function that Python calls."""
    options = {"_nrt": allocates, "error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        return njit(cache=True, **options)(function)
    except RuntimeError:  # no folder for the cache can be written
        return njit(**options)(function)
