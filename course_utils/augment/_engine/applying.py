"""Turning one list of steps into work for each target of a sample."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import PIL.Image
from torch import Tensor
from torchvision.tv_tensors import Image, Video

from ..._core.defaults import cpu_by_default
from ..._core.sample import DENSE, Sample, Target
from ..._core.tree import Path, map_leaves
from ..._core.untyped import refuse_untyped
from ..._encoded import is_encoded
from ...targets import Disparity, Flow, move_disparity, move_flow, wrap
from .. import backends
from ..backends.staging import StagingBuffer
from ..steps import AsImage, AsTensor, Convert, Erase, Relabel, Step, Warp
from ..steps._chains import geometric_steps, output_size, total_matrix, walk
from . import lists
from .decoding import run_encoded
from .inputs import as_pil_image, as_tensor
from .relabel import prepare_relabel
from .shortcuts import crop_and_flip
from .sparse import prepare_sparse
from .specialise import check_geometry, for_frames, specialise


def apply_steps(
    tree: Any, sample: Sample, steps: Sequence[Step], backend: str, rows: Mapping[Path, list[Tensor]]
) -> Any:
    """Return a copy of `tree` in which the steps have been applied to every target of `sample`.

    A target of a batch whose path is in `rows` is only a placeholder, and `rows` holds each sample's pixels.
    """
    if not sample.batched and backend == "auto" and () in sample.targets:
        result = crop_and_flip(tree, sample.size, steps)
        if result is not None:
            return result
    if type(tree) is Tensor and not rows and {AsImage, Relabel}.isdisjoint(map(type, steps)):
        # A plain tensor on its own has no target to check or to move, and no type to restore.
        own_steps = specialise(steps, sample.targets[()], tree.dtype, tree.shape[-3:], 0)
        with cpu_by_default():
            result = backends.run(tree if sample.batched else tree[None], own_steps, backend)
        return result if sample.batched else result[0]
    if sample.other_size and any(isinstance(step, Warp | Erase) for step in walk(steps)):
        sample.require_one_size()
    for target in sample.targets.values():
        if target.kind is not Image:
            check_geometry(steps, target)
    if sample.untyped or len(sample.targets) > 1:
        refuse_untyped(sample, moves=bool(geometric_steps(steps)))
    with cpu_by_default():
        results = _restore_types(_run_targets(sample, steps, backend, rows), sample, steps)
    if sample.untyped:
        results |= lists.own_copies(sample.untyped)
    return results[()] if () in results else map_leaves(results.get, tree)


def _run_targets(
    sample: Sample, steps: Sequence[Step], backend: str, rows: Mapping[Path, list[Tensor]]
) -> dict[Path, Tensor]:
    """Return every target after the steps, as a plain tensor."""
    # All work is prepared before any begins, so that its parameters go to the device together.
    staging = StagingBuffer()
    kinds = {target.kind for target in sample.targets.values()}
    relabel_jobs = [
        prepare_relabel(sample, step, staging)
        for step in steps
        if isinstance(step, Relabel)
        and (step.swap or step.layout or len(sample.targets) > 1 or Image not in kinds)
    ]
    jobs = [] if kinds.issubset(DENSE) else prepare_sparse(sample, steps, staging)
    listed_masks = []
    image_index = 0
    for path, target in sample.targets.items():
        if target.kind not in DENSE:
            continue
        if target.row is None:
            jobs.append(_prepare_dense(target, sample, rows.get(path), steps, backend, image_index, staging))
        elif target.value.is_cpu or sample.other_size:  # joining them would cost the CPU more than it saves
            jobs.append(_prepare_masks([target], sample, steps, backend, staging))
        else:
            listed_masks.append(target)
        if target.kind is Image:
            image_index += 1
    if listed_masks:
        jobs += [
            _prepare_masks(each, sample, steps, backend, staging) for each in lists.groups_of(listed_masks)
        ]

    outputs: dict[Path, Tensor] = {}
    for job in jobs:
        outputs |= job()
    for relabel in relabel_jobs:  # The order of relabelling and the other steps does not matter.
        relabel(outputs)
    return outputs


def _restore_types(outputs: dict[Path, Tensor], sample: Sample, steps: Sequence[Step]) -> dict[Path, Any]:
    """Give each output its target's type, unless a step asks for another."""
    size = None if sample.other_size else output_size(steps, sample.size)
    conversions = [step for step in steps if isinstance(step, (AsImage, AsTensor, Convert))]
    results: dict[Path, Any] = {}
    for path, target in sample.targets.items():
        result = outputs[path]
        kind = _final_type(target, conversions)
        if kind is Tensor:
            results[path] = result
        elif kind is Image:
            results[path] = result.as_subclass(Image)
        elif kind is PIL.Image.Image:
            results[path] = as_pil_image(result, target.value.mode)
        else:
            results[path] = wrap(result, target.value, size)
    return results


def _final_type(target: Target, conversions: Sequence[Step]) -> Any:
    """Return Tensor, Image or PIL's Image, or None for the target's own type."""
    kind: type | None = PIL.Image.Image if isinstance(target.value, PIL.Image.Image) else None
    for step in conversions:
        is_pil = kind is PIL.Image.Image
        if isinstance(step, AsTensor):
            kind = Tensor if step.typed != is_pil else kind
        elif is_pil or (type(step) is AsImage and target.kind is Image and type(target.value) is not Video):
            kind = Image
    return kind


def _prepare_masks(
    group: list[Target], sample: Sample, steps: Sequence[Step], backend: str, staging: StagingBuffer
) -> Callable[[], dict[Path, Tensor]]:
    """Return the job for masks from a per-sample list. Each of their planes counts as a sample."""
    pieces = [as_tensor(target.value) for target in group]
    planes = lists.concatenate(pieces, 2) if len(group) > 1 else pieces[0][None].flatten(0, -3)
    rows = lists.rows_of(group, sample, 2)
    own_steps = specialise(
        [step.select(rows) for step in steps], group[0], planes.dtype, (1, *planes.shape[1:]), 0
    )
    job = backends.prepare(backend, planes[:, None], own_steps, staging)
    return lambda: lists.separate(job()[:, 0], group, 2)


def _prepare_dense(
    target: Target,
    sample: Sample,
    rows: list[Tensor] | None,
    steps: Sequence[Step],
    backend: str,
    image_index: int,
    staging: StagingBuffer,
) -> Callable[[], dict[Path, Tensor]]:
    """Return the job that runs the steps on an image, a mask, a flow or a disparity."""
    data = as_tensor(target.value)
    *leading, height, width = data.shape
    count = sample.count
    # A mask may have no dimension for its channels, or several.
    channels = math.prod(leading[1:] if sample.batched else leading)
    if isinstance(target.value, Video):
        frames, channels = leading[-2:]
        steps = for_frames(steps, count, frames)
        count *= frames
    backend_steps = specialise(steps, target, data.dtype, (channels, height, width), image_index)
    job: Callable[[], Tensor]
    if any(map(is_encoded, rows)) if rows else is_encoded(data):
        job = partial(run_encoded, backend, rows or [data], backend_steps)
    elif rows is None:
        stack = _shaped(data, count, channels, height, width)
        job = backends.prepare(backend, stack, backend_steps, staging)
    else:
        planes = [row if row.ndim == 3 else row.reshape(channels, *row.shape[-2:]) for row in rows]
        job = partial(backends.run_rows, backend, planes, backend_steps)
    size = output_size(backend_steps, (height, width))
    if target.kind not in (Flow, Disparity) or not geometric_steps(steps):
        return lambda: {target.path: _shaped(job(), *leading, *size)}
    # The values of these targets are displacements, so a warp changes them as well as their places.
    matrix = staging.add(total_matrix(steps, count), data.device)
    move = move_flow if target.kind is Flow else move_disparity
    with_batch = leading if sample.batched else [1, *leading]
    return lambda: {target.path: move(job().reshape(*with_batch, *size), matrix()).reshape(*leading, *size)}


def _shaped(tensor: Tensor, *shape: int) -> Tensor:
    return tensor if tensor.shape == shape else tensor.reshape(shape)
