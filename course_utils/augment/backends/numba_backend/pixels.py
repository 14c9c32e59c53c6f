"""Kernels that convert, add noise, erase and blur."""

import numpy as np
from numpy import ndarray

from .color import clamp_unit
from .compiler import f32, helper, holds_bytes, index, inline, intp, kernel
from .memory import fence, load, load_unmasked, prefetch, store, store_unmasked, stream, take
from .vectors import LANES, Vector, floats, fma, ints, maximum, minimum, ramp, round_up, where

_AHEAD = 1024  # how many floats before their turn the results are fetched into the cache
_BLOCK = 4 * LANES  # enough sums that none has to wait for its last addition


@kernel
def write(source: ndarray, target: ndarray, first: int, scaling: ndarray, nontemporal: bool) -> None:
    """Convert to float32 and normalise. `nontemporal` is for a result that is too large for the cache."""
    for b in range(len(source)):
        for c in range(source.shape[1]):
            gain, offset = scaling[0, c], scaling[1, c]
            values, results = source[b, c].reshape(-1), target[b, c].reshape(-1)
            start = half = intp(0)
            if nontemporal and len(values) >= 2 * LANES:
                # Only aligned vectors can be streamed. `start` is the first aligned float.
                store(results, (0,), fma(load(values, (0,)), gain, offset))
                start = -intp(results.ctypes.data >> np.uintp(2)) % LANES
                half = (len(values) - start) // (2 * LANES) * LANES
            # Streaming and storing meet different limits, so half of each at once is quicker than either.
            for i in range(start, start + half, LANES):
                streamed = fma(load_unmasked(values, (i,)), gain, offset)
                stored = fma(load_unmasked(values, (half + i,)), gain, offset)
                prefetch(results, half + i + _AHEAD)
                stream(results, (i,), streamed)
                store(results, (half + i,), stored)
            for i in range(start + 2 * half, len(values), LANES):
                prefetch(results, i + _AHEAD)
                store(results, (i,), fma(load(values, (i,)), gain, offset))
    fence()


@inline
def _scramble(x: Vector) -> Vector:
    """Hash 32 bits, exactly as the torch backend does."""
    x = (x ^ (x >> 16)) * 0x21F0AAAD
    x = (x ^ (x >> 15)) * 0x735A2D97
    return x ^ (x >> 15)


@inline
def _quantile_index(position: int, seed: int) -> Vector:
    """Return indices into `quantiles` for the 16 values from `position` on."""
    return _scramble(_scramble(ramp() + position) ^ seed) >> 16


@kernel
def add_noise(
    images: ndarray,
    first: int,
    active: ndarray,
    seeds: ndarray,
    quantiles: ndarray,
    mean: float,
    sigma: float,
    clip: bool,
) -> None:
    for b in range(len(images)):
        if not active[first + b]:
            continue
        values = images[b].reshape(-1)
        seed = seeds[first + b]
        for i in range(0, len(values), LANES):
            value = load(values, (i,))
            added = mean + sigma * take(quantiles, (0,), _quantile_index(i, seed))
            if holds_bytes(values):
                level = ints(value) + ints(minimum(maximum(255 * added, -(2**30)), 2**30))
                store(values, (i,), level if clip else level & 255)  # saturates, or wraps round
            else:
                store(values, (i,), clamp_unit(value + added, not clip))


@kernel
def erase(
    images: ndarray,
    first: int,
    active: ndarray,
    seeds: ndarray,
    quantiles: ndarray,
    boxes: ndarray,
    value: ndarray,
    random: bool,
) -> None:
    count, channels, height, width = images.shape
    for b in range(count):
        n = first + b
        if not active[n]:
            continue
        top, left = boxes[n, 0], boxes[n, 1]
        bottom, right = top + boxes[n, 2], left + boxes[n, 3]
        for c in range(channels):
            for y in range(top, bottom):
                for x in range(left, right, LANES):
                    new = floats(value[c])
                    if random:
                        new = take(quantiles, (0,), _quantile_index((c * height + y) * width + x, seeds[n]))
                    in_box = ramp() < right - x
                    store(images, (b, c, y, x), where(in_box, new, load(images, (b, c, y, x))))


@kernel
def blur(images: ndarray, first: int, active: ndarray, across: ndarray, down: ndarray) -> None:
    count, channels, height, width = images.shape
    radius_x = across.shape[1] // 2
    radius_y = down.shape[1] // 2
    pitch = round_up(width + 2 * radius_x, LANES // 2)
    area = (height + 2 * radius_y) * pitch
    padded = np.zeros(area + 2 * radius_x + _BLOCK, f32)  # a flat plane with its reflected borders
    half = f32(0.5 if holds_bytes(images) else 0)  # so that truncating rounds
    for b in range(count):
        if not active[first + b]:
            continue
        for c in range(channels):
            for y in range(height + 2 * radius_y):
                row = height - 1 - abs(height - 1 - abs(y - radius_y))
                start = y * pitch + radius_x
                for x in range(0, width, LANES):
                    store_unmasked(padded, (start + x,), load(images, (b, c, row, x)))
                for x in range(1, radius_x + 1):
                    padded[index(start - x)] = padded[index(start + x)]
                    padded[index(start + width - 1 + x)] = padded[index(start + width - 1 - x)]
            _convolve(padded, area, across[first + b], intp(1), f32(0))
            _convolve(padded, height * pitch, down[first + b], pitch, half)
            for y in range(height):
                for x in range(0, width, LANES):
                    store(images, (b, c, y, x), load_unmasked(padded, (y * pitch + x,)))


@helper
def _convolve(values: ndarray, count: int, weights: ndarray, step: int, offset: float) -> None:
    """Replace each of `count` values by `offset` plus a weighted sum of it and later ones, `step` apart."""
    for i in range(0, count, _BLOCK):
        a = b = c = d = floats(offset)
        for k in range(len(weights)):
            a = fma(load_unmasked(values, (i + k * step,)), weights[k], a)
            b = fma(load_unmasked(values, (i + k * step + LANES,)), weights[k], b)
            c = fma(load_unmasked(values, (i + k * step + 2 * LANES,)), weights[k], c)
            d = fma(load_unmasked(values, (i + k * step + 3 * LANES,)), weights[k], d)
        for k in range(4):
            store_unmasked(values, (i + k * LANES,), (a, b, c, d)[k])
