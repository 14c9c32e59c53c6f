"""The CUDA backend. A program of a kernel makes one tile of one sample, with that sample's parameters.

A plan is made once for the form of the steps and of the batch. A call writes its draws into one block, and
launches what the plan lists. Neither the batch size nor the draws change which kernels those are.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torch import Tensor

from ...steps import Step
from ..staging import StagingBuffer
from .planning import form_of, make_plan
from .plans import Plan, fill_block, launch

MAX_PLANS = 256
_plans: dict[Any, Plan] = {}


def prepare(planes: Tensor, steps: Sequence[Step], staging: StagingBuffer) -> Callable[[], Tensor]:
    """Stage the parameters, and return a function that runs the steps. torch runs those with no kernel."""
    device = planes.device
    signature = device, planes.dtype, planes.shape, planes.stride(), form_of(steps)
    plan = _plans.get(signature)
    if plan is None:
        if len(_plans) >= MAX_PLANS:
            _plans.clear()
        plan = _plans[signature] = make_plan(planes, steps)
    return partial(launch, plan, planes, steps, staging.add(fill_block(plan, steps), device))
