"""Warps in plain torch."""

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import grid_sample
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2.functional import resize

from ...steps import Affine, Gather, Resample, source_index

_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


def gather(planes: Tensor, step: Gather) -> Tensor:
    rows, columns = step.rows.to(planes.device)[:, :, None], step.columns.to(planes.device)[:, None, :]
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
    """Every sample's own box in two matrix products, with no loop over the batch."""
    work = as_float(planes)
    down, across = (_axis_weights(step, axis, work)[:, None] for axis in (0, 1))
    device = planes.device.type
    with torch.autocast(device, enabled=False) if torch.amp.is_autocast_available(device) else nullcontext():
        return restore(down @ (work @ across.mT), planes.dtype)


def affine(planes: Tensor, step: Affine) -> Tensor:
    height, width = planes.shape[-2:]
    dtype = (
        torch.promote_types(planes.dtype, torch.float32)
        if step.interpolation == "bilinear"
        else torch.float32
    )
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
    return restore(result, planes.dtype)


def as_float(planes: Tensor) -> Tensor:
    return planes if planes.dtype == torch.float64 else planes.float()


def restore(result: Tensor, dtype: torch.dtype) -> Tensor:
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
    as_signed = (lambda x: x.view(_SIGNED[dtype])) if dtype in _SIGNED else (lambda x: x)
    index = rows * planes.shape[-1] + columns
    result = as_signed(planes).flatten(2).gather(2, index.flatten(1)[:, None].expand(-1, planes.shape[1], -1))
    result = result.unflatten(2, index.shape[1:])
    if outside is not None:
        result = torch.where(outside[:, None], as_signed(planes.new_tensor(fill))[:, None, None], result)
    return result.view(dtype) if dtype in _SIGNED else result


def _resize_box(planes: Tensor, box: Tensor, step: Resample) -> Tensor:
    top, left, height, width = box.tolist()
    crop = planes[..., top : top + height, left : left + width]
    mode = InterpolationMode(step.interpolation)
    if planes.dtype == torch.uint8 or planes.is_floating_point():
        return resize(crop, list(step.size), mode, antialias=step.antialias)
    return restore(resize(crop.float(), list(step.size), mode, antialias=step.antialias), planes.dtype)


def nearest_axis(step: Resample, axis: int) -> Tensor:
    start, length, size = step.boxes[:, axis, None], step.boxes[:, axis + 2, None], step.size[axis]
    position = torch.arange(size) + (0.5 if step.interpolation == "nearest-exact" else 0.0)
    # In float32, like torch's own kernel, so that ties fall the same way.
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
        far = a * (distance - 1) * (distance - 2) ** 2 * (distance < 2)
        weights = torch.where(distance < 1, near, far)
    inside = weights * ((source >= 0) & (source < length))
    if step.antialias:
        inside = inside / inside.sum(-1, keepdim=True)
    else:
        for edge, beyond in ((source == 0, source < 0), (source == length - 1, source >= length)):
            inside = inside + edge * (weights * beyond).sum(-1, keepdim=True)
    return inside[..., margin:-margin]
