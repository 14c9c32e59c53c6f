"""Training data must come in a new order in each epoch, with its classes mixed and weighted as was meant."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np
from torch.utils.data import RandomSampler, SubsetRandomSampler, WeightedRandomSampler

from .._epochs import Epoch, samplers
from .._record import Record
from .._report import Finding, Severity, Skip

_MIN_KEYS = 6  # fewer can come in one order three times by chance
_MIN_BATCH = 4
_FIX_WEIGHTS = "Count the labels of the loader's own dataset, in its order, and pass (1 / counts)[labels]."


def check_shuffled(record: Record) -> list[Finding]:
    if record.job.role != "train":
        raise Skip('role is not "train".')
    if not _has_one_order(record) or _is_shuffled(record):
        return []
    evidence = "Every epoch takes the samples in the order of their indices."
    fix = "Pass shuffle=True, or a sampler that shuffles."
    if record.is_stream:
        evidence = "The stream gives its samples in the same order in every epoch."
        fix = "Shuffle the files or rows in __iter__, and mix them further in a large buffer."
    if _has_one_class_batches(record):
        evidence += " They are sorted by class, so most of a batch is one class."
        return [Finding("not-shuffled", "error", "sampler", evidence, fix)]
    return [Finding("not-shuffled", "warning", "sampler", evidence, fix)]


def check_epochs(record: Record) -> list[Finding]:
    """An order that was shuffled must be shuffled anew for each epoch."""
    job = record.job
    if job.role == "eval":
        raise Skip("the order of an evaluation does not matter.")
    if not _has_one_order(record):
        return []
    is_training = job.role or job.between_epochs
    if not _is_shuffled(record) or (record.is_stream and not is_training):
        raise Skip("the data was not seen to be shuffled for training.")
    holders = [node.value for node in record.held] if record.is_stream else list(samplers(job.loader))
    has_set_epoch = any(hasattr(type(holder), "set_epoch") for holder in holders)
    if has_set_epoch and job.between_epochs is None and not record.is_stream:
        raise Skip("the order depends on set_epoch, and no between_epochs was given.")
    if not is_training and not hasattr(holders[-1], "__dict__"):
        raise Skip("the sampler is a fixed list, and no role was given.")
    evidence = "The samples are shuffled, but they come in the same order in every epoch"
    fix = "Call set_epoch(epoch) before each epoch, with the number of that epoch."
    severity: Severity = "error" if is_training else "note"
    if not has_set_epoch:
        fix = "Shuffle in each call of __iter__, and do not seed the generator again with the same number."
    elif job.between_epochs:
        evidence += ", even after between_epochs"
    else:
        severity = "warning"
        evidence += " until set_epoch is called"
        fix += " If your loop does, pass that call as between_epochs."
    return [Finding("same-order", severity, "sampler", f"{evidence}.", fix)]


def check_batches(record: Record) -> list[Finding]:
    """Shuffling must mix the classes within each batch."""
    job = record.job
    if job.role == "eval":
        raise Skip("the order of an evaluation does not matter.")
    *_, sampler = samplers(job.loader)
    if job.loader.batch_size and type(sampler) in (RandomSampler, SubsetRandomSampler, WeightedRandomSampler):
        return []
    if job.role is None and (record.is_stream or not _is_shuffled(record)):
        raise Skip('role is not "train".')
    verdict = _has_one_class_batches(record)
    if verdict is None:
        raise Skip("there are too few class labels to compare.")
    evidence = "Samples of one batch have the same label far more often than any two samples do."
    fix = "Shuffle the samples themselves, not batches, files or a short stretch of sorted data."
    severity: Severity = "warning" if job.role else "note"
    return [Finding("one-class-batches", severity, "sampler", evidence, fix)] if verdict else []


def check_weights(record: Record) -> list[Finding]:
    *_, sampler = samplers(record.job.loader)
    if not isinstance(sampler, WeightedRandomSampler):
        raise Skip("the loader has no WeightedRandomSampler.")
    weights = sampler.weights.cpu().numpy()
    values, counts = np.unique(weights, return_counts=True)
    if len(values) == 1 or len(weights) != record.size:  # samples-unseen reports too few weights
        return []
    by_label = defaultdict(list)
    for read in record.first:
        by_label[read.label].append(weights[read.key])
    # Weights that give each group the same total are meant to balance something.
    balances = np.allclose(values * counts, values[0] * counts[0], rtol=0.01) and len(by_label) == len(values)
    fix = _FIX_WEIGHTS
    if not sampler.replacement and sampler.num_samples == len(weights):
        evidence = "Without replacement, every sample comes once in an epoch. The weights only sort them."
        fix = "Pass replacement=True."
    elif len(values) > len(weights) / 4:
        raise Skip("nearly every sample has a weight of its own.")
    elif np.allclose(values / values.sum(), counts / counts.sum(), rtol=0.01):
        evidence = (
            "Each weight is in proportion to the size of its group, which makes common samples commoner."
        )
    elif balances and count_minority(by_label) > len(record.first) / 10:
        evidence = (
            f"The weights balance {len(values)} groups, but samples of one class have different weights."
        )
    else:
        return []
    return [Finding("sampler-weights", "warning", "sampler", evidence, fix)]


def count_minority(groups: dict[Any, list[Any]]) -> int:
    """Count the values that are not the commonest of their group."""
    return sum(len(own) - max(Counter(own).values()) for own in groups.values())


def _has_one_order(record: Record) -> bool:
    """Tell whether every epoch gives the same keys, and each key or position the same sample again."""
    if not record.is_stream:
        first, *later = record.epochs.first
        if sum(map(len, first.batches)) < _MIN_KEYS or len(first.batches) == 1:
            raise Skip("an epoch is too short to have an order.")
        if any(_order(epoch) != _order(first) for epoch in later):
            return False
    passes = [record.run.first, record.run.again, *([record.later.first] if record.later else [])]
    count = min(len(each.reads) for each in passes)
    if count < _MIN_KEYS and record.is_stream:
        raise Skip("the stream gave too few samples to compare its orders.")
    if count < _MIN_KEYS:
        return True
    # A sample is the same if any leaf that tells samples apart is. Augmentation changes only the others.
    rows = [
        [{**read.hashes, None: tuple(read.trace.sources[:1])} for read in x.reads[:count]] for x in passes
    ]
    columns = {leaf: [tuple(row.get(leaf) for row in each) for each in rows] for leaf in rows[0][0]}
    telling = {leaf: len(set(each)) == 1 for leaf, each in columns.items() if len(set(each[0])) > 1}
    if record.is_stream or any(telling.values()):
        return any(telling.values())
    # The dataset may look the index up in a list that it shuffles, or pay no heed to it.
    return not (
        None in telling or record.first[0].label_path in telling or (telling and record.job.between_epochs)
    )


def _order(epoch: Epoch) -> bytes | str:
    return repr(epoch.batches) if epoch.indices is None else epoch.indices.tobytes()


def _is_shuffled(record: Record) -> bool:
    """Tell whether an order differs from the stored one. A stream shows that by its code or `set_epoch`."""
    if record.is_stream:
        has_code = {"shuffle", "permutation", "randperm", "sample", "permuted"} & record.run.users_names
        return record.run.follows_set_epoch or bool(has_code and not _has_one_class_batches(record))
    indices = record.epochs.first[0].indices
    return indices is None or bool((np.diff(indices) < 0).sum() > len(indices) // 20)


def _has_one_class_batches(record: Record) -> bool | None:
    """Return whether labels agree within batches far more than by chance, or None if that cannot be told."""
    labels = [read.label for read in record.run.first.reads]
    batches = [[read.label for read in batch.samples] for batch in record.run.first.batches]
    if record.is_stream:
        size = record.batch_size or 1
        batches = [labels[start : start + size] for start in range(0, len(labels), size)]
    batches = [batch for batch in batches if len(batch) >= _MIN_BATCH]
    if None in labels or len(labels) < 4 * _MIN_BATCH or len(batches) < 2:
        return None
    by_chance = _agreement([labels])
    if by_chance > 0.7:
        return None
    # Metric learning takes a few samples from each of a few classes, which can reach a half.
    needed = 0.35 if record.is_stream else 0.55
    return _agreement(batches) - by_chance > needed * (1 - by_chance)


def _agreement(batches: list[list[Any]]) -> float:
    """Return the share of the pairs within a batch that have one label."""
    alike = sum(count * (count - 1) for batch in batches for count in Counter(batch).values())
    return alike / sum(len(batch) * (len(batch) - 1) for batch in batches)
