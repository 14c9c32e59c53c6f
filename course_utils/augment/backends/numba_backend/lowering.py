"""Steps as calls of kernels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from ... import _steps
from ..._steps import Affine, Blur, Branch, Color, Convert, Erase, Noise, Resample, Standardize, Step, Warp
from .. import checked
from ..checked import Form
from . import color, pixels, resample, warps

_ARITHMETIC = (torch.uint8, torch.float32)
_COLOR_KERNELS = (
    (color.blend, {_steps.BRIGHTNESS, _steps.CONTRAST, _steps.SATURATION, _steps.GRAYSCALE}),
    (color.turn_hue, {_steps.HUE}),
    (color.remap, {_steps.POSTERIZE, _steps.SOLARIZE, _steps.AUTOCONTRAST, _steps.EQUALIZE}),
    (color.sharpen, {_steps.SHARPNESS}),
)


def storage_dtype(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype in _ARITHMETIC else checked.as_integers(dtype)


def array_dtype(form: Form) -> np.dtype:
    return np.dtype(str(storage_dtype(form.dtype)).removeprefix("torch."))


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
        joined = checked.joins(step, following) and not partial
        new = _lower_one(step, following if joined else None, form, active)
        if new is None:
            break
        stages += [replace(s, busy=active) if partial and s.busy is None else s for s in new]
        form, used = stages[-1].form if stages else form, used + 1 + joined
    return stages, form, used


def _lower_one(step: Step, following: Any, form: Form, active: np.ndarray) -> list[Stage] | None:
    if isinstance(step, Branch):
        stages: list[Stage] = []
        for number, option in enumerate(step.options):
            new, _, used = lower(option, form, active & (step.choice.numpy() == number))
            if used < len(option):
                return None
            stages += new
        return stages
    if form.dtype not in _ARITHMETIC and not checked.only_moves(step, form):
        return None
    if isinstance(step, Warp):
        return [_lower_warp(step, following, form, active)]
    if isinstance(step, Standardize) or (isinstance(step, Convert) and step.dtype == torch.float32):
        scaling = checked.gains_and_offsets(step, following, form)
        return [Stage(pixels.write, replace(form, dtype=torch.float32), (active, *scaling, False))]
    if isinstance(step, Color):
        return _lower_color(step, form, active)
    if isinstance(step, Blur):
        return [Stage(pixels.blur, form, (active, *checked.taps(step, form)), in_place=True)]
    if not isinstance(step, Noise | Erase):
        return None
    noise = active, checked.array(step.seeds, form, np.uint32), _steps.normal_quantiles().numpy()
    if isinstance(step, Noise):
        amounts = np.float32(step.mean), np.float32(step.sigma), step.clip
        return [Stage(pixels.add_noise, form, (*noise, *amounts), in_place=True)]
    patch = checked.boxes(step, form), _per_channel(step.value, form), step.value is None
    return [Stage(pixels.erase, form, (*noise, *patch), in_place=True)]


def _lower_warp(step: Warp, following: Any, form: Form, active: np.ndarray) -> Stage:
    height, width = (following or step).size
    out, fill = replace(form, height=height, width=width), _per_channel(step.fill, form)
    if axes := checked.picked(step, following, form):
        return Stage(warps.gather, out, (active, *axes, fill, step.fill is not None))
    wanted = active, *checked.chosen(step, following, form)
    if isinstance(step, Resample):
        settings = *step.size, step.interpolation == "bicubic", step.antialias
        return Stage(resample.resample, out, (*wanted, checked.boxes(step, form), *settings))
    assert isinstance(step, Affine)
    checked.require((form.height + 3) * (form.width + 3) < 2**31 - 64, step)
    place = *wanted, checked.array(step.inverse(), form, np.float32), step.pads, fill
    if step.interpolation != "bilinear":
        return Stage(warps.affine_nearest, out, place)
    kernel = warps.affine_bytes if form.dtype == torch.uint8 else warps.affine_floats
    return Stage(kernel, out, (*place, step.fill is not None))


def _lower_color(step: Color, form: Form, active: np.ndarray) -> list[Stage]:
    checked.require(form.channels in (1, 3), step)
    operations = np.where(active[:, None], checked.array(step.operations, form, np.int64), _steps.NOTHING)
    factors = checked.array(step.factors, form, np.float64)
    if form.dtype == torch.uint8:  # results must fit 32 bits, and saturate long before this
        factors = factors.clip(-1e6, 1e6)
    return [
        Stage(kernel, form, (slot.copy(), values.copy()), in_place=True, busy=busy)
        for slot, values in zip(operations.T, factors.T, strict=True)
        for kernel, handled in _COLOR_KERNELS
        if (busy := (slot[:, None] == list(handled)).any(1)).any()
    ]


def _per_channel(values: Sequence[Any] | None, form: Form) -> np.ndarray:
    return form.per_channel(values).view(storage_dtype(form.dtype)).numpy()
