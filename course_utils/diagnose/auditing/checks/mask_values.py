"""A mask has been blended or recoloured."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import PIL.Image
import torch
from torch import Tensor
from torch.nn.functional import max_pool2d
from torchvision.tv_tensors import Mask

from ...._core.tree import Path, children, leaves, show
from ....targets import unwrap
from ..._trials import on_trial, way_to_call
from .._report import Finding, Severity, Skip

Named = dict[Path, set[int] | None]
_SMALLEST = 16  # pixels a side; less is no picture
_FILLS = {0, 255, -1, -100}
_FIX = "Resize and warp masks with nearest-exact, and keep colour changes and scaling away from them."


def named_masks(masks: Any) -> Named:
    if isinstance(masks, str | int):
        masks = [masks]
    if not isinstance(masks, Iterable):
        raise TypeError(f"masks must list keys, or map keys to their allowed ids; got {masks!r}.")
    named: Named = {}
    for key in masks:
        ids = masks[key] if isinstance(masks, Mapping) else None
        if isinstance(masks, Mapping) and not isinstance(ids, Iterable):
            raise TypeError(f"masks[{key!r}] must list the allowed ids, such as range(21); got {ids!r}.")
        named[key if isinstance(key, tuple) else (key,)] = None if ids is None else set(map(int, ids))
    return named


def check(samples: list[Any], batch: Any, transform: Any, named: Named) -> list[Finding]:
    found = [dict(leaves(tree)) for tree in (*samples, batch)]
    named = {_by_position(path, (*samples, batch)[0]): ids for path, ids in named.items()}
    for path in named:
        if not any(_masks(tree, path) for tree in found):
            known = ", ".join(show(path) for path in found[0])
            raise Skip(f"masks names {show(path)}, but a sample holds {known}.")
    typed = {
        path: None for tree in found[: len(samples) or 1] for path, x in tree.items() if isinstance(x, Mask)
    }
    alike = {} if named else _like_masks(found[0])
    typed |= {path: None for path, is_int64 in alike.items() if is_int64}
    if not typed and not named:
        for path in alike:
            key = path[0] if len(path) == 1 else path
            raise Skip(f"{show(path)} looks like a mask. If it is one, pass masks=[{key!r}].")
        raise Skip("no leaf is a tv_tensors.Mask, and masks names none.")
    findings = []
    for path, ids in (typed | named).items():
        read = [mask for tree in found[:-1] for mask in _masks(tree, path)]
        stages = {show(path): read, show(path, "batch"): _masks(found[-1], path)}
        faults = ((where, _fault(masks, ids)) for where, masks in stages.items())
        where, fault = next(((where, fault) for where, fault in faults if fault), ("", None))
        if not fault and transform is not None:
            where = show(path, "transform(batch)")
            fault = _after_transform(transform, batch, path, ids)
        if fault:
            findings.append(Finding("mask-values", fault[0], where, f"{where} {fault[1]}", _FIX))
    return findings


def _like_masks(tree: dict[Path, Any]) -> dict[Path, bool]:
    """The leaves that could be masks, having the size of the image, and whether each holds int64.

    That is the dtype of class labels for a loss. Any other plane could as well be a depth or a grey picture.
    """
    arrays: dict[Path, Any] = {
        path: np.asarray(leaf) if isinstance(leaf, PIL.Image.Image) else leaf
        for path, leaf in tree.items()
        if isinstance(leaf, Tensor | np.ndarray | PIL.Image.Image)
    }
    is_int64 = {path: str(x.dtype).removeprefix("torch.") == "int64" for path, x in arrays.items()}
    image = next((path for path, x in arrays.items() if x.ndim >= 3 and not is_int64[path]), None)
    if image is None:
        return {}
    shape = tuple(arrays.pop(image).shape)
    sizes = [size for size in (shape[-2:], shape[-3:-1]) if min(size) >= _SMALLEST]  # channels first or last
    return {
        path: is_int64[path]
        for path, x in arrays.items()
        if tuple(x.shape[-2:]) in sizes and (is_int64[path] or math.prod(x.shape[:-2]) == 1)
    }


def _by_position(path: Path, node: Any) -> Path:
    """The path with a named tuple's fields, and indices from the end, as plain indices."""
    keys = []
    for key in path:
        if key in getattr(node, "_fields", ()):
            key = node._fields.index(key)
        elif isinstance(node, tuple | list) and isinstance(key, int) and -len(node) <= key < 0:
            key += len(node)
        keys.append(key)
        node = (children(node) or {}).get(key)
    return tuple(keys)


def _masks(tree: dict[Path, Any], path: Path) -> list[Tensor]:
    """The leaves at `path`, or just below it where a batch lists its samples."""
    masks = []
    for where, leaf in tree.items():
        if path in (where, where[:-1]) and isinstance(leaf, Tensor | np.ndarray | PIL.Image.Image):
            mask = unwrap(leaf) if isinstance(leaf, Tensor) else torch.from_numpy(np.array(leaf))
            masks += [mask.cpu().double()] if mask.ndim >= 2 and mask.numel() else []
    return masks


def _values(masks: Iterable[Tensor]) -> set[float]:
    return {value for mask in masks for value in mask.nan_to_num().unique().tolist()}


def _listed(values: Iterable[float]) -> str:
    return ", ".join(f"{value:.3g}" for value in sorted(values)[:4])


def _fault(masks: list[Tensor], ids: set[int] | None) -> tuple[Severity, str] | None:
    values = _values(masks)
    if fractions := {value for value in values if abs(value - round(value)) > 1e-4}:
        return "error", f"holds values that are not whole numbers, such as {_listed(fractions)}."
    if ids is not None:
        strangers = set(map(round, values)) - ids
        return (
            ("error", f"holds values that are not among its ids: {_listed(strangers)}.")
            if strangers
            else None
        )
    rims = [rim for plane in _planes(masks) if (rim := _rim_values(plane)) is not None]
    blended = [rim for rim in rims if len(rim) >= 2]
    if blended and 4 * len(blended) >= len(rims):
        return "warning", f"holds {_listed(blended[0])} only in thin rims between a lower and a higher value."
    return None


def _planes(masks: list[Tensor]) -> Iterator[Tensor]:
    return (plane for mask in masks[:16] for plane in mask.reshape(-1, *mask.shape[-2:])[:16])


def _rim_values(plane: Tensor) -> list[float] | None:
    """The values that look like a rounded blend. None if the plane has no flat regions to tell them from."""
    flat = (plane[1:, 1:] == plane[:-1, 1:]) & (plane[1:, 1:] == plane[1:, :-1])
    values, which, counts = plane.unique(return_inverse=True, return_counts=True)
    if min(plane.shape) < _SMALLEST or len(values) < 2 or flat.float().mean() < 0.5:
        return None
    low, high = (sign * max_pool2d(sign * plane[None], 5, 1, 2)[0] for sign in (-1, 1))
    between = torch.bincount(which[(low < plane) & (plane < high)], minlength=len(values))
    rim = between >= 0.98 * counts
    return values[rim].tolist() if counts[rim].sum() >= 16 else []


def _after_transform(
    transform: Any, batch: Any, path: Path, ids: set[int] | None
) -> tuple[Severity, str] | None:
    before, after = _values(_masks(dict(leaves(batch)), path)), []
    with suppress(Skip), on_trial(transform) as copy:  # the check of draws says why a transform cannot run
        way = way_to_call(copy, batch)
        after = [mask for _ in range(6) for mask in _masks(dict(leaves(way(batch))), path)]
    # A transform may rename the ids, and add one for its padding. It cannot make more of them.
    if ids is None and len(_values(after) - _FILLS) > len(before - _FILLS) + 1:
        return (
            "error",
            f"holds values that the batch did not, such as {_listed(_values(after) - before - _FILLS)}.",
        )
    return _fault(after, ids)
