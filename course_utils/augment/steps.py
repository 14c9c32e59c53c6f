"""The primitive steps. Transforms describe their work in them, and backends know nothing else.

Every tensor in a step is on the CPU and has one row for each sample.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from .._core.tree import Path
from ..keypoints import KeypointLayout

Size = tuple[int, int]

# The operations of a Color step. ColorJitter's stored parameters hold the codes from 0 to 3.
NOTHING = -1
BRIGHTNESS = 0
CONTRAST = 1
SATURATION = 2
HUE = 3
GRAYSCALE = 4
POSTERIZE = 5
SOLARIZE = 6
AUTOCONTRAST = 7
EQUALIZE = 8
SHARPNESS = 9


@dataclass(frozen=True, kw_only=True)
class Step:
    """One operation on a batch, with the parameters of every sample."""

    def select(self, rows: slice | Tensor) -> Self:
        """Return this step for some samples of the batch."""
        selected = {name: value[rows] for name, value in vars(self).items() if isinstance(value, Tensor)}
        return replace(self, **selected)

    def row(self, index: int) -> Self:
        """Return this step for one sample, as a batch of one."""
        return self.select(slice(index, index + 1))


@dataclass(frozen=True, kw_only=True)
class Warp(Step):
    """A step that moves pixels. `matrix` (B, 3, 3) maps input to output edge coordinates."""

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
        """Return one gather that does this one and then `other`. At most one of them may pad."""

        def chain(first: Tensor, second: Tensor) -> Tensor:
            if not other.pads:
                return first.gather(1, second)
            chained = first.gather(1, source_index(second))
            return _invert_where_negative(chained, second)  # what `second` pads is still padding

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
    """A warp by any invertible matrix.

    `tilts` says that some draw could turn the picture's rows away from the horizontal. If `pads` is False,
    the output lies within the input, and the border does not fade into `fill`.
    """

    tilts: bool
    pads: bool = True

    def inverse(self) -> Tensor:
        """Return the matrices (B, 2, 3) from output to input coordinates."""
        a, b, x, c, d, y = self.matrix[:, :2].flatten(1).T
        determinant = a * d - b * c
        entries = torch.stack([d, -b, b * y - d * x, -c, a, c * x - a * y]) / determinant
        return entries.T.unflatten(1, (2, 3))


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
    """Add Gaussian noise. It is a hash of a 32-bit seed and the position, so every device gives the same."""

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
    """Subtract `mean` and divide by `std`. Each holds one number, or one for each channel."""

    mean: tuple[float, ...]
    std: tuple[float, ...]


@dataclass(frozen=True, kw_only=True)
class AsImage(Step):
    """Return images as `tv_tensors.Image`. Never reaches a backend."""


@dataclass(frozen=True, kw_only=True)
class Relabel(Step):
    """Exchange left and right keypoints, and the `swap` pairs, in the `chosen` samples of a flip.

    Never reaches a backend.
    """

    chosen: Tensor
    horizontal: bool
    layout: KeypointLayout | None
    swap: tuple[tuple[Path, Path], ...]


def walk(steps: Sequence[Step]) -> Iterator[Step]:
    """Yield every step, those inside branches included."""
    for step in steps:
        yield step
        if isinstance(step, Branch):
            for option in step.options:
                yield from walk(option)


def geometric_steps(steps: Sequence[Step]) -> list[Warp | Branch]:
    """Return the warps, and the branches that hold a warp."""
    return [step for step in steps if isinstance(step, Warp | Branch) and _holds_warp(step)]


def _holds_warp(step: Step) -> bool:
    return any(isinstance(inner, Warp) for inner in walk([step]))


def output_size(steps: Sequence[Step], size: Size) -> Size:
    """Return the size that an image of `size` has after the steps."""
    for step in reversed(steps):
        if isinstance(step, Warp | Branch):
            return step.size
    return size


def total_matrix(steps: Sequence[Step], count: int) -> Tensor:
    """Return the matrices (B, 3, 3) from the input of the first step to the output of the last."""
    total = torch.eye(3, dtype=torch.float64).expand(count, 3, 3)
    for step in geometric_steps(steps):
        total = step.matrix @ total
    return total


@cache
def normal_quantiles() -> Tensor:
    """Return 65,536 equally likely values of a standard normal. The top 16 bits of a hash pick one."""
    probabilities = (torch.arange(2**16, dtype=torch.float64) + 0.5) / 2**16
    return torch.special.ndtri(probabilities).float()


def source_index(index: Tensor) -> Tensor:
    """Return the input pixel behind each index of a `Gather`, whether it is padding or not."""
    return _invert_where_negative(index, index)


def _invert_where_negative(values: Tensor, signs: Tensor) -> Tensor:
    """Compute `torch.where(signs < 0, ~values, values)` for int64, in fewer operations."""
    return values ^ (signs >> 63)  # the shift gives all ones for a negative number, and otherwise zero


def axis_matrix(scale_x: Any, shift_x: Any, scale_y: Any, shift_y: Any, count: int) -> Tensor:
    """Return the matrices (B, 3, 3) of `x -> scale * x + shift` on each axis.

    Each scale and shift is a number, or a tensor with one for each sample.
    """
    matrix = np.zeros((count, 3, 3))  # NumPy takes a third of torch's time for such small jobs
    entries = {(0, 0): scale_x, (0, 2): shift_x, (1, 1): scale_y, (1, 2): shift_y, (2, 2): 1}
    for (row, column), value in entries.items():
        matrix[:, row, column] = value.numpy() if isinstance(value, Tensor) else value
    return torch.from_numpy(matrix)
