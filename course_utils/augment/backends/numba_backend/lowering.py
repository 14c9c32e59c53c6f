"""Lowering: turning steps into calls of kernels."""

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

_COMPUTE_DTYPES = (torch.uint8, torch.float32)
_COLOR_KERNELS = (
    (color.blend, {BRIGHTNESS, CONTRAST, SATURATION, GRAYSCALE}),
    (color.shift_hue, {HUE}),
    (color.remap, {POSTERIZE, SOLARIZE, AUTOCONTRAST, EQUALIZE}),
    (color.sharpen, {SHARPNESS}),
)


def storage_dtype(dtype: torch.dtype) -> torch.dtype:
    """Return the dtype that kernels see. What they cannot compute in, they can still move as integers."""
    return dtype if dtype in _COMPUTE_DTYPES else checked.as_integers(dtype)


def array_dtype(spec: TensorSpec) -> np.dtype:
    """Return `storage_dtype` as a NumPy dtype."""
    return np.dtype(str(storage_dtype(spec.dtype)).removeprefix("torch."))


@dataclass(frozen=True)
class Stage:
    """One call, `kernel(source, target, first, *arguments)`. There is no `target` if it works in place.

    `source` is a chunk of the batch that starts at sample `first`. The arguments cover the whole batch, and
    `spec` describes the batch after the call.
    """

    kernel: Callable[..., None]
    spec: TensorSpec
    arguments: tuple[Any, ...]
    in_place: bool = False
    changes: np.ndarray | None = None
    """For each sample, whether the stage changes it. None means that it changes all."""


def lower(
    steps: Sequence[Step], spec: TensorSpec, active: np.ndarray | None = None
) -> tuple[list[Stage], TensorSpec, int]:
    """Lower the steps, up to the first that has no kernel.

    Returns the stages, the spec of the batch after them, and the number of steps that they cover. `active`
    is given inside a branch, and the samples that are not active pass through unchanged.
    """
    in_branch = active is not None
    if active is None:
        active = np.ones(spec.count, dtype=bool)
    stages: list[Stage] = []
    used = 0
    while used < len(steps):
        step = steps[used]
        if in_branch and output_size([step], spec.size) != spec.size:
            break  # the samples that pass through would be left at another size
        following = steps[used + 1] if used + 1 < len(steps) else None
        if in_branch or not checked.joins(step, following):
            following = None
        new = _lower_one(step, following, spec, active)
        if new is None:
            break
        if in_branch:
            new = [replace(stage, changes=active) if stage.changes is None else stage for stage in new]
        if new:
            spec = new[-1].spec
        stages += new
        used += 1 if following is None else 2
    return stages, spec, used


def _lower_one(step: Step, following: Any, spec: TensorSpec, active: np.ndarray) -> list[Stage] | None:
    """Return the stages for `step`, and for `following` if one is given, or None if there is no kernel."""
    if isinstance(step, Branch):
        stages: list[Stage] = []
        for number, option in enumerate(step.options):
            new, _, used = lower(option, spec, active & (step.choice.numpy() == number))
            if used < len(option):
                return None
            stages += new
        return stages
    if spec.dtype not in _COMPUTE_DTYPES and not checked.only_moves(step, spec):
        return None
    if isinstance(step, Warp):
        return [_lower_warp(step, following, spec, active)]
    if isinstance(step, Standardize) or (isinstance(step, Convert) and step.dtype == torch.float32):
        gains, offsets = checked.gains_and_offsets(step, following, spec)
        nontemporal = False  # decided later, when the size of the result is known
        return [
            Stage(pixels.write, replace(spec, dtype=torch.float32), (active, gains, offsets, nontemporal))
        ]
    if isinstance(step, Color):
        return _lower_color(step, spec, active)
    if isinstance(step, Blur):
        return [Stage(pixels.blur, spec, (active, *checked.taps(step, spec)), in_place=True)]
    if not isinstance(step, Noise | Erase):
        return None
    noise = active, checked.array(step.seeds, spec, np.uint32), normal_quantiles().numpy()
    if isinstance(step, Noise):
        arguments = *noise, np.float32(step.mean), np.float32(step.sigma), step.clip
        return [Stage(pixels.add_noise, spec, arguments, in_place=True)]
    boxes = checked.boxes(step, spec)
    random = step.value is None
    return [Stage(pixels.erase, spec, (*noise, boxes, _per_channel(step.value, spec), random), in_place=True)]


def _lower_warp(step: Warp, following: Any, spec: TensorSpec, active: np.ndarray) -> Stage:
    height, width = (following or step).size
    out = replace(spec, height=height, width=width)
    fill = _per_channel(step.fill, spec)
    has_fill = step.fill is not None
    if axes := checked.picked(step, following, spec):
        return Stage(warps.gather, out, (active, *axes, fill, has_fill))
    rows, columns = checked.chosen(step, following, spec)
    if isinstance(step, Resample):
        boxes = checked.boxes(step, spec)
        cubic = step.interpolation == "bicubic"
        return Stage(
            resample.resample, out, (active, rows, columns, boxes, *step.size, cubic, step.antialias)
        )
    assert isinstance(step, Affine)
    # The kernels index a plane, with the border that they add to it, in 32 bits.
    checked.require((spec.height + 3) * (spec.width + 3) < 2**31 - 64, step)
    inverse = checked.array(step.inverse(), spec, np.float32)
    arguments = active, rows, columns, inverse, step.pads, fill
    if step.interpolation != "bilinear":
        return Stage(warps.affine_nearest, out, arguments)
    kernel = warps.affine_bytes if spec.dtype == torch.uint8 else warps.affine_floats
    return Stage(kernel, out, (*arguments, has_fill))


def _lower_color(step: Color, spec: TensorSpec, active: np.ndarray) -> list[Stage]:
    checked.require(spec.channels in (1, 3), step)
    operations = np.where(active[:, None], checked.array(step.operations, spec, np.int64), NOTHING)
    factors = checked.array(step.factors, spec, np.float64)
    if spec.dtype == torch.uint8:  # results must fit 32 bits, and saturate long before this
        factors = factors.clip(-1e6, 1e6)
    stages = []
    for slot_operations, slot_factors in zip(operations.T, factors.T, strict=True):
        for kernel, handled in _COLOR_KERNELS:
            changes = (slot_operations[:, None] == list(handled)).any(1)
            if changes.any():
                arguments = slot_operations.copy(), slot_factors.copy()
                stages.append(Stage(kernel, spec, arguments, in_place=True, changes=changes))
    return stages


def _per_channel(values: Sequence[Any] | None, spec: TensorSpec) -> np.ndarray:
    return spec.per_channel(values).view(storage_dtype(spec.dtype)).numpy()
