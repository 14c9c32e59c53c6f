"""Turning one list of steps into work for each target of a sample."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import PIL.Image
import torch
from torch import Tensor
from torchvision.transforms.v2.functional import to_pil_image
from torchvision.tv_tensors import BoundingBoxes, Image, KeyPoints

from .. import targets
from .._sample import DENSE, Sample, Target
from .._tree import map_leaves
from ..targets import Disparity, Flow, bare, own_copy, wrap
from . import backends
from ._arguments import by_type, fill_for
from ._relabel import relabel
from ._steps import Affine, AsImage, Color, Convert, Gather, Noise, Relabel, Standardize, Step, Warp


def apply_steps(tree: Any, sample: Sample, steps: Sequence[Step], backend: str) -> Any:
    _check_geometry(sample, steps)
    # From here on every target has a batch dimension, even a single sample's.
    given = {path: _as_batch(target, sample) for path, target in sample.targets.items()}
    data = dict(given)
    for step in steps:
        if isinstance(step, Relabel):  # renaming commutes with all other steps, so it goes first
            relabel(data, sample, step)
    size = next((step.size for step in reversed(steps) if isinstance(step, Warp)), sample.size)
    to_image = any(isinstance(step, AsImage) for step in steps)
    leaves_pil = to_image or any(isinstance(step, Convert) for step in steps)
    results, images = {}, 0
    for path, target in sample.targets.items():
        own = steps if target.row is None else [step.row(target.row) for step in steps]
        if target.kind in DENSE:
            result = _move_dense(data[path], target, own, backend, images)
        else:
            result = _move_sparse(data[path], target, own)
        images += target.kind is Image
        if result.untyped_storage().data_ptr() == given[path].untyped_storage().data_ptr():
            result = result.clone()
        if not sample.batched or target.row is not None:
            result = result[0]
        if isinstance(target.value, PIL.Image.Image):
            results[path] = Image(result) if leaves_pil else to_pil_image(result, target.value.mode)
        elif to_image and target.kind is Image:
            results[path] = result.as_subclass(Image)
        else:
            results[path] = wrap(result, target.value, size)
    return map_leaves(lambda path, leaf: results[path] if path in results else own_copy(leaf), tree)


def _as_batch(target: Target, sample: Sample) -> Tensor:
    value = target.value
    tensor = bare(Image(value) if isinstance(value, PIL.Image.Image) else value)
    return tensor if sample.batched and target.row is None else tensor[None]


def _check_geometry(sample: Sample, steps: Sequence[Step]) -> None:
    """Refuse by what the pipeline could draw, so that a mistake fails on the first call, not a later one."""
    for target in sample.targets.values():
        if target.kind is Disparity and any(isinstance(step, Affine) and step.tilts for step in steps):
            raise ValueError(
                f"Cannot rotate or y-shear {target}: a disparity says that matching pixels share a row, "
                "and afterwards they would not. Use degrees=0, or store the match as a Flow."
            )
        if target.kind is not Image and any(
            isinstance(step, Warp) and step.interpolation == "nearest" for step in steps
        ):
            raise ValueError(
                f"Resizing with interpolation='nearest' would shift the image against {target}. "
                "Use 'nearest-exact' or 'bilinear'."
            )


def _move_dense(data: Tensor, target: Target, steps: Sequence[Step], backend: str, images: int) -> Tensor:
    planes = data.reshape(len(data), data.shape[1:-2].numel(), *data.shape[-2:])
    planes = backends.run(backend, planes, _join(_specialise(steps, target, planes, images)))
    result = planes.reshape(*data.shape[:-2], *planes.shape[-2:])
    matrices = [step.matrix for step in steps if isinstance(step, Warp)]
    if matrices and target.kind in (Flow, Disparity):
        move = targets.move_flow if target.kind is Flow else targets.move_disparity
        result = move(result, reduce(lambda total, matrix: matrix @ total, matrices))
    return result


def _move_sparse(data: Tensor, target: Target, steps: Sequence[Step]) -> Tensor:
    for step in steps:
        if isinstance(step, Warp) and target.kind is KeyPoints:
            data = targets.move_points(data, step.matrix)
        elif isinstance(step, Warp) and target.kind is BoundingBoxes:
            data = targets.move_boxes(data, step.matrix, target.value.format.name)
        elif isinstance(step, Convert):
            data = data.to(_dtype_for(step, target) or data.dtype)
    return data


def _specialise(steps: Sequence[Step], target: Target, planes: Tensor, images: int) -> list[Step]:
    """The steps as they apply to one dense target, checked, so that a backend need not know its type."""
    dtype, channels = planes.dtype, planes.shape[1]
    own: list[Step] = []
    for step in steps:
        if isinstance(step, Warp):
            fill = None
            if isinstance(step, Affine) or (isinstance(step, Gather) and step.pads):
                fill = fill_for(step.fill, target, dtype, channels)
            interpolation = step.interpolation if target.kind is Image else "nearest-exact"
            own.append(replace(step, fill=fill, interpolation=interpolation))
        elif isinstance(step, Convert):
            if (wanted := _dtype_for(step, target)) is not None:
                dtype = wanted
                own.append(Convert(dtype=dtype, scale=step.scale and target.kind is Image))
        elif target.kind is Image and isinstance(step, Color | Noise | Standardize):
            _check_pixels(step, target, dtype, channels)
            if isinstance(step, Noise):  # two views of one sample get different noise
                step = replace(step, seeds=(step.seeds + images * 0x9E3779B9) % 2**32)
            own.append(step)
    return own


def _dtype_for(step: Convert, target: Target) -> torch.dtype | None:
    if not isinstance(step.dtype, dict):
        return step.dtype if target.kind is Image else None
    dtype = by_type("dtype", step.dtype, target)
    if dtype is not None and not dtype.is_floating_point and target.kind in (Flow, Disparity):
        raise TypeError(f"{target} needs a floating dtype to hold NaN, but ToDtype asks for {dtype}.")
    return dtype


def _check_pixels(step: Step, target: Target, dtype: torch.dtype, channels: int) -> None:
    if not dtype.is_floating_point and (isinstance(step, Standardize) or dtype != torch.uint8):
        needs = "Normalize needs floats" if isinstance(step, Standardize) else "Colour needs uint8 or floats"
        raise TypeError(f"{needs}, but {target} is {dtype}. Put ToDtype(torch.float32, scale=True) first.")
    if isinstance(step, Color) and channels not in (1, 3):
        raise ValueError(f"ColorJitter needs 1 or 3 channels, but {target} has {channels}.")
    if isinstance(step, Standardize) and not {len(step.mean), len(step.std)} <= {1, channels}:
        raise ValueError(
            f"Normalize has mean {step.mean} and std {step.std}, but {target} has {channels} channels."
        )


def _join(steps: Sequence[Step]) -> list[Step]:
    """Fold neighbouring pads, crops and flips into one gather."""
    joined: list[Step] = []
    for step in steps:
        last = joined[-1] if joined else None
        if isinstance(last, Gather) and isinstance(step, Gather) and not (last.pads and step.pads):
            joined[-1] = last.then(step)
        else:
            joined.append(step)
    return joined
