"""Treating the entries of a per-sample list as one tensor, so that the work does not grow with the batch."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchvision.tv_tensors import Mask

from ..._core.sample import Sample, Target
from ..._core.tree import Path
from ...batches import map_joined
from ...targets import own_copy, unwrap, wrap


def groups_of(targets: Iterable[Target]) -> Iterable[list[Target]]:
    """Group the targets that come from one list and are worth joining. Any other is a group of one."""
    groups = defaultdict(list)
    for target in targets:
        key = target.path
        if target.row is not None:
            data = unwrap(target.value)
            traits = [getattr(target.value, name, None) for name in ("format", "clamping_mode")]
            if target.kind is not Mask:
                key = (target.path[:-1], data.dtype, data.device, *traits)
            elif not data.is_cpu:  # joining masks would cost the CPU more than it saves
                key = (target.path[:-1], data.dtype, data.device, data.shape[-2:])
        groups[key].append(target)
    return groups.values()


def rows_of(group: list[Target], sample: Sample, dims: int) -> np.ndarray:
    """Return the sample of each item of a group. An item spans the last `dims` dimensions of a target."""
    counts = [_leading(unwrap(target.value), dims).numel() for target in group]
    if group[0].row is None:
        return np.arange(sample.count).repeat(counts[0] // max(sample.count, 1))
    return np.repeat([target.row or 0 for target in group], counts)


def concatenate(pieces: Iterable[Tensor], dims: int) -> Tensor:
    """Return the items of all the pieces in one tensor. That of a single piece is a view."""
    items = [piece[None].flatten(0, piece.ndim - dims) for piece in pieces]
    return torch.cat(items) if len(items) > 1 else items[0]


def separate(items: Tensor, group: list[Target], dims: int) -> dict[Path, Tensor]:
    """Give each target of the group its own items again."""
    shapes = [_leading(unwrap(target.value), dims) for target in group]
    pieces = items.split([shape.numel() for shape in shapes]) if len(group) > 1 else [items]
    return {
        target.path: piece.view(shape + piece.shape[1:])
        for target, piece, shape in zip(group, pieces, shapes, strict=True)
    }


def own_copies(found: Mapping[Path, Any]) -> dict[Path, Any]:
    """Copy the leaves. On a GPU, the entries of a list are copied at once."""
    on_gpu = {path: unwrap(x) for path, x in found.items() if isinstance(x, Tensor) and not x.is_cpu}
    copies = map_joined(torch.clone, on_gpu) if on_gpu else {}
    return {path: wrap(copies[path], x) if path in copies else own_copy(x) for path, x in found.items()}


def _leading(tensor: Tensor, dims: int) -> torch.Size:
    return tensor.shape[: tensor.ndim - dims]
