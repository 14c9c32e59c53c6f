"""What each leaf of a sample or a batch is, and whether its type says so or only its key or its shape.

Transforms move what is known by type, and the main image. Whoever uses another suggestion should say so.
"""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

import numpy as np
import PIL.Image
from torch import Tensor
from torchvision.tv_tensors import BoundingBoxes, Image, KeyPoints, Mask, TVTensor, Video

from ..targets import Disparity, Flow, Label, Visibility
from .tree import Path, leaves


class Heatmap:
    """The kind of a leaf with a measurement at each pixel, such as a depth. No tensor has this type."""


TYPES = (Image, Mask, Flow, Disparity, KeyPoints, BoundingBoxes, Visibility, Label)
# The kinds that have a value at each pixel.
DENSE = (Image, Mask, Flow, Disparity, Heatmap)
MIN_SIDE = 8  # an array with a shorter side is more likely a table than a picture

# What a word in a key says. A word may end in a plural's s.
KEY_WORDS: dict[Any, str] = {
    BoundingBoxes: "box boxes bbox bboxes bndbox",
    KeyPoints: "keypoint point landmark joint corner polygon kpt kp pt lmk ldmk",
    Visibility: "visibility visible vis",
    Mask: "mask seg segmentation segmap semseg panoptic trimap valid",
    Flow: "flow",
    Disparity: "disparity disparities disp",
    Heatmap: "heatmap depth",
    Image: "image img pixel rgb photo picture frame video",
    "annotation": "label annotation gt",
    # These leave the kind open: a key made only of the first, or with one of the second, names a target.
    "target": "label lbl target gt y ann annot annotation truth instance",
    "spatial": "coord semantic parsing hm alpha matte density saliency hr",
    "original": "ori orig original scale ratio",
    # These are kept in another frame of reference than the image's on purpose, or drawn anew at each read.
    "elsewhere": "ori orig original raw source meta info crop roi anchor prompt click attention attn pad "
    "padding valid inpaint inpainting hole noise world cam camera cloud lidar num area score weight size "
    "shape",
    "class": "label class classes category categories cls tag id idx index indices",
    "class label": "label target class classes category categories cls y gt",
    "group": "patient subject group speaker writer video scene session",
    "token": "token input attention caption text",
    "count": "num n has is",
    "measure": "area iscrowd score logit prob weight",
    "size": "size shape",
    "class name": "label class classes category categories name cls",
    "score": "score confidence conf",
    "coordinate": "x y xmin ymin xmax ymax cx cy xc yc xcenter ycenter xcentre ycentre",
}


@dataclass(slots=True)
class Leaf:
    path: Path
    value: Any
    kind: Any = None
    """One of `TYPES`, or `Heatmap`, or None if nothing suggests one. A video is of the kind `Image`."""
    basis: Literal["type", "key", "shape"] | None = None

    @property
    def known(self) -> bool:
        return self.basis == "type"


def describe(tree: Any) -> dict[Path, Leaf]:
    """Say what each leaf is, in the order of the leaves. This reads no values and refuses nothing."""
    found = {path: _by_type_or_key(path, value) for path, value in leaves(tree)}
    candidates = [leaf for leaf in found.values() if leaf.kind in (Image, None) and shape_of(leaf.value)[1:]]
    image = min(candidates, key=_unlikeliness, default=None)
    for leaf in candidates:
        if leaf is image and isinstance(leaf.value, PIL.Image.Image):
            found[leaf.path] = Leaf(leaf.path, leaf.value, Image, "type")
        elif image and leaf.kind is None:
            kind = Image if leaf is image else _by_shape(leaf.value, image.value)
            found[leaf.path] = Leaf(leaf.path, leaf.value, kind, "shape" if kind else None)
    return found


def main_image(found: dict[Path, Leaf]) -> Leaf | None:
    """Return the first image that is known by type, or else the likeliest, or None if nothing can be one."""
    return min((leaf for leaf in found.values() if leaf.kind is Image), key=_unlikeliness, default=None)


def key_words(path: Path) -> list[str]:
    """Split the last key of a path, such as "gt_boxes" or "gtBoxes", into words in lower case."""
    return list(_split(_last_key(path)))


def _last_key(path: Path) -> str:
    for key in reversed(path):
        if isinstance(key, str):
            return key
    return ""


@lru_cache(maxsize=1024)
def _split(key: str) -> tuple[str, ...]:
    return tuple(word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", key))


def says(words: list[str], meaning: Any) -> bool:
    """Tell whether one of the words is listed under `meaning` in `KEY_WORDS`."""
    return not _spellings(meaning).isdisjoint(words)


@lru_cache
def _spellings(meaning: Any) -> set[str]:
    return {word + ending for word in KEY_WORDS[meaning].split() for ending in ("", "s")}


def shape_of(value: Any) -> tuple[int, ...]:
    """Return the shape of an array of numbers, or (C, H, W) of a PIL image. Any other leaf has none."""
    if isinstance(value, (str, int, float)):  # a batch may list thousands of these
        return ()
    if isinstance(value, Tensor) or (isinstance(value, np.ndarray) and value.dtype.kind in "biuf"):
        return tuple(value.shape)
    if isinstance(value, PIL.Image.Image):
        return len(value.getbands()), value.height, value.width
    return ()


def has_channels_last(value: Any) -> bool:
    """Tell whether the shape of an array without a type suggests (..., H, W, C)."""
    if isinstance(value, TVTensor | PIL.Image.Image) or len(shape_of(value)) < 3:
        return False
    height, width, channels = value.shape[-3:]
    if isinstance(value, Tensor):
        return channels <= 4 < min(height, width)
    return channels <= 4 or (height > 4 and (channels < min(height, width) or height == width != channels))


def channels_first_shape(value: Any) -> tuple[int, ...]:
    shape = shape_of(value)
    return (*shape[:-3], shape[-1], *shape[-3:-1]) if has_channels_last(value) else shape


def batch_size_of(image: Any) -> int | None:
    """Return the number of samples if the image or video is a batch, and otherwise None."""
    return len(image) if len(shape_of(image)) == (5 if isinstance(image, Video) else 4) else None


def _by_type_or_key(path: Path, value: Any) -> Leaf:
    if kind := _by_type(type(value)):  # type: ignore[arg-type]
        return Leaf(path, value, kind, "type")
    if isinstance(value, PIL.Image.Image):
        words = key_words(path)
        kind = Mask if says(words, "annotation") else _first_said(words, (Mask, Disparity, Heatmap, Image))
        if kind is Image or (kind is None and len(value.getbands()) > 1):
            return Leaf(path, value, Image, "type")
    else:
        kind = _by_key(_last_key(path), shape_of(value))
    return Leaf(path, value, kind, "key" if kind else None)


@lru_cache(maxsize=256)
def _by_type(cls: type) -> Any:
    return Image if issubclass(cls, Video) else next((kind for kind in TYPES if issubclass(cls, kind)), None)


@lru_cache(maxsize=1024)  # a batch may list thousands of names under one key
def _by_key(key: str, shape: tuple[int, ...]) -> Any:
    words = key_words((key,))
    last = words[-1:]
    if len(words) > 1 and (last in (["label"], ["labels"]) or says(words[:1], "count")):
        return Label
    if says(last, "measure") or (says(last, "size") and len(shape) <= 2):
        return Label
    if says(last, "class") or "attention" in words:
        return None  # what these are depends on their values
    kind = _first_said(words, (Visibility, BoundingBoxes, KeyPoints)) if shape else None
    if kind is None and (len(shape) > 2 or (len(shape) == 2 and min(shape) >= MIN_SIDE)):
        return _first_said(words, (Mask, Flow, Disparity, Heatmap, Image))
    return kind


def _first_said(words: list[str], kinds: tuple[Any, ...]) -> Any:
    return next((kind for kind in kinds if says(words, kind)), None)


def _unlikeliness(leaf: Leaf) -> tuple[Any, ...]:
    """Order the candidates for the main image: by type, by key, pictures before tables, and by dimensions."""
    if leaf.known:
        return (0,)
    shape = channels_first_shape(leaf.value)
    if isinstance(leaf.value, PIL.Image.Image):  # it has one band, as most masks do
        return 2, False, -2
    is_table = min(shape[-2:]) < MIN_SIDE or (isinstance(leaf.value, Tensor) and len(shape) == 2)
    return 1 if leaf.basis == "key" else 2, is_table, -len(shape)


def _by_shape(value: Any, image: Any) -> Any:
    """Return what the shape and the dtype suggest for an array or a one-band PIL image beside the image."""
    if isinstance(value, PIL.Image.Image):
        return Heatmap if value.mode == "F" else Mask
    image_shape = channels_first_shape(image)
    shape = shape_of(value) if value.shape[-2:] == image_shape[-2:] else channels_first_shape(value)
    if shape[0] == batch_size_of(image):
        shape = shape[1:]
    if len(shape) < 2:
        return None
    if shape[-2:] != image_shape[-2:] and min(shape[-2:]) < MIN_SIDE:
        return {2: KeyPoints, 4: BoundingBoxes}.get(value.shape[-1])
    if shape == image_shape[-3:] and value.dtype == getattr(image, "dtype", None):
        return Image
    channels = shape[-3] if len(shape) > 2 else 1
    if "float" in str(value.dtype):
        return {2: Flow, 3: Image}.get(channels, Heatmap)
    return Image if channels == 3 and "uint8" in str(value.dtype) else Mask
