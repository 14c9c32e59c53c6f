"""Making the batch sampler work with torch.distributed, Lightning and Accelerate.

Neither Lightning nor Accelerate is imported here.
"""

import os
import sys
from collections.abc import Iterator
from typing import Any

import torch.distributed as dist
from torch.utils.data import DistributedSampler, RandomSampler, SequentialSampler


class WithEpoch:
    """A wrapper that gives any sampler an `epoch`. Frameworks call `batch_sampler.sampler.set_epoch`."""

    def __init__(self, inner: Any) -> None:
        self.inner = inner
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch
        if hasattr(self.inner, "set_epoch"):
            self.inner.set_epoch(epoch)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.inner)

    def __len__(self) -> int:
        return len(self.inner)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        inner = vars(self).get("inner")  # it is missing while the object is being unpickled
        value = getattr(inner, name, None)
        # An attribute that is None is hidden. Accelerate would replace such a `generator` by an unseeded one.
        if value is None:
            raise AttributeError(name)
        return value


def with_epoch(sampler: Any) -> Any:
    """Return a sampler that has `set_epoch` and `epoch`, wrapping the given one if it lacks them."""
    if isinstance(sampler, WithEpoch):  # taken from another batch sampler, whose epochs are its own
        return WithEpoch(sampler.inner)
    has_epoch = hasattr(sampler, "set_epoch") and isinstance(getattr(sampler, "epoch", None), int)
    return sampler if has_epoch else WithEpoch(sampler)


def world_size() -> int:
    """Return the number of processes in this job, even before the process group is initialised."""
    return dist.get_world_size() if _has_process_group() else int(os.environ.get("WORLD_SIZE", 1))


def process_rank() -> int:
    """Return the number of this process in its job, even before the process group is initialised."""
    return dist.get_rank() if _has_process_group() else int(os.environ.get("RANK", 0))


def _has_process_group() -> bool:
    return dist.is_available() and dist.is_initialized()


def record_arguments_for_lightning(sampler: Any, **arguments: Any) -> None:
    """Complete Lightning's record of the sampler's arguments, from which it builds a sampler for each rank.

    Lightning records the arguments only of classes that exist when its dataloader hook starts. Ours are
    imported on first use, which may be inside the hook. It then sees only the arguments of `BatchSampler`.

    It drops the inner sampler for one of its own. Where that would change which samples are seen, the record
    gets an error in place of the seed, which the new sampler raises.
    """
    saved = vars(sampler)
    if "__pl_saved_kwargs" not in saved:
        return
    recorded = [*saved["__pl_saved_arg_names"], *saved["__pl_saved_kwargs"]]
    if "scale_range" not in recorded:
        saved["__pl_saved_kwargs"].update(arguments)
    inner = getattr(sampler.sampler, "inner", sampler.sampler)
    if not _reads_each_sample_once(inner):
        saved["__pl_saved_kwargs"]["seed"] = ValueError(
            f"Lightning would drop the {type(inner).__name__} inside ScaledBatchSampler, and read every "
            "sample once instead. Pass use_distributed_sampler=False, and each rank draws its own samples."
        )


def _reads_each_sample_once(sampler: Any) -> bool:
    if type(sampler) is RandomSampler:
        return not sampler.replacement and len(sampler) == len(sampler.data_source)
    if isinstance(sampler, range):
        return sampler == range(len(sampler))
    return type(sampler) in (SequentialSampler, DistributedSampler)


def is_sharded(sampler: Any) -> bool:
    """Tell whether the sampler or Accelerate shares one order out among the ranks. It is an error if both do.

    Call it directly from the batch sampler's `__iter__`, because it looks at who called that method.
    """
    caller = sys._getframe(2).f_locals.get("self")
    accelerate_shards = (
        type(caller).__name__ == "BatchSamplerShard" and getattr(caller, "num_processes", 1) > 1
    )
    if accelerate_shards and getattr(sampler, "num_replicas", 1) > 1:
        raise ValueError(
            "Accelerate shards the batches itself, so with a DistributedSampler inside most of the data "
            "would be left out. Use RandomSampler(dataset), or do not prepare this loader."
        )
    return accelerate_shards or hasattr(sampler, "rank") or hasattr(sampler, "num_replicas")
