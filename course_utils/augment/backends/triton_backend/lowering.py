"""Steps as launches of kernels."""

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
    """How many of the first steps there are kernels for."""
    for position, step in enumerate(steps):
        if isinstance(step, Branch):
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
    """At least one stage, for steps that are `supported`. `last` is done on top of them."""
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
            finish: _Finish | None = _Finish(dtype, checked.gains_and_offsets(write, standardize, spec))
        else:
            finish, last = (None, last) if left else (last, None)
        stages += _lower_one(step, following, context, spec, finish)
        context = context.after(stages[-1].spec)
    return stages


def _take(steps: list[Step]) -> tuple[Any, Any]:
    step = steps.pop(0)
    return step, steps.pop(0) if steps and checked.joins(step, steps[0]) else None


def _lower_one(
    step: Any, following: Any, context: LaunchContext, spec: TensorSpec, finish: _Finish | None
) -> list[Stage]:
    """`spec` is what the steps give, before `finish`."""
    out = replace(spec, dtype=finish.dtype) if finish else spec
    is_integer, scaling = spec.dtype == torch.uint8, finish.scaling if finish else None

    def stage(kernel: Any, *arrays: Any, numbers: Sequence[int] = (), **constants: Any) -> list[Stage]:
        return [Stage(out, context.launcher(kernel, spec.size, numbers, (scaling, *arrays), **constants))]

    if step is None:
        return stage(warps.gather, None, None, None)
    if isinstance(step, Branch):
        return [_lower_branch(step, context, out, finish)]
    if isinstance(step, Warp):
        fill = None if step.fill is None else storage(spec.per_channel(step.fill))
        if axes := checked.picked(step, following, context.spec):
            return stage(warps.gather, *axes, fill)
        wanted = checked.chosen(step, following, context.spec) if following else (None, None)
        if isinstance(step, Resample):
            boxes, (height, width) = checked.boxes(step, context.spec), step.size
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
        (across, down), between = checked.taps(step, spec), replace(spec, dtype=torch.float32)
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
        value = None if step.value is None else spec.per_channel(step.value)
        (noisy,) = stage(pixels.erase, seeds, checked.boxes(step, spec), value)
    launch: Any = noisy.run
    return [Stage(out, lambda source, target: launch(source, target, _quantiles(source.device)))]


def _lower_branch(step: Branch, context: LaunchContext, out: TensorSpec, finish: _Finish | None) -> Stage:
    """Every option is launched over the whole batch, and fills in the samples that chose it."""
    choice, active = (
        checked.array(step.choice, out, np.int64),
        True if context.active is None else context.active,
    )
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
    spec, is_integer = context.spec, context.spec.dtype == torch.uint8
    operations = checked.array(step.operations, spec, np.int32)
    factors, slots = checked.array(step.factors, spec, np.float64), operations.shape[1]
    remaps = max(step.possible) >= POSTERIZE
    checked.require(spec.channels in (1, 3) and (slots == 1 or not remaps), step)
    if spec.channels == 1:
        operations[np.isin(operations, _NEEDS_COLOUR)] = NOTHING
    amounts = np.stack([factors, 1 - factors], -1)
    if remaps:
        posterize, solarize = operations == POSTERIZE, operations == SOLARIZE
        amounts[posterize, 0] = 2 ** np.floor(factors[posterize])
        amounts[solarize, 0] *= 255 if is_integer else 1
    parts = min(color.MAX_PARTS.value, -(-tile_count(spec.size) // _TILES_PER_PART))
    arrays, numbers = (operations, amounts.astype(np.float32)), [parts]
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
    tabulate = (
        context.launcher(color.tabulate, spec.size, numbers, arrays[:1], spec.channels) if remaps else None
    )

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
