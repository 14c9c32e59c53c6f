"""The reference backend: plain torch, on any device, differentiable in the image."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from .. import _steps
from . import torch_pixels, torch_warps

_KERNELS: dict[type, Callable[[Tensor, Any], Tensor]] = {
    _steps.Gather: torch_warps.gather,
    _steps.Resample: torch_warps.resample,
    _steps.Affine: torch_warps.affine,
    _steps.Color: torch_pixels.color,
    _steps.Noise: torch_pixels.noise,
    _steps.Convert: torch_pixels.convert,
    _steps.Standardize: torch_pixels.standardize,
}


def run(planes: Tensor, steps: Sequence[_steps.Step]) -> Tensor:
    for step in steps:
        if isinstance(step, _steps.Warp) and planes.numel() == 0:
            planes = planes.new_empty(*planes.shape[:2], *step.size)
        else:
            planes = _KERNELS[type(step)](planes, step)
    return planes.contiguous()
