"""Policies that pick operations from a list, for each sample."""

from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
import torch
from torchvision import transforms
from torchvision.transforms import AutoAugmentPolicy

from ..._core import validation
from .. import steps as S
from .._engine.contract import Context, Draws
from ..steps import Size, Step, compact
from .affine import Entries, SamplingWarp, about_center, rotation
from .arguments import check_alpha
from .draws import beta, require

# v2's operations, each with its code in a Color step. Stored parameters hold positions in this table.
_OPERATIONS = {
    "Identity": S.NOTHING,
    "ShearX": S.NOTHING,
    "ShearY": S.NOTHING,
    "TranslateX": S.NOTHING,
    "TranslateY": S.NOTHING,
    "Rotate": S.NOTHING,
    "Brightness": S.BRIGHTNESS,
    "Color": S.SATURATION,
    "Contrast": S.CONTRAST,
    "Sharpness": S.SHARPNESS,
    "Posterize": S.POSTERIZE,
    "Solarize": S.SOLARIZE,
    "AutoContrast": S.AUTOCONTRAST,
    "Equalize": S.EQUALIZE,
}
_COLOR_CODES = np.array(list(_OPERATIONS.values()))
_POSSIBLE = frozenset(_OPERATIONS.values())
_ROTATE = list(_OPERATIONS).index("Rotate")  # from 1 up to it come the shears and the shifts
_MOVES = np.isin(range(len(_OPERATIONS)), range(1, _ROTATE + 1)).astype(np.int64)
_FIRST_UNSIGNED = list(_OPERATIONS).index("Posterize")  # earlier operations get a random sign
# A signed magnitude is a distance from the factor 1, which changes nothing.
_NEUTRAL = np.where(np.arange(len(_OPERATIONS)) < _FIRST_UNSIGNED, 1.0, 0.0)
_BLENDS = range(list(_OPERATIONS).index("Brightness"), _FIRST_UNSIGNED)


class _Policy(SamplingWarp):
    def __init__(self, num_magnitude_bins: int, interpolation: Any, fill: Any) -> None:
        super().__init__(interpolation, fill)
        self.num_magnitude_bins = validation.integer("num_magnitude_bins", num_magnitude_bins, low=2)

    def _draw_signs(self, context: Context, operation: np.ndarray, magnitude: np.ndarray) -> Draws:
        """Return the draws of operations and their magnitudes, with a random sign where there is one."""
        negative = (context.uniform((0, 1), *operation.shape[1:]) < 0.5) & (operation < _FIRST_UNSIGNED)
        return {"operation": operation, "magnitude": np.copysign(magnitude, 0.5 - negative.astype(float))}

    def _steps(self, draws: Draws, context: Context) -> list[Step]:
        name = type(self).__name__
        operations, magnitudes = draws["operation"], draws["magnitude"]
        if context.replaying:
            require(np.isin(operations, range(len(_OPERATIONS))), name, "operation must be from 0 to 13")
        codes = _COLOR_CODES.take(operations)
        factors = magnitudes + _NEUTRAL.take(operations)
        if context.replaying:
            max_factors = np.select([codes == S.SOLARIZE, codes == S.POSTERIZE], [1, 8], 10**8)
            in_range = (factors >= 0) & (factors <= max_factors)
            require((codes == S.NOTHING) | in_range, name, "a colour magnitude is too large")
        moves = _MOVES.take(operations)
        # Each slot is a warp and then a colour step. At most one of the two changes a given sample.
        steps: list[Step] = []
        for slot in range(operations.shape[1]):
            operation, magnitude = compact(operations[:, slot].copy()), compact(magnitudes[:, slot].copy())
            entries = _geometric_entries(operation, magnitude, context.size)
            warp = self._affine(entries, context.count, context.size, tilts=True, checks=context.replaying)
            color = S.Color(
                operations=codes[:, slot, None], factors=factors[:, slot, None], possible=_POSSIBLE
            )
            steps += [S.Branch(choice=moves[:, slot], options=[[], [warp]], size=context.size), color]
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
        interpolation: "nearest", "bilinear" or "bicubic". It applies to images only.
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
        table = _usual_magnitudes(self.num_magnitude_bins, context.size)
        operation = context.integers(len(_OPERATIONS), self.num_ops)
        return self._draw_signs(context, operation, table[:, self.magnitude].take(operation))


class TrivialAugmentWide(_Policy):
    """Apply one random operation to each sample, at a random strength.

    The operations are torchvision's 14: identity, shear and shift along each axis, rotation, brightness,
    colour, contrast, sharpness, posterize, solarize, autocontrast and equalize. Targets follow the geometric
    ones, and a disparity is refused. Images must be uint8, or floats from 0 to 1, with one or three channels.

    Args:
        num_magnitude_bins: The number of strengths to draw from.
        interpolation: "nearest", "bilinear" or "bicubic". It applies to images only.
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
        levels = context.integers(bins, 1)
        operation = context.integers(len(_OPERATIONS), 1)
        return self._draw_signs(context, operation, table[operation, levels])


class AutoAugment(_Policy):
    """Apply one of a learned policy's 25 pairs of operations. Each sample draws its own pair and signs.

    Targets follow the geometric operations, and a disparity is refused. Images must be as for `RandAugment`.

    Args:
        policy: `AutoAugmentPolicy.IMAGENET`, `CIFAR10` or `SVHN`.
        interpolation: "nearest", "bilinear" or "bicubic". It applies to images only.
        fill: The value outside the picture, as in `RandAugment`.

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> image = torch.randint(256, (3, 16, 16), dtype=torch.uint8)
        >>> results = T.AutoAugment(T.AutoAugmentPolicy.CIFAR10)(image.expand(64, 3, 16, 16))
        >>> len(results.unique(dim=0)) > 10
        True
    """

    def __init__(
        self,
        policy: AutoAugmentPolicy = AutoAugmentPolicy.IMAGENET,
        interpolation: Any = "nearest",
        fill: Any = None,
    ) -> None:
        super().__init__(10, interpolation, fill)
        self.policy = AutoAugmentPolicy(policy)

    def _draw(self, context: Context) -> Draws:
        pairs = _learned_pairs(self.policy)
        operation, probability, level = pairs[context.integers(len(pairs))].transpose(2, 0, 1)
        operation = np.where(context.uniform((0, 1), 2) < probability, operation, 0).astype(np.int64)
        table = _usual_magnitudes(10, context.size)
        return self._draw_signs(context, operation, table[operation, level.astype(np.int64)])


class AugMix(_Policy):
    """Blend each image with several copies of it, each of which goes through its own random operations.

    The copies move in different ways, so targets are refused. Images must be as for `RandAugment`.

    Args:
        severity: The greatest strength of an operation, from 1 to 10.
        mixture_width: The number of copies.
        chain_depth: The number of operations for each copy, or -1 to draw it from 1 to 3.
        alpha: The parameter of the beta and Dirichlet distributions of the weights.
        all_ops: Whether brightness, colour, contrast and sharpness are among the operations.
        interpolation: "nearest", "bilinear" or "bicubic".
        fill: The value outside the picture, where None gives 0.

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> image = torch.randint(256, (3, 16, 16), dtype=torch.uint8)
        >>> len(T.AugMix()(image.expand(8, 3, 16, 16)).unique(dim=0))
        8
    """

    def __init__(
        self,
        severity: int = 3,
        mixture_width: int = 3,
        chain_depth: int = -1,
        alpha: float = 1.0,
        all_ops: bool = True,
        interpolation: Any = "bilinear",
        fill: Any = None,
    ) -> None:
        super().__init__(10, interpolation, fill)
        self.severity = validation.integer("severity", severity)
        validation.number("severity", severity, 1, 10)
        self.mixture_width = validation.integer("mixture_width", mixture_width)
        self.chain_depth = validation.integer("chain_depth", chain_depth, low=None)
        self.alpha = check_alpha(alpha)
        self.all_ops = validation.flag("all_ops", all_ops)

    def _draw(self, context: Context) -> Draws:
        shape = self.mixture_width, self.chain_depth if self.chain_depth > 0 else 3
        allowed = np.array([k for k in range(1, len(_OPERATIONS)) if self.all_ops or k not in _BLENDS])
        operation = allowed[context.integers(len(allowed), *shape)]
        if self.chain_depth <= 0:  # the operations beyond a chain's depth are the identity
            operation[np.arange(3) > context.integers(3, self.mixture_width, 1)] = 0
        shift = context.size[1] / 3, context.size[0] / 3
        table = _magnitudes(10, shear=0.3, shift=shift, angle=30, blend=0.9, dropped_bits=4, bits=4)
        draws = self._draw_signs(
            context, operation, table[operation, context.integers(self.severity, *shape)]
        )
        # The image takes its share, and each copy in turn a share of what is left. That gives a Dirichlet.
        rivals = np.array([1, *range(self.mixture_width - 1, 0, -1)])
        shares = np.c_[beta(context, self.alpha, self.alpha * rivals), np.ones(context.count)]
        left = np.c_[np.ones(context.count), (1 - shares[:, :-1]).cumprod(1)]
        return draws | {"weights": shares * left}

    def _steps(self, draws: Draws, context: Context) -> list[Step]:
        weights = draws["weights"]
        if context.replaying:
            are_shares = (weights >= 0) & (weights.sum(1, keepdims=True) < 1.001)
            require(are_shares, "AugMix", "weights must be shares")
        options: list[list[Step]] = [[]]
        for copy in range(self.mixture_width):
            used = draws["operation"][0, copy] != 0 if context.count == 1 else slice(None)
            chain = {key: draws[key][:, copy, used] for key in ("operation", "magnitude")}
            options.append(super()._steps(chain, context))
        return [S.Blend(weights=weights, options=options)]


@cache
def _learned_pairs(policy: AutoAugmentPolicy) -> np.ndarray:
    """Return torchvision's table (25, 2, 3) of each operation, its probability and its level."""
    names = list(_OPERATIONS)

    def entry(name: str, probability: float, level: int | None) -> tuple[int, float, int]:
        if name == "Invert":  # which solarize does at its strongest
            return names.index("Solarize"), probability, 9
        return names.index(name), probability, level or 0

    return np.array([[entry(*each) for each in pair] for pair in transforms.AutoAugment(policy).policies])


def _usual_magnitudes(bins: int, size: Size) -> np.ndarray:
    shift = 150 / 331 * size[1], 150 / 331 * size[0]  # v2's share of each
    return _magnitudes(bins, shear=0.3, shift=shift, angle=30, blend=0.9, dropped_bits=4)


@lru_cache(maxsize=256)
def _magnitudes(
    bins: int,
    shear: float,
    shift: tuple[float, float],
    angle: float,
    blend: float,
    dropped_bits: int,
    bits: int = 8,
) -> np.ndarray:
    """Return the magnitude of each operation at each level. They are computed by torch, to round as in v2.

    The arguments from `shear` on are the magnitudes at the highest level. `blend` serves brightness, colour,
    contrast and sharpness, and posterize keeps `bits` less up to `dropped_bits`.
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
        "Posterize": (bits - levels / ((bins - 1) / dropped_bits)).round(),
        "Solarize": ramp(1, 0),
        "AutoContrast": unused,
        "Equalize": unused,
    }
    return torch.stack([by_level[name] for name in _OPERATIONS]).double().numpy()


def _geometric_entries(operation: Any, magnitude: Any, size: Size) -> Entries:
    """Return the entries of a warp, which moves nothing for a sample whose operation is not geometric."""
    shear_x, shear_y, shift_x, shift_y = (magnitude * (operation == each) for each in range(1, _ROTATE))
    rotates = operation == _ROTATE
    if isinstance(rotates, bool):
        a, b, x, c, d, y = about_center(None, rotation(-magnitude), size) if rotates else (1, 0, 0, 0, 1, 0)
    else:
        (rows,) = rotates.nonzero()
        a, b, x, c, d, y = entries = np.zeros((6, len(rotates)))
        entries[::4] = 1
        entries[:, rows] = about_center(None, rotation(-magnitude[rows]), size)
    # v2 shears about the top left corner, and shifts by whole pixels.
    return a, b - shear_x, x + np.trunc(shift_x), c - shear_y, d, y + np.trunc(shift_y)
