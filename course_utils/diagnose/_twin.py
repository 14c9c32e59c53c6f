"""A second loader with the settings of the user's, so that examining it leaves theirs as it was."""

import copy
from collections.abc import Callable
from typing import Any

from torch.utils.data import DataLoader, IterableDataset, get_worker_info

_SETTINGS = (
    *("num_workers", "collate_fn", "pin_memory", "timeout", "worker_init_fn", "multiprocessing_context"),
    *("prefetch_factor", "persistent_workers", "in_order"),
)


class Proxy:
    """The base of a stand-in for a dataset. The dataset's own code still finds it in `get_worker_info`."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def __len__(self) -> int:
        return len(self.dataset)


def twin(loader: DataLoader[Any], proxy: Proxy, **changes: Any) -> DataLoader[Any]:
    """A plain DataLoader that reads through `proxy`, with its own copy of the sampler."""
    settings = {name: getattr(loader, name) for name in _SETTINGS} | _order(loader) | changes
    settings["worker_init_fn"] = _Start(settings["worker_init_fn"])
    return DataLoader(proxy, **settings)  # type: ignore[arg-type]


def _order(loader: DataLoader[Any]) -> dict[str, Any]:
    order: dict[str, Any] = {"generator": loader.generator}
    if isinstance(loader.dataset, IterableDataset):
        order |= {"batch_size": loader.batch_size, "drop_last": loader.drop_last}
    elif loader.batch_sampler is None:
        order |= {"batch_size": None, "sampler": loader.sampler}
    else:
        order |= {"batch_sampler": loader.batch_sampler}
    return copy.deepcopy(order, {id(loader.dataset): loader.dataset})  # samplers refer to the dataset


class _Start:
    def __init__(self, worker_init_fn: Callable[[int], None] | None) -> None:
        self.worker_init_fn = worker_init_fn

    def __call__(self, worker_id: int) -> None:
        info: Any = get_worker_info()
        object.__setattr__(info, "dataset", info.dataset.dataset)  # the record is frozen
        if self.worker_init_fn is not None:
            self.worker_init_fn(worker_id)
