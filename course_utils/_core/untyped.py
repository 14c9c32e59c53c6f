"""The rule for what may stay as it is while the image moves: only a leaf that cannot be a position."""

import math
import re
from collections import defaultdict, deque
from collections.abc import Iterator
from numbers import Real
from typing import Any, NoReturn

import numpy as np
from torch import Tensor
from torchvision.tv_tensors import BoundingBoxes, Image, KeyPoints, Mask

from ..targets import Disparity, Flow, Label, Visibility, unwrap
from .introspection import members
from .leaves import MIN_SIDE, Leaf, describe, key_words, says, shape_of
from .sample import Sample, Target
from .tree import Path, show

MAX_ROWS_READ = 4  # of a batch
_NUMBERS_AS_TEXT = re.compile(r"[-+.,;\s]*\d[-+.,;\s\d]*")
_CURES = {
    KeyPoints: "tv_tensors.KeyPoints, as (x, y) in pixels",
    BoundingBoxes: "tv_tensors.BoundingBoxes",
    Visibility: "course_utils.Visibility",
    Image: "tv_tensors.Image, at the image's size",
    Mask: "tv_tensors.Mask, at the image's size",
    Flow: "course_utils.Flow",
    Disparity: "course_utils.Disparity",
}
# The signatures of the leaves whose values have passed, where looking again would cost or could mislead.
_PASSED: set[Any] = set()


def refuse_untyped(sample: Sample, moves: bool) -> None:
    """Raise an error for a second picture without a type and, if the image `moves`, for any position."""
    for path, value in sample.untyped.items():
        if sample.suggested[path].kind is Image and len(shape_of(value)) > 2:
            _refuse(path, Image)
    if not moves:
        return
    for target in sample.targets.values():
        if target.kind in (KeyPoints, BoundingBoxes) and not target.row:
            _refuse_normalised(target, sample.size)
    if not all(leaf.known for leaf in sample.suggested.values()):
        for leaf in _positions(sample, depth=3):
            _refuse(leaf.path, leaf.kind)


def untyped_values(sample: Sample) -> Iterator[tuple[Leaf, tuple[int, ...]]]:
    """Yield each leaf that may hold numbers, with its shape in one sample. A list of them is one vector."""
    lists = defaultdict(list)
    for path, value in sample.untyped.items():
        leaf = sample.suggested[path]
        if leaf.known or value is None or (isinstance(value, str) and not _NUMBERS_AS_TEXT.fullmatch(value)):
            continue
        shape = shape_of(value)
        if sample.batched and shape[:1] == (sample.count,):
            shape = shape[1:]
        is_number = isinstance(value, Real | Tensor) and not shape
        is_listed = is_number and len(path) > 1 and isinstance(path[-1], int)
        # Beside a target, as in (image, label, index), each number stands for itself.
        if is_listed and (path[:-1] in lists or all(other[:-1] != path[:-1] for other in sample.targets)):
            lists[path[:-1]].append(Leaf(path[:-1], value, leaf.kind, leaf.basis))
        else:
            yield Leaf(path, value, leaf.kind, leaf.basis), shape
    for path, entries in lists.items():
        values = [entry.value for entry in entries]
        lists_samples = sample.batched and len(values) == sample.count and not shape_of(values[0])
        shape = () if lists_samples else (len(values),)
        yield Leaf(path, values, entries[0].kind, entries[0].basis), shape


def _positions(sample: Sample, depth: int) -> Iterator[Leaf]:
    """Yield the untyped leaves that could hold a position. The rule goes `depth` objects deep."""
    for leaf, shape in untyped_values(sample):
        if isinstance(leaf.value, str | Real | Tensor | list) or shape_of(leaf.value):
            if not _passes(leaf, shape):
                yield leaf
            elif not shape and not isinstance(leaf.value, str | list):
                # No value had a say, so this holds for every sample with the same signature.
                sample.suggested[leaf.path] = Leaf(leaf.path, None, Label, "type")
        elif depth and leaf.kind is not Label and not callable(leaf.value):
            inside = {name[1:]: value for name, value in members(leaf.value) if name[1:2].isalpha()}
            found = describe({"": list(leaf.value)} if isinstance(leaf.value, deque | set) else inside)
            values = {path: each.value for path, each in found.items()}
            held = Sample({}, sample.size, False, 1, values, suggested=found)
            has_target = any(each.known and each.kind is not Label for each in found.values())
            if has_target or any(_positions(held, depth - 1)):
                yield Leaf(leaf.path, leaf.value, object)


def _passes(leaf: Leaf, shape: tuple[int, ...]) -> bool:
    words = key_words(leaf.path)
    if not words and not shape:
        return True  # the usual class
    is_vector = sum(side != 1 for side in shape) <= 1
    if leaf.kind is Label:
        return is_vector or not says(words[-1:], "size")
    if says(words[-1:], "coordinate") and words != ["y"]:
        return False
    counts = says(words[-1:], "class")
    is_named_target = not counts and (says(words, KeyPoints) or says(words, BoundingBoxes))
    if isinstance(leaf.value, str):
        return not is_named_target or (leaf.value.isdigit() and isinstance(leaf.path[-1], str))
    if math.prod(shape) == 1:
        return True
    holds_tokens = says(words, "token") and leaf.basis != "key"
    if is_named_target or not (is_vector or holds_tokens):
        return False
    return _holds_labels(leaf, shape, may_count=counts or holds_tokens)


def _holds_labels(leaf: Leaf, shape: tuple[int, ...], may_count: bool) -> bool:
    """Tell whether the values are 0 and 1, shares that sum to 1 or, if they `may_count`, whole numbers."""
    first = leaf.value[0] if isinstance(leaf.value, list) else leaf.value
    signature = leaf.path, shape, getattr(first, "device", None)
    if (may_count and "int" in str(getattr(first, "dtype", ""))) or _skips_values(first, signature):
        return True
    if isinstance(leaf.value, list):  # in a batch, each entry has a row for each sample
        rows = [[float(entry[0] if shape_of(entry) else entry) for entry in leaf.value]]
    else:
        rows = (first[None] if first.shape == shape else first[:MAX_ROWS_READ]).tolist()
        rows = [np.ravel(row).tolist() for row in rows] if len(shape) > 1 else rows
    others = {value for value in set().union(*rows) - {0, 1} if not math.isnan(value)}  # NaN is missing
    are_whole = all(value % 1 == 0 for value in others) if may_count else not others
    if not are_whole and not all(min(row) >= 0 and abs(sum(row) - 1) < 0.01 for row in rows):
        return False
    _PASSED.add(signature)
    return True


def _refuse_normalised(target: Target, size: tuple[int, int]) -> None:
    """Refuse coordinates that are fractions and all lie within a pixel or so of the corner."""
    data = unwrap(target.value)
    signature = target.path, data.shape, data.device
    # A lone point may well lie in the corner once in a while, so only the first one counts.
    if (
        min(size) <= MIN_SIDE
        or _skips_values(data, signature)
        or (data.numel() == 2 and signature in _PASSED)
    ):
        return
    values = data.detach().cpu().float().numpy()
    if not (abs(values) > 1.5).any():
        corners = values.reshape(-1, values.shape[-1])[:, :2]
        fractions = np.unique(corners[(corners % 1 > 0).any(1)], axis=0)
        # Missing points that are written as (0, 0) all move to one place.
        if len(fractions) >= (2 if target.kind is KeyPoints and values.shape[-2] > 1 else 1):
            raise ValueError(
                f"{target} has values from {np.nanmin(values):.2f} to {np.nanmax(values):.2f} on an image of "
                f"{size}, so it seems to be normalised. Give it in pixels, and normalise it afterwards."
            )
    _PASSED.add(signature)


def _skips_values(value: Any, signature: Any) -> bool:
    """Values on a GPU are read once for each signature, since reading them waits for the device."""
    return isinstance(value, Tensor) and not value.is_cpu and (value.is_meta or signature in _PASSED)


def _refuse(path: Path, kind: Any) -> NoReturn:
    if kind is object:
        raise TypeError(
            f"{show(path)} is an object that seems to hold positions, which would be left behind. Make it a "
            "dict or a dataclass of typed targets. If it is only a label, end its key in '_label'."
        )
    cure = _CURES.get(kind, "tv_tensors.KeyPoints, BoundingBoxes or Mask")
    raise TypeError(
        f"{show(path)} has no type, so it would be left behind. If it depends on where things are, wrap it "
        f"in {cure}. If not, wrap it in course_utils.Label, or end its key in '_label'. If it had a type: "
        "torch's default collate, arithmetic and indexing drop it, while course_utils.collate keeps it."
    )
