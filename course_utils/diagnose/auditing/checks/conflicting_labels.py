"""Finds one picture that the dataset holds twice, under two classes."""

from collections import defaultdict
from functools import partial
from typing import Any

from ..._clock import within
from .._fields import objects_to_dicts
from .._reader import Reader
from .._report import Finding, Severity, Skip
from .._sources import Source
from .._subject import Subject
from .._survey import Read, summarise

_MAX_GROUPS = 200
_MAX_SECONDS = 1.0


def check(subject: Subject) -> list[Finding]:
    seen = subject.survey
    labels = [read.label for read in seen.first]
    if subject.reader.is_stream or None in labels or len(set(labels)) > 0.9 * len(labels) > 0:
        raise Skip("the samples have no class label that repeats, or no index.")
    if not any(read.levels for read in seen.first):
        raise Skip("the samples hold no images.")
    if subject.findings.get("samples-replaced"):
        raise Skip("an index does not always give its own sample.")
    groups = defaultdict(list)
    for entry in subject.catalogue:
        if entry.content is not None:
            groups[entry.content].append(entry.key)
    copies = [keys[:4] for keys in groups.values() if len(keys) > 1]
    conflicts = subject.run(partial(_conflicts, copies)) if copies else []
    if not conflicts:
        return []
    (key, label), (other_key, other_label) = conflicts[0]
    evidence = (
        f"dataset[{key!r}] and dataset[{other_key!r}] are the same picture, with the labels {label!r} and "
        f"{other_label!r}. Pictures with more than one label: {len(conflicts)} of {len(groups)}."
    )
    fix = "Remove the wrong copy. If both labels are right, give the picture once, with a row of 0 and 1."
    severity: Severity = "warning" if len(conflicts) >= len(groups) / 200 else "note"
    return [Finding("conflicting-labels", severity, "dataset", evidence, fix)]


def _conflicts(copies: list[list[Any]], reader: Reader) -> list[list[tuple[Any, Any]]]:
    """Read each group with equal draws. Return two keys with their labels where only the labels differ."""
    conflicts = []
    for keys in within(_MAX_SECONDS, copies, most=_MAX_GROUPS):
        alike: dict[str, dict[Any, Any]] = defaultdict(dict)
        for key in keys:
            reader.seed(0)
            read = Read(Source())
            summarise(read, objects_to_dicts(reader.sample(key)), measure=False)
            # A question or a box beside the picture may explain its label. A name or an index does not.
            inputs = [
                content
                for path, content in read.hashes.items()
                if path != read.label_path and (path in read.arrays or " " in content)
            ]
            alike[repr(inputs)].setdefault(read.label, key)
        pairs = ([(key, label) for label, key in labels.items()] for labels in alike.values())
        conflicts += [pair[:2] for pair in pairs if len(pair) > 1][:1]
    return conflicts
