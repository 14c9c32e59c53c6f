"""What happens to the pictures of a sample before they are stored."""

from typing import Any

import numpy as np
import PIL.Image
import torch
from torchvision.tv_tensors import Image

from .._core.pixels import pixels_of
from .._core.sample import could_be_image, inspect_sample
from .._core.tree import Path, leaves, map_leaves
from ..augment import Resize, ToImage
from ..targets import unwrap


def decode_pictures(sample: Any) -> Any:
    """Turn PIL pictures into `Image` tensors. One that could be a mask is loaded, but stays a PIL image."""
    pictures = [leaf for _, leaf in leaves(sample) if could_be_image(leaf) or _is_array(leaf, ndim=3)]
    if not any(isinstance(leaf, PIL.Image.Image) for leaf in pictures):
        return sample
    modes = ("L", "LA", "RGB", "RGBA") if len(pictures) == 1 else ("LA", "RGB", "RGBA")

    def convert(_: Path, leaf: Any) -> Any:
        if not isinstance(leaf, PIL.Image.Image):
            return leaf
        leaf.load()
        if leaf.mode not in modes:
            return leaf
        return torch.from_numpy(pixels_of(leaf).transpose(2, 0, 1).copy()).as_subclass(Image)

    return map_leaves(convert, sample)


def shrink(sample: Any, max_side: int) -> Any:
    """Resize a sample whose picture has a side over `max_side`. A NumPy picture stays a NumPy picture."""
    found = dict(leaves(sample))
    where = _numpy_picture(found)
    typed = map_leaves(lambda path, leaf: ToImage()(leaf) if path == where else leaf, sample)
    if max(inspect_sample(typed).size) <= max_side:
        return sample
    resized = Resize(None, max_size=max_side)(typed)
    return map_leaves(lambda path, leaf: _as_array(leaf, found[path]) if path == where else leaf, resized)


def _numpy_picture(found: dict[Path, Any]) -> Path | None:
    """Return the path of the largest array, if it could be a picture and nothing else is the image."""
    if any(map(could_be_image, found.values())):
        return None
    arrays = [path for path, leaf in found.items() if _is_array(leaf, ndim=3) or _is_array(leaf, ndim=2)]
    largest = max(arrays, key=lambda path: found[path].size, default=None)
    # An (H, W) array of floats or signed integers is as likely to hold points, depths or ids.
    if largest is not None and found[largest].ndim == 2 and found[largest].dtype not in (np.uint8, np.uint16):
        return None
    return largest


def _is_array(leaf: Any, ndim: int) -> bool:
    return isinstance(leaf, np.ndarray) and leaf.ndim == ndim


def _as_array(image: torch.Tensor, like: np.ndarray) -> np.ndarray:
    channels_last = unwrap(image).permute(1, 2, 0).numpy()
    return channels_last if like.ndim == 3 else channels_last[..., 0]
