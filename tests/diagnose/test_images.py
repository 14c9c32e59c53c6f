"""Counting the samples of a batch whose layout is unknown."""

import pytest
import torch
from torch.utils.data import default_collate

from course_utils.diagnose._images import batch_length

IMAGE = torch.linspace(0, 1, 3 * 16 * 16).view(3, 16, 16)
MASK = torch.ones(1, 16, 16, dtype=torch.long)


@pytest.mark.parametrize(
    "collate", [default_collate, list, lambda samples: tuple(zip(*samples, strict=True))]
)
@pytest.mark.parametrize("sample", [(IMAGE, 1), (IMAGE, MASK), (IMAGE, IMAGE), (IMAGE, {"mask": MASK})])
def test_samples_are_counted_however_they_were_collated(sample, collate):
    assert batch_length(collate([sample] * 5)) == 5


def test_grey_images_and_their_masks_are_not_two_samples():
    assert batch_length(default_collate([(IMAGE[0], MASK[0])] * 5)) == 5
