"""The scale and the size of each batch of an epoch, as a function of the seed and the epoch."""

import itertools
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

_CHUNK = 1024  # the number of batches that are drawn at a time
_TRIAL_EPOCHS = 15


@dataclass(frozen=True)
class Schedule:
    """The settings that decide the batches. `samples` is None if the inner sampler has no length."""

    seed: int
    batch_size: int
    drop_last: bool
    scale_range: tuple[float, float]
    constant_pixels: bool
    samples: int | None

    def batches(self, epoch: int) -> Iterator[tuple[float, int]]:
        """Yield the scale and the size of each batch. It never ends: the caller stops at the last index."""
        key: tuple[int, ...] = (epoch,)
        if self.constant_pixels and self.samples is not None:
            # The number of batches depends on the scales, but schedulers and Lightning ask for it only once.
            # So the epoch is drawn again until it has the usual number.
            for attempt in itertools.count():
                key = (epoch, attempt)
                if self._count(key) == _usual_count(self):
                    break
        for scales, sizes in self._chunks(key):
            yield from zip(scales.tolist(), sizes.tolist(), strict=True)

    def __len__(self) -> int:
        if self.samples is None:
            raise TypeError("The inner sampler has no length, so the number of batches is unknown.")
        if self.constant_pixels:
            return _usual_count(self)
        if self.drop_last:
            return self.samples // self.batch_size
        return (self.samples + self.batch_size - 1) // self.batch_size

    def _chunks(self, key: tuple[int, ...]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield arrays of scales and batch sizes for ever, from the random stream that `key` selects."""
        generator = np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=key))
        while True:
            scales = generator.uniform(*self.scale_range, _CHUNK)
            relative_areas = scales**2 if self.constant_pixels else np.ones(_CHUNK)
            sizes = self.batch_size / relative_areas + 1e-9  # so that 3.999999999999 is not rounded down to 3
            yield scales, sizes.clip(1, 2**40).astype(np.int64)

    def _count(self, key: tuple[int, ...]) -> int:
        """Return the number of batches in an epoch that is drawn from the stream `key`."""
        remaining = self.samples or 0
        count = 0
        for _, sizes in self._chunks(key):
            full_batches = int(np.searchsorted(sizes.cumsum(), remaining, side="right"))
            count += full_batches
            remaining -= int(sizes[:full_batches].sum())
            if full_batches < _CHUNK:
                break
        if remaining > 0 and not self.drop_last:
            count += 1
        return count


@lru_cache(maxsize=64)
def _usual_count(schedule: Schedule) -> int:
    """Return the median number of batches in some trial epochs, whose streams no real epoch uses."""
    return statistics.median_low(schedule._count((0, 0, trial)) for trial in range(_TRIAL_EPOCHS))
