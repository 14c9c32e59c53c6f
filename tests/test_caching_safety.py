"""A cache gives the right sample or an error, whatever happens to its dataset, its build or its files."""

import contextlib
import io
import json
import multiprocessing
import os
import random
import shutil
import subprocess
import sys
import tracemalloc

import numpy as np
import PIL.Image
import pytest
import torch
from caching_support import contents, forks
from support import ROOT
from torch.utils.data import ConcatDataset, Subset
from torchvision.datasets import FakeData, ImageFolder
from torchvision.transforms import v2

import course_utils as cu
from course_utils import augment as T

COUNT = 100
UNPROBED = 3  # of COUNT samples, 0, 6, 13 and so on are read more than once
MODULE_RNG = np.random.default_rng(0)


class Computed:
    """A dataset whose sample is a function of its index."""

    def __init__(self, function, length=COUNT):
        self.function = function
        self.length = length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.function(index)


def image(index):
    return torch.full((3, 160, 160), index, dtype=torch.uint8)


def assert_whole(cached):
    assert [torch.equal(cached[index], image(index)) for index in range(len(cached))] == [True] * COUNT


def drawing(draw):
    return Computed(lambda index: index + 1000 if draw() < 1e-9 else index)


class LazyGenerator(Computed):
    def __getitem__(self, index):
        if self.function is None:
            self.function = random.Random(0).random
        return self.function() < 1e-9


def flipping(flip):
    return Computed(lambda index: flip(torch.arange(12.0).view(3, 2, 2)))


RANDOM_DATASETS = {
    "our flip": lambda: flipping(T.RandomHorizontalFlip(0.01)),
    "torchvision's flip": lambda: flipping(v2.RandomHorizontalFlip(0.01)),
    "random": lambda: drawing(lambda: random.random()),
    "numpy": lambda: drawing(lambda: np.random.rand()),
    "stored": lambda: drawing(np.random.default_rng(0).random),
    "a module's": lambda: drawing(lambda: MODULE_RNG.random()),
    "made on first use": lambda: LazyGenerator(None),
    "unseeded": lambda: Computed(lambda index: np.random.default_rng().random()),
    "one sample": lambda: Computed(lambda index: index == UNPROBED and random.random() < 1e-9),
}


@pytest.mark.parametrize("name", RANDOM_DATASETS)
@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=forks)])
def test_a_random_dataset_is_refused(name, workers, tmp_path):
    with pytest.raises(ValueError, match=r"dataset\[\d+\].*same crop for ever"):
        cu.CachedDataset(RANDOM_DATASETS[name](), tmp_path, num_workers=workers)
    assert contents(tmp_path) == {}


@forks
def test_a_failed_build_leaves_no_worker_running(tmp_path):
    before = set(multiprocessing.active_children())
    with pytest.raises(RuntimeError, match=r"dataset\[2\].*ZeroDivisionError") as caught:
        cu.CachedDataset(Computed(lambda index: 1 / (index - 2)), tmp_path, num_workers=2)
    assert caught.value.__traceback__ and set(multiprocessing.active_children()) <= before


def test_a_dataset_that_became_random_is_refused_on_opening(tmp_path):
    cu.CachedDataset(Computed(int), tmp_path)
    with pytest.raises(ValueError, match="draws random numbers"):
        cu.CachedDataset(RANDOM_DATASETS["numpy"](), tmp_path)


def seeded_by_index(index):
    random.seed(index)
    np.random.seed(index)
    torch.manual_seed(index)
    return random.random(), np.random.rand(), torch.rand(1).item()


def test_seeding_by_index_is_sound_and_the_callers_random_state_is_kept(tmp_path):
    expected = [seeded_by_index(index) for index in range(20)]
    seeded_by_index(77)
    next_draws = random.random(), np.random.rand(), torch.rand(1).item()
    for _ in ("building", "opening"):
        seeded_by_index(77)
        assert list(cu.CachedDataset(Computed(seeded_by_index, 20), tmp_path)) == expected
        assert (random.random(), np.random.rand(), torch.rand(1).item()) == next_draws


def test_a_build_reads_most_samples_once(tmp_path):
    reads = []
    cached = cu.CachedDataset(Computed(lambda index: reads.append(index) or index, 400), tmp_path)
    assert list(cached) == list(range(400))
    assert len(reads) < 460


def test_a_sample_that_depends_on_the_order_of_reading_is_refused(tmp_path):
    reached = set()
    with pytest.raises(ValueError, match=r"dataset\[0\] was read twice"):
        cu.CachedDataset(Computed(lambda index: reached.add(index) or len(reached)), tmp_path)


def test_workers_never_share_an_open_file(tmp_path):
    def read(index):
        file.seek(index)
        return file.read(1)[0], os.getpid()

    (tmp_path / "bytes").write_bytes(bytes(range(COUNT)))
    with (tmp_path / "bytes").open("rb", buffering=0) as file:
        cached = cu.CachedDataset(Computed(read), tmp_path / "cache", num_workers=2)
    assert list(cached) == [(index, os.getpid()) for index in range(COUNT)]


def test_a_dataset_that_seeds_a_generator_and_puts_it_back_is_sound(tmp_path):
    dataset = FakeData(40, (3, 20, 20))
    for index, (stored, label) in enumerate(cu.CachedDataset(dataset, tmp_path)):
        expected, expected_label = dataset[index]
        assert torch.equal(stored, v2.functional.pil_to_tensor(expected)) and label == expected_label


def test_a_buffer_that_the_dataset_reuses_is_copied_in_time(tmp_path):
    buffer = image(0)
    assert_whole(cu.CachedDataset(Computed(lambda index: buffer.fill_(index)), tmp_path))


def test_a_build_holds_only_a_checksum_for_each_sample(tmp_path):
    def peak(length):
        tracemalloc.start()
        cu.CachedDataset(Computed(lambda index: f"name {index:1000}", length), tmp_path / str(length))
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(1)  # for what only the first build imports
    assert peak(1100) < peak(100) + 1000 * 100


@pytest.fixture
def photos(tmp_path):
    for index in range(COUNT):
        folder = tmp_path / "photos" / "ab"[index // 50]
        folder.mkdir(parents=True, exist_ok=True)
        PIL.Image.new("RGB", (8, 8), (index, 0, 0)).save(folder / f"{index:02}.bmp")
    return tmp_path / "photos"


class Listed:
    """A dataset as people write it, with a folder and a list of names."""

    def __init__(self, root):
        self.root = root
        self.names = sorted(path.relative_to(root).as_posix() for path in root.glob("*/*"))
        self.labels = np.arange(len(self.names))
        self.reads = 0

    def __len__(self):
        return len(self.names)

    def __getitem__(self, index):
        self.reads += 1
        return PIL.Image.open(self.root / self.names[index]), self.labels[index]


WRAPPERS = {
    "ImageFolder": ImageFolder,
    "own": Listed,
    "nested": lambda root: Subset(ConcatDataset([cu.portable(Listed(root))]), range(COUNT)),
}


@pytest.mark.parametrize("name", WRAPPERS)
def test_one_edited_file_is_noticed_but_moving_the_data_is_no_change(name, photos, tmp_path):
    cu.CachedDataset(WRAPPERS[name](photos), tmp_path / "cache")
    moved = shutil.move(photos, tmp_path / "moved")
    running = cu.CachedDataset(WRAPPERS[name](moved), shutil.move(tmp_path / "cache", tmp_path / "elsewhere"))
    before = contents(running.folder)
    PIL.Image.new("RGB", (8, 8), "white").save(moved / "a" / f"{UNPROBED:02}.bmp")
    with pytest.raises(
        ValueError, match=r"dataset\[3\] has changed.*delete the files named cached-dataset\.\*"
    ):
        cu.CachedDataset(WRAPPERS[name](moved), running.folder)
    assert contents(running.folder) == before
    assert running[UNPROBED][0][:, 0, 0].tolist() == [UNPROBED, 0, 0]


def test_one_changed_label_or_index_is_noticed(photos, tmp_path):
    dataset = Subset(Listed(photos), list(range(COUNT)))
    cu.CachedDataset(dataset, tmp_path / "cache")
    for column in (dataset.indices, dataset.dataset.labels):
        column[UNPROBED] += 1
        with pytest.raises(ValueError, match=r"dataset\[3\] has changed"):
            cu.CachedDataset(dataset, tmp_path / "cache")
        column[UNPROBED] -= 1
    assert cu.CachedDataset(dataset, tmp_path / "cache")[UNPROBED][1] == UNPROBED


@pytest.mark.parametrize(
    ("dataset", "max_side", "message"),
    [
        (Computed(image, COUNT - 1), None, "it has 100 samples, and the dataset has 99"),
        (Computed(image), 64, "it was built with max_side=None, not 64"),
        (Computed(lambda index: image(min(index, 98))), None, r"dataset\[99\] has changed"),
        (Computed(lambda index: image(index).short()), None, r"dataset\[0\] has changed"),
    ],
)
def test_another_dataset_is_refused(dataset, max_side, message, tmp_path):
    cu.CachedDataset(Computed(image), tmp_path)
    with pytest.raises(ValueError, match=message):
        cu.CachedDataset(dataset, tmp_path, max_side=max_side)


@pytest.mark.parametrize("name", ["ImageFolder", "own"])
@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=forks)])
def test_a_broken_file_is_named_by_index(name, workers, photos, tmp_path):
    os.truncate(photos / "b/70.bmp", 100)
    with pytest.raises(RuntimeError, match=r"dataset\[70\].*truncated"):
        cu.CachedDataset(WRAPPERS[name](photos), tmp_path / "cache", num_workers=workers)
    assert contents(tmp_path / "cache") == {}


def test_the_users_files_are_left_alone_in_the_caches_folder(photos):
    for name in ("index.npy", "cached-dataset.mine.unfinished", f"cached-dataset.{'0' * 32}.arrays.npy"):
        (photos / name).write_text("mine")
    before = contents(photos)
    with pytest.raises(ValueError, match="same crop"):
        cu.CachedDataset(RANDOM_DATASETS["one sample"](), photos)
    assert contents(photos) == before
    for _ in ("building", "opening"):
        assert len(cu.CachedDataset(ImageFolder(photos), photos)) == COUNT
    assert contents(photos).items() > before.items()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: "", "is damaged"),
        (lambda text: text[:-20], "is damaged"),
        (lambda text: "[1, 2]", "is not the manifest of a cache"),
        (lambda text: text.replace('"sizes"', '"other"'), "is damaged"),
        (lambda text: text.replace('"build": "', '"build": "../'), "is damaged"),
        (lambda text: json.dumps(json.loads(text) | {"checksums": ""}), "is damaged"),
        (lambda text: text.replace('"version": 2', '"version": 3'), "format version 3.*Upgrade"),
    ],
)
def test_a_manifest_that_cannot_be_used_is_reported_and_kept(edit, message, tmp_path):
    cu.CachedDataset([1, 2], tmp_path)
    manifest = tmp_path / "cached-dataset.json"
    manifest.write_text(edit(manifest.read_text()))
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=message):
        cu.CachedDataset([1, 2], tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.skipif(sys.platform == "win32", reason="Windows does not let a mapped file be cut off")
@pytest.mark.parametrize("part", ["index", "records", "arrays"])
@pytest.mark.parametrize("share", [0, 0.5, 0.9999])
def test_a_file_that_is_cut_off_before_or_after_opening_gives_no_sample(part, share, tmp_path):
    cached = cu.CachedDataset(Computed(image, 5), tmp_path)
    (path,) = tmp_path.glob(f"*.{part}.npy")
    os.truncate(path, int(path.stat().st_size * share))
    with pytest.raises(ValueError, match=f"{part}.npy is cut off"):
        cached[4]
    with pytest.raises(ValueError, match=f"{part}.npy is cut off"):
        cu.CachedDataset(Computed(image, 5), tmp_path)
    path.unlink()
    with pytest.raises(FileNotFoundError, match=f"{part}.npy is missing.*To build it again"):
        cu.CachedDataset(Computed(image, 5), tmp_path)


@pytest.mark.parametrize("part", ["index", "records", "arrays"])
@pytest.mark.parametrize("side", [4, 160], ids=["copied", "mapped"])
def test_no_flipped_bit_gives_a_wrong_sample(part, side, tmp_path):
    samples = [(image(index)[:, :side, :side], index) for index in range(3)]
    cached = cu.CachedDataset(samples, tmp_path)
    (path,) = tmp_path.glob(f"*.{part}.npy")
    sound = path.read_bytes()
    choose = random.Random(0)
    with path.open("r+b", buffering=0) as file:
        for position in choose.sample(range(128, len(sound)), 60):
            file.seek(position)
            file.write(bytes([sound[position] ^ 1 << choose.randrange(8)]))
            with pytest.raises(ValueError, match=r"damaged.*To build it again"):
                list(cached)
            file.seek(position)
            file.write(sound[position : position + 1])
    assert [label for _, label in cached] == [0, 1, 2]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows does not let an open file be deleted")
def test_a_reader_outlives_the_deletion_and_rebuilding_of_its_cache(tmp_path):
    running = cu.CachedDataset(Computed(image), tmp_path)
    for path in tmp_path.glob("cached-dataset.*"):
        path.unlink()
    assert list(cu.CachedDataset([1, 2], tmp_path)) == [1, 2]
    assert_whole(running)


def test_opening_a_finished_cache_writes_nothing(tmp_path):
    cu.CachedDataset(Computed(image), tmp_path)
    (tmp_path / "cached-dataset.lock").unlink(missing_ok=True)
    paths = [tmp_path, *tmp_path.iterdir()]
    for path in paths:
        os.utime(path, (0, 0))
        path.chmod(0o555)
    assert_whole(cu.CachedDataset(Computed(image), tmp_path))
    assert [path.stat().st_mtime for path in paths] == [0] * 5
    tmp_path.chmod(0o755)


@pytest.mark.parametrize("limit", [100, 1_000_000])
def test_a_write_that_fails_leaves_nothing_behind(limit, tmp_path):
    resource = pytest.importorskip("resource")
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    with (
        contextlib.redirect_stderr(io.StringIO()),
        pytest.raises(OSError, match=r"not be written.*Make room"),
    ):
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, usual[1]))
        try:
            cu.CachedDataset(Computed(image), tmp_path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert contents(tmp_path) == {}
    assert_whole(cu.CachedDataset(Computed(image), tmp_path))


def test_an_interrupted_build_leaves_nothing_behind(tmp_path):
    def read(index):
        if index == 70:
            raise KeyboardInterrupt
        return image(index)

    with pytest.raises(KeyboardInterrupt):
        cu.CachedDataset(Computed(read), tmp_path)
    assert contents(tmp_path) == {}
    assert_whole(cu.CachedDataset(Computed(image), tmp_path))


# It has no __main__ guard, and chooses a start method afterwards. At sample 70 it waits for its input to end.
SCRIPT = """
import multiprocessing, sys, torch, course_utils as cu

class Images:
    def __len__(self):
        return 100
    def __getitem__(self, index):
        if index == 70:
            print("building", flush=True)
            sys.stdin.read()
        return torch.full((3, 160, 160), index, dtype=torch.uint8)

cached = cu.CachedDataset(Images(), sys.argv[1])
multiprocessing.set_start_method("spawn")
print([image.unique().item() for image in cached] == list(range(100)))
"""


@pytest.mark.slow
def test_of_several_processes_one_builds_and_another_takes_over_when_it_is_killed(tmp_path):
    def start():
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen([sys.executable, "-c", SCRIPT, tmp_path], cwd=ROOT, text=True, **pipes)

    with start() as first:
        assert first.stdout.readline() == "building\n"
        unfinished = set(tmp_path.glob("*.npy"))
        others = [start(), start()]
        for process in others:
            assert process.stderr.readline().startswith("Waiting for another process")
        first.kill()
    for process in others:
        process.stdin.close()
    printed = sorted(process.stdout.read() for process in others)
    assert printed == ["True\n", "building\nTrue\n"]
    assert [process.wait() for process in others] == [0, 0]
    finished = set(tmp_path.glob("*.npy"))
    assert len(unfinished) == len(finished) == 3 and not unfinished & finished
