"""A forked worker's private memory grows with every new sample that it reads."""

import gc
import itertools
import re
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..._isolation.sandbox import pulse
from ..._state.nodes import COLLECTIONS, Place, length, walk
from .._reader import Reader
from .._report import Finding, Skip
from .._subject import Subject

_LIMIT_MB = 10
_LONG, _TOUCHED, _SECONDS = 5_000, 20_000, 0.5
_SMAPS = Path("/proc/self/smaps_rollup")


def check(subject: Subject) -> list[Finding]:
    subject.need_workers()
    if subject.spawns:
        raise Skip("only forked workers start by sharing their memory.")
    if not (subject.can_fork and _SMAPS.exists()):
        raise Skip("private memory can be measured on Linux only.")
    (copied,) = subject.crew(1).run(partial(_copied_objects, names=subject.observation.names))
    findings = []
    if sum(copied.values()) > _LIMIT_MB:
        path = max(copied, key=copied.__getitem__)
        evidence = (
            f"{path} is a long collection of Python objects. Reading one changes its reference count, so "
            f"its page is copied. Going by a sample, a worker can grow by {sum(copied.values()):.0f} MB."
        )
        fix = "Store it as one NumPy array or tensor, or let InMemoryDataset pack it."
        findings.append(Finding("memory-growth", "warning", path, evidence, fix))
    elif subject.reader.indices and (grown := subject.crew(1).run(_kept_by_reads)[0]):
        evidence = "{} new samples made a worker grow by {:.0f} MB, and reading them again did not.".format(
            *grown
        )
        fix = "If this is a cache, give it a limit, or fill one array before the workers start."
        findings.append(Finding("memory-growth", "note", "dataset", evidence, fix))
    return findings


def _growth_mb(work: Callable[[], Any]) -> float:
    def dirty() -> int:
        return int(re.findall(r"Private_Dirty:\s*(\d+)", _SMAPS.read_text())[0])

    before = dirty()
    work()
    return (dirty() - before) / 1024


def _copied_objects(reader: Reader, names: set[str]) -> dict[str, float]:
    """For each long collection that reads use: the growth from touching a run of it, scaled up to all."""
    gc.disable()  # a collection would touch everything
    long = [p for p in walk(reader.places()) if p.name in names and _holds_objects(p)]
    growth = {}
    for place in long:
        pulse(f"measuring {place.path}")
        values = place.value.values() if isinstance(place.value, dict) else place.value
        count = min(len(values), _TOUCHED)
        growth[place.path] = (
            _growth_mb(partial(_touch, itertools.islice(values, count))) * len(values) / count
        )
    return growth


def _holds_objects(place: Place) -> bool:
    value = place.value
    boxed = isinstance(value, COLLECTIONS) or (isinstance(value, np.ndarray) and value.dtype.hasobject)
    return boxed and length(value) >= _LONG


def _touch(values: Iterable[Any], depth: int = 3) -> None:
    for value in values:
        inner = value.values() if isinstance(value, dict) else value if isinstance(value, COLLECTIONS) else ()
        if depth:
            _touch(itertools.islice(inner or getattr(value, "__dict__", {}).values(), 100), depth - 1)


def _kept_by_reads(reader: Reader) -> tuple[int, float] | None:
    """The number of new samples and the growth, if it is over the limit and comes from their being new."""
    gc.freeze()
    fresh, done = iter(reader.indices), []

    def read_new() -> None:
        deadline = time.monotonic() + _SECONDS
        for index in itertools.islice(fresh, len(reader.indices) // 3):
            reader.sample(index)
            done.append(index)
            if time.monotonic() > deadline:
                break

    def read_again() -> None:
        for index in done[warm:]:
            reader.sample(index)

    read_new()  # lets the allocator find its size
    warm = len(done)
    grown = _growth_mb(read_new)
    count = len(done) - warm
    if (
        grown > _LIMIT_MB / 3
        and _growth_mb(read_again) < grown / 4
        and (more := _growth_mb(read_new)) > grown / 2
    ):
        return (len(done) - warm, grown + more) if count and grown + more > _LIMIT_MB else None
    return None
