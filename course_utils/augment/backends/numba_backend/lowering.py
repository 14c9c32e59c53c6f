"""Steps as calls of kernels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from ...steps import (
    AUTOCONTRAST,
    BRIGHTNESS,
    CONTRAST,
    EQUALIZE,
    GRAYSCALE,
    HUE,
    NOTHING,
    POSTERIZE,
    SATURATION,
    SHARPNESS,
    SOLARIZE,
    Affine,
    Blur,
    Branch,
    Color,
    Convert,
    Erase,
    Noise,
    Resample,
    Standardize,
    Step,
    Warp,
    normal_quantiles,
    output_size,
)
from .. import checked
from ..checked import TensorSpec
from . import color, pixels, resample, warps

_ARITHMETIC = (torch.uint8, torch.float32)
_COLOR_KERNELS = (
    (color.blend, {BRIGHTNESS, CONTRAST, SATURATION, GRAYSCALE}),
    (color.turn_hue, {HUE}),
    (color.remap, {POSTERIZE, SOLARIZE, AUTOCONTRAST, EQUALIZE}),
    (color.sharpen, {SHARPNESS}),
)


def storage_dtype(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype in _ARITHMETIC else checked.as_integers(dtype)


def array_dtype(spec: TensorSpec) -> np.dtype:
    return np.dtype(str(storage_dtype(spec.dtype)).removeprefix("torch."))


@dataclass(frozen=True)
class Stage:
    """`kernel(source, target, first, *arguments)`, or without `target` if it works in place.

    `source` is a chunk of the batch that starts at sample `first`. The arguments cover the whole batch.
    """

    kernel: Callable[..., None]
    spec: TensorSpec
    arguments: tuple[Any, ...]
    in_place: bool = False
    busy: np.ndarray | None = None
    """The samples that it changes, if not all."""


def lower(
    steps: Sequence[Step], spec: TensorSpec, active: np.ndarray | None = None
) -> tuple[list[Stage], TensorSpec, int]:
    """Stages for as many of the first steps as there are kernels for, the form after them, and that number.

    Samples that are not `active` pass through unchanged.
    """
    stages: list[Stage] = []
    used, partial = 0, active is not None
    active = np.ones(spec.count, dtype=bool) if active is None else active
    while used < len(steps):
        step, following = steps[used], steps[used + 1] if used + 1 < len(steps) else None
        if partial and output_size([step], spec.size) != spec.size:
            break
        joined = checked.joins(step, following) and not partial
        new = _lower_one(step, following if joined else None, spec, active)
        if new is None:
            break
        stages += [replace(s, busy=active) if partial and s.busy is None else s for s in new]
        spec, used = stages[-1].spec if stages else spec, used + 1 + joined
    return stages, spec, used


def _lower_one(step: Step, following: Any, spec: TensorSpec, active: np.ndarray) -> list[Stage] | None:
    if isinstance(step, Branch):
        stages: list[Stage] = []
        for number, option in enumerate(step.options):
            new, _, used = lower(option, spec, active & (step.choice.numpy() == number))
            if used < len(option):
                return None
            stages += new
        return stages
    if spec.dtype not in _ARITHMETIC and not checked.only_moves(step, spec):
        return None
    if isinstance(step, Warp):
        return [_lower_warp(step, following, spec, active)]
    if isinstance(step, Standardize) or (isinstance(step, Convert) and step.dtype == torch.float32):
        scaling = checked.gains_and_offsets(step, following, spec)
        return [Stage(pixels.write, replace(spec, dtype=torch.float32), (active, *scaling, False))]
    if isinstance(step, Color):
        return _lower_color(step, spec, active)
    if isinstance(step, Blur):
        return [Stage(pixels.blur, spec, (active, *checked.taps(step, spec)), in_place=True)]
    if not isinstance(step, Noise | Erase):
        return None
    noise = active, checked.array(step.seeds, spec, np.uint32), normal_quantiles().numpy()
    if isinstance(step, Noise):
        amounts = np.float32(step.mean), np.float32(step.sigma), step.clip
        return [Stage(pixels.add_noise, spec, (*noise, *amounts), in_place=True)]
    patch = checked.boxes(step, spec), _per_channel(step.value, spec), step.value is None
    return [Stage(pixels.erase, spec, (*noise, *patch), in_place=True)]


def _lower_warp(step: Warp, following: Any, spec: TensorSpec, active: np.ndarray) -> Stage:
    height, width = (following or step).size
    out, fill = replace(spec, height=height, width=width), _per_channel(step.fill, spec)
    if axes := checked.picked(step, following, spec):
        return Stage(warps.gather, out, (active, *axes, fill, step.fill is not None))
    wanted = active, *checked.chosen(step, following, spec)
    if isinstance(step, Resample):
        settings = *step.size, step.interpolation == "bicubic", step.antialias
        return Stage(resample.resample, out, (*wanted, checked.boxes(step, spec), *settings))
    assert isinstance(step, Affine)
    checked.require((spec.height + 3) * (spec.width + 3) < 2**31 - 64, step)
    place = *wanted, checked.array(step.inverse(), spec, np.float32), step.pads, fill
    if step.interpolation != "bilinear":
        return Stage(warps.affine_nearest, out, place)
    kernel = warps.affine_bytes if spec.dtype == torch.uint8 else warps.affine_floats
    return Stage(kernel, out, (*place, step.fill is not None))


def _lower_color(step: Color, spec: TensorSpec, active: np.ndarray) -> list[Stage]:
    checked.require(spec.channels in (1, 3), step)
    operations = np.where(active[:, None], checked.array(step.operations, spec, np.int64), NOTHING)
    factors = checked.array(step.factors, spec, np.float64)
    if spec.dtype == torch.uint8:  # results must fit 32 bits, and saturate long before this
        factors = factors.clip(-1e6, 1e6)
    return [
        Stage(kernel, spec, (slot.copy(), values.copy()), in_place=True, busy=busy)
        for slot, values in zip(operations.T, factors.T, strict=True)
        for kernel, handled in _COLOR_KERNELS
        if (busy := (slot[:, None] == list(handled)).any(1)).any()
    ]


def _per_channel(values: Sequence[Any] | None, spec: TensorSpec) -> np.ndarray:
    return spec.per_channel(values).view(storage_dtype(spec.dtype)).numpy()
