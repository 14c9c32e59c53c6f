"""Multi-scale training: one random scale for each batch, sent to the workers inside the keys."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import BatchSampler, Dataset

from . import _checks
from .augment import Compose, Resize, ToImage


class ScaledBatchSampler(BatchSampler):
    """Batches of `(index, scale)` keys for `ScaledDataset`, with one uniform draw of the scale a batch.

    The scales depend on the seed and the epoch alone. Each pass is a new epoch, so nobody has to call
    `set_epoch`. Without `seed`, one is drawn from torch's global generator. The order of the indices is
    up to `sampler`.

    With `constant_pixels`, a batch holds `batch_size / scale**2` samples, rounded down but at least one,
    so the number of batches changes from epoch to epoch.
    """

    def __init__(
        self,
        sampler: Iterable[int],
        batch_size: int,
        drop_last: bool,
        scale_range: Sequence[float],
        *,
        seed: int | None = None,
        constant_pixels: bool = False,
    ) -> None:
        if isinstance(sampler, Dataset | BatchSampler | Iterator) or not isinstance(sampler, Iterable):
            raise TypeError(
                f"sampler must give single indices afresh each epoch, got a {type(sampler).__name__}. "
                "Use RandomSampler(dataset) or range(len(dataset))."
            )
        super().__init__(sampler, _checks.integer("batch_size", batch_size), drop_last)
        self.scale_range = _checks.positive_interval("scale_range", scale_range)
        self.constant_pixels = _checks.flag("constant_pixels", constant_pixels)
        self.seed = int(torch.randint(2**62, ())) if seed is None else _checks.integer("seed", seed, low=0)
        self._next_epoch = 0
        self._running: int | None = None

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass epoch number `epoch`, and tell the inner sampler if it wants to know."""
        self._next_epoch, self._running = _checks.integer("epoch", epoch, low=0), None
        if hasattr(self.sampler, "set_epoch"):
            self.sampler.set_epoch(epoch)

    def __iter__(self) -> Iterator[list[tuple[int, float]]]:  # type: ignore[override]
        # A DataLoader with workers calls iter() twice an epoch. A generator's body starts only once.
        epoch = self._running = self._next_epoch
        self._next_epoch += 1
        indices = iter(self.sampler)
        try:
            for scale, count in self._plan(epoch):
                batch = [(index, scale) for index in itertools.islice(indices, count)]
                if not batch or (self.drop_last and len(batch) < count):
                    return
                yield batch
        finally:
            if self._running == epoch:
                self._running = None

    def __len__(self) -> int:
        """The number of batches in the pass under way or, between passes, in the next one."""
        if not self.constant_pixels:
            return super().__len__()
        left, batches = len(self.sampler), 0  # type: ignore[arg-type]
        for _, count in self._plan(self._next_epoch if self._running is None else self._running):
            if left < count:
                break
            left, batches = left - count, batches + 1
        return batches + (left > 0 and not self.drop_last)

    def _plan(self, epoch: int) -> Iterator[tuple[float, int]]:
        """The scale and the size of each batch of an epoch, without end."""
        generator = np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=[epoch]))
        while True:
            scale = generator.uniform(*self.scale_range)
            fits = max(1, math.floor(self.batch_size / scale**2 + 1e-9))
            yield scale, fits if self.constant_pixels else self.batch_size


class ScaledDataset(Dataset[Any]):
    """Resizes the samples of any dataset to `base_size * scale`, given keys `(index, scale)`.

    `base_size` is (height, width). Each side goes to the nearest multiple of `multiple_of`, and never to
    zero. A plain index means scale 1. Typed targets follow the image, and images come out as
    `tv_tensors.Image`. `transform` runs after the resize. Put `Subset` and `ConcatDataset` inside this
    wrapper: they do not understand its keys.
    """

    def __init__(
        self,
        dataset: Any,
        base_size: int | Sequence[int],
        multiple_of: int = 32,
        transform: Callable[[Any], Any] | None = None,
    ) -> None:
        self.dataset = _checks.indexable("dataset", dataset)
        self.base_size = _checks.size("base_size", base_size)
        self.multiple_of = _checks.integer("multiple_of", multiple_of)
        self.transform = _checks.callable_or_none("transform", transform)

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, key: int | tuple[int, float]) -> Any:
        if isinstance(key, tuple | list) and len(key) != 2:
            raise ValueError(f"A key must be an index or (index, scale), got {key!r}.")
        index, scale = key if isinstance(key, tuple | list) else (key, 1.0)
        if _checks.number("scale", scale) <= 0:
            raise ValueError(f"scale must be above zero, got {scale!r}.")
        step = self.multiple_of
        size = [max(1, math.floor(side * scale / step + 0.5)) * step for side in self.base_size]
        sample = Compose([ToImage(), Resize(size)])(self.dataset[index])
        return sample if self.transform is None else self.transform(sample)
