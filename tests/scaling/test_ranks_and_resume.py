"""Ranks, reproducibility and resuming, within one process."""

import io
import itertools
import random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader, DistributedSampler, RandomSampler, WeightedRandomSampler
from torchdata.stateful_dataloader import StatefulDataLoader

import course_utils as cu

pytestmark = pytest.mark.filterwarnings("ignore:.*set_vital")


class Noisy:
    def __len__(self):
        return 23

    def __getitem__(self, index):
        return torch.zeros(1, 4, 4), index, torch.rand(()).item() + random.random() + np.random.rand()


DATASET = cu.ScaledDataset(cu.portable(Noisy()), 16, 1)
INNER = {
    "random": lambda: RandomSampler(DATASET),
    "own generator": lambda: RandomSampler(DATASET, generator=torch.Generator().manual_seed(3)),
    "weighted": lambda: WeightedRandomSampler(range(1, 24), 23),
    "distributed": lambda: DistributedSampler(DATASET, 2, 1),
}


def make(inner=None, batch_size=4, drop_last=False, scale_range=(0.7, 1.5), **options):
    return cu.ScaledBatchSampler(
        inner or RandomSampler(DATASET), batch_size, drop_last, scale_range, **options
    )


def load(sampler, kind=DataLoader, **options):
    return kind(DATASET, batch_sampler=sampler, collate_fn=cu.collate, **options)


def summary(batches):
    return [(images.shape, indices.tolist(), draws.tolist()) for images, indices, draws in batches]


def stored(state):
    torch.save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@given(st.integers(1, 200), st.integers(1, 5), st.booleans(), st.booleans(), st.booleans())
def test_ranks_agree_and_cover_the_data(count, ranks, constant_pixels, drop_last, tell_inner):
    inners = [DistributedSampler(range(count), ranks, rank) for rank in range(ranks)]
    samplers = [make(inner, drop_last=drop_last, constant_pixels=constant_pixels) for inner in inners]
    length, scales = len(samplers[0]), set()
    for epoch in (7, 2) if tell_inner else (0, 1):
        for inner in inners if tell_inner else ():
            inner.set_epoch(epoch)
        plans = [list(sampler) for sampler in samplers]
        (shared,) = {tuple((len(batch), batch[0][1]) for batch in plan) for plan in plans}
        assert len(shared) == length and scales.isdisjoint(scale for _, scale in shared)
        scales |= {scale for _, scale in shared}
        for rank, plan in enumerate(plans):
            reference = DistributedSampler(range(count), ranks, rank)
            reference.set_epoch(epoch)
            indices = [index for batch in plan for index, _ in batch]
            assert indices == list(reference)[: len(indices)]
            largest_batch = int(4 / 0.7**2) if constant_pixels else 4
            assert len(reference) - len(indices) < (largest_batch if drop_last else 1)


def test_an_epoch_set_on_the_inner_sampler_can_be_repeated():
    for inner in (DistributedSampler(DATASET, 2, 0), RandomSampler(DATASET)):
        sampler, epochs = make(inner), []
        for epoch in (0, 0, 1):
            sampler.sampler.set_epoch(epoch)
            epochs.append(list(sampler))
        assert epochs[0] == epochs[1] != epochs[2]


def test_constant_pixels_keeps_the_scales_uniform():
    sampler = make(range(300), constant_pixels=True, seed=0)
    scales = np.array([batch[0][1] for _ in range(100) for batch in sampler])
    assert np.quantile(scales, [0.1, 0.5, 0.9]) == pytest.approx([0.78, 1.1, 1.42], abs=0.03)


def test_no_draw_comes_twice_among_ranks_and_epochs():
    loaders = [load(make(DistributedSampler(DATASET, 2, rank))) for rank in range(2)]
    draws = [draw for loader in loaders * 2 for *_, some in summary(loader) for draw in some]
    assert len(set(draws)) == len(draws) == 48


def as_rank(monkeypatch, rank):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", str(rank))


@pytest.mark.parametrize("inner", ["random", "weighted"])
def test_ranks_that_nothing_shards_draw_their_own_samples_and_resume_from_one_state(inner, monkeypatch):
    epochs, state = [], None
    for rank in range(2):
        as_rank(monkeypatch, rank)
        sampler, resumed = make(INNER[inner]()), make(INNER[inner]())
        epochs.append(summary(load(sampler)))
        state = state or stored(sampler.state_dict(consumed=2))
        resumed.load_state_dict(state)
        assert summary(load(resumed)) == epochs[rank][2:]
    for (shape, indices, draws), (other_shape, other_indices, other_draws) in zip(*epochs, strict=True):
        assert shape == other_shape and indices != other_indices and set(draws).isdisjoint(other_draws)


def test_a_state_does_not_give_one_ranks_generator_to_another(monkeypatch):
    def seeded_with(seed):
        return make(RandomSampler(DATASET, generator=torch.Generator().manual_seed(seed)))

    as_rank(monkeypatch, 0)
    state = seeded_with(0).state_dict()
    seeded_with(5).load_state_dict(state)
    as_rank(monkeypatch, 1)
    seeded_with(0).load_state_dict(state)
    with pytest.raises(ValueError, match=r"from rank 0.*a state for each rank"):
        seeded_with(1).load_state_dict(state)


def test_any_number_of_workers_gives_the_same_batches(start_method):
    def epochs(**options):
        loader = load(make(seed=5), **options)
        return summary(loader) + summary(loader)

    expected = epochs()
    assert len(expected) == 12
    for workers in (1, 2) if start_method == "fork" else (2,):
        assert (
            epochs(num_workers=workers, persistent_workers=True, multiprocessing_context=start_method)
            == expected
        )


def test_the_callers_random_state_is_left_alone():
    def seed():
        torch.manual_seed(1)
        random.seed(1)
        np.random.seed(1)

    def draw():
        return torch.rand(()).item(), random.random(), np.random.rand()

    seed()
    expected = draw()
    seed()
    samples = [DATASET[key] for batch in make(seed=0) for key in batch]
    assert len(samples) == 23
    assert draw() == expected


def test_a_padded_batch_collates():
    ((images, indices, _),) = load([[(9, 0.63), (0, 0.92), (1, 0.92)]])
    assert images.shape == (3, 1, 10, 10) and indices.tolist() == [9, 0, 1]


@pytest.mark.parametrize("constant_pixels", [False, True])
@pytest.mark.parametrize("inner", INNER)
def test_a_plain_loader_resumes_from_any_batch(inner, constant_pixels):
    def fresh():
        return make(INNER[inner](), constant_pixels=constant_pixels)

    sampler, batches, states = fresh(), [], []
    loader = load(sampler, num_workers=1, persistent_workers=True)
    for _ in range(3):
        for consumed, batch in enumerate(loader, 1):
            batches += summary([batch])
            states.append(stored(sampler.state_dict(consumed=consumed)))
    assert len(states) == 3 * len(sampler) >= 9
    for done, state in enumerate(states[: len(sampler) + 2], 1):
        resumed, rest = fresh(), []
        resumed.load_state_dict(state)
        assert resumed.state_dict()["consumed"] == state["consumed"]
        for epoch in range(state["epoch"], 3):
            resumed.set_epoch(epoch)
            rest += summary(load(resumed))
        assert rest == batches[done:]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("inner", ["own generator", "distributed"])
def test_a_stateful_loader_resumes_at_the_start_the_middle_and_the_end(inner, workers):
    def fresh():
        return load(make(INNER[inner]()), StatefulDataLoader, num_workers=workers)

    loader, batches, states = fresh(), [], []
    for _ in range(3):
        running = iter(loader)
        states.append((len(batches), stored(loader.state_dict())))
        for batch in running:
            batches += summary([batch])
            states.append((len(batches), stored(loader.state_dict())))
        states.append((len(batches), stored(loader.state_dict())))
    assert len(batches) == 3 * len(loader) >= 9
    for done, state in (states[k] for k in (0, 2, len(loader), len(loader) + 1, len(loader) + 2)):
        resumed = fresh()
        resumed.load_state_dict(state)
        passes = itertools.chain.from_iterable([resumed] * 3)
        assert summary(itertools.islice(passes, len(loader) + 2)) == batches[done : done + len(loader) + 2]


def test_a_state_between_epochs_goes_on_with_the_next():
    first, second = make(), make()
    first_epoch = list(first)
    second.load_state_dict(stored(first.state_dict()))
    assert list(second) == list(first) != first_epoch


def test_a_stored_state_of_version_1():
    settings = {
        "world size": 1,
        "dataset length": 9,
        "sampler length": 9,
        "batch size": 4,
        "drop_last": False,
    }
    settings |= {
        "scale_range": [0.7, 1.5],
        "constant_pixels": False,
        "a generator in the inner sampler": False,
    }
    state = {"version": 1, "seed": 5, "epoch": 2, "consumed": 1, "generator": None, "first": None, "rank": 0}
    sampler = make(range(9))
    sampler.load_state_dict(state | {"settings": settings})
    expected = np.random.default_rng(np.random.SeedSequence(5, spawn_key=[2])).uniform(0.7, 1.5, 3)
    assert list(sampler) == [[(k, expected[1]) for k in range(4, 8)], [(8, expected[2])]]


@pytest.mark.parametrize(
    ("other", "words"),
    [
        (lambda: make(DistributedSampler(range(24), 2, 0)), "dataset length 23, but here it is 24"),
        (lambda: make(DistributedSampler(DATASET, 3, 0)), "world size 2, but here it is 3"),
        (lambda: make(DistributedSampler(DATASET, 2, 0), 5), "batch size 4, but here it is 5"),
        (lambda: make(DistributedSampler(DATASET, 2, 0), scale_range=(1, 2)), "scale_range"),
        (lambda: make(DistributedSampler(DATASET, 2, 0), seed=9), "seed 0, but here it is 9"),
    ],
)
def test_a_state_that_does_not_fit_is_refused_and_changes_nothing(other, words):
    sampler, refusing = make(DistributedSampler(DATASET, 2, 0)), other()
    list(sampler)
    with pytest.raises(ValueError, match=words):
        refusing.load_state_dict(sampler.state_dict(consumed=1))
    assert list(refusing) == list(other())


def test_other_mistakes_are_named():
    sampler, other = (make(DistributedSampler(DATASET, 2, 0, seed=seed)) for seed in (0, 1))
    next(iter(sampler))
    state = sampler.state_dict()
    other.load_state_dict(state)
    for action, words in [
        (lambda: list(other), "another order"),
        (lambda: sampler.state_dict(consumed=2), "has got to 1"),
        (lambda: sampler.load_state_dict(state | {"version": 2}), "Upgrade"),
        (lambda: sampler.load_state_dict({"version": 1}), "lacks"),
        (lambda: sampler.load_state_dict(state | {"consumed": -1}), "at least 0"),
        (lambda: sampler.load_state_dict([]), "must be the dict"),
    ]:
        with pytest.raises((TypeError, ValueError), match=words):
            action()


def test_the_default_device_changes_neither_the_keys_nor_a_resume():
    class Shuffled:
        def __init__(self):
            self.generator = torch.Generator().manual_seed(3)

        def __iter__(self):
            return iter(torch.randperm(23, generator=self.generator, device="cpu").tolist())

    def run():
        torch.manual_seed(0)
        sampler, resumed = make(Shuffled()), make(Shuffled())
        keys = list(sampler)
        resumed.load_state_dict(sampler.state_dict(consumed=2))
        return keys, list(resumed)

    keys, _ = run()
    with torch.device("meta"):
        assert run() == (keys, keys[2:])
