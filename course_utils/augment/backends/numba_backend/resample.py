"""Resizing a box of each image.

Blending whole rows suits vector instructions and blending neighbours in a row does not. So the pass
along x runs on the transposed picture.
"""

import math

import numpy as np
from numpy import ndarray

from .compiler import f32, helper, holds_integers, index, kernel
from .memory import copy, load_unmasked, store, transpose_block
from .vectors import LANES, floats, fma, is_nan, lerp_bytes, round_up, where

_NEGLIGIBLE = 1e-11  # a smaller weight is a zero with a rounding error


@kernel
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
    count, channels, _, out_width = target.shape
    is_integer = np.bool_(holds_integers(source))
    for b in range(count):
        n = first + b
        if not active[n]:
            copy(source[b], target[b])
            continue
        top, left, height, width = boxes[n, 0], boxes[n, 1], boxes[n, 2], boxes[n, 3]
        # The channels lie side by side in `transposed` and `narrowed`, so that one pass blends them all.
        stacked = round_up(channels * height)
        transposed = np.empty((width, stacked), source.dtype)
        narrowed = np.empty((out_width, stacked), source.dtype)
        upright = np.empty((height, round_up(out_width)), source.dtype)
        zero = top - top  # A literal 0 has a type of its own, for which _transpose would be compiled again.
        for c in range(channels):
            _transpose(source[b, c], top, left, height, width, transposed, c * height)
        taps_x = _taps(width, full_width, cubic, antialias, is_integer)
        _blend_rows(transposed, narrowed, columns[n], taps_x)
        taps_y = _taps(height, full_height, cubic, antialias, is_integer)
        for c in range(channels):
            _transpose(narrowed, zero, c * height, out_width, height, upright, zero)
            _blend_rows(upright, target[b, c], rows[n], taps_y)


@helper
def _taps(length: int, size: int, cubic: bool, antialias: bool, is_integer: bool) -> tuple[ndarray, ndarray]:
    """Return the filter that resizes an axis from `length` to `size`.

    For each output pixel, `spans` holds the first input pixel that it blends, their number, and whether
    one of them has a negligible weight. `weights` holds their weights.
    """
    scale = length / size
    stretch = max(scale, 1.0) if antialias else 1.0
    shrink = 1 / stretch
    support = (2 if cubic else 1) * stretch
    spans = np.zeros((size, 3), np.int64)
    weights = np.zeros((size, int(2 * support) + 3))
    a = -0.5 if antialias else -0.75  # the parameter of the cubic filter, as in torch
    largest = 0.0
    for o in range(size):
        centre = (o + 0.5) * scale - 0.5
        low = math.floor(centre - support) + 1
        high = math.ceil(centre + support)
        if length == size:  # the filter is zero at every other pixel
            low, high = o, o + 1
        start = min(max(low, 0), length - 1)
        total = 0.0
        for i in range(low, high):
            if antialias and (i < 0 or i >= length):
                continue  # Without antialiasing, such a pixel counts as the one at the edge.
            d = abs(i - centre) * shrink
            weight = 1 - d
            if cubic:
                weight = ((a + 2) * d - (a + 3)) * d * d + 1 if d < 1 else a * (d - 1) * (d - 2) * (d - 2)
            weights[o, index(min(max(i, 0), length - 1) - start)] += weight
            total += weight
        spans[o, 0] = start
        spans[o, 1] = max(min(high, length) - start, 1)
        for k in range(spans[o, 1]):
            weights[o, k] /= total
            largest = max(largest, weights[o, k])
            spans[o, 2] |= abs(weights[o, k]) < _NEGLIGIBLE
    if is_integer:  # torch weighs bytes with 16-bit integers. The same weights give the same pixels.
        flat = weights.reshape(-1)
        unit = 1.0
        while unit < 2**22 and 0.5 + largest * 2 * unit < 2**15:
            unit *= 2
        for k in range(len(flat)):
            flat[k] = np.trunc(flat[k] * unit + math.copysign(0.5, flat[k])) * (1 / unit)
    return spans, weights


@helper
def _blend_rows(source: ndarray, target: ndarray, chosen: ndarray, taps: tuple[ndarray, ndarray]) -> None:
    """Compute the `chosen` output rows of a resize. The rows of `source` must be padded to whole vectors."""
    spans, weights = taps
    width = target.shape[1]
    half = floats(0.5 if holds_integers(source) else 0)  # so that truncating rounds
    for y in range(len(target)):
        o = index(chosen[y])
        start, count = spans[o, 0], spans[o, 1]
        second = start + 1 if count > 1 else start
        w0, w1 = f32(weights[o, 0]), f32(weights[o, 1])
        if count <= 2 and holds_integers(source) and w0 + w1 == 1 and 0 <= w1 < 1:
            weight = int(w1 * 2**15)
            for x in range(0, width, LANES):
                upper = load_unmasked(source, (start, x))
                lower = load_unmasked(source, (second, x))
                store(target, (y, x), lerp_bytes(upper, lower, weight))
            continue
        if not holds_integers(source) and count == 1:
            for x in range(0, width, LANES):
                store(target, (y, x), fma(load_unmasked(source, (start, x)), w0, half))
            continue
        if not holds_integers(source) and spans[o, 2]:  # an inf or a NaN with no weight must stay out
            for x in range(0, width, LANES):
                total = half
                for k in range(count):
                    pixels = floats(load_unmasked(source, (start + k, x)))
                    if abs(weights[o, index(k)]) < _NEGLIGIBLE:
                        pixels = where(is_nan(0 * pixels), 0, pixels)
                    total = fma(pixels, weights[o, index(k)], total)
                store(target, (y, x), total)
            continue
        if count <= 2:
            for x in range(0, width, LANES):
                total = fma(load_unmasked(source, (start, x)), w0, half)
                total = fma(load_unmasked(source, (second, x)), w1, total)
                store(target, (y, x), total)
            continue
        w2 = f32(weights[o, 2])
        for x in range(0, width, LANES):
            total = fma(load_unmasked(source, (start, x)), w0, half)
            total = fma(load_unmasked(source, (second, x)), w1, total)
            total = fma(load_unmasked(source, (start + 2, x)), w2, total)
            for k in range(3, count):
                total = fma(load_unmasked(source, (start + k, x)), weights[o, index(k)], total)
            store(target, (y, x), total)


@helper
def _transpose(
    source: ndarray, top: int, left: int, height: int, width: int, target: ndarray, offset: int
) -> None:
    """Transpose a box: `target[x, offset + y] = source[top + y, left + x]`."""
    if height < LANES or width < LANES:
        for y in range(height):
            for x in range(width):
                target[x, index(offset + y)] = source[index(top + y), index(left + x)]
        return
    for down in range(0, height, LANES):
        y = min(down, height - LANES)  # the last block overlaps the one before
        for across in range(0, width, LANES):
            x = min(across, width - LANES)
            transpose_block(source, (top + y, left + x), target, (x, offset + y))
