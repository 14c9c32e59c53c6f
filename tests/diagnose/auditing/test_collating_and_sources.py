"""A batch against its samples, and a sample against its files."""

import itertools
import multiprocessing
import random

import numpy as np
import PIL.Image
import pytest
import torch
from cases import Rows, Stream, Tiles, assert_sound, found, tiles, verdicts
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.transforms import v2

import course_utils as cu
from course_utils import lab

IMAGES, LABELS = tiles()
TRAIN = {"role": "train"}


@pytest.fixture
def audit(audit):
    return lambda *arguments, **options: audit(*arguments, **{"workers": 0} | options)


def by_length(mended):
    def collate(samples):
        ordered = sorted(samples, key=lambda sample: -len(sample[1]))
        images = torch.stack([image for image, _ in (ordered if mended else samples)])
        return images, pad_sequence([tokens for _, tokens in ordered], batch_first=True)

    return collate


def test_captions_that_are_sorted_without_their_images(audit):
    dataset = Rows(lambda _, i: (IMAGES[i], torch.arange(5 + i % 5) + 100 * i + 1), 60)
    assert verdicts(audit(dataset, collate_fn=by_length(False))) == {"collate-mismatch": "error"}
    assert_sound(audit(dataset, collate_fn=by_length(True)), "collate-mismatch")


@pytest.mark.parametrize("apart", [False, True], ids=["as a column", "as a leaf"])
def test_objects_that_are_numbered_after_the_empty_samples_have_gone(audit, apart):
    def numbering(mended):
        def collate(samples):
            lists = [rows for _, rows in samples if mended or len(rows)] or [samples[0][1]]
            numbers = torch.cat([torch.full((len(rows), 1), float(k)) for k, rows in enumerate(lists)])
            parts = (
                [numbers[:, 0], torch.cat(lists)] if apart else [torch.cat([numbers, torch.cat(lists)], 1)]
            )
            return torch.stack([image for image, _ in samples]), *parts

        return collate

    dataset = Rows(lambda _, i: (IMAGES[i], torch.full((i % 4, 1), 1000 * (i + 1.0))), 60)
    assert verdicts(audit(dataset, collate_fn=numbering(False))) == {"collate-mismatch": "error"}
    assert_sound(audit(dataset, collate_fn=numbering(True)), "collate-mismatch")


def test_joined_objects_are_not_taken_for_the_first_samples_own(audit):
    def joined(samples):
        return torch.stack([image for image, _ in samples]), torch.cat([rows for _, rows in samples])

    dataset = Rows(lambda _, i: (IMAGES[i], torch.full((2 + i % 2, 1), 1000 * (i + 1.0))), 60)
    assert_sound(audit(dataset, collate_fn=joined), "collate-mismatch")


def test_a_collate_function_that_drops_a_sample(audit):
    assert "holds only 6" in str(audit(Tiles(), collate_fn=lambda samples: cu.collate(samples[:6])))
    for sound in (cu.collate, list, lambda samples: tuple(zip(*samples, strict=True))):
        assert_sound(audit(Tiles(), collate_fn=sound), "collate-mismatch")


def test_two_pictures_that_are_always_equal(audit, files):
    def pair(second):
        return Rows(lambda _, i: (x := np.array(PIL.Image.open(files[i])), second(x, i)), 59)

    again, other = (lambda x, i, k=k: np.array(PIL.Image.open(files[i + k])) for k in (0, 1))
    assert verdicts(audit(pair(again))) == {"equal-pictures": "warning"}
    assert verdicts(audit(pair(lambda x, i: x.copy()))) == {"equal-pictures": "note"}
    assert_sound(audit(pair(other)), "equal-pictures")


@pytest.mark.parametrize("orientation", [1, 6])
def test_a_size_that_is_given_the_wrong_way_round(audit, tmp_path, orientation):
    exif = PIL.Image.Exif()
    exif[274] = orientation
    for index in range(12):
        picture = v2.functional.to_pil_image(IMAGES[5 * index])
        picture.resize((32, 48) if orientation == 1 else (48, 32)).save(tmp_path / f"{index}.jpg", exif=exif)

    def resized(size):
        return Rows(lambda _, i: v2.Resize(size)(cu.readers.read_image(tmp_path / f"{i}.jpg")), 12)

    assert verdicts(audit(resized((24, 36)))) == {"size-swapped": "warning"}
    for size in ((36, 24), (24, 24)):
        assert_sound(audit(resized(size)), "size-swapped")


def test_noise_on_the_zeros_of_a_depth_map(audit):
    depths = (IMAGES[:, :1] / 255 + 0.5) * (torch.arange(32) > 9)

    def noisy(where):
        return Rows(lambda _, i: {"depth": depths[i] + 0.002 * torch.randn(32, 32) * where(depths[i])})

    assert verdicts(audit(noisy(lambda depth: 1))) == {"value-range": "warning"}
    assert not audit(noisy(lambda depth: depth > 0)).findings


@pytest.mark.parametrize("mask_first", [False, True])
def test_a_mask_that_went_through_the_images_transform(audit, tmp_path, mask_first):
    for number, (image, mask) in enumerate(zip(*lab.scenes(12), strict=True)):
        v2.functional.to_pil_image(image).save(tmp_path / f"{number}.jpg")
        PIL.Image.fromarray(mask.byte().numpy()).save(tmp_path / f"{number}.png")
    usual = transforms.Compose([transforms.Resize((40, 40)), transforms.ToTensor()])

    def pairs(for_mask):
        def read(_, index):
            kinds = ("png", "jpg") if mask_first else ("jpg", "png")
            opened = {kind: PIL.Image.open(tmp_path / f"{index}.{kind}") for kind in kinds}
            return usual(opened["jpg"]), for_mask(opened["png"])

        return Rows(read, 12)

    assert verdicts(audit(pairs(usual))) == {"mask-values": "error"}
    assert verdicts(audit(pairs(lambda mask: usual(mask).long()))) == {"mask-values": "warning"}
    nearest = pairs(lambda mask: torch.tensor(np.array(mask.resize((40, 40), 0))).float()[None])
    assert_sound(audit(nearest), "mask-values")


class InBatches(Tiles):
    """As Hugging Face's with_transform does, this transforms all the rows of a batch in one call."""

    def __getitems__(self, indices):
        return list(self.transform(self.images[indices]))


def test_one_draw_for_the_rows_that_a_dataset_reads_together(audit):
    assert found(audit(InBatches(v2.RandomRotation(30)))) == {"one-draw": "dataset"}
    assert_sound(audit(InBatches(cu.augment.RandomRotation(30))))


class ByEpoch(Stream):
    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch


def test_a_stream_that_is_shuffled_only_by_set_epoch(audit):
    orders = [random.Random(epoch).sample(range(60), 60) for epoch in range(99)]
    dataset = ByEpoch(lambda self: ((IMAGES[i], LABELS[i]) for i in orders[self.epoch]))
    (finding,) = audit(dataset, audit=TRAIN).findings
    assert finding.code == "same-order" and "Call set_epoch" in finding.fix
    epochs = itertools.count(1)
    told = {"between_epochs": lambda loader: loader.dataset.set_epoch(next(epochs))}
    assert_sound(audit(dataset, audit=TRAIN | told), "same-order", "not-shuffled")


def test_a_dataset_that_draws_its_own_file_needs_no_shuffle(audit, files):
    assert audit(Rows(lambda *_: np.array(PIL.Image.open(random.choice(files))), 99), audit=TRAIN).ok


def test_a_managers_large_dict_is_left_as_it_was():
    with multiprocessing.Manager() as manager:
        cache = manager.dict(dict.fromkeys(range(100, 2100)))
        report = cu.audit(DataLoader(Rows(lambda self, i: self.cache.setdefault(i, i), cache=cache)))
        assert "read-fails" in report.passed and len(cache) == 2000


def test_profiling_leaves_the_random_state_as_it_was():
    generator = torch.Generator().manual_seed(0)
    before = torch.get_rng_state(), generator.get_state(), random.getstate()
    for options in ({}, {"generator": generator}):
        loader = DataLoader(Tiles(lambda x: x * random.random()), 4, shuffle=True, **options)
        cu.profile(loader, transform=cu.augment.RandomHorizontalFlip(), batches=2, device="cpu")
    assert torch.equal(before[0], torch.get_rng_state()) and torch.equal(before[1], generator.get_state())
    assert before[2] == random.getstate()


def test_a_partner_that_is_drawn_from_another_folder_is_no_mismatch(audit, tmp_path):
    for index, image in enumerate(IMAGES[::5]):
        folder = tmp_path / ("source", "target")[index % 2]
        folder.mkdir(exist_ok=True)
        v2.functional.to_pil_image(image).save(folder / f"{index // 2}.png")

    def pairs(partner):
        def read(_, index):
            names = f"source/{index % 6}.png", f"target/{partner(index) % 6}.png"
            return [np.array(PIL.Image.open(tmp_path / name)) for name in names]

        return audit(Rows(read, 120), workers=0)

    assert "labels-mismatched" in pairs(lambda _: random.randrange(6)).skipped
    assert verdicts(pairs(lambda index: index + 1)) == {"labels-mismatched": "error"}


@pytest.fixture
def with_mask_file(audit, files, tmp_path):
    """Audits the tiles, each with what `prepare` makes of a mask file that has a palette."""
    mask = PIL.Image.fromarray(np.tile(np.uint8([0, 1, 2, 0]).repeat(8), (32, 1)))
    mask.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    mask.save(tmp_path / "mask.png")

    def run(key, prepare):
        def read(_, index):
            image, ids = PIL.Image.open(files[index]), PIL.Image.open(tmp_path / "mask.png")
            return {"image": np.array(image), key: prepare(ids)}

        return audit(Rows(read, 20), workers=0)

    return run


def test_a_mask_that_is_read_as_the_grey_of_its_palette(with_mask_file):
    report = with_mask_file("label", lambda ids: np.int64(ids.convert("L")))
    assert verdicts(report) == {"mask-values": "warning"} and "palette" in str(report)
    assert_sound(with_mask_file("label", np.int64), "mask-values")
    assert_sound(with_mask_file("label", lambda ids: np.int64(np.array(ids.convert("L")) > 0)), "mask-values")


def test_a_soft_map_that_is_made_from_a_mask_is_no_alarm(with_mask_file):
    def soft(ids):
        return np.float32(ids).clip(0, 1) * np.linspace(0, 1, 32, dtype=np.float32)

    assert not with_mask_file("alpha", soft).findings
    assert verdicts(with_mask_file("label", soft)) == {"mask-values": "error"}
