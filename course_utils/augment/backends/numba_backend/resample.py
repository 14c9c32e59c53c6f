"""Resizing a box of each image.

Blending whole rows suits vector instructions and blending neighbours in a row does not. So the pass
along x runs on the transposed picture, one strip at a time so that it stays in the cache.

Both passes blend lines of 64 bytes, which lie one after another in flat arrays. A strip is as many rows
high as a line has values, so each column of one of its channels becomes a line.
"""

import numpy as np
from numpy import ndarray

from .compiler import by_dtype, helper, holds_bytes, index, intp, strided_kernel
from .filters import COUNT, PAIRS, START, make_filter
from .memory import flat, load_line, load_unmasked, prefetch, store, transpose_block
from .vectors import LANES, VECTOR_BYTES, add_weighted, floats, fma, ints, pack_sums, round_up

Filter = tuple[ndarray, ndarray, int]
Steps = tuple[int, int]  # the first of some positions, and the step to the next
_NEGLIGIBLE = 1e-11  # a smaller weight is a zero with a rounding error


@strided_kernel
def resample(
    source: ndarray,
    target: ndarray,
    first: int,
    windows: ndarray,
    boxes: ndarray,
    size: tuple[int, int],
    cubic: bool,
    antialias: bool,
) -> None:
    """Resize each box to `size`, but compute only a window of that."""
    count, channels, out_height, out_width = target.shape
    line = VECTOR_BYTES if holds_bytes(source) else LANES
    tiles = round_up(out_width, line) // line
    area = out_height * out_width
    blended = _new_lines(target, tiles * line)
    for b in range(count):
        n = first + b
        first_row, first_column = intp(boxes[n, 0]), intp(boxes[n, 1])
        down = make_filter(boxes[n, 0] - first_row, boxes[n, 2], size[0], cubic, antialias)
        across = make_filter(boxes[n, 1] - first_column, boxes[n, 3], size[1], cubic, antialias)
        rows, columns = (windows[0, n], windows[1, n]), (windows[2, n], windows[3, n])
        top, height = _needed(down[0], rows, out_height)
        left, width = _needed(across[0], columns, out_width)
        # `narrowed` holds the result of the pass along x, cut into tiles that are one line wide.
        tile_lines = round_up(height, line) + 1
        narrowed = _new_lines(target, channels * tiles * tile_lines)
        transposed = _new_lines(target, max(channels, 4) * (round_up(width, line) + 1))
        for y in range(0, height, line):
            window = first_row + top + y, first_column + left, min(line, height - y), width
            channel_step, step = _transpose_strip(source[b], window, transposed)
            for c in range(channels):
                start = c * channel_step - left * step
                _blend(transposed, (start, step), blended, (intp(0), line), columns, out_width, across)
                for x in range(0, out_width, LANES):
                    end = ((c * tiles + x // line) * tile_lines + y) * line + x % line
                    transpose_block(blended, (x * line,), line, narrowed, (end,))
        result = flat(target, b * channels * area, channels * area)
        for c in range(channels):
            for tile in range(tiles - 1, -1, -1):  # what the last one spills into the next row is overwritten
                start = ((c * tiles + tile) * tile_lines - top) * line
                end = c * area + tile * line
                _blend(narrowed, (start, line), result, (end, out_width), rows, out_height, down)


@helper
def _new_lines(like: ndarray, count: int) -> ndarray:
    """Return room for `count` lines, each of which is one line of the cache too."""
    line = VECTOR_BYTES // like.itemsize
    memory = np.empty((count + 1) * line, like.dtype)
    return flat(memory, -intp(memory.ctypes.data) % VECTOR_BYTES // like.itemsize, count * line)


@helper
def _needed(table: ndarray, chosen: Steps, count: int) -> tuple[int, int]:
    """Return the first of the input pixels that `count` chosen output pixels blend, and their number."""
    ends = chosen[0], chosen[0] + chosen[1] * (count - 1)
    first, last = min(ends[0], ends[1]), max(ends[0], ends[1])
    return intp(table[START, first]), table[START, last] + table[COUNT, last] - table[START, first]


@helper
def _transpose_strip(image: ndarray, window: tuple[int, int, int, int], target: ndarray) -> tuple[int, int]:
    """Turn each column of each channel of a window into a line of `target`.

    Returns the steps in `target` from one channel to the next, and from one column to the next.
    """
    top, left, height, width = window
    channels, full_height, full_width = image.shape
    line = VECTOR_BYTES if holds_bytes(image) else LANES
    itemsize = VECTOR_BYTES // line
    channel_stride = image.strides[0] // itemsize
    row_stride = image.strides[1] // itemsize
    pixel_stride = image.strides[2] // itemsize
    # Interleaved channels need not be split: they are transposed together, as one wide plane.
    interleaved = channel_stride == 1 and channels <= pixel_stride <= max(channels, 4)
    planes = 1 if interleaved else channels
    length = round_up(width * pixel_stride if interleaved else width, line)
    channel_step, step = (line, pixel_stride * line) if interleaved else (length * line, line)
    safe_rows = 0  # those that can be read in whole lines without leaving the image's memory
    is_aligned = (image.strides[0] | image.strides[1] | image.strides[2]) % itemsize == 0
    if (interleaved or pixel_stride == 1) and row_stride > 0 and is_aligned:
        plane_size = (full_height - 1) * row_stride + (full_width - 1) * pixel_stride + channels // planes
        corner = top * row_stride + left * pixel_stride
        readable = (plane_size - corner - length) // row_stride + 1
        safe_rows = min(readable, round_up(height, LANES)) if readable >= LANES else 0
        for c in range(planes):
            plane = flat(image, c * channel_stride, plane_size)
            for x in range(0, length, line):
                for down in range(0, safe_rows, LANES):
                    y = min(down, safe_rows - LANES)  # the last block overlaps the one before
                    start = corner + y * row_stride + x
                    for k in range(line, line + LANES):  # the same block of the next strip
                        prefetch(plane, start + k * row_stride)
                    transpose_block(plane, (start,), row_stride, target, ((c * length + x) * line + y,))
    for y in range(safe_rows, height):
        for c in range(channels):
            for x in range(width):
                target[index(c * channel_step + x * step + y)] = image[c, index(top + y), index(left + x)]
    return channel_step, step


def _blend_bytes(
    old: ndarray, given: Steps, new: ndarray, made: Steps, chosen: Steps, count: int, taps: Filter
) -> None:
    """Compute `count` chosen output lines of a filter, from the `given` lines of `old`."""
    start, step = given
    table, _, shift = taps
    half = ints(1 << shift >> 1)
    for y in range(count):
        o = index(chosen[0] + chosen[1] * y)
        place = start + table[START, o] * step
        sums = half, half, half, half
        for pair in range(PAIRS, PAIRS + (table[COUNT, o] + 1) // 2):
            upper, lower = load_line(old, (place,)), load_line(old, (place + step,))
            sums = add_weighted(sums, upper, lower, table[index(pair), o])
            place += 2 * step
        store(new, (made[0] + made[1] * y,), pack_sums(sums, shift))


def _blend_floats(
    old: ndarray, given: Steps, new: ndarray, made: Steps, chosen: Steps, count: int, taps: Filter
) -> None:
    start, step = given
    table, weights, _ = taps
    for y in range(count):
        o = index(chosen[0] + chosen[1] * y)
        total = floats(0)
        for k in range(table[COUNT, o]):
            if abs(weights[k, o]) > _NEGLIGIBLE:  # an inf or a NaN with no weight must stay out
                total = fma(load_unmasked(old, (start + (table[START, o] + k) * step,)), weights[k, o], total)
        store(new, (made[0] + made[1] * y,), total)


_blend = by_dtype(_blend_bytes, _blend_floats)
