"""Turning one list of steps into work for each target of a sample."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import PIL.Image
from torch import Tensor
from torchvision.tv_tensors import BoundingBoxes, Image, Video

from ..._core.defaults import cpu_by_default
from ..._core.sample import DENSE, Sample, Target
from ..._core.tree import Path, map_leaves
from ..._core.untyped import refuse_untyped
from ..._encoded import is_encoded
from ...targets import Disparity, Flow, move_disparity, move_flow, own_copy, wrap
from .. import backends
from ..backends.staging import StagingBuffer
from ..steps import AsImage, AsTensor, Convert, Erase, Relabel, Size, Step, Warp
from ..steps._chains import geometric_steps, output_size, total_matrix, walk
from . import lists
from .decoding import run_encoded
from .inputs import as_pil_image, as_tensor, typed_like
from .relabel import prepare_relabel
from .shortcuts import crop_and_flip
from .sparse import Job, prepare_sparse
from .specialise import check_geometry, for_frames, specialise

Rows = Mapping[Path, list[Tensor]]


def apply_steps(
    tree: Any, sample: Sample, steps: Sequence[Step], backend: str, rows: Rows | None = None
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
        outputs = _run_targets(sample, steps, backend, rows or {})
        size = None if sample.other_size else output_size(steps, sample.size)
        results = {
            path: _typed(outputs[path], target, steps, size) for path, target in sample.targets.items()
        }
    if sample.untyped:
        results |= lists.own_copies(sample.untyped)
    return results[()] if () in results else map_leaves(results.get, tree)


def apply_to_repeats(tree: Any, sample: Sample, steps: Sequence[Step], count: int) -> Any:
    """Apply steps for `count` samples to as many repeats of one, which take no memory. Labels appear once."""
    targets: dict[Path, Target] = {}

    def repeat(path: Path, leaf: Any) -> Any:
        if path not in sample.targets:
            return own_copy(leaf)
        kind = sample.targets[path].kind
        if kind is BoundingBoxes:
            targets.update({(*path, row): Target((*path, row), leaf, kind, row) for row in range(count)})
            return [leaf] * count
        data = as_tensor(leaf)
        targets[path] = Target(path, typed_like(data.expand(count, *data.shape), leaf), kind)
        return targets[path].value

    batch = map_leaves(repeat, tree)
    repeats = Sample(targets, sample.size, True, count, {}, clamps_boxes=sample.clamps_boxes)
    return apply_steps(batch, repeats, steps, "auto")


def _run_targets(sample: Sample, steps: Sequence[Step], backend: str, rows: Rows) -> dict[Path, Tensor]:
    """Return every target after the steps, as a plain tensor."""
    # All work is prepared before any begins, so that its parameters go to the device together.
    staging = StagingBuffer()
    relabels = [prepare_relabel(sample, step, staging) for step in steps if isinstance(step, Relabel)]
    jobs = []
    image_index = 0
    for group in lists.groups_of(sample.targets.values()):
        target = group[0]
        if target.kind not in DENSE:
            jobs.append(prepare_sparse(group, sample, steps, staging))
        elif target.row is not None:
            jobs.append(_prepare_masks(group, sample, steps, backend, staging))
        else:
            own_rows = rows.get(target.path)
            jobs.append(_prepare_dense(target, sample, own_rows, steps, backend, image_index, staging))
        if target.kind is Image:
            image_index += 1
    outputs: dict[Path, Tensor] = {}
    for job in jobs:
        outputs |= job()
    for relabel in relabels:  # The order of relabelling and the other steps does not matter.
        relabel(outputs)
    return outputs


def _typed(output: Tensor, target: Target, steps: Sequence[Step], size: Size | None) -> Any:
    """Give an output its target's type, unless a step asks for another."""
    kind: type | None = PIL.Image.Image if isinstance(target.value, PIL.Image.Image) else None
    is_picture = target.kind is Image and type(target.value) is not Video
    for step in steps:
        if type(step) is AsTensor and step.typed != (kind is PIL.Image.Image):
            kind = Tensor
        elif (type(step) is AsImage and is_picture) or (type(step) is Convert and kind is PIL.Image.Image):
            kind = Image
    if kind is PIL.Image.Image:
        return as_pil_image(output, target.value.mode)
    return wrap(output, target.value, size) if kind is None else output.as_subclass(kind)


def _prepare_masks(
    group: list[Target], sample: Sample, steps: Sequence[Step], backend: str, staging: StagingBuffer
) -> Job:
    """Return the job for masks from a per-sample list. Each of their planes counts as a sample."""
    planes = lists.concatenate([as_tensor(target.value) for target in group], 2)[:, None]
    rows = lists.rows_of(group, sample, 2)
    own_steps = specialise([step.select(rows) for step in steps], group[0], planes.dtype, planes.shape[1:], 0)
    job = backends.prepare(backend, planes, own_steps, staging)
    return lambda: lists.separate(job()[:, 0], group, 2)


def _prepare_dense(
    target: Target,
    sample: Sample,
    rows: list[Tensor] | None,
    steps: Sequence[Step],
    backend: str,
    image_index: int,
    staging: StagingBuffer,
) -> Job:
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
