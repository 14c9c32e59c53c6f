"""Turning one list of steps into work for each target of a sample."""

from collections.abc import Callable, Sequence
from typing import Any

import PIL.Image
from torch import Tensor
from torchvision.transforms.v2.functional import to_pil_image
from torchvision.tv_tensors import Image

from ..._core.sample import DENSE, Sample, Target
from ..._core.tree import Path, map_leaves
from ..._core.untyped import warn_of_untyped
from ...targets import Disparity, Flow, move_disparity, move_flow, own_copy, unwrap, wrap
from .. import backends
from ..backends.staging import StagingBuffer
from ..steps import (
    Affine,
    AsImage,
    Convert,
    Relabel,
    Step,
    Warp,
    geometric_steps,
    output_size,
    total_matrix,
    walk,
)
from .relabel import prepare_relabel
from .sparse import prepare_sparse
from .specialise import specialise


def apply_steps(tree: Any, sample: Sample, steps: Sequence[Step], backend: str) -> Any:
    """Return a copy of `tree` in which the steps have been applied to every target of `sample`."""
    _check_geometry(sample, steps)
    if sample.untyped:
        warn_of_untyped(sample, moves=bool(geometric_steps(steps)))
    # From here on every target has a batch dimension, even a single sample's.
    inputs = {path: _as_batch(target, sample) for path, target in sample.targets.items()}

    # All work is prepared before any begins, so that its parameters go to the device together.
    staging = StagingBuffer()
    relabel_jobs = [prepare_relabel(sample, step, staging) for step in steps if isinstance(step, Relabel)]
    sparse_jobs = prepare_sparse(sample, inputs, steps, staging)
    dense_jobs = {}
    image_index = 0
    for path, target in sample.targets.items():
        if target.kind in DENSE:
            own_steps = steps if target.row is None else [step.row(target.row) for step in steps]
            dense_jobs[path] = _prepare_dense(inputs[path], target, own_steps, backend, image_index, staging)
        if target.kind is Image:
            image_index += 1

    outputs = {path: job() for path, job in dense_jobs.items()}
    for job in sparse_jobs:
        outputs |= job()
    for path, output in outputs.items():  # A job with nothing to do may have returned its input.
        if output.untyped_storage().data_ptr() == inputs[path].untyped_storage().data_ptr():
            outputs[path] = output.clone()
    for relabel in relabel_jobs:  # The order of relabelling and the other steps does not matter.
        relabel(outputs)

    results = _restore_types(outputs, sample, steps)
    return map_leaves(lambda path, leaf: results[path] if path in results else own_copy(leaf), tree)


def _as_batch(target: Target, sample: Sample) -> Tensor:
    """Return the target as a plain tensor with a batch dimension."""
    value = target.value
    tensor = unwrap(Image(value) if isinstance(value, PIL.Image.Image) else value)
    return tensor if sample.batched and target.row is None else tensor[None]


def _restore_types(outputs: dict[Path, Tensor], sample: Sample, steps: Sequence[Step]) -> dict[Path, Any]:
    """Undo `_as_batch`: give each output its target's type, unless a step asks for another."""
    size = output_size(steps, sample.size)
    to_image = any(isinstance(step, AsImage) for step in steps)
    pil_to_image = to_image or any(isinstance(step, Convert) for step in steps)
    results = {}
    for path, target in sample.targets.items():
        result = outputs[path] if sample.batched and target.row is None else outputs[path][0]
        if isinstance(target.value, PIL.Image.Image):
            results[path] = Image(result) if pil_to_image else to_pil_image(result, target.value.mode)
        elif to_image and target.kind is Image:
            results[path] = result.as_subclass(Image)
        else:
            results[path] = wrap(result, target.value, size)
    return results


def _check_geometry(sample: Sample, steps: Sequence[Step]) -> None:
    """Refuse warps that would make a target wrong.

    The test is what the pipeline could draw, not what it drew, so that a mistake fails on the first call.
    """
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


def _prepare_dense(
    data: Tensor,
    target: Target,
    steps: Sequence[Step],
    backend: str,
    image_index: int,
    staging: StagingBuffer,
) -> Callable[[], Tensor]:
    """Return the job that runs the steps on an image, a mask, a flow or a disparity."""
    channels = data.shape[1:-2].numel()  # a mask may have no channel dimension, or several
    planes = data.reshape(len(data), channels, *data.shape[-2:])
    backend_steps = specialise(steps, target, planes.dtype, channels, image_index)
    job = backends.prepare(backend, planes, backend_steps, staging)
    matrix = None
    if target.kind in (Flow, Disparity) and geometric_steps(steps):
        # The values of these targets are displacements, so a warp changes them as well as their places.
        matrix = staging.add(total_matrix(steps, len(data)), data.device)

    def run() -> Tensor:
        result = job()
        result = result.reshape(*data.shape[:-2], *result.shape[-2:])
        if matrix is None:
            return result
        move = move_flow if target.kind is Flow else move_disparity
        return move(result, matrix())

    return run
