"""What a cache gives back, and how it works with loaders. `test_caching_safety.py` has what can go wrong."""

import collections
import copy
import dataclasses
import datetime
import enum
import json
import os
import pathlib
import pickle
import types
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
import pytest
import torch
import xxhash
from caching_support import downgrade
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support import assert_same, full_sample, photos
from torch.utils.data import DataLoader, Subset
from torchvision import tv_tensors
from torchvision.datasets import ImageFolder
from torchvision.transforms.v2 import functional as F

import course_utils as cu
from course_utils import augment as T
from course_utils._cache import files, pictures, records, source


class Pair(NamedTuple):
    image: Any
    label: Any


@dataclasses.dataclass(frozen=True, slots=True)
class Labelled:
    image: Any
    count: int

    def __post_init__(self):
        object.__setattr__(self, "count", self.count + 1)


class Split(enum.IntEnum):
    TRAIN = 1


class Depth(tv_tensors.TVTensor):
    pass


class AttributeDict(dict):
    def __init__(self, items):
        super().__init__(items)
        self.__dict__ = self


class Named(dict):
    def __init__(self, name, other):
        super().__init__(name=name, other=other)


def assert_identical(actual, expected):
    """The same types and values all the way down, containers included."""
    assert type(actual) is type(expected)
    if isinstance(expected, torch.Tensor):
        assert (actual.dtype, actual.shape, vars(actual)) == (expected.dtype, expected.shape, vars(expected))
        assert repr(actual.tolist()) == repr(expected.tolist())
    elif isinstance(expected, np.ndarray | np.generic):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert actual.tobytes() == expected.tobytes()
    elif isinstance(expected, dict):
        assert_identical(list(actual.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_identical(*pair)
    elif dataclasses.is_dataclass(expected):
        for field in dataclasses.fields(expected):
            assert_identical(getattr(actual, field.name), getattr(expected, field.name))
    else:
        assert actual == expected or repr(actual) == repr(expected)


def picture(mode="RGB", index=0):
    return F.to_pil_image(photos()[index]).convert(mode)


def large_images(count):
    """Images that are large enough to be mapped."""
    return list(torch.randint(256, (count, 3, 150, 151), dtype=torch.uint8))


@pytest.fixture
def image_folder(tmp_path):
    for index in range(8):
        folder = tmp_path / "photos" / ("cat", "dog")[index % 2]
        folder.mkdir(parents=True, exist_ok=True)
        picture(index=index % 4).resize((200 + index, 150)).save(folder / f"{index}.jpg")
    return ImageFolder(tmp_path / "photos")


VALUES = {
    "targets": full_sample(),
    "disparity": cu.Disparity(torch.full((1, 2, 3), torch.nan)),
    "boxes": [
        tv_tensors.BoundingBoxes([[1, 2, 3, 4]], format="CXCYWH", canvas_size=(9, 8), clamping_mode="hard"),
        tv_tensors.BoundingBoxes(torch.zeros(0, 4), format="XYWH", canvas_size=(9, 8), clamping_mode=None),
    ],
    "own target": Depth._to_tensor([1.5]).as_subclass(Depth),
    "video": tv_tensors.Video(torch.rand(2, 3, 4, 5)),
    "dtypes": [torch.arange(6).to(kind) for kind in (torch.bfloat16, torch.bool, torch.half, torch.uint16)],
    "shapes": [torch.tensor(3), torch.tensor(7).byte(), torch.empty(0, 3), torch.empty(2, 0).byte()],
    "views": [
        torch.rand(4, 5).T,
        torch.rand(4, 5)[:1, 2],
        torch.ones(1).expand(3),
        torch.tensor([1j]).conj(),
    ],
    "arrays": [np.zeros((0, 2)), np.array(2.5), np.eye(3, dtype=">f4").T[::-1], np.array(["a", "bü"])],
    "structured": np.array([(1, [2.0, 3.0])], [("id", "i4"), ("xy", "f8", (2,))]),
    "scalars": [np.float64(1.5), np.int8(-3), np.bool_(True), np.str_("a"), np.datetime64("2020-01-02")],
    "numbers": [0, True, -(2**63), 2**64, 0.1, -0.0, float("nan"), -float("inf"), 1 - 2j],
    "huge": [7**9000, -(7**9000)],
    "text": ["", 'a\n"ü😀', "\ud83d\ude00", b"", b"\x00\xff", bytearray(b"ab"), None],
    "paths": [pathlib.Path("a/b.png"), pathlib.PurePosixPath("/a"), pathlib.PureWindowsPath("C:/a")],
    "dates": [datetime.date(2020, 1, 2), datetime.datetime(2020, 1, 2, 3, tzinfo=datetime.UTC)],
    "keys": {3: "a", (1, "b"): 2, None: 3, "type": "tensor", 1.5: {}},
    "containers": [(), [], {1, "a"}, frozenset([2]), torch.Size([2, 3]), collections.Counter("aab")],
    "dicts": [
        collections.OrderedDict(b=1, a=2),
        AttributeDict({"a": 1}),
        collections.defaultdict(list, a=[]),
    ],
    "classes": [Pair(torch.ones(2), Split.TRAIN), Labelled(np.ones(2), 1), Labelled(None, 2)],
}


@pytest.mark.parametrize("name", VALUES)
def test_a_value_comes_back_as_it_was(name, tmp_path):
    for _ in ("building", "opening"):
        assert_identical(cu.CachedDataset([VALUES[name]], tmp_path)[0], VALUES[name])


@given(
    st.recursive(
        st.none()
        | st.integers()
        | st.floats()
        | st.text()
        | st.binary()
        | arrays.arrays(arrays.scalar_dtypes(), 3),
        lambda inner: (
            st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text() | st.integers(), inner)
        ),
        max_leaves=8,
    )
)
def test_any_nesting_survives_encoding(sample):
    record = records.encode(sample, "sample")
    assert_identical(records.decode(record), sample)


def test_samples_may_differ_in_nesting_and_a_class_may_first_appear_late(tmp_path):
    samples = [(index, [{"bbox": [k, 0.5, 2, 3], "id": k} for k in range(index % 4)]) for index in range(300)]
    samples[7] = None
    samples[203] = Pair(1, Labelled(2, 3))
    for _ in ("building", "opening"):
        assert_identical(list(cu.CachedDataset(samples, tmp_path)), samples)


def test_special_dicts_keep_their_habits(tmp_path):
    samples = [*VALUES["dicts"][1:], types.MappingProxyType({"a": 1})]
    attribute_dict, default_dict, mapping = cu.CachedDataset(samples, tmp_path)
    assert (attribute_dict.a, default_dict["new"], mapping) == (1, [], {"a": 1})


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (object(), r"dataset\[21\]\['a'\]\[1\] is a object"),
        (len, r"dataset\[21\]\['a'\]\[1\] is a builtin"),
        (np.array([{}]), r"dataset\[21\]\['a'\]\[1\] is an array of Python objects"),
        (np.ma.masked_array([1], [True]), r"\['a'\]\[1\] is a MaskedArray"),
        (torch.eye(2).to_sparse(), r"\['a'\]\[1\] is a special kind of tensor"),
        (Labelled(object(), 0), r"\['a'\]\[1\]\.image is a object"),
        (Named("a", "b"), r"dataset\[21\] has a class that cannot be made again.*Named"),
    ],
)
def test_what_cannot_be_stored_is_refused_by_path(value, message, tmp_path):
    samples = [0] * 40
    samples[21] = {"a": [1, value]}
    with pytest.raises(TypeError, match=message):
        cu.CachedDataset(samples, tmp_path)
    assert not list(tmp_path.glob("*.npy"))


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA"])
def test_a_pil_picture_becomes_an_image(mode, tmp_path):
    image, label = cu.CachedDataset([(picture(mode), 3)], tmp_path)[0]
    assert type(image) is tv_tensors.Image and image.is_contiguous() and label == 3
    assert_same(image, tv_tensors.Image(F.pil_to_tensor(picture(mode))))


@pytest.mark.parametrize("mode", ["L", "P", "1", "I;16", "I", "F", "CMYK"])
@pytest.mark.parametrize(
    "beside", [picture(), photos()[0], np.asarray(picture())], ids=["PIL", "tensor", "array"]
)
def test_a_pil_image_that_could_be_a_mask_stays_one(mode, beside, tmp_path):
    mask = picture("L").convert(mode) if mode == "I;16" else picture(mode)
    mask.info["transparency"] = 3
    _, stored = cu.CachedDataset([(beside, mask)], tmp_path)[0]
    assert (stored.mode, stored.getpalette(), stored.info) == (mode, mask.getpalette(), {"transparency": 3})
    assert np.array_equal(np.asarray(stored), np.asarray(mask))


def test_max_side_shrinks_every_target_as_resize_does_and_never_enlarges(tmp_path):
    samples = [full_sample(60, 80), full_sample(90, 45), full_sample(24, 40), full_sample(5, 7)]
    cached = cu.CachedDataset(samples, tmp_path, max_side=40)
    assert_same(cached[0], T.Resize((30, 40))(samples[0]))
    assert_same(cached[1], T.Resize((40, 20))(samples[1]))
    assert_same([cached[2], cached[3]], samples[2:])
    torch.testing.assert_close(cached[0]["boxes"].data, samples[0]["boxes"].data / 2)
    torch.testing.assert_close(cached[0]["points"].data, (samples[0]["points"].data + 0.5) / 2 - 0.5)
    assert cached[0]["mask"].unique().tolist() == [1, 7, 200]


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_max_side_shrinks_a_numpy_picture_as_pillow_does(mode, tmp_path):
    sample = {"pose_label": np.eye(3), "image": np.asarray(picture(mode))}
    stored = cu.CachedDataset([sample], tmp_path, max_side=30)[0]
    expected = np.asarray(picture(mode).resize((30, 22), PIL.Image.Resampling.BILINEAR))
    assert stored["image"].dtype == expected.dtype
    np.testing.assert_allclose(stored["image"].astype(float), expected, atol=1)
    assert_identical(stored["pose_label"], sample["pose_label"])


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        ((picture(), torch.zeros(45, 61)), r"sample\[1\] has the image's height and width"),
        ((np.asarray(picture()), np.zeros((45, 61))), r"sample\[1\] has the image's height and width"),
        ((picture(), picture("L")), r"sample\[1\] is a .*PIL image"),
        ((picture(), picture("P")), r"sample\[1\] is a .*PIL image"),
        ((picture(), [{"bbox": [1, 2, 3, 4]}]), r"\['bbox'\] has no type"),
        (("text", 1), "Found no image"),
        ({"points": np.ones((68, 2))}, "Found no image"),
        (np.ones((45, 61), np.int64), "Found no image"),
    ],
)
def test_max_side_refuses_what_it_would_leave_behind(sample, message, tmp_path):
    with pytest.raises(TypeError, match=rf"max_side=30 cannot be applied to dataset\[0\].*{message}"):
        cu.CachedDataset([sample], tmp_path, max_side=30)


def test_max_side_does_not_leave_untyped_points_behind(tmp_path):
    with pytest.raises(TypeError, match=r"sample\[1\] has no type"):
        cu.CachedDataset([(picture(), np.full((17, 3), 40.0))], tmp_path, max_side=30)


def test_max_side_does_not_resample_across_bands(tmp_path):
    bands = np.arange(13, dtype=np.uint16)[:, None, None].repeat(64, 1).repeat(64, 2)
    with pytest.raises(ValueError, match=r"Wrap it in tv_tensors\.Image"):
        cu.CachedDataset([bands], tmp_path, max_side=32)
    stored = cu.CachedDataset([tv_tensors.Image(bands)], tmp_path, max_side=32)[0]
    assert_identical(stored.numpy(), bands[:, :32, :32])


def test_a_label_you_keep_does_not_keep_its_picture_mapped(tmp_path):
    cached = cu.CachedDataset([(large_images(1)[0], torch.tensor(7))], tmp_path)
    before = len(files._mappings)
    label = cached[0][1]
    assert label == 7 and len(files._mappings) <= before


def test_a_label_keeps_its_type_and_its_values_under_max_side(tmp_path):
    _, stored = cu.CachedDataset([(picture(), cu.Label([37.5, 180.0]))], tmp_path, max_side=30)[0]
    assert type(stored) is cu.Label and stored.tolist() == [37.5, 180]


def test_keys_tell_a_picture_from_a_mask_and_a_cache_that_went_by_modes_still_opens(tmp_path, monkeypatch):
    samples = [{"image": picture("L"), "mask": picture()}]
    stored = cu.CachedDataset(samples, tmp_path / "new")[0]
    assert type(stored["image"]) is tv_tensors.Image and stored["mask"].mode == "RGB"
    with monkeypatch.context() as earlier:
        earlier.setattr(
            source, "decode_pictures", lambda sample, _: pictures.decode_pictures(sample, ("RGB",))
        )
        cu.CachedDataset(samples, tmp_path / "old")
    downgrade(tmp_path / "old")
    assert cu.CachedDataset(samples, tmp_path / "old")[0]["image"].mode == "L"
    with pytest.raises(ValueError, match="has changed"):
        cu.CachedDataset([{"image": picture("L").rotate(90), "mask": picture()}], tmp_path / "old")


@pytest.mark.parametrize("side", [4, 200], ids=["copied", "mapped"])
def test_editing_a_sample_changes_no_other_read_and_no_file(side, tmp_path):
    samples = [{"image": torch.rand(3, side, side), "array": np.ones((side, side)), "names": ["a"]}]
    cached = cu.CachedDataset(samples, tmp_path)
    on_disk = {path: path.read_bytes() for path in tmp_path.iterdir()}
    earlier, edited = cached[0], cached[0]
    edited["image"].zero_()
    edited["array"][:] = 7
    edited["names"].append("b")
    assert_identical([earlier, cached[0]], samples * 2)
    assert not edited["image"].any()
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == on_disk


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="counts file descriptors")
def test_holding_many_samples_takes_few_descriptors_and_gives_them_back(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_MAPPINGS", len(files._mappings) + 20)
    images = large_images(3)
    before = len(os.listdir("/dev/fd"))
    cached = cu.CachedDataset(images, tmp_path)
    held = [cached[index % 3] for index in range(200)]
    assert len(os.listdir("/dev/fd")) < before + 30
    del cached
    assert all(torch.equal(image, images[index % 3]) for index, image in enumerate(held))
    del held
    assert len(os.listdir("/dev/fd")) <= before


def test_indices_and_arguments(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cached = cu.CachedDataset(["a", "b", "c"], "new/cache")
    assert cached.folder == tmp_path / "new/cache"
    assert (len(cached), cached[-1], cached[np.int64(1)], cached[torch.tensor(0)]) == (3, "c", "b", "a")
    assert list(cu.CachedDataset([], "empty")) == []
    for index in (3, -4):
        with pytest.raises(IndexError, match=f"index {index} is out of range for 3"):
            cached[index]
    with pytest.raises(TypeError, match="ScaledDataset outside"):
        cached[0, 0.5]
    with pytest.raises(TypeError, match="dataset must have __getitem__"):
        cu.CachedDataset(iter("abc"), "other")
    with pytest.raises(TypeError, match="folder must be a path, got None"):
        cu.CachedDataset(["a"], None)
    with pytest.raises(ValueError, match="max_side must be at least 1, got 0"):
        cu.CachedDataset(["a"], "other", max_side=0)
    with pytest.raises(ValueError, match="num_workers must be at least 0, got -1"):
        cu.CachedDataset(["a"], "other", num_workers=-1)
    with pytest.raises(NotADirectoryError, match="is a file"):
        cu.CachedDataset(["a"], "new/cache/cached-dataset.json")


def test_an_image_folder_is_decoded_once_and_keeps_its_attributes(image_folder, tmp_path, capsys):
    expected = [(tv_tensors.Image(image), label) for image, label in image_folder]
    cached = cu.CachedDataset(image_folder, tmp_path / "cache")
    assert "8/8" in capsys.readouterr().err
    cu.CachedDataset(image_folder, tmp_path / "cache")
    assert capsys.readouterr().err == ""
    for path, _ in image_folder.samples:
        os.remove(path)
    assert_same(list(cached), expected)
    assert cached.dataset.classes == cached.classes == ["cat", "dog"]
    assert cached.targets == [0] * 4 + [1] * 4
    assert not hasattr(cu.CachedDataset([1], tmp_path / "other"), "targets")


@pytest.mark.parametrize("max_side", [None, 100])
def test_a_picture_that_is_not_yet_decoded_is_stored_decoded(max_side, image_folder, tmp_path):
    opened, read = (
        cu.CachedDataset(ImageFolder(image_folder.root, loader=loader), tmp_path / name, max_side=max_side)
        for name, loader in {"opened": cu.readers.open_image, "read": cu.readers.read_image}.items()
    )
    assert type(opened[0][0]) is tv_tensors.Image
    assert_identical(list(opened), list(read))


def test_workers_build_the_same_cache(image_folder, start_method, tmp_path, monkeypatch):
    monkeypatch.setattr(source, "DataLoader", partial(DataLoader, multiprocessing_context=start_method))
    cached = cu.CachedDataset(image_folder, tmp_path / "cache", num_workers=1)
    assert_same(list(cached), [(tv_tensors.Image(image), label) for image, label in image_folder])


def test_workers_read_the_cache_of_a_dataset_that_cannot_be_pickled(image_folder, start_method, tmp_path):
    image_folder.target_transform = lambda label: label + 10
    cached = cu.CachedDataset(Subset(image_folder, [6, 1, 2]), tmp_path / "cache")
    loader = DataLoader(cached, batch_size=None, num_workers=1, multiprocessing_context=start_method)
    for (image, label), index in zip(loader, [6, 1, 2], strict=True):
        assert torch.equal(image, F.pil_to_tensor(image_folder[index][0])) and label == image_folder[index][1]


def test_a_pickle_holds_no_data_and_a_copy_keeps_the_dataset(tmp_path):
    samples = [Pair(image, 1) for image in large_images(20)]
    cached = cu.CachedDataset(samples, tmp_path)
    assert len(pickle.dumps(cached)) < 4000
    restored = pickle.loads(pickle.dumps(cached))
    assert_identical(restored[19], samples[19])
    with pytest.raises(AttributeError, match=r"has no \.dataset"):
        restored.dataset  # noqa: B018
    assert copy.deepcopy(cached).dataset is copy.copy(cached).dataset is samples


def test_collate_augments_a_cached_batch_as_it_does_the_files(image_folder, tmp_path):
    pipeline = T.Compose([T.RandomResizedCrop(32), T.RandomHorizontalFlip()])
    batches = []
    for dataset in (image_folder, cu.CachedDataset(image_folder, tmp_path / "cache")):
        torch.manual_seed(0)
        batches.append(next(iter(DataLoader(dataset, 8, collate_fn=pipeline.collate))))
    assert_same(*batches, atol=1)


def test_a_scaled_dataset_gives_the_same_from_the_cache(image_folder, tmp_path):
    cached = cu.CachedDataset(image_folder, tmp_path / "cache")
    assert_same(cu.ScaledDataset(cached, 64)[3, 0.5], cu.ScaledDataset(image_folder, 64)[3, 0.5], atol=1)


@pytest.mark.slow
def test_the_audit_finds_a_cached_loader_sound(image_folder, tmp_path):
    unread = [(f"{index:0200}.jpg", 0) for index in range(100_000)]
    image_folder.samples += unread  # a worker that read the dataset itself would grow
    cached = cu.CachedDataset(Subset(image_folder, range(8)), tmp_path / "cache")
    pipeline = T.Compose([T.RandomResizedCrop(16)])
    loader = DataLoader(cached, 4, num_workers=2, collate_fn=pipeline.collate)
    report = cu.audit(loader)
    assert not report.findings
    assert {"data-changed", "lost-changes", "spawn-fails"} <= set(report.passed)


def test_the_files_can_be_read_and_checked_without_the_package(tmp_path):
    images = large_images(3)
    cu.CachedDataset(images, tmp_path)
    manifest = json.loads((tmp_path / "cached-dataset.json").read_text())
    index, text, data = (
        np.load(
            tmp_path / f"cached-dataset.{manifest['build']}.{part}.npy", mmap_mode="r", allow_pickle=False
        )
        for part in ("index", "records", "arrays")
    )
    assert (manifest["version"], index.shape, index[-1].tolist()) == (2, (4, 2), [len(text), len(data)])
    record = json.loads(text[index[2, 0] : index[3, 0]].tobytes())
    offset, size = record["data"]
    assert np.array_equal(data[index[2, 1] + offset :][:size].reshape(record["shape"]), images[2])
    seed = xxhash.xxh3_64_intdigest(text[index[2, 0] :])
    assert xxhash.xxh3_64_hexdigest(data[index[2, 1] :], seed) == manifest["checksums"][32:]


def test_a_class_that_only_the_files_name_is_not_imported(tmp_path):
    samples = [Pair(1, 2)]
    cu.CachedDataset(samples, tmp_path)
    manifest = json.loads((tmp_path / "cached-dataset.json").read_text())
    manifest["classes"] = {"fractions.Fraction": 0}
    (tmp_path / "cached-dataset.json").write_text(json.dumps(manifest))
    with pytest.raises(ValueError, match=r"dataset\[0\] no longer holds a fractions.Fraction"):
        cu.CachedDataset(samples, tmp_path)
