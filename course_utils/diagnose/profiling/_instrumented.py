"""A copy of the user's loader that times its own reads. The original is left as it was."""

import copy
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

from torch.utils.data import DataLoader, Dataset

from ..._core.state import roots, walk
from .._isolation.errors import describe
from .._observed import init_worker, observed

Seconds = dict[str, float]


def instrumented_loader(loader: DataLoader[Any]) -> DataLoader[Any]:
    """Return a loader that yields each batch together with the `Seconds` spent loading and collating it."""
    timer = _Timer(loader.collate_fn)
    result = copy.copy(loader)
    vars(result).update(  # a DataLoader refuses ordinary assignment
        _copied_samplers(loader),
        dataset=observed(loader.dataset, timer.read),
        collate_fn=timer.collate,
        worker_init_fn=partial(init_worker, loader.dataset, loader.worker_init_fn),
        _iterator=None,  # the running workers are the original's
    )
    return result


def _copied_samplers(loader: DataLoader[Any]) -> dict[str, Any]:
    """Return copies of the attributes that decide the batches. The datasets in them are not copied."""
    arguments = {name: getattr(loader, name) for name in ("sampler", "batch_sampler", "generator")}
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


class _Timer:
    """Adds up the time of the reads, and returns it with the batch, which is how it leaves a worker."""

    def __init__(self, collate_fn: Callable[[Any], Any]) -> None:
        self.collate_fn = collate_fn
        self.seconds = 0.0

    def read(self, key: Any, read: Callable[[], Any]) -> Any:
        start = perf_counter()
        sample = read()
        self.seconds += perf_counter() - start
        return sample

    def collate(self, samples: Any) -> tuple[Any, Seconds]:
        loading = self.seconds
        self.seconds = 0.0
        start = perf_counter()
        batch = self.collate_fn(samples)
        return batch, {"loading": loading, "collating": perf_counter() - start}
