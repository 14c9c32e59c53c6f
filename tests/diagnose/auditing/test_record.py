"""The record itself, made without a process, and checks as plain functions of it."""

import numpy as np
import PIL.Image
import pytest
import torch
from cases import Rows, Tiles, tiles
from torch.utils.data import DataLoader, Subset
from torchvision.transforms import v2

from course_utils.diagnose.auditing._record import Job
from course_utils.diagnose.auditing._session import Session
from course_utils.diagnose.auditing.checks import augmentation

IMAGES, LABELS = tiles()


def record_of(dataset, role=None, **options):
    loader = DataLoader(dataset, **{"batch_size": 4} | options)
    return Session(Job(loader, role)).first_epoch()


def test_every_sample_of_a_small_dataset_is_read_in_parts_of_the_samplers_batches():
    record = record_of(Tiles(), batch_size=20)
    parts = [[read.key for read in batch.samples] for batch in record.run.first.batches]
    assert sorted(key for part in parts for key in part) == list(range(60))
    assert all(len(part) <= 8 and len({key // 20 for key in part}) == 1 for part in parts)
    assert all(read.label == LABELS[read.key] for read in record.first)


@pytest.mark.parametrize("hold", [torch.clone, np.array, list], ids=["tensor", "array", "list"])
def test_a_read_names_the_row_that_it_took_and_the_table_stays_as_it_was(hold):
    images = hold(IMAGES.numpy()) if hold is np.array else hold(IMAGES)
    dataset = Rows(lambda self, i: self.images[59 - i] * 1, 60, images=images)
    record = record_of(Subset(dataset, range(10, 30)))
    taken = {read.key: [(row.table, row.number) for row in read.trace.sources] for read in record.first}
    assert taken == {key: [("dataset.dataset.images", 49 - key)] for key in range(20)}
    assert dataset.images is images and type(record.first[0].value) is type(images[0])


def test_a_read_names_its_files_and_generators(files):
    def read(self, index):
        return np.array(PIL.Image.open(files[index])) * self.rng.random()

    record = record_of(Rows(read, 60, rng=np.random.default_rng(0), unused=np.random.default_rng(1)))
    assert all(read.trace.files == [files[read.key]] for read in record.first)
    assert {name for read in record.first for name in read.draws} == {"dataset.rng"}


def test_a_volume_is_not_shown_as_the_source_of_its_slices():
    volumes = IMAGES[:, 0].repeat(2, 1, 1).view(10, 12, 32, 32)
    record = record_of(Rows(lambda self, i: self.volumes[i // 12][i % 12][None], 120, volumes=volumes))
    assert record.first[0].levels and not any(read.original for read in record.first)


def test_a_check_is_a_function_of_the_record():
    (finding,) = augmentation.check_evaluation(record_of(Tiles(v2.RandomRotation(30)), "eval"))
    assert finding.path == "dataset.transform"
    assert augmentation.check_evaluation(record_of(Tiles(v2.CenterCrop(20)), "eval")) == []
