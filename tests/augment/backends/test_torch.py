"""What is particular to the torch backend. What it does only on a GPU is run here on the CPU."""

import numpy as np
import pytest
import torch
from support import photos
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2.functional import resized_crop

from course_utils.augment.steps import Resample
from course_utils.augment.steps._resample import resample_at_once

BOXES = [(0, 0, 45, 61), (3, 7, 20, 31), (30, 2, 9, 50), (11, 40, 30, 12)]


def resizing(size, interpolation, antialias=True):
    return Resample(
        size=size,
        interpolation=interpolation,
        boxes=np.array(BOXES),
        antialias=antialias,
    )


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_resizing_bytes_rounds_and_clips_between_the_passes_as_torchvision_does(interpolation):
    images = torch.where(photos() > 110, 255, 0).byte()  # sharp edges, where a bicubic filter overshoots
    step = resizing((40, 52), interpolation)
    mode = InterpolationMode(interpolation)
    expected = [resized_crop(x, *box, step.size, mode) for x, box in zip(images, BOXES, strict=True)]
    assert (resample_at_once(images, step).int() - torch.stack(expected)).abs().max() <= 1


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize("size", [(16, 16), (64, 64)])  # at these no tap is on a zero of the filter
def test_inf_and_nan_reach_the_pixels_that_they_reach_in_torchvision(interpolation, size):
    images = photos() / 255
    images[..., ::11, ::13] = torch.inf
    images[..., 2::17, 1::19] = -torch.inf
    images[..., 29, 6::23] = torch.nan  # the row above the third box
    mode = InterpolationMode(interpolation)
    expected = torch.stack([resized_crop(x, *box, size, mode) for x, box in zip(images, BOXES, strict=True)])
    actual = resample_at_once(images, resizing(size, interpolation))
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0, equal_nan=True)


@pytest.mark.parametrize("antialias", [True, False])
def test_an_inf_with_no_weight_stays_out(antialias):
    images = torch.ones(4, 1, 45, 61)
    images[0, 0, 20, 30] = torch.inf
    torch.testing.assert_close(resample_at_once(images, resizing((45, 61), "bicubic", antialias)), images)


def test_resizing_floats_never_reads_a_value_back_from_the_device():
    images = torch.ones(4, 1, 45, 61, device="meta")  # which has no values to read
    assert resample_at_once(images, resizing((8, 9), "bilinear")).shape == (4, 1, 8, 9)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_the_default_dtype_does_not_change_the_nearest_pixel(dtype):
    steps = [resizing((1, width), "nearest-exact") for width in range(280, 320)]
    expected = [step.nearest_axis(1).tolist() for step in steps]
    torch.set_default_dtype(dtype)
    try:
        assert [step.nearest_axis(1).tolist() for step in steps] == expected
    finally:
        torch.set_default_dtype(torch.float32)
