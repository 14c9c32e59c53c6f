"""Clamping and sanitising, against torchvision on single samples and against the objects' own masks."""

import pickle
from dataclasses import dataclass

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import LAYOUT, assert_same, storages
from torch import nn
from torchvision.ops import box_convert, masks_to_boxes
from torchvision.transforms import v2
from torchvision.tv_tensors import BoundingBoxes, Image, KeyPoints, Mask

import course_utils as cu
from course_utils import augment as T

pytestmark = pytest.mark.filterwarnings("error")
SIZE = (40, 48)
either_package = pytest.mark.parametrize("package", [T, v2], ids=["ours", "v2"])
GONE, CUT, INSIDE = [0, 0, 5, 5], [2, 3, 30, 25], [20, 15, 27, 22]  # in a centre crop of 20 pixels


def objects(rows, box_format="XYXY", **options):
    """Object i has label i + 1, a mask that fills its box, and three points at its box's first pixel."""
    corners = torch.tensor(rows).view(-1, 4)
    masks = torch.zeros(len(rows), *SIZE, dtype=torch.uint8)
    for number, (left, top, right, bottom) in enumerate(rows):
        masks[number, top:bottom, left:right] = number + 1
    boxes = box_convert(corners.float(), "xyxy", box_format.lower())
    target = {
        "boxes": BoundingBoxes(boxes, format=box_format, canvas_size=SIZE, **options),
        "labels": torch.arange(len(rows)) + 1,
        "masks": Mask(masks),
    }
    return Image(torch.rand(3, *SIZE)), target


def fixed_steps(package):
    return [
        package.CenterCrop((30, 26)),
        package.Pad((4, 0, 9, 2)),
        package.RandomHorizontalFlip(1),
        package.RandomApply([package.RandomRotation((30, 30)), package.RandomRotation((-10, -10))], 1),
        package.Resize((20, 50)),
    ]


@pytest.mark.parametrize("box_format", ["XYXY", "XYWH", "CXCYWH"])
@pytest.mark.parametrize(
    ("mode", "last"),
    [
        ("hard", None),
        ("soft", None),
        (None, None),
        ("soft", "ClampBoundingBoxes"),
        ("soft", "SanitizeBoundingBoxes"),
    ],
)
def test_boxes_are_clamped_after_every_step_as_in_v2(box_format, mode, last):
    sample = objects([CUT, INSIDE, [30, 20, 48, 40]], box_format, clamping_mode=mode)
    ours, theirs = (
        package.Compose(fixed_steps(package) + ([getattr(package, last)()] if last else []))(sample)[1]
        for package in (T, v2)
    )
    assert_same([ours["boxes"], ours["labels"]], [theirs["boxes"], theirs["labels"]], atol=1e-3)


@pytest.mark.parametrize("mode", ["soft", "hard", None])
@pytest.mark.parametrize(
    ("name", "argument"),
    [
        ("RandomHorizontalFlip", 1),
        ("RandomVerticalFlip", 0),
        ("Resize", (20, 30)),
        ("Pad", 2),
        ("CenterCrop", 20),
    ],
)
def test_a_box_that_reaches_outside_is_clamped_by_the_same_transforms_as_in_v2(name, argument, mode):
    boxes = BoundingBoxes([[-5.0, 3, 60, 30]], format="XYXY", canvas_size=SIZE, clamping_mode=mode)
    ours, theirs = (getattr(package, name)(argument)(torch.rand(3, *SIZE), boxes)[1] for package in (T, v2))
    assert_same(ours, theirs, atol=1e-4)


@pytest.mark.parametrize("box_format", ["XYXY", "XYWH", "CXCYWH"])
@pytest.mark.parametrize(
    "warp",
    [
        T.RandomRotation(180),
        T.RandomAffine(0, shear=30),
        T.RandomPerspective(0.6, 1),
        T.ElasticTransform(80, 2),
        T.RandAugment(3, 20),
        T.Compose([T.Pad(9), T.RandomRotation(50), T.RandomResizedCrop(20)], merge_warps=True),
    ],
    ids=lambda warp: type(warp).__name__,
)
def test_an_object_that_has_left_the_picture_stays_gone_also_in_a_later_call(warp, box_format):
    around = [[0, 15, 9, 25], [40, 15, 48, 25], [20, 0, 30, 8], [20, 33, 30, 40], GONE]
    count = 4 if isinstance(warp, T.ElasticTransform) else 16  # which takes long to move a box
    batch = cu.collate([objects(around, box_format)] * count)
    for result in (T.Compose([T.CenterCrop(20), warp])(batch), warp(T.CenterCrop(20)(batch))):
        assert result[1]["masks"].sum() == 0
        assert T.SanitizeBoundingBoxes()(result)[1]["labels"].numel() == 0


def test_a_box_with_a_negative_side_is_not_made_valid():
    boxes = BoundingBoxes([[9, 9, -4, 5], [9, 9, -4, -4]], format="XYWH", canvas_size=SIZE)
    pipeline = T.Compose([T.RandomHorizontalFlip(1), T.SanitizeBoundingBoxes(labels_getter=None)])
    assert len(pipeline(torch.rand(3, *SIZE), boxes)[1]) == 0


def test_what_lies_beyond_the_horizon_of_a_perspective_does_not_come_back():
    size = (480, 640)
    box = BoundingBoxes([[20, 200, 120, 330]], format="XYXY", canvas_size=size, clamping_mode=None)
    batch = cu.collate([(torch.zeros(1, *size, dtype=torch.uint8), box)] * 100)
    _, boxes = T.Compose([T.CenterCrop(64), T.RandomPerspective(p=1)])(batch)
    left, top, right, bottom = torch.cat(boxes).T
    assert not ((left < 32) & (right > 32) & (top < 32) & (bottom > 32)).any()


def test_parameters_and_pickles_from_before_boxes_were_clamped_replay_as_they_did():
    sample = objects([CUT])
    for after, expected in (([], [-12, -7, 16, 15]), ([T.ClampBoundingBoxes()], [0, 0, 16, 15])):
        pipeline = T.Compose([T.CenterCrop(20), T.Pad(0), *after])
        params = pipeline.make_params(sample)
        assert pipeline(sample, params=params)[1]["boxes"].tolist() == [[0, 0, 16, 15]]
        del params["clamps_boxes"]
        assert pipeline(sample, params=params)[1]["boxes"].tolist() == [expected]
        del pipeline._clamps_boxes
        assert pickle.loads(pickle.dumps(pipeline)).collate([sample])[1]["boxes"][0].tolist() == [expected]


def test_boxes_without_a_clamping_mode_are_treated_as_in_v2():
    sample = objects([CUT, INSIDE], clamping_mode=None)
    for last in ("ClampBoundingBoxes", "SanitizeBoundingBoxes"):
        ours, theirs = (p.Compose([p.CenterCrop(20), getattr(p, last)()])(sample) for p in (T, v2))
        assert_same(ours, theirs)
    assert T.ClampBoundingBoxes("hard")(T.CenterCrop(20)(sample))[1]["boxes"][0].tolist() == [0, 0, 16, 15]


class Shrink(T.CenterCrop):
    def forward(self, sample):
        return super().forward(sample)


@pytest.mark.parametrize(
    "steps",
    [
        [T.CenterCrop(20), T.Pad(12), v2.SanitizeBoundingBoxes()],
        [T.Compose([T.CenterCrop(20), T.Pad(12)]), T.Compose([T.SanitizeBoundingBoxes()])],
        [Shrink(20), lambda x: T.Pad(12)(x), T.SanitizeBoundingBoxes()],
        [T.CenterCrop(20), T.Pad(12), v2.Compose([v2.ClampBoundingBoxes(), v2.SanitizeBoundingBoxes()])],
        [T.CenterCrop(20), T.Pad(12), nn.Sequential(v2.SanitizeBoundingBoxes())],
        [T.CenterCrop(20), T.Compose([T.Pad(12), T.SanitizeBoundingBoxes()], merge_warps=True)],
    ],
)
def test_padding_brings_back_nothing_that_was_cropped_wherever_the_sanitiser_sits(steps):
    batch = cu.collate([objects([[3, 3, 12, 9], CUT]), objects([CUT, GONE])])
    _, target = T.Compose(steps)(batch)
    assert [boxes.tolist() for boxes in target["boxes"]] == [[[12, 12, 28, 27]]] * 2
    assert target["labels"].tolist() == [[2], [1]]
    assert target["masks"].amax((1, 2, 3)).tolist() == [2, 1]


def test_a_sanitiser_inside_a_function_finds_clamped_boxes():
    pipeline = T.Compose([T.CenterCrop(20), lambda x: v2.SanitizeBoundingBoxes()(x)])
    assert pipeline(objects([CUT, GONE]))[1]["boxes"].tolist() == [[0, 0, 16, 15]]


def test_a_sanitiser_on_its_own_clamps_what_reaches_outside():
    cropped = T.SetClampingMode("soft")(T.CenterCrop(20)(objects([GONE, CUT], clamping_mode=None)))
    result = T.SanitizeBoundingBoxes()(cropped)
    assert result[1]["boxes"].tolist() == [[0, 0, 16, 15]]
    assert len(cropped[1]["boxes"]) == 2 and not storages(result) & storages(cropped)


@either_package
@pytest.mark.parametrize(
    "rows",
    [
        [[GONE, INSIDE], [INSIDE, GONE]],
        [[GONE], [CUT, GONE, INSIDE], []],
        [[GONE], [GONE]],
        [[], []],
        [[CUT, GONE, INSIDE], [CUT, INSIDE]],  # leaves two masks each in a batch of two
        [[CUT, INSIDE, GONE]],
    ],
)
def test_a_batch_gives_what_v2_gives_for_each_sample(package, rows):
    samples = [objects(each) for each in rows]
    reference = v2.Compose([v2.CenterCrop(20), v2.SanitizeBoundingBoxes(), v2.RandomHorizontalFlip(1)])
    pipeline = T.Compose([T.CenterCrop(20), package.SanitizeBoundingBoxes(), T.RandomHorizontalFlip(1)])
    _, batch = pickle.loads(pickle.dumps(pipeline))(cu.collate(samples))
    for row, sample in enumerate(samples):
        for key, expected in reference(sample)[1].items():
            assert torch.equal(batch[key][row], expected), key


@either_package
def test_the_limits_on_size_and_area(package):
    sample = objects([[0, 0, 2, 30], [0, 0, 4, 4], [0, 0, 3, 7]])
    sanitise = T.Compose([package.SanitizeBoundingBoxes(min_size=3, min_area=17)])
    assert sanitise(sample)[1]["labels"].tolist() == [3]


def test_a_box_clamped_to_the_far_edge_is_not_lost_to_rounding():
    left = torch.rand(2000, 1) * 300
    rows = torch.cat([left, left, torch.full((2000, 2), 900.0)], 1)
    for box_format in ("XYWH", "CXCYWH"):
        boxes = BoundingBoxes(
            box_convert(rows, "xyxy", box_format.lower()), format=box_format, canvas_size=(333, 427)
        )
        assert len(T.SanitizeBoundingBoxes(labels_getter=None)(T.ClampBoundingBoxes()(boxes))) == 2000


def test_keypoints_and_named_columns_go_with_their_box_and_a_semantic_mask_stays():
    image, target = objects([GONE, *[INSIDE] * 39])  # as many objects as the picture has rows
    target |= {
        "points": KeyPoints(torch.rand(40, 3, 2), canvas_size=SIZE),
        "visible": cu.Visibility(torch.randint(3, (40, 3))),
        "semantic": Mask(torch.ones(SIZE)),
        "area": torch.arange(40.0).numpy(),
    }
    sanitise = T.SanitizeBoundingBoxes(6, labels_getter=lambda x: (x[1]["labels"], x[1]["area"]))
    _, result = sanitise(image, target)
    for key in ("labels", "masks", "points", "visible", "area"):
        assert result[key].tolist() == target[key][1:].tolist() and type(result[key]) is type(target[key])
    assert result["semantic"].shape == SIZE


@either_package
@pytest.mark.parametrize("getter", ["default", None, lambda x: x[1]["labels"]])
def test_the_values_of_each_object_follow_and_those_of_the_picture_stay(package, getter):
    image, target = objects([GONE, INSIDE])
    following = {
        "iscrowd": torch.tensor([1, 0]),
        "area": [25.0, 49.0],
        "track_ids": torch.tensor([7, 8]).numpy(),
    }
    staying = {
        "orig_size": torch.tensor(SIZE),
        "image_info": {"scores": [0.5, 1]},
        "input_ids": torch.tensor([101, 102]),
        "ignored": objects([INSIDE, CUT])[1],
        "semantic_mask": Mask(torch.ones(2, *SIZE)),
        "flow": cu.Flow(torch.ones(2, *SIZE)),
        "captions": ["one", "two", "three"],
    }
    _, result = T.Compose([package.SanitizeBoundingBoxes(6, 1, getter)])(image, target | following | staying)
    for key in (*following, "labels"):
        assert list(result[key]) == list((target | following)[key][1:])
    assert_same({key: result[key] for key in staying}, staying)


def test_a_mask_beside_the_only_box_is_filtered_or_kept_only_if_that_is_certain():
    image, target = objects([GONE])
    mask = target.pop("masks")
    sanitise = T.SanitizeBoundingBoxes(6)
    assert len(sanitise(image, target | {"masks": mask})[1]["masks"]) == 0
    assert len(sanitise(image, target | {"semantic": mask})[1]["semantic"]) == 1
    for sample in ((image, target | {"mask": mask}), (image, target, mask)):
        with pytest.raises(ValueError, match=r"labels_getter.*'semantic'"):
            sanitise(sample)


@pytest.mark.parametrize(
    "column",
    [
        ["cat", "dog"],
        [1, 0],
        [{"id": 1}, {"id": 2}],
        torch.rand(2, 3, 3),
        cu.Label([1.5, 2.5]),
        objects([CUT, INSIDE])[1]["boxes"],
        KeyPoints(torch.ones(2, 2), canvas_size=SIZE),
        Mask(torch.ones(2, *SIZE)),
    ],
)
def test_what_may_describe_the_objects_is_refused_and_follows_once_it_is_a_label(column):
    image, target = objects([GONE, INSIDE])
    T.SanitizeBoundingBoxes()(image, target | {"extra": column})  # nothing is removed, so all stays in step
    with pytest.raises(ValueError, match=r"sample\[1\]\['extra'\] has as many.*labels_getter"):
        T.SanitizeBoundingBoxes(6)(image, target | {"extra": column})
    sanitise = T.SanitizeBoundingBoxes(6, labels_getter=lambda x: (x[1]["labels"], x[1]["extra"]))
    result = sanitise(image, target | {"extra": column})[1]["extra"]
    assert type(result) is type(column)
    assert_same(result[:], column[1:])


def test_two_columns_of_two_objects_in_a_batch_of_two_are_not_mixed_up():
    columns = torch.tensor([1, 2]), torch.tensor([30, 40])
    samples = [
        (objects(rows)[0], objects(rows)[1]["boxes"], columns) for rows in ([GONE, INSIDE], [INSIDE, GONE])
    ]
    sanitise = T.SanitizeBoundingBoxes(6, labels_getter=lambda x: x[2])
    assert [each.tolist() for each in sanitise(samples[0])[2]] == [[2], [40]]
    assert [each.tolist() for each in sanitise(cu.collate(samples))[2]] == [[[2], [1]], [[40], [30]]]


def test_a_list_of_samples_never_shares_one_verdict():
    images, targets = zip(objects([GONE, INSIDE]), objects([INSIDE, GONE]), strict=True)
    with pytest.raises(ValueError, match="different samples"):
        T.SanitizeBoundingBoxes(6, labels_getter=None)(images, targets)


class Loop(T.Compose):
    def forward(self, sample):
        for transform in self.transforms:
            sample = transform(sample)
        return sample


def test_a_compose_with_its_own_loop_clamps_after_every_step():
    pipeline = Loop([T.CenterCrop(20), T.Pad(12), T.SanitizeBoundingBoxes()])
    assert pipeline(objects([[3, 3, 12, 9], CUT]))[1]["labels"].tolist() == [2]


@dataclass
class Annotations:
    boxes: BoundingBoxes
    labels: torch.Tensor
    masks: Mask


@either_package
def test_labels_are_found_in_the_usual_places(package):
    image, target = objects([GONE, INSIDE])
    sanitise = T.Compose([package.SanitizeBoundingBoxes(6)])
    assert sanitise({"image": image, **target})["labels"].tolist() == [2]
    assert sanitise({"image": image, "target": target})["target"]["labels"].tolist() == [2]
    assert sanitise(image, target["labels"], target["boxes"])[1].tolist() == [2]
    assert sanitise({"boxes": target["boxes"], "gt_Label": target["labels"]})["gt_Label"].tolist() == [2]
    assert sanitise(image, Annotations(**target))[1].labels.tolist() == [2]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": torch.tensor([1])}, r"have shape \(1,\).*there are 2"),
        ({"labels": ["cat"]}, r"have shape \(1,\).*there are 2"),
        ({"boxes": torch.zeros(2, 4)}, "no leaf is a tv_tensors.BoundingBoxes"),
    ],
)
def test_what_cannot_be_kept_in_step_is_refused(change, message):
    image, target = objects([GONE, INSIDE])
    with pytest.raises(ValueError, match=message):
        T.SanitizeBoundingBoxes()(image, target | change)


def test_bad_arguments_are_refused():
    with pytest.raises(ValueError, match="labels_getter=None"):
        T.SanitizeBoundingBoxes()({"boxes": objects([CUT])[1]["boxes"]})
    with pytest.raises(ValueError, match="labels_getter must be"):
        T.SanitizeKeyPoints("labels")
    with pytest.raises(ValueError, match="min_size"):
        T.SanitizeBoundingBoxes(0)
    with pytest.raises(ValueError, match="clamping_mode"):
        T.ClampBoundingBoxes("tight")
    with pytest.raises(TypeError, match="Put it after"):
        T.RandomApply([T.CenterCrop(4), T.SanitizeBoundingBoxes()])


def test_patches_clamp_hard_boxes_and_are_sanitised_once_collated():
    patches = cu.PatchDataset([objects([CUT, GONE], clamping_mode="hard")], 20, 30)[0]
    assert all(boxes.min() >= 0 and boxes.max() <= 20 for boxes in patches[1]["boxes"])
    with pytest.raises(ValueError, match="after collate_patches"):
        T.SanitizeBoundingBoxes()(patches)
    _, target = T.SanitizeBoundingBoxes()(cu.collate_patches([patches]))
    for boxes, masks in zip(target["boxes"], target["masks"], strict=True):
        assert torch.equal(boxes, masks_to_boxes(masks) + torch.tensor([0, 0, 1, 1]))


@either_package
def test_keypoints_are_clamped_and_sanitised_for_each_sample(package):
    points = torch.tensor([[[1.0, 2], [60, 2], [3, 4]], [[-4, 2], [5, 6], [7, 45]]])
    batch = {
        "image": Image(torch.rand(2, 3, *SIZE)),
        "points": KeyPoints(points, canvas_size=SIZE),
        "visible": cu.Visibility([[0, 1, 2], [3, 4, 5]]),
        "labels": torch.tensor([[10, 11, 12], [13, 14, 15]]),
    }
    clamped = T.Compose([package.ClampKeyPoints()])(batch)
    assert_same(clamped, v2.ClampKeyPoints()(batch))
    result = T.Compose([package.SanitizeKeyPoints("default"), T.Pad(1)])(batch)
    assert [each.tolist() for each in result["points"]] == [[[2, 3], [4, 5]], [[6, 7]]]
    assert [each.tolist() for each in result["visible"]] == [[0, 2], [4]]
    assert [each.tolist() for each in result["labels"]] == [[10, 12], [14]]


@pytest.mark.parametrize("shape", [(3, *SIZE), (1, 3, *SIZE)])
def test_labels_follow_keypoints_by_default_also_beside_a_batch_of_one(shape):
    for points in ([[-4.0, 2], [5, 6]], [[[-4.0, 2]], [[5, 6]]]):
        target = {"points": KeyPoints(points, canvas_size=SIZE), "labels": torch.tensor([1, 2])}
        _, result = T.SanitizeKeyPoints()(torch.rand(shape), target)
        assert result["points"].tolist() == points[1:] and result["labels"].tolist() == [2]
        _, result = T.SanitizeKeyPoints()(cu.collate([(torch.rand(3, *SIZE), target)]))
        assert result["points"][0].tolist() == points[1:] and result["labels"][0].tolist() == [2]


def test_an_object_goes_if_a_point_is_outside_but_not_if_one_is_missing_or_on_the_first_pixel():
    image, target = objects([CUT, INSIDE, GONE])
    poses = [[[5, 5], [5, 43]], [[5, 5], [torch.nan, torch.nan]], [[0, 0], [47, 39]]]
    target["points"] = KeyPoints(poses, canvas_size=SIZE)
    _, result = T.Compose([T.Resize((10, 12)), T.SanitizeKeyPoints("default")])(image, target)
    assert result["labels"].tolist() == [2, 3]
    assert len(result["points"]) == len(result["boxes"]) == len(result["masks"]) == 2


STEPS = [
    T.RandomCrop(28, padding=3, pad_if_needed=True),
    T.RandomResizedCrop((30, 36), (0.2, 1)),
    T.Pad((5, 0, 2, 7)),
    T.Resize((44, 33)),
    T.RandomHorizontalFlip(layout=LAYOUT),
    T.RandomVerticalFlip(layout=LAYOUT),
    T.RandomAffine(25, (0.3, 0.3), (0.7, 1.4), 10),
    T.RandomApply([T.RandomRotation(40), T.RandomAffine(0, (0.4, 0.4))]),
    T.RandomChoice([T.RandomResizedCrop(32), T.Compose([T.CenterCrop(20), T.Pad(6)])]),
    T.RandAugment(),
    T.SanitizeBoundingBoxes(),
]
rectangles = st.tuples(st.integers(0, 40), st.integers(0, 32), st.integers(4, 25), st.integers(4, 25)).map(
    lambda box: [box[0], box[1], min(box[0] + box[2], SIZE[1]), min(box[1] + box[3], SIZE[0])]
)


@given(
    st.lists(st.sampled_from(STEPS), min_size=1, max_size=5),
    st.lists(st.lists(rectangles, max_size=4), min_size=1, max_size=4),
    st.sampled_from([T, v2]),
    st.sampled_from(["XYXY", "XYWH", "CXCYWH"]),
    st.booleans(),
    st.integers(0, 2**31),
)
def test_each_surviving_box_holds_its_mask_and_keeps_its_label(steps, rows, package, box_format, merge, seed):
    batch = cu.collate([objects(each, box_format) for each in rows])
    pipeline = T.Compose([*steps, package.SanitizeBoundingBoxes()], merge)
    images, result = pipeline(batch, torch.Generator().manual_seed(seed))
    height, width = images.shape[-2:]
    # Where a sanitiser stood, warps stay unmerged. The same draws then give the masks of all the objects.
    without = [(lambda x: x) if isinstance(step, T.SanitizeBoundingBoxes) else step for step in steps]
    _, everything = T.Compose(without, merge)(batch, torch.Generator().manual_seed(seed))

    for row in range(len(rows)):
        boxes = box_convert(result["boxes"][row].data, box_format.lower(), "xyxy")
        labels = result["labels"][row].tolist()
        assert (boxes >= -1e-3).all() and (boxes <= torch.tensor([width, height] * 2) + 1e-3).all()
        for box, label, mask in zip(boxes, labels, result["masks"][row], strict=True):
            assert torch.equal(mask, everything["masks"][row][label - 1])
            centres = mask.nonzero().flip(1) + 0.5
            # Each nearest sampling moves an edge by up to half a pixel, and later steps enlarge that.
            slack = 0.01 + 1.5 * (len(steps) - 1) + 1
            assert (centres >= box[:2] - slack).all() and (centres <= box[2:] + slack).all()
        for number, mask in enumerate(everything["masks"][row]):
            solid = nn.functional.avg_pool2d((mask > 0)[None].float(), 5, 1).max() == 1
            assert number + 1 in labels or not solid


def test_a_patch_dataset_pickled_before_boxes_were_clamped_leaves_them_whole():
    whole = BoundingBoxes([[-4, -4, 30, 30]], format="XYXY", canvas_size=(20, 20))
    patches = cu.PatchDataset([{"image": torch.zeros(3, 20, 20), "boxes": whole}], 20, 1)
    assert patches[0]["boxes"][0].tolist() == [[0, 0, 20, 20]]
    del patches._clamps_boxes
    assert patches[0]["boxes"][0].tolist() == whole.tolist()
