"""Decoding no more of an opened image than its first resize reads."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from ..._encoded import EncodedImage, decoded, is_encoded
from ...targets import unwrap
from .. import backends
from ..steps import Gather, Resample, Step

# The decoder leaves at least this many pixels a side for each one of the output, since it shrinks without
# smoothing. With 1, a photograph would end about 1.8 grey levels from a whole decode, and with 2 it is 0.7.
_OVERSAMPLING = 2


def run_encoded(backend: str, images: Sequence[Tensor], steps: Sequence[Step]) -> Tensor:
    """Do as `backends.run_rows`, for images of which some have yet to be decoded."""
    steps = _resize_first(steps)
    if not steps or type(steps[0]) is not Resample:
        return backends.run_rows(backend, [unwrap(decoded(image)) for image in images], steps)
    resize = steps[0]
    pairs = zip(images, resize.boxes.tolist(), strict=True)
    crops, boxes = zip(*(_crop(image, box, resize, backend) for image, box in pairs), strict=True)
    steps = [resize.replace(boxes=np.array(boxes)), *steps[1:]]
    return backends.run_rows(backend, crops, steps, is_batch=len(images) > 1)


def _crop(image: Any, box: list[int], resize: Resample, backend: str) -> tuple[Tensor, Sequence[float]]:
    """Return enough of an image for the resize of a box, still encoded, and where the box lies in that."""
    if not is_encoded(image):
        return image, box
    # Without smoothing a resize picks single pixels. Triton's kernel knows no fractions of one.
    smooths = resize.antialias and resize.interpolation in ("bilinear", "bicubic") and backend != "triton"
    spare = min(box[2] / resize.size[0], box[3] / resize.size[1]) / _OVERSAMPLING if smooths else 1
    reduction = next((factor for factor in (8, 4, 2) if factor <= spare), 1)
    file, found = image.file.crop(box, reduction)
    return EncodedImage(file), found if reduction > 1 else [0, 0, *box[2:]]


def _resize_first(steps: Sequence[Step]) -> Sequence[Step]:
    """Turn a crop or a flip and then a resize into the resize of another box, and then a flip."""
    if len(steps) < 2 or type(steps[0]) is not Gather or type(steps[1]) is not Resample:
        return steps
    gather, resize = steps[0], steps[1]
    if gather.pads or resize.interpolation.startswith("nearest"):  # whose ties would fall the other way
        return steps
    top, left, height, width = resize.boxes.T
    y_step, x_step = gather.y_step, gather.x_step
    top = gather.top + np.minimum(y_step * top, y_step * (top + height - 1))
    left = gather.left + np.minimum(x_step * left, x_step * (left + width - 1))
    flip = Gather(
        size=resize.size,
        top=(resize.size[0] - 1) * (y_step < 0),
        left=(resize.size[1] - 1) * (x_step < 0),
        y_step=y_step,
        x_step=x_step,
    )
    return [resize.replace(boxes=np.stack([top, left, height, width], 1)), flip, *steps[2:]]
