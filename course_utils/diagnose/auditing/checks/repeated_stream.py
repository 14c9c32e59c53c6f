"""An IterableDataset gives all its samples in each worker."""

import itertools
import time
from typing import Any, NamedTuple

import numpy as np

from ...._core.rng import reseed
from ..._state.fingerprints import digest
from .._reader import Reader
from .._report import Finding, Skip
from .._subject import Subject

_MOST, _SECONDS, _COMPARED, _OVERLAP = 20_000, 1.5, 64, 20
_FIX = "In __iter__, ask get_worker_info() and yield only that worker's share."
Digests = list[dict[str, Any]]


class _Run(NamedTuple):
    samples: Digests
    ended: bool


def check(subject: Subject) -> list[Finding]:
    if not subject.reader.is_stream or subject.need_workers() == 1:
        return []
    running = subject.team.begin(_take)
    (alone,), (first, second) = subject.lone.run(_take), running
    single, a, b = ({repr(sample) for sample in run.samples} for run in (alone, first, second))
    if alone.ended and first.ended and second.ended:
        one, two = len(alone.samples), len(first.samples) + len(second.samples)
        if not one:
            raise Skip("the stream can be read only once.")
        # A stream that is told its number of workers by hand gives a lone worker only one share.
        if two >= 1.5 * one and (a & b or not _split_by_id(subject)):
            return _finding(f"One worker gives {one} samples, and two give {two}.")
        if len(single) == one and len(a & b) >= max(5, one / 20):
            evidence = f"Two workers both give {len(a & b)} of the {one} samples, so their shares overlap."
            return _finding(
                evidence, "Split before you shuffle, or shuffle with one seed in all the workers."
            )
        return []
    # The stream is too long to count, so its beginnings must tell.
    if len(single) == len(alone.samples) and len(a & b) >= min(_OVERLAP, len(a), len(b)) > 1:
        return _finding("Two workers give the same samples, although one worker alone gives none twice.")
    (here, again), *others = _seeded_runs(subject)
    steady = [part for part, values in here.items() if again.get(part) == values]
    if any(there.get(part) != here[part] for there, _ in others for part in steady):
        return []  # with all randomness made equal, a worker still goes its own way
    count = min(_COMPARED, *(len(run.samples) for run in (alone, first, second)))
    columns = [_columns(run.samples[:count]) for run in (alone, first, second)]
    for part, values in columns[0].items():
        if count >= 4 and len(set(values)) > 1 and all(other.get(part) == values for other in columns):
            return _finding(f"Two workers give {part} in the very order that one worker alone does.")
    whole = [_columns(run.samples) for run in (alone, first, second)]
    for part, values in whole[0].items():
        common = set(whole[1].get(part, ())) & set(whole[2].get(part, ()))
        if len(set(values)) == len(values) and len(common) >= _OVERLAP:
            return _finding(f"Two workers give the same {part}, although one worker alone gives none twice.")
    raise Skip("the stream is too long to count, and only chance tells its workers apart.")


def _finding(evidence: str, fix: str = _FIX) -> list[Finding]:
    return [Finding("repeated-stream", "error", "dataset", evidence, fix)]


def _seeded_runs(subject: Subject) -> list[list[dict[str, list[Any]]]]:
    """For the lone worker and then each of the team, the columns of its two runs from equal seeds."""
    crews = subject.lone, subject.team
    return [[_columns(run) for run in runs] for crew in crews for runs in crew.run(_take_seeded)]


def _split_by_id(subject: Subject) -> bool:
    """Whether what a worker gives depends on its id, and neither on chance nor on the number of workers."""
    (alone, _), (first, _), (second, _) = _seeded_runs(subject)
    return alone == first != second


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
