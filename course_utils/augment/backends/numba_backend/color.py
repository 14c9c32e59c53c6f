"""Colour operations, in place. Each kernel acts on the samples whose operation is one of its own.

The arithmetic rounds wherever v2's does, because a grey level lost early can be magnified later.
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
from .vectors import LANES, Vector, floats, floor, fma, lane, maximum, minimum, ramp, where

_SUM_BLOCK = 64 * LANES  # few enough values to add up in float32 without losing a grey level


@inline
def clamp_unit(value: Vector, skip: bool) -> Vector:
    """Clamp floats to the range 0 to 1, keeping NaN as torch does. Bytes `skip` it: storing saturates."""
    return value if skip else minimum(1, maximum(0, value))


@inline
def _grey(red: Vector, green: Vector, blue: Vector, is_integer: bool) -> Vector:
    grey = fma(blue, 0.114, fma(green, 0.587, red * 0.2989))
    return floor(grey) if is_integer else grey


@kernel
def blend(images: ndarray, first: int, operations: ndarray, factors: ndarray) -> None:
    """Blend each image with black (brightness), its mean (contrast) or its grey version (saturation)."""
    count, channels, height, width = images.shape
    is_integer = holds_integers(images)
    for b in range(count):
        operation = operations[first + b]
        keep = f32(factors[first + b])
        rest = f32(1 - factors[first + b])
        planes = images[b].reshape(channels, height * width)
        if operation in (BRIGHTNESS, CONTRAST):
            mean = _mean_grey(planes) if operation == CONTRAST else f32(0)
            for c in range(channels):
                for i in range(0, height * width, LANES):
                    store(
                        planes, (c, i), clamp_unit(fma(mean, rest, load(planes, (c, i)) * keep), is_integer)
                    )
        elif channels == 3 and operation in (SATURATION, GRAYSCALE):
            for i in range(0, height * width, LANES):
                red = floats(load(planes, (0, i)))
                green = floats(load(planes, (1, i)))
                blue = floats(load(planes, (2, i)))
                grey = _grey(red, green, blue, is_integer)
                if operation == GRAYSCALE:
                    red = green = blue = grey
                else:
                    red = clamp_unit(fma(grey, rest, red * keep), is_integer)
                    green = clamp_unit(fma(grey, rest, green * keep), is_integer)
                    blue = clamp_unit(fma(grey, rest, blue * keep), is_integer)
                store(planes, (0, i), red)
                store(planes, (1, i), green)
                store(planes, (2, i), blue)


@helper
def _mean_grey(planes: ndarray) -> float:
    area = planes.shape[1]
    total = 0.0
    for start in range(0, area, _SUM_BLOCK):
        sums = floats(0)
        for i in range(start, min(start + _SUM_BLOCK, area), LANES):
            grey = floats(load(planes, (0, i)))
            if len(planes) == 3:
                grey = _grey(grey, load(planes, (1, i)), load(planes, (2, i)), holds_integers(planes))
            sums = sums + grey
        for k in range(LANES):
            total += lane(sums, k)
    return f32(total / area)


@kernel
def shift_hue(images: ndarray, first: int, operations: ndarray, factors: ndarray) -> None:
    """Shift the hue, which is measured here in sixths of the colour circle."""
    to_unit = 1 / 255 if holds_integers(images) else 1.0
    from_unit = 255.999 if holds_integers(images) else 1.0
    for b in range(len(images)):
        if operations[first + b] != HUE or images.shape[1] != 3:
            continue
        shift = f32(6) * f32(factors[first + b])
        planes = images[b].reshape(3, -1)
        for i in range(0, planes.shape[1], LANES):
            red = load(planes, (0, i)) * to_unit
            green = load(planes, (1, i)) * to_unit
            blue = load(planes, (2, i)) * to_unit
            top = maximum(maximum(red, green), blue)
            chroma = top - minimum(minimum(red, green), blue)
            hue = where(green == top, blue - red + 2 * chroma, red - green + 4 * chroma)
            hue = where(red == top, green - blue, hue)
            hue = hue / where(chroma > 0, chroma, 1) + shift
            # Back from HSV, with one branch-free formula for all six sectors of the circle.
            for c in range(3):
                sector = hue + (5 - 2 * c)
                sector = sector - 6 * floor(sector * (1 / 6))
                share = clamp_unit(minimum(sector, 4 - sector), False)
                store(planes, (c, i), (top - chroma * share) * from_unit)


@kernel
def remap(images: ndarray, first: int, operations: ndarray, factors: ndarray) -> None:
    """Posterize, solarize, autocontrast or equalize. Each maps the values of a channel to new values."""
    is_integer = holds_integers(images)
    top = f32(255 if is_integer else 1)
    for b in range(len(images)):
        operation = operations[first + b]
        if operation not in (POSTERIZE, SOLARIZE, AUTOCONTRAST, EQUALIZE):
            continue
        factor = factors[first + b]
        for c in range(images.shape[1]):
            values = images[b, c].reshape(-1)
            if operation == POSTERIZE:
                levels = 1 << (int(factor) & 15)
                step = (256 if is_integer else 1) / levels
                for i in range(0, len(values), LANES):
                    level = floor(load(values, (i,)) * (1 / step))
                    store(values, (i,), minimum(levels - 1, maximum(0, level)) * step)
            elif operation == SOLARIZE:
                for i in range(0, len(values), LANES):
                    value = floats(load(values, (i,)))
                    store(values, (i,), where(value >= top * factor, top - value, value))
            elif operation == AUTOCONTRAST:
                low, high = _extremes(values)
                base = low if high > low else f32(0)
                span = (high - low) * (f32(1) / top) if high > low else f32(1)
                for i in range(0, len(values), LANES):
                    store(values, (i,), clamp_unit((load(values, (i,)) - base) / span, is_integer))
            else:
                _equalize(values)


@helper
def _extremes(values: ndarray) -> tuple[float, float]:
    lows = highs = floats(values[0])
    for i in range(0, len(values), LANES):
        in_range = ramp() < min(len(values) - i, LANES)
        value = where(in_range, load(values, (i,)), values[0])
        lows = minimum(lows, value)
        highs = maximum(highs, value)
    low = high = f32(values[0])
    for k in range(LANES):
        low = min(low, lane(lows, k))
        high = max(high, lane(highs, k))
    return low, high


@helper
def _equalize(values: ndarray) -> None:
    levels = np.empty(len(values), np.uint8)
    for i in range(0, len(values), LANES):
        value = floats(load(values, (i,)))
        store(levels, (i,), value if holds_integers(values) else minimum(maximum(value, 0), 1) * 255.999)
    # Neighbours often fall in one bin, where each increment would wait for the one before. So each quarter
    # of the values has its own histogram, and the four are filled in turn.
    counts = np.zeros((4, 256), np.int64)
    quarter = len(values) // 4
    for i in range(quarter):
        for k in range(4):
            counts[k, levels[np.uintp(k * quarter + i)]] += 1
    for i in range(4 * quarter, len(values)):
        counts[0, levels[i]] += 1
    last = 0  # the count of the highest level that occurs
    for level in range(256):
        counts[0, level] += counts[1, level] + counts[2, level] + counts[3, level]
        if counts[0, level]:
            last = counts[0, level]
    step = (len(values) - last) // 255
    table = np.empty(256, values.dtype)
    below = step // 2
    for level in range(256):
        new = f32(min(int(below / step), 255) if step else level)
        table[level] = new if holds_integers(values) else new * f32(1 / 255)
        below += counts[0, level]
    for i in range(len(values)):
        values[i] = table[levels[i]]


@kernel
def sharpen(images: ndarray, first: int, operations: ndarray, factors: ndarray) -> None:
    """Blend each image with its 3 x 3 smoothing, in which the centre weighs 5. The border is kept."""
    count, channels, height, width = images.shape
    is_integer = holds_integers(images)
    before = np.empty((height, width), images.dtype)
    sums = np.zeros(width + 2 * LANES, f32)  # of three rows, for each column
    for b in range(count):
        if operations[first + b] != SHARPNESS:
            continue
        rest = f32(1 - factors[first + b])
        for c in range(channels):
            plane = images[b, c]
            copy(plane, before)
            for y in range(1, height - 1):
                for x in range(0, width, LANES):
                    column = load(before, (y - 1, x)) + load(before, (y, x)) + load(before, (y + 1, x))
                    store(sums, (x + 1,), column)
                for x in range(0, width, LANES):
                    value = floats(load(before, (y, x)))
                    left = load_unmasked(sums, (x,))
                    middle = load_unmasked(sums, (x + 1,))
                    right = load_unmasked(sums, (x + 2,))
                    smooth = (left + middle + right + 4 * value) * (1 / 13)
                    smooth = floor(smooth + 0.5) if is_integer else smooth
                    store(plane, (y, x), clamp_unit(fma(smooth - value, rest, value), is_integer))
                plane[y, 0] = before[y, 0]
                plane[y, width - 1] = before[y, width - 1]
