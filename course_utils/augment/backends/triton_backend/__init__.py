"""The CUDA backend. A program of a kernel makes one tile of one sample, with that sample's parameters.

Which kernels are launched depends on the pipeline alone: not on the batch size, and not on the draws.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial

import torch
from torch import Tensor

from ... import steps as reference
from ...steps import Step
from ..checked import TensorSpec
from ..staging import StagingBuffer
from .launching import LaunchContext, run_stages
from .lowering import lower, spec_after, supported


def prepare(planes: Tensor, steps: Sequence[Step], staging: StagingBuffer) -> Callable[[], Tensor]:
    """Stage the parameters, and return a function that runs the steps. torch runs those with no kernel."""
    segments: list[Callable[[Tensor], Tensor]] = []
    context = LaunchContext(staging, planes.device, TensorSpec(planes.dtype, *planes.shape), planes.stride())
    while steps:
        count = supported(steps, context.spec)
        own = steps[: max(count, 1)]
        steps = steps[len(own) :]
        if count:
            segments.append(partial(run_stages, stages=lower(own, context)))
        else:  # such as arithmetic in float64
            segments.append(partial(reference.run, steps=own))
        context = context.after(spec_after(own, context.spec))

    def run() -> Tensor:
        result = planes
        with torch.cuda.device(planes.device) if planes.is_cuda else nullcontext():
            for segment in segments:
                result = segment(result)
        return result

    return run
