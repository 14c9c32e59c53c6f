"""Adapting steps to one image, mask, flow or disparity, so that a backend need not know which it has."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torchvision.tv_tensors import Image

from ..._core.sample import Target, channel_advice
from ...targets import Disparity, Flow
from ..steps import Blur, Branch, Color, Convert, Erase, Gather, Noise, Standardize, Step, Warp
from .fills import by_type, channel_values, fill_for

_SEED_STRIDE = 0x9E3779B9  # 2**32 over the golden ratio, whose multiples stay far apart


def specialise(
    steps: Sequence[Step], target: Target, dtype: torch.dtype, channels: int, image_index: int
) -> list[Step]:
    """Return the steps that a backend runs on `target`, checked and with their arguments resolved.

    If the target is an image, `image_index` is its position among the images of its sample.
    """
    result: list[Step] = []
    for step in steps:
        if isinstance(step, Warp):
            warp = _specialise_warp(step, target, dtype, channels)
            last = result[-1] if result else None
            if isinstance(last, Gather) and isinstance(warp, Gather) and not (last.pads and warp.pads):
                result[-1] = last.then(warp)
            else:
                result.append(warp)
        elif isinstance(step, Branch):
            options = tuple(
                tuple(specialise(option, target, dtype, channels, image_index)) for option in step.options
            )
            if any(options):
                result.append(replace(step, options=options))
        elif isinstance(step, Convert):
            wanted = dtype_for(step, target)
            if wanted is not None and wanted != dtype:
                dtype = wanted
                result.append(Convert(dtype=dtype, scale=step.scale and target.kind is Image))
        elif target.kind is Image and isinstance(step, Color | Noise | Blur | Erase | Standardize):
            _check_pixels(step, target, dtype, channels)
            if isinstance(step, Noise | Erase):  # two images of one sample get different noise
                step = replace(step, seeds=(step.seeds + image_index * _SEED_STRIDE) % 2**32)
            if isinstance(step, Erase) and step.value is not None:
                step = replace(step, value=channel_values("value", step.value, target, dtype, channels))
            result.append(step)
    return result


def _specialise_warp(step: Warp, target: Target, dtype: torch.dtype, channels: int) -> Warp:
    # An unused fill is checked too, or a bad one would go unnoticed until a small picture needs padding.
    fill = fill_for(step.fill, target, dtype, channels) if step.pads or step.fill else None
    interpolation = step.interpolation if target.kind is Image else "nearest-exact"
    return replace(step, fill=fill if step.pads else None, interpolation=interpolation)


def dtype_for(step: Convert, target: Target) -> torch.dtype | None:
    """Return the dtype that `step` gives to `target`, or None if it leaves the target as it is."""
    if not isinstance(step.dtype, dict):
        return step.dtype if target.kind is Image else None
    dtype = by_type("dtype", step.dtype, target)
    if dtype is not None and not dtype.is_floating_point and target.kind in (Flow, Disparity):
        raise TypeError(f"{target} needs a floating dtype to hold NaN, but ToDtype asks for {dtype}.")
    return dtype


def _check_pixels(step: Step, target: Target, dtype: torch.dtype, channels: int) -> None:
    """Refuse an image whose dtype or number of channels does not suit `step`."""
    if not dtype.is_floating_point:
        needs = ""
        if isinstance(step, Standardize):
            needs = "Normalize needs floats"
        elif isinstance(step, Erase) and step.value is None:
            needs = "Erasing with value='random' needs floats"
        elif isinstance(step, Color | Noise) and dtype != torch.uint8:
            needs = "Colour and noise need uint8 or floats"
        if needs:
            raise TypeError(
                f"{needs}, but {target} is {dtype}. Put ToDtype(torch.float32, scale=True) first."
            )
    if isinstance(step, Color) and channels not in (1, 3):
        raise ValueError(
            f"Colour operations need 1 or 3 channels, but {target} has {channels}."
            + channel_advice(channels, 3)
        )
    if isinstance(step, Standardize) and not {len(step.mean), len(step.std)}.issubset((1, channels)):
        raise ValueError(
            f"Normalize has mean {step.mean} and std {step.std}, but {target} has {channels} channels."
            + channel_advice(channels, len(step.mean))
        )
