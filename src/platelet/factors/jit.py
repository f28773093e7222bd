"""The one way in to Numba. It is imported when a loop is first needed, since that takes longer than a small problem.

Numba's cache watches only the file that holds a kernel, so a kernel's helpers lie in that file too.
"""

from collections.abc import Callable
from functools import cache
from typing import Any


def cached_kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compiled once, for all later processes."""
    import numba

    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # there is no folder that the cache may be written to
        return numba.njit(**options)(function)


@cache
def compiled(function: Callable[..., None], *helpers: Callable[..., Any], reorders: bool = True) -> Callable[..., None]:
    """The `helpers` are all the functions that it calls. They allocate nothing, so they count no references.

    If it `reorders` its sums, they can use vector instructions. Infinities and NaN keep their meaning.
    """
    from numba.extending import register_jitable

    options = {"error_model": "numpy", "fastmath": {"reassoc", "contract"} if reorders else False}
    for helper in helpers:
        register_jitable(_nrt=False, forceinline=reorders, **options)(helper)
    return cached_kernel(function, nogil=True, **options)
