"""Exchanging left and right keypoints, and paired views, in the samples that were flipped."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchvision.tv_tensors import BoundingBoxes, Image, KeyPoints, Mask

from ..._core.leaves import Heatmap, key_words, says, shape_of
from ..._core.sample import Sample, Target
from ..._core.tree import Path, show
from ..._core.untyped import untyped_values
from ...targets import Disparity, Visibility
from ..backends.staging import StagingBuffer
from ..steps import Relabel
from . import lists


def prepare_relabel(
    sample: Sample, step: Any, staging: StagingBuffer
) -> Callable[[dict[Path, Tensor]], None]:
    """Return a function that carries a `Relabel` step out on a dict of targets by path.

    That function replaces entries of the dict, and writes to no tensor.
    """
    for target in sample.targets.values():
        if target.kind is Disparity and step.horizontal and not step.swap:
            raise ValueError(
                f"Cannot flip {target} without swap: in a mirror the left camera becomes the right one. "
                "Name the keys to exchange: swap=[('left', 'right'), ('disparity', 'disparity_right')]."
            )
    reordered = [
        target
        for target in sample.targets.values()
        if _has_entry_per_point(target, sample, step) and _needs_reordering(target, step)
    ]
    pairs = [pair for keys in step.swap for pair in _paired_targets(sample, *keys)]
    if not reordered and not pairs:
        return lambda data: None
    _refuse_unpaired(sample, pairs)
    _refuse_untyped_flags(sample, reordered)

    reorderings = []
    for group in lists.groups_of(reordered):
        dims = -_points_dim(group[0])
        stage = partial(staging.add, device=group[0].value.device)
        flipped = stage(step.chosen[lists.rows_of(group, sample, dims)])
        reorderings.append((group, dims, flipped, stage(np.array(step.layout.flip_index))))
    stacked = [first for first, _ in pairs if sample.batched and first.row is None]
    chosen = {target.path: staging.add(step.chosen, target.value.device) for target in stacked}

    def relabel(data: dict[Path, Tensor]) -> None:
        for group, dims, flipped, order in reorderings:
            kept = lists.concatenate([data[target.path] for target in group], dims)
            data |= lists.separate(_where(flipped(), kept.index_select(1, order()), kept), group, dims)
        for target, partner in pairs:
            first, second = data[target.path], data[partner.path]
            if target.path in chosen:
                data[target.path] = _where(chosen[target.path](), second, first)
                data[partner.path] = _where(chosen[target.path](), first, second)
            elif step.chosen[target.row or 0]:  # one sample, so the shapes are free to differ
                data[target.path], data[partner.path] = second, first

    return relabel


def _where(chosen: Tensor, flipped: Tensor, kept: Tensor) -> Tensor:
    return torch.where(chosen.view(len(kept), *[1] * (kept.ndim - 1)), flipped, kept)


def _has_entry_per_point(target: Target, sample: Sample, step: Relabel) -> bool:
    """Tell keypoints, visibility and heatmaps from other targets, and refuse what could be heatmaps."""
    if target.kind not in (Image, Mask):
        return target.kind in (KeyPoints, Visibility)
    is_named = _names_heatmaps(target.path)
    shape = _own_shape(target, sample) if is_named or step.layout else ()
    if len(shape) < 3 or shape[-3] < 2:
        return False
    if is_named or step.layout is None:
        return True
    order = step.layout.flip_index
    if shape[-3] != len(order) or order == sorted(order) or says(key_words(target.path), target.kind):
        return False
    objects = [each for each in sample.targets.values() if each.kind in (BoundingBoxes, KeyPoints)]
    counts = {_own_shape(each, sample)[: -1 if each.kind is BoundingBoxes else -2] for each in objects}
    if len(order) <= 4 if target.kind is Image else shape[:-2] in counts:
        return False
    raise ValueError(
        f"{target} has a channel for each of the layout's {len(order)} points. If it holds their heatmaps, "
        "put it under a key such as 'heatmaps', so that left and right change places. If not, put it under "
        f"a key such as '{target.kind.__name__.lower()}'."
    )


@lru_cache(maxsize=256)
def _names_heatmaps(path: Path) -> bool:
    words = key_words(path)
    return says(words, Heatmap) and "depth" not in words


def _own_shape(target: Target, sample: Sample) -> tuple[int, ...]:
    shape = shape_of(target.value)
    return shape[1:] if sample.batched and target.row is None else shape


def _refuse_unpaired(sample: Sample, pairs: list[tuple[Target, Target]]) -> None:
    paired = {target.path for pair in pairs for target in pair}
    alone = [str(target) for target in _named_once(sample) if target.path not in paired]
    if alone and any(first.kind is Image and first is not second for first, second in pairs):
        raise ValueError(
            f"swap exchanges the views but has no partner for {', '.join(alone)}, which in a flipped sample "
            "would describe the other view. Give each view its own targets and list them in swap. Pair a "
            "key with itself if it belongs to neither view."
        )


def _refuse_untyped_flags(sample: Sample, reordered: list[Target]) -> None:
    shapes = {_own_shape(target, sample)[: _points_dim(target) + 1 or None] for target in reordered}
    for leaf, shape in untyped_values(sample):
        last = key_words(leaf.path)[-1:]
        fits = shape in shapes or (shape[-1:] == (1,) and shape[:-1] in shapes)
        if fits and not says(last, "class") and not says(last, "size"):
            raise TypeError(
                f"{show(leaf.path)} has one value for each keypoint, and a flip exchanges left and right "
                "points. Wrap it in course_utils.Visibility, so that it is reordered with them, or in "
                "course_utils.Label if it says nothing about them."
            )


def _named_once(sample: Sample) -> list[Target]:
    """Return the targets for a message to list. A per-sample list is represented by its first entry."""
    return [target for target in sample.targets.values() if target.row in (None, 0)]


def _points_dim(target: Target) -> int:
    """Return the dimension that runs over the points of keypoints, their visibility or their heatmaps."""
    return {Visibility: -1, KeyPoints: -2}.get(target.kind, -3)


def _needs_reordering(target: Target, step: Relabel) -> bool:
    """Whether a flip exchanges any of the target's points. Raises if the layout is missing or wrong."""
    if step.layout is None:
        raise ValueError(
            f"Cannot flip {target} without layout: left and right points must change places. Pass "
            "layout=KeypointLayout(names), or KeypointLayout.from_pairs(count, []) to mirror only."
        )
    order = step.layout.flip_index
    if order == sorted(order):  # a layout that exchanges nothing suits any number of points
        return False
    if target.value.numel() == 0:
        return False
    count = target.value.shape[_points_dim(target)]
    if count != len(order):
        raise ValueError(f"{target} has {count} points, but layout has {len(order)}.")
    return True


def _paired_targets(sample: Sample, first: Path, second: Path) -> list[tuple[Target, Target]]:
    """Pair each target under the key `first` with the one in the same place under `second`."""
    first_targets = _targets_under(sample, first)
    second_targets = _targets_under(sample, second)
    first_specs = {rest: _spec(target, sample) for rest, target in first_targets.items()}
    second_specs = {rest: _spec(target, sample) for rest, target in second_targets.items()}
    if first_specs != second_specs:
        raise ValueError(
            f"swap pairs {show(first)} with {show(second)}, but they differ: "
            f"{', '.join(first_specs.values())} against {', '.join(second_specs.values())}."
        )
    return [(target, second_targets[rest]) for rest, target in first_targets.items()]


def _targets_under(sample: Sample, key: Path) -> dict[Path, Target]:
    """Return the targets whose path starts with `key`, by the rest of their path."""
    found = {path[len(key) :]: target for path, target in sample.targets.items() if path[: len(key)] == key}
    if not found and sample.count:
        known = ", ".join(show(target.path) for target in _named_once(sample))
        raise ValueError(f"swap names {show(key)}, which is no image or typed target. There are: {known}.")
    return found


def _spec(target: Target, sample: Sample) -> str:
    """Describe what two targets must share to change places."""
    value = target.value
    if not isinstance(value, Tensor):
        return f"PIL image {value.mode}"
    shape = tuple(value.shape) if sample.batched and target.row is None else ""
    return f"{target.kind.__name__}{shape} {value.dtype} {getattr(value, 'format', '')}".strip()
