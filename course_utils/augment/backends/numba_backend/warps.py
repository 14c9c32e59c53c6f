"""Kernels for affine warps. They compute only a window of each output, and copy the inactive samples.

An image is first packed into flat planes of words, with a border: one pixel above and left, and two below
and right. A word holds three channels of bytes, so that one fetch gets them all, or else one value.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from .compiler import by_dtype, f32, helper, holds_bytes, inline, kernel
from .memory import copy, copy_pair, load, load_interleaved, load_unmasked, store, store_unmasked, take
from .vectors import LANES, Vector, floats, floor, fma, ints, maximum, minimum, ramp, round_up, where

Mapping = tuple[float, ...]  # a row of an inverse matrix, and the least and greatest coordinate to give


def _join_bytes(first: Vector, second: Vector, third: Vector) -> Vector:
    return first | second << 8 | third << 16


def _first(first: Any, second: Any, third: Any) -> Any:
    return first


def _byte(like: Any, word: Vector, number: int) -> Vector:
    return word >> 8 * number & 255


def _byte_in_place(like: Any, word: Vector, number: int) -> Vector:
    return word & 255 << 8 * number


def _whole(like: Any, word: Vector, number: int) -> Vector:
    return word


def _int32(like: ndarray) -> Any:
    return np.int32


def _dtype(like: ndarray) -> Any:
    return like.dtype


_join = by_dtype(_join_bytes, _first)
_channel = by_dtype(_byte, _whole)
_masked = by_dtype(_byte_in_place, _whole)
_word_type = by_dtype(_int32, _dtype)


@helper
def _pack(planes: ndarray, border: ndarray) -> ndarray:
    channels, height, width = planes.shape
    depth = 3 if holds_bytes(planes) else 1
    pitch = width + 3
    packed = np.empty(((channels + depth - 1) // depth, (height + 3) * pitch), _word_type(planes))
    for group in range(len(packed)):
        a = depth * group
        b, c = min(a + 1, channels - 1), min(a + 2, channels - 1)
        outside = _join(border[a], border[b], border[c])
        for i in range(0, pitch + 1, LANES):
            store(packed, (group, i), outside)
        for y in range(height):
            start = (y + 1) * pitch + 1
            for x in range(0, width, LANES):
                word = _join(load(planes, (a, y, x)), load(planes, (b, y, x)), load(planes, (c, y, x)))
                store(packed, (group, start + x), word)
            store(packed, (group, start + width), outside)
        for i in range((height + 1) * pitch, packed.shape[1], LANES):
            store(packed, (group, i), outside)
    return packed


@helper
def _mapping(line: ndarray, side: int, pads: bool) -> Mapping:
    margin = -0.5 if pads else 0.5
    return line[0], line[1], line[2], f32(margin), f32(side - margin)


@inline
def _locate(mapping: Mapping, row: int, columns: Vector) -> Vector:
    """Return the x or y in the input of some output pixels. It is at most half a pixel outside, and no NaN.

    The order of the sums is the torch backend's, so that both round a tie the same way.
    """
    across, down, offset, low, high = mapping
    return minimum(maximum(across * (columns + 0.5) + down * (f32(row) + f32(0.5)) + offset, low), high)


@kernel
def nearest(
    source: ndarray,
    target: ndarray,
    first: int,
    active: ndarray,
    windows: ndarray,
    inverse: ndarray,
    pads: bool,
    fill: ndarray,
) -> None:
    """Warp images of any dtype by picking the nearest pixel."""
    count, channels, height, width = source.shape
    depth = 3 if holds_bytes(source) else 1
    offsets = np.empty(round_up(target.shape[3], LANES), np.int32)
    for b in range(count):
        n = first + b
        if not active[n]:
            copy(source[b], target[b])
            continue
        packed = _pack(source[b], fill)
        top, y_step, left, x_step = windows[0, n], windows[1, n], windows[2, n], windows[3, n]
        to_x, to_y = _mapping(inverse[n, 0], width, pads), _mapping(inverse[n, 1], height, pads)
        for y in range(target.shape[2]):
            columns = floats(left + x_step * ramp())
            for x in range(0, len(offsets), LANES):
                xs = ints(floor(_locate(to_x, top + y_step * y, columns)))
                ys = ints(floor(_locate(to_y, top + y_step * y, columns)))
                store_unmasked(offsets, (x,), ys * (width + 3) + xs + (width + 4))
                columns = columns + x_step * LANES
            for group in range(len(packed)):
                for x in range(0, len(offsets), LANES):
                    word = take(packed, (group, 0), load_unmasked(offsets, (x,)))
                    for k in range(depth):
                        if depth * group + k < channels:
                            store(target, (b, depth * group + k, y, x), _channel(fill[0], word, k))


@inline
def _lerp(a: Vector, b: Vector, weight: Vector, is_finite: bool) -> Vector:
    """Go from `a` towards `b` by a `weight` below 1. An inf stays inf, and without weight `b` is ignored."""
    blended = fma(b - a, weight, a)
    return blended if is_finite else where(blended == blended, blended, where(weight > 0, a + b, a))


@kernel
def bilinear(
    source: ndarray,
    target: ndarray,
    first: int,
    active: ndarray,
    windows: ndarray,
    inverse: ndarray,
    pads: bool,
    fill: ndarray,
    fades: bool,
) -> None:
    """Warp bytes or floats with bilinear interpolation.

    Each row takes three short loops, whose rounds a processor overlaps better than those of a long one.
    """
    count, channels, height, width = source.shape
    is_integer = holds_bytes(source)
    depth = 3 if is_integer else 1
    offsets = np.empty(round_up(target.shape[3], LANES), np.int32)  # of the top left of four pixels to blend
    weights = np.empty(3 * len(offsets), f32)
    corners = np.empty(4 * len(offsets), _word_type(source))
    zeros = np.zeros(channels, source.dtype)
    for b in range(count):
        n = first + b
        if not active[n]:
            copy(source[b], target[b])
            continue
        packed = _pack(source[b], zeros)
        top, y_step, left, x_step = windows[0, n], windows[1, n], windows[2, n], windows[3, n]
        to_x, to_y = _mapping(inverse[n, 0], width, pads), _mapping(inverse[n, 1], height, pads)
        for y in range(target.shape[2]):
            columns = floats(left + x_step * ramp())
            for x in range(0, len(offsets), LANES):
                xs, ys = _locate(to_x, top + y_step * y, columns), _locate(to_y, top + y_step * y, columns)
                cover = floats(1)
                if fades:  # as in v2, the border fades into the fill by how much of a pixel is inside
                    cover = minimum(minimum(xs, width - xs) + 0.5, 1) * minimum(
                        minimum(ys, height - ys) + 0.5, 1
                    )
                column, row = minimum(ints(xs + 0.5), width + 1), minimum(ints(ys + 0.5), height + 1)
                store_unmasked(offsets, (x,), row * (width + 3) + column)
                for k in range(3):
                    store_unmasked(
                        weights, (3 * x + k * LANES,), (xs + 0.5 - column, ys + 0.5 - row, cover)[k]
                    )
                columns = columns + x_step * LANES
            for group in range(len(packed)):
                for x in range(len(offsets)):
                    copy_pair(packed, (group, offsets[x]), corners, (4 * x,))
                    copy_pair(packed, (group, offsets[x] + width + 3), corners, (4 * x + 2,))
                last = channels - 1
                fills = (
                    fill[depth * group],
                    fill[min(depth * group + 1, last)],
                    fill[min(depth * group + 2, last)],
                )
                for x in range(0, len(offsets), LANES):
                    p, q, r, s = load_interleaved(corners, (4 * x,), 4)
                    across = load_unmasked(weights, (3 * x,))
                    down = load_unmasked(weights, (3 * x + LANES,))
                    cover = load_unmasked(weights, (3 * x + 2 * LANES,))
                    for k in range(depth):
                        if depth * group + k > last:
                            break
                        # A byte stays in its place, since scaling by a power of two changes no rounding.
                        unit = 1 << 8 * k
                        upper = _lerp(_masked(fills[0], p, k), _masked(fills[0], q, k), across, is_integer)
                        lower = _lerp(_masked(fills[0], r, k), _masked(fills[0], s, k), across, is_integer)
                        outside = f32(fills[k] * unit)
                        mixed = fma(_lerp(upper, lower, down, is_integer) - outside, cover, outside)
                        result = fma(mixed, 1 / unit, 0.5) if is_integer else mixed
                        store(target, (b, depth * group + k, y, x), result)
