"""Saving the learner's place, and showing it again."""

import errno
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import ROOT

from course_utils import cli, lab
from course_utils.lab import material, outcomes
from course_utils.lab.exercises import judges

FIRST = "start-channels-last"


def right(image):
    return image.permute(1, 2, 0)


def restart():
    outcomes.latest.clear()
    outcomes._unsaved.clear()
    outcomes.ids_as_given.clear()


def course_folder(folder):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "00_start_here.ipynb").touch()
    return folder


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def course(tmp_path, monkeypatch):
    """A fresh process in the `notebooks/` of a clone, with saving turned on."""
    folder = course_folder(tmp_path / "notebooks")
    monkeypatch.chdir(folder)
    monkeypatch.delenv(outcomes.SWITCH)
    monkeypatch.delenv("JPY_SESSION_NAME", raising=False)
    for name, value in {"latest": {}, "_unsaved": set(), "ids_as_given": set(), "_warned": False}.items():
        monkeypatch.setattr(outcomes, name, value)
    return folder


@pytest.fixture
def printed(capsys):
    def call(function, *arguments):
        capsys.readouterr()
        function(*arguments)
        return capsys.readouterr().out.splitlines()

    return call


def test_the_outlines_have_every_exercise_and_a_title():
    all_contents = [material.contents_of(lesson) for lesson in material.LESSONS]
    assert [exercise for contents in all_contents for exercise in contents.exercises] == list(judges())
    assert all(contents.title for contents in all_contents)


def test_the_file_has_the_documented_format(course):
    lab.check(FIRST, right)
    text = '{"format": 1, "status": "solved"}'
    assert files(course / ".course-progress") == {
        course / ".course-progress" / f"{FIRST}.json": f"{text}{os.linesep}".encode()
    }
    assert text in (ROOT / "docs/setup.md").read_text(encoding="utf-8")


def test_a_summary_outlives_a_restart_and_a_new_check_changes_only_its_own_line(printed):
    for exercise in ("keypoints-mirror", "keypoints-partners", "keypoints-flip"):
        outcomes.record(exercise, "solved")
    restart()
    lab.check("keypoints-partners", lambda names: [])
    expected = [
        "Solved 2 of 5.",
        "  ✓ keypoints-mirror",
        "  ✗ keypoints-partners",
        "  ✓ keypoints-flip",
        "  ○ keypoints-loss",
    ]
    assert printed(lab.summary, "06") == [*expected, "  ○ keypoints-quarter-turn (optional)"]
    assert printed(lab.summary) == printed(lab.summary, 6) == printed(lab.summary, "keypoints")


def test_without_a_number_a_fresh_kernel_goes_by_its_notebook_or_shows_the_course(printed, monkeypatch):
    assert printed(lab.summary) == printed(lab.overview)
    monkeypatch.setenv("JPY_SESSION_NAME", "notebooks/06_flipping_keypoints-Copy1.ipynb")
    assert printed(lab.summary) == printed(lab.summary, "06")


@pytest.mark.parametrize("lesson", ["99", "flips", 99])
def test_an_unknown_lesson_is_refused(lesson):
    with pytest.raises(ValueError, match="There is no lesson"):
        lab.summary(lesson)


def test_a_stretch_holds_nobody_back(printed):
    optional = [name for name in judges() if name in material.contents_of(material.lesson_of(name)).optional]
    assert printed(lab.overview)[-1] == f"Go on with {FIRST}, in 00_start_here.ipynb."
    for exercise in judges():
        if exercise not in optional and exercise != "keypoints-flip":
            outcomes.record(exercise, "solved")
    lines = printed(lab.overview)
    assert lines[:2] == ["Basics", "  00 Start here: 1 of 1"]
    assert lines[lines.index("Labels") + 1] == "  06 Flipping keypoints: 3 of 4, and 0 of 1 optional"
    assert lines[-1] == "Go on with keypoints-flip, in 06_flipping_keypoints.ipynb."
    outcomes.record("keypoints-flip", "solved")
    assert (
        f"finished the course. The first optional exercise left is {optional[0]}" in printed(lab.overview)[-1]
    )
    for exercise in optional:
        outcomes.record(exercise, "solved")
    assert printed(lab.overview)[-1] == "You have finished the course, with every optional exercise."


def test_it_goes_on_in_the_order_of_the_numbers(printed):
    lines = [line for line in printed(lab.overview) if line.startswith("  ")]
    assert lines == sorted(lines) and len(lines) == len(material.LESSONS)
    for exercise in judges("start", "datasets"):
        outcomes.record(exercise, "solved")
    assert printed(lab.overview)[-1] == "Go on with views-sharing, in 02_views_and_clones.ipynb."


def test_progress_saved_under_released_ids_counts_until_the_next_check(course, printed):
    (course / outcomes.FOLDER).mkdir()
    for old in ("03-mirror", "03-flip", "07-mask", "07-flow"):
        (course / outcomes.FOLDER / f"{old}.json").write_text('{"format": 1, "status": "solved"}\n')
    before = files(course)
    solved = [exercise for exercise in judges() if outcomes.saved(exercise, course) == "solved"]
    assert solved == ["keypoints-mirror", "keypoints-flip", "masks-mask", "flow-flow"]
    lab.check("keypoints-mirror", lambda points, width: points)
    restart()
    assert printed(lab.summary, "keypoints")[:2] == ["Solved 1 of 5.", "  ✗ keypoints-mirror"]
    assert before.items() <= files(course).items()


@pytest.mark.parametrize("sign", ["check", "file name"])
def test_in_a_released_notebook_its_number_means_what_it_meant(sign, printed, monkeypatch):
    assert "boxes-crop" in "".join(printed(lab.summary, "07"))
    if sign == "check":
        assert lab.check("07-mask", lambda mask, size: mask).exercise == "masks-mask"
    else:
        monkeypatch.setenv("JPY_SESSION_NAME", "07_masks_flow_disparity.ipynb")
    listed = [line.split()[1] for line in printed(lab.summary, "07")[1:]]
    assert listed == list(judges("masks", "flow"))


def test_in_a_clone_the_course_folder_comes_before_the_tracked_notebooks(tmp_path):
    assert outcomes.find_course(tmp_path).name == "notebooks"
    course_folder(tmp_path / "course/earlier")
    course_folder(tmp_path / "course")
    assert outcomes.find_course(tmp_path) == outcomes.find_course(tmp_path / "course/earlier")
    assert outcomes.find_course(tmp_path).name == "course"


@pytest.mark.parametrize("place", [".", "docs", "notebooks", "notebooks/solutions"])
def test_the_command_finds_the_course_from_anywhere_in_a_clone(place, tmp_path, printed, monkeypatch):
    course_folder(tmp_path / "notebooks/solutions")
    (tmp_path / "docs").mkdir()
    lab.check(FIRST, right)
    expected = printed(lab.overview)
    assert expected[1] == "  00 Start here: 1 of 1"
    restart()
    monkeypatch.chdir(tmp_path / place)
    assert printed(cli.main, ["progress"]) == expected
    monkeypatch.chdir(tmp_path.parent)
    assert printed(cli.main, ["progress", str(tmp_path / place)]) == expected


@pytest.mark.parametrize(("name", "words"), [(".", "no lessons in"), ("absent", "is not a folder")])
def test_the_command_refuses_a_folder_without_lessons(name, words, tmp_path_factory, capsys):
    assert cli.main(["progress", str(tmp_path_factory.mktemp("empty") / name)]) == 2
    assert words in capsys.readouterr().err


@pytest.mark.parametrize("place", ["solutions", "elsewhere", "switched off"])
def test_nothing_is_read_or_written(place, course, tmp_path, printed, monkeypatch):
    outcomes.record("keypoints-mirror", "solved")
    restart()
    course_folder(course / "solutions")
    before = files(tmp_path)
    if place == "switched off":
        monkeypatch.setenv(outcomes.SWITCH, "off")
    else:
        monkeypatch.chdir(course / "solutions" if place == "solutions" else tmp_path)
    lab.check(FIRST, right)
    assert printed(lab.summary, "00")[0] == "Solved 1 of 1."
    assert printed(lab.summary, "06")[0] == "Solved 0 of 5."
    assert files(tmp_path) == before


@pytest.mark.parametrize(
    "damage",
    [b"", b'{"format": 1, "sta', b"\xff\xfe\0", b"[]", b'{"format": 1, "status": []}', b"[" * 100_000],
    ids=["empty", "cut", "binary", "list", "status", "deep"],
)
def test_a_damaged_file_costs_one_outcome_and_is_replaced(damage, course, printed):
    outcomes.record("keypoints-mirror", "solved")
    (course / outcomes.FOLDER / "keypoints-flip.json").write_bytes(damage)
    restart()
    assert printed(lab.summary, "06")[0] == "Solved 1 of 5."
    assert printed(outcomes.record, "keypoints-flip", "solved") == []
    restart()
    assert printed(lab.summary, "06")[0] == "Solved 2 of 5."


@pytest.mark.parametrize("trouble", ["read-only", "full disk", "newer"])
def test_a_failure_to_save_is_told_once_and_loses_nothing(trouble, course, printed, monkeypatch):
    outcomes.record(FIRST, "wrong")

    def fail(*_):  # permissions would not stop a test that runs as root
        number = errno.EROFS if trouble == "read-only" else errno.ENOSPC
        raise OSError(number, os.strerror(number))

    if trouble == "newer":
        (course / outcomes.FOLDER / f"{FIRST}.json").write_text(json.dumps({"format": 2, "status": "solved"}))
        assert outcomes.saved(FIRST, course) is None
    elif trouble == "read-only":
        monkeypatch.setattr(Path, "touch", fail)
    else:
        monkeypatch.setattr(os, "fsync", fail)
    before = files(course)
    assert "could not be saved" in printed(lab.check, FIRST, right)[1]
    assert len(printed(lab.check, FIRST, right)) == 1
    assert printed(lab.summary, "00")[0] == "Solved 1 of 1."
    assert files(course) == before


@pytest.mark.slow
def test_two_processes_at_once_lose_nothing(course, printed):
    script = (
        "import sys; from course_utils.lab import outcomes\n"
        "for _ in range(300):\n"
        "    outcomes.record(sys.argv[1], 'solved')\n"
        "    outcomes.record('keypoints-flip', 'solved')\n"
        "    assert outcomes.saved('keypoints-flip', outcomes.own_course()) == 'solved'"
    )
    outcomes.record("keypoints-mirror", "wrong")  # the file is newer than this process's memory afterwards
    with ThreadPoolExecutor() as pool:
        commands = [
            [sys.executable, "-c", script, exercise] for exercise in ("keypoints-mirror", "keypoints-loss")
        ]
        assert list(pool.map(subprocess.call, commands)) == [0, 0]
    assert printed(lab.summary, "06")[0] == "Solved 3 of 5."
    assert len(files(course / outcomes.FOLDER)) == 3
