"""Policies that pick operations from a list, for each sample."""

from functools import partial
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
from .affine import about_center, affine_step, rotation
from .arguments import check_fill, check_interpolation
from .base import Transform
from .distributions import uniform

# v2's operations, each with its code in a Color step. Stored parameters hold positions in this table.
_OPERATIONS = {
    "Identity": NOTHING,
    "ShearX": NOTHING,
    "ShearY": NOTHING,
    "TranslateX": NOTHING,
    "TranslateY": NOTHING,
    "Rotate": NOTHING,
    "Brightness": BRIGHTNESS,
    "Color": SATURATION,
    "Contrast": CONTRAST,
    "Sharpness": SHARPNESS,
    "Posterize": POSTERIZE,
    "Solarize": SOLARIZE,
    "AutoContrast": AUTOCONTRAST,
    "Equalize": EQUALIZE,
}
_COLOR_CODES = tuple(_OPERATIONS.values())
_SHEAR_X, _SHEAR_Y, _TRANSLATE_X, _TRANSLATE_Y, _ROTATE = range(1, 6)
_FIRST_UNSIGNED = list(_OPERATIONS).index("Posterize")  # earlier operations get a random sign


class _Policy(Transform):
    def __init__(self, num_magnitude_bins: int, interpolation: Any, fill: Any) -> None:
        super().__init__()
        self.num_magnitude_bins = validation.integer("num_magnitude_bins", num_magnitude_bins, low=2)
        self.interpolation = check_interpolation(interpolation, ("nearest", "bilinear"))
        self.fill = check_fill(fill)

    def _draw_operations(
        self,
        levels: Tensor,
        generator: torch.Generator | None,
        shear: float,
        shift: tuple[float, float],
        angle: float,
        blend: float,
        dropped_bits: int,
    ) -> Draws:
        """Draw an operation and a signed magnitude for each entry of `levels`.

        The arguments from `shear` on are the magnitudes at the highest level. `blend` serves brightness,
        colour, contrast and sharpness, and `dropped_bits` serves posterize.
        """
        bins = self.num_magnitude_bins
        ramp = partial(torch.linspace, steps=bins, dtype=torch.float32)
        unused = ramp(0, 0)
        shears = ramp(0, shear)
        blends = ramp(0, blend)
        by_level = {
            "Identity": unused,
            "ShearX": shears,
            "ShearY": shears,
            "TranslateX": ramp(0, shift[0]),
            "TranslateY": ramp(0, shift[1]),
            "Rotate": ramp(0, angle),
            "Brightness": blends,
            "Color": blends,
            "Contrast": blends,
            "Sharpness": blends,
            "Posterize": (8 - torch.arange(bins, dtype=torch.float32) / ((bins - 1) / dropped_bits)).round(),
            "Solarize": ramp(1, 0),
            "AutoContrast": unused,
            "Equalize": unused,
        }
        table = torch.stack([by_level[name] for name in _OPERATIONS]).double()
        operation = torch.randint(len(_OPERATIONS), levels.shape, generator=generator)
        negative = (uniform((0, 1), levels.shape, generator) < 0.5) & (operation < _FIRST_UNSIGNED)
        magnitude = table[operation, levels]
        return {"operation": operation, "magnitude": torch.where(negative, -magnitude, magnitude)}

    def _describe(self, draws: Draws, count: int, size: Size) -> list[Step]:
        name = type(self).__name__
        operations, magnitudes = draws["operation"], draws["magnitude"]
        require((operations >= 0) & (operations < len(_OPERATIONS)), name, "operation must be from 0 to 13")
        codes = torch.tensor(_COLOR_CODES)[operations]
        # A signed magnitude is a distance from the factor 1, which changes nothing.
        factors = torch.where(operations < _FIRST_UNSIGNED, magnitudes + 1, magnitudes)
        max_factors = torch.where(codes == SOLARIZE, 1, 10**8)
        max_factors = torch.where(codes == POSTERIZE, 8, max_factors)
        in_range = (factors >= 0) & (factors <= max_factors)
        require((codes == NOTHING) | in_range, name, "a colour magnitude is too large")
        # Each slot is a warp and then a colour step. At most one of the two changes a given sample.
        steps: list[Step] = []
        for slot, (operation, magnitude) in enumerate(zip(operations.T, magnitudes.T, strict=True)):
            matrix = _geometric_matrix(operation, magnitude, size)
            warp = affine_step(name, matrix, size, self.interpolation, self.fill, tilts=True)
            geometric = (operation >= _SHEAR_X) & (operation <= _ROTATE)
            steps.append(Branch(choice=geometric.long(), options=((), (warp,)), size=size))
            code = codes[:, slot, None]
            factor = factors[:, slot, None]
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
        levels = torch.full((count, self.num_ops), self.magnitude)
        shift = 150 / 331 * size[1], 150 / 331 * size[0]  # v2's share of the width and the height
        return self._draw_operations(
            levels, generator, shear=0.3, shift=shift, angle=30, blend=0.9, dropped_bits=4
        )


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
        return self._draw_operations(
            levels, generator, shear=0.99, shift=(32, 32), angle=135, blend=0.99, dropped_bits=6
        )


def _geometric_matrix(operation: Tensor, magnitude: Tensor, size: Size) -> Tensor:
    """Return each sample's matrix. It is the identity unless the operation is a shear, shift or rotation."""
    # Row i holds the magnitude in the samples that drew operation i, and zero in the others.
    amounts = torch.where(operation == torch.arange(_ROTATE + 1)[:, None], magnitude, 0)
    matrix = about_center(None, rotation(-amounts[_ROTATE]), size)
    matrix[:, 0, 1] -= amounts[_SHEAR_X]  # v2 shears about the top left corner
    matrix[:, 1, 0] -= amounts[_SHEAR_Y]
    matrix[:, :2, 2] += amounts[[_TRANSLATE_X, _TRANSLATE_Y]].T.trunc()
    return matrix
