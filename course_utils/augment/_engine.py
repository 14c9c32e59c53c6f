"""Turning one list of steps into work for each target of a sample."""

from collections.abc import Sequence
from typing import Any

import PIL.Image
from torch import Tensor
from torchvision.transforms.v2.functional import to_pil_image
from torchvision.tv_tensors import BoundingBoxes, Image, KeyPoints

from .. import targets
from .._sample import DENSE, Sample, Target
from .._tree import map_leaves
from ..targets import Disparity, Flow, bare, own_copy, wrap
from . import backends
from ._relabel import relabel
from ._specialise import dtype_for, specialise
from ._steps import (
    Affine,
    AsImage,
    Branch,
    Convert,
    Relabel,
    Step,
    Warp,
    moves,
    output_size,
    total_matrix,
    walk,
)


def apply_steps(tree: Any, sample: Sample, steps: Sequence[Step], backend: str) -> Any:
    _check_geometry(sample, steps)
    # From here on every target has a batch dimension, even a single sample's.
    given = {path: _as_batch(target, sample) for path, target in sample.targets.items()}
    data = dict(given)
    for step in steps:
        if isinstance(step, Relabel):  # renaming commutes with all other steps, so it goes first
            relabel(data, sample, step)
    size = output_size(steps, sample.size)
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
        if target.kind is Disparity and any(isinstance(step, Affine) and step.tilts for step in walk(steps)):
            raise ValueError(
                f"Cannot rotate or y-shear {target}: a disparity says that matching pixels share a row, "
                "and afterwards they would not. Use degrees=0, or store the match as a Flow."
            )
        if target.kind is not Image and any(
            isinstance(step, Warp) and step.interpolation == "nearest" for step in walk(steps)
        ):
            raise ValueError(
                f"Resizing with interpolation='nearest' would shift the image against {target}. "
                "Use 'nearest-exact' or 'bilinear'."
            )


def _move_dense(data: Tensor, target: Target, steps: Sequence[Step], backend: str, images: int) -> Tensor:
    planes = data.reshape(len(data), data.shape[1:-2].numel(), *data.shape[-2:])
    planes = backends.run(backend, planes, specialise(steps, target, planes.dtype, planes.shape[1], images))
    result = planes.reshape(*data.shape[:-2], *planes.shape[-2:])
    if target.kind in (Flow, Disparity) and moves(steps):
        move = targets.move_flow if target.kind is Flow else targets.move_disparity
        result = move(result, total_matrix(steps, len(result)))
    return result


def _move_sparse(data: Tensor, target: Target, steps: Sequence[Step]) -> Tensor:
    for step in steps:
        if isinstance(step, Warp | Branch) and target.kind is KeyPoints:
            data = targets.move_points(data, step.matrix)
        elif isinstance(step, Warp | Branch) and target.kind is BoundingBoxes:
            data = targets.move_boxes(data, step.matrix, target.value.format.name)
        elif isinstance(step, Convert):
            data = data.to(dtype_for(step, target) or data.dtype)
    return data
