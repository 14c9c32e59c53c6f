"""Kernels for noise, erasing, blur and blending."""

from typing import Any

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from .tiles import OWN, clip, is_active, kernel, open_picture, pair, read, rounded, start, table, write


@triton.jit
def _scramble(x: tensor) -> tensor:
    """The torch backend's hash, in 64 bits as there."""
    x = ((x ^ (x >> 16)) * 0x21F0AAAD) & 0xFFFFFFFF
    x = ((x ^ (x >> 15)) * 0x735A2D97) & 0xFFFFFFFF
    return x ^ (x >> 15)


@triton.jit
def _normal(quantiles: tensor, frame: tensor, seed: tensor, channel: tensor, y: tensor, x: tensor) -> Any:
    position = (tl.load(frame + 1) * channel + y) * tl.load(frame + 2) + x
    return tl.load(quantiles + (_scramble((_scramble(position & 0xFFFFFFFF) ^ seed) & 0xFFFFFFFF) >> 16))


@kernel
def add_noise(
    source: tensor, target: tensor, quantiles: tensor, block: tensor, at: tensor,
    ROWS: constexpr, COLUMNS: constexpr, SCALES: constexpr, CLIP: constexpr, IS_INTEGER: constexpr,
) -> None:  # fmt: skip
    frame = block + at
    sample, channels, y, x, real, out = start(target, frame, ROWS, COLUMNS)
    if is_active(frame, sample):
        picture = open_picture(source, frame, sample)
        seed = tl.load(table(frame, OWN, tl.int64) + sample)
        amounts = table(frame, OWN + 1, tl.float32)
        for channel in range(channels):
            added = tl.load(amounts) + tl.load(amounts + 1) * _normal(quantiles, frame, seed, channel, y, x)
            value = read(picture, channel, y, x, real)
            if IS_INTEGER:
                level = value.to(tl.int32) + clip(255 * added, -1e9, 1e9).to(tl.int32)
                write(out, channel, clip(level, 0, 255) if CLIP else level & 255, SCALES)
            else:
                noisy = value.to(tl.float32) + added
                write(out, channel, clip(noisy, 0.0, 1.0) if CLIP else noisy, SCALES)


@kernel
def erase(
    source: tensor, target: tensor, quantiles: tensor, block: tensor, at: tensor,
    ROWS: constexpr, COLUMNS: constexpr, SCALES: constexpr, FILLS: constexpr,
) -> None:  # fmt: skip
    frame = block + at
    sample, channels, y, x, real, out = start(target, frame, ROWS, COLUMNS)
    if is_active(frame, sample):
        picture = open_picture(source, frame, sample)
        seed = tl.load(table(frame, OWN, tl.int64) + sample)
        box = table(frame, OWN + 1, tl.int32) + 4 * sample
        top, left = pair(box, 0)
        height, width = pair(box, 2)
        inside = (y >= top) & (y < top + height) & (x >= left) & (x < left + width)
        for channel in range(channels):
            old = read(picture, channel, y, x, real)
            if FILLS:
                new = tl.load(table(frame, OWN + 2, source.dtype.element_ty) + channel)
            else:
                new = _normal(quantiles, frame, seed, channel, y, x).to(old.dtype)
            write(out, channel, tl.where(inside, new, old), SCALES)


@triton.jit
def _reflect(index: tensor, side: tensor) -> tensor:
    return side - 1 - tl.abs(side - 1 - tl.abs(index))


@kernel
def blur(
    source: tensor, target: tensor, block: tensor, at: tensor, ROWS: constexpr, COLUMNS: constexpr,
    SCALES: constexpr, DOWN: constexpr, IS_INTEGER: constexpr,
) -> None:  # fmt: skip
    """One axis of a separable filter."""
    frame = block + at
    sample, channels, y, x, real, out = start(target, frame, ROWS, COLUMNS)
    if is_active(frame, sample):
        picture = open_picture(source, frame, sample)
        weights = table(frame, OWN, tl.float32)
        taps = tl.load(frame + OWN + 1).to(tl.int32)
        height, width = pair(frame, 1)
        for channel in range(channels):
            total = tl.full((ROWS, COLUMNS), 0, tl.float32)
            for k in range(taps):
                if DOWN:
                    value = read(picture, channel, _reflect(y - taps // 2 + k, height), x, real)
                else:
                    value = read(picture, channel, y, _reflect(x - taps // 2 + k, width), real)
                total += tl.load(weights + (sample * taps + k)) * value.to(tl.float32)
            write(out, channel, rounded(total, IS_INTEGER), SCALES)


@kernel
def blend(
    source: tensor, target: tensor, total: tensor, block: tensor, at: tensor,
    ROWS: constexpr, COLUMNS: constexpr, SCALES: constexpr, ENDS: constexpr, IS_INTEGER: constexpr,
) -> None:  # fmt: skip
    """Add one weighted option of a `Blend` to the total so far. As in v2, the last sum is rounded down."""
    frame = block + at
    sample, channels, y, x, real, out = start(target, frame, ROWS, COLUMNS)
    if is_active(frame, sample):
        picture = open_picture(source, frame, sample)
        options, option = pair(frame, OWN + 1)
        weight = tl.load(table(frame, OWN, tl.float32) + (sample * options + option))
        for channel in range(channels):
            value = weight * read(picture, channel, y, x, real).to(tl.float32)
            if total is not None:
                value += tl.load(start(total, frame, ROWS, COLUMNS)[5][0] + out[1] * channel, real, other=0)
            write(out, channel, clip(tl.floor(value), 0.0, 255.0) if ENDS and IS_INTEGER else value, SCALES)
