"""The dataset that resizes each sample to the scale in its key."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import lru_cache
from typing import Any

from torch.utils.data import Dataset

from .._core import validation
from .._core.calling import call
from .._core.rng import seeded
from ..augment import Compose, Resize, ToImage
from ._keys import ScaledKey


class ScaledDataset(Dataset[Any]):
    """A dataset that resizes the samples of `dataset` to `base_size` times the scale in their key.

    Keys are `(index, scale)`, as `ScaledBatchSampler` gives them, and a plain index means scale 1.
    `base_size` is (height, width), or one number for a square. Each side goes to the nearest multiple of
    `multiple_of`, and never to zero. The whole picture is stretched to that size, so to keep its aspect
    ratio, crop or pad it to the shape of `base_size` in `dataset`. Put `Subset` and `ConcatDataset` inside
    this wrapper: they do not understand its keys.

    Images are resized bilinearly and come out as `tv_tensors.Image`. Typed targets follow them. `transform`
    is then called with the sample. One that requires several arguments gets the items of a tuple.

    For a key from `ScaledBatchSampler`, the global generators are seeded from its place in the run, and put
    back afterwards. So the augmentation is the same for any number of workers, and after a resume.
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
        """The number of samples in `dataset`."""
        return len(self.dataset)

    def __getitem__(self, key: int | tuple[int, float]) -> Any:
        """The resized and transformed sample for `(index, scale)`, or for an index at scale 1."""
        return self._read(key, _split(key)[1])

    def __getitems__(self, keys: Sequence[Any]) -> list[Any]:
        """A batch at the first key's scale, since Accelerate pads a last batch with keys of other ones."""
        scale = _split(keys[0])[1] if len(keys) else 1.0
        return [self._read(key, scale) for key in keys]

    def _read(self, key: Any, scale: float) -> Any:
        index, step = _split(key)[0], self.multiple_of
        size = tuple(max(1, math.floor(side * scale / step + 0.5)) * step for side in self.base_size)
        # The index tells ranks apart even if their sampler has no `rank`.
        with seeded(*key.place, index) if isinstance(key, ScaledKey) else nullcontext():
            return call(self.transform, _resizer(size)(self.dataset[index]))


@lru_cache(maxsize=256)
def _resizer(size: tuple[int, ...]) -> Compose:
    return Compose([ToImage(), Resize(size)])


def _split(key: Any) -> tuple[Any, float]:
    if isinstance(key, list) and any(isinstance(item, ScaledKey) for item in key):
        raise ValueError(
            "Got a whole batch as one key. Pass ScaledBatchSampler as batch_sampler=, not sampler=."
        )
    if isinstance(key, tuple | list) and len(key) != 2:
        raise ValueError(f"A key must be an index or (index, scale), got {key!r}.")
    index, scale = key if isinstance(key, tuple | list) else (key, 1.0)
    if validation.number("scale", scale) <= 0:
        raise ValueError(f"scale must be above zero, got {scale!r}.")
    return index, scale
