"""The reference backend: plain torch, on any device, differentiable in the image."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ...steps import (
    Affine,
    Blur,
    Branch,
    Color,
    Convert,
    Erase,
    Gather,
    Noise,
    Resample,
    Standardize,
    Step,
    Warp,
)
from . import color, pixels, warps

_KERNELS: dict[type, Callable[[Tensor, Any], Tensor]] = {
    Gather: warps.gather,
    Resample: warps.resample,
    Affine: warps.affine,
    Color: color.color,
    Noise: pixels.noise,
    Blur: pixels.blur,
    Erase: pixels.erase,
    Convert: pixels.convert,
    Standardize: pixels.standardize,
}


def run(planes: Tensor, steps: Sequence[Step]) -> Tensor:
    for step in steps:
        if isinstance(step, Warp | Branch) and planes.numel() == 0:
            planes = planes.new_empty(*planes.shape[:2], *step.size)
        elif isinstance(step, Branch):
            planes = branch(planes, step, run)
        else:
            planes = _KERNELS[type(step)](planes, step)
    return planes.contiguous()


def branch(planes: Tensor, step: Branch, backend: Callable[[Tensor, Any], Tensor]) -> Tensor:
    """Each option runs only on the samples that chose it."""
    results = []
    for number, option in enumerate(step.options):
        rows = (step.choice == number).nonzero()[:, 0]
        if len(rows):
            results.append(backend(planes[rows.to(planes.device)], [inner.select(rows) for inner in option]))
    grouped_by_option = step.choice.argsort(stable=True)
    return torch.cat(results)[grouped_by_option.argsort().to(planes.device)]
