"""Deciding whether several threads may read a dataset at once.

Threads need no pickling and no `__main__` guard, and decoders release the GIL. But two threads that share an
open file or a buffer get each other's samples. So any sign of shared state means one thread.
"""

import statistics
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import CodeType, FrameType
from typing import Any

import torch

from .._core.introspection import is_library_file
from .._core.state import roots, walk
from .._core.system import usable_cores
from .source import Source

MAX_THREADS = 16
# About this much of each read is Python, which runs in one thread at a time. So quick reads need few threads.
PYTHON_SECONDS = 0.0004
_HANDLE_METHODS = ("seek", "read", "close", "cursor")
_MAX_VISITS = 8  # to one place in the code, so that a long loop does not take for ever


def count_threads(source: Source) -> int:
    """Return the number of threads for a build. The source's probes must have been read already."""
    cores = min(usable_cores(), MAX_THREADS)
    if cores == 1 or source.length <= len(source.probes):
        return 1
    if any(_is_handle(node.value) for node in walk(roots(dataset=source.dataset))):
        return 1
    state = source.state()
    random_state = source.random_state()
    seconds = []
    for index in source.probes[:-1:4]:
        start = time.perf_counter()
        source.record(index)
        seconds.append(time.perf_counter() - start)
    threads = min(cores, int(statistics.median(seconds) / PYTHON_SECONDS))
    if threads < 2 or source.state() != state or source.random_state() != random_state:
        return 1
    patience = 0.5 + 2 * max(seconds)
    pairs = [(source.probes[1], source.probes[-2]), (source.probes[-3], source.probes[2])]
    return threads if all(_survives_lockstep(source, pair, patience) for pair in pairs) else 1


def _survives_lockstep(source: Source, pair: tuple[int, int], patience: float) -> bool:
    """Read two samples in threads that wait for each other at every line and call of the dataset's code.

    Both then seek before either reads, so a race shows at once. This finds state that the dataset does not
    hold, such as a global generator that it seeds and puts back.
    """
    barrier = threading.Barrier(2, timeout=patience)

    def read(index: int) -> None:
        visits: Counter[tuple[CodeType, int]] = Counter()
        dataset_files = set()

        def keep_step(frame: FrameType, event: str, argument: Any) -> Any:
            code = frame.f_code
            if code.co_name == "__getitem__":
                dataset_files.add(code.co_filename)
            if code.co_filename not in dataset_files and is_library_file(code.co_filename):
                return None
            visits[code, frame.f_lasti] += 1
            if visits[code, frame.f_lasti] <= _MAX_VISITS:
                with suppress(threading.BrokenBarrierError):  # the other has finished, or waits for a lock
                    barrier.wait()
            return keep_step

        sys.settrace(keep_step)
        sys.setprofile(keep_step)
        try:
            source.record(index)
        finally:
            sys.setprofile(None)
            sys.settrace(None)
            barrier.abort()

    with ThreadPoolExecutor(2) as pool:
        reads = [pool.submit(read, index) for index in pair]
    return not any(read.exception() for read in reads)


def _is_handle(node: Any) -> bool:
    """Tell whether this is something like an open file, an archive, a video or a connection."""
    is_dataset = isinstance(node, torch.utils.data.Dataset)  # whatever it has open is a node of its own
    return not is_dataset and any(hasattr(type(node), name) for name in _HANDLE_METHODS)
