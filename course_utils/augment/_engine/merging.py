"""Merging consecutive warps into one resampling, for `Compose(merge_warps=True)`."""

from collections.abc import Sequence
from typing import Any

from ..steps import Affine, Branch, Gather, Relabel, Resample, Size, Step, Warp, output_size, total_matrix

# A bilinear sample reads two pixels along each axis, so up to this shrink it skips no input pixel.
_MAX_SHRINK = 2


def merge_warps(steps: Sequence[Step], count: int, size: Size) -> list[Step]:
    """Replace each run of consecutive warps by one affine warp, where possible. The input has `size`.

    What is merged depends on the pipeline and the sizes, never on the draws.
    """
    merged: list[Step] = []
    run: list[Any] = []
    run_input_size = size
    for step in steps:
        if isinstance(step, Relabel):  # Its place among the steps does not matter, so it ends no run.
            merged.append(step)
            continue
        if not (run and _can_join(run, step, run_input_size)):
            merged += _merge_run(run, count)
            run = []
            run_input_size = size
        if run or _can_join(run, step, size):
            run.append(step)
        elif isinstance(step, Branch):
            merged.append(step.replace(options=[merge_warps(each, count, size) for each in step.options]))
        else:
            merged.append(step)
        size = output_size([step], size)
    return merged + _merge_run(run, count)


def _can_join(run: list[Warp], step: Step, size: Size) -> bool:
    """Whether `step` can join `run`, whose input has `size`."""
    if not isinstance(step, (Gather, Resample, Affine)):  # its torch code may do more than its matrix says
        return False
    if step.interpolation in ("bicubic", "lanczos", "nearest"):  # the merged warp has no such sampling
        return False
    if isinstance(step, Gather) and step.pads and step.fill is None:  # nor can it pad by repeating pixels
        return False
    if step.pads and any(other.pads and other.fill != step.fill for other in run):  # and it has one fill
        return False
    down = across = 1.0
    for warp in (*run, step):
        if isinstance(warp, Resample) and warp.antialias:
            down = down * size[0] / warp.size[0]
            across = across * size[1] / warp.size[1]
        size = warp.size
    return max(down, across) <= _MAX_SHRINK


def _merge_run(run: list[Warp], count: int) -> list[Step]:
    """Return the run as one affine warp, or as it is if it holds only gathers and at most one resize."""
    resizes = [step for step in run if isinstance(step, Resample)]
    affines = [step for step in run if isinstance(step, Affine)]
    if len(run) < 2 or (not affines and len(resizes) < 2):
        return list(run)
    bilinear = any(step.interpolation == "bilinear" for step in run)
    fills = [step.fill for step in run if step.pads]
    return [
        Affine(
            matrices=total_matrix(run, count),
            size=run[-1].size,
            interpolation="bilinear" if bilinear else "nearest-exact",
            fill=fills[0] if fills else None,
            pads=bool(fills),
            tilts=any(step.tilts for step in affines),
        )
    ]
