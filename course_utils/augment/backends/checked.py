"""Turns the parameters of steps into arrays for compiled kernels, and checks them, since kernels do not."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..steps import Affine, Blur, Convert, Erase, Gather, Resample, Standardize, Step, Warp
from .torch_backend.warps import nearest_axis

Axes = tuple[np.ndarray, np.ndarray]
_BY_WIDTH = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


@dataclass(frozen=True)
class TensorSpec:
    """The dtype and shape of the batch between two kernels."""

    dtype: torch.dtype
    count: int
    channels: int
    height: int
    width: int

    @property
    def size(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def values(self) -> int:
        return self.channels * self.height * self.width

    def shape(self, count: int) -> tuple[int, ...]:
        return count, self.channels, self.height, self.width

    def per_channel(self, values: Sequence[Any] | None) -> Tensor:
        return torch.tensor(values or [0] * self.channels, dtype=self.dtype)


def as_integers(dtype: torch.dtype) -> torch.dtype:
    """The integer dtype of the same width. Kernels move values of any dtype by viewing them as these."""
    return _BY_WIDTH.get(dtype.itemsize, dtype)


def only_moves(step: Step, spec: TensorSpec) -> bool:
    """Whether the step copies pixels without computing with them, which kernels can do for any dtype."""
    return isinstance(step, Warp) and step.interpolation.startswith("nearest") and spec.dtype.itemsize <= 8


def joins(step: Step, following: Step | None) -> bool:
    """Whether one kernel does both steps."""
    if isinstance(step, Resample | Affine):  # a crop or a flip only chooses which pixels to compute
        return isinstance(following, Gather) and not following.pads
    return isinstance(step, Convert) and isinstance(following, Standardize)


def array(tensor: Tensor, spec: TensorSpec, dtype: type) -> np.ndarray:
    """A contiguous copy of a step's tensor, which must have one row for each sample."""
    require(len(tensor) == spec.count, tensor)
    return np.array(tensor.numpy(), dtype=dtype, order="C")


def picked(step: Warp, following: Gather | None, spec: TensorSpec) -> Axes | None:
    """The input row and column behind each output row and column, or None if the warp does more than that."""
    if isinstance(step, Gather):
        return _indices(step, spec, spec.size)
    if not (isinstance(step, Resample) and step.interpolation.startswith("nearest")):
        return None
    boxes(step, spec)
    rows, columns = (
        np.take_along_axis(array(nearest_axis(step, axis), spec, np.int32), wanted, 1)
        for axis, wanted in enumerate(chosen(step, following, spec))
    )
    return rows, columns


def chosen(step: Warp, following: Gather | None, spec: TensorSpec) -> Axes:
    """The rows and columns of the warp's output that a following crop or flip keeps, in its order."""
    if following is None:
        rows, columns = (np.tile(np.arange(side, dtype=np.int32), (spec.count, 1)) for side in step.size)
    else:
        rows, columns = _indices(following, spec, step.size)
        require(min(rows.min(), columns.min()) >= 0, following)
    return rows, columns


def boxes(step: Resample | Erase, spec: TensorSpec) -> np.ndarray:
    """The step's boxes, which must lie inside the image. Only a box to erase may be empty."""
    found = array(step.boxes, spec, np.int64)
    min_side = 1 if isinstance(step, Resample) else 0
    corner, sides = found[:, :2], found[:, 2:]
    require(((corner >= 0) & (sides >= min_side) & (corner <= spec.size - sides)).all(), step)
    return found


def taps(step: Blur, spec: TensorSpec) -> Axes:
    """The weights across and down, which must not reach further than one reflection of the image."""
    across, down = (array(weights, spec, np.float32) for weights in (step.across, step.down))
    require(across.shape[1] // 2 < spec.width and down.shape[1] // 2 < spec.height, step)
    return across, down


def gains_and_offsets(
    step: Convert | Standardize, following: Standardize | None, spec: TensorSpec
) -> np.ndarray:
    """(2, C): a conversion to floats and a normalisation as one multiplication and one addition."""
    standardize = step if isinstance(step, Standardize) else following
    mean, std = (standardize.mean, standardize.std) if standardize else ((0.0,), (1.0,))
    unit = 1 / 255 if isinstance(step, Convert) and step.scale and spec.dtype == torch.uint8 else 1
    both = np.empty((2, spec.channels), np.float32)
    both[0] = unit / np.array(std)
    both[1] = -np.array(mean) / std
    return both


def require(condition: Any, what: Any) -> None:
    if not condition:
        raise ValueError(
            f"A {type(what).__name__} step does not fit the batch, or the image is too large for it."
        )


def _indices(step: Gather, spec: TensorSpec, size: tuple[int, int]) -> Axes:
    rows, columns = (array(index, spec, np.int32) for index in (step.rows, step.columns))
    for index, side, length in zip((rows, columns), size, step.size, strict=True):
        require(index.shape[1] == length and -side <= index.min() and index.max() < side, step)
    return rows, columns
