"""Resizing to a random size."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._core import validation
from .._engine.contract import Context, Draws
from ..steps import Step
from .draws import require, require_one_sample
from .resize import Resampler


class _RandomSize(Resampler):
    def _draw_size(self, context: Context) -> tuple[float, float]:
        """Draw the new height and width of the one sample."""
        raise NotImplementedError

    def _draw(self, context: Context) -> Draws:
        require_one_sample(context, type(self).__name__)
        return {"size": np.array([self._draw_size(context)], np.int64).clip(min=1)}

    def _steps(self, draws: Draws, context: Context) -> list[Step]:
        require(draws["size"] > 0, type(self).__name__, "size must be above zero")
        height, width = draws["size"][0].tolist()
        return self._resample_whole(context, (height, width))


class ScaleJitter(_RandomSize):
    """Resize a sample to fit `target_size`, times a random factor. This is large-scale jitter.

    Args:
        target_size: The size that the picture fits into at the factor 1. As in v2, it is (width, height).
        scale_range: The range of the factor.
        interpolation: As in `Resize`.
        antialias: As in `Resize`.

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> T.ScaleJitter((40, 40), scale_range=(0.5, 0.5))(torch.rand(3, 40, 80)).shape
        torch.Size([3, 10, 20])
    """

    def __init__(
        self,
        target_size: Sequence[int],
        scale_range: Sequence[float] = (0.1, 2.0),
        interpolation: Any = "bilinear",
        antialias: bool | None = True,
    ) -> None:
        super().__init__(interpolation, antialias)
        self.target_size = validation.size("target_size", target_size)
        self.scale_range = validation.positive_interval("scale_range", scale_range)

    def _draw_size(self, context: Context) -> tuple[float, float]:
        height, width = context.size
        fit = min(self.target_size[1] / height, self.target_size[0] / width)
        factor = fit * context.uniform(self.scale_range).item()
        return height * factor, width * factor


class RandomShortestSize(_RandomSize):
    """Resize a sample so that its shorter side is one of several lengths, chosen at random.

    Args:
        min_size: The lengths to choose from, or one length.
        max_size: A limit on the longer side.
        interpolation: As in `Resize`.
        antialias: As in `Resize`.

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> T.RandomShortestSize([20, 30], max_size=32)(torch.rand(3, 40, 80)).shape
        torch.Size([3, 16, 32])
    """

    def __init__(
        self,
        min_size: int | Sequence[int],
        max_size: int | None = None,
        interpolation: Any = "bilinear",
        antialias: bool | None = True,
    ) -> None:
        super().__init__(interpolation, antialias)
        lengths = np.ravel(min_size).tolist()
        if not lengths:
            raise ValueError("min_size is empty. Give at least one length.")
        self.min_size = tuple(validation.integer("min_size", length) for length in lengths)
        self.max_size = None if max_size is None else validation.integer("max_size", max_size)

    def _draw_size(self, context: Context) -> tuple[float, float]:
        factor = self.min_size[context.integers(len(self.min_size)).item()] / min(context.size)
        if self.max_size is not None:
            factor = min(factor, self.max_size / max(context.size))
        return context.size[0] * factor, context.size[1] * factor


class RandomResize(_RandomSize):
    """Resize a sample so that its shorter side has a random length.

    Args:
        min_size: The least length.
        max_size: One more than the greatest length.
        interpolation: As in `Resize`.
        antialias: As in `Resize`.

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> T.RandomResize(10, 11)(torch.rand(3, 40, 80)).shape
        torch.Size([3, 10, 20])
    """

    def __init__(
        self, min_size: int, max_size: int, interpolation: Any = "bilinear", antialias: bool | None = True
    ) -> None:
        super().__init__(interpolation, antialias)
        self.min_size = validation.integer("min_size", min_size)
        self.max_size = validation.integer("max_size", max_size, low=self.min_size + 1)

    def _draw_size(self, context: Context) -> tuple[float, float]:
        length = self.min_size + context.integers(self.max_size - self.min_size).item()
        shorter = min(context.size)
        return length * context.size[0] // shorter, length * context.size[1] // shorter
