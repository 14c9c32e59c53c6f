"""Finds samples that pair their image with the labels of another."""

import functools
import itertools
import os
import re
from collections import Counter, defaultdict
from contextlib import suppress

from ...._core.state import walk
from .._report import Finding, Severity, Skip
from .._subject import Subject

_MAX_LISTED = 200_000
_LABEL_FOLDER = re.compile(r"mask|label|annot|seg|target|depth|flow|disp|truth|gt|clean|hr|trimap|map")
_FIX = "Make the label file's name from the image's name. Two listings of folders need not be in one order."


def check(subject: Subject) -> list[Finding]:
    outcomes = []
    for compare in (_compare_files, _compare_rows, _compare_folders):
        with suppress(Skip):
            outcomes.append(compare(subject))
    if not outcomes:
        raise Skip("the labels could not be traced to a file, a list or a folder of their own.")
    return next(filter(None, outcomes), [])


def _compare_rows(subject: Subject) -> list[Finding]:
    """A list of images and a list of labels are meant to be equally long, and read at the same row."""
    images = [table for table in subject.lookups if table.holds_images]
    targets = [table for table in subject.lookups if table.holds_targets]
    if len(images) != 1 or not targets:
        raise Skip()
    (image,) = images
    for target in targets:
        crossed = [pair for pair in zip(image.rows, target.rows, strict=True) if pair[0] != pair[1]]
        if crossed and image.length == target.length:
            evidence = f"One sample pairs {image.path}[{crossed[0][0]}] with {target.path}[{crossed[0][1]}]."
        elif not crossed and image.length != target.length:
            evidence = (
                f"{image.path} has {image.length} rows and {target.path} has {target.length}, "
                "but a sample takes the same row of both."
            )
        else:
            continue
        fix = "Filter, shuffle and index the images and their labels together, or keep one list of pairs."
        is_forecast = {later - row for row, later in zip(image.rows, target.rows, strict=True)} == {1}
        severity: Severity = "note" if is_forecast and subject.survey.first[0].label is None else "warning"
        return [Finding("labels-mismatched", severity, target.path, evidence, fix)]
    return []


def _compare_folders(subject: Subject) -> list[Finding]:
    """Where there is a folder for each class, the files of one folder are meant to have one label."""
    labels = defaultdict(list)
    for read, *again in subject.survey.reads:
        if any(other.label != read.label for other in again):  # it is drawn, as a rotation to predict is
            raise Skip()
        if len(read.source.files) == 1 and isinstance(read.label, int | str):
            labels[os.path.basename(os.path.dirname(read.source.files[0]))].append(read.label)
    counts = Counter(itertools.chain.from_iterable(labels.values()))
    if len(labels) < 2 or len(labels) != len(counts) or subject.findings.get("samples-replaced"):
        raise Skip()
    odd = sum(len(own) - max(Counter(own).values()) for own in labels.values())
    if odd <= counts.total() / 10:
        return []
    held = (node.value for node in walk(subject.reader.roots()[:1]) if "class" in node.name.lower())
    are_named = any(
        isinstance(names, list | tuple | dict) and labels.keys() <= set(map(str, names)) for names in held
    )
    if not are_named and sorted(counts.values()) != sorted(map(len, labels.values())):
        raise Skip()
    evidence = (
        f"The files lie in {len(labels)} folders, one for each class, but {odd} of the {counts.total()} that "
        "were read have another label than most of their folder."
    )
    fix = "Unless the labels are noisy on purpose, sort and shuffle the files and their labels together."
    is_chance = odd > 0.7 * counts.total() * (1 - 1 / len(labels))
    severity: Severity = "warning" if are_named and is_chance else "note"
    return [Finding("labels-mismatched", severity, "dataset", evidence, fix)]


def _compare_files(subject: Subject) -> list[Finding]:
    """Two folders whose files have the same names or numbers are meant to be paired by them."""
    seen = subject.survey
    steady = [
        reads[0].source.files for reads in seen.reads if reads[0].source.files == reads[-1].source.files
    ]
    pairs = [files for files in steady if len(files) == 2 and len(set(map(os.path.dirname, files))) == 2]
    if not pairs:
        raise Skip()
    names_in = functools.cache(_names_in)
    crossed = []
    for first, second in pairs:
        ours, theirs = (names_in(os.path.dirname(file)) for file in (first, second))
        are_paired = len(ours & theirs) >= 0.8 * max(len(ours), len(theirs), 2)
        is_shifted = len(ours) == len(theirs) and ours != theirs and _is_renumbered(ours, theirs)
        if are_paired and not is_shifted and _name(first) != _name(second):
            crossed.append((first, second))
    if not crossed:
        return []
    first, second = (os.path.join(*file.split(os.sep)[-2:]) for file in crossed[0])
    evidence = (
        f"One sample reads {first} with {second}, although the two folders hold files of the same names. "
        f"That goes for {len(crossed)} of the {len(seen.keys)} samples that were read."
    )
    common = os.path.commonpath(crossed[0])
    are_labels = any(_LABEL_FOLDER.search(file.removeprefix(common).lower()) for file in crossed[0])
    severity: Severity = "error" if are_labels else "warning" if len(crossed) > len(seen.keys) / 2 else "note"
    return [Finding("labels-mismatched", severity, "dataset", evidence, _FIX)]


def _name(file: str) -> tuple[int, ...] | str:
    """Return what a file has in common with its partner: its numbers, or else its name."""
    stem = os.path.basename(file).partition(".")[0]
    return tuple(map(int, re.findall(r"\d+", stem))) or stem


def _names_in(folder: str) -> set[tuple[int, ...] | str]:
    with os.scandir(folder) as entries:
        return {_name(entry.name) for entry in itertools.islice(entries, _MAX_LISTED)}


def _is_renumbered(*folders: set[tuple[int, ...] | str]) -> bool:
    """Return whether each folder counts its files without a gap, as when one starts at 0 and one at 1."""
    numbers = [[name[-1] for name in names if isinstance(name, tuple)] for names in folders]
    return all(own and max(own) - min(own) + 1 == len(own) for own in numbers)
