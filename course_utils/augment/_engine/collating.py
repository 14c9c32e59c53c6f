"""Making one augmented batch from samples of any sizes.

Each sample runs alone for as long as it must. Then the samples are joined, but their pixels are not copied:
the batch holds placeholders, and the backend reads each sample where it lies and writes into the result.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import PIL.Image
import torch
from torch import Tensor
from torchvision.tv_tensors import Image, Video

from ..._core.sample import DENSE
from ..._core.tree import Path
from ...batches import collate, collate_around
from ..steps import AsImage, Step
from .contract import is_plain, joins_steps, mixes_samples, plan_chain
from .external import display_name
from .inputs import as_tensor, typed_like
from .runner import Pending, Runner, split_views


def collate_samples(samples: "Samples", transforms: list[Any]) -> Any:
    """Take the samples through the transforms, each with its own draws, and return them as one batch."""
    runner = samples.runner
    # A transform that mixes samples needs the batch, and so whatever follows it gets the batch too.
    end = next((k for k, each in enumerate(transforms) if mixes_samples(each)), len(transforms))
    for position, transform in enumerate(transforms[: end + 1]):
        if is_plain(transform) and transform._views():
            views, rest = split_views(transforms[position:])
            if not rest:
                shared = samples.map(runner.for_views)
                return [collate_samples(shared, view) for view in views]
            samples = samples.map(partial(runner.follow, transforms=transforms[position:end]))
            break
        if joins_steps(transform):
            samples = samples.inspected
            steps = samples.plan(transforms[position:end])
            if steps is not None:
                return runner.apply(runner.follow(samples.join(steps), transforms[end:]))
        if position < end:
            samples = samples.map(partial(runner.follow, transforms=[transform]))
    try:
        samples = samples.inspected
    except (TypeError, ValueError):
        if transforms[end:]:
            raise
        return collate([sample.tree for sample in samples.items])  # they have become something else
    samples.require_one_size(transforms[end:])
    return runner.apply(runner.follow(samples.join([]), transforms[end:]))


class Samples:
    """Single samples on their way to a batch. What is learnt of them is kept, since each view asks again."""

    def __init__(self, runner: Runner, items: Iterable[Pending]) -> None:
        self.runner = runner
        self.items: list[Pending] = []
        try:
            for item in items:
                self.items.append(item)
        except Exception as error:
            error.add_note(f"This happened in sample {len(self.items)} of the batch.")
            raise

    def map(self, work: Callable[[Pending], Pending]) -> "Samples":
        return Samples(self.runner, map(work, self.items))

    @cached_property
    def inspected(self) -> "Samples":
        """The samples once their targets have been found. All that follows needs that."""
        return self.map(self._inspect)

    @cached_property
    def context(self) -> Any:
        """The `Context` in which a transform draws for all the samples at once."""
        sizes = np.array([sample.context.size for sample in self.items])
        own_sizes = sizes if (sizes != sizes[0]).any() else None
        largest = tuple(sizes.max(0).tolist())
        return replace(self.items[0].context, count=len(sizes), size=largest, own_sizes=own_sizes)

    def plan(self, transforms: list[Any]) -> list[Step] | None:
        """Return the steps for all the samples, or None if the transforms cannot take them as a batch."""
        sizes_suit = self.context.own_sizes is None or transforms[0]._takes_own_sizes
        if not sizes_suit or not all(map(joins_steps, transforms)) or self._formats_differ:
            return None
        state = torch.get_rng_state()
        try:
            return plan_chain(transforms, self.context)
        except ValueError:  # as from a rotation that expands, which would part the sizes again
            torch.set_rng_state(state)
            return None

    def join(self, steps: list[Step]) -> Pending:
        """Return the batch after the steps. If the sizes differ, the first step evens them out."""
        samples = self
        if self.context.own_sizes is not None and (self.runner.pipeline.merge_warps or not self._only_rows):
            # The engine can merge warps, and move points and boxes, only for one size at a time.
            resized = (sample.then([steps[0].row(row)]) for row, sample in enumerate(self.items))
            samples = Samples(self.runner, resized)
            steps = steps[1:]
        if any(sample.context.pending or sample.context.sample.other_size for sample in samples.items):
            samples = samples.map(self._finish)
        return Pending(self.runner.apply(samples._batch.then(steps), samples._rows), is_copy=True)

    def require_one_size(self, remaining: list[Any]) -> None:
        sizes = [sample.context.size for sample in self.items]
        if other := next((index for index, size in enumerate(sizes) if size != sizes[0]), None):
            where = f"before {display_name(remaining[0])}" if remaining else "at the end of the pipeline"
            raise ValueError(
                f"A batch needs one size, but {where} sample 0 has (height, width) {sizes[0]} and sample "
                f"{other} has {sizes[other]}. Add a step that fixes the size: RandomResizedCrop(224), "
                "Resize((224, 224)), CenterCrop(224) or RandomCrop(224, pad_if_needed=True). Resize with one "
                "number keeps each picture's shape, so it needs a crop after it."
            )

    def _inspect(self, sample: Pending) -> Pending:
        sample = sample if sample.context else self.runner.inspect(sample.tree)
        if sample.context.sample.batched:
            raise ValueError(
                "collate takes single samples, but the image has a dimension more. Wrap frames or slices "
                "(T, C, H, W) in tv_tensors.Video, so that they share a draw. For a stack of patches, call "
                "the pipeline on what course_utils.collate_patches returns."
            )
        return sample

    def _finish(self, sample: Pending) -> Pending:
        """Run what is pending on a sample, and leave no PIL image."""
        if any(isinstance(image, PIL.Image.Image) for image in sample.context.values(Image)):
            sample = sample.then([AsImage()])
        return self.runner.inspect(self.runner.apply(sample))

    @cached_property
    def _formats_differ(self) -> bool:
        return len({tuple(map(_format_of, sample.context.values(Image))) for sample in self.items}) > 1

    @cached_property
    def _only_rows(self) -> bool:
        """Whether the backend can read all that the samples hold where it lies."""
        contexts = [sample.context for sample in self.items]
        return all(not each.pending and len(each.sample.targets) == len(self._rows) for each in contexts)

    @cached_property
    def _rows(self) -> dict[Path, list[Tensor]]:
        """Each sample's pixels, for the images, masks and fields that differ at most in their size."""
        found: dict[Path, list[Tensor]] = {}
        samples = [sample.context.sample for sample in self.items]
        if any(sample.other_size for sample in samples):
            return found
        for path, first in samples[0].targets.items():
            targets = [sample.targets.get(path) for sample in samples]
            is_alike = all(target and target.kind is first.kind for target in targets)
            if is_alike and first.kind in DENSE and not isinstance(first.value, Video):  # a row is one frame
                rows = [as_tensor(target.value) for target in targets]
                if len({(row.shape[:-2], row.dtype, row.device) for row in rows}) == 1:
                    found[path] = rows
        return found

    @cached_property
    def _batch(self) -> Pending:
        """The samples as a batch, in which placeholders that take no memory stand for the rows."""
        placeholders = {}
        for path, (row, *_) in self._rows.items():
            placeholder = torch.empty((), dtype=row.dtype, device=row.device)
            placeholder = placeholder.expand(len(self.items), *row.shape[:-2], *self.context.size)
            placeholders[path] = typed_like(placeholder, self.context.sample.targets[path].value)
        return self.runner.inspect(collate_around([sample.tree for sample in self.items], placeholders))


def _format_of(image: Any) -> Any:
    if isinstance(image, PIL.Image.Image):
        return image.mode
    data = as_tensor(image)
    return data.dtype, data.shape[:-2]
