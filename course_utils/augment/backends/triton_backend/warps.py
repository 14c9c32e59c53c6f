"""Kernels that move pixels. `rows` and `columns`, if given, choose among the pixels of a warp's output."""

from typing import Any

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from .tiles import OWN, clip, is_active, kernel, open_picture, pair, read, rounded, start, write


@triton.jit
def _choose(rows: tensor, columns: tensor, frame: tensor, sample: tensor, y: tensor, x: tensor) -> Any:
    if rows is not None:
        height, width = pair(frame, 3)
        y = tl.load(rows + (sample * height + y), y < height, other=0)
        x = tl.load(columns + (sample * width + x), x < width, other=0)
    return y, x


@kernel
def gather(
    source: tensor, target: tensor, frame: tensor, active: tensor, scaling: tensor,
    rows: tensor, columns: tensor, fill: tensor, ROWS: constexpr, COLUMNS: constexpr,
) -> None:  # fmt: skip
    sample, channels, y, x, real, out = start(target, frame, ROWS, COLUMNS)
    if is_active(active, sample):
        picture = open_picture(source, frame, sample)
        row, column = _choose(rows, columns, frame, sample, y, x)
        inside = (row >= 0) & (column >= 0)
        row, column = row ^ (row >> 31), column ^ (column >> 31)
        for channel in range(channels):
            value = read(picture, channel, row, column, real)
            if fill is not None:
                value = tl.where(inside, value, tl.load(fill + channel))
            write(out, scaling, channel, value)


@triton.jit
def _locate(line: tensor, y: tensor, x: tensor, side: tensor, PADS: constexpr) -> tensor:
    """One coordinate in the input, kept near enough to the picture to fit an integer."""
    position = tl.load(line) * (x + 0.5) + tl.load(line + 1) * (y + 0.5) + tl.load(line + 2)
    margin: constexpr = -1.0 if PADS else 0.5
    return tl.minimum(tl.maximum(position, margin), side.to(tl.float32) - margin)


@kernel
def affine(
    source: tensor, target: tensor, frame: tensor, active: tensor, scaling: tensor,
    rows: tensor, columns: tensor, inverse: tensor, fill: tensor,
    ROWS: constexpr, COLUMNS: constexpr, PADS: constexpr, BILINEAR: constexpr, IS_INTEGER: constexpr,
) -> None:  # fmt: skip
    sample, channels, y, x, real, out = start(target, frame, ROWS, COLUMNS)
    if is_active(active, sample):
        picture = open_picture(source, frame, sample)
        height, width = pair(frame, 1)
        row, column = _choose(rows, columns, frame, sample, y, x)
        u = _locate(inverse + 6 * sample, row, column, width, PADS)
        v = _locate(inverse + 6 * sample + 3, row, column, height, PADS)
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
                if fill is not None:
                    outside = tl.load(fill + channel).to(tl.float32)
                    blend = (blend - outside) * share + outside
                write(out, scaling, channel, rounded(blend, IS_INTEGER))
            else:
                if fill is not None:
                    value = tl.where(has_top & has_left, value, tl.load(fill + channel))
                write(out, scaling, channel, value)


@kernel
def resample(
    source: tensor, target: tensor, frame: tensor, active: tensor, scaling: tensor,
    wanted: tensor, boxes: tensor, ROWS: constexpr, COLUMNS: constexpr,
    DOWN: constexpr, CUBIC: constexpr, ANTIALIAS: constexpr, IS_INTEGER: constexpr,
) -> None:  # fmt: skip
    """One axis of a resize. The pass along x comes first, and makes only the rows within the box."""
    sample, channels, y, x, real, out = start(target, frame, ROWS, COLUMNS)
    top, left = pair(boxes + 4 * sample, 0)
    height, width = pair(boxes + 4 * sample, 2)
    if DOWN:
        position = y
        offset, length = top, height
        side = tl.load(frame + 3)
        needed = height > 0
    else:
        position = x
        offset, length = left, width
        side = tl.load(frame + 4)
        real &= (y >= top) & (y < top + height)
        needed = (tl.max(y) >= top) & (tl.min(y) < top + height)
    if is_active(active, sample) & needed:
        picture = open_picture(source, frame, sample)
        if wanted is not None:
            position = tl.load(wanted + (sample * side + position), position < side, other=0)
        size = tl.load(frame + OWN).to(tl.int32)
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
                row = offset + within if DOWN else y
                column = x if DOWN else offset + within
                total += weight * read(picture, channel, row, column, real & (weight != 0)).to(tl.float32)
                total_weight += weight
            # On bytes, torchvision's CPU kernel rounds between its two passes as well.
            write(out, scaling, channel, rounded(total / tl.where(real, total_weight, 1.0), IS_INTEGER))
