"""Starting a DataLoader worker that was given a wrapper in place of the user's dataset."""

from collections.abc import Callable
from typing import Any

from torch.utils.data import get_worker_info


def init_worker(dataset: Any, worker_init_fn: Callable[[int], None] | None, worker_id: int) -> None:
    """Make `get_worker_info().dataset` the user's dataset, and then run their `worker_init_fn`.

    Their code then finds what it would find in a worker of their own loader.
    """
    object.__setattr__(get_worker_info(), "dataset", dataset)  # WorkerInfo refuses ordinary assignment
    if worker_init_fn is not None:
        worker_init_fn(worker_id)
