"""The scale and the size of each batch of an epoch, as a function of the seed and the epoch."""

import itertools
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

_CHUNK = 1024


@dataclass(frozen=True)
class Schedule:
    seed: int
    batch_size: int
    drop_last: bool
    scale_range: tuple[float, float]
    constant_pixels: bool
    samples: int | None

    def batches(self, epoch: int) -> Iterator[tuple[float, int]]:
        """Without end."""
        key: tuple[int, ...] = (epoch,)
        if self.constant_pixels and self.samples is not None:
            # Schedulers and Lightning ask for the length once. So draw until the epoch has the usual one.
            tries = ((epoch, attempt) for attempt in itertools.count())
            key = next(one for one in tries if self._count(one) == _usual_count(self))
        for scales, sizes in self._chunks(key):
            yield from zip(scales.tolist(), sizes.tolist(), strict=True)

    def __len__(self) -> int:
        if self.samples is None:
            raise TypeError("The inner sampler has no length, so the number of batches is unknown.")
        if self.constant_pixels:
            return _usual_count(self)
        return self.samples // self.batch_size if self.drop_last else -(-self.samples // self.batch_size)

    def _chunks(self, key: tuple[int, ...]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        generator = np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=key))
        while True:
            scales = generator.uniform(*self.scale_range, _CHUNK)
            sizes = self.batch_size / (scales**2 if self.constant_pixels else np.ones(_CHUNK))
            yield scales, (sizes + 1e-9).clip(1, 2**40).astype(np.int64)

    def _count(self, key: tuple[int, ...]) -> int:
        left, count, chunks = self.samples or 0, 0, self._chunks(key)
        while left >= (ends := next(chunks)[1].cumsum())[-1]:
            left, count = left - int(ends[-1]), count + _CHUNK
        full = int(np.searchsorted(ends, left, side="right"))
        return count + full + bool(left > (ends[full - 1] if full else 0) and not self.drop_last)


@lru_cache(maxsize=64)
def _usual_count(schedule: Schedule) -> int:
    return statistics.median_low(schedule._count((0, 0, trial)) for trial in range(15))
