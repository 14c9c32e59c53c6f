"""How kernels are compiled.

numba's cache notices a change in a kernel's own file only. After editing one that kernels import from,
delete __pycache__.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import overload

f32: Any = np.float32
intp: Any = np.intp  # A literal number has a type of its own, for which a helper would be compiled again.
index: Any = np.uintp  # unsigned, so that numba does not test for a negative index


def kernel(function: Callable[..., Any], signature: Any = None) -> Callable[..., Any]:
    """Compile a function that Python calls, on first use and for each dtype, and cache it on disk."""
    uses_disk = True

    @cache
    def compiled(cached: bool) -> Callable[..., Any]:
        return numba.njit(signature, nogil=True, error_model="numpy", cache=cached)(function)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        nonlocal uses_disk
        if uses_disk:
            try:
                return compiled(True)(*arguments)
            except Exception:  # a damaged cache can raise any error, and the kernel's own comes again
                uses_disk = False
            with suppress(OSError, RuntimeError):  # a full disk, or no writable folder
                numba.njit(cache=True)(function).recompile()  # empties the cache for the next process to fill
        return compiled(False)(*arguments)

    return call


def helper(function: Callable[..., Any], inline: bool = False) -> Callable[..., Any]:
    """Compile a function that only kernels call. It is cached as part of them."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": inline}
    return numba.njit(error_model="numpy", **options)(function)


def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a helper for inner loops. Pass it no arrays, since each call would count their references."""
    return helper(function, inline=True)


def holds_integers(array: np.ndarray) -> bool:
    """Whether the array holds integers. In a kernel this is a constant, so testing it costs nothing."""
    return array.dtype.kind != "f"


@overload(holds_integers, strict=False)
def _compile_holds_integers(array: Any) -> Callable[[Any], bool]:
    is_integer = isinstance(array.dtype, types.Integer)
    return lambda array: is_integer
