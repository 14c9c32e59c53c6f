"""The CPU backend: compiled kernels, run on a few images at a time so that they stay in the cache.

Each pixel of the batch is read from main memory once and written once, however many steps there are.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ...steps import Branch, Step
from .. import torch_backend
from ..checked import TensorSpec
from .lowering import Stage, array_dtype, lower, storage_dtype
from .outputs import LARGE, allocate
from .pixels import copy_planes, write

_CHUNK_VALUES = 2**17  # how many values one stage writes before the next one reads them
_MIN_THREAD_VALUES = 2**20  # a thread with fewer values than this costs more than it saves


def run(planes: Tensor, steps: Sequence[Step]) -> Tensor:
    """Run the steps in kernels, and hand each step that has no kernel to the torch backend."""
    remaining = list(steps)
    while remaining:
        stages, spec, used = lower(remaining, TensorSpec(planes.dtype, *planes.shape))
        if stages:
            planes = _execute(planes, stages, spec)
        if used:
            del remaining[:used]
            continue
        step = remaining.pop(0)
        if isinstance(step, Branch):
            planes = torch_backend.branch(planes, step, run)
        else:  # such as arithmetic in float64 or half precision
            planes = torch_backend.run(planes, [step])
    return planes.contiguous()


def _execute(planes: Tensor, stages: list[Stage], spec: TensorSpec) -> Tensor:
    """Take the batch through all the stages, one chunk of samples at a time. The result has `spec`."""
    source = planes.view(storage_dtype(planes.dtype)).numpy()
    if stages[0].in_place or not source.flags.c_contiguous:
        stages = [Stage(copy_planes, TensorSpec(planes.dtype, *planes.shape), ()), *stages]
    result = allocate(spec.shape(spec.count), array_dtype(spec))
    largest = max(stage.spec.values for stage in stages)
    chunk = min(spec.count, max(1, _CHUNK_VALUES // largest))
    starts = range(0, spec.count, chunk)
    # The last stage that has a target writes into the result, and any later ones work there in place.
    last = max(position for position, stage in enumerate(stages) if not stage.in_place)
    if stages[-1].kernel is write and result.nbytes >= LARGE:
        *others, _ = stages[-1].arguments
        stages[-1] = replace(stages[-1], arguments=(*others, True))  # sets `nontemporal`
    # The first stage copies out of the caller's memory and `last` fills the result, so those always run.
    skipped = [
        set() if position in (0, last) else _unchanged_chunks(stage, starts)
        for position, stage in enumerate(stages)
    ]

    def run_chunks(own_starts: range) -> None:
        buffers = {
            position: np.empty(stage.spec.shape(chunk), array_dtype(stage.spec))
            for position, stage in enumerate(stages[:last])
            if not stage.in_place
        }
        for first in own_starts:
            current = source[first : first + chunk]
            for position, stage in enumerate(stages):
                if first in skipped[position]:
                    continue
                if stage.in_place:
                    stage.kernel(current, first, *stage.arguments)
                else:
                    memory = result[first:] if position == last else buffers[position]
                    target = memory[: len(current)]
                    stage.kernel(current, target, first, *stage.arguments)
                    current = target

    threads = min(torch.get_num_threads(), len(starts), largest * spec.count // _MIN_THREAD_VALUES)
    if threads <= 1:
        run_chunks(starts)
    else:
        _run_in_threads(run_chunks, starts, threads)
    return torch.from_numpy(result).view(spec.dtype)


def _unchanged_chunks(stage: Stage, starts: range) -> set[int]:
    """Return the starts of the chunks in which the stage changes no sample."""
    if stage.changes is None:
        return set()
    chunk_changes = np.logical_or.reduceat(stage.changes, starts)
    return set(np.compress(~chunk_changes, starts).tolist())


def _run_in_threads(run_chunks: Callable[[range], None], starts: range, threads: int) -> None:
    """Share the chunks evenly among `threads` threads, of which the calling thread is one."""
    count = len(starts)
    shares = [starts[k * count // threads : (k + 1) * count // threads] for k in range(threads)]
    # The threads live for one call. A lasting pool, like OpenMP's, would be dead in a forked worker.
    with ThreadPoolExecutor(threads - 1) as pool:
        others = pool.map(run_chunks, shares[1:])
        run_chunks(shares[0])
        list(others)  # waits for them, and raises their errors
