"""Transforms take v2's arguments, and draw their parameters as v2 does."""

import inspect

import pytest
import torch
from scipy.stats import ks_2samp
from support import photos
from torchvision.transforms import v2

from course_utils import augment as T


@pytest.mark.parametrize("name", [name for name in T.__all__ if name != "ToImage"])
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
