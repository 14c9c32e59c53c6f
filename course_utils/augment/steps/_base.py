"""The kinds of step."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

Size = tuple[int, int]


@dataclass(kw_only=True)
class Step:
    """One operation on a batch, with the parameters of every sample.

    Each array in a step has one row for each sample. They are NumPy arrays, because torch takes several times
    as long over such small jobs. Steps are shared between targets, so never change one in place.
    """

    def run(self, planes: Tensor) -> Tensor:
        """Carry the step out in plain torch, on a stack (B, C, H, W) on any device. Never write to it."""
        raise NotImplementedError

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some fields changed."""
        copy = object.__new__(type(self))  # `dataclasses.replace` takes five times as long
        copy.__dict__ = self.__dict__ | changes
        return copy

    def select(self, rows: slice | np.ndarray) -> Self:
        """Return this step for some samples of the batch."""
        arrays = {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray | Tensor)}
        return self.replace(**{name: array[rows] for name, array in arrays.items()})

    def row(self, index: int) -> Self:
        """Return this step for one sample, as a batch of one."""
        return self.select(slice(index, index + 1))


@dataclass(kw_only=True)
class Warp(Step):
    """A step that moves pixels. It runs on every image, mask and field, and its matrix moves the rest."""

    size: Size
    interpolation: str = "nearest-exact"
    fill: Any = None
    """The value outside the picture. `run` sees None or a tuple with one number for each channel."""
    pads: bool = False
    """Whether some draw could reach outside the picture."""
    bends: bool = False
    """Whether some draw could be other than affine. Points then follow its `move` method, if it has one."""
    clamps: bool = True
    """Whether boxes are cut off at the edges afterwards. As in v2, a flip and a plain resize leave them."""

    def matrix(self, count: int) -> np.ndarray:
        """Return the matrices (count, 3, 3) that map input to output edge coordinates."""
        raise NotImplementedError


@dataclass(kw_only=True)
class PixelStep(Step):
    """A step that changes the values of images, and touches no other target."""

    def for_image(self, name: object, dtype: torch.dtype, channels: int, index: int) -> Self:
        """Return the step for image number `index` of a sample, or raise an error that shows its `name`."""
        return self


def project(matrix: Any, x: Any, y: Any) -> tuple[Any, Any]:
    """Apply a matrix that may hold a perspective. Each entry `matrix[i][j]` broadcasts with `x` and `y`."""
    new_x, new_y, weight = (row[0] * x + row[1] * y + row[2] for row in matrix)
    return new_x / weight, new_y / weight


def compact(values: np.ndarray) -> Any:
    """Return an array (B,) or (B, n) as one column or n of them, or for a single sample as plain numbers.

    The same arithmetic works on both, and is far quicker on numbers than on arrays of one.
    """
    return values.tolist()[0] if len(values) == 1 else values.T


def matrices_of(count: int, *entries: Any) -> np.ndarray:
    """Return the matrices (count, 3, 3) whose first two rows hold six entries, each a number or a column."""
    if count == 1 and np.ndarray not in map(type, entries):
        return np.array([[entries[:3], entries[3:], (0, 0, 1)]], np.float64)
    columns = np.zeros((9, count))  # arithmetic on an entry is quickest where its values are neighbours
    columns[8] = 1
    for position, entry in enumerate(entries):
        if type(entry) is not int or entry:
            columns[position] = entry
    return columns.T.reshape(count, 3, 3)
