"""Reading again must change a sample for training, through every random step, and not one for evaluation."""

import re
from collections import Counter

from torch.utils.data import Subset

from ...._core.tree import show
from .._leaves import content_hash
from .._record import Record
from .._report import Finding, Severity, Skip
from .._steps import random_steps
from .._tracing import IMAGE_SIZE

_DRAWING = re.compile(r"^(rand(om|n|int|range|n?_like)?|uniform|normal|choice|integers|get_params)$")
_AUGMENTING = re.compile(r"flip|mirror|^rot|crop|jitter|noise|aug|roll|eras|affine|bright", re.IGNORECASE)
_MIN_READS = 40  # so many miss a step that acts one time in five once in ten thousand audits
_FIX_SEED = "Do not seed in __getitem__. The loader gives each worker and each epoch a seed of its own."
_FIX_DISCARDED = "Keep each step's result, as in `image = flip(image)`, and return that. Check its chance."


def check_training(record: Record) -> list[Finding]:
    if record.job.role == "eval":
        raise Skip("an evaluation is not meant to be augmented.")
    if not any(read.content for read in record.first):
        raise Skip("the samples hold nothing to augment.")
    if not record.varying and isinstance(record.first[0].key, tuple):
        raise Skip("the sampler's keys may carry the seed.")
    states = Counter((name, draw) for read in record.first for name, draw in read.draws.items())
    for (name, _), count in states.most_common(1):
        if count >= max(4, len(record.first) / 3) and _has_real_images(record):
            evidence = f"Each read seeds {name} with the same number, so all samples get the same draws."
            return _finding("warning", name, evidence, _FIX_SEED)
    return _unused_step(record) or _idle_step(record) if record.varying else _never_varies(record)


def check_evaluation(record: Record) -> list[Finding]:
    if record.job.role != "eval":
        raise Skip('role is not "eval".')
    fix = "Give the evaluation data a transform of its own, without random steps."
    first, again = record.run.first, record.run.again
    if record.is_stream and (not again.reads or (record.varying and not first.ended)):
        raise Skip("the stream's samples cannot be read again in the same order.")
    reads = first.reads if first.ended else first.reads[: len(again.reads)]
    if record.is_stream and Counter(x.content for x in reads) != Counter(x.content for x in again.reads):
        path, evidence = "dataset", "Two passes over the stream give other samples."
    elif record.varying and not record.is_stream:
        leaf, key = next(iter(record.varying.items()))
        path = next((step for read in record.first for step, _ in read.trace.steps), "dataset")
        evidence = f"Reading dataset[{key!r}] again gives another {show(leaf)}."
        evidence += f" It passes through {_named(record, path)}." if path != "dataset" else ""
    elif record.varying_in_batches and not record.varying:
        path = "collate_fn"
        evidence = (
            f"Collating the same samples again gives another {show(record.varying_in_batches[0], 'batch')}."
        )
    elif record.varying_in_transform:
        path, evidence = "transform", "Given the same batch again, transform gives another result."
    else:
        return []
    return [Finding("random-evaluation", "error", path, evidence, fix)]


def _never_varies(record: Record) -> list[Finding]:
    """Find out why no two reads of a key differ, if there is a sign that they were meant to."""
    job = record.job
    names = record.run.users_names
    again = [read for reads in record.by_key for read in reads[1:]]
    draws = any(read.draws for read in again)
    draws_once = not draws and any(read.draws for read in record.first)
    has_random_code = any(map(_DRAWING.match, names))
    is_seeded = record.seeds and (has_random_code or draws)
    has_random_branch = has_random_code and any(map(_AUGMENTING.search, names)) and job.role
    called = [path for read in again for path, _ in read.trace.steps]
    if not (draws or draws_once or is_seeded or random_steps(record.held) or has_random_branch):
        if record.varying_in_batches:
            return []
        raise Skip("the dataset has no random step.")
    later = record.later.first.reads if record.later else []
    if any(one.differences(two) for one, two in zip(record.run.first.reads, later, strict=False)):
        return []  # it has a seed for each epoch, or a cache for each worker
    severity: Severity = "warning" if job.role else "note"
    is_as_stored = all(read.content == content_hash(read.source_image) for read in record.kept("sample"))
    if (is_seeded or draws_once) and (is_as_stored or not _has_real_images(record)):
        raise Skip("the dataset may make its samples from a seed.")
    if is_seeded:
        if job.between_epochs is None and any("epoch" in name for name in names):
            raise Skip("the draws depend on the epoch, and no between_epochs was given.")
        evidence = "Each read seeds its generator, so a sample gets the same draws in every epoch."
        return _finding(severity, "dataset", evidence, _FIX_SEED)
    if draws_once:
        evidence = "Only the first read of a sample draws random numbers. Later reads repeat its result."
        return _finding("warning", "dataset", evidence, "Cache the sample before it is augmented, not after.")
    if draws or called:
        are_symmetric = {read.levels.is_symmetric for read in record.first if read.levels} == {True}
        if not (has_random_code or called or job.role) or are_symmetric:
            raise Skip("the draws may have nothing to change.")
        if len(again) < _MIN_READS:
            raise Skip("the samples are too slow to read often enough.")
        evidence = (
            "Reading draws random numbers, and yet every read of an index gives exactly the same sample."
        )
        return _finding("warning", next(iter(called), "dataset"), evidence, _FIX_DISCARDED)
    if random_steps(record.held) or record.is_augmented:
        return _unused_step(record)
    evidence = "The dataset has code that augments at random, but no read reaches it."
    return _finding(
        severity, "dataset", evidence, "Check the flag or the name of the split that turns it on."
    )


def _unused_step(record: Record) -> list[Finding]:
    reads = record.reads + (record.later.first.reads if record.later else [])
    called = {path for read in reads for path, _ in read.trace.steps}
    unused = [path for path in random_steps(record.held) if path not in called]
    subsets = [node.path for node in record.held if type(node.value) is Subset]
    for path in unused:
        if any(path.startswith(f"{x}.") and not path.startswith(f"{x}.dataset") for x in subsets):
            evidence = f"{_named(record, path)} never runs, because a Subset only passes on indices."
            return _finding(
                "warning", path, evidence, "Wrap the Subset in a dataset that applies the transform."
            )
    if not unused or (record.is_augmented and record.job.role is None):
        return []
    severity: Severity = "warning" if record.job.role and not record.is_augmented else "note"
    evidence = f"The dataset holds {_named(record, unused[0])}, but never calls it."
    return _finding(
        severity, unused[0], evidence, "Apply it in the __getitem__ that the loader calls, at every read."
    )


def _idle_step(record: Record) -> list[Finding]:
    """Find a step that never changes its input, or that the samples do not miss when it is bypassed."""
    run = record.run
    steps = {path: node.value for path, node in random_steps(record.held).items()}
    for path, bypassed in run.bypassed.items():
        changes = [
            has_changed for read in bypassed.reads for step, has_changed in read.trace.steps if step == path
        ]
        is_missed = any(x.differences(y) for x, y in zip(bypassed.reads, run.replays[1].reads, strict=False))
        if not is_missed and None not in changes and changes.count(True) >= 2:
            evidence = f"{_named(record, path)} changes its input, but the sample is the same without it."
            return _finding("warning", path, evidence, _FIX_DISCARDED)
        changes += [
            x for each in run.rounds for read in each.reads for step, x in read.trace.steps if step == path
        ]
        step = steps.get(path)
        # A crop may find images of its own size, and a change of colour grey ones. A flip has no excuse.
        must_act = bool(re.search("Flip|Rotat|Mirror", type(step).__name__))
        is_idle = changes.count(False) == len(changes) >= _MIN_READS and getattr(step, "p", 1) >= 0.2
        if is_idle and not is_missed and (record.job.role or must_act):
            severity: Severity = "warning" if must_act and _has_real_images(record) else "note"
            evidence = f"{_named(record, path)} runs, but never changes its input."
            return _finding(severity, path, evidence, "Check its chance and its arguments.")
    return []


def _named(record: Record, path: str) -> str:
    return next((f"{path} ({type(node.value).__name__})" for node in record.held if node.path == path), path)


def _has_real_images(record: Record) -> bool:
    return any(x.trace.files or any(row.size >= IMAGE_SIZE for row in x.trace.rows) for x in record.first)


def _finding(severity: Severity, path: str, evidence: str, fix: str) -> list[Finding]:
    return [Finding("augmentation-off", severity, path, evidence, fix)]
