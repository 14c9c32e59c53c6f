import collections
import dataclasses
import itertools
import random

import pytest
import torch
from torch.utils.data import default_collate
from torchvision import tv_tensors
from torchvision.models import detection

import course_utils as cu
from course_utils._core.stacks import is_stack
from course_utils._core.tree import leaves

SIZE = (32, 40)
Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass
class Record:
    value: object
    name: str
    extra: object = None


def boxes(count):
    corner = torch.rand(count, 2) * 10
    return tv_tensors.BoundingBoxes(torch.cat([corner, corner + 15], 1), format="XYXY", canvas_size=SIZE)


def objects(count):
    return {
        "boxes": boxes(count),
        "labels": torch.randint(1, 3, (count,)),
        "masks": tv_tensors.Mask(torch.randint(2, (count, *SIZE), dtype=torch.uint8)),
    }


# Each makes one part of a sample with that many objects.
PARTS = [
    lambda count: torch.rand(3, *SIZE),
    lambda count: torch.rand(SIZE),
    lambda count: tv_tensors.Video(torch.rand(2, 3, *SIZE)),
    lambda count: tv_tensors.Mask(torch.randint(9, SIZE)),
    lambda count: tv_tensors.KeyPoints(torch.rand(count, 2), canvas_size=SIZE),
    lambda count: tv_tensors.KeyPoints(torch.rand(count, 3, 2), canvas_size=SIZE),
    lambda count: cu.Flow(torch.rand(2, *SIZE)),
    lambda count: cu.Label(torch.rand(2)),
    lambda count: torch.randint(99, ()),
    lambda count: str(torch.rand(())),
    boxes,
    objects,
]


def random_form(rng, depth=0):
    """Return a function that makes samples of one random nesting."""
    if depth == 3 or (depth and rng.random() < 0.5):
        return rng.choice(PARTS)
    parts = [random_form(rng, depth + 1) for _ in range(3)]
    length = rng.randint(1, 3)
    return rng.choice(
        [
            lambda count: [part(count) for part in parts[:length]],
            lambda count: [parts[0](count) for _ in range(length)],
            lambda count: {f"key{index}": part(count) for index, part in enumerate(parts[:length])},
            lambda count: Pair(parts[0](count), parts[1](count)),
            lambda count: Record([parts[0](count), torch.rand(())], str(count)),
        ]
    )


def assert_same(found, expected):
    found, expected = dict(leaves(found)), dict(leaves(expected))
    assert list(found) == list(expected)
    for path, leaf in expected.items():
        assert type(found[path]) is type(leaf), path
        assert torch.equal(found[path], leaf) if torch.is_tensor(leaf) else found[path] == leaf, path
        assert getattr(found[path], "canvas_size", None) == getattr(leaf, "canvas_size", None)


@pytest.mark.parametrize("size", [1, 2, 3])
def test_any_nesting_makes_the_round_trip(size):
    rng = random.Random(size)
    torch.manual_seed(size)
    for _ in range(300):
        form = random_form(rng)
        samples = [{"id": torch.tensor(row), "rest": form(rng.randint(0, 3))} for row in range(size)]
        assert_same(cu.unbatch(cu.collate(samples)), samples)


@pytest.mark.parametrize("size", [1, 2, 3])
def test_the_targets_alone_make_the_round_trip_with_any_numbers_of_objects(size):
    for counts in itertools.product(range(4), repeat=size):
        targets = [objects(count) for count in counts]
        assert_same(cu.unbatch(cu.collate(targets)), targets)


def test_numbers_text_and_tuples_come_back_as_collate_converted_them():
    samples = [(torch.rand(3, *SIZE), row, (row, 7), ["a", f"b{row}"], Record("x", "y")) for row in range(2)]
    for batch in (cu.collate(samples), default_collate([sample[:4] for sample in samples])):
        _, label, size, captions, *rest = cu.unbatch(batch)[1]
        assert (label, list(size), list(captions)) == (1, [1, 7], ["a", "b1"])
        assert rest in ([], [Record("x", "y")])


def test_a_lone_number_is_shared():
    assert [sample[1] for sample in cu.unbatch((torch.rand(2, 3, *SIZE), 0.5))] == [0.5, 0.5]


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        ({"image": torch.ones(2, 3, 4, 4), "label": torch.ones(3)}, r"batch\['label'\] is \(3,\)"),
        ((torch.ones(4, 3, 4, 4), torch.ones(3)), r"batch\[1\] is \(3,\)"),
        (objects(2), r"batch\['boxes'\] is \(2, 4\)"),
        (3, "no array"),
    ],
)
def test_what_is_no_batch_is_refused(batch, message):
    with pytest.raises(ValueError, match=message):
        cu.unbatch(batch)


@pytest.mark.parametrize("counts", [(2, 2), (0, 3)])
def test_a_torchvision_detector_gives_the_loss_that_it_gives_for_the_samples(counts):
    backbone = torch.nn.Conv2d(3, 4, 4, stride=4)
    backbone.out_channels = 4
    anchors = detection.anchor_utils.AnchorGenerator(((16,),), ((1.0,),))
    model = detection.MaskRCNN(
        backbone, 3, min_size=32, max_size=40, rpn_anchor_generator=anchors, box_batch_size_per_image=4
    )
    samples = [(torch.rand(3, *SIZE), objects(count)) for count in counts]
    images, targets = cu.collate(samples)
    losses = []
    for arguments in ((images, cu.unbatch(targets)), map(list, zip(*samples, strict=True))):
        torch.manual_seed(0)
        losses.append({name: loss.item() for name, loss in model(*arguments).items()})
    assert losses[0] == losses[1] and losses[0]["loss_mask"] > 0


@pytest.mark.parametrize("kind", [torch.clone, tv_tensors.Image])
def test_only_what_a_patch_dataset_made_is_a_stack(kind):
    stack = cu.PatchDataset([(kind(torch.rand(3, *SIZE)), 1)], 8, 4)[0]
    assert is_stack(stack) and not is_stack(cu.collate_patches([stack]))
    assert not is_stack((kind(torch.rand(4, 3, 8, 8)), 1))
