"""Finds a `__len__` that stops short of the data, or that miscounts an epoch."""

import math
import re
from collections.abc import Sized
from contextlib import suppress
from typing import Any

from torch.utils.data import Dataset

from ...._core.introspection import is_library
from ...._core.state import walk
from ..._isolation.sandbox import report_activity
from .._epochs import rank_count
from .._fields import objects_to_dicts
from .._parts import numeric_leaves
from .._reader import Reader
from .._report import Finding, Severity, Skip
from .._sources import Watcher, tables
from .._subject import Subject

_MAX_DATASETS = 8
_LIMIT_NAME = re.compile(r"limit|max|subs|first|debug|take|cap|per_epoch|epoch_")


def check(subject: Subject) -> list[Finding]:
    seen = subject.survey
    loader = subject.loader
    if subject.reader.is_stream:
        promised = _length(loader.dataset)
        if promised is None or not seen.ended or rank_count(loader) > 1:
            raise Skip("the stream has no length, or is too long to count.")
        if promised == len(seen.keys):
            return []
        evidence = f"len(dataset) is {promised}, but the stream gives {len(seen.keys)} samples."
        severity: Severity = "warning" if subject.role and promised > len(seen.keys) else "note"
        fix = (
            "Look for samples that are left in a buffer at the end. Else return the true count from __len__."
        )
        return [Finding("wrong-length", severity, "dataset", evidence, fix)]
    findings = [_finding(subject, *short) for short in subject.run(_short_datasets)]
    counts = {(epoch.promised, len(epoch.batches)) for epoch in subject.epochs.first if epoch.ended}
    if len(counts) == 1 and not findings:
        ((promised, actual),) = counts
        if promised not in (None, actual) and actual:
            evidence = f"len(loader) is {promised}, but every epoch has {actual} batches."
            fix = "Make the sampler's __len__ count what it yields. Schedules and trainers go by it."
            findings.append(Finding("wrong-length", "warning", "sampler", evidence, fix))
    return findings


def _finding(subject: Subject, path: str, name: str, length: int, rows: int, has_limit: bool) -> Finding:
    batches = rows / (subject.loader.batch_size or 1)
    is_slip = length in (rows - 1, math.floor(batches), math.ceil(batches)) or length <= 4
    severity: Severity = "warning" if (is_slip or subject.role) and not has_limit else "note"
    evidence = (
        f"len({path}) is {length}, but {path}.{name} has {rows} rows, and the last of them can be read."
    )
    fix = "Return the number of samples from __len__. To use only some on purpose, make a Subset."
    return Finding("wrong-length", severity, path, evidence, fix)


def _short_datasets(reader: Reader) -> list[tuple[str, str, int, int, bool]]:
    """Describe each dataset whose indices go on to the end of a table that is longer than its length."""
    nodes = (node for node in walk(reader.roots()[:1]) if not is_library(node.value))
    datasets = [node for node in nodes if isinstance(node.value, Dataset) or node.value is reader.dataset]
    found = []
    for node in datasets[:_MAX_DATASETS]:
        dataset = node.value
        length = _length(dataset)
        attributes = getattr(dataset, "__dict__", {})
        held = [*tables(dataset), *((name, x) for name, x in attributes.items() if not isinstance(x, str))]
        names_by_rows = {_length(table) or 0: name for name, table in reversed(held)}
        for rows, name in names_by_rows.items():
            if not length or rows <= length:
                continue
            first, *beyond = (_ranks(dataset, index) for index in (0, length, rows - 1, rows))
            if first and any(first) and beyond == [first, first, None]:
                limits = (value for key, value in attributes.items() if _LIMIT_NAME.search(key))
                has_limit = any(isinstance(value, int) and value == length for value in limits)
                found.append((node.path, name, length, rows, has_limit))
                break
    return found


def _ranks(dataset: Any, index: int) -> list[int] | None:
    """Return the number of dimensions of each leaf, or None if the read meets any exception."""
    report_activity(f"reading dataset[{index}]")
    with suppress(Exception), Watcher(stop_at="exception").watching():  # it might retry for ever
        sample = objects_to_dicts(dataset[index])
        return [values.ndim for _, values in numeric_leaves(sample)]
    return None


def _length(value: Any) -> int | None:
    with suppress(Exception):
        return len(value) if isinstance(value, Sized) else None
    return None
