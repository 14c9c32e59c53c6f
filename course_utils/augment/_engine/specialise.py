"""What a list of steps means for one image, mask or field, so that a backend need not know which it has."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torchvision.tv_tensors import Image

from ..._core.sample import Target, channel_advice
from ...targets import Disparity, Flow
from ..steps import Blur, Branch, Color, Convert, Erase, Gather, Noise, Standardize, Step, Warp
from .fills import by_type, channel_values, fill_for


def specialise(
    steps: Sequence[Step], target: Target, dtype: torch.dtype, channels: int, view: int
) -> list[Step]:
    """The checked steps for `target`, which is image number `view` of its sample if it is an image."""
    own: list[Step] = []
    for step in steps:
        if isinstance(step, Warp):
            # An unused fill is checked too, or a bad one would wait for the first small picture.
            fill = fill_for(step.fill, target, dtype, channels) if step.pads or step.fill else None
            interpolation = step.interpolation if target.kind is Image else "nearest-exact"
            step = replace(step, fill=fill if step.pads else None, interpolation=interpolation)
            last = own[-1] if own else None
            if isinstance(last, Gather) and isinstance(step, Gather) and not (last.pads and step.pads):
                own[-1] = last.then(step)
            else:
                own.append(step)
        elif isinstance(step, Branch):
            options = tuple(
                tuple(specialise(option, target, dtype, channels, view)) for option in step.options
            )
            if any(options):
                own.append(replace(step, options=options))
        elif isinstance(step, Convert):
            if (wanted := dtype_for(step, target)) not in (None, dtype):
                dtype = wanted or dtype
                own.append(Convert(dtype=dtype, scale=step.scale and target.kind is Image))
        elif target.kind is Image and isinstance(step, Color | Noise | Blur | Erase | Standardize):
            _check_pixels(step, target, dtype, channels)
            if isinstance(step, Noise | Erase):  # two views of one sample get different noise
                step = replace(step, seeds=(step.seeds + view * 0x9E3779B9) % 2**32)
            if isinstance(step, Erase) and step.value is not None:
                step = replace(step, value=channel_values("value", step.value, target, dtype, channels))
            own.append(step)
    return own


def dtype_for(step: Convert, target: Target) -> torch.dtype | None:
    if not isinstance(step.dtype, dict):
        return step.dtype if target.kind is Image else None
    dtype = by_type("dtype", step.dtype, target)
    if dtype is not None and not dtype.is_floating_point and target.kind in (Flow, Disparity):
        raise TypeError(f"{target} needs a floating dtype to hold NaN, but ToDtype asks for {dtype}.")
    return dtype


def _check_pixels(step: Step, target: Target, dtype: torch.dtype, channels: int) -> None:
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
    if isinstance(step, Standardize) and not {len(step.mean), len(step.std)} <= {1, channels}:
        raise ValueError(
            f"Normalize has mean {step.mean} and std {step.std}, but {target} has {channels} channels."
            + channel_advice(channels, len(step.mean))
        )
