"""Lists of steps, and the steps that only steer the engine."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ..._core.tree import Path
from ...keypoints import KeypointLayout
from ._base import Size, Step, Warp
from ._tensors import as_float, like, upload


@dataclass(kw_only=True)
class Nested(Step):
    """A step that holds several lists of steps."""

    options: Sequence[Sequence[Step]]

    def select(self, rows: slice | np.ndarray) -> Self:
        return super().select(rows).replace(options=[[x.select(rows) for x in each] for each in self.options])

    def run(self, planes: Tensor) -> Tensor:
        return self.run_options(planes, run)

    def run_options(self, planes: Tensor, backend: Callable[[Tensor, Sequence[Step]], Tensor]) -> Tensor:
        """Carry the step out, and have `backend` run the options."""
        raise NotImplementedError


@dataclass(kw_only=True)
class Branch(Nested):
    """Sample `i` takes the steps `options[choice[i]]`. Every option ends at `size` and keeps the dtype."""

    choice: np.ndarray
    size: Size

    def matrix(self, count: int) -> np.ndarray:
        matrices = np.stack([total_matrix(option, count) for option in self.options])
        return matrices[self.choice, np.arange(count)]

    def run_options(self, planes: Tensor, backend: Callable[[Tensor, Sequence[Step]], Tensor]) -> Tensor:
        """Have `backend` run each option on the samples that chose it."""
        results = []
        for number, option in enumerate(self.options):
            (rows,) = np.nonzero(self.choice == number)
            if len(rows) == len(planes) > 0:  # nothing needs to be copied out and back
                return backend(planes, option)
            if len(rows):
                chosen = planes[upload(rows, planes.device)]
                results.append(backend(chosen, [step.select(rows) for step in option]))
        grouped_by_option = self.choice.argsort(kind="stable")
        return torch.cat(results)[upload(grouped_by_option.argsort(), planes.device)]


@dataclass(kw_only=True)
class Blend(Nested):
    """The sum of what each of `options` makes of the image, times `weights` (B, options). For images only."""

    weights: np.ndarray

    def run_options(self, planes: Tensor, backend: Callable[[Tensor, Sequence[Step]], Tensor]) -> Tensor:
        total = torch.zeros_like(as_float(planes), memory_format=torch.contiguous_format)
        for option, weight in zip(self.options, like(self.weights.T, total), strict=True):
            total.addcmul_(backend(planes, option) if option else planes, weight[:, None, None, None])
        return total.to(planes.dtype)  # as in v2, which rounds down


@dataclass(kw_only=True)
class AsImage(Step):
    """Return images as `tv_tensors.Image`. Never reaches a backend."""


@dataclass(kw_only=True)
class AsTensor(Step):
    """Return PIL images as plain tensors or, if `typed`, the typed targets. Never reaches a backend."""

    typed: bool
    scales: type | tuple[()] = ()
    """The type of the images whose bytes become floats up to 1."""


@dataclass(kw_only=True)
class KeepBoxes(Step):
    """Cut boxes down to `windows` (top, left, height, width), and empty those whose centre is outside.

    It acts in the `chosen` samples, and never reaches a backend.
    """

    windows: np.ndarray
    chosen: np.ndarray


@dataclass(kw_only=True)
class Relabel(Step):
    """Exchange left and right keypoints, and the `swap` pairs, in the `chosen` samples of a flip.

    Never reaches a backend.
    """

    chosen: np.ndarray
    layout: KeypointLayout | None
    horizontal: bool = True
    swap: tuple[tuple[Path, Path], ...] = ()


def run(planes: Tensor, steps: Sequence[Step]) -> Tensor:
    """Run the steps in plain torch. This is the reference backend, and differentiable in the image."""
    memory = planes.untyped_storage().data_ptr()
    for step in steps:
        if isinstance(step, Warp | Branch) and planes.numel() == 0:
            planes = planes.new_empty(*planes.shape[:2], *step.size)
        else:
            planes = step.run(planes)
    if planes.untyped_storage().data_ptr() == memory:  # there was nothing to do, or only a view to take
        return planes.clone(memory_format=torch.contiguous_format)
    return planes.contiguous()


def walk(steps: Sequence[Step]) -> Iterator[Step]:
    """Yield every step, those inside branches included."""
    for step in steps:
        yield step
        if isinstance(step, Nested):
            for option in step.options:
                yield from walk(option)


def geometric_steps(steps: Sequence[Step]) -> list[Warp | Branch]:
    """Return the warps, and the branches that hold a warp."""
    return [
        step
        for step in steps
        if isinstance(step, Warp) or (isinstance(step, Branch) and any(map(geometric_steps, step.options)))
    ]


def output_size(steps: Sequence[Step], size: Size) -> Size:
    """Return the size that an image of `size` has after the steps."""
    for step in reversed(steps):
        if isinstance(step, (Warp, Branch)):
            return step.size
    return size


def total_matrix(steps: Sequence[Step], count: int) -> np.ndarray:
    """Return the matrices (count, 3, 3) from the input of the first step to the output of the last."""
    matrices = [step.matrix(count) for step in geometric_steps(steps)]
    if len(matrices) < 2:
        return np.array(matrices[0], np.float64) if matrices else np.tile(np.eye(3), (count, 1, 1))
    # `@` would call BLAS once for each sample.
    return reduce(lambda total, matrix: np.einsum("nij,njk->nik", matrix, total, dtype=np.float64), matrices)
