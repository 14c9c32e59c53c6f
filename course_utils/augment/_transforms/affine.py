"""Rotations and other affine warps."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._core import validation
from .._engine.contract import Context, Draws
from .._engine.params import require
from ..steps import Affine, Size, Step
from .arguments import check_fill, check_interpolation, symmetric_interval
from .base import Transform


class _Affine(Transform):
    def __init__(self, degrees: Any, interpolation: Any, fill: Any, center: Sequence[float] | None) -> None:
        super().__init__()
        self.degrees = symmetric_interval("degrees", degrees)
        self.interpolation = check_interpolation(interpolation, ("nearest", "bilinear"))
        self.fill = check_fill(fill)
        self.center = None if center is None else validation.pair("center", center)

    def _warp(self, matrix: np.ndarray, size: Size, may_tilt: bool) -> list[Step]:
        # Replayed parameters can tilt the picture even where the settings cannot.
        tilts = may_tilt or self.degrees != (0, 0) or bool(matrix[:, 1, 0].any())
        return [affine_step(matrix, size, self.interpolation, self.fill, tilts)]


class RandomRotation(_Affine):
    """Rotate each sample anticlockwise by a random angle. A disparity cannot be rotated.

    Args:
        degrees: The range of the angle: (low, high), or one number `d` for (-d, d).
        interpolation: "nearest" or "bilinear". It applies to images only.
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
        super().__init__(degrees, interpolation, fill, center)
        self.expand = validation.flag("expand", expand)
        if expand and center is not None:
            raise ValueError(f"center={center!r} has no effect with expand=True. Leave one of them out.")

    def draw(self, context: Context) -> Draws:
        return {"angle": context.uniform(self.degrees)}

    def steps(self, draws: Draws, context: Context) -> list[Step]:
        angles = draws["angle"]
        size = context.size
        matrix = about_center(self.center, rotation(-angles), size)
        if context.replaying or self.center is not None:
            require_invertible(matrix, "RandomRotation")
        if self.expand and context.count:
            if (angles != angles[0]).any():
                raise ValueError(
                    "expand=True gives each angle its own output size, so the results cannot form a batch. "
                    "Rotate single samples, or Pad first and leave expand out."
                )
            sides = np.array(size[::-1])  # (width, height)
            expanded = _expanded_sides(sides, matrix[0, :2, :2], angles[0])
            matrix[:, :2, 2] += (expanded - sides) / 2
            size = int(expanded[1]), int(expanded[0])
        return self._warp(matrix, size, may_tilt=False)


class RandomAffine(_Affine):
    """Rotate, shift, scale and shear each sample by random amounts, keeping its size.

    A disparity cannot be rotated or sheared along y.

    Args:
        degrees: The range of the clockwise angle: (low, high), or one number `d` for (-d, d).
        translate: The largest shift, as shares of (width, height).
        scale: The range of the zoom factor, as (low, high).
        shear: The range of the shear in degrees: one number or a pair along x, or four numbers for x and
            then y.
        interpolation: "nearest" or "bilinear". It applies to images only.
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
        super().__init__(degrees, interpolation, fill, center)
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

    def draw(self, context: Context) -> Draws:
        height, width = context.size
        max_shift = np.array([self.translate[0] * width, self.translate[1] * height], np.float32)
        angle = context.uniform(self.degrees)
        translate = np.rint(context.uniform((-1, 1), 2) * max_shift)
        scale = context.uniform(self.scale)
        shear = np.array([context.uniform(self.shear[:2]), context.uniform(self.shear[2:])]).T
        return {"angle": angle, "translate": translate, "scale": scale, "shear": shear}

    def steps(self, draws: Draws, context: Context) -> list[Step]:
        along_x, along_y = -np.tan(np.deg2rad(draws["shear"].T))
        shear = _two_by_two(1, along_x, along_y, 1 + along_x * along_y)
        scaled_rotation = draws["scale"][:, None, None] * rotation(draws["angle"])
        matrix = about_center(self.center, scaled_rotation @ shear, context.size)
        matrix[:, :2, 2] += draws["translate"]
        require_invertible(matrix, "RandomAffine")  # even a drawn one, since any scale is allowed
        return self._warp(matrix, context.size, may_tilt=any(self.shear[2:]))


def affine_step(matrix: np.ndarray, size: Size, interpolation: str, fill: Any, tilts: bool) -> Affine:
    if interpolation == "nearest":  # Unlike its resize, v2's affine warp does take the nearest pixel centre.
        interpolation = "nearest-exact"
    return Affine(matrices=matrix, size=size, interpolation=interpolation, fill=fill, tilts=tilts)


def require_invertible(matrix: np.ndarray, name: str) -> None:
    rule = "the warp must neither be huge nor flatten the image"
    require(np.abs(matrix) < 1e8, name, rule)
    determinant = matrix[:, 0, 0] * matrix[:, 1, 1] - matrix[:, 0, 1] * matrix[:, 1, 0]
    require(np.abs(determinant) > 1e-12, name, rule)


def about_center(center: tuple[float, float] | None, linear: np.ndarray, size: Size) -> np.ndarray:
    """Return the matrices (B, 3, 3) that apply `linear` (B, 2, 2) around (x, y), or around the middle."""
    linear = linear.round(decimals=14)  # This makes a quarter turn exact: cos(90°) would be 6e-17.
    point = np.array(center or (size[1] / 2, size[0] / 2))
    matrix = np.zeros((len(linear), 3, 3))
    matrix[:, :2, :2] = linear
    matrix[:, :2, 2] = point - linear @ point
    matrix[:, 2, 2] = 1
    return matrix


def rotation(degrees: np.ndarray) -> np.ndarray:
    """Return rotation matrices (B, 2, 2). They turn a displayed picture clockwise, since y points down."""
    radians = np.deg2rad(degrees)
    cos, sin = np.cos(radians), np.sin(radians)
    return _two_by_two(cos, -sin, sin, cos)


def _two_by_two(a: np.ndarray | int, b: np.ndarray, c: np.ndarray, d: np.ndarray) -> np.ndarray:
    """Return matrices (B, 2, 2), given their four entries row by row."""
    matrix = np.empty((len(b), 2, 2))
    matrix[:, 0, 0] = a
    matrix[:, 0, 1] = b
    matrix[:, 1, 0] = c
    matrix[:, 1, 1] = d
    return matrix


def _expanded_sides(sides: np.ndarray, linear: np.ndarray, angle: float) -> np.ndarray:
    """Return the (width, height) in whole pixels that holds a rotated picture, rounded as in v2."""
    extent = np.abs(linear) @ sides
    if angle % 90 == 0:
        return extent
    # Round each edge outwards, unless only a rounding error takes it past a whole pixel.
    start = np.floor((sides - extent) / 2 + 1e-4)
    end = np.ceil((sides + extent) / 2 - 1e-4)
    return end - start
