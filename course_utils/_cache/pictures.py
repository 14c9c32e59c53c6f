"""What happens to the pictures of a sample before they are stored."""

from typing import Any

import numpy as np
import PIL.Image
from torchvision.tv_tensors import Image

from .._core.leaves import describe, has_channels_last, main_image
from .._core.pixels import pixels_of
from .._core.sample import inspect_sample
from .._core.tree import Path, leaves, map_leaves
from .._encoded import EncodedImage, decoded
from ..augment import Resize, ToImage

COLOUR_MODES = ("LA", "RGB", "RGBA")
PICTURE_MODES = ("L", *COLOUR_MODES)


def decode_pictures(sample: Any, modes: tuple[str, ...] = ()) -> Any:
    """Turn pictures into `Image` tensors. A PIL image that could be a mask is loaded, but stays as it is.

    With `modes`, every PIL image in one of those modes counts as a picture, and no other.
    """
    if not any(isinstance(leaf, PIL.Image.Image | EncodedImage) for _, leaf in leaves(sample)):
        return sample
    found = describe(sample)

    def convert(path: Path, leaf: Any) -> Any:
        if not isinstance(leaf, PIL.Image.Image):
            return decoded(leaf)
        leaf.load()
        is_picture = leaf.mode in modes if modes else found[path].known and leaf.mode in PICTURE_MODES
        return Image(pixels_of(leaf).transpose(2, 0, 1).copy(), device="cpu") if is_picture else leaf

    return map_leaves(convert, sample)


def shrink(sample: Any, max_side: int) -> Any:
    """Resize a sample whose picture has a side over `max_side`. A NumPy picture stays a NumPy picture."""
    image = main_image(describe(sample))
    array = image.value if image and isinstance(image.value, np.ndarray) else None
    # An (H, W) array of floats or signed integers is as likely to hold points, depths or ids.
    is_picture = array is not None and (array.ndim == 3 or array.dtype in (np.uint8, np.uint16))
    where = image.path if image and is_picture else None
    typed = map_leaves(lambda path, leaf: ToImage()(leaf) if path == where else leaf, sample)
    if max(inspect_sample(typed).size) <= max_side:
        return sample
    resized = Resize(None, max_size=max_side)(typed)
    return map_leaves(lambda path, leaf: _as_array(leaf, array) if path == where else leaf, resized)


def _as_array(image: Image, like: Any) -> np.ndarray:
    planes = image.numpy()
    if like.ndim == 2:
        return planes[0]
    return planes.transpose(1, 2, 0) if has_channels_last(like) else planes
