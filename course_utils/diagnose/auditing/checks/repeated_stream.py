"""Finds an IterableDataset that gives the same samples in each worker."""

import itertools
import time
from collections import Counter
from typing import Any, NamedTuple

from ...._core.fingerprints import digest
from .._iterables import Unbatched
from .._reader import Reader
from .._report import Finding, Skip
from .._subject import Subject

_MAX_SAMPLES = 20_000
_MAX_SECONDS = 1.5
_MIN_SAMPLES = 4
_MAX_COMPARED_IN_ORDER = 64
_MIN_OVERLAP = 20  # two workers of a long stream might share fewer samples by chance
_FIX = "In __iter__, ask get_worker_info() and yield only that worker's share."
_Digests = list[dict[str, Any]]
_Columns = dict[str, list[Any]]  # for each part of a sample, its digest in every sample


class _Run(NamedTuple):
    """The samples that one worker gave, and whether its stream ended."""

    samples: _Digests
    ended: bool

    def distinct(self) -> set[str]:
        return {repr(sample) for sample in self.samples}

    def has_duplicates(self) -> bool:
        return len(self.distinct()) < len(self.samples)


def check(subject: Subject) -> list[Finding]:
    """Compare what a worker gives when it is alone with what the first and the second of two give."""
    if not subject.reader.is_stream:
        raise Skip("the dataset is no stream.")
    if isinstance(subject.loader.dataset, Unbatched):  # its workers are its own, so only their sum is seen
        copies = set(Counter(read.content for read in subject.survey.first if read.content).values())
        if not subject.survey.ended or not copies:
            raise Skip("the loader's workers cannot be told apart.")
        return (
            _finding(f"An epoch gives each sample at least {min(copies)} times.") if min(copies) > 1 else []
        )
    if subject.require_workers() == 1:
        return []
    running = subject.workers.submit(_take)
    (alone,) = subject.single_worker.run(_take)
    first, second = running
    if alone.ended and first.ended and second.ended:
        return _check_whole_streams(subject, alone, first, second)
    return _check_beginnings(subject, alone, first, second)


def _check_whole_streams(subject: Subject, alone: _Run, first: _Run, second: _Run) -> list[Finding]:
    from_one = len(alone.samples)
    from_two = len(first.samples) + len(second.samples)
    if not from_one:
        raise Skip("the stream can be read only once.")
    overlap = len(first.distinct() & second.distinct())
    # A sound stream also gives more with two workers if its code assumes that there are always two.
    if from_two >= 1.5 * from_one and (overlap or not _is_split_by_worker_id(subject)):
        return _finding(f"One worker gives {from_one} samples, and two give {from_two}.")
    if not alone.has_duplicates() and overlap >= max(5, from_one / 20):
        evidence = f"Two workers both give {overlap} of the {from_one} samples, so their shares overlap."
        return _finding(evidence, "Split before you shuffle, or shuffle with one seed in all the workers.")
    return []


def _check_beginnings(subject: Subject, alone: _Run, first: _Run, second: _Run) -> list[Finding]:
    """Judge a stream that is too long to count by its first samples."""
    in_first = first.distinct()
    in_second = second.distinct()
    needed = min(_MIN_OVERLAP, len(in_first), len(in_second))
    if not alone.has_duplicates() and needed > 1 and len(in_first & in_second) >= needed:
        return _finding("Two workers give the same samples, although one worker alone gives none twice.")
    if _workers_differ_with_equal_seeds(subject):
        return []
    # Augmentation makes whole samples differ, but one part of them, such as the label, may still repeat.
    runs = (alone, first, second)
    count = min(_MAX_COMPARED_IN_ORDER, *(len(run.samples) for run in runs))
    reference, *others = (_columns(run.samples[:count]) for run in runs)
    for part, values in reference.items():
        varies = count >= _MIN_SAMPLES and len(set(values)) > 1
        if varies and all(other.get(part) == values for other in others):
            return _finding(f"Two workers give {part} in the very order that one worker alone does.")
    reference, of_first, of_second = (_columns(run.samples) for run in runs)
    for part, values in reference.items():
        common = set(of_first.get(part, ())) & set(of_second.get(part, ()))
        if len(set(values)) == len(values) and len(common) >= _MIN_OVERLAP:
            return _finding(f"Two workers give the same {part}, although one worker alone gives none twice.")
    raise Skip("the stream is too long to count, and only chance tells its workers apart.")


def _finding(evidence: str, fix: str = _FIX) -> list[Finding]:
    return [Finding("repeated-stream", "error", "dataset", evidence, fix)]


def _is_split_by_worker_id(subject: Subject) -> bool:
    """Return whether a worker's samples depend on its id, and not on chance or the number of workers."""
    (alone, _), (first, _), (second, _) = _seeded_runs(subject)
    return alone == first and first != second


def _workers_differ_with_equal_seeds(subject: Subject) -> bool:
    """Return whether workers differ in a part of the samples that equal seeds make repeatable."""
    (alone, alone_again), *others = _seeded_runs(subject)
    repeatable = [part for part, values in alone.items() if alone_again.get(part) == values]
    return any(other.get(part) != alone[part] for other, _ in others for part in repeatable)


def _seeded_runs(subject: Subject) -> list[list[_Columns]]:
    """Return two runs from equal seeds for the single worker, and then for each of the two workers."""
    pools = (subject.single_worker, subject.workers)
    return [[_columns(run) for run in runs] for pool in pools for runs in pool.run(_take_seeded)]


def _take(reader: Reader) -> _Run:
    """Read the stream until it ends, or until the limit of samples or time."""
    samples = []
    deadline = time.monotonic() + _MAX_SECONDS
    for sample in reader.stream():
        samples.append(digest(sample))
        if len(samples) >= _MAX_SAMPLES or (time.monotonic() > deadline and len(samples) >= _MIN_SAMPLES):
            return _Run(samples, ended=False)
    return _Run(samples, ended=True)


def _take_seeded(reader: Reader) -> list[_Digests]:
    """Read the beginning of the stream twice, from seeds that are the same in every worker."""
    runs = []
    for _ in range(2):
        reader.seed(0)
        runs.append([digest(sample) for sample in itertools.islice(reader.stream(), reader.count)])
    return runs


def _columns(samples: _Digests) -> _Columns:
    if not samples:
        return {}
    return {part: [sample.get(part) for sample in samples] for part in samples[0]}
