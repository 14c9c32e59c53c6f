"""The primitive steps: what transforms say, and all that backends need to understand.

Every tensor in a step is on the CPU and has one row for each sample.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from .._tree import Path
from ..keypoints import KeypointLayout

Size = tuple[int, int]
BRIGHTNESS, CONTRAST, SATURATION, HUE = range(4)


@dataclass(frozen=True, kw_only=True)
class Step:
    def row(self, index: int) -> Self:
        """This step for one sample of the batch."""
        rows = {name: x[index : index + 1] for name, x in vars(self).items() if isinstance(x, Tensor)}
        return replace(self, **rows)


@dataclass(frozen=True, kw_only=True)
class Warp(Step):
    """A move of the picture. `matrix` (B, 3, 3) maps input to output edge coordinates."""

    matrix: Tensor
    size: Size
    interpolation: str = "nearest-exact"
    fill: Any = None
    """The value outside the picture. A backend sees None or a tuple with one number for each channel."""


@dataclass(frozen=True, kw_only=True)
class Gather(Warp):
    """Pad, crop or flip: output pixel (y, x) is input pixel (rows[y], columns[x]).

    Padding has a negative index `~i`. It takes `fill` or, where that is None, repeats input pixel `i`.
    """

    rows: Tensor
    columns: Tensor
    pads: bool = False

    def then(self, other: "Gather") -> "Gather":
        """One gather that does both. At most one of them may pad."""

        def chain(first: Tensor, second: Tensor) -> Tensor:
            index = first.gather(1, source_index(second))
            return torch.where(second < 0, ~index, index)

        return Gather(
            matrix=other.matrix @ self.matrix,
            size=other.size,
            fill=self.fill if self.pads else other.fill,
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
    """Any invertible matrix. `tilts` says that some draw could take a row off the horizontal."""

    tilts: bool


@dataclass(frozen=True, kw_only=True)
class Color(Step):
    """Colour operations in each sample's own order. `operations` and `factors` are (B, n).

    Contrast blends with a per-image statistic: the mean grey level at that point in the order.
    """

    operations: Tensor
    factors: Tensor


@dataclass(frozen=True, kw_only=True)
class Noise(Step):
    """Gaussian noise that is a function of a 32-bit seed and the position, and so alike on any device."""

    seeds: Tensor
    mean: float
    sigma: float
    clip: bool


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


def source_index(index: Tensor) -> Tensor:
    """The input pixel behind each index of a `Gather`, padding or not."""
    return torch.where(index < 0, ~index, index)


def axis_matrix(scale_x: Any, shift_x: Any, scale_y: Any, shift_y: Any, count: int) -> Tensor:
    """The matrices of `x -> scale * x + shift` on each axis."""
    matrix = torch.eye(3, dtype=torch.float64).repeat(count, 1, 1)
    matrix[:, 0, 0], matrix[:, 0, 2], matrix[:, 1, 1], matrix[:, 1, 2] = scale_x, shift_x, scale_y, shift_y
    return matrix
