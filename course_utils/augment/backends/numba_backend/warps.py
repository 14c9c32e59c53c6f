"""Kernels for gathers and affine warps."""

from typing import Any

import numpy as np
from numpy import ndarray

from .compiler import f32, helper, index, inline, intp, kernel
from .memory import (
    copy,
    copy_run,
    load,
    load_interleaved,
    load_unmasked,
    store,
    store_unmasked,
    take,
    take_pairs,
)
from .vectors import (
    LANES,
    Vector,
    first_true,
    floats,
    floor,
    fma,
    ints,
    is_nan,
    maximum,
    minimum,
    ramp,
    reverse,
    round_up,
    where,
)
from .windows import copy_image, copy_window, extent, strided_kernel


@strided_kernel
def gather(
    source: ndarray,
    target: ndarray,
    first: int,
    active: ndarray,
    rows: ndarray,
    columns: ndarray,
    fill: ndarray,
    has_fill: bool,
) -> None:
    """Pick the `rows` and `columns` of each image. A negative index `i` means the fill, or else `~i`."""
    for b in range(len(source)):
        n = first + b
        image = source[b]
        if not active[n]:
            copy_image(image, target[b])
            continue
        top = left = intp(0)
        if image.strides[2] != image.itemsize:
            top, bottom = extent(rows[n])
            left, right = extent(columns[n])
            window = np.empty((len(image), bottom - top, right - left), source.dtype)
            copy_window(image, top, left, window[:, :, ::1])
            image = window
        _pick(image, top, left, target[b], rows[n], columns[n], fill, has_fill)


@helper
def _pick(
    window: ndarray,
    top: int,
    left: int,
    target: ndarray,
    rows: ndarray,
    columns: ndarray,
    fill: ndarray,
    has_fill: bool,
) -> None:
    """Gather from a planar window of an image, whose corner is at `top` and `left`."""
    channels, height, width = target.shape
    # Most of a row is often one run of neighbours, forwards or backwards, which loads as whole vectors.
    start, end, step = _longest_run(columns)
    for c in range(channels):
        value = fill[c]
        for k in range(0, round_up(start, LANES) + width - end, LANES):  # before and after the run
            x = k if k < start else k - round_up(start, LANES) + end
            x = max(min(x, width - LANES), 0)
            chosen = load(columns, (x,))
            if has_fill and first_true((chosen >= 0) & ((ramp() < start - x) | (ramp() >= end - x))) == LANES:
                for y in range(height):
                    store(target, (c, y, x), value)
                continue
            places = maximum(maximum(chosen, -1 - chosen) - left, 0)  # ~chosen where it is negative
            for y in range(height):
                pixels = take(window, (c, max(rows[y], ~rows[y]) - top), places)
                store(target, (c, y, x), where(chosen >= 0, pixels, value) if has_fill else pixels)
        origin = columns[start] - left
        for y in range(height):
            row = max(rows[y], ~rows[y]) - top
            if rows[y] < 0 and has_fill:
                for x in range(0, width, LANES):
                    store(target, (c, y, x), value)
            elif step > 0:
                copy_run(window, (c, row, origin), target, (c, y, start), end - start)
            elif step < 0:
                mirror = origin + start - LANES + 1
                for x in range(start, end - LANES, LANES):
                    store_unmasked(target, (c, y, x), reverse(load_unmasked(window, (c, row, mirror - x))))
                x = end - LANES  # the last vector overlaps the one before
                store_unmasked(target, (c, y, x), reverse(load_unmasked(window, (c, row, mirror - x))))


@helper
def _longest_run(columns: ndarray) -> tuple[int, int, int]:
    """Return the start, end and direction of the longest run of 16 or more neighbouring columns."""
    best = (0, 0, 0)
    start = 0
    while start + LANES <= len(columns):
        step = 1 if columns[start + 1] > columns[start] else -1
        end = start + 1
        while end < len(columns) and 0 <= columns[index(end)] == columns[index(end - 1)] + step:
            end += 1
        if columns[start] >= 0 and end - start >= max(LANES, best[1] - best[0]):
            best = start, end, step
        start = end if columns[start] >= 0 else start + 1
    return best


@inline
def _locate(line: tuple[float, ...], row: int, columns: Vector, side: int, pads: bool) -> Vector:
    """Return the x or y in the input of some output pixels, given that `line` of the inverse matrix.

    The result is at most half a pixel outside the input, and never NaN.
    The order of the sums is the torch backend's, so that both round a tie the same way.
    """
    coordinate = line[0] * (columns + 0.5) + line[1] * (f32(row) + f32(0.5)) + line[2]
    margin = -0.5 if pads else 0.5
    return minimum(maximum(coordinate, margin), side - margin)


@helper
def _lines(inverse: ndarray) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Return the two rows of a matrix as tuples, which an inlined helper takes at no cost."""
    return (inverse[0, 0], inverse[0, 1], inverse[0, 2]), (inverse[1, 0], inverse[1, 1], inverse[1, 2])


@helper
def _pack(planes: ndarray, group: int, packed: ndarray, border: int) -> None:
    """Pack up to three channels from `group` on into words, so that one fetch gets them all.

    `packed` is flat, with the word `border` round it: one pixel above and left, and two below and right.
    """
    channels, height, width = planes.shape
    second = min(group + 1, channels - 1)
    third = min(group + 2, channels - 1)
    pitch = width + 3
    for i in range(0, pitch + 1, LANES):
        store(packed, (i,), border)
    for y in range(height):
        start = (y + 1) * pitch + 1
        for x in range(0, width, LANES):
            word = load(planes, (group, y, x)) | load(planes, (second, y, x)) << 8
            store(packed, (start + x,), word | load(planes, (third, y, x)) << 16)
        store(packed, (start + width,), border)
    for i in range((height + 1) * pitch, len(packed), LANES):
        store(packed, (i,), border)


def affine_nearest(source: ndarray, *others: Any) -> None:
    """Warp images of any dtype by picking the nearest pixel."""
    has_colors = source.dtype == np.uint8 and source.shape[1] == 3
    (_nearest_colors if has_colors else _nearest_planes)(source, *others)


@kernel
def _nearest_planes(
    source: ndarray,
    target: ndarray,
    first: int,
    active: ndarray,
    rows: ndarray,
    columns: ndarray,
    inverse: ndarray,
    pads: bool,
    fill: ndarray,
) -> None:
    count, channels, height, width = source.shape
    planes = source.reshape(count, channels, -1)
    offsets = np.empty(round_up(target.shape[3], LANES), np.int32)
    for b in range(count):
        n = first + b
        if not active[n]:
            copy(source[b], target[b])
            continue
        to_x, to_y = _lines(inverse[n])
        for y in range(target.shape[2]):
            row = rows[index(n), y]
            for x in range(0, target.shape[3], LANES):
                chosen = load(columns, (n, x))
                xs = _locate(to_x, row, chosen, width, pads)
                ys = _locate(to_y, row, chosen, height, pads)
                inside = (xs >= 0) & (xs < width) & (ys >= 0) & (ys < height)
                store_unmasked(offsets, (x,), where(inside, ints(ys) * width + ints(xs), -1))
            for c in range(channels):
                for x in range(0, target.shape[3], LANES):
                    places = load_unmasked(offsets, (x,))
                    pixels = take(planes, (b, c), maximum(places, 0))
                    store(target, (b, c, y, x), where(places >= 0, pixels, fill[c]))


@kernel
def _nearest_colors(
    source: ndarray,
    target: ndarray,
    first: int,
    active: ndarray,
    rows: ndarray,
    columns: ndarray,
    inverse: ndarray,
    pads: bool,
    fill: ndarray,
) -> None:
    count, _, height, width = source.shape
    packed = np.empty((height + 3) * (width + 3), np.int32)
    offsets = np.empty(round_up(target.shape[3], LANES), np.int32)
    for b in range(count):
        n = first + b
        if not active[n]:
            copy(source[b], target[b])
            continue
        _pack(source[b], intp(0), packed, intp(fill[0] | fill[1] << 8 | fill[2] << 16))
        to_x, to_y = _lines(inverse[n])
        for y in range(target.shape[2]):
            row = rows[index(n), y]
            for x in range(0, target.shape[3], LANES):
                chosen = load(columns, (n, x))
                xs = ints(floor(_locate(to_x, row, chosen, width, pads)))
                ys = ints(floor(_locate(to_y, row, chosen, height, pads)))
                store_unmasked(offsets, (x,), ys * (width + 3) + xs + (width + 4))
            for x in range(0, target.shape[3], LANES):
                word = take(packed, (), load_unmasked(offsets, (x,)))
                for c in range(3):
                    store(target, (b, c, y, x), word >> 8 * c & 255)


@inline
def _taps(xs: Vector, ys: Vector, height: int, width: int, fades: bool) -> tuple[Vector, tuple[Vector, ...]]:
    """Return the offset of the top left of the four pixels to blend, and the weights for `_mix`.

    The offset is in a flat plane with a border of zeros: one pixel above and left, and two below and right.
    """
    cover = floats(1)
    if fades:  # as in v2, the border fades into the fill by how much of a pixel is inside
        cover = minimum(minimum(xs, width - xs) + 0.5, 1) * minimum(minimum(ys, height - ys) + 0.5, 1)
    xs, ys = xs + 0.5, ys + 0.5
    column, row = minimum(ints(xs), width + 1), minimum(ints(ys), height + 1)
    return row * (width + 3) + column, (xs - column, ys - row, cover)


@inline
def _mix(a: Vector, b: Vector, c: Vector, d: Vector, weights: tuple[Vector, ...], fill: float) -> Vector:
    """Blend the upper pixels `a` and `b` with the lower ones `c` and `d`, and fade into `fill`."""
    across, down, cover = weights
    upper = fma(b - a, across, a)
    lower = fma(d - c, across, c)
    blended = fma(lower - upper, down, upper)
    return fma(blended - fill, cover, fill)


@inline
def _mix_non_finite(
    a: Vector, b: Vector, c: Vector, d: Vector, weights: tuple[Vector, ...], fill: float
) -> Vector:
    """Do as `_mix` does, more slowly, for pixels that may be inf or NaN."""
    across, down, cover = weights
    blended = _lerp(_lerp(a, b, across), _lerp(c, d, across), down)
    return fma(blended - fill, cover, fill)


@inline
def _lerp(a: Vector, b: Vector, weight: Vector) -> Vector:
    """Go from `a` towards `b` by a `weight` below 1. An inf stays inf, and without weight `b` is ignored."""
    blended = fma(b - a, weight, a)
    return where(is_nan(blended), where(weight > 0, a + b, a), blended)


@kernel
def affine_floats(
    source: ndarray,
    target: ndarray,
    first: int,
    active: ndarray,
    rows: ndarray,
    columns: ndarray,
    inverse: ndarray,
    pads: bool,
    fill: ndarray,
    fades: bool,
) -> None:
    """Warp float images with bilinear interpolation."""
    count, channels, height, width = source.shape
    padded = np.zeros((channels, (height + 3) * (width + 3) + LANES), f32)
    for b in range(count):
        n = first + b
        if not active[n]:
            copy(source[b], target[b])
            continue
        probe = floats(0)  # becomes NaN if a pixel is inf or NaN
        for c in range(channels):
            for y in range(height):
                for x in range(0, width, LANES):
                    pixels = load(source, (b, c, y, x))
                    store(padded, (c, (y + 1) * (width + 3) + 1 + x), pixels)
                    probe = fma(pixels, 0, probe)
        all_finite = first_true(is_nan(probe)) == LANES
        to_x, to_y = _lines(inverse[n])
        for y in range(target.shape[2]):
            row = rows[n, y]
            for x in range(0, target.shape[3], LANES):
                chosen = load(columns, (n, x))
                xs = _locate(to_x, row, chosen, width, pads)
                ys = _locate(to_y, row, chosen, height, pads)
                offsets, weights = _taps(xs, ys, height, width, fades)
                for c in range(channels):
                    p, q = take_pairs(padded, (c,), offsets)
                    r, s = take_pairs(padded, (c,), offsets + (width + 3))
                    if all_finite:
                        mixed = _mix(p, q, r, s, weights, fill[index(c)])
                    else:
                        mixed = _mix_non_finite(p, q, r, s, weights, fill[index(c)])
                    store(target, (b, c, y, x), mixed)


@kernel
def affine_bytes(
    source: ndarray,
    target: ndarray,
    first: int,
    active: ndarray,
    rows: ndarray,
    columns: ndarray,
    inverse: ndarray,
    pads: bool,
    fill: ndarray,
    fades: bool,
) -> None:
    """Warp uint8 images with bilinear interpolation.

    Each row takes three short loops, whose rounds a processor overlaps better than those of a long one.
    """
    count, channels, height, width = source.shape
    out_width = target.shape[3]
    packed = np.empty((height + 3) * (width + 3), np.int32)
    offsets = np.empty(round_up(out_width, LANES), np.int32)
    weights = np.empty(3 * len(offsets), f32)
    pairs = np.empty(4 * len(offsets), np.int32)
    for b in range(count):
        n = first + b
        if not active[n]:
            copy(source[b], target[b])
            continue
        to_x, to_y = _lines(inverse[n])
        for group in range(0, channels, 3):
            _pack(source[b], group, packed, intp(0))
            last = channels - 1
            fills = fill[group], fill[min(group + 1, last)], fill[min(group + 2, last)]
            for y in range(target.shape[2]):
                row = rows[index(n), y]
                for x in range(0, out_width, LANES):
                    chosen = load(columns, (n, x))
                    xs = _locate(to_x, row, chosen, width, pads)
                    ys = _locate(to_y, row, chosen, height, pads)
                    corners, shares = _taps(xs, ys, height, width, fades)
                    store_unmasked(offsets, (x,), corners)
                    for k in range(3):
                        store_unmasked(weights, (3 * x + k * LANES,), shares[k])
                for x in range(out_width):
                    copy_run(packed, (offsets[x],), pairs, (4 * x,), 2)
                    copy_run(packed, (offsets[x] + width + 3,), pairs, (4 * x + 2,), 2)
                for x in range(0, out_width, LANES):
                    p, q, r, s = load_interleaved(pairs, (4 * x,), 4)
                    shares = (
                        load_unmasked(weights, (3 * x,)),
                        load_unmasked(weights, (3 * x + LANES,)),
                        load_unmasked(weights, (3 * x + 2 * LANES,)),
                    )
                    for c in range(3):
                        if group + c >= channels:
                            break
                        # A byte stays in its place, since scaling by a power of two changes no rounding.
                        unit = 1 << 8 * c
                        mask = 255 * unit
                        mixed = _mix(p & mask, q & mask, r & mask, s & mask, shares, f32(fills[c] * unit))
                        store(target, (b, group + c, y, x), fma(mixed, 1 / unit, 0.5))
