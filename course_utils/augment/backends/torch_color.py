"""Colour operations in plain torch. On uint8 they round where v2 rounds."""

import torch
from torch import Tensor
from torchvision.transforms.v2 import functional as F

from .. import _steps
from .torch_warps import as_float


def color(images: Tensor, step: _steps.Color) -> Tensor:
    whole = not images.is_floating_point()
    work = as_float(images).clone()
    for operations, factors in zip(step.operations.T, step.factors.T, strict=True):
        for operation in set(operations.tolist()) - {_steps.NOTHING}:
            rows = (operations == operation).nonzero()[:, 0]
            factor, rows = factors[rows, None, None, None], rows.to(work.device)
            work[rows] = _adjust(work[rows], operation, factor, whole)
    return work.to(images.dtype)


def _adjust(images: Tensor, operation: int, factor: Tensor, whole: bool) -> Tensor:
    """One operation on float images, which hold whole numbers up to 255 if `whole`, else 0 to 1."""
    top = 255 if whole else 1
    if images.shape[1] == 1 and operation in (_steps.SATURATION, _steps.HUE, _steps.GRAYSCALE):
        return images
    match operation:
        case _steps.HUE if whole:
            return (_turn_hue(images * (1 / 255), factor.to(images)) * 255.999).floor()
        case _steps.HUE:
            return _turn_hue(images, factor.to(images))
        case _steps.GRAYSCALE:
            return _grey(images, whole).expand_as(images)
        case _steps.POSTERIZE:
            levels = (2 ** factor.floor()).to(images)
            step = (256 if whole else 1) / levels
            return (images / step).floor().clamp(min=0).minimum(levels - 1) * step
        case _steps.SOLARIZE:
            return torch.where(images >= (top * factor).to(images), top - images, images)
        case _steps.EQUALIZE:
            return F.equalize(images.byte()).float() if whole else F.equalize(images)
        case _steps.AUTOCONTRAST:
            low, high = images.amin((2, 3), keepdim=True), images.amax((2, 3), keepdim=True)
            result = (images - low * (high > low)) / torch.where(high > low, (high - low) * (1 / top), 1)
        case _steps.SHARPNESS:
            result = images.addcmul(_smooth(images, whole) - images, (1 - factor).to(images))
        case _steps.BRIGHTNESS:
            result = images * factor.to(images)
        case _:
            grey = _grey(images, whole)
            other = grey.mean((1, 2, 3), keepdim=True) if operation == _steps.CONTRAST else grey
            result = (images * factor.to(images)).addcmul(other, (1 - factor).to(images))
    return result.clamp_(0, 255).floor_() if whole else result.clamp(0, 1)


def _grey(images: Tensor, whole: bool) -> Tensor:
    if images.shape[1] == 1:
        return images
    grey = images[:, :1].mul(0.2989).add(images[:, 1:2], alpha=0.587).add(images[:, 2:], alpha=0.114)
    return grey.floor() if whole else grey


def _smooth(images: Tensor, whole: bool) -> Tensor:
    """The 3 x 3 filter that sharpness moves away from. It leaves the border alone."""
    rows = images[..., :-2, :] + images[..., 1:-1, :] + images[..., 2:, :]
    inner = (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:] + 4 * images[..., 1:-1, 1:-1]) / 13
    result = images.clone()
    result[..., 1:-1, 1:-1] = inner.round() if whole else inner
    return result


def _turn_hue(images: Tensor, turn: Tensor) -> Tensor:
    """A pixel keeps its largest and smallest value; the hue, in sixths of a turn, says who gets which."""
    red, green, blue = images.split(1, dim=1)
    top = images.amax(1, keepdim=True)
    chroma = top - images.amin(1, keepdim=True)
    hue = torch.where(green == top, blue - red + 2 * chroma, red - green + 4 * chroma)
    hue = torch.where(red == top, green - blue, hue) / torch.where(chroma > 0, chroma, 1)
    sector = (hue + 6 * turn + images.new_tensor([5, 3, 1])[:, None, None]) % 6
    return top - chroma * sector.minimum(4 - sector).clamp(0, 1)
