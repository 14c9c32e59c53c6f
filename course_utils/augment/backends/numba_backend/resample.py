"""Resizing a box of each image.

Blending whole rows suits vector instructions and blending neighbours in a row does not. So the pass
along x runs on the transposed picture, one strip at a time so that it stays in the cache.

Both passes blend lines of 64 bytes, which lie one after another in flat arrays. A strip is as many rows
high as a line has values, so each column of one of its channels becomes a line.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload
from numpy import ndarray

from .compiler import helper, holds_integers, index, inline, intp
from .filters import COUNT, PAIRS, START, make_filter
from .memory import flat, load_unmasked, load_words, prefetch, store, store_words, transpose_block
from .vectors import (
    LANES,
    VECTOR_BYTES,
    Vector,
    dot_bytes,
    floats,
    fma,
    ints,
    is_nan,
    maximum,
    minimum,
    rarely,
    round_up,
    where,
)
from .windows import extent, strided_kernel

Lines = tuple[ndarray, int, int]  # a flat array, the position of the first line, and the step to the next
Filter = tuple[ndarray, ndarray, int]
_NEGLIGIBLE = 1e-11  # a smaller weight is a zero with a rounding error


@strided_kernel
def resample(
    source: ndarray,
    target: ndarray,
    first: int,
    active: ndarray,
    rows: ndarray,
    columns: ndarray,
    boxes: ndarray,
    full_height: int,
    full_width: int,
    cubic: bool,
    antialias: bool,
) -> None:
    """Compute the chosen `rows` and `columns` of each box, resized to the full height and width."""
    count, channels, out_height, out_width = target.shape
    line = VECTOR_BYTES if holds_integers(source) else LANES
    tiles = round_up(out_width, line) // line
    area = out_height * out_width
    blended = _new_lines(target, tiles * line)
    for b in range(count):
        n = first + b
        image = source[b]
        if not active[n]:
            for c in range(channels):
                for y in range(out_height):
                    for x in range(out_width):
                        target[b, c, y, x] = image[c, y, x]
            continue
        first_row, first_column = intp(boxes[n, 0]), intp(boxes[n, 1])
        down = make_filter(boxes[n, 0] - first_row, boxes[n, 2], full_height, cubic, antialias)
        across = make_filter(boxes[n, 1] - first_column, boxes[n, 3], full_width, cubic, antialias)
        top, height = _needed(down[0], rows[n])
        left, width = _needed(across[0], columns[n])
        # `narrowed` holds the result of the pass along x, cut into tiles that are one line wide.
        tile_lines = round_up(height, line) + 1
        narrowed = _new_lines(target, channels * tiles * tile_lines)
        transposed = _new_lines(target, max(channels, 4) * (round_up(width, line) + 1))
        for y in range(0, height, line):
            window = first_row + top + y, first_column + left, min(line, height - y), width
            channel_step, step = _transpose_strip(image, window, transposed)
            for c in range(channels):
                start = c * channel_step - left * step
                _blend((transposed, start, step), (blended, intp(0), line), columns[n], across, cubic)
                for x in range(0, out_width, LANES):
                    end = ((c * tiles + x // line) * tile_lines + y) * line + x % line
                    transpose_block(blended, x * line, line, narrowed, end)
        result = flat(target, b * channels * area, channels * area)
        for c in range(channels):
            for tile in range(tiles - 1, -1, -1):  # what the last one spills into the next row is overwritten
                start = ((c * tiles + tile) * tile_lines - top) * line
                end = c * area + tile * line
                _blend((narrowed, start, line), (result, end, out_width), rows[n], down, cubic)


@helper
def _new_lines(like: ndarray, count: int) -> ndarray:
    """Return room for `count` lines, each of which is one line of the cache too."""
    line = VECTOR_BYTES // like.itemsize
    memory = np.empty((count + 1) * line, like.dtype)
    return flat(memory, -intp(memory.ctypes.data) % VECTOR_BYTES // like.itemsize, count * line)


@helper
def _needed(table: ndarray, chosen: ndarray) -> tuple[int, int]:
    """Return the first of the input pixels that the `chosen` output pixels blend, and their number."""
    first, end = extent(chosen)
    return intp(table[START, first]), table[START, end - 1] + table[COUNT, end - 1] - table[START, first]


@helper
def _transpose_strip(image: ndarray, window: tuple[int, int, int, int], target: ndarray) -> tuple[int, int]:
    """Turn each column of each channel of a window into a line of `target`.

    Returns the steps in `target` from one channel to the next, and from one column to the next.
    """
    top, left, height, width = window
    channels, full_height, full_width = image.shape
    line = VECTOR_BYTES if holds_integers(image) else LANES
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
            for down in range(0, safe_rows, LANES):
                y = min(down, safe_rows - LANES)  # the last block overlaps the one before
                for x in range(0, length, line):
                    start = corner + y * row_stride + x
                    for k in range(LANES, 2 * LANES):  # the block below
                        prefetch(plane, start + k * row_stride)
                    transpose_block(plane, start, row_stride, target, (c * length + x) * line + y)
    for y in range(safe_rows, height):
        for c in range(channels):
            for x in range(width):
                target[index(c * channel_step + x * step + y)] = image[c, index(top + y), index(left + x)]
    return channel_step, step


def _blend(source: Lines, target: Lines, chosen: ndarray, taps: Filter, cubic: bool) -> None:
    """Compute the `chosen` output lines of a filter."""
    raise NotImplementedError("Only a kernel can call this.")


@overload(_blend, strict=False, jit_options={"no_cpython_wrapper": True, "no_cfunc_wrapper": True})
def _compile_blend(source: Any, target: Any, chosen: Any, taps: Any, cubic: Any) -> Any:
    return _blend_bytes if source[0].dtype == types.uint8 else _blend_floats


def _blend_bytes(source: Lines, target: Lines, chosen: ndarray, taps: Filter, cubic: bool) -> None:
    old, start, step = source
    new, end, pitch = target
    table, weights, shift = taps
    half = ints(1 << shift >> 1)
    overshoots = cubic or 255 * len(weights) >= 1 << shift  # many rounded weights can add up to more than 1
    for y in range(len(chosen)):
        o = index(chosen[y])
        place = start + table[START, o] * step
        upper, lower = load_words(old, (place,)), load_words(old, (place + step,))
        sums = _add_lines((half, half, half, half), upper, lower, table[PAIRS, o])
        pair = 1
        while 2 * pair < table[COUNT, o]:
            place += 2 * step
            upper, lower = load_words(old, (place,)), load_words(old, (place + step,))
            sums = _add_lines(sums, upper, lower, table[index(PAIRS + pair), o])
            pair += 1
        a, b, c, d = sums
        if rarely(overshoots):
            top = (256 << shift) - 1
            a = minimum(maximum(a, 0), top)
            b = minimum(maximum(b, 0), top)
            c = minimum(maximum(c, 0), top)
            d = minimum(maximum(d, 0), top)
        up = 24 - shift  # Each sum is moved so that its whole part is one byte of the word.
        words = a >> shift | b >> (shift - 8) & 0xFF00 | c << up >> 8 & 0xFF0000 | d << up & -0x1000000
        store_words(new, (end + y * pitch,), words)


@inline
def _add_lines(sums: tuple[Vector, ...], upper: Vector, lower: Vector, weights: int) -> tuple[Vector, ...]:
    """Add two weighted lines to four sums, one for each byte of a word."""
    a, b = dot_bytes(upper & 0xFFFF | lower << 16, weights)
    c, d = dot_bytes(upper >> 16 | lower & -0x10000, weights)
    return sums[0] + a, sums[1] + b, sums[2] + c, sums[3] + d


def _blend_floats(source: Lines, target: Lines, chosen: ndarray, taps: Filter, cubic: bool) -> None:
    old, start, step = source
    new, end, pitch = target
    table, weights, _ = taps
    for y in range(len(chosen)):
        o = index(chosen[y])
        total = floats(0)
        for k in range(table[COUNT, o]):
            pixels = load_unmasked(old, (start + (table[START, o] + k) * step,))
            if rarely(abs(weights[k, o]) < _NEGLIGIBLE):  # an inf or a NaN with no weight must stay out
                pixels = where(is_nan(0 * pixels), 0, pixels)
            total = fma(pixels, weights[k, o], total)
        store(new, (end + y * pitch,), total)
