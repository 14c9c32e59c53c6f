"""Ranges, channels, padding and labels that are wrong, and objects that are shared by mistake."""

import os

import numpy as np
import PIL.Image
import pytest
import torch
from cases import Rows, Tiles, assert_sound, found, tiles, verdicts
from torch.nn.functional import pad
from torchvision.datasets import FakeData
from torchvision.transforms import v2
from torchvision.tv_tensors import BoundingBoxes, Image, KeyPoints, Mask

import course_utils as cu
from course_utils import lab

IMAGES, LABELS = tiles()
MEAN = np.float32([0.485, 0.456, 0.406])
STD = np.float32([0.229, 0.224, 0.225])
NORMALISE = v2.Normalize(MEAN.tolist(), STD.tolist())
HALVES = v2.Normalize([0.5] * 3, [0.5] * 3)


@pytest.fixture
def audit(audit):
    return lambda *arguments, **options: audit(*arguments, **{"workers": 0} | options)


def decoded(files, prepare):
    """Each file as an (H, W, 3) uint8 array, through `prepare`."""
    return Rows(lambda _, i: (prepare(np.array(PIL.Image.open(files[i]))), LABELS[i]), 60)


def planes(array):
    return torch.from_numpy(array.copy()).permute(2, 0, 1)


@pytest.mark.parametrize(
    "prepare",
    [
        lambda x: HALVES(planes(x).float()),
        lambda x: (x - MEAN) / STD,
        lambda x: v2.functional.normalize(planes(x) / 255, (MEAN * 255).tolist(), (STD * 255).tolist()),
        lambda x: NORMALISE(NORMALISE(planes(x) / 255)),
        lambda x: ((x / 255 - MEAN) / STD - MEAN) / STD,
        lambda x: x / 255 / 255,
        lambda x: (x / 255 / 255 - MEAN) / STD,
        lambda x: v2.ColorJitter(0.3)(NORMALISE(planes(x) / 255)),
    ],
)
def test_a_wrong_range(audit, files, prepare):
    assert verdicts(audit(decoded(files, prepare))) == {"value-range": "error"}


@pytest.mark.parametrize(
    "prepare",
    [
        lambda x: HALVES(planes(x) / 255),
        lambda x: (x / 255 - MEAN) / STD,
        lambda x: v2.functional.normalize(planes(x).float(), (MEAN * 255).tolist(), (STD * 255).tolist()),
        lambda x: x - MEAN * 255,
        lambda x: x.astype(np.float32),
        lambda x: (x - x.mean()) / x.std(),
        lambda x: NORMALISE(v2.ColorJitter(0.3)(planes(x) / 255)),
    ],
)
def test_the_usual_ranges(audit, files, prepare):
    assert_sound(audit(decoded(files, prepare)), "value-range", "pixels-scrambled", "not-finite")


def test_other_sensors_have_other_ranges(audit):
    for scale in (lambda x: x * 12.0 - 1024, lambda x: x * 16 / 65535):
        assert_sound(audit(scale(IMAGES[:, :1].float())), "value-range")


def test_torchvisions_fake_data_is_sound(audit):
    assert_sound(audit(FakeData(20, (3, 16, 16), transform=v2.PILToTensor())), "value-range")


def test_a_transform_that_normalises_again(audit):
    assert found(audit(Tiles(NORMALISE), NORMALISE)) == {"value-range": "transform(batch)[0]"}
    assert_sound(audit(Tiles(), NORMALISE), "value-range")


def test_channels_in_another_order_than_the_files(audit, files):
    assert verdicts(audit(decoded(files, lambda x: planes(x[..., ::-1])))) == {"channels-reversed": "note"}
    with_numbers_for_rgb = decoded(files, lambda x: NORMALISE(planes(x[..., ::-1]) / 255))
    assert verdicts(audit(with_numbers_for_rgb)) == {"channels-reversed": "warning"}
    jitter = v2.Compose([v2.RandomResizedCrop(24), v2.ColorJitter(0.4, 0.4, 0.4, 0.05)])
    assert_sound(audit(decoded(files, lambda x: NORMALISE(jitter(planes(x)) / 255))), "channels-reversed")


def test_a_reshape_in_place_of_a_permute(audit, files):
    assert found(audit(decoded(files, lambda x: x.reshape(3, 32, 32)))) == {"pixels-scrambled": "sample[0]"}
    assert_sound(audit(decoded(files, lambda x: x.transpose(2, 0, 1))), "pixels-scrambled")
    assert_sound(audit(torch.rand(20, 3, 32, 32)), "pixels-scrambled")


def test_nan_is_a_fault_unless_it_marks_a_missing_point(audit):
    def standardised(_, index):
        image = IMAGES[index] / 255 * (index != 17)
        return (image - image.mean()) / image.std()

    report = audit(Rows(standardised))
    assert verdicts(report) == {"not-finite": "error"} and "dataset[17]" in str(report)
    ages = Rows(lambda _, i: (IMAGES[i], float("nan") if i == 5 else 30.0))
    assert verdicts(audit(ages)) == {"not-finite": "warning"}
    points = KeyPoints([[3, 4], [float("nan")] * 2], canvas_size=(32, 32))
    assert_sound(audit(Rows(lambda _, i: (IMAGES[i], points)), collate_fn=cu.collate), "not-finite")


def regions(image):
    """A mask of three classes that follows the image's brightness."""
    grey = torch.nn.functional.avg_pool2d(
        image.float().mean(0, keepdim=True), 9, 1, 4, count_include_pad=False
    )
    return torch.bucketize(grey[0], grey.quantile(torch.tensor([0.33, 0.66])))


def padded(fill, classes=regions):
    return Rows(lambda _, i: (pad(IMAGES[i], (0, 12)), pad(classes(IMAGES[i]), (0, 12), value=fill)), 60)


def test_padding_that_is_labelled_as_a_class(audit):
    assert verdicts(audit(padded(0))) == {"padding-class": "note"}
    assert verdicts(audit(padded(0), audit={"masks": {1: [0, 1, 2, 255]}})) == {"padding-class": "warning"}
    assert_sound(audit(padded(255)), "padding-class")
    assert_sound(audit(padded(0, lambda image: regions(image) // 2)), "padding-class")  # 0 is the background


def test_padding_that_a_transform_adds(audit):
    def turned(fill):
        dataset = Rows(lambda _, i: (Image(IMAGES[i]), Mask(regions(IMAGES[i]))), 60)
        turn = cu.augment.RandomRotation(45, fill={Mask: fill, "others": 0})
        return audit(dataset, turn, batch_size=8, collate_fn=cu.collate, audit={"masks": {1: [0, 1, 2, 255]}})

    assert found(turned(0)) == {"padding-class": "transform(batch)[1]"}
    assert_sound(turned(255), "padding-class")


def test_one_file_under_two_labels(audit, files):
    def listed(rows):
        return Rows(lambda _, i: (np.array(PIL.Image.open(rows[i][0])), rows[i][1]), len(rows))

    rows = list(zip(files, LABELS, strict=True))
    report = audit(listed([*rows, (files[2], 3)]))
    assert verdicts(report) == {"conflicting-labels": "warning"} and "dataset[2] and dataset[60]" in str(
        report
    )
    assert_sound(audit(listed([*rows, rows[2]])), "conflicting-labels")


@pytest.fixture
def scenes(tmp_path):
    """The files of twelve images, and those of their masks."""
    listings = {"images": [], "masks": []}
    for number, (image, mask) in enumerate(zip(*lab.scenes(12), strict=True)):
        for name, pixels in (("images", image.permute(1, 2, 0)), ("masks", mask.byte())):
            (tmp_path / name).mkdir(exist_ok=True)
            listings[name].append(tmp_path / name / f"{number}.png")
            PIL.Image.fromarray(pixels.numpy()).save(listings[name][-1])
    return listings.values()


def paired(images, masks, scale=1):
    def read(_, index):
        image, mask = (torch.from_numpy(np.array(PIL.Image.open(x[index]))) for x in (images, masks))
        return image.permute(2, 0, 1), (mask * scale).long()

    return Rows(read, 12)


def test_two_listings_in_different_orders(audit, scenes):
    images, masks = scenes
    assert verdicts(audit(paired(images, sorted(masks)))) == {"labels-mismatched": "error"}
    assert_sound(audit(paired(sorted(images), sorted(masks))), "labels-mismatched")


def test_images_and_labels_that_are_not_filtered_together(audit):
    kept = [index for index in range(60) if index % 3]

    def through_a_list(row):
        def read(self, index):
            return self.images[self.kept[index]], self.labels[row(index)]

        return audit(Rows(read, 40, images=IMAGES, labels=LABELS, kept=kept))

    def filtered(labels):
        return audit(Rows(lambda self, i: (self.data[i], self.targets[i]), data=IMAGES[kept], targets=labels))

    assert found(through_a_list(lambda index: index)) == {"labels-mismatched": "dataset.labels"}
    assert found(filtered(np.array(LABELS))) == {"labels-mismatched": "dataset.targets"}
    assert_sound(through_a_list(kept.__getitem__), "labels-mismatched")
    assert_sound(filtered(np.array(LABELS)[kept]), "labels-mismatched")


def test_rows_of_labels_under_any_name_must_be_split_with_their_files(audit, files):
    def split(names):
        def read(self, index):
            return np.array(PIL.Image.open(self.names[index])), self.attr[index]

        return audit(Rows(read, 20, names=names, attr=torch.eye(4)[LABELS[40:]]))

    assert found(split(files)) == {"labels-mismatched": "dataset.attr"}
    assert_sound(split(files[40:]), "labels-mismatched")


def test_the_frames_of_a_video_may_share_its_label(audit):
    assert_sound(
        audit(
            Rows(lambda self, i: (self.frames[i], self.labels[i // 5]), 60, frames=IMAGES, labels=LABELS[::5])
        ),
        "labels-mismatched",
    )


def test_a_label_may_be_the_next_frame_or_a_drawn_rotation(audit, files):
    def turned(self, index):
        turns = np.random.randint(4)
        return np.rot90(PIL.Image.open(files[index]), turns).copy(), turns

    forecast = Rows(lambda self, i: (self.frames[i], self.targets[i + 1]), 59, frames=IMAGES, targets=IMAGES)
    assert audit(forecast).ok
    assert_sound(audit(Rows(turned, 60, classes=list("0123"))))


def test_files_that_were_shuffled_without_their_labels(audit, files):
    order = np.random.default_rng(0).permutation(60)

    def listed(labels):
        def read(self, index):
            return np.array(PIL.Image.open(self.files[index])), self.labels[index]

        return Rows(read, 60, files=np.array(files)[order], labels=labels, classes=list("0123"))

    assert verdicts(audit(listed(LABELS))) == {"labels-mismatched": "warning"}
    assert_sound(audit(listed(np.array(LABELS)[order])), "labels-mismatched")


def test_a_mask_that_was_scaled_away(audit, scenes):
    assert verdicts(audit(paired(*scenes, scale=1 / 255))) == {"mask-values": "warning"}


def test_a_type_that_collating_loses(audit):
    dataset = cu.InMemoryDataset(tuple(kind(x) for kind, x in zip((Image, Mask), lab.scenes(8), strict=True)))
    assert found(audit(dataset, v2.CenterCrop(40)))["types-lost"] == "batch[1]"
    assert_sound(audit(dataset, v2.CenterCrop(40), collate_fn=cu.collate), "types-lost")
    assert_sound(audit(dataset, lambda batch: (batch[0] / 255, batch[1])), "types-lost")


def test_boxes_that_collating_stacks_into_a_plain_tensor(audit):
    boxes = BoundingBoxes([[3, 4, 20, 30]], format="xyxy", canvas_size=(32, 32))
    dataset = Rows(lambda _, i: {"image": Image(IMAGES[i]), "boxes": boxes}, 8)
    assert found(audit(dataset, v2.Resize(48)))["types-lost"] == "batch['boxes']"


def test_one_dict_that_is_filled_for_every_sample(audit):
    def fill(self, index):
        self.sample.update(image=IMAGES[index], label=LABELS[index])
        return self.sample

    assert verdicts(audit(Rows(fill, sample={}))) == {"shared-objects": "error"}
    assert_sound(audit(Rows(lambda *at: dict(fill(*at)), sample={})), "shared-objects")


def test_a_transform_that_edits_the_datasets_own_labels(audit):
    def in_place(batch):
        for sample in batch:
            sample["labels"] -= 1
        return batch

    def anew(batch):
        return [sample | {"labels": sample["labels"] - 1} for sample in batch]

    labels = torch.ones(40, 3)
    dataset = Rows(lambda self, i: {"image": IMAGES[i], "labels": self.labels[i]}, labels=labels)
    assert found(audit(dataset, in_place, collate_fn=list)) == {"shared-objects": "batch[0]['labels']"}
    assert_sound(audit(dataset, anew, collate_fn=list), "shared-objects")
    assert_sound(audit(dataset, in_place, collate_fn=list, workers=2), "shared-objects")  # they send copies
    assert (labels == 1).all()


@pytest.mark.parametrize("buffering", [0, -1])
def test_a_file_that_was_open_before_the_workers_forked(audit, tmp_path, buffering):
    def seek_and_read(self, index):
        self.file.seek(index * 3072)
        return np.frombuffer(self.file.read(3072), np.uint8).copy()

    def read_at(self, index):
        return np.frombuffer(os.pread(self.file.fileno(), 3072, index * 3072), np.uint8).copy()

    IMAGES.numpy().tofile(tmp_path / "rows")
    with open(tmp_path / "rows", "rb", buffering) as file:
        assert found(audit(Rows(seek_and_read, file=file), workers=2)) == {"shared-handle": "dataset.file"}
        assert_sound(audit(Rows(seek_and_read, file=file), workers=1), "shared-handle")
        assert_sound(audit(Rows(read_at, file=file), workers=2), "shared-handle")
