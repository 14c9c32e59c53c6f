"""Measuring where the time of a training iteration goes."""

import itertools
import math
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
from ..._core.generators import preserve_all_rng
from ...augment import Transform
from ...augment._transforms.base import BaseTransform
from ...batches import default_device, to_device
from .._images import images_path, transform_images
from ._instrumented import Seconds, instrumented_loader
from ._profile import Profile

_WARM_UP_BATCHES = 2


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
    function is None, and waits for the device after each stage. A function that requires several arguments
    is given the items of the batch. Print the result, or end a notebook cell with it.

    The measurement starts after a warm-up of two batches and all that the workers prefetch. A short loader
    is read for several epochs, and the start of each later one counts as waiting.

    Args:
        loader: A DataLoader or any other iterable of batches. A plain DataLoader is read through a copy with
            the same dataset, so its sampler stays where it was. Loading and collating are then timed where
            they happen, in the workers if there are any. Any other iterable is read as it is, and all its
            time counts as waiting.
        step: Your training step. It really runs, so it really trains.
        transform: What your loop applies to each batch. If it refuses the batch, it is given just the image.
        batches: How many batches to average over. It is rounded up to a multiple of the number of workers.
        device: Where to copy the batches. It is `default_device()` unless given.

    Example:
        >>> import torch
        >>> from torch.utils.data import DataLoader
        >>> import course_utils as cu
        >>> loader = DataLoader(torch.rand(32, 3, 8, 8), batch_size=4)
        >>> result = cu.profile(loader, step=lambda images: images.sum(), device="cpu")
        >>> list(result.milliseconds)
        ['loading', 'collating', 'waiting', 'copying', 'step']
    """
    if not isinstance(loader, Iterable):
        raise TypeError(f"loader must give batches, as a DataLoader does; got a {type(loader).__name__}.")
    device = default_device() if device is None else torch.device(device)
    stages: dict[str, Callable[[Any], Any]] = {"copying": partial(to_device, device=device)}
    if validation.callable_or_none("transform", transform) is not None:
        stages["augmenting"] = _Augment(transform)
    if validation.callable_or_none("step", step) is not None:
        stages["step"] = partial(_call_on_batch, "step", step)
    plain_loader: Any = loader if type(loader).__iter__ is DataLoader.__iter__ else None
    workers = plain_loader.num_workers if plain_loader is not None else 0
    warm_up = _WARM_UP_BATCHES
    count = validation.integer("batches", batches)
    if workers:
        # Batches that the workers prefetched would arrive with no wait, so they are not measured.
        warm_up += workers * plain_loader.prefetch_factor
        # Workers deliver in turns, so only whole rounds give a fair mean.
        count = math.ceil(count / workers) * workers

    timings = []
    # The generators that reading draws from are restored, so that profiling changes no later batch.
    parts = getattr(loader, "__dict__", {}) | {"_iterator": None}
    stream = _timed_batches(loader, plain_loader is not None)
    with preserve_all_rng(parts, transform), closing(stream):
        for batch, seconds in itertools.islice(stream, warm_up + count):
            for name, stage in stages.items():
                start = perf_counter()
                batch = stage(batch)
                if device.type != "cpu":
                    torch.accelerator.synchronize(device)
                seconds[name] = perf_counter() - start
            if not workers:  # loading and collating happened during the wait, and must not count twice
                rest = seconds["waiting"] - seconds.get("loading", 0) - seconds.get("collating", 0)
                seconds["waiting"] = max(0, rest)
            timings.append(seconds)
    if len(timings) < warm_up + count:
        raise ValueError(
            f"The loader ran dry after {len(timings)} batches, and the profile needs {warm_up + count}, "
            f"{warm_up} of them to warm up. Check that it is not empty and can start a new epoch."
        )
    measured = timings[warm_up:]
    settings = {"persistent_workers": plain_loader, "pin_memory": plain_loader, "merge_warps": transform}
    in_use = {name for name, owner in settings.items() if getattr(owner, name, False)}
    if plain_loader is not None and isinstance(getattr(plain_loader.collate_fn, "__self__", None), Transform):
        in_use.add("pipeline.collate")
    return Profile(
        milliseconds={name: 1000 * fmean(seconds[name] for seconds in measured) for name in timings[0]},
        first_batch=1000 * timings[0]["waiting"],
        batches=count,
        workers=workers,
        device=device,
        _in_use=frozenset(in_use),
    )


def _call_on_batch(name: str, function: Any, batch: Any) -> Any:
    """Call the user's function. If it seems to have expected something else, say what it was given."""
    try:
        return call(function, batch)
    except (TypeError, AttributeError) as error:
        if isinstance(batch, tuple | list | dict):
            error.add_note(
                f"profile gave {name} a batch that is a {type(batch).__name__} of {len(batch)} items."
            )
        raise


class _Augment:
    """Calls the transform on the batch or its items. Once it has refused those, it gets just the image."""

    def __init__(self, transform: Any) -> None:
        self.transform = transform
        self.takes_image = False

    def __call__(self, batch: Any) -> Any:
        if self.takes_image:
            return transform_images(self.transform, batch)
        try:
            return _call_on_batch("transform", self.transform, batch)
        except Exception:
            # This package's transforms take any valid batch, so their errors are real and are passed on.
            is_ours = getattr(type(self.transform), "forward", None) is BaseTransform.forward
            if not is_ours and not torch.is_tensor(batch) and images_path(batch) is not None:
                with suppress(Exception):
                    result = transform_images(self.transform, batch)
                    self.takes_image = True
                    return result
            raise


def _timed_batches(loader: Any, is_plain: bool) -> Generator[tuple[Any, Seconds], None, None]:
    """Yield batches with their times until an epoch is empty. The start of an epoch counts as waiting."""
    if is_plain:
        loader = instrumented_loader(loader)
    start = perf_counter()
    while True:
        is_empty = True
        for item in loader:
            batch, seconds = item if is_plain else (item, Seconds())
            yield batch, {**seconds, "waiting": perf_counter() - start}
            is_empty = False
            start = perf_counter()
        if is_empty:
            return
