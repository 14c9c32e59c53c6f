"""Who is seen, how often and in which order."""

import itertools
import random

import numpy as np
import PIL.Image
import pytest
import torch
from cases import Rows, Stream, Tiles, assert_sound, share, tiles, verdicts
from torch.utils.data import (
    BatchSampler,
    DistributedSampler,
    RandomSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)
from torchvision.transforms.v2.functional import to_image

TRAIN = {"role": "train"}
EVAL = {"role": "eval"}
IMAGES, LABELS = tiles()


@pytest.fixture
def audit(audit):
    return lambda dataset, **options: audit(dataset, **{"workers": 0, "batch_size": 8} | options)


class Drawn:
    """A sampler, or a batch sampler, that gives `draw()` in each epoch."""

    def __init__(self, draw, length=None):
        self.draw = draw
        self.length = length

    def __iter__(self):
        return iter(self.draw())

    def __len__(self):
        return self.length or len(self.draw())


def shuffled(items):
    return random.sample(list(items), len(items))


def buckets(keep_rest):
    """Batches of 8 from three buckets of 20, which leaves 4 of each."""
    groups = [range(start, 60, 3) for start in range(3)]
    groups = map(shuffled, groups) if keep_rest else map(list, groups)
    return shuffled([group[start : start + 8] for group in groups for start in (0, 8)])


@pytest.mark.parametrize(
    ("options", "severity"),
    [
        ({"sampler": Drawn(lambda: np.random.permutation(59).tolist())}, "warning"),
        ({"sampler": Drawn(lambda: np.random.randint(1, 60, 60).tolist())}, "warning"),
        ({"batch_sampler": Drawn(lambda: buckets(False)), "batch_size": 1, "audit": TRAIN}, "warning"),
        ({"sampler": WeightedRandomSampler([0.1, 0.2, 0.3, 0.4], 60)}, "error"),
        ({"sampler": RandomSampler([0] * 45)}, "warning"),
        ({"drop_last": True, "audit": EVAL}, "error"),
        ({"drop_last": True}, "note"),
        ({"drop_last": True, "batch_size": 64}, "error"),
        ({"sampler": Drawn(lambda: shuffled(range(0, 60, 2)))}, "note"),
    ],
)
def test_samples_that_never_come(audit, options, severity):
    assert verdicts(audit(Tiles(), **options)) == {"samples-unseen": severity}


def test_a_sampler_that_is_used_up(audit):
    assert verdicts(audit(Tiles(), sampler=iter(shuffled(range(60))))) == {"samples-unseen": "error"}


@pytest.mark.parametrize(
    "options",
    [
        {"sampler": Drawn(lambda: np.random.permutation(60)[:59].tolist())},
        {"sampler": Drawn(lambda: np.random.randint(0, 60, 60).tolist())},
        {"batch_sampler": Drawn(lambda: buckets(True)), "batch_size": 1},
        {"sampler": WeightedRandomSampler([1.0] * 60, 20)},
        {"sampler": SubsetRandomSampler(range(0, 60, 2))},
        {"shuffle": True, "drop_last": True},
        {"drop_last": True, "batch_size": 10, "audit": EVAL},
    ],
)
def test_samples_that_all_come_in_time(audit, options):
    assert_sound(audit(Tiles(), **{"audit": TRAIN} | options), "samples-unseen", "wrong-length")


def test_a_stream_that_loses_its_remainder_or_is_used_up(audit):
    def in_blocks(self):
        worker, count = share()
        return range(worker * (31 // count), (worker + 1) * (31 // count))

    assert verdicts(audit(Stream(in_blocks), workers=2)) == {"samples-unseen": "warning"}
    assert_sound(audit(Stream(lambda _: range(share()[0], 31, share()[1])), workers=2), "samples-unseen")
    once = Stream(lambda self: self.rows, rows=iter(range(500)))
    assert verdicts(audit(once)) == {"samples-unseen": "error"}


def test_an_evaluation_that_counts_samples_twice(audit):
    padded = audit(Tiles(), sampler=[*range(60), 0, 1, 2, 3], audit=EVAL)
    assert verdicts(padded) == {"samples-repeated": "error"}
    assert verdicts(audit(Tiles(), sampler=DistributedSampler(Tiles(), 7, 0), audit=EVAL)) == {
        "samples-repeated": "note"
    }
    assert_sound(audit(Tiles(), sampler=DistributedSampler(Tiles(), 6, 0), audit=EVAL), "samples-repeated")
    assert_sound(audit(Tiles(), shuffle=True, audit=EVAL), "samples-repeated")


def test_an_evaluation_whose_indices_wrap_round(audit, files):
    def wrapping(count):
        return Rows(lambda _, i: to_image(PIL.Image.open(files[i % 60])), count)

    assert verdicts(audit(wrapping(64), audit=EVAL)) == {"samples-repeated": "warning"}
    assert_sound(audit(wrapping(60), audit=EVAL), "samples-repeated")


def open_or(fallback):
    def read(self, index):
        try:
            return to_image(PIL.Image.open(self.files[index])), LABELS[index]
        except OSError:
            return fallback(self, index)

    return read


@pytest.mark.parametrize(
    "fallback",
    [
        lambda self, i: self[i + 1],
        lambda self, i: self[random.randrange(60)],
        lambda self, i: (torch.zeros_like(IMAGES[0]), 0),
    ],
)
def test_an_unreadable_file_that_is_replaced(audit, files, fallback):
    broken = [file + ".png" if k % 10 == 3 else file for k, file in enumerate(files)]
    report = audit(Rows(open_or(fallback), 60, files=broken), shuffle=True)
    assert verdicts(report) == {"samples-replaced": "warning"}
    assert "6 of the 60" in report.findings[0].evidence
    assert_sound(audit(Rows(open_or(fallback), 60, files=files), shuffle=True), "samples-replaced")


class AnyTile(Tiles):
    def __getitem__(self, index):
        index = random.randrange(len(self))
        return super().__getitem__(index)


class FirstOfBatch(Tiles):
    def __getitem__(self, index):
        return self.images[index % 8] / 255, self.labels[index % 8]


class Blended(Tiles):
    def __getitem__(self, index):
        image, label = super().__getitem__(index)
        other, _ = super().__getitem__(random.randrange(len(self)))
        return 0.8 * image + 0.2 * other, label


def test_an_index_that_is_ignored_or_miscalculated(audit):
    assert verdicts(audit(AnyTile(), shuffle=True)) == {"samples-replaced": "note"}
    assert verdicts(audit(AnyTile(), shuffle=True, audit=TRAIN)) == {"samples-replaced": "warning"}
    assert verdicts(audit(FirstOfBatch(), shuffle=True)) == {"samples-replaced": "warning"}


def test_a_clip_may_be_drawn_anew_near_the_end_of_its_video(audit):
    def clip(self, index):
        start = index if index % 20 < 14 else index // 20 * 20 + random.randrange(14)
        return torch.stack([self.frames[start + step] for step in range(3)])

    assert verdicts(audit(Rows(clip, 60, frames=IMAGES), shuffle=True, audit=TRAIN)) == {
        "samples-replaced": "note"
    }


def test_every_index_gives_the_same_sample(audit):
    dataset = Rows(lambda *_: IMAGES[0])
    assert verdicts(audit(dataset)) == {"samples-replaced": "note"}
    assert verdicts(audit(dataset, audit=EVAL)) == {"samples-replaced": "error"}


def test_patches_that_come_from_too_few_images(audit):
    def quarters(row):
        return Rows(lambda self, i: self.images[row(i)].chunk(4, -1)[i % 4], 240, images=IMAGES)

    assert verdicts(audit(quarters(lambda i: i // 60))) == {"samples-replaced": "warning"}
    assert_sound(audit(quarters(lambda i: i // 4)), "samples-replaced")


def test_mixing_in_another_sample_or_repeating_the_data_replaces_nothing(audit):
    assert_sound(audit(Blended(), shuffle=True, audit=TRAIN), "samples-replaced")
    thrice = Rows(lambda self, i: (self.images[i % 60], LABELS[i % 60]), 180, images=IMAGES)
    assert_sound(audit(thrice, shuffle=True, audit=TRAIN), "samples-replaced")


@pytest.mark.parametrize(("length", "severity"), [(59, "warning"), (2, "warning"), (30, "note")])
def test_a_length_that_stops_short(audit, length, severity):
    dataset = Rows(lambda self, i: self.images[i], length, images=IMAGES)
    assert verdicts(audit(dataset)) == {"wrong-length": severity}


def test_windows_are_fewer_than_their_frames(audit):
    pairs = Rows(lambda self, i: (self.frames[i], self.frames[i + 1]), 59, frames=IMAGES)
    assert_sound(audit(pairs), "wrong-length")
    windows = Rows(lambda self, i: self.series[i : i + 5], 56, series=torch.rand(60, 3))
    assert_sound(audit(windows), "wrong-length")


def test_a_stream_that_gives_less_than_its_length(audit):
    class Counted(Stream):
        def __len__(self):
            return 60

    assert verdicts(audit(Counted(lambda _: range(48)), audit=EVAL)) == {"wrong-length": "warning"}
    assert verdicts(audit(Counted(lambda _: range(48)))) == {"wrong-length": "note"}
    assert_sound(audit(Counted(lambda _: range(60)), audit=EVAL), "wrong-length")


def test_a_batch_sampler_whose_length_counts_samples(audit):
    batches = BatchSampler(RandomSampler(range(60)), 8, False)
    report = audit(Tiles(), batch_sampler=Drawn(lambda: batches, 60), batch_size=1)
    assert verdicts(report) == {"wrong-length": "warning"} and "8 batches" in str(report)
    assert_sound(audit(Tiles(), batch_sampler=Drawn(lambda: batches), batch_size=1), "wrong-length")


def test_weights_that_do_not_balance(audit):
    labels = torch.tensor([0] * 40 + [1] * 14 + [2] * 6)
    dataset = Rows(lambda _, i: (IMAGES[i], labels[i]), 60)
    weights = 1 / labels.bincount()[labels]
    for faulty in (
        WeightedRandomSampler(1 / weights, 60),
        WeightedRandomSampler(weights[torch.randperm(60)], 60),
        WeightedRandomSampler(weights, 60, replacement=False),
    ):
        assert verdicts(audit(dataset, sampler=faulty)) == {"sampler-weights": "warning"}
    for sound in (weights, weights.sqrt()):
        assert_sound(audit(dataset, sampler=WeightedRandomSampler(sound, 60)), "sampler-weights")


def test_training_without_a_shuffle(audit):
    mixed = Rows(lambda _, i: (IMAGES[i * 17 % 60], LABELS[i * 17 % 60]), 60)
    assert verdicts(audit(Tiles(), audit=TRAIN)) == {"not-shuffled": "error"}
    assert verdicts(audit(mixed, audit=TRAIN)) == {"not-shuffled": "warning"}
    assert_sound(audit(Tiles(), shuffle=True, audit=TRAIN), "not-shuffled", "same-order")
    assert_sound(audit(Tiles()))


def test_a_stream_without_a_shuffle(audit):
    rows = list(zip(IMAGES, LABELS, strict=True))
    assert verdicts(audit(Stream(lambda _: rows), audit=TRAIN)) == {"not-shuffled": "error"}
    assert_sound(audit(Stream(lambda _: shuffled(rows)), audit=TRAIN), "not-shuffled", "same-order")


def test_one_order_in_every_epoch(audit):
    seeded = Drawn(lambda: np.random.default_rng(7).permutation(60).tolist())
    assert verdicts(audit(Tiles(), sampler=seeded)) == {"same-order": "note"}
    assert verdicts(audit(Tiles(), sampler=seeded, audit=TRAIN)) == {"same-order": "error"}
    assert_sound(audit(Tiles(), sampler=seeded, audit=EVAL))


def test_set_epoch_must_get_the_epoch(audit):
    def with_epochs(epochs):
        options = {"between_epochs": lambda loader: loader.sampler.set_epoch(next(epochs))} if epochs else {}
        return audit(Tiles(), sampler=DistributedSampler(Tiles(), 3, 1), audit=options)

    assert verdicts(with_epochs(itertools.repeat(5))) == {"same-order": "error"}
    assert_sound(with_epochs(itertools.count()), "same-order")
    assert "no between_epochs" in with_epochs(None).skipped["same-order"]


def test_a_change_between_epochs_is_stale_only_in_persistent_workers(audit):
    dataset = Rows(lambda self, i: i * self.scale, scale=1)
    options = {"between_epochs": lambda loader: setattr(loader.dataset, "scale", loader.dataset.scale + 1)}
    stale = audit(dataset, workers=2, persistent_workers=True, audit=options)
    assert verdicts(stale) == {"stale-workers": "error"}
    assert_sound(audit(dataset, workers=2, audit=options), "stale-workers")


def test_batches_of_one_class(audit):
    def whole_batches():
        return shuffled([range(start, start + 5) for start in range(0, 60, 5)])

    def two_classes_a_batch():
        fours = np.array([shuffled(range(start, start + 15))[:12] for start in range(0, 60, 15)])
        return [[*fours[k, j : j + 4], *fours[k + 1, j : j + 4]] for k in (0, 2) for j in (0, 4, 8)]

    def with_batches(draw):
        return audit(Tiles(), batch_sampler=Drawn(draw), batch_size=1, audit=TRAIN)

    assert verdicts(with_batches(whole_batches)) == {"one-class-batches": "warning"}
    assert_sound(with_batches(two_classes_a_batch), "one-class-batches")


@pytest.mark.parametrize("count", [5, 100], ids=["some unseen", "all seen"])
def test_an_evaluation_on_drawn_tasks_is_only_noted(audit, count):
    def task():
        classes = random.sample(range(4), 2)
        return [i for label in classes for i in random.sample(range(15 * label, 15 * label + 15), 6)]

    tasks = Drawn(lambda: [task() for _ in range(count)])
    report = audit(Tiles(), batch_size=1, batch_sampler=tasks, audit=EVAL)
    assert verdicts(report) == {"samples-repeated": "note"}


def test_a_batch_sampler_that_pads_an_evaluation_is_an_error(audit):
    padded = Drawn(lambda: (np.arange(64) % 60).reshape(-1, 8).tolist())
    report = audit(Tiles(), batch_size=1, batch_sampler=padded, audit=EVAL)
    assert verdicts(report) == {"samples-repeated": "error"}
