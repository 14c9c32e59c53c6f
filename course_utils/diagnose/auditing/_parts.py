"""Telling the image and the class label from the other parts of a sample whose layout is unknown."""

import hashlib
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import PIL.Image
import torch
from torch import Tensor

from ..._core.leaves import MIN_SIDE, describe, main_image
from ..._core.tree import Path, children, leaves
from ...targets import unwrap

PIXELS = (Tensor, np.ndarray, PIL.Image.Image)
_LABEL_NAME = re.compile(r"label|target|class|categor|^cls|^y$|^gt$")


def name_of(path: Path) -> str:
    """Return the last key in the path that is a name, in lower case. It is empty if there is none."""
    return next((key.lower() for key in reversed(path) if isinstance(key, str)), "")


def as_tensor(leaf: Any) -> Tensor | None:
    """Return a plain tensor on the CPU, or None if the leaf does not consist of real numbers."""
    if isinstance(leaf, Tensor):
        is_plain = leaf.layout == torch.strided and not (leaf.is_complex() or leaf.is_nested or leaf.is_meta)
        return unwrap(leaf).detach().cpu() if is_plain else None
    if not isinstance(leaf, (*PIXELS, int, float, np.generic)):
        return None
    array = np.array(leaf)
    if array.dtype.kind not in "biuf":
        return None
    if array.dtype.kind == "u" and array.itemsize > 1:  # torch can hardly compute with these
        array = array.astype(np.float32 if array.ndim else np.int64)
    return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), copy=False))


def channels_first(leaf: Any) -> Tensor | None:
    """Return an image, or a stack of them, as (N, C, H, W). Return None if the leaf has another shape."""
    image = as_tensor(leaf) if isinstance(leaf, PIXELS) else None
    if image is None or image.ndim < 2 or image.dtype in (torch.int64, torch.bool) or not image.numel():
        return None
    if image.ndim == 2:
        image = image[None]
    elif image.shape[-1] <= 4:
        image = image.movedim(-1, -3)
    if min(image.shape[-2:]) < MIN_SIDE:
        return None
    return image.reshape(-1, *image.shape[-3:])


def find_image(sample: Any) -> tuple[Path, Tensor] | None:
    """Return the path of the main image, and that image as (N, C, H, W)."""
    leaf = main_image(describe(sample))
    image = channels_first(leaf.value) if leaf else None
    return None if leaf is None or image is None else (leaf.path, image)


def find_class(sample: Any) -> tuple[Path, Any] | None:
    """Return the path and the value of the first class label: an integer, a name or a row of 0 and 1."""
    for path, leaf in leaves(sample):
        is_named = bool(_LABEL_NAME.search(name_of(path)))
        if not (is_named or path == (1,)):
            continue
        if isinstance(leaf, str) and is_named:
            return path, leaf
        values = as_tensor(leaf)
        if values is None or values.ndim > 1 or not values.numel():
            continue
        is_binary = bool(((values == 0) | (values == 1)).all())
        if values.numel() == 1 and (is_binary or not values.is_floating_point()):
            return path, int(values)
        if is_binary:
            return path, tuple(values.nonzero().flatten().tolist())
    return None


def content_hash(value: Any) -> str:
    """Return a hash that is the same in every process, and long enough for comparing whole datasets."""
    if isinstance(value, Tensor):
        value = (value.float() if value.dtype == torch.bfloat16 else value).numpy()
    data = value if isinstance(value, bytes) else np.ascontiguousarray(value).tobytes()
    return hashlib.sha1(data, usedforsecurity=False).hexdigest()


def nodes(tree: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yield every container and every leaf, with its path."""
    yield path, tree
    for key, child in (children(tree) or {}).items():
        yield from nodes(child, (*path, key))


def numeric_leaves(sample: Any) -> Iterator[tuple[Path, Tensor]]:
    """Yield each leaf that consists of numbers, as a plain tensor."""
    for path, leaf in leaves(sample):
        values = as_tensor(leaf)
        if values is not None:
            yield path, values
