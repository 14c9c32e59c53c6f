"""Resizing, of the whole picture or of a random part."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..._core import validation
from .._engine.params import Draws, box_draws, drawn_boxes
from ..steps import Resample, Size, Step, axis_matrix
from .arguments import check_interpolation
from .base import Transform, random_boxes


class _Resampler(Transform):
    def __init__(self, interpolation: Any, antialias: bool | None) -> None:
        super().__init__()
        self.interpolation = check_interpolation(
            interpolation, ("nearest", "nearest-exact", "bilinear", "bicubic")
        )
        self.antialias = antialias is not None and validation.flag("antialias", antialias)

    def _resample(self, boxes: Tensor, size: Size) -> list[Step]:
        top, left, height, width = boxes.double().unbind(1)
        scale_x, scale_y = size[1] / width, size[0] / height
        matrix = axis_matrix(scale_x, -left * scale_x, scale_y, -top * scale_y, len(boxes))
        return [
            Resample(
                matrix=matrix,
                size=size,
                boxes=boxes,
                interpolation=self.interpolation,
                antialias=self.antialias,
            )
        ]


class Resize(_Resampler):
    """Resize each sample to `size`, which is (height, width), or one number for the shorter side.

    With one number the aspect ratio is kept, and `max_size` limits the longer side. With `size=None`, the
    longer side becomes `max_size`.

    `interpolation` is "bilinear", "bicubic", "nearest-exact" or "nearest", as a string or an
    `InterpolationMode`. It applies to images only: masks, flow and disparity are never blended. "nearest"
    shifts the picture, so it is refused if the sample has targets. `antialias` smooths a bilinear or bicubic
    shrink.
    """

    def __init__(
        self,
        size: int | Sequence[int] | None,
        interpolation: Any = "bilinear",
        max_size: int | None = None,
        antialias: bool | None = True,
    ) -> None:
        super().__init__(interpolation, antialias)
        self.max_size = None if max_size is None else validation.integer("max_size", max_size)
        self.size: Size | int | None = None
        if size is None:
            if max_size is None:
                raise ValueError("Resize needs size or max_size, but both are None.")
        elif isinstance(sides := validation.plain(size), tuple | list) and len(sides) == 2:
            self.size = validation.size("size", size)
            if max_size is not None:
                raise ValueError(f"max_size has no effect with size={size!r}. Give size as one number.")
        else:
            self.size = validation.size("size", size)[0]
            if max_size is not None and max_size <= self.size:
                raise ValueError(f"max_size must be larger than size, got {max_size} and {self.size}.")

    def _describe(self, draws: Draws, count: int, size: Size) -> list[Step]:
        return self._resample(torch.tensor([0, 0, *size]).expand(count, 4), self._output_size(size))

    def _output_size(self, size: Size) -> Size:
        if isinstance(self.size, tuple):
            return self.size
        short, long = sorted(size)
        if self.size is not None:
            short, long = self.size, self.size * long // short
        if self.max_size is not None and (self.size is None or long > self.max_size):
            short, long = max(1, self.max_size * short // long), self.max_size
        return (long, short) if size[1] <= size[0] else (short, long)


class RandomResizedCrop(_Resampler):
    """Crop a random part of each sample, and resize it.

    `size` is the output's (height, width), or one number for a square. `scale` is the range of the part's
    share of the area, and `ratio` that of its width over its height. If ten attempts find no such part, the
    middle is taken.

    `interpolation` is "bilinear", "bicubic", "nearest-exact" or "nearest", as a string or an
    `InterpolationMode`. It applies to images only: masks, flow and disparity are never blended. "nearest"
    shifts the picture, so it is refused if the sample has targets. `antialias` smooths a bilinear or bicubic
    shrink.
    """

    def __init__(
        self,
        size: int | Sequence[int],
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: Any = "bilinear",
        antialias: bool | None = True,
    ) -> None:
        super().__init__(interpolation, antialias)
        self.size = validation.size("size", size)
        self.scale = validation.interval("scale", scale, low=0)
        self.ratio = validation.positive_interval("ratio", ratio)
        if self.scale[1] == 0:
            raise ValueError(f"scale must reach above zero, got {scale!r}.")

    def _draw(self, count: int, size: Size, generator: torch.Generator | None) -> Draws:
        boxes, found = random_boxes(size, self.scale, self.ratio, size, count, generator)
        full = torch.tensor(size)
        sides = (
            torch.tensor([round(size[1] / self.ratio[0]), round(size[0] * self.ratio[1])])
            .minimum(full)
            .clamp(min=1)
        )
        return box_draws(
            torch.where(found, boxes, torch.cat([(full - sides) // 2, sides]))
        )  # or else the middle

    def _describe(self, draws: Draws, count: int, size: Size) -> list[Step]:
        return self._resample(drawn_boxes(draws, size, "RandomResizedCrop", least=1), self.size)
