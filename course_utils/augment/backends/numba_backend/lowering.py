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
from . import color, gathers, pixels, resample, warps

_COMPUTE_DTYPES = (torch.uint8, torch.float32)
# Any other kind of step, even a subclass, runs its own torch code. So does a branch that holds one.
_IN_BRANCHES = {S.Affine, S.Blur, S.Branch, S.Color, S.Erase, S.Gather, S.Noise}
_COMPILED = {*_IN_BRANCHES, S.Convert, S.Resample, S.Standardize}
_PADDINGS = {"reflect": gathers.REFLECT, "symmetric": gathers.SYMMETRIC}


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
    kinds = _COMPILED if active is None else _IN_BRANCHES
    stages: list[Stage] = []
    used = 0
    while used < len(steps) and type(step := steps[used]) in kinds and checked.can_sample(step):
        if active is not None and S.output_size([step], spec.size) != spec.size:
            break  # the samples that pass through would be left at another size
        following = steps[used + 1] if used + 1 < len(steps) else None
        if active is not None or not checked.joins(step, following):
            following = None
        new = _lower_one(step, following, spec, _everyone(spec.count) if active is None else active)
        if new is None:
            break
        spec = new[-1].spec if new else spec
        stages += new
        used += 1 if following is None else 2
    return stages, used


def copying(spec: TensorSpec) -> Stage:
    """Return a stage that copies the batch into contiguous memory."""
    return _lower_warp(S.Gather(size=spec.size), None, spec, _everyone(spec.count))


def _lower_one(step: Step, following: Any, spec: TensorSpec, active: np.ndarray) -> list[Stage] | None:
    """Return the stages for `step`, and for `following` if one is given, or None if there is no kernel."""
    if isinstance(step, S.Branch):
        return _lower_branch(step, spec, active)
    if spec.dtype not in _COMPUTE_DTYPES and not checked.only_moves(step, spec):
        return None
    if isinstance(step, S.Warp):
        return [_lower_warp(step, following, spec, active)]
    if isinstance(step, S.Standardize) or (isinstance(step, S.Convert) and step.dtype == torch.float32):
        floats = TensorSpec(torch.float32, *spec.shape(spec.count))
        nontemporal = False  # decided later, when the size of the result is known
        return [Stage(pixels.write, floats, (checked.scaling(spec, step, following or step), nontemporal))]
    if isinstance(step, S.Color):
        checked.require(spec.channels in (1, 3) and step.operations.shape == step.factors.shape, step)
        operations = checked.array(step.operations, spec, np.int8)
        if active is not _everyone(spec.count):
            operations[~active] = S.NOTHING
        return [
            Stage(
                color.adjust, spec, (operations, checked.array(step.factors, spec, np.float64)), in_place=True
            )
        ]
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


def _lower_warp(step: Any, following: Any, spec: TensorSpec, active: np.ndarray) -> Stage:
    out = TensorSpec(spec.dtype, spec.count, spec.channels, *(following or step).size)
    fill = checked.per_channel(step.fill, spec.dtype, spec.channels)
    if isinstance(step, S.Gather):
        windows = _windows(step, spec.count, spec.size)
        if active is not _everyone(spec.count):
            windows = np.where(active, windows, _windows(None, spec.count, spec.size))
        fills = step.pads and step.fill is not None
        padding = gathers.FILL if fills else _PADDINGS.get(step.padding_mode, gathers.EDGE)
        return Stage(gathers.gather, out, (windows, padding, fill), any_layout=True)
    windows = _windows(following, spec.count, step.size)  # what a following crop or flip keeps of the output
    if isinstance(step, S.Resample):
        boxes = checked.boxes(step, spec, dtype=np.float64)
        if step.interpolation.startswith("nearest"):
            axes = (checked.array(step.nearest_axis(axis), spec, np.int32) for axis in (0, 1))
            return Stage(gathers.pick, out, (windows, *axes), any_layout=True)
        settings = _plain(step.size), step.interpolation == "bicubic", step.antialias
        return Stage(resample.resample, out, (windows, boxes, *settings), any_layout=True)
    # The kernels index a plane, with the border that they add to it, in 32 bits.
    checked.require((spec.height + 3) * (spec.width + 3) < 2**31 - 64, step)
    arguments = active, windows, checked.array(step.inverse(), spec, np.float32), step.pads, fill
    if step.interpolation == "bilinear":
        return Stage(warps.bilinear, out, (*arguments, step.fill is not None))
    return Stage(warps.nearest, out, arguments)


def _windows(step: S.Gather | None, count: int, source: S.Size) -> np.ndarray:
    """Return the windows of a step, or else those that keep all of the source."""
    if step is None:
        return S.Gather(size=source).windows(count)
    windows = step.windows(count)
    checked.require(step.pads or gathers.lie_inside(windows, _plain(step.size), _plain(source)), step)
    return windows


def _plain(size: S.Size) -> S.Size:
    """Return a size as a tuple of ints, since numba would compile again for any other type."""
    return int(size[0]), int(size[1])


@lru_cache(maxsize=16)
def _everyone(count: int) -> np.ndarray:
    """Every call gets the same array, which kernels only read."""
    return np.ones(count, dtype=bool)
