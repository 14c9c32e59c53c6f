"""Policies that pick operations from a list, for each sample."""

from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch

from ..._core import validation
from .._engine.contract import Context, Draws
from .._engine.params import require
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
    compact,
)
from .affine import Entries, about_center, affine_step, rotation
from .arguments import check_fill, check_interpolation
from .base import Transform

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
_COLOR_CODES = np.array(list(_OPERATIONS.values()))
_POSSIBLE = frozenset(_OPERATIONS.values())
# A row for each operation, with a 1 if it is the shear along x or y, the shift along x or y, or the rotation.
_GEOMETRY = np.eye(len(_OPERATIONS))[:, 1:6]
_MOVES = _GEOMETRY.sum(1).astype(np.int64)
_FIRST_UNSIGNED = list(_OPERATIONS).index("Posterize")  # earlier operations get a random sign


class _Policy(Transform):
    def __init__(self, num_magnitude_bins: int, interpolation: Any, fill: Any) -> None:
        super().__init__()
        self.num_magnitude_bins = validation.integer("num_magnitude_bins", num_magnitude_bins, low=2)
        self.interpolation = check_interpolation(interpolation, ("nearest", "bilinear"))
        self.fill = check_fill(fill)

    def _draw_operations(self, context: Context, levels: np.ndarray, table: np.ndarray) -> Draws:
        """Draw an operation and a sign for each entry of `levels`, and look its magnitude up in `table`."""
        slots = levels.shape[1]
        operation = context.integers(len(_OPERATIONS), slots)
        negative = (context.uniform((0, 1), slots) < 0.5) & (operation < _FIRST_UNSIGNED)
        magnitude = table[operation, levels]
        return {"operation": operation, "magnitude": np.where(negative, -magnitude, magnitude)}

    def _steps(self, draws: Draws, context: Context) -> list[Step]:
        name = type(self).__name__
        operations, magnitudes = draws["operation"], draws["magnitude"]
        if context.replaying:
            require(
                (operations >= 0) & (operations < len(_OPERATIONS)), name, "operation must be from 0 to 13"
            )
        codes = _COLOR_CODES[operations]
        # A signed magnitude is a distance from the factor 1, which changes nothing.
        factors = np.where(operations < _FIRST_UNSIGNED, magnitudes + 1, magnitudes)
        if context.replaying:
            max_factors = np.select([codes == SOLARIZE, codes == POSTERIZE], [1, 8], 10**8)
            in_range = (factors >= 0) & (factors <= max_factors)
            require((codes == NOTHING) | in_range, name, "a colour magnitude is too large")
        amounts = _GEOMETRY[operations] * magnitudes[..., None]
        moves = _MOVES[operations]
        # Each slot is a warp and then a colour step. At most one of the two changes a given sample.
        steps: list[Step] = []
        size = context.size
        for slot in range(operations.shape[1]):
            entries = _geometric_entries(compact(amounts[:, slot]), size)
            warp = affine_step(name, entries, context.count, size, self.interpolation, self.fill, tilts=True)
            steps.append(Branch(choice=moves[:, slot], options=[[], [warp]], size=size))
            code = codes[:, slot, None]
            factor = factors[:, slot, None]
            steps.append(Color(operations=code, factors=factor, possible=_POSSIBLE))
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

    def _draw(self, context: Context) -> Draws:
        height, width = context.size
        shift = 150 / 331 * width, 150 / 331 * height  # v2's share of each
        table = _magnitudes(
            self.num_magnitude_bins, shear=0.3, shift=shift, angle=30, blend=0.9, dropped_bits=4
        )
        return self._draw_operations(context, np.full((context.count, self.num_ops), self.magnitude), table)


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

    def _draw(self, context: Context) -> Draws:
        bins = self.num_magnitude_bins
        table = _magnitudes(bins, shear=0.99, shift=(32, 32), angle=135, blend=0.99, dropped_bits=6)
        return self._draw_operations(context, context.integers(bins, 1), table)


@lru_cache(maxsize=256)
def _magnitudes(
    bins: int, shear: float, shift: tuple[float, float], angle: float, blend: float, dropped_bits: int
) -> np.ndarray:
    """Return the magnitude of each operation at each level. They are computed by torch, to round as in v2.

    The arguments from `shear` on are the magnitudes at the highest level. `blend` serves brightness, colour,
    contrast and sharpness, and `dropped_bits` serves posterize.
    """
    ramp = partial(torch.linspace, steps=bins, dtype=torch.float32, device="cpu")
    levels = torch.arange(bins, dtype=torch.float32, device="cpu")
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
        "Posterize": (8 - levels / ((bins - 1) / dropped_bits)).round(),
        "Solarize": ramp(1, 0),
        "AutoContrast": unused,
        "Equalize": unused,
    }
    return torch.stack([by_level[name] for name in _OPERATIONS]).double().numpy()


def _geometric_entries(amounts: Any, size: Size) -> Entries:
    """Return the entries of a warp from five amounts, of which each sample has at most one."""
    shear_x, shear_y, shift_x, shift_y, angle = amounts
    a, b, x, c, d, y = about_center(None, rotation(-angle), size)
    # v2 shears about the top left corner, and shifts by whole pixels.
    return a, b - shear_x, x + np.trunc(shift_x), c - shear_y, d, y + np.trunc(shift_y)
