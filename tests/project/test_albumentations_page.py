"""The code in docs/albumentations.md. What needs albumentations itself runs only where that is installed."""

import random
import re

import numpy as np
import PIL.Image
import pytest
import torch
from support import LAYOUT, ROOT, photos
from torchvision import tv_tensors

from course_utils import augment as T

PAGE = (ROOT / "docs/albumentations.md").read_text(encoding="utf-8")
ALBUMENTATIONS, FIRST_API = re.findall(r"^```py\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)
OURS = "\n".join(re.findall(r"^```python\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL))
COLOURS = {3: (220, 30, 30), 9: (30, 30, 220), 255: (0, 0, 0)}
MEAN, STD = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])


def run(code):
    exec(code, names := {})
    return names


@pytest.fixture
def albumentations(monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")  # or importing it asks for the newest version
    return pytest.importorskip("albumentations")


def check_segmentation(augment, convert):
    mask = np.full((120, 150), 3, np.uint8)
    mask[:, 75:] = 9
    image = np.array([COLOURS[3], COLOURS[9]], np.uint8)[mask // 9]
    flips, ids = 0, set()
    for _ in range(200):
        floats, labels = augment(convert(image), convert(mask))
        assert (floats.shape, floats.dtype) == ((3, 64, 64), torch.float32)
        assert (labels.shape, labels.dtype) == ((64, 64), torch.int64)
        expected = torch.zeros(64, 64, 3)
        for label, colour in COLOURS.items():
            expected[labels == label] = torch.tensor(colour).float()
        errors = (255 * (floats.permute(1, 2, 0) * STD + MEAN) - expected).abs().amax(-1)
        assert (errors < 2).float().mean() > 0.85
        flips += int(labels[32, 8] == 9)
        ids.update(labels.unique().tolist())
    assert 70 < flips < 130 and ids == set(COLOURS)


@pytest.mark.parametrize("convert", [np.array, PIL.Image.fromarray])
def test_the_converted_pipeline(convert):
    check_segmentation(run(OURS)["augment"], convert)


def test_the_pipeline_of_the_first_api():
    random.seed(0)
    check_segmentation(run(FIRST_API)["augment"], PIL.Image.fromarray)


def test_the_pipeline_of_albumentations(albumentations):
    names = run(ALBUMENTATIONS)
    names["pipeline"].set_random_seed(0)
    check_segmentation(names["augment"], np.array)


def check_kept(step):
    images, masks = tv_tensors.Image(photos()), tv_tensors.Mask(photos()[:, 0])
    expected = np.stack(
        [step(image=image.permute(1, 2, 0).contiguous().numpy())["image"] for image in images]
    )
    kept = run(OURS)["keep"](step, p=1)
    samples = list(zip(images.permute(0, 2, 3, 1).numpy(), map(tv_tensors.Mask, masks), strict=True))
    for changed, same in (kept(images, masks), T.Compose([T.ToImage(), kept]).collate(samples)):
        assert np.array_equal(changed.permute(0, 2, 3, 1), expected) and not torch.equal(changed, images)
        assert torch.equal(same, masks)


def test_a_kept_step_gets_each_image_with_its_channels_last_and_no_mask():
    check_kept(lambda *, image: {"image": image // np.array([1, 2, 3], np.uint8)})


def test_clahe_can_be_kept(albumentations):
    check_kept(eval(re.search(r"`keep\((.*?)\)`", PAGE)[1], {"A": albumentations}))


def test_normalised_targets_follow_a_flip_and_a_resize():
    names = run(OURS)
    boxes = names["boxes_in_pixels"]([[0.25, 0.5, 0.1, 0.2]], "CXCYWH", 40, 80)
    points = names["points_in_pixels"]([[0.1, 0.2], [0.3, 0.2], [0.2, 0.5]], 40, 80)
    assert boxes.tolist() == [[20, 20, 8, 8]] and points[0].tolist() == [7.5, 7.5]
    pipeline = T.Compose([T.RandomHorizontalFlip(1, LAYOUT), T.Resize((30, 20))])
    _, boxes, points = pipeline(torch.rand(3, 40, 80), boxes, points)
    torch.testing.assert_close(names["normalised"](boxes), torch.tensor([[0.75, 0.5, 0.1, 0.2]]))
    torch.testing.assert_close(
        names["normalised"](points), torch.tensor([[0.7, 0.2], [0.9, 0.2], [0.8, 0.5]])
    )
    assert names["boxes_in_pixels"]([], "XYXY", 40, 80).shape == (0, 4)


class Same(T.Transform):
    def transform(self, inpt, params):
        return inpt


@pytest.mark.parametrize("transform", [T.Compose([T.RandomCrop(4)]), T.RandomHorizontalFlip(), Same()])
def test_a_call_with_keywords_is_pointed_to_the_page(transform):
    image, mask = np.zeros((8, 8, 3), np.uint8), np.zeros((8, 8), np.uint8)
    with pytest.raises(TypeError, match=r"takes no image=, mask=\..*docs/albumentations\.md"):
        transform(image=image, mask=mask)
    with pytest.raises(TypeError, match=r"takes no mask=\."):
        transform(image, mask=mask)


def test_a_forward_of_ones_own_keeps_its_keywords():
    class Named(T.RandomHorizontalFlip):
        def forward(self, *, image):
            return super().forward(image)

    assert Named(p=1)(image=torch.arange(2.0).view(1, 1, 2)).tolist() == [[[1, 0]]]
