"""A plan is plain data: where each parameter lies in the block, and which kernels to launch on what."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ... import steps as reference
from ...steps import Step
from ..checked import TensorSpec, as_integers
from ..staging import PendingTensor

ARITHMETIC = (torch.uint8, torch.float16, torch.bfloat16, torch.float32)
# The position of a step in a list, and then for each level of nesting an option and a position in that.
Place = tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Table:
    """An array in the block, at `offset` words of 8 bytes. It holds what `read` finds in some steps."""

    offset: int
    shape: tuple[int, ...]
    dtype: type
    read: Callable[..., Any]
    places: tuple[Place, ...]


@dataclass(slots=True)
class Launch:
    """One kernel or, if that is None, the torch code of the step at `place`."""

    kernel: Any
    tensors: tuple[int | None, ...]
    """The numbers of its tensors, of which 0 is the input."""
    programs: int = 0
    frame: int = 0
    constants: dict[str, Any] = field(default_factory=dict)
    place: Place = ()
    finished: tuple[int, ...] = ()
    """The tensors that no later launch needs."""


@dataclass(slots=True)
class Plan:
    tensors: list[TensorSpec | Tensor]
    """What each tensor is to be, or the tensor itself if it is a constant."""
    tables: list[Table] = field(default_factory=list)
    launches: list[Launch] = field(default_factory=list)
    words: int = 0
    result: int = 0


def step_at(steps: Any, place: Place) -> Any:
    step = steps[place[0]]
    return step_at(step.options[place[1]], place[2:]) if len(place) > 1 else step


def fill_block(plan: Plan, steps: Sequence[Step]) -> np.ndarray:
    """Return the parameters of one call."""
    block = np.empty(plan.words, np.int64)
    find = partial(step_at, steps)
    for table in plan.tables:
        values = table.read(*map(find, table.places))
        np.ndarray(table.shape, table.dtype, block, 8 * table.offset)[...] = values
    return block


def launch(plan: Plan, planes: Tensor, steps: Sequence[Step], pending: PendingTensor) -> Tensor:
    """Carry the plan out. A tensor is made for its first launch, and dropped after its last."""
    block = pending()
    tensors: dict[int | None, Any] = {None: None, 0: planes}
    with torch.cuda.device(planes.device) if planes.is_cuda else nullcontext():
        for each in plan.launches:
            if each.kernel is None:
                source, target = each.tensors
                tensors[target] = reference.run(tensors[source], [step_at(steps, each.place)])
            else:
                given = [_argument(plan, tensors, number) for number in each.tensors]
                each.kernel[each.programs,](*given, block, each.frame, **each.constants)
            for number in each.finished:
                del tensors[number]
    return tensors[plan.result]


def _argument(plan: Plan, tensors: dict[int | None, Any], number: Any) -> Tensor | None:
    if number not in tensors:
        new = plan.tensors[number]
        if isinstance(new, TensorSpec):
            new = torch.empty(new.shape(new.count), dtype=new.dtype, device=tensors[0].device)
        tensors[number] = new
    tensor = tensors[number]
    return tensor if tensor is None or tensor.dtype in ARITHMETIC else tensor.view(as_integers(tensor.dtype))
