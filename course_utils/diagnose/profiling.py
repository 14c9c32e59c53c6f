"""Measuring where the time of a training iteration goes."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from statistics import fmean
from time import perf_counter
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from .. import _checks
from ..batches import default_device, to_device
from ._timings import Profile
from ._twin import Proxy, twin

Seconds = dict[str, float]
_WARM_UP = 2


def profile(
    loader: Iterable[Any],
    step: Callable[[Any], Any] | None = None,
    transform: Callable[[Any], Any] | None = None,
    *,
    batches: int = 20,
    device: torch.device | str | None = None,
) -> Profile:
    """Run `step(transform(to_device(batch, device)))` over a loader, and time each stage.

    Print the result, or end a notebook cell with it. `device` is `default_device()` unless given. The
    times are means over about `batches` batches, after a warm-up. `step` really runs, so it really trains.

    Loading and collating are timed where they happen, in the workers. For an iterable that is not a plain
    DataLoader, they count as waiting.
    """
    if not isinstance(loader, Iterable) or isinstance(loader, torch.utils.data.Dataset):
        raise TypeError(f"loader must give batches, as a DataLoader does; got a {type(loader).__name__}.")
    place = default_device() if device is None else torch.device(device)
    stages = {
        "copying": lambda batch: to_device(batch, place),
        "augmenting": _checks.callable_or_none("transform", transform),
        "step": _checks.callable_or_none("step", step),
    }
    plain: Any = loader if type(loader).__iter__ is DataLoader.__iter__ else None
    workers = plain.num_workers if plain is not None else 0
    # Batches that the workers made during the warm-up would come with no wait. And they deliver in turns.
    warm_up = _WARM_UP + (workers * plain.prefetch_factor if workers else 0)
    count = _checks.integer("batches", batches)
    count += -count % max(workers, 1)

    rows = []
    with closing(_timed_batches(loader, plain is not None)) as stream:
        for batch, row in itertools.islice(stream, warm_up + count):
            for name, stage in stages.items():
                if stage is not None:
                    start = perf_counter()
                    batch = stage(batch)
                    if place.type != "cpu":
                        torch.accelerator.synchronize(place)
                    row[name] = perf_counter() - start
            if not workers:
                row["waiting"] = max(0, row["waiting"] - row.get("loading", 0) - row.get("collating", 0))
            rows.append(row)
    if len(rows) < warm_up + count:
        raise ValueError(
            f"The loader ran dry after {len(rows)} batches, and the profile needs {warm_up + count}, "
            f"{warm_up} of them to warm up. Check that it is not empty and can start a new epoch."
        )
    return Profile(
        milliseconds={name: 1000 * fmean(row[name] for row in rows[warm_up:]) for name in rows[0]},
        first_batch=1000 * rows[0]["waiting"],
        batches=count,
        workers=workers,
        device=place,
    )


def _timed_batches(loader: Any, plain: bool) -> Any:
    """Batches with their times, epoch after epoch. The start of an epoch counts as waiting."""
    if plain:
        proxy = (_TimedStream if isinstance(loader.dataset, IterableDataset) else _TimedRows)(loader.dataset)
        loader = twin(loader, proxy, collate_fn=_TimedCollate(loader.collate_fn, proxy))
    found, start = True, perf_counter()
    while found:
        found = False
        for item in loader:
            batch, row = item if plain else (item, {})
            yield batch, {**row, "waiting": perf_counter() - start}
            found, start = True, perf_counter()


class _Timed(Proxy):
    seconds = 0.0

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
