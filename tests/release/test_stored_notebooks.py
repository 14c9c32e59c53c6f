"""The notebooks of every release, with its own model answers, are graded as they are and after an update."""

import csv
import json

import course_recording
import pytest
import warm_kernels

from course_utils import cli
from course_utils.lab import released
from course_utils.teaching.grading import command

each_release = pytest.mark.parametrize("release", course_recording.RELEASES)


@pytest.fixture(autouse=True)
def forked_kernels(monkeypatch):
    warm_kernels.grade_in_them(monkeypatch)


def exercises_of(release):
    interface = json.loads((course_recording.HERE / release / "interface.json").read_bytes())
    return set(map(released.current_id, interface["exercises"]))


def solved_in(folder):
    assert cli.main(["grade", str(folder), "--step-timeout=300"]) == 0
    with (folder.parent / f"{folder.name}-grades/marks.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    return {row["student"]: {key for key in row if "-" in key and row[key] == "1"} for row in rows}


@pytest.mark.slow
@pytest.mark.lessons
@each_release
def test_every_answer_earns_its_mark(release, tmp_path):
    course_recording.unpack(release, tmp_path / "class/student", solved=True)
    assert solved_in(tmp_path / "class") == {"student": exercises_of(release)}


@pytest.mark.slow
@pytest.mark.lessons
def test_every_answer_earns_its_mark_after_an_update_that_renames_and_rewrites_its_lesson(tmp_path):
    release = "0.2.0"
    folder = course_recording.unpack(release, tmp_path / "class/student", solved=True)
    assert cli.main(["init", str(folder)]) == 0
    assert solved_in(tmp_path / "class") == {"student": exercises_of(release)}


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_the_notebook_on_masks_and_flow_counts_for_both_lessons_of_one_student(release, tmp_path):
    folder = course_recording.unpack(release, tmp_path / "course")
    (tmp_path / "class").mkdir()
    (folder / "07_masks_flow_disparity.ipynb").rename(tmp_path / "class/s1_07_masks_flow_disparity.ipynb")
    (folder / "03_flipping_keypoints.ipynb").rename(tmp_path / "class/s1_03_flipping_keypoints.ipynb")
    found, _ = command.find(tmp_path / "class")
    assert [(each.student, each.lesson.name) for each in found] == [
        ("s1", "keypoints"),
        ("s1", "masks"),
        ("s1", "flow"),
    ]
    assert found[0].notes == [] and "another version" in found[1].notes[0]
