"""Resizing a box of each image.

Blending whole rows suits vector instructions and blending neighbours in a row does not. So the pass
along x runs on the transposed picture.
"""

import math

import numpy as np
from numpy import ndarray

from .compiler import f32, helper, holds_integers, index, kernel
from .memory import copy, load_unmasked, store, transpose_block
from .vectors import LANES, between_bytes, floats, fma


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
    """Computes the chosen `rows` and `columns` of each box, resized to the full height and width."""
    count, channels, _, out_width = target.shape
    is_integer = np.bool_(holds_integers(source))
    for b in range(count):
        n = first + b
        if not active[n]:
            copy(source[b], target[b])
            continue
        top, left, height, width = boxes[n, 0], boxes[n, 1], boxes[n, 2], boxes[n, 3]
        stacked = channels * height + -channels * height % LANES
        turned, narrowed = (
            np.empty((width, stacked), source.dtype),
            np.empty((out_width, stacked), source.dtype),
        )
        upright = np.empty((height, out_width + -out_width % LANES), source.dtype)
        zero = top - top  # not a literal, which would compile _transpose once more
        for c in range(channels):
            _transpose(source[b, c], top, left, height, width, turned, c * height)
        _blend_rows(turned, narrowed, columns[n], _taps(width, full_width, cubic, antialias, is_integer))
        taps = _taps(height, full_height, cubic, antialias, is_integer)
        for c in range(channels):
            _transpose(narrowed, zero, c * height, out_width, height, upright, zero)
            _blend_rows(upright, target[b, c], rows[n], taps)


@helper
def _taps(length: int, size: int, cubic: bool, antialias: bool, is_integer: bool) -> tuple[ndarray, ndarray]:
    """For each output pixel, the first and the number of input pixels that it blends, and their weights."""
    scale = length / size
    stretch = max(scale, 1.0) if antialias else 1.0
    reach, shrink = (2 if cubic else 1) * stretch, 1 / stretch
    spans, weights = np.empty((size, 2), np.int64), np.zeros((size, int(2 * reach) + 3))
    a, largest = -0.5 if antialias else -0.75, 0.0
    for o in range(size):
        centre = (o + 0.5) * scale - 0.5
        low, high = math.floor(centre - reach) + 1, math.ceil(centre + reach)
        start, total = min(max(low, 0), length - 1), 0.0
        for i in range(low, high):
            if antialias and not 0 <= i < length:
                continue  # and without antialiasing, the edge repeats
            d = abs(i - centre) * shrink
            weight = 1 - d
            if cubic:
                weight = ((a + 2) * d - (a + 3)) * d * d + 1 if d < 1 else a * (d - 1) * (d - 2) * (d - 2)
            weights[o, index(min(max(i, 0), length - 1) - start)] += weight
            total += weight
        spans[o, 0], spans[o, 1] = start, max(min(high, length) - start, 1)
        for k in range(spans[o, 1]):
            weights[o, k] /= total
            largest = max(largest, weights[o, k])
    if is_integer:  # torch weighs bytes with 16-bit integers. The same weights give the same pixels.
        unit, flat = 1.0, weights.reshape(-1)
        while unit < 2**22 and 0.5 + largest * 2 * unit < 2**15:
            unit *= 2
        for k in range(len(flat)):
            flat[k] = np.trunc(flat[k] * unit + math.copysign(0.5, flat[k])) * (1 / unit)
    return spans, weights


@helper
def _blend_rows(source: ndarray, target: ndarray, chosen: ndarray, taps: tuple[ndarray, ndarray]) -> None:
    """The rows of `source` must be padded to whole vectors."""
    (spans, weights), width = taps, target.shape[1]
    half = floats(0.5 if holds_integers(source) else 0)
    for y in range(len(target)):
        o = index(chosen[y])
        start, count = spans[o, 0], spans[o, 1]
        second, w0, w1 = start + (count > 1), f32(weights[o, 0]), f32(weights[o, 1])
        if count <= 2 and holds_integers(source) and w0 + w1 == 1 and 0 <= w1 < 1:
            weight = int(w1 * 2**15)
            for x in range(0, width, LANES):
                store(
                    target,
                    (y, x),
                    between_bytes(
                        load_unmasked(source, (start, x)), load_unmasked(source, (second, x)), weight
                    ),
                )
            continue
        if count <= 2:
            for x in range(0, width, LANES):
                store(
                    target,
                    (y, x),
                    fma(
                        load_unmasked(source, (second, x)),
                        w1,
                        fma(load_unmasked(source, (start, x)), w0, half),
                    ),
                )
            continue
        w2 = f32(weights[o, 2])
        for x in range(0, width, LANES):
            total = fma(
                load_unmasked(source, (second, x)), w1, fma(load_unmasked(source, (start, x)), w0, half)
            )
            total = fma(load_unmasked(source, (start + 2, x)), w2, total)
            for k in range(3, count):
                total = fma(load_unmasked(source, (start + k, x)), weights[o, index(k)], total)
            store(target, (y, x), total)


@helper
def _transpose(
    source: ndarray, top: int, left: int, height: int, width: int, target: ndarray, offset: int
) -> None:
    """target[x, offset + y] = source[top + y, left + x]"""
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
