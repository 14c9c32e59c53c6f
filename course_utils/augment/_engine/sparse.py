"""Moving keypoints and boxes by the matrices of the warps."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchvision.tv_tensors import BoundingBoxes, KeyPoints

from ..._core.sample import DENSE, Sample, Target
from ..._core.tree import Path
from ...targets import Visibility, move_boxes, move_points
from ..backends.staging import PendingTensor, StagingBuffer
from ..steps import Branch, Convert, Step, Warp
from .specialise import dtype_for

Job = Callable[[], dict[Path, Tensor]]


def prepare_sparse(
    sample: Sample, inputs: dict[Path, Tensor], steps: Sequence[Step], staging: StagingBuffer
) -> list[Job]:
    """Return the jobs that move the keypoints, boxes and visibility among the batched `inputs`.

    The entries of a per-sample list share one job, so that the number of jobs does not grow with the batch.
    """
    groups: dict[Any, list[Target]] = defaultdict(list)
    for target in sample.targets.values():
        if target.kind not in DENSE:
            groups[_group_key(target)].append(target)
    return [_prepare_group(group, inputs, steps, staging) for group in groups.values()]


def _moves_alone(target: Target) -> bool:
    return target.row is None or target.kind is Visibility


def _group_key(target: Target) -> tuple[Any, ...]:
    """Return a key that targets share if they come from one list and can be concatenated."""
    if _moves_alone(target):
        return (target.path,)
    value = target.value
    return target.path[:-1], value.dtype, value.device, getattr(value, "format", None)


def _prepare_group(
    group: list[Target], inputs: dict[Path, Tensor], steps: Sequence[Step], staging: StagingBuffer
) -> Job:
    first = group[0]
    pieces = [inputs[target.path] for target in group]
    device = pieces[0].device
    operations: list[PendingTensor | torch.dtype] = []  # matrices to move by, and dtypes to convert to
    for step in steps:
        if isinstance(step, Warp | Branch) and first.kind in (KeyPoints, BoundingBoxes):
            operations.append(staging.add(step.matrix, device))
        elif isinstance(step, Convert) and (dtype := dtype_for(step, first)):
            operations.append(dtype)

    def move(data: Tensor, rows: Tensor | slice) -> Tensor:
        """`rows` says which sample's matrix each entry of `data` takes."""
        for operation in operations:
            if isinstance(operation, torch.dtype):
                data = data.to(operation)
            elif first.kind is KeyPoints:
                data = move_points(data, operation()[rows])
            else:
                data = move_boxes(data, operation()[rows], first.value.format.name)
        return data

    if _moves_alone(first):
        return lambda: {first.path: move(pieces[0], slice(None))}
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
