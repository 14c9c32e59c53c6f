"""Kernel launches, set up on the host before their parameters reach the device."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from triton import next_power_of_2

from ..checked import TensorSpec, as_integers
from ..staging import PendingTensor, StagingBuffer

ARITHMETIC = (torch.uint8, torch.float16, torch.bfloat16, torch.float32)
_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
_TILE = (16, 32)  # a row of 32 bytes is one sector of memory


def tile(size: tuple[int, int]) -> tuple[int, int]:
    """How many rows and columns of the output one program makes."""
    if _INTERPRETED:  # the interpreter pays by the program, and hardly by the pixel
        return min(next_power_of_2(size[0]), 1024), min(next_power_of_2(size[1]), 1024)
    return _TILE


def tile_count(size: tuple[int, int]) -> int:
    rows, columns = tile(size)
    return math.ceil(size[0] / rows) * math.ceil(size[1] / columns)


def storage(tensor: Tensor) -> Tensor:
    """The tensor as a kernel sees it: viewed as integers if kernels cannot compute in its dtype."""
    return tensor if tensor.dtype in ARITHMETIC else tensor.view(as_integers(tensor.dtype))


@dataclass(frozen=True)
class Stage:
    """`run(source, target)` fills the active samples of a contiguous target that has `spec`."""

    spec: TensorSpec
    run: Callable[[Tensor, Tensor], None]


def run_stages(source: Tensor, stages: Sequence[Stage], target: Tensor | None = None) -> Tensor:
    for stage in stages:
        if stage is stages[-1] and target is not None:
            result = target
        else:
            result = source.new_empty(stage.spec.shape(stage.spec.count), dtype=stage.spec.dtype)
        stage.run(source, result)
        source = result
    return source


@dataclass(frozen=True)
class LaunchContext:
    """What the next kernel reads, and which samples it works on."""

    staging: StagingBuffer
    device: torch.device
    spec: TensorSpec
    strides: tuple[int, ...]
    active: np.ndarray | None = None

    def after(self, spec: TensorSpec) -> Self:
        return replace(self, spec=spec, strides=(spec.values, spec.height * spec.width, spec.width, 1))

    def send(self, value: Tensor | np.ndarray | None) -> PendingTensor | None:
        return None if value is None else self.staging.add(value, self.device)

    def launcher(
        self,
        kernel: Any,
        size: tuple[int, int],
        numbers: Sequence[int],
        arrays: Sequence[Tensor | np.ndarray | None],
        programs: int | None = None,
        **constants: Any,
    ) -> Callable[..., None]:
        """Return a function that launches `kernel(*tensors, frame, active, *arrays)` on the given tensors.

        Each sample gets `programs` programs, or by default one for each tile of `size`.
        Every size travels in the frame, as data. As an argument, it would make Triton compile again
        whenever it became 1, a multiple of 16 or too large for 32 bits.
        """
        spec = self.spec
        frame = np.array([spec.channels, *spec.size, *size, *self.strides, *numbers], np.int64)
        active = None if self.active is None else self.active.view(np.uint8)
        pending = [self.send(value) for value in (frame, active, *arrays)]
        grid = (spec.count * (programs or tile_count(size)),)
        rows, columns = tile(size)

        def launch(*tensors: Tensor | None) -> None:
            given = (tensor if tensor is None else storage(tensor) for tensor in tensors)
            sent = (None if array is None else array() for array in pending)
            kernel[grid](*given, *sent, ROWS=rows, COLUMNS=columns, **constants)

        return launch
