"""Turning one list of steps into work for each target of a sample."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import PIL.Image
from torch import Tensor
from torchvision.tv_tensors import Image

from ..._core.defaults import cpu_by_default
from ..._core.sample import DENSE, Sample, Target
from ..._core.tree import Path, map_leaves
from ..._core.untyped import warn_of_untyped
from ...targets import Disparity, Flow, move_disparity, move_flow, own_copy, wrap
from .. import backends
from ..backends.staging import StagingBuffer
from ..steps import AsImage, Convert, Relabel, Step, geometric_steps, output_size, total_matrix
from .inputs import as_pil_image, as_tensor
from .relabel import prepare_relabel
from .sparse import prepare_sparse
from .specialise import check_geometry, specialise


def apply_steps(
    tree: Any, sample: Sample, steps: Sequence[Step], backend: str, rows: Mapping[Path, list[Tensor]]
) -> Any:
    """Return a copy of `tree` in which the steps have been applied to every target of `sample`.

    A target of a batch whose path is in `rows` is only a placeholder, and `rows` holds each sample's pixels.
    """
    for target in sample.targets.values():
        if target.kind is not Image:
            check_geometry(steps, target)
    if sample.untyped:
        warn_of_untyped(sample, moves=bool(geometric_steps(steps)))
    with cpu_by_default():
        outputs = _run_targets(sample, steps, backend, rows)
    results = _restore_types(outputs, sample, steps)
    return map_leaves(lambda path, leaf: results[path] if path in results else own_copy(leaf), tree)


def _run_targets(
    sample: Sample, steps: Sequence[Step], backend: str, rows: Mapping[Path, list[Tensor]]
) -> dict[Path, Tensor]:
    """Return every target after the steps, as a plain tensor with a batch dimension."""
    inputs = {path: _as_batch(target, sample) for path, target in sample.targets.items()}

    # All work is prepared before any begins, so that its parameters go to the device together.
    staging = StagingBuffer()
    relabel_jobs = []
    sparse_jobs = []
    relabels = [step for step in steps if isinstance(step, Relabel)]
    only_images = all(target.kind is Image for target in sample.targets.values())
    if not only_images or any(step.swap for step in relabels):
        relabel_jobs = [prepare_relabel(sample, step, staging) for step in relabels]
        sparse_jobs = prepare_sparse(sample, inputs, steps, staging)
    dense_jobs = {}
    image_index = 0
    for path, target in sample.targets.items():
        if target.kind in DENSE:
            own_steps = steps if target.row is None else [step.row(target.row) for step in steps]
            data = inputs[path]
            dense_jobs[path] = _prepare_dense(
                data, rows.get(path), target, own_steps, backend, image_index, staging
            )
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
    return outputs


def _as_batch(target: Target, sample: Sample) -> Tensor:
    """Return the target as a plain tensor with a batch dimension."""
    tensor = as_tensor(target.value)
    return tensor if sample.batched and target.row is None else tensor.unsqueeze(0)


def _restore_types(outputs: dict[Path, Tensor], sample: Sample, steps: Sequence[Step]) -> dict[Path, Any]:
    """Undo `_as_batch`: give each output its target's type, unless a step asks for another."""
    size = output_size(steps, sample.size)
    kinds = set(map(type, steps))
    results: dict[Path, Any] = {}
    for path, target in sample.targets.items():
        result = outputs[path] if sample.batched and target.row is None else outputs[path][0]
        is_pil = isinstance(target.value, PIL.Image.Image)
        if target.kind is Image and (AsImage in kinds or (is_pil and Convert in kinds)):
            results[path] = result.as_subclass(Image)
        elif is_pil:
            results[path] = as_pil_image(result, target.value.mode)
        else:
            results[path] = wrap(result, target.value, size)
    return results


def _prepare_dense(
    data: Tensor,
    rows: list[Tensor] | None,
    target: Target,
    steps: Sequence[Step],
    backend: str,
    image_index: int,
    staging: StagingBuffer,
) -> Callable[[], Tensor]:
    """Return the job that runs the steps on an image, a mask, a flow or a disparity."""
    planes = _as_planes(data, 1)
    backend_steps = specialise(steps, target, planes.dtype, planes.shape[1:], image_index)
    job: Callable[[], Tensor]
    if rows is None:
        job = backends.prepare(backend, planes, backend_steps, staging)
    else:
        job = partial(backends.run_rows, backend, [_as_planes(row, 0) for row in rows], backend_steps)
    if target.kind is Image:
        return job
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


def _as_planes(data: Tensor, dim: int) -> Tensor:
    """Give the data exactly one channel dimension, at `dim`. A mask may have none, or several."""
    if data.ndim == dim + 3:
        return data
    return data.reshape(*data.shape[:dim], data.shape[dim:-2].numel(), *data.shape[-2:])
