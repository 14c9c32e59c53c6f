"""A target follows the image wherever it sits, or an error names it."""

import types
from collections import deque
from dataclasses import dataclass, field

import numpy as np
import PIL.Image
import pytest
import torch
from support import LAYOUT, assert_same, full_sample, storages
from torch.utils.data import default_collate
from torchvision.transforms import v2
from torchvision.tv_tensors import BoundingBoxes, Image, KeyPoints, Mask, TVTensor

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
    with pytest.raises(TypeError, match=r"sample\[0\]\.relatives has no type"):
        FLIP(Category(1, torch.eye(3)[None]), IMAGE.data)
    assert torch.equal(FLIP(Category(1, IMAGE.data)).relatives, IMAGE.flip(-1))  # here it holds the image


def test_a_message_writes_a_field_as_an_attribute():
    with pytest.raises(ValueError, match=r"sample\[1\]\.mask \(Mask\) is for a picture"):
        FLIP(IMAGE, Target(Mask(torch.zeros(2, 2)), None))


def test_torchvision_reaches_into_a_dataclass():
    mask = Mask(torch.randint(9, (24, 32)))
    _, target = T.Compose([v2.CenterCrop(4)])(IMAGE, Target(mask, None))
    assert torch.equal(target.mask, mask[10:14, 14:18])


@dataclass
class Corners:
    xmin: int
    ymin: int


class Polygon(TVTensor):
    pass


@pytest.mark.parametrize(
    ("extra", "cure"),
    [
        ({"kp": KeyPoints([[2.0, 5]], canvas_size=(24, 32)) * 2}, "KeyPoints"),
        ({"face": np.zeros((68, 2))}, "KeyPoints"),
        ({"shape": np.zeros((68, 2))}, "KeyPoints"),
        ({"people": torch.zeros(2, 17, 2)}, "KeyPoints"),
        ({"gt_keypoints": torch.zeros(51)}, "KeyPoints"),
        ({"label": torch.zeros(5, 2)}, "KeyPoints"),
        ({"label": torch.linspace(-1, 1, 30)}, "KeyPoints"),
        ({"y": torch.tensor([12.0, 7])}, "KeyPoints"),
        ({"centre": (12, 7)}, "KeyPoints"),
        ({"nose_x": 12.0}, "KeyPoints"),
        ({"keypoints_2d": torch.zeros(17, 3)}, "KeyPoints"),
        ({"input_points": torch.ones(3, 2).long()}, "KeyPoints"),
        ({"outline": torch.full((6,), 7.0).as_subclass(Polygon)}, "KeyPoints"),
        ({"resizedBoxes": torch.zeros(4)}, "BoundingBoxes"),
        ({"objects": torch.zeros(5, 4)}, "BoundingBoxes"),
        ({"labels": torch.ones(3, 5)}, "BoundingBoxes"),
        ({"bbox": [0.1, 0.2, 0.3, 0.4]}, "BoundingBoxes"),
        ({"bbox": "1,2,3,4"}, "BoundingBoxes"),
        ({"objects": [{"name": "cat", "bndbox": {"xmin": "1"}}]}, "BoundingBoxes"),
        ({"small": torch.zeros(3, 12, 16)}, "Image"),
        ({"depth": np.zeros((12, 16))}, "Mask"),
        ({"z": deque([types.SimpleNamespace(image=IMAGE)])}, "dict or a dataclass"),
        ({"y": types.SimpleNamespace(masks=[Mask(torch.zeros(24, 32))])}, "dict or a dataclass"),
        ({"y": Corners(3, 4)}, "dict or a dataclass"),
    ],
)
def test_an_untyped_target_is_refused_with_both_cures(extra, cure):
    (key,) = extra
    sample = {"image": IMAGE, **extra}
    message = rf"sample\['{key}'\].*{cure}.*'_label'"
    with pytest.raises(TypeError, match=message):
        T.RandomCrop(8)(sample)
    with pytest.raises(TypeError, match=message):
        cu.PatchDataset([sample], 8, 2)[0]
    if "dict" not in cure:
        with pytest.raises(TypeError, match=message):
            T.RandomCrop(8).collate([sample] * 3)
    assert T.RandomCrop(8)({"image": IMAGE, "my_label": cu.Label([12.0, 7])})["my_label"].tolist() == [12, 7]


def test_a_label_that_has_passed_does_not_let_coordinates_of_its_shape_pass():
    FLIP(IMAGE, torch.tensor([0.0, 1, 1, 0]))
    with pytest.raises(TypeError, match=r"course_utils.Label"):
        FLIP(IMAGE, torch.tensor([2.0, 3, 10, 12]))


@pytest.mark.parametrize("key", ["points", "boxes"])
@pytest.mark.parametrize("count", [1, 2, 4])
def test_types_lost_in_the_default_collate_are_noticed(key, count):
    sample = full_sample()
    batch = default_collate([(sample["image"], sample[key])] * count)
    with pytest.raises(TypeError, match=r"sample\[1\] has no type.*default collate"):
        FLIP(batch)
    T.ColorJitter(0.5)(batch)  # nothing moves, so nothing is left behind


def test_a_second_plain_image_is_refused_even_if_nothing_moves():
    with pytest.raises(TypeError, match=r"sample\[1\] has no type.*tv_tensors.Image"):
        T.Normalize([0.5], [0.5])(torch.rand(3, 20, 24), torch.rand(3, 30, 31))


@pytest.mark.parametrize("key", ["visible", "occluded", "keypoint_scores"])
@pytest.mark.parametrize("flags", [torch.tensor([1, 0, 1]), np.array([[1], [0], [1]]), [1, 0, 1]])
def test_plain_flags_beside_flipped_keypoints_are_refused(key, flags):
    sample = full_sample() | {key: flags}
    for run in (FLIP, lambda sample: FLIP.collate([sample] * 2)):
        with pytest.raises(TypeError, match=rf"\['{key}'\] has one value for each keypoint.*Visibility"):
            run(sample)


@pytest.mark.parametrize("kind", [Mask, Image])
def test_heatmaps_change_channels_with_their_points(kind):
    points = KeyPoints([[20, 5], [9, 6], [15, 12]], canvas_size=(24, 32))
    heatmaps = torch.zeros(3, 24, 32)
    heatmaps[range(3), points[:, 1], points[:, 0]] = 1
    sample = {"image": IMAGE, "points": points, "heatmaps": kind(heatmaps)}
    batch = T.RandomHorizontalFlip(0.5, LAYOUT).collate([sample] * 12)
    assert len(batch["points"].unique(dim=0)) == 2
    for maps, moved in zip(batch["heatmaps"], batch["points"], strict=True):
        assert maps.nonzero()[:, [2, 1]].tolist() == moved.tolist()


def test_what_could_be_heatmaps_is_refused_unless_its_key_or_its_boxes_say_otherwise():
    layers = Mask(torch.rand(3, 24, 32) > 0.5)
    with pytest.raises(ValueError, match=r"channel for each.*'heatmaps'.*'mask'"):
        FLIP(IMAGE, layers)
    assert torch.equal(FLIP({"image": IMAGE, "masks": layers})["masks"], layers.flip(-1))
    assert torch.equal(FLIP(IMAGE, layers, full_sample(boxes=3)["boxes"])[1], layers.flip(-1))


@pytest.mark.parametrize(
    "target",
    [
        KeyPoints([[0.2, 0.3], [0.6, 0.3], [np.nan, np.nan]], canvas_size=(24, 32)),
        KeyPoints([[-0.5, 0.3], [0.5, 0.3], [0, 1.1]], canvas_size=(24, 32)),
        BoundingBoxes([[0.5, 0.5, 0.25, 0.25]], format="CXCYWH", canvas_size=(24, 32)),
    ],
)
def test_normalised_coordinates_are_refused(target):
    with pytest.raises(ValueError, match=r"normalised.*in pixels"):
        FLIP(IMAGE, target)


@pytest.mark.parametrize("value", [0, -1, np.nan])
def test_points_that_are_all_missing_are_not_taken_for_normalised(value):
    halved = T.Resize((12, 16))(IMAGE, KeyPoints(torch.full((3, 2), float(value)), canvas_size=(24, 32)))
    assert FLIP(halved)[1].shape == (3, 2)


@pytest.mark.parametrize("count", [1, 2, 4])
def test_ordinary_labels_pass_in_silence(count):
    labels = {
        "y": 3,
        "one_hot": torch.eye(4)[1],
        "smoothed": torch.tensor([0.05, 0.85, 0.05, 0.05]),
        "attributes": np.array([True, False]),
        "category_ids": [17, 40],
        "box_labels": torch.zeros(3, 4),
        "num_keypoints": 17,
        "input_ids": torch.randint(999, (5, 77)),
        "attention_mask": torch.ones(1, 77),
        "features": cu.Label(torch.randn(10, 64)),
        "orig_size": [480, 640],
        "name": "0001.png",
        "captions": ["a cat", "2 cats"],
        "pose_label": torch.eye(4),
        "box_scores": torch.rand(3),
        "area": torch.tensor([64.0, 9]),
    }
    sample = {"image": IMAGE, **labels}
    assert_same(cu.collate([FLIP(sample) | {"image": IMAGE}]), cu.collate([sample]))
    assert_same(FLIP.collate([sample] * count), cu.collate([sample | {"image": FLIP(IMAGE)}] * count))


@pytest.mark.parametrize("step", [T.RandomCrop(8), v2.RandomCrop(8)])
@pytest.mark.parametrize("count", [1, 3])
def test_a_dict_of_equally_long_lists_is_refused_and_both_ways_out_work(step, count):
    pipeline = T.Compose([step])
    with pytest.raises(ValueError, match=r"with_transform.*collate.*tuple or a tv_tensors.Video"):
        pipeline({"image": [IMAGE] * count, "label": [0] * count})
    assert len(pipeline.collate([{"image": IMAGE, "label": 0}] * 4)["image"].unique(dim=0)) > 1
    first, second = T.Compose([step, T.Pad(1)]).collate([{"frames": (IMAGE, IMAGE)}] * count)["frames"]
    assert torch.equal(first, second)


@pytest.mark.parametrize("key", ["mask", "label", "annotation", "segMap"])
def test_a_colour_coded_mask_is_refused(key):
    picture = PIL.Image.new("RGB", (32, 24))
    for image in (picture, np.array(picture)):
        for step in (T.Resize((8, 8)), T.ToTensor()):
            with pytest.raises(TypeError, match=f"{key}.*tv_tensors.Mask"):
                step.collate([{key: picture, "image": image}])


def test_a_picture_of_few_colours_beside_a_photograph_is_refused_unless_its_key_says_so():
    photograph = v2.functional.to_pil_image(IMAGE)
    drawing = v2.functional.to_pil_image((IMAGE > 0.5).float())
    FLIP(photograph, photograph)
    with pytest.raises(TypeError, match=r"sample\[1\] has only 8 colours"):
        FLIP(photograph, drawing)
    flipped = FLIP({"photo": photograph, "sketch_image": drawing})["sketch_image"]
    assert np.array_equal(flipped, np.array(drawing)[:, ::-1])


def test_a_mixer_leaves_no_coordinates_unmixed():
    batch = {"image": torch.rand(4, 3, 9, 9), "label": torch.arange(4), "centre": torch.rand(4, 2) + 3}
    with pytest.raises(TypeError, match=r"\['centre'\] has no type"):
        T.MixUp(num_classes=4)(batch)


@pytest.mark.parametrize("dtype", ["<u2", ">u2", "i4", "f4"])
def test_deep_pictures_keep_their_values(dtype):
    array = np.arange(1000, 1120).reshape(10, 12).astype(dtype)
    flip = T.RandomHorizontalFlip(1)
    assert np.array_equal(flip(PIL.Image.fromarray(array)), array[:, ::-1])
    for picture in (array, PIL.Image.fromarray(array)):
        assert np.array_equal(T.Compose([flip, T.ToTensor()]).collate([picture])[0, 0], array[:, ::-1])
    assert np.array_equal(cu.collate([array])[0], array)


@pytest.mark.parametrize(
    ("shape", "channels"), [((40, 50, 13), 13), ((9, 9, 200), 200), ((13, 64, 64), None)]
)
def test_the_channels_of_an_array_come_last_or_it_is_refused(shape, channels):
    sample = {"table_label": np.ones((20, 30)), "bands": np.zeros(shape, np.float32)}
    if channels:
        assert T.Resize((8, 8)).collate([sample])["bands"].shape == (1, channels, 8, 8)
    else:
        with pytest.raises(ValueError, match="channels come first"):
            T.Resize((8, 8)).collate([sample])


def test_a_volume_is_not_taken_for_patches_and_crops_may_be_stacked_last():
    with pytest.raises(ValueError, match=r"tv_tensors.Video"):
        FLIP.collate([(torch.rand(4, 16, 24, 24), 0)] * 2)
    crops, labels = T.Compose([T.FiveCrop(8), torch.stack]).collate([(IMAGE, 0), (IMAGE, 1)])
    assert crops.shape == (2, 5, 3, 8, 8) and labels.tolist() == [0, 1]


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
def test_collate_refuses_pictures_in_two_ranges(kind):
    pictures = [kind(torch.ones(1, 2, 2, dtype=dtype)) for dtype in (torch.float32, torch.uint8)]
    with pytest.raises(TypeError, match=r"\['x'\] is float32 in sample 0, but uint8 in sample 1"):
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


@pytest.mark.parametrize("step", [v2.RandomHorizontalFlip(1), v2.CenterCrop(16), v2.RandAugment()])
def test_a_torchvision_transform_that_moves_the_image_leaves_no_position_behind(step):
    sample = IMAGE.byte(), torch.linspace(2, 20, 30)
    for run in (T.Compose([step]), lambda sample: T.Compose([step]).collate([sample] * 2)):
        with pytest.raises(TypeError, match=r"sample\[1\] has no type"):
            run(sample)
    assert T.Compose([step])(sample[0], cu.Label(sample[1]))[1].tolist() == sample[1].tolist()


def test_a_torchvision_transform_of_colours_takes_untyped_positions_and_keeps_its_draw():
    jitter, row = v2.ColorJitter(0.5), torch.linspace(2, 20, 30)
    torch.manual_seed(0)
    expected = jitter(IMAGE)
    torch.manual_seed(0)
    assert_same(T.Compose([jitter])(IMAGE, row), (expected, row))
