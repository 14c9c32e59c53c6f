"""`merge_warps`: several warps as one resampling."""

from collections.abc import Sequence
from dataclasses import replace

from ..steps import Affine, Branch, Gather, Relabel, Resample, Size, Step, Warp, output_size, total_matrix

# One bilinear sample reads two pixels a side, so it skips none up to this shrink.
_MAX_SHRINK = 2


def merge_warps(steps: Sequence[Step], size: Size) -> list[Step]:
    """What merges depends on the pipeline and the sizes, never on the draws."""
    merged: list[Step] = []
    run: list[Warp] = []
    start = size
    for step in steps:
        if isinstance(step, Relabel):  # commutes with everything
            merged.append(step)
            continue
        if not (isinstance(step, Warp) and _fits(run, step, start)):
            merged += _as_one(run)
            run, start = [], size
        if isinstance(step, Warp) and _fits(run, step, start):
            run.append(step)
        elif isinstance(step, Branch):
            merged.append(
                replace(step, options=tuple(tuple(merge_warps(option, size)) for option in step.options))
            )
        else:
            merged.append(step)
        size = output_size([step], size)
        start = start if run else size
    return merged + _as_one(run)


def _fits(run: list[Warp], step: Warp, size: Size) -> bool:
    """Whether `step` can join `run`, whose input has `size`."""
    if step.interpolation in ("bicubic", "nearest") or (
        isinstance(step, Gather) and step.pads and step.fill is None
    ):
        return False  # an affine warp has no such sampling, and cannot reflect
    if step.pads and any(other.pads and other.fill != step.fill for other in run):
        return False
    shrink = [1.0, 1.0]
    for warp in (*run, step):
        if isinstance(warp, Resample) and warp.antialias:
            shrink = [total * old / new for total, old, new in zip(shrink, size, warp.size, strict=True)]
        size = warp.size
    return max(shrink) <= _MAX_SHRINK


def _as_one(run: list[Warp]) -> list[Step]:
    resamplings = [step for step in run if not isinstance(step, Gather)]
    if len(run) < 2 or (len(resamplings) < 2 and not any(isinstance(step, Affine) for step in run)):
        return list(run)
    return [
        Affine(
            matrix=total_matrix(run, len(run[0].matrix)),
            size=run[-1].size,
            interpolation="bilinear"
            if any(step.interpolation == "bilinear" for step in run)
            else "nearest-exact",
            fill=next((step.fill for step in run if step.pads), None),
            pads=any(step.pads for step in run),
            tilts=any(isinstance(step, Affine) and step.tilts for step in run),
        )
    ]
