import PIL.Image
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import full_sample
from torch.utils.data import DataLoader, DistributedSampler, RandomSampler, TensorDataset
from torchvision import tv_tensors

import course_utils as cu


def make(**changes):
    arguments = {
        "sampler": range(20),
        "batch_size": 4,
        "drop_last": False,
        "scale_range": (0.5, 2),
        "seed": 1,
    }
    return cu.ScaledBatchSampler(**arguments | changes)


def scales(sampler):
    return [batch[0][1] for batch in sampler]


@given(st.integers(1, 60), st.integers(1, 9), st.booleans(), st.booleans(), st.integers(0, 2**70))
def test_every_index_appears_once_an_epoch(count, batch_size, drop_last, constant_pixels, seed):
    inner = RandomSampler(range(count))
    sampler = cu.ScaledBatchSampler(
        inner, batch_size, drop_last, (0.5, 2), seed=seed, constant_pixels=constant_pixels
    )
    for _ in range(3):
        promised, indices, batches = len(sampler), [], 0
        for batch in sampler:
            assert len(sampler) == promised
            (scale,) = {scale for _, scale in batch}
            full = max(1, int(batch_size / scale**2)) if constant_pixels else batch_size
            assert 0.5 <= scale <= 2
            assert len(batch) == (full if drop_last else min(full, count - len(indices)))
            indices, batches = indices + [index for index, _ in batch], batches + 1
        assert batches == promised
        assert len(set(indices)) == len(indices)
        if drop_last:
            assert count - len(indices) < batch_size * (4 if constant_pixels else 1)
        else:
            assert sorted(indices) == list(range(count))


def test_epochs_differ_and_the_seed_repeats_them():
    a, b = make(), make()
    epochs = [scales(a) for _ in range(3)]
    assert len({scale for epoch in epochs for scale in epoch}) == 15
    for epoch in (2, 0, 1, 1):
        b.set_epoch(epoch)
        assert scales(b) == epochs[epoch]
    assert scales(b) == epochs[2]
    assert all(scales(make(seed=seed)) not in epochs for seed in (0, 2, 1 + 2**32))


def test_an_abandoned_pass_still_counts_as_an_epoch():
    a, b = make(), make()
    next(iter(a))
    first_epoch = scales(b)
    assert scales(a) == scales(b) != first_epoch


def test_without_a_seed_torchs_seed_decides():
    first, second = scales(make(seed=None)), scales(make(seed=None))
    torch.manual_seed(0)
    assert scales(make(seed=None)) == first != second


def test_set_epoch_reaches_the_inner_sampler():
    inner = DistributedSampler(range(8), num_replicas=2, rank=0)
    make(sampler=inner).set_epoch(5)
    assert inner.epoch == 5


@pytest.mark.parametrize("persistent", [False, True])
def test_workers_get_the_same_sizes_as_the_main_process(persistent):
    """test_any_number_of_workers_gives_the_same_batches covers the other start methods."""

    def sizes(**options):
        dataset = cu.ScaledDataset(TensorDataset(torch.rand(20, 3, 9, 9)), (40, 24), multiple_of=4)
        loader = DataLoader(dataset, batch_sampler=make(), collate_fn=cu.collate, **options)
        return [[images.shape for (images,) in loader] for _ in range(2)]

    expected = sizes()
    assert expected[0] != expected[1]
    assert sizes(num_workers=1, persistent_workers=persistent) == expected


@pytest.mark.parametrize(
    ("key", "size"), [(0, (64, 96)), ((0, 0.5), (32, 64)), ((0, 1.3), (96, 128)), ((0, 0.001), (32, 32))]
)
def test_sides_go_to_the_nearest_multiple_and_never_to_zero(key, size):
    sample = full_sample()
    scaled = cu.ScaledDataset([sample], (64, 96))[key]
    assert scaled["image"].shape[1:] == scaled["mask"].shape == scaled["points"].canvas_size == size
    assert torch.allclose(scaled["boxes"][:, 0], sample["boxes"][:, 0] * size[1] / 32)


def test_pil_images_come_out_as_tensors_before_the_transform():
    dataset = cu.ScaledDataset(
        [(PIL.Image.new("RGB", (7, 5)), 3)], 32, transform=lambda s: (type(s[0]), s[0].shape, s[1])
    )
    assert dataset[0] == (tv_tensors.Image, (3, 32, 32), 3)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: make(scale_range=(2, 1)), "reversed"),
        (lambda: make(scale_range=()), "scale_range must be a pair"),
        (lambda: make(scale_range=(0, 1)), "above zero"),
        (lambda: make(scale_range=(1, float("nan"))), "finite"),
        (lambda: make(batch_size=0), "batch_size"),
        (lambda: make(drop_last=(0.5, 1)), "drop_last"),
        (lambda: make(sampler=iter(range(3))), "afresh"),
        (lambda: make(sampler=TensorDataset(torch.ones(3))), "RandomSampler"),
        (lambda: make().set_epoch(-1), "epoch"),
        (lambda: cu.ScaledDataset([], (0, 4)), "base_size"),
        (lambda: cu.ScaledDataset([], 4, multiple_of=0), "multiple_of"),
        (lambda: cu.ScaledDataset([], 4)[0, -1.0], "above zero"),
        (lambda: cu.ScaledDataset([], 4)[0, 1, 2], r"\(index, scale\)"),
    ],
)
def test_bad_input_is_named(action, message):
    with pytest.raises((TypeError, ValueError), match=message):
        action()


@pytest.mark.slow
def test_lightning_may_not_drop_a_sampler_that_chooses_the_samples():
    pytest.importorskip("lightning")
    from lightning.fabric.utilities.data import _replace_dunder_methods
    from lightning.pytorch.utilities.data import _update_dataloader

    data = torch.utils.data
    dataset = cu.ScaledDataset(torch.rand(8, 3, 8, 8), 8)

    def sharded(inner):
        with (
            _replace_dunder_methods(data.DataLoader, "dataset"),
            _replace_dunder_methods(data.BatchSampler),
        ):
            loader = data.DataLoader(dataset, batch_sampler=cu.ScaledBatchSampler(inner, 2, False, (1, 2)))
        return _update_dataloader(loader, data.DistributedSampler(dataset, 2, 0))

    for inner in (range(8), data.RandomSampler(dataset), data.SequentialSampler(dataset)):
        assert len(sharded(inner)) == 2
    for inner in (data.WeightedRandomSampler([1] * 8, 8), data.SubsetRandomSampler([1, 2]), range(4, 8)):
        with pytest.raises(ValueError, match=f"drop the {type(inner).__name__}.*use_distributed_sampler"):
            sharded(inner)
