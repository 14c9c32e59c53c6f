"""Turns the parameters of steps into arrays for compiled kernels, and checks them, since kernels do not."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..steps import (
    Affine,
    Blur,
    Branch,
    Color,
    Convert,
    Erase,
    Gather,
    Noise,
    Resample,
    Size,
    Standardize,
    Step,
    Warp,
)

Axes = tuple[np.ndarray, np.ndarray]
_BY_WIDTH = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_COMPILED = {Affine, Blur, Branch, Color, Convert, Erase, Gather, Noise, Resample, Standardize}


@dataclass(slots=True)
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


def per_channel(values: Sequence[Any] | None, dtype: torch.dtype, channels: int) -> Tensor:
    return torch.tensor(values or [0] * channels, dtype=dtype, device="cpu")


def has_kernel(step: Step) -> bool:
    """Whether kernels know this kind of step. Any other, even a subclass, runs its own torch code."""
    if isinstance(step, Warp) and step.interpolation in ("bicubic", "lanczos"):
        return type(step) is Resample and step.interpolation == "bicubic"
    return type(step) in _COMPILED


def as_integers(dtype: torch.dtype) -> torch.dtype:
    """The integer dtype of the same width. Kernels move values of any dtype by viewing them as these."""
    return _BY_WIDTH.get(dtype.itemsize, dtype)


def only_moves(step: Step, spec: TensorSpec) -> bool:
    """Whether the step copies pixels without computing with them, which kernels can do for any dtype."""
    return isinstance(step, Warp) and step.interpolation.startswith("nearest") and spec.dtype.itemsize <= 8


def joins(step: Step, following: Step | None) -> bool:
    """Whether one kernel does both steps."""
    if type(following) is Gather:  # a crop or a flip only chooses which pixels to compute
        return isinstance(step, (Resample, Affine)) and not following.pads
    return type(following) is Standardize and isinstance(step, Convert)


def array(values: np.ndarray, spec: TensorSpec, dtype: type) -> np.ndarray:
    """A contiguous copy of a step's array, which must have one row for each sample."""
    require(len(values) == spec.count, values)
    return values.astype(dtype, order="C")


def indices(step: Gather, spec: TensorSpec, source: Size) -> Axes:
    """The step's indices into a picture of size `source`. Only a step that pads may have negative ones."""
    axes = step.indices(spec.count, source)
    for index, side in zip(axes, source, strict=True):
        require(step.pads or (index.min() >= 0 and index.max() < side), step)
    return axes


def nearest_indices(step: Resample, kept: Axes, spec: TensorSpec) -> Axes:
    """The input rows and columns that a nearest resize copies to the `kept` ones of its output."""
    boxes(step, spec)
    samples = np.arange(spec.count)[:, None]
    rows, columns = (array(step.nearest_axis(axis)[samples, kept[axis]], spec, np.int32) for axis in (0, 1))
    return rows, columns


def boxes(
    step: Resample | Erase, spec: TensorSpec, sizes: Sequence[Any] | None = None, dtype: type = np.int64
) -> np.ndarray:
    """The step's boxes, which must lie inside the image, or inside each one's own entry of `sizes`."""
    found = array(step.boxes, spec, dtype)
    min_side = 1 if isinstance(step, Resample) else 0  # a box to erase may be empty
    if sizes is None and spec.count == 1:  # plain numbers are far quicker than arrays
        top, left, height, width = found[0].tolist()
        is_large_enough = min(top, left) >= 0 and min(height, width) >= min_side
        require(is_large_enough and top + height <= spec.height and left + width <= spec.width, step)
    else:
        corner, sides = found[:, :2], found[:, 2:]
        require(((corner >= 0) & (sides >= min_side) & (corner <= (sizes or spec.size) - sides)).all(), step)
    return found


def taps(step: Blur, spec: TensorSpec) -> Axes:
    """The weights across and down, which must not reach further than one reflection of the image."""
    across, down = (array(weights, spec, np.float32) for weights in (step.across, step.down))
    require(across.shape[1] // 2 < spec.width and down.shape[1] // 2 < spec.height, step)
    return across, down


def gains_and_offsets(step: Convert | Standardize, following: Standardize | None, spec: TensorSpec) -> Axes:
    """A conversion to floats and a normalisation as one multiplication and one addition, for each channel."""
    standardize = step if isinstance(step, Standardize) else following
    mean, std = (standardize.mean, standardize.std) if standardize else ((0.0,), (1.0,))
    unit = 1 / 255 if isinstance(step, Convert) and step.scale and spec.dtype == torch.uint8 else 1
    return _gains_and_offsets(tuple(mean), tuple(std), unit, spec.channels)


@lru_cache(maxsize=64)
def _gains_and_offsets(mean: tuple[float, ...], std: tuple[float, ...], unit: float, channels: int) -> Axes:
    both = np.empty((2, channels), np.float32)
    both[0] = unit / np.array(std)
    both[1] = -np.array(mean) / std
    return both[0], both[1]


def require(condition: Any, what: Any) -> None:
    if not condition:
        raise ValueError(
            f"A {type(what).__name__} step does not fit the batch, or the image is too large for it."
        )
