"""The data sheet, the contact sheet, and loaders that are no DataLoader."""

import base64
import io
import pickle
import re
from types import SimpleNamespace

import numpy as np
import PIL.Image
import torch
from cases import Rows, Tiles, tiles, verdicts
from torch.utils.data import DataLoader, IterableDataset, Subset, WeightedRandomSampler
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import course_utils as cu

IMAGES, LABELS = tiles()


def test_the_data_sheet_says_what_the_model_gets(audit, folder):
    dataset = ImageFolder(folder, v2.Compose([v2.RandomCrop((20, 24)), v2.ToImage()]))
    dataset.classes = ["owl", "cat", "cup", "rocket"]
    validation = {"validation": DataLoader(Subset(dataset, range(5)), 2)}
    report = audit(Subset(dataset, range(58)), lambda x: x / 255, workers=0, drop_last=True, audit=validation)
    sheet = report.data_sheet
    assert sheet["epoch"] == "56 samples in 14 batches, of a dataset of 58"
    assert sheet["classes"] == "4 among 56 samples: 0 (owl) × 15, 1 (cat) × 15, 2 (cup) × 15, 3 (rocket) × 11"
    assert sheet["source pictures"] == "height × width 32 × 32"
    assert sheet["sample[0]"].startswith("float32 (3, 20, 24), from 0 to") and "varies" in sheet["sample[0]"]
    assert sheet["sample[1]"].startswith("int64, only [0, 1,") and "the same at every" in sheet["sample[1]"]
    assert sheet["validation epoch"] == "5 samples in 3 batches, of a dataset of 5"
    assert "epoch: 56 samples" in str(report) and str(report).count("Not checked") == 1


def test_the_classes_are_those_that_the_sampler_gives(audit):
    sampler = WeightedRandomSampler([float(label == 2) for label in LABELS], 40)
    classes = audit(Tiles(), sampler=sampler, workers=0).data_sheet["classes"]
    assert re.fullmatch(r"1 among (\d+) samples: 2 × \1", classes)


def pictures_in(page):
    found = re.findall(r'src="data:image/jpeg;base64,([^"]+)"', page)
    return [np.array(PIL.Image.open(io.BytesIO(base64.b64decode(each))).convert("RGB")) for each in found]


def test_the_page_shows_each_row_beside_its_own_file_and_keeps_text_as_text(audit, tmp_path):
    colours = [(250, 0, 0), (0, 250, 0), (0, 0, 250), (250, 250, 0)]
    names = [f"&lt'{number}.png" for number in range(4)]
    for name, colour in zip(names, colours, strict=True):
        PIL.Image.new("RGB", (40, 30), colour).save(tmp_path / name)

    def read(_, index):
        return cu.readers.read_image(tmp_path / names[index]), f"<script>${index}$ \udc80"

    report = audit(Rows(read, 4), workers=0, collate_fn=lambda samples: cu.collate(samples[::-1]))
    report.save(tmp_path / "audit.html")
    page = (tmp_path / "audit.html").read_text(encoding="utf-8")
    shown = [picture[picture.shape[0] // 2, picture.shape[1] // 2] for picture in pictures_in(page)]
    assert np.abs(np.array(shown) - np.repeat(colours[::-1], 2, 0)).max() < 8
    assert "<script>" not in page and "&lt;script&gt;$3$" in page and "&amp;lt&#x27;3.png" in page


def test_the_page_shows_the_numbers_in_the_users_variables_and_none_of_their_text(audit):
    def window(index):
        start, overlap = 3 * index, np.float32([0.25, 1 / 3])
        return start, overlap

    def read(_, index):
        password, start = "open sesame", window(index)[0]
        frames = torch.arange(start, start + 3)
        return IMAGES[frames[0]], len(password)

    page = audit(Rows(read, 4), workers=0)._repr_html_()
    assert "in window: index=2, start=6, overlap=[0.25, 0.333]" in page
    assert "in read: index=3, start=9, frames=[9, 10, 11]" in page and "sesame" not in page


def test_the_page_shows_no_variable_of_a_library(audit, tmp_path):
    PIL.Image.new("RGB", (40, 30), "red").save(tmp_path / "red.jpg")
    photos = Rows(lambda _, index: cu.readers.open_image(tmp_path / "red.jpg").clone(), 4)
    page = audit(photos, workers=0)._repr_html_()
    assert "red.jpg" in page and "in __init__" not in page


def test_the_page_has_a_row_for_each_class(audit):
    page = pickle.loads(pickle.dumps(audit(Tiles(), workers=0)))._repr_html_()
    assert len(pictures_in(page.partition("samples of each class")[2])) == 4 * 5


class Batches(IterableDataset):
    """As webdataset's loader is, this is a dataset whose items are batches."""

    def __init__(self, order):
        self.order = order

    def __iter__(self):
        for indices in self.order().split(6):
            yield IMAGES[indices] / 255, torch.tensor(LABELS)[indices]


def test_any_iterable_of_batches_is_audited_and_profiled():
    sound = cu.audit(Batches(lambda: torch.randperm(60)), role="train")
    assert sound.ok and {"not-shuffled", "repeated-stream"} <= set(sound.passed), sound
    assert sound.data_sheet["epoch"] == "60 samples"
    assert verdicts(cu.audit(Batches(lambda: torch.arange(60)), role="train")) == {"not-shuffled": "error"}
    assert verdicts(cu.audit(Batches(lambda: torch.randperm(120) % 60))) == {"repeated-stream": "error"}
    assert verdicts(cu.audit(list(Batches(lambda: torch.arange(60))), v2.RandomRotation(30))) == {
        "one-draw": "error"
    }
    assert "waiting" in cu.profile(Batches(lambda: torch.arange(60)), batches=2, device="cpu").milliseconds


def test_a_batch_whose_images_are_in_an_object_is_split_into_its_samples(audit):
    def nested(samples):
        images, targets = zip(*samples, strict=True)
        return SimpleNamespace(tensors=torch.stack(images)), targets

    dataset = Rows(lambda _, i: (IMAGES[i], {"boxes": torch.ones(3, 4), "labels": torch.ones(3).long()}))
    sheet = audit(dataset, workers=0, batch_size=4, collate_fn=nested).data_sheet
    assert sheet["sample[1]['boxes']"].startswith("float32 (3, 4)") and "sample[0]['boxes']" not in sheet
