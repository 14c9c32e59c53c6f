"""Turns the parameters of steps into arrays for compiled kernels, and checks them, since kernels do not."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from ..steps import Affine, Blur, Convert, Erase, Gather, Resample, Standardize, Step, Warp

_BY_WIDTH = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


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
    def is_integer(self) -> bool:
        return self.dtype == torch.uint8

    @property
    def values(self) -> int:
        return self.channels * self.height * self.width

    def shape(self, count: int) -> tuple[int, ...]:
        return count, self.channels, self.height, self.width


@lru_cache(maxsize=64)
def per_channel(values: tuple[Any, ...] | None, dtype: torch.dtype, channels: int) -> np.ndarray:
    """The values as kernels see them. Every call gets the same array, which is only to be read."""
    tensor = torch.tensor(values or [0] * channels, dtype=dtype, device="cpu")
    return tensor.view(dtype if dtype == torch.float32 else as_integers(dtype)).numpy()


def can_sample(step: Step) -> bool:
    """Whether kernels know the step's interpolation, if it has one."""
    if isinstance(step, Warp) and step.interpolation in ("bicubic", "lanczos"):
        return type(step) is Resample and step.interpolation == "bicubic"
    return True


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
        corner, sides = found.T.copy().reshape(2, 2, -1)
        room = np.array(sizes or [spec.size]).T - corner - sides
        require(min(corner.min(), sides.min() - min_side, room.min()) >= 0, step)
    return found


def taps(step: Blur, spec: TensorSpec) -> tuple[np.ndarray, np.ndarray]:
    """The weights across and down, which must not reach further than one reflection of the image."""
    across, down = (array(weights, spec, np.float32) for weights in (step.across, step.down))
    require(across.shape[1] // 2 < spec.width and down.shape[1] // 2 < spec.height, step)
    return across, down


def scaling(spec: TensorSpec, *steps: Any) -> np.ndarray:
    """A conversion to floats, a normalisation or both, as a gain and an offset (2, C) for each channel."""
    mean, std = (steps[-1].mean, steps[-1].std) if isinstance(steps[-1], Standardize) else ((0.0,), (1.0,))
    unit = 1 / 255 if isinstance(steps[0], Convert) and steps[0].scale and spec.is_integer else 1
    return _scaling(tuple(mean), tuple(std), unit, spec.channels)


@lru_cache(maxsize=64)
def _scaling(mean: tuple[float, ...], std: tuple[float, ...], unit: float, channels: int) -> np.ndarray:
    both = np.empty((2, channels), np.float32)
    both[0] = unit / np.array(std)
    both[1] = -np.array(mean) / std
    return both


def require(condition: Any, what: Any) -> None:
    if not condition:
        raise ValueError(
            f"A {type(what).__name__} step does not fit the batch, or the image is too large for it."
        )
