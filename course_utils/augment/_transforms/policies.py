"""Policies that pick operations from a list, for each sample."""

from typing import Any

import torch
from torch import Tensor

from ..._core import validation
from .._engine.params import Draws, require
from ..steps import (
    AUTOCONTRAST,
    BRIGHTNESS,
    CONTRAST,
    EQUALIZE,
    NOTHING,
    POSTERIZE,
    SATURATION,
    SHARPNESS,
    SOLARIZE,
    Branch,
    Color,
    Size,
    Step,
)
from .affine import about, affine_step, rotation
from .arguments import check_fill, check_interpolation
from .base import Transform, uniform

# v2's list, in v2's order. Stored parameters hold these numbers.
OPERATIONS = (
    *("Identity", "ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate"),
    *("Brightness", "Color", "Contrast", "Sharpness", "Posterize", "Solarize", "AutoContrast", "Equalize"),
)
_SHEAR_X, _SHEAR_Y, _TRANSLATE_X, _TRANSLATE_Y, _ROTATE = range(1, 6)
_POSTERIZE = OPERATIONS.index("Posterize")  # the ones before it have a sign
_COLOR_CODES = (
    *[NOTHING] * (_ROTATE + 1),
    *(BRIGHTNESS, SATURATION, CONTRAST, SHARPNESS),
    *(POSTERIZE, SOLARIZE, AUTOCONTRAST, EQUALIZE),
)


class _Policy(Transform):
    def __init__(self, num_magnitude_bins: int, interpolation: Any, fill: Any) -> None:
        super().__init__()
        self.num_magnitude_bins = validation.integer("num_magnitude_bins", num_magnitude_bins, low=2)
        self.interpolation = check_interpolation(interpolation, ("nearest", "bilinear"))
        self.fill = check_fill(fill)

    def _pick(
        self,
        levels: Tensor,
        generator: torch.Generator | None,
        shear: float,
        shift: tuple[float, float],
        angle: float,
        blend: float,
        bits: int,
    ) -> Draws:
        """An operation and a signed magnitude for each of `levels`. The other arguments are the strongest."""
        bins = self.num_magnitude_bins
        rising = [torch.linspace(0, end, bins) for end in (0, shear, shear, *shift, angle, *[blend] * 4)]
        kept_bits = (8 - torch.arange(bins) / ((bins - 1) / bits)).round()
        table = torch.stack([*rising, kept_bits, torch.linspace(1, 0, bins), *rising[:1] * 2]).double()
        operation = torch.randint(len(OPERATIONS), levels.shape, generator=generator)
        negative = (uniform((0, 1), levels.shape, generator) < 0.5) & (operation < _POSTERIZE)
        return {"operation": operation, "magnitude": table[operation, levels] * (1 - 2 * negative)}

    def _describe(self, draws: Draws, count: int, size: Size) -> list[Step]:
        name, operations, magnitudes = type(self).__name__, draws["operation"], draws["magnitude"]
        require((operations >= 0) & (operations < len(OPERATIONS)), name, "operation must be from 0 to 13")
        codes = torch.tensor(_COLOR_CODES)[operations]
        factors = magnitudes + (operations < _POSTERIZE)
        most = torch.where(codes == POSTERIZE, 8, torch.where(codes == SOLARIZE, 1, 1e8))
        require(
            (codes == NOTHING) | ((factors >= 0) & (factors <= most)),
            name,
            "a colour magnitude is too large",
        )
        steps: list[Step] = []
        for slot, (operation, magnitude) in enumerate(zip(operations.T, magnitudes.T, strict=True)):
            amount = magnitude * (
                operation == torch.arange(_ROTATE + 1)[:, None]
            )  # zero for other operations
            matrix = about(None, rotation(-amount[_ROTATE]), size)
            matrix[:, 0, 1] -= amount[_SHEAR_X]  # v2 shears about the top left corner
            matrix[:, 1, 0] -= amount[_SHEAR_Y]
            matrix[:, :2, 2] += amount[[_TRANSLATE_X, _TRANSLATE_Y]].T.trunc()
            warp = affine_step(name, matrix, size, self.interpolation, self.fill, tilts=True)
            geometric = (operation >= _SHEAR_X) & (operation <= _ROTATE)
            steps.append(Branch(choice=geometric.long(), options=((), (warp,)), size=size))
            code, factor = codes[:, slot, None], factors[:, slot, None]
            steps.append(Color(operations=code, factors=factor, possible=frozenset(_COLOR_CODES)))
        return steps


class RandAugment(_Policy):
    """Apply several random operations of one strength. Each sample draws its own operations and signs.

    The operations are torchvision's 14: identity, shear and shift along each axis, rotation, brightness,
    colour, contrast, sharpness, posterize, solarize, autocontrast and equalize. Targets follow the geometric
    ones, and a disparity is refused. Images must be uint8, or floats from 0 to 1, with one or three channels.

    Args:
        num_ops: The number of operations that each sample goes through.
        magnitude: The strength, as one of `num_magnitude_bins` levels, counted from 0.
        num_magnitude_bins: The number of levels from the weakest to the strongest.
        interpolation: "nearest" or "bilinear". It applies to images only.
        fill: The value outside the picture, where None gives 0. Set it by type to give masks an ignore label:
            `{tv_tensors.Mask: 255, "others": 0}`.

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> policy = T.RandAugment(num_ops=3)
        >>> images = torch.randint(256, (8, 3, 16, 16), dtype=torch.uint8)
        >>> policy.make_params(images)["transforms"][0]["operation"].shape  # three for each sample
        torch.Size([8, 3])
        >>> policy(images).shape
        torch.Size([8, 3, 16, 16])
    """

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 9,
        num_magnitude_bins: int = 31,
        interpolation: Any = "nearest",
        fill: Any = None,
    ) -> None:
        super().__init__(num_magnitude_bins, interpolation, fill)
        self.num_ops = validation.integer("num_ops", num_ops, low=0)
        self.magnitude = validation.integer("magnitude", magnitude, low=0)
        if magnitude >= num_magnitude_bins:
            raise ValueError(
                f"magnitude must be below num_magnitude_bins, got {magnitude} and {num_magnitude_bins}."
            )

    def _draw(self, count: int, size: Size, generator: torch.Generator | None) -> Draws:
        levels, shift = (
            torch.full((count, self.num_ops), self.magnitude),
            (150 / 331 * size[1], 150 / 331 * size[0]),
        )
        return self._pick(levels, generator, shear=0.3, shift=shift, angle=30, blend=0.9, bits=4)


class TrivialAugmentWide(_Policy):
    """Apply one random operation to each sample, at a random strength.

    The operations are torchvision's 14: identity, shear and shift along each axis, rotation, brightness,
    colour, contrast, sharpness, posterize, solarize, autocontrast and equalize. Targets follow the geometric
    ones, and a disparity is refused. Images must be uint8, or floats from 0 to 1, with one or three channels.

    Args:
        num_magnitude_bins: The number of strengths to draw from.
        interpolation: "nearest" or "bilinear". It applies to images only.
        fill: The value outside the picture, where None gives 0. Set it by type to give masks an ignore label:
            `{tv_tensors.Mask: 255, "others": 0}`.

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> image = torch.randint(256, (3, 16, 16), dtype=torch.uint8)
        >>> results = T.TrivialAugmentWide()(image.expand(64, 3, 16, 16))
        >>> len(results.unique(dim=0)) > 20  # copies of one image get different operations and strengths
        True
    """

    def __init__(
        self, num_magnitude_bins: int = 31, interpolation: Any = "nearest", fill: Any = None
    ) -> None:
        super().__init__(num_magnitude_bins, interpolation, fill)

    def _draw(self, count: int, size: Size, generator: torch.Generator | None) -> Draws:
        levels = torch.randint(self.num_magnitude_bins, (count, 1), generator=generator)
        return self._pick(levels, generator, shear=0.99, shift=(32, 32), angle=135, blend=0.99, bits=6)
