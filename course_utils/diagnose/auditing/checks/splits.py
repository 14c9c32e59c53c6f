"""Finds what training and validation must not share, and what they must."""

import os
import statistics
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from torch.utils.data import Dataset, Subset

from ...._core.state import walk
from ...._core.tree import show
from .._colours import are_channels_reversed
from .._report import Finding, Severity
from .._subject import Subject
from .._survey import Levels, Read, Survey, varying_leaves

_FIX_OVERLAP = "Remove copies, draw the split once, and make both loaders from those two lists of indices."
_FIX_MISMATCH = (
    "Give both splits the same conversion and normalisation, and add the random steps for training."
)


def check_overlap(subject: Subject) -> list[Finding]:
    validation = subject.of_validation.catalogue
    training = subject.catalogue
    places = {entry.place: entry.key for entry in training if entry.place is not None}
    contents: dict[Any, Any] = {entry.content: entry.key for entry in training if entry.content is not None}
    # Rows of a few coarse features are equal by chance, and then repeat within a split too.
    are_telling = len(contents) > len(training) / 2 or len(contents) >= 0.9 * len(places)
    shared = [
        (entry.key, places[entry.place] if entry.place in places else contents[entry.content])
        for entry in validation
        if entry.place in places or (are_telling and entry.content in contents)
    ]
    if not shared:
        return _shared_groups(subject.survey, subject.of_validation.survey)
    key, twin = shared[0]
    evidence = (
        f"Of {len(validation)} validation samples, {len(shared)} are also in the training data. "
        f"For example, validation sample {key!r} comes from the same data as training sample {twin!r}."
    )
    severity: Severity = "error" if len(shared) >= len(validation) / 100 else "note"
    return [Finding("split-overlap", severity, "validation", evidence, _FIX_OVERLAP)]


def _shared_groups(training: Survey, validation: Survey) -> list[Finding]:
    known = {group for read in training.first for group in read.groups.items()}
    groups = list(dict.fromkeys(group for read in validation.first for group in read.groups.items()))
    shared = [group for group in groups if group in known]
    if not shared:
        return []
    path, value = shared[0]
    evidence = (
        f"Both splits have samples whose {show(path)} is {value!r}. They share {len(shared)} such values."
    )
    fix = "If samples of one group resemble each other, split the groups and not the samples."
    return [Finding("split-overlap", "note", "validation", evidence, fix)]


def check_transform(subject: Subject) -> list[Finding]:
    """One dataset behind both splits has one transform. If that draws, random-evaluation reports it."""
    of_validation = {id(dataset) for _, dataset in _datasets(subject.of_validation)}
    seen = subject.survey
    if subject.has_transform or seen.varying() or any(map(varying_leaves, seen.batches)):
        return []
    for path, dataset in _datasets(subject):
        attributes = vars(dataset)
        name = next(
            (name for name in attributes if name.startswith("transform") and name != "transforms"), None
        )
        name = name or ("transforms" if "transforms" in attributes else None)
        if name is None or id(dataset) not in of_validation:
            continue
        evidence = f"Both loaders read the same object, {path}, so training has the {name} of validation."
        severity: Severity = "note"
        # torchvision's datasets keep a second reference to the transform that they were made with.
        if any(kind.__name__ == "VisionDataset" for kind in type(dataset).__mro__):
            if dataset.transform is getattr(dataset.transforms, "transform", None):
                continue
            severity = "warning"
            evidence += " It was assigned after the dataset was made, and it does not augment."
        elif attributes[name] is None and not _is_split_directly(subject):
            continue
        fix = "Make a dataset for each split, or wrap each Subset in a dataset with its own transform."
        return [Finding("shared-transform", severity, f"{path}.{name}", evidence, fix)]
    return []


def _datasets(subject: Subject) -> Iterator[tuple[str, Any]]:
    for node in walk(subject.reader.roots()[:1]):
        if isinstance(node.value, Dataset) and hasattr(node.value, "__dict__"):
            yield node.path, node.value


def _is_split_directly(subject: Subject) -> bool:
    return type(subject.loader.dataset) is Subset


def check_preparation(subject: Subject) -> list[Finding]:
    validation = subject.of_validation.survey
    training = subject.survey
    differences = [_class_numbers(subject)]
    if not subject.has_transform:  # which may finish the training batches alone
        differences.append(
            _normalisation(training, validation)
            or _range(training, validation)
            or _gain(training, validation)
        )
    orders = [are_channels_reversed(seen.first) for seen in (training, validation)]
    if set(orders) == {True, False}:
        which = "Training" if orders[0] else "Validation"
        fix = "Read both splits in the same way. OpenCV gives BGR, and Pillow gives RGB."
        differences.append(
            (f"{which} images have red and blue exchanged, and those of the other split do not.", fix)
        )
    return [Finding("split-mismatch", "error", "validation", *found) for found in differences if found]


def _normalisation(training: Survey, validation: Survey) -> tuple[str, str] | None:
    ours, theirs = (
        {call[:2] for read in _finished(seen) for call in read.source.normalisations}
        for seen in (training, validation)
    )
    if len(ours) != 1 or len(theirs) != 1:  # there are none, or each image has its own
        return None
    numbers = [[round(x, 3) for part in next(iter(calls)) for x in part] for calls in (ours, theirs)]
    if len(numbers[0]) != len(numbers[1]) or max(abs(x - y) for x, y in zip(*numbers, strict=True)) < 0.002:
        return None
    half = len(numbers[0]) // 2
    first, second = (f"mean {values[:half]} and std {values[half:]}" for values in numbers)
    return f"Training is normalised with {first}, but validation with {second}.", _FIX_MISMATCH


def _range(training: Survey, validation: Survey) -> tuple[str, str] | None:
    ours, theirs = (
        [read.levels for read in _finished(seen) if read.levels] for seen in (training, validation)
    )
    if not ours or not theirs:
        return None
    spreads = sorted(max(levels.spread for levels in split) for split in (ours, theirs))
    centred = sorted(_centred_share(split) for split in (ours, theirs))
    counts = [len({len(levels.means) for levels in split}) for split in (ours, theirs)]
    is_rescaled = spreads[0] > 0 and spreads[1] > 20 * spreads[0]
    if counts != [1, 1] or not (
        is_rescaled or (centred[0] == 0 and centred[1] > 0.6 and _is_unit(ours, theirs))
    ):
        return None
    first, second = (
        f"{min(x.low for x in one):.3g} to {max(x.high for x in one):.3g}" for one in (ours, theirs)
    )
    return f"Training images hold values from {first}, but validation images from {second}.", _FIX_MISMATCH


def _gain(training: Survey, validation: Survey) -> tuple[str, str] | None:
    """Compare how much each split stretches the values of its files. Padding or crops move one measure."""
    gains = []
    for seen in (training, validation):
        pairs = [(read.levels, read.original) for read in seen.first if read.levels and read.original]
        pairs = [
            (ours, theirs) for ours, theirs in pairs if ours.spread and theirs.spread and not theirs.is_float
        ]
        means = np.array([[np.mean(levels.means) for levels in pair] for pair in pairs])
        if seen.batches or len(pairs) < 10 or not means.std(0).all():
            return None
        if np.corrcoef(means.T)[0, 1] < min(0.9, 4 / np.sqrt(len(pairs))):  # the slope would be a guess
            return None
        of_contrast = statistics.median(ours.spread / theirs.spread for ours, theirs in pairs)
        gains.append(np.array([np.polyfit(means[:, 1], means[:, 0], 1)[0], of_contrast]))
    ratios = gains[1] / gains[0]
    if ratios.min() < 1.7 and ratios.max() > 1 / 1.7:
        return None
    return (
        f"Validation scales the stored values about {ratios.mean():.2g} times as much as training.",
        _FIX_MISMATCH,
    )


def _centred_share(split: list[Levels]) -> float:
    """Return the share of images that go well below zero, going by their spread and not by a few pixels."""
    return statistics.mean(
        min(levels.means) - 1.5 * levels.std < 0 and levels.low < -levels.std for levels in split
    )


def _is_unit(*splits: list[Levels]) -> bool:
    return any(all(levels.low >= 0 for levels in split) for split in splits)


def _finished(seen: Survey) -> list[Read]:
    """Return the reads that show what the model gets."""
    return [reads[0] for reads in seen.batches] or seen.first


def _class_numbers(subject: Subject) -> tuple[str, str] | None:
    """Find a class that has two numbers, going by the folders of the files, or else by a stored dict."""
    both = (subject, subject.of_validation)
    ours, theirs = (_labels_by_folder(one.survey) for one in both)
    if len(ours.keys() & theirs.keys()) == 0 and not any("target_transform" in _names(one) for one in both):
        ours, theirs = map(_stored_numbers, both)
    for name in ours:
        if theirs.get(name, ours[name]) != ours[name]:
            evidence = (
                f"The class {name!r} is number {ours[name]} in training, but {theirs[name]} in validation."
            )
            return (
                evidence,
                "Number the classes once, from the training data, and give both datasets that list.",
            )
    return None


def _labels_by_folder(seen: Survey) -> dict[str, Any]:
    labels = defaultdict(set)
    for read in seen.first:
        if read.source.files and isinstance(read.label, int):
            labels[os.path.basename(os.path.dirname(read.source.files[0]))].add(read.label)
    is_sorted_by_class = len(labels) > 1 and all(len(found) == 1 for found in labels.values())
    return {name: found.pop() for name, found in labels.items()} if is_sorted_by_class else {}


def _names(subject: Subject) -> set[str]:
    return {node.name for node in walk(subject.reader.roots()[:1]) if node.value is not None}


def _stored_numbers(subject: Subject) -> dict[str, Any]:
    """Return the first dict from class names to numbers that the dataset holds."""
    for node in walk(subject.reader.roots()[:1]):
        is_named = node.is_attribute and any(word in node.name.lower() for word in ("class", "label", "cat"))
        if is_named and isinstance(node.value, dict) and 1 < len(node.value) <= 30_000:
            numbers = list(node.value.values())
            if all(type(number) is int for number in numbers) and sorted(numbers) == list(
                range(len(numbers))
            ):
                return {name: number for name, number in node.value.items() if isinstance(name, str)}
    return {}
