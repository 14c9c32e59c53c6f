"""The CUDA backend. A program of a kernel makes one tile of one sample, with that sample's parameters.

Which kernels are launched depends on the pipeline alone: not on the batch size, and not on the draws.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial

import torch
from torch import Tensor

from ..._parcel import Parcel
from ..._steps import Step
from .. import torch_backend
from ..checked import Form
from .launching import Lane, run_stages
from .lowering import form_after, lower, supported


def prepare(planes: Tensor, steps: Sequence[Step], parcel: Parcel) -> Callable[[], Tensor]:
    segments: list[Callable[[Tensor], Tensor]] = []
    lane = Lane(parcel, planes.device, Form(planes.dtype, *planes.shape), planes.stride())
    while steps:
        count = supported(steps, lane.form)
        own, steps = steps[: max(count, 1)], steps[max(count, 1) :]
        if count:
            segments.append(partial(run_stages, stages=lower(own, lane)))
        else:  # such as arithmetic in float64
            segments.append(partial(torch_backend.run, steps=own))
        lane = lane.after(form_after(own, lane.form))

    def run() -> Tensor:
        result = planes
        with torch.cuda.device(planes.device) if planes.is_cuda else nullcontext():
            for segment in segments:
                result = segment(result)
        return result

    return run
