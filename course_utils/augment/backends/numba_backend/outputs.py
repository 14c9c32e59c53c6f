"""Memory for results. Page faults on a fresh batch can cost more than all the kernels."""

import math
import weakref
from collections import deque
from contextlib import suppress

import numpy as np

_MIN_BYTES = 2**22  # the C library reuses smaller blocks by itself
_MAX_KEPT_BYTES = 2**28
_spare: deque[np.ndarray] = deque()


def allocate(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Return an uninitialised array. A large one reuses the memory of one that was dropped, if that fits."""
    size = math.prod(shape) * dtype.itemsize
    if size < _MIN_BYTES or size > _MAX_KEPT_BYTES:
        return np.empty(shape, dtype)  # NumPy asks the system for huge pages, and torch does not
    # Because of the memoryview, every view keeps `owner` alive, and not just the block. So the block is
    # reused only when the last view has gone.
    block = _take_block(size)
    owner = np.frombuffer(block.data, dtype, size // dtype.itemsize)
    weakref.finalize(owner, _keep, block).atexit = False
    return owner.reshape(shape)


def _keep(block: np.ndarray) -> None:
    if sum(map(len, [block, *_spare])) <= _MAX_KEPT_BYTES:
        _spare.append(block)


def _take_block(size: int) -> np.ndarray:
    """Return a spare block that holds `size` bytes without much waste. If there is none, all are freed."""
    passed = []
    with suppress(IndexError):
        while not size <= len(block := _spare.pop()) <= 1.25 * size:
            passed.append(block)
        _spare.extend(passed)
        return block
    return np.empty(size, np.uint8)
