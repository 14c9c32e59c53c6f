"""Reading batches through a DataLoader and recording each read, in whichever process the dataset is."""

__calls_user_code__ = True

import itertools
import random
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset, default_collate

from ..._core.rng import GENERATORS, global_generators, preserve_rng_state, reseed, state_of
from ..._core.state import Node, roots, walk
from ...batches import collate
from .._clock import within
from .._isolation.sandbox import report_activity
from .._observed import Keys, Observer, observed
from ._geometry.views import Viewer, views_of_batch
from ._leaves import hashes
from ._reads import Draw, Read, add_original, summarise
from ._record import Pass
from ._steps import intercepting, random_steps
from ._tables import watching_tables
from ._tracing import Tracer, paused

Batches = list[list[Any]]  # their keys. Of a stream's, only the lengths matter.
_MEASURED = 48  # samples of a first pass
_KEPT = 24  # of those, beside a few of each class
_KEPT_CLASSES = 10
_KEPT_OF_CLASS = 5
_MAX_KEPT_BYTES = 2**26


class CollateError(Exception):
    """The collate function raised the cause of this error."""


@dataclass
class Pipeline:
    """The parts of a loader that make its data. Each worker gets its own copy."""

    dataset: Any
    collate_fn: Callable[[Any], Any]
    worker_init_fn: Callable[[int], None] | None
    batch_size: int | None
    drop_last: bool
    viewer: Viewer
    tracer: Tracer = field(default_factory=Tracer)

    @property
    def is_stream(self) -> bool:
        return isinstance(self.dataset, IterableDataset)

    def roots(self) -> list[Node]:
        """Return the nodes from which to walk all the state that reading can reach."""
        return roots(dataset=self.dataset, collate_fn=self.collate_fn)

    def batches_of(self, keys: list[Any], size: int) -> Batches:
        size = size if self.batch_size else 1
        return [keys[start : start + size] for start in range(0, len(keys), size)]

    def load(self, batches: Batches, collate_fn: Any, observer: Observer | None = None) -> Iterator[Any]:
        """Yield these batches from a DataLoader, which reads the dataset just as the user's does."""

        def read_and_report(key: Any, read: Callable[[], Any]) -> Any:
            where = f"sample {key} of the stream" if self.is_stream else f"dataset[{key!r:.40}]"
            report_activity(f"reading {where}")
            return observer(key, read) if observer else read()

        def collate_and_report(samples: Any) -> Any:
            report_activity("collating a batch")
            return collate_fn(samples)

        sampling: dict[str, Any] = {"batch_sampler": batches}
        if self.is_stream:
            size = self.batch_size and len(batches[0])
            sampling = {"batch_size": size, "drop_last": self.drop_last and size == self.batch_size}
        elif self.batch_size is None:
            sampling = {"batch_size": None, "sampler": [key for (key,) in batches]}
        dataset = observed(self.dataset, read_and_report)
        loader = DataLoader(dataset, collate_fn=collate_and_report, generator=torch.Generator(), **sampling)
        return itertools.islice(loader, len(batches))

    def samples(self, keys: list[Any]) -> Iterator[Any]:
        """Yield the samples one by one, without collating them."""
        return self.load(self.batches_of(keys, 1), _only if self.batch_size else lambda sample: sample)


@dataclass
class Recorder:
    """Makes one pass over some batches."""

    pipeline: Pipeline
    keep: bool = False
    """Whether to measure and keep the first samples and batches. A collate function must then not fail."""
    views: bool = False
    """Whether to make views for the geometry, and to see which steps change their input."""
    seeded: bool = False
    """Whether to start from seeds that are the same each time, and in every worker."""
    bypass: str | None = None
    """The path of a random step whose result is to be thrown away."""

    def __post_init__(self) -> None:
        self._pass = Pass()
        self._tracer = self.pipeline.tracer
        self._waiting: list[tuple[Read, Any]] = []  # to be collated
        self._kept_bytes = 0
        self._kept_labels: Counter[Any] = Counter()

    def record(self, batches: Batches, seconds: float = np.inf) -> Pass:
        """Read the batches, but begin none once the seconds are up."""
        # A walk can take longer than the reads, so one serves the tables, steps and generators alike.
        seen: dict[int, Any] = {}
        nodes, of_collate = (list(walk([root], seen=seen)) for root in self.pipeline.roots())
        self._generators = _generators_in(nodes + of_collate)
        with (
            fixed_seeds(nodes + of_collate) if self.seeded else nullcontext(),
            intercepting(random_steps(nodes).values(), self._on_step),
            watching_tables(self.pipeline, nodes, self._tracer.on_row),
        ):
            for _ in within(seconds, self.pipeline.load(batches, self._on_collate, self._on_read)):
                pass
        return self._pass

    def _on_read(self, key: Any, read: Callable[[], Any]) -> Any:
        if isinstance(key, Keys):  # one call would not show which files belong to which sample
            for each in key:
                self._on_read(each, lambda each=each: _only(self.pipeline.dataset.__getitems__([each])))  # type: ignore[misc]
            return read()
        count = len(self._pass.reads)
        try:
            sample, summary = self._watch(key, read, measure=self.keep and count < _MEASURED)
        except StopIteration:
            self._pass.ended = True
            raise
        if self.keep and self._is_wanted(summary, count):
            self._kept_bytes += summary.keep(sample)
        with suppress(Exception):
            if summary.levels:
                add_original(summary, self._tracer.stored)
            summary.views = [self.pipeline.viewer(sample)] if self.views else []
        self._pass.reads.append(summary)
        self._waiting.append((summary, sample))
        return sample

    def _is_wanted(self, read: Read, count: int) -> bool:
        """Tell whether to keep a sample: one of the first few, or of the first few of its class."""
        labels = self._kept_labels
        if read.label is not None and (read.label in labels or len(labels) < _KEPT_CLASSES):
            labels[read.label] += 1
        is_wanted = count < _KEPT or 0 < labels[read.label] <= _KEPT_OF_CLASS
        return is_wanted and self._kept_bytes < _MAX_KEPT_BYTES

    def _on_collate(self, samples: Any) -> None:
        waiting, self._waiting = self._waiting, []
        done = len(self._pass.reads) - len(waiting)
        is_kept = self.keep and (not done or (done < _KEPT and self._kept_bytes < _MAX_KEPT_BYTES))
        for read, sample in waiting[:-1] if is_kept else ():
            read.overwritten = next(iter(read.differences(Read(None, read.trace, hashes(sample)))), None)
        collate_fn = self.pipeline.collate_fn
        try:
            batch, summary = self._watch(len(self._pass.batches), partial(collate_fn, samples), is_kept)
        except Exception as error:
            if self.keep:
                raise CollateError from error
            return
        summary.samples = [read for read, _ in waiting]
        if is_kept:
            self._kept_bytes += summary.keep(batch)
        if self.views and self.pipeline.batch_size and collate_fn not in (default_collate, collate):
            with suppress(Exception):
                summary.views = views_of_batch(self.pipeline.viewer, batch)
        self._pass.batches.append(summary)

    def _watch(self, key: Any, call: Callable[[], Any], measure: bool) -> tuple[Any, Read]:
        if not self.seeded:  # draw from each global generator, so that seeding it again changes its state
            torch.rand(())
            random.random()
            np.random.rand()
        before = self._draws()
        is_first = not self._tracer.called
        with self._tracer.watching(variables=measure) as trace:
            value = call()
        if is_first:  # the first read in a process may have made a generator
            self._generators = _generators_in(walk(self.pipeline.roots())) | self._generators
        summary = summarise(key, value, trace, measure)
        summary.draws = {path: draw for path, draw in self._draws().items() if draw != before.get(path)}
        return value, summary

    def _draws(self) -> dict[str, Draw]:
        return {} if self.seeded else {path: _draw(state_of(x)) for path, x in self._generators.items()}

    def _on_step(self, step: Node, run: Callable[[], Any], inputs: Any) -> Any:
        calls = self._tracer.trace.steps
        if not (self.views or step.path == self.bypass):
            calls.append((step.path, None))
            return run()
        with paused():
            before = list(hashes(inputs).values())
        result = run()
        with paused():
            is_in_place = list(hashes(inputs).values()) != before
            has_changed = list(hashes(result).values()) != before
        calls.append((step.path, None if is_in_place else has_changed))
        return inputs if step.path == self.bypass else result


def read_seeded(pipeline: Pipeline, key: Any) -> Read:
    return Recorder(pipeline, seeded=True).record([[key]]).reads[0]


@contextmanager
def fixed_seeds(nodes: Iterable[Node]) -> Iterator[None]:
    """Give every generator that a read can reach a fixed state of its own, inside the block."""
    generators = _generators_in(nodes).values()
    with preserve_rng_state(*generators):
        for position, generator in enumerate(generators):
            reseed(generator, np.random.SeedSequence([0x5EED, position]))
        yield


def _generators_in(nodes: Iterable[Node]) -> dict[str, Any]:
    """Return the global random generators by their names, and those among the nodes by their paths."""
    known = global_generators()
    held = (node for node in nodes if isinstance(node.value, GENERATORS))
    return known | {node.path: node.value for node in held if node.value not in known.values()}


def _only(samples: Any) -> Any:
    """Return the sample in a batch of one. `__getitems__` may have collated it already."""
    return samples[0] if isinstance(samples, list) and len(samples) == 1 else samples


def _draw(state: Any) -> Draw:
    if isinstance(state, torch.Tensor):  # torch keeps the seed in the first eight bytes
        words = state.numpy()[: len(state) // 8 * 8].view(np.int64)
        return Draw(hash(tuple(words[:8].tolist())), int(words[0]))
    if isinstance(state, tuple):  # Python's Mersenne twister: its key, and then its position
        return Draw(hash(state[1]), hash(state[1][:4]))
    parts = {name: tuple(np.ravel(x)[:4].tolist()) for name, x in (state or {}).get("state", {}).items()}
    whole = hash((*parts.values(), (state or {}).get("buffer_pos", 0), (state or {}).get("has_uint32", 0)))
    return Draw(whole, hash(parts.get("key") or parts.get("inc") or whole))
