"""Transforms of pixel values. They touch images and nothing else."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import PIL.Image
import torch
from torchvision.tv_tensors import Image

from .. import _checks
from .._tree import leaves, map_leaves
from ._arguments import check_type_keys
from ._params import Draws, require
from ._steps import HUE, AsImage, Color, Convert, Noise, Size, Standardize, Step
from ._transform import Transform, uniform

_JITTERS = ("brightness", "contrast", "saturation", "hue")  # in the order of the codes in _steps
Strength = float | Sequence[float] | None


class ColorJitter(Transform):
    """Change brightness, contrast, saturation and hue by random amounts, in a random order.

    A number `s` means factors from `1 - s` to `1 + s`, or for hue a turn from `-s` to `s` of the colour
    circle. Float images must lie between 0 and 1.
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

    def _active(self) -> list[int]:
        return [code for code, name in enumerate(_JITTERS) if getattr(self, name) is not None]

    def _draw(self, count: int, size: Size, generator: torch.Generator | None) -> Draws:
        active = self._active()
        shuffle = uniform((0, 1), (count, len(active)), generator).argsort(1)
        factors = {
            _JITTERS[code]: uniform(getattr(self, _JITTERS[code]), count, generator) for code in active
        }
        return {"order": torch.tensor(active, dtype=torch.int64)[shuffle], **factors}

    def _describe(self, draws: Draws, count: int, size: Size) -> list[Step]:
        order, active = draws["order"], self._active()
        if not active:
            return []
        require(order.sort(1).values == torch.tensor(active), "ColorJitter", f"order must rearrange {active}")
        factors = torch.zeros(count, len(_JITTERS), dtype=torch.float64)
        for code in active:
            factor = factors[:, code] = draws[_JITTERS[code]]
            allowed = factor.abs() <= 0.5 if code == HUE else factor >= 0
            require(allowed, "ColorJitter", "hue must be within 0.5 of zero, and no other factor below zero")
        return [Color(operations=order, factors=factors.gather(1, order))]


class GaussianNoise(Transform):
    """Add noise to every pixel. `mean` and `sigma` are on the scale 0 to 1, for uint8 images too."""

    def __init__(self, mean: float = 0.0, sigma: float = 0.1, clip: bool = True) -> None:
        super().__init__()
        self.mean = _checks.number("mean", mean)
        self.sigma = _checks.number("sigma", sigma, low=0)
        self.clip = _checks.flag("clip", clip)

    def _draw(self, count: int, size: Size, generator: torch.Generator | None) -> Draws:
        return {"seed": torch.randint(2**32, (count,), generator=generator)}

    def _describe(self, draws: Draws, count: int, size: Size) -> list[Step]:
        return [Noise(seeds=draws["seed"], mean=self.mean, sigma=self.sigma, clip=self.clip)]


class ToDtype(Transform):
    """Convert images to `dtype`; with `scale`, their range too, as from 0-255 to 0-1.

    A dict converts targets by type: `{tv_tensors.Image: torch.float32, tv_tensors.Mask: torch.int64,
    "others": None}`. Only images are ever scaled. A PIL image comes out as a `tv_tensors.Image`.
    """

    def __init__(self, dtype: torch.dtype | Mapping[Any, torch.dtype | None], scale: bool = False) -> None:
        super().__init__()
        self.dtype = check_type_keys("dtype", dtype) if isinstance(dtype, Mapping) else dtype
        wanted = [x for x in dtype.values() if x is not None] if isinstance(dtype, Mapping) else [dtype]
        if not all(isinstance(x, torch.dtype) for x in wanted):
            raise TypeError(f"dtype must be a torch.dtype, or a dict of them by type; got {dtype!r}.")
        self.scale = _checks.flag("scale", scale)

    def _describe(self, draws: Draws, count: int, size: Size) -> list[Step]:
        return [Convert(dtype=self.dtype, scale=self.scale)]


class Normalize(Transform):
    """Subtract `mean` and divide by `std`, by channel. The image must be floating point."""

    def __init__(self, mean: Sequence[float], std: Sequence[float], inplace: bool = False) -> None:
        super().__init__()
        if inplace:
            raise ValueError("inplace=True is not supported: inputs are never changed. Leave it out.")
        self.mean, self.std = _per_channel("mean", mean), _per_channel("std", std)
        if 0 in self.std:
            raise ValueError(f"std must not hold a zero, got {std!r}.")

    def _describe(self, draws: Draws, count: int, size: Size) -> list[Step]:
        return [Standardize(mean=self.mean, std=self.std)]


class ToImage(Transform):
    """Return images as `tv_tensors.Image`. First in a pipeline, it also reads a NumPy array (H, W[, C])."""

    def _accept(self, tree: Any) -> Any:
        found = dict(leaves(tree))
        if any(isinstance(leaf, Image | PIL.Image.Image) for leaf in found.values()):
            return tree
        for path, leaf in found.items():
            if type(leaf) is torch.Tensor and leaf.ndim >= 3:
                break
            if isinstance(leaf, np.ndarray) and leaf.ndim in (2, 3):
                if leaf.ndim == 3 and leaf.shape[0] <= 4 < leaf.shape[2]:
                    raise ValueError(
                        f"A NumPy image must be (H, W, C), got {leaf.shape}. "
                        "If the channels already come first, wrap it in tv_tensors.Image."
                    )
                found[path] = Image(torch.from_numpy(np.atleast_3d(leaf).transpose(2, 0, 1).copy()))
                return map_leaves(lambda where, _: found[where], tree)
        return tree

    def _describe(self, draws: Draws, count: int, size: Size) -> list[Step]:
        return [AsImage()]


def _check_strength(name: str, value: Strength) -> tuple[float, float] | None:
    if value is None:
        return None
    neutral, low, high = (0, -0.5, 0.5) if name == "hue" else (1, 0, math.inf)
    if not isinstance(_checks.plain(value), tuple | list):
        spread = _checks.number(name, value, 0, high)
        value = max(low, neutral - spread), neutral + spread
    bounds = _checks.interval(name, value, low, high)
    return None if bounds == (neutral, neutral) else bounds


def _per_channel(name: str, values: Any) -> tuple[float, ...]:
    values = _checks.plain(values)
    values = values if isinstance(values, tuple | list) else [values]
    if not values:
        raise ValueError(f"{name} is empty. Give one number for each channel.")
    return tuple(_checks.number(name, value) for value in values)
