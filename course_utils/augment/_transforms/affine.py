"""Rotations and other affine warps."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._core import validation
from .._engine.contract import Context, Draws
from ..steps import Affine, Size, Step, compact, matrices_of
from .arguments import check_fill, check_interpolation, symmetric_interval
from .base import BaseTransform
from .draws import require

# The entries of a matrix, row by row. Each is a number or, in a batch, a column with one for each sample.
Entries = Sequence[Any]


class SamplingWarp(BaseTransform):
    """A transform that reads each output pixel from a place between the input's pixels, or outside them."""

    def __init__(self, interpolation: Any, fill: Any) -> None:
        super().__init__()
        self.interpolation = check_interpolation(interpolation)
        self.fill = check_fill(fill)

    def _sampling(self, size: Size) -> dict[str, Any]:
        """Return a `Warp`'s arguments. Unlike its resize, v2's warps do take the nearest pixel centre."""
        interpolation = "nearest-exact" if self.interpolation == "nearest" else self.interpolation
        return {"size": size, "interpolation": interpolation, "fill": self.fill}

    def _affine(self, entries: Entries, count: int, size: Size, tilts: bool, checks: bool = True) -> Affine:
        """Return the step for the six entries of an invertible matrix."""
        a, b, _, c, d, _ = entries
        matrices = matrices_of(count, *entries)
        if checks:
            is_sound = abs(matrices).max(initial=0) < 1e8 and abs(a * d - b * c) > 1e-12
            require(is_sound, type(self).__name__, "the warp must neither be huge nor flatten the image")
        # Replayed parameters can tilt the picture even where the settings cannot.
        return Affine(matrices=matrices, tilts=tilts or bool(np.any(c)), **self._sampling(size))


class RandomRotation(SamplingWarp):
    """Rotate each sample anticlockwise by a random angle. A disparity cannot be rotated.

    Args:
        degrees: The range of the angle: (low, high), or one number `d` for (-d, d).
        interpolation: "nearest", "bilinear" or "bicubic". It applies to images only.
        expand: Whether to enlarge the output to hold the whole picture. Its size then depends on the angle,
            so a batch needs a fixed angle.
        center: The fixed point, as (x, y) in pixels from the top left corner. The default is the middle.
        fill: The value outside the picture: a number, one number for each channel, or a dict by type such
            as `{tv_tensors.Mask: 255, "others": 0}`. One number fills masks too, so by default they gain
            class 0. Flow and disparity get NaN.

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> image = torch.tensor([[[1, 2, 3], [4, 5, 6]]], dtype=torch.uint8)
        >>> T.RandomRotation((90, 90), expand=True)(image).tolist()
        [[[3, 6], [2, 5], [1, 4]]]
    """

    def __init__(
        self,
        degrees: float | Sequence[float],
        interpolation: Any = "nearest",
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill: Any = 0,
    ) -> None:
        super().__init__(interpolation, fill)
        self.degrees = symmetric_interval("degrees", degrees)
        self.center = None if center is None else validation.pair("center", center)
        self.expand = validation.flag("expand", expand)
        if expand and center is not None:
            warnings.warn(f"center={center!r} has no effect with expand=True.", stacklevel=2)
            self.center = None

    def _draw(self, context: Context) -> Draws:
        return {"angle": context.uniform(self.degrees)}

    def _steps(self, draws: Draws, context: Context) -> list[Step]:
        angles = draws["angle"]
        size = context.size
        a, b, x, c, d, y = about_center(self.center, rotation(-compact(angles)), size)
        if self.expand and context.count:
            if (angles != angles[0]).any():
                raise ValueError(
                    "expand=True gives each angle its own output size, so the results cannot form a batch. "
                    "Rotate single samples, or Pad first and leave expand out."
                )
            sides = np.array(size[::-1])  # (width, height)
            linear = np.reshape(np.array([a, b, c, d]), (2, 2, -1))[..., 0]
            width, height = _expanded_sides(sides, linear, angles[0])
            x = x + (width - size[1]) / 2
            y = y + (height - size[0]) / 2
            size = int(height), int(width)
        return [self._affine((a, b, x, c, d, y), context.count, size, tilts=any(self.degrees))]


class RandomAffine(SamplingWarp):
    """Rotate, shift, scale and shear each sample by random amounts, keeping its size.

    A disparity cannot be rotated or sheared along y.

    Args:
        degrees: The range of the clockwise angle: (low, high), or one number `d` for (-d, d).
        translate: The largest shift, as shares of (width, height).
        scale: The range of the zoom factor, as (low, high).
        shear: The range of the shear in degrees: one number or a pair along x, or four numbers for x and
            then y.
        interpolation: "nearest", "bilinear" or "bicubic". It applies to images only.
        fill: The value outside the picture: a number, one number for each channel, or a dict by type such
            as `{tv_tensors.Mask: 255, "others": 0}`. One number fills masks too, so by default they gain
            class 0. Flow and disparity get NaN.
        center: The fixed point, as (x, y) in pixels from the top left corner. The default is the middle.

    Example:
        >>> import torch
        >>> from torchvision import tv_tensors
        >>> from course_utils import augment as T
        >>> zoom = T.RandomAffine(degrees=0, scale=(2, 2))
        >>> box = tv_tensors.BoundingBoxes([[3.0, 3.0, 5.0, 5.0]], format="XYXY", canvas_size=(8, 8))
        >>> image, box = zoom(torch.rand(3, 8, 8), box)
        >>> box.tolist()  # twice as large, around the middle
        [[2.0, 2.0, 6.0, 6.0]]
    """

    def __init__(
        self,
        degrees: float | Sequence[float],
        translate: Sequence[float] | None = None,
        scale: Sequence[float] | None = None,
        shear: float | Sequence[float] | None = None,
        interpolation: Any = "nearest",
        fill: Any = 0,
        center: Sequence[float] | None = None,
    ) -> None:
        super().__init__(interpolation, fill)
        self.degrees = symmetric_interval("degrees", degrees)
        self.center = None if center is None else validation.pair("center", center)
        self.translate = (0.0, 0.0) if translate is None else validation.pair("translate", translate, 0, 1)
        self.scale = (1.0, 1.0) if scale is None else validation.positive_interval("scale", scale)
        ends = validation.plain(shear)
        if isinstance(ends, tuple | list) and len(ends) == 4:
            along_x = validation.interval("shear", ends[:2])
            along_y = validation.interval("shear", ends[2:])
        else:
            along_x = symmetric_interval("shear", 0 if shear is None else shear)
            along_y = (0.0, 0.0)
        self.shear = (*along_x, *along_y)
        if max(map(abs, self.shear)) >= 90:
            raise ValueError(f"shear must stay between -90 and 90 degrees, got {shear!r}.")

    def _draw(self, context: Context) -> Draws:
        height, width = context.size
        max_shift = np.array([self.translate[0] * width, self.translate[1] * height], np.float32)
        angle = context.uniform(self.degrees)
        translate = np.rint(context.uniform((-1, 1), 2) * max_shift)
        scale = context.uniform(self.scale)
        shear = np.array([context.uniform(self.shear[:2]), context.uniform(self.shear[2:])]).T
        return {"angle": angle, "translate": translate, "scale": scale, "shear": shear}

    def _steps(self, draws: Draws, context: Context) -> list[Step]:
        scale = compact(draws["scale"])
        a, b, c, d = linear = [scale * entry for entry in rotation(compact(draws["angle"]))]
        if context.replaying or any(self.shear):
            # The scaled rotation times the shear, which is [[1, along_x], [along_y, corner]].
            along_x, along_y = compact(-np.tan(np.deg2rad(draws["shear"])))
            corner = 1 + along_x * along_y
            linear = [a + b * along_y, a * along_x + b * corner, c + d * along_y, c * along_x + d * corner]
        a, b, x, c, d, y = about_center(self.center, linear, context.size)
        shift_x, shift_y = compact(draws["translate"])
        entries = a, b, x + shift_x, c, d, y + shift_y
        tilts = any(self.degrees) or any(self.shear[2:])
        return [self._affine(entries, context.count, context.size, tilts)]


def about_center(center: tuple[float, float] | None, linear: Entries, size: Size) -> Entries:
    """Return the six entries of the warp that applies the four of `linear` around (x, y), or the middle."""
    a, b, c, d = np.rint(np.array(linear) * 1e14) / 1e14  # makes a quarter turn exact: cos(90°) is 6e-17
    x, y = center or (size[1] / 2, size[0] / 2)
    return a, b, x - (a * x + b * y), c, d, y - (c * x + d * y)


def rotation(degrees: Any) -> Entries:
    """Return the four entries of a rotation. It turns a displayed picture clockwise, since y points down."""
    radians = degrees * (np.pi / 180)
    cos, sin = np.cos(radians), np.sin(radians)
    return cos, -sin, sin, cos


def _expanded_sides(sides: np.ndarray, linear: np.ndarray, angle: float) -> np.ndarray:
    """Return the (width, height) in whole pixels that holds a rotated picture, rounded as in v2."""
    extent = np.abs(linear) @ sides
    if angle % 90 == 0:
        return extent
    # Round each edge outwards, unless only a rounding error takes it past a whole pixel.
    start = np.floor((sides - extent) / 2 + 1e-4)
    end = np.ceil((sides + extent) / 2 - 1e-4)
    return end - start
