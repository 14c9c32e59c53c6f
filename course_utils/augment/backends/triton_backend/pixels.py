"""Kernels for noise, erasing and blur."""

from typing import Any

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from .tiles import OWN, clip, is_active, kernel, open_picture, pair, read, rounded, start, write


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
    source: tensor, target: tensor, quantiles: tensor, frame: tensor, active: tensor, scaling: tensor,
    seeds: tensor, amounts: tensor, ROWS: constexpr, COLUMNS: constexpr, CLIP: constexpr,
    IS_INTEGER: constexpr,
) -> None:  # fmt: skip
    sample, channels, y, x, real, out = start(target, frame, ROWS, COLUMNS)
    if is_active(active, sample):
        picture = open_picture(source, frame, sample)
        seed = tl.load(seeds + sample)
        for channel in range(channels):
            added = tl.load(amounts) + tl.load(amounts + 1) * _normal(quantiles, frame, seed, channel, y, x)
            value = read(picture, channel, y, x, real)
            if IS_INTEGER:
                level = value.to(tl.int32) + clip(255 * added, -1e9, 1e9).to(tl.int32)
                write(out, scaling, channel, clip(level, 0, 255) if CLIP else level & 255)
            else:
                noisy = value.to(tl.float32) + added
                write(out, scaling, channel, clip(noisy, 0.0, 1.0) if CLIP else noisy)


@kernel
def erase(
    source: tensor, target: tensor, quantiles: tensor, frame: tensor, active: tensor, scaling: tensor,
    seeds: tensor, boxes: tensor, values: tensor, ROWS: constexpr, COLUMNS: constexpr,
) -> None:  # fmt: skip
    sample, channels, y, x, real, out = start(target, frame, ROWS, COLUMNS)
    if is_active(active, sample):
        picture = open_picture(source, frame, sample)
        top, left = pair(boxes + 4 * sample, 0)
        height, width = pair(boxes + 4 * sample, 2)
        inside = (y >= top) & (y < top + height) & (x >= left) & (x < left + width)
        for channel in range(channels):
            old = read(picture, channel, y, x, real)
            if values is None:
                new = _normal(quantiles, frame, tl.load(seeds + sample), channel, y, x).to(old.dtype)
            else:
                new = tl.load(values + channel)
            write(out, scaling, channel, tl.where(inside, new, old))


@triton.jit
def _reflect(index: tensor, side: tensor) -> tensor:
    return side - 1 - tl.abs(side - 1 - tl.abs(index))


@kernel
def blur(
    source: tensor, target: tensor, frame: tensor, active: tensor, scaling: tensor, weights: tensor,
    ROWS: constexpr, COLUMNS: constexpr, DOWN: constexpr, IS_INTEGER: constexpr,
) -> None:  # fmt: skip
    """One axis of a separable filter."""
    sample, channels, y, x, real, out = start(target, frame, ROWS, COLUMNS)
    if is_active(active, sample):
        picture = open_picture(source, frame, sample)
        taps = tl.load(frame + OWN).to(tl.int32)
        height, width = pair(frame, 1)
        for channel in range(channels):
            total = tl.full((ROWS, COLUMNS), 0, tl.float32)
            for k in range(taps):
                if DOWN:
                    value = read(picture, channel, _reflect(y - taps // 2 + k, height), x, real)
                else:
                    value = read(picture, channel, y, _reflect(x - taps // 2 + k, width), real)
                total += tl.load(weights + (sample * taps + k)) * value.to(tl.float32)
            write(out, scaling, channel, rounded(total, IS_INTEGER))
