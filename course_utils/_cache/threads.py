"""Deciding whether several threads may read a dataset at once.

Threads need no pickling and no `__main__` guard, and decoders release the GIL. But two threads that share an
open file or a buffer get each other's samples. So any sign of shared state means one thread.
"""

import itertools
import statistics
import sys
import time
import zlib
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch

from .._core.system import usable_cores
from ..targets import unwrap
from .source import Source
from .state import walk

MAX_THREADS = 16
# About this much of each read is Python, which runs in one thread at a time. So quick reads need few threads.
PYTHON_SECONDS = 0.0004
_HANDLE_METHODS = ("seek", "read", "close", "cursor")
_MAX_VALUES = 2**16  # of one array
_MAX_SWITCHES = 2000  # in one read


def count_threads(source: Source) -> int:
    """Return the number of threads for a build. The source's probes must have been read already."""
    cores = min(usable_cores(), MAX_THREADS)
    if cores == 1 or source.length <= len(source.probes):
        return 1
    nodes = list(walk(source.dataset))
    if any(map(_is_handle, nodes)):
        return 1
    before = list(map(_fingerprint, nodes))
    random_state = source.random_state()
    seconds = []
    for index in source.probes[:-1:4]:
        start = time.perf_counter()
        source.record(index)
        seconds.append(time.perf_counter() - start)
    changed = list(map(_fingerprint, walk(source.dataset))) != before or source.random_state() != random_state
    threads = min(cores, int(statistics.median(seconds) / PYTHON_SECONDS))
    if changed or threads < 2:
        return 1
    return threads if _survives_switching(source) else 1


def _survives_switching(source: Source) -> bool:
    """Read a few samples in threads that take turns at every call, which brings out a race at once.

    This finds state that the dataset does not hold, such as a global generator that it seeds and puts back.
    """

    def read(index: int) -> None:
        calls = itertools.count()
        sys.setprofile(lambda *_: time.sleep(1e-6) if next(calls) < _MAX_SWITCHES else sys.setprofile(None))
        try:
            source.record(index)
        finally:
            sys.setprofile(None)

    with ThreadPoolExecutor(4) as pool:
        reads = [pool.submit(read, index) for index in source.probes[::2]]
    return not any(read.exception() for read in reads)


def _is_handle(node: Any) -> bool:
    """Tell whether this is something like an open file, an archive, a video or a connection."""
    is_dataset = isinstance(node, torch.utils.data.Dataset)  # whatever it has open is a node of its own
    return not is_dataset and any(hasattr(type(node), name) for name in _HANDLE_METHODS)


def _fingerprint(node: Any) -> Any:
    """Return something that changes when the node itself does."""
    if (
        isinstance(node, torch.Tensor)
        and node.layout == torch.strided
        and node.is_cpu
        and node.is_contiguous()
    ):
        return _fingerprint(unwrap(node).detach().view(-1)[:_MAX_VALUES].to(torch.cdouble).numpy())
    if isinstance(node, np.ndarray):
        return zlib.crc32(node.flat[:_MAX_VALUES].tobytes())
    if isinstance(node, bytearray):
        return zlib.crc32(node)
    if isinstance(node, dict | list | set | deque):
        return len(node)
    return id(node)
