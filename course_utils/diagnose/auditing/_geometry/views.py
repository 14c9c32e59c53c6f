"""Small copies of the targets in one read of a sample, each with the images that it belongs to."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch.nn.functional import interpolate
from torchvision.tv_tensors import BoundingBoxes, Image, KeyPoints, Mask

from ...._core.leaves import Heatmap, Leaf, describe, key_words, main_image, says, shape_of
from ...._core.stacks import split_batch
from ...._core.tree import Path, children
from ....targets import Disparity, Flow, Visibility, unwrap
from ..._images import batch_length
from .._keys import by_position

CODES_BY_KIND: dict[Any, str] = {KeyPoints: "keypoints-misaligned", BoundingBoxes: "boxes-misaligned"}
CODES_BY_KIND |= dict.fromkeys((Mask, Heatmap), "mask-misaligned")
CODES_BY_KIND |= dict.fromkeys((Flow, Disparity), "flow-mismatch")
_MIN_SIDE = 16  # a smaller array has too few pixels to register


class Frame:
    """An image (C, H, W), reduced and scaled to 0 to 1. Coordinates refer to `size`, its old (W, H)."""

    def __init__(self, planes: np.ndarray) -> None:
        tensor = torch.from_numpy(np.array(planes[: 3 if len(planes) >= 3 else 1], np.float32))
        small = interpolate(tensor.nan_to_num(0, 0, 0)[None], reduced(planes.shape), mode="area")[0].numpy()
        self.colour = (small - small.min()) / (np.ptp(small) or 1)
        grey = small.mean(0, dtype=float)
        self.grey = (grey - grey.min()) / (np.ptp(grey) or 1)
        self.size = planes.shape[:0:-1]


@dataclass(eq=False)
class Annotation:
    """One read of a target."""

    frames: list[Frame]  # the sample's images, the likeliest first
    kind: Any
    basis: str  # how it was recognised: by "argument", "type", "key" or "shape"
    values: np.ndarray  # a mask or a map (h, w), a field (C, h, w), points (N, K, 2), or rows of boxes
    shape: tuple[int, ...]  # the one that it had, with the channels first
    has_original_size: bool  # whether the sample says what size its image had
    box_format: str = ""
    flags: np.ndarray | None = None  # the visibility of keypoints, (N, K)

    @property
    def is_dense(self) -> bool:
        return self.kind not in (KeyPoints, BoundingBoxes)

    @property
    def plane(self) -> np.ndarray:
        """A mask or a map as it is, or the lengths of a field's vectors."""
        return self.values if self.values.ndim == 2 else np.linalg.norm(self.values, axis=0)

    def equals(self, other: "Annotation") -> bool:
        return np.array_equal(self.values, other.values, equal_nan=True)


View = dict[Path, Annotation]


Viewer = Callable[[Any], View]


@dataclass
class Reads:
    """Several rounds of reads of the same few samples, at one stage of the pipeline."""

    root: str  # how the user would write the result of that stage, such as "batch"
    rounds: list[list[View]]
    inputs: list[View]  # what the stage was given in the first round. The dataset is given nothing.
    drawn: Collection[Path] = ()  # the leaves that depend on the seeds alone, and not on the sample


def views_of_batch(viewer: Viewer, batch: Any) -> list[View]:
    """Return the views of the first few samples in a batch."""
    return [viewer(sample) for sample in split_batch(batch, batch_length(batch))[:14]]


def view_of(sample: Any, masks: Collection[Path] = (), keypoints: Collection[Path] = ()) -> View:
    """Return the targets that `masks` and `keypoints` name, and those that `describe` knows or suggests."""
    named = {by_position(path, sample): Mask for path in masks}
    named |= {by_position(path, sample): KeyPoints for path in keypoints}
    found = describe({key: _with_arrays(child) for key, child in (children(sample) or {}).items()})
    words = {path: [word for key in path for word in key_words((key,))] for path in found}
    has_original_size = any(says(each, "original") for each in words.values())
    for path, leaf in list(found.items()):
        is_elsewhere = says(words[path], "elsewhere") or "3d" in str(path).lower()
        is_array = math.prod(shape_of(leaf.value) or [0]) > 0
        if not is_array or (is_elsewhere and not leaf.known and path not in named):
            del found[path]
    image = main_image({path: leaf for path, leaf in found.items() if not _names_target(path)})
    image = image or main_image(found)
    pixels = _array(image.value if image else [])
    if pixels.ndim == 4 and len(pixels) == 3 and pixels.shape[1] not in (1, 3):  # a clip (C, T, H, W)
        pixels = pixels.swapaxes(0, 1)
    if not (frames := _frames(pixels)):
        return {}
    flags = [_array(leaf.value) for leaf in found.values() if leaf.kind is Visibility]
    view: dict[Path, Annotation | None] = {}
    for path, leaf in found.items():
        array = _array(leaf.value)
        kind = None if leaf is image else named.get(path) or _kind(leaf, array, frames[0])
        basis = "argument" if path in named else leaf.basis or "shape"
        target = Annotation(frames, kind, basis, array, array.shape, has_original_size)
        if kind is Image:
            frames += _frames(array)[: 3 - len(frames)]
        elif kind is KeyPoints:
            view[path] = _points(target, flags)
        elif kind is BoundingBoxes and array.shape[-1] in (4, 5, 6):
            target.box_format = leaf.value.format.name if leaf.known else ""
            target.values = array.reshape(-1, array.shape[-1])[:100].astype(float)
            view[path] = None if target.box_format.endswith("R") else target  # that is a rotated box
        elif kind in CODES_BY_KIND and target.is_dense:
            has_frames = pixels.ndim == 4 and array.ndim > 2 + (kind is Flow) and len(array) == len(pixels)
            view[path] = _dense(target, array[0] if has_frames else array)
    return {path: target for path, target in view.items() if target}


def _with_arrays(node: Any) -> Any:
    """Return the tree with an array for each list of numbers, and for each key in a list of annotations."""
    if isinstance(node, list) and node and all(isinstance(item, Mapping) for item in node):
        return {...: {key: _with_arrays([item.get(key) for item in node]) for key in node[0]}}
    below = {key: _with_arrays(child) for key, child in (children(node) or {}).items()}
    are_numbers = all(isinstance(row, Real) or len(shape_of(row)) == 1 for row in below.values())
    if isinstance(node, list | tuple) and are_numbers and len({*map(shape_of, below.values())}) == 1:
        return np.stack([_array(row) for row in below.values()])
    return below or node


def _array(value: Any) -> np.ndarray:
    if isinstance(value, torch.Tensor):
        value = unwrap(value).detach().cpu().to_dense()
        return (value.float() if value.dtype == torch.bfloat16 else value).numpy()
    return np.asarray(value)


def _names_target(path: Path) -> bool:
    """Tell whether the key says that the leaf is a target, and leaves its kind open."""
    words = key_words(path)
    return says(words, "spatial") or (bool(words) and all(says([word], "target") for word in words))


def _kind(leaf: Leaf, array: np.ndarray, image: Frame) -> Any:
    """Return the leaf's kind. Where only its shape suggests one, its key and its values must allow that."""
    words = key_words(leaf.path)
    is_large = sorted((0, *array.shape))[-2] >= _MIN_SIDE
    if leaf.kind is Image:
        is_mask = not words and array.ndim < 4 and _holds_ids(array) and not _holds_ids(image.colour)
        return Mask if is_mask or _names_target(leaf.path) else Image
    if leaf.known or (leaf.basis == "key" and leaf.kind in CODES_BY_KIND):
        return leaf.kind
    if words and not _names_target(leaf.path):
        return Mask if is_large and (array.dtype == np.int64 or says(words, Mask)) else None
    if is_large:
        return Flow if leaf.kind is Flow and not np.allclose(array.clip(0, 1), array) else Mask
    values = np.nan_to_num(array)
    are_shares = array.ndim == 1 and values.min() >= 0 and (values.sum() < 1.01 or np.mean(array == 0) > 0.4)
    if are_shares or array.ndim > 3 or np.abs(values).max() > 12 * max(image.size):
        return None
    if array.ndim == 1 and len(array) != 4:
        return KeyPoints if array.dtype.kind == "f" and len(array) in range(6, 301, 2) else None
    return {2: KeyPoints, 3: KeyPoints, 4: BoundingBoxes, 5: BoundingBoxes}.get(array.shape[-1])


def _frames(array: np.ndarray) -> list[Frame]:
    """Return the images in an array. There are several in a clip or a stacked pair, and none in a volume."""
    if array.ndim == 4 and {1, 3} & {array.shape[1], array.shape[3]}:
        return [frame for one in array[:3] for frame in _frames(one)]
    planes = _channels_first(array)
    if planes.ndim != 3 or min(planes.shape[1:]) < _MIN_SIDE:
        return []
    return [Frame(planes[:3]), Frame(planes[3:])] if len(planes) == 6 else [Frame(planes)]


def _channels_first(array: np.ndarray) -> np.ndarray:
    if array.ndim == 3 and array.shape[2] < _MIN_SIDE:
        return np.moveaxis(array, 2, 0)
    return array[None] if array.ndim == 2 else array


def _holds_ids(array: np.ndarray) -> bool:
    """Tell whether most pixels equal their neighbour, and a few such values cover most of what is not 0."""
    planes = _channels_first(array)[:4]
    small = resampled(planes, reduced(planes.shape))
    is_flat = small[..., 1:] == small[..., :-1]
    if is_flat.mean() <= 0.7 or len(common := np.unique(small[..., 1:][is_flat])) > 40:
        return False
    return bool(np.isin(small[small != 0], common).sum() >= 0.6 * np.count_nonzero(small))


def _dense(target: Annotation, array: np.ndarray) -> Annotation | None:
    """Return the target with the array's values, reduced, if they cover the image at some scale."""
    planes = _channels_first(array[:, 0] if array.ndim == 4 and array.shape[1] == 1 else array)
    scales = np.divide(planes.shape[:0:-1], target.frames[0].size) if planes.ndim == 3 else np.zeros(2)
    if scales.min() < 1 / 8 or scales.max() > 1.05 * scales.min() or min(planes.shape[1:]) < _MIN_SIDE:
        return None
    small = resampled(planes, reduced(planes.shape)).astype(float)
    target.shape = planes.shape
    if target.kind in (Flow, Disparity):  # a third channel says which vectors are valid
        target.values = np.where(small[2] > 0, small[:2], np.nan) if len(small) == 3 else small
        return target if len(target.values) == (2 if target.kind is Flow else 1) else None
    if target.kind is Heatmap or (planes.dtype.kind in "fu" and not _holds_ids(planes)):
        return replace(target, kind=Heatmap, values=small.max(0))
    # Each combination of instances, one-hot classes or colours becomes an id of its own.
    ids = np.tensordot(np.sqrt(1 + math.pi * np.arange(len(small))), small, 1)
    return replace(target, values=np.nan_to_num(ids.round(6), nan=-1))


def _points(target: Annotation, flags: list[np.ndarray]) -> Annotation | None:
    """Part the values into flags and points, which are NaN if missing. Points in space give None."""
    array, last = target.values.astype(float), target.shape[-1]
    width = 3 if last == 3 or (last % 3 == 0 and np.isin(array[..., 2::3], (0, 1, 2)).all()) else 2
    if last % width:
        return None
    slots = array.shape[-2] if last == width and array.ndim > 1 else last // width
    array = array.reshape(-1, slots, width)[:20, :300]
    x, y = array[..., 0], array[..., 1]
    is_missing = (x == y) & (x <= 0)  # such as (0, 0) or (-1, -1)
    if width == 3 and (np.abs(array[..., 2] - 1) <= 1).all():
        target.flags = array[..., 2]
        is_missing |= (target.flags == 0) & target.flags.any()
    elif flags and flags[0].size == x.size:
        target.flags = flags[0].reshape(x.shape).astype(float)
    target.values = np.where(is_missing[..., None] | np.isinf(array), np.nan, array)[..., :2]
    return target if width == 2 or target.flags is not None or target.basis == "argument" else None


def reduced(shape: tuple[int, ...], side: int = 256) -> tuple[int, int]:
    """Return the last two sides, shrunk to the area of a square with this side if they are larger."""
    scale = min(1, side / math.sqrt(shape[-2] * shape[-1]))
    return max(4, round(shape[-2] * scale)), max(4, round(shape[-1] * scale))


def resampled(planes: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resize the last two dimensions by picking the nearest pixels."""
    rows, columns = ((np.arange(shape[axis]) + 0.5) * planes.shape[axis] / shape[axis] for axis in (-2, -1))
    return planes[..., rows.astype(int)[:, None], columns.astype(int)]
