"""The filter that resizes one axis, with torch's weights to the last bit."""

import numpy as np
from numpy import ndarray

from .compiler import helper, inline
from .memory import load_unmasked, store
from .vectors import LANES, Vector, doubles, floor, ints, lane, maximum, minimum, ramp, round_up, where

START, COUNT, PAIRS = range(3)
"""The rows of a filter's table, which has a column for each output pixel.

They hold the first input pixel that it blends, and their number. From `PAIRS` on, each word holds the
weights of two pixels as 16-bit integers.
"""


@helper
def make_filter(
    offset: float, span: float, size: int, cubic: bool, antialias: bool
) -> tuple[ndarray, ndarray, int]:
    """Return the filter from `span` pixels, after `offset`, to `size`: its table, its weights, and a shift.

    Floats use `weights[k, pixel]`. Bytes use those in the table, which count in units of `2**-shift`.
    """
    length = int(np.ceil(offset + span))
    scale = span / size
    stretch = max(scale, 1.0) if antialias else 1.0
    support = (2 if cubic else 1) * stretch
    if span == size:  # the filter is zero at every other pixel
        support = 1.0
    taps = round_up(int(2 * support) + 1, 2)
    padded_size = round_up(size, LANES)
    table = np.empty((PAIRS + taps // 2, padded_size), np.int32)
    weights = np.zeros((taps, padded_size))
    a = -0.5 if antialias else -0.75  # the parameter of the cubic filter, as in torch
    largest = doubles(0)
    for o in range(0, size, LANES):
        centre = (doubles(minimum(ramp() + o, size - 1)) + 0.5) * scale - 0.5 + offset
        low = floor(centre - support) + 1
        high = 0 - floor(0 - (centre + support))
        start = minimum(maximum(low, 0), length - 1)
        if antialias:  # Without it, a pixel outside counts as the one at the edge.
            low = start
            high = minimum(high, length)
        store(table, (START, o), start)
        store(table, (COUNT, o), maximum(minimum(high, length) - start, 1))
        total = doubles(0)
        for k in range(taps):
            i = low + k
            d = maximum(i - centre, centre - i) * (1 / stretch)
            weight = 1 - d
            if cubic:
                weight = where(d < 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (d - 1) * (d - 2) * (d - 2))
            weight = where(i < high, weight, 0)
            total = total + weight
            tap = minimum(maximum(i, 0), length - 1) - start
            for j in range(k if antialias else 0, k + 1):
                store(weights, (j, o), load_unmasked(weights, (j, o)) + where(tap == j, weight, 0))
        for k in range(taps):
            weight = load_unmasked(weights, (k, o)) / total
            store(weights, (k, o), weight)
            largest = maximum(largest, weight)
    shift = 22
    for k in range(LANES):
        while 0.5 + lane(largest, k) * (1 << shift) >= 2**15:
            shift -= 1
    for o in range(0, size, LANES):
        for k in range(0, taps, 2):
            first = _round(load_unmasked(weights, (k, o)) * (1 << shift))
            second = _round(load_unmasked(weights, (k + 1, o)) * (1 << shift))
            store(table, (PAIRS + k // 2, o), first & 0xFFFF | second << 16)
    return table, weights, shift


@inline
def _round(value: Vector) -> Vector:
    """Round half away from zero."""
    return ints(where(value < 0, value - 0.5, value + 0.5))
