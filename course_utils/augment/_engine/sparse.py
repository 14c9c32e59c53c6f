"""Moving keypoints and boxes with the warps."""

from collections import defaultdict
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
from ..steps import Branch, Convert, Gather, KeepBoxes, Resample, Step, Warp, walk
from .specialise import dtype_for

Job = Callable[[], dict[Path, Tensor]]
# Takes points or boxes, and for each entry along their first dimension the number of its sample.
Operation = Callable[[Tensor, Tensor | slice], Tensor]


def prepare_sparse(sample: Sample, steps: Sequence[Step], staging: StagingBuffer) -> list[Job]:
    """Return the jobs that move the keypoints, boxes and visibility.

    The entries of a per-sample list share one job, so that the number of jobs does not grow with the batch.
    """
    groups: dict[Any, list[Target]] = defaultdict(list)
    for target in sample.targets.values():
        if target.kind not in DENSE:
            groups[_group_key(target)].append(target)
    return [_prepare_group(group, sample, steps, staging) for group in groups.values()]


def _moves_alone(target: Target) -> bool:
    return target.row is None or target.kind is Visibility


def _group_key(target: Target) -> tuple[Any, ...]:
    """Return a key that targets share if they come from one list and can be concatenated."""
    if _moves_alone(target):
        return (target.path,)
    value = target.value
    return target.path[:-1], value.dtype, value.device, getattr(value, "format", None), _clamping_mode(target)


def _clamping_mode(target: Target) -> str | None:
    return getattr(target.value, "clamping_mode", None)


def _prepare_group(group: list[Target], sample: Sample, steps: Sequence[Step], staging: StagingBuffer) -> Job:
    first = group[0]
    pieces = [unwrap(target.value) for target in group]
    device = pieces[0].device
    clamped = _clamping_mode(first) in (("soft", "hard") if sample.clamps_boxes else ("hard",))
    operations = list(_operations(steps, sample.count, first, clamped, staging))

    def move(data: Tensor, rows: Tensor | slice) -> Tensor:
        for operation in operations:
            data = operation(data, rows)
        return data

    # The copies are for when no operation makes a new tensor.
    if _moves_alone(first) and sample.batched and first.row is None:
        return lambda: {first.path: move(pieces[0].clone(), slice(None))}
    if _moves_alone(first):
        return lambda: {first.path: move(pieces[0].clone()[None], slice(None))[0]}
    counts = [piece.shape[:-1].numel() for piece in pieces]  # of points or boxes
    group_rows = np.array([target.row for target in group], np.int64)
    entry_rows = staging.add(np.repeat(group_rows, counts), device)

    def move_together() -> dict[Path, Tensor]:
        joined = torch.cat([piece.flatten(0, -2) for piece in pieces])
        moved = move(joined, entry_rows()).split(counts)
        return {
            target.path: new.view(old.shape) for target, old, new in zip(group, pieces, moved, strict=True)
        }

    return move_together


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
            move = _bend_boxes(step, count) if bends else _move_boxes(stage(step.matrix(count)))
            canvas = stage(np.array(step.size[::-1], np.float32)) if clamped and step.clamps else None
            yield _on_boxes(target, move, canvas, tilts=type(step) not in (Gather, Resample))
        elif isinstance(step, Warp | Branch) and target.kind is KeyPoints:
            if bends:
                yield _bend_points(step, count)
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

    def run(boxes: Tensor, rows: Tensor | slice) -> Tensor:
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
    def move(corners: Tensor, rows: Tensor | slice) -> Tensor:
        entries = matrix()[rows].to(corners).view(-1, *[1] * (corners.ndim - 2), 3, 3)
        # Each new coordinate is a sum of two terms, so it is least where both are.
        terms = (corners[..., None, :] * entries[..., :2, :2]).sort(-3).values
        return terms.sum(-1) + entries[..., :2, 2]

    return move


def _move_points(matrix: PendingTensor) -> Operation:
    return lambda points, rows: move_points(points, matrix()[rows])


def _bend(step: Any, count: int, edges: Tensor, rows: Tensor | slice) -> Tensor:
    """Follow a warp that is not affine. The step works on the CPU, so on a GPU this waits for the device."""
    samples = np.arange(count) if isinstance(rows, slice) else rows.cpu().numpy()
    points = edges.detach().cpu().double().reshape(-1, 2).numpy()
    moved = step.move(points, count, np.repeat(samples, edges.shape[1:-1].numel()))
    return torch.from_numpy(moved).to(edges).view(edges.shape)


def _bend_points(step: Step, count: int) -> Operation:
    return lambda points, rows: _rounded_like(_bend(step, count, _precise(points) + 0.5, rows) - 0.5, points)


def _bend_boxes(step: Warp, count: int) -> Operation:
    def move(corners: Tensor, rows: Tensor | slice) -> Tensor:
        starts = corners.flatten(-2)[..., [0, 1, 2, 1, 2, 3, 0, 3]].unflatten(-1, (4, 1, 2))
        # A side may bulge, so points all along it are moved.
        shares = torch.linspace(0, 1, 2 + max(step.size) // 4).to(corners)[:, None]
        outline = _bend(step, count, starts.lerp(starts.roll(1, -3), shares).flatten(-3, -2), rows)
        return torch.stack([outline.amin(-2), outline.amax(-2)], -2)

    return move


def _keep(target: Target, windows: PendingTensor) -> Operation:
    def keep(corners: Tensor, rows: Tensor | slice) -> Tensor:
        window = windows()[rows].to(corners).view(-1, *[1] * (corners.ndim - 3), 2, 2).flip(-1)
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


def _convert(dtype: torch.dtype, data: Tensor, rows: Tensor | slice) -> Tensor:
    return data.to(dtype)


def _only_where(chosen: PendingTensor, operation: Operation) -> Operation:
    def run(data: Tensor, rows: Tensor | slice) -> Tensor:
        broadcast_shape = [len(data)] + [1] * (data.ndim - 1)
        return torch.where(chosen()[rows].view(broadcast_shape), operation(data, rows), data)

    return run
