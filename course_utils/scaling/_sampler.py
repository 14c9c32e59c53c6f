"""The batch sampler that draws one scale for each batch."""

import itertools
import zlib
from collections.abc import Iterable, Iterator, Sequence, Sized
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch.utils.data import BatchSampler, Dataset, DistributedSampler

from .._core import validation
from .._core.rng import seeded
from . import _frameworks, _state
from ._keys import ScaledKey
from ._schedule import Schedule
from ._state import Progress


class ScaledBatchSampler(BatchSampler):
    """A batch sampler for multi-scale training: it yields `(index, scale)` keys, with one scale a batch.

    Pass it to a DataLoader as `batch_sampler`, with a `ScaledDataset`.

    The scales, and whatever `sampler` draws from the global generators, depend on `seed` and the epoch. Those
    draws depend on the rank too, unless the sampler or Accelerate shares the samples out among the ranks.
    Each pass is a new epoch, so calling `set_epoch` is optional.

    Args:
        sampler: The source of single indices, as in torch's `BatchSampler`.
        batch_size: The number of samples in a batch.
        drop_last: Whether to leave out the last batch if it is not full.
        scale_range: The (low, high) between which scales are drawn uniformly.
        seed: The seed of the whole run. By default one is drawn from torch's global generator. Among several
            processes the default is the `DistributedSampler`'s seed, or 0, so that all ranks agree.
        constant_pixels: Whether a batch holds `batch_size / scale²` samples, rounded down but at least one.
            Every epoch still has the same number of batches.

    Example:
        >>> import torch
        >>> from torch.utils.data import DataLoader
        >>> import course_utils as cu
        >>> dataset = cu.ScaledDataset(torch.rand(6, 3, 40, 40), base_size=64, multiple_of=8)
        >>> sampler = cu.ScaledBatchSampler(range(6), 2, drop_last=False, scale_range=(0.5, 1.5), seed=0)
        >>> for images in DataLoader(dataset, batch_sampler=sampler, collate_fn=cu.collate):
        ...     print(images.shape)
        torch.Size([2, 3, 96, 96])
        torch.Size([2, 3, 56, 56])
        torch.Size([2, 3, 80, 80])
    """

    sampler: Any

    def __init__(
        self,
        sampler: Iterable[int],
        batch_size: int,
        drop_last: bool,
        scale_range: Sequence[float],
        *,
        seed: int | None = None,
        constant_pixels: bool = False,
    ) -> None:
        if isinstance(sampler, Dataset | BatchSampler | Iterator) or not isinstance(sampler, Iterable):
            raise TypeError(
                f"sampler must give single indices afresh each epoch, got a {type(sampler).__name__}. "
                "Use RandomSampler(dataset) or range(len(dataset))."
            )
        if isinstance(seed, ValueError):  # from `record_arguments_for_lightning`
            raise seed
        self.scale_range = validation.positive_interval("scale_range", scale_range)
        self.constant_pixels = validation.flag("constant_pixels", constant_pixels)
        self._base_size = validation.integer("batch_size", batch_size)
        self._seed_given = seed is not None
        if seed is not None:
            self.seed = validation.integer("seed", seed, low=0)
        elif hasattr(sampler, "num_replicas") or _frameworks.world_size() > 1:
            shared_seed = getattr(sampler, "seed", None) or 0
            self.seed = shared_seed % 2**64  # torch accepts a negative seed, but NumPy does not
        else:
            self.seed = int(torch.randint(2**62, (), device="cpu"))
        self._latest: Progress | None = None  # the pass that is running, or that ran last
        self._loaded: Progress | None = None  # a restored pass that has not started yet
        super().__init__(_frameworks.with_epoch(sampler), self._base_size, drop_last)
        if constant_pixels:
            # If the sampler named a batch size, Accelerate would drop the batches of any other size.
            vars(self)["batch_size"] = None
        if type(self) is ScaledBatchSampler:
            _frameworks.record_arguments_for_lightning(
                self, scale_range=scale_range, seed=seed, constant_pixels=constant_pixels
            )

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch that the next pass runs. Calling `set_epoch` on `.sampler` does the same.

        Args:
            epoch: The number of the epoch, counted from 0.
        """
        self.sampler.set_epoch(validation.integer("epoch", epoch, low=0))
        self._latest = None

    def __len__(self) -> int:
        """Return the number of batches in a whole epoch, even if the next pass resumes partway through."""
        return len(self._schedule())

    def __iter__(self) -> Iterator[list[tuple[int, float]]]:  # type: ignore[override]
        """Run the next epoch, or the rest of the one that `load_state_dict` restored."""
        is_sharded = _frameworks.is_sharded(self.sampler)
        self._latest = None
        # A DataLoader with workers calls iter() twice an epoch, and reads only the second iterator. So the
        # epoch advances inside a generator, whose body does not run until it is read.
        return self._batches(is_sharded)

    def _batches(self, is_sharded: bool) -> Iterator[list[tuple[int, float]]]:
        progress = self._next_pass()
        self._latest = progress
        self._loaded = None
        epoch = progress.epoch
        rank = self._rank()
        if progress.first is not None and progress.generator is not None:
            self.sampler.generator.set_state(progress.generator)
        progress.generator = self._generator_state()
        self.sampler.set_epoch(epoch)
        # The chain puts off iter(self.sampler), which may draw the order, until the generators are seeded.
        indices = itertools.chain.from_iterable([self.sampler])
        seeds_itself = type(self.sampler) is DistributedSampler
        # Ranks that share out one order must draw the same. Any others would then all read the same samples.
        own = [rank] if rank and not is_sharded else []
        position = 0
        for number, (scale, count) in enumerate(self._schedule().batches(epoch)):
            with nullcontext() if seeds_itself else seeded(self.seed, epoch, number, *own):
                batch = [ScaledKey((index, scale)) for index in itertools.islice(indices, count)]
            if number == 0:
                self.sampler.set_epoch(epoch + 1)  # its epoch is always that of the next pass
                self._check_order(progress, batch)
            if not batch or (self.drop_last and len(batch) < count):
                break
            if number >= progress.resumed_at:
                for offset, key in enumerate(batch, position):
                    key.place = (self.seed, epoch, rank, offset)
                progress.batches = number + 1
                yield list(batch)
            position += count
        progress.ended = True

    def state_dict(self, consumed: int | None = None) -> dict[str, Any]:
        """Return the sampler's place as plain data for `load_state_dict`. One rank's state serves all ranks.

        Args:
            consumed: The number of this epoch's batches that the loop has used, those before a resume
                included. Give it with a plain DataLoader, because workers make the sampler run ahead of the
                loop.

        Example:
            >>> import course_utils as cu
            >>> sampler = cu.ScaledBatchSampler(range(6), 2, False, (0.5, 1.5))
            >>> batches = list(sampler)
            >>> state = sampler.state_dict(consumed=1)
            >>> resumed = cu.ScaledBatchSampler(range(6), 2, False, (0.5, 1.5))
            >>> resumed.load_state_dict(state)
            >>> list(resumed) == batches[1:]
            True
        """
        progress = self._latest
        if progress is None or (progress.ended and consumed is None):
            progress = self._next_pass()
        if consumed is not None:
            count = validation.integer("consumed", consumed, low=0)
            if not progress.resumed_at <= count <= progress.batches:
                raise ValueError(
                    f"consumed is {consumed}, but this pass began at batch {progress.resumed_at} and has "
                    f"got to {progress.batches}. Count from the start of the epoch."
                )
            progress = replace(progress, batches=int(consumed))
        return _state.pack(progress, self.seed, self._rank(), self._settings())

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Make the next pass go on where `state_dict` saved `state`.

        Calling `set_epoch` with the saved epoch keeps the place. A state from a sampler with other settings,
        or from another dataset length or world size, raises a `ValueError`.

        Args:
            state: The dict that `state_dict` returned.
        """
        seed, progress = _state.unpack(state, self._rank(), self._settings())
        if self._seed_given and seed != self.seed:
            raise ValueError(f"The state was saved with seed {seed}, but here it is {self.seed}.")
        if progress.generator is not None:
            saved_seed = torch.Generator().set_state(progress.generator).initial_seed()
            if state["rank"] != self._rank() and saved_seed != self.sampler.generator.initial_seed():
                raise ValueError(
                    f"The state is from rank {state['rank']}, whose inner sampler has a generator with "
                    "another seed. Save a state for each rank, or give the inner sampler no generator."
                )
            self.sampler.generator.set_state(progress.generator)
        self.set_epoch(progress.epoch)
        self.seed = seed
        self._loaded = progress

    def _next_pass(self) -> Progress:
        """Return where the next pass starts: at the restored place, unless another epoch was set since."""
        if self._loaded and self._loaded.epoch == self.sampler.epoch:
            return replace(self._loaded)
        return Progress(self.sampler.epoch, generator=self._generator_state())

    def _check_order(self, progress: Progress, batch: list[ScaledKey]) -> None:
        """Record a checksum of the epoch's first batch, and compare it with a restored one."""
        saved = progress.first
        indices = " ".join(f"{index}" for index, _ in batch)
        progress.first = zlib.crc32(indices.encode())
        if saved is not None and saved != progress.first:
            raise ValueError(
                "Cannot resume: the inner sampler gives another order than when the state was saved. Give it "
                "the same seed, and let it draw from the global generators, `generator` or its epoch."
            )

    def _schedule(self) -> Schedule:
        inner = getattr(self.sampler, "inner", self.sampler)
        samples = len(inner) if isinstance(inner, Sized) else None
        return Schedule(
            self.seed, self._base_size, self.drop_last, self.scale_range, self.constant_pixels, samples
        )

    def _rank(self) -> int:
        return getattr(self.sampler, "rank", _frameworks.process_rank())

    def _generator_state(self) -> torch.Tensor | None:
        generator = getattr(self.sampler, "generator", None)
        return generator.get_state() if isinstance(generator, torch.Generator) else None

    def _settings(self) -> dict[str, Any]:
        """Return what must be the same for a state to be resumed. Error messages quote the keys."""
        dataset = getattr(self.sampler, "dataset", getattr(self.sampler, "data_source", None))
        samples = self._schedule().samples
        return {
            "world size": getattr(self.sampler, "num_replicas", None) or _frameworks.world_size(),
            "dataset length": len(dataset) if isinstance(dataset, Sized) else samples,
            "sampler length": samples,
            "batch size": self._base_size,
            "drop_last": self.drop_last,
            "scale_range": list(self.scale_range),
            "constant_pixels": self.constant_pixels,
            "a generator in the inner sampler": self._generator_state() is not None,
        }
