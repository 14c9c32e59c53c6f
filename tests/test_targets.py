import copy
import pickle

import pytest
import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

import course_utils as cu


@pytest.mark.parametrize(
    ("kind", "shape", "message"),
    [
        (cu.Flow, (5, 6, 2), "channels seem to come last"),
        (cu.Flow, (3, 5, 6), r"\(\.\.\., 2, H, W\), got \(3, 5, 6\)"),
        (cu.Disparity, (5, 6), "unsqueeze"),
        (cu.Visibility, (), "single number"),
    ],
)
def test_a_wrong_shape_is_named(kind, shape, message):
    with pytest.raises(ValueError, match=message):
        kind(torch.zeros(shape))


def test_fields_are_floating_so_that_they_can_hold_nan():
    assert cu.Disparity(torch.ones(1, 2, 2, dtype=torch.int16)).dtype == torch.float32
    with pytest.raises(TypeError, match="floating"):
        cu.Flow(torch.ones(2, 2, 2), dtype=torch.int32)


@pytest.mark.parametrize("kind", [cu.Flow, cu.Visibility])
def test_the_type_survives_copies(kind):
    value = kind(torch.ones(2, 3, 4))
    for other in (
        value.clone(),
        value.to(torch.float64),
        copy.deepcopy(value),
        pickle.loads(pickle.dumps(value)),
    ):
        assert type(other) is kind


@pytest.mark.parametrize("field", [cu.Flow(torch.ones(2, 8, 8)), cu.Disparity(torch.ones(1, 8, 8))])
@pytest.mark.parametrize(
    "transform",
    [
        v2.Resize(4),
        v2.RandomHorizontalFlip(1),
        v2.RandomCrop(4),
        v2.RandomResizedCrop(4),
        v2.RandomRotation(9),
        v2.RandomPerspective(p=1),
        v2.Pad(1),
    ],
)
def test_torchvision_cannot_skip_a_field_in_silence(transform, field):
    with pytest.raises(TypeError, match=r"course_utils\.augment"):
        transform(tv_tensors.Image(torch.rand(3, 8, 8)), field)


def test_torchvision_colour_transforms_leave_fields_alone():
    image = torch.rand(3, 8, 8)
    flow = 10 * torch.randn(2, 8, 8)
    new_image, new_flow = v2.ColorJitter(0.5)(tv_tensors.Image(image.clone()), cu.Flow(flow.clone()))
    assert not torch.equal(new_image, image)
    assert torch.equal(new_flow, flow)
