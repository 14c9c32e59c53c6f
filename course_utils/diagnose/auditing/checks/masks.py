"""A mask must hold ids at every stage: it is neither blended nor recoloured."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import PIL.Image
import torch
from torch import Tensor
from torch.nn.functional import max_pool2d
from torchvision.tv_tensors import Mask

from ...._core.leaves import channels_first_shape, key_words
from ...._core.tree import Path, leaves, show
from .._keys import NamedMasks, by_position
from .._leaves import find_planes, masks_at
from .._reads import Read
from .._record import Record
from .._report import Finding, Severity, Skip

_MIN_RIM_PIXELS = 16
_FILL_VALUES = {0, 255, -1, -100}
_SOFT = {"alpha", "matte", "density", "distance", "weight", "weights"}  # maps that are made from masks
_FIX_PALETTE = "Read the file as it is, with np.array(PIL.Image.open(file)). OpenCV drops the ids."
_FIX = "Resize and warp masks with nearest-exact. Keep colour changes and scaling, as by ToTensor(), away."


def check(record: Record) -> list[Finding]:
    """Report each mask at the first stage that spoils it."""
    firsts = (next(_faults(record, path, ids), None) for path, ids in find_masks(record).items())
    return [finding for finding in firsts if finding]


def _faults(record: Record, path: Path, ids: set[int] | None) -> Iterator[Finding]:
    def fault(severity: Severity, what: str, fix: str = _FIX) -> Finding:
        return Finding("mask-values", severity, show(path, root), f"{show(path, root)} {what}.", fix)

    before: set[float] = set()
    for root in record.stages:
        masks = [mask for read in record.kept(root)[:24] for mask in masks_at(read.value, path)]
        values = {value for mask in masks for value in mask.nan_to_num().unique().tolist()}
        if root == "sample" and _has_files_of_ids(record) and len(masks) >= 8 and values == {0}:
            yield fault("warning", f"is 0 everywhere in {len(masks)} samples, but not in its files")
        if root == "sample" and sum(_holds_greys(read, path) for read in record.kept(root)[:8]) > 4:
            yield fault("warning", "holds the grey levels of its file's palette, not the ids", _FIX_PALETTE)
        # A sound transform may renumber the ids and add one for its padding, but no more than that.
        if root == "transform(batch)" and ids is None and len(values - _FILL_VALUES) > len(before) + 1:
            yield fault("error", f"holds values that the batch did not, such as {_listed(values - before)}")
        if fractions := {value for value in values if abs(value - round(value)) > 1e-4}:
            may_be_soft = max(values) > 0.99 and not _certain_masks(record)  # as a loss for two classes takes
            what = f"holds values that are not whole numbers, such as {_listed(fractions)}"
            yield fault("warning" if may_be_soft else "error", what)
        if ids is not None and (unknown := set(map(round, values)) - ids):
            yield fault("error", f"holds values that are not among its ids: {_listed(unknown)}")
        if ids is None and (rim := _blended_values(masks)):
            yield fault("warning", f"holds {_listed(rim)} only in thin rims between lower and higher values")
        before = values - _FILL_VALUES


def find_masks(record: Record) -> NamedMasks:
    """Return the masks, or raise `Skip`. A plane from a file of ids is one, whatever its dtype."""
    if masks := _certain_masks(record):
        return masks
    planes = find_planes(record.first[0].value)
    for path in (path for path, leaf in planes.items() if math.prod(channels_first_shape(leaf)[:-2]) == 1):
        if _has_files_of_ids(record) and _SOFT.isdisjoint(key_words(path)):
            return {path: None}
        key = path[0] if len(path) == 1 else path
        raise Skip(f"{show(path)} looks like a mask. If it is one, pass masks=[{key!r}].")
    raise Skip("no leaf is a tv_tensors.Mask, and masks names none.")


def _certain_masks(record: Record) -> NamedMasks:
    """Return the typed masks and the named ones. If none is named, an int64 plane counts, as a loss takes."""
    example = record.first[0].value
    named = {by_position(path, example): ids for path, ids in record.job.masks.items()}
    for path in named:
        if not any(masks_at(read.value, path) for read in (*record.kept("sample"), *record.kept("batch"))):
            known = ", ".join(show(path) for path, _ in leaves(example))
            raise Skip(f"masks names {show(path)}, but a sample holds {known}.")
    typed = [
        path for read in record.kept("sample") for path, leaf in leaves(read.value) if isinstance(leaf, Mask)
    ]
    planes = {} if named else find_planes(example)
    of_int64 = [path for path, leaf in planes.items() if "int64" in str(getattr(leaf, "dtype", ""))]
    return dict.fromkeys(typed + of_int64) | named


def _has_files_of_ids(record: Record) -> bool:
    reads = record.first[:8]
    return sum(read.has_file_of_ids for read in reads) > len(reads) / 2


def _holds_greys(read: Read, path: Path) -> bool:
    """Tell whether each of a mask's values is the grey level of a colour that a file with a palette uses."""
    greys = []
    for file in read.trace.files:
        with suppress(OSError, ValueError), PIL.Image.open(file) as image:
            colours: Any = image.convert("RGB").getcolors() if image.mode == "P" else ()
            greys += [0.299 * r + 0.587 * g + 0.114 * b for _, (r, g, b) in colours if not r == g == b]
    values = {value for mask in masks_at(read.value, path) for value in mask.unique().tolist()} - _FILL_VALUES
    return bool(values) and all(any(abs(value - grey) < 1 for grey in greys) for value in values)


def _listed(values: Iterable[float]) -> str:
    return ", ".join(f"{value:.3g}" for value in sorted(values)[:4])


def _blended_values(masks: list[Tensor]) -> list[float]:
    """Return the values in one plane's rims, if a good share of the planes have such values."""
    planes = (plane for mask in masks[:16] for plane in mask.reshape(-1, *mask.shape[-2:])[:16])
    rims = [rim for rim in map(_rim_values, planes) if rim is not None]
    blended = [rim for rim in rims if len(rim) >= 2]  # a single value may be an outline that was drawn
    return blended[0] if blended and len(blended) >= len(rims) / 4 else []


def _rim_values(plane: Tensor) -> list[float] | None:
    """Return the values that occur only between a lower and a higher one, as a rounded blend does.

    Return None if the plane is too small, too plain or too noisy to judge.
    """
    is_flat = (plane[1:, 1:] == plane[:-1, 1:]) & (plane[1:, 1:] == plane[1:, :-1])
    values, value_index, counts = plane.unique(return_inverse=True, return_counts=True)
    if min(plane.shape) < 16 or len(values) < 2 or is_flat.float().mean() < 0.5:
        return None
    lowest_nearby = -max_pool2d(-plane[None], 5, stride=1, padding=2)[0]
    highest_nearby = max_pool2d(plane[None], 5, stride=1, padding=2)[0]
    is_between = (lowest_nearby < plane) & (plane < highest_nearby)
    counts_between = torch.bincount(value_index[is_between], minlength=len(values))
    is_rim = counts_between >= 0.98 * counts
    return values[is_rim].tolist() if counts[is_rim].sum() >= _MIN_RIM_PIXELS else []
