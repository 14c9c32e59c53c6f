"""Turns steps into launches of kernels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...steps import (
    AUTOCONTRAST,
    CONTRAST,
    EQUALIZE,
    GRAYSCALE,
    HUE,
    NOTHING,
    POSTERIZE,
    SATURATION,
    SOLARIZE,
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
    normal_quantiles,
    output_size,
)
from .. import checked
from ..checked import TensorSpec
from . import color, pixels, warps
from .launching import ARITHMETIC, LaunchContext, Stage, run_stages, storage, tile_count

_MEASURED = [CONTRAST, AUTOCONTRAST, EQUALIZE]
_NEEDS_COLOUR = [SATURATION, HUE, GRAYSCALE]
_TILES_PER_PART = 8


@dataclass(frozen=True)
class _Finish:
    """A conversion and a normalisation, done by the kernel before them as it writes."""

    dtype: torch.dtype
    scaling: np.ndarray


def spec_after(steps: Sequence[Step], spec: TensorSpec) -> TensorSpec:
    height, width = output_size(steps, spec.size)
    dtype = next((step.dtype for step in reversed(steps) if isinstance(step, Convert)), spec.dtype)
    return TensorSpec(dtype, spec.count, spec.channels, height, width)


def supported(steps: Sequence[Step], spec: TensorSpec) -> int:
    """Count the steps up to the first one that has no kernel."""
    for position, step in enumerate(steps):
        if not checked.has_kernel(step):
            fits = False
        elif isinstance(step, Branch):
            fits = all(supported(option, spec) == len(option) for option in step.options)
        elif isinstance(step, Convert):
            fits = spec.dtype in ARITHMETIC and step.dtype in ARITHMETIC and step.dtype.is_floating_point
        else:
            fits = spec.dtype in ARITHMETIC or checked.only_moves(step, spec)
        if not fits:
            return position
        spec = spec_after([step], spec)
    return len(steps)


def lower(steps: Sequence[Step], context: LaunchContext, last: _Finish | None = None) -> list[Stage]:
    """Return the stages, at least one, that run `supported` steps and then the conversion `last`."""
    stages: list[Stage] = []
    left = list(steps)
    while left or last or not stages:
        step = following = None
        if left and not isinstance(left[0], Convert | Standardize):
            step, following = _take(left)
        spec = spec_after([s for s in (step, following) if s], context.spec)
        if left and isinstance(left[0], Convert | Standardize):
            write, standardize = _take(left)
            dtype = spec_after([write], spec).dtype
            finish: _Finish | None = _Finish(
                dtype, np.stack(checked.gains_and_offsets(write, standardize, spec))
            )
        elif left:
            finish = None
        else:
            finish = last
            last = None
        stages += _lower_one(step, following, context, spec, finish)
        context = context.after(stages[-1].spec)
    return stages


def _take(steps: list[Step]) -> tuple[Any, Any]:
    """Remove and return the first step, and the second if one kernel does both."""
    step = steps.pop(0)
    if steps and checked.joins(step, steps[0]):
        return step, steps.pop(0)
    return step, None


def _lower_one(
    step: Any, following: Any, context: LaunchContext, spec: TensorSpec, finish: _Finish | None
) -> list[Stage]:
    """Return the stages of one step and the step joined to it. `spec` is their result before `finish`."""
    out = replace(spec, dtype=finish.dtype) if finish else spec
    is_integer = spec.dtype == torch.uint8
    scaling = finish.scaling if finish else None

    def stage(kernel: Any, *arrays: Any, numbers: Sequence[int] = (), **constants: Any) -> list[Stage]:
        return [Stage(out, context.launcher(kernel, spec.size, numbers, (scaling, *arrays), **constants))]

    if step is None:
        return stage(warps.gather, None, None, None)
    if isinstance(step, Branch):
        return [_lower_branch(step, context, out, finish)]
    if isinstance(step, Warp):
        fill = (
            None if step.fill is None else storage(checked.per_channel(step.fill, spec.dtype, spec.channels))
        )
        if isinstance(step, Gather):
            return stage(warps.gather, *checked.indices(step, spec, context.spec.size), fill)
        if isinstance(step, Resample) and step.interpolation.startswith("nearest"):
            kept = checked.indices(following or Gather(size=step.size), spec, step.size)
            return stage(warps.gather, *checked.nearest_indices(step, kept, context.spec), fill)
        wanted = checked.indices(following, spec, step.size) if following else (None, None)
        if isinstance(step, Resample):
            boxes = checked.boxes(step, context.spec)
            height, width = step.size
            settings: dict[str, Any] = {
                "CUBIC": step.interpolation == "bicubic",
                "ANTIALIAS": step.antialias,
                "IS_INTEGER": is_integer,
            }
            between = replace(
                spec, dtype=torch.uint8 if is_integer else torch.float32, height=context.spec.height
            )
            arrays = None, wanted[1], boxes
            first = context.launcher(warps.resample, between.size, [width], arrays, DOWN=False, **settings)
            context = context.after(between)
            second = stage(warps.resample, wanted[0], boxes, numbers=[height], DOWN=True, **settings)
            return [Stage(between, first), *second]
        assert isinstance(step, Affine)
        settings = {"PADS": step.pads, "BILINEAR": step.interpolation == "bilinear", "IS_INTEGER": is_integer}
        return stage(warps.affine, *wanted, checked.array(step.inverse(), spec, np.float32), fill, **settings)
    if isinstance(step, Color):
        return [Stage(out, _lower_color(step, context, scaling))]
    if isinstance(step, Blur):
        across, down = checked.taps(step, spec)
        between = replace(spec, dtype=torch.float32)
        first = context.launcher(
            pixels.blur, spec.size, [across.shape[1]], (None, across), DOWN=False, IS_INTEGER=False
        )
        context = context.after(between)
        return [
            Stage(between, first),
            *stage(pixels.blur, down, numbers=[down.shape[1]], DOWN=True, IS_INTEGER=is_integer),
        ]
    assert isinstance(step, Noise | Erase)
    seeds = checked.array(step.seeds, spec, np.int64)
    if isinstance(step, Noise):
        amounts = np.array([step.mean, step.sigma], np.float32)
        (noisy,) = stage(pixels.add_noise, seeds, amounts, CLIP=step.clip, IS_INTEGER=is_integer)
    else:
        value = None if step.value is None else checked.per_channel(step.value, spec.dtype, spec.channels)
        (noisy,) = stage(pixels.erase, seeds, checked.boxes(step, spec), value)
    launch: Any = noisy.run
    return [Stage(out, lambda source, target: launch(source, target, _quantiles(source.device)))]


def _lower_branch(step: Branch, context: LaunchContext, out: TensorSpec, finish: _Finish | None) -> Stage:
    """Every option is launched over the whole batch, and fills in the samples that chose it."""
    choice = checked.array(step.choice, out, np.int64)
    active = True if context.active is None else context.active
    checked.require(((choice >= 0) & (choice < len(step.options))).all(), step)
    options = [
        lower(option, replace(context, active=active & (choice == number)), finish)
        for number, option in enumerate(step.options)
    ]
    checked.require(all(stages[-1].spec == out for stages in options), step)

    def run(source: Tensor, target: Tensor) -> None:
        for stages in options:
            run_stages(source, stages, target)

    return Stage(out, run)


def _lower_color(step: Color, context: LaunchContext, scaling: np.ndarray | None) -> Any:
    spec = context.spec
    is_integer = spec.dtype == torch.uint8
    operations = checked.array(step.operations, spec, np.int32)
    factors = checked.array(step.factors, spec, np.float64)
    slots = operations.shape[1]
    remaps = max(step.possible) >= POSTERIZE
    checked.require(spec.channels in (1, 3) and (slots == 1 or not remaps), step)
    if spec.channels == 1:
        operations[np.isin(operations, _NEEDS_COLOUR)] = NOTHING
    amounts = np.stack([factors, 1 - factors], -1)
    if remaps:
        posterize = operations == POSTERIZE
        amounts[posterize, 0] = 2 ** np.floor(factors[posterize])
        amounts[operations == SOLARIZE, 0] *= 255 if is_integer else 1
    parts = min(color.MAX_PARTS.value, math.ceil(tile_count(spec.size) / _TILES_PER_PART))
    arrays = operations, amounts.astype(np.float32)
    numbers = [parts]
    settings: dict[str, Any] = {
        "SLOTS": slots,
        "IS_INTEGER": is_integer,
        "RGB": spec.channels == 3,
        "REMAPS": remaps,
    }
    apply = context.launcher(color.adjust, spec.size, numbers, (scaling, *arrays), **settings)
    if step.possible.isdisjoint(_MEASURED):
        return lambda source, target: apply(source, target, None, None)
    measure = context.launcher(color.measure, spec.size, numbers, arrays, parts, **settings)
    tabulate = None
    if remaps:
        tabulate = context.launcher(color.tabulate, spec.size, numbers, [operations], spec.channels)

    def run(source: Tensor, target: Tensor) -> None:
        moments = source.new_empty((spec.count, parts, 3, 2), dtype=torch.float32)
        counts = tables = None
        if tabulate:
            counts = source.new_empty((spec.count, parts, 3, 256), dtype=torch.int32)
            tables = source.new_empty((spec.count, 3, 256), dtype=torch.uint8)
        measure(source, moments, counts)
        if tabulate:
            tabulate(counts, tables)
        apply(source, target, moments, tables)

    return run


@cache
def _quantiles(device: torch.device) -> Tensor:
    return normal_quantiles().to(device)
