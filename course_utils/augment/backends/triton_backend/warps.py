"""Kernels that move pixels. Their first table, if any, holds the windows that crop and flip the output."""

from typing import Any

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from .tiles import COUNT, OWN, clip, is_active, kernel, open_picture, pair, read, rounded, start, table, write


@triton.jit
def _window(frame: tensor, sample: tensor, y: tensor, x: tensor) -> Any:
    """The rows and columns that a sample's crop and flip choose."""
    window, count = table(frame, OWN, tl.int32) + sample, tl.load(frame + COUNT)
    given = tl.load(frame + OWN) != 0
    row = tl.load(window, given, other=0) + tl.load(window + count, given, other=1) * y
    return row, tl.load(window + 2 * count, given, other=0) + tl.load(window + 3 * count, given, other=1) * x


@triton.jit
def _index(index: tensor, frame: tensor, sample: tensor, AXIS: constexpr, MODE: constexpr) -> tensor:
    """The input pixel behind one of a padded or a resized axis. It is always inside the picture."""
    side = tl.load(frame + 1 + AXIS).to(tl.int32)
    if MODE == "reflect":
        period = tl.maximum(2 * side - 2, 1)
        phase = tl.abs(index) % period
        index = tl.minimum(phase, period - phase)
    elif MODE == "symmetric":
        phase = tl.maximum(index, -1 - index) % (2 * side)
        index = tl.minimum(phase, 2 * side - 1 - phase)
    elif MODE == "nearest" or MODE == "nearest-exact":
        box = table(frame, OWN + 3, tl.int32) + (4 * sample + AXIS)
        length = tl.load(box + 2)
        scale = tl.div_rn(length.to(tl.float32), tl.load(frame + OWN + 4 + AXIS).to(tl.float32))
        position = (index + (0.0 if MODE == "nearest" else 0.5)) * scale
        index = tl.load(box) + tl.minimum(position.to(tl.int32), length - 1)
    return tl.minimum(tl.maximum(index, 0), side - 1)


@kernel
def gather(
    source: tensor, target: tensor, block: tensor, at: tensor, ROWS: constexpr, COLUMNS: constexpr,
    SCALES: constexpr, MODE: constexpr, FILLS: constexpr,
) -> None:  # fmt: skip
    """Copy pixels: to pad, crop, flip, resize without blending, or reorder the channels."""
    frame = block + at
    sample, channels, y, x, real, out = start(target, frame, ROWS, COLUMNS)
    if is_active(frame, sample):
        picture = open_picture(source, frame, sample)
        y, x = _window(frame, sample, y, x)
        row, column = _index(y, frame, sample, 0, MODE), _index(x, frame, sample, 1, MODE)
        order = table(frame, OWN + 2, tl.int32) + sample * channels
        shuffles = tl.load(frame + OWN + 2) != 0
        for channel in range(channels):
            value = read(picture, tl.load(order + channel, shuffles, other=channel), row, column, real)
            if FILLS:
                fill = tl.load(table(frame, OWN + 1, source.dtype.element_ty) + channel)
                value = tl.where((row == y) & (column == x), value, fill)
            write(out, channel, value, SCALES)


@triton.jit
def _line(frame: tensor, sample: tensor, LINE: constexpr, y: tensor, x: tensor) -> tensor:
    """The pixel centres times one line of the sample's inverse matrix."""
    count = tl.load(frame + COUNT)
    line = table(frame, OWN + 2, tl.float32) + (3 * LINE * count + sample)
    return tl.load(line) * (x + 0.5) + tl.load(line + count) * (y + 0.5) + tl.load(line + 2 * count)


@triton.jit
def _near(position: tensor, side: tensor, PADS: constexpr) -> tensor:
    """Keep a coordinate near enough to the picture to fit an integer. NaN goes before its start."""
    margin: constexpr = -1.0 if PADS else 0.5
    return tl.where(position > margin, tl.minimum(position, side.to(tl.float32) - margin), margin)


@kernel
def warp(
    source: tensor, target: tensor, shifts: tensor, block: tensor, at: tensor, ROWS: constexpr,
    COLUMNS: constexpr, SCALES: constexpr, PADS: constexpr, PROJECTS: constexpr, BILINEAR: constexpr,
    FILLS: constexpr, IS_INTEGER: constexpr,
) -> None:  # fmt: skip
    """Read each pixel from where a matrix says, or else from its own place plus `shifts` (B, 2, H, W)."""
    frame = block + at
    sample, channels, y, x, real, out = start(target, frame, ROWS, COLUMNS)
    if is_active(frame, sample):
        picture = open_picture(source, frame, sample)
        height, width = pair(frame, 1)
        fill = table(frame, OWN + 1, source.dtype.element_ty)
        row, column = _window(frame, sample, y, x)
        if shifts is None:
            u, v = _line(frame, sample, 0, row, column), _line(frame, sample, 1, row, column)
            if PROJECTS:
                weight = _line(frame, sample, 2, row, column)
                u, v = tl.div_rn(u, weight), tl.div_rn(v, weight)
        else:
            own = shifts + (2 * sample * out[1] + y.to(tl.int64) * tl.load(frame + 4) + x)
            u, v = x + 0.5 + tl.load(own, real, other=0), y + 0.5 + tl.load(own + out[1], real, other=0)
        u, v = _near(u, width, PADS), _near(v, height, PADS)
        shift: constexpr = 0.5 if BILINEAR else 0.0
        left, top = tl.floor(u - shift).to(tl.int32), tl.floor(v - shift).to(tl.int32)
        has_left = (left >= 0) & (left < width)
        has_top = real & (top >= 0) & (top < height)
        if BILINEAR:
            across, down = u - 0.5 - left, v - 0.5 - top
            # A pixel with no weight is not read, since it may be inf or NaN.
            has_right = (left >= -1) & (left < width - 1) & (across > 0)
            has_bottom = real & (top >= -1) & (top < height - 1) & (down > 0)
            # As in v2, the border fades into the fill by how much of a pixel is inside.
            share = clip(tl.minimum(u, width - u) + 0.5, 0.0, 1.0)
            share *= clip(tl.minimum(v, height - v) + 0.5, 0.0, 1.0)
        for channel in range(channels):
            value = read(picture, channel, top, left, has_top & has_left)
            if BILINEAR:
                b = read(picture, channel, top, left + 1, has_top & has_right).to(tl.float32)
                c = read(picture, channel, top + 1, left, has_bottom & has_left).to(tl.float32)
                d = read(picture, channel, top + 1, left + 1, has_bottom & has_right).to(tl.float32)
                upper = value.to(tl.float32) * (1 - across) + b * across
                lower = c * (1 - across) + d * across
                blend = upper * (1 - down) + lower * down
                if FILLS:
                    outside = tl.load(fill + channel).to(tl.float32)
                    blend = (blend - outside) * share + outside
                write(out, channel, rounded(blend, IS_INTEGER), SCALES)
            else:
                if FILLS:
                    value = tl.where(has_top & has_left, value, tl.load(fill + channel))
                write(out, channel, value, SCALES)


@kernel
def resample(
    source: tensor, target: tensor, block: tensor, at: tensor, ROWS: constexpr, COLUMNS: constexpr,
    SCALES: constexpr, DOWN: constexpr, CUBIC: constexpr, ANTIALIAS: constexpr, IS_INTEGER: constexpr,
) -> None:  # fmt: skip
    """One axis of a resize. The pass along x comes first, and makes only the rows within the box."""
    frame = block + at
    sample, channels, y, x, real, out = start(target, frame, ROWS, COLUMNS)
    box = table(frame, OWN + 1, tl.int32) + 4 * sample
    top, left = pair(box, 0)
    height, width = pair(box, 2)
    if DOWN:
        offset, length = top, height
        needed = height > 0
    else:
        offset, length = left, width
        real &= (y >= top) & (y < top + height)
        needed = (tl.max(y) >= top) & (tl.min(y) < top + height)
    if is_active(frame, sample) & needed:
        picture = open_picture(source, frame, sample)
        position = _window(frame, sample, y, x)[0 if DOWN else 1]
        last = pair(frame, 1)[0 if DOWN else 1] - 1
        size = tl.load(frame + OWN + (2 if DOWN else 3)).to(tl.int32)
        scale = tl.div_rn(length.to(tl.float32), size.to(tl.float32))
        stretch = tl.maximum(scale if ANTIALIAS else 0 * scale, 1.0)
        centre = (position + 0.5) * scale - 0.5
        reach = stretch * (2 if CUBIC else 1)
        first = tl.floor(centre - reach).to(tl.int32) + 1
        taps = tl.ceil(2 * reach).to(tl.int32)
        for channel in range(channels):
            total = tl.full((ROWS, COLUMNS), 0, tl.float32)
            total_weight = 0 * centre
            for tap in range(taps):
                index = first + tap
                d = tl.abs(index - centre) * (1 / stretch)
                if CUBIC:
                    a: constexpr = -0.5 if ANTIALIAS else -0.75
                    far = tl.where(d < 2, a * (d - 1) * (d - 2) * (d - 2), 0.0)
                    weight = tl.where(d < 1, ((a + 2) * d - (a + 3)) * d * d + 1, far)
                else:
                    weight = tl.maximum(1 - d, 0.0)
                if not IS_INTEGER:  # the filter's zeros are found in integers, lest rounding let an inf in
                    distance = tl.abs((2 * index + 1) * size - (2 * position + 1) * length)
                    first_zero = 2 * (tl.maximum(length, size) if ANTIALIAS else size)
                    weight = tl.where((distance == first_zero) | (distance == 2 * first_zero), 0.0, weight)
                within = tl.minimum(tl.maximum(index, 0), length - 1)
                if ANTIALIAS:  # and without antialiasing, the edge repeats
                    weight = tl.where(within == index, weight, 0.0)
                place = tl.minimum(tl.maximum(offset + within, 0), last)  # inside, whatever the box is
                row = place if DOWN else y
                column = x if DOWN else place
                total += weight * read(picture, channel, row, column, real & (weight != 0)).to(tl.float32)
                total_weight += weight
            # On bytes, torchvision's CPU kernel rounds between its two passes as well.
            write(out, channel, rounded(total / tl.where(real, total_weight, 1.0), IS_INTEGER), SCALES)
