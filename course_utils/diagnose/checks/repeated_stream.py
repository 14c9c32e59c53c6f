"""An IterableDataset gives all its samples in each worker."""

import itertools
import time
from typing import Any, NamedTuple

import numpy as np

from ..._generators import reseed
from .._marks import digest
from .._reader import Reader
from .._report import Finding, Skip
from .._subject import Subject

_MOST, _SECONDS, _COMPARED = 20_000, 1.5, 64
Digests = list[dict[str, Any]]


class _Run(NamedTuple):
    samples: Digests
    ended: bool


def check(subject: Subject) -> list[Finding]:
    if not subject.reader.is_stream or subject.need_workers() == 1:
        return []
    running = subject.team.begin(_take)
    (alone,), (first, second) = subject.lone.run(_take), running
    if alone.ended and first.ended and second.ended:
        one, two = len(alone.samples), len(first.samples) + len(second.samples)
        if not one:
            raise Skip("the stream can be read only once.")
        return _finding(f"One worker gives {one} samples, and two give {two}.") if two >= 1.5 * one else []
    # The stream is too long to count, so its beginnings must tell.
    single, a, b = ({repr(sample) for sample in run.samples} for run in (alone, first, second))
    if len(single) == len(alone.samples) and len(a & b) >= min(20, len(a), len(b)) > 1:
        return _finding("Two workers give the same samples, although one worker alone gives none twice.")
    (here, again), *others = (
        [_columns(run) for run in runs]
        for crew in (subject.lone, subject.team)
        for runs in crew.run(_take_seeded)
    )
    steady = [part for part, values in here.items() if again.get(part) == values]
    if any(there.get(part) != here[part] for there, _ in others for part in steady):
        return []  # with all randomness made equal, a worker still goes its own way
    count = min(_COMPARED, *(len(run.samples) for run in (alone, first, second)))
    columns = [_columns(run.samples[:count]) for run in (alone, first, second)]
    for part, values in columns[0].items():
        if count >= 4 and len(set(values)) > 1 and all(other.get(part) == values for other in columns):
            return _finding(f"Two workers give {part} in the very order that one worker alone does.")
    raise Skip("the stream is too long to count, and only chance tells its workers apart.")


def _finding(evidence: str) -> list[Finding]:
    fix = "In __iter__, ask get_worker_info() and yield only that worker's share."
    return [Finding("repeated-stream", "error", "dataset", evidence, fix)]


def _take(reader: Reader) -> _Run:
    samples, deadline = [], time.monotonic() + _SECONDS
    for sample in reader.stream():
        samples.append(digest(sample))
        if len(samples) >= _MOST or (time.monotonic() > deadline and len(samples) >= 4):
            return _Run(samples, False)
    return _Run(samples, True)


def _take_seeded(reader: Reader) -> list[Digests]:
    """The beginning of the stream twice, from seeds that are the same in every worker."""
    runs = []
    for _ in range(2):
        for position, generator in enumerate(reader.generators().values()):
            reseed(generator, np.random.SeedSequence(position))
        runs.append([digest(sample) for sample in itertools.islice(reader.stream(), reader.count)])
    return runs


def _columns(samples: Digests) -> dict[str, list[Any]]:
    return {part: [sample.get(part) for sample in samples] for part in (samples[0] if samples else ())}
