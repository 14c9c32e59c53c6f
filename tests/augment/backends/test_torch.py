"""What the torch backend does only on a GPU, run here on the CPU."""

import pytest
import torch
from support import photos
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2.functional import resized_crop

from course_utils.augment.backends.torch_backend.warps import resample_at_once
from course_utils.augment.steps import Resample, axis_matrix

BOXES = [(0, 0, 45, 61), (3, 7, 20, 31), (30, 2, 9, 50), (11, 40, 30, 12)]


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_resizing_bytes_rounds_and_clips_between_the_passes_as_torchvision_does(interpolation):
    images = torch.where(photos() > 110, 255, 0).byte()  # sharp edges, where a bicubic filter overshoots
    step = Resample(
        matrix=axis_matrix(1, 0, 1, 0, len(BOXES)),
        size=(40, 52),
        interpolation=interpolation,
        boxes=torch.tensor(BOXES),
        antialias=True,
    )
    mode = InterpolationMode(interpolation)
    expected = [resized_crop(x, *box, step.size, mode) for x, box in zip(images, BOXES, strict=True)]
    assert (resample_at_once(images, step).int() - torch.stack(expected)).abs().max() <= 1
