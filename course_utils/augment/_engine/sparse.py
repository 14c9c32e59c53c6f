"""Moving keypoints and boxes with the warps."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import box_convert
from torchvision.tv_tensors import BoundingBoxes, KeyPoints

from ..._core.sample import DENSE, Sample, Target
from ..._core.tree import Path
from ...targets import Visibility, for_pixel_indices, move_points, unwrap
from ..backends.staging import PendingTensor, StagingBuffer
from ..steps import Branch, Convert, Gather, KeepBoxes, Resample, Size, Step, Warp, walk
from ..steps._tensors import like
from . import lists
from .specialise import dtype_for

Job = Callable[[], dict[Path, Tensor]]
# Takes points (N, 2) or boxes (N, 4), and the number of each one's sample.
Operation = Callable[[Tensor, Tensor], Tensor]


def prepare_sparse(sample: Sample, steps: Sequence[Step], staging: StagingBuffer) -> list[Job]:
    """Return the jobs that move the keypoints, boxes and visibility. Those of a per-sample list share one."""
    groups = lists.groups_of(target for target in sample.targets.values() if target.kind not in DENSE)
    return [_prepare_group(group, sample, steps, staging) for group in groups]


def _clamping_mode(target: Target) -> str | None:
    return getattr(target.value, "clamping_mode", None)


def _prepare_group(group: list[Target], sample: Sample, steps: Sequence[Step], staging: StagingBuffer) -> Job:
    first = group[0]
    dims = 0 if first.kind is Visibility else 1
    clamped = _clamping_mode(first) in (("soft", "hard") if sample.clamps_boxes else ("hard",))
    operations = list(_operations(steps, sample.count, first, clamped, staging))
    rows = staging.add(lists.rows_of(group, sample, dims), first.value.device)

    def move() -> dict[Path, Tensor]:
        data = lists.concatenate([unwrap(target.value) for target in group], dims)
        for operation in operations:
            data = operation(data, rows())
        return lists.separate(data, group, dims)

    return move


def _operations(
    steps: Sequence[Step], count: int, target: Target, clamped: bool, staging: StagingBuffer
) -> Iterator[Operation]:
    def stage(array: np.ndarray) -> PendingTensor:
        return staging.add(array, target.value.device)

    is_boxes = target.kind is BoundingBoxes
    for step in steps:
        bends = any(isinstance(inner, Warp) and inner.bends for inner in walk([step]))
        if isinstance(step, Branch) and (is_boxes or bends):
            for number, option in enumerate(step.options):
                for operation in _operations(option, count, target, clamped, staging):
                    yield _only_where(stage(step.choice == number), operation)
        elif isinstance(step, KeepBoxes) and is_boxes and step.chosen.any():
            keep = _on_boxes(target, _keep(target, stage(step.windows)), None, tilts=False)
            yield keep if step.chosen.all() else _only_where(stage(step.chosen), keep)
        elif isinstance(step, Warp) and is_boxes:
            move = (
                _bend_boxes(_bend(step, count, stage), step.size)
                if bends
                else _move_boxes(stage(step.matrix(count)))
            )
            canvas = stage(np.array(step.size[::-1], np.float32)) if clamped and step.clamps else None
            yield _on_boxes(target, move, canvas, tilts=type(step) not in (Gather, Resample))
        elif isinstance(step, Warp | Branch) and target.kind is KeyPoints:
            if bends:
                yield _bend_points(_bend(step, count, stage))
            else:
                yield _move_points(stage(for_pixel_indices(step.matrix(count))))
        elif isinstance(step, Convert) and (dtype := dtype_for(step, target)):
            yield partial(_convert, dtype)


def _on_boxes(target: Target, move: Operation, canvas: PendingTensor | None, tilts: bool) -> Operation:
    """Make an operation on boxes from one on their low and high corners (..., 2, 2).

    The result is cut off at the (width, height) of `canvas`. A box without an area never gains one: a
    negative side counts as zero, and a line that a move `tilts` becomes a point.
    """
    box_format = target.value.format.name.lower()

    def has_area(corners: Tensor) -> Tensor:
        return (corners.diff(dim=-2) > 0).all(-1, keepdim=True)

    def run(boxes: Tensor, rows: Tensor) -> Tensor:
        before = _in_format(_precise(boxes), box_format, "xyxy").unflatten(-1, (2, 2))
        after = move(before.maximum(before[..., :1, :]), rows)
        if canvas is not None:
            after = after.clamp(min=0).minimum(canvas())
        if tilts:
            after = torch.where(has_area(after) & ~has_area(before), after[..., :1, :], after)
        return _rounded_like(_in_format(after.flatten(-2), "xyxy", box_format), boxes)

    return run


def _in_format(boxes: Tensor, old: str, new: str) -> Tensor:
    return boxes if old == new else box_convert(boxes, old, new)


def _move_boxes(matrix: PendingTensor) -> Operation:
    def move(corners: Tensor, rows: Tensor) -> Tensor:
        entries = matrix()[rows].to(corners)[:, None]
        # Each new coordinate is a sum of two terms, so it is least where both are.
        terms = (corners[..., None, :] * entries[..., :2, :2]).sort(-3).values
        return terms.sum(-1) + entries[..., :2, 2]

    return move


def _move_points(matrix: PendingTensor) -> Operation:
    return lambda points, rows: move_points(points, matrix()[rows])


def _bend(step: Any, count: int, stage: Callable[[np.ndarray], PendingTensor]) -> Operation:
    """Return the operation that takes edge coordinates (N, P, 2) through a warp that is not affine."""

    def on_the_cpu(edges: Tensor, rows: Tensor) -> Tensor:
        """The step's own `move` works in NumPy, so on a GPU this waits for the device."""
        points = edges.detach().cpu().double().reshape(-1, 2).numpy()
        return like(step.move(points, count, rows.cpu().numpy().repeat(edges.shape[1])), edges).view(
            edges.shape
        )

    def project(edges: Tensor, rows: Tensor) -> Tensor:
        own = matrix()[rows][:, None]
        moved = (own[..., :2] * edges[..., None, :]).sum(-1) + own[..., 2]
        return (moved[..., :2] / moved[..., 2:].clamp(min=1e-6)).to(edges)  # as in `Warp.move`

    if type(step).move is not Warp.move:
        return on_the_cpu
    matrix = stage(step.matrix(count))
    return project


def _bend_points(bend: Operation) -> Operation:
    return lambda points, rows: _rounded_like(bend(_precise(points)[:, None] + 0.5, rows)[:, 0] - 0.5, points)


def _bend_boxes(bend: Operation, size: Size) -> Operation:
    def move(corners: Tensor, rows: Tensor) -> Tensor:
        left, top, right, bottom = corners.flatten(1).unbind(1)
        starts = torch.stack([left, top, right, top, right, bottom, left, bottom], 1).unflatten(1, (4, 1, 2))
        # A side may bulge, so points all along it are moved.
        shares = torch.linspace(0, 1, 2 + max(size) // 4, device=corners.device).to(corners)[:, None]
        border = bend(starts.lerp(starts.roll(1, 1), shares).flatten(1, 2), rows)
        return torch.stack([border.amin(1), border.amax(1)], 1)

    return move


def _keep(target: Target, windows: PendingTensor) -> Operation:
    def keep(corners: Tensor, rows: Tensor) -> Tensor:
        window = windows()[rows].to(corners).view(-1, 2, 2).flip(-1)
        low, high = window[..., :1, :], window.sum(-2, keepdim=True)
        centres = corners.mean(-2, keepdim=True)
        inside = ((low < centres) & (centres < high)).all(-1, keepdim=True)
        return torch.where(inside, corners.clamp(low, high) if _clamping_mode(target) else corners, low)

    return keep


def _precise(data: Tensor) -> Tensor:
    return data.to(torch.promote_types(data.dtype, torch.float32))


def _rounded_like(moved: Tensor, data: Tensor) -> Tensor:
    """Return to the dtype of `data`, unless that holds only whole numbers."""
    return moved.to(data.dtype) if data.is_floating_point() else moved


def _convert(dtype: torch.dtype, data: Tensor, rows: Tensor) -> Tensor:
    return data.to(dtype)


def _only_where(chosen: PendingTensor, operation: Operation) -> Operation:
    def run(data: Tensor, rows: Tensor) -> Tensor:
        return torch.where(chosen()[rows][:, None], operation(data, rows), data)

    return run
