"""Randomness that repeats, streams that repeat, and changes that never arrive."""

import itertools
import multiprocessing
import random

import numpy as np
import pytest
import torch
from cases import Rows, Stream, assert_sound, found, sharded, share, whole
from torch.utils.data import get_worker_info
from torchvision.transforms import v2

import course_utils as cu
from course_utils.diagnose.auditing import _session

MODULE_RNG = np.random.default_rng(0)
GENERATORS = [
    (lambda: np.random.default_rng(0), lambda rng: rng.random()),
    (lambda: np.random.RandomState(0), lambda rng: rng.rand()),
    (lambda: random.Random(0), lambda rng: rng.random()),
    (torch.Generator, lambda rng: torch.rand((), generator=rng)),
]


@pytest.mark.parametrize(("make", "draw"), GENERATORS)
def test_a_stored_generator_repeats_until_it_is_reseeded(audit, make, draw):
    # How many numbers are drawn depends on the global generator, so the workers' states drift apart.
    dataset = Rows(lambda self, i: sum(draw(self.steps[0]["rng"]) for _ in range(random.randint(1, 9))))
    dataset.steps = [{"rng": make()}]
    report = audit(dataset)
    assert found(report) == {"repeated-randomness": "dataset.steps[0]['rng']"}
    assert "in every worker and in every epoch" in report.findings[0].evidence
    assert_sound(audit(dataset, worker_init_fn=cu.seed_worker), "repeated-randomness")


def test_seeding_by_worker_id_repeats_across_epochs_only(audit):
    def seed(worker):
        get_worker_info().dataset.rng = np.random.default_rng(worker)

    dataset = Rows(lambda self, i: self.rng.random())
    (finding,) = audit(dataset, worker_init_fn=seed).findings
    assert finding.evidence.endswith("same state in every epoch.")
    assert_sound(audit(dataset, worker_init_fn=seed, persistent_workers=True), "repeated-randomness")


def made_late(seed):
    def read(self, index):
        self.rng = self.rng or np.random.default_rng(seed())
        return self.rng.random()

    return Rows(read, rng=None)


def test_generators_elsewhere(audit):
    assert found(audit(Rows(lambda *_: MODULE_RNG.random()))) == {"repeated-randomness": "MODULE_RNG"}
    assert found(audit(made_late(lambda: 0))) == {"repeated-randomness": "dataset.rng"}
    report = audit(Rows(lambda *_: np.random.rand()), worker_init_fn=np.random.seed)
    assert found(report) == {"repeated-randomness": "numpy.random"}


def reseeded_once(self, index):
    if not self.seeded:
        self.rng.seed(torch.initial_seed() % 2**32)
        self.seeded = True
    return self.rng.random()


@pytest.mark.parametrize(
    "dataset",
    [
        Rows(lambda self, i: i, rng=np.random.default_rng(0)),
        Rows(
            lambda self, i: torch.rand(2, generator=self.rng.manual_seed(i)),
            rng=torch.Generator().manual_seed(0),
        ),
        Rows(lambda self, i: self.rng.seed(random.random()) or self.rng.random(), rng=random.Random(0)),
        Rows(lambda *_: random.random() + np.random.rand() + torch.rand(())),
        Rows(lambda _, i: np.random.seed(i) or np.random.rand()),
        Rows(reseeded_once, rng=np.random.RandomState(0), seeded=False),
        made_late(torch.initial_seed),
    ],
)
def test_sound_randomness(audit, dataset):
    report = audit(dataset)
    assert report.ok and "repeated-randomness" in report.passed, report  # the flag `seeded` earns a note


@pytest.fixture
def short_runs(monkeypatch):
    """Makes the audit give up on counting a stream after 600 samples."""
    monkeypatch.setattr(_session, "_MAX_STREAMED", 600)


def mine(samples):
    return itertools.islice(samples, share()[0], None, share()[1])


@pytest.mark.parametrize(
    "read",
    [
        whole,
        lambda _: ((torch.rand(2), i % 7) for i in itertools.count()),
        lambda _: itertools.cycle(range(9)),
        lambda _: random.sample(range(5_000), 5_000),
    ],
)
def test_a_stream_that_repeats(audit, short_runs, read):
    assert found(audit(Stream(read))) == {"repeated-stream": "dataset"}


@pytest.mark.parametrize(
    "read",
    [
        sharded,
        lambda _: mine(i // 2 for i in range(60)),
        lambda _: mine(i // 2 for i in itertools.count()),
        lambda _: mine((i, i // 2 % 5, torch.rand(())) for i in itertools.count()),
    ],
)
def test_sharded_streams_and_real_duplicates(audit, short_runs, read):
    report = audit(Stream(read))
    assert_sound(report, "repeated-stream")


@pytest.mark.parametrize("is_random", [False, True])
def test_an_endless_evaluation_is_compared_as_far_as_it_is_read_again(audit, short_runs, is_random):
    stream = Stream(lambda _: (torch.arange(2.0) + i + is_random * torch.rand(()) for i in itertools.count()))
    report = audit(stream, workers=0, audit={"role": "eval"})
    assert not report.findings and ("random-evaluation" in report.passed) != is_random


def test_endless_noise_is_neither_accused_nor_passed(audit, short_runs):
    report = audit(Stream(lambda _: iter(random.random, None)))
    assert not report.findings and "too long to count" in report.skipped["repeated-stream"]


def test_a_change_that_never_arrives(audit):
    dataset = Rows(
        lambda self, i: self.resize(torch.zeros(1, 4, 4)) * self.scale, scale=1, resize=v2.Resize(3)
    )
    report = audit(dataset, None, lambda loader: setattr(loader.dataset, "scale", random.choice([1, 1, 2])))
    assert "dataset.scale is 2 in the main process, but 1 in the workers" in report.findings[0].message
    report = audit(dataset, None, lambda _: setattr(dataset, "resize", v2.Resize(5)))
    assert found(report) == {"stale-workers": "dataset.resize.size[0]"}
    assert (dataset.scale, dataset.resize.size) == (1, [3])


@pytest.mark.parametrize("counts_in_shared_memory", [False, True])
def test_a_rare_change_is_found_even_beside_one_that_arrives(audit, counts_in_shared_memory):
    dataset = Rows(lambda self, i: self.scale * self.now.step, scale=1, now=cu.SharedSettings(step=0))
    steps = itertools.count(1)

    def change(loader):
        step = next(steps)
        if counts_in_shared_memory:
            dataset.now.step = step
        if step % 64 == 0:
            dataset.scale = 2

    assert found(audit(dataset, None, change)) == {"stale-workers": "dataset.scale"}


def test_a_schedule_that_arrives_and_then_runs_out_passes(audit):
    dataset, scales = Rows(lambda self, i: self.now.scale, now=cu.SharedSettings(scale=1)), [2, 3]
    report = audit(dataset, None, lambda _: setattr(dataset.now, "scale", scales.pop()))
    assert_sound(report, "stale-workers")


@pytest.mark.parametrize("draw", [random.random, np.random.rand, lambda: torch.rand(()).item()])
def test_a_random_change_gets_the_same_report_every_time(audit, draw):
    dataset, messages = Rows(lambda self, i: self.scale, scale=1.0), set()
    for _ in range(2):
        draw()
        (finding,) = audit(dataset, None, lambda _: setattr(dataset, "scale", draw())).findings
        messages.add(finding.message)
    assert len(messages) == 1


def test_shared_changes_arrive_and_unread_ones_do_not_matter(audit):
    shared = {"settings": cu.SharedSettings(scale=1), "value": multiprocessing.Value("i", 1)}
    dataset = Rows(lambda self, i: self.settings.scale * self.value.value, history=[], **shared)

    def change(loader):
        dataset.settings.scale = dataset.value.value = 2
        dataset.history.append(2)

    assert_sound(audit(dataset, None, change), "stale-workers")
    assert (dataset.settings.scale, dataset.value.value) == (1, 1)


def test_a_between_batches_that_raises_is_a_skip(audit):
    assert "ZeroDivisionError" in audit(range(9), None, lambda _: 1 / 0).skipped["stale-workers"]


def test_a_change_that_cannot_be_seen_is_a_skip(audit):
    assert "changed nothing" in audit(range(9), None, lambda _: None).skipped["stale-workers"]


def test_a_new_attribute_and_one_that_hides_a_class_default(audit):
    class Scaled(Rows):
        scale = 1

    dataset = Scaled(lambda self, i: self.scale * getattr(self, "gain", 1))
    for name in ("scale", "gain"):
        report = audit(dataset, None, lambda loader, name=name: setattr(loader.dataset, name, 2))
        assert found(report) == {"stale-workers": f"dataset.{name}"}


def test_a_managers_values_arrive_and_are_left_as_they_were(audit):
    with multiprocessing.get_context("fork").Manager() as manager:
        shared = {"cache": manager.dict(), "size": manager.Value("i", 1), "now": manager.Namespace(epoch=0)}
        dataset = Rows(lambda self, i: self.cache.setdefault(i, self.size.value + self.now.epoch), **shared)

        def change(loader):
            dataset.size.value = dataset.now.epoch = 2

        loader = torch.utils.data.DataLoader(dataset, num_workers=2, multiprocessing_context="fork")
        report = cu.audit(loader, None, change)
        assert_sound(report, "stale-workers")
        assert (len(dataset.cache), dataset.size.value, dataset.now.epoch) == (0, 1, 0)


def test_many_generators_make_one_finding(audit):
    steps = [random.Random(k) for k in range(6)]
    (finding,) = audit(Rows(lambda self, i: [rng.random() for rng in self.steps], steps=steps)).findings
    assert finding.evidence.endswith("dataset.steps[3] and 2 more.")


def test_workers_must_agree_on_an_order_that_they_split(audit):
    def read(self):
        return mine(self.rng.sample(range(300), 300))

    assert_sound(
        audit(Stream(read, rng=random.Random(0)), persistent_workers=True),
        "repeated-randomness",
        "repeated-stream",
    )
    (finding,) = audit(Stream(read, rng=random)).findings
    assert finding.code == "repeated-stream" and "overlap" in finding.evidence
    noisy = Stream(lambda self: (i + self.rng.random() for i in mine(range(300))), rng=random.Random(0))
    assert found(audit(noisy, persistent_workers=True)) == {"repeated-randomness": "dataset.rng"}


def test_a_stream_that_is_told_its_number_of_workers(audit):
    assert_sound(audit(Stream(lambda _: range(share()[0], 60, 2))), "repeated-stream")


@pytest.mark.slow
def test_a_long_stream_that_is_shuffled_and_augmented(audit):
    """This one is read up to the audit's real limits."""

    def read(self):
        for start in itertools.count(0, 50):
            yield from ((random.random(), start + i) for i in random.sample(range(50), 50))

    assert found(audit(Stream(read))) == {"repeated-stream": "dataset"}
