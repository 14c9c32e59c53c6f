"""Clamping boxes and keypoints, and removing objects together with everything that describes them."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F
from torchvision.tv_tensors import BoundingBoxes, KeyPoints, Mask, is_rotated_bounding_format

from ..._core.callables import nested_callables
from ..._core.leaves import DENSE, Leaf, describe, key_words, shape_of
from ..._core.stacks import lists_samples
from ..._core.tree import Path, children, leaves, map_leaves, node_at, rebuild, show
from ...targets import Label, Visibility, unwrap, wrap
from .splitting import batch_size, for_each_sample

LabelsGetter = Callable[[Any], Any] | str | None
# The keys that say that a leaf has a row for each object, and those that say that it has not.
_OF_OBJECTS = re.compile(
    "((gt|b?box|object|instance|class|point|keypoint) )?"
    "(labels|classes|categor(y|ies)|masks|areas?|is ?crowd|scores|difficult)"
    "|(category|class|track|instance|object) ids?"
)
_OF_THE_PICTURE = re.compile(
    r".*\b(image|img|video|semantic|ignored?)\b.*|(.* )?(size|shape|scale factor)|input ids|attention mask"
)


def clamps_boxes(pipeline: Any, params: Any) -> bool:
    """Tell whether a call clamps "soft" boxes.

    It does, unless it replays parameters or runs a pickle from version 0.2.0 or before. Those clamped them
    only in a pipeline that holds a clamp or a sanitiser.
    """
    if pipeline._clamps_boxes if params is None else params.get("clamps_boxes"):
        return True
    return any(
        isinstance(each, v2.ClampBoundingBoxes | v2.SanitizeBoundingBoxes) or hasattr(each, "_cuts_boxes")
        for each in nested_callables(pipeline)
    )


def clamp_boxes(tree: Any, clamping_mode: str | None) -> Any:
    clamp = partial(F.clamp_bounding_boxes, clamping_mode=clamping_mode)
    return map_leaves(lambda _, leaf: clamp(leaf) if isinstance(leaf, BoundingBoxes) else leaf, tree)


def clamp_points(tree: Any) -> Any:
    return map_leaves(lambda _, leaf: F.clamp_keypoints(leaf) if isinstance(leaf, KeyPoints) else leaf, tree)


def sanitize_boxes(tree: Any, min_size: float, min_area: float, labels_getter: LabelsGetter) -> Any:
    """Clamp the boxes, and remove the objects whose box is then too small."""

    def stays(boxes: BoundingBoxes) -> Tensor:
        if not is_rotated_bounding_format(boxes.format):
            # A box is judged by its corners: x + width can round to a hair beyond the edge it was clamped to.
            precise = wrap(unwrap(boxes).to(torch.promote_types(boxes.dtype, torch.float32)), boxes)
            boxes = F.convert_bounding_box_format(precise, new_format="XYXY")
        return F.sanitize_bounding_boxes(F.clamp_bounding_boxes(boxes), None, None, min_size, min_area)[1]

    return clamp_boxes(_sanitize(tree, BoundingBoxes, stays, labels_getter), "auto")


def sanitize_points(tree: Any, labels_getter: LabelsGetter) -> Any:
    """Remove the points (K, 2) that are outside the picture, or the objects (N, K, 2) that have one."""

    def stays(points: KeyPoints) -> Tensor:
        height, width = points.canvas_size
        x, y = unwrap(points).unbind(-1)
        # The first pixel reaches from -0.5 to 0.5. A missing point is NaN, and so is not outside.
        outside = (x < -0.5) | (x >= width) | (y < -0.5) | (y >= height)
        return ~outside.flatten(1).any(1) if outside.ndim > 1 else ~outside

    return _sanitize(tree, KeyPoints, stays, labels_getter)


def _sanitize(tree: Any, kind: type, stays: Callable[[Any], Tensor], labels_getter: LabelsGetter) -> Any:
    """Keep the rows of each sample that `stays` chooses from its first target of a kind."""
    shared: list[Any] = []

    def sanitize(sample: Any) -> Any:
        first, *others = _paths_of(kind, sample)
        for other in others:
            if len(first) == len(other) > 1 and _keys(first) == _keys(other):
                raise ValueError(
                    f"{show(first)} and {show(other)} seem to belong to different samples. Sanitise each "
                    "sample on its own, or a batch with images that course_utils.collate has made."
                )
        keep = stays(node_at(sample, first))
        labels = _labels(sample, first, labels_getter, len(keep))
        if any(each is other for each in labels for other in shared):
            raise ValueError("The samples share their labels. Sanitise patches after collate_patches.")
        shared[:] = labels
        return sample if keep.all() else _remove_objects(sample, first, keep, labels)

    # As in v2, an image (1, C, H, W) may come with the targets of one sample.
    path = _paths_of(kind, tree)[0]
    holder = node_at(tree, path[:-1])
    is_listed = isinstance(holder, tuple | list) and all(isinstance(entry, kind) for entry in holder)
    entries = holder if is_listed else node_at(tree, path)
    is_batch = (is_listed or entries.ndim > 2) and batch_size(tree) == len(entries)
    if is_batch and len(entries) == 1:  # no second sample would show what is shared
        shared += [x for where, x in leaves(tree) if not lists_samples(node_at(tree, where[:-1]), 1)]
    return for_each_sample(sanitize, tree) if is_batch else sanitize(tree)


def _paths_of(kind: type, tree: Any) -> list[Path]:
    paths = [path for path, leaf in leaves(tree) if isinstance(leaf, kind)]
    if not paths:
        raise ValueError(f"There is nothing to sanitise: no leaf is a tv_tensors.{kind.__name__}.")
    return paths


def _keys(path: Path) -> Path:
    return tuple(key for key in path if isinstance(key, str))


def _labels(sample: Any, target_path: Path, labels_getter: LabelsGetter, count: int) -> list[Any]:
    """Return the arrays and lists that the user wants filtered with the target."""
    if labels_getter is None:
        return []
    given = labels_getter(sample) if callable(labels_getter) else default_labels(sample, target_path)
    if not isinstance(given, tuple | list) or all(_rows(entry) is None for entry in given):
        given = [given]
    labels = [each for each in given if isinstance(each, Tensor | np.ndarray | list | tuple)]
    for each in labels:
        if _rows(each) != count:
            shape = tuple(getattr(each, "shape", [_rows(each)]))
            raise ValueError(
                f"The labels need a row for each object of {show(target_path)}, but they have shape {shape}, "
                f"and there are {count}. Pass a labels_getter that returns the right ones."
            )
    return labels


def default_labels(tree: Any, target_path: Path) -> Any:
    """Look where torchvision does, in the dict or in the second item, and then beside the target."""
    holder = tree[1] if isinstance(tree, tuple | list) and len(tree) > 1 else tree
    entries = holder if isinstance(holder, tuple | list) else [holder]
    if all(type(entry) in (Tensor, Label) for entry in entries):
        return holder
    for node in (holder, node_at(tree, target_path[:-1])):
        items = children(node) or {}
        keys = [key for key in items if "label" in str(key).lower()]
        if keys:
            return items[next((key for key in keys if str(key).lower() == "labels"), keys[0])]
    raise ValueError(
        f"Found no key with 'label' in it beside {show(target_path)}. Pass a function that returns the "
        "labels as labels_getter, or labels_getter=None if there are none."
    )


def _remove_objects(sample: Any, target_path: Path, keep: Tensor, labels: list[Any]) -> Any:
    target = node_at(sample, target_path)
    chosen = set(map(id, [target, *labels]))

    def follows(node: Any, path: Path) -> bool:
        if id(node) in chosen:
            return True
        own_keys = [key for depth, key in enumerate(path, 1) if path[:depth] != target_path[:depth]]
        names = [" ".join(key_words((key,))) for key in own_keys]
        if path in pictures or any(map(_OF_THE_PICTURE.fullmatch, names)):
            return False
        if _describes_objects(node, names[-1], target):
            return True
        raise ValueError(
            f"Sanitising removes rows from {show(target_path)}, and {show(path)} has as many, so it may "
            "describe the same objects. If it does, pass a labels_getter that returns it beside the labels. "
            "If it does not, give it a key with 'image', 'semantic' or 'ignore' in it."
        )

    found = describe(sample)
    pictures = [path for path, leaf in found.items() if _is_picture(leaf, target)]
    apart = pictures + [path for path, leaf in found.items() if id(leaf.value) in chosen]
    return select_rows(sample, len(keep), keep.nonzero()[:, 0].tolist(), follows, apart)


def _is_picture(leaf: Leaf, target: Any) -> bool:
    """Tell whether the first dimension of a leaf runs over channels, frames or lines of pixels."""
    shape = shape_of(leaf.value)
    if leaf.kind is Mask:
        return len(shape) == 2
    return leaf.kind in DENSE and (leaf.known or shape[-2:] == tuple(target.canvas_size))


def _describes_objects(node: Any, name: str, target: Any) -> bool:
    """Tell whether the type or the key of something with as many rows shows that they are the target's."""
    are_objects = target.ndim > 2 or isinstance(target, BoundingBoxes)  # and not single points
    if isinstance(node, Mask):  # one read from a file is (1, H, W), so a single row shows nothing
        hints = "masks|instance" if len(node) == 1 else "mask|instance|seg|^$"
        return are_objects and bool(re.search(hints, name))
    if isinstance(node, BoundingBoxes):
        return are_objects and isinstance(target, KeyPoints)
    if isinstance(node, KeyPoints):
        return are_objects and node.ndim > 2
    if isinstance(node, Visibility):
        return (node.ndim > 1) == are_objects
    return bool(_OF_OBJECTS.fullmatch(name))


def _rows(node: Any) -> int | None:
    return len(node) if isinstance(node, tuple | list) or getattr(node, "ndim", 0) > 0 else None


def select_rows(
    tree: Any, count: int, rows: list[int], follows: Callable[[Any, Path], bool], apart: list[Path]
) -> Any:
    """Take `rows` from each array or list that has `count` of them, if `follows(node, path)` says so.

    A list that holds one of the leaves `apart` only groups things, and so has no rows.
    """
    groups = {path[:depth] for path in apart for depth in range(len(path))}

    def select(node: Any, path: Path) -> Any:
        items = children(node)
        if _rows(node) == count and path not in groups and follows(node, path):
            return rebuild(node, [node[row] for row in rows]) if items else wrap(unwrap(node)[rows], node)
        return rebuild(node, [select(items[key], (*path, key)) for key in items]) if items else node

    return select(tree, ())
