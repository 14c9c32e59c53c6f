"""Finding the image and the targets in a sample or a batch, and checking that they belong together."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import PIL.Image
from torch import Tensor
from torchvision.tv_tensors import BoundingBoxes, Image, KeyPoints, Mask, Video

from ..targets import Disparity, Flow, Label, Visibility
from .leaves import Leaf, batch_size_of, describe, has_channels_last, key_words, main_image, says, shape_of
from .tree import BatchList, Path, SampleList, leaves, node_at, show

# The fewest dimensions that one sample of each kind can have.
RANK = {Image: 3, Mask: 2, Flow: 3, Disparity: 3, KeyPoints: 2, BoundingBoxes: 2, Visibility: 1}
# The kinds that have a value at each pixel.
DENSE = (Image, Mask, Flow, Disparity)
# The modes of PIL images whose numbers are a picture's values as they stand.
PIL_MODES = ("L", "LA", "RGB", "RGBA", "I;16", "I;16L", "I;16B", "I", "F")
# For each signature that has passed the checks: the kinds of its targets, and the other fields of `Sample`.
_KNOWN_SAMPLES: dict[Any, tuple[Any, ...]] = {}
MAX_KNOWN_SAMPLES = 4096  # a folder of photographs has many sizes
MAX_MASK_COLOURS = 32


@dataclass(slots=True)
class Target:
    """A leaf that has to move with the image, the image included."""

    path: Path
    value: Any
    kind: Any
    row: int | None = None
    """The one sample of the batch that the leaf belongs to, if it came in a per-sample list."""

    def __str__(self) -> str:
        return f"{show(self.path)} ({self.kind.__name__})"


@dataclass(slots=True)
class Sample:
    """The targets of a sample or a batch, the image's (height, width), and the number of samples."""

    targets: dict[Path, Target]
    size: tuple[int, int]
    batched: bool
    count: int
    untyped: dict[Path, Any]
    """The leaves that are not targets."""
    other_size: str = ""
    """If a target has another size than the image, the message that says so."""
    suggested: dict[Path, Leaf] = field(default_factory=dict)
    """What `describe` says of the leaves that are not targets, without their values."""
    clamps_boxes: bool = True
    """If False, as in what version 0.2.0 stored, only boxes whose mode is "hard" are clamped."""

    def require_one_size(self) -> None:
        if self.other_size:
            raise ValueError(self.other_size)


def inspect_sample(tree: Any, any_sizes: bool = False) -> Sample:
    """Find the image and the targets among the leaves of `tree`, and raise an error if they do not fit.

    With `any_sizes`, the caller decides whether a target may have another size than the image.
    """
    if isinstance(tree, (Tensor, PIL.Image.Image)):
        signature = _signature(tree)
        if known := _KNOWN_SAMPLES.get(signature):
            return Sample({(): Target((), tree, Image)}, known[1], known[2], known[3], {}, "", known[4])
        found = {(): tree}
    else:
        found = dict(leaves(tree))
        if len(next(iter(found), ())) > 1:
            refuse_rows(tree)
        signature = tuple([(path, *map(type, path), _signature(leaf)) for path, leaf in found.items()])
    if known := _KNOWN_SAMPLES.get(signature):
        kinds, size, batched, count, suggested = known
        targets = {path: Target(path, found.pop(path), kind) for path, kind in kinds.items()}
        sample = Sample(targets, size, batched, count, found, "", suggested)
    else:
        sample = _inspect(tree)
        # How a list of targets in a batch is read depends on the list's own type too.
        has_lists = sample.batched and any(path[1:] and isinstance(path[-1], int) for path in sample.targets)
        if not has_lists and not sample.other_size:
            if len(_KNOWN_SAMPLES) >= MAX_KNOWN_SAMPLES:
                _KNOWN_SAMPLES.clear()
            kinds = {path: target.kind for path, target in sample.targets.items()}
            _KNOWN_SAMPLES[signature] = kinds, sample.size, sample.batched, sample.count, sample.suggested
    if not any_sizes:
        sample.require_one_size()
    if len(sample.targets) > 1 and not sample.batched:
        _refuse_colour_coded(sample)
    return sample


def refuse_rows(tree: Any) -> None:
    """Refuse a dict that holds only equally long lists, since it could be one sample or several."""
    if not isinstance(tree, Mapping) or not all(isinstance(value, list) for value in tree.values()):
        return
    lengths = {len(value) for value in tree.values()}
    firsts = [value[0] for value in tree.values() if value]
    if len(lengths) == 1 and any(shape_of(first) for first in firsts) and not any(map(batch_size_of, firsts)):
        raise ValueError(
            f"The keys {list(tree)} all hold lists of length {min(lengths)}. If those are rows, as Hugging "
            "Face's with_transform passes them, each needs its own draw: leave with_transform out, and give "
            "the pipeline's collate to the DataLoader or the Trainer. If they are the frames of one sample, "
            "which share a draw, make them a tuple or a tv_tensors.Video."
        )


def _signature(leaf: Any) -> Any:
    """Return all that `_inspect` asks of a leaf."""
    kind = type(leaf)
    if kind is Tensor:
        return kind, leaf.shape, leaf.dtype
    if isinstance(leaf, (BoundingBoxes, KeyPoints)):
        return kind, leaf.shape, tuple(leaf.canvas_size), getattr(leaf, "format", None)
    if isinstance(leaf, (Tensor, np.ndarray)):
        return kind, leaf.shape, leaf.dtype
    if isinstance(leaf, PIL.Image.Image):
        return kind, leaf.size, leaf.mode
    return kind


def _inspect(tree: Any) -> Sample:
    found = describe(tree)
    image = _require_image(found)
    shape = shape_of(image.value)
    rank = _rank(image.value, Image)
    found[image.path] = Leaf(image.path, image.value, Image, "type")
    if len(shape) not in (rank, rank + 1) or 0 in shape[-rank:]:
        sides = "T, C, H, W" if isinstance(image.value, Video) else "C, H, W"
        raise ValueError(
            f"The image {show(image.path)} must have shape ({sides}) or (B, {sides}), with no side of zero; "
            f"got {shape}."
        )
    if has_channels_last(image.value) or (shape[-1] in (3, 4) and min(shape[-3:-1]) > 16):
        raise ValueError(
            f"The image {show(image.path)} has shape {shape}, which looks like (H, W, C). "
            "Put the channels first with .movedim(-1, -3)."
        )
    batched = len(shape) > rank
    return _gather(tree, found, (shape[-2], shape[-1]), shape[0] if batched else 1, batched)


def inspect_targets(tree: Any, size: tuple[int, int], count: int) -> Sample:
    """Find the typed targets of `count` pictures of `size`, where `tree` need not hold the pictures."""
    found = describe(tree)
    images = [leaf.value for leaf in found.values() if leaf.kind is Image and leaf.known]
    batched = count != 1 or any(map(batch_size_of, images))
    sample = _gather(tree, found, size, count, batched)
    sample.require_one_size()
    return sample


def _gather(tree: Any, found: dict[Path, Leaf], size: tuple[int, int], count: int, batched: bool) -> Sample:
    kinds = {path: leaf.kind for path, leaf in found.items() if leaf.known and leaf.kind is not Label}
    lists = _per_sample_lists(tree, kinds, count) if batched else set()
    targets = {}
    for path, kind in kinds.items():
        row = path[-1] if path and path[:-1] in lists else None
        targets[path] = Target(path, found[path].value, kind, row)
    untyped = {path: leaf.value for path, leaf in found.items() if path not in targets}
    sample = Sample(targets, size, batched, count, untyped)
    for path, leaf in found.items():
        if isinstance(leaf.value, PIL.Image.Image):
            _check_pil_image(leaf)
        if path in targets:
            _check_target(targets[path], sample)
            continue
        shape = shape_of(leaf.value)
        sample.suggested[path] = leaf
        leaf.value = None  # this may be remembered, and must keep no data alive
        if shape and not leaf.known and _covers_image(shape, sample):
            raise TypeError(
                f"{show(path)} has the image's height and width, {size}, but no type, so it would be left "
                "behind. Wrap it in tv_tensors.Mask or tv_tensors.Image (and then the image too), in "
                "course_utils.Flow or Disparity or, if it is to stay, in course_utils.Label. If it had a "
                "type: torch's default collate, indexing and methods such as .long() drop it, while "
                "course_utils.collate and .to() keep it."
            )
    return sample


def _rank(leaf: Any, kind: Any) -> int:
    """A video counts as an image with one more dimension, for its frames."""
    return 4 if isinstance(leaf, Video) else RANK[kind]


def could_be_batches(entries: Sequence[Any]) -> bool:
    """Tell whether each of B targets in a list could be one sample's as well as a whole batch of B."""
    for kind in (Mask, KeyPoints, Visibility):
        if all(isinstance(entry, kind) for entry in entries):
            return all(entry.ndim > RANK[kind] and len(entry) == len(entries) for entry in entries)
    return False


def channel_advice(*counts: int) -> str:
    """Return a sentence for an error message if these channel counts suggest a mix of grey, RGB and RGBA."""
    if 3 in counts and any(count in (1, 2, 4) for count in counts):
        return " Read grey and RGBA files with read_image(path, mode='RGB')."
    return ""


def _refuse_colour_coded(sample: Sample) -> None:
    """Refuse a PIL image of a few colours beside a photograph, unless its key says that it is a picture."""
    pictures = {path: x.value for path, x in sample.targets.items() if isinstance(x.value, PIL.Image.Image)}
    if len(pictures) > 1:
        counts = {path: len(picture.getcolors(MAX_MASK_COLOURS) or ()) for path, picture in pictures.items()}
        for path, count in counts.items():
            if count > 1 and 0 in counts.values() and not says(key_words(path), Image):
                raise TypeError(
                    f"{show(path)} has only {count} colours, so it could be a mask or a picture. Wrap it in "
                    "tv_tensors.Mask, so that its values are never blended, or in tv_tensors.Image."
                )


def _check_pil_image(leaf: Leaf) -> None:
    """Refuse a PIL image that could be a mask, whose ids would be blended, or whose values need decoding."""
    mode = leaf.value.mode
    if not leaf.known:
        why = "PIL image under a target's key" if leaf.basis == "key" else "grey PIL image beside another"
        raise TypeError(
            f"{show(leaf.path)} is a {why}, so it could be a mask or a picture. Wrap it in "
            "tv_tensors.Mask, so that its values are never blended, or in tv_tensors.Image."
        )
    if mode not in PIL_MODES:
        raise TypeError(
            f"{show(leaf.path)} is a PIL image in mode {mode!r}. Wrap a mask in tv_tensors.Mask, and "
            "convert a picture with .convert('RGB')."
        )


def _covers_image(shape: tuple[int, ...], sample: Sample) -> bool:
    """Tell whether an array of this shape has a value for each pixel of the image."""
    if sample.batched and shape[:1] == (sample.count,):
        shape = shape[1:]  # so that (B, classes) labels are not taken for a picture
    channels_first = shape[-2:] == sample.size
    channels_last = shape[-3:-1] == sample.size and shape[-1] <= 4
    return channels_first or channels_last


def _require_image(found: dict[Path, Leaf]) -> Leaf:
    """Return the main image, which must be a PIL image or a tensor with channels."""
    image = main_image(found)
    if image and not isinstance(image.value, np.ndarray) and len(shape_of(image.value)) >= 3:
        return image
    arrays = [leaf for leaf in found.values() if shape_of(leaf.value)]
    seen = ", ".join(f"{show(x.path)}: {type(x.value).__name__} {shape_of(x.value)}" for x in arrays)
    has_target = any(leaf.kind not in (None, Image, Label) for leaf in arrays)
    advice = "Pass a target and its image in one call, so that both get the same draw. " if has_target else ""
    raise TypeError(
        f"Found no image ({seen or 'no tensor at all'}). {advice}An image is a PIL image or a tensor of "
        "shape (C, H, W) or (B, C, H, W). ToImage converts a NumPy array of shape (H, W, C)."
    )


def _per_sample_lists(tree: Any, kinds: dict[Path, Any], count: int) -> set[Path]:
    """Find the lists that hold one entry for each sample, as `collate` makes for boxes and ragged targets."""
    kinds_by_parent = defaultdict(list)
    for path, kind in kinds.items():
        if path:
            kinds_by_parent[path[:-1]].append(kind)
    lists = set()
    for path, child_kinds in kinds_by_parent.items():
        kind = child_kinds[0]
        if kind in (Image, Flow, Disparity) or any(other is not kind for other in child_kinds):
            continue
        node = node_at(tree, path)
        if not isinstance(node, list | tuple) or len(node) != count or len(child_kinds) != count:
            continue
        if isinstance(node, BatchList):
            continue
        if could_be_batches(node) and not isinstance(node, SampleList):
            if count == 1:
                continue  # both readings give the same result
            raise ValueError(
                f"{show(path)} lists {count} {kind.__name__} tensors of length {count} in a batch of "
                f"{count}, so each could be one sample or a whole batch. Stack them if they are samples; "
                "put them in a dict if they are batches."
            )
        lists.add(path)
    return lists


def _check_target(target: Target, sample: Sample) -> None:
    """Raise an error unless the target fits the image's size and the number of samples."""
    value = target.value
    kind = target.kind
    shape = shape_of(value)
    stacked = sample.batched and target.row is None
    if kind is BoundingBoxes:
        if stacked:
            raise ValueError(
                f"In a batch, {target} must be a list of {sample.count} BoundingBoxes, one for each "
                "sample, as course_utils.collate makes it."
            )
        if value.format.name not in ("XYXY", "XYWH", "CXCYWH"):
            raise ValueError(f"{target} has format {value.format.name}. Use XYXY, XYWH or CXCYWH.")
    rank = _rank(value, kind) + 1 if stacked else _rank(value, kind)
    rank_fits = len(shape) == rank if kind is Image else len(shape) >= rank
    if not rank_fits or (stacked and shape[0] != sample.count):
        expected = f"a batch of {sample.count} images" if stacked else "one image"
        raise ValueError(f"{target} has shape {shape}, which does not fit {expected}.")
    size = shape[-2:] if kind in DENSE else tuple(getattr(value, "canvas_size", sample.size))
    if size != sample.size and not sample.other_size:
        sample.other_size = (
            f"{target} is for a picture of (height, width) {size}, but the image is {sample.size}. "
            "Everything in a sample must describe the same picture."
        )
