"""PIL images and NumPy pictures as tensors. They are views where possible, since no backend writes to one."""

from typing import Any

import numpy as np
import PIL.Image
import torch
from torch import Tensor
from torchvision.tv_tensors import Image

from ..._core.leaves import Leaf, describe, has_channels_last, key_words, main_image, shape_of
from ..._core.pixels import native_order, pixels_of
from ..._core.tree import leaves, map_leaves, show
from ..._encoded import is_encoded
from ...targets import unwrap, wrap


def as_tensor(value: Tensor | PIL.Image.Image) -> Tensor:
    """Return a target as a plain tensor, unless it has yet to be decoded."""
    if isinstance(value, PIL.Image.Image):
        return torch.from_numpy(pixels_of(value).transpose(2, 0, 1))
    return value if is_encoded(value) else unwrap(value)


def typed_like(tensor: Tensor, like: Tensor | PIL.Image.Image) -> Tensor:
    """Give a tensor the type of a target. That of a PIL image is `Image`."""
    return tensor.as_subclass(Image) if isinstance(like, PIL.Image.Image) else wrap(tensor, like)


def as_pil_image(image: Tensor, mode: str) -> PIL.Image.Image:
    """Return a contiguous image (C, H, W) as a PIL image."""
    if image.dtype != torch.uint8:
        return PIL.Image.fromarray(image[0].numpy())
    channels, height, width = image.shape
    lines = image.numpy().transpose(1, 0, 2).tobytes()
    layout = mode if channels == 1 else f"{mode};L"  # a line of each channel in turn
    return PIL.Image.frombytes(mode, (width, height), lines, "raw", layout)


def with_array_as_image(tree: Any) -> Any:
    """Turn the main image into an `Image` if it is a NumPy array (H, W, C) or (H, W)."""
    found = dict(leaves(tree))
    if not any(isinstance(leaf, np.ndarray) for leaf in found.values()):
        return tree
    arrays = [Leaf(path, leaf) for path, leaf in found.items() if len(shape_of(leaf)) > 1]
    is_alone = len(arrays) == 1 and not key_words(arrays[0].path)
    image = arrays[0] if is_alone else main_image(describe(tree))
    if image is None or not isinstance(image.value, np.ndarray) or image.value.ndim > 3:
        return tree
    if image.value.ndim == 3 and not has_channels_last(image.value):
        raise ValueError(
            f"A NumPy image must be (H, W, C), but {show(image.path)} has shape {image.value.shape}. Wrap it "
            "in tv_tensors.Image if its channels come first, and otherwise wrap array.transpose(2, 0, 1)."
        )
    array = np.require(native_order(image.value), requirements=["C_CONTIGUOUS", "WRITEABLE"])  # for torch
    tensor = torch.from_numpy(np.atleast_3d(array).transpose(2, 0, 1)).as_subclass(Image)
    return map_leaves(lambda path, leaf: tensor if path == image.path else leaf, tree)
