"""Notebooks from an earlier version of the course, and a learner's sliders and saved progress."""

import csv
import json

import pytest
import warm_kernels
from nbformat.v4 import new_code_cell

from course_utils import cli
from course_utils.lab import outcomes
from course_utils.teaching.grading import command
from course_utils.teaching.grading.plan import Check, plan
from tools import lessons
from tools.trial_class import notebook, save

# Given code that today's lesson 01 does not have, and only one of its exercises.
EARLIER_LESSON = """\
# %%
import torch as t
from course_utils import lab
FULL = 255
# %%
history = lab.fit("a long demonstration")
# %% tags=["exercise"]
def to_picture(image, mean, std):
    # BEGIN SOLUTION
    return (FULL * (image.permute(1, 2, 0) * std + mean).clamp(0, 1)).round().to(t.uint8)
    # END SOLUTION
# %%
lab.check("datasets-picture", to_picture)
# %%
FULL = "something else"
lab.summary()
"""


def earlier_notebook(folder):
    source = folder / "01_earlier.py"
    source.write_text(EARLIER_LESSON)
    return lessons.solution(source)


def planned(lesson, folder):
    save(lesson, folder / "class/student.ipynb")
    (submission,), _ = command.find(folder / "class")
    steps = plan(submission.statements, submission.lesson).steps
    return [step.code.splitlines()[0] for step in steps if not isinstance(step, Check)], submission.notes


def test_an_earlier_versions_demonstrations_are_skipped_until_the_student_edits_them(tmp_path):
    earlier = earlier_notebook(tmp_path)
    steps, notes = planned(earlier, tmp_path)
    assert steps == ["import torch as t", "FULL = 255", "def to_picture(image, mean, std):"]
    assert (
        "another version" in notes[0] and "datasets-eval" in notes[0] and "datasets-picture" not in notes[0]
    )
    earlier.cells[1].source = "history = 1"
    assert "history = 1" in planned(earlier, tmp_path)[0]


def test_the_cell_ids_of_the_release_are_recognised(tmp_path):
    earlier = earlier_notebook(tmp_path)
    steps, _ = planned(earlier, tmp_path)
    released = (
        "loader = DataLoader(dataset, batch_size=3, sampler=[2, 2, 0, 3], collate_fn=list)\n"
        'print([[NAMES[sample["label"]] for sample in batch] for batch in loader])'
    )
    earlier.cells.append(new_code_cell(released, id="71ccd13434"))
    assert planned(earlier, tmp_path)[0] == steps


def test_todays_notebook_counts_for_one_lesson_although_it_holds_an_answer_of_another(tmp_path):
    (source,) = (each for each in lessons.SOURCES if lessons.short_name(each) == "flow")
    notebook = lessons.solution(source)
    notebook.cells.append(new_code_cell("def resize_mask(mask, size):\n    return mask"))
    save(notebook, tmp_path / "class/student.ipynb")
    found, _ = command.find(tmp_path / "class")
    assert [(each.lesson.name, each.notes) for each in found] == [("flow", [])]


@pytest.mark.slow
@pytest.mark.lessons
def test_marks_come_from_the_answers_and_never_from_saved_progress(tmp_path, monkeypatch):
    warm_kernels.grade_in_them(monkeypatch)
    monkeypatch.delenv(outcomes.SWITCH)
    folder = tmp_path / "class/planted"
    monkeypatch.setenv("JPY_SESSION_NAME", str(folder / "00_start_here.ipynb"))
    planted = folder / outcomes.FOLDER / "start-channels-last.json"
    content = json.dumps({"format": outcomes.FORMAT, "status": "solved"})
    save(content, planted)
    # This answer is right only if its kernel can see the planted file.
    answer = (
        "import pathlib\nfrom course_utils.lab import outcomes\n"
        f"seen = outcomes.saved('start-channels-last', pathlib.Path({str(folder)!r}))\n"
        "def channels_last(image):\n    return image.permute(1, 2, 0) if seen else image"
    )
    lesson = notebook("00", answers={"start-channels-last": answer})
    lesson.cells.append(new_code_cell("lab.explore(lambda size=1: 1 / 0, size=(1, 9, 1))\nlab.summary()"))
    save(lesson, folder / "00_start_here.ipynb")
    save(earlier_notebook(tmp_path), tmp_path / "class/earlier.ipynb")
    monkeypatch.chdir(folder)

    assert cli.main(["grade", str(tmp_path / "class")]) == 0
    with (tmp_path / "class-grades/marks.csv").open(encoding="utf-8-sig", newline="") as file:
        marks = {row["student"]: row for row in csv.DictReader(file)}
    assert (marks["planted"]["total"], marks["planted"]["notes"]) == ("0", "No notebook of lesson 01.")
    assert [marks["earlier"][column] for column in ("datasets-picture", "datasets-eval", "total")] == [
        "1",
        "0",
        "1",
    ]
    assert [path.read_text() for path in planted.parent.iterdir()] == [content]
