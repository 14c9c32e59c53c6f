"""A worker uses a batch's memory again, but never while any process holds any part of the batch."""

import os
import sys

import pytest
import torch
from torch.utils.data import DataLoader

from course_utils import augment as T

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not hasattr(os, "memfd_create"), reason="memory is used again only on Linux"
)
COUNT = 24


def loader(collate=None, **options):
    """Batch `i` is 2 MB of the number `i`."""
    samples = [torch.full((1, 8, 8), index, dtype=torch.uint8) for index in range(COUNT)]
    pipeline = T.Compose([T.Resize((700, 700)), T.ToDtype(torch.float32)])
    wrapped = pipeline.collate if collate is None else lambda batch: collate(pipeline.collate(batch))
    return DataLoader(samples, collate_fn=wrapped, num_workers=1, multiprocessing_context="fork", **options)


def block_of(batch):
    return os.fstat(batch.untyped_storage()._get_shared_fd()).st_ino


def test_batches_that_are_dropped_share_a_few_blocks():
    blocks = set()
    for index, batch in enumerate(loader()):
        assert batch.unique().tolist() == [index]
        blocks.add(block_of(batch))
    assert len(blocks) <= 6


@pytest.mark.parametrize(
    "part", [lambda x: x, lambda x: x[0, 0, 5], lambda x: x.numpy()[..., :1]], ids=["whole", "view", "array"]
)
@pytest.mark.parametrize("every", [1, 5])
def test_what_is_held_never_changes(part, every):
    batches = loader(persistent_workers=True)
    held = [
        (index, part(batch)) for _ in range(2) for index, batch in enumerate(batches) if not index % every
    ]
    assert all((values == index).all() for index, values in held)


def test_a_batch_that_only_another_process_holds_never_changes():
    context = torch.multiprocessing.get_context("fork")
    inbox, outbox = context.Queue(), context.Queue()

    def keep():
        batch = inbox.get()
        outbox.put("received")
        inbox.get()
        outbox.put(batch.unique().tolist())

    keeper = context.Process(target=keep, daemon=True)
    keeper.start()
    for index, batch in enumerate(loader()):
        if index == 3:
            inbox.put(batch)
            outbox.get(timeout=60)
    inbox.put("check")
    assert outbox.get(timeout=60) == [3]
    keeper.join()


def test_a_batch_that_the_worker_keeps_never_changes():
    kept = []

    def with_the_first(batch):
        kept[1:] = [batch]
        return batch, kept[0].max().item()

    assert {first for _, first in loader(with_the_first)} == {0}


def test_an_edit_in_the_worker_arrives():
    assert [batch.max().item() for batch in loader(lambda x: x.add_(100))] == list(range(100, 100 + COUNT))
