"""Moving keypoints and boxes with the warps."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import box_convert
from torchvision.tv_tensors import BoundingBoxes, KeyPoints

from ..._core.sample import Sample, Target
from ..._core.tree import Path
from ...targets import Visibility, for_pixel_indices, move_points, unwrap
from ..backends.staging import PendingTensor, StagingBuffer
from ..steps import Branch, Convert, Gather, KeepBoxes, Resample, Size, Step, Warp, walk
from ..steps._tensors import like
from . import lists
from .specialise import dtype_for

Job = Callable[[], dict[Path, Tensor]]
# Takes N points or boxes, and for each the parameters of its sample, such as a matrix.
Operation = Callable[[Tensor, Tensor], Tensor]


def prepare_sparse(group: list[Target], sample: Sample, steps: Sequence[Step], staging: StagingBuffer) -> Job:
    """Return the job that takes keypoints, boxes or visibility through the steps."""
    dims = 0 if group[0].kind is Visibility else 1
    stage = partial(staging.add, device=group[0].value.device)
    rows = stage(lists.rows_of(group, sample, dims))
    everywhere = np.ones(sample.count, bool)
    operations = [
        (operation, stage(values), None if chosen.all() else stage(chosen))
        for operation, values, chosen in _operations(steps, everywhere, group[0], sample, stage)
    ]

    def move() -> dict[Path, Tensor]:
        data = lists.concatenate([unwrap(target.value) for target in group], dims)
        for operation, values, chosen in operations:
            moved = operation(data, values()[rows()])
            data = moved if chosen is None else torch.where(chosen()[rows()][:, None], moved, data)
        return lists.separate(data if operations else data.clone(), group, dims)

    return move


def _operations(
    steps: Sequence[Step], chosen: np.ndarray, target: Target, sample: Sample, stage: Any
) -> Iterator[tuple[Operation, np.ndarray, np.ndarray]]:
    """Yield each operation with the parameters of every sample, and for each whether it is to change."""
    is_boxes = target.kind is BoundingBoxes
    mode = getattr(target.value, "clamping_mode", None)
    for step in steps:
        bends = any(isinstance(inner, Warp) and inner.bends for inner in walk([step]))
        if isinstance(step, Branch) and (is_boxes or bends):
            for number, option in enumerate(step.options):
                yield from _operations(option, chosen & (step.choice == number), target, sample, stage)
        elif isinstance(step, KeepBoxes) and is_boxes and step.chosen.any():
            keep = partial(_keep, bool(mode))
            yield partial(_on_boxes, target, keep, None, False), step.windows, chosen & step.chosen
        elif isinstance(step, Warp) and is_boxes:
            bend, values = _bend(step, sample.count)
            move = partial(_bend_boxes, bend, step.size) if bends else _move_boxes
            clamps = step.clamps and (mode == "hard" or (mode == "soft" and sample.clamps_boxes))
            canvas = stage(np.array(step.size[::-1], np.float32)) if clamps else None
            tilts = type(step) not in (Gather, Resample)
            yield partial(_on_boxes, target, move, canvas, tilts), values, chosen
        elif bends and target.kind is KeyPoints:
            bend, values = _bend(step, sample.count)
            yield partial(_bend_points, bend), values, chosen
        elif isinstance(step, Warp | Branch) and target.kind is KeyPoints:
            yield move_points, for_pixel_indices(step.matrix(sample.count)), chosen
        elif isinstance(step, Convert) and (dtype := dtype_for(step, target)):
            yield partial(_convert, dtype), chosen, chosen


def _on_boxes(
    target: Target, move: Operation, canvas: PendingTensor | None, tilts: bool, boxes: Tensor, values: Tensor
) -> Tensor:
    """Move boxes by an operation on their low and high corners (N, 2, 2).

    The result is cut off at the (width, height) of `canvas`. A box without an area never gains one: a
    negative side counts as zero, and a line that a move `tilts` becomes a point.
    """
    box_format = target.value.format.name.lower()
    before = _in_format(_precise(boxes), box_format, "xyxy").unflatten(-1, (2, 2))
    after = move(before.maximum(before[:, :1]), values)
    if canvas is not None:
        after = after.clamp(min=0).minimum(canvas())
    if tilts:
        after = torch.where(_has_area(after) & ~_has_area(before), after[:, :1], after)
    return _rounded_like(_in_format(after.flatten(-2), "xyxy", box_format), boxes)


def _in_format(boxes: Tensor, old: str, new: str) -> Tensor:
    return boxes if old == new else box_convert(boxes, old, new)


def _has_area(corners: Tensor) -> Tensor:
    return (corners.diff(dim=1) > 0).all(-1, keepdim=True)


def _move_boxes(corners: Tensor, matrices: Tensor) -> Tensor:
    entries = matrices.to(corners)[:, None]
    # Each new coordinate is a sum of two terms, so it is least where both are.
    terms = (corners[..., None, :] * entries[..., :2, :2]).sort(-3).values
    return terms.sum(-1) + entries[..., :2, 2]


def _bend(step: Any, count: int) -> tuple[Operation, np.ndarray]:
    """Return the operation that takes edge coordinates (N, P, 2) through a warp, and its parameters."""

    def on_the_cpu(edges: Tensor, rows: Tensor) -> Tensor:
        """The step's own `move` works in NumPy, so on a GPU this waits for the device."""
        points = edges.detach().cpu().double().reshape(-1, 2).numpy()
        moved = step.move(points, count, rows.cpu().numpy().repeat(edges.shape[1]))
        return like(moved, edges).view(edges.shape)

    if step.bends and hasattr(step, "move"):
        return on_the_cpu, np.arange(count)
    return _project, step.matrix(count)


def _project(edges: Tensor, matrices: Tensor) -> Tensor:
    moved = (matrices[:, None, :, :2] * edges[..., None, :]).sum(-1) + matrices[:, None, :, 2]
    # A point beyond the horizon would come back from the other side. It stays far away instead.
    return (moved[..., :2] / moved[..., 2:].clamp(min=1e-6)).to(edges)


def _bend_points(bend: Operation, points: Tensor, values: Tensor) -> Tensor:
    return _rounded_like(bend(_precise(points)[:, None] + 0.5, values)[:, 0] - 0.5, points)


def _bend_boxes(bend: Operation, size: Size, corners: Tensor, values: Tensor) -> Tensor:
    left, top, right, bottom = corners.flatten(1).unbind(1)
    starts = torch.stack([left, top, right, top, right, bottom, left, bottom], 1).unflatten(1, (4, 1, 2))
    # A side may bulge, so points all along it are moved.
    shares = torch.linspace(0, 1, 2 + max(size) // 4, device=corners.device).to(corners)[:, None]
    border = bend(starts.lerp(starts.roll(1, 1), shares).flatten(1, 2), values)
    return torch.stack([border.amin(1), border.amax(1)], 1)


def _keep(clamps: bool, corners: Tensor, windows: Tensor) -> Tensor:
    window = windows.to(corners).view(-1, 2, 2).flip(-1)
    low, high = window[:, :1], window.sum(1, keepdim=True)
    centres = corners.mean(1, keepdim=True)
    inside = ((low < centres) & (centres < high)).all(-1, keepdim=True)
    return torch.where(inside, corners.clamp(low, high) if clamps else corners, low)


def _convert(dtype: torch.dtype, data: Tensor, _: Tensor) -> Tensor:
    return data.to(dtype, copy=True)


def _precise(data: Tensor) -> Tensor:
    return data.to(torch.promote_types(data.dtype, torch.float32))


def _rounded_like(moved: Tensor, data: Tensor) -> Tensor:
    """Return to the dtype of `data`, unless that holds only whole numbers."""
    return moved.to(data.dtype) if data.is_floating_point() else moved
