"""The loader under audit, with the observation and the workers that the checks share."""

import itertools
import multiprocessing
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Literal, TypeVar

import torch
from torch.utils.data import DataLoader

from ..._core.state import ARRAYS, roots, walk
from ..._core.tree import Path
from .._isolation import managers, pickling, sandbox
from .._isolation.errors import TaskError, describe
from .._isolation.main_script import Script
from .._isolation.private_memory import MAX_COPIED_BYTES, file_positions
from .._isolation.worker_pool import WorkerPool, run_task
from ._catalogue import MAX_KEYS, Entry, catalogue
from ._epochs import Epochs, run_sampler
from ._keys import NamedMasks
from ._lookups import Lookups, lookups
from ._observation import Observation, observe
from ._reader import MAX_SAMPLES, Reader
from ._report import Finding, Skip
from ._sources import Source, Watcher, as_index
from ._survey import Survey, survey
from ._transform_calls import infer_call_adapter, isolated_copy

Role = Literal["train", "eval"]
_Result = TypeVar("_Result")
# A tensor costs a file descriptor, so each counts as at least this large.
_MIN_TENSOR_BYTES = 2**19
_TRANSFORM_CALLS = 6


def start_method(loader: DataLoader[Any]) -> str:
    """Return how the loader starts its workers, leaving multiprocessing's default unset if it is."""
    context = loader.multiprocessing_context
    method = context.get_start_method() if context else multiprocessing.get_start_method(allow_none=True)
    return method or multiprocessing.get_all_start_methods()[0]


@dataclass(frozen=True)
class Examples:
    """What a check in the caller's process is given. Dataclasses in the data have been turned into dicts."""

    samples: list[Any]
    batch: Any
    """The loader's first batch, or None if it could not be pickled."""
    transform: Callable[..., Any] | None
    role: Role | None
    masks: NamedMasks
    keypoints: list[Path]
    own_paths: set[Path]
    """The parts of the batch through which an edit would reach the dataset."""
    overviews: dict[str, Any]
    """The `Overview` of the loader under an empty name, and that of "validation"."""

    @cached_property
    def transformed(self) -> list[tuple[Any, Source]]:
        """Several results of `transform` for the batch, each with what the call did."""
        if self.transform is None:
            raise Skip("no transform was given.")
        results = []
        with isolated_copy(self.transform) as copy:
            call = infer_call_adapter(copy, self.batch)
            for _ in range(_TRANSFORM_CALLS):
                with Watcher().tracing() as source:
                    results.append((call(self.batch), source))
        return results


@dataclass
class Subject:
    """What a check in the sandbox is given. Its properties are computed there, on first use."""

    loader: DataLoader[Any]
    between_batches: Callable[[Any], Any] | None
    between_epochs: Callable[[Any], Any] | None
    role: Role | None
    validation: DataLoader[Any] | None
    masks: NamedMasks
    keypoints: list[Path]
    spawns: bool
    """Whether the loader's workers get their dataset by pickle, as under spawn and forkserver."""
    can_fork: bool
    """Whether the audit may fork its own processes."""
    script: Script | None
    has_transform: bool
    """Whether the loop goes on to transform each batch."""
    findings: dict[str, list[Finding]] = field(default_factory=dict)
    """The results of the checks that have run, by code."""
    file_positions: dict[int, int] = field(default_factory=dict)
    """The position in each open file before any worker started, by its descriptor."""
    _has_started_epoch: bool = False

    @cached_property
    def reader(self) -> Reader:
        sandbox.report_activity("looking through the dataset", 0 if self.can_fork else sandbox.START_SECONDS)
        nodes = walk(roots(dataset=self.loader.dataset, collate_fn=self.loader.collate_fn))
        managers.move_to_own_manager((node.value for node in nodes), "fork" if self.can_fork else "spawn")
        return run_task(Reader.from_loader, self.loader)

    @cached_property
    def is_large(self) -> bool:
        """Whether the dataset's arrays are too large or too many to send to a spawned worker."""
        total = 0.0
        for node in walk(self.reader.roots()):
            if isinstance(node.value, ARRAYS):
                minimum = _MIN_TENSOR_BYTES if torch.is_tensor(node.value) else 0
                total += max(node.value.nbytes, minimum) * node.weight
        return total > MAX_COPIED_BYTES

    @cached_property
    def observation(self) -> Observation:
        """What a few passes over the data show. They are made in a worker if the loader has workers."""
        if not self.loader.num_workers:
            seen = run_task(observe, self.reader)
        else:
            if self.spawns:
                self._share_small_tensors()
            pool = self.new_pool(1)
            if self.can_fork:
                self.file_positions = file_positions()
            (seen,) = pool.run(observe)
        self.reader.count = seen.count
        if not seen.count:
            raise Skip("the loader gives no samples.")
        return seen

    @cached_property
    def workers(self) -> WorkerPool:
        """The workers of one epoch. If the loader spawns, the spawn check may replace them with its own."""
        return self.new_pool(self.require_workers())

    @cached_property
    def single_worker(self) -> WorkerPool:
        """The only worker of another epoch, to compare `workers` with."""
        return self.new_pool(1)

    @cached_property
    def of_validation(self) -> "Subject":
        """The validation loader as a subject of its own."""
        if self.validation is None:
            raise Skip("no validation was given.")
        changes: dict[str, Any] = dict.fromkeys(("validation", "between_batches", "between_epochs"))
        return replace(self, loader=self.validation, role="eval", **changes)

    @property
    def survey(self) -> Survey:
        """What reading a few hundred samples twice shows."""
        if self.has_error("data-changed", "shared-handle"):
            raise Skip("reading is not repeatable until the errors are fixed.")
        if isinstance(self._survey_or_error, TaskError):
            raise self._survey_or_error
        if not self._survey_or_error.keys:
            raise Skip("the loader gives no samples.")
        return self._survey_or_error

    @cached_property
    def _survey_or_error(self) -> Survey | TaskError:
        try:
            return self.run(survey)
        except TaskError as error:
            return error

    @cached_property
    def lookups(self) -> list[Lookups]:
        """The rows that the survey's first keys take from the dataset's lists and arrays."""
        return [] if self.reader.is_stream else self.run(partial(lookups, self.survey.keys))

    @cached_property
    def later_survey(self) -> Survey:
        """A short survey in a later epoch: after `between_epochs`, in a new worker unless they persist."""
        self.start_epoch()
        task = partial(survey, most=min(len(self.survey.keys), MAX_SAMPLES))
        if self.loader.num_workers and not self.loader.persistent_workers:
            return self.new_pool(1).run(task)[0]
        return self.run(task)

    @cached_property
    def epochs(self) -> Epochs:
        """What the sampler gives in several epochs. This calls `between_epochs`."""
        if self.reader.is_stream:
            raise Skip("a stream has no sampler.")
        self.start_epoch()
        return run_task(run_sampler, self.loader, self.start_epoch)

    @cached_property
    def catalogue(self) -> list[Entry]:
        """The source of each key of the first epochs. A stream has only the samples of its survey."""
        if self.reader.is_stream:
            reads = enumerate(self.survey.first)
            return [Entry(key, next(iter(read.source.files), None), read.content) for key, read in reads]
        seen = self.survey
        batches = itertools.chain.from_iterable(epoch.batches for epoch in self.epochs.first)
        keys = itertools.islice(itertools.chain.from_iterable(batches), MAX_KEYS)
        distinct = {key if as_index(key) is None else as_index(key): key for key in keys}
        entries = catalogue(self.reader, distinct.values(), seen)
        if not entries:
            raise Skip("the dataset can be read only in a worker.")
        return entries

    def start_epoch(self) -> None:
        """Call `between_epochs`, if there is one. Only a failure of its first call raises `Skip`."""
        if self.between_epochs is None:
            return
        sandbox.report_activity("running between_epochs")
        try:
            self.between_epochs(self.loader)
            self._has_started_epoch = True
        except Exception as error:
            if not self._has_started_epoch:  # later on, a schedule may have run out
                raise Skip(f"between_epochs raised {describe(error)}.") from None

    def has_error(self, *codes: str) -> bool:
        """Return whether one of these checks has found an error."""
        return any(one.severity == "error" for code in codes for one in self.findings.get(code, ()))

    def run(self, task: Callable[[Reader], _Result]) -> _Result:
        """Return `task(reader)` from where the loader would read: a worker, or else this process."""
        if not self.loader.num_workers:
            return run_task(task, self.reader)
        (result,) = self.single_worker.run(task)
        return result

    def require_workers(self) -> int:
        """Return how many workers to start, or raise `Skip` if the loader has none. Two are always enough."""
        if not self.loader.num_workers:
            raise Skip("the loader has no workers.")
        if self.has_error("shared-handle"):
            raise Skip("two workers would disturb each other until the errors are fixed.")
        return min(self.loader.num_workers, 2)

    def new_pool(self, size: int) -> WorkerPool:
        """Return new workers, of a kind that starts even where the loader's own would not."""
        dumps = None if self.can_fork else pickling.dumps_with_code
        return WorkerPool(self.reader, size, self.loader.generator, dumps)

    def new_spawned_pool(self, size: int, stub_arrays: bool = False) -> WorkerPool:
        """Return new workers that get the dataset just as a DataLoader's spawned workers would."""
        dumps = partial(
            pickling.dumps_like_dataloader, stub_arrays=stub_arrays, replace_locks=not self.spawns
        )
        return WorkerPool(self.reader, size, self.loader.generator, dumps, skip_init=stub_arrays)

    def _share_small_tensors(self) -> None:
        """Move tensors to shared memory, as spawning a worker would. A worker's edits then show here too."""
        for node in walk(self.reader.roots()):
            value = node.value
            if torch.is_tensor(value) and node.is_attribute and value.nbytes <= pickling.SMALL_TENSOR_BYTES:
                value.share_memory_()
