"""Memory for results. Page faults on a fresh batch can cost more than all the kernels."""

import weakref
from collections import deque

import numpy as np

LARGE = 2**25  # bytes. The C library reuses smaller blocks by itself, and returns larger ones to the system.
_MAX_KEPT_BYTES = 2**28
_spare: deque[np.ndarray] = deque(maxlen=1)


def allocate(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An uninitialised array. A large one takes over the memory of the last that was dropped, if it fits."""
    size = int(np.prod(shape)) * dtype.itemsize
    if not LARGE <= size <= _MAX_KEPT_BYTES:
        return np.empty(shape, dtype)  # NumPy asks the system for huge pages, and torch does not
    block = _take_spare(size)
    if block is None:
        block = np.empty(size, np.uint8)
    # Through a memoryview, so that every view of `owner` refers to it and not straight to the block.
    owner = np.frombuffer(block.data, dtype, size // dtype.itemsize)
    weakref.finalize(owner, _spare.append, block).atexit = False
    return owner.reshape(shape)


def _take_spare(size: int) -> np.ndarray | None:
    try:
        block = _spare.pop()
    except IndexError:
        return None
    return block if size <= len(block) <= 1.25 * size else None
