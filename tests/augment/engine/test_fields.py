"""Masks, flow and disparity, with the Middlebury motorcycle pair as the judge."""

import numpy as np
import pytest
import torch
from scipy.ndimage import map_coordinates
from skimage import data
from torch.nn.functional import interpolate
from torchvision import tv_tensors

import course_utils as cu
from course_utils import augment as T

on_each_backend = pytest.mark.usefixtures("backend")
SWAP = [("left", "right"), ("disparity", "disparity_right")]


@pytest.fixture(scope="module")
def stereo():
    left, right, disparity = data.stereo_motorcycle()
    disparity = np.where(np.isfinite(disparity), disparity, np.nan)
    other = np.full_like(disparity, np.nan)
    ys, xs = np.nonzero(np.isfinite(disparity))
    np.fmax.at(other, (ys, np.rint(xs - disparity[ys, xs]).astype(int).clip(0)), disparity[ys, xs])
    views = {
        k: tv_tensors.Image(torch.from_numpy(v).permute(2, 0, 1))
        for k, v in (("left", left), ("right", right))
    }
    return views | {"disparity": cu.Disparity(disparity[None]), "disparity_right": cu.Disparity(other[None])}


def mismatch(first, second, dx, dy=0):
    """The median difference in grey levels between first[y, x] and second[y + dy, x + dx]."""
    first, second = (image.float().mean(0).numpy() for image in (first, second))
    ys, xs = np.indices(first.shape)
    at = np.nan_to_num(np.stack([ys + np.asarray(dy), xs + np.asarray(dx)]), nan=-9)
    difference = np.abs(map_coordinates(second, at, order=1, cval=np.nan) - first)
    assert np.isfinite(difference).mean() > 0.3
    return np.nanmedian(difference)


@on_each_backend
@pytest.mark.parametrize(
    "chain",
    [
        [T.Resize((250, 370))],
        [T.Resize((600, 300))],
        [T.RandomHorizontalFlip(1, swap=SWAP)],
        [T.RandomVerticalFlip(1)],
        [T.RandomAffine(0, (0.1, 0.1), (0.7, 1.3), 10, "bilinear")],
        [T.RandomResizedCrop((200, 400), (0.5, 1)), T.RandomHorizontalFlip(swap=SWAP), T.Pad(9)],
    ],
    ids=repr,
)
def test_disparity_still_warps_one_view_onto_the_other(stereo, chain):
    untouched = mismatch(stereo["left"], stereo["right"], -stereo["disparity"][0])
    assert untouched < 3
    assert mismatch(stereo["left"], stereo["right"], -1.1 * stereo["disparity"][0]) > 2 * untouched
    out = T.Compose(chain)(cu.collate([stereo] * 3))
    for left, right, disparity, other in zip(*(out[key] for key in stereo), strict=True):
        assert mismatch(left, right, -disparity[0]) < 1.2 * untouched
        assert mismatch(right, left, other[0]) < 1.2 * untouched


@on_each_backend
def test_a_lone_disparity_stays_with_its_picture_only_if_told_to(stereo):
    sample = {key: stereo[key] for key in ("left", "right", "disparity")}
    with pytest.raises(ValueError, match=r"no partner for sample\['disparity'\]"):
        T.RandomHorizontalFlip(1, swap=("left", "right"))(sample)
    out = T.RandomHorizontalFlip(1, swap=[("left", "right"), ("disparity", "disparity")])(sample)
    assert mismatch(out["right"], out["left"], out["disparity"][0]) < 3


@on_each_backend
def test_the_pair_as_flow_survives_rotation_and_flips(stereo):
    flow = cu.Flow(torch.cat([-stereo["disparity"], 0 * stereo["disparity"]]))
    pipeline = T.Compose(
        [T.RandomRotation((40, 40), "bilinear"), T.Resize((400, 300)), T.RandomHorizontalFlip(1)]
    )
    left, right, flow = pipeline(stereo["left"], stereo["right"], flow)
    error = mismatch(left, right, *flow)
    assert error < 1.2 * mismatch(stereo["left"], stereo["right"], -stereo["disparity"][0])
    assert error < min(mismatch(left, right, *(flow * factor)) for factor in (0.99, 1.01))


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (T.RandomRotation(5), "Cannot rotate"),
        (T.RandomRotation((180, 180)), "Cannot rotate"),
        (T.RandomAffine(0, shear=(0, 0, 1, 2)), "y-shear"),
        (T.RandomHorizontalFlip(0.01), "without swap"),
        (T.RandomHorizontalFlip(swap=[("left", "rihgt")]), r"\['rihgt'\].*There are: sample\['left'\]"),
        (T.RandomHorizontalFlip(swap=[("left", "disparity")]), "they differ"),
    ],
)
def test_what_would_break_a_disparity_is_refused(stereo, transform, message):
    with pytest.raises(ValueError, match=message):
        transform(stereo)


def test_swap_follows_each_samples_own_draw_through_nested_keys_and_lists():
    def view(value):
        boxes = tv_tensors.BoundingBoxes(torch.zeros(value, 4), format="XYXY", canvas_size=(2, 2))
        return {"image": tv_tensors.Image(torch.full((1, 2, 2), value)), "boxes": boxes}

    batch = cu.collate([{"views": [view(1), view(2)]}] * 12)
    flip = T.RandomHorizontalFlip(swap=[(("views", 0), ("views", 1))])
    params = flip.make_params(batch)
    first = flip(batch, params=params)["views"][0]
    expected = (1 + params["transforms"][0]["flip"]).tolist()
    assert first["image"][:, 0, 0, 0].tolist() == [len(boxes) for boxes in first["boxes"]] == expected
    assert set(expected) == {1, 2}


@on_each_backend
@pytest.mark.parametrize("size", [(4, 4), (7, 33), (48, 5), (24, 40)])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64, torch.uint16, torch.bool])
def test_masks_are_resized_with_nearest_exact(size, dtype):
    ids = torch.randint(2 if dtype == torch.bool else 256, (2, 16, 16))
    _, mask = T.Compose([T.Resize(size), T.Pad(1)])(torch.rand(3, 16, 16), tv_tensors.Mask(ids.to(dtype)))
    assert mask.dtype == dtype
    assert torch.equal(
        mask.long()[:, 1:-1, 1:-1], interpolate(ids[None].float(), size, mode="nearest-exact")[0].long()
    )


@on_each_backend
def test_large_ids_and_the_ignore_label_are_exact():
    mask = tv_tensors.Mask(torch.full((9, 9), 2**60 + 1))
    turn = T.RandomRotation((45, 45), "bilinear", fill={tv_tensors.Mask: -100, "others": 0})
    assert turn(torch.rand(3, 9, 9), mask)[1].unique().tolist() == [-100, 2**60 + 1]


@on_each_backend
@pytest.mark.parametrize("transform", [T.Resize((13, 50)), T.Pad(3, 9), T.Pad(3, padding_mode="reflect")])
def test_unknown_values_neither_spread_nor_blend_and_padding_is_unknown(transform):
    known = torch.rand(20, 25) > 0.3
    disparity = cu.Disparity(torch.where(known, 4, torch.nan)[None])
    _, moved, marks = transform(torch.rand(3, 20, 25), disparity, tv_tensors.Mask(known.byte()))
    if isinstance(transform, T.Pad):
        assert moved.isfinite().sum() == known.sum()
    else:
        assert torch.equal(moved[0].nan_to_num(0), 8.0 * marks)
