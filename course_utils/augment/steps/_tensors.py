"""What the torch code of several steps shares."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


def upload(values: Any, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """Return a copy of a step's array or numbers on a device. The host does not wait for a CUDA card."""
    if isinstance(values, np.ndarray):
        is_sendable = device.type != "cpu" and values.flags.owndata and values.flags.writeable
        values = torch.from_numpy(values if is_sendable else np.array(values))
    elif not isinstance(values, Tensor):
        values = torch.tensor(values, dtype=dtype, device="cpu")
    values = values if dtype is None else values.to(dtype)
    values = values.pin_memory() if device.type == "cuda" and values.is_cpu else values
    return values.to(device, non_blocking=device.type != "mps")


def like(values: Any, other: Tensor) -> Tensor:
    """Do as `upload` does, to the device and the dtype of another tensor."""
    return upload(values, other.device, other.dtype)


def as_float(planes: Tensor) -> Tensor:
    return planes if planes.dtype == torch.float64 else planes.float()


def restore(result: Tensor, dtype: torch.dtype) -> Tensor:
    """Convert a float result back to `dtype`, rounded and clamped if that is an integer type."""
    if result.is_floating_point() and not dtype.is_floating_point:
        result = result.round()
        if dtype != torch.bool:
            result = result.clamp(torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return result.to(dtype)


def inside_boxes(boxes: np.ndarray, planes: Tensor) -> Tensor:
    """Tell for each pixel of (B, ..., H, W) whether it is in its sample's top, left, height and width."""
    top, left, height, width = upload(boxes, planes.device).T.reshape(4, len(boxes), *[1] * (planes.ndim - 1))
    y, x = (torch.arange(side, device=planes.device) for side in planes.shape[-2:])
    return ((y[:, None] >= top) & (y[:, None] < top + height)) & ((x >= left) & (x < left + width))


def sample_at(planes: Tensor, x: Tensor, y: Tensor, interpolation: str, fill: Any) -> Tensor:
    """Read the planes at the edge coordinates (B, H, W). A blended result is left in floats."""
    height, width = planes.shape[-2:]
    if interpolation == "nearest-exact":
        inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
        rows, columns = (torch.where(inside, position, 0).long() for position in (y, x))
        return pick(planes, rows, columns, ~inside, fill or (0,))
    grid = torch.stack([2 * x / width - 1, 2 * y / height - 1], -1)
    border = "border" if interpolation == "bicubic" else "zeros"  # a cubic would ring at a step down to zero
    result = grid_sample(planes.to(x.dtype), grid, interpolation, border, align_corners=False)
    if fill is None and interpolation == "bilinear":
        return result
    # As in v2, the border fades into the fill by how much of a pixel is inside.
    inside_x, inside_y = ((p.minimum(side - p) + 0.5).clamp(0, 1) for p, side in ((x, width), (y, height)))
    outside = like(fill or (0,), result)[:, None, None]
    return (result - outside) * (inside_x * inside_y)[:, None] + outside


def pick(
    planes: Tensor, rows: Tensor, columns: Tensor, outside: Tensor | None = None, fill: Any = None
) -> Tensor:
    """The pixels at (rows, columns), which broadcast to (B, H, W), and `fill` where `outside`."""
    dtype = planes.dtype
    index = rows * planes.shape[-1] + columns
    for_each_channel = index.flatten(1)[:, None].expand(-1, planes.shape[1], -1)
    result = _as_signed(planes).flatten(2).gather(2, for_each_channel)
    result = result.unflatten(2, index.shape[1:])
    if outside is not None:
        result = torch.where(outside[:, None], _as_signed(like(fill, planes))[:, None, None], result)
    return result.view(dtype) if dtype in _SIGNED else result


def _as_signed(planes: Tensor) -> Tensor:
    """torch cannot gather unsigned integers that are wider than a byte."""
    return planes.view(_SIGNED[planes.dtype]) if planes.dtype in _SIGNED else planes
