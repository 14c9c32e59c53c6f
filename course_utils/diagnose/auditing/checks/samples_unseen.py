"""Finds samples that a sampler or a stream's workers never give, and ones that an evaluation gives twice."""

from collections.abc import Sized
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    RandomSampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

from ...._core.state import COLLECTIONS
from ..._clock import within
from .._epochs import Epochs, rank_count, samplers
from .._reader import Reader
from .._report import Finding, Severity, Skip
from .._sources import as_index, tables
from .._subject import Subject

_MAX_COUNTED = 20_000  # samples of a stream
_MAX_SECONDS = 1.0
_MAX_WORKERS = 8
_FIX_EVALUATION = "Evaluate with drop_last=False, and with a sampler that gives each index once."


def check(subject: Subject) -> list[Finding]:
    if subject.reader.is_stream:
        return _check_stream(subject)
    epochs = subject.epochs
    *_, sampler = samplers(subject.loader)
    if not epochs.first[-1].batches and (findings := no_batch(subject.loader)):
        return findings
    if not epochs.first[-1].batches:
        evidence = "The sampler is used up after one epoch, so all later epochs are empty."
        return _finding("error", evidence, "Pass a list or a Sampler, not an iterator or a generator.")
    if not epochs.size:
        raise Skip("the dataset has no length.")
    source = getattr(sampler, "data_source", None)
    if isinstance(sampler, WeightedRandomSampler) and len(sampler.weights) < epochs.size:
        count = len(sampler.weights)
        evidence = (
            f"The sampler has {count} weights, so it draws only the first {count} of {epochs.size} samples."
        )
        return _finding("error", evidence, "Give it one weight for each sample: class_weights[labels].")
    is_plain = type(sampler) in (RandomSampler, SequentialSampler)
    if is_plain and isinstance(source, Sized) and len(source) < epochs.size:
        evidence = f"The sampler was made for {len(source)} samples, but the dataset has {epochs.size}."
        is_meant = isinstance(source, range)
        return _finding("note" if is_meant else "warning", evidence, "Build it from the loader's dataset.")
    if epochs.first[0].indices is None:
        raise Skip("the sampler's keys are not indices.")
    if subject.role == "eval":
        return _check_evaluation(subject, epochs, sampler)
    return _check_training(subject, epochs, sampler)


def no_batch(loader: DataLoader[Any]) -> list[Finding]:
    """Find out whether a loader that gives nothing drops its only batch."""
    batches = loader.batch_sampler
    sampler = batches.sampler if isinstance(batches, BatchSampler) and batches.drop_last else None
    if not isinstance(sampler, Sized) or not len(sampler) or len(loader):
        return []
    evidence = f"The {len(sampler)} samples do not fill one batch, so drop_last leaves them all out."
    return _finding("error", evidence, "Pass drop_last=False, or a smaller batch_size.")


def check_repeats(subject: Subject) -> list[Finding]:
    """In an evaluation, each index must come once."""
    if subject.role != "eval":
        raise Skip('role is not "eval".')
    epoch = subject.epochs.first[0]
    if epoch.indices is None or not epoch.ended:
        raise Skip("the sampler's epoch cannot be counted.")
    ranks = rank_count(subject.loader)
    extra = len(epoch.indices) - len(np.unique(epoch.indices))
    if extra:
        evidence = f"An epoch has {len(epoch.indices)} samples, and {extra} of them are repeats."
        return [Finding("samples-repeated", "error", "sampler", evidence, _FIX_EVALUATION)]
    reads = [read for read in subject.survey.first if read.source.files and read.content]
    extra = len(reads) - len({(*read.source.files, *read.hashes.values()) for read in reads})
    if extra > len(reads) / 50:
        evidence = (
            f"Of {len(reads)} indices that were read, {extra} repeat the file and the labels of another."
        )
        fix = "List each file once, and let __len__ return the length of that list."
        return [Finding("samples-repeated", "warning", "dataset", evidence, fix)]
    padding = ranks * len(epoch.indices) - subject.epochs.size
    if ranks > 1 and 0 < padding < ranks and hasattr(subject.loader.sampler, "total_size"):
        evidence = f"To give {ranks} processes equal shares, the sampler repeats {padding} of the samples."
        fix = "Return each sample's index with it, and count it once when you gather the results."
        return [Finding("samples-repeated", "note", "sampler", evidence, fix)]
    return []


def _check_evaluation(subject: Subject, epochs: Epochs, sampler: Any) -> list[Finding]:
    """One epoch must hold every sample."""
    epoch = epochs.first[0]
    assert epoch.indices is not None
    wanted = _wanted(sampler, epochs.size)
    ranks = rank_count(subject.loader)
    if not epoch.ended:
        if not _drops_last(subject) or not isinstance(sampler, Sized):
            return _too_long(sampler)
        missing = len(sampler) % next(samplers(subject.loader)).batch_size
    elif ranks > 1:
        missing = int(wanted.sum()) - ranks * len(epoch.indices)
        if not any(getattr(one, "drop_last", False) for one in samplers(subject.loader)):
            raise Skip(f"the sampler serves one of {ranks} processes.")
    else:
        missing = len(np.setdiff1d(np.flatnonzero(wanted), epoch.indices))
    if missing <= 0:
        return []
    cause = "drop_last" if _drops_last(subject) else "The sampler"
    evidence = f"{cause} leaves {missing} of the {wanted.sum()} samples out of the evaluation."
    return _finding("error", evidence, _FIX_EVALUATION)


def _check_training(subject: Subject, epochs: Epochs, sampler: Any) -> list[Finding]:
    """Every sample must come in some epoch."""
    wanted = _wanted(sampler, epochs.size)
    unseen = np.flatnonzero(wanted & (epochs.seen == 0))
    if not len(unseen) or type(sampler) in (RandomSampler, SubsetRandomSampler, WeightedRandomSampler):
        return []
    ranks = rank_count(subject.loader)
    if ranks > 1:
        raise Skip(f"the sampler serves one of {ranks} processes.")
    if not epochs.first[0].ended:
        return _too_long(sampler)
    if subject.between_epochs is None and any(hasattr(one, "set_epoch") for one in samplers(subject.loader)):
        orders = [epoch.batches for epoch in epochs.first]
        if orders[0] == orders[-1]:
            raise Skip("the sampler has set_epoch, and no between_epochs was given.")
    if not epochs.is_settled:
        raise Skip("the sampler gives some indices too seldom to tell whether it leaves others out.")
    is_tail = len(unseen) < max(map(len, epochs.first[0].batches))
    severity: Severity = "warning"
    if _drops_last(subject) and _lists_indices(sampler, SequentialSampler):
        severity = "warning" if subject.role else "note"
        fix = "Shuffle, so that drop_last drops other samples in each epoch. For evaluation, turn it off."
    elif is_tail:
        fix = "Shuffle all the indices first, and only then cut them to whole batches."
    else:
        fix = "Choose the samples anew in each epoch. If you mean to use only these, make them a Subset."
        is_listed = any(len(table) == np.count_nonzero(epochs.seen) for _, table in tables(sampler))
        is_few = len(unseen) < epochs.size / 10
        if is_listed or not (subject.role or is_few):
            severity = "note"
    examples = ", ".join(map(str, unseen[:4]))
    evidence = (
        f"Epoch after epoch, {len(unseen)} of the {wanted.sum()} indices never come, such as {examples}."
    )
    return _finding(severity, evidence, fix)


def _wanted(sampler: Any, size: int) -> np.ndarray:
    """Return for each index whether it is meant to come. A list of indices says so itself."""
    if not _lists_indices(sampler, SubsetRandomSampler):
        return np.ones(size, bool)
    return np.isin(np.arange(size), np.asarray(getattr(sampler, "indices", sampler)))


def _lists_indices(sampler: Any, other_kind: type) -> bool:
    is_list = isinstance(sampler, (*COLLECTIONS, range, np.ndarray, Tensor))
    return isinstance(sampler, other_kind) or (is_list and as_index(next(iter(sampler))) is not None)


def _drops_last(subject: Subject) -> bool:
    return isinstance(subject.loader.batch_sampler, BatchSampler) and subject.loader.batch_sampler.drop_last


def _too_long(sampler: Any) -> list[Finding]:
    if type(sampler) is SequentialSampler:
        return []
    raise Skip("the sampler's epoch is too long to count.")


def _check_stream(subject: Subject) -> list[Finding]:
    loader = subject.loader
    alone = subject.run(_count)
    again = subject.run(_count) if alone is not None else None
    if alone is None or again is None:
        raise Skip("the stream is too long to count.")
    if not again and (loader.persistent_workers or not loader.num_workers):
        evidence = "The stream is used up after one pass, so all later epochs are empty."
        fix = "Make a new iterator in each call of __iter__, and open the files there."
        return _finding("note" if subject.role == "eval" else "error", evidence, fix, "dataset")
    if alone != again:
        raise Skip("the stream's length changes from pass to pass.")
    shares = [alone]
    if 1 < loader.num_workers <= (_MAX_WORKERS if subject.can_fork else 2):
        pool = subject.workers if loader.num_workers == 2 else subject.new_pool(loader.num_workers)
        shares = [count or 0 for count in pool.run(_count)]
    if sum(shares) < alone:
        evidence = f"One worker gives {alone} samples, but {len(shares)} together give only {sum(shares)}."
        fix = "Share out the remainder too: give each worker the samples id, id + num_workers, and so on."
        return _finding("error" if subject.role == "eval" else "warning", evidence, fix, "dataset")
    dropped = sum(count % loader.batch_size for count in shares) if loader.batch_size else 0
    if subject.role == "eval" and loader.drop_last and dropped:
        evidence = f"drop_last leaves {dropped} of the {sum(shares)} samples out of the evaluation."
        return _finding("error", evidence, _FIX_EVALUATION, "dataset")
    return []


def _count(reader: Reader) -> int | None:
    """Return the length of the stream, or None if it is too long."""
    stream = reader.stream()
    count = sum(1 for _ in within(_MAX_SECONDS, stream, most=_MAX_COUNTED))
    return None if any(True for _ in stream) else count


def _finding(severity: Severity, evidence: str, fix: str, path: str = "sampler") -> list[Finding]:
    return [Finding("samples-unseen", severity, path, evidence, fix)]
