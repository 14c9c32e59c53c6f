"""A stand-in for the user's dataset, through which the audit and the profiler see a DataLoader's reads."""

__calls_user_code__ = True

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from torch.utils.data import IterableDataset, Subset, get_worker_info

# It is given a key and the function that reads it, and returns what that gives. A stream's keys count up.
Observer = Callable[[Any, Callable[[], Any]], Any]


class Keys(list[Any]):
    """The keys of a whole batch, for a dataset that reads them in one call."""


def observed(dataset: Any, observer: Observer) -> Any:
    """Return a dataset that a DataLoader reads in the same way as `dataset`."""
    if isinstance(dataset, IterableDataset):
        return _Stream(dataset, observer)
    return (_Batches if reads_whole_batches(dataset) else _Samples)(dataset, observer)


def reads_whole_batches(dataset: Any) -> bool:
    """Tell whether the dataset has `__getitems__`. A Subset always has, but only passes the call on."""
    while type(dataset) is Subset:
        dataset = dataset.dataset
    return bool(getattr(dataset, "__getitems__", None))


def init_worker(dataset: Any, worker_init_fn: Callable[[int], None] | None, worker_id: int) -> None:
    """Make `get_worker_info().dataset` the user's own dataset, and then run their `worker_init_fn`."""
    object.__setattr__(get_worker_info(), "dataset", dataset)  # WorkerInfo refuses ordinary assignment
    if worker_init_fn is not None:
        worker_init_fn(worker_id)


class _Samples:
    def __init__(self, dataset: Any, observer: Observer) -> None:
        self.dataset = dataset
        self.observer = observer

    def __getitem__(self, key: Any) -> Any:
        return self.observer(key, lambda: self.dataset[key])


class _Batches(_Samples):
    def __getitems__(self, keys: list[Any]) -> Any:
        return self.observer(Keys(keys), partial(self.dataset.__getitems__, keys))


class _Stream(_Samples, IterableDataset[Any]):
    def __iter__(self) -> Iterator[Any]:
        samples = itertools.chain.from_iterable([self.dataset])  # the first read then includes `__iter__`
        return map(self.observer, itertools.count(), itertools.repeat(samples.__next__))
