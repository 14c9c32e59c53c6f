"""A second loader with the settings of the user's, which times its own reads and leaves theirs as it was."""

import copy
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any

from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info

from .._isolation.errors import describe
from .._state.nodes import roots, walk

Seconds = dict[str, float]
_SETTINGS = (
    *("num_workers", "pin_memory", "timeout", "multiprocessing_context"),
    *("prefetch_factor", "persistent_workers", "in_order"),
)


def timed_twin(loader: DataLoader[Any]) -> DataLoader[Any]:
    """It gives each batch together with the `Seconds` of loading and collating it."""
    dataset: Any = (_TimedStream if isinstance(loader.dataset, IterableDataset) else _TimedRows)(
        loader.dataset
    )
    return DataLoader(
        dataset,
        collate_fn=_TimedCollate(loader.collate_fn, dataset),
        worker_init_fn=_Start(loader.worker_init_fn),
        **{name: getattr(loader, name) for name in _SETTINGS},
        **_order(loader),
    )


def _order(loader: DataLoader[Any]) -> dict[str, Any]:
    """Copies of the sampler and the generator, which still refer to the same data."""
    order: dict[str, Any] = {"generator": loader.generator}
    if isinstance(loader.dataset, IterableDataset):
        order |= {"batch_size": loader.batch_size, "drop_last": loader.drop_last}
    elif loader.batch_sampler is None:
        order |= {"batch_size": None, "sampler": loader.sampler}
    else:
        order |= {"batch_sampler": loader.batch_sampler}
    data = [
        place.value
        for place in walk(roots(**order))
        if isinstance(place.value, Dataset) or place.name in ("dataset", "data_source")
    ]
    try:
        return copy.deepcopy(order, {id(one): one for one in (loader.dataset, *data)})
    except Exception as error:
        raise TypeError(
            f"The loader's sampler cannot be copied ({describe(error)}). Pass iter(loader) to use it up."
        ) from error


class _Start:
    """Lets the user's code find its own dataset in `get_worker_info`."""

    def __init__(self, worker_init_fn: Callable[[int], None] | None) -> None:
        self.worker_init_fn = worker_init_fn

    def __call__(self, worker_id: int) -> None:
        info: Any = get_worker_info()
        object.__setattr__(info, "dataset", info.dataset.dataset)  # the record is frozen
        if self.worker_init_fn is not None:
            self.worker_init_fn(worker_id)


class _Timed:
    def __init__(self, dataset: Any) -> None:
        self.dataset, self.seconds = dataset, 0.0

    def __len__(self) -> int:
        return len(self.dataset)

    def timed(self, function: Callable[..., Any], *arguments: Any) -> Any:
        start = perf_counter()
        result = function(*arguments)
        self.seconds += perf_counter() - start
        return result


class _TimedRows(_Timed):
    def __getitem__(self, key: Any) -> Any:
        return self.timed(self.dataset.__getitem__, key)

    def __getitems__(self, keys: list[Any]) -> Any:
        many = getattr(self.dataset, "__getitems__", None)
        return self.timed(many, keys) if many else [self[key] for key in keys]


class _TimedStream(_Timed, IterableDataset[Any]):
    def __iter__(self) -> Iterator[Any]:
        samples, end = iter(self.dataset), object()
        while (sample := self.timed(next, samples, end)) is not end:
            yield sample


class _TimedCollate:
    """Sends the times of a worker back with its batch."""

    def __init__(self, collate: Callable[[Any], Any], dataset: _Timed) -> None:
        self.collate, self.dataset = collate, dataset

    def __call__(self, samples: Any) -> tuple[Any, Seconds]:
        loading, self.dataset.seconds, start = self.dataset.seconds, 0.0, perf_counter()
        batch = self.collate(samples)
        return batch, {"loading": loading, "collating": perf_counter() - start}
