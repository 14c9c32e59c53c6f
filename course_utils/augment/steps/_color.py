"""Colour operations. On uint8 they round where v2 rounds."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms.v2 import functional as F

from ..._core.sample import channel_advice
from ._base import PixelStep
from ._pixels import require_bytes_or_floats
from ._tensors import as_float, like, upload

# The operations of a Color step. ColorJitter's stored parameters hold the codes from 0 to 3.
NOTHING = -1
BRIGHTNESS = 0
CONTRAST = 1
SATURATION = 2
HUE = 3
GRAYSCALE = 4
POSTERIZE = 5
SOLARIZE = 6
AUTOCONTRAST = 7
EQUALIZE = 8
SHARPNESS = 9


@dataclass(kw_only=True)
class Color(PixelStep):
    """Colour operations in each sample's own order. `operations` and `factors` are (B, n).

    Contrast, autocontrast and equalize use a statistic of the image as it is at that point in the order.
    A factor is v2's argument: bits for posterize, and for solarize a share of the range.
    A sample has contrast at most once, and the operations from posterize on need a step with n = 1.
    """

    operations: np.ndarray
    factors: np.ndarray
    possible: frozenset[int]
    """The operations that any draw could have given."""

    def for_image(self, name: object, dtype: torch.dtype, channels: int, index: int) -> Self:
        require_bytes_or_floats(name, dtype)
        if channels not in (1, 3):
            advice = channel_advice(channels, 3)
            raise ValueError(f"Colour operations need 1 or 3 channels, but {name} has {channels}.{advice}")
        return self

    def run(self, planes: Tensor) -> Tensor:
        is_integer = not planes.is_floating_point()
        work = as_float(planes).clone()
        for operations, factors in zip(self.operations.T, self.factors.T, strict=True):
            for operation in set(operations.tolist()) - {NOTHING}:
                (chosen,) = np.nonzero(operations == operation)
                factor = factors[chosen, None, None, None]
                rows = upload(chosen, work.device)
                work[rows] = _adjust(work[rows], operation, factor, is_integer)
        return work.to(planes.dtype)


def _adjust(images: Tensor, operation: int, factor: np.ndarray, is_integer: bool) -> Tensor:
    """One operation on float images, which hold whole numbers up to 255 if `is_integer`, else 0 to 1."""
    top = 255 if is_integer else 1
    if images.shape[1] == 1 and operation in (SATURATION, HUE, GRAYSCALE):
        return images
    if operation == HUE and is_integer:
        return (_turn_hue(images * (1 / 255), like(factor, images)) * 255.999).floor()
    if operation == HUE:
        return _turn_hue(images, like(factor, images))
    if operation == GRAYSCALE:
        return _grey(images, is_integer).expand_as(images)
    if operation == POSTERIZE:
        levels = like(2 ** np.floor(factor), images)
        step = (256 if is_integer else 1) / levels
        return (images / step).floor().clamp(min=0).minimum(levels - 1) * step
    if operation == SOLARIZE:
        return torch.where(images >= like(top * factor, images), top - images, images)
    if operation == EQUALIZE:
        return F.equalize(images.byte()).float() if is_integer else F.equalize(images)
    if operation == AUTOCONTRAST:
        low, high = images.amin((2, 3), keepdim=True), images.amax((2, 3), keepdim=True)
        varies = high > low  # a channel of one value stays as it is
        result = (images - torch.where(varies, low, 0)) / torch.where(varies, (high - low) * (1 / top), 1)
    elif operation == SHARPNESS:
        result = images.addcmul(_smooth(images, is_integer) - images, like(1 - factor, images))
    elif operation == BRIGHTNESS:
        result = images * like(factor, images)
    else:
        grey = _grey(images, is_integer)
        other = grey.mean((1, 2, 3), keepdim=True) if operation == CONTRAST else grey
        result = (images * like(factor, images)).addcmul(other, like(1 - factor, images))
    return result.clamp_(0, 255).floor_() if is_integer else result.clamp(0, 1)


def _grey(images: Tensor, is_integer: bool) -> Tensor:
    if images.shape[1] == 1:
        return images
    grey = images[:, :1].mul(0.2989).add(images[:, 1:2], alpha=0.587).add(images[:, 2:], alpha=0.114)
    return grey.floor() if is_integer else grey


def _smooth(images: Tensor, is_integer: bool) -> Tensor:
    """The 3 x 3 filter that sharpness moves away from. It leaves the border alone."""
    rows = images[..., :-2, :] + images[..., 1:-1, :] + images[..., 2:, :]
    inner = (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:] + 4 * images[..., 1:-1, 1:-1]) / 13
    result = images.clone()
    result[..., 1:-1, 1:-1] = inner.round() if is_integer else inner
    return result


def _turn_hue(images: Tensor, turn: Tensor) -> Tensor:
    """Shift the hue, which is counted in sixths of a turn. A pixel keeps its largest and smallest value."""
    red, green, blue = images.split(1, dim=1)
    top = images.amax(1, keepdim=True)
    chroma = top - images.amin(1, keepdim=True)
    hue = torch.where(green == top, blue - red + 2 * chroma, red - green + 4 * chroma)
    hue = torch.where(red == top, green - blue, hue) / torch.where(chroma > 0, chroma, 1)
    sector = (hue + 6 * turn + like([5, 3, 1], images)[:, None, None]) % 6
    return top - chroma * sector.minimum(4 - sector).clamp(0, 1)
