"""Finding the images and the geometric targets in one read of a sample, and keeping small copies of them."""

import math
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Literal

import numpy as np
import PIL.Image
import torch
from torch import Tensor
from torch.nn.functional import interpolate
from torchvision import tv_tensors

from ...._core.leaves import key_words
from ...._core.tree import Path, children, leaves
from ....targets import Disparity, Flow, Visibility, unwrap

Kind = Literal["mask", "map", "keypoints", "boxes", "flow", "disparity"]  # a map is continuous, as depth is
Basis = Literal["declared", "key", "shape"]  # how a target was recognised; a type or an argument declares it
CODES_BY_KIND: dict[Kind, str] = {
    "mask": "mask-misaligned",
    "map": "mask-misaligned",
    "keypoints": "keypoints-misaligned",
    "boxes": "boxes-misaligned",
    "flow": "flow-mismatch",
    "disparity": "flow-mismatch",
}
MIN_SIDE = 16
_KEPT_SIDE = 256  # anything larger is reduced to the area of a square with this side
_MAX_PICTURES = 3
_TYPES: dict[type, Kind] = {
    tv_tensors.Mask: "mask",
    tv_tensors.KeyPoints: "keypoints",
    tv_tensors.BoundingBoxes: "boxes",
    Flow: "flow",
    Disparity: "disparity",
}
_WORDS: dict[Kind, re.Pattern[str]] = {
    "flow": re.compile("flows?"),
    "disparity": re.compile("disps?|disparity|disparities"),
    "map": re.compile("(depth|heatmap|hm|alpha|matte|density|saliency|hr)s?"),
    "mask": re.compile("(mask|seg|segmentation|segmap|semantic|semseg|panoptic|trimap|parsing)s?"),
    "boxes": re.compile("b?box(es)?"),
    "keypoints": re.compile("(keypoint|point|landmark|joint|corner|polygon|kpt|kp|pt|lmk|ldmk|coord)s?"),
}
_GENERAL_WORD = re.compile("(label|lbl|target|gt|y|ann|annot|annotation|truth|instance)s?")
_VISIBILITY_WORD = re.compile("vis|visible|visibility|visibilities")
# What is kept in another frame on purpose, or is drawn anew at each read.
_ASIDE_WORD = re.compile(
    "ori|orig|original|raw|source|metas?|info|crop|roi|anchors?|prompts?|clicks?|attention|attn|pad|padding"
    "|valid|inpaint|inpainting|hole|noise|world|cam|camera|cloud|lidar|num|areas?|scores?|weights?|sizes?|shape"
)


@dataclass(eq=False)
class Picture:
    """An image, reduced to a size that is quick to compare."""

    colour: np.ndarray
    """Its values from 0 to 1, with shape (h, w, 1) or (h, w, 3)."""
    size: tuple[int, int]
    """The width and height that it had. Coordinates are in these pixels, measured from the edge."""

    @classmethod
    def from_planes(cls, planes: np.ndarray) -> "Picture":
        """Make one from an array of shape (C, H, W) with any range of values."""
        kept = torch.from_numpy(np.array(planes[: 3 if len(planes) >= 3 else 1], np.float32))
        kept = kept.nan_to_num(0, 0, 0)
        small = interpolate(kept[None], _kept_shape(planes), mode="bilinear", antialias=True)[0].numpy()
        small = (small - small.min()) / (np.ptp(small) or 1)
        return cls(np.moveaxis(small, 0, -1), (planes.shape[2], planes.shape[1]))


@dataclass(eq=False)
class Target:
    """A label that has a place in the image."""

    kind: Kind
    basis: Basis
    values: np.ndarray
    """Ids (h, w), a map (h, w), a field (C, h, w), points (N, K, 2) with NaN if missing, or rows of boxes."""
    size: tuple[int, int] = (0, 0)
    """The width and height that a mask, a map or a field had."""
    form: str = ""
    """The format of typed coordinates, such as "XYWH" or "XY", or "flat" for a flat row."""
    flags: np.ndarray | None = None
    """The visibility of keypoints, with shape (N, K)."""
    may_be_disparity: bool = False


@dataclass(eq=False)
class View:
    """One read of a sample. The likeliest image comes first."""

    pictures: list[Picture] = field(default_factory=list)
    targets: dict[Path, Target] = field(default_factory=dict)
    recalls_original: bool = False
    """Whether the sample says what size its image had, as one does whose labels stay at that size."""

    @property
    def arrays(self) -> list[np.ndarray]:
        return [one.colour for one in self.pictures] + [one.values for one in self.targets.values()]


def is_same(first: np.ndarray, second: np.ndarray) -> bool:
    return np.array_equal(first, second, equal_nan=True)


def view_of(sample: Any, masks: Collection[Path] = (), keypoints: Collection[Path] = ()) -> View:
    """Recognise targets by `masks` and `keypoints`, then by type, then by key, and last by shape."""
    words = {word for path, _ in leaves(sample) for key in path for word in key_words((key,))}
    view = View(recalls_original=bool(words & {"ori", "orig", "original", "scale", "ratio"}))
    declared: dict[Path, Kind] = {**dict.fromkeys(masks, "mask"), **dict.fromkeys(keypoints, "keypoints")}
    found: list[tuple[Path, Any, np.ndarray, Kind | None, Basis]] = []
    visibility = None
    for path, leaf in _arrays(sample):
        array = _as_array(leaf)
        kind = declared.get(path) or _TYPES.get(type(leaf))
        if kind:
            found.append((path, leaf, array, kind, "declared"))
        elif isinstance(leaf, Visibility) or any(map(_VISIBILITY_WORD.fullmatch, key_words(path))):
            visibility = array
        elif not _is_set_aside(path):
            found.append((path, leaf, array, *_kind_by_key(key_words(path))))
    found.sort(key=lambda entry: entry[3] is not None or _is_general(entry[0]))
    for path, leaf, array, kind, basis in found:
        frames: list[np.ndarray] = [] if kind else _frames(array)
        if frames and not (view.pictures and _is_dense_label(path, frames, view.pictures[0])):
            view.pictures += map(Picture.from_planes, frames[: _MAX_PICTURES - len(view.pictures)])
        elif view.pictures and (target := _target(path, leaf, array, kind, basis, view.pictures[0])):
            view.targets[path] = target
    for target in view.targets.values():
        has_no_flags = target.kind == "keypoints" and target.flags is None
        if has_no_flags and visibility is not None and visibility.size == target.values[..., 0].size:
            target.flags = visibility.reshape(target.values.shape[:2]).astype(float)
    return view


def _arrays(node: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yield the arrays in a sample. A list of numbers is one, and so is a key in a list of annotations."""
    if isinstance(node, Tensor | np.ndarray | PIL.Image.Image):
        yield path, node
    elif path and (rows := _number_rows(node)) is not None:
        yield path, rows
    elif path and isinstance(node, list) and node and all(isinstance(item, Mapping) for item in node):
        for key in node[0]:
            if (rows := _number_rows([item.get(key) for item in node])) is not None:
                yield (*path, ..., key), rows
    else:
        for key, child in (children(node) or {}).items():
            yield from _arrays(child, (*path, key))


def _number_rows(node: Any) -> np.ndarray | None:
    """Return nested lists of numbers, or of short untyped rows, as one array. Otherwise return None."""
    if isinstance(node, Real):
        return np.array(float(node))
    if type(node) in (Tensor, np.ndarray):
        return _as_array(node) if node.ndim < 2 else None
    if not isinstance(node, list | tuple) or not 0 < len(node) <= 1000:
        return None
    rows = [row for row in map(_number_rows, node) if row is not None]
    return np.stack(rows) if len(rows) == len(node) and len({row.shape for row in rows}) == 1 else None


def _as_array(leaf: Any) -> np.ndarray:
    if isinstance(leaf, Tensor):
        tensor = unwrap(leaf).detach().cpu()
        is_plain = tensor.layout == torch.strided and not tensor.is_nested and not tensor.is_quantized
        leaf = (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy() if is_plain else []
    array = np.asarray(leaf)
    return array if array.dtype.kind in "biuf" else np.empty(0)


def _is_set_aside(path: Path) -> bool:
    words = [word for key in path for word in key_words((key,))]
    return any(map(_ASIDE_WORD.fullmatch, words)) or "3d" in str(path).lower()


def _is_general(path: Path) -> bool:
    """Whether the key says no more than that the leaf is a label."""
    words = key_words(path)
    return bool(words) and all(map(_GENERAL_WORD.fullmatch, words))


def _kind_by_key(words: list[str]) -> tuple[Kind | None, Basis]:
    if words[-1:] in (["labels"], ["classes"], ["ids"]) and {"box", "bbox", "keypoint", "point"} & {*words}:
        return None, "shape"
    for kind, pattern in _WORDS.items():
        if any(map(pattern.fullmatch, words)):
            return kind, "key"
    return None, "shape"


def _frames(array: np.ndarray) -> list[np.ndarray]:
    """Return the images in an array, each as (C, H, W). There are several in a clip or a stacked pair."""
    if array.ndim == 4:
        clip = array.swapaxes(0, 1) if array.shape[0] == 3 and array.shape[1] not in (1, 3) else array
        is_clip = clip.shape[1] in (1, 3) or clip.shape[3] in (1, 3)
        return [frame for one in clip[:_MAX_PICTURES] for frame in _frames(one)] if is_clip else []
    if array.ndim not in (2, 3):
        return []
    planes = array[None] if array.ndim == 2 else array
    if planes.shape[2] < MIN_SIDE:
        planes = np.moveaxis(planes, 2, 0)
    if min(planes.shape[1:]) < MIN_SIDE or not len(planes):
        return []
    return [planes[:3], planes[3:]] if len(planes) == 6 else [planes]


def _is_dense_label(path: Path, frames: list[np.ndarray], image: Picture) -> bool:
    """Whether something that could be a further image is a mask, a map or a field."""
    planes = frames[0]
    if _is_general(path):
        return True
    if {"image", "img", "frame", "view", "left", "right"} & {*key_words(path)}:
        return False
    is_like_image = len(planes) == image.colour.shape[-1] and planes.dtype.kind in "uf"
    return not is_like_image or (_holds_ids(planes) and not _holds_ids(image.colour[None, ..., 0]))


def _holds_ids(planes: np.ndarray) -> bool:
    """Whether most pixels equal their neighbour, and their few values cover nearly everything."""
    small = _picked(planes[:4])
    is_flat = small[..., 1:] == small[..., :-1]
    common = np.unique(small[..., 1:][is_flat])
    is_nonzero = small != 0
    covered = np.isin(small[is_nonzero], common).sum() >= 0.6 * is_nonzero.sum()
    return bool(is_flat.mean() > 0.7 and len(common) <= 40 and covered)


def _target(
    path: Path, leaf: Any, array: np.ndarray, kind: Kind | None, basis: Basis, image: Picture
) -> Target | None:
    may_guess = not key_words(path) or _is_general(path)
    if kind is None and not may_guess and array.dtype != np.int64:
        return None
    if kind not in ("keypoints", "boxes") and (planes := _planes(array, image)) is not None:
        return _dense_target(planes, kind, basis)
    if kind is None and may_guess and array.ndim in (1, 2, 3) and array.size:
        kind = _coordinates_by_shape(array, image)
    if kind == "boxes" and array.ndim and array.shape[-1] in (4, 5, 6):
        form = leaf.format.name if isinstance(leaf, tv_tensors.BoundingBoxes) else ""
        is_upright = form in ("", "XYXY", "XYWH", "CXCYWH")
        rows = array.reshape(-1, array.shape[-1])[:100].astype(float)
        return Target("boxes", basis, rows, form=form) if is_upright else None
    if kind == "keypoints" and array.ndim and array.size:
        return _keypoints(array.astype(float), basis, isinstance(leaf, tv_tensors.KeyPoints))
    return None


def _planes(array: np.ndarray, image: Picture) -> np.ndarray | None:
    """Return the array as (C, H, W) if it covers the image, at a resolution of at least an eighth."""

    def covers(height: int, width: int) -> bool:
        x_scale = width / image.size[0]
        y_scale = height / image.size[1]
        return min(height, width) >= MIN_SIDE and x_scale >= 1 / 8 and abs(x_scale / y_scale - 1) < 0.05

    if array.ndim < 2 or not array.size:
        return None
    if array.ndim == 3 and array.shape[1::-1] == image.size and array.shape[:0:-1] != image.size:
        return np.moveaxis(array, 2, 0)
    if covers(*array.shape[-2:]):
        is_volume = array.ndim > 3 and math.prod(array.shape[:-2]) > max(array.shape[:-2])
        return None if is_volume else array.reshape(-1, *array.shape[-2:])
    return np.moveaxis(array, 2, 0) if array.ndim == 3 and covers(*array.shape[:2]) else None


def _dense_target(planes: np.ndarray, kind: Kind | None, basis: Basis) -> Target | None:
    size = (planes.shape[2], planes.shape[1])
    small = _picked(planes).astype(np.float64)
    is_float = planes.dtype.kind == "f"
    if kind is None and len(planes) == 2 and is_float and not np.allclose(small.clip(0, 1), small):
        kind = "flow"
    if kind == "flow":  # a third channel says which vectors are valid
        vectors = np.where(small[2] > 0, small[:2], np.nan) if len(small) == 3 else small
        return Target(kind, basis, vectors, size) if len(vectors) == 2 else None
    if kind == "disparity":
        return Target(kind, basis, small, size) if len(small) == 1 else None
    is_blended = (is_float or planes.dtype == np.uint8) and not _holds_ids(planes)
    may_be_disparity = is_float and len(small) == 1 and bool((np.abs(small) > 1).any())
    if kind == "map" or is_blended:
        return Target("map", basis, small.max(0), size, may_be_disparity=may_be_disparity)
    # Each combination of instances, one-hot classes or colours becomes an id of its own.
    ids = small[0] if len(small) == 1 else np.tensordot(np.sqrt(np.arange(len(small)) + math.pi), small, 1)
    return Target("mask", basis, np.nan_to_num(ids.round(6), nan=-1), size, may_be_disparity=may_be_disparity)


def _coordinates_by_shape(array: np.ndarray, image: Picture) -> Kind | None:
    known = array[np.isfinite(array)]
    if not known.size or np.abs(known).max() > (4 if array.ndim == 1 else 12) * max(image.size):
        return None
    is_class_row = known.min() >= 0 and (known.sum() < 1.01 or np.mean(known == 0) > 0.4)
    if array.ndim == 1 and (is_class_row or (len(array) > 4 and array.dtype.kind != "f")):
        return None
    if array.shape[-1] == 4 or (array.ndim == 2 and array.shape[-1] == 5):
        return "boxes"
    is_flat_row = array.ndim == 1 and len(array) % 2 == 0 and 6 <= len(array) <= 300
    return "keypoints" if is_flat_row or (array.ndim > 1 and array.shape[-1] in (2, 3)) else None


def _keypoints(array: np.ndarray, basis: Basis, is_typed: bool) -> Target | None:
    form = "XY" if is_typed else ""
    if array.ndim == 2 and len(array) == 2 and array.shape[1] > 3 and array.shape[1] % 2:
        array = array.T
    if array.shape[-1] > 3 or array.ndim == 1:
        has_flags = array.shape[-1] % 3 == 0 and np.isin(array[..., 2::3], (0, 1, 2)).all()
        if not has_flags and array.shape[-1] % 2:
            return None
        array = array.reshape(*array.shape[:-1], -1, 3 if has_flags else 2)
        form = "flat"
    if array.shape[-1] < 2:
        return None
    array = array.reshape(-1, *array.shape[-2:])[:20, :300]
    points = array[..., :2].copy()
    flags = None
    if array.shape[-1] == 3:
        third = array[..., 2]
        if ((third >= 0) & (third <= 2)).all():
            flags = third
            points[(flags == 0) & flags.any()] = np.nan
        elif basis != "declared":  # these are points in space
            return None
    is_placeholder = (points[..., 0] == points[..., 1]) & (points[..., 0] <= 0)  # such as (0, 0) or (-1, -1)
    points[is_placeholder | ~np.isfinite(points).all(-1)] = np.nan
    return Target("keypoints", basis, points, form=form, flags=flags)


def _kept_shape(planes: np.ndarray) -> tuple[int, int]:
    height, width = planes.shape[-2:]
    scale = min(1, _KEPT_SIDE / math.sqrt(height * width))
    return round(height * scale), round(width * scale)


def _picked(planes: np.ndarray) -> np.ndarray:
    return resampled(planes, _kept_shape(planes))


def resampled(planes: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resize the last two dimensions by picking the nearest pixels."""
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(int)
        for new, old in zip(shape, planes.shape[-2:], strict=True)
    )
    return planes[..., rows[:, None], columns]
