"""Choosing how to draw each leaf.

This follows suggestions that the transforms would refuse, because a broken batch is the one that most needs
looking at, and because torch's default collate drops every type.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import PIL.Image
import torch
from torch import Tensor
from torchvision.tv_tensors import BoundingBoxes, Image, KeyPoints, Mask

from .._core.leaves import DENSE, Heatmap, Leaf, has_channels_last, key_words, main_image, shape_of
from .._core.tree import Path
from ..targets import unwrap

CHANNELS = (1, 3, 4)
MAX_UINT8_IDS = 40  # with more distinct values, an unnamed uint8 array is a grey picture


def main_dense_leaf(found: dict[Path, Leaf]) -> Leaf | None:
    """Return the main image. Without one, a mask or a field stands in for it."""
    dense = {path: leaf for path, leaf in found.items() if leaf.kind in DENSE and all(shape_of(leaf.value))}
    return main_image(dense) or next(iter(dense.values()), None)


def checked(leaf: Leaf) -> Leaf:
    """Return the leaf with a suggestion dropped if its shape does not fit, or corrected by its values."""
    shape = shape_of(leaf.value)
    if leaf.kind in (BoundingBoxes, KeyPoints) and not leaf.known:
        if leaf.basis == "shape":
            fits = len(shape) == 2 and not key_words(leaf.path)  # a named table may be a camera's matrix
        elif leaf.kind is BoundingBoxes:
            fits = shape[-1] == 4
        else:
            fits = shape[-1] in (2, 3) if len(shape) > 1 else shape[0] % 2 == 0
        return leaf if fits else Leaf(leaf.path, leaf.value)
    if leaf.basis == "shape" and leaf.kind in (Mask, Heatmap) and all(shape):
        values = to_pixels(leaf.value)
        if values.dtype == torch.uint8 and len(values) in CHANNELS and getattr(leaf.value, "mode", "") != "P":
            return replace(leaf, kind=Image if len(values.unique()) > MAX_UINT8_IDS else Mask)
        if (len(values) == 1 or values.max() <= 1) and torch.equal(values, values.round()):  # ids, or one-hot
            return replace(leaf, kind=Mask)
    return leaf


def to_tensor(leaf: Any) -> Tensor:
    """Return a leaf's values as a plain tensor on the CPU: uint8, int64, or floats of at least 32 bits."""
    if not isinstance(leaf, Tensor):
        array = np.asarray(leaf)
        if isinstance(leaf, PIL.Image.Image):
            array = np.atleast_3d(array).transpose(2, 0, 1)
        leaf = torch.from_numpy(np.array(array, array.dtype.newbyteorder("=")))
    tensor = unwrap(leaf).detach().cpu()
    if tensor.is_floating_point():
        return tensor if tensor.dtype == torch.float64 else tensor.float()
    return tensor if tensor.dtype == torch.uint8 else tensor.long()


def to_pixels(leaf: Any) -> Tensor:
    """Return a dense leaf as a tensor of shape (C, H, W). Further dimensions count as channels."""
    tensor = to_tensor(leaf)
    if has_channels_last(leaf):
        tensor = tensor.movedim(-1, -3)
    return tensor.reshape(-1, *tensor.shape[-2:])
