"""Reading a few samples as a loader would, in whichever process the dataset is."""

import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from torch.utils.data import ConcatDataset, DataLoader, IterableDataset

from .._generators import GENERATORS, global_generators
from ._places import Place, roots, walk
from ._sandbox import pulse

MOST = 32  # samples on their own, and as many again in batches
_FEWEST, _SECONDS = 4, 0.4


@dataclass
class Reader:
    dataset: Any
    collate_fn: Callable[[Any], Any]
    worker_init_fn: Callable[[int], None] | None
    batch_size: int | None
    """For a stream. None where the loader does not batch."""
    singles: list[Any] = field(default_factory=list)
    batches: list[list[Any]] = field(default_factory=list)
    count: int | None = None
    """How many samples to read. The first pass settles it, by how slow they are."""

    @classmethod
    def of(cls, loader: DataLoader[Any]) -> "Reader":
        """Uses the loader's sampler, so call it on a copy."""
        size = None if loader.batch_sampler is None else loader.batch_size or MOST
        reader = cls(loader.dataset, loader.collate_fn, loader.worker_init_fn, size)
        if not reader.is_stream:
            pulse("asking the sampler for keys")
            keys: Any = ([key] for key in loader.sampler) if size is None else loader.batch_sampler
            for batch in keys:
                reader.batches.append(list(batch)[:MOST])
                reader.singles += reader.batches[-1]
                if len(reader.singles) >= MOST or len(reader.batches) >= MOST:
                    break
            if reader.singles and reader.is_numbered:
                reader.singles = reader._spread()
        return reader

    @property
    def is_stream(self) -> bool:
        return isinstance(self.dataset, IterableDataset)

    @property
    def is_numbered(self) -> bool:
        """Whether every index below the dataset's length is a key."""
        return (
            not self.is_stream
            and hasattr(self.dataset, "__len__")
            and all(type(key) is int and key < len(self.dataset) for key in self.singles)
        )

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
        total, places = len(self.dataset), walk(self.places())
        joints = [
            end for p in places if isinstance(p.value, ConcatDataset) for end in p.value.cumulative_sizes
        ]
        scattered = (int(total * (k * 0.6180339887 % 1)) for k in range(4 * MOST))
        wanted = [0, total - 1, *(end for end in joints[: MOST // 2] if end < total), *scattered]
        return list(dict.fromkeys(wanted))[:MOST]

    def read(self, backwards: bool = False) -> Iterator[tuple[bool, Any]]:
        """One pass: samples on their own, then whole batches. The flag is true for a batch."""
        stream = self.stream() if self.is_stream else iter(())
        keys = self.singles[: self.count][:: -1 if backwards else 1]
        done, deadline = 0, time.monotonic() + _SECONDS
        for sample in stream if self.is_stream else map(self.sample, keys):
            yield False, sample
            done += 1
            slow = done >= _FEWEST and done % 2 == 0 and time.monotonic() > deadline
            if done >= (self.count or MOST) or (slow and not self.count):
                break
        self.count = left = self.count or done
        if self.is_stream:
            stream = self.stream()
        for keys in [[None] * (self.batch_size or 1)] if self.is_stream else self.batches:
            keys, left = keys[: max(left, 0)], left - len(keys)
            samples = list(itertools.islice(stream, len(keys))) if self.is_stream else self._many(keys)
            if not keys or (self.is_stream and not samples):
                return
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
