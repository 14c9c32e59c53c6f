"""Adapting steps to one image, mask, flow or disparity, so that a backend need not know which it has."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import PIL.Image
import torch
from torchvision.tv_tensors import Image, Video

from ..._core.sample import Target
from ...targets import Disparity, Flow
from .. import steps as S
from ..steps import Step
from ..steps._pixels import own_seeds

# These stand for an image whose type a step has changed, so that later steps go by its new type.
_PLAIN = torch.empty(0, device="cpu")
_TYPED = _PLAIN.as_subclass(Image)


def specialise(
    steps: Sequence[Step], target: Target, dtype: torch.dtype, shape: Sequence[int], image_index: int
) -> list[Step]:
    """Return the steps that a backend runs on `target`, checked and with their arguments resolved.

    `shape` is one sample's (C, H, W). `image_index` is an image's position among the images of its sample.
    """
    channels, height, width = shape
    size = last_input_size = (height, width)
    result: list[Step] = []
    for step in steps:
        if isinstance(step, S.Warp):
            warp = _specialise_warp(step, target, dtype, channels)
            last: Any = result[-1] if result else None
            if type(last) is type(warp) is S.Gather and (both := last.then(warp, last_input_size)):
                result[-1] = both
            else:
                result.append(warp)
                last_input_size = size
            size = step.size
        elif isinstance(step, S.PixelStep):
            if target.kind is Image:
                step = step.for_image(target, dtype, channels, image_index)
                if isinstance(step, S.Erase) and step.value is not None:
                    step = step.replace(value=_channel_values("value", step.value, target, dtype, channels))
                result.append(step)
        elif isinstance(step, S.Convert):
            wanted = dtype_for(step, target)
            if wanted is not None and wanted != dtype:
                dtype = wanted
                result.append(S.Convert(dtype=dtype, scale=step.scale and target.kind is Image))
        elif isinstance(step, (S.Branch, S.Blend)):
            shape = (channels, *size)
            options = [specialise(each, target, dtype, shape, image_index) for each in step.options]
            if isinstance(step, S.Blend):
                result.append(step.replace(options=options))
            elif any(options):
                if size != step.size and S.geometric_steps([step]):  # otherwise each image keeps its own size
                    size = step.size
                result.append(step.replace(options=options, size=size))
        elif isinstance(step, S.AsTensor) and target.kind is Image:
            if dtype == torch.uint8 and isinstance(target.value, step.scales):
                dtype = torch.get_default_dtype()
                result.append(S.Convert(dtype=dtype, scale=True))
            target = Target(target.path, _PLAIN, Image)
        elif isinstance(step, S.AsImage) and target.kind is Image and type(target.value) is not Video:
            target = Target(target.path, _TYPED, Image)
        elif not isinstance(step, (S.Relabel, S.AsImage, S.AsTensor, S.KeepBoxes)):
            raise TypeError(
                f"{type(step).__name__} does not say which targets it applies to. Derive it from steps.Warp "
                "if it moves pixels, or from steps.PixelStep if it changes the values of images."
            )
    return result


def for_frames(steps: Sequence[Step], count: int, frames: int) -> list[Step]:
    """Return the steps for all the frames of `count` clips. A clip's frames share all but their noise."""
    repeated = [step.select(np.repeat(np.arange(count), frames)) for step in steps]
    for step in S.walk(repeated):
        if isinstance(step, S.Noise):
            # The stride keeps a frame's seed apart from those of the sample's other images.
            step.seeds = own_seeds(step.seeds, 1009 * np.tile(np.arange(frames), count))
    return repeated


def _specialise_warp(step: S.Warp, target: Target, dtype: torch.dtype, channels: int) -> S.Warp:
    if target.kind is not Image:
        step = step.replace(interpolation="nearest-exact")
    if not step.pads and step.fill is None:
        return step
    # An unused fill is checked too, or a bad one would go unnoticed until a small picture needs padding.
    fill = step.fill
    if target.kind in (Flow, Disparity):  # nothing was measured outside, whatever the image is padded with
        fill = fill.get(target.kind, math.nan) if isinstance(fill, dict) else math.nan
    elif isinstance(fill, dict):
        fill = _by_type("fill", {"others": 0} | fill, target)
    if fill is not None and (step.pads or step.fill):
        fill = _channel_values("fill", fill, target, dtype, channels)
    return step.replace(fill=fill if step.pads else None)


def _by_type(name: str, table: dict[Any, Any], target: Target) -> Any:
    """Return the most specific entry for `target` in the argument `name`, which is a dict by type."""
    keys = [type(target.value), target.kind, "others"]
    if isinstance(target.value, PIL.Image.Image):
        keys.insert(0, PIL.Image.Image)
    for key in keys:
        if key in table:
            return table[key]
    raise ValueError(f"{name} has no entry for {target}. Add its type, or 'others' for all the rest.")


def _channel_values(
    name: str, given: Any, target: Target, dtype: torch.dtype, channels: int
) -> tuple[Any, ...]:
    """Turn a number or a sequence into one value for each channel, and check that `dtype` can hold them."""
    if type(given) is int and given == 0:  # the usual case, which suits any dtype
        return (0,) * channels
    advice = " Set it by type: fill={tv_tensors.Image: ..., tv_tensors.Mask: ...}." if name == "fill" else ""
    values = tuple(given) if isinstance(given, tuple | list) else (given,)
    one_per_channel = len(values) == channels and target.kind in (Image, Flow)
    if len(values) != 1 and not one_per_channel:
        raise ValueError(f"{name} has {len(values)} values, which does not suit {target}.{advice}")
    if not dtype.is_floating_point:
        low, high = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
        if not all(low <= value <= high for value in values):
            raise ValueError(f"{name} is {given!r}, which {target} cannot hold as {dtype}.{advice}")
        values = tuple(map(int, values))  # v2's padding drops a fraction too
    return values * channels if len(values) == 1 else values


def dtype_for(step: S.Convert, target: Target) -> torch.dtype | None:
    """Return the dtype that `step` gives to `target`, or None if it leaves the target as it is."""
    if not isinstance(step.dtype, dict):
        return step.dtype if target.kind is Image else None
    dtype = _by_type("dtype", step.dtype, target)
    if dtype is not None and not dtype.is_floating_point and target.kind in (Flow, Disparity):
        raise TypeError(f"{target} needs a floating dtype to hold NaN, but ToDtype asks for {dtype}.")
    return dtype


def check_geometry(steps: Sequence[Step], target: Target) -> None:
    """Refuse warps that would make a target other than an image wrong.

    The test is what the pipeline could draw, not what it drew, so that a mistake fails on the first call.
    """
    for step in S.walk(steps):
        if isinstance(step, S.Blend):
            raise ValueError(
                f"AugMix blends copies that were moved in different ways, so {target} cannot follow. "
                "Use RandAugment or TrivialAugmentWide, which move it."
            )
        if target.kind in (Flow, Disparity) and isinstance(step, S.Warp) and step.bends:
            raise ValueError(
                f"A perspective or elastic warp cannot move {target}: it stretches each part of the "
                "picture differently, so no one matrix scales the displacements. Use RandomAffine."
            )
        if target.kind is Disparity and isinstance(step, S.Affine) and step.tilts:
            raise ValueError(
                f"Cannot rotate or y-shear {target}: a disparity says that matching pixels share a row, "
                "and afterwards they would not. Use degrees=0, or store the match as a Flow."
            )
        if isinstance(step, S.Warp) and step.interpolation == "nearest":
            raise ValueError(
                f"Resizing with interpolation='nearest' would shift the image against {target}. "
                "Use 'nearest-exact' or 'bilinear'."
            )
