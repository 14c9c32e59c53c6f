"""Steps as calls of kernels. The kernels check no bounds, so everything they index with is checked here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ... import _steps
from ..._steps import (
    Affine,
    Blur,
    Branch,
    Color,
    Convert,
    Erase,
    Gather,
    Noise,
    Resample,
    Standardize,
    Step,
    Warp,
)
from ..torch_warps import nearest_axis
from . import color, pixels, resample, warps

_ARITHMETIC = (torch.uint8, torch.float32)  # all other dtypes can only be moved, as integers of their width
_BY_WIDTH = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_COLOR_KERNELS = (
    (color.blend, {_steps.BRIGHTNESS, _steps.CONTRAST, _steps.SATURATION, _steps.GRAYSCALE}),
    (color.turn_hue, {_steps.HUE}),
    (color.remap, {_steps.POSTERIZE, _steps.SOLARIZE, _steps.AUTOCONTRAST, _steps.EQUALIZE}),
    (color.sharpen, {_steps.SHARPNESS}),
)


def storage_dtype(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype in _ARITHMETIC else _BY_WIDTH.get(dtype.itemsize, dtype)


@dataclass(frozen=True)
class Form:
    """The dtype and shape of the batch between two stages."""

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

    @property
    def array_dtype(self) -> np.dtype:
        return np.dtype(str(storage_dtype(self.dtype)).removeprefix("torch."))

    def shape(self, count: int) -> tuple[int, ...]:
        return count, self.channels, self.height, self.width

    def per_channel(self, values: Sequence[Any] | None) -> np.ndarray:
        return (
            torch.tensor(values or [0] * self.channels, dtype=self.dtype)
            .view(storage_dtype(self.dtype))
            .numpy()
        )


@dataclass(frozen=True)
class Stage:
    """`kernel(source, target, first, *arguments)`, or without `target` if it works in place.

    `source` is a chunk of the batch that starts at sample `first`. The arguments cover the whole batch.
    """

    kernel: Callable[..., None]
    form: Form
    arguments: tuple[Any, ...]
    in_place: bool = False
    busy: np.ndarray | None = None
    """The samples that it changes, if not all."""


def lower(
    steps: Sequence[Step], form: Form, active: np.ndarray | None = None
) -> tuple[list[Stage], Form, int]:
    """Stages for as many of the first steps as there are kernels for, the form after them, and that number.

    Samples that are not `active` pass through unchanged.
    """
    stages: list[Stage] = []
    used, partial = 0, active is not None
    active = np.ones(form.count, dtype=bool) if active is None else active
    while used < len(steps):
        step, following = steps[used], steps[used + 1] if used + 1 < len(steps) else None
        if partial and _steps.output_size([step], form.size) != form.size:
            break
        joined = _joins(step, following) and not partial
        new = _lower_one(step, following if joined else None, form, active)
        if new is None:
            break
        stages += [replace(s, busy=active) if partial and s.busy is None else s for s in new]
        form, used = stages[-1].form if stages else form, used + 1 + joined
    return stages, form, used


def _joins(step: Step, following: Step | None) -> bool:
    if isinstance(step, Resample | Affine):  # a crop or a flip only chooses which pixels to compute
        return isinstance(following, Gather) and not following.pads
    return isinstance(step, Convert) and isinstance(following, Standardize)


def _lower_one(step: Step, following: Any, form: Form, active: np.ndarray) -> list[Stage] | None:
    if isinstance(step, Branch):
        stages: list[Stage] = []
        for number, option in enumerate(step.options):
            new, _, used = lower(option, form, active & (step.choice.numpy() == number))
            if used < len(option):
                return None
            stages += new
        return stages
    if isinstance(step, Warp) and step.interpolation.startswith("nearest") and form.dtype.itemsize <= 8:
        return [_lower_warp(step, following, form, active)]
    if form.dtype not in _ARITHMETIC:
        return None
    if isinstance(step, Warp):
        return [_lower_warp(step, following, form, active)]
    if isinstance(step, Convert | Standardize):
        return _lower_write(step, following, form, active)
    if isinstance(step, Color):
        return _lower_color(step, form, active)
    if isinstance(step, Blur):
        across, down = (_array(weights, form, np.float32) for weights in (step.across, step.down))
        _require(across.shape[1] // 2 < form.width and down.shape[1] // 2 < form.height, step)
        return [Stage(pixels.blur, form, (active, across, down), in_place=True)]
    if isinstance(step, Noise | Erase):
        noise = active, _array(step.seeds, form, np.uint32), _steps.normal_quantiles().numpy()
        if isinstance(step, Noise):
            return [
                Stage(
                    pixels.add_noise,
                    form,
                    (*noise, np.float32(step.mean), np.float32(step.sigma), step.clip),
                    True,
                )
            ]
        value = form.per_channel(step.value)
        return [
            Stage(
                pixels.erase, form, (*noise, _boxes(step, form, 0), value, step.value is None), in_place=True
            )
        ]
    return None


def _lower_warp(step: Warp, following: Gather | None, form: Form, active: np.ndarray) -> Stage:
    height, width = (following or step).size
    out, fill = replace(form, height=height, width=width), form.per_channel(step.fill)
    if isinstance(step, Gather):
        return Stage(
            warps.gather, out, (active, *_indices(step, form, form.size), fill, step.fill is not None)
        )
    if following is None:
        rows, columns = (np.tile(np.arange(side, dtype=np.int32), (form.count, 1)) for side in step.size)
    else:
        rows, columns = _indices(following, form, step.size)
        _require(min(rows.min(), columns.min()) >= 0, following)
    if isinstance(step, Resample):
        boxes = _boxes(step, form, 1)
        if step.interpolation.startswith("nearest"):
            rows, columns = (
                np.take_along_axis(_array(nearest_axis(step, axis), form, np.int32), chosen, 1)
                for axis, chosen in enumerate((rows, columns))
            )
            return Stage(warps.gather, out, (active, rows, columns, fill, False))
        settings = *step.size, step.interpolation == "bicubic", step.antialias
        return Stage(resample.resample, out, (active, rows, columns, boxes, *settings))
    assert isinstance(step, Affine)
    _require((form.height + 3) * (form.width + 3) < 2**31 - 64, step)
    place = active, rows, columns, _array(step.inverse(), form, np.float32), step.pads, fill
    if step.interpolation != "bilinear":
        return Stage(warps.affine_nearest, out, place)
    kernel = warps.affine_bytes if form.dtype == torch.uint8 else warps.affine_floats
    return Stage(kernel, out, (*place, step.fill is not None))


def _lower_write(
    step: Convert | Standardize, following: Standardize | None, form: Form, active: np.ndarray
) -> list[Stage] | None:
    if isinstance(step, Convert) and step.dtype != torch.float32:
        return None
    standardize = step if isinstance(step, Standardize) else following
    mean, std = (standardize.mean, standardize.std) if standardize else ((0.0,), (1.0,))
    unit = 1 / 255 if isinstance(step, Convert) and step.scale and form.dtype == torch.uint8 else 1
    gain, offset = (
        np.resize(x, form.channels).astype(np.float32) for x in (unit / np.array(std), -np.array(mean) / std)
    )
    return [Stage(pixels.write, replace(form, dtype=torch.float32), (active, gain, offset, False))]


def _lower_color(step: Color, form: Form, active: np.ndarray) -> list[Stage]:
    _require(form.channels in (1, 3), step)
    operations = np.where(active[:, None], _array(step.operations, form, np.int64), _steps.NOTHING)
    factors = _array(step.factors, form, np.float64)
    if form.dtype == torch.uint8:  # results must fit 32 bits, and saturate long before this
        factors = factors.clip(-1e6, 1e6)
    return [
        Stage(kernel, form, (slot.copy(), values.copy()), in_place=True, busy=busy)
        for slot, values in zip(operations.T, factors.T, strict=True)
        for kernel, handled in _COLOR_KERNELS
        if (busy := (slot[:, None] == list(handled)).any(1)).any()
    ]


def _array(tensor: Tensor, form: Form, dtype: type) -> np.ndarray:
    _require(len(tensor) == form.count, tensor)
    return np.array(tensor.numpy(), dtype=dtype, order="C")


def _indices(step: Gather, form: Form, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    rows, columns = (_array(index, form, np.int32) for index in (step.rows, step.columns))
    for index, side, length in zip((rows, columns), size, step.size, strict=True):
        _require(index.shape[1] == length and -side <= index.min() and index.max() < side, step)
    return rows, columns


def _boxes(step: Resample | Erase, form: Form, least: int) -> np.ndarray:
    boxes = _array(step.boxes, form, np.int64)
    corner, sides = boxes[:, :2], boxes[:, 2:]
    _require(((corner >= 0) & (sides >= least) & (corner <= form.size - sides)).all(), step)
    return boxes


def _require(condition: Any, what: Any) -> None:
    if not condition:
        raise ValueError(
            f"A {type(what).__name__} step does not fit the batch, or the image is too large for it."
        )
