"""For random pipelines, `collate` changes no label and gives what the dataset's `transform=` would."""

import random

import PIL.Image
import pytest
import torch
from support import assert_same, photos
from torchvision import transforms as v1
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F

import course_utils as cu
from course_utils import augment as T

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

# The two ways draw in different orders, so each transform here has only one draw that it can make.
ANYWHERE = [
    T.Resize(30),
    T.Resize((33, 27), "nearest"),
    T.Pad(2, 0),
    T.CenterCrop(26),
    T.RandomHorizontalFlip(1),
    T.RandomRotation((20, 20), "bilinear"),
    T.RandomApply([T.Lambda(F.vertical_flip), T.Pad(1)], 1),
    T.RandomChoice([F.horizontal_flip]),
    T.Grayscale(3),
    v1.Resize(28),
    v1.Compose([v1.RandomVerticalFlip(1), v1.Pad(1)]),
    v2.RandomHorizontalFlip(1),
    v2.Compose([v2.CenterCrop(24), v2.Lambda(F.vertical_flip)]),
]
ON_PICTURES = [
    T.ColorJitter((0.7, 0.7)),
    T.RandomInvert(1),
    T.Lambda(lambda picture: picture.rotate(180)),
    lambda picture: picture.convert("L").convert("RGB"),
]
TO_TENSOR = [[T.ToTensor()], [v1.ToTensor()], [T.ToImage(), T.ToDtype(torch.float32, scale=True)]]
ON_TENSORS = [
    T.Normalize([0.5], [0.25]),
    v2.Normalize([0.5], [0.25]),
    T.Lambda(lambda x: x * 2 - 1),
    v2.Lambda(lambda x: x + 1),
    lambda x: x * 3,
    torch.nn.ReLU(),
]
LABELS = [
    lambda k: (k,),
    lambda k: (k / 2, f"{k}.png"),
    lambda k: (torch.eye(4)[k],),
    lambda k: (cu.Label([k + 0.5, 180]),),
    lambda k: ({"input_ids": torch.tensor([101, 2000 + k]), "y": k}, k),
]


@pytest.mark.parametrize("seed", range(150))
def test_collate_equals_the_pipeline_in_the_dataset(seed):
    rng = random.Random(seed)
    steps = rng.choices(ANYWHERE + ON_PICTURES, k=rng.randrange(4))
    steps += rng.choice(TO_TENSOR) + rng.choices(ANYWHERE + ON_TENSORS, k=rng.randrange(4))
    steps.insert(rng.randrange(len(steps) + 1), T.Resize((32, 36)))
    pipeline = T.Compose(steps)
    widths = [61, 40, 50, 45] if rng.random() < 0.5 else [61] * 4
    arrays = [
        image[..., :width].permute(1, 2, 0).numpy() for image, width in zip(photos(), widths, strict=True)
    ]
    pictures = [PIL.Image.fromarray(array) for array in arrays[: rng.randint(1, 4)]]
    labels = list(map(rng.choice(LABELS), range(len(pictures))))

    images, *rest = pipeline.collate([(picture, *own) for picture, own in zip(pictures, labels, strict=True)])
    assert_same(rest, cu.collate(labels))
    torch.testing.assert_close(images.data, torch.stack([pipeline(picture) for picture in pictures]))
