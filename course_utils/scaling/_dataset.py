"""The dataset that resizes each sample to the scale in its key."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import lru_cache
from typing import Any

from torch.utils.data import Dataset

from .._core import validation
from .._core.calling import call
from .._core.rng import SeededSamples, seeded
from ..augment import Compose, Resize, ToImage
from ._keys import ScaledKey


class ScaledDataset(Dataset[Any]):
    """A dataset that resizes the samples of `dataset` to `base_size` times the scale in their key.

    Keys are `(index, scale)`, as `ScaledBatchSampler` gives them, and a plain index means scale 1. Put
    `Subset` and `ConcatDataset` inside this wrapper: they do not understand its keys.

    Images are resized bilinearly and come out as `tv_tensors.Image`. Typed targets follow them. The whole
    picture is stretched to the new size, so to keep its aspect ratio, crop or pad it to the shape of
    `base_size` in `dataset`.

    For a key from `ScaledBatchSampler`, the global generators are seeded from its place in the run, and put
    back afterwards. So the augmentation is the same for any number of workers, and after a resume. That
    holds for a pipeline's `collate` too.

    Args:
        dataset: The dataset whose samples are resized.
        base_size: The (height, width) at scale 1, or one number for a square.
        multiple_of: Each side is rounded to the nearest multiple of this number, and never to zero.
        transform: A function that is called with the resized sample. One that requires several arguments
            gets the items of a tuple.

    Example:
        >>> import torch
        >>> import course_utils as cu
        >>> dataset = cu.ScaledDataset([torch.rand(3, 50, 75)], base_size=(64, 96), multiple_of=16)
        >>> dataset[0].shape
        torch.Size([3, 64, 96])
        >>> dataset[0, 0.5].shape
        torch.Size([3, 32, 48])
    """

    def __init__(
        self,
        dataset: Any,
        base_size: int | Sequence[int],
        multiple_of: int = 32,
        transform: Callable[[Any], Any] | None = None,
    ) -> None:
        self.dataset = validation.indexable("dataset", dataset)
        self.base_size = validation.size("base_size", base_size)
        self.multiple_of = validation.integer("multiple_of", multiple_of)
        self.transform = validation.callable_or_none("transform", transform)

    def __len__(self) -> int:
        """Return the number of samples in `dataset`."""
        return len(self.dataset)

    def __getitem__(self, key: int | tuple[int, float]) -> Any:
        """Return the resized and transformed sample for `(index, scale)`, or for an index at scale 1."""
        _, scale = _split_key(key)
        return self._read(key, scale)

    def __getitems__(self, keys: Sequence[Any]) -> list[Any]:
        """Return the samples of a batch, all at the scale of the first key.

        The keys can disagree, because Accelerate pads the last batch with keys from other batches.
        """
        if len(keys) == 0:
            return []
        _, scale = _split_key(keys[0])
        samples = [self._read(key, scale) for key in keys]
        if not isinstance(keys[0], ScaledKey):
            return samples
        batch = SeededSamples(samples)
        batch.identity = ("collate", *keys[0].place, keys[0][0])
        return batch

    def _read(self, key: Any, scale: float) -> Any:
        index, _ = _split_key(key)
        size = tuple(_round_to_multiple(side * scale, self.multiple_of) for side in self.base_size)
        # The index is part of the seed, so that ranks draw differently even if their sampler has no `rank`.
        seeding = seeded(*key.place, index) if isinstance(key, ScaledKey) else nullcontext()
        with seeding:
            resized = _resizer(size)(self.dataset[index])
            return call(self.transform, resized)


def _round_to_multiple(length: float, step: int) -> int:
    """Round to the nearest multiple of `step`, with halves going up, and never to zero."""
    return max(1, math.floor(length / step + 0.5)) * step


@lru_cache(maxsize=256)
def _resizer(size: tuple[int, ...]) -> Compose:
    return Compose([ToImage(), Resize(size)])


def _split_key(key: Any) -> tuple[Any, float]:
    """Check a key, and return its index and its scale."""
    if isinstance(key, list) and any(isinstance(item, ScaledKey) for item in key):
        raise ValueError(
            "Got a whole batch as one key. Pass ScaledBatchSampler as batch_sampler=, not sampler=."
        )
    if not isinstance(key, tuple | list):
        return key, 1.0
    if len(key) != 2:
        raise ValueError(f"A key must be an index or (index, scale), got {key!r}.")
    index, scale = key
    if validation.number("scale", scale) <= 0:
        raise ValueError(f"scale must be above zero, got {scale!r}.")
    return index, scale
