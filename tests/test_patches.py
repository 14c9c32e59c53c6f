import pickle

import numpy as np
import PIL.Image
import pytest
import torch
from support import full_sample, storages
from torch.utils.data import DataLoader
from torchvision import tv_tensors
from torchvision.transforms.v2 import functional as F

import course_utils as cu
from course_utils import augment as T


def test_every_target_is_cut_at_the_images_place():
    sample = full_sample()
    rows, columns = torch.meshgrid(torch.arange(24), torch.arange(32), indexing="ij")
    sample["image"] = tv_tensors.Image(torch.stack([columns, rows, rows]))
    stack = cu.PatchDataset([sample], (5, 7), 6)[0]
    assert stack["image"].shape == (6, 3, 5, 7) and stack["meta"]["label"] == 3
    for p, (x, y, _) in enumerate(stack["image"][:, :, 0, 0].tolist()):
        assert torch.equal(stack["mask"][p], sample["mask"][y : y + 5, x : x + 7])
        assert torch.equal(stack["flow"][p], sample["flow"][:, y : y + 5, x : x + 7])
        assert torch.allclose(stack["points"][p], sample["points"] - torch.tensor([x, y]))
        assert torch.allclose(stack["boxes"][p].data, F.crop(sample["boxes"], y, x, 5, 7).data)
    assert stack["visible"].tolist() == [[2, 0, 1]] * 6
    assert stack["points"].canvas_size == stack["boxes"][0].canvas_size == (5, 7)
    assert not storages(stack) & storages(sample)


def test_one_read_and_no_copy_of_the_whole_image():
    reads = []

    class Huge:
        def __len__(self):
            return 1

        def __getitem__(self, index):
            reads.append(index)
            return torch.zeros(1, 1, 1).expand(3, 10**6, 10**6)  # 12 TB if anything copied it

    assert cu.PatchDataset(Huge(), 8, 20)[0].untyped_storage().nbytes() == 20 * 3 * 8 * 8 * 4
    assert reads == [0]


def test_every_position_can_be_drawn():
    stack = cu.PatchDataset([torch.arange(12).view(1, 3, 4)], 2, 300)[0]
    assert set(stack[:, 0, 0, 0].tolist()) == {0, 1, 2, 4, 5, 6}


def test_labels_stay_with_their_patches_through_a_worker():
    # The vector's length equals the number of patches, and it is a label all the same.
    samples = [(PIL.Image.new("RGB", (9, 9), (i, 0, 0)), i, torch.full((3,), i), f"n{i}") for i in range(2)]
    loader = DataLoader(cu.PatchDataset(samples, 4, 3), 2, num_workers=1, collate_fn=cu.collate_patches)
    ((images, labels, vectors, names),) = loader
    assert type(images) is tv_tensors.Image
    assert images[:, 0, 0, 0].tolist() == labels.tolist() == vectors[:, 2].tolist() == [0, 0, 0, 1, 1, 1]
    assert names == ["n0"] * 3 + ["n1"] * 3


def test_a_folded_batch_can_be_augmented():
    dataset = cu.PatchDataset([full_sample(boxes=1), full_sample(boxes=2)], 8, 3, transform=T.Resize(6))
    batch = T.Resize(4)(cu.collate_patches([dataset[0], dataset[1]]))
    assert batch["mask"].shape == (6, 4, 4) and batch["visible"].shape == (6, 3)
    assert (
        [len(boxes) for boxes in batch["boxes"]] == [len(c) for c in batch["classes"]] == [1, 1, 1, 2, 2, 2]
    )


def test_stacks_made_by_hand_fold_too():
    images, masks, labels = cu.collate_patches(
        [(torch.ones(p, 3, 4, 4), torch.ones(p, 4, 4), p) for p in (1, 2)]
    )
    assert (images.shape, masks.shape, labels.tolist()) == ((3, 3, 4, 4), (3, 4, 4), [1, 2, 2])


def with_mask(mask):
    """A sample whose image holds the row and the column of each pixel."""
    grid = torch.meshgrid(*map(torch.arange, mask.shape[-2:]), indexing="ij")
    return [(torch.stack(grid), tv_tensors.Mask(mask))]


def corners(stack):
    return [tuple(corner) for corner in stack[0][:, :, 0, 0].tolist()]


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.uint16, torch.int64, torch.float32])
@pytest.mark.parametrize("layers", [(), (2,)])
def test_the_share_of_foreground_patches_holds_a_small_object(dtype, layers):
    mask = torch.zeros(*layers, 500, 600)
    mask.view(-1, 500, 600)[-1, 499, 17] = 1
    torch.manual_seed(0)
    _, pieces = cu.PatchDataset(with_mask(mask.to(dtype)), 8, 40, foreground=0.25)[0]
    assert pieces.long().flatten(1).any(1).sum() == 10


def test_every_place_that_holds_foreground_can_be_drawn_and_no_other():
    mask = torch.zeros(9, 12, dtype=torch.long)
    mask[0, 0] = mask[4, 5] = mask[4, 11] = mask[8, 6] = 3
    mask[7, :2] = torch.tensor([255, -100])
    torch.manual_seed(0)
    stack = cu.PatchDataset(with_mask(mask), (2, 3), 500, foreground=1)[0]
    expected = {(y, x) for y in range(8) for x in range(10) if (mask[y : y + 2, x : x + 3] == 3).any()}
    assert set(corners(stack)) == expected


def test_the_share_holds_on_average_with_one_patch_a_sample():
    mask = torch.zeros(60, 60)
    mask[30, 30] = 1
    dataset = cu.PatchDataset(with_mask(mask), 2, 1, foreground=0.3)
    torch.manual_seed(0)
    assert 90 < sum(bool(dataset[0][1].any()) for _ in range(400)) < 150


@pytest.mark.parametrize("shape", [(20, 30), (0, 20, 30)])
def test_a_seed_keeps_its_draws_by_default_in_an_old_pickle_and_on_an_empty_mask(shape):
    samples = with_mask(torch.zeros(shape))
    old = cu.PatchDataset(samples, 5, 6)
    del old.foreground, old.ignore_index
    torch.manual_seed(0)
    lefts = torch.randint(26, (6,)).tolist()
    tops = torch.randint(16, (6,)).tolist()
    state = torch.get_rng_state()
    for dataset in (pickle.loads(pickle.dumps(old)), cu.PatchDataset(samples, 5, 6, foreground=0.5)):
        torch.manual_seed(0)
        assert corners(dataset[0]) == list(zip(tops, lefts, strict=True))
        assert torch.equal(torch.get_rng_state(), state)


def test_a_mask_of_0_and_255_is_not_taken_for_empty_in_silence():
    mask = torch.zeros(50, 50, dtype=torch.uint8)
    mask[9, 9] = 255
    with pytest.raises(ValueError, match=r"sample 0 is 255.*ignore_index=None.*ignore_index=255"):
        cu.PatchDataset(with_mask(mask), 4, 5, foreground=1)[0]
    _, pieces = cu.PatchDataset(with_mask(mask), 4, 5, foreground=1, ignore_index=None)[0]
    assert pieces.flatten(1).any(1).all()
    _, pieces = cu.PatchDataset(with_mask(mask), 4, 5, foreground=1, ignore_index=255)[0]
    assert not pieces.flatten(1).any(1).all()


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (
            lambda: cu.PatchDataset([torch.ones(3, 8, 20)], 9, 1)[0],
            r"\(9, 9\) is larger.*sample 0.*\(8, 20\)",
        ),
        (
            lambda: cu.PatchDataset([(torch.ones(3, 8, 8), torch.ones(8, 8))], 4, 1)[0],
            r"sample\[1\].*no type",
        ),
        (lambda: cu.PatchDataset([torch.ones(2, 3, 8, 8)], 4, 1)[0], "already a stack"),
        (lambda: cu.PatchDataset([], 4, 0), "patches must be at least 1"),
        (lambda: cu.PatchDataset([], 4, 1, foreground=50), "foreground must be between 0 and 1"),
        (lambda: cu.PatchDataset([torch.ones(3, 8, 8)], 4, 1, foreground=0.5)[0], "sample 0 has no .*Mask"),
        (lambda: cu.PatchDataset([], (4, 0), 1), "size"),
        (lambda: cu.PatchDataset(iter([]), 4, 1), "__getitem__"),
        (lambda: cu.collate_patches([(torch.ones(3, 8, 8), 1)]), "no stack of patches"),
        (
            lambda: cu.collate_patches([(torch.ones(2, 3, 8, 8), tv_tensors.Mask(torch.ones(8, 8)))]),
            "2 patches",
        ),
    ],
)
def test_bad_input_is_named(action, message):
    with pytest.raises((TypeError, ValueError), match=message):
        action()


@pytest.mark.parametrize("patches", [1, 2, 3])
def test_sanitised_patches_keep_the_labels_of_their_own_boxes(patches):
    image = torch.zeros(1, 8, 24)
    image[0, :, 2], image[0, :, 20] = 5, 9
    boxes = tv_tensors.BoundingBoxes([[2, 0, 3, 8], [20, 0, 21, 8]], format="XYXY", canvas_size=(8, 24))
    dataset = cu.PatchDataset([{"image": image, "boxes": boxes, "labels": torch.tensor([5, 9])}], 8, patches)
    torch.manual_seed(0)
    for _ in range(20):
        for patch in cu.unbatch(T.SanitizeBoundingBoxes()(cu.collate_patches([dataset[0]]))):
            assert patch["labels"].tolist() == patch["image"][patch["image"] > 0].unique().tolist()
            assert len(patch["boxes"]) == len(patch["labels"])


@pytest.mark.parametrize("patches", [1, 2, 3, 8])
@pytest.mark.parametrize("label", [torch.tensor(5), torch.tensor([0.0, 1.0, torch.nan]), np.array([0, 1, 1])])
def test_a_label_appears_once_whichever_patches_a_random_choice_picks(patches, label):
    sometimes = T.RandomApply([T.Lambda(torch.neg, tv_tensors.Image)])
    dataset = cu.PatchDataset([(torch.rand(3, 20, 20), label)], 10, patches, transform=sometimes)
    torch.manual_seed(0)
    for _ in range(10):
        _, labels = cu.collate_patches([dataset[0]])
        expected = torch.stack([torch.as_tensor(label)] * patches)
        torch.testing.assert_close(labels, expected, equal_nan=True)


@pytest.mark.parametrize("patches", [1, 2])
def test_sanitising_a_stack_of_any_height_says_to_collate_first(patches):
    boxes = tv_tensors.BoundingBoxes([[0, 0, 20, 20]] * 3, format="XYXY", canvas_size=(20, 20))
    sample = {"image": torch.rand(3, 20, 20), "boxes": boxes, "labels": torch.tensor([1, 2, 3])}
    with pytest.raises(ValueError, match="after collate_patches"):
        cu.PatchDataset([sample], 10, patches, transform=T.SanitizeBoundingBoxes())[0]
