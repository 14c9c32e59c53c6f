"""Steps on pixel values in plain torch. On uint8 they round where v2 rounds."""

import math

import torch
from torch import Tensor
from torchvision.transforms.v2.functional import to_dtype

from .._steps import BRIGHTNESS, CONTRAST, HUE, Color, Convert, Noise, Standardize
from .torch_warps import as_float


def color(images: Tensor, step: Color) -> Tensor:
    whole = not images.is_floating_point()
    work = as_float(images).clone()
    for operations, factors in zip(step.operations.T, step.factors.T, strict=True):
        for operation in operations.unique().tolist():
            rows = (operations == operation).nonzero()[:, 0]
            factor = factors[rows].to(work)[:, None, None, None]
            rows = rows.to(work.device)
            work[rows] = _adjust(work[rows], operation, factor, whole)
    return work.to(images.dtype)


def noise(images: Tensor, step: Noise) -> Tensor:
    position = torch.arange(images.shape[1:].numel(), device=images.device).view(images.shape[1:])
    bits = _scramble(_scramble(position) ^ (step.seeds % 2**32).to(images.device)[:, None, None, None])
    normal = math.sqrt(2) * torch.erfinv(((bits >> 9).float() + 0.5) / 2**22 - 1)
    added = step.mean + step.sigma * normal
    if images.is_floating_point():
        result = images + added.to(images.dtype)
        return result.clamp(0, 1) if step.clip else result
    result = images + (255 * added).int()
    return (result.clamp(0, 255) if step.clip else result).to(torch.uint8)


def convert(planes: Tensor, step: Convert) -> Tensor:
    return to_dtype(planes, step.dtype, scale=step.scale)


def standardize(images: Tensor, step: Standardize) -> Tensor:
    mean, std = (images.new_tensor(values)[:, None, None] for values in (step.mean, step.std))
    return (images - mean).div_(std)


def _adjust(images: Tensor, operation: int, factor: Tensor, whole: bool) -> Tensor:
    """One operation on float images, which hold whole numbers up to 255 if `whole`, else 0 to 1."""
    if images.shape[1] == 1 and operation not in (BRIGHTNESS, CONTRAST):
        return images
    if operation == HUE:
        return (_turn_hue(images / 255, factor) * 255.999).floor() if whole else _turn_hue(images, factor)
    result = images * factor
    if operation != BRIGHTNESS:
        grey = images
        if images.shape[1] == 3:
            grey = images[:, :1].mul(0.2989).add(images[:, 1:2], alpha=0.587).add(images[:, 2:], alpha=0.114)
            grey = grey.floor() if whole else grey
        result = result.addcmul(
            grey.mean((1, 2, 3), keepdim=True) if operation == CONTRAST else grey, 1 - factor
        )
    return result.clamp_(0, 255).floor_() if whole else result.clamp(0, 1)


def _turn_hue(images: Tensor, turn: Tensor) -> Tensor:
    """A pixel keeps its largest and smallest value; the hue, in sixths of a turn, says who gets which."""
    red, green, blue = images.split(1, dim=1)
    top = images.amax(1, keepdim=True)
    chroma = top - images.amin(1, keepdim=True)
    hue = torch.where(green == top, blue - red + 2 * chroma, red - green + 4 * chroma)
    hue = torch.where(red == top, green - blue, hue) / torch.where(chroma > 0, chroma, 1)
    sector = (hue + 6 * turn + images.new_tensor([5, 3, 1])[:, None, None]) % 6
    return top - chroma * sector.minimum(4 - sector).clamp(0, 1)


def _scramble(x: Tensor) -> Tensor:
    """A 32-bit integer hash. The multipliers are below 2**31, so the products fit in int64."""
    x = ((x ^ (x >> 16)) * 0x21F0AAAD) & 0xFFFFFFFF
    x = ((x ^ (x >> 15)) * 0x735A2D97) & 0xFFFFFFFF
    return x ^ (x >> 15)
