"""Making the record of one loader, inside the sandbox: its sampler runs here, and its workers read."""

import math
import random
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import ConcatDataset

from ..._core.fingerprints import snapshot
from ..._core.state import walk
from ...caching import CachedDataset
from .._isolation import managers, pickling, sandbox
from .._isolation.errors import TaskError
from .._isolation.private_memory import file_positions
from .._isolation.worker_pool import WorkerPool, run_task
from ._epochs import Epochs
from ._identities import identities_of, length_of, read_copies, readable_beyond
from ._iterables import Unbatched
from ._leaves import as_index
from ._record import Job, Record, SampleIdentity
from ._recorder import Batches, Pipeline
from ._runs import MAX_SAMPLES, full_run, short_run

MAX_CHANGES = 64  # calls of between_batches: a change may come only now and then
_MICRO_BATCH = 8  # samples of a batch that are read together. A whole one could take all the time there is.
_MAX_STREAMED = 4096
_COMPARED = 16  # samples of another worker or epoch
_MAX_WORKERS = 8


class Session:
    """A job's copy in the sandbox, with the workers that read it."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.loader = loader = job.loader
        self.epochs = Epochs()
        sandbox.report_activity("looking through the dataset", 0 if job.can_fork else sandbox.START_SECONDS)
        batch_size = None if loader.batch_sampler is None else loader.batch_size or _MICRO_BATCH
        self.pipeline = Pipeline(
            loader.dataset, loader.collate_fn, loader.worker_init_fn, batch_size, loader.drop_last, job.viewer
        )
        self._held = nodes = list(walk(self.pipeline.roots()))
        managers.move_to_own_manager((node.value for node in nodes), "fork" if job.can_fork else "spawn")
        # Spawning a worker moves tensors to shared memory, so that its edits show here too.
        for tensor in (node.value for node in nodes if node.is_attribute and torch.is_tensor(node.value)):
            if job.spawns and loader.num_workers and tensor.nbytes <= pickling.SMALL_TENSOR_BYTES:
                tensor.share_memory_()
        # Two workers show what all of them would, except for how a stream is shared out.
        needs_all = self.pipeline.is_stream and job.can_fork and not job.spawns
        self.worker_count = min(loader.num_workers, _MAX_WORKERS if needs_all else 2)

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

    def run_sampler(self) -> None:
        if not self.pipeline.is_stream:
            run_task(self.epochs.add, self.loader)

    def first_epoch(self) -> Record:
        """Read the first epoch in each worker. If the first pass fails, raise `TaskError`."""
        pipeline = self.pipeline
        if isinstance(pipeline.dataset, Unbatched):
            pipeline.batch_size = run_task(pipeline.dataset.batch_size)
        self.run_sampler()
        micro, whole = self._batches_of_stream() if pipeline.is_stream else self._batches_of_epoch()
        size = len(whole[0]) if whole and pipeline.batch_size else None
        record = Record(self.job, length_of(pipeline.dataset), size, self.epochs)
        if not whole:
            return record
        positions = file_positions() if self.job.can_fork and self.worker_count else {}
        record.workers = [self.run(partial(full_run, micro, whole))]
        now = file_positions() if positions else {}
        moved = (file for file, start in positions.items() if now.get(file, start) != start)
        record.moved_files = {file: Path(f"/proc/self/fd/{file}").readlink().name for file in moved}
        if self.worker_count:
            record.main_state = snapshot(pipeline.roots(), record.run.state_keys)
        if not pipeline.is_stream:
            record.readable_beyond = self.run(readable_beyond)
            micro = micro[: max(1, min(_COMPARED // len(micro[0]), len(record.run.first.batches)))]
        task = partial(short_run, micro)
        self._next_task = partial(short_run, micro[: MAX_SAMPLES // len(micro[0])])
        if self.worker_count > 1 and not (record.run.failure or record.moved_files):
            record.workers += self.workers.run(task, range(1, self.worker_count))
            if pipeline.is_stream:
                (record.alone,) = self.new_pool(1).run(task)
        return record

    def add_epochs(self, record: Record) -> None:
        """Read the beginning of the second epoch, and run the sampler for as many more as it takes."""
        if not (record.run.failure or self.job.is_validation):
            with suppress(TaskError):  # a schedule may run out
                for _ in range(MAX_CHANGES):
                    self.call("between_batches")
            self._next_epoch()
            with suppress(TaskError):  # the first epoch's keys may no longer be valid
                if self.worker_count and not self.loader.persistent_workers:
                    pool = self.new_pool(self.worker_count if self.pipeline.is_stream else 1)
                    (record.later,) = pool.run(self._next_task, range(1))
                else:
                    record.later = self.run(self._next_task)
        while self.epochs.first and not self.epochs.is_done:
            self._next_epoch()

    def _next_epoch(self) -> None:
        with suppress(TaskError):
            self.call("between_epochs")
        self.run_sampler()

    def _batches_of_stream(self) -> tuple[Batches, Batches]:
        size = self.pipeline.batch_size or 1
        micro = min(size, _MICRO_BATCH)
        return [[None] * micro] * (_MAX_STREAMED // micro), [[None] * size] * (_MAX_STREAMED // size + 1)

    def _batches_of_epoch(self) -> tuple[Batches, Batches]:
        """Return micro-batches from all over the first epoch, and whole batches in case those are needed.

        The first one leads. Those with the lowest and the highest index follow, and those where a
        concatenated dataset begins, since that is where reads fail most often.
        """
        epoch = self.epochs.first[0]
        whole = [batch for batch in epoch.batches if batch]
        micro = []
        for batch in whole:
            count = math.ceil(len(batch) / _MICRO_BATCH)
            micro += [batch[start::count] for start in range(count)]
        joined = (node.value for node in self._held if isinstance(node.value, ConcatDataset))
        ends = {end for dataset in joined for end in dataset.cumulative_sizes[:_MICRO_BATCH]}
        if epoch.indices is not None and len(epoch.indices):
            ends |= {int(epoch.indices.min()), int(epoch.indices.max())}
        others = random.Random(0).sample(micro[1:], len(micro[1:]))
        others.sort(key=lambda batch: not any(type(key) is int and key in ends for key in batch))
        most = max(1, MAX_SAMPLES // len(micro[0])) if micro else 0
        return (micro[:1] + others)[:most], whole[:most]

    def add_identities(self, record: Record, has_splits: bool) -> None:
        """Find what each key stands for. This reads in the sandbox's own process, so no worker may follow."""
        reads = record.run.first.reads
        has_classes = any(read.levels and read.label is not None for read in reads)
        if not (has_classes or has_splits):  # no check would ask
            return
        if self.pipeline.is_stream:
            record.identities = [
                SampleIdentity(x.key, next(iter(x.trace.files), None), x.content) for x in reads
            ]
            record.has_all_identities = record.run.first.ended and len(record.workers) == 1
            return
        keys = {repr(as_index(key) or key): key for epoch in self.epochs.first for key in epoch.keys}
        caches = [node.value for node in record.held_with_sources if isinstance(node.value, CachedDataset)]
        cached = {id(x): x.dataset for x in caches if hasattr(x, "dataset")}  # a pickled cache has lost it
        record.identities = identities_of(keys.values(), [x.trace for x in reads], self.pipeline, cached)
        is_whole = len(record.identities) == len(keys) and self.epochs.first[0].ended
        # An augmented sample cannot stand for its source, since a copy of that would give another.
        has_files = all(isinstance(identity.place, str) for identity in record.identities)
        is_traced = has_files or any(read.trace.sources for read in reads) or not record.varying
        record.has_all_identities = is_whole and len(cached) == len(caches) and is_traced
        if has_classes:
            record.copies = self.run(partial(read_copies, record.identities))
