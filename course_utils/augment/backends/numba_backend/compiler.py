"""How kernels are compiled.

numba's cache notices a change in a kernel's own file only. After editing one that kernels import from,
delete __pycache__.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import overload

f32: Any = np.float32
index: Any = np.uintp  # an unsigned index needs no test for wrapping round


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiled on first use, for the dtype it is called with, and cached on disk."""
    try:
        return numba.njit(nogil=True, error_model="numpy", cache=True)(function)
    except RuntimeError:  # nowhere to write a cache
        return numba.njit(nogil=True, error_model="numpy")(function)


def helper(function: Callable[..., Any], inline: bool = False) -> Callable[..., Any]:
    """Called by kernels only, and cached as part of them."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": inline}
    return numba.njit(error_model="numpy", **options)(function)


def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """A helper for inner loops. Pass it no arrays, whose references would be counted at each call."""
    return helper(function, inline=True)


def holds_integers(array: np.ndarray) -> bool:
    """Whether the array holds integers. In a kernel this is a constant, so testing it costs nothing."""
    return array.dtype.kind != "f"


@overload(holds_integers, strict=False)
def _is_whole(array: Any) -> Callable[[Any], bool]:
    is_integer = isinstance(array.dtype, types.Integer)
    return lambda array: is_integer
