"""What the torch code of several steps shares."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


def tensor(array: np.ndarray) -> Tensor:
    """Return a step's array as a tensor on the CPU. It is a copy, since the array may be read-only."""
    return torch.from_numpy(np.array(array))


def as_float(planes: Tensor) -> Tensor:
    return planes if planes.dtype == torch.float64 else planes.float()


def restore(result: Tensor, dtype: torch.dtype) -> Tensor:
    """Convert a float result back to `dtype`, rounded and clamped if that is an integer type."""
    if not dtype.is_floating_point:
        result = result.round()
        if dtype != torch.bool:
            result = result.clamp(torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return result.to(dtype)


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
        result = torch.where(outside[:, None], _as_signed(planes.new_tensor(fill))[:, None, None], result)
    return result.view(dtype) if dtype in _SIGNED else result


def _as_signed(planes: Tensor) -> Tensor:
    """torch cannot gather unsigned integers that are wider than a byte."""
    return planes.view(_SIGNED[planes.dtype]) if planes.dtype in _SIGNED else planes
