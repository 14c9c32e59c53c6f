"""Reading, writing, noise, blur and erasing."""

import numpy as np
from numpy import ndarray

from .color import bounded
from .compiler import f32, holds_integers, index, inline, kernel
from .memory import fence, load, store, stream, take
from .vectors import LANES, Vector, floats, fma, ints, larger, ramp, smaller, where


def copy_planes(source: ndarray, target: ndarray, first: int) -> None:
    """From any layout to a contiguous one."""
    pixels = source.transpose(0, 2, 3, 1)
    if source.shape[1] == 3 and pixels.flags.c_contiguous:  # as decoders give it; NumPy is slow at this
        _split_channels(pixels.reshape(len(source), -1), target.reshape(len(source), 3, -1))
    else:
        np.copyto(target, source)


@kernel
def _split_channels(source: ndarray, target: ndarray) -> None:
    for b in range(len(source)):
        for i in range(target.shape[2]):
            red, green, blue = source[b, 3 * i], source[b, 3 * i + 1], source[b, 3 * i + 2]
            target[b, 0, i], target[b, 1, i], target[b, 2, i] = red, green, blue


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
    """Convert to float32 and normalise. A `nontemporal` result will not be read while it is in the cache."""
    for b in range(len(source)):
        for c in range(source.shape[1]):
            gain, offset = (gains[c], offsets[c]) if active[first + b] else (f32(1), f32(0))
            values, results = source[b, c].reshape(-1), target[b, c].reshape(-1)
            start = end = np.int64(0)
            if nontemporal and len(values) >= 2 * LANES:
                store(results, (0,), fma(load(values, (0,)), gain, offset))
                start = -np.int64(results.ctypes.data >> np.uintp(2)) % LANES
                end = len(values) - (len(values) - start) % LANES
            for i in range(start, end, LANES):
                stream(results, (i,), fma(load(values, (i,)), gain, offset))
            for i in range(end, len(values), LANES):
                store(results, (i,), fma(load(values, (i,)), gain, offset))
    fence()


@inline
def _scramble(x: Vector) -> Vector:
    """The torch backend's hash."""
    x = (x ^ (x >> 16)) * 0x21F0AAAD
    x = (x ^ (x >> 15)) * 0x735A2D97
    return x ^ (x >> 15)


@inline
def _quantile(position: int, seed: int) -> Vector:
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
        values, seed = images[b].reshape(-1), seeds[first + b]
        for i in range(0, len(values) if active[first + b] else 0, LANES):
            value, added = load(values, (i,)), mean + sigma * take(quantiles, (), _quantile(i, seed))
            if holds_integers(values):
                level = ints(value) + ints(smaller(larger(255 * added, -(2**30)), 2**30))
                store(values, (i,), level if clip else level & 255)
            else:
                store(values, (i,), bounded(value + added, not clip))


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
        right = boxes[n, 1] + boxes[n, 3]
        for c in range(channels if active[n] else 0):
            for y in range(boxes[n, 0], boxes[n, 0] + boxes[n, 2]):
                for x in range(boxes[n, 1], right, LANES):
                    new = floats(value[c])
                    if random:
                        new = take(quantiles, (), _quantile((c * height + y) * width + x, seeds[n]))
                    store(images, (b, c, y, x), where(ramp() < right - x, new, load(images, (b, c, y, x))))


@kernel
def blur(images: ndarray, first: int, active: ndarray, across: ndarray, down: ndarray) -> None:
    count, channels, height, width = images.shape
    wide, high = across.shape[1] // 2, down.shape[1] // 2
    line = np.zeros(width + 2 * wide + LANES, f32)
    blurred = np.empty((height, width + -width % LANES), f32)
    for b in range(count):
        n = first + b
        for c in range(channels if active[n] else 0):
            for y in range(height):
                for x in range(0, width, LANES):
                    store(line, (wide + x,), load(images, (b, c, y, x)))
                for x in range(wide):
                    line[x], line[wide + width + x] = line[2 * wide - x], line[wide + width - 2 - x]
                for x in range(0, width, LANES):
                    total = floats(0)
                    for k in range(2 * wide + 1):
                        total = fma(load(line, (x + k,)), across[index(n), k], total)
                    store(blurred, (y, x), total)
            for y in range(height):
                for x in range(0, width, LANES):
                    total = floats(0.5 if holds_integers(images) else 0)
                    for k in range(2 * high + 1):
                        row = height - 1 - abs(height - 1 - abs(y + k - high))
                        total = fma(load(blurred, (row, x)), down[index(n), k], total)
                    store(images, (b, c, y, x), total)
