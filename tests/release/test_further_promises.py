"""What the releases from 0.2.0 on promise besides. further_recording.py wrote the records."""

import dataclasses
import json
import shutil

import further_recording
import pytest
import recording
import torch
from support import assert_same

import course_utils as cu
from course_utils.lab import material, released
from course_utils.teaching.homework import key

RELEASES = sorted(path.parent for path in recording.HERE.glob("*/further.pt"))
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def inputs_of(release):
    return torch.load(release / "replays.pt", weights_only=True)["inputs"]


@each_release
def test_later_transforms_replay_their_parameters_and_keep_their_pickles(release):
    inputs = inputs_of(release)
    for text, case in torch.load(release / "further.pt", weights_only=False).items():
        sample = further_recording.input_for(text, inputs)
        new, pickled = recording.build(text), case["pickled"]
        for params in case["draws"]:
            assert_same(pickled(sample, params=params), new(sample, params=params), atol=1e-4)
        draws = [further_recording.draws(each, sample, recording.seeded()) for each in (pickled, new)]
        for actual, expected in zip(*draws, strict=True):
            assert_same(actual["transforms"], expected["transforms"], atol=1e-5)


@each_release
def test_a_stored_cache_opens_without_being_built_again(release, tmp_path):
    folder = shutil.copytree(release / "cache", tmp_path / "cache")
    dataset = further_recording.dataset_of(inputs_of(release))
    cached = cu.CachedDataset(dataset, folder)
    assert_same([cached[index] for index in range(len(cached))], dataset)
    assert {path.name for path in folder.glob("*.npy")} == {path.name for path in release.glob("cache/*.npy")}


@each_release
def test_a_stored_key_opens_whole_and_gives_the_same_homework(release, tmp_path):
    path = tmp_path / "homework-key.json"
    shutil.copy(release / path.name, path)
    stored = json.loads(path.read_bytes())["assignments"]
    assert further_recording.assign(tmp_path) == 0
    assert [dataclasses.asdict(each) for each in key.load(path).assignments] == stored
    for each in stored:
        assert each["ticket"] in (tmp_path / "homework" / each["file"]).read_text("utf-8")


def test_the_lesson_numbers_in_a_key_of_version_0_2_0_name_todays_lessons():
    bugs = [
        bug for each in key.load(recording.HERE / "0.2.0/homework-key.json").assignments for bug in each.bugs
    ]
    numbers = {bug.name: bug.lesson_number for bug in bugs}
    assert (numbers["piling-squares"], numbers["mirror-position"]) == ("02", "06")
    assert all(released.NUMBERS[bug.lesson] == [material.find_lesson(bug.lesson_number)] for bug in bugs)
