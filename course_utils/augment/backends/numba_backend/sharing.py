"""Shared memory for the batches that a worker sends. New pages cost the system as much as the kernels do.

On Linux a block is used again once nobody holds the batch in it. The system tells when that is: each batch
gets the block as a newly opened file with a lock on it, and the lock goes only when the last process has
closed and unmapped that file.
"""

import math
import mmap
import os
import sys

import numpy as np
import torch
from torch import Tensor

_MIN_BYTES = 2**20  # a smaller batch gains nothing
_MAX_KEPT_BYTES = 2**30
_MAX_KEPT_BLOCKS = 64


class _Block:
    def __init__(self, size: int) -> None:
        self.file = open(os.memfd_create("batch"), "r+b", buffering=0)  # noqa: SIM115
        self.file.truncate(size)
        self.memory = mmap.mmap(self.file.fileno(), size, mmap.MAP_SHARED | mmap.MAP_POPULATE)

    def __del__(self) -> None:
        self.file.close()

    def is_free(self) -> bool:
        import fcntl

        try:
            fcntl.flock(self.file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        fcntl.flock(self.file, fcntl.LOCK_UN)
        return True

    def lend(self) -> torch.UntypedStorage:
        import fcntl

        with open(f"/proc/self/fd/{self.file.fileno()}", "r+b", buffering=0) as loan:
            fcntl.flock(loan, fcntl.LOCK_SH)
            return torch.UntypedStorage._new_shared_fd_cpu(loan.fileno(), len(self.memory))  # type: ignore[attr-defined]


_blocks: list[_Block] = []


def allocate_shared(shape: tuple[int, ...], dtype: np.dtype) -> tuple[Tensor, np.ndarray]:
    """Return an uninitialised tensor that a worker can send with no copy, and an array to fill it by."""
    size = math.prod(shape) * dtype.itemsize
    empty = torch.from_numpy(np.empty(0, dtype)).new_empty(0)
    if size >= _MIN_BYTES and _can_lend():
        block = _free_block(size)
        return empty.set_(block.lend()).view(shape), np.frombuffer(block.memory, dtype).reshape(shape)
    # This private call is the one behind torch's own collate. `share_memory_` would copy a whole batch.
    tensor = empty.set_(torch.UntypedStorage._new_shared(size)).view(shape)
    return tensor, tensor.numpy()


def _can_lend() -> bool:
    has_files = sys.platform == "linux" and hasattr(os, "memfd_create") and os.path.isdir("/proc/self/fd")
    return has_files and torch.multiprocessing.get_sharing_strategy() == "file_descriptor"


def _free_block(size: int) -> _Block:
    """Return a kept block of this size. If none is free, those of other sizes make room for a new one."""
    for block in _blocks:
        if len(block.memory) == size and block.is_free():
            return block
    _blocks[:] = [block for block in _blocks if not block.is_free()]
    new = _Block(size)
    if (
        len(_blocks) < _MAX_KEPT_BLOCKS
        and size + sum(len(each.memory) for each in _blocks) <= _MAX_KEPT_BYTES
    ):
        _blocks.append(new)
    return new
