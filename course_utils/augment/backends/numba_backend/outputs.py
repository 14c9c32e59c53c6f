"""Memory for results. Page faults on a fresh batch can cost more than all the kernels."""

import math
import weakref
from collections import deque

import numpy as np

# In bytes. The C library reuses smaller blocks by itself, and returns larger ones to the system.
LARGE = 2**25
_MAX_KEPT_BYTES = 2**28
_spare: deque[np.ndarray] = deque(maxlen=1)


def allocate(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Return an uninitialised array. A large one reuses the memory of the last one dropped, if it fits."""
    size = math.prod(shape) * dtype.itemsize
    if size < LARGE or size > _MAX_KEPT_BYTES:
        return np.empty(shape, dtype)  # NumPy asks the system for huge pages, and torch does not
    block = _take_spare(size)
    if block is None:
        block = np.empty(size, np.uint8)
    # Because of the memoryview, every view keeps `owner` alive, and not just the block. So the block is
    # reused only when the last view has gone.
    owner = np.frombuffer(block.data, dtype, size // dtype.itemsize)
    finalizer = weakref.finalize(owner, _spare.append, block)
    finalizer.atexit = False
    return owner.reshape(shape)


def _take_spare(size: int) -> np.ndarray | None:
    """Return the spare block if it holds `size` bytes without much waste. Otherwise it is freed."""
    try:
        block = _spare.pop()
    except IndexError:
        return None
    return block if size <= len(block) <= 1.25 * size else None
