"""Noise, blur, erasing and conversion in plain torch."""

import torch
from torch import Tensor
from torch.nn.functional import pad
from torchvision.transforms.v2.functional import to_dtype

from ...steps import Blur, Convert, Erase, Noise, Standardize, normal_quantiles
from .warps import as_float, restore


def noise(images: Tensor, step: Noise) -> Tensor:
    added = step.mean + step.sigma * _normal(images, step.seeds)
    if images.is_floating_point():
        result = images + added.to(images.dtype)
        return result.clamp(0, 1) if step.clip else result
    result = images + (255 * added).int()
    return (result.clamp(0, 255) if step.clip else result).to(torch.uint8)


def blur(images: Tensor, step: Blur) -> Tensor:
    across, down = step.across.shape[1] // 2, step.down.shape[1] // 2
    work = pad(as_float(images), (across, across, down, down), mode="reflect")
    for dim, weights in ((2, step.down), (3, step.across)):
        taps = weights.to(work).T[..., None, None, None]
        work = sum(
            (work.narrow(dim, k, images.shape[dim]) * tap for k, tap in enumerate(taps)), work.new_zeros(())
        )
    return restore(work, images.dtype)


def erase(images: Tensor, step: Erase) -> Tensor:
    top, left, height, width = step.boxes.to(images.device).T[..., None, None, None]
    y, x = (torch.arange(side, device=images.device) for side in images.shape[2:])
    inside = ((y[:, None] >= top) & (y[:, None] < top + height)) & ((x >= left) & (x < left + width))
    if step.value is None:
        return torch.where(inside, _normal(images, step.seeds).to(images.dtype), images)
    return torch.where(inside, images.new_tensor(step.value)[:, None, None], images)


def convert(planes: Tensor, step: Convert) -> Tensor:
    return to_dtype(planes, step.dtype, scale=step.scale)


def standardize(images: Tensor, step: Standardize) -> Tensor:
    mean, std = (images.new_tensor(values)[:, None, None] for values in (step.mean, step.std))
    return (images - mean).div_(std)


def _normal(images: Tensor, seeds: Tensor) -> Tensor:
    """Standard normal values that depend only on each sample's seed and the position."""
    position = torch.arange(images.shape[1:].numel(), device=images.device).view(images.shape[1:])
    bits = _scramble(_scramble(position % 2**32) ^ seeds.to(images.device)[:, None, None, None])
    return normal_quantiles().to(images.device)[bits >> 16]


def _scramble(x: Tensor) -> Tensor:
    """A 32-bit integer hash. The multipliers are below 2**31, so the products fit in int64."""
    x = ((x ^ (x >> 16)) * 0x21F0AAAD) & 0xFFFFFFFF
    x = ((x ^ (x >> 15)) * 0x735A2D97) & 0xFFFFFFFF
    return x ^ (x >> 15)
