"""One fixed change of tone, made to some samples and not to others."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms.v2 import functional as F

from ..._core import validation
from .. import steps as S
from .._engine.contract import Context, Draws
from ..steps import Step
from .base import BaseTransform

_BELOW_ALL = -1e30  # a threshold that makes solarize invert every value


@dataclass(kw_only=True)
class _Adjust(S.PixelStep):
    """Becomes a `Color` step once the image is known, or torchvision's `function` if no kernel takes it."""

    chosen: np.ndarray
    operation: int
    factor: float
    function: Callable[[Tensor], Tensor]

    def for_image(self, name: object, dtype: torch.dtype, channels: int, index: int) -> Any:
        if channels not in (1, 3) or not (dtype.is_floating_point or dtype == torch.uint8):
            return S.Call(function=lambda x, chosen: self.function(x) if chosen else x, values=self.chosen)
        factor = self.factor
        if self.operation == S.SOLARIZE and factor != _BELOW_ALL:  # the step takes a share of the range
            top = 1 if dtype.is_floating_point else 255
            if factor > top:
                raise ValueError(
                    f"threshold is {factor:g}, but {name} is {dtype}, whose values end at {top}."
                )
            factor = factor if dtype.is_floating_point else (math.ceil(factor) - 0.5) / top
        operations = np.where(self.chosen, self.operation, S.NOTHING)[:, None]
        factors = np.full(operations.shape, factor, np.float64)
        return S.Color(operations=operations, factors=factors, possible=frozenset([self.operation]))


class _Adjustment(BaseTransform):
    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        self.p = validation.number("p", p, 0, 1)

    def _adjustment(self) -> tuple[int, float, Callable[[Tensor], Tensor]]:
        """Return the operation of a `Color` step, its factor, and torchvision's function for it."""
        raise NotImplementedError

    def _draw(self, context: Context) -> Draws:
        return {"apply": context.chance(self.p)}

    def _steps(self, draws: Draws, context: Context) -> list[Step]:
        operation, factor, function = self._adjustment()
        return [_Adjust(chosen=draws["apply"], operation=operation, factor=factor, function=function)]


class RandomInvert(_Adjustment):
    """Turn each sample's images into their negative, at random.

    Args:
        p: The probability that a sample is changed.

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> T.RandomInvert(p=1)(torch.tensor([[[0, 55]]], dtype=torch.uint8)).tolist()
        [[[255, 200]]]
    """

    def _adjustment(self) -> tuple[int, float, Callable[[Tensor], Tensor]]:
        return S.SOLARIZE, _BELOW_ALL, F.invert


class RandomSolarize(_Adjustment):
    """Invert the values from `threshold` up, in each sample's images, at random.

    Args:
        threshold: A value in the image's own range: up to 255 for uint8, and up to 1 for floats.
        p: The probability that a sample is changed.

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> T.RandomSolarize(128, p=1)(torch.tensor([[[127, 128, 255]]], dtype=torch.uint8)).tolist()
        [[[127, 127, 0]]]
    """

    def __init__(self, threshold: float, p: float = 0.5) -> None:
        super().__init__(p)
        self.threshold = validation.number("threshold", threshold)

    def _adjustment(self) -> tuple[int, float, Callable[[Tensor], Tensor]]:
        return S.SOLARIZE, self.threshold, partial(F.solarize, threshold=self.threshold)


class RandomPosterize(_Adjustment):
    """Keep only the highest bits of each value of each sample's images, at random.

    Args:
        bits: The number of bits to keep, from 0 to 8.
        p: The probability that a sample is changed.

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> T.RandomPosterize(2, p=1)(torch.tensor([[[63, 64, 255]]], dtype=torch.uint8)).tolist()
        [[[0, 64, 192]]]
    """

    def __init__(self, bits: int, p: float = 0.5) -> None:
        super().__init__(p)
        self.bits = validation.integer("bits", bits, low=0)
        validation.number("bits", bits, 0, 8)

    def _adjustment(self) -> tuple[int, float, Callable[[Tensor], Tensor]]:
        return S.POSTERIZE, self.bits, partial(F.posterize, bits=self.bits)


class RandomAutocontrast(_Adjustment):
    """Stretch each channel of each sample's images over the whole range, at random.

    Args:
        p: The probability that a sample is changed.

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> T.RandomAutocontrast(p=1)(torch.tensor([[[10, 30, 95]]], dtype=torch.uint8)).tolist()
        [[[0, 60, 255]]]
    """

    def _adjustment(self) -> tuple[int, float, Callable[[Tensor], Tensor]]:
        return S.AUTOCONTRAST, 0, F.autocontrast


class RandomEqualize(_Adjustment):
    """Flatten the histogram of each channel of each sample's images, at random.

    Args:
        p: The probability that a sample is changed.

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> dark = torch.arange(4, dtype=torch.uint8).expand(1, 340, 4)
        >>> T.RandomEqualize(p=1)(dark).unique().tolist()
        [0, 85, 170, 255]
    """

    def _adjustment(self) -> tuple[int, float, Callable[[Tensor], Tensor]]:
        return S.EQUALIZE, 0, F.equalize


class RandomAdjustSharpness(_Adjustment):
    """Sharpen or soften each sample's images, at random.

    Args:
        sharpness_factor: 0 softens, 1 changes nothing, and 2 sharpens by as much.
        p: The probability that a sample is changed.

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> dot = torch.tensor([[[0, 0, 0], [0, 130, 0], [0, 0, 0]]], dtype=torch.uint8)
        >>> T.RandomAdjustSharpness(0, p=1)(dot).tolist()
        [[[0, 0, 0], [0, 50, 0], [0, 0, 0]]]
    """

    def __init__(self, sharpness_factor: float, p: float = 0.5) -> None:
        super().__init__(p)
        self.sharpness_factor = validation.number("sharpness_factor", sharpness_factor, low=0)

    def _adjustment(self) -> tuple[int, float, Callable[[Tensor], Tensor]]:
        factor = self.sharpness_factor
        return S.SHARPNESS, factor, partial(F.adjust_sharpness, sharpness_factor=factor)
