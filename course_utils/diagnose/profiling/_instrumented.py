"""A copy of the user's loader that times its own reads. The original is left as it was."""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from time import perf_counter
from typing import Any

from torch.utils.data import DataLoader, Dataset, IterableDataset

from ..._core.state import roots, walk
from .._isolation.errors import describe
from .._isolation.worker_init import init_worker

Seconds = dict[str, float]
_COPIED_SETTINGS = (
    "num_workers",
    "pin_memory",
    "timeout",
    "multiprocessing_context",
    "prefetch_factor",
    "persistent_workers",
    "in_order",
)


def instrumented_loader(loader: DataLoader[Any]) -> DataLoader[Any]:
    """Return a loader that yields each batch together with the `Seconds` spent loading and collating it."""
    wrapper = _TimedStream if isinstance(loader.dataset, IterableDataset) else _TimedRows
    dataset: Any = wrapper(loader.dataset)
    return DataLoader(
        dataset,
        collate_fn=_TimedCollate(loader.collate_fn, dataset),
        worker_init_fn=partial(init_worker, loader.dataset, loader.worker_init_fn),
        **{name: getattr(loader, name) for name in _COPIED_SETTINGS},
        **_sampling_arguments(loader),
    )


def _sampling_arguments(loader: DataLoader[Any]) -> dict[str, Any]:
    """Return the arguments that decide the batches. The sampler is copied, but the datasets are not."""
    arguments: dict[str, Any] = {"generator": loader.generator}
    if isinstance(loader.dataset, IterableDataset):
        arguments |= {"batch_size": loader.batch_size, "drop_last": loader.drop_last}
    elif loader.batch_sampler is None:
        arguments |= {"batch_size": None, "sampler": loader.sampler}
    else:
        arguments |= {"batch_sampler": loader.batch_sampler}
    datasets = [
        node.value
        for node in walk(roots(**arguments))
        if isinstance(node.value, Dataset) or node.name in ("dataset", "data_source")
    ]
    not_copied = {id(dataset): dataset for dataset in (loader.dataset, *datasets)}
    try:
        return copy.deepcopy(arguments, memo=not_copied)
    except Exception as error:
        raise TypeError(
            f"The loader's sampler cannot be copied ({describe(error)}). Pass iter(loader) to use it up."
        ) from error


class _TimedDataset:
    """Wraps the user's dataset, and adds the time of every read to `seconds`."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset
        self.seconds = 0.0

    def __len__(self) -> int:
        return len(self.dataset)

    def timed(self, function: Callable[..., Any], *arguments: Any) -> Any:
        start = perf_counter()
        result = function(*arguments)
        self.seconds += perf_counter() - start
        return result


class _TimedRows(_TimedDataset):
    def __getitem__(self, key: Any) -> Any:
        return self.timed(self.dataset.__getitem__, key)

    def __getitems__(self, keys: list[Any]) -> Any:
        read_many = getattr(self.dataset, "__getitems__", None)
        return self.timed(read_many, keys) if read_many else [self[key] for key in keys]


class _TimedStream(_TimedDataset, IterableDataset[Any]):
    def __iter__(self) -> Iterator[Any]:
        samples = iter(self.dataset)
        end = object()
        while (sample := self.timed(next, samples, end)) is not end:
            yield sample


class _TimedCollate:
    """Returns the times together with the batch, which is how they get from a worker to the main process."""

    def __init__(self, collate: Callable[[Any], Any], dataset: _TimedDataset) -> None:
        self.collate = collate
        self.dataset = dataset

    def __call__(self, samples: Any) -> tuple[Any, Seconds]:
        loading = self.dataset.seconds
        self.dataset.seconds = 0.0
        start = perf_counter()
        batch = self.collate(samples)
        return batch, {"loading": loading, "collating": perf_counter() - start}
