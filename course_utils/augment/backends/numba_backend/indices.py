"""The rows and columns that a `Gather` reads. This is `Gather.indices`, compiled."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy import ndarray

from ...steps import Gather, Size
from ..checked import Axes, require
from .compiler import helper, kernel


def gather_indices(step: Gather, count: int, source: Size) -> Axes:
    """Return the step's `indices`. They cannot point outside `source`."""
    window = step.top, step.y_step, step.left, step.x_step
    is_small = count == 1 and np.ndarray not in map(type, window)
    make = _remembered_tables if is_small else _tables
    rows, columns, pads = make(window, step.padding_mode, count, step.size, source)
    require(step.pads or not pads, step)
    return rows, columns


def _tables(
    window: tuple[Any, ...], mode: str, count: int, size: Size, source: Size
) -> tuple[ndarray, ndarray, bool]:
    windows = np.empty((4, count), np.int64)
    for row, values in enumerate(window):
        windows[row] = values
    rows = np.empty((count, size[0]), np.int32)
    columns = np.empty((count, size[1]), np.int32)
    pads = _fill_tables(rows, columns, windows, *source, mode == "reflect", mode == "symmetric")
    return rows, columns, pads


_remembered_tables = lru_cache(maxsize=512)(_tables)  # small samples take the same few crops again and again


@kernel
def _fill_tables(
    rows: ndarray, columns: ndarray, windows: ndarray, height: int, width: int, reflect: bool, symmetric: bool
) -> bool:
    """Return whether any index is padding."""
    pads_rows = _fill_axis(rows, windows[0], windows[1], height, reflect, symmetric)
    pads_columns = _fill_axis(columns, windows[2], windows[3], width, reflect, symmetric)
    return pads_rows or pads_columns


@helper
def _fill_axis(
    table: ndarray, starts: ndarray, steps: ndarray, side: int, reflect: bool, symmetric: bool
) -> bool:
    pads = False
    period = max(1, 2 * side - 2) if reflect else 2 * side
    mirror = period if reflect else period - 1
    for n in range(table.shape[0]):
        for k in range(table.shape[1]):
            index = starts[n] + steps[n] * k
            if 0 <= index < side:
                table[n, k] = index
                continue
            pads = True
            if reflect or symmetric:
                phase = index % period
                table[n, k] = ~min(phase, mirror - phase)
            else:
                table[n, k] = ~min(max(index, 0), side - 1)
    return pads
