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
from .compiler import f32, helper, holds_integers, index, inline, kernel
from .memory import copy, copy_run, flat, load, load_unmasked, store
from .vectors import LANES, Vector, floats, floor, fma, ints, lane, maximum, minimum, ramp, where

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
        needs_grey = channels == 3 and operation in (SATURATION, GRAYSCALE)
        if not needs_grey and operation not in (BRIGHTNESS, CONTRAST):
            continue
        other = floats(_mean_grey(planes) if operation == CONTRAST else f32(0))
        # One loop over three planes is quicker than three loops. A single channel stands for all three.
        middle, last = channels // 2, channels - 1
        for i in range(0, height * width, LANES):
            red = floats(load(planes, (0, i)))
            green = floats(load(planes, (middle, i)))
            blue = floats(load(planes, (last, i)))
            if needs_grey:
                other = _grey(red, green, blue, is_integer)
            if operation == GRAYSCALE:
                red = green = blue = other
            else:
                red = clamp_unit(fma(other, rest, red * keep), is_integer)
                green = clamp_unit(fma(other, rest, green * keep), is_integer)
                blue = clamp_unit(fma(other, rest, blue * keep), is_integer)
            store(planes, (0, i), red)
            store(planes, (middle, i), green)
            store(planes, (last, i), blue)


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
    if holds_integers(values):
        copy(values, levels)
    else:
        for i in range(0, len(values), LANES):
            store(levels, (i,), minimum(maximum(load(values, (i,)), 0), 1) * 255.999)
    # Neighbours often fall in one bin, where each increment would wait for the one before. So each quarter
    # of the values has its own histogram, and the four are filled in turn.
    counts = np.zeros((4, 256), np.int64)
    quarter = len(values) // 4
    for i in range(quarter):
        for k in range(4):
            counts[k, levels[index(k * quarter + i)]] += 1
    for i in range(4 * quarter, len(values)):
        counts[0, levels[index(i)]] += 1
    below = np.empty(256)  # for each level, the count of all lower ones
    total = 0
    highest = 0  # the count of all levels below the highest that occurs
    for level in range(256):
        below[level] = total
        highest = total if total < len(values) else highest
        total += counts[0, level] + counts[1, level] + counts[2, level] + counts[3, level]
    step = highest // 255
    table = np.empty(256, values.dtype)
    for level in range(0, 256, LANES):
        new = ramp() + level
        if step:
            new = ints(minimum((load_unmasked(below, (level,)) + step // 2) / step, 255))
        store(table, (level,), new * (1.0 if holds_integers(values) else 1 / 255))
    for i in range(len(values)):
        values[i] = table[levels[i]]


@kernel
def sharpen(images: ndarray, first: int, operations: ndarray, factors: ndarray) -> None:
    """Blend each image with its 3 x 3 smoothing, in which the centre weighs 5. The border is kept."""
    count, channels, height, width = images.shape
    is_integer = holds_integers(images)
    before = np.zeros(height * width + LANES, images.dtype)
    for b in range(count):
        if operations[first + b] != SHARPNESS:
            continue
        rest = f32(1 - factors[first + b])
        for c in range(channels):
            plane = flat(images, (b * channels + c) * height * width, height * width)
            copy_run(plane, (0,), before, (0,), len(plane))
            # All rows are taken as one, and the border between them is put back afterwards.
            inner = flat(plane, 0, max(len(plane) - width - 1, 0))
            for i in range(width + 1, len(inner), LANES):
                value = load_unmasked(before, (i,))
                left = load_unmasked(before, (i - width - 1,)) + load_unmasked(before, (i - 1,))
                left = left + load_unmasked(before, (i + width - 1,))
                middle = load_unmasked(before, (i - width,)) + value + load_unmasked(before, (i + width,))
                right = load_unmasked(before, (i - width + 1,)) + load_unmasked(before, (i + 1,))
                right = right + load_unmasked(before, (i + width + 1,))
                smooth = (left + middle + right + 4 * value) * (1 / 13)
                smooth = floor(smooth + 0.5) if is_integer else smooth
                store(inner, (i,), clamp_unit(fma(smooth - value, rest, value), is_integer))
            for i in range(width, len(plane), width):
                plane[index(i - 1)] = before[index(i - 1)]
                plane[index(i)] = before[index(i)]
