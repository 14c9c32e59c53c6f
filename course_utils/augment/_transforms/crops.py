"""Padding and cropping by whole pixels."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..._core import validation
from .._engine.params import Draws, require
from ..steps import Gather, Size, Step, axis_matrix
from .arguments import check_fill
from .base import Transform

Padding = tuple[int, int, int, int]  # left, top, right, bottom


class Pad(Transform):
    """Add a border to each sample.

    Args:
        padding: The border in pixels: one number, (left and right, top and bottom), or (left, top, right,
            bottom). A negative number crops.
        fill: The value outside the picture: a number, one number for each channel, or a dict by type such
            as `{tv_tensors.Mask: 255, "others": 0}`. One number fills masks too, so by default they gain
            class 0. Flow and disparity get NaN.
        padding_mode: "constant", which uses `fill`, or "edge", "reflect" or "symmetric".

    Example:
        >>> import torch
        >>> from torchvision import tv_tensors
        >>> from course_utils import augment as T
        >>> image = torch.tensor([[[1, 2, 3]]], dtype=torch.uint8)
        >>> T.Pad((2, 0), padding_mode="reflect")(image).tolist()
        [[[3, 2, 1, 2, 3, 2, 1]]]
        >>> pad = T.Pad((1, 0), fill={tv_tensors.Mask: 255, "others": 0})
        >>> image, mask = pad(image, tv_tensors.Mask([[7, 7, 7]]))
        >>> image.tolist(), mask.tolist()
        ([[[0, 1, 2, 3, 0]]], [[255, 7, 7, 7, 255]])
    """

    def __init__(self, padding: int | Sequence[int], fill: Any = 0, padding_mode: str = "constant") -> None:
        super().__init__()
        self.padding = _check_padding(padding)
        self.fill, self.padding_mode = _check_border(fill, padding_mode)

    def _describe(self, draws: Draws, count: int, size: Size) -> list[Step]:
        return [_pad(self.padding, count, size, self.fill, self.padding_mode)]


class CenterCrop(Transform):
    """Crop the middle of each sample.

    A smaller image is padded with `fill`, an argument that torchvision's `CenterCrop` lacks.

    Args:
        size: The output's (height, width), or one number for a square.
        fill: The value outside the picture: a number, one number for each channel, or a dict by type such
            as `{tv_tensors.Mask: 255, "others": 0}`. One number fills masks too, so by default they gain
            class 0. Flow and disparity get NaN.

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> image = torch.arange(16, dtype=torch.uint8).view(1, 4, 4)
        >>> T.CenterCrop(2)(image).tolist()
        [[[5, 6], [9, 10]]]
    """

    def __init__(self, size: int | Sequence[int], *, fill: Any = 0) -> None:
        super().__init__()
        self.size = validation.size("size", size)
        self.fill, _ = _check_border(fill, "constant")

    def _describe(self, draws: Draws, count: int, size: Size) -> list[Step]:
        rows, columns = (have - want for have, want in zip(size, self.size, strict=True))
        top, left = (round(spare / 2) if spare >= 0 else -(-spare // 2) for spare in (rows, columns))
        return [_pad((-left, -top, left - columns, top - rows), count, size, self.fill, "constant")]


class RandomCrop(Transform):
    """Crop each sample at a random place.

    Args:
        size: The output's (height, width), or one number for a square.
        padding: A border to add before cropping, as in `Pad`.
        pad_if_needed: Whether to pad a sample further if it is still smaller than `size`. Without this, such
            a sample is an error.
        fill: The value outside the picture: a number, one number for each channel, or a dict by type such
            as `{tv_tensors.Mask: 255, "others": 0}`. One number fills masks too, so by default they gain
            class 0. Flow and disparity get NaN.
        padding_mode: "constant", which uses `fill`, or "edge", "reflect" or "symmetric".

    Example:
        >>> import torch
        >>> from torchvision import tv_tensors
        >>> from course_utils import augment as T
        >>> image = torch.arange(64, dtype=torch.uint8).view(1, 8, 8)
        >>> image, mask = T.RandomCrop(4, padding=2)(image, tv_tensors.Mask(image[0]))
        >>> image.shape
        torch.Size([1, 4, 4])
        >>> torch.equal(image[0], mask)  # both were cropped at the same place
        True
    """

    def __init__(
        self,
        size: int | Sequence[int],
        padding: int | Sequence[int] | None = None,
        pad_if_needed: bool = False,
        fill: Any = 0,
        padding_mode: str = "constant",
    ) -> None:
        super().__init__()
        self.size = validation.size("size", size)
        self.padding = None if padding is None else _check_padding(padding)
        self.pad_if_needed = validation.flag("pad_if_needed", pad_if_needed)
        self.fill, self.padding_mode = _check_border(fill, padding_mode)

    def _padding_for(self, size: Size) -> Padding:
        left, top, right, bottom = padding = self.padding or (0, 0, 0, 0)
        padded = _padded(size, padding)
        rows, columns = (max(0, want - have) for have, want in zip(padded, self.size, strict=True))
        if (rows or columns) and not self.pad_if_needed:
            raise ValueError(
                f"RandomCrop's size {self.size} is larger than the image, which is {padded} with padding. "
                "Use a smaller size, or pad_if_needed=True."
            )
        return left + columns, top + rows, right + columns, bottom + rows

    def _draw(self, count: int, size: Size, generator: torch.Generator | None) -> Draws:
        height, width = _padded(size, self._padding_for(size))
        return {
            "top": torch.randint(height - self.size[0] + 1, (count,), generator=generator),
            "left": torch.randint(width - self.size[1] + 1, (count,), generator=generator),
        }

    def _describe(self, draws: Draws, count: int, size: Size) -> list[Step]:
        pad = _pad(self._padding_for(size), count, size, self.fill, self.padding_mode)
        top, left, (height, width) = draws["top"], draws["left"], self.size
        inside = (top >= 0) & (top <= pad.size[0] - height) & (left >= 0) & (left <= pad.size[1] - width)
        require(inside, "RandomCrop", "top and left must keep the crop inside the padded image")
        crop = Gather(
            matrix=axis_matrix(1, -left, 1, -top, count),
            size=self.size,
            rows=top[:, None] + torch.arange(height),
            columns=left[:, None] + torch.arange(width),
        )
        return [pad.then(crop)]


def _check_padding(padding: Any) -> Padding:
    padding = validation.plain(padding)
    sides = list(padding) if isinstance(padding, tuple | list) else [padding]
    if len(sides) not in (1, 2, 4):
        raise ValueError(f"padding must be 1, 2 or 4 integers, got {padding!r}.")
    left, top, right, bottom = (validation.integer("padding", side, low=None) for side in (sides * 4)[:4])
    return left, top, right, bottom


def _check_border(fill: Any, mode: str) -> tuple[Any, str]:
    if mode not in ("constant", "edge", "reflect", "symmetric"):
        raise ValueError(f"padding_mode must be constant, edge, reflect or symmetric; got {mode!r}.")
    fill = check_fill(fill)
    if mode != "constant":
        if fill not in (0, None):
            raise ValueError(
                f"fill={fill!r} has no effect with padding_mode={mode!r}. Leave one of them out."
            )
        return None, mode
    if isinstance(fill, dict):
        return {key: 0 if value is None else value for key, value in fill.items()}, mode
    return 0 if fill is None else fill, mode


def _padded(size: Size, padding: Padding) -> Size:
    left, top, right, bottom = padding
    return size[0] + top + bottom, size[1] + left + right


def _pad(padding: Padding, count: int, size: Size, fill: Any, mode: str) -> Gather:
    left, top, right, bottom = padding
    if min(_padded(size, padding)) < 1:
        raise ValueError(f"padding {padding} leaves nothing of an image of size {size}.")
    return Gather(
        matrix=axis_matrix(1, left, 1, top, count),
        size=_padded(size, padding),
        rows=_padded_axis(size[0], top, bottom, mode).expand(count, -1),
        columns=_padded_axis(size[1], left, right, mode).expand(count, -1),
        fill=fill,
        pads=max(padding) > 0,
    )


def _padded_axis(length: int, before: int, after: int, mode: str) -> Tensor:
    index = torch.arange(-before, length + after)
    if mode in ("reflect", "symmetric"):
        repeats_edge = mode == "symmetric"
        period = max(1, 2 * length if repeats_edge else 2 * length - 2)
        source = torch.minimum(index % period, period - repeats_edge - index % period)
    else:
        source = index.clamp(0, length - 1)
    return torch.where((index < 0) | (index >= length), ~source, source)
