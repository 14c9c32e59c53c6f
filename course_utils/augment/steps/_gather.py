"""Padding, cropping and flipping."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ._base import Size, Warp, matrices_of
from ._tensors import pick, upload


@dataclass(kw_only=True)
class Gather(Warp):
    """Pad, crop or flip: output pixel (y, x) is input pixel (top + y_step * y, left + x_step * x).

    Each of the four is one integer, or an array with one for each sample. A step is 1, or -1 in a flip.
    A pixel outside the input takes `fill` or, where that is None, repeats the input by `padding_mode`.
    """

    top: int | np.ndarray = 0
    left: int | np.ndarray = 0
    y_step: int | np.ndarray = 1
    x_step: int | np.ndarray = 1
    padding_mode: str = "constant"

    def matrix(self, count: int) -> np.ndarray:
        # The centre of the first output pixel, at 0.5, comes from the centre of pixel (top, left).
        shift_x = 0.5 - self.x_step * (self.left + 0.5)
        shift_y = 0.5 - self.y_step * (self.top + 0.5)
        return matrices_of(count, self.x_step, 0, shift_x, 0, self.y_step, shift_y)

    def run(self, planes: Tensor) -> Tensor:
        count, _, height, width = planes.shape
        rows, columns = (upload(index, planes.device) for index in self.indices(count, (height, width)))
        rows = rows[:, :, None].long()
        columns = columns[:, None, :].long()
        outside = None if self.fill is None else (rows < 0) | (columns < 0)
        source_rows = torch.where(rows < 0, ~rows, rows)
        source_columns = torch.where(columns < 0, ~columns, columns)
        return pick(planes, source_rows, source_columns, outside, self.fill)

    def windows(self, count: int) -> np.ndarray:
        """Return each sample's `top`, `y_step`, `left` and `x_step`, as an array (4, count)."""
        windows = np.empty((4, count), np.int32)
        windows[0], windows[1], windows[2], windows[3] = self.top, self.y_step, self.left, self.x_step
        return windows

    def indices(self, count: int, source: Size) -> tuple[np.ndarray, np.ndarray]:
        """Return the input row behind each output row, (count, height), and the same for the columns.

        Padding has a negative index `~i`, where `i` is the pixel that it repeats if there is no fill.
        """
        rows = self._axis(self.top, self.y_step, count, self.size[0], source[0])
        columns = self._axis(self.left, self.x_step, count, self.size[1], source[1])
        return rows, columns

    def then(self, other: "Gather", source: Size) -> "Gather | None":
        """Return one gather that does this one, on an input of size `source`, and then `other`.

        There is none if `other` pads at a border that this one has moved.
        """
        if other.pads and (self.pads or self.size != source):
            return None
        padding = other if other.pads else self
        return padding.replace(
            size=other.size,
            top=self.top + self.y_step * other.top,
            left=self.left + self.x_step * other.left,
            y_step=self.y_step * other.y_step,
            x_step=self.x_step * other.x_step,
        )

    def _axis(
        self, start: int | np.ndarray, step: int | np.ndarray, count: int, length: int, side: int
    ) -> np.ndarray:
        index = np.reshape(start, (-1, 1)) + np.reshape(step, (-1, 1)) * np.arange(length)
        if self.pads:
            index = np.where((index < 0) | (index >= side), ~_repeated(index, side, self.padding_mode), index)
        return np.broadcast_to(index, (count, length)).astype(np.int32, order="C")


def _repeated(index: np.ndarray, side: int, mode: str) -> np.ndarray:
    """Return the pixel that padding repeats at each index."""
    if mode == "reflect":  # 0 1 2 1, 0 1 2 1, ...
        period = max(1, 2 * side - 2)
        return np.minimum(index % period, -index % period)
    if mode == "symmetric":  # 0 1 2 2 1 0, 0 1 2 2 1 0, ...
        return np.minimum(index % (2 * side), ~index % (2 * side))
    return index.clip(0, side - 1)
