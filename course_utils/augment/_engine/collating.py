"""Making one augmented batch from samples of any sizes.

Each sample runs alone for as long as it must. Then the samples are joined, but their pixels are not copied:
the batch holds placeholders, and the backend reads each sample where it lies and writes into the result.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import PIL.Image
import torch
from torch import Tensor
from torchvision.tv_tensors import Video

from ..._core.sample import DENSE
from ..._core.stacks import is_stack, unstack
from ..._core.tree import Path, map_leaves
from ...batches import collate, collate_around
from ..steps import AsImage, Size, Step
from . import sanitising
from .contract import TransformInterface, joins_steps, mixes_samples
from .draws import DrawLog
from .inputs import as_tensor, typed_like
from .runner import Pending, Runner, split_at_views
from .settings import display_name

Rows = dict[Path, list[Tensor]]


def collate_samples(pipeline: TransformInterface, samples: Sequence[Any], backend: str) -> Any:
    """Take the samples through the pipeline, each with its own draws, and return them as one batch."""
    parts: list[Any] = [pipeline] if pipeline._is_customised() else pipeline._parts()
    log = DrawLog(None)
    log.collating = True
    log.clamps_boxes = sanitising.clamps_boxes(pipeline, None)
    if is_stack(samples[0]):
        samples = unstack(samples)
    return _collate(Runner(pipeline, log, backend), [Pending(sample) for sample in samples], parts)


def _collate(runner: Runner, samples: list[Pending], parts: list[Any]) -> Any:
    before, views, after = split_at_views(parts, None)
    if views and not after and not any(map(mixes_samples, before)):
        samples = _each(samples, lambda sample: runner.for_views(runner.follow(sample, before)))
        if all(joins_steps(part) for view in views for part in view):
            samples = _each(samples, partial(_with_tensors, runner))
        return [_collate(runner, samples, view) for view in views]

    # A part that mixes samples needs the batch. Before it, any other part without steps gets single samples.
    end = next(
        (k for k, part in enumerate(parts) if not joins_steps(part) and mixes_samples(part)), len(parts)
    )
    alone, together = parts[:end], parts[end:]
    if views and len(before) < end:  # something from elsewhere takes the list of each sample's views
        samples = _each(samples, partial(runner.follow, parts=alone))
        alone = []
    steps: list[list[Step]] = []
    for position, part in enumerate(alone):
        if not joins_steps(part):
            samples = _each(samples, partial(runner.call, part=part))
            continue
        samples = _each(samples, partial(_inspect_single, runner))
        if steps := _draw_together(samples, alone[position:]):
            break
        samples = _each(samples, partial(runner.draw, part=part))
    try:
        samples = _each(samples, partial(_inspect_single, runner))
    except (TypeError, ValueError):
        if together:
            raise
        return collate([sample.tree for sample in samples])  # the last part made something else of them
    if not steps and len({sample.context.size for sample in samples}) > 1:
        raise _sizes_differ(samples, together)

    batch = Pending(_join(runner, samples, steps), is_copy=True)
    for part in together:
        batch = runner.draw(batch, part) if joins_steps(part) else runner.call(batch, part)
    return runner.apply(batch)


def _each(samples: list[Pending], work: Callable[[Pending], Pending]) -> list[Pending]:
    results: list[Pending] = []
    try:
        for sample in samples:
            results.append(work(sample))
    except Exception as error:
        error.add_note(f"This happened in sample {len(results)} of the batch.")
        raise
    return results


def _inspect_single(runner: Runner, sample: Pending) -> Pending:
    sample = runner.inspect(sample)
    if sample.context.sample.batched:
        raise ValueError(
            "collate takes single samples, but the image has a dimension more. Wrap frames or slices "
            "(T, C, H, W) in tv_tensors.Video, so that they share a draw. For a stack of patches, call the "
            "pipeline on what course_utils.collate_patches returns."
        )
    return sample


def _with_tensors(runner: Runner, sample: Pending) -> Pending:
    """Find the pixels of the PIL images once, for views of which none needs the PIL images themselves."""
    sample = runner.inspect(sample)
    images = {each.path: each.value for each in sample.context.images()}
    tensors = {
        path: typed_like(as_tensor(x), x) for path, x in images.items() if isinstance(x, PIL.Image.Image)
    }
    if not tensors:
        return sample
    result = runner.inspect(Pending(map_leaves(tensors.get, sample.tree)))
    result.context.were_pil_images = sample.context.holds_pil_images()
    return result


def _draw_together(samples: list[Pending], parts: list[Any]) -> list[list[Step]]:
    """Return the steps of each part for all the samples, or none if the parts cannot take them as a batch."""
    sizes = [sample.context.size for sample in samples]
    differ = len(set(sizes)) > 1
    if not all(map(joins_steps, parts)) or (differ and not parts[0]._takes_own_sizes()):
        return []
    if len(set(map(_image_formats, samples))) > 1:
        return []
    own_sizes = np.array(sizes) if differ else None
    context = replace(samples[0].context, count=len(samples), size=_largest(samples), own_sizes=own_sizes)
    steps = []
    state = torch.get_rng_state()
    try:
        for part in parts:
            steps.append(part._steps(part._draw(context), context))
            context = context.after(steps[-1])
    except ValueError:  # as from a rotation that expands, which would part the sizes again
        torch.set_rng_state(state)
        return []
    return steps


def _largest(samples: list[Pending]) -> Size:
    heights, widths = zip(*[sample.context.size for sample in samples], strict=True)
    return max(heights), max(widths)


def _image_formats(sample: Pending) -> tuple[Any, ...]:
    images = [
        x if isinstance(x, PIL.Image.Image) else as_tensor(x)
        for x in (each.value for each in sample.context.images())
    ]
    return tuple([x.mode if isinstance(x, PIL.Image.Image) else (x.dtype, x.shape[:-2]) for x in images])


def _join(runner: Runner, samples: list[Pending], steps: list[list[Step]]) -> Any:
    """Return the batch after the steps of some parts. If the sizes differ, the first part evens them out."""
    rows = None
    if len({sample.context.size for sample in samples}) > 1:
        rows = _stackable(samples)
        only_rows = all(len(x.context.sample.targets) == len(rows) and not x.context.pending for x in samples)
        # The engine can merge warps, and move points and boxes, only for one size at a time.
        if not only_rows or getattr(runner.pipeline, "merge_warps", False):
            samples = [x.then([step.row(row) for step in steps[0]]) for row, x in enumerate(samples)]
            steps = steps[1:]
            rows = None
    if rows is None:
        samples = _each(samples, partial(_finish, runner))
        rows = _stackable(samples)
    placeholders = {}  # which take no memory
    for path, (row, *_) in rows.items():
        placeholder = torch.empty((), dtype=row.dtype, device=row.device)
        placeholder = placeholder.expand(len(samples), *row.shape[:-2], *_largest(samples))
        placeholders[path] = typed_like(placeholder, samples[0].context.sample.targets[path].value)
    batch = runner.inspect(Pending(collate_around([sample.tree for sample in samples], placeholders)))
    return runner.apply(batch.then([step for own in steps for step in own]), rows)


def _finish(runner: Runner, sample: Pending) -> Pending:
    """Run what is pending on a sample, and leave no PIL image."""
    context = sample.context
    if not context.pending and not context.sample.other_size:
        return sample
    if any(isinstance(target.value, PIL.Image.Image) for target in context.images()):
        sample = sample.then([AsImage()])
    return runner.inspect(Pending(runner.apply(sample)))


def _stackable(samples: list[Pending]) -> Rows:
    """Return each sample's pixels, for the images, masks and fields that differ at most in their size."""
    found: Rows = {}
    if any(sample.context.sample.other_size for sample in samples):
        return found
    for path, first in samples[0].context.sample.targets.items():
        targets = [sample.context.sample.targets.get(path) for sample in samples]
        if isinstance(first.value, Video):  # the kernels read rows of one frame
            continue
        if first.kind in DENSE and all(target and target.kind is first.kind for target in targets):
            rows = [as_tensor(target.value) for target in targets]
            if len({(row.shape[:-2], row.dtype, row.device) for row in rows}) == 1:
                found[path] = rows
    return found


def _sizes_differ(samples: list[Pending], remaining: list[Any]) -> ValueError:
    sizes = [sample.context.size for sample in samples]
    other = next(index for index, size in enumerate(sizes) if size != sizes[0])
    where = f"before {display_name(remaining[0])}" if remaining else "at the end of the pipeline"
    return ValueError(
        f"A batch needs one size, but {where} sample 0 has (height, width) {sizes[0]} and sample {other} has "
        f"{sizes[other]}. Add a step that fixes the size: RandomResizedCrop(224), Resize((224, 224)), "
        "CenterCrop(224) or RandomCrop(224, pad_if_needed=True). Resize with one number keeps each picture's "
        "shape, so it needs a crop after it."
    )
