"""Colour operations, in place.

The arithmetic rounds wherever v2's does, because a grey level lost early can be magnified later.
"""

import numpy as np
from numpy import ndarray

from ... import steps as S
from .compiler import f32, helper, holds_bytes, index, inline, kernel
from .memory import copy, flat, load, load_unmasked, store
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
def adjust(images: ndarray, first: int, operations: ndarray, factors: ndarray) -> None:
    """Take each image through its own operations."""
    count, channels, height, width = images.shape
    for b in range(count):
        planes = images[b].reshape(channels, height * width)
        for slot in range(operations.shape[1]):
            operation, factor = operations[first + b, slot], factors[first + b, slot]
            if holds_bytes(images):  # results must fit 32 bits, and saturate long before this
                factor = min(factor, 1e6)
            if operation == S.BRIGHTNESS or operation == S.CONTRAST:
                level = _mean_grey(planes) if operation == S.CONTRAST else f32(0)
                _blend_with_level(flat(planes, 0, planes.size), level, factor)
            elif operation == S.HUE and channels == 3:
                _shift_hue(planes, f32(6) * f32(factor))
            elif (operation == S.SATURATION or operation == S.GRAYSCALE) and channels == 3:
                _blend_with_grey(planes, factor, operation == S.GRAYSCALE)
            elif operation >= S.POSTERIZE:
                for c in range(channels):
                    if operation == S.SHARPNESS:
                        _sharpen(planes[c], width, f32(1 - factor))
                    else:
                        _remap(planes[c], operation, factor)


@helper
def _blend_with_level(values: ndarray, level: float, factor: float) -> None:
    for i in range(0, len(values), LANES):
        blended = fma(level, 1 - factor, load(values, (i,)) * factor)
        store(values, (i,), clamp_unit(blended, holds_bytes(values)))


@helper
def _blend_with_grey(planes: ndarray, factor: float, only_grey: bool) -> None:
    for i in range(0, planes.shape[1], LANES):
        colors = load(planes, (0, i)), load(planes, (1, i)), load(planes, (2, i))
        grey = _grey(*colors, holds_bytes(planes))
        for c in range(3):
            blended = clamp_unit(fma(grey, 1 - factor, colors[c] * factor), holds_bytes(planes))
            store(planes, (c, i), grey if only_grey else blended)


@helper
def _mean_grey(planes: ndarray) -> float:
    area = planes.shape[1]
    total = 0.0
    for start in range(0, area, _SUM_BLOCK):
        sums = floats(0)
        for i in range(start, min(start + _SUM_BLOCK, area), LANES):
            grey = floats(load(planes, (0, i)))
            if len(planes) == 3:
                grey = _grey(grey, load(planes, (1, i)), load(planes, (2, i)), holds_bytes(planes))
            sums = sums + grey
        for k in range(LANES):
            total += lane(sums, k)
    return f32(total / area)


@helper
def _shift_hue(planes: ndarray, shift: float) -> None:
    """Shift the hue, which is measured here in sixths of the colour circle."""
    to_unit = 1 / 255 if holds_bytes(planes) else 1.0
    from_unit = 255.999 if holds_bytes(planes) else 1.0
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
            sector = fma(floor(sector * (1 / 6)), -6, sector)
            share = clamp_unit(minimum(sector, 4 - sector), False)
            store(planes, (c, i), (top - chroma * share) * from_unit)


@helper
def _remap(values: ndarray, operation: int, factor: float) -> None:
    """Posterize, solarize, autocontrast or equalize. Each maps the values of a channel to new values."""
    is_integer = holds_bytes(values)
    top = f32(255 if is_integer else 1)
    if operation == S.POSTERIZE:
        levels = 1 << (int(factor) & 15)
        step = (256 if is_integer else 1) / levels
        for i in range(0, len(values), LANES):
            level = floor(load(values, (i,)) * (1 / step))
            store(values, (i,), minimum(levels - 1, maximum(0, level)) * step)
    elif operation == S.SOLARIZE:
        for i in range(0, len(values), LANES):
            value = floats(load(values, (i,)))
            store(values, (i,), where(value >= top * factor, top - value, value))
    elif operation == S.AUTOCONTRAST:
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
    if holds_bytes(values):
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
    for level in range(256):
        new = np.int32(min((below[level] + step // 2) / step, 255.0)) if step else np.int32(level)
        table[level] = new if holds_bytes(values) else f32(new) * f32(1 / 255)
    for i in range(len(values)):
        values[i] = table[levels[i]]


@helper
def _sharpen(plane: ndarray, width: int, rest: float) -> None:
    """Blend a flat plane with its 3 x 3 smoothing, in which the centre weighs 5. The border is kept."""
    before = np.zeros(len(plane) + LANES, plane.dtype)
    copy(plane, before)
    # All rows are taken as one, and the border between them is put back afterwards.
    inner = flat(plane, 0, max(len(plane) - width - 1, 0))
    for i in range(width + 1, len(inner), LANES):
        value = load_unmasked(before, (i,))
        total = 4 * value
        for k in range(9):
            total = total + load_unmasked(before, (i + (k // 3 - 1) * width + k % 3 - 1,))
        smooth = floor(total * (1 / 13) + 0.5) if holds_bytes(plane) else total * (1 / 13)
        store(inner, (i,), clamp_unit(fma(smooth - value, rest, value), holds_bytes(plane)))
    for i in range(width, len(plane), width):
        plane[index(i - 1)] = before[index(i - 1)]
        plane[index(i)] = before[index(i)]
