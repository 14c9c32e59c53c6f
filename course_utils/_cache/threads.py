"""Deciding whether several threads may read a dataset at once.

Threads need no pickling and no `__main__` guard, and decoders release the GIL. But two threads that share an
open file or a buffer get each other's samples. So any sign of shared state means one thread.
"""

import itertools
import logging
import os
import sys
import time
import types
import zlib
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch

from .._core.introspection import members
from .._core.system import usable_cores
from ..targets import unwrap
from .source import Source

MAX_THREADS = 16
MIN_SECONDS = 0.0005  # a quicker read is mostly Python, which threads only slow down
_HANDLE_METHODS = ("seek", "read", "close", "cursor")
_SCALARS = (str, bytes, int, float, type(None), np.generic)
_NOT_ENTERED = (*_SCALARS, np.ndarray, torch.Tensor, os.PathLike, types.ModuleType, logging.Logger)
_MAX_NODES = 20_000
_MAX_ITEMS = 64  # of one collection
_MAX_VALUES = 2**16  # of one array
_TRIAL_SAMPLES = 8
_MAX_SWITCHES = 2000  # in one read


def count_threads(source: Source) -> int:
    """Return the number of threads for a build. The source's probes must have been read already."""
    cores = min(usable_cores(), MAX_THREADS)
    if cores == 1 or source.length <= len(source.probes):
        return 1
    nodes = list(_walk(source.dataset))
    if any(map(_is_handle, nodes)):
        return 1
    before = list(map(_fingerprint, nodes))
    random_state = source.random_state()
    seconds = []
    for index in source.probes[:_TRIAL_SAMPLES]:
        start = time.perf_counter()
        source.record(index)
        seconds.append(time.perf_counter() - start)
    changed = (
        list(map(_fingerprint, _walk(source.dataset))) != before or source.random_state() != random_state
    )
    if changed or sorted(seconds)[len(seconds) // 2] < MIN_SECONDS:
        return 1
    return cores if _survives_switching(source) else 1


def _survives_switching(source: Source) -> bool:
    """Read a few samples in threads that take turns at every call, which brings out a race at once.

    This finds state that the dataset does not hold, such as a global generator that it seeds and puts back.
    """

    def read(index: int) -> None:
        calls = itertools.count()
        sys.setprofile(lambda *_: time.sleep(1e-6) if next(calls) < _MAX_SWITCHES else sys.setprofile(None))
        try:
            source.digest(index)
        finally:
            sys.setprofile(None)

    with ThreadPoolExecutor(4) as pool:
        reads = [pool.submit(read, index) for index in source.probes[-_TRIAL_SAMPLES:]]
    return not any(read.exception() for read in reads)


def _walk(root: Any) -> Iterator[Any]:
    """Yield what an object holds and what its code names, with only the start of a long collection."""
    queue = deque([root])
    seen: dict[int, Any] = {}  # it holds the objects too, so that their ids are not reused
    while queue and len(seen) < _MAX_NODES:
        node = queue.popleft()
        if id(node) in seen and not isinstance(node, _SCALARS):
            continue
        seen[id(node)] = node
        yield node
        if isinstance(node, _NOT_ENTERED):
            continue
        queue.extend(value for _, value in members(node))
        if isinstance(node, dict | list | tuple | deque):
            queue.extend(itertools.islice(node.values() if isinstance(node, dict) else node, _MAX_ITEMS))
        elif isinstance(node, types.MethodType):
            queue.append(node.__func__)
        elif isinstance(node, types.FunctionType) and not _is_from_library(node):
            queue.extend(node.__globals__.get(name) for name in node.__code__.co_names)


def _is_from_library(function: types.FunctionType) -> bool:
    package = function.__globals__.get("__name__", "").partition(".")[0]
    return (
        package in (*sys.stdlib_module_names, "course_utils") or "-packages" in function.__code__.co_filename
    )


def _is_handle(node: Any) -> bool:
    """Tell whether this is something like an open file, an archive, a video or a connection."""
    is_dataset = isinstance(node, torch.utils.data.Dataset)  # whatever it has open is a node of its own
    return not is_dataset and any(hasattr(type(node), name) for name in _HANDLE_METHODS)


def _fingerprint(node: Any) -> Any:
    """Return something that changes when the node itself does."""
    if isinstance(node, torch.Tensor) and node.layout == torch.strided and node.is_contiguous():
        return _fingerprint(unwrap(node).detach().view(-1)[:_MAX_VALUES].to("cpu", torch.cdouble).numpy())
    if isinstance(node, np.ndarray):
        return zlib.crc32(node.flat[:_MAX_VALUES].tobytes())
    if isinstance(node, bytearray):
        return zlib.crc32(node)
    if isinstance(node, dict | list | set | deque):
        return len(node)
    return id(node)
