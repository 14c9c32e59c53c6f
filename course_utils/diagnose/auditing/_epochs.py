"""Running a loader's sampler, for as many epochs as it takes to see what it leaves out."""

__calls_user_code__ = True

import itertools
from collections.abc import Iterator, Sized
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch.utils.data import DataLoader

from .._clock import own_seconds
from .._isolation.sandbox import report_activity
from ._leaves import as_index

_MAX_KEYS = 200_000  # of one epoch
_MAX_EPOCHS = 300
_MAX_SECONDS = 1.0
_KEPT_EPOCHS = 3
_OFTEN = 12  # once every index that comes at all has come in so many epochs, no rarer one is expected


@dataclass
class Epoch:
    """The keys of one epoch, or of its beginning."""

    batches: list[list[Any]]
    ended: bool
    promised: int | None
    """What `len(loader)` said before the epoch."""
    indices: np.ndarray | None
    """The indices in order. It is None if the keys are of another kind."""

    @property
    def keys(self) -> list[Any]:
        return list(itertools.chain.from_iterable(self.batches))


@dataclass
class Epochs:
    """What the sampler gave. For a stream it stays empty."""

    first: list[Epoch] = field(default_factory=list)
    count: int = 0
    seconds: float = 0
    seen: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    """For each index of the dataset, the number of epochs in which it came."""

    @property
    def is_settled(self) -> bool:
        """Whether more epochs would bring no new index."""
        size = len(self.seen)
        came = self.seen[self.seen > 0]
        if len(came) in (0, size):
            return True
        # If a thousand indices come in every epoch and no others do, a few epochs are proof enough.
        is_constant = came.min() == self.count and len(came) * (size - len(came)) >= 1000 * size
        return bool(is_constant or came.min() >= _OFTEN)

    @property
    def is_done(self) -> bool:
        is_over = self.count >= _MAX_EPOCHS or self.seconds > _MAX_SECONDS or not self.first[-1].ended
        return len(self.first) == _KEPT_EPOCHS and (is_over or self.is_settled)

    def add(self, loader: DataLoader[Any]) -> None:
        """Run the sampler for one more epoch."""
        report_activity("asking the sampler for keys")
        start = own_seconds()
        size = len(loader.dataset) if isinstance(loader.dataset, Sized) else 0
        if size != len(self.seen):  # between_epochs may change it
            self.seen = np.zeros(size, int)
            self.count = 0
        epoch = _one_epoch(loader, limit=min(_MAX_KEYS, 50 * size + 1000))
        self.count += 1
        if len(self.first) < _KEPT_EPOCHS:
            self.first.append(epoch)
        if epoch.indices is not None:
            self.seen[epoch.indices[(epoch.indices >= 0) & (epoch.indices < size)]] += 1
        self.seconds += own_seconds() - start


def samplers(loader: DataLoader[Any]) -> Iterator[Any]:
    """Yield the loader's outermost sampler, and then each that is wrapped in the one before."""
    sampler: Any = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    for _ in range(8):
        yield sampler
        held = getattr(sampler, "__dict__", {})
        names = ("batch_sampler", "sampler", "inner", "base_sampler")
        sampler = next((held[name] for name in names if held.get(name) is not None), None)
        if sampler is None:
            return


def rank_count(loader: DataLoader[Any]) -> int:
    """Return the number of processes among which the sampler shares out the data."""
    names = ("num_replicas", "world_size", "num_processes", "num_shards", "_world_size")
    counts = (getattr(one, name, None) for one in samplers(loader) for name in names)
    return max((count for count in counts if isinstance(count, int)), default=1)


def _one_epoch(loader: DataLoader[Any], limit: int) -> Epoch:
    source = next(samplers(loader))
    try:
        promised = len(source)
    except (TypeError, NotImplementedError):
        promised = None
    batches = []
    keys: list[Any] = []
    for item in itertools.islice(source, limit + 1):
        batches.append([item] if loader.batch_sampler is None else list(item))
        keys += item if isinstance(item, list) else batches[-1]  # a dataset may take a whole list as its key
        if len(keys) > limit:
            break
    if not set(map(type, keys)) <= {int}:
        keys = list(map(as_index, keys))
    ended = max(len(keys), len(batches)) <= limit
    return Epoch(batches, ended, promised, None if None in keys else np.array(keys, int))
