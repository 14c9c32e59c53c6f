"""Finding the image, the class and the masks in a sample whose layout is unknown."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import PIL.Image
import torch
import xxhash
from torch import Tensor
from torchvision.tv_tensors import Mask

from ..._core.fingerprints import digest
from ..._core.leaves import MIN_SIDE, channels_first_shape, describe, key_words, main_image, says
from ..._core.tree import Path, children, leaves
from ...targets import unwrap

PIXELS = (Tensor, np.ndarray, PIL.Image.Image)


def as_index(key: Any) -> int | None:
    """Return the index in a sampler's key, which may be a NumPy or torch number, or `(index, scale)`."""
    if isinstance(key, tuple) and len(key) > 1 and all(isinstance(item, float) for item in key[1:]):
        key = key[0]
    if isinstance(key, np.generic | Tensor) and key.ndim == 0:
        key = key.item()
    return key if type(key) is int else None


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
    return image.reshape(-1, *image.shape[-3:]) if min(image.shape[-2:]) >= MIN_SIDE else None


def find_image(sample: Any) -> tuple[Path, Tensor] | None:
    """Return the path of the main image, and that image as (N, C, H, W)."""
    leaf = main_image(describe(sample))
    image = channels_first(leaf.value) if leaf else None
    return None if leaf is None or image is None else (leaf.path, image)


def find_class(sample: Any) -> tuple[Path | None, Any]:
    """Return the path and the value of the first class label: an integer, a name or a row of 0 and 1."""
    for path, leaf in leaves(sample):
        is_named = says(key_words(path), "class label")
        if isinstance(leaf, str) and is_named:
            return path, leaf
        values = as_tensor(leaf) if is_named or path == (1,) else None
        if values is None or values.ndim > 1 or not values.numel():
            continue
        is_binary = bool(((values == 0) | (values == 1)).all())
        if values.numel() == 1 and (is_binary or not values.is_floating_point()):
            return path, int(values)
        if is_binary:
            return path, tuple(values.nonzero().flatten().tolist())
    return None, None


def find_planes(sample: Any) -> dict[Path, Any]:
    """Return the leaves with the image's height and width, unless their keys name something else."""
    found = describe(sample)
    image = main_image(found)
    size = channels_first_shape(image.value)[-2:] if image else (0,)
    return {
        path: leaf.value
        for path, leaf in found.items()
        if leaf is not image and (leaf.kind is Mask or leaf.basis in ("shape", None))
        if channels_first_shape(leaf.value)[-2:] == size and min(size) >= 2 * MIN_SIDE
    }


def masks_at(tree: Any, path: Path) -> list[Tensor]:
    """Return the mask at `path` as float64, or the masks just below it if a batch holds them in a list."""
    found = (as_tensor(leaf) for where, leaf in leaves(tree) if path in (where, where[:-1]))
    return [mask.double() for mask in found if mask is not None and mask.ndim >= 2 and mask.numel()]


def content_hash(leaf: Any) -> str:
    """Return a text that is equal for equal leaves, in every process. A number or a text is its own."""
    if isinstance(leaf, str | int | float | np.generic):
        return str(leaf)
    values = as_tensor(leaf)
    if values is None:
        return xxhash.xxh3_128_hexdigest(ascii(digest(leaf)).encode())
    numbers = (values.float() if values.dtype == torch.bfloat16 else values).numpy()
    return xxhash.xxh3_128_hexdigest(numbers.tobytes()) if numbers.ndim else str(numbers)


def hashes(tree: Any) -> dict[Path, str]:
    return {path: content_hash(leaf) for path, leaf in leaves(tree)}


def nodes(tree: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yield every container and every leaf, with its path."""
    yield path, tree
    for key, child in (children(tree) or {}).items():
        yield from nodes(child, (*path, key))


def numeric_leaves(sample: Any) -> dict[Path, Tensor]:
    """Return each leaf that consists of numbers, as a plain tensor."""
    return {path: values for path, leaf in leaves(sample) if (values := as_tensor(leaf)) is not None}
