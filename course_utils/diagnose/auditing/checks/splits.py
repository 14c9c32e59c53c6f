"""Training and validation must share no data and no transform, but must be prepared alike."""

import os
import statistics
from typing import Any

import numpy as np
from torch.utils.data import Dataset, Subset, default_collate
from torchvision.datasets import VisionDataset

from ...._core.leaves import key_words, says
from ...._core.tree import show
from .._reads import Levels, Read
from .._record import Record
from .._report import Finding, Severity, Skip
from .labels import labels_by_folder

_FIX_OVERLAP = "Remove copies, draw the split once, and make both loaders from those two lists of indices."
_FIX_MISMATCH = (
    "Give both splits the same conversion and normalisation, and add the random steps for training."
)


def check_overlap(record: Record) -> list[Finding]:
    validation = record.require_validation()
    count = len(validation.identities)
    places = {x.place: x.key for x in record.identities if x.place is not None}
    contents = {x.content: x.key for x in record.identities if x.content is not None}
    # Rows of a few coarse features are equal by chance, and then repeat within a split too.
    are_telling = len(contents) > len(record.identities) / 2 or len(contents) >= 0.9 * len(places) > 0
    known: dict[Any, Any] = places | contents if are_telling else places
    twins = {
        repr(x.key): known.get(x.place, known.get(x.content))
        for x in validation.identities
        if known.keys() & x[1:]
    }
    # A file that is the first of one sample may be the second of another, as in a pair or a clip.
    theirs = {x.place: repr(x.key) for x in validation.identities}
    for read, file in _further_files(validation):
        if file in places:
            twins[repr(read.key)] = places[file]
    for read, file in _further_files(record):
        if file in theirs:
            twins[theirs[file]] = read.key
    for key, twin in twins.items():
        evidence = (
            f"Of {count} validation samples, {len(twins)} are also in the training data. "
            f"For example, validation sample {key} comes from the same data as training sample {twin!r}."
        )
        severity: Severity = "error" if len(twins) >= count / 100 else "note"
        return [Finding("split-overlap", severity, "validation", evidence, _FIX_OVERLAP)]
    groups = _groups(record) & _groups(validation)
    for path, value in sorted(groups):
        evidence = f"Both splits have samples whose {path} is {value}. They share {len(groups)} such values."
        fix = "If samples of one group resemble each other, split the groups and not the samples."
        return [Finding("split-overlap", "note", "validation", evidence, fix)]
    if not (record.has_all_identities and validation.has_all_identities):
        counts = f"{len(record.identities)} training and {count} validation samples"
        raise Skip(f"{counts} have nothing in common, but not all could be traced to their sources.")
    return []


def _further_files(record: Record) -> list[tuple[Read, str]]:
    return [(read, os.path.realpath(file)) for read in record.first for file in read.trace.files[1:]]


def _groups(record: Record) -> set[tuple[str, str]]:
    """Return the values under keys such as "patient_id"."""
    leaves = (
        (path, value)
        for read in record.first
        for path, value in read.hashes.items()
        if path not in read.arrays
    )
    return {(show(path), value) for path, value in leaves if says(key_words(path), "group")}


def check_transform(record: Record) -> list[Finding]:
    """One dataset behind both splits has one transform. If that draws, random-evaluation reports it."""
    of_validation = {id(node.value) for node in record.require_validation().held}
    shared = (
        node for node in record.held if isinstance(node.value, Dataset) and id(node.value) in of_validation
    )
    for path, dataset, *_ in () if record.is_augmented else shared:
        names = [name for name in getattr(dataset, "__dict__", ()) if name.startswith("transform")]
        if not names:
            continue
        name = min(names, key=lambda name: name == "transforms")
        evidence = f"Both loaders read the same object, {path}, so training has the {name} of validation."
        severity: Severity = "note"
        # torchvision's datasets keep a second reference to the transform that they were made with.
        if isinstance(dataset, VisionDataset):
            if dataset.transform is getattr(dataset.transforms, "transform", None):
                continue
            severity = "warning"
            evidence += " It was assigned after the dataset was made, and it does not augment."
        elif getattr(dataset, name) is None and type(record.job.loader.dataset) is not Subset:
            continue
        fix = "Make a dataset for each split, or wrap each Subset in a dataset with its own transform."
        return [Finding("shared-transform", severity, f"{path}.{name}", evidence, fix)]
    return []


def check_preparation(record: Record) -> list[Finding]:
    both = record, record.require_validation()
    differences = [_class_numbers(*both)]
    are_finished = not any(each.job.has_transform or each.is_unfinished for each in both)
    if are_finished:
        evidence = _normalisation(*both) or _range(*both) or _gain(*both)
        differences.append((evidence, _FIX_MISMATCH) if evidence else None)
    if {each.is_bgr for each in both} == {True, False}:
        which = "Training" if record.is_bgr else "Validation"
        fix = "Read both splits in the same way. OpenCV gives BGR, and Pillow gives RGB."
        differences.append(
            (f"{which} images have red and blue exchanged, and those of the other split do not.", fix)
        )
    narrow, wide = sorted(max((levels.spread for levels in _levels(each)), default=0) for each in both)
    # Content or noise may widen one range, so that is no fault. But the splits were not seen to agree.
    if not any(differences) and not (are_finished and wide < 2 * narrow):
        raise Skip("the images that the model gets from the two loaders could not be compared.")
    return [Finding("split-mismatch", "error", "validation", *found) for found in differences if found]


def _normalisation(*splits: Record) -> str | None:
    ours, theirs = (np.round(sum(split.normalisation or (), ()), 3).reshape(2, -1) for split in splits)
    if ours.shape != theirs.shape or np.allclose(ours, theirs, atol=0.002):
        return None
    first, second = ("mean {} and std {}".format(*numbers.tolist()) for numbers in (ours, theirs))
    return f"Training is normalised with {first}, but validation with {second}."


def _levels(split: Record) -> list[Levels]:
    return [read.levels for read in split.kept("batch") or split.first if read.levels]


def _range(*splits: Record) -> str | None:
    ours, theirs = map(_levels, splits)
    if len({len(levels.means) for levels in ours}) != 1 or len({len(levels.means) for levels in theirs}) != 1:
        return None
    spreads = sorted(max(levels.spread for levels in split) for split in (ours, theirs))
    centred = sorted(map(_centred_share, (ours, theirs)))
    is_one_centred = centred[1] > 0.6 and any(all(x.low >= 0 for x in split) for split in (ours, theirs))
    if not (spreads[1] > 20 * spreads[0] > 0 or is_one_centred):
        return None
    first, second = (
        f"{min(x.low for x in one):.3g} to {max(x.high for x in one):.3g}" for one in (ours, theirs)
    )
    return f"Training images hold values from {first}, but validation images from {second}."


def _gain(*splits: Record) -> str | None:
    """Compare how much each split stretches the values of its files. Padding or crops move one measure."""
    gains = []
    for split in splits:
        pairs = [(x, source) for x, source in split.against_sources if x.spread and source.spread]
        pairs = [(x, source) for x, source in pairs if not source.is_float]
        means = np.array([[np.mean(levels.means) for levels in pair] for pair in pairs])
        if split.job.loader.collate_fn is not default_collate or len(pairs) < 10 or not means.std(0).all():
            return None
        if np.corrcoef(means.T)[0, 1] < min(0.9, 4 / np.sqrt(len(pairs))):  # the slope would be a guess
            return None
        of_contrast = statistics.median(ours.spread / theirs.spread for ours, theirs in pairs)
        gains.append(np.array([np.polyfit(means[:, 1], means[:, 0], 1)[0], of_contrast]))
    ratios = gains[1] / gains[0]
    if ratios.min() < 1.7 and ratios.max() > 1 / 1.7:
        return None
    return f"Validation scales the stored values about {ratios.mean():.2g} times as much as training."


def _centred_share(split: list[Levels]) -> float:
    """Return the share of images that go well below zero, going by their spread and not by a few pixels."""
    return statistics.mean(min(x.means) - 1.5 * x.std < 0 and x.low < -x.std for x in split)


def _class_numbers(*splits: Record) -> tuple[str, str] | None:
    """Find a class that has two numbers, going by the folders of the files, or else by a stored dict."""
    ours, theirs = map(_numbers_of_folders, splits)
    if max(len(ours), len(theirs)) < 2:  # one folder for all is no class
        ours = {}
    held = (node for split in splits for node in split.held_with_sources)
    renumbers = any(node.name == "target_transform" and node.value is not None for node in held)
    if ours.keys().isdisjoint(theirs) and not renumbers:
        ours, theirs = map(_stored_numbers, splits)
    for name in (name for name in ours if theirs.get(name, ours[name]) != ours[name]):
        evidence = f"The class {name!r} is number {ours[name]} in training, but {theirs[name]} in validation."
        return evidence, "Number the classes once, from the training data, and give both datasets that list."
    return None


def _numbers_of_folders(record: Record) -> dict[str, Any]:
    """Return each folder's class number, if the files are sorted into folders by class."""
    labels = labels_by_folder(read for read in record.first if isinstance(read.label, int))
    is_sorted = all(len(set(found)) == 1 for found in labels.values())
    return {name: found[0] for name, found in labels.items()} if is_sorted else {}


def _stored_numbers(record: Record) -> dict[str, Any]:
    """Return the first dict from class names to numbers that the dataset holds."""
    for node in record.held_with_sources:
        is_named = node.is_attribute and any(word in node.name.lower() for word in ("class", "label", "cat"))
        if is_named and isinstance(node.value, dict) and 0 < len(node.value) <= 30_000:
            numbers = [number for number in node.value.values() if type(number) is int]
            if sorted(numbers) == list(range(len(node.value))):
                return {name: number for name, number in node.value.items() if isinstance(name, str)}
    return {}
