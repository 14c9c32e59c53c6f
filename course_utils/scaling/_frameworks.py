"""What a batch sampler must know of torch.distributed, Lightning and Accelerate. It imports neither."""

import os
import sys
from collections.abc import Iterator
from typing import Any

import torch.distributed as dist


class WithEpoch:
    """Gives any sampler an `epoch`, since frameworks announce it by `batch_sampler.sampler.set_epoch`."""

    def __init__(self, inner: Any) -> None:
        self.inner, self.epoch = inner, 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch
        if hasattr(self.inner, "set_epoch"):
            self.inner.set_epoch(epoch)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.inner)

    def __len__(self) -> int:
        return len(self.inner)

    def __getattr__(self, name: str) -> Any:
        # An empty `generator` is hidden, or Accelerate would put an unseeded one there.
        value = None if name.startswith("__") else getattr(vars(self).get("inner"), name, None)
        if value is None:
            raise AttributeError(name)
        return value


def with_epoch(sampler: Any) -> Any:
    if isinstance(sampler, WithEpoch):  # taken from another batch sampler, whose epochs are its own
        return WithEpoch(sampler.inner)
    knows = hasattr(sampler, "set_epoch") and isinstance(getattr(sampler, "epoch", None), int)
    return sampler if knows else WithEpoch(sampler)


def processes() -> int:
    """How many processes this job has, even before they have met."""
    if dist.is_available() and dist.is_initialized():
        return dist.get_world_size()
    return int(os.environ.get("WORLD_SIZE", 1))


def tell_lightning(sampler: Any, **arguments: Any) -> None:
    """Complete Lightning's record of the arguments, from which it builds a sampler for each rank.

    It records them only for classes that exist when its dataloader hook starts. This package's load on
    first use, which may be inside the hook, and then it sees just those that reach BatchSampler.
    """
    saved = vars(sampler)
    if "__pl_saved_kwargs" in saved and "scale_range" not in (
        *saved["__pl_saved_arg_names"],
        *saved["__pl_saved_kwargs"],
    ):
        saved["__pl_saved_kwargs"].update(arguments)


def refuse_second_sharding(sampler: Any) -> None:
    """Call it straight from `__iter__`."""
    caller = sys._getframe(2).f_locals.get("self")
    dealt = type(caller).__name__ == "BatchSamplerShard" and getattr(caller, "num_processes", 1) > 1
    if dealt and getattr(sampler, "num_replicas", 1) > 1:
        raise ValueError(
            "Accelerate shards the batches itself, so with a DistributedSampler inside most of the data "
            "would be left out. Use RandomSampler(dataset), or do not prepare this loader."
        )
