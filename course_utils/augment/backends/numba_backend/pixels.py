"""Kernels that copy, convert, add noise, erase and blur."""

import numpy as np
from numpy import ndarray

from .color import clamp_unit
from .compiler import f32, holds_integers, index, inline, intp, kernel
from .memory import fence, load, load_unmasked, prefetch, store, store_unmasked, stream, take
from .vectors import LANES, Vector, floats, fma, ints, maximum, minimum, ramp, round_up, where
from .windows import copy_image, strided_kernel

_AHEAD = 1024  # how many floats before their turn the results are fetched into the cache


def copy_planes(source: ndarray, target: ndarray, first: int) -> None:
    """Copy from any memory layout to a contiguous one."""
    if source.strides[3] == source.itemsize:
        np.copyto(target, source)
    else:  # such as interleaved channels, which NumPy copies slowly
        _copy_images(source, target)


@strided_kernel
def _copy_images(source: ndarray, target: ndarray) -> None:
    for b in range(len(source)):
        copy_image(source[b], target[b])


@kernel
def write(
    source: ndarray,
    target: ndarray,
    first: int,
    active: ndarray,
    gains: ndarray,
    offsets: ndarray,
    nontemporal: bool,
) -> None:
    """Convert to float32 and normalise. `nontemporal` is for a result that is too large for the cache."""
    for b in range(len(source)):
        for c in range(source.shape[1]):
            gain, offset = (gains[c], offsets[c]) if active[first + b] else (f32(1), f32(0))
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
            added = mean + sigma * take(quantiles, (), _quantile_index(i, seed))
            if holds_integers(values):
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
                        new = take(quantiles, (), _quantile_index((c * height + y) * width + x, seeds[n]))
                    in_box = ramp() < right - x
                    store(images, (b, c, y, x), where(in_box, new, load(images, (b, c, y, x))))


@kernel
def blur(images: ndarray, first: int, active: ndarray, across: ndarray, down: ndarray) -> None:
    count, channels, height, width = images.shape
    radius_x = across.shape[1] // 2
    radius_y = down.shape[1] // 2
    pitch = round_up(width, 2 * LANES)
    line = np.zeros(pitch + 2 * radius_x, f32)  # one row, with its reflected borders
    blurred = np.empty((height + 2 * radius_y) * pitch, f32)  # the rows, with the reflected ones around them
    half = f32(0.5 if holds_integers(images) else 0)  # so that truncating rounds
    for b in range(count):
        n = index(first + b)
        if not active[n]:
            continue
        for c in range(channels):
            for y in range(height + 2 * radius_y):
                row = height - 1 - abs(height - 1 - abs(y - radius_y))
                for x in range(0, width, LANES):
                    store_unmasked(line, (radius_x + x,), load(images, (b, c, row, x)))
                for x in range(radius_x):
                    line[index(x)] = line[index(2 * radius_x - x)]
                    line[index(radius_x + width + x)] = line[index(radius_x + width - 2 - x)]
                for x in range(0, width, 2 * LANES):
                    left = right = floats(0)
                    for k in range(across.shape[1]):
                        left = fma(load_unmasked(line, (x + k,)), across[n, k], left)
                        right = fma(load_unmasked(line, (x + k + LANES,)), across[n, k], right)
                    store_unmasked(blurred, (y * pitch + x,), left)
                    store_unmasked(blurred, (y * pitch + x + LANES,), right)
            for y in range(height):
                for x in range(0, width, 2 * LANES):
                    left = right = floats(half)
                    for k in range(down.shape[1]):
                        left = fma(load_unmasked(blurred, ((y + k) * pitch + x,)), down[n, k], left)
                        right = fma(load_unmasked(blurred, ((y + k) * pitch + x + LANES,)), down[n, k], right)
                    store(images, (b, c, y, x), left)
                    if x + LANES < width:
                        store(images, (b, c, y, x + LANES), right)
