"""Transforms take v2's arguments, and draw their parameters as v2 does."""

import inspect

import pytest
import torch
import torchvision
from packaging.version import Version
from scipy.stats import ks_2samp
from support import photos
from torchvision.transforms import v2
from torchvision.tv_tensors import BoundingBoxes

from course_utils import augment as T

NEEDS_RIGHT_ELASTIC = pytest.mark.skipif(
    Version(torchvision.__version__) < Version("0.26"),
    reason="An older ElasticTransform divides the shifts in x by the height, and those in y by the width.",
)
V2_NAMES = [name for name, value in vars(v2).items() if callable(value) and not name.startswith("_")]
V2_CLASSES = [name for name in V2_NAMES if issubclass(type(getattr(v2, name)), type)]


def test_every_public_name_of_v2_is_here():
    assert len(V2_CLASSES) > 60
    assert [name for name in V2_NAMES if not hasattr(T, name)] == []


@pytest.mark.parametrize("name", V2_CLASSES)
def test_arguments_and_defaults_are_those_of_v2(name):
    def arguments(module):
        parameters = inspect.signature(getattr(module, name)).parameters.values()
        return [(p.name, getattr(p.default, "value", p.default)) for p in parameters]

    assert arguments(T)[: len(arguments(v2))] == arguments(v2)


@pytest.mark.parametrize(
    ("name", "arguments", "keys"),
    [
        ("RandomCrop", (30, 2), ["top", "left"]),
        ("RandomResizedCrop", (8,), ["top", "left", "height", "width"]),
        ("RandomResizedCrop", (8, (0.9, 1), (0.5, 0.9)), ["top", "left", "height", "width"]),
        ("RandomResizedCrop", (8, (0.9, 1), (3, 4)), ["top", "left", "height", "width"]),
        ("RandomRotation", (30,), ["angle"]),
        (
            "RandomAffine",
            (30, (0.1, 0.3), (0.5, 2), (0, 5, 10, 20)),
            ["angle", "translate", "scale", "shear"],
        ),
        ("ColorJitter", (1.5, 0.2, (1, 2), 0.1), ["brightness", "contrast", "saturation", "hue"]),
    ],
)
def test_parameters_are_distributed_as_in_v2(name, arguments, keys):
    image, count = photos()[0], 1500
    ours = getattr(T, name)(*arguments).make_params(image.expand(count, -1, -1, -1))["transforms"][0]
    reference = getattr(v2, name)(*arguments)
    theirs = [reference.make_params([image]) for _ in range(count)]
    for key in keys:
        expected = torch.tensor([draw.get(key, draw.get(f"{key}_factor")) for draw in theirs])
        for a, b in zip(ours[key].reshape(count, -1).T, expected.reshape(count, -1).T, strict=True):
            assert ks_2samp(a, b, method="asymp").pvalue > 0.001, key


def draws(transform, count):
    return transform.make_params(photos()[0].expand(count, -1, -1, -1))["transforms"][0]


def alike(ours, theirs):
    return ks_2samp(ours, theirs, method="asymp").pvalue > 0.001


@pytest.mark.parametrize("arguments", [(1,), (1, (0.4, 0.9), (1, 4))])
def test_erased_boxes(arguments):
    ours, reference = draws(T.RandomErasing(*arguments), 1500), v2.RandomErasing(*arguments)
    theirs = [reference.make_params([photos()[0]]) for _ in range(1500)]
    for key, short in {"top": "i", "left": "j", "height": "h", "width": "w"}.items():
        assert alike(ours[key], [0 if draw["v"] is None else draw[short] for draw in theirs]), key


def test_blur_sigma():
    reference = v2.GaussianBlur(3)
    assert alike(
        draws(T.GaussianBlur(3), 1500)["sigma"], [reference.make_params([])["sigma"][0] for _ in range(1500)]
    )


@pytest.mark.parametrize(
    ("name", "arguments"), [("RandAugment", (2, 9)), ("RandAugment", (1, 4, 5)), ("TrivialAugmentWide", ())]
)
def test_operations_and_magnitudes_of_policies(name, arguments):
    reference, theirs = getattr(v2, name)(*arguments), []
    names = list(reference._AUGMENTATION_SPACE)

    def record(image, operation, magnitude, **_):
        theirs.append((names.index(operation), magnitude))
        return image

    reference._apply_image_or_video_transform = record
    for _ in range(3000):
        reference(photos()[0])
    ours, (operations, magnitudes) = draws(getattr(T, name)(*arguments), 3000), torch.tensor(theirs).T
    assert alike(ours["operation"].flatten(), operations)
    for number, operation in enumerate(names):
        assert alike(
            ours["magnitude"][ours["operation"] == number].float(), magnitudes[operations == number]
        ), operation


@pytest.mark.parametrize(
    ("transform", "key", "shares"),
    [
        (T.RandomGrayscale(0.2), "grey", [0.8, 0.2]),
        (T.RandomApply([T.Pad(0)], 0.7), "choice", [0.3, 0.7]),
        (T.RandomChoice([T.Pad(0)] * 3, [1, 0, 3]), "choice", [0.25, 0, 0.75]),
        (T.RandomChoice([T.Pad(0)] * 2), "choice", [0.5, 0.5]),
    ],
)
def test_probabilities(transform, key, shares):
    assert (draws(transform, 4000)[key].long().bincount() / 4000).tolist() == pytest.approx(shares, abs=0.03)


def assert_alike(ours, theirs):
    """Each column of the two tables is distributed in the same way."""
    ours, theirs = (torch.as_tensor(table).double().reshape(len(table), -1) for table in (ours, theirs))
    for column, (first, second) in enumerate(zip(ours.T, theirs.T, strict=True)):
        assert ks_2samp(first, second, method="asymp").pvalue > 1e-4, column


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("ScaleJitter", [(40, 90)]),
        ("RandomShortestSize", [(10, 20, 30), 35]),
        ("RandomResize", [10, 14]),
        ("RandomZoomOut", [0, (1, 2), 0.7]),
        ("RandomIoUCrop", []),
        ("RandomPerspective", [0.6, 0.7]),
    ],
)
def test_sizes_and_boxes_are_distributed_as_in_v2(name, arguments):
    boxes = BoundingBoxes([[5.0, 8, 30, 40], [35, 4, 55, 20]], format="XYXY", canvas_size=(45, 61))

    def results(module):
        transform = getattr(module, name)(*arguments)
        outputs = [transform(photos()[0, :1], boxes) for _ in range(500)]
        return [
            [*image.shape[1:], *moved.data.flatten().round(decimals=2).tolist()] for image, moved in outputs
        ]

    assert_alike(results(T), results(v2))


@pytest.mark.parametrize(
    "make",
    [
        *(lambda m, policy=policy: m.AutoAugment(policy) for policy in v2.AutoAugmentPolicy),
        lambda m: m.AugMix(),
        lambda m: m.AugMix(8, 2, 1, 0.3, all_ops=False),
        lambda m: m.RandomPhotometricDistort(),
        lambda m: m.RandomChannelPermutation(),
        pytest.param(lambda m: m.ElasticTransform((90, 20), (2, 3)), marks=NEEDS_RIGHT_ELASTIC),
        lambda m: m.RandomOrder([m.RandomInvert(0.7), m.RandomSolarize(99, 0.7), m.RandomPosterize(1)]),
    ],
)
def test_the_results_are_distributed_as_in_v2(make):
    """A batch of ours against single calls of v2's, by each channel's mean and by how much changed."""
    image, count, theirs = photos()[0, :, :24, :32], 600, make(v2)

    def measures(images):
        change = (images.float() - image).abs().mean((1, 2, 3))
        return torch.cat([images.float().mean((2, 3)), change[:, None]], 1).round()

    assert_alike(
        measures(make(T)(image.expand(count, -1, -1, -1))),
        measures(torch.stack([theirs(image) for _ in range(count)])),
    )


def test_aug_mix_draws_magnitudes_from_the_table_of_v2():
    draws = T.AugMix(10).make_params(torch.empty(400, 3, 30, 60))["transforms"][0]
    for number, name in enumerate(v2.RandAugment._AUGMENTATION_SPACE):
        if name != "Identity":
            table = v2.AugMix._AUGMENTATION_SPACE[name][0](10, 30, 60)
            drawn = draws["magnitude"][draws["operation"] == number].abs().unique().tolist()
            assert drawn == ([0] if table is None else table.unique().tolist()), name


@pytest.mark.parametrize("per_sample", [False, True])
@pytest.mark.parametrize("name", ["MixUp", "CutMix"])
def test_shares_are_distributed_as_in_v2(name, per_sample):
    batch = torch.zeros(2, 1, 20, 30), torch.arange(2)
    ours = getattr(T, name)(alpha=0.4, num_classes=2, per_sample=per_sample)
    theirs = getattr(v2, name)(alpha=0.4, num_classes=2)
    assert_alike(*([round(float(mix(*batch)[1][1, 1]), 4) for _ in range(600)] for mix in (ours, theirs)))


def test_a_first_draw_in_inference_mode_does_not_spoil_the_next():
    images = torch.rand(37, 1, 2, 2)  # an unusual batch size, so that the memory for its draws is new
    with torch.inference_mode():
        first = T.RandomHorizontalFlip()(images, torch.Generator().manual_seed(0))
    assert torch.equal(T.RandomHorizontalFlip()(images, torch.Generator().manual_seed(0)), first)
