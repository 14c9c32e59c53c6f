"""An image must come with its own labels, and always with the same ones."""

import functools
import itertools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from torchvision.tv_tensors import Mask

from ...._core.leaves import key_words, says
from .._reads import Read
from .._record import Record
from .._report import Finding, Severity, Skip
from .._tracing import IMAGE_SIZE, Row
from .order import count_minority

_MAX_LISTED = 200_000
_LABEL_FOLDER = re.compile(r"mask|label|annot|seg|target|depth|flow|disp|truth|gt|clean|hr|trimap|map")
_FIX = "Make the label file's name from the image's name. Two listings of folders need not be in one order."


def check_pairing(record: Record) -> list[Finding]:
    outcomes = []
    for compare in (_compare_files, _compare_rows, _compare_folders):
        with suppress(Skip):
            outcomes.append(compare(record))
    if not outcomes:
        raise Skip("the labels could not be traced to a file, a list or a folder of their own.")
    return next(filter(None, outcomes), [])


def check_conflicts(record: Record) -> list[Finding]:
    """Keys whose sources are equal must not differ in their label alone."""
    labels = [read.label for read in record.first]
    has_classes = None not in labels and len(set(labels)) <= 0.9 * len(labels)
    if record.is_stream or not (has_classes and record.first[0].levels):
        raise Skip("the samples have no index, no image or no class label that repeats.")
    conflicts = []
    for reads in record.copies:
        alike: dict[str, dict[Any, Any]] = defaultdict(dict)
        for read in reads:
            # A question or a box beside the picture may explain its label. A name or an index does not.
            leaves = (item for item in read.hashes.items() if item[0] != read.label_path)
            inputs = [content for path, content in leaves if path in read.arrays or " " in content]
            alike[repr(inputs)].setdefault(read.label, read.key)
        conflicts += [list(keys.items())[:2] for keys in alike.values() if len(keys) > 1][:1]
    if not conflicts:
        return []
    (label, key), (other_label, other_key) = conflicts[0]
    count = len({identity.content for identity in record.identities})
    evidence = (
        f"dataset[{key!r}] and dataset[{other_key!r}] are the same picture, with the labels {label!r} and "
        f"{other_label!r}. Pictures with more than one label: {len(conflicts)} of {count}."
    )
    fix = "Remove the wrong copy. If both labels are right, give the picture once, with a row of 0 and 1."
    severity: Severity = "warning" if len(conflicts) >= count / 200 else "note"
    return [Finding("conflicting-labels", severity, "dataset", evidence, fix)]


def labels_by_folder(reads: Iterable[Read]) -> dict[str, list[Any]]:
    labels = defaultdict(list)
    for read in reads:
        if read.trace.files and isinstance(read.label, int | str):
            labels[os.path.basename(os.path.dirname(read.trace.files[0]))].append(read.label)
    return labels


def holds_targets(row: Row) -> bool:
    words = key_words((row.table.rpartition(".")[2],))
    return says(words, "target") or says(words, Mask)


def holds_images(row: Row) -> bool:
    return not holds_targets(row) and (row.is_file_name or row.size >= IMAGE_SIZE)


def _compare_rows(record: Record) -> list[Finding]:
    """A dataset's lists of images and of labels are meant to be equally long, and read at the same row."""
    pairs = defaultdict(list)
    for read in record.first:
        counts = Counter(row.table for row in set(read.trace.rows))
        rows = [row for row in read.trace.rows if counts[row.table] == 1]
        images = [row for row in rows if holds_images(row)]
        # Whatever its name, a small array that goes with an image is taken for its labels.
        targets = [row for row in rows if holds_targets(row) or 1 < row.size < IMAGE_SIZE]
        for target in targets if len(images) == 1 else ():
            if target.table.rpartition(".")[0] == images[0].table.rpartition(".")[0]:
                pairs[target.table].append((images[0], target))
    if not pairs:
        raise Skip()
    for rows_of_table in pairs.values():
        crossed = [(image, target) for image, target in rows_of_table if image.number != target.number]
        image, target = (crossed or rows_of_table)[0]
        if crossed and image.length == target.length and holds_targets(target):
            evidence = f"One sample pairs {image.table}[{image.number}] with {target.table}[{target.number}]."
        elif not crossed and image.length != target.length:
            evidence = (
                f"{image.table} has {image.length} rows and {target.table} has {target.length}, "
                "but a sample takes the same row of both."
            )
        else:
            continue
        fix = "Filter, shuffle and index the images and their labels together, or keep one list of pairs."
        is_forecast = {later.number - row.number for row, later in rows_of_table} == {1}
        severity: Severity = "note" if is_forecast and record.first[0].label is None else "warning"
        return [Finding("labels-mismatched", severity, target.table, evidence, fix)]
    return []


def _compare_folders(record: Record) -> list[Finding]:
    """Where there is a folder for each class, the files of one folder are meant to have one label."""
    if any(other.label != read.label for read, *again in record.by_key for other in again):
        raise Skip()  # it is drawn, as a rotation to predict is
    labels = labels_by_folder(read for read in record.first if len(read.trace.files) == 1)
    counts = Counter(itertools.chain.from_iterable(labels.values()))
    if len(labels) < 2 or len(labels) != len(counts):
        raise Skip()
    odd = count_minority(labels)
    if odd <= counts.total() / 10:
        return []
    held = (node.value for node in record.held if "class" in node.name.lower())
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


def _compare_files(record: Record) -> list[Finding]:
    """Two folders whose files have the same names or numbers are meant to be paired by them."""
    ends = [(reads[0].trace.files, reads[-1].trace.files) for reads in record.by_key]
    of_two = [(one, again) for one, again in ends if len(one) == len(again) == 2]
    pairs = [one for one, again in of_two if one == again and len(set(map(os.path.dirname, one))) == 2]
    if 2 * len(pairs) <= len(of_two):  # where partners are drawn, a few come twice by chance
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
        f"That goes for {len(crossed)} of the {len(record.first)} samples that were read."
    )
    common = os.path.commonpath(crossed[0])
    are_labels = any(_LABEL_FOLDER.search(file.removeprefix(common).lower()) for file in crossed[0])
    severity: Severity = (
        "error" if are_labels else "warning" if len(crossed) > len(record.first) / 2 else "note"
    )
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
