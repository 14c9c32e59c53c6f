"""The part of a release's record that version 0.1.0 lacks: its later transforms, and its later formats."""

import contextlib
import io
import shutil
import tempfile
from pathlib import Path

import torch
from torchvision import tv_tensors

import course_utils as cu
from course_utils import cli

# Many of these take no batch or no flow, so their draws are recorded for one sample after another.
TRANSFORMS = [
    "T.AugMix()",
    "T.AutoAugment()",
    "T.CropAroundBox((8, 6), scale=(0.8, 1.2), shift=0.1)",
    "T.CutMix(num_classes=8)",
    "T.CutMix(num_classes=8, per_sample=True)",
    "T.ElasticTransform(5.0, 1.0)",
    "T.JPEG((20, 90))",
    "T.MixUp(alpha=0.4, num_classes=8)",
    "T.MixUp(num_classes=8, per_sample=True)",
    "T.MultiView([T.RandomCrop(9), T.RandomResizedCrop(5)])",
    "T.PerImage([T.ColorJitter(0.4), T.RandomErasing()])",
    "T.RandomAdjustSharpness(2)",
    "T.RandomAutocontrast()",
    "T.RandomChannelPermutation()",
    "T.RandomEqualize()",
    "T.RandomInvert()",
    "T.RandomIoUCrop()",
    "T.RandomOrder([T.RandomInvert(), T.ColorJitter(0.4)])",
    "T.RandomPerspective()",
    "T.RandomPhotometricDistort()",
    "T.RandomPosterize(3)",
    "T.RandomResize(8, 30)",
    "T.RandomShortestSize([8, 11, 20])",
    "T.RandomSolarize(100)",
    "T.RandomZoomOut()",
    "T.ScaleJitter((20, 20), (0.5, 2))",
]


def input_for(text, inputs):
    images = inputs["image"]
    if text.startswith(("T.MixUp", "T.CutMix")):
        return images / 255, torch.arange(len(images))
    if text.startswith(("T.CropAroundBox", "T.RandomIoUCrop")):
        box = inputs["boxes"][0, :1]
        return images[0], tv_tensors.BoundingBoxes(box, format="XYXY", canvas_size=images.shape[-2:])
    return images[0]


def draws(transform, sample, generator):
    return [transform.make_params(sample, generator) for _ in range(6)]


def dataset_of(inputs):
    pairs = zip(inputs["image"], inputs["mask"], strict=True)
    return [{"image": image, "mask": tv_tensors.Mask(mask), "label": 3} for image, mask in pairs]


def assign(folder):
    """Run `course-utils assign` for a class of two. It writes the key, unless the folder has one."""
    (folder / "class.csv").write_text("name\nStudent A\nStudent B\n", encoding="utf-8")
    with contextlib.redirect_stdout(io.StringIO()):
        return cli.main(["assign", str(folder / "class.csv"), "--out", str(folder / "homework")])


def record(folder, inputs, build, seeded):
    cases = {}
    for text in TRANSFORMS:
        transform = build(text)
        cases[text] = {"pickled": transform, "draws": draws(transform, input_for(text, inputs), seeded())}
    torch.save(cases, folder / "further.pt")
    cu.CachedDataset(dataset_of(inputs), folder / "cache")
    (folder / "cache/cached-dataset.lock").unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        assign(Path(scratch))
        shutil.copy(Path(scratch) / "homework-key.json", folder)
