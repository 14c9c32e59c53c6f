"""Resizing."""

from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2.functional import resize

from ._base import Warp, compact, matrices_of
from ._tensors import as_float, like, pick, restore, upload


@dataclass(kw_only=True)
class Resample(Warp):
    """Resize a box to `size`. `boxes` (B, 4) holds top, left, height and width, in whole pixels.

    Only a bilinear or bicubic shrink with `antialias`, on the CPU, may have fractions there.
    """

    boxes: np.ndarray
    antialias: bool

    def matrix(self, count: int) -> np.ndarray:
        top, left, height, width = compact(self.boxes)
        scale_x = self.size[1] / width
        scale_y = self.size[0] / height
        return matrices_of(count, scale_x, 0, -left * scale_x, 0, scale_y, -top * scale_y)

    def run(self, planes: Tensor) -> Tensor:
        if self.interpolation.startswith("nearest"):
            rows, columns = (upload(self.nearest_axis(axis), planes.device) for axis in (0, 1))
            return pick(planes, rows[:, :, None], columns[:, None, :])
        if self.interpolation == "lanczos":  # only torchvision's CPU kernel knows it
            pairs = zip(planes.cpu().split(1), self.boxes, strict=True)
            return torch.cat([_resize_box(image, box, self) for image, box in pairs]).to(planes.device)
        # torch's antialiased kernel takes no fractions, and is wrong or fails for a single column.
        if self.size[1] == 1 or (self.boxes % 1).any():
            return resample_at_once(planes, self)
        if (self.boxes == self.boxes[0]).all():
            return _resize_box(planes, self.boxes[0], self)
        if planes.is_cpu:  # one image at a time stays in the cache
            pairs = zip(planes.split(1), self.boxes, strict=True)
            return torch.cat([_resize_box(image, box, self) for image, box in pairs])
        return resample_at_once(planes, self)

    def nearest_axis(self, axis: int) -> np.ndarray:
        """(B, output): the input pixel that each output pixel along an axis copies."""
        start = self.boxes[:, axis, None]
        length = self.boxes[:, axis + 2, None]
        size = self.size[axis]
        # In float32, work torch's own kernel, so that ties fall the same way.
        position = np.arange(size, dtype=np.float32) + (0.5 if self.interpolation == "nearest-exact" else 0)
        scale = length.astype(np.float32) / np.float32(size)
        return start + np.minimum((position * scale).astype(np.int64), length - 1)


def resample_at_once(planes: Tensor, step: Resample) -> Tensor:
    """Resize every sample's own box in two matrix products, with no loop over the batch."""
    work = as_float(planes)
    down, across = (_axis_weights(step, axis, work)[:, None] for axis in (0, 1))
    device = planes.device.type
    with torch.autocast(device, enabled=False) if torch.amp.is_autocast_available(device) else nullcontext():
        if planes.is_floating_point():
            # Every pixel is in every sum, most with no weight. So inf and NaN are placed separately.
            result = down @ (work.nan_to_num(0, 0, 0) @ across.mT)
            return _place_non_finite(result, work.detach(), step).to(planes.dtype)
        narrowed = work @ across.mT
        # torchvision's CPU kernel rounds here, which clips a bicubic overshoot. It cannot make one column.
        if planes.dtype == torch.uint8 and step.size[1] > 1:
            narrowed = narrowed.round().clamp(0, 255)
        return restore(down @ narrowed, planes.dtype)


def _place_non_finite(result: Tensor, planes: Tensor, step: Resample) -> Tensor:
    """Put inf or NaN into each pixel of `result` to which such a pixel of `planes` gives weight."""
    down, across = (_axis_signs(step, axis, planes)[:, None] for axis in (0, 1))
    count = down.abs() @ ((~planes.isfinite()).to(planes.dtype) @ across.abs().mT)
    balance = down @ (torch.where(planes.isinf(), planes.sign(), 0) @ across.mT)
    # The sum is infinite if all those terms are infinities of one sign.
    non_finite = torch.where(balance.abs() == count, balance * torch.inf, torch.nan)
    return torch.where(count > 0, non_finite, result)


def _resize_box(planes: Tensor, box: np.ndarray, step: Resample) -> Tensor:
    top, left, height, width = map(int, box)
    crop = planes[..., top : top + height, left : left + width]
    mode = InterpolationMode(step.interpolation)
    if planes.dtype == torch.uint8 and not planes.is_cpu:  # only the CPU kernel rounds between its two passes
        crop = resize(crop, [height, step.size[1]], mode, antialias=step.antialias)
    if planes.dtype == torch.uint8 or planes.is_floating_point():
        return resize(crop, list(step.size), mode, antialias=step.antialias)
    return restore(resize(crop.float(), list(step.size), mode, antialias=step.antialias), planes.dtype)


def _axis_weights(step: Resample, axis: int, work: Tensor) -> Tensor:
    """(B, output, input): how much each input pixel along an axis gives to each output pixel."""
    start, length = (like(step.boxes[:, k, None, None], work) for k in (axis, axis + 2))
    scale = length / step.size[axis]
    centres = (torch.arange(step.size[axis], device=work.device).to(work)[:, None] + 0.5) * scale
    margin = 2  # without antialiasing, up to two taps beyond the box repeat its edge
    source = torch.arange(-margin, work.shape[axis - 2] + margin, device=work.device).to(work) - start
    distance = (source + 0.5 - centres).abs() / (scale.clamp(min=1) if step.antialias else 1)
    if step.interpolation == "bilinear":
        weights = (1 - distance).clamp(min=0)
    else:
        a = -0.5 if step.antialias else -0.75
        near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
        far = torch.where(distance < 2, a * (distance - 1) * (distance - 2) ** 2, 0)
        weights = torch.where(distance < 1, near, far)
    inside = torch.where((source > -1) & (source < length), weights, 0)
    if step.antialias:
        inside = inside / inside.sum(-1, keepdim=True)
    else:
        for edge, beyond in ((source == 0, source < 0), (source == length - 1, source >= length)):
            spilled = torch.where(beyond, weights, 0).sum(-1, keepdim=True)
            inside = torch.where(edge, inside + spilled, inside)
    return inside[..., margin:-margin]


def _axis_signs(step: Resample, axis: int, work: Tensor) -> Tensor:
    """(B, output, input): the signs of `_axis_weights`, found in integers so that a zero is exact."""
    start, length = (upload(step.boxes[:, k, None, None], work.device) for k in (axis, axis + 2))
    size = step.size[axis]
    source = torch.arange(work.shape[axis - 2], device=work.device) - start
    output = torch.arange(size, device=work.device)[:, None]
    distance = ((2 * source + 1) * size - (2 * output + 1) * length).abs()
    first_zero = 2 * length.clamp(min=size) if step.antialias else 2 * size
    reach = 2 * first_zero if step.interpolation == "bicubic" else first_zero
    within = (source >= 0) & (source < length) & (distance < reach)
    return torch.where(within, (first_zero - distance).sign(), 0).to(work.dtype)
