"""Noise, blur, erasing, conversion and other changes of pixel values."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from torchvision.transforms.v2.functional import to_dtype

from ..._core.sample import channel_advice
from ._base import PixelStep, Step
from ._tensors import as_float, inside_boxes, like, restore, upload

_SEED_STRIDE = 0x9E3779B9  # 2**32 over the golden ratio, whose multiples stay far apart
_CONVERT_FIRST = "Put ToDtype(torch.float32, scale=True) first."


@dataclass(kw_only=True)
class Noise(PixelStep):
    """Add Gaussian noise. It is a hash of a 32-bit seed and the position, so every device gives the same."""

    seeds: np.ndarray
    mean: float
    sigma: float
    clip: bool
    uniform: bool = False
    """Whether the noise is uniform instead, within `sigma` of the mean."""

    def for_image(self, name: object, dtype: torch.dtype, channels: int, index: int) -> Self:
        require_bytes_or_floats(name, dtype)
        return self.replace(seeds=own_seeds(self.seeds, index))

    def run(self, planes: Tensor) -> Tensor:
        added = self.mean + self.sigma * _noise(planes, self.seeds, self.uniform)
        if planes.is_floating_point():
            result = planes + added.to(planes.dtype)
            return result.clamp(0, 1) if self.clip else result
        result = planes + (255 * added).int()
        return (result.clamp(0, 255) if self.clip else result).to(torch.uint8)


@dataclass(kw_only=True)
class Blur(PixelStep):
    """A separable filter with reflected borders. `across` and `down` hold an odd number of weights."""

    across: np.ndarray
    down: np.ndarray

    def run(self, planes: Tensor) -> Tensor:
        across, down = self.across.shape[1] // 2, self.down.shape[1] // 2
        work = pad(as_float(planes), (across, across, down, down), mode="reflect")
        for dim, weights in ((2, self.down), (3, self.across)):
            taps = like(weights, work).T[..., None, None, None]
            shifted = (work.narrow(dim, k, planes.shape[dim]) * tap for k, tap in enumerate(taps))
            work = sum(shifted, work.new_zeros(()))
        return restore(work, planes.dtype)


@dataclass(kw_only=True)
class Erase(PixelStep):
    """Overwrite `boxes` (top, left, height, width) with `value`, or if it is None with noise from `seeds`."""

    boxes: np.ndarray
    value: tuple[Any, ...] | None
    seeds: np.ndarray

    def for_image(self, name: object, dtype: torch.dtype, channels: int, index: int) -> Self:
        if self.value is None and not dtype.is_floating_point:
            raise TypeError(
                f"Erasing with value='random' needs floats, but {name} is {dtype}. {_CONVERT_FIRST}"
            )
        return self.replace(seeds=own_seeds(self.seeds, index))

    def run(self, planes: Tensor) -> Tensor:
        inside = inside_boxes(self.boxes, planes)
        if self.value is None:
            return torch.where(inside, _noise(planes, self.seeds, False).to(planes.dtype), planes)
        return torch.where(inside, like(self.value, planes)[:, None, None], planes)


@dataclass(kw_only=True)
class Shuffle(PixelStep):
    """Output channel `c` of sample `i` is its input channel `order[i, c]`."""

    order: np.ndarray

    def for_image(self, name: object, dtype: torch.dtype, channels: int, index: int) -> Self:
        if channels != self.order.shape[1]:
            raise ValueError(
                f"The order of {self.order.shape[1]} channels does not suit {name}, with {channels}."
            )
        return self

    def run(self, planes: Tensor) -> Tensor:
        count, channels = self.order.shape
        index = upload(self.order + channels * np.arange(count)[:, None], planes.device)
        return planes.flatten(0, 1).index_select(0, index.flatten()).view(planes.shape)


@dataclass(kw_only=True)
class Call(PixelStep):
    """Call `function(image, value)` on each sample's image (C, H, W), with its entry of `values`.

    The function must keep the shape and the dtype, and must not write to the image.
    """

    function: Callable[[Tensor, Any], Tensor]
    values: np.ndarray

    def run(self, planes: Tensor) -> Tensor:
        pairs = zip(planes, self.values.tolist(), strict=True)
        results = [self.function(image, value) for image, value in pairs]
        result = torch.stack(results) if results else planes
        if (result.shape, result.dtype) != (planes.shape, planes.dtype):
            raise ValueError(
                f"The function of a Call step must keep the shape and dtype, but it made "
                f"{tuple(planes.shape)} {planes.dtype} into {tuple(result.shape)} {result.dtype}."
            )
        return result


@dataclass(kw_only=True)
class Convert(Step):
    """A change of dtype. `run` sees one dtype, never a dict by type."""

    dtype: Any
    scale: bool

    def run(self, planes: Tensor) -> Tensor:
        return to_dtype(planes, self.dtype, scale=self.scale)


@dataclass(kw_only=True)
class Standardize(PixelStep):
    """Subtract `mean` and divide by `std`. Each holds one number, or one for each channel."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    def for_image(self, name: object, dtype: torch.dtype, channels: int, index: int) -> Self:
        if not dtype.is_floating_point:
            raise TypeError(f"Normalize needs floats, but {name} is {dtype}. {_CONVERT_FIRST}")
        if len(self.mean) not in (1, channels) or len(self.std) not in (1, channels):
            raise ValueError(
                f"Normalize has mean {self.mean} and std {self.std}, but {name} has {channels} channels."
                + channel_advice(channels, len(self.mean))
            )
        return self

    def run(self, planes: Tensor) -> Tensor:
        mean, std = (like(values, planes)[:, None, None] for values in (self.mean, self.std))
        return (planes - mean).div_(std)


def require_bytes_or_floats(name: object, dtype: torch.dtype) -> None:
    if not dtype.is_floating_point and dtype != torch.uint8:
        raise TypeError(f"Colour and noise need uint8 or floats, but {name} is {dtype}. {_CONVERT_FIRST}")


@cache
def quantiles(uniform: bool) -> np.ndarray:
    """Return 65,536 equally likely values, standard normal or from -1 to 1. A hash's top 16 bits pick one."""
    probabilities = (torch.arange(2**16, dtype=torch.float64, device="cpu") + 0.5) / 2**16
    return (2 * probabilities - 1 if uniform else torch.special.ndtri(probabilities)).float().numpy()


def own_seeds(seeds: np.ndarray, index: int | np.ndarray) -> np.ndarray:
    """Give the image with this index in its sample other noise than its fellows get."""
    return (seeds + index * _SEED_STRIDE) % 2**32


def _noise(images: Tensor, seeds: np.ndarray, uniform: bool) -> Tensor:
    """Random values that depend only on each sample's seed and the position."""
    position = torch.arange(images.shape[1:].numel(), device=images.device).view(images.shape[1:])
    bits = _scramble(_scramble(position % 2**32) ^ upload(seeds, images.device)[:, None, None, None])
    return upload(quantiles(uniform), images.device)[bits >> 16]


def _scramble(x: Tensor) -> Tensor:
    """A 32-bit integer hash. The multipliers are below 2**31, so the products fit in int64."""
    x = ((x ^ (x >> 16)) * 0x21F0AAAD) & 0xFFFFFFFF
    x = ((x ^ (x >> 15)) * 0x735A2D97) & 0xFFFFFFFF
    return x ^ (x >> 15)
