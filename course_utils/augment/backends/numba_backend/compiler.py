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
from numba.extending import intrinsic, overload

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


def strided_kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Compile a kernel whose `source` may have any strides.

    Left to itself, numba would compile it again for each kind of layout, and for read-only arrays.
    """
    dispatchers: dict[np.dtype, Any] = {}

    @wraps(function)
    def call(source: np.ndarray, *others: Any) -> None:
        if source.dtype not in dispatchers:
            any_layout = numba.typeof(source).copy(layout="A", readonly=True)
            dispatchers[source.dtype] = kernel(function, (any_layout, *map(numba.typeof, others)))
        dispatchers[source.dtype](source, *others)

    return call


# A helper is a function that only kernels call. It is cached as part of them.
_HELPER = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
helper = numba.njit(**_HELPER)
inline = numba.njit(forceinline=True, **_HELPER)
"""Compiles a helper for inner loops. Pass it no arrays, since each call would count their references."""


def by_dtype(on_bytes: Callable[..., Any], on_others: Callable[..., Any]) -> Callable[..., Any]:
    """Return a helper that is one of two functions, as the dtype of its first argument decides."""

    def either(*arguments: Any) -> Any:
        raise NotImplementedError("Only a kernel can call this.")

    @overload(either, strict=False, jit_options=_HELPER)
    def choose(*kinds: Any) -> Callable[..., Any]:
        return on_bytes if getattr(kinds[0], "dtype", kinds[0]) == types.uint8 else on_others

    return either


@intrinsic
def holds_bytes(typing: Any, array: Any) -> Any:
    """Whether the array is uint8. This is a constant, so testing it costs nothing."""
    return types.boolean(array), lambda context, *_: context.get_constant(
        types.boolean, array.dtype == types.uint8
    )
