"""Finds augmentation that never runs, whose result is thrown away, or that draws the same in every epoch."""

import itertools
import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from torch.utils.data import Subset

from ...._core.state import walk
from ..._clock import within
from .._fields import objects_to_dicts
from .._parts import content_hash, numeric_leaves
from .._reader import Reader
from .._report import Finding, Severity, Skip
from .._steps import intercepting, random_steps
from .._subject import Subject
from .._survey import MIN_READS, Survey, varying_leaves

_DRAWING = re.compile(r"^(rand(om|n|int|range|n?_like)?|uniform|normal|choice|integers|get_params)$")
_AUGMENTING = re.compile(r"flip|mirror|^rot|crop|jitter|noise|aug|roll|eras|affine|bright", re.IGNORECASE)
_MAX_STEPS = 8
_MAX_SECONDS = 0.5  # for each step
_FIX_UNUSED = "Apply it in the __getitem__ that the loader calls, at every read."
_FIX_SEED = "Do not seed in __getitem__. The loader gives each worker and each epoch a seed of its own."
_FIX_DISCARDED = "Keep each step's result, as in `image = flip(image)`, and return that. Check its chance."


def check(subject: Subject) -> list[Finding]:
    if subject.role == "eval":
        raise Skip("an evaluation is not meant to be augmented.")
    seen = subject.survey
    if not any(read.content for read in seen.first):
        raise Skip("the samples hold nothing to augment.")
    if seen.varying():
        return (
            _one_seed(subject, seen) or _unused_step(subject, seen, varies=True) or _idle_step(subject, seen)
        )
    if subject.reader.other_keys and isinstance(seen.keys[0], tuple):
        raise Skip("the sampler's keys may carry the seed.")
    return _one_seed(subject, seen) or _never_varies(subject, seen)


def _one_seed(subject: Subject, seen: Survey) -> list[Finding]:
    """Find a generator that ends in one state after the reads of most keys."""
    states = Counter(draw for read in seen.first for draw in read.draws.items())
    for (name, _), count in states.most_common(1):
        if count >= max(4, len(seen.keys) / 3) and _has_real_images(seen):
            evidence = f"Each read seeds {name} with the same number, so all samples get the same draws."
            return _finding("warning", name, evidence, _FIX_SEED)
    return []


def _never_varies(subject: Subject, seen: Survey) -> list[Finding]:
    """Find out why no two reads of a key differ, if there is a sign that they were meant to."""
    again = [read for reads in seen.reads for read in reads[1:]]
    draws = any(read.draws for read in again)
    draws_once = not draws and any(read.draws for read in seen.first)
    has_random_code = any(map(_DRAWING.match, seen.names))
    is_seeded = seen.seeds and (has_random_code or draws)
    has_random_branch = has_random_code and any(map(_AUGMENTING.search, seen.names))
    if not (draws or draws_once or is_seeded or seen.steps or (has_random_branch and subject.role)):
        if any(map(varying_leaves, seen.batches)):
            return []
        raise Skip("the dataset has no random step.")
    if _varies_later(subject, seen) or subject.has_error("stale-workers"):
        return []
    severity: Severity = "warning" if subject.role else "note"
    if is_seeded:
        if subject.between_epochs is None and any("epoch" in name for name in seen.names):
            raise Skip("the draws depend on the epoch, and no between_epochs was given.")
        if not _has_real_images(seen):
            raise Skip("the dataset may make its samples from a seed.")
        evidence = "Each read seeds its generator, so a sample gets the same draws in every epoch."
        return _finding(severity, "dataset", evidence, _FIX_SEED)
    if draws_once:
        if not _has_real_images(seen):
            raise Skip("the dataset may make its samples from a seed.")
        evidence = "Only the first read of a sample draws random numbers. Later reads repeat its result."
        return _finding("warning", "dataset", evidence, "Cache the sample before it is augmented, not after.")
    if draws or seen.calls:
        return _draws_in_vain(subject, seen, is_meant=has_random_code or bool(seen.calls))
    if seen.steps:
        return _unused_step(subject, seen, varies=False)
    if subject.has_transform or any(map(varying_leaves, seen.batches)):
        return []
    evidence = "The dataset has code that augments at random, but no read reaches it."
    return _finding(
        severity, "dataset", evidence, "Check the flag or the name of the split that turns it on."
    )


def _draws_in_vain(subject: Subject, seen: Survey, is_meant: bool) -> list[Finding]:
    measured = [read.levels for read in seen.first if read.levels]
    if not (is_meant or subject.role) or (measured and all(levels.is_symmetric for levels in measured)):
        raise Skip("the draws may have nothing to change.")
    if seen.rereads < MIN_READS:
        raise Skip("the samples are too slow to read often enough.")
    evidence = "Reading draws random numbers, and yet every read of an index gives exactly the same sample."
    return _finding("warning", next(iter(seen.calls), "dataset"), evidence, _FIX_DISCARDED)


def _unused_step(subject: Subject, seen: Survey, varies: bool) -> list[Finding]:
    unused = [path for path in seen.steps if not seen.calls[path]]
    can_change = subject.between_epochs or subject.between_batches or subject.loader.num_workers
    if unused and can_change and (varies or subject.between_batches) and subject.can_fork:
        unused = [path for path in unused if not subject.later_survey.calls[path]]
    if not unused or (subject.findings.get("shared-transform") and not varies):
        return []
    subsets = [node.path for node in walk(subject.reader.roots()) if type(node.value) is Subset]
    for path, subset in itertools.product(unused, subsets):
        if path.startswith(f"{subset}.") and not path.startswith(f"{subset}.dataset"):
            evidence = f"{path} ({seen.steps[path]}) never runs, because a Subset only passes on indices."
            return _finding(
                "warning", path, evidence, "Wrap the Subset in a dataset that applies the transform."
            )
    is_augmented = varies or subject.has_transform or any(map(varying_leaves, seen.batches))
    if is_augmented and subject.role is None:
        return []
    path = unused[0]
    severity: Severity = "warning" if subject.role and not is_augmented else "note"
    return _finding(
        severity, path, f"The dataset holds {path} ({seen.steps[path]}), but never calls it.", _FIX_UNUSED
    )


def _idle_step(subject: Subject, seen: Survey) -> list[Finding]:
    """Bypass one step after another, and find one that the samples do not miss."""
    if subject.reader.is_stream:
        return []
    for path in list(seen.calls)[:_MAX_STEPS]:
        changes = subject.run(partial(_changes_in_vain, path, seen.keys))
        step = f"{path} ({seen.steps[path]})"
        if changes:
            evidence = f"{step} changes its input, but the sample is the same without it."
            return _finding("warning", path, evidence, _FIX_DISCARDED)
        # A crop may find images of its own size, and a change of colour grey ones. A flip has no excuse.
        must_act = bool(re.search("Flip|Rotat|Mirror", seen.steps[path]))
        if changes is not None and (subject.role or must_act):
            evidence = f"{step} runs, but never changes its input."
            severity: Severity = "warning" if must_act and _has_real_images(seen) else "note"
            return _finding(severity, path, evidence, "Check its chance and its arguments.")
    return []


def _changes_in_vain(path: str, keys: list[Any], reader: Reader) -> bool | None:
    """Return whether the step ever changed its input. Return None if it has, or may have, an effect."""
    steps = {path: random_steps(reader.roots()[:1])[path]}
    changes = []

    def bypass(path: str, run: Callable[[], Any], inputs: Any) -> Any:
        before = _hashes(inputs)
        result = run()
        if _hashes(inputs) != before:
            raise Skip("the step works in place.")
        changes.append(_hashes(result) != before)
        return inputs

    def read(key: Any, seed: int) -> list[str]:
        reader.seed(seed)
        return _hashes(reader.sample(key))

    for seed, key in enumerate(within(_MAX_SECONDS, itertools.cycle(keys), least=12, most=MIN_READS)):
        usual = read(key, seed)
        try:
            with intercepting(steps, bypass):
                if read(key, seed) != usual:
                    return None
        except Exception:
            return None
    if sum(changes) >= len(changes) / 10 and sum(changes) >= 4:
        return True
    return (
        False
        if len(changes) >= MIN_READS and not any(changes) and getattr(steps[path], "p", 1) >= 0.2
        else None
    )


def _hashes(tree: Any) -> list[str]:
    return [content_hash(values) for _, values in numeric_leaves(objects_to_dicts(tree))]


def _varies_later(subject: Subject, seen: Survey) -> bool:
    """Return whether a later epoch gives other samples, as with a seed for the epoch or a worker's cache."""
    starts_anew = subject.loader.num_workers and not subject.loader.persistent_workers
    if not (starts_anew or subject.between_epochs or subject.between_batches):
        return False
    later = subject.later_survey
    before = dict(zip(map(repr, seen.keys), seen.first, strict=True))
    pairs = ([before.get(repr(key), read), read] for key, read in zip(later.keys, later.first, strict=True))
    return any(map(varying_leaves, pairs)) or bool(later.varying())


def _has_real_images(seen: Survey) -> bool:
    return any(read.source.files or read.source.stored_images for read in seen.first)


def _finding(severity: Severity, path: str, evidence: str, fix: str) -> list[Finding]:
    return [Finding("augmentation-off", severity, path, evidence, fix)]
