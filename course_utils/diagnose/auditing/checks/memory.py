"""Finds forked workers whose private memory grows with every new sample that they read."""

import gc
import itertools
import re
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...._core.state import COLLECTIONS, length, walk
from ..._clock import within
from ..._isolation.sandbox import report_activity
from .._record import Record
from .._recorder import Pipeline
from .._report import Finding, Skip
from .._session import Session

_MAX_GROWTH_MB = 10
_MIN_ROWS = 5_000  # a shorter collection is not measured
_MAX_TOUCHED_ROWS = 20_000
_MAX_KEYS = 20_000
_MAX_SECONDS = 0.3  # for each round of reading new samples
_SMAPS = Path("/proc/self/smaps_rollup")


def check(session: Session, record: Record) -> list[Finding]:
    session.job.require_workers()
    if session.job.spawns or not (session.job.can_fork and _SMAPS.exists()):
        raise Skip("only workers that are forked on Linux start by sharing their memory.")
    worker = session.new_pool(1)
    (growth,) = worker.run(partial(_growth_by_collection, used_names=record.run.used_names))
    if sum(growth.values()) > _MAX_GROWTH_MB:
        path = max(growth, key=growth.__getitem__)
        evidence = (
            f"{path} is a long collection of Python objects. Reading one changes its reference count, so "
            f"its page is copied. Going by a sample, a worker can grow by {sum(growth.values()):.0f} MB."
        )
        fix = "Store it as one NumPy array or tensor, or let InMemoryDataset pack it."
        return [Finding("memory-growth", "warning", path, evidence, fix)]
    if record.moved_files:
        raise Skip("a further worker would disturb the position in an open file.")
    keys = [key for epoch in record.epochs.first for key in epoch.keys[:_MAX_KEYS]]
    (cached,) = worker.run(partial(_growth_from_new_samples, keys))
    if cached is None:
        return []
    count, grown = cached
    evidence = f"{count} new samples made a worker grow by {grown:.0f} MB, and reading them again did not."
    fix = "If this is a cache, give it a limit, or fill one array before the workers start."
    return [Finding("memory-growth", "note", "dataset", evidence, fix)]


def _growth_mb(work: Callable[[], Any]) -> float:
    """Return how much private memory this process gains during `work`."""

    def private_kb() -> int:
        return int(re.findall(r"Private_Dirty:\s*(\d+)", _SMAPS.read_text())[0])

    before = private_kb()
    work()
    return (private_kb() - before) / 1024


def _growth_by_collection(pipeline: Pipeline, used_names: set[str]) -> dict[str, float]:
    """Estimate the megabytes that reading all of each long collection would cost, from its first rows."""
    gc.disable()  # the garbage collector would touch every object
    nodes = [
        node for node in walk(pipeline.roots()) if node.name in used_names and _is_many_objects(node.value)
    ]
    growth = {}
    for node in nodes:
        report_activity(f"measuring {node.path}")
        values = node.value.values() if isinstance(node.value, dict) else node.value
        count = min(len(values), _MAX_TOUCHED_ROWS)
        measured_mb = _growth_mb(partial(_touch, itertools.islice(values, count)))
        growth[node.path] = measured_mb * len(values) / count
    return growth


def _is_many_objects(value: Any) -> bool:
    is_object_array = isinstance(value, np.ndarray) and value.dtype.hasobject
    return (isinstance(value, COLLECTIONS) or is_object_array) and length(value) >= _MIN_ROWS


def _touch(values: Iterable[Any], depth: int = 3) -> None:
    """Change the reference count of each value and of what it holds, as reading it would."""
    for value in values:
        if depth:
            _touch(itertools.islice(_contents(value), 100), depth - 1)


def _contents(value: Any) -> Iterable[Any]:
    if isinstance(value, COLLECTIONS) and value:
        return value.values() if isinstance(value, dict) else value
    return getattr(value, "__dict__", {}).values()


def _growth_from_new_samples(keys: list[Any], pipeline: Pipeline) -> tuple[int, float] | None:
    """Return a number of new samples and the megabytes that they cost, if they seem to fill a cache.

    A cache keeps growing with new samples, and does not grow when old ones are read again.
    """
    if len(keys) < 3:
        return None

    def read(third: int) -> None:
        for _ in pipeline.samples(keys[third * count : (third + 1) * count]):
            pass

    # The first third is a warm-up, in which the allocator reaches its working size.
    count = sum(1 for _ in within(_MAX_SECONDS, pipeline.samples(keys[: len(keys) // 3])))
    first_mb = _growth_mb(partial(read, 1))
    if first_mb <= _MAX_GROWTH_MB / 3 or _growth_mb(partial(read, 1)) >= first_mb / 4:
        return None
    second_mb = _growth_mb(partial(read, 2))
    is_cache = second_mb > first_mb / 2 and first_mb + second_mb > _MAX_GROWTH_MB
    return (2 * count, first_mb + second_mb) if is_cache else None
