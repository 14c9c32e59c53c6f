"""The padding around an image must not have a real class in its mask."""

import itertools
from collections import Counter
from typing import Any

import torch
from torch import Tensor

from ...._core.tree import Path, show
from .._leaves import find_image, masks_at
from .._record import Record
from .._report import Finding, Severity, Skip
from .masks import find_masks

_IGNORED_IDS = {255, -1, -100}
_MAX_CASES = 48
_FIX = "Pad the mask with the id that the loss ignores, as in fill={tv_tensors.Mask: 255, 'others': 0}."
_Case = tuple[Tensor, Tensor, Tensor | None]  # an image (C, H, W), its mask, and the image before padding


def check(record: Record) -> list[Finding]:
    """Report the first stage whose padding has a class."""
    collated = {batch.key: batch.value for batch in record.kept("batch")}
    if not record.first[0].levels:
        raise Skip("the samples hold no images.")
    for root, (path, allowed) in itertools.product(record.stages, find_masks(record).items()):
        reads = record.kept(root)
        originals = [collated.get(x.key) if root == "transform(batch)" else x.source_image for x in reads]
        cases = [
            x for read, one in zip(reads, originals, strict=True) for x in _cases(read.value, one, path)
        ][:_MAX_CASES]
        ids = set(allowed or ()) | {int(x) for _, mask, _ in cases for x in mask.unique()}
        ignored = ids & _IGNORED_IDS if len(ids) > 2 else set()
        fills = Counter(fill for fill in map(_id_of_padding, cases) if fill is not None)
        fill, count = next(iter(fills.most_common(1)), (None, 0))
        # Where there are only a foreground and a background, padding is rightly background.
        if count < max(2, len(cases) / 10) or fill in ignored or len(ids) <= 2:
            continue
        where = show(path, root)
        evidence = f"Where the image is padded, {where} says {fill}, which it also gives to real pixels."
        severity: Severity = "note"
        if ignored:
            severity = "warning"
            evidence += f" The id to ignore seems to be {max(ignored)}."
        return [Finding("padding-class", severity, where, evidence, _FIX)]
    return []


def _cases(tree: Any, original: Any, path: Path) -> list[_Case]:
    """Pair each image of a sample or batch with its mask."""
    found = find_image(tree)
    masks = masks_at(tree, path)
    if found is None or len(masks) != 1 or masks[0].numel() != found[1][:, 0].numel():
        return []
    images = found[1]
    before = find_image(original)
    originals = list(before[1]) if before and len(before[1]) == len(images) else [None] * len(images)
    planes = masks[0].nan_to_num().reshape(len(images), *images.shape[-2:])
    return list(zip(images, planes, originals, strict=True))


def _id_of_padding(case: _Case) -> int | None:
    """Return the one id that the image's padding has in the mask, if real pixels have it too."""
    image, mask, original = case
    padding = _plain_margin(image)
    if not 0.01 < padding.float().mean() < 0.9:
        return None
    is_new = original is not None and _plain_margin(original).float().mean() < 0.005
    if not (is_new or (original is None and _has_straight_edge(padding))):
        return None
    fill = mask[padding].median()
    is_filled = (mask[padding] == fill).float().mean() > 0.98
    # A plain sky can reach the margin too, but its outline is that of a region in the mask.
    inner = _inner_rim(padding)
    cuts_regions = (mask[inner] != fill).float().mean() > 0.1
    return (
        int(fill) if is_filled and cuts_regions and (mask[~padding] == fill).float().mean() > 0.02 else None
    )


def _plain_margin(image: Tensor) -> Tensor:
    """Return the pixels that a run of a corner's exact colour joins to the edge of the image."""
    margins = []
    for corner in (image[:, :1, :1], image[:, :1, -1:], image[:, -1:, :1], image[:, -1:, -1:]):
        same = (image == corner).all(0).byte()
        runs = same.cummin(1).values | same.flip(1).cummin(1).values.flip(1)
        margins.append(runs.bool())
    return max(margins, key=lambda margin: int(margin.sum()))


def _inner_rim(padding: Tensor) -> Tensor:
    """Return the pixels that are no padding, but lie within two pixels of it."""
    grown = torch.nn.functional.max_pool2d(padding[None].float(), 5, stride=1, padding=2)[0]
    return grown.bool() & ~padding


def _has_straight_edge(padding: Tensor) -> bool:
    """Return whether whole rows or columns of padding are followed by one that is mostly picture."""
    for lines in (padding, padding.flip(0), padding.T, padding.T.flip(0)):
        shares = lines.float().mean(1)
        thickness = int((shares == 1).byte().cummin(0).values.sum())
        if thickness and shares[thickness] < 0.5:
            return True
    return False
