"""Making one augmented batch from samples of any sizes.

Each sample runs alone for as long as it must. Then the samples are joined, but their pixels are not copied:
the batch holds placeholders, and the backend reads each sample where it lies and writes into the result.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import PIL.Image
import torch
from torch import Tensor
from torchvision.tv_tensors import Image, Video

from ..._core.sample import DENSE
from ..._core.stacks import is_stack, unstack
from ..._core.tree import Path, map_leaves
from ...batches import collate, collate_around
from ..steps import AsImage, Size
from . import sanitising
from .contract import Context, Part, joins_steps, mixes_samples
from .draws import DrawLog
from .inputs import as_tensor, typed_like
from .outline import display_name
from .runner import Runner, split_at_views


def collate_samples(pipeline: Part, samples: Sequence[Any], backend: str) -> Any:
    """Take the samples through the pipeline, each with its own draws, and return them as one batch."""
    parts: list[Any] = [pipeline] if pipeline._is_customised() else pipeline._parts()
    log = DrawLog(None)
    log.collating = True
    log.clamps_boxes = sanitising.clamps_boxes(pipeline, None)
    if is_stack(samples[0]):
        samples = unstack(samples)
    runners = [Runner(pipeline, sample, log, backend) for sample in samples]
    return _collate(runners, parts)


def _collate_views(runners: list[Runner], before: list[Any], views: list[list[Any]]) -> list[Any]:
    """Make a batch for each view. All read the same decoded pictures."""

    only_steps = all(joins_steps(part) for view in views for part in view)

    def prepare(runner: Runner) -> None:
        runner.follow(before)
        runner.prepare_for_views()
        if only_steps:  # no view needs the PIL images themselves, so their pixels are found only once
            context = runner.inspect()
            images = {each.path: typed_like(as_tensor(each.value), each.value) for each in context.images()}
            runner.tree = map_leaves(lambda path, leaf: images.get(path, leaf), runner.tree)
            runner.context = None
            runner.inspect().were_pil_images = context.holds_pil_images()

    _for_each(runners, prepare)
    return [_collate([runner.fork() for runner in runners], view) for view in views]


def _collate(runners: list[Runner], parts: list[Any]) -> Any:
    others = [part for part in parts if not joins_steps(part)]
    # A part that mixes samples needs the batch. Before it, any other part without steps gets single samples.
    end = next((parts.index(part) for part in others if mixes_samples(part)), len(parts))
    before, views, after = split_at_views(parts, None)
    if views and not after and not any(map(mixes_samples, before)):
        return _collate_views(runners, before, views)
    position = 0
    if views and len(before) < end:  # something from elsewhere takes the list of each sample's views
        _for_each(runners, partial(Runner.follow, parts=parts[:end]))
        position = end
    while position < end:
        part = parts[position]
        if part in others:
            _for_each(runners, partial(Runner.call, part=part))
        else:
            _for_each(runners, _inspect_single)
            if _can_join(runners, parts[position:end]):
                break
            _for_each(runners, partial(Runner.plan, part=part))
        position += 1
    remaining = parts[position:]
    try:
        _for_each(runners, _inspect_single)
    except (TypeError, ValueError):
        if remaining:
            raise
        return collate([runner.tree for runner in runners])  # the last part made something else of them

    if len(_sizes(runners)) == 1:
        batch = _join(runners)
    elif position < end:
        batch = _join_by_resizing(runners, remaining.pop(0))
    else:
        raise _sizes_differ(runners, remaining)
    for part in remaining:
        if part in others:
            batch.call(part)
        else:
            batch.plan(part)
    return batch.apply()


def _for_each(runners: list[Runner], work: Callable[[Runner], Any]) -> None:
    for index, runner in enumerate(runners):
        try:
            work(runner)
        except Exception as error:
            error.add_note(f"This happened in sample {index} of the batch.")
            raise


def _inspect_single(runner: Runner) -> None:
    if runner.sample.batched:
        raise ValueError(
            "collate takes single samples, but the image has a dimension more. Wrap frames or slices "
            "(T, C, H, W) in tv_tensors.Video, so that they share a draw. For a stack of patches, call the "
            "pipeline on what course_utils.collate_patches returns."
        )


def _sizes(runners: list[Runner]) -> set[Size]:
    return {runner.inspect().size for runner in runners}


def _can_join(runners: list[Runner], parts: list[Any]) -> bool:
    """Tell whether these parts can take the samples as one batch."""
    sizes = _sizes(runners)
    if not all(map(joins_steps, parts)) or (len(sizes) > 1 and not parts[0]._takes_own_sizes()):
        return False
    if len(set(map(_image_formats, runners))) > 1:
        return False
    context = Context(2, max(sizes), torch.Generator())
    try:  # A trial draw shows whether a part, such as a rotation that expands, would part the sizes again.
        for part in parts:
            context = context.after(part._steps(part._draw(context), context))
    except ValueError:
        return False
    return True


def _image_formats(runner: Runner) -> tuple[Any, ...]:
    images = [target.value for target in runner.sample.targets.values() if target.kind is Image]
    return tuple(x.mode if isinstance(x, PIL.Image.Image) else (x.dtype, x.shape[:-2]) for x in images)


def _join(runners: list[Runner]) -> Runner:
    """Run what is pending on each sample, after which all have one size, and make a batch of them."""

    def finish(runner: Runner) -> None:
        if runner.inspect().pending or runner.sample.other_size:
            if any(isinstance(target.value, PIL.Image.Image) for target in runner.sample.targets.values()):
                runner.add([AsImage()])
            runner.apply()

    were_pil_images = runners[0].inspect().holds_pil_images()
    _for_each(runners, finish)
    return _batch_of(runners, _stackable(runners), runners[0].inspect().size, were_pil_images)


def _join_by_resizing(runners: list[Runner], part: Part) -> Runner:
    """Make a batch of samples of several sizes, by a part that resizes each to the same one."""
    sizes = np.array([runner.inspect().size for runner in runners])
    height, width = sizes.max(0).tolist()
    were_pil_images = runners[0].inspect().holds_pil_images()
    context = Context(len(runners), (height, width), own_sizes=sizes, were_pil_images=were_pil_images)
    steps = part._steps(part._draw(context), context)
    rows = _stackable(runners)
    only_rows = all(len(each.sample.targets) == len(rows) and not each.inspect().pending for each in runners)
    # The engine can merge warps, and move points and boxes, only for one size at a time.
    if only_rows and not getattr(runners[0].pipeline, "merge_warps", False):
        batch = _batch_of(runners, rows, context.size, were_pil_images)
        batch.add(steps)
        return batch
    for index, runner in enumerate(runners):
        runner.add([step.row(index) for step in steps])
    return _join(runners)


def _stackable(runners: list[Runner]) -> dict[Path, list[Tensor]]:
    """Return each sample's pixels, for the images, masks and fields that differ at most in their size."""
    found: dict[Path, list[Tensor]] = {}
    if any(runner.sample.other_size for runner in runners):
        return found
    for path, first in runners[0].sample.targets.items():
        targets = [runner.sample.targets.get(path) for runner in runners]
        if isinstance(first.value, Video):  # the kernels read rows of one frame
            continue
        if first.kind in DENSE and all(target and target.kind is first.kind for target in targets):
            rows = [as_tensor(target.value) for target in targets if target]
            if len({(row.shape[:-2], row.dtype, row.device) for row in rows}) == 1:
                found[path] = rows
    return found


def _batch_of(
    runners: list[Runner], rows: dict[Path, list[Tensor]], size: Size, were_pil_images: bool
) -> Runner:
    """Collate the samples, with a placeholder of `size`, which takes no memory, for each entry of `rows`."""
    placeholders = {}
    for path, (row, *_) in rows.items():
        placeholder = torch.empty((), dtype=row.dtype, device=row.device)
        placeholder = placeholder.expand(len(runners), *row.shape[:-2], *size)
        placeholders[path] = typed_like(placeholder, runners[0].sample.targets[path].value)
    batch = runners[0].on(collate_around([runner.tree for runner in runners], placeholders))
    batch.rows = rows
    batch.inspect().were_pil_images = were_pil_images
    return batch


def _sizes_differ(runners: list[Runner], remaining: list[Any]) -> ValueError:
    sizes = [runner.inspect().size for runner in runners]
    other = next(index for index, size in enumerate(sizes) if size != sizes[0])
    where = f"before {display_name(remaining[0])}" if remaining else "at the end of the pipeline"
    return ValueError(
        f"A batch needs one size, but {where} sample 0 has (height, width) {sizes[0]} and sample {other} has "
        f"{sizes[other]}. Add a step that fixes the size: RandomResizedCrop(224), Resize((224, 224)), "
        "CenterCrop(224) or RandomCrop(224, pad_if_needed=True). Resize with one number keeps each picture's "
        "shape, so it needs a crop after it."
    )
