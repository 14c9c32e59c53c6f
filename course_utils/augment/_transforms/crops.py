"""Padding and cropping by whole pixels."""

import warnings
from collections.abc import Sequence
from typing import Any

import PIL.Image
from torchvision.transforms.v2.functional import center_crop

from ..._core import validation
from .._engine.contract import Context, Draws
from ..steps import Gather, Size, Step, compact
from .arguments import check_fill, check_size
from .base import BaseTransform
from .draws import require

Padding = tuple[int, int, int, int]  # left, top, right, bottom


class Pad(BaseTransform):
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
        self.fill = check_fill_for_mode(fill, padding_mode)
        self.padding_mode = padding_mode

    def _steps(self, draws: Draws, context: Context) -> list[Step]:
        return [pad_step(self.padding, context.size, self.fill, self.padding_mode)]


class CenterCrop(BaseTransform):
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
        self.size = check_size(size)
        self.fill = check_fill_for_mode(fill, "constant")

    def _steps(self, draws: Draws, context: Context) -> list[Step]:
        spare = context.size[0] - self.size[0], context.size[1] - self.size[1]
        # v2 rounds where it crops, and cuts the fraction off where it pads.
        top, left = [round(each / 2) if each > 0 else int(each / 2) for each in spare]
        return [Gather(size=self.size, top=top, left=left, fill=self.fill, pads=min(spare) < 0)]

    def _without_an_image(self, tree: Any) -> Any:
        if not isinstance(tree, PIL.Image.Image) or self.fill != 0:
            return NotImplemented
        return center_crop(tree, list(self.size)).copy()  # as in `Resize`


class RandomCrop(BaseTransform):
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
        self.size = check_size(size)
        self.padding = None if padding is None else _check_padding(padding)
        self.pad_if_needed = validation.flag("pad_if_needed", pad_if_needed)
        self.fill = check_fill_for_mode(fill, padding_mode)
        self.padding_mode = padding_mode

    def _padding_for(self, size: Size) -> tuple[Padding, Size]:
        """Return the padding, with whatever an image of `size` needs to hold the crop, and the spare room."""
        left, top, right, bottom = self.padding or (0, 0, 0, 0)
        padded = size[0] + top + bottom, size[1] + left + right
        rows, columns = padded[0] - self.size[0], padded[1] - self.size[1]
        if rows >= 0 and columns >= 0:
            return (left, top, right, bottom), (rows, columns)
        if not self.pad_if_needed:
            raise ValueError(
                f"RandomCrop's size {self.size} is larger than the image, which is {padded} with padding. "
                "Use a smaller size, or pad_if_needed=True."
            )
        down, across = max(0, -rows), max(0, -columns)  # as in v2, each side gets all that is missing
        return (left + across, top + down, right + across, bottom + down), (abs(rows), abs(columns))

    def _draw(self, context: Context) -> Draws:
        _, (rows, columns) = self._padding_for(context.size)
        return {"top": context.integers(rows + 1), "left": context.integers(columns + 1)}

    def _steps(self, draws: Draws, context: Context) -> list[Step]:
        padding, (rows, columns) = self._padding_for(context.size)
        top, left = compact(draws["top"]), compact(draws["left"])
        if context.replaying:
            inside = (top >= 0) & (top <= rows) & (left >= 0) & (left <= columns)
            require(inside, "RandomCrop", "top and left must keep the crop inside the padded image")
        top, left = top - padding[1], left - padding[0]
        pads = max(padding) > 0
        mode = self.padding_mode
        fill = self.fill if mode == "constant" else None
        return [Gather(size=self.size, top=top, left=left, fill=fill, padding_mode=mode, pads=pads)]


def _check_padding(padding: Any) -> Padding:
    padding = validation.plain(padding)
    sides = list(padding) if isinstance(padding, tuple | list) else [padding]
    if len(sides) not in (1, 2, 4):
        raise ValueError(f"padding must be 1, 2 or 4 integers, got {padding!r}.")
    sides *= 4 // len(sides)
    left, top, right, bottom = (validation.integer("padding", side, low=None) for side in sides)
    return left, top, right, bottom


def check_fill_for_mode(fill: Any, mode: str) -> Any:
    """Check both, and return the fill that a `Gather` has in the constant mode."""
    if mode not in ("constant", "edge", "reflect", "symmetric"):
        raise ValueError(f"padding_mode must be constant, edge, reflect or symmetric; got {mode!r}.")
    fill = check_fill(fill)
    if mode != "constant" and fill not in (0, None):
        warnings.warn(f"fill={fill!r} has no effect with padding_mode={mode!r}.", stacklevel=3)
    if isinstance(fill, dict):
        return {key: 0 if value is None else value for key, value in fill.items()}
    return 0 if fill is None else fill


def pad_step(padding: Padding, size: Size, fill: Any, mode: str) -> Gather:
    left, top, right, bottom = padding
    padded = size[0] + top + bottom, size[1] + left + right
    if min(padded) < 1:
        raise ValueError(f"padding {padding} leaves nothing of an image of size {size}.")
    fill = fill if mode == "constant" else None
    return Gather(size=padded, top=-top, left=-left, fill=fill, padding_mode=mode, pads=max(padding) > 0)
