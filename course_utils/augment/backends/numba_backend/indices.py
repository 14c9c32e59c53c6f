"""The rows and columns that a `Gather` reads. This is `Gather.indices`, compiled."""

import numpy as np
from numpy import ndarray

from ...steps import Gather, Size
from ..checked import Axes, require
from .compiler import kernel


def gather_indices(step: Gather, count: int, source: Size) -> Axes:
    """Return the step's `indices`. They cannot point outside `source`."""
    rows = np.empty((count, step.size[0]), np.int32)
    columns = np.empty((count, step.size[1]), np.int32)
    modes = step.padding_mode == "reflect", step.padding_mode == "symmetric"
    pads = _fill_tables((rows, columns), step.windows(count), (int(source[0]), int(source[1])), *modes)
    require(step.pads or not pads, step)
    return rows, columns


@kernel
def _fill_tables(tables: Axes, windows: ndarray, source: Size, reflect: bool, symmetric: bool) -> bool:
    """Return whether any index is padding."""
    pads = False
    for axis in range(2):
        table, side = tables[axis], source[axis]
        period = max(1, 2 * side - 2) if reflect else 2 * side
        mirror = period if reflect else period - 1
        for n in range(table.shape[0]):
            start, step = windows[2 * axis, n], windows[2 * axis + 1, n]
            for k in range(table.shape[1]):
                index = start + step * k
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
