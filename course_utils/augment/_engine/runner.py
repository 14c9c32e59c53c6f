"""Turning one list of steps into work for each target of a sample."""

from collections.abc import Callable, Sequence
from typing import Any

import PIL.Image
from torch import Tensor
from torchvision.transforms.v2.functional import to_pil_image
from torchvision.tv_tensors import Image

from ..._core.sample import DENSE, Sample, Target
from ..._core.tree import map_leaves
from ...targets import Disparity, Flow, move_disparity, move_flow, own_copy, unwrap, wrap
from .. import backends
from ..backends.staging import StagingBuffer
from ..steps import Affine, AsImage, Convert, Relabel, Step, Warp, moves, output_size, total_matrix, walk
from .relabel import prepare_relabel
from .sparse import prepare_sparse
from .specialise import specialise


def apply_steps(tree: Any, sample: Sample, steps: Sequence[Step], backend: str) -> Any:
    _check_geometry(sample, steps)
    # From here on every target has a batch dimension, even a single sample's.
    given = {path: _as_batch(target, sample) for path, target in sample.targets.items()}
    # All work is prepared before any begins, so that its parameters go to the device together.
    staging, dense, images = StagingBuffer(), {}, 0
    renamings = [prepare_relabel(sample, step, staging) for step in steps if isinstance(step, Relabel)]
    sparse = prepare_sparse(sample, given, steps, staging)
    for path, target in sample.targets.items():
        if target.kind in DENSE:
            own = steps if target.row is None else [step.row(target.row) for step in steps]
            dense[path] = _prepare_dense(given[path], target, own, backend, images, staging)
            images += target.kind is Image

    data = {path: job() for path, job in dense.items()}
    for move in sparse:
        data |= move()
    for path, result in data.items():
        if result.untyped_storage().data_ptr() == given[path].untyped_storage().data_ptr():
            data[path] = result.clone()
    for rename in renamings:  # renaming commutes with all other steps
        rename(data)

    size = output_size(steps, sample.size)
    to_image = any(isinstance(step, AsImage) for step in steps)
    leaves_pil = to_image or any(isinstance(step, Convert) for step in steps)
    results = {}
    for path, target in sample.targets.items():
        result = data[path] if sample.batched and target.row is None else data[path][0]
        if isinstance(target.value, PIL.Image.Image):
            results[path] = Image(result) if leaves_pil else to_pil_image(result, target.value.mode)
        elif to_image and target.kind is Image:
            results[path] = result.as_subclass(Image)
        else:
            results[path] = wrap(result, target.value, size)
    return map_leaves(lambda path, leaf: results[path] if path in results else own_copy(leaf), tree)


def _as_batch(target: Target, sample: Sample) -> Tensor:
    value = target.value
    tensor = unwrap(Image(value) if isinstance(value, PIL.Image.Image) else value)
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


def _prepare_dense(
    data: Tensor, target: Target, steps: Sequence[Step], backend: str, images: int, staging: StagingBuffer
) -> Callable[[], Tensor]:
    planes = data.reshape(len(data), data.shape[1:-2].numel(), *data.shape[-2:])
    own = specialise(steps, target, planes.dtype, planes.shape[1], images)
    job, matrix = backends.prepare(backend, planes, own, staging), None
    if target.kind in (Flow, Disparity) and moves(steps):
        matrix = staging.add(total_matrix(steps, len(data)), data.device)

    def run() -> Tensor:
        result = job()
        result = result.reshape(*data.shape[:-2], *result.shape[-2:])
        if matrix is None:
            return result
        return (move_flow if target.kind is Flow else move_disparity)(result, matrix())

    return run
