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
    sample: Sample, given: dict[Path, Tensor], steps: Sequence[Step], staging: StagingBuffer
) -> list[Job]:
    """The entries of a per-sample list move together, so that the work does not grow with the batch."""
    groups: dict[Any, list[Target]] = defaultdict(list)
    for path, target in sample.targets.items():
        if target.kind not in DENSE:
            value, alone = target.value, target.row is None or target.kind is Visibility
            key = path if alone else (path[:-1], value.dtype, value.device, getattr(value, "format", None))
            groups[alone, key].append(target)
    return [_prepare(group, given, steps, staging, alone) for (alone, _), group in groups.items()]


def _prepare(
    group: list[Target], given: dict[Path, Tensor], steps: Sequence[Step], staging: StagingBuffer, alone: bool
) -> Job:
    first, pieces = group[0], [given[target.path] for target in group]
    device = pieces[0].device
    work: list[PendingTensor | torch.dtype] = []
    for step in steps:
        if isinstance(step, Warp | Branch) and first.kind in (KeyPoints, BoundingBoxes):
            work.append(staging.add(step.matrix, device))
        elif isinstance(step, Convert) and (dtype := dtype_for(step, first)):
            work.append(dtype)

    def move(data: Tensor, rows: Tensor | slice) -> Tensor:
        for item in work:
            if isinstance(item, torch.dtype):
                data = data.to(item)
            elif first.kind is KeyPoints:
                data = move_points(data, item()[rows])
            else:
                data = move_boxes(data, item()[rows], first.value.format.name)
        return data

    if alone:
        return lambda: {first.path: move(pieces[0], slice(None))}
    counts = [piece.shape[:-1].numel() for piece in pieces]
    owners = staging.add(np.repeat(np.array([target.row for target in group], np.int64), counts), device)

    def move_together() -> dict[Path, Tensor]:
        moved = move(torch.cat([piece.flatten(0, -2) for piece in pieces]), owners()).split(counts)
        return {t.path: new.view(old.shape) for t, old, new in zip(group, pieces, moved, strict=True)}

    return move_together
