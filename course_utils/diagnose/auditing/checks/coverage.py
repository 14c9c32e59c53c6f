"""Each sample must come: in some epoch of a training, once in an evaluation, and as often as `len` says."""

import math
import re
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

from ...._core.state import COLLECTIONS, length
from .._epochs import rank_count, samplers
from .._leaves import as_index
from .._record import Record
from .._report import Finding, Severity, Skip

_FIX_EVALUATION = "Evaluate with drop_last=False, and with a sampler that gives each index once."
_LIMIT_NAME = re.compile(r"limit|max|subs|first|debug|take|cap|per_epoch|epoch_")


def check_unseen(record: Record) -> list[Finding]:
    if record.is_stream:
        return _unseen_in_stream(record)
    *_, sampler = samplers(record.job.loader)
    size = len(record.epochs.seen)
    if not record.epochs.first[-1].batches:
        evidence = "The sampler is used up after one epoch, so all later epochs are empty."
        return _unseen("error", evidence, "Pass a list or a Sampler, not an iterator or a generator.")
    if not size or record.epochs.first[0].indices is None:
        raise Skip("the dataset has no length, or the sampler's keys are not indices.")
    if isinstance(sampler, WeightedRandomSampler) and (count := len(sampler.weights)) < size:
        evidence = f"The sampler has {count} weights, so it draws only the first {count} of {size} samples."
        return _unseen("error", evidence, "Give it one weight for each sample: class_weights[labels].")
    source = sampler.data_source if type(sampler) in (RandomSampler, SequentialSampler) else None
    if source is not None and source is not record.job.loader.dataset and len(source) < size:
        evidence = f"The sampler was made for {len(source)} samples, but the dataset has {size}."
        severity: Severity = "note" if isinstance(source, range) else "warning"
        return _unseen(severity, evidence, "Build it from the loader's dataset.")
    wanted = np.ones(size, bool)
    if isinstance(sampler, SubsetRandomSampler) or _lists_indices(sampler):  # the list says which are meant
        wanted = np.isin(np.arange(size), np.asarray(getattr(sampler, "indices", sampler)))
    check = _unseen_in_evaluation if record.job.role == "eval" else _unseen_in_training
    return check(record, sampler, wanted)


def check_empty(loader: DataLoader[Any]) -> list[Finding]:
    """Find out whether a loader that gives nothing drops its only batch."""
    sampler = next(samplers(loader)).sampler if _drops_last(loader) else ()
    if not (isinstance(sampler, Sized) and len(sampler)):
        raise Skip("the loader gives no samples.")
    evidence = f"The {len(sampler)} samples do not fill one batch, so drop_last leaves them all out."
    return _unseen("error", evidence, "Pass drop_last=False, or a smaller batch_size.")


def check_repeats(record: Record) -> list[Finding]:
    if record.job.role != "eval":
        raise Skip('role is not "eval".')
    if record.is_stream or (epoch := record.epochs.first[0]).indices is None or not epoch.ended:
        raise Skip("the sampler's epoch cannot be counted.")
    loader = record.job.loader
    if extra := len(epoch.indices) - len(np.unique(epoch.indices)):
        evidence = f"An epoch has {len(epoch.indices)} samples, and {extra} of them are repeats."
        if _draws_tasks(record):
            evidence += " That is fine if each batch is a task, as in few-shot learning."
            return [Finding("samples-repeated", "note", "sampler", evidence, _FIX_EVALUATION)]
        return [Finding("samples-repeated", "error", "sampler", evidence, _FIX_EVALUATION)]
    reads = [read for read in record.first if read.trace.files and read.content]
    extra = len(reads) - len({(*read.trace.files, *read.hashes.values()) for read in reads})
    if extra > len(reads) / 50:
        evidence = (
            f"Of {len(reads)} indices that were read, {extra} repeat the file and the labels of another."
        )
        fix = "List each file once, and let __len__ return the length of that list."
        return [Finding("samples-repeated", "warning", "dataset", evidence, fix)]
    ranks = rank_count(loader)
    padding = ranks * len(epoch.indices) - len(record.epochs.seen)
    if 0 < padding < ranks and hasattr(loader.sampler, "total_size"):
        evidence = f"To give {ranks} processes equal shares, the sampler repeats {padding} of the samples."
        fix = "Return each sample's index with it, and count it once when you gather the results."
        return [Finding("samples-repeated", "note", "sampler", evidence, fix)]
    return []


def check_length(record: Record) -> list[Finding]:
    job = record.job
    severity: Severity
    if record.is_stream:
        whole = (record.alone or record.run).first
        if record.size is None or not whole.ended:
            raise Skip("the stream has no length, or is too long to count.")
        if record.size == len(whole.reads):
            return []
        evidence = f"len(dataset) is {record.size}, but the stream gives {len(whole.reads)} samples."
        severity = "warning" if job.role and record.size > len(whole.reads) else "note"
        fix = (
            "Look for samples that are left in a buffer at the end. Else return the true count from __len__."
        )
        return [Finding("wrong-length", severity, "dataset", evidence, fix)]
    for path, table, size, rows in record.readable_beyond:
        batches = rows / (job.loader.batch_size or 1)
        is_slip = size in (rows - 1, math.floor(batches), math.ceil(batches)) or size <= 4
        has_limit = any(
            _LIMIT_NAME.search(x.name) and type(x.value) is int and x.value == size for x in record.held
        )
        severity = "warning" if (is_slip or job.role) and not has_limit else "note"
        evidence = f"len({path}) is {size}, but {table} has {rows} rows, and the last of them can be read."
        fix = "Return the number of samples from __len__. To use only some on purpose, make a Subset."
        return [Finding("wrong-length", severity, path, evidence, fix)]
    counts = {(epoch.promised, len(epoch.batches)) for epoch in record.epochs.first if epoch.ended}
    for promised, actual in counts:
        if len(counts) == 1 and promised not in (None, actual):
            evidence = f"len(loader) is {promised}, but every epoch has {actual} batches."
            fix = "Make the sampler's __len__ count what it yields. Schedules and trainers go by it."
            return [Finding("wrong-length", "warning", "sampler", evidence, fix)]
    return []


def _unseen_in_evaluation(record: Record, sampler: Any, wanted: np.ndarray) -> list[Finding]:
    loader = record.job.loader
    epoch: Any = record.epochs.first[0]
    ranks = rank_count(loader)
    if not epoch.ended:
        if type(sampler) is not SequentialSampler:
            raise Skip("the sampler's epoch is too long to count.")
        missing = len(wanted) % len(epoch.batches[0]) if _drops_last(loader) else 0
    elif ranks > 1:
        missing = int(wanted.sum()) - ranks * len(epoch.indices)
        if not any(getattr(one, "drop_last", False) for one in samplers(loader)):
            raise Skip(f"the sampler serves one of {ranks} processes.")
    elif _draws_tasks(record):
        raise Skip("the batch sampler draws each batch apart from the others.")
    else:
        missing = len(np.setdiff1d(np.flatnonzero(wanted), epoch.indices))
    cause = "drop_last" if _drops_last(loader) else "The sampler"
    evidence = f"{cause} leaves {missing} of the {wanted.sum()} samples out of the evaluation."
    return _unseen("error", evidence, _FIX_EVALUATION) if missing > 0 else []


def _unseen_in_training(record: Record, sampler: Any, wanted: np.ndarray) -> list[Finding]:
    job, epochs = record.job, record.epochs
    unseen = np.flatnonzero(wanted & (epochs.seen == 0))
    if not len(unseen) or type(sampler) in (RandomSampler, SubsetRandomSampler, WeightedRandomSampler):
        return []
    if (ranks := rank_count(job.loader)) > 1:
        raise Skip(f"the sampler serves one of {ranks} processes.")
    has_set_epoch = any(hasattr(one, "set_epoch") for one in samplers(job.loader))
    if job.between_epochs is None and has_set_epoch and epochs.first[0].batches == epochs.first[-1].batches:
        raise Skip("the sampler has set_epoch, and no between_epochs was given.")
    if not (epochs.first[0].ended and epochs.is_settled):
        raise Skip(
            "the sampler gives too many indices, or some too seldom, to tell whether it leaves any out."
        )
    severity: Severity = "warning"
    if _drops_last(job.loader) and (isinstance(sampler, SequentialSampler) or _lists_indices(sampler)):
        severity = "warning" if job.role else "note"
        fix = "Shuffle, so that drop_last drops other samples in each epoch. For evaluation, turn it off."
    elif len(unseen) < max(map(len, epochs.first[0].batches)):
        fix = "Shuffle all the indices first, and only then cut them to whole batches."
    else:
        fix = "Choose the samples anew in each epoch. If you mean to use only these, make them a Subset."
        is_listed = int((epochs.seen > 0).sum()) in map(length, getattr(sampler, "__dict__", {}).values())
        if is_listed or not (job.role or len(unseen) < len(wanted) / 10):
            severity = "note"
    examples = ", ".join(map(str, unseen[:4]))
    evidence = (
        f"Epoch after epoch, {len(unseen)} of the {wanted.sum()} indices never come, such as {examples}."
    )
    return _unseen(severity, evidence, fix)


def _unseen_in_stream(record: Record) -> list[Finding]:
    loader = record.job.loader
    is_evaluation = record.job.role == "eval"
    if not all(run.first.ended for run in (*record.workers, record.alone or record.run)):
        raise Skip("the stream is too long to count.")
    if not record.run.again.reads and (loader.persistent_workers or not loader.num_workers):
        evidence = "The stream is used up after one pass, so all later epochs are empty."
        fix = "Make a new iterator in each call of __iter__, and open the files there."
        return _unseen("note" if is_evaluation else "error", evidence, fix, "dataset")
    shares = [len(run.first.reads) for run in record.workers]
    if shares[0] != len(record.run.again.reads):
        raise Skip("the stream's length changes from pass to pass.")
    if record.alone and sum(shares) < (alone := len(record.alone.first.reads)):
        evidence = f"One worker gives {alone} samples, but {len(shares)} together give only {sum(shares)}."
        fix = "Share out the remainder too: give each worker the samples id, id + num_workers, and so on."
        return _unseen("error" if is_evaluation else "warning", evidence, fix, "dataset")
    if is_evaluation and loader.drop_last and (dropped := sum(x % (loader.batch_size or 1) for x in shares)):
        evidence = f"drop_last leaves {dropped} of the {sum(shares)} samples out of the evaluation."
        return _unseen("error", evidence, _FIX_EVALUATION, "dataset")
    return []


def _draws_tasks(record: Record) -> bool:
    """Tell whether a batch sampler of the user's draws each batch apart from the others.

    Such draws repeat some indices and miss others, or else come many times. Padding does neither.
    """
    epoch = record.epochs.first[0]
    count, distinct = len(epoch.keys), len(set(map(repr, epoch.keys)))
    is_own = not isinstance(record.job.loader.batch_sampler, BatchSampler | None)
    return is_own and (distinct < min(count, len(record.epochs.seen)) or count > 2 * distinct)


def _lists_indices(sampler: Any) -> bool:
    is_list = isinstance(sampler, (*COLLECTIONS, range, np.ndarray, Tensor))
    return is_list and as_index(next(iter(sampler))) is not None


def _drops_last(loader: DataLoader[Any]) -> bool:
    return isinstance(loader.batch_sampler, BatchSampler) and loader.batch_sampler.drop_last


def _unseen(severity: Severity, evidence: str, fix: str, path: str = "sampler") -> list[Finding]:
    return [Finding("samples-unseen", severity, path, evidence, fix)]
