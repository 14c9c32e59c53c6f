"""Clamping boxes and keypoints, and removing objects together with everything that describes them."""

import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import PIL.Image
import torch
from torch import Tensor
from torchvision.transforms.v2 import functional as F
from torchvision.tv_tensors import BoundingBoxes, Image, KeyPoints, Mask, TVTensor, is_rotated_bounding_format

from ..._core.sample import RANK, could_be_batches
from ..._core.tree import BatchList, Path, SampleList, children, leaves, map_leaves, node_at, rebuild, show
from ...targets import Visibility, unwrap, wrap

LabelsGetter = Callable[[Any], Any] | str | None
_PER_IMAGE_KEY = re.compile("size|shape|scale|image|img", re.IGNORECASE)


def clamp_boxes(tree: Any, clamping_mode: str | None) -> Any:
    def clamp(path: Path, leaf: Any) -> Any:
        if not isinstance(leaf, BoundingBoxes):
            return leaf
        return F.clamp_bounding_boxes(leaf, clamping_mode=clamping_mode)

    return map_leaves(clamp, tree)


def clamp_points(tree: Any) -> Any:
    return map_leaves(lambda _, leaf: F.clamp_keypoints(leaf) if isinstance(leaf, KeyPoints) else leaf, tree)


def sanitize_boxes(tree: Any, min_size: float, min_area: float, labels_getter: LabelsGetter) -> Any:
    """Clamp the boxes, and remove the objects whose box is then too small."""
    path, each_sample, batched = _find(tree, BoundingBoxes)
    keep = []
    for boxes in each_sample:
        if not is_rotated_bounding_format(boxes.format):
            # A box is judged by its corners: x + width can round to a hair beyond the edge it was clamped to.
            precise = wrap(unwrap(boxes).to(torch.promote_types(boxes.dtype, torch.float32)), boxes)
            boxes = F.convert_bounding_box_format(precise, new_format="XYXY")
        _, valid = F.sanitize_bounding_boxes(F.clamp_bounding_boxes(boxes), None, None, min_size, min_area)
        keep.append(valid)
    labels = _labels(tree, path, labels_getter)
    selection = _Selection(keep, batched, labels, whole_objects=True, warns=labels_getter is not None)
    return clamp_boxes(selection.apply(tree), "auto")


def sanitize_points(tree: Any, labels_getter: LabelsGetter) -> Any:
    """Remove the points (K, 2) that are outside the picture, or the objects (N, K, 2) that have one."""
    path, each_sample, batched = _find(tree, KeyPoints)
    keep = []
    for points in each_sample:
        height, width = points.canvas_size
        x, y = unwrap(points).unbind(-1)
        # The first pixel reaches from -0.5 to 0.5. A missing point is NaN, and so is not outside.
        outside = (x < -0.5) | (x >= width) | (y < -0.5) | (y >= height)
        keep.append(~outside.flatten(1).any(1) if outside.ndim > 1 else ~outside)
    labels = _labels(tree, path, labels_getter)
    return _Selection(keep, batched, labels, whole_objects=each_sample[0].ndim > 2, warns=True).apply(tree)


def _find(tree: Any, kind: type) -> tuple[Path, list[Any], bool]:
    """Return the path of the first target of a kind, each sample's part of it, and whether it is batched."""
    found = dict(leaves(tree))
    path = next((path for path, leaf in found.items() if isinstance(leaf, kind)), None)
    if path is None:
        raise ValueError(f"There is nothing to sanitise: no leaf is a tv_tensors.{kind.__name__}.")
    images: list[Any] = [leaf for leaf in found.values() if isinstance(leaf, Image | PIL.Image.Image)]
    images += [leaf for leaf in found.values() if type(leaf) is Tensor and leaf.ndim >= 3]
    count = len(images[0]) if images and getattr(images[0], "ndim", 3) == 4 else None
    parent = node_at(tree, path[:-1])
    if _is_list_of(parent, kind) and (not images or len(parent) == count):
        return path[:-1], list(parent), True
    if kind is KeyPoints and count is not None:
        return path, [wrap(points, found[path]) for points in unwrap(found[path])], True
    return path, [found[path]], False


def _is_list_of(node: Any, kind: type) -> bool:
    is_list = isinstance(node, list | tuple) and not isinstance(node, BatchList)
    return is_list and all(isinstance(entry, kind) for entry in node)


def _labels(tree: Any, target_path: Path, labels_getter: LabelsGetter) -> list[Any]:
    """Return the arrays that the user wants filtered with the target."""
    if labels_getter is None:
        return []
    given = labels_getter(tree) if callable(labels_getter) else _default_labels(tree, target_path)
    labels = [leaf for _, leaf in leaves(given) if leaf is not None]
    for label in labels:
        if not isinstance(label, Tensor | np.ndarray):
            raise ValueError(
                f"The labels must be tensors with a row for each object, got a {type(label).__name__}. "
                "Pass a labels_getter that returns them, or labels_getter=None."
            )
    return labels


def _default_labels(tree: Any, target_path: Path) -> Any:
    """Look where torchvision does, in the dict or in the second item, and then beside the target."""
    holder = tree[1] if isinstance(tree, tuple | list) and len(tree) > 1 else tree
    if type(holder) is Tensor or (_is_list_of(holder, Tensor) and not _is_list_of(holder, TVTensor)):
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


@dataclass(frozen=True)
class _Selection:
    """Which objects, or which single points, each sample keeps."""

    keep: list[Tensor]
    batched: bool
    labels: list[Any]
    whole_objects: bool
    warns: bool

    def apply(self, node: Any, path: Path = ()) -> Any:
        """Return `node` without the removed rows of everything that has one row for each object."""
        parts = self._split(node)
        if parts is not None:
            example = node[0] if isinstance(node, list | tuple) else node
            if self._is_label(example) or self._follows(example, parts[0].ndim):
                return self._filtered(node, parts)
            self._warn_if_it_could_follow(path, example, parts[0].ndim)
            return node
        items = children(node)
        if items is not None:
            return rebuild(node, [self.apply(child, (*path, key)) for key, child in items.items()])
        if self._is_label(node):
            counts = [len(keep) for keep in self.keep]
            raise ValueError(
                f"The labels {show(path)} have shape {tuple(node.shape)}, but they need a row for each "
                f"object, and there are {counts if self.batched else counts[0]}. Pass a labels_getter that "
                "returns the right ones. Sanitise patches after collate_patches."
            )
        return node

    def _split(self, node: Any) -> list[Any] | None:
        """Return each sample's part of `node`, or None unless each has as many rows as objects."""
        is_array = isinstance(node, Tensor | np.ndarray) and node.ndim > 0
        if not self.batched:
            parts = [node]
        elif is_array:
            parts = [wrap(part, node) for part in unwrap(node)]
        elif isinstance(node, list | tuple) and node and _is_list_of(node, type(node[0])):
            parts = list(node)
        else:
            return None
        rows = [part.shape[:1] if isinstance(part, Tensor | np.ndarray) else None for part in parts]
        return parts if rows == [keep.shape for keep in self.keep] else None

    def _is_label(self, leaf: Any) -> bool:
        return any(leaf is label for label in self.labels)

    def _follows(self, leaf: Any, ndim: int) -> bool:
        """Tell whether the type and the dimensions of a target show that it has a row for each object."""
        if isinstance(leaf, BoundingBoxes):
            return self.whole_objects
        kinds = (Mask, KeyPoints, Visibility) if self.whole_objects else (KeyPoints, Visibility)
        for kind in kinds:
            if isinstance(leaf, kind):
                return ndim > RANK[kind] if self.whole_objects else ndim == RANK[kind]
        return False

    def _filtered(self, node: Any, parts: list[Any]) -> Any:
        kept = []
        for part, keep in zip(parts, self.keep, strict=True):
            rows = keep.to(part.device) if isinstance(part, Tensor) else keep.cpu().numpy()
            kept.append(wrap(unwrap(part)[rows], part))
        if not self.batched:
            return kept[0]
        if isinstance(node, list | tuple) or len({len(part) for part in kept}) > 1:
            return SampleList(kept) if could_be_batches(kept) else kept
        if isinstance(node, np.ndarray):
            return np.stack(kept)
        return wrap(torch.stack([unwrap(part) for part in kept]), node)

    def _warn_if_it_could_follow(self, path: Path, leaf: Any, ndim: int) -> None:
        could_follow = isinstance(leaf, KeyPoints) or (not isinstance(leaf, TVTensor) and ndim <= 2)
        if not (self.warns and could_follow) or (path and _PER_IMAGE_KEY.search(str(path[-1]))):
            return
        if not all(keep.all() for keep in self.keep):
            warnings.warn(
                f"Sanitising removed rows, but not from {show(path)}, which has as many. If it has one for "
                "each object, it is now out of step: pass a labels_getter that returns it beside the labels.",
                stacklevel=2,
            )
