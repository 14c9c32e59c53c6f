"""Batches against what a pretrained model expects."""

from types import SimpleNamespace

import numpy as np
import PIL.Image
import pytest
import torch
from cases import Rows, assert_sound, tiles, verdicts
from torch.utils.data import DataLoader
from torchvision.models import ResNet18_Weights, ViT_B_16_Weights
from torchvision.models.detection import FasterRCNN_ResNet50_FPN_Weights
from torchvision.transforms import v2

import course_utils as cu
from course_utils import augment as T

IMAGES, LABELS = tiles()
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
CLIP = [0.481, 0.458, 0.408], [0.269, 0.261, 0.276]
TIMM = SimpleNamespace(pretrained_cfg={"mean": MEAN, "std": STD, "input_size": (3, 32, 32)})


def processor(**settings):
    usual = {"do_rescale": True, "rescale_factor": 1 / 255, "do_normalize": True}
    numbers = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3, "size": {"height": 32, "width": 32}}
    return SimpleNamespace(**usual | numbers | settings)


def by_hand(mean, std):
    return lambda x: (x / 255 - torch.tensor(mean).view(3, 1, 1)) / torch.tensor(std).view(3, 1, 1)


def blended(prepare):
    """Resizing floats leaves no grey levels to count."""
    return lambda x: prepare(v2.functional.resize(v2.functional.resize(x.float(), [41]), [32]))


@pytest.fixture
def against(audit, files):
    def run(model, prepare, *transform, **options):
        def read(_, index):
            return prepare(torch.from_numpy(np.array(PIL.Image.open(files[index]))).permute(2, 0, 1))

        options = {"workers": 0, "shuffle": True, "batch_size": 8, "audit": {"model": model} | options}
        return audit(Rows(read, 60), *transform, **options)

    return run


WRONG = {
    "not normalised": lambda x: x / 255,
    "halves": by_hand([0.5] * 3, [0.5] * 3),
    "exchanged": by_hand(STD, MEAN),
    "raw": lambda x: x.float(),
}


@pytest.mark.parametrize(
    "prepare",
    [
        *WRONG.values(),
        *map(blended, WRONG.values()),
        lambda x: x,
        by_hand(*CLIP),
        blended(lambda x: v2.Normalize(*CLIP)(x / 255)),
        lambda x: by_hand(MEAN, STD)(x).permute(1, 2, 0),
    ],
)
def test_values_that_the_model_does_not_expect(against, prepare):
    assert verdicts(against(TIMM, prepare)) == {"model-mismatch": "error"}


@pytest.mark.parametrize(
    "prepare",
    [
        by_hand(MEAN, STD),
        blended(by_hand(MEAN, STD)),
        v2.Compose([v2.ColorJitter(0.4, 0.4), by_hand(MEAN, STD), v2.RandomErasing(value="random")]),
        T.Compose(
            [T.RandomResizedCrop(32), T.RandAugment(), T.ToDtype(torch.float32, True), T.Normalize(MEAN, STD)]
        ),
    ],
)
def test_values_that_it_does(against, prepare):
    assert_sound(against(TIMM, prepare), "model-mismatch")


def test_the_batch_transform_counts(against):
    floats = T.ToDtype(torch.float32, scale=True)
    assert_sound(against(TIMM, lambda x: x, T.Compose([floats, T.Normalize(MEAN, STD)])), "model-mismatch")
    assert verdicts(against(TIMM, lambda x: x, floats)) == {"model-mismatch": "error"}


def test_the_validation_loader_counts(against):
    report = against(TIMM, by_hand(MEAN, STD), validation=DataLoader(IMAGES.flip(-1) / 255, 8))
    assert "validation.batch" in [one.path for one in report.findings if one.code == "model-mismatch"]


def test_a_processor_and_its_order_of_channels(against):
    halves = by_hand([0.5] * 3, [0.5] * 3)
    assert_sound(against(SimpleNamespace(image_processor=processor()), halves), "model-mismatch")
    assert verdicts(against(processor(), by_hand(MEAN, STD))) == {"model-mismatch": "error"}
    assert verdicts(against(processor(), lambda x: halves(x.flip(0))))["model-mismatch"] == "error"
    bgr = processor(do_normalize=False, do_flip_channel_order=True)
    assert "expects BGR" in str(against(bgr, lambda x: x / 255))
    assert "model-mismatch" in against(bgr, lambda x: x.flip(0) / 255).passed


def test_torchvisions_weights_and_their_sizes(against):
    def at(side):
        return v2.Compose([v2.Resize(side), by_hand(MEAN, STD)])

    assert_sound(against(ResNet18_Weights.DEFAULT, ResNet18_Weights.DEFAULT.transforms()), "model-mismatch")
    assert verdicts(against(ResNet18_Weights.DEFAULT, at(160))) == {"model-mismatch": "note"}
    assert verdicts(against(ResNet18_Weights.DEFAULT, at(32))) == {"model-mismatch": "warning"}
    assert verdicts(against(ViT_B_16_Weights.DEFAULT, at(160))) == {"model-mismatch": "error"}


def test_a_detector_normalises_by_itself(against):
    weights = FasterRCNN_ResNet50_FPN_Weights.DEFAULT
    assert_sound(against(weights, lambda x: x / 255), "model-mismatch")
    assert verdicts(against(weights, by_hand(MEAN, STD))) == {"model-mismatch": "error"}


def test_bytes_that_a_wrapper_normalises_are_not_blamed():
    class Prefetcher:
        def __init__(self, loader):
            self.loader = loader

        def __iter__(self):
            return map(by_hand(MEAN, STD), self.loader)

    raw, finished = DataLoader(IMAGES[::2], 8, shuffle=True), DataLoader(by_hand(MEAN, STD)(IMAGES[1::2]), 8)
    report = cu.audit(Prefetcher(raw), validation=finished, model=TIMM)
    assert not report.findings and "split-mismatch" in report.skipped, report
    assert "wrapper" in cu.audit(Prefetcher(raw), model=TIMM).skipped["model-mismatch"]
    assert verdicts(cu.audit(raw, model=TIMM)) == {"model-mismatch": "error"}
