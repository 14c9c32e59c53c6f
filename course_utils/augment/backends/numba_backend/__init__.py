"""The CPU backend: compiled kernels, run on a few images at a time so that they stay in the cache.

Each pixel of the batch is read from main memory once and written once, however many steps there are.
"""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from ... import steps as reference
from ...steps import Blend, Branch, Resample, Step
from .. import checked
from ..checked import TensorSpec
from .executing import as_array, execute
from .lowering import lower


def run(planes: Tensor, steps: Sequence[Step]) -> Tensor:
    """Run the steps in kernels, and each step that has no kernel by its own torch code."""
    spec = TensorSpec(planes.dtype, *planes.shape)
    stages, used = lower(steps, spec)
    if steps and not used:  # such as arithmetic in float64 or half precision
        step = steps[0]
        if isinstance(step, Branch | Blend):
            planes = step.run_options(planes, run)
        else:
            planes = reference.run(planes, [step])
        used = 1
    elif stages or used == len(steps):
        planes = execute(as_array(planes), spec, stages)
    return run(planes, steps[used:]) if used < len(steps) else planes


def run_rows(rows: Sequence[Tensor], steps: Sequence[Step], is_batch: bool) -> Tensor | None:
    """Do as `backends.run_rows` says, or return None if the first step has no kernel."""
    sizes = [row.shape[1:] for row in rows]
    heights, widths = zip(*sizes, strict=True)
    spec = TensorSpec(rows[0].dtype, len(rows), len(rows[0]), max(heights), max(widths))
    if len(set(sizes)) > 1:
        assert isinstance(steps[0], Resample)
        checked.boxes(steps[0], spec, sizes, np.float64)
    stages, used = lower(steps, spec)
    if steps and not used:
        return None
    sources = [getattr(row, "decode_planes", None) or as_array(row) for row in rows]
    planes = execute(sources, spec, stages, is_final=is_batch and used == len(steps))
    return run(planes, steps[used:]) if used < len(steps) else planes
