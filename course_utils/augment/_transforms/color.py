"""Transforms of pixel values. They touch images and nothing else."""

import math
from collections.abc import Sequence

import numpy as np

from ..._core import validation
from .._engine.contract import Context, Draws
from ..steps import GRAYSCALE, HUE, NOTHING, Blur, Color, Erase, Noise, Step
from .arguments import one_or_two, per_channel
from .base import BaseTransform
from .draws import box_draws, drawn_boxes, permutations, random_boxes, require, require_order

JITTERS = ("brightness", "contrast", "saturation", "hue")  # indexed by their codes in steps.py
Strength = float | Sequence[float] | None


class ColorJitter(BaseTransform):
    """Change each sample's brightness, contrast, saturation and hue by random amounts, in a random order.

    Images must have one or three channels and be uint8 or floats from 0 to 1, so put this before `Normalize`.

    Args:
        brightness: The range of the factor: (low, high), or one number `s` for factors from `max(0, 1 - s)`
            to `1 + s`. None means no change.
        contrast: The range of the factor, given as for `brightness`.
        saturation: The range of the factor, given as for `brightness`.
        hue: The range of the shift, as a share of the colour circle of at most 0.5 each way: (low, high), or
            one number `s` for (-s, s). None means no change.

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> image = torch.tensor([[[10, 100, 200]]], dtype=torch.uint8)
        >>> T.ColorJitter(brightness=(2, 2))(image).tolist()
        [[[20, 200, 255]]]
    """

    def __init__(
        self,
        brightness: Strength = None,
        contrast: Strength = None,
        saturation: Strength = None,
        hue: Strength = None,
    ) -> None:
        super().__init__()
        self.brightness = _check_strength("brightness", brightness)
        self.contrast = _check_strength("contrast", contrast)
        self.saturation = _check_strength("saturation", saturation)
        self.hue = _check_strength("hue", hue)

    def _active_codes(self) -> list[int]:
        return [code for code, name in enumerate(JITTERS) if getattr(self, name) is not None]

    def _draw(self, context: Context) -> Draws:
        active = self._active_codes()
        shuffle = permutations(context, len(active))
        draws = {"order": np.array(active, np.int64).take(shuffle)}
        for code in active:
            name = JITTERS[code]
            draws[name] = context.uniform(getattr(self, name))
        return draws

    def _steps(self, draws: Draws, context: Context) -> list[Step]:
        active = self._active_codes()
        if not active:
            return []
        order = draws["order"]
        if context.replaying:
            require_order(order, active, "ColorJitter", "order")
        factors = jitter_factors(draws, order, context, "ColorJitter")
        return [Color(operations=order, factors=factors, possible=frozenset(active))]


class RandomGrayscale(BaseTransform):
    """Turn each sample's images grey at random, keeping their one or three channels.

    Args:
        p: The probability that a sample turns grey.

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> red = torch.tensor([255, 0, 0], dtype=torch.uint8).view(3, 1, 1)
        >>> T.RandomGrayscale(p=1)(red).flatten().tolist()
        [76, 76, 76]
    """

    def __init__(self, p: float = 0.1) -> None:
        super().__init__()
        self.p = validation.number("p", p, 0, 1)

    def _draw(self, context: Context) -> Draws:
        return {"grey": context.chance(self.p)}

    def _steps(self, draws: Draws, context: Context) -> list[Step]:
        operations = np.where(draws["grey"], GRAYSCALE, NOTHING)[:, None]
        factors = np.zeros((context.count, 1))
        return [Color(operations=operations, factors=factors, possible=frozenset([GRAYSCALE]))]


class GaussianBlur(BaseTransform):
    """Blur each sample's images with a Gaussian of a random width, reflecting the borders.

    Args:
        kernel_size: One odd number or, as in torchvision, (width, height).
        sigma: The range of the standard deviation in pixels: (low, high), or one fixed number.

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> dot = torch.tensor([[[0, 0, 100, 0, 0]]], dtype=torch.uint8)
        >>> T.GaussianBlur((3, 1), sigma=1)(dot).tolist()
        [[[0, 27, 45, 27, 0]]]
    """

    def __init__(self, kernel_size: int | Sequence[int], sigma: float | Sequence[float] = (0.1, 2.0)) -> None:
        super().__init__()
        self.kernel_size = validation.size("kernel_size", kernel_size)
        if not all(side % 2 for side in self.kernel_size):
            raise ValueError(f"kernel_size must be odd, got {kernel_size!r}.")
        self.sigma = validation.positive_interval("sigma", one_or_two("sigma", sigma))

    def _draw(self, context: Context) -> Draws:
        return {"sigma": context.uniform(self.sigma)}

    def _steps(self, draws: Draws, context: Context) -> list[Step]:
        if context.replaying:
            require(draws["sigma"] > 0, "GaussianBlur", "sigma must be above zero")
        height, width = size = context.size
        kernel_width, kernel_height = self.kernel_size
        if kernel_width // 2 >= width or kernel_height // 2 >= height:
            raise ValueError(
                f"kernel_size {self.kernel_size} reaches beyond an image of size {size}. Use a smaller one."
            )
        across = gaussian_weights(kernel_width, draws["sigma"])
        down = gaussian_weights(kernel_height, draws["sigma"])
        return [Blur(across=across, down=down)]


class RandomErasing(BaseTransform):
    """Overwrite a random box of each sample's images. Targets are left as they are.

    Args:
        p: The probability that a sample has a box erased.
        scale: The range of the box's share of the image's area.
        ratio: The range of the box's height over its width.
        value: What to write: a number, one number for each channel, or "random" for standard normal noise
            on float images.
        inplace: Has no effect, because inputs are never changed.

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> erase = T.RandomErasing(p=1, scale=(0.25, 0.25), ratio=(1, 1))
        >>> erased = erase(torch.ones(1, 8, 8))
        >>> int((erased == 0).sum())  # a quarter of the 64 pixels
        16
    """

    def __init__(
        self,
        p: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: float | Sequence[float] | str = 0.0,
        inplace: bool = False,
    ) -> None:
        super().__init__()
        self.p = validation.number("p", p, 0, 1)
        self.scale = validation.interval("scale", scale, 0, 1)
        self.ratio = validation.positive_interval("ratio", ratio)
        is_random = isinstance(value, str) and value == "random"
        self.value = None if is_random else per_channel("value", value)

    def _draw(self, context: Context) -> Draws:
        width_over_height = 1 / self.ratio[1], 1 / self.ratio[0]  # v2's ratio is height over width here
        boxes, found = random_boxes(context, self.scale, width_over_height, margin=1)
        chosen = found & context.chance(self.p)
        boxes = np.where(chosen[:, None], boxes, 0)  # an empty box erases nothing
        return box_draws(boxes) | {"seed": context.integers(2**32)}

    def _steps(self, draws: Draws, context: Context) -> list[Step]:
        boxes = drawn_boxes(draws, context, "RandomErasing", min_side=0)
        return [Erase(boxes=boxes, value=self.value, seeds=draws["seed"])]


class GaussianNoise(BaseTransform):
    """Add Gaussian noise to every pixel of the images.

    Args:
        mean: The mean of the noise. It is on the scale 0 to 1, for uint8 images too.
        sigma: The standard deviation of the noise, on the same scale.
        clip: Whether to keep the result within the range of that scale.

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> noisy = T.GaussianNoise(sigma=0.1)(torch.full((3, 100, 100), 0.5))
        >>> print(f"mean {noisy.mean():.2f}, standard deviation {noisy.std():.2f}")
        mean 0.50, standard deviation 0.10
    """

    def __init__(self, mean: float = 0.0, sigma: float = 0.1, clip: bool = True) -> None:
        super().__init__()
        self.mean = validation.number("mean", mean)
        self.sigma = validation.number("sigma", sigma, low=0)
        self.clip = validation.flag("clip", clip)

    def _draw(self, context: Context) -> Draws:
        return {"seed": context.integers(2**32)}

    def _steps(self, draws: Draws, context: Context) -> list[Step]:
        return [Noise(seeds=draws["seed"], mean=self.mean, sigma=self.sigma, clip=self.clip)]


def jitter_factors(draws: Draws, order: np.ndarray, context: Context, name: str) -> np.ndarray:
    """Return the factor of each operation in `order` (B, n)."""
    factors = np.zeros((context.count, len(JITTERS)))
    for code, key in enumerate(JITTERS):
        if key in draws:
            factors[:, code] = draws[key]
    if context.replaying:
        rule = "hue must be within 0.5 of zero, and the others from 0 to 1e8"
        require(np.abs(factors[:, HUE]) <= 0.5, name, rule)
        require((factors[:, :HUE] >= 0) & (factors[:, :HUE] < 1e8), name, rule)
    return factors.take(order + np.arange(0, factors.size, len(JITTERS))[:, None])


def _check_strength(name: str, value: Strength) -> tuple[float, float] | None:
    """Return the range of one of `ColorJitter`'s factors, or None if it can change nothing."""
    if value is None:
        return None
    neutral = 0 if name == "hue" else 1
    low, high = (-0.5, 0.5) if name == "hue" else (0, math.inf)
    if not isinstance(validation.plain(value), tuple | list):
        spread = validation.number(name, value, 0, high)
        value = max(low, neutral - spread), neutral + spread
    bounds = validation.interval(name, value, low, high)
    return None if bounds == (neutral, neutral) else bounds


def gaussian_weights(length: int, sigma: np.ndarray) -> np.ndarray:
    """Return a kernel (B, length) for each `sigma`, whose weights add up to 1."""
    offsets = np.arange(length) - length // 2
    weights = np.exp(-0.5 * (offsets / sigma[:, None]) ** 2)
    return weights / weights.sum(1, keepdims=True)
