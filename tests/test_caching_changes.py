"""An unchanged dataset opens without a read, and any change to a sample is an error that names it."""

import dataclasses
import functools
import importlib
import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import PIL.Image
import pytest
import torch
from caching_support import contents, forks
from safetensors.numpy import load_file, save_file
from support import ROOT
from torch.utils.data import ConcatDataset, Subset, TensorDataset
from torchvision import tv_tensors
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import course_utils as cu
from course_utils import augment as T
from course_utils._cache.source import Source

COUNT = 40
NAMES = [f"{index:02}.png" for index in range(COUNT)]
CHANGED = r"dataset\[1\] has changed.*delete the files named cached-dataset\.\*"
SETTINGS = {"special": 0}


class Computed:
    def __init__(self, function, *held):
        self.function = function
        self.held = held

    def __len__(self):
        return COUNT

    def __getitem__(self, index):
        return self.function(index, *self.held)


@pytest.fixture
def reads(monkeypatch):
    """The indices that caches have read from their datasets."""
    found = []
    record = Source.record

    def counting(self, index, *rest):
        found.append(index)
        return record(self, index, *rest)

    monkeypatch.setattr(Source, "record", counting)
    return found


def labels(value):
    return [0, value] + [0] * (COUNT - 2)


def paint(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.new("L", (8, 6), value).save(path)


@pytest.fixture
def root(tmp_path):
    for name in NAMES:
        paint(tmp_path / "data/images" / name, 0)
    write_files(tmp_path / "data", 0, NAMES)
    return tmp_path / "data"


def write_files(root, value, masks=NAMES[1:2]):
    """Give sample 1 this value in every kind of file."""
    for name in masks:
        paint(root / "masks" / name, value)
    pd.DataFrame({"file": NAMES, "label": labels(value)}).to_csv(root / "labels.csv", index=False)
    np.save(root / "labels.npy", labels(value))
    np.savez(root / "labels.npz", labels=labels(value))
    with zipfile.ZipFile(root / "labels.zip", "w") as archive:
        archive.writestr("labels", bytes(labels(value)))


def images(root):
    return [str(root / "images" / name) for name in NAMES]


def masks(root):
    return [str(root / "masks" / name) for name in NAMES]


def hidden(path):
    """Keep a path in a form in which it cannot be recognised."""
    return os.fsencode(path)


def cv2():
    return pytest.importorskip("cv2")


class Lazy(Computed):
    table = None

    def __getitem__(self, index):
        if self.table is None:
            self.table = pd.read_csv(os.fsdecode(self.held[0]))
        return self.table.label[index]


def memoised(path):
    load = functools.lru_cache(lambda: np.load(os.fsdecode(path)))
    return Computed(lambda index: load()[index])


def with_opencv(function, *held):
    return Computed(function, cv2(), *held)


def open_file(path):
    class Closing(Computed):
        def __del__(self):
            self.held[0].close()

    return Closing(lambda index, file: (file.seek(8 * (index - COUNT), 2), file.read(8)), path.open("rb"))


FROM_FILES = {
    "a mask beside an image": lambda root: Computed(
        lambda index, a, b: (
            PIL.Image.open(a / NAMES[index]),
            tv_tensors.Mask(PIL.Image.open(b / NAMES[index])),
        ),
        root / "images",
        root / "masks",
    ),
    "a path made in the read": lambda root: Computed(lambda i: PIL.Image.open(root / f"masks/{i:02}.png")),
    "a path made from another": lambda root: Computed(
        lambda index, paths: PIL.Image.open(paths[index].replace("images", "masks")), images(root)
    ),
    "a data frame": lambda root: Computed(lambda i, df: df.label[i], pd.read_csv(root / "labels.csv")),
    "a table read each time": lambda root: Computed(
        lambda index, path: pd.read_csv(os.fsdecode(path)).label[index], hidden(root / "labels.csv")
    ),
    "a table read on first use": lambda root: Lazy(None, hidden(root / "labels.csv")),
    "a memoised loader": lambda root: memoised(hidden(root / "labels.npy")),
    "a memory map": lambda root: Computed(lambda i, x: x[i], np.load(root / "labels.npy", mmap_mode="r")),
    "a writable map": lambda root: Computed(lambda i, x: x[i], np.load(root / "labels.npy", mmap_mode="r+")),
    "an npz file": lambda root: Computed(lambda i, x: x["labels"][i], np.load(root / "labels.npz")),
    "an archive": lambda root: Computed(
        lambda i, x: x.read("labels")[i], zipfile.ZipFile(root / "labels.zip")
    ),
    "paths in a NumPy array": lambda root: Computed(
        lambda index, paths: PIL.Image.open(paths[index]), np.array(masks(root))
    ),
    "an open file": lambda root: open_file(root / "labels.npy"),
    "our reader": lambda root: cu.InMemoryDataset(masks(root), cu.readers.read_image),
    "opened pictures": lambda root: [cu.readers.open_image(path) for path in masks(root)],
    "OpenCV on a pattern": lambda root: Computed(
        lambda index, read, pattern: read(pattern.format(index)), cv2().imread, f"{root}/masks/{{:02}}.png"
    ),
    "OpenCV on a column": lambda root: Computed(
        lambda index, read, df: read(df.path[index]), cv2().imread, pd.DataFrame({"path": masks(root)})
    ),
    "OpenCV on our strings": lambda root: cu.InMemoryDataset(masks(root), cv2().imread),
    "OpenCV on a path made from another": lambda root: with_opencv(
        lambda index, cv2, paths: cv2.imread(paths[index].replace("images", "masks")), images(root)
    ),
    "wrapped": lambda root: Subset(
        ConcatDataset(
            [cu.portable(ImageFolder(root, is_valid_file=lambda path: "masks" in path, allow_empty=True))]
        ),
        range(COUNT),
    ),
}


@pytest.mark.parametrize("name", FROM_FILES)
@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=forks)])
def test_a_changed_file(name, workers, root, reads, tmp_path):
    def open_cache():
        reads.clear()
        return cu.CachedDataset(FROM_FILES[name](root), tmp_path / "cache", num_workers=workers)

    open_cache()
    assert len(open_cache()) == COUNT and reads == []
    write_files(root, 0)
    assert len(open_cache()) == COUNT  # the files are new, but the samples are not
    assert len(open_cache()) == COUNT and reads == []
    before = contents(tmp_path / "cache")
    write_files(root, 9)
    with pytest.raises(ValueError, match=CHANGED):
        open_cache()
    assert contents(tmp_path / "cache") == before


@dataclasses.dataclass(slots=True)
class Row:
    label: int


class Forgetful(Computed):
    def __getstate__(self):
        return {}


def executed(code):
    """Return the dataset that some code defines, as a notebook's cell would."""
    namespace = {"Computed": Computed, "__name__": "__main__"}
    exec(code, namespace)
    return namespace["dataset"]


def with_global(value):
    SETTINGS["special"] = value
    return Computed(lambda index: SETTINGS["special"] * (index == 1))


def with_environment(value):
    os.environ["CACHE_TEST_LABEL"] = str(value)
    return Computed(lambda index: int(os.environ["CACHE_TEST_LABEL"]) * (index == 1))


def with_alias(value):
    first, second = torch.tensor(labels(0)), torch.tensor(labels(9))
    return Computed(lambda index, *held: held[2][index], first, second, second if value else first)


def in_a_large_array(value):
    data = np.zeros((2**20, COUNT), np.uint8).T
    data[1, 12345] = value
    return Computed(lambda index, data: data[index, 12345], data)


def in_a_long_list(value):
    rows = [{"boxes": [[0, 0]]} for _ in range(5000)]
    rows[4001]["boxes"][0][1] = value
    return Computed(lambda index, rows: rows[4000 + index], rows)


def get(index, table, *_):
    return table[index]


FROM_VALUES = {
    "TensorDataset": lambda value: TensorDataset(torch.tensor(labels(value))),
    "InMemoryDataset": lambda value: cu.InMemoryDataset((torch.zeros(COUNT, 3, 2, 2), labels(value))),
    "a list": labels,
    "text": lambda value: Computed(get, pd.Series(labels(value)).astype(str)),
    "categories": lambda value: Computed(get, pd.Series(labels(value), dtype="category")),
    "an index": lambda value: Computed(get, pd.Series(NAMES, [0, 2, 1, *range(3, COUNT)] if value else None)),
    "objects": lambda value: Computed(lambda i, rows: rows[i].label, list(map(Row, labels(value)))),
    "a set": lambda value: Computed(lambda index, chosen: index in chosen, {"a", 5, 1 if value else 5}),
    "what is not pickled": lambda value: Forgetful(get, labels(value)),
    "beside a lock and a pattern": lambda value: Computed(
        get, labels(value), threading.Lock(), re.compile("a")
    ),
    "a dict's values": lambda value: Computed(
        lambda i, x: list(x)[i], dict(enumerate(labels(value))).values()
    ),
    "a closure": lambda value: Computed(lambda index: value * (index == 1)),
    "a default": lambda value: Computed(lambda index, value=value: value * (index == 1)),
    "a partial": lambda value: Computed(functools.partial(get, table=labels(value))),
    "a global": with_global,
    "the environment": with_environment,
    "an alias": with_alias,
    "a large array": in_a_large_array,
    "a long list": in_a_long_list,
    "indices": lambda value: Subset(range(COUNT), labels(value)),
    "our transform": lambda value: Computed(
        lambda index, crop: crop(torch.zeros(3, 30, 30)) if index == 1 else 0,
        T.Compose([T.Resize(4 + value)]),
    ),
    "torchvision's transform": lambda value: Computed(
        lambda index, crop: crop(torch.zeros(3, 30, 30)) if index == 1 else 0, v2.CenterCrop(4 + value)
    ),
    "a method": lambda value: executed(
        f"class Own(Computed):\n def __getitem__(self, i): return {value} * (i == 1)\ndataset = Own(None)"
    ),
    "a property": lambda value: executed(
        f"class Own(Computed):\n value = property(lambda self: {value})\n"
        " def __getitem__(self, i): return self.value * (i == 1)\ndataset = Own(None)"
    ),
    "a helper": lambda value: executed(
        f"def helper(i): return {value} * (i == 1)\ndataset = Computed(lambda i: helper(i))"
    ),
}


@pytest.mark.parametrize("name", FROM_VALUES)
def test_a_changed_value_or_changed_code(name, reads, tmp_path, monkeypatch):
    monkeypatch.setenv("CACHE_TEST_LABEL", "")
    used = FROM_VALUES[name](0)
    cu.CachedDataset(used, tmp_path)
    reads.clear()
    for dataset in (used, FROM_VALUES[name](0)):
        assert len(cu.CachedDataset(dataset, tmp_path)) == COUNT and reads == []
    with pytest.raises(ValueError, match=CHANGED):
        cu.CachedDataset(FROM_VALUES[name](9), tmp_path)


def test_a_target_transform_that_merges_two_classes(tmp_path):
    for label in range(COUNT):
        paint(tmp_path / f"data/{label:02}/a.png", 0)
    cu.CachedDataset(ImageFolder(tmp_path / "data"), tmp_path / "cache")
    merged = ImageFolder(tmp_path / "data", target_transform=lambda label: 0 if label == 1 else label)
    with pytest.raises(ValueError, match=CHANGED):
        cu.CachedDataset(merged, tmp_path / "cache")


@pytest.mark.parametrize("change", ["point", "image"])
def test_a_keypoint_dataset(change, root, reads, tmp_path):
    def open_cache(x):
        table = pd.DataFrame({"file": NAMES, "nose_x": np.add(labels(x), 2), "nose_y": 3})
        table.to_csv(tmp_path / "points.csv", index=False)
        dataset = cu.readers.load_keypoints(tmp_path / "points.csv", images=root / "images")
        return cu.CachedDataset(dataset, tmp_path / "cache")

    open_cache(0)
    reads.clear()
    cu.CachedDataset(
        cu.readers.load_keypoints(tmp_path / "points.csv", images=root / "images"), tmp_path / "cache"
    )
    assert reads == []
    paint(root / "images/01.png", 9 if change == "image" else 0)
    with pytest.raises(ValueError, match=CHANGED):
        open_cache(1 if change == "point" else 0)


@pytest.mark.parametrize("held", ["path", "hidden path", "file", "table"])
def test_an_hdf5_file(held, reads, tmp_path):
    h5py = pytest.importorskip("h5py")

    def read(index, path):
        with h5py.File(path) as file:
            return file["labels"][index]

    def open_cache():
        path = tmp_path / "labels.h5"
        with h5py.File(path) as file:
            datasets = {
                "path": Computed(read, path),
                "hidden path": Computed(read, hidden(path)),
                "file": Computed(lambda index, file: file["labels"][index], file),
                "table": Computed(get, file["labels"]),
            }
            return cu.CachedDataset(datasets[held], tmp_path / "cache")

    with h5py.File(tmp_path / "labels.h5", "w") as file:
        file["labels"] = labels(0)
    open_cache()
    reads.clear()
    assert len(open_cache()) == COUNT and reads == []
    with h5py.File(tmp_path / "labels.h5", "r+") as file:
        file["labels"][1] = 9
    with pytest.raises(ValueError, match=CHANGED):
        open_cache()


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_hugging_face_dataset(on_disk, root, reads, tmp_path):
    datasets = pytest.importorskip("datasets")

    def make():
        if on_disk:
            return datasets.load_from_disk(tmp_path / "arrow")
        return datasets.Dataset.from_dict({"image": masks(root)}).cast_column("image", datasets.Image())

    datasets.Dataset.from_dict({"label": labels(0)}).save_to_disk(tmp_path / "arrow")
    cu.CachedDataset(make(), tmp_path / "cache")
    reads.clear()
    assert len(cu.CachedDataset(make(), tmp_path / "cache")) == COUNT and reads == []
    datasets.Dataset.from_dict({"label": labels(9)}).save_to_disk(tmp_path / "arrow")
    write_files(root, 9)
    with pytest.raises(ValueError, match=CHANGED):
        cu.CachedDataset(make(), tmp_path / "cache")


def test_a_file_that_only_a_held_folder_accounts_for(root, tmp_path):
    def read(index, folder):  # neither the name nor the opening can be seen
        return torch.from_file(f"{folder}/labels.npy", size=16 + COUNT, dtype=torch.int64)[16 + index]

    cu.CachedDataset(Computed(read, root), tmp_path / "cache")
    write_files(root, 9)
    with pytest.raises(ValueError, match=CHANGED):
        cu.CachedDataset(Computed(read, root), tmp_path / "cache")


@pytest.mark.parametrize(
    "look",
    [lambda path: path.exists(), lambda path: path.name in os.listdir(path.parent)],
    ids=["stat", "list"],
)
def test_a_file_that_appears(look, root, tmp_path):
    dataset = Computed(lambda index, path: look(Path(os.fsdecode(path), f"{index}.txt")), hidden(root))
    cu.CachedDataset(dataset, tmp_path / "cache")
    (root / "1.txt").touch()
    with pytest.raises(ValueError, match=CHANGED):
        cu.CachedDataset(dataset, tmp_path / "cache")


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot replace an open file")
@pytest.mark.parametrize("held", ["memory map", "open file", "HDF5"])
def test_a_dataset_that_still_holds_a_replaced_file_does_not_vouch_for_the_new_one(held, tmp_path):
    h5py = pytest.importorskip("h5py") if held == "HDF5" else None
    path = tmp_path / "labels.npy"

    def write(value):
        path.unlink(missing_ok=True)
        if h5py:
            with h5py.File(path, "w") as file:
                file["labels"] = labels(value)
        else:
            np.save(path, np.array(labels(value), np.int64))

    def make():
        if held == "open file":
            return open_file(path)
        return Computed(get, h5py.File(path)["labels"] if h5py else np.load(path, mmap_mode="r"))

    write(0)
    old = make()
    cu.CachedDataset(old, tmp_path / "cache")
    write(9)
    cu.CachedDataset(old, tmp_path / "cache")  # as when a notebook's cell is run again
    with pytest.raises(ValueError, match=CHANGED):
        cu.CachedDataset(make(), tmp_path / "cache")


def test_an_edit_that_keeps_the_size_and_the_time(root, tmp_path):
    before = (root / "labels.npy").stat()
    cu.CachedDataset(FROM_FILES["a memory map"](root), tmp_path / "cache")
    write_files(root, 9)
    os.utime(root / "labels.npy", ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(ValueError, match=CHANGED):
        cu.CachedDataset(FROM_FILES["a memory map"](root), tmp_path / "cache")


def test_a_file_that_changes_during_the_build(root, tmp_path):
    def read(index, path):
        if index == 30:
            paint(Path(os.fsdecode(path), NAMES[1]), 9)
        return PIL.Image.open(Path(os.fsdecode(path), NAMES[index]))

    cu.CachedDataset(Computed(read, hidden(root / "masks")), tmp_path / "cache")
    with pytest.raises(ValueError, match=CHANGED):
        cu.CachedDataset(Computed(read, hidden(root / "masks")), tmp_path / "cache")


def test_a_setting_in_a_module_counts_only_if_the_code_names_it(reads, tmp_path, monkeypatch):
    (tmp_path / "cache_test_config.py").write_text("LABEL = 0\nSTARTED = 0\n")
    monkeypatch.syspath_prepend(tmp_path)
    config = importlib.import_module("cache_test_config")
    dataset = Computed(lambda index, held: held.LABEL * (index == 1), config)
    cu.CachedDataset(dataset, tmp_path / "cache")
    reads.clear()
    config.STARTED = 1
    assert len(cu.CachedDataset(dataset, tmp_path / "cache")) == COUNT and reads == []
    config.LABEL = 9
    with pytest.raises(ValueError, match=CHANGED):
        cu.CachedDataset(dataset, tmp_path / "cache")


def test_a_setting_that_lies_in_an_installed_package(reads, tmp_path, monkeypatch):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/cache_test_tracker.py").write_text("config = {'label': 0}\nsteps = 0\n")
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    tracker = importlib.import_module("cache_test_tracker")
    code = "lambda index: cache_test_tracker.config['label'] * (index == 1)"
    dataset = Computed(eval(code, {"cache_test_tracker": tracker}))
    cu.CachedDataset(dataset, tmp_path / "cache")
    reads.clear()
    tracker.steps = 1
    assert len(cu.CachedDataset(dataset, tmp_path / "cache")) == COUNT and reads == []
    tracker.config["label"] = 9
    with pytest.raises(ValueError, match=CHANGED):
        cu.CachedDataset(dataset, tmp_path / "cache")


def test_a_setting_on_the_command_line(tmp_path, monkeypatch):
    dataset = Computed(lambda index: int(sys.argv[1]) * (index == 1))
    monkeypatch.setattr(sys, "argv", ["train.py", "0"])
    cu.CachedDataset(dataset, tmp_path / "cache")
    monkeypatch.setattr(sys, "argv", ["train.py", "9"])
    with pytest.raises(ValueError, match=CHANGED):
        cu.CachedDataset(dataset, tmp_path / "cache")


def test_a_safetensors_file_that_no_held_folder_covers(reads, tmp_path):
    path = tmp_path / "labels.safetensors"
    dataset = Computed(lambda index, path: load_file(os.fsdecode(path))["labels"][index], hidden(path))
    save_file({"labels": np.array(labels(0))}, path)
    cu.CachedDataset(dataset, tmp_path / "cache")
    reads.clear()
    assert len(cu.CachedDataset(dataset, tmp_path / "cache")) == COUNT and reads == []
    save_file({"labels": np.array(labels(9))}, path)
    with pytest.raises(ValueError, match=CHANGED):
        cu.CachedDataset(dataset, tmp_path / "cache")


def test_a_variable_in_a_path_that_leads_elsewhere(root, tmp_path, monkeypatch):
    dataset = Computed(lambda index: PIL.Image.open(os.path.expandvars(f"$CACHE_TEST/masks/{index:02}.png")))
    monkeypatch.setenv("CACHE_TEST", str(root))
    cu.CachedDataset(dataset, tmp_path / "cache")
    paint(shutil.copytree(root, tmp_path / "other") / "masks/01.png", 9)
    monkeypatch.setenv("CACHE_TEST", str(tmp_path / "other"))
    with pytest.raises(ValueError, match=CHANGED):
        cu.CachedDataset(dataset, tmp_path / "cache")


def test_a_module_that_a_read_imports_from_its_own_package(reads, tmp_path, monkeypatch):
    package = tmp_path / "cache_test_package"
    package.mkdir()
    (package / "settings.py").write_text("LABEL = 0\n")
    (package / "data.py").write_text("def read(i):\n from .settings import LABEL\n return LABEL * (i == 1)")
    monkeypatch.syspath_prepend(tmp_path)
    settings = importlib.import_module("cache_test_package.settings")
    dataset = Computed(importlib.import_module("cache_test_package.data").read)
    cu.CachedDataset(dataset, tmp_path / "cache")
    reads.clear()
    assert len(cu.CachedDataset(dataset, tmp_path / "cache")) == COUNT and reads == []
    settings.LABEL = 9
    with pytest.raises(ValueError, match=CHANGED):
        cu.CachedDataset(dataset, tmp_path / "cache")


def test_another_default_dtype(tmp_path):
    dataset = Computed(lambda index: index == 1 and torch.ones(2))
    cu.CachedDataset(dataset, tmp_path)
    torch.set_default_dtype(torch.float64)
    try:
        with pytest.raises(ValueError, match=CHANGED):
            cu.CachedDataset(dataset, tmp_path)
    finally:
        torch.set_default_dtype(torch.float32)


def test_moved_data_renews_a_cache_that_lies_among_it(root, reads, tmp_path):
    def open_cache(root):
        reads.clear()
        return cu.CachedDataset(Computed(lambda i: PIL.Image.open(root / "masks" / NAMES[i])), root / "cache")

    (root / "circle").symlink_to(".")
    open_cache(root)
    assert len(open_cache(root)) == COUNT and reads == []
    moved = shutil.move(root, tmp_path / "moved")
    assert len(open_cache(moved)) == COUNT and set(reads) == set(range(COUNT))
    assert len(open_cache(moved)) == COUNT and reads == []


def test_ranks_whose_datasets_differ_in_an_idle_detail_all_open_at_once(reads, tmp_path):
    for _ in range(2):
        reads.clear()
        for rank in range(3):
            cu.CachedDataset(Computed(get, labels(0), rank), tmp_path)
    assert reads == []


def test_a_dataset_without_a_fingerprint_is_compared_each_time(reads, tmp_path, capsys):
    connection = sqlite3.connect(":memory:")
    connection.execute("create table labels (label)")
    connection.executemany("insert into labels values (?)", zip(labels(0)))
    dataset = Computed(lambda index: connection.execute("select * from labels").fetchall()[index])
    cu.CachedDataset(dataset, tmp_path)
    reads.clear()
    assert cu.CachedDataset(dataset, tmp_path)[1] == (0,) and set(reads) == set(range(COUNT))
    assert "no fingerprint" in capsys.readouterr().err
    connection.execute("update labels set label = 9 where rowid = 2")
    with pytest.raises(ValueError, match=CHANGED):
        cu.CachedDataset(dataset, tmp_path)
    connection.close()


@pytest.mark.slow
def test_a_dataset_that_asks_another_program_is_compared_each_time(reads, tmp_path):
    dataset = Computed(lambda index: index == 1 and subprocess.check_output([sys.executable, "-V"]))
    cu.CachedDataset(dataset, tmp_path)
    reads.clear()
    cu.CachedDataset(dataset, tmp_path)
    assert set(reads) == set(range(COUNT))


SCRIPT = """
import dataclasses, enum, sys
import pandas as pd, PIL.Image, torch, course_utils as cu
from course_utils import augment as T
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

class Split(enum.Enum):
    TRAIN = "train"

@dataclasses.dataclass
class Options:
    split: Split = Split.TRAIN
    endings: set = dataclasses.field(default_factory=lambda: {"png", "jpg", "bmp", "gif"})

class Photos(torch.utils.data.Dataset):
    def __init__(self, root):
        self.table = pd.read_csv(root + "/labels.csv")
        self.root = root
        self.options = Options()
        self.transform = T.Compose([T.Resize(4), T.CenterCrop(3)])
    def __len__(self):
        return len(self.table)
    def __getitem__(self, index):
        from helpers import relabel
        row = self.table.iloc[index]
        assert row.file.split(".")[1] in {"png", "jpg", "bmp", "gif"}
        return self.transform(PIL.Image.open(f"{self.root}/masks/{row.file}")), relabel(index)

folder = ImageFolder("data", v2.Compose([v2.ToImage(), v2.Resize(4)]))
cu.CachedDataset(Photos("data") + folder, "cache")
"""


@pytest.mark.slow
def test_a_fingerprint_is_the_same_in_every_process(root, tmp_path):
    def run(seed):
        environment = os.environ | {"PYTHONHASHSEED": seed, "PYTHONPATH": str(ROOT), "TQDM_DISABLE": ""}
        command = [sys.executable, "train.py"]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True).stderr

    (tmp_path / "helpers.py").write_text("def relabel(index): return index")
    (tmp_path / "train.py").write_text(SCRIPT)
    assert "Caching" in run("1")
    assert json.loads((tmp_path / "cache/cached-dataset.json").read_bytes())["fingerprints"]
    (tmp_path / "checkpoint.pt").write_text("a file beside the script")
    (tmp_path / "train.py").write_text(f"# A comment that moves every line.\n{SCRIPT}")
    assert run("2") == ""
    (tmp_path / "helpers.py").write_text("def relabel(index): return 0 if index == 1 else index")
    assert re.search(CHANGED, run("3"))
