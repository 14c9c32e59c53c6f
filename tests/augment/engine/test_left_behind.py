"""A target follows the image wherever it sits, or a warning names it."""

import types
from collections import deque
from dataclasses import dataclass, field

import numpy as np
import pytest
import torch
from support import LAYOUT, assert_same, full_sample, storages
from torch.utils.data import default_collate
from torchvision.transforms import v2
from torchvision.tv_tensors import Image, KeyPoints, Mask

import course_utils as cu
from course_utils import augment as T

pytestmark = pytest.mark.filterwarnings("error")
FLIP = T.RandomHorizontalFlip(1, LAYOUT)
IMAGE = Image(torch.rand(3, 24, 32))


@dataclass(frozen=True, slots=True)
class Target:
    mask: Mask
    boxes: object
    depth: object = None


@dataclass
class Record:
    image: Image
    target: Target
    built: list = field(default_factory=list)

    def __post_init__(self):
        self.built.append("once")


def record(sample):
    return Record(sample["image"], Target(sample["mask"], sample["boxes"]))


def test_a_dataclass_is_transformed_like_a_dict_and_not_built_again():
    sample = full_sample()
    given = record(sample)
    result = FLIP(given)
    assert_same(result, record(FLIP(sample)))
    assert type(result.target) is Target and result.built == ["once"]
    assert torch.equal(result.target.mask, sample["mask"].flip(-1))
    assert given.target.mask is sample["mask"] and not storages(result) & storages(given)


def test_dataclasses_are_collated_moved_cut_into_patches_and_stored():
    samples = [full_sample(boxes=count) for count in (1, 3)]
    batch = cu.collate([record(sample) for sample in samples])
    expected = FLIP(cu.collate(samples))
    assert_same(FLIP(batch).target, Target(expected["mask"], expected["boxes"]))
    assert cu.to_device(batch, "meta").target.boxes[1].is_meta
    patches = cu.collate_patches([cu.PatchDataset([record(samples[0])], 8, 5)[0]])
    assert patches.target.mask.shape == (5, 8, 8) and len(patches.target.boxes) == 5
    rows = cu.InMemoryDataset(Target(batch.target.mask, [7, 8], ["a", "b"]))
    assert_same(rows[1].mask, samples[1]["mask"])


class AttributeDict(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.__dict__ = self


def test_a_target_moves_however_it_is_reached():
    mask = Mask(torch.randint(9, (24, 32)))
    given = Record(IMAGE, AttributeDict(mask=mask))
    given.added_later = mask
    result = FLIP(given)
    for moved in (result.added_later, result.target.mask, result.target["mask"]):
        assert torch.equal(moved, mask.flip(-1))
    assert given.target.mask is mask and given.target["mask"] is mask


@dataclass(eq=False)
class Category:
    number: int
    relatives: object


def test_a_dataclass_without_targets_is_metadata():
    parent = Category(1, [])
    parent.relatives.append(Category(2, parent))
    assert FLIP(IMAGE, parent)[1] is parent
    assert cu.collate([Category(1, 0.5), Category(2, 0.5)]).number.tolist() == [1, 2]
    with pytest.warns(UserWarning, match=r"sample\[0\]\.relatives looks like"):
        cameras, image = FLIP(Category(1, torch.eye(3)[None]), IMAGE.data)
    assert torch.equal(cameras.relatives[0], torch.eye(3)) and torch.equal(image, IMAGE.flip(-1))
    assert torch.equal(FLIP(Category(1, IMAGE.data)).relatives, IMAGE.flip(-1))  # here it holds the image


def test_a_message_writes_a_field_as_an_attribute():
    with pytest.raises(ValueError, match=r"sample\[1\]\.mask \(Mask\) is for a picture"):
        FLIP(IMAGE, Target(Mask(torch.zeros(2, 2)), None))


def test_torchvision_is_caught_skipping_a_dataclass():
    with pytest.warns(UserWarning, match=r"leaves sample\[1\]\.mask as it is"):
        T.Compose([v2.CenterCrop(4)])(IMAGE, Target(Mask(torch.zeros(24, 32)), None))


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"kp": KeyPoints([[2.0, 5]], canvas_size=(24, 32)) * 2}, r"\['kp'\] looks like keypoints"),
        ({"face": np.zeros((68, 2))}, r"\['face'\] looks like keypoints"),
        ({"people": torch.zeros(2, 17, 2)}, r"\['people'\] looks like keypoints"),
        ({"gt_keypoints": torch.zeros(51)}, r"\['gt_keypoints'\] looks like keypoints"),
        ({"label": torch.zeros(5, 2)}, r"\['label'\] looks like keypoints"),
        ({"keypoints_2d": torch.zeros(17, 3)}, r"\['keypoints_2d'\] looks like keypoints"),
        ({"resizedBoxes": torch.zeros(4)}, r"\['resizedBoxes'\] looks like boxes"),
        ({"z": deque([types.SimpleNamespace(image=IMAGE)])}, r"\['z'\] looks like an object"),
        ({"objects": torch.zeros(5, 4)}, r"\['objects'\] looks like boxes"),
        ({"bbox": [1, 2, 3, 4]}, r"\['bbox'\] looks like boxes"),
        ({"small": torch.zeros(3, 12, 16)}, r"\['small'\] looks like a picture"),
        ({"depth": np.zeros((12, 16))}, r"\['depth'\] looks like a picture"),
        ({"y": types.SimpleNamespace(masks=[Mask(torch.zeros(24, 32))])}, r"\['y'\] looks like an object"),
    ],
)
def test_an_untyped_target_is_named_with_its_cure(extra, message):
    sample = {"image": IMAGE, **extra}
    with pytest.warns(UserWarning, match=message + ".*course_utils.collate"):
        T.RandomCrop(8)(sample)
    with pytest.warns(UserWarning, match=message):
        cu.PatchDataset([sample], 8, 2)[0]


@pytest.mark.parametrize("key", ["points", "boxes"])
@pytest.mark.parametrize("count", [1, 2, 4])
def test_types_lost_in_the_default_collate_are_noticed(key, count):
    sample = full_sample()
    batch = default_collate([(sample["image"], sample[key])] * count)
    with pytest.warns(UserWarning, match=r"sample\[1\] looks like.*default collate"):
        FLIP(batch)
    T.ColorJitter(0.5)(batch)  # nothing moves, so nothing is left behind


def test_a_second_plain_image_is_named_even_if_nothing_moves():
    with pytest.warns(UserWarning, match=r"sample\[1\] looks like a picture"):
        T.Normalize([0.5], [0.5])(torch.rand(3, 20, 24), torch.rand(3, 30, 31))


def test_plain_flags_beside_flipped_keypoints_are_named():
    sample = full_sample() | {"visible": torch.tensor([2, 0, 1])}
    with pytest.warns(UserWarning, match=r"\['visible'\] has one value for each keypoint.*Visibility"):
        FLIP(sample)


@pytest.mark.parametrize("count", [1, 2, 4])
def test_ordinary_labels_pass_in_silence(count):
    labels = {
        "one_hot": torch.eye(4)[1],
        "gaze": torch.zeros(2),
        "box_labels": torch.zeros(3, 4),
        "num_keypoints": 17,
        "attention_mask": torch.ones(1, 77),
        "features": torch.zeros(10, 64),
        "orig_size": [480, 640],
        "name": "a.png",
        "pose": torch.eye(4),
        "viewpoint": torch.zeros(3),
        "box_scores": torch.zeros(3),
    }
    sample = {"image": IMAGE, **labels}
    assert_same({key: FLIP(sample)[key] for key in labels}, labels)
    assert FLIP(cu.collate([sample] * count))["one_hot"].shape == (count, 4)


@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_tuple_of_targets_as_long_as_the_batch_is_not_a_list_of_samples(count):
    samples = [(IMAGE, tuple(Mask(torch.randint(9, (24, 32))) for _ in range(count))) for _ in range(count)]
    flip = T.RandomVerticalFlip()
    batch = cu.to_device(cu.collate(samples), "cpu")
    params = flip.make_params(batch)
    params["transforms"][0]["flip"] = torch.arange(count) == 0
    _, masks = flip(batch, params=params)
    for position, stack in enumerate(masks):
        expected = [sample[1][position] for sample in samples]
        assert torch.equal(stack, torch.stack([expected[0].flip(0), *expected[1:]]))


@pytest.mark.parametrize("kind", [Image, torch.as_tensor, np.asarray])
def test_collate_warns_of_pictures_in_two_ranges(kind):
    pictures = [kind(torch.ones(1, 2, 2, dtype=dtype)) for dtype in (torch.float32, torch.uint8)]
    with pytest.warns(UserWarning, match=r"\['x'\] is float32 in sample 0, but uint8 in sample 1"):
        cu.collate([{"x": picture} for picture in pictures])


def test_collate_joins_dtypes_that_mean_the_same_in_silence():
    masks = [Mask(torch.full((2, 2), 7, dtype=dtype)) for dtype in (torch.uint8, torch.int64)]
    assert (cu.collate(masks) == 7).all()
    assert (cu.collate([torch.ones(1, 2, 2), torch.ones(1, 2, 2).double()]) == 1).all()


@pytest.mark.parametrize("present", [torch.zeros(2), np.zeros(2), 3, 0.5, Mask(torch.zeros(2, 2)), [1]])
@pytest.mark.parametrize("order", [1, -1])
def test_collate_names_a_value_that_is_missing_from_one_sample(present, order):
    with pytest.raises((TypeError, ValueError), match=r"\['depth'\].* in sample 0, but .* in sample 1"):
        cu.collate([{"depth": present}, {"depth": None}][::order])
