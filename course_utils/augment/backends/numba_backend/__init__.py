"""The CPU backend: compiled kernels, run on a few images at a time so that they stay in the cache.

Each pixel of the batch is read from main memory once and written once, however many steps there are.
"""

from collections.abc import Sequence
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

_CHUNK_VALUES = 2**17  # what one stage writes before the next one reads it
_THREAD_VALUES = 2**20  # less work than this does not pay for a thread


def run(planes: Tensor, steps: Sequence[Step]) -> Tensor:
    remaining = list(steps)
    while remaining:
        stages, spec, used = lower(remaining, TensorSpec(planes.dtype, *planes.shape))
        if used:
            planes = _execute(planes, stages, spec) if stages else planes
        elif isinstance(remaining[0], Branch):
            planes = torch_backend.branch(planes, remaining[0], run)
        else:  # such as arithmetic in float64 or half precision
            planes = torch_backend.run(planes, remaining[:1])
        del remaining[: max(used, 1)]
    return planes.contiguous()


def _execute(planes: Tensor, stages: list[Stage], spec: TensorSpec) -> Tensor:
    source = planes.view(storage_dtype(planes.dtype)).numpy()
    if stages[0].in_place or not source.flags.c_contiguous:
        stages = [Stage(copy_planes, TensorSpec(planes.dtype, *planes.shape), ()), *stages]
    result = allocate(spec.shape(spec.count), array_dtype(spec))
    largest = max(stage.spec.values for stage in stages)
    chunk = min(spec.count, max(1, _CHUNK_VALUES // largest))
    starts = range(0, spec.count, chunk)
    last = max(position for position, stage in enumerate(stages) if not stage.in_place)
    if stages[last].kernel is write and last == len(stages) - 1 and result.nbytes >= LARGE:
        stages[last] = replace(stages[last], arguments=(*stages[last].arguments[:-1], True))
    # The first stage leaves the caller's memory and the last one fills the result, so those always run.
    idle = [
        set()
        if stage.busy is None or p in (0, last)
        else set(np.compress(~np.logical_or.reduceat(stage.busy, starts), starts).tolist())
        for p, stage in enumerate(stages)
    ]

    def work(share: range) -> None:
        buffers = {
            p: np.empty(stage.spec.shape(chunk), array_dtype(stage.spec))
            for p, stage in enumerate(stages[:last])
            if not stage.in_place
        }
        for first in share:
            current = source[first : first + chunk]
            for position, stage in enumerate(stages):
                if first in idle[position]:
                    continue
                if stage.in_place:
                    stage.kernel(current, first, *stage.arguments)
                else:
                    target = (result[first:] if position == last else buffers[position])[: len(current)]
                    stage.kernel(current, target, first, *stage.arguments)
                    current = target

    threads = min(torch.get_num_threads(), len(starts), largest * spec.count // _THREAD_VALUES)
    if threads <= 1:
        work(starts)
    else:  # The threads live for one call. A lasting pool, like OpenMP's, would be dead in a forked worker.
        mine, *others = (
            starts[k * len(starts) // threads : (k + 1) * len(starts) // threads] for k in range(threads)
        )
        with ThreadPoolExecutor(len(others)) as pool:
            helpers = pool.map(work, others)
            work(mine)
            list(helpers)
    return torch.from_numpy(result).view(spec.dtype)
