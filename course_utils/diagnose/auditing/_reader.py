"""Reading a few samples as a loader would, in whichever process the dataset is."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch.utils.data import (
    BatchSampler,
    ConcatDataset,
    DataLoader,
    IterableDataset,
    RandomSampler,
    SequentialSampler,
)

from ..._core.rng import GENERATORS, global_generators
from .._isolation.sandbox import pulse
from .._state.nodes import Place, roots, walk

MOST = 32  # samples on their own, and as many again in batches
_FEWEST, _SECONDS, _MOST_KEYS = 4, 0.4, 5_000


@dataclass
class Reader:
    dataset: Any
    collate_fn: Callable[[Any], Any]
    worker_init_fn: Callable[[int], None] | None
    batch_size: int | None
    """For a stream. None where the loader does not batch."""
    indices: Sequence[int] = ()
    """Distinct indices that the sampler can give. Empty if its keys are something else."""
    singles: list[Any] = field(default_factory=list)
    batches: list[list[Any]] = field(default_factory=list)
    count: int | None = None
    """How many samples to read. The first pass settles it, by how slow they are."""

    cuts_batches: bool = True
    """Whether `collate_fn` accepts the beginning of a batch, which saves reading the rest."""

    @classmethod
    def of(cls, loader: DataLoader[Any]) -> "Reader":
        """Uses the loader's sampler, so call it on a copy."""
        size = None if loader.batch_sampler is None else loader.batch_size or MOST
        reader = cls(loader.dataset, loader.collate_fn, loader.worker_init_fn, size)
        if reader.is_stream:
            return reader
        pulse("asking the sampler for keys")
        batches: Any = ([key] for key in loader.sampler) if size is None else loader.batch_sampler
        keys: list[Any] = []
        deadline = time.monotonic() + _SECONDS
        for batch in map(list, itertools.islice(batches, _MOST_KEYS)):
            if len(keys) < MOST:
                reader.batches.append(batch)
            keys += batch
            if len(keys) >= (_MOST_KEYS if time.monotonic() < deadline else MOST):
                break
        if keys and all(type(key) is int for key in keys):
            reader.indices = _every_index(loader) or sorted(set(keys))
        reader.singles = reader._spread() if reader.indices else keys[:MOST]
        return reader

    @property
    def is_stream(self) -> bool:
        return isinstance(self.dataset, IterableDataset)

    def places(self) -> list[Place]:
        return roots(dataset=self.dataset, collate_fn=self.collate_fn)

    def generators(self) -> dict[str, Any]:
        found = {
            place.path: place.value for place in walk(self.places()) if isinstance(place.value, GENERATORS)
        }
        shared = global_generators()
        return {
            path: one for path, one in found.items() if all(one is not x for x in shared.values())
        } | shared

    def _spread(self) -> list[int]:
        """Indices from all over the dataset, and from every part of it, in an order that can be cut short."""
        total = len(self.indices)
        concatenations = (p.value for p in walk(self.places()) if isinstance(p.value, ConcatDataset))
        joints = [end for one in concatenations for end in one.cumulative_sizes if end in self.indices]
        scattered = (self.indices[int(total * (k * 0.6180339887 % 1))] for k in range(4 * MOST))
        wanted = [self.indices[0], self.indices[-1], *joints[: MOST // 2], *scattered]
        return list(dict.fromkeys(wanted))[:MOST]

    def read(self, backwards: bool = False) -> Iterator[tuple[bool, Any]]:
        """One pass: samples on their own, then whole batches. The flag is true for a batch."""
        keys = self.singles[: self.count][:: -1 if backwards else 1]
        done, deadline = 0, time.monotonic() + _SECONDS
        for sample in self.stream() if self.is_stream else map(self.sample, keys):
            yield False, sample
            done += 1
            slow = done >= _FEWEST and done % 2 == 0 and time.monotonic() > deadline
            if done >= (self.count or MOST) or (slow and not self.count):
                break
        self.count = left = self.count or done
        for keys in [[None] * (self.batch_size or 1)] if self.is_stream else self.batches:
            if left <= 0:
                return
            try:
                yield from self._batch(keys[:left] if self.cuts_batches else keys)
            except Exception:
                if len(keys) <= left or not self.cuts_batches:
                    raise
                self.cuts_batches = False
                yield from self._batch(keys)
            left -= len(keys)

    def _batch(self, keys: list[Any]) -> Iterator[tuple[bool, Any]]:
        """The collated batch, unless a stream has run dry. Of a stream's keys only the number counts."""
        samples = list(itertools.islice(self.stream(), len(keys))) if self.is_stream else self._many(keys)
        if not self.is_stream or samples:
            pulse("collating a batch")
            yield True, self.collate_fn(samples[0] if self.batch_size is None else samples)

    def sample(self, key: Any) -> Any:
        if self.batch_size is not None:
            bulk = self._many([key])
            return bulk[0] if isinstance(bulk, list) and len(bulk) == 1 else bulk
        pulse(f"reading dataset[{key!r:.40}]")
        return self.dataset[key]

    def _many(self, keys: list[Any]) -> Any:
        samples = []
        for key in keys:
            pulse(f"reading dataset[{key!r:.40}]")
            if self.batch_size is not None and getattr(self.dataset, "__getitems__", None):
                return self.dataset.__getitems__(keys)
            samples.append(self.dataset[key])
        return samples

    def stream(self) -> Iterator[Any]:
        pulse("starting the stream")
        for position, sample in enumerate(self.dataset, 1):
            yield sample
            pulse(f"reading sample {position} of the stream")


def _every_index(loader: DataLoader[Any]) -> range | None:
    """None unless the sampler is known to go through them all. Any other may be avoiding some."""
    batcher = loader.batch_sampler
    sampler: Any = (
        batcher.sampler if type(batcher) is BatchSampler else loader.sampler if batcher is None else None
    )
    return range(len(sampler.data_source)) if type(sampler) in (SequentialSampler, RandomSampler) else None
