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

    Pass it to a DataLoader as `batch_sampler`, with a `ScaledDataset`. `sampler`, `batch_size` and
    `drop_last` are those of torch's `BatchSampler`. Scales are uniform in `scale_range`, which is (low,
    high).

    The scales, and whatever `sampler` draws from the global generators, depend on `seed` and the epoch alone.
    Each pass is a new epoch, so calling `set_epoch` is optional. Without `seed`, one is drawn from torch's
    global generator. Among several processes it is the `DistributedSampler`'s, or 0, so that all ranks agree.

    With `constant_pixels`, a batch holds `batch_size / scale²` samples, rounded down but at least one. Every
    epoch still has the same number of batches.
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
        self.scale_range = validation.positive_interval("scale_range", scale_range)
        self.constant_pixels = validation.flag("constant_pixels", constant_pixels)
        self._base_size, self._seed_given = validation.integer("batch_size", batch_size), seed is not None
        if seed is not None:
            self.seed = validation.integer("seed", seed, low=0)
        elif hasattr(sampler, "num_replicas") or _frameworks.processes() > 1:
            self.seed = (getattr(sampler, "seed", None) or 0) % 2**64
        else:
            self.seed = int(torch.randint(2**62, ()))
        self._latest: Progress | None = None
        self._loaded: Progress | None = None
        super().__init__(_frameworks.with_epoch(sampler), self._base_size, drop_last)
        if constant_pixels:  # or Accelerate would drop the batches of another size
            vars(self)["batch_size"] = None
        if type(self) is ScaledBatchSampler:
            _frameworks.tell_lightning(
                self, scale_range=scale_range, seed=seed, constant_pixels=constant_pixels
            )

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass epoch number `epoch`. Telling the inner sampler does the same."""
        self.sampler.set_epoch(validation.integer("epoch", epoch, low=0))
        self._latest = None

    def __len__(self) -> int:
        """The batches of a whole epoch, even if the next pass resumes in the middle of one."""
        return len(self._schedule())

    def __iter__(self) -> Iterator[list[tuple[int, float]]]:  # type: ignore[override]
        """Run the next epoch, or the rest of the one that `load_state_dict` restored."""
        _frameworks.refuse_second_sharding(self.sampler)
        self._latest = None
        # A DataLoader with workers calls iter() twice an epoch. A generator's body starts only once.
        return self._batches()

    def _batches(self) -> Iterator[list[tuple[int, float]]]:
        progress = self._latest = self._next_pass()
        epoch, rank, position, self._loaded = progress.epoch, self._rank(), 0, None
        if progress.first is not None and progress.generator is not None:
            self.sampler.generator.set_state(progress.generator)
        progress.generator = self._generator_state()
        self.sampler.set_epoch(epoch)
        indices = itertools.chain.from_iterable([self.sampler])
        for number, (scale, count) in enumerate(self._schedule().batches(epoch)):
            with (
                nullcontext()
                if type(self.sampler) is DistributedSampler
                else seeded(self.seed, epoch, number)
            ):
                batch = [ScaledKey((index, scale)) for index in itertools.islice(indices, count)]
            if number == 0:
                self.sampler.set_epoch(epoch + 1)  # its epoch is always that of the next pass
                self._check_order(progress, batch)
            if not batch or (self.drop_last and len(batch) < count):
                break
            if number >= progress.resumed_at:
                for offset, key in enumerate(batch, position):
                    key.place = self.seed, epoch, rank, offset
                progress.batches = number + 1
                yield list(batch)
            position += count
        progress.ended = True

    def state_dict(self, consumed: int | None = None) -> dict[str, Any]:
        """Return the sampler's place as plain data for `load_state_dict`. One rank's state serves all ranks.

        Workers make a sampler run ahead of the loop. So with a plain DataLoader, say how many batches of this
        epoch the loop has `consumed`, those before a resume included.
        """
        progress = self._latest
        if progress is None or (progress.ended and consumed is None):
            progress = self._next_pass()
        if consumed is not None:
            if not progress.resumed_at <= validation.integer("consumed", consumed, low=0) <= progress.batches:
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
        """
        seed, progress = _state.unpack(state, self._rank(), self._settings())
        if self._seed_given and seed != self.seed:
            raise ValueError(f"The state was saved with seed {seed}, but here it is {self.seed}.")
        if progress.generator is not None:
            self.sampler.generator.set_state(progress.generator)
        self.set_epoch(progress.epoch)
        self.seed, self._loaded = seed, progress

    def _next_pass(self) -> Progress:
        if self._loaded and self._loaded.epoch == self.sampler.epoch:
            return replace(self._loaded)
        return Progress(self.sampler.epoch, generator=self._generator_state())

    def _check_order(self, progress: Progress, batch: list[ScaledKey]) -> None:
        saved, progress.first = progress.first, zlib.crc32(" ".join(f"{i}" for i, _ in batch).encode())
        if saved not in (None, progress.first):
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
        return getattr(self.sampler, "rank", 0)

    def _generator_state(self) -> torch.Tensor | None:
        generator = getattr(self.sampler, "generator", None)
        return generator.get_state() if isinstance(generator, torch.Generator) else None

    def _settings(self) -> dict[str, Any]:
        dataset = getattr(self.sampler, "dataset", getattr(self.sampler, "data_source", None))
        samples = self._schedule().samples
        return {
            "world size": getattr(self.sampler, "num_replicas", None) or _frameworks.processes(),
            "dataset length": len(dataset) if isinstance(dataset, Sized) else samples,
            "sampler length": samples,
            "batch size": self._base_size,
            "drop_last": self.drop_last,
            "scale_range": list(self.scale_range),
            "constant_pixels": self.constant_pixels,
            "a generator in the inner sampler": self._generator_state() is not None,
        }
