"""One draw for a batch, and masks that are no longer ids."""

import collections
import dataclasses
import random
import time

import kornia.augmentation as K
import pytest
import torch
from cases import Rows, assert_sound, found
from support import photos
from torch import nn
from torch.nn.functional import interpolate
from torch.utils.data import default_collate
from torchvision.transforms import RandomErasing, v2
from torchvision.tv_tensors import Image, Mask

import course_utils as cu
from course_utils import augment as T
from course_utils import lab

LABELLED = cu.InMemoryDataset((photos().repeat(2, 1, 1, 1), [0, 1, 2, 3] * 2))
IMAGES, MASKS = lab.scenes(8)


def one_scale(images):
    return interpolate(images, scale_factor=random.uniform(0.9, 1.1), mode="bilinear")


@pytest.mark.parametrize(
    ("transform", "path"),
    [
        (v2.RandomHorizontalFlip(), "transform"),
        (lambda batch: (batch[0] * torch.rand(()), batch[1]), "transform"),
        (lambda images, labels: (images.roll(random.randrange(9), -1), labels), "transform"),
        (T.Compose([T.ColorJitter(0.5), v2.RandomRotation(30)]), "transform.transforms[1]"),
        (nn.Sequential(K.RandomHorizontalFlip(), v2.ColorJitter(0.5)), "transform[1]"),
        (K.auto.RandAugment(1, 20), "transform"),
        (lambda images: one_scale(images) * random.uniform(0.5, 1.5), "transform"),
    ],
)
def test_one_draw(audit, transform, path):
    assert found(audit(LABELLED, transform, workers=0)) == {"one-draw": path}


@pytest.mark.parametrize(
    "transform",
    [
        v2.Compose([v2.Resize(20), v2.ToDtype(torch.float32, True)]),
        one_scale,
        v2.RandomResize(30, 34),
        v2.Compose([v2.ToDtype(torch.float32, True), v2.MixUp(num_classes=4)]),
        T.Compose(
            [T.RandomResizedCrop(20), T.RandomHorizontalFlip(), T.RandAugment(), T.RandomGrayscale(0.03)]
        ),
        T.RandomApply([T.ColorJitter(0.5)], p=0.15),
        K.AugmentationSequential(K.RandomHorizontalFlip(), K.ColorJiggle(0.2, 0.2)),
        lambda batch: torch.stack([v2.RandomRotation(30)(image) for image in batch[0]]),
    ],
)
def test_fixed_transforms_one_scale_and_draws_for_each_sample(audit, transform):
    assert_sound(audit(LABELLED, transform, workers=0), "one-draw")


def in_collate(transform):
    return lambda samples: transform(*default_collate(samples))


def flip_and_noise(images, labels):
    images = images.flip(-1) if random.random() < 0.5 else images
    return images / 255 + 0.05 * torch.randn(images.shape), labels


def test_one_draw_in_plain_code_beside_a_draw_for_each_sample(audit):
    assert found(audit(LABELLED, flip_and_noise, workers=0)) == {"one-draw": "transform"}


@pytest.mark.parametrize("transform", [v2.RandomRotation(30), flip_and_noise])
def test_one_draw_in_a_collate_function(audit, transform):
    assert found(audit(LABELLED, collate_fn=in_collate(transform))) == {"one-draw": "collate_fn"}


def by_hand(images, labels):
    share = random.random()
    return (share * images + (1 - share) * images.flip(0)).to(images.dtype), labels


FLOATS = T.ToDtype(torch.float32, scale=True)
EACH = T.Compose([T.RandomResizedCrop(20), T.RandomHorizontalFlip(), FLOATS])


@pytest.mark.parametrize(
    "mix",
    [
        by_hand,
        lambda *batch: by_hand(*EACH(*batch)),
        v2.Compose([EACH, v2.RandomChoice([v2.CutMix(num_classes=4), v2.MixUp(num_classes=4)])]),
        T.Compose([EACH, T.MixUp(num_classes=4)]),
        T.Compose([EACH, T.CutMix(num_classes=4)]),
    ],
)
def test_mixing_shares_a_draw_on_purpose(audit, mix):
    assert_sound(audit(LABELLED, mix, workers=0), "one-draw")
    assert_sound(audit(LABELLED, workers=0, collate_fn=in_collate(mix)), "one-draw")


def test_a_transform_that_raises_is_a_skip(audit):
    assert "KeyError" in audit(LABELLED, lambda *_: {}["image"], workers=0).skipped["one-draw"]


def resized(mask, mode="bilinear", size=50):
    return interpolate(mask[None, None].float(), size, mode=mode)[0, 0]


def scenes(change):
    return Rows(lambda _, i: {"image": Image(IMAGES[i]), "mask": change(MASKS[i])}, 8)


@pytest.mark.parametrize(
    ("change", "masks", "words"),
    [
        (lambda mask: Mask(resized(mask)), (), "not whole numbers"),
        (lambda mask: mask / 255, ["mask"], "not whole numbers"),
        (lambda mask: Mask(resized(3 * (mask > 0)).round().long()), (), "thin rims"),
        (lambda mask: resized(mask * 50, size=150).byte().numpy(), "mask", "thin rims"),
        (lambda mask: mask * 2, {"mask": range(4)}, "not among its ids: 4, 6"),
    ],
)
def test_a_mask_spoilt_in_the_dataset(audit, change, masks, words):
    (finding,) = audit(scenes(change), workers=0, audit={"masks": masks}).findings
    assert (finding.code, finding.path) == ("mask-values", "sample['mask']") and words in finding.evidence


@pytest.mark.parametrize(
    "change",
    [
        lambda mask: Mask(resized(mask, "nearest-exact")),
        lambda mask: Mask(torch.randint(9, (40, 40), generator=torch.Generator().manual_seed(0))),
        lambda mask: Mask(torch.where(mask.roll(1, 0) != mask, 255, mask)),
        lambda mask: Mask(torch.where(mask.roll(1, 0) != mask, 1, 2 * (mask > 0))),
    ],
)
def test_sound_masks(audit, change):
    assert_sound(audit(scenes(change), workers=0), "mask-values")


@pytest.mark.parametrize(
    "pair",
    [
        lambda image, mask: (image, mask),
        lambda image, mask: (image / 255, mask[None]),
        lambda image, mask: (image.permute(1, 2, 0).numpy(), mask.numpy()),
    ],
)
def test_an_int64_leaf_of_the_images_size_counts_as_a_mask(audit, pair):
    def dataset(mode):
        image = torch.zeros(3, 150, 150, dtype=torch.uint8)
        return Rows(lambda _, i: pair(image, resized(MASKS[i] * 50, mode, 150).long()), 8)

    assert found(audit(dataset("bilinear"), workers=0)) == {"mask-values": "sample[1]"}
    assert_sound(audit(dataset("nearest-exact"), workers=0), "mask-values")


@pytest.mark.parametrize(
    ("other", "words"),
    [
        (lambda i: MASKS[i].byte(), "pass masks=['mask']"),
        (lambda i: MASKS[i][None].float(), "pass masks=['mask']"),
        (lambda i: IMAGES[i], "no leaf is"),
        (lambda i: MASKS[i][:20].long(), "no leaf is"),
    ],
)
def test_any_other_plane_of_that_size_is_only_pointed_out(audit, other, words):
    report = audit(Rows(lambda _, i: {"image": IMAGES[i], "mask": other(i)}, 8), workers=0)
    assert words in report.skipped["mask-values"]


def test_a_mask_spoilt_by_the_transform_or_left_sound(audit):
    def recolour(batch):
        return {
            key: (value * (1 + 9 * torch.rand(len(value), *[1] * (value.ndim - 1)))).byte()
            for key, value in batch.items()
        }

    assert found(audit(scenes(Mask), recolour, workers=0)) == {"mask-values": "transform(batch)['mask']"}
    sound = T.Compose([T.RandomRotation(30, "bilinear", fill={Mask: 9, "others": 0}), T.ColorJitter(0.5)])
    assert_sound(audit(scenes(Mask), sound, workers=0, collate_fn=cu.collate), "mask-values", "one-draw")


def test_a_misnamed_mask_is_a_skip(audit):
    assert (
        "sample['mask']" in audit(scenes(Mask), workers=0, audit={"masks": ["label"]}).skipped["mask-values"]
    )


class Noisy(nn.Module):
    def __init__(self):
        super().__init__()
        self.turn = v2.RandomRotation(30)

    def forward(self, images):
        return self.turn(images) + torch.rand(images.shape)


def test_a_step_inside_the_users_own_module(audit):
    assert found(audit(LABELLED, Noisy(), workers=0)) == {"one-draw": "transform.turn"}


@pytest.mark.parametrize("chance", [0.25, 0.05])
def test_a_transform_that_mostly_does_nothing(audit, chance):
    assert found(audit(LABELLED, RandomErasing(chance), workers=0)) == {"one-draw": "transform"}


def test_a_slow_transform_is_tried_as_often_as_a_quick_one(audit):
    def slow(images):
        time.sleep(0.11 if isinstance(images, tuple | list) else 0)
        return images.flip(-1) if random.random() < 0.2 else images

    assert found(audit(LABELLED, slow, workers=0)) == {"one-draw": "transform"}


def test_a_batch_of_signals(audit):
    report = audit(torch.rand(8, 50), lambda x: x * random.random(), workers=0)
    assert found(report) == {"one-draw": "transform"}


@pytest.mark.parametrize("options", [{"batch_size": None}, {"collate_fn": list}])
def test_one_image_is_not_taken_for_a_batch(audit, options):
    assert "stack" in audit(photos(), v2.RandomRotation(30), workers=0, **options).skipped["one-draw"]


@dataclasses.dataclass(frozen=True)
class Scene:
    image: torch.Tensor
    mask: torch.Tensor


def test_dataclasses(audit):
    report = audit(
        Rows(lambda _, i: Scene(IMAGES[i], Mask(resized(MASKS[i]))), 8),
        lambda batch: Scene(batch.image * random.random(), batch.mask),
        workers=0,
        collate_fn=lambda samples: Scene(
            *torch.utils.data.default_collate([(x.image, x.mask) for x in samples])
        ),
    )
    assert found(report) == {"one-draw": "transform", "mask-values": "sample.mask"}


@pytest.mark.parametrize("key", ["mask", -1])
def test_a_mask_named_by_its_field_or_from_the_end(audit, key):
    pair = collections.namedtuple("Pair", "image mask")
    dataset = Rows(lambda _, i: pair(IMAGES[i], resized(MASKS[i])), 8)
    assert found(audit(dataset, workers=0, audit={"masks": [key]})) == {"mask-values": "sample[1]"}
