"""Warning of leaves that look like targets, but have no type that would make them follow the image."""

import re
import warnings
from collections import deque
from numbers import Number
from typing import Any

import numpy as np
import PIL.Image
from torch import Tensor
from torchvision.tv_tensors import TVTensor

from .introspection import members
from .sample import Sample
from .tree import Path, leaves, show

MAX_NAMED = 4
_BOX_WORD = re.compile("b?box(es)?")
_POINT_WORD = re.compile("(keypoint|point|landmark|joint|corner|polygon|kpt|kp|pt)s?")
_PICTURE_WORD = re.compile("(mask|depth|flow|disparity|heatmap|seg|segmentation|image|img)s?")
# Keys that say that a leaf does not depend on where things are, such as "box_scores" or "num_keypoints".
_LABEL_KEY = re.compile(
    r"^(num|n|has|is|attention) .*|.* labels?$"
    r"|.*\b(class|classes|(id|area|score|logit|prob|weight|size|shape|action|[ie][nx]trinsic)s?|matrix)$"
)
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
        if type(leaf) in (int, float, str) and (len(path) == 1 or isinstance(path[-1], str)):
            continue  # the usual label
        guess = _guess(path, leaf, sample)
        if guess in (_PICTURE, _HOLDER) or (guess and moves):
            suspects.setdefault(show(_up_to_last_key(path)), guess)
    if suspects:
        named = [f"{name} looks like {guess}" for name, guess in list(suspects.items())[:MAX_NAMED]]
        warnings.warn(
            f"The image is transformed, but not everything that seems to belong to it: {'; '.join(named)}. "
            "If it had a type: torch's default collate, arithmetic and indexing drop it. Use "
            "course_utils.collate, and wrap the result of arithmetic again. If it is only a label, give it a "
            "key that ends in '_label'.",
            stacklevel=2,
        )


def _guess(path: Path, leaf: Any, sample: Sample) -> str:
    """Say what the leaf looks like, or return an empty string if it is an ordinary label."""
    if isinstance(leaf, Tensor | np.ndarray):
        shape = tuple(leaf.shape)
        if sample.batched and shape[:1] == (sample.count,):
            shape = shape[1:]
    elif isinstance(leaf, PIL.Image.Image):
        shape = (len(leaf.getbands()), leaf.height, leaf.width)
    elif isinstance(leaf, Number):
        shape = ()
    else:
        return _HOLDER if _holds_target(leaf, depth=3) else ""
    if not shape and _up_to_last_key(path) == path:  # one number, and not in a list under a key
        return ""
    words = key_words(path)
    if _LABEL_KEY.fullmatch(" ".join(words)):
        return ""
    if any(map(_BOX_WORD.fullmatch, words)):
        return _BOXES
    if any(map(_POINT_WORD.fullmatch, words)):
        return _POINTS
    if len(shape) < 2:
        return ""
    if words and _PICTURE_WORD.fullmatch(words[-1]):
        return _PICTURE
    if shape[-1] == 2:
        return _POINTS
    if len(shape) > 2:
        return _PICTURE
    return _BOXES if shape[-1] == 4 and "pose" not in words else ""  # a camera's pose is 4 by 4


def key_words(path: Path) -> list[str]:
    """Split the last key of a path, such as "gt_boxes" or "gtBoxes", into words in lower case."""
    key = next((key for key in reversed(path) if isinstance(key, str)), "")
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", key)]


def _up_to_last_key(path: Path) -> Path:
    """Drop the list indices that follow the last key. A path without a key stays whole."""
    for end in range(len(path), 0, -1):
        if isinstance(path[end - 1], str):
            return path[:end]
    return path


def _holds_target(node: Any, depth: int) -> bool:
    if isinstance(node, TVTensor):
        return True
    if depth == 0 or node is None or isinstance(node, str | bytes | Number | Tensor | np.ndarray | type):
        return False
    inside = list(node) if isinstance(node, deque | set) else [value for _, value in members(node)]
    return any(_holds_target(value, depth - 1) for _, value in leaves(inside))
