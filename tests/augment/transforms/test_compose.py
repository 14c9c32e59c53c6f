"""Containers: choices for each sample, other people's modules, and merged warps."""

import pytest
import torch
from support import LAYOUT, assert_same, full_sample, photos
from torch import nn
from torchvision import tv_tensors
from torchvision.transforms import v2

import course_utils as cu
from course_utils import augment as T

on_each_backend = pytest.mark.usefixtures("backend")


@on_each_backend
def test_each_sample_takes_its_own_option():
    options = [T.RandomHorizontalFlip(1, LAYOUT), T.RandomVerticalFlip(1, LAYOUT), T.RandomRotation((90, 90))]
    samples, choose = [full_sample(boxes=n) for n in range(9)], T.RandomChoice(options)
    params = choose.make_params(cu.collate(samples))
    choices = params["transforms"][0]["choice"].tolist()
    assert set(choices) == {0, 1, 2}
    expected = [options[choice](sample) for choice, sample in zip(choices, samples, strict=True)]
    assert_same(choose(cu.collate(samples), params=params), cu.collate(expected), atol=1e-5)


@on_each_backend
def test_random_apply_runs_all_or_nothing():
    image, steps = photos()[0], [T.RandomVerticalFlip(1), T.RandomGrayscale(1)]
    results = T.RandomApply(steps)(image.expand(12, -1, -1, -1))
    assert torch.equal(results.unique(dim=0), torch.stack([image, T.Compose(steps)(image)]).unique(dim=0))


def test_a_single_sample_may_change_size_by_chance():
    maybe = T.RandomApply([T.Resize((5, 6))])
    assert {tuple(maybe(photos()[0]).shape[1:]) for _ in range(20)} == {(5, 6), (45, 61)}


@on_each_backend
def test_targets_follow_the_geometric_operations_of_a_policy():
    image = torch.zeros(40, 1, 40, 48, dtype=torch.uint8)
    image[..., 18:23, 26:31] = 100
    points = tv_tensors.KeyPoints(torch.tensor([28.0, 20]).repeat(40, 1, 1), canvas_size=(40, 48))
    image, mask, points = T.RandAugment(1)(image, tv_tensors.Mask(image[:, 0] > 0), points)
    assert torch.equal(image[:, 0] > 50, mask.data) and len(points.unique(dim=0)) > 8
    centres = torch.stack([one.nonzero().float().mean(0).flip(0) for one in mask])
    assert (centres - points[:, 0]).abs().max() < 0.75


def test_other_modules_and_functions_run_in_their_place():
    pipeline = T.Compose(
        [T.ToDtype(torch.float32), nn.AvgPool2d(2), T.Pad(1), lambda x: x + 1, v2.CenterCrop(23)]
    )
    expected = v2.functional.center_crop(
        nn.functional.pad(nn.AvgPool2d(2)(photos().float()), [1] * 4) + 1, 23
    )
    assert torch.equal(pipeline(photos()), expected)


def test_a_module_that_works_in_place_never_gets_the_input():
    images = photos().float()
    for pipeline in (T.Compose([torch.Tensor.neg_]), T.Compose([T.Pad(0), torch.Tensor.neg_])):
        assert torch.equal(pipeline(images), -photos().float()) and torch.equal(images, photos())


def test_a_replay_reaches_past_other_modules():
    pipeline = T.Compose([T.RandomCrop(30), nn.MaxPool2d(2), T.RandomCrop(9)])
    params = pipeline.make_params(photos(), torch.Generator().manual_seed(0))
    assert torch.equal(
        pipeline(photos(), params=params), pipeline(photos(), torch.Generator().manual_seed(0))
    )


def test_transforms_are_changed_and_joined_as_a_list():
    image = torch.ones(1, 2, 2)
    pipeline = T.Compose([T.Pad(1)])
    pipeline.transforms.append(lambda x: x + 1)
    pipeline.transforms.insert(0, lambda x: x * 3)
    assert pipeline(image).unique().tolist() == [1, 4]
    pipeline.transforms[-1] = torch.neg
    before = [torch.neg, *pipeline.transforms[:1]]
    assert T.Compose(before + pipeline.transforms)(image).max() == 9
    pipeline.transforms = pipeline.transforms[1:] + [nn.PReLU(init=0.5)]  # noqa: RUF005
    pipeline.transforms.remove(pipeline.transforms[0])
    assert pipeline(image).tolist() == [[[-0.5] * 2] * 2] and len(list(pipeline.parameters())) == 1


@on_each_backend
def test_merged_warps_resample_once():
    there_and_back = [T.RandomRotation((angle, angle), "bilinear") for angle in (30, -30)]
    merged, apart = (T.Compose(there_and_back, merge)(photos()) for merge in (True, False))
    assert torch.equal(merged, photos())
    assert (apart.float() - photos())[..., 15:30, 20:40].abs().mean() > 1


@on_each_backend
def test_merging_moves_the_targets_alike():
    steps = [T.RandomAffine(20, (0.1, 0.1)), T.RandomResizedCrop(20), T.RandomHorizontalFlip(layout=LAYOUT)]
    batch = cu.collate([full_sample(boxes=n) for n in range(4)])
    params = T.Compose(steps).make_params(batch)
    merged, apart = (T.Compose(steps, merge)(batch, params=params) for merge in (True, False))
    assert_same([merged["points"], merged["visible"]], [apart["points"], apart["visible"]], atol=1e-4)
    assert set(merged["mask"].unique().tolist()) - {0} == {1, 7, 200}
    assert not torch.equal(merged["image"], apart["image"]), "Nothing was merged."


@on_each_backend
def test_a_strong_shrink_is_not_merged_because_it_would_alias():
    steps, stripes = [T.RandomRotation(0, "bilinear"), T.Resize(7)], (torch.arange(70) % 3 == 0).float()
    small = T.Compose(steps, merge_warps=True)(stripes.expand(1, 70, 70))
    assert (small - 1 / 3).abs().max() < 0.03


@pytest.mark.parametrize("seed", range(4))
def test_a_random_order_replays_draws_whose_shape_depends_on_the_order(seed):
    either = T.RandomOrder([T.Resize((20, 24)), T.ElasticTransform(9, 1)])
    params = either.make_params(photos()[0], torch.Generator().manual_seed(seed))
    expected = either(photos()[0], torch.Generator().manual_seed(seed))
    assert torch.equal(either(photos()[0], params=params), expected)
