"""Warning of leaves that look like targets, but have no type that would make them follow the image."""

import re
import warnings
from numbers import Number
from typing import Any

import numpy as np
from torch import Tensor
from torchvision.tv_tensors import TVTensor

from .introspection import members
from .sample import Sample
from .tree import Path, leaves, show

MAX_NAMED = 4
# A key counts by its last word, so that "gt_boxes" does and "box_labels" does not.
_BOX_KEY = re.compile(r"box(es)?$")
_POINT_KEY = re.compile(r"(point|landmark|joint|polygon|kpt|(^|_)kp|(^|_)pt)s?$")
_MAP_KEY = re.compile(r"(mask|depth|flow|disparity|heatmap|seg|segmentation|image|img)s?$")
_LABEL_KEY = re.compile(r"label|class|logit|prob|weight|size|shape|attention|matrix|^num_|^n_")
_BOXES = "boxes, which need tv_tensors.BoundingBoxes"
_POINTS = "keypoints, which need tv_tensors.KeyPoints"
_PICTURE = "a picture or a mask, which needs tv_tensors.Image or Mask, and the image's size"
_HOLDER = "an object that holds targets, which must be a dict or a dataclass instead"


def warn_of_untyped(sample: Sample, moves: bool) -> None:
    """Name the leaves that stay as they are although they seem to belong to the image.

    Coordinates count only if the image `moves`. Only shapes and keys are looked at, since reading a value
    would wait for the GPU.
    """
    suspects: dict[str, str] = {}
    for path, leaf in sample.untyped.items():
        guess = _guess(path, leaf, sample)
        if guess in (_PICTURE, _HOLDER) or (guess and moves):
            suspects.setdefault(show(_up_to_last_key(path)), guess)
    if suspects:
        named = [f"{name} looks like {guess}" for name, guess in list(suspects.items())[:MAX_NAMED]]
        warnings.warn(
            f"The image is transformed, but not everything that seems to belong to it: {'; '.join(named)}. "
            "If it had a type: torch's default collate, arithmetic and indexing drop it. Use "
            "course_utils.collate, and wrap the result of arithmetic again. If it is a label, give it a key "
            "with 'label' in it.",
            stacklevel=2,
        )


def _guess(path: Path, leaf: Any, sample: Sample) -> str:
    """Say what the leaf looks like, or return an empty string if it is an ordinary label."""
    if isinstance(leaf, Tensor | np.ndarray):
        shape = tuple(leaf.shape)
        if sample.batched and shape[:1] == (sample.count,):
            shape = shape[1:]
    elif isinstance(leaf, Number):
        shape = ()
    else:
        return _HOLDER if _holds_target(leaf) else ""
    if has_label_key(path):
        return ""
    key = _last_key(path)
    several_numbers = bool(shape) or _up_to_last_key(path) != path  # an array, or a number in a list
    if several_numbers and _BOX_KEY.search(key):
        return _BOXES
    if several_numbers and _POINT_KEY.search(key):
        return _POINTS
    if len(shape) < 2:
        return ""
    if _MAP_KEY.search(key):
        return _PICTURE
    if shape[-1] == 2:
        return _POINTS
    if len(shape) == 2:
        return _BOXES if shape[-1] == 4 else ""
    return _PICTURE


def has_label_key(path: Path) -> bool:
    """Tell whether a leaf's key says that it does not depend on where things are in the picture."""
    return bool(_LABEL_KEY.search(_last_key(path)))


def _last_key(path: Path) -> str:
    return next((key.lower() for key in reversed(path) if isinstance(key, str)), "")


def _up_to_last_key(path: Path) -> Path:
    """Drop the list indices that follow the last key. A path without a key stays whole."""
    for end in range(len(path), 0, -1):
        if isinstance(path[end - 1], str):
            return path[:end]
    return path


def _holds_target(leaf: Any) -> bool:
    if leaf is None or isinstance(leaf, str | bytes):
        return False
    attributes = [value for _, value in members(leaf)]
    return any(isinstance(value, TVTensor) for _, value in leaves(attributes))
