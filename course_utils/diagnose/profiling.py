"""Measuring where the time of a training iteration goes."""

import itertools
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from statistics import fmean
from time import perf_counter
from typing import Any

import torch
from torch.utils.data import DataLoader

from .. import _checks
from ..batches import default_device, to_device
from ._timings import Profile
from ._twin import Seconds, timed_twin

__all__ = ["profile"]

_WARM_UP = 2


def profile(
    loader: Iterable[Any],
    step: Callable[[Any], Any] | None = None,
    transform: Callable[[Any], Any] | None = None,
    *,
    batches: int = 20,
    device: torch.device | str | None = None,
) -> Profile:
    """Time each stage of a training loop, and return a `Profile` that names the bottleneck.

    For each batch of `loader` it runs `step(transform(to_device(batch, device)))`, leaving out whichever
    function is None, and waits for the device after each stage. `step` really runs, so it really trains.
    `device` is `default_device()` unless given.

    The times are means over `batches` batches, rounded up to a multiple of the number of workers. Before
    them comes a warm-up of two batches and all that the workers prefetch. A short loader is read for
    several epochs, and the start of each later one counts as waiting.

    A plain DataLoader is read through a copy with the same dataset, so its sampler stays where it was.
    Loading and collating are then timed where they happen, in the workers if there are any. Any other
    iterable of batches is read as it is, and all its time counts as waiting.

    Print the result, or end a notebook cell with it.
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


def _timed_batches(loader: Any, plain: bool) -> Generator[tuple[Any, Seconds], None, None]:
    """Batches with their times, epoch after epoch. The start of an epoch counts as waiting."""
    if plain:
        loader = timed_twin(loader)
    found, start = True, perf_counter()
    while found:
        found = False
        for item in loader:
            batch, row = item if plain else (item, {})
            yield batch, {**row, "waiting": perf_counter() - start}
            found, start = True, perf_counter()
