"""Taking a batch through its stages, one chunk of samples at a time."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import get_worker_info

from ..checked import TensorSpec
from .lowering import Stage, array_dtype, copying, storage_dtype
from .outputs import allocate
from .pixels import write
from .sharing import allocate_shared

LARGE = 2**25  # bytes of a result that would only push everything else out of the cache
_CHUNK_VALUES = 2**17  # how many values one stage writes before the next one reads them
_MIN_THREAD_VALUES = 2**20  # a thread with fewer values than this costs more than it saves
# A batch (B, C, H, W), or its samples. A file is decoded at its turn, so that its pixels stay in the cache.
Row = np.ndarray | Callable[[], np.ndarray]
Source = np.ndarray | list[Row]


def as_array(planes: Tensor) -> np.ndarray:
    """Return the tensor as kernels see it."""
    dtype = storage_dtype(planes.dtype)
    return (planes if planes.dtype == dtype else planes.view(dtype)).numpy()


def execute(source: Source, spec: TensorSpec, stages: list[Stage], is_final: bool = False) -> Tensor:
    """Return what the stages make of a source that has `spec`.

    `is_final` says that a DataLoader's worker, if this is one, will send the result as it is.
    """
    if not stages or not _can_read(stages[0], source):
        stages = [copying(spec), *stages]
    out = stages[-1].spec
    if is_final and get_worker_info() is not None:
        tensor, result = allocate_shared(out.shape(out.count), array_dtype(out.dtype))
    else:
        result = allocate(out.shape(out.count), array_dtype(out.dtype))
        tensor = torch.from_numpy(result)
    if stages[-1].kernel is write and result.nbytes >= LARGE:
        stages[-1].arguments = (*stages[-1].arguments[:-1], True)  # sets `nontemporal`

    run_chunks = partial(_run_chunks, source, stages, result)
    if spec.count == 1:
        run_chunks(range(1))
    else:
        largest = max(stage.spec.values for stage in stages)
        if isinstance(source, list) and any(map(callable, source)):
            largest = _MIN_THREAD_VALUES  # decoding one file is work enough for a thread
        starts = range(0, spec.count, max(1, _CHUNK_VALUES // largest))
        threads = min(torch.get_num_threads(), len(starts), largest * spec.count // _MIN_THREAD_VALUES)
        _run_in_threads(run_chunks, starts, threads)
    return tensor if tensor.dtype == out.dtype else tensor.view(out.dtype)


def _can_read(stage: Stage, source: Source) -> bool:
    """Tell whether the stage can be given the caller's own memory."""
    if stage.any_layout:
        return True
    arrays = source if isinstance(source, list) else [source]
    return not stage.in_place and all(isinstance(x, np.ndarray) and x.flags.c_contiguous for x in arrays)


def _run_chunks(source: Source, stages: list[Stage], result: np.ndarray, starts: range) -> None:
    """Fill the chunks of `result` that begin at `starts`."""
    # The last stage that has a target writes into the result, and any later ones work there in place.
    last = [stage for stage in stages if not stage.in_place][-1]
    for first in starts:
        chunk = slice(first, first + starts.step)
        current = source[chunk]
        for stage in stages:
            # The first stage copies out of the caller's memory, and `last` fills the result.
            if stage.changes and not any(stage.changes[chunk]) and stage not in (stages[0], last):
                continue
            if stage.in_place:
                stage.kernel(current, first, *stage.arguments)
                continue
            shape = stage.spec.shape(len(current))
            target = result[chunk] if stage is last else np.empty(shape, array_dtype(stage.spec.dtype))
            if isinstance(current, list):
                for k, row in enumerate(current):
                    sample = row() if callable(row) else row
                    stage.kernel(sample[None], target[k : k + 1], first + k, *stage.arguments)
                    del sample  # so that the next file is decoded into the same memory
            else:
                stage.kernel(current, target, first, *stage.arguments)
            current = target


def _run_in_threads(run_chunks: Callable[[range], None], starts: range, threads: int) -> None:
    """Share the chunks evenly among `threads` threads, of which the calling thread is one."""
    if threads <= 1:
        run_chunks(starts)
        return
    count = len(starts)
    shares = [starts[k * count // threads : (k + 1) * count // threads] for k in range(threads)]
    # The threads live for one call. A lasting pool, like OpenMP's, would be dead in a forked worker.
    with ThreadPoolExecutor(threads - 1) as pool:
        others = pool.map(run_chunks, shares[1:])
        run_chunks(shares[0])
        list(others)  # waits for them, and raises their errors
