"""Colour operations, in place. Each kernel acts on the samples whose operation is one of its own.

The arithmetic follows v2 rounding for rounding, because a grey level lost early can be magnified later.
"""

import numpy as np
from numpy import ndarray

from ...steps import (
    AUTOCONTRAST,
    BRIGHTNESS,
    CONTRAST,
    EQUALIZE,
    GRAYSCALE,
    HUE,
    POSTERIZE,
    SATURATION,
    SHARPNESS,
    SOLARIZE,
)
from .compiler import f32, helper, holds_integers, inline, kernel
from .memory import copy, load, load_unmasked, store
from .vectors import LANES, Vector, floats, floor, fma, lane, larger, ramp, smaller, where

_RUN = 64 * LANES  # few enough to add up in float32 without losing a grey level


@inline
def bounded(value: Vector, is_integer: bool) -> Vector:
    """Floats from 0 to 1, with NaN kept as in torch. Bytes saturate when they are stored."""
    return value if is_integer else smaller(1, larger(0, value))


@inline
def _grey(red: Vector, green: Vector, blue: Vector, is_integer: bool) -> Vector:
    grey = fma(blue, 0.114, fma(green, 0.587, red * 0.2989))
    return floor(grey) if is_integer else grey


@kernel
def blend(images: ndarray, first: int, operations: ndarray, factors: ndarray) -> None:
    (count, channels, height, width), is_integer = images.shape, holds_integers(images)
    for b in range(count):
        operation, keep, rest = operations[first + b], f32(factors[first + b]), f32(1 - factors[first + b])
        planes = images[b].reshape(channels, height * width)
        if operation in (BRIGHTNESS, CONTRAST):
            mean = _mean_grey(planes) if operation == CONTRAST else f32(0)
            for c in range(channels):
                for i in range(0, height * width, LANES):
                    store(planes, (c, i), bounded(fma(mean, rest, load(planes, (c, i)) * keep), is_integer))
        elif channels == 3 and operation in (SATURATION, GRAYSCALE):
            for i in range(0, height * width, LANES):
                red, green, blue = (
                    floats(load(planes, (0, i))),
                    floats(load(planes, (1, i))),
                    floats(load(planes, (2, i))),
                )
                grey = _grey(red, green, blue, is_integer)
                if operation == GRAYSCALE:
                    red = green = blue = grey
                else:
                    red = bounded(fma(grey, rest, red * keep), is_integer)
                    green = bounded(fma(grey, rest, green * keep), is_integer)
                    blue = bounded(fma(grey, rest, blue * keep), is_integer)
                store(planes, (0, i), red)
                store(planes, (1, i), green)
                store(planes, (2, i), blue)


@helper
def _mean_grey(planes: ndarray) -> float:
    area, total = planes.shape[1], 0.0
    for start in range(0, area, _RUN):
        sums = floats(0)
        for i in range(start, min(start + _RUN, area), LANES):
            grey = floats(load(planes, (0, i)))
            if len(planes) == 3:
                grey = _grey(grey, load(planes, (1, i)), load(planes, (2, i)), holds_integers(planes))
            sums = sums + grey
        for k in range(LANES):
            total += lane(sums, k)
    return f32(total / area)


@kernel
def turn_hue(images: ndarray, first: int, operations: ndarray, factors: ndarray) -> None:
    inward, outward = (1 / 255, 255.999) if holds_integers(images) else (1.0, 1.0)
    for b in range(len(images)):
        if operations[first + b] != HUE or images.shape[1] != 3:
            continue
        turn, planes = f32(6) * f32(factors[first + b]), images[b].reshape(3, -1)
        for i in range(0, planes.shape[1], LANES):
            red, green, blue = (
                load(planes, (0, i)) * inward,
                load(planes, (1, i)) * inward,
                load(planes, (2, i)) * inward,
            )
            top = larger(larger(red, green), blue)
            chroma = top - smaller(smaller(red, green), blue)
            hue = where(green == top, blue - red + 2 * chroma, red - green + 4 * chroma)
            hue = where(red == top, green - blue, hue) / where(chroma > 0, chroma, 1) + turn
            for c in range(3):
                sector = hue + (5 - 2 * c)
                sector = sector - 6 * floor(sector * (1 / 6))
                store(planes, (c, i), (top - chroma * bounded(smaller(sector, 4 - sector), False)) * outward)


@kernel
def remap(images: ndarray, first: int, operations: ndarray, factors: ndarray) -> None:
    """The operations that send each value of a channel to another."""
    is_integer = holds_integers(images)
    top = f32(255 if is_integer else 1)
    for b in range(len(images)):
        operation, factor = operations[first + b], factors[first + b]
        for c in range(images.shape[1] if POSTERIZE <= operation <= EQUALIZE else 0):
            values = images[b, c].reshape(-1)
            if operation == POSTERIZE:
                levels = 1 << (int(factor) & 15)
                step = (256 if is_integer else 1) / levels
                for i in range(0, len(values), LANES):
                    level = floor(load(values, (i,)) * (1 / step))
                    store(values, (i,), smaller(levels - 1, larger(0, level)) * step)
            elif operation == SOLARIZE:
                for i in range(0, len(values), LANES):
                    value = floats(load(values, (i,)))
                    store(values, (i,), where(value >= top * factor, top - value, value))
            elif operation == AUTOCONTRAST:
                low, high = _extremes(values)
                base, span = (low, (high - low) * (f32(1) / top)) if high > low else (f32(0), f32(1))
                for i in range(0, len(values), LANES):
                    store(values, (i,), bounded((load(values, (i,)) - base) / span, is_integer))
            else:
                _equalize(values)


@helper
def _extremes(values: ndarray) -> tuple[float, float]:
    lows = highs = floats(values[0])
    for i in range(0, len(values), LANES):
        value = where(ramp() < min(len(values) - i, LANES), load(values, (i,)), values[0])
        lows, highs = smaller(lows, value), larger(highs, value)
    low = high = f32(values[0])
    for k in range(LANES):
        low, high = min(low, lane(lows, k)), max(high, lane(highs, k))
    return low, high


@helper
def _equalize(values: ndarray) -> None:
    levels = np.empty(len(values), np.uint8)
    for i in range(0, len(values), LANES):
        value = floats(load(values, (i,)))
        store(levels, (i,), value if holds_integers(values) else smaller(larger(value, 0), 1) * 255.999)
    # Neighbours often fall in one bin, and would wait for each other's count. Four histograms do not.
    counts, quarter = np.zeros((4, 256), np.int64), len(values) // 4
    for i in range(quarter):
        for k in range(4):
            counts[k, levels[np.uintp(k * quarter + i)]] += 1
    for i in range(4 * quarter, len(values)):
        counts[0, levels[i]] += 1
    last = 0
    for level in range(256):
        counts[0, level] += counts[1, level] + counts[2, level] + counts[3, level]
        last = counts[0, level] or last
    step = (len(values) - last) // 255
    table, below = np.empty(256, values.dtype), step // 2
    for level in range(256):
        new = f32(min(int(below / step), 255) if step else level)
        table[level] = new if holds_integers(values) else new * f32(1 / 255)
        below += counts[0, level]
    for i in range(len(values)):
        values[i] = table[levels[i]]


@kernel
def sharpen(images: ndarray, first: int, operations: ndarray, factors: ndarray) -> None:
    (count, channels, height, width), is_integer = images.shape, holds_integers(images)
    before, sums = np.empty((height, width), images.dtype), np.zeros(width + 2 * LANES, f32)
    for b in range(count):
        rest = f32(1 - factors[first + b])
        for c in range(channels if operations[first + b] == SHARPNESS else 0):
            plane = images[b, c]
            copy(plane, before)
            for y in range(1, height - 1):
                for x in range(0, width, LANES):
                    column = load(before, (y - 1, x)) + load(before, (y, x)) + load(before, (y + 1, x))
                    store(sums, (x + 1,), column)
                for x in range(0, width, LANES):
                    value = floats(load(before, (y, x)))
                    smooth = (
                        load_unmasked(sums, (x,))
                        + load_unmasked(sums, (x + 1,))
                        + load_unmasked(sums, (x + 2,))
                        + 4 * value
                    ) * (1 / 13)
                    smooth = floor(smooth + 0.5) if is_integer else smooth
                    store(plane, (y, x), bounded(fma(smooth - value, rest, value), is_integer))
                plane[y, 0], plane[y, width - 1] = before[y, 0], before[y, width - 1]
