"""Finds training data that comes in its stored order, in one order in every epoch, or class by class."""

import itertools
from collections import Counter
from functools import partial
from typing import Any

import numpy as np
from torch.utils.data import RandomSampler, SubsetRandomSampler, WeightedRandomSampler

from ...._core.fingerprints import digest
from ...._core.rng import seeded
from ...._core.state import walk
from ..._clock import within
from .._epochs import samplers
from .._fields import objects_to_dicts
from .._parts import find_class
from .._reader import Reader
from .._report import Finding, Severity, Skip
from .._subject import Subject
from .._survey import Read

_MIN_KEYS = 6  # fewer can come in one order three times by chance
_MIN_BATCH = 4
_READ_BATCHES = 8
_READ_SAMPLES = 8  # of each batch
_MAX_SECONDS = 1.0


def check_shuffled(subject: Subject) -> list[Finding]:
    """Training must not take the samples as they are stored."""
    if subject.role != "train":
        raise Skip('role is not "train".')
    if subject.reader.is_stream:
        if _stream_draws(subject) or not _repeats_its_samples(subject):
            return []
        evidence = "The stream gives its samples in the same order in every epoch."
        fix = "Shuffle the files or rows in __iter__, and mix them further in a large buffer."
    else:
        if not (_repeats_its_keys(subject) and _is_ascending(subject) and _repeats_its_samples(subject)):
            return []
        evidence = "Every epoch takes the samples in the order of their indices."
        fix = "Pass shuffle=True, or a sampler that shuffles."
    severity: Severity = "warning"
    if _has_one_class_batches(subject):
        severity = "error"
        evidence += " They are sorted by class, so most of a batch is one class."
    return [Finding("not-shuffled", severity, "sampler", evidence, fix)]


def check_epochs(subject: Subject) -> list[Finding]:
    """An order that was shuffled must be shuffled anew for each epoch."""
    if subject.role == "eval":
        raise Skip("the order of an evaluation does not matter.")
    if subject.reader.is_stream:
        is_training = subject.role or subject.between_epochs
        if not is_training or not _stream_draws(subject):
            raise Skip("the stream was not seen to shuffle for training.")
        holders = [node.value for node in walk(subject.reader.roots()[:1])]
    else:
        if not _repeats_its_keys(subject) or _is_ascending(subject):
            return []
        holders = list(samplers(subject.loader))
    has_set_epoch = any(hasattr(type(holder), "set_epoch") for holder in holders)
    if subject.between_epochs is None and has_set_epoch and not subject.reader.is_stream:
        raise Skip("the order depends on set_epoch, and no between_epochs was given.")
    if subject.between_epochs is None and subject.role is None and not hasattr(holders[-1], "__dict__"):
        raise Skip("the sampler is a fixed list, and no role was given.")
    if subject.has_error("stale-workers", "repeated-randomness") or not _repeats_its_samples(subject):
        return []
    evidence = "The samples are shuffled, but they come in the same order in every epoch."
    fix = "Shuffle in each call of __iter__, and do not seed the generator again with the same number."
    severity: Severity = "error" if subject.role or subject.between_epochs else "note"
    if has_set_epoch:
        evidence = evidence.removesuffix(".") + ", even after between_epochs."
        fix = "Call set_epoch(epoch) before each epoch, with the number of that epoch."
    if has_set_epoch and subject.between_epochs is None:
        severity = "warning"
        evidence = "The stream is shuffled, but in the same order in every epoch until set_epoch is called."
        fix += " If your loop does, pass that call as between_epochs."
    return [Finding("same-order", severity, "sampler", evidence, fix)]


def check_batches(subject: Subject) -> list[Finding]:
    """Shuffling must mix the classes within each batch."""
    if subject.role == "eval":
        raise Skip("the order of an evaluation does not matter.")
    if subject.findings.get("not-shuffled"):
        raise Skip("the data is not shuffled at all.")
    *_, sampler = samplers(subject.loader)
    if subject.loader.batch_size and type(sampler) in (
        RandomSampler,
        SubsetRandomSampler,
        WeightedRandomSampler,
    ):
        return []
    if subject.role is None and (subject.reader.is_stream or _is_ascending(subject)):
        raise Skip('role is not "train".')
    verdict = _has_one_class_batches(subject)
    if verdict is None:
        raise Skip("there are too few class labels to compare.")
    if not verdict:
        return []
    evidence = "Samples of one batch have the same label far more often than any two samples do."
    fix = "Shuffle the samples themselves, not batches, files or a short stretch of sorted data."
    return [Finding("one-class-batches", "warning" if subject.role else "note", "sampler", evidence, fix)]


def _repeats_its_keys(subject: Subject) -> bool:
    first, *later = subject.epochs.first
    if sum(map(len, first.batches)) < _MIN_KEYS or len(first.batches) == 1:
        return False
    if first.indices is None:
        return all(repr(epoch.batches) == repr(first.batches) for epoch in later)
    return all(epoch.indices is not None and np.array_equal(epoch.indices, first.indices) for epoch in later)


def _is_ascending(subject: Subject) -> bool:
    indices = subject.epochs.first[0].indices
    return indices is not None and bool((np.diff(indices) < 0).sum() <= len(indices) // 20)


def _stream_draws(subject: Subject) -> bool:
    """Return whether the stream shuffles, going by its code or by what `set_epoch` does to its order."""
    has_code = bool({"shuffle", "permutation", "randperm", "sample", "permuted"} & subject.survey.names)
    if has_code and _has_one_class_batches(subject):
        return not _repeats_its_samples(subject)  # sorted classes in one order have not been shuffled
    return has_code or subject.run(_follows_set_epoch)


def _follows_set_epoch(reader: Reader) -> bool:
    if not hasattr(reader.dataset, "set_epoch"):
        return False
    orders = []
    for epoch in (1, 1, 0):
        reader.dataset.set_epoch(epoch)
        with seeded("order"):
            orders.append([digest(sample) for sample in itertools.islice(reader.stream(), _MIN_KEYS)])
    return orders[0] == orders[1] != orders[2]


def _repeats_its_samples(subject: Subject) -> bool:
    """Return whether each key or position gives the same sample again. A dataset may shuffle by itself."""
    try:
        seen = subject.survey
    except Skip:
        if subject.reader.is_stream:
            raise
        return True
    passes = [seen.first, [reads[-1] for reads in seen.reads]]
    if subject.between_epochs is not None or (subject.reader.is_stream and subject.loader.num_workers):
        passes.append(subject.later_survey.first)
    count = min(map(len, passes))
    first, *later = (_columns(reads[:count]) for reads in passes)
    # The sample is the same if any part that tells samples apart is. Augmentation changes only the others.
    telling = [part for part, values in first.items() if len(set(values)) > 1]
    if subject.reader.is_stream:
        return count >= _MIN_KEYS and any(
            all(one.get(part) == first[part] for one in later) for part in telling
        )
    # The dataset may look the index up in a list that it shuffles, or pay no heed to it.
    if subject.between_epochs is not None or "files" in telling:
        telling = [part for part in telling if part != "rows"] or telling
    return not telling or any(all(one.get(part) == first[part] for one in later) for part in telling)


def _columns(reads: list[Read]) -> dict[Any, list[Any]]:
    columns: dict[Any, list[Any]] = {
        path: [read.hashes.get(path) for read in reads] for path in reads[0].hashes
    }
    columns["files"] = [tuple(read.source.files[:1]) for read in reads]
    columns["rows"] = [tuple(index for _, index in read.source.rows[:1]) for read in reads]
    return columns


def _has_one_class_batches(subject: Subject) -> bool | None:
    """Return whether labels agree within batches far more than by chance, or None if that cannot be told."""
    try:
        labels = [read.label for read in subject.survey.first]
    except Skip:
        return None
    if None in labels or len(labels) < 4 * _MIN_BATCH:
        return None
    if subject.reader.is_stream:
        size = subject.reader.batch_size or 1
        batches = [labels[start : start + size] for start in range(0, len(labels), size)]
    else:
        keys = _spread(subject.epochs.first[0].batches, _READ_BATCHES)
        batches = subject.run(partial(_read_labels, [_spread(batch, _READ_SAMPLES) for batch in keys]))
    batches = [batch for batch in batches if len(batch) >= _MIN_BATCH]
    by_chance = _agreement([labels])
    if len(batches) < 2 or by_chance > 0.7:
        return None
    # Metric learning takes a few samples from each of a few classes, which can reach a half.
    needed = 0.35 if subject.reader.is_stream else 0.55
    return _agreement(batches) - by_chance > needed * (1 - by_chance)


def _agreement(batches: list[list[Any]]) -> float:
    """Return the share of the pairs within a batch that have one label."""
    alike = sum(count * (count - 1) for batch in batches for count in Counter(batch).values())
    return alike / sum(len(batch) * (len(batch) - 1) for batch in batches)


def _spread(items: list[Any], count: int) -> list[Any]:
    return list(itertools.islice(items, 0, None, max(len(items) // count, 1)))[:count]


def _read_labels(batches: list[list[Any]], reader: Reader) -> list[list[Any]]:
    return [
        [(find_class(objects_to_dicts(reader.sample(key))) or (None, None))[1] for key in keys]
        for keys in within(_MAX_SECONDS, batches, least=2)
    ]
