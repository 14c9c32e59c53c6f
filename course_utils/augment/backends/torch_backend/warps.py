"""Warps in plain torch."""

from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import grid_sample
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2.functional import resize

from ...steps import Affine, Gather, Resample, source_index

_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


def gather(planes: Tensor, step: Gather) -> Tensor:
    rows = step.rows.to(planes.device)[:, :, None]
    columns = step.columns.to(planes.device)[:, None, :]
    outside = None if step.fill is None else (rows < 0) | (columns < 0)
    return _pick(planes, source_index(rows), source_index(columns), outside, step.fill)


def resample(planes: Tensor, step: Resample) -> Tensor:
    if step.interpolation.startswith("nearest"):
        rows, columns = (nearest_axis(step, axis).to(planes.device) for axis in (0, 1))
        return _pick(planes, rows[:, :, None], columns[:, None, :])
    if step.size[1] == 1:  # torch's antialiased kernel gives wrong values, or fails, for a single column
        return resample_at_once(planes, step)
    if (step.boxes == step.boxes[0]).all():
        return _resize_box(planes, step.boxes[0], step)
    if planes.is_cpu:  # one image at a time stays in the cache
        return torch.cat(
            [_resize_box(x, box, step) for x, box in zip(planes.split(1), step.boxes, strict=True)]
        )
    return resample_at_once(planes, step)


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


def affine(planes: Tensor, step: Affine) -> Tensor:
    height, width = planes.shape[-2:]
    dtype = torch.float32
    if step.interpolation == "bilinear":
        dtype = torch.promote_types(planes.dtype, dtype)
    inverse = step.inverse().to(planes.device, dtype)[..., None, None]
    y, x = (torch.arange(side, device=planes.device, dtype=dtype) + 0.5 for side in step.size)
    x, y = (inverse[:, k, 0] * x + inverse[:, k, 1] * y[:, None] + inverse[:, k, 2] for k in (0, 1))
    if not step.pads:
        x, y = x.clamp(0.5, width - 0.5), y.clamp(0.5, height - 0.5)
    if step.interpolation == "nearest-exact":
        inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
        rows, columns = (torch.where(inside, position, 0).long() for position in (y, x))
        return _pick(planes, rows, columns, ~inside, step.fill or (0,))
    grid = torch.stack([2 * x / width - 1, 2 * y / height - 1], -1)
    result = grid_sample(planes.to(dtype), grid, align_corners=False)
    if step.fill is not None:  # as in v2, the border fades into the fill by how much of a pixel is inside
        inside_x, inside_y = (
            (p.minimum(side - p) + 0.5).clamp(0, 1) for p, side in ((x, width), (y, height))
        )
        fill = result.new_tensor(step.fill)[:, None, None]
        result = (result - fill) * (inside_x * inside_y)[:, None] + fill
    if planes.is_floating_point() and (whole := _moves_whole_pixels(step)).any():
        # grid_sample lets inf and NaN into neighbours that give them no weight.
        moved = affine(planes, replace(step, interpolation="nearest-exact"))
        result = torch.where(whole.to(planes.device)[:, None, None, None] & ~result.isfinite(), moved, result)
    return restore(result, planes.dtype)


def _moves_whole_pixels(step: Affine) -> Tensor:
    """(B,): whether each output pixel is centred on an input pixel, as after a turn by a right angle."""
    inverse = step.inverse()
    inverse[:, :, 2] += (inverse[:, :, :2].sum(2) - 1) / 2  # from edge coordinates to pixel indices
    return ((inverse - inverse.round()).abs() < 1e-9).flatten(1).all(1)


def as_float(planes: Tensor) -> Tensor:
    return planes if planes.dtype == torch.float64 else planes.float()


def restore(result: Tensor, dtype: torch.dtype) -> Tensor:
    """Convert a float result back to `dtype`, rounded and clamped if that is an integer type."""
    if not dtype.is_floating_point:
        result = result.round()
        if dtype != torch.bool:
            result = result.clamp(torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return result.to(dtype)


def _pick(
    planes: Tensor, rows: Tensor, columns: Tensor, outside: Tensor | None = None, fill: Any = None
) -> Tensor:
    """The pixels at (rows, columns), which broadcast to (B, H, W), and `fill` where `outside`."""
    dtype = planes.dtype
    index = rows * planes.shape[-1] + columns
    for_each_channel = index.flatten(1)[:, None].expand(-1, planes.shape[1], -1)
    result = _as_signed(planes).flatten(2).gather(2, for_each_channel)
    result = result.unflatten(2, index.shape[1:])
    if outside is not None:
        result = torch.where(outside[:, None], _as_signed(planes.new_tensor(fill))[:, None, None], result)
    return result.view(dtype) if dtype in _SIGNED else result


def _as_signed(tensor: Tensor) -> Tensor:
    """torch cannot gather unsigned integers that are wider than a byte."""
    return tensor.view(_SIGNED[tensor.dtype]) if tensor.dtype in _SIGNED else tensor


def _resize_box(planes: Tensor, box: Tensor, step: Resample) -> Tensor:
    top, left, height, width = box.tolist()
    crop = planes[..., top : top + height, left : left + width]
    mode = InterpolationMode(step.interpolation)
    if planes.dtype == torch.uint8 and not planes.is_cpu:  # only the CPU kernel rounds between its two passes
        crop = resize(crop, [height, step.size[1]], mode, antialias=step.antialias)
    if planes.dtype == torch.uint8 or planes.is_floating_point():
        return resize(crop, list(step.size), mode, antialias=step.antialias)
    return restore(resize(crop.float(), list(step.size), mode, antialias=step.antialias), planes.dtype)


def nearest_axis(step: Resample, axis: int) -> Tensor:
    """(B, output): the input pixel that each output pixel along an axis copies."""
    start = step.boxes[:, axis, None]
    length = step.boxes[:, axis + 2, None]
    size = step.size[axis]
    # In float32, like torch's own kernel, so that ties fall the same way.
    position = torch.arange(size, dtype=torch.float32) + (0.5 if step.interpolation == "nearest-exact" else 0)
    return start + (position * (length.float() / size)).long().minimum(length - 1)


def _axis_weights(step: Resample, axis: int, like: Tensor) -> Tensor:
    """(B, output, input): how much each input pixel along an axis gives to each output pixel."""
    start, length = (step.boxes[:, k, None, None].to(like) for k in (axis, axis + 2))
    scale = length / step.size[axis]
    centres = (torch.arange(step.size[axis]).to(like)[:, None] + 0.5) * scale
    margin = 2  # without antialiasing, up to two taps beyond the box repeat its edge
    source = torch.arange(-margin, like.shape[axis - 2] + margin).to(like) - start
    distance = (source + 0.5 - centres).abs() / (scale.clamp(min=1) if step.antialias else 1)
    if step.interpolation == "bilinear":
        weights = (1 - distance).clamp(min=0)
    else:
        a = -0.5 if step.antialias else -0.75
        near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
        far = torch.where(distance < 2, a * (distance - 1) * (distance - 2) ** 2, 0)
        weights = torch.where(distance < 1, near, far)
    inside = torch.where((source >= 0) & (source < length), weights, 0)
    if step.antialias:
        inside = inside / inside.sum(-1, keepdim=True)
    else:
        for edge, beyond in ((source == 0, source < 0), (source == length - 1, source >= length)):
            spilled = torch.where(beyond, weights, 0).sum(-1, keepdim=True)
            inside = torch.where(edge, inside + spilled, inside)
    return inside[..., margin:-margin]


def _axis_signs(step: Resample, axis: int, like: Tensor) -> Tensor:
    """(B, output, input): the signs of `_axis_weights`, found in integers so that a zero is exact."""
    start, length = (step.boxes[:, k, None, None].to(like.device) for k in (axis, axis + 2))
    size = step.size[axis]
    source = torch.arange(like.shape[axis - 2], device=like.device) - start
    output = torch.arange(size, device=like.device)[:, None]
    distance = ((2 * source + 1) * size - (2 * output + 1) * length).abs()
    first_zero = 2 * length.clamp(min=size) if step.antialias else 2 * size
    reach = 2 * first_zero if step.interpolation == "bicubic" else first_zero
    within = (source >= 0) & (source < length) & (distance < reach)
    return torch.where(within, (first_zero - distance).sign(), 0).to(like.dtype)
