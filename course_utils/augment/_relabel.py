"""What a mirror does to names: left and right keypoints, and paired views, change places."""

import warnings

import torch
from torch import Tensor
from torchvision.tv_tensors import Image, KeyPoints

from .._sample import Sample, Target
from .._tree import Path, show
from ..targets import Disparity, Visibility
from ._steps import Relabel


def relabel(data: dict[Path, Tensor], sample: Sample, step: Relabel) -> None:
    """Replace the entries of `data`, which are batched targets by path. No tensor is written to."""
    for path, target in sample.targets.items():
        if target.kind in (KeyPoints, Visibility):
            data[path] = _choose(step, target, _reordered(data[path], target, step), data[path])
        if target.kind is Disparity and step.horizontal and not step.swap:
            raise ValueError(
                f"Cannot flip {target} without swap: in a mirror the left camera becomes the right one. "
                "Name the keys to exchange: swap=[('left', 'right'), ('disparity', 'disparity_right')]."
            )
    pairs = [pair for keys in step.swap for pair in _paired_targets(sample, *keys)]
    for a, b in pairs:
        first, second = data[a.path], data[b.path]
        if a.row is not None or not sample.batched:  # one sample, so the shapes are free to differ
            if step.chosen[a.row or 0]:
                data[a.path], data[b.path] = second, first
        else:
            data[a.path], data[b.path] = _choose(step, a, second, first), _choose(step, a, first, second)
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


def _choose(step: Relabel, target: Target, flipped: Tensor, kept: Tensor) -> Tensor:
    chosen = (step if target.row is None else step.row(target.row)).chosen.to(kept.device)
    return torch.where(chosen.view(len(chosen), *[1] * (kept.ndim - 1)), flipped, kept)


def _reordered(data: Tensor, target: Target, step: Relabel) -> Tensor:
    if step.layout is None:
        raise ValueError(
            f"Cannot flip {target} without layout: left and right points must change places. Pass "
            "layout=KeypointLayout(names), or KeypointLayout.from_pairs(count, []) to mirror only."
        )
    order, dim = step.layout.flip_index, -2 if target.kind is KeyPoints else -1
    if order == sorted(order) or data.numel() == 0:  # "mirror only" suits any number of points
        return data
    if data.shape[dim] != len(order):
        raise ValueError(f"{target} has {data.shape[dim]} points, but layout has {len(order)}.")
    return data.index_select(dim, torch.tensor(order, device=data.device))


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
