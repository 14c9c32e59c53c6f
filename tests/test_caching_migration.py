"""A cache that version 0.2.0 wrote is compared with its dataset, and then becomes one of version 2."""

import errno
import json
import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import further_recording
import pytest
import torch
from caching_support import contents
from support import ROOT, assert_same

import course_utils as cu
from course_utils._cache import building

RELEASE = ROOT / "tests/release/0.2.0"


@pytest.fixture
def dataset():
    return further_recording.dataset_of(torch.load(RELEASE / "replays.pt", weights_only=True)["inputs"])


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(RELEASE / "cache", tmp_path / "cache")


def version(folder):
    return json.loads((folder / "cached-dataset.json").read_bytes())["version"]


def flip_a_pixel(folder):
    (path,) = folder.glob("*.arrays.npy")
    path.chmod(0o644)
    with path.open("r+b") as file:
        file.seek(200)
        byte = file.read(1)[0]
        file.seek(200)
        file.write(bytes([byte ^ 1]))


def test_only_the_manifest_changes_and_the_next_opening_compares_nothing(dataset, folder, capsys):
    before = contents(folder)
    assert_same(list(cu.CachedDataset(dataset, folder)), dataset)
    assert "Comparing" in capsys.readouterr().err
    assert [path.name for path, data in contents(folder).items() if data != before[path]] == [
        "cached-dataset.json"
    ]
    cached = cu.CachedDataset(dataset, folder)
    assert version(folder) == 2 and capsys.readouterr().err == ""
    flip_a_pixel(folder)
    with pytest.raises(ValueError, match="Sample 0 of the cache is damaged"):
        cached[0]


@pytest.mark.parametrize("fault", ["stale", "damaged"])
def test_a_wrong_sample_is_refused_and_the_cache_is_kept(fault, dataset, folder):
    if fault == "stale":
        dataset[0]["label"] = 4
    else:
        flip_a_pixel(folder)
    before = contents(folder)
    with pytest.raises(ValueError, match=r"dataset\[0\].*differs.*To build it again"):
        cu.CachedDataset(dataset, folder)
    assert contents(folder) == before


def test_a_read_only_cache_is_left_as_it_is_and_is_still_checked(dataset, folder):
    before = contents(folder)
    for path in (folder, *folder.iterdir()):
        path.chmod(0o555)
    cached = pickle.loads(pickle.dumps(cu.CachedDataset(dataset, folder)))
    folder.chmod(0o755)
    assert_same(list(cached), dataset)
    assert contents(folder) == before and set(folder.iterdir()) == set(before)
    flip_a_pixel(folder)
    with pytest.raises(ValueError, match="is damaged"):
        cached[0]


def test_a_migration_that_ends_before_its_rename_is_made_again(dataset, folder, monkeypatch):
    def stop(_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "fsync", stop)
        cu.CachedDataset(dataset, folder)
    assert version(folder) == 1
    assert_same(list(cu.CachedDataset(dataset, folder)), dataset)
    assert version(folder) == 2 and not list(folder.glob("*.unfinished"))


def test_a_cache_opens_on_a_full_disk(dataset, folder, monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    assert_same(list(cu.CachedDataset(dataset, folder)), dataset)
    assert version(folder) == 1


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such permissions")
def test_the_manifest_keeps_its_permissions(dataset, folder):
    (folder / "cached-dataset.json").chmod(0o664)
    cu.CachedDataset(dataset, folder)
    assert version(folder) == 2 and (folder / "cached-dataset.json").stat().st_mode & 0o777 == 0o664


def test_of_several_ranks_one_migrates(dataset, folder, monkeypatch):
    compared = []
    compare = building.Builder._compare
    monkeypatch.setattr(building.Builder, "_compare", lambda *given: compared.append(1) or compare(*given))
    with ThreadPoolExecutor(3) as pool:
        for cached in pool.map(lambda _: cu.CachedDataset(dataset, folder), range(3)):
            assert_same(list(cached), dataset)
    assert compared == [1] and version(folder) == 2
