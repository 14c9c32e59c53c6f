"""Colour kernels. A program has one sample, so all its threads take the same way through the operations.

A statistic is measured in a few parts, which the next kernel adds up in a fixed order. Atomic additions
would make a replay differ in its last bits. A grey image is read as three equal channels.
"""

from typing import Any

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from ... import steps
from .tiles import (
    OWN,
    clip,
    is_active,
    kernel,
    open_picture,
    pair,
    pixels_of,
    read,
    start,
    table,
    tile_count,
    write,
)

BRIGHTNESS, CONTRAST = constexpr(steps.BRIGHTNESS), constexpr(steps.CONTRAST)
SATURATION, HUE, GRAYSCALE = constexpr(steps.SATURATION), constexpr(steps.HUE), constexpr(steps.GRAYSCALE)
POSTERIZE, SOLARIZE = constexpr(steps.POSTERIZE), constexpr(steps.SOLARIZE)
AUTOCONTRAST, EQUALIZE = constexpr(steps.AUTOCONTRAST), constexpr(steps.EQUALIZE)
MAX_PARTS = constexpr(32)


@triton.jit
def _settle(value: tensor, IS_INTEGER: constexpr) -> tensor:
    """Clamp to the range of the dtype, and round integers down, as v2 does after each operation."""
    return tl.floor(clip(value, 0.0, 255.0)) if IS_INTEGER else clip(value, 0.0, 1.0)


@triton.jit
def _read_colours(picture: tl.tuple, y: tensor, x: tensor, real: tensor, RGB: constexpr) -> Any:
    red = read(picture, 0, y, x, real).to(tl.float32)
    if RGB:
        return red, read(picture, 1, y, x, real).to(tl.float32), read(picture, 2, y, x, real).to(tl.float32)
    else:
        return red, red, red


@triton.jit
def _grey(red: tensor, green: tensor, blue: tensor, IS_INTEGER: constexpr, RGB: constexpr) -> tensor:
    grey = tl.fma(blue, 0.114, tl.fma(green, 0.587, red * 0.2989)) if RGB else red
    return tl.floor(grey) if IS_INTEGER else grey


@triton.jit
def _from_hue(sector: tensor, top: tensor, chroma: tensor, IS_INTEGER: constexpr) -> tensor:
    sector -= 6 * tl.floor(sector * (1 / 6))
    value = top - chroma * clip(tl.minimum(sector, 4 - sector), 0.0, 1.0)
    return tl.floor(value * 255.999) if IS_INTEGER else value


@triton.jit
def _turn_hue(red: tensor, green: tensor, blue: tensor, turn: tensor, IS_INTEGER: constexpr) -> Any:
    if IS_INTEGER:
        red, green, blue = red * (1 / 255), green * (1 / 255), blue * (1 / 255)
    top = tl.maximum(tl.maximum(red, green), blue)
    chroma = top - tl.minimum(tl.minimum(red, green), blue)
    hue = tl.where(green == top, blue - red + 2 * chroma, red - green + 4 * chroma)
    hue = tl.div_rn(tl.where(red == top, green - blue, hue), tl.where(chroma > 0, chroma, 1.0)) + 6 * turn
    red = _from_hue(hue + 5, top, chroma, IS_INTEGER)
    green = _from_hue(hue + 3, top, chroma, IS_INTEGER)
    blue = _from_hue(hue + 1, top, chroma, IS_INTEGER)
    return red, green, blue


@triton.jit
def _jitter(
    red: tensor, green: tensor, blue: tensor, operations: tensor, factors: tensor, slots: tensor,
    mean: tensor, IS_INTEGER: constexpr, RGB: constexpr,
) -> Any:  # fmt: skip
    """Apply one sample's first `slots` operations: brightness, contrast, saturation, hue and grayscale."""
    for slot in range(slots):
        operation = tl.load(operations + slot)
        if not RGB:  # a grey image has no saturation or hue
            operation = tl.where(operation >= SATURATION, -1, operation)
        factor = tl.load(factors + slot)
        keep, rest = factor.to(tl.float32), (1 - factor).to(tl.float32)
        if operation == HUE:
            red, green, blue = _turn_hue(red, green, blue, keep, IS_INTEGER)
        elif operation == GRAYSCALE:
            red = _grey(red, green, blue, IS_INTEGER, RGB)
            green, blue = red, red
        elif (operation >= BRIGHTNESS) & (operation <= SATURATION):
            level = tl.where(operation == CONTRAST, mean, 0.0)
            other = tl.where(operation == SATURATION, _grey(red, green, blue, IS_INTEGER, RGB), level)
            red = _settle(tl.fma(other, rest, red * keep), IS_INTEGER)
            green = _settle(tl.fma(other, rest, green * keep), IS_INTEGER)
            blue = _settle(tl.fma(other, rest, blue * keep), IS_INTEGER)
    return red, green, blue


@triton.jit
def _operations(frame: tensor, sample: tensor, SLOTS: constexpr) -> Any:
    """The addresses of a sample's operations and of their factors."""
    return table(frame, OWN + 1, tl.int8) + sample * SLOTS, table(frame, OWN + 2, tl.float64) + sample * SLOTS


@triton.jit
def _contrast_slot(operations: tensor, SLOTS: constexpr) -> tensor:
    """The position of contrast among the sample's operations, or -1 if it has none."""
    found = tl.full((), -1, tl.int32)
    for slot in tl.static_range(SLOTS):
        found = tl.where(tl.load(operations + slot) == CONTRAST, slot, found)
    return found


@triton.jit
def _level(value: tensor, IS_INTEGER: constexpr) -> tensor:
    """The value as an index from 0 to 255. NaN gives 0, so that it cannot point outside a table."""
    if not IS_INTEGER:
        value = tl.where(value > 0, tl.minimum(value, 1.0), 0.0) * 255.999
    return value.to(tl.int32)


@kernel
def measure(
    source: tensor, moments: tensor, counts: tensor, block: tensor, at: tensor, ROWS: constexpr,
    COLUMNS: constexpr, SLOTS: constexpr, IS_INTEGER: constexpr, RGB: constexpr, REMAPS: constexpr,
) -> None:  # fmt: skip
    """One part of the statistic that a sample needs, if any: its sum, its extremes or its histograms."""
    frame = block + at
    parts = tl.load(frame + OWN).to(tl.int32)
    program = tl.program_id(0).to(tl.int64)
    sample, part = program // parts, tl.program_id(0) % parts
    if is_active(frame, sample):
        picture = open_picture(source, frame, sample)
        height, width = pair(frame, 1)
        tiles = tile_count(height, width, ROWS, COLUMNS)
        own, factors = _operations(frame, sample, SLOTS)
        before = _contrast_slot(own, SLOTS)
        if before >= 0:
            total = tl.full((ROWS, COLUMNS), 0, tl.float32)
            for tile in range(part, tiles, parts):
                y, x = pixels_of(tile, width, ROWS, COLUMNS)
                real = (y < height) & (x < width)
                red, green, blue = _read_colours(picture, y, x, real, RGB)
                red, green, blue = _jitter(red, green, blue, own, factors, before, 0.0, IS_INTEGER, RGB)
                total += tl.where(real, _grey(red, green, blue, IS_INTEGER, RGB), 0.0)
            tl.store(moments + program * 6, tl.sum(total))
        if REMAPS:
            operation = tl.load(own)
            if (operation == AUTOCONTRAST) | (operation == EQUALIZE):
                for channel in range(3 if RGB else 1):
                    low, high = tl.full((), float("inf"), tl.float32), tl.full((), -float("inf"), tl.float32)
                    histogram = tl.full((256,), 0, tl.int32)
                    for tile in range(part, tiles, parts):
                        y, x = pixels_of(tile, width, ROWS, COLUMNS)
                        real = (y < height) & (x < width)
                        value = read(picture, channel, y, x, real).to(tl.float32)
                        if operation == AUTOCONTRAST:
                            low = tl.minimum(low, tl.min(tl.where(real, value, low)))
                            high = tl.maximum(high, tl.max(tl.where(real, value, high)))
                        else:  # pixels beyond the border were read as 0
                            histogram += tl.histogram(
                                tl.reshape(_level(value, IS_INTEGER), ROWS * COLUMNS), 256
                            )
                            histogram -= tl.where(tl.arange(0, 256) == 0, tl.sum(tl.where(real, 0, 1)), 0)
                    place = program * 3 + channel
                    tl.store(moments + place * 2, low)
                    tl.store(moments + place * 2 + 1, high)
                    tl.store(counts + (place * 256 + tl.arange(0, 256)), histogram)


@kernel
def tabulate(source: tensor, tables: tensor, block: tensor, at: tensor) -> None:
    """The table that equalizes one channel of one sample, from the parts of its histogram."""
    frame = block + at
    channels = tl.load(frame)
    parts = tl.load(frame + OWN)
    levels = tl.arange(0, 256)
    sample, channel = tl.program_id(0) // channels, tl.program_id(0) % channels
    if is_active(frame, sample) & (tl.load(_operations(frame, sample, 1)[0]) == EQUALIZE):
        histogram = tl.full((256,), 0, tl.int64)
        for part in range(parts):
            histogram += tl.load(source + (((sample * parts + part) * 3 + channel) * 256 + levels))
        brightest = tl.max(tl.where(histogram > 0, levels, 0))
        step = tl.sum(tl.where(levels < brightest, histogram, 0)) // 255
        spread = tl.minimum((tl.cumsum(histogram, 0) - histogram + step // 2) // tl.maximum(step, 1), 255)
        new_levels = tl.where(step > 0, spread, levels)
        tl.store(tables + ((sample * 3 + channel) * 256 + levels), new_levels.to(tl.uint8))


@triton.jit
def _parts(moments: tensor, frame: tensor, sample: tensor, entry: tensor, other: constexpr) -> tensor:
    """One entry of every part of a sample's statistic, padded with `other` to `MAX_PARTS` values."""
    parts = tl.load(frame + OWN)
    part = tl.arange(0, MAX_PARTS)
    return tl.load(moments + ((sample * parts + part) * 6 + entry), part < parts, other=other)


@triton.jit
def _smooth(picture: tl.tuple, frame: tensor, channel: tensor, y: tensor, x: tensor, value: tensor) -> tensor:
    """The 3 x 3 filter that sharpness moves away from. It leaves the border alone."""
    height, width = pair(frame, 1)
    inner = (y > 0) & (y < height - 1) & (x > 0) & (x < width - 1)
    total = 4 * value
    for k in tl.static_range(9):
        total += read(picture, channel, y + (k // 3 - 1), x + (k % 3 - 1), inner).to(tl.float32)
    return tl.where(inner, total * (1 / 13), value)


@kernel
def adjust(
    source: tensor, target: tensor, moments: tensor, tables: tensor, block: tensor, at: tensor,
    ROWS: constexpr, COLUMNS: constexpr, SCALES: constexpr, SLOTS: constexpr, IS_INTEGER: constexpr,
    RGB: constexpr, REMAPS: constexpr,
) -> None:  # fmt: skip
    frame = block + at
    sample, channels, y, x, real, out = start(target, frame, ROWS, COLUMNS)
    if is_active(frame, sample):
        picture = open_picture(source, frame, sample)
        own, factors = _operations(frame, sample, SLOTS)
        operation = tl.load(own)
        if operation < POSTERIZE:
            mean = tl.full((), 0, tl.float32)
            if moments is not None:  # noqa: SIM102  (Triton decides this one as it compiles)
                if _contrast_slot(own, SLOTS) >= 0:
                    mean = tl.div_rn(tl.sum(_parts(moments, frame, sample, 0, 0.0)), out[1].to(tl.float32))
            red, green, blue = _read_colours(picture, y, x, real, RGB)
            red, green, blue = _jitter(red, green, blue, own, factors, SLOTS, mean, IS_INTEGER, RGB)
            write(out, 0, red, SCALES)
            if RGB:
                write(out, 1, green, SCALES)
                write(out, 2, blue, SCALES)
        elif REMAPS:
            top: constexpr = 255.0 if IS_INTEGER else 1.0
            factor = tl.load(factors)
            for channel in range(channels):
                value = read(picture, channel, y, x, real).to(tl.float32)
                if operation == POSTERIZE:
                    levels = (1 << (factor.to(tl.int32) & 15)).to(tl.float32)
                    step = tl.div_rn(256.0 if IS_INTEGER else 1.0, levels)
                    value = clip(tl.floor(tl.div_rn(value, step)), 0.0, levels - 1) * step
                elif operation == SOLARIZE:
                    value = tl.where(value >= (factor * top).to(tl.float32), top - value, value)
                elif operation == AUTOCONTRAST:
                    low = tl.min(_parts(moments, frame, sample, 2 * channel, float("inf")))
                    high = tl.max(_parts(moments, frame, sample, 2 * channel + 1, -float("inf")))
                    span = tl.where(high > low, (high - low) * (1 / top), 1.0)
                    value = _settle(tl.div_rn(value - tl.where(high > low, low, 0.0), span), IS_INTEGER)
                elif operation == EQUALIZE:
                    entry = tables + ((sample * 3 + channel) * 256 + _level(value, IS_INTEGER))
                    value = tl.load(entry).to(tl.float32) * (top / 255)
                else:
                    smooth = _smooth(picture, frame, channel, y, x, value)
                    smooth = tl.floor(smooth + 0.5) if IS_INTEGER else smooth
                    value = _settle(tl.fma(smooth - value, (1 - factor).to(tl.float32), value), IS_INTEGER)
                write(out, channel, value, SCALES)
