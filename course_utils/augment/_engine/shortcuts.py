"""Cropping and flipping one picture by its own library. That is over before a kernel could start."""

from collections.abc import Sequence
from typing import Any

import PIL.Image
import torch
from torch import Tensor
from torchvision.tv_tensors import Image

from ...targets import wrap
from ..steps import Gather, Size, Step

_FLIPPABLE = (torch.uint8, torch.float32)
_FLIPPED_DIMS = {(1, 1): (), (1, -1): (2,), (-1, 1): (1,), (-1, -1): (1, 2)}
_TRANSPOSITIONS = {
    (1, -1): PIL.Image.Transpose.FLIP_LEFT_RIGHT,
    (-1, 1): PIL.Image.Transpose.FLIP_TOP_BOTTOM,
    (-1, -1): PIL.Image.Transpose.ROTATE_180,
}


def crop_and_flip(image: Any, size: Size, steps: Sequence[Step]) -> Any:
    """Return the result for one image of `size`, or None if the steps do more than crop and flip it."""
    is_tensor = type(image) is Tensor or type(image) is Image
    if not (image.dtype in _FLIPPABLE if is_tensor else getattr(image, "mode", None) in ("L", "RGB")):
        return None
    gather: Any = None
    for step in steps:
        if type(step) is not Gather or (step.fill != 0 or is_tensor if step.pads else step.fill):
            return None  # only Pillow pads, and only with zeros
        gather = step if gather is None else gather.then(step, size)
        if gather is None:
            return None
    if gather is None or type(gather.top + gather.left + gather.y_step + gather.x_step) is not int:
        return None
    height, width = gather.size
    y_step, x_step = gather.y_step, gather.x_step
    if abs(y_step * x_step) != 1:
        return None
    top = gather.top if y_step > 0 else gather.top - height + 1  # a flip starts at the far end
    left = gather.left if x_step > 0 else gather.left - width + 1
    crops = top or left or gather.size != size
    if is_tensor:
        box = image if type(image) is Tensor else image.as_subclass(Tensor)
        box = box.narrow(1, top, height).narrow(2, left, width) if crops else box
        dims = _FLIPPED_DIMS[y_step, x_step]
        box = box.flip(dims).contiguous() if dims else box.clone(memory_format=torch.contiguous_format)
        return box if type(image) is Tensor else wrap(box, image)
    result = image.crop((left, top, left + width, top + height)) if crops else image
    if y_step < 0 or x_step < 0:
        return result.transpose(_TRANSPOSITIONS[y_step, x_step])
    return result if crops else image.copy()
