"""Reading batches through a DataLoader and recording each read, in whichever process the dataset is."""

__calls_user_code__ = True

import itertools
import random
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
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
from ._parts import hashes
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

    @property
    def is_stream(self) -> bool:
        return isinstance(self.dataset, IterableDataset)

    def roots(self) -> list[Node]:
        """Return the nodes from which to walk all the state that reading can reach."""
        return roots(dataset=self.dataset, collate_fn=self.collate_fn)

    def batches_of(self, keys: list[Any], size: int) -> Batches:
        size = size if self.batch_size else 1
        return [keys[start : start + size] for start in range(0, len(keys), size)]

    def load(
        self, batches: Batches, collate_fn: Any = None, observer: Observer | None = None
    ) -> Iterator[Any]:
        """Yield these batches from a DataLoader, which reads the dataset just as the user's does."""

        def read_and_report(key: Any, read: Callable[[], Any]) -> Any:
            report_activity(f"reading sample {key} of the stream" if self.is_stream else _reading(key))
            return observer(key, read) if observer else read()

        def collate_and_report(samples: Any) -> Any:
            report_activity("collating a batch")
            return (collate_fn or self.collate_fn)(samples)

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


def _generators_in(nodes: Iterable[Node]) -> dict[str, Any]:
    """Return the global random generators by their names, and those among the nodes by their paths."""
    found = {id(each): (name, each) for name, each in global_generators().items()}
    for node in nodes:
        if isinstance(node.value, GENERATORS):
            found.setdefault(id(node.value), (node.path, node.value))
    return dict(found.values())


@contextmanager
def fixed_seeds(nodes: Iterable[Node]) -> Iterator[None]:
    """Give every generator that a read can reach a fixed state of its own, inside the block."""
    generators = _generators_in(nodes).values()
    with preserve_rng_state(*generators):
        for position, generator in enumerate(generators):
            reseed(generator, np.random.SeedSequence([0x5EED, position]))
        yield


class Recorder:
    """Makes passes over batches. It is used in one process, and remembers the code that ran there."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        self.tracer = Tracer()
        self.generators: dict[str, Any] = {}
        self._has_read = False
        self.steps = random_steps(pipeline.roots()[:1])

    def record(
        self,
        batches: Batches,
        seconds: float = np.inf,
        *,
        keep: bool = False,
        views: bool = False,
        draws: bool = True,
        seeded: bool = False,
        bypass: str | None = None,
    ) -> Pass:
        """Read batches until the time is up. With `keep`, a collate function that fails is an error.

        Args:
            batches: The keys to read.
            seconds: The time after which no further batch is begun.
            keep: Whether to measure and to keep the first samples and batches.
            views: Whether to make views for the geometry, and to see which steps change their input.
            draws: Whether to note the generators that each read uses.
            seeded: Whether to start from seeds that are the same each time, and in every worker.
            bypass: The path of a random step whose result is to be thrown away.
        """
        self._pass = Pass()
        self._keep = keep
        self._views = views
        self._bypass = bypass
        self._draws = draws
        self._waiting: list[tuple[Read, Any]] = []
        self._kept_bytes = 0
        self._kept_labels: Counter[Any] = Counter()
        self._steps_run: list[tuple[str, bool | None]] = []
        # A walk can take longer than the reads, so one serves the tables and the generators alike.
        seen: dict[int, Any] = {}
        nodes, of_collate = (list(walk([root], seen=seen)) for root in self.pipeline.roots())
        self._add_generators([*nodes, *of_collate])
        with (
            fixed_seeds([*nodes, *of_collate]) if seeded else nullcontext(),
            intercepting(self.steps, self._on_step),
            watching_tables(self.pipeline, nodes, self.tracer.on_row),
        ):
            for _ in within(seconds, self.pipeline.load(batches, self._on_collate, self._on_read)):
                pass
        return self._pass

    def _add_generators(self, nodes: Iterable[Node]) -> dict[str, Any]:
        """Follow the generators among the nodes, and return those that are new."""
        known = set(map(id, self.generators.values()))
        found = _generators_in(nodes).items()
        new = {path: each for path, each in found if path not in self.generators and id(each) not in known}
        self.generators |= new
        return new

    def _on_read(self, key: Any, read: Callable[[], Any]) -> Any:
        if isinstance(key, Keys):  # one call would not show which files belong to which sample
            for each in key:
                self._on_read(each, lambda each=each: _only(self.pipeline.dataset.__getitems__([each])))  # type: ignore[misc]
            return read()
        count = len(self._pass.reads)
        try:
            sample, summary = self._watch(key, read, measure=self._keep and count < _MEASURED)
        except StopIteration:
            self._pass.ended = True
            raise
        if not self._has_read:  # the first read may have made a generator
            self._has_read = True
            summary.draws |= _draws(self._add_generators(walk(self.pipeline.roots())))
        if self._keep and self._is_wanted(summary, count):
            self._kept_bytes += summary.keep(sample)
        with suppress(Exception):
            if summary.levels:
                add_original(summary, self.tracer.stored)
            summary.views = [self.pipeline.viewer(sample)] if self._views else []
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
        is_kept = self._keep and (not done or (done < _KEPT and self._kept_bytes < _MAX_KEPT_BYTES))
        for read, sample in waiting[:-1] if is_kept else ():
            read.overwritten = next(iter(read.differences(Read(None, read.trace, hashes(sample)))), None)
        try:
            batch, summary = self._watch(
                len(self._pass.batches), partial(self.pipeline.collate_fn, samples), is_kept
            )
        except Exception as error:
            if self._keep:
                raise CollateError from error
            return
        summary.samples = [read for read, _ in waiting]
        if is_kept:
            self._kept_bytes += summary.keep(batch)
        only_gathers = self.pipeline.collate_fn in (default_collate, collate) or not self.pipeline.batch_size
        if self._views and not only_gathers:
            with suppress(Exception):
                summary.views = views_of_batch(self.pipeline.viewer, batch)
        self._pass.batches.append(summary)

    def _watch(self, key: Any, call: Callable[[], Any], measure: bool) -> tuple[Any, Read]:
        torch.rand(()), random.random(), np.random.rand()  # so that seeding them again changes their state
        generators = self.generators if self._draws else {}
        before = _draws(generators)
        self._steps_run = []
        with self.tracer.watching(variables=measure) as trace:
            value = call()
        summary = summarise(key, value, trace, measure)
        summary.draws = {path: draw for path, draw in _draws(generators).items() if draw != before[path]}
        summary.steps = self._steps_run
        return value, summary

    def _on_step(self, path: str, run: Callable[[], Any], inputs: Any) -> Any:
        if not (self._views or path == self._bypass):
            self._steps_run.append((path, None))
            return run()
        with paused():
            before = list(hashes(inputs).values())
        result = run()
        with paused():
            is_in_place = list(hashes(inputs).values()) != before
            has_changed = list(hashes(result).values()) != before
        self._steps_run.append((path, None if is_in_place else has_changed))
        return inputs if path == self._bypass else result


def _reading(key: Any) -> str:
    return f"reading dataset[{key!r:.40}]"


def _only(samples: Any) -> Any:
    """Return the sample in a batch of one. `__getitems__` may have collated it already."""
    return samples[0] if isinstance(samples, list) and len(samples) == 1 else samples


def _draws(generators: dict[str, Any]) -> dict[str, Draw]:
    return {path: _draw(state_of(generator)) for path, generator in generators.items()}


def _draw(state: Any) -> Draw:
    if isinstance(state, torch.Tensor):  # torch keeps the seed in the first eight bytes
        words = state.numpy()[: len(state) // 8 * 8].view(np.int64)
        return Draw(hash(tuple(words[:8].tolist())), int(words[0]))
    if isinstance(state, tuple):  # Python's Mersenne twister: its key, and then its position
        return Draw(hash(state[1]), hash(state[1][:4]))
    parts = {name: tuple(np.ravel(x)[:4].tolist()) for name, x in (state or {}).get("state", {}).items()}
    whole = hash((*parts.values(), (state or {}).get("buffer_pos", 0), (state or {}).get("has_uint32", 0)))
    return Draw(whole, hash(parts.get("key") or parts.get("inc") or whole))
