"""Reading a few samples as a loader would, in whichever process the dataset is."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch.utils.data import (
    BatchSampler,
    ConcatDataset,
    DataLoader,
    IterableDataset,
    RandomSampler,
    SequentialSampler,
)

from ..._core.rng import GENERATORS, global_generators, reseed
from ..._core.state import Node, roots, walk
from .._clock import own_seconds
from .._isolation.sandbox import report_activity
from ._iterables import Unbatched, samples_of
from ._sources import as_index

MAX_SAMPLES = 32  # read singly in one pass; as many again are read in batches
_MIN_SAMPLES = 4
_MAX_SECONDS = 0.4  # for taking keys from the sampler, and for the single samples of the first pass
_MAX_KEYS = 5_000
_GOLDEN_RATIO = 0.6180339887  # its multiples, modulo 1, are evenly spread wherever one stops


@dataclass
class Reader:
    """The parts of a loader that produce data, and the keys to read. Each worker gets its own copy."""

    dataset: Any
    collate_fn: Callable[[Any], Any]
    worker_init_fn: Callable[[int], None] | None
    batch_size: int | None
    """None if the loader does not batch. Only a stream uses the number."""
    indices: Sequence[int] = ()
    """The distinct indices that the sampler can give. It is empty if the keys are not integers."""
    other_keys: list[Any] = field(default_factory=list)
    """The sampler's first distinct keys, if they are not integers."""
    single_keys: list[Any] = field(default_factory=list)
    """The keys of the samples to read singly."""
    batch_keys: list[list[Any]] = field(default_factory=list)
    """The keys of the sampler's first batches."""
    count: int | None = None
    """How many samples to read. The first pass sets it, to fewer if they are slow."""
    accepts_partial_batches: bool = True
    """Whether `collate_fn` accepts the beginning of a batch, which saves reading the rest."""

    @classmethod
    def from_loader(cls, loader: DataLoader[Any]) -> "Reader":
        """Choose the keys to read. This advances the loader's sampler, so call it on a copy."""
        batch_size = None
        if loader.batch_sampler is not None:
            batch_size = loader.batch_size or MAX_SAMPLES
        reader = cls(loader.dataset, loader.collate_fn, loader.worker_init_fn, batch_size)
        if isinstance(loader.dataset, Unbatched):
            report_activity("starting the stream")
            reader.batch_size = sum(
                len(samples_of(batch)) for batch in itertools.islice(loader.dataset.batches, 1)
            )
        if reader.is_stream:
            return reader
        report_activity("asking the sampler for keys")
        batches: Any = ([key] for key in loader.sampler) if batch_size is None else loader.batch_sampler
        keys: list[Any] = []
        deadline = own_seconds() + _MAX_SECONDS
        for batch in map(list, itertools.islice(batches, _MAX_KEYS)):
            if len(keys) < MAX_SAMPLES:
                reader.batch_keys.append(batch)
            keys += batch
            if len(keys) >= _MAX_KEYS or (len(keys) >= MAX_SAMPLES and own_seconds() > deadline):
                break
        if keys and all(type(key) is int for key in keys):
            reader.indices = _every_index(loader) or sorted(set(keys))
        else:
            reader.other_keys = list({repr(as_index(key) or key): key for key in keys}.values())
        reader.single_keys = reader.many_keys(MAX_SAMPLES)
        return reader

    @property
    def is_stream(self) -> bool:
        return isinstance(self.dataset, IterableDataset)

    def roots(self) -> list[Node]:
        """Return the nodes from which to walk all the state that reading can reach."""
        return roots(dataset=self.dataset, collate_fn=self.collate_fn)

    def generators(self) -> dict[str, Any]:
        """Return the stored random generators by their paths, and the global ones by their names."""
        global_ones = global_generators()
        stored = {
            node.path: node.value
            for node in walk(self.roots())
            if isinstance(node.value, GENERATORS) and all(node.value is not x for x in global_ones.values())
        }
        return stored | global_ones

    def seed(self, seed: int) -> None:
        """Seed every generator that a read can reach, each in a way of its own."""
        for position, generator in enumerate(self.generators().values()):
            reseed(generator, np.random.SeedSequence([seed, position]))

    def read(self, backwards: bool = False) -> Iterator[tuple[bool, Any]]:
        """Make one pass. Yield `(False, sample)` for each single sample, and then `(True, batch)`."""
        keys = self.single_keys[: self.count]
        if backwards:
            keys.reverse()
        done = 0
        deadline = own_seconds() + _MAX_SECONDS
        for sample in self.stream() if self.is_stream else map(self.sample, keys):
            yield False, sample
            done += 1
            out_of_time = done >= _MIN_SAMPLES and done % 2 == 0 and own_seconds() > deadline
            if done >= (self.count or MAX_SAMPLES) or (out_of_time and not self.count):
                break
        self.count = self.count or done
        yield from self._read_batches(self.count)

    def sample(self, key: Any) -> Any:
        """Read one sample, through `__getitems__` if the loader would."""
        if self.batch_size is not None:
            samples = self.read_many([key])
            return samples[0] if isinstance(samples, list) and len(samples) == 1 else samples
        report_activity(f"reading dataset[{key!r:.40}]")
        return self.dataset[key]

    def stream(self) -> Iterator[Any]:
        """Yield the samples of an IterableDataset from its start."""
        report_activity("starting the stream")
        for position, sample in enumerate(self.dataset, 1):
            yield sample
            report_activity(f"reading sample {position} of the stream")

    def many_keys(self, count: int) -> list[Any]:
        """Return the ends, the start of each concatenated part, and then keys from all over."""
        if not self.indices:
            return self.other_keys[:count]
        total = len(self.indices)
        concatenations = (node.value for node in walk(self.roots()) if isinstance(node.value, ConcatDataset))
        part_starts = [end for one in concatenations for end in one.cumulative_sizes if end in self.indices]
        scattered = (self.indices[int(total * (k * _GOLDEN_RATIO % 1))] for k in range(4 * count))
        wanted = [self.indices[0], self.indices[-1], *part_starts[: MAX_SAMPLES // 2], *scattered]
        return list(dict.fromkeys(wanted))[:count]

    def first_batches(self) -> list[list[Any]]:
        """Return the keys of the first batches. A stream gives one, of which only the length matters."""
        return [[None] * (self.batch_size or 1)] if self.is_stream else self.batch_keys

    def batch(self, keys: list[Any], enough: int) -> Any:
        """Return the collated batch, cut to `enough` samples if `collate_fn` accepts that."""
        if self.accepts_partial_batches and len(keys) > enough:
            try:
                return self._collate(keys[:enough])
            except Exception:
                self.accepts_partial_batches = False
        return self._collate(keys)

    def _read_batches(self, samples_left: int) -> Iterator[tuple[bool, Any]]:
        for keys in self.first_batches():
            if samples_left <= 0:
                return
            batch = self.batch(keys, samples_left)
            if batch is not None:
                yield True, batch
            samples_left -= len(keys)

    def _collate(self, keys: list[Any]) -> Any:
        """Return the collated batch, or None if a stream is empty."""
        if isinstance(self.dataset, Unbatched):
            return next(iter(self.dataset.batches), None)
        if self.is_stream:
            samples = list(itertools.islice(self.stream(), len(keys)))
            if not samples:
                return None
        else:
            samples = self.read_many(keys)
        return self.collate(samples)

    def collate(self, samples: list[Any]) -> Any:
        report_activity("collating a batch")
        return self.collate_fn(samples[0] if self.batch_size is None else samples)

    def read_many(self, keys: list[Any]) -> Any:
        samples = []
        for key in keys:
            report_activity(f"reading dataset[{key!r:.40}]")
            if self.batch_size is not None and getattr(self.dataset, "__getitems__", None):
                return self.dataset.__getitems__(keys)
            samples.append(self.dataset[key])
        return samples


def _every_index(loader: DataLoader[Any]) -> range | None:
    """Return all indices if the sampler is known to give them all. An unknown one may be avoiding some."""
    sampler: Any
    if loader.batch_sampler is None:
        sampler = loader.sampler
    elif type(loader.batch_sampler) is BatchSampler:
        sampler = loader.batch_sampler.sampler
    else:
        return None
    return range(len(sampler.data_source)) if type(sampler) in (SequentialSampler, RandomSampler) else None
