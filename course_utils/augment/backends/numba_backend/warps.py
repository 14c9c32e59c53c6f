"""Gathers and affine warps."""

import numpy as np
from numpy import ndarray

from .compiler import f32, helper, index, inline, kernel
from .memory import copy, load, load_unmasked, store, take, take_pairs
from .vectors import (
    LANES,
    Vector,
    backwards,
    first_true,
    floats,
    floor,
    fma,
    ints,
    lane,
    larger,
    ramp,
    smaller,
    where,
)


@kernel
def gather(
    source: ndarray,
    target: ndarray,
    first: int,
    active: ndarray,
    rows: ndarray,
    columns: ndarray,
    fill: ndarray,
    fills: bool,
) -> None:
    count, channels, height, width = target.shape
    for b in range(count):
        n = first + b
        if not active[n]:
            copy(source[b], target[b])
            continue
        # Often most of a row is one run of neighbours, forwards or backwards, which needs no picking.
        start, end, step = _longest_run(columns[n])
        origin = columns[n, start]
        for c in range(channels):
            old, new, value = source[b, c], target[b, c], fill[c]
            for y in range(height):
                row = rows[index(n), index(y)]
                if row < 0 and fills:
                    for x in range(0, width, LANES):
                        store(new, (y, x), value)
                    continue
                row = ~row if row < 0 else row
                if step > 0:
                    for x in range(0, end - start, LANES):
                        store(new, (y, start + x), load_unmasked(old, (row, origin + x)))
                else:
                    for x in range(0, end - start, LANES):
                        store(
                            new, (y, start + x), backwards(load_unmasked(old, (row, origin - x - LANES + 1)))
                        )
                for k in range(0, width - (end - start), LANES):
                    x = k if k < start else k + end - start
                    chosen = load(columns, (n, x))
                    pixels = take(old, (row,), larger(chosen, -1 - chosen))
                    store(new, (y, x), where(chosen >= 0, pixels, value) if fills else pixels)


@helper
def _longest_run(columns: ndarray) -> tuple[int, int, int]:
    """The start, end and direction of the longest run of whole vectors that hold neighbouring columns."""
    best, start, direction = (0, 0, 0), 0, 0
    for x in range(0, len(columns) - LANES + 1, LANES):
        chosen, origin = load(columns, (x,)), columns[x]
        step = 1 if columns[x + 1] > origin else -1
        if first_true((chosen < 0) | (chosen != origin + step * ramp())) < LANES:
            direction = 0
            continue
        if step != direction or origin != columns[x - 1] + step:
            start, direction = x, step
        if x + LANES - start > best[1] - best[0]:
            best = start, x + LANES, step
    return best


@inline
def _locate(line: tuple[float, ...], row: int, columns: Vector, side: int, pads: bool) -> Vector:
    """One coordinate in the input of some output pixels, at most half a pixel outside it, and never NaN.

    The order of the sums is the torch backend's, so that both round a tie the same way.
    """
    place = line[0] * (columns + 0.5) + line[1] * (f32(row) + f32(0.5)) + line[2]
    margin = -0.5 if pads else 0.5
    return smaller(larger(place, margin), side - margin)


@helper
def _lines(inverse: ndarray) -> tuple[tuple[float, ...], tuple[float, ...]]:
    return (inverse[0, 0], inverse[0, 1], inverse[0, 2]), (inverse[1, 0], inverse[1, 1], inverse[1, 2])


@kernel
def affine_nearest(
    source: ndarray,
    target: ndarray,
    first: int,
    active: ndarray,
    rows: ndarray,
    columns: ndarray,
    inverse: ndarray,
    pads: bool,
    fill: ndarray,
) -> None:
    count, channels, height, width = source.shape
    for b in range(count):
        n = first + b
        if not active[n]:
            copy(source[b], target[b])
            continue
        planes, results = source[b].reshape(channels, -1), target[b].reshape(channels, -1)
        (to_x, to_y), out_width = _lines(inverse[n]), target.shape[3]
        # Where a warp neither turns nor stretches much, a vector comes from a few runs of neighbours.
        gentle = (abs(to_x[0] - 1) + abs(to_y[0])) * LANES < 3 and columns[n, 0] < columns[n, -1]
        for y in range(target.shape[2]):
            row = rows[n, y]
            for x in range(0, out_width, LANES):
                chosen, here = load(columns, (n, x)), y * out_width + x  # the next row overwrites any excess
                xs = ints(floor(_locate(to_x, row, chosen, width, pads)))
                ys = ints(floor(_locate(to_y, row, chosen, height, pads)))
                inside = (xs >= 0) & (xs < width) & (ys >= 0) & (ys < height)
                places = where(inside, ys * width + xs, 0)
                starts = places - ramp()
                if not gentle or first_true(inside & (starts < 0)) < LANES:
                    for c in range(channels):
                        store(results, (c, here), where(inside, take(planes, (c,), places), fill[index(c)]))
                    continue
                for c in range(channels):
                    store(results, (c, here), fill[index(c)])
                while first_true(inside) < LANES:
                    start = lane(starts, first_true(inside))
                    run, inside = inside & (starts == start), inside & (starts != start)
                    for c in range(channels):
                        store(
                            results, (c, here), where(run, load(planes, (c, start)), load(results, (c, here)))
                        )


@inline
def _taps(xs: Vector, ys: Vector, height: int, width: int, fades: bool) -> tuple[Vector, tuple[Vector, ...]]:
    """The top left of four taps, in a plane with a border of zeros, and the weights for `_mix`."""
    cover = floats(1)
    if fades:  # as in v2, the border fades into the fill by how much of a pixel is inside
        cover = smaller(smaller(xs, width - xs) + 0.5, 1) * smaller(smaller(ys, height - ys) + 0.5, 1)
    xs, ys = xs + 0.5, ys + 0.5
    column, row = smaller(ints(xs), width + 1), smaller(ints(ys), height + 1)
    return row * (width + 3) + column, (xs - column, ys - row, cover)


@inline
def _mix(a: Vector, b: Vector, c: Vector, d: Vector, weights: tuple[Vector, ...], fill: float) -> Vector:
    across, down, cover = weights
    upper, lower = fma(b - a, across, a), fma(d - c, across, c)
    return fma(fma(lower - upper, down, upper) - fill, cover, fill)


@kernel
def affine_floats(
    source: ndarray,
    target: ndarray,
    first: int,
    active: ndarray,
    rows: ndarray,
    columns: ndarray,
    inverse: ndarray,
    pads: bool,
    fill: ndarray,
    fades: bool,
) -> None:
    count, channels, height, width = source.shape
    padded = np.zeros((channels, (height + 3) * (width + 3) + LANES), f32)
    for b in range(count):
        n = first + b
        if not active[n]:
            copy(source[b], target[b])
            continue
        for c in range(channels):
            for y in range(height):
                for x in range(0, width, LANES):
                    store(padded, (c, (y + 1) * (width + 3) + 1 + x), load(source, (b, c, y, x)))
        to_x, to_y = _lines(inverse[n])
        for y in range(target.shape[2]):
            row = rows[n, y]
            for x in range(0, target.shape[3], LANES):
                chosen = load(columns, (n, x))
                xs, ys = _locate(to_x, row, chosen, width, pads), _locate(to_y, row, chosen, height, pads)
                places, weights = _taps(xs, ys, height, width, fades)
                for c in range(channels):
                    p, q = take_pairs(padded, (c,), places)
                    r, s = take_pairs(padded, (c,), places + (width + 3))
                    store(target, (b, c, y, x), _mix(p, q, r, s, weights, fill[index(c)]))


@kernel
def affine_bytes(
    source: ndarray,
    target: ndarray,
    first: int,
    active: ndarray,
    rows: ndarray,
    columns: ndarray,
    inverse: ndarray,
    pads: bool,
    fill: ndarray,
    fades: bool,
) -> None:
    """Fetching scattered pixels is the cost, so up to four channels are packed into each word."""
    count, channels, height, width = source.shape
    packed = np.zeros((height + 3) * (width + 3) + LANES, np.int32)
    for b in range(count):
        n = first + b
        if not active[n]:
            copy(source[b], target[b])
            continue
        to_x, to_y = _lines(inverse[n])
        for group in range(0, channels, 4):
            end = min(group + 4, channels)
            for y in range(height):
                for x in range(0, width, LANES):
                    word = ints(0)
                    for c in range(end - 1, group - 1, -1):
                        word = word << 8 | load(source, (b, c, y, x))
                    store(packed, ((y + 1) * (width + 3) + 1 + x,), word)
            for y in range(target.shape[2]):
                row = rows[n, y]
                for x in range(0, target.shape[3], LANES):
                    chosen = load(columns, (n, x))
                    xs, ys = _locate(to_x, row, chosen, width, pads), _locate(to_y, row, chosen, height, pads)
                    places, weights = _taps(xs, ys, height, width, fades)
                    p, q = take_pairs(packed, (), places)
                    r, s = take_pairs(packed, (), places + (width + 3))
                    for c in range(group, end):
                        mixed = _mix(p & 255, q & 255, r & 255, s & 255, weights, f32(fill[index(c)]))
                        store(target, (b, c, y, x), mixed + 0.5)
                        p, q, r, s = p >> 8, q >> 8, r >> 8, s >> 8
