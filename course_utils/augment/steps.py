"""The primitive steps: what transforms say, and all that backends need to understand.

Every tensor in a step is on the CPU and has one row for each sample.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, reduce
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from .._core.tree import Path
from ..keypoints import KeypointLayout

Size = tuple[int, int]
# The operations of a Color step. The first four are stored in ColorJitter's parameters.
BRIGHTNESS, CONTRAST, SATURATION, HUE, GRAYSCALE, POSTERIZE, SOLARIZE, AUTOCONTRAST, EQUALIZE, SHARPNESS = (
    range(10)
)
NOTHING = -1


@dataclass(frozen=True, kw_only=True)
class Step:
    def select(self, rows: slice | Tensor) -> Self:
        """This step for some samples of the batch."""
        return replace(self, **{name: x[rows] for name, x in vars(self).items() if isinstance(x, Tensor)})

    def row(self, index: int) -> Self:
        return self.select(slice(index, index + 1))


@dataclass(frozen=True, kw_only=True)
class Warp(Step):
    """A move of the picture. `matrix` (B, 3, 3) maps input to output edge coordinates."""

    matrix: Tensor
    size: Size
    interpolation: str = "nearest-exact"
    fill: Any = None
    """The value outside the picture. A backend sees None or a tuple with one number for each channel."""
    pads: bool = False
    """Whether some draw could reach outside the picture."""


@dataclass(frozen=True, kw_only=True)
class Gather(Warp):
    """Pad, crop or flip: output pixel (y, x) is input pixel (rows[y], columns[x]).

    Padding has a negative index `~i`. It takes `fill` or, where that is None, repeats input pixel `i`.
    """

    rows: Tensor
    columns: Tensor

    def then(self, other: "Gather") -> "Gather":
        """One gather that does both. At most one of them may pad."""

        def chain(first: Tensor, second: Tensor) -> Tensor:
            if not other.pads:
                return first.gather(1, second)
            return first.gather(1, source_index(second)) ^ (second >> 63)

        return Gather(
            matrix=other.matrix @ self.matrix,
            size=other.size,
            fill=other.fill if other.pads else self.fill,
            rows=chain(self.rows, other.rows),
            columns=chain(self.columns, other.columns),
            pads=self.pads or other.pads,
        )


@dataclass(frozen=True, kw_only=True)
class Resample(Warp):
    """Resize a box of whole pixels to `size`. `boxes` (B, 4) holds top, left, height and width."""

    boxes: Tensor
    antialias: bool


@dataclass(frozen=True, kw_only=True)
class Affine(Warp):
    """Any invertible matrix. `tilts` says that some draw could take a row off the horizontal.

    Unless it `pads`, the output lies within the input, and the border does not fade into `fill`.
    """

    tilts: bool
    pads: bool = True

    def inverse(self) -> Tensor:
        """(B, 2, 3), from output to input."""
        a, b, x, c, d, y = self.matrix[:, :2].flatten(1).T
        return (torch.stack([d, -b, b * y - d * x, -c, a, c * x - a * y]) / (a * d - b * c)).T.unflatten(
            1, (2, 3)
        )


@dataclass(frozen=True, kw_only=True)
class Color(Step):
    """Colour operations in each sample's own order. `operations` and `factors` are (B, n).

    Contrast, autocontrast and equalize use a statistic of the image as it is at that point in the order.
    A factor is v2's argument: bits for posterize, and for solarize a share of the range.
    A sample has contrast at most once, and the operations from posterize on need a step with n = 1.
    """

    operations: Tensor
    factors: Tensor
    possible: frozenset[int]
    """The operations that any draw could have given."""


@dataclass(frozen=True, kw_only=True)
class Noise(Step):
    """Gaussian noise that is a function of a 32-bit seed and the position, and so alike on any device."""

    seeds: Tensor
    mean: float
    sigma: float
    clip: bool


@dataclass(frozen=True, kw_only=True)
class Blur(Step):
    """A separable filter with reflected borders. `across` and `down` hold an odd number of weights."""

    across: Tensor
    down: Tensor


@dataclass(frozen=True, kw_only=True)
class Erase(Step):
    """Overwrite `boxes` (top, left, height, width) with `value`, or if it is None with noise from `seeds`."""

    boxes: Tensor
    value: tuple[Any, ...] | None
    seeds: Tensor


@dataclass(frozen=True, kw_only=True)
class Branch(Step):
    """Sample `i` takes the steps `options[choice[i]]`. Every option ends at `size` and keeps the dtype."""

    choice: Tensor
    options: tuple[tuple[Step, ...], ...]
    size: Size

    def select(self, rows: slice | Tensor) -> Self:
        options = tuple(tuple(step.select(rows) for step in option) for option in self.options)
        return replace(self, choice=self.choice[rows], options=options)

    @property
    def matrix(self) -> Tensor:
        matrices = torch.stack([total_matrix(option, len(self.choice)) for option in self.options])
        return matrices[self.choice, torch.arange(len(self.choice))]


@dataclass(frozen=True, kw_only=True)
class Convert(Step):
    """A change of dtype. A backend sees one dtype, never a dict by type."""

    dtype: Any
    scale: bool


@dataclass(frozen=True, kw_only=True)
class Standardize(Step):
    mean: tuple[float, ...]
    std: tuple[float, ...]


@dataclass(frozen=True, kw_only=True)
class AsImage(Step):
    """Return images as `tv_tensors.Image`. Never reaches a backend."""


@dataclass(frozen=True, kw_only=True)
class Relabel(Step):
    """What a mirror does to names, in the `chosen` samples. Never reaches a backend."""

    chosen: Tensor
    horizontal: bool
    layout: KeypointLayout | None
    swap: tuple[tuple[Path, Path], ...]


def walk(steps: Sequence[Step]) -> Iterator[Step]:
    """Every step, those inside branches included."""
    for step in steps:
        yield step
        for option in step.options if isinstance(step, Branch) else ():
            yield from walk(option)


def moves(steps: Sequence[Step]) -> list[Warp | Branch]:
    """The steps that can move the picture."""
    return [s for s in steps if isinstance(s, Warp | Branch) and any(isinstance(x, Warp) for x in walk([s]))]


def output_size(steps: Sequence[Step], size: Size) -> Size:
    return next((step.size for step in reversed(steps) if isinstance(step, Warp | Branch)), size)


def total_matrix(steps: Sequence[Step], count: int) -> Tensor:
    identity = torch.eye(3, dtype=torch.float64).expand(count, 3, 3)
    return reduce(lambda total, step: step.matrix @ total, moves(steps), identity)


@cache
def normal_quantiles() -> Tensor:
    """65,536 evenly likely values of a standard normal. The top 16 bits of a hash pick one."""
    return torch.special.ndtri((torch.arange(2**16, dtype=torch.float64) + 0.5) / 2**16).float()


def source_index(index: Tensor) -> Tensor:
    """The input pixel behind each index of a `Gather`, padding or not."""
    return index ^ (index >> 63)  # ~index where it is negative


def axis_matrix(scale_x: Any, shift_x: Any, scale_y: Any, shift_y: Any, count: int) -> Tensor:
    """The matrices of `x -> scale * x + shift` on each axis."""
    matrix = np.zeros((count, 9))  # NumPy takes a third of torch's time for such small jobs
    for entry, value in ((0, scale_x), (2, shift_x), (4, scale_y), (5, shift_y), (8, 1)):
        matrix[:, entry] = value.numpy() if isinstance(value, Tensor) else value
    return torch.from_numpy(matrix.reshape(count, 3, 3))
