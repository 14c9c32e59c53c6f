"""What every kernel does: find its tile, read pixels and write them.

A kernel gets the call's block, and the place `at` of its frame in that. A frame holds the channels, the
input's height and width, the output's, the input's four strides, the number of samples, the table of the
scaling, six entries of the kernel's own, and the conditions. An entry for a table says how far away that is,
or is 0 if there is none. All are int64, and so is every offset that is made from them.
"""

from collections.abc import Callable
from typing import Any

import triton
import triton.language as tl
from triton.language import constexpr, tensor

COUNT = constexpr(9)
SCALING = constexpr(10)
OWN = constexpr(11)
CONDITIONS = constexpr(17)  # their number, and for each a table of choices and the choice to look for


def kernel(function: Callable[..., None]) -> Any:
    """Compile a kernel that accepts any alignment of `source`, since a caller's view can start anywhere."""
    return triton.jit(do_not_specialize=["at"], do_not_specialize_on_alignment=["source"])(function)


@triton.jit
def pair(frame: tensor, start: constexpr) -> Any:
    return tl.load(frame + start).to(tl.int32), tl.load(frame + start + 1).to(tl.int32)


@triton.jit
def tile_count(height: tensor, width: tensor, ROWS: constexpr, COLUMNS: constexpr) -> tensor:
    return ((height + ROWS - 1) // ROWS) * ((width + COLUMNS - 1) // COLUMNS)


@triton.jit
def pixels_of(tile: tensor, width: tensor, ROWS: constexpr, COLUMNS: constexpr) -> Any:
    across = (width + COLUMNS - 1) // COLUMNS
    y = tile // across * ROWS + tl.arange(0, ROWS)[:, None]
    return y, tile % across * COLUMNS + tl.arange(0, COLUMNS)[None, :]


@triton.jit
def table(frame: tensor, entry: tensor, dtype: constexpr) -> tensor:
    return (frame + tl.load(frame + entry)).to(tl.pointer_type(dtype))


@triton.jit
def is_active(frame: tensor, sample: tensor) -> tensor:
    """Whether the sample has chosen every branch that this launch is in."""
    active = sample >= 0
    for k in range(tl.load(frame + CONDITIONS).to(tl.int32)):
        entry = CONDITIONS + 1 + 2 * k
        active &= tl.load(table(frame, entry, tl.int32) + sample) == tl.load(frame + entry + 1)
    return active


@triton.jit
def open_picture(source: tensor, frame: tensor, sample: tensor) -> Any:
    """The address of one sample, and its strides by channel, row and column."""
    return source + sample * tl.load(frame + 5), tl.load(frame + 6), tl.load(frame + 7), tl.load(frame + 8)


@triton.jit
def start(target: tensor, frame: tensor, ROWS: constexpr, COLUMNS: constexpr) -> Any:
    """This program's sample and channels, its pixels, which of them exist, and where they go."""
    channels = tl.load(frame).to(tl.int32)
    height, width = pair(frame, 3)
    tiles = tile_count(height, width, ROWS, COLUMNS)
    sample = (tl.program_id(0) // tiles).to(tl.int64)
    y, x = pixels_of(tl.program_id(0) % tiles, width, ROWS, COLUMNS)
    real = (y < height) & (x < width)
    area = height.to(tl.int64) * width
    places = target + (sample * channels * area + y.to(tl.int64) * width + x)
    out = places, area, channels, real, table(frame, SCALING, tl.float32)
    return sample, channels, y, x, real, out


@triton.jit
def read(picture: tl.tuple, channel: tensor, y: tensor, x: tensor, mask: tensor) -> tensor:
    return tl.load(picture[0] + (picture[1] * channel + picture[2] * y + picture[3] * x), mask, other=0)


@triton.jit
def write(out: tl.tuple, channel: tensor, value: tensor, SCALES: constexpr) -> None:
    """Store one channel of the tile, and if it `SCALES`, convert and normalise it on the way."""
    places, area, channels, real, scaling = out
    if not SCALES:
        result = value
    else:
        result = value.to(tl.float32) * tl.load(scaling + channel) + tl.load(scaling + channels + channel)
    tl.store(places + area * channel, result.to(places.dtype.element_ty), real)


@triton.jit
def clip(value: tensor, low: tensor, high: tensor) -> tensor:
    """Clamp the value. NaN stays NaN, as in torch."""
    return tl.where(value < low, low, tl.where(value > high, high, value))


@triton.jit
def rounded(value: tensor, IS_INTEGER: constexpr) -> tensor:
    if IS_INTEGER:
        value = clip(tl.floor(value + 0.5), 0.0, 255.0)
    return value
