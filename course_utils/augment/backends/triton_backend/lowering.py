"""Steps as launches of kernels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ... import _steps
from ..._steps import Affine, Blur, Branch, Color, Convert, Erase, Noise, Resample, Standardize, Step, Warp
from .. import checked
from ..checked import Form
from . import color, pixels, warps
from .launching import ARITHMETIC, Lane, Stage, run_stages, storage, tile_count

_MEASURED = [_steps.CONTRAST, _steps.AUTOCONTRAST, _steps.EQUALIZE]
_NEEDS_COLOUR = [_steps.SATURATION, _steps.HUE, _steps.GRAYSCALE]
_TILES_A_PART = 8


@dataclass(frozen=True)
class _Finish:
    """A conversion and a normalisation, done by the kernel before them as it writes."""

    dtype: torch.dtype
    scaling: np.ndarray


def form_after(steps: Sequence[Step], form: Form) -> Form:
    height, width = _steps.output_size(steps, form.size)
    dtype = next((step.dtype for step in reversed(steps) if isinstance(step, Convert)), form.dtype)
    return Form(dtype, form.count, form.channels, height, width)


def supported(steps: Sequence[Step], form: Form) -> int:
    """How many of the first steps there are kernels for."""
    for position, step in enumerate(steps):
        if isinstance(step, Branch):
            fits = all(supported(option, form) == len(option) for option in step.options)
        elif isinstance(step, Convert):
            fits = form.dtype in ARITHMETIC and step.dtype in ARITHMETIC and step.dtype.is_floating_point
        else:
            fits = form.dtype in ARITHMETIC or checked.only_moves(step, form)
        if not fits:
            return position
        form = form_after([step], form)
    return len(steps)


def lower(steps: Sequence[Step], lane: Lane, last: _Finish | None = None) -> list[Stage]:
    """At least one stage, for steps that are `supported`. `last` is done on top of them."""
    stages: list[Stage] = []
    left = list(steps)
    while left or last or not stages:
        step = following = None
        if left and not isinstance(left[0], Convert | Standardize):
            step, following = _take(left)
        form = form_after([s for s in (step, following) if s], lane.form)
        if left and isinstance(left[0], Convert | Standardize):
            write, standardize = _take(left)
            dtype = form_after([write], form).dtype
            finish: _Finish | None = _Finish(dtype, checked.gains_and_offsets(write, standardize, form))
        else:
            finish, last = (None, last) if left else (last, None)
        stages += _lower_one(step, following, lane, form, finish)
        lane = lane.after(stages[-1].form)
    return stages


def _take(steps: list[Step]) -> tuple[Any, Any]:
    step = steps.pop(0)
    return step, steps.pop(0) if steps and checked.joins(step, steps[0]) else None


def _lower_one(step: Any, following: Any, lane: Lane, form: Form, finish: _Finish | None) -> list[Stage]:
    """`form` is what the steps give, before `finish`."""
    out = replace(form, dtype=finish.dtype) if finish else form
    whole, scaling = form.dtype == torch.uint8, finish.scaling if finish else None

    def stage(kernel: Any, *arrays: Any, numbers: Sequence[int] = (), **constants: Any) -> list[Stage]:
        return [Stage(out, lane.launcher(kernel, form.size, numbers, (scaling, *arrays), **constants))]

    if step is None:
        return stage(warps.gather, None, None, None)
    if isinstance(step, Branch):
        return [_lower_branch(step, lane, out, finish)]
    if isinstance(step, Warp):
        fill = None if step.fill is None else storage(form.per_channel(step.fill))
        if axes := checked.picked(step, following, lane.form):
            return stage(warps.gather, *axes, fill)
        wanted = checked.chosen(step, following, lane.form) if following else (None, None)
        if isinstance(step, Resample):
            boxes, (height, width) = checked.boxes(step, lane.form), step.size
            settings: dict[str, Any] = {
                "CUBIC": step.interpolation == "bicubic",
                "ANTIALIAS": step.antialias,
                "WHOLE": whole,
            }
            between = replace(form, dtype=torch.uint8 if whole else torch.float32, height=lane.form.height)
            arrays = None, wanted[1], boxes
            first = lane.launcher(warps.resample, between.size, [width], arrays, DOWN=False, **settings)
            lane = lane.after(between)
            second = stage(warps.resample, wanted[0], boxes, numbers=[height], DOWN=True, **settings)
            return [Stage(between, first), *second]
        assert isinstance(step, Affine)
        settings = {"PADS": step.pads, "BILINEAR": step.interpolation == "bilinear", "WHOLE": whole}
        return stage(warps.affine, *wanted, checked.array(step.inverse(), form, np.float32), fill, **settings)
    if isinstance(step, Color):
        return [Stage(out, _lower_color(step, lane, scaling))]
    if isinstance(step, Blur):
        (across, down), between = checked.taps(step, form), replace(form, dtype=torch.float32)
        first = lane.launcher(
            pixels.blur, form.size, [across.shape[1]], (None, across), DOWN=False, WHOLE=False
        )
        lane = lane.after(between)
        return [
            Stage(between, first),
            *stage(pixels.blur, down, numbers=[down.shape[1]], DOWN=True, WHOLE=whole),
        ]
    assert isinstance(step, Noise | Erase)
    seeds = checked.array(step.seeds, form, np.int64)
    if isinstance(step, Noise):
        amounts = np.array([step.mean, step.sigma], np.float32)
        (noisy,) = stage(pixels.add_noise, seeds, amounts, CLIP=step.clip, WHOLE=whole)
    else:
        value = None if step.value is None else form.per_channel(step.value)
        (noisy,) = stage(pixels.erase, seeds, checked.boxes(step, form), value)
    launch: Any = noisy.run
    return [Stage(out, lambda source, target: launch(source, target, _quantiles(source.device)))]


def _lower_branch(step: Branch, lane: Lane, out: Form, finish: _Finish | None) -> Stage:
    """Every option is launched over the whole batch, and fills in the samples that chose it."""
    choice, active = checked.array(step.choice, out, np.int64), True if lane.active is None else lane.active
    checked.require(((choice >= 0) & (choice < len(step.options))).all(), step)
    options = [
        lower(option, replace(lane, active=active & (choice == number)), finish)
        for number, option in enumerate(step.options)
    ]
    checked.require(all(stages[-1].form == out for stages in options), step)

    def run(source: Tensor, target: Tensor) -> None:
        for stages in options:
            run_stages(source, stages, target)

    return Stage(out, run)


def _lower_color(step: Color, lane: Lane, scaling: np.ndarray | None) -> Any:
    form, whole = lane.form, lane.form.dtype == torch.uint8
    operations = checked.array(step.operations, form, np.int32)
    factors, slots = checked.array(step.factors, form, np.float64), operations.shape[1]
    remaps = max(step.possible) >= _steps.POSTERIZE
    checked.require(form.channels in (1, 3) and (slots == 1 or not remaps), step)
    if form.channels == 1:
        operations[np.isin(operations, _NEEDS_COLOUR)] = _steps.NOTHING
    amounts = np.stack([factors, 1 - factors], -1)
    if remaps:
        posterize, solarize = operations == _steps.POSTERIZE, operations == _steps.SOLARIZE
        amounts[posterize, 0] = 2 ** np.floor(factors[posterize])
        amounts[solarize, 0] *= 255 if whole else 1
    parts = min(color.MOST_PARTS.value, -(-tile_count(form.size) // _TILES_A_PART))
    arrays, numbers = (operations, amounts.astype(np.float32)), [parts]
    settings: dict[str, Any] = {"SLOTS": slots, "WHOLE": whole, "RGB": form.channels == 3, "REMAPS": remaps}
    apply = lane.launcher(color.adjust, form.size, numbers, (scaling, *arrays), **settings)
    if step.possible.isdisjoint(_MEASURED):
        return lambda source, target: apply(source, target, None, None)
    measure = lane.launcher(color.measure, form.size, numbers, arrays, parts, **settings)
    tabulate = (
        lane.launcher(color.tabulate, form.size, numbers, arrays[:1], form.channels) if remaps else None
    )

    def run(source: Tensor, target: Tensor) -> None:
        moments = source.new_empty((form.count, parts, 3, 2), dtype=torch.float32)
        counts = tables = None
        if tabulate:
            counts = source.new_empty((form.count, parts, 3, 256), dtype=torch.int32)
            tables = source.new_empty((form.count, 3, 256), dtype=torch.uint8)
        measure(source, moments, counts)
        if tabulate:
            tabulate(counts, tables)
        apply(source, target, moments, tables)

    return run


@cache
def _quantiles(device: torch.device) -> Tensor:
    return _steps.normal_quantiles().to(device)
