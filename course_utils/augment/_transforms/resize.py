"""Resizing, of the whole picture or of a random part."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import PIL.Image
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2.functional import resize
from torchvision.tv_tensors import Image

from ..._core import validation
from .._engine.contract import Context, Draws
from ..steps import AsImage, AsTensor, Convert, Resample, Size, Step
from .arguments import check_interpolation, check_size
from .base import BaseTransform
from .draws import box_draws, drawn_boxes, random_boxes


class Resampler(BaseTransform):
    def __init__(self, interpolation: Any, antialias: bool | None) -> None:
        super().__init__()
        self.interpolation = check_interpolation(
            interpolation, ("nearest", "nearest-exact", "bilinear", "bicubic", "lanczos")
        )
        self.antialias = False if antialias is None else validation.flag("antialias", antialias)

    def _resample(self, context: Context, boxes: np.ndarray, size: Size, clamps: bool = True) -> list[Step]:
        interpolation = self.interpolation
        if interpolation == "nearest" and _holds_pil_images(context):  # Pillow's nearest has no shift
            interpolation = "nearest-exact"
        return [
            Resample(
                size=size, boxes=boxes, interpolation=interpolation, antialias=self.antialias, clamps=clamps
            )
        ]

    def _resample_whole(self, context: Context, size: Size) -> list[Step]:
        whole_images = np.zeros((context.count, 4), np.int64)
        whole_images[:, 2:] = context.sizes
        return self._resample(context, whole_images, size, clamps=False)


class Resize(Resampler):
    """Resize each sample.

    Args:
        size: The output's (height, width), or one number for the shorter side, which keeps the aspect ratio.
            With None, the longer side becomes `max_size`.
        interpolation: "bilinear", "bicubic", "lanczos", "nearest-exact" or "nearest", as a string or an
            `InterpolationMode`. It applies to images only: masks, flow and disparity are never blended.
            "nearest" shifts a tensor, so there it is refused if the sample has targets.
        max_size: A limit on the longer side, for when `size` is one number or None.
        antialias: Whether to smooth a bilinear or bicubic shrink. None counts as False.

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> image = torch.rand(3, 40, 80)
        >>> T.Resize(20)(image).shape
        torch.Size([3, 20, 40])
        >>> T.Resize(20, max_size=30)(image).shape
        torch.Size([3, 15, 30])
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
        sides = None if size is None else validation.size("size", size)
        self.size = sides[0] if sides and np.size(validation.plain(size)) == 1 else sides
        if size is None and max_size is None:
            raise ValueError("Resize needs size or max_size, but both are None.")
        if max_size is not None and isinstance(self.size, tuple):
            raise ValueError(f"max_size has no effect with size={size!r}. Give size as one number.")
        if max_size is not None and isinstance(self.size, int) and max_size <= self.size:
            raise ValueError(f"max_size must be larger than size, got {max_size} and {self.size}.")

    def _steps(self, draws: Draws, context: Context) -> list[Step]:
        return self._resample_whole(context, self._output_size(context.size))

    @property
    def _takes_own_sizes(self) -> bool:  # type: ignore[override]
        return isinstance(self.size, tuple)

    def _without_an_image(self, tree: Any) -> Any:
        if not isinstance(tree, PIL.Image.Image):
            return NotImplemented
        # Nothing is drawn, so a lone picture or mask in a mode that no kernel takes can be left to Pillow.
        size = self._output_size((tree.height, tree.width))
        return resize(tree, list(size), InterpolationMode(self.interpolation)).copy()

    def _output_size(self, size: Size) -> Size:
        if isinstance(self.size, tuple):
            return self.size
        short, long = sorted(size)
        if self.size is not None:
            long = self.size * long // short
            short = self.size
        if self.max_size is not None and (self.size is None or long > self.max_size):
            short = max(1, self.max_size * short // long)
            long = self.max_size
        return (long, short) if size[1] <= size[0] else (short, long)


class RandomResizedCrop(Resampler):
    """Crop a random part of each sample, and resize it.

    If ten attempts find no part that fits in the image, the middle is taken.

    Args:
        size: The output's (height, width), or one number for a square.
        scale: The range of the part's share of the image's area.
        ratio: The range of the part's width over its height.
        interpolation: "bilinear", "bicubic", "lanczos", "nearest-exact" or "nearest", as a string or an
            `InterpolationMode`. It applies to images only: masks, flow and disparity are never blended.
            "nearest" shifts a tensor, so there it is refused if the sample has targets.
        antialias: Whether to smooth a bilinear or bicubic shrink. None counts as False.

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> crop = T.RandomResizedCrop(8, scale=(0.25, 0.25), ratio=(1, 1))
        >>> images = torch.rand(2, 3, 32, 32)
        >>> crop.make_params(images)["transforms"][0]["width"]  # a quarter of the area is half the width
        tensor([16, 16])
        >>> crop(images).shape
        torch.Size([2, 3, 8, 8])
    """

    _takes_own_sizes = True

    def __init__(
        self,
        size: int | Sequence[int],
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: Any = "bilinear",
        antialias: bool | None = True,
    ) -> None:
        super().__init__(interpolation, antialias)
        self.size = check_size(size)
        self.scale = validation.interval("scale", scale, low=0)
        self.ratio = validation.positive_interval("ratio", ratio)
        if self.scale[1] == 0:
            raise ValueError(f"scale must reach above zero, got {scale!r}.")

    def _draw(self, context: Context) -> Draws:
        boxes, found = random_boxes(context, self.scale, self.ratio, margin=0)
        if not found.all():
            boxes = np.where(found[:, None], boxes, self._central_boxes(context.sizes))
        return box_draws(boxes)

    def _central_boxes(self, sizes: np.ndarray) -> np.ndarray:
        """Return the largest box in the middle of each image whose shape is within `ratio`."""
        heights, widths = sizes.T
        longest = np.stack([widths / self.ratio[0], heights * self.ratio[1]], 1).round()
        sides = longest.clip(1, sizes).astype(np.int64)
        return np.concatenate([(sizes - sides) // 2, sides], 1)

    def _steps(self, draws: Draws, context: Context) -> list[Step]:
        boxes = drawn_boxes(draws, context, "RandomResizedCrop", min_side=1)
        return self._resample(context, boxes, self.size)


def _holds_pil_images(context: Context) -> bool:
    """Tell whether torchvision would be working on PIL images at this point."""
    converted = any(isinstance(step, AsImage | AsTensor | Convert) for step in context.pending)
    return not converted and {isinstance(image, PIL.Image.Image) for image in context.values(Image)} == {True}
