"""Augmentation that is off or on the wrong split, and what two splits must and must not share."""

import copy
import json
import pickle
import random

import numpy as np
import PIL.Image
import pytest
import torch
from cases import Rows, Tiles, assert_sound, found, tiles, verdicts
from torch.utils.data import DataLoader, Subset, default_collate
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import course_utils as cu
from course_utils import augment as T

TRAIN = {"role": "train"}
EVAL = {"role": "eval"}
IMAGES, LABELS = tiles()
CROP = v2.RandomCrop(32, padding=4)
FLOATS = v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])
NORMALISE = v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
MOST = [index for index in range(60) if index % 3]
REST = list(range(0, 60, 3))


@pytest.fixture
def audit(audit):
    return lambda *arguments, **options: audit(*arguments, **{"workers": 0, "shuffle": True} | options)


def stored(read, **attributes):
    return Rows(
        lambda self, i: (read(self, self.images[i] / 255, i), LABELS[i]), 60, images=IMAGES, **attributes
    )


def discarded(self, image, index):
    self.crop(image)
    return image


def half_discarded(self, image, index):
    self.crop(image)
    return self.jitter(image)


def never_true(self, image, index):
    return image.flip(-1) if np.random.randint(0, 1) else image


def misspelt_split(self, image, index):
    if self.split == "train" and random.random() < 0.5:
        return image.flip(-1)
    return image


def seeded_by(seed):
    def read(self, image, index):
        torch.manual_seed(seed(index))
        return CROP(image)

    return read


def cached_after(self, image, index):
    if index not in self.cache:
        self.cache[index] = CROP(image)
    return self.cache[index].clone()


class RandomFlip:
    def __call__(self, image):
        return image.flip(-1) if np.random.randint(0, 1) else image


def with_unread_transform(dataset):
    subset = Subset(dataset, MOST)
    subset.transform = CROP
    return subset


@pytest.mark.parametrize(
    ("dataset", "words"),
    [
        (stored(discarded, crop=CROP), "exactly the same sample"),
        (stored(half_discarded, crop=CROP, jitter=v2.ColorJitter(0.4)), "the same without it"),
        (stored(lambda self, image, i: image, crop=CROP), "never calls it"),
        (stored(never_true), "no read reaches it"),
        (stored(misspelt_split, split="training"), "no read reaches it"),
        (stored(seeded_by(lambda index: 42)), "the same number"),
        (stored(seeded_by(lambda index: index)), "the same draws in every epoch"),
        (stored(cached_after, cache={}), "Only the first read"),
        (Tiles(v2.Compose([CROP, RandomFlip()])), "never changes its input"),
        (with_unread_transform(Tiles()), "a Subset only passes on indices"),
    ],
)
def test_augmentation_that_has_no_effect(audit, dataset, words):
    report = audit(dataset, audit=TRAIN)
    assert verdicts(report) == {"augmentation-off": "warning"} and words in report.findings[0].evidence


@pytest.mark.parametrize(
    "dataset",
    [
        stored(lambda self, image, i: self.jitter(self.crop(image)), crop=CROP, jitter=v2.ColorJitter(0.4)),
        stored(misspelt_split, split="train"),
        stored(lambda self, image, i: CROP(self.cache.setdefault(i, image)), cache={}),
        Tiles(v2.RandomGrayscale(0.05)),
        Tiles(v2.RandomChoice([v2.RandomHorizontalFlip(), v2.RandomApply([CROP], 0.02)])),
        Tiles(T.Compose([T.RandomCrop(28), T.RandomHorizontalFlip()])),
    ],
)
def test_augmentation_that_works_however_seldom(audit, dataset):
    assert_sound(audit(dataset, audit=TRAIN), "augmentation-off")


def test_what_may_be_meant_needs_a_role(audit):
    idle = stored(lambda self, image, i: image, crop=CROP)
    assert verdicts(audit(idle)) == {"augmentation-off": "note"}
    assert_sound(audit(idle, audit=EVAL), "random-evaluation")
    assert audit(Tiles(), audit=TRAIN).skipped["augmentation-off"] == "the dataset has no random step."


def test_an_evaluation_that_is_random(audit):
    def noisy(samples):
        return default_collate([(CROP(image), label) for image, label in samples])

    assert found(audit(Tiles(CROP), audit=EVAL)) == {"random-evaluation": "dataset.transform"}
    assert found(audit(Tiles(), collate_fn=noisy, audit=EVAL)) == {"random-evaluation": "collate_fn"}
    assert found(audit(Tiles(), T.RandomHorizontalFlip(), audit=EVAL)) == {"random-evaluation": "transform"}
    assert_sound(audit(Tiles(v2.CenterCrop(20)), NORMALISE, audit=EVAL), "random-evaluation")
    assert_sound(audit(Tiles(CROP)))  # it may be training, or test-time augmentation


def against(dataset):
    return {"validation": DataLoader(dataset, 4)}


def test_splits_that_share_samples(audit, folder):
    training = Subset(ImageFolder(folder, FLOATS), MOST)
    report = audit(training, audit=against(Subset(ImageFolder(folder, FLOATS), range(0, 60, 4))))
    assert verdicts(report) == {"split-overlap": "error"} and "Of 15 validation samples, 10" in str(report)
    assert_sound(audit(training, audit=against(Subset(ImageFolder(folder, FLOATS), REST))), "split-overlap")


def test_copies_are_found_behind_augmentation(audit):
    copies = Rows(lambda self, i: (self.images[i] / 255, 0), 20, images=IMAGES[:20].clone())
    assert verdicts(audit(Subset(Tiles(CROP), MOST), audit=against(copies))) == {"split-overlap": "error"}
    assert_sound(audit(Subset(Tiles(CROP), range(20, 60)), audit=against(copies)), "split-overlap")


def test_pairs_that_were_split_in_place_of_their_files(audit, files):
    def pairs(firsts, seconds):
        rows = list(zip(firsts, seconds, strict=True))
        return Rows(lambda _, i: [np.array(PIL.Image.open(file)) for file in rows[i]], len(rows))

    training = pairs(files[:40], files[39::-1])
    assert verdicts(audit(training, audit=against(pairs(files[40:], files[:20])))) == {
        "split-overlap": "error"
    }
    assert_sound(audit(training, audit=against(pairs(files[40:], files[:39:-1]))), "split-overlap")


def test_splits_that_share_patients(audit):
    def scans(indices):
        return Subset(Rows(lambda _, i: {"image": IMAGES[i], "patient_id": i // 4}, 60), indices)

    assert verdicts(audit(scans(MOST), audit=against(scans(REST)))) == {"split-overlap": "note"}
    assert_sound(audit(scans(range(40)), audit=against(scans(range(40, 60)))), "split-overlap")


def test_splits_that_share_a_transform(audit, folder):
    def splits(whole, other):
        return audit(Subset(whole, MOST), audit=against(Subset(other, REST)))

    augmented = ImageFolder(folder, v2.Compose([CROP, FLOATS]))
    assert found(splits(augmented, augmented)) == {
        "random-evaluation": "validation.dataset.dataset.transform.transforms[0]"
    }
    plain = copy.copy(augmented)
    plain.transform = FLOATS
    assert verdicts(splits(plain, plain)) == {"shared-transform": "warning"}
    assert_sound(splits(augmented, plain), "shared-transform")
    never_augmented = ImageFolder(folder, FLOATS)
    assert_sound(splits(never_augmented, never_augmented), "shared-transform")


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ([FLOATS], "but validation images from"),
        ([v2.ToImage(), v2.ToDtype(torch.float32)], "but validation images from"),
        ([FLOATS, v2.Normalize([0.5] * 3, [0.5] * 3)], "but validation with mean [0.5, 0.5, 0.5]"),
        ([FLOATS, NORMALISE, lambda image: image.flip(0)], "red and blue exchanged"),
        ([v2.Resize(36), v2.CenterCrop(32), FLOATS, NORMALISE], None),
    ],
)
def test_splits_that_are_prepared_differently(audit, folder, steps, words):
    training = ImageFolder(folder, v2.Compose([CROP, v2.ColorJitter(0.4, 0.4), FLOATS, NORMALISE]))
    validation = ImageFolder(folder, v2.Compose(steps))
    report = audit(Subset(training, MOST), audit=against(Subset(validation, REST)))
    if words is None:
        assert_sound(report, "split-mismatch")
    else:
        assert verdicts(report) == {"split-mismatch": "error"} and words in report.findings[0].evidence


def test_splits_that_are_normalised_by_hand(audit, folder):
    def split(indices, deviation, *steps):
        transform = v2.Compose([*steps, FLOATS, lambda image: (image - 0.45) / deviation])
        return Subset(ImageFolder(folder, transform), indices)

    training = split(MOST, 0.22, v2.RandomResizedCrop(32, (0.5, 1)), v2.ColorJitter(0.2, 0.2))
    report = audit(training, audit=against(split(REST, 0.5)))
    assert verdicts(report) == {"split-mismatch": "error"} and "times as much" in report.findings[0].evidence
    assert_sound(audit(training, audit=against(split(REST, 0.22))), "split-mismatch")


def test_splits_are_not_passed_as_apart_if_augmentation_hides_their_sources(audit):
    def decoded(store):  # as from a database, in which no row can be seen
        return Rows(lambda _, index: (torch.tensor(json.loads(store)[index]), index % 2), 12)

    store = json.dumps(torch.rand(12, 1, 16, 16).tolist())
    training = Rows(
        lambda self, index: (self.inner[index][0] + torch.rand(()) / 9, index % 2), 12, inner=decoded(store)
    )
    assert "traced" in audit(training, audit=against(decoded(store))).skipped["split-overlap"]


def class_folders(root, indices):
    for index in indices:
        (root / str(LABELS[index])).mkdir(parents=True, exist_ok=True)
        picture = PIL.Image.fromarray(IMAGES[index].permute(1, 2, 0).numpy())
        picture.save(root / str(LABELS[index]) / f"{index}.png")
    return ImageFolder(root, FLOATS)


@pytest.mark.parametrize("has_files", [True, False], ids=["files", "memory"])
def test_copies_are_found_behind_caches_of_different_sizes(audit, tmp_path, has_files):
    def cached(name, indices, max_side=None):
        source = class_folders(tmp_path / name, indices) if has_files else Subset(Tiles(), indices)
        return cu.CachedDataset(source, tmp_path / f"{name} cache", max_side=max_side)

    training = cached("train", MOST, max_side=24)
    report = audit(training, audit=against(cached("leaking", REST + MOST[:3])))
    assert verdicts(report) == {"split-overlap": "error"} and "Of 23 validation samples, 3" in str(report)
    assert_sound(audit(training, audit=against(cached("apart", REST))), "split-overlap")
    without_source = pickle.loads(pickle.dumps(training))
    assert "split-overlap" in audit(without_source, audit=against(cached("apart", REST))).skipped


@pytest.mark.parametrize("is_cached", [False, True], ids=["files", "cached"])
def test_a_class_that_the_validation_folder_lacks_renumbers_the_others(audit, tmp_path, is_cached):
    def split(name, indices):
        dataset = class_folders(tmp_path / name, indices)
        return cu.CachedDataset(dataset, tmp_path / f"{name} cache") if is_cached else dataset

    training, whole = split("train", MOST), split("whole", REST)
    for classes in ((0, 2, 3), (2,)):
        lacking = split(str(classes), [index for index in REST if LABELS[index] in classes])
        report = audit(training, audit=against(lacking))
        assert verdicts(report) == {"split-mismatch": "error"} and "0 (0) ×" in report.data_sheet["classes"]
    assert_sound(audit(training, audit=against(whole)), "split-mismatch")


def test_splits_whose_ranges_differ_are_not_said_to_agree(audit):
    dim = 0.3 * IMAGES / 255
    assert "split-mismatch" in audit(dim[MOST], audit=against(IMAGES[REST] / 255)).skipped
    assert_sound(audit(dim[MOST], audit=against(dim[REST])), "split-mismatch")
