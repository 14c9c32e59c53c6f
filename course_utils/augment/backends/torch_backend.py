"""The reference backend: plain torch, on any device, differentiable in the image."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _steps
from . import torch_color, torch_pixels, torch_warps

_KERNELS: dict[type, Callable[[Tensor, Any], Tensor]] = {
    _steps.Gather: torch_warps.gather,
    _steps.Resample: torch_warps.resample,
    _steps.Affine: torch_warps.affine,
    _steps.Color: torch_color.color,
    _steps.Noise: torch_pixels.noise,
    _steps.Blur: torch_pixels.blur,
    _steps.Erase: torch_pixels.erase,
    _steps.Convert: torch_pixels.convert,
    _steps.Standardize: torch_pixels.standardize,
}


def run(planes: Tensor, steps: Sequence[_steps.Step]) -> Tensor:
    for step in steps:
        if isinstance(step, _steps.Warp | _steps.Branch) and planes.numel() == 0:
            planes = planes.new_empty(*planes.shape[:2], *step.size)
        elif isinstance(step, _steps.Branch):
            planes = branch(planes, step, run)
        else:
            planes = _KERNELS[type(step)](planes, step)
    return planes.contiguous()


def branch(planes: Tensor, step: _steps.Branch, backend: Callable[[Tensor, Any], Tensor]) -> Tensor:
    """Each option runs only on the samples that chose it."""
    results = []
    for number, option in enumerate(step.options):
        rows = (step.choice == number).nonzero()[:, 0]
        if len(rows):
            results.append(backend(planes[rows.to(planes.device)], [inner.select(rows) for inner in option]))
    return torch.cat(results)[step.choice.argsort(stable=True).argsort().to(planes.device)]
