"""The random draws that several transforms share."""

import math
from typing import Any

import torch
from torch import Tensor

from ..steps import Size

_BOX_ATTEMPTS = 10


def uniform(bounds: tuple[float, float], shape: Any, generator: torch.Generator | None) -> Tensor:
    return torch.empty(shape, dtype=torch.float64).uniform_(*bounds, generator=generator)


def random_boxes(
    size: Size,
    scale: tuple[float, float],
    ratio: tuple[float, float],
    largest: Size,
    count: int,
    generator: torch.Generator | None,
) -> tuple[Tensor, Tensor]:
    """Search, as v2 does, for boxes with a share `scale` of the area and a width over height in `ratio`.

    Each sample takes the first of ten attempts that is no larger than `largest`. Returns the boxes (B, 4), as
    top, left, height and width, and for each sample (B, 1) whether any attempt fitted.
    """
    area = size[0] * size[1] * uniform(scale, (count, _BOX_ATTEMPTS), generator)
    log_ratio = math.log(ratio[0]), math.log(ratio[1])
    aspect = uniform(log_ratio, area.shape, generator).exp()
    attempts = torch.stack([area / aspect, area * aspect], -1).sqrt().round().long()
    fits = ((attempts > 0) & (attempts <= torch.tensor(largest))).all(-1)
    first_fit = fits.int().argmax(1)
    sides = attempts[torch.arange(count), first_fit]
    positions = torch.tensor(size) - sides + 1
    corner = (uniform((0, 1), sides.shape, generator) * positions).long()
    return torch.cat([corner, sides], 1), fits.any(1, keepdim=True)
