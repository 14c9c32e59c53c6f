"""Measuring where the time of a training iteration goes."""

import itertools
from collections.abc import Callable, Generator, Iterable
from contextlib import closing, suppress
from functools import partial
from statistics import fmean
from time import perf_counter
from typing import Any

import torch
from torch.utils.data import DataLoader

from ..._core import validation
from ..._core.calling import call
from ...batches import default_device, to_device
from .._trials import on_image, pictures
from ._instrumented import Seconds, timed_twin
from ._profile import Profile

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
    `device` is `default_device()` unless given. A function that requires several arguments is given the items
    of the batch, and a `transform` that refuses the batch is given just its image.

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
    stages: dict[str, Callable[[Any], Any]] = {"copying": partial(to_device, device=place)}
    if validation.callable_or_none("transform", transform) is not None:
        stages["augmenting"] = _Augment(transform)
    if validation.callable_or_none("step", step) is not None:
        stages["step"] = partial(_on_batch, "step", step)
    plain: Any = loader if type(loader).__iter__ is DataLoader.__iter__ else None
    workers = plain.num_workers if plain is not None else 0
    # Batches that the workers made during the warm-up would come with no wait. And they deliver in turns.
    warm_up = _WARM_UP + (workers * plain.prefetch_factor if workers else 0)
    count = validation.integer("batches", batches)
    count += -count % max(workers, 1)

    rows = []
    with closing(_timed_batches(loader, plain is not None)) as stream:
        for batch, row in itertools.islice(stream, warm_up + count):
            for name, stage in stages.items():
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
    settings = {"persistent_workers": plain, "pin_memory": plain, "merge_warps": transform}
    return Profile(
        milliseconds={name: 1000 * fmean(row[name] for row in rows[warm_up:]) for name in rows[0]},
        first_batch=1000 * rows[0]["waiting"],
        batches=count,
        workers=workers,
        device=place,
        _in_use=frozenset(name for name, owner in settings.items() if getattr(owner, name, False)),
    )


def _on_batch(name: str, function: Any, batch: Any) -> Any:
    try:
        return call(function, batch)
    except (TypeError, AttributeError) as error:
        if isinstance(batch, tuple | list | dict):
            error.add_note(
                f"profile gave {name} a batch that is a {type(batch).__name__} of {len(batch)} items."
            )
        raise


class _Augment:
    """The transform on the batch or its items, and once it has refused those, on the image alone."""

    def __init__(self, transform: Any) -> None:
        self.transform, self.takes_image = transform, False

    def __call__(self, batch: Any) -> Any:
        if self.takes_image:
            return on_image(self.transform, batch)
        try:
            return _on_batch("transform", self.transform, batch)
        except Exception:
            # Our own transforms take any batch, so what they refuse is a mistake.
            ours = type(self.transform).__module__.startswith("course_utils.")
            if not ours and not torch.is_tensor(batch) and pictures(batch):
                with suppress(Exception):
                    result, self.takes_image = on_image(self.transform, batch), True
                    return result
            raise


def _timed_batches(loader: Any, plain: bool) -> Generator[tuple[Any, Seconds], None, None]:
    """Batches with their times, epoch after epoch. The start of an epoch counts as waiting."""
    if plain:
        loader = timed_twin(loader)
    found, start = True, perf_counter()
    while found:
        found = False
        for item in loader:
            batch, row = item if plain else (item, Seconds())
            yield batch, {**row, "waiting": perf_counter() - start}
            found, start = True, perf_counter()
