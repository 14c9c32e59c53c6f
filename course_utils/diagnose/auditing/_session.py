"""Making the record of one loader, inside the sandbox: its sampler runs here, and its workers read."""

import itertools
import math
import random
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import torch
from torch.utils.data import ConcatDataset

from ..._core.fingerprints import snapshot
from ..._core.state import walk
from .._isolation import managers, pickling, sandbox
from .._isolation.errors import TaskError
from .._isolation.private_memory import file_positions
from .._isolation.worker_pool import WorkerPool, run_task
from ._epochs import Epochs
from ._iterables import Unbatched
from ._parts import as_index
from ._record import Job, Record, Run, Source
from ._recorder import Batches, Pipeline
from ._runs import full_run, short_run
from ._sources import length_of, read_copies, readable_beyond, sources_of

MAX_CHANGES = 64  # calls of between_batches: a change may come only now and then
_PART = 8  # samples of a batch that are read together. A whole one could take all the time that there is.
_MAX_SAMPLES = 512
_MAX_STREAMED = 4096
_COMPARED = 16  # samples of another worker or epoch
_MAX_WORKERS = 8


class Session:
    """A job's copy in the sandbox, with the workers that read it."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.loader = loader = job.loader
        self.moved_files: list[int] = []
        """The descriptors of this process's files in which the first worker moved the position."""
        sandbox.report_activity("looking through the dataset", 0 if job.can_fork else sandbox.START_SECONDS)
        batch_size = None if loader.batch_sampler is None else loader.batch_size or _PART
        self.pipeline = Pipeline(
            loader.dataset, loader.collate_fn, loader.worker_init_fn, batch_size, loader.drop_last, job.viewer
        )
        nodes = list(walk(self.pipeline.roots()))
        managers.move_to_own_manager((node.value for node in nodes), "fork" if job.can_fork else "spawn")
        # Spawning a worker moves tensors to shared memory, so that its edits show here too.
        for tensor in (node.value for node in nodes if node.is_attribute and torch.is_tensor(node.value)):
            if job.spawns and loader.num_workers and tensor.nbytes <= pickling.SMALL_TENSOR_BYTES:
                tensor.share_memory_()

    @cached_property
    def worker_count(self) -> int:
        """Two workers show what all of them would, except for how a stream is shared out."""
        is_cheap = self.pipeline.is_stream and self.job.can_fork and not self.job.spawns
        return min(self.loader.num_workers, _MAX_WORKERS if is_cheap else 2)

    @cached_property
    def workers(self) -> WorkerPool:
        """The workers of the first epoch. If the loader spawns, the spawn check puts its own here."""
        return self.new_pool(self.worker_count)

    def new_pool(self, size: int) -> WorkerPool:
        """Return new workers, of a kind that starts even where the loader's own would not."""
        dumps = None if self.job.can_fork else pickling.dumps_with_code
        return WorkerPool(self.pipeline, size, self.loader.generator, dumps)

    def run(self, task: Callable[[Pipeline], Any]) -> Any:
        """Return `task(pipeline)` from where the loader would read: its first worker, or this process."""
        if not self.loader.num_workers:
            return run_task(task, self.pipeline)
        return self.workers.run(task, range(1))[0]

    def call(self, name: str) -> None:
        """Call `between_batches` or `between_epochs`, if it was given."""
        if function := getattr(self.job, name):
            sandbox.report_activity(f"running {name}")
            run_task(function, self.loader)

    def first_key(self) -> Any:
        """Return the key with which an epoch begins. A stream has none."""
        epochs = Epochs()
        if not self.pipeline.is_stream:
            self.call("between_epochs")
            run_task(epochs.add, self.loader)
        return next((key for epoch in epochs.first for batch in epoch.batches for key in batch), None)

    def record(self) -> Record:
        """Read the first epoch and the beginning of the next. If the first pass fails, raise `TaskError`."""
        epochs = Epochs()
        if isinstance(self.loader.dataset, Unbatched):
            self.pipeline.batch_size = run_task(self.loader.dataset.batch_size)
        if not self.pipeline.is_stream:
            run_task(epochs.add, self.loader)
        parts, whole = self._chosen_batches(epochs)
        size = len(epochs.first[0].batches[0]) if whole and epochs.first else self.pipeline.batch_size
        record = Record(length_of(self.loader.dataset), self.pipeline.batch_size and size, epochs, [Run()])
        record.job = self.job
        if not whole:
            return record
        positions = file_positions() if self.job.can_fork and self.loader.num_workers else {}
        record.workers = [self.run(partial(full_run, parts, whole))]
        now = file_positions() if positions else {}
        self.moved_files = [
            file for file, position in positions.items() if now.get(file, position) != position
        ]
        if self.loader.num_workers:
            record.main_state = snapshot(self.pipeline.roots(), record.run.state_keys)
        if not self.pipeline.is_stream:
            record.readable_beyond = self.run(readable_beyond)
            parts = parts[: max(1, min(_COMPARED // len(parts[0]), len(record.run.first.batches)))]
        if not record.run.failure:
            self._compare(record, partial(short_run, parts, whole))
        while epochs.first and not epochs.is_done:
            self._next_epoch(epochs)
        return record

    def _compare(self, record: Record, task: Callable[[Pipeline], Run]) -> None:
        """Read in the other workers, in a single worker and in the next epoch."""
        if self.worker_count > 1 and not self.moved_files:  # or they would disturb each other
            record.workers += self.workers.run(task, range(1, self.worker_count))
            if self.pipeline.is_stream:
                (record.alone,) = self.new_pool(1).run(task)
        if self.job.is_validation:
            return
        with suppress(TaskError):  # a schedule may run out
            for _ in range(MAX_CHANGES):
                self.call("between_batches")
        self._next_epoch(record.epochs)
        with suppress(TaskError):  # the first epoch's keys may no longer be valid
            if self.loader.num_workers and not self.loader.persistent_workers:
                pool = self.new_pool(self.worker_count if self.pipeline.is_stream else 1)
                (record.later,) = pool.run(task, range(1))
            else:
                record.later = self.run(task)

    def _next_epoch(self, epochs: Epochs) -> None:
        with suppress(TaskError):
            self.call("between_epochs")
        if epochs.first:
            run_task(epochs.add, self.loader)

    def _chosen_batches(self, epochs: Epochs) -> tuple[Batches, Batches]:
        """Return parts of batches from all over the first epoch, and whole batches in case those are needed.

        The first part leads. Those with the lowest and the highest index follow, and those where a
        concatenated dataset begins, since that is where reads fail most often.
        """
        if self.pipeline.is_stream:
            size = self.pipeline.batch_size or 1
            part = min(size, _PART)
            return [[None] * part] * (_MAX_STREAMED // part), [[None] * size] * (_MAX_STREAMED // size + 1)
        epoch = epochs.first[0]
        whole = [batch for batch in epoch.batches if batch]
        parts = []
        for batch in whole:
            count = math.ceil(len(batch) / _PART)
            parts += [batch[start::count] for start in range(count)]
        held = (node.value for node in walk(self.pipeline.roots()) if isinstance(node.value, ConcatDataset))
        ends = {end for dataset in held for end in dataset.cumulative_sizes[:_PART]}
        if epoch.indices is not None and len(epoch.indices):
            ends |= {int(epoch.indices.min()), int(epoch.indices.max())}
        others = random.Random(0).sample(parts[1:], len(parts[1:]))
        others.sort(key=lambda part: not any(type(key) is int and key in ends for key in part))
        most = max(1, _MAX_SAMPLES // len(parts[0])) if parts else 0
        return (parts[:1] + others)[:most], whole[:most]

    def add_sources(self, record: Record) -> None:
        """Find each key's source. This reads in the sandbox's own process, so no worker may start later."""
        reads = record.run.first.reads
        if self.pipeline.is_stream:
            record.sources = [Source(x.key, next(iter(x.trace.files), None), x.content) for x in reads]
            record.has_all_sources = record.run.first.ended and len(record.workers) == 1
            return
        batches = itertools.chain.from_iterable(epoch.batches for epoch in record.epochs.first)
        keys = {repr(as_index(key) or key): key for batch in batches for key in batch}
        record.sources = sources_of(keys.values(), reads, self.pipeline)
        record.has_all_sources = len(record.sources) == len(keys) and record.epochs.first[0].ended
        if any(read.levels and read.label is not None for read in reads):
            record.copies = self.run(partial(read_copies, record.sources))
