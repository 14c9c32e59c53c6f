"""Adapting steps to one image, mask, flow or disparity, so that a backend need not know which it has."""

from collections.abc import Sequence

import numpy as np
import torch
from torchvision.tv_tensors import Image

from ..._core.sample import Target
from ...targets import Disparity, Flow
from .. import steps as S
from ..steps import Step
from ..steps._pixels import own_seeds
from .fills import by_type, channel_values, fill_for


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
            last = result[-1] if result else None
            if (
                type(last) is S.Gather
                and type(warp) is S.Gather
                and (both := last.then(warp, last_input_size))
            ):
                result[-1] = both
            else:
                result.append(warp)
                last_input_size = size
            size = step.size
        elif isinstance(step, S.PixelStep):
            if target.kind is Image:
                step = step.for_image(target, dtype, channels, image_index)
                if isinstance(step, S.Erase) and step.value is not None:
                    step = step.replace(value=channel_values("value", step.value, target, dtype, channels))
                result.append(step)
        elif isinstance(step, S.Convert):
            wanted = dtype_for(step, target)
            if wanted is not None and wanted != dtype:
                dtype = wanted
                result.append(S.Convert(dtype=dtype, scale=step.scale and target.kind is Image))
        elif isinstance(step, S.Branch):
            options = [
                specialise(each, target, dtype, (channels, *size), image_index) for each in step.options
            ]
            if size != step.size and S.geometric_steps([step]):  # otherwise each view keeps its own size
                size = step.size
            if any(options):
                result.append(step.replace(options=options, size=size))
        elif isinstance(step, S.Blend):
            options = [
                specialise(each, target, dtype, (channels, *size), image_index) for each in step.options
            ]
            result.append(step.replace(options=options))
        elif isinstance(step, S.AsTensor):
            if target.kind is Image:  # so that an argument by type finds its entry for torch.Tensor
                target = Target(target.path, torch.empty(0), Image)
        elif not isinstance(step, (S.Relabel, S.AsImage, S.KeepBoxes)):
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
    fill = fill_for(step.fill, target, dtype, channels) if step.pads or step.fill else None
    return step.replace(fill=fill if step.pads else None)


def dtype_for(step: S.Convert, target: Target) -> torch.dtype | None:
    """Return the dtype that `step` gives to `target`, or None if it leaves the target as it is."""
    if not isinstance(step.dtype, dict):
        return step.dtype if target.kind is Image else None
    dtype = by_type("dtype", step.dtype, target)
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
