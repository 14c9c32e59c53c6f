"""What a mirror does to names: left and right keypoints, and paired views, change places."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor
from torchvision.tv_tensors import Image, KeyPoints

from ..._core.sample import Sample, Target
from ..._core.tree import Path, show
from ...targets import Disparity, Visibility
from ..backends.staging import StagingBuffer
from ..steps import Relabel


def prepare_relabel(
    sample: Sample, step: Relabel, staging: StagingBuffer
) -> Callable[[dict[Path, Tensor]], None]:
    """A function that replaces entries in a dict of batched targets by path. It writes to no tensor."""
    for target in sample.targets.values():
        if target.kind is Disparity and step.horizontal and not step.swap:
            raise ValueError(
                f"Cannot flip {target} without swap: in a mirror the left camera becomes the right one. "
                "Name the keys to exchange: swap=[('left', 'right'), ('disparity', 'disparity_right')]."
            )
    named = [t for t in sample.targets.values() if t.kind in (KeyPoints, Visibility) and _has_sides(t, step)]
    pairs = [pair for keys in step.swap for pair in _paired_targets(sample, *keys)]
    _warn_of_singles(sample, pairs)
    devices = {t.value.device for t in (*named, *(a for a, _ in pairs)) if isinstance(t.value, Tensor)}
    order = torch.tensor(step.layout.flip_index) if named and step.layout else torch.empty(0)
    sent = {device: (staging.add(step.chosen, device), staging.add(order, device)) for device in devices}

    def choose(target: Target, flipped: Tensor, kept: Tensor) -> Tensor:
        if target.row is not None or not sample.batched:  # one sample, so the shapes are free to differ
            return flipped if step.chosen[target.row or 0] else kept
        return torch.where(sent[kept.device][0]().view(len(kept), *[1] * (kept.ndim - 1)), flipped, kept)

    def relabel(data: dict[Path, Tensor]) -> None:
        for target in named:
            old = data[target.path]
            data[target.path] = choose(target, old.index_select(_dim(target), sent[old.device][1]()), old)
        for a, b in pairs:
            first, second = data[a.path], data[b.path]
            data[a.path], data[b.path] = choose(a, second, first), choose(a, first, second)

    return relabel


def _warn_of_singles(sample: Sample, pairs: list[tuple[Target, Target]]) -> None:
    paired = {target.path for pair in pairs for target in pair}
    if any(a.kind is Image for a, _ in pairs):
        alone = [str(t) for t in sample.targets.values() if t.path not in paired and not t.row]
        if alone:
            warnings.warn(
                f"swap exchanges the views but has no partner for {', '.join(alone)}. In flipped samples "
                "these stay with their picture, which is then under the other view's key. Give each view "
                "its own targets and list them in swap.",
                stacklevel=2,
            )


def _dim(target: Target) -> int:
    return -2 if target.kind is KeyPoints else -1


def _has_sides(target: Target, step: Relabel) -> bool:
    if step.layout is None:
        raise ValueError(
            f"Cannot flip {target} without layout: left and right points must change places. Pass "
            "layout=KeypointLayout(names), or KeypointLayout.from_pairs(count, []) to mirror only."
        )
    order, count = step.layout.flip_index, target.value.shape[_dim(target)]
    if order == sorted(order) or target.value.numel() == 0:  # "mirror only" suits any number of points
        return False
    if count != len(order):
        raise ValueError(f"{target} has {count} points, but layout has {len(order)}.")
    return True


def _paired_targets(sample: Sample, first: Path, second: Path) -> list[tuple[Target, Target]]:
    sides = []
    for key in (first, second):
        side = {path[len(key) :]: t for path, t in sample.targets.items() if path[: len(key)] == key}
        if not side and sample.count:
            known = ", ".join(show(path) for path, target in sample.targets.items() if not target.row)
            raise ValueError(
                f"swap names {show(key)}, which is no image or typed target. There are: {known}."
            )
        sides.append(side)
    a, b = ({rest: _form(target, sample) for rest, target in side.items()} for side in sides)
    if a != b:
        raise ValueError(
            f"swap pairs {show(first)} with {show(second)}, but they differ: "
            f"{', '.join(a.values())} against {', '.join(b.values())}."
        )
    return [(target, sides[1][rest]) for rest, target in sides[0].items()]


def _form(target: Target, sample: Sample) -> str:
    """What two targets must share to change places."""
    value = target.value
    if not isinstance(value, Tensor):
        return f"PIL image {value.mode}"
    shape = tuple(value.shape) if sample.batched and target.row is None else ""
    return f"{target.kind.__name__}{shape} {value.dtype} {getattr(value, 'format', '')}".strip()
