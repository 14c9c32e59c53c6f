"""Reading a window of an image that has any memory layout, such as Pillow's own."""

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numpy import ndarray

from .compiler import helper, index, inline, intp, kernel
from .memory import copy, copy_run, load_interleaved, store
from .vectors import LANES


def strided_kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Compile a kernel whose `source` may have any strides. Its other arrays must be contiguous.

    Left to itself, numba would compile it again for each kind of layout, and for read-only arrays.
    """
    dispatchers: dict[np.dtype, Any] = {}

    @functools.wraps(function)
    def call(source: ndarray, target: ndarray, *others: Any) -> None:
        if source.dtype not in dispatchers:
            images = _input_type(source, "A"), numba.typeof(target).copy(layout="C")
            dispatchers[source.dtype] = kernel(function, (*images, *(_input_type(x, "C") for x in others)))
        dispatchers[source.dtype](source, target, *others)

    return call


def _input_type(value: Any, layout: str) -> Any:
    kind = numba.typeof(value)
    return kind.copy(layout=layout, readonly=True) if isinstance(value, ndarray) else kind


@helper
def extent(chosen: ndarray) -> tuple[int, int]:
    """Return the start and end of the range that holds some indices, where a negative `i` counts as `~i`."""
    start = 2**31
    end = 0
    for i in chosen:
        start = min(start, max(i, ~i))
        end = max(end, max(i, ~i) + 1)
    return start, end


@inline
def copy_image(image: ndarray, target: ndarray) -> None:
    """Copy a whole image into contiguous planes."""
    if image.strides == target.strides:
        copy(image, target)
    else:  # The slice has the type of any layout, so `copy_window` is compiled once.
        copy_window(image, intp(0), intp(0), target[:, :, ::1])


@helper
def copy_window(image: ndarray, top: int, left: int, target: ndarray) -> None:
    """Copy the window at `top` and `left` into a planar `target` of its size."""
    channels, height, width = target.shape
    channel_stride, row_stride, pixel_stride = image.strides
    interleaved = channels == 3 and channel_stride == image.itemsize and row_stride > 0 and width >= LANES
    packed = interleaved and pixel_stride == 3 * image.itemsize
    padded = interleaved and pixel_stride == 4 * image.itemsize
    for y in range(height):
        row = top + y
        # The padding after the last pixel of the last row may lie outside the buffer.
        if packed or (padded and row + 1 < image.shape[1]):
            for k in range(0, width, LANES):
                x = min(k, width - LANES)  # the last vector overlaps the one before
                position = (0, row, left + x)
                if packed:
                    red, green, blue = load_interleaved(image, position, 3)
                else:
                    red, green, blue, _ = load_interleaved(image, position, 4)
                store(target, (0, y, x), red)
                store(target, (1, y, x), green)
                store(target, (2, y, x), blue)
            continue
        for c in range(channels):
            if pixel_stride == image.itemsize:
                copy_run(image, (c, row, left), target, (c, y, 0), width)
                continue
            for x in range(width):
                target[c, y, x] = image[c, index(row), index(left + x)]
