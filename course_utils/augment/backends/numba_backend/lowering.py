"""Lowering: turning steps into calls of kernels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np
import torch

from ... import steps as S
from ...steps import Step
from .. import checked
from ..checked import TensorSpec
from . import color, pixels, resample, warps
from .indices import gather_indices

_COMPUTE_DTYPES = (torch.uint8, torch.float32)
# Any other kind of step, even a subclass, runs its own torch code.
_COMPILED = {
    S.Affine,
    S.Blur,
    S.Branch,
    S.Color,
    S.Convert,
    S.Erase,
    S.Gather,
    S.Noise,
    S.Resample,
    S.Standardize,
}
_COLOR_KERNELS = (
    (color.blend, {S.BRIGHTNESS, S.CONTRAST, S.SATURATION, S.GRAYSCALE}),
    (color.shift_hue, {S.HUE}),
    (color.remap, {S.POSTERIZE, S.SOLARIZE, S.AUTOCONTRAST, S.EQUALIZE}),
    (color.sharpen, {S.SHARPNESS}),
)


def storage_dtype(dtype: torch.dtype) -> torch.dtype:
    """Return the dtype that kernels see. What they cannot compute in, they can still move as integers."""
    return dtype if dtype in _COMPUTE_DTYPES else checked.as_integers(dtype)


@cache
def array_dtype(dtype: torch.dtype) -> np.dtype:
    """Return `storage_dtype` as a NumPy dtype."""
    return np.dtype(str(storage_dtype(dtype)).removeprefix("torch."))


@dataclass(eq=False, slots=True)
class Stage:
    """One call, `kernel(source, target, first, *arguments)`. There is no `target` if it works in place.

    `source` is a chunk of the batch that starts at sample `first`. The arguments cover the whole batch, and
    `spec` describes the batch after the call.
    """

    kernel: Callable[..., None]
    spec: TensorSpec
    arguments: tuple[Any, ...]
    in_place: bool = False
    any_layout: bool = False
    """Whether `source` may have any strides."""
    changes: list[bool] | None = None
    """For each sample, whether the stage changes it. None means that it changes all."""


def lower(
    steps: Sequence[Step], spec: TensorSpec, active: np.ndarray | None = None
) -> tuple[list[Stage], int]:
    """Lower the steps, up to the first that has no kernel. Return the stages, and how many steps they cover.

    `active` is given inside a branch, and the samples that are not active pass through unchanged.
    """
    in_branch = active is not None
    if active is None:
        active = _all_active(spec.count)
    stages: list[Stage] = []
    used = 0
    while used < len(steps):
        step = steps[used]
        if in_branch and S.output_size([step], spec.size) != spec.size:
            break  # the samples that pass through would be left at another size
        following = steps[used + 1] if used + 1 < len(steps) else None
        if in_branch or not checked.joins(step, following):
            following = None
        has_kernel = type(step) in _COMPILED and checked.can_sample(step)
        new = _lower_one(step, following, spec, active) if has_kernel else None
        if new is None:
            break
        if new:
            spec = new[-1].spec
        stages += new
        used += 1 if following is None else 2
    return stages, used


def _lower_one(step: Step, following: Any, spec: TensorSpec, active: np.ndarray) -> list[Stage] | None:
    """Return the stages for `step`, and for `following` if one is given, or None if there is no kernel."""
    if isinstance(step, S.Branch):
        return _lower_branch(step, spec, active)
    if spec.dtype not in _COMPUTE_DTYPES and not checked.only_moves(step, spec):
        return None
    if isinstance(step, S.Warp):
        return [_lower_warp(step, following, spec, active)]
    if isinstance(step, S.Standardize) or (isinstance(step, S.Convert) and step.dtype == torch.float32):
        gains, offsets = checked.scaling(spec, step, following or step)
        nontemporal = False  # decided later, when the size of the result is known
        floats = TensorSpec(torch.float32, *spec.shape(spec.count))
        return [Stage(pixels.write, floats, (active, gains, offsets, nontemporal))]
    if isinstance(step, S.Color):
        return _lower_color(step, spec, active)
    if isinstance(step, S.Blur):
        return [Stage(pixels.blur, spec, (active, *checked.taps(step, spec)), in_place=True)]
    if not isinstance(step, (S.Noise, S.Erase)):
        return None
    noise = active, checked.array(step.seeds, spec, np.uint32), S.quantiles(getattr(step, "uniform", False))
    if isinstance(step, S.Noise):
        arguments = *noise, np.float32(step.mean), np.float32(step.sigma), step.clip
        return [Stage(pixels.add_noise, spec, arguments, in_place=True)]
    boxes = checked.boxes(step, spec)
    value = checked.per_channel(step.value, spec.dtype, spec.channels)
    return [Stage(pixels.erase, spec, (*noise, boxes, value, step.value is None), in_place=True)]


def _lower_branch(step: S.Branch, spec: TensorSpec, active: np.ndarray) -> list[Stage] | None:
    stages: list[Stage] = []
    choices = set(step.choice.tolist())
    for number, option in enumerate(step.options):
        if not option or number not in choices:
            continue
        chosen = active & (step.choice == number)
        new, used = lower(option, spec, chosen)
        if used < len(option):
            return None
        for stage in new:
            stage.changes = stage.changes or chosen.tolist()
        stages += new
    return stages


def _lower_warp(step: S.Warp, following: Any, spec: TensorSpec, active: np.ndarray) -> Stage:
    out = TensorSpec(spec.dtype, spec.count, spec.channels, *(following or step).size)
    fill = checked.per_channel(step.fill, spec.dtype, spec.channels)
    has_fill = step.fill is not None
    if isinstance(step, S.Gather):
        rows, columns = gather_indices(step, spec.count, spec.size)
        return Stage(warps.gather, out, (active, rows, columns, fill, has_fill), any_layout=True)
    # The rows and columns of the warp's output that a following crop or flip keeps.
    rows, columns = gather_indices(following or S.Gather(size=step.size), spec.count, step.size)
    if isinstance(step, S.Resample) and step.interpolation.startswith("nearest"):
        rows, columns = checked.nearest_indices(step, (rows, columns), spec)
        return Stage(warps.gather, out, (active, rows, columns, fill, has_fill), any_layout=True)
    if isinstance(step, S.Resample):
        boxes = checked.boxes(step, spec, dtype=np.float64)
        settings = *step.size, step.interpolation == "bicubic", step.antialias
        return Stage(resample.resample, out, (active, rows, columns, boxes, *settings), any_layout=True)
    assert isinstance(step, S.Affine)
    # The kernels index a plane, with the border that they add to it, in 32 bits.
    checked.require((spec.height + 3) * (spec.width + 3) < 2**31 - 64, step)
    inverse = checked.array(step.inverse(), spec, np.float32)
    arguments = active, rows, columns, inverse, step.pads, fill
    if step.interpolation != "bilinear":
        return Stage(warps.affine_nearest, out, arguments)
    kernel = warps.affine_bytes if spec.dtype == torch.uint8 else warps.affine_floats
    return Stage(kernel, out, (*arguments, has_fill))


def _lower_color(step: S.Color, spec: TensorSpec, active: np.ndarray) -> list[Stage]:
    checked.require(spec.channels in (1, 3), step)
    checked.require(len(step.operations) == len(step.factors) == spec.count, step)
    operations = step.operations
    if active is not _all_active(spec.count):
        operations = np.where(active[:, None], operations, S.NOTHING)
    stages = []
    for slot, codes in enumerate(operations.T.tolist()):
        needed = [(kernel, handled) for kernel, handled in _COLOR_KERNELS if not handled.isdisjoint(codes)]
        if not needed:
            continue
        factors = step.factors[:, slot].astype(np.float64)
        if spec.dtype == torch.uint8:  # results must fit 32 bits, and saturate long before this
            np.minimum(factors, 1e6, out=factors)
        arguments = np.array(codes, np.int64), factors
        for kernel, handled in needed:
            changes = list(map(handled.__contains__, codes))
            stages.append(Stage(kernel, spec, arguments, in_place=True, changes=changes))
    return stages


@lru_cache(maxsize=16)
def _all_active(count: int) -> np.ndarray:
    """Every call gets the same array, which kernels only read."""
    return np.ones(count, dtype=bool)
