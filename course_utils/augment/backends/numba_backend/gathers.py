"""Kernels that copy pixels from any memory layout, such as Pillow's own.

`windows` is always (4, B), with the top, y_step, left and x_step of a `Gather`.
"""

import numpy as np
from numpy import ndarray

from .compiler import index, inline, kernel, strided_kernel
from .memory import flat, load_interleaved, load_unmasked, store_unmasked
from .vectors import LANES, reverse

EDGE, REFLECT, SYMMETRIC, FILL = range(4)


@kernel
def lie_inside(windows: ndarray, size: tuple[int, int], source: tuple[int, int]) -> bool:
    """Whether no window of `size` reaches outside a picture of the size `source`."""
    for axis in range(2):
        for n in range(windows.shape[1]):
            first = windows[2 * axis, n]
            last = first + windows[2 * axis + 1, n] * (size[axis] - 1)
            if min(first, last) < 0 or max(first, last) >= source[axis]:
                return False
    return True


@inline
def _repeated(position: int, side: int, padding: int) -> int:
    """Return the row or column that a padded picture shows at a position, or -1 for the fill."""
    if 0 <= position < side:
        return position
    if padding == REFLECT:
        return min(position % max(1, 2 * side - 2), -position % max(1, 2 * side - 2))
    if padding == SYMMETRIC:
        return min(position % (2 * side), ~position % (2 * side))
    return -1 if padding == FILL else min(max(position, 0), side - 1)


@strided_kernel
def gather(
    source: ndarray, target: ndarray, first: int, windows: ndarray, padding: int, fill: ndarray
) -> None:
    """Pad, crop and flip. Most of a row is one run of neighbours, which moves in whole vectors."""
    count, channels, height, width = target.shape
    full_height, full_width = source.shape[2:]
    is_planar = source.strides[3] == source.itemsize
    interleaved = channels == 3 and source.strides[1] == source.itemsize
    packed = interleaved and source.strides[3] == 3 * source.itemsize
    padded = interleaved and source.strides[3] == 4 * source.itemsize
    usable = full_width - 1 if padded else full_width  # what follows the last pixel may be outside the buffer
    rows = np.empty(height, np.intp)
    singles = np.empty((width, 2), index)  # the columns outside the run, in the output and in the input
    for b in range(count):
        n = first + b
        top, y_step, left, x_step = windows[0, n], windows[1, n], windows[2, n], windows[3, n]
        start = max(-left if x_step > 0 else left - usable + 1, 0)
        end = min(usable - left if x_step > 0 else left + 1, width)
        if end - start < LANES or abs(x_step) != 1 or not (is_planar or packed or padded):
            start = end = 0
        single_count = 0
        for k in range(width - (end - start)):
            x = k if k < start else k + end - start
            column = _repeated(left + x_step * x, full_width, padding)
            if column >= 0:
                singles[single_count, 0], singles[single_count, 1] = x, column
                single_count += 1
        for c in range(channels if padding == FILL else 0):
            plane, value = flat(target, (b * channels + c) * height * width, height * width), fill[c]
            for i in range(len(plane)):
                plane[i] = value
        for y in range(height):
            rows[y] = _repeated(top + y_step * y, full_height, padding)
        origin = left if x_step > 0 else left - LANES + 1
        for c in range(channels if is_planar else 1):  # interleaved channels move together
            for y in range(height):
                row = rows[y]
                if row < 0:
                    continue
                for k in range(start, end, LANES):
                    x = min(k, end - LANES)  # the last vector overlaps the one before
                    position = b, c, row, origin + x_step * x
                    if is_planar:
                        values = load_unmasked(source, position)
                        store_unmasked(target, (b, c, y, x), values if x_step > 0 else reverse(values))
                        continue
                    if packed:
                        red, green, blue = load_interleaved(source, position, 3)
                    else:
                        red, green, blue, _ = load_interleaved(source, position, 4)
                    store_unmasked(target, (b, 0, y, x), red if x_step > 0 else reverse(red))
                    store_unmasked(target, (b, 1, y, x), green if x_step > 0 else reverse(green))
                    store_unmasked(target, (b, 2, y, x), blue if x_step > 0 else reverse(blue))
        for c in range(channels if single_count else 0):
            for y in range(height):
                for k in range(single_count if rows[y] >= 0 else 0):
                    target[b, c, y, singles[k, 0]] = source[b, c, index(rows[y]), singles[k, 1]]


@strided_kernel
def pick(
    source: ndarray, target: ndarray, first: int, windows: ndarray, rows: ndarray, columns: ndarray
) -> None:
    """Pick a window of the `rows` and `columns` of each image, which resizes it without blending."""
    count, channels, height, width = target.shape
    chosen = np.empty(width, index)
    for b in range(count):
        n = first + b
        for x in range(width):
            chosen[x] = columns[n, windows[2, n] + windows[3, n] * x]
        for c in range(channels):
            for y in range(height):
                row = index(rows[n, windows[0, n] + windows[1, n] * y])
                for x in range(width):
                    target[b, c, y, x] = source[b, c, row, chosen[x]]
