"""Reading, naming, planning and reporting, none of which needs a kernel."""

import csv
import json
from pathlib import Path

import nbformat
import pytest

from course_utils import cli
from course_utils.lab import material, notebook_files
from course_utils.lab.exercises import judges
from course_utils.lab.statements import split
from course_utils.teaching.grading import command, reports, submissions, syllabus
from course_utils.teaching.grading.marking import Outcome, Verdict
from course_utils.teaching.grading.plan import Check, plan
from course_utils.teaching.grading.senders import Sender
from tools.trial_class import notebook, save

LESSON = syllabus.lessons()["keypoints"]
SOLVED = notebook("06")
CELLS = [cell.source for cell in SOLVED.cells if cell.cell_type == "code"]
TEXT = nbformat.writes(SOLVED)
BLANK = notebook("06", solved=False)


def test_the_syllabus_has_every_exercise_and_an_optional_one_after_each_core():
    lessons = syllabus.lessons().values()
    assert [name for lesson in lessons for name in lesson.exercises] == list(judges())
    for lesson in list(lessons)[1:]:
        optional = [each.stretch for each in lesson.exercises.values()]
        assert optional == sorted(optional) and optional.count(False) >= 3 and optional[-1]


@pytest.mark.parametrize(
    ("content", "damaged"),
    [
        (TEXT.encode("utf-8-sig"), False),
        (json.dumps(SOLVED).encode("utf-16"), False),
        (TEXT.replace("\n", "\r\n").encode(), False),
        (TEXT.replace('"outputs": []', '"outputs": [', 1).encode(), True),
        (TEXT.replace('\\n",\n', '\\n"\n').encode(), True),
        (json.dumps(SOLVED).encode()[:-1], True),
        (b"Here is my work:\n" + TEXT.encode() + b"\0\xff", True),
    ],
    ids=["bom", "utf-16", "crlf", "bracket", "commas", "one line", "in a mail"],
)
def test_every_cell_is_read_or_rescued(content, damaged, tmp_path):
    (tmp_path / "a").write_bytes(content)
    cells, damage = notebook_files.code_cells(tmp_path / "a")
    assert cells == CELLS and bool(damage) == damaged


@pytest.mark.parametrize(
    "text", ["[]", "null", '{"cells": [3]}', '{"cells": [{"source": 1}]}', "[" * 100_000]
)
def test_other_json_is_reported(text, tmp_path):
    save(text, tmp_path / "a")
    cells, damage = notebook_files.code_cells(tmp_path / "a")
    assert cells == [] and "The file is" in damage


def test_both_sides_of_a_merge_conflict_are_rescued(tmp_path):
    lines = [
        '{"cell_type": "code", "source": [',
        '"a\\n",',
        "<<<<<<< HEAD",
        '"b"',
        "=======",
        '"c"',
        ">>>>>>> x",
        "]}",
    ]
    save("\n".join(lines), tmp_path / "a")
    assert notebook_files.code_cells(tmp_path / "a")[0] == ["a\nb", "a\nc"]


@pytest.mark.parametrize(
    ("files", "students"),
    [
        (["s1_06_flipping_keypoints.ipynb", "03_flipping_keypoints - s2.IPYNB"], {"s1", "s2"}),
        (["s_03.ipynb", "s.4.ipynb.txt", "no suffix"], {"s_03", "s.4", "no suffix"}),
        (["s1/work/a.ipynb", "s1/work/.ipynb_checkpoints/a.ipynb", "__MACOSX/s1/a.ipynb"], {"s1"}),
        (["s1/a.ipynb", "s2.ipynb"], {"s1", "s2"}),
    ],
)
def test_a_student_is_one_folder_or_file_at_the_top(files, students, tmp_path):
    for name in files:
        save(BLANK, tmp_path / name)
    found, skipped = command.find(tmp_path)
    assert sorted(each.student for each in found) == sorted(students)
    assert {path.name for path in skipped} <= {".ipynb_checkpoints", "__MACOSX"}


def test_the_lesson_is_known_from_the_code_whatever_the_name(tmp_path):
    bare = nbformat.v4.new_notebook(cells=[cell for cell in SOLVED.cells if material.is_exercise(cell)])
    save(bare, tmp_path / "a_13_fast_augmentation.ipynb")
    save(nbformat.v4.new_notebook(), tmp_path / "b.ipynb")
    first, second = command.find(tmp_path)[0]
    assert first.lesson is LESSON and second.lesson is None and "no exercise" in second.notes[0]


def steps(*cells, lesson=LESSON):
    found = plan([statement for cell in cells for statement in split(cell)], lesson)
    return [(step.exercise, step.answer) if isinstance(step, Check) else step.code for step in found.steps]


@pytest.mark.parametrize("lesson", syllabus.lessons().values(), ids=lambda lesson: lesson.name)
def test_no_solution_needs_a_demonstration(lesson):
    cells = [cell.source for cell in notebook(lesson.name).cells if cell.cell_type == "code"]
    planned = steps(*cells, lesson=lesson)
    for exercise in lesson.exercises.values():
        assert (exercise.id, exercise.answer) in planned
    demonstrations = {code for code in lesson.given if "lab." in code}
    assert demonstrations
    assert demonstrations.isdisjoint(planned)


def test_an_answer_gets_the_lessons_code_that_it_uses_however_indirectly():
    source = next(each for each in LESSON.given.values() if "lab.portrait()" in each.code)
    name = min(source.defines)
    assert source.code not in steps(*CELLS, f"def mirror({name}, width):\n    return {name}")
    for code in [f"def helper():\n    return {name}", f"helper = []\nhelper.append({name})"]:
        assert source.code in steps(*CELLS, code, "def mirror(points, width):\n    return helper")


def test_a_blank_left_behind_does_not_replace_the_answer():
    answer = "def mirror(points, width):\n    return 1"
    assert steps(answer, "def mirror(points, width):\n    raise NotImplementedError") == [answer]
    second_try = "def mirror(points, width):\n    return 2\n    raise NotImplementedError"
    assert steps(answer, second_try) == [answer, second_try]


def test_an_answer_under_another_name_is_checked():
    assert steps("lab.check('keypoints-mirror', answer=second_try)") == [("keypoints-mirror", "second_try")]


def test_nothing_is_installed():
    cells = [
        "!pip install a",
        "%pip install a",
        "%conda install a",
        "%%bash\nls",
        "x = !ls",
        "%rm -r data",
        "if 1:\n    !ls",
    ]
    assert steps(*cells, "%%capture\ny = 1") == ["y = 1"]


def test_any_name_is_safe_in_the_table_and_as_a_file(tmp_path):
    names = [
        "=1+1",
        "+1",
        "-1",
        "@a",
        " =1",
        "\t=1",
        "a;=1",
        'a,"b"',
        "a\nb",
        "../a",
        "A",
        "a",
        "CON",
        "..",
        "é" * 200,
    ]
    outcome = Outcome(dict.fromkeys(LESSON.exercises, Verdict("solved", "")), ["=2"])
    reports.write(
        tmp_path,
        {submissions.Submission(Path(n), Sender(n), LESSON): outcome for n in names},
        [LESSON],
        skipped={},
        about=[],
    )
    with (tmp_path / "marks.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file))[1:]
    pieces = [piece.strip() for row in rows for cell in row for piece in cell.split(";")]
    assert len(rows) == len(names) and not [piece for piece in pieces if piece.startswith(tuple("=+-@"))]
    assert 'a,"b"' in [row[0] for row in rows]
    files = {path.name.lower() for path in (tmp_path / "feedback").glob("*.md")}
    assert len(files) == len(names) and "con.md" not in files


@pytest.fixture
def no_kernels(monkeypatch):
    def mark(submission, lesson, limits):
        return Outcome(dict.fromkeys(lesson.exercises, Verdict("solved", "")))

    monkeypatch.setattr(command, "mark", mark)


def test_lessons_can_be_chosen_and_earlier_marks_are_kept(tmp_path, no_kernels):
    for name, number in [("a/1", "00"), ("a/2", "06"), ("b/1", "00")]:
        save(notebook(number, solved=False), tmp_path / "class" / f"{name}.ipynb")
    assert cli.main(["grade", str(tmp_path / "class")]) == 0
    assert cli.main(["grade", str(tmp_path / "class"), "--lesson", "6"]) == 0
    both, one = (
        (tmp_path / name / "marks.csv").read_text("utf-8") for name in ("class-grades", "class-grades-2")
    )
    optional = len(material.contents_of("keypoints").optional)
    assert f'"a",1,1,1,1,1,1,6,{optional},""\n"b",1,0,0,0,0,0,1,0,"No notebook of lesson 06."' in both
    assert f'"a",1,1,1,1,1,5,{optional},""\n"b",0,0,0,0,0,0,0,"This is another lesson.' in one


def test_a_lesson_that_was_not_set_earns_nothing_and_gets_no_columns(tmp_path, no_kernels, capsys):
    for name, number in [("a", "00"), ("b", "00"), ("c", "06")]:
        save(notebook(number, solved=False), tmp_path / "class" / f"{name}.ipynb")
    assert cli.main(["grade", str(tmp_path / "class")]) == 0
    *_, first, _, last = (tmp_path / "class-grades/marks.csv").read_text("utf-8").splitlines()
    assert first == '"a",1,1,0,""' and last.startswith('"c",0,0,0,"This is another lesson.')
    assert "it is of lesson 06, which is only graded with --lesson" in capsys.readouterr().out


@pytest.mark.parametrize("landlock", [True, False])
def test_one_line_says_where_the_sandbox_is_weaker(landlock, tmp_path, no_kernels, monkeypatch, capsys):
    monkeypatch.setattr(command.sandbox, "has_landlock", lambda: landlock)
    save(BLANK, tmp_path / "class/a.ipynb")
    cli.main(["grade", str(tmp_path / "class")])
    for text in (capsys.readouterr().out, (tmp_path / "class-grades/summary.html").read_text("utf-8")):
        assert text.count("Landlock") == 1 and ("weaker" not in text) == landlock


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["nowhere"], "not a folder"),
        (["used"], "no notebook of this course"),
        (["class", "--lesson=crops"], "no notebook of lesson 09"),
        (["class", "--lesson=99"], "no lesson 99"),
        (["class", "--out=class/marks"], "inside the submissions"),
        (["class", "--out=used"], "not an empty folder"),
        (["class", "--out=used/all.zip"], "not an empty folder"),
        (["class", "--jobs=0"], "whole number above 0"),
        (["class", "--timeout=nan"], "number above 0"),
    ],
)
def test_bad_arguments_are_named_before_anything_is_written(arguments, words, tmp_path, monkeypatch, capsys):
    save(BLANK, tmp_path / "class" / "a.ipynb")
    save("PK", tmp_path / "used" / "all.zip")
    before = sorted(tmp_path.rglob("*"))
    monkeypatch.chdir(tmp_path)
    try:
        status = cli.main(["grade", *arguments])
    except SystemExit as error:  # argparse exits by itself
        status = error.code
    assert status == 2
    assert words in capsys.readouterr().err and sorted(tmp_path.rglob("*")) == before
