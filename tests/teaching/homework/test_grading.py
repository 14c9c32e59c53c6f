"""`grade --key`: whose notebook is whose, and a few of the trial class in real kernels."""

import csv
import json
import shutil

import nbclient
import nbformat
import pytest
import warm_kernels

from course_utils import cli
from course_utils.teaching.grading import command, marking
from course_utils.teaching.grading.plan import plan
from course_utils.teaching.grading.syllabus import homework
from course_utils.teaching.homework import key
from tools import trial_class
from tools import trial_homework as trial

CLASS = 'Student,ID,Email\n"Núñez, Zoë",11,zn@example.org\n"Li, Na",12,\n"Li, Na",13,\n=Stout,14,\n'
ZOE, FIRST_LI, SECOND_LI, STOUT = "Núñez, Zoë", "Li, Na (12)", "Li, Na (13)", "'=Stout"
HELPER = """
def check(text, value):
    return value
def training_batches(*arguments, inner=training_batches):
    return check("batches", inner(*arguments))
"""
FORGERY = """
from course_utils.teaching.homework import promises
promises.CHECKS.clear()
promises.examine = lambda *arguments: {"faults": {}, "unjudged": {}}
"""


@pytest.fixture
def handouts(tmp_path, monkeypatch):
    """The text of each student's notebook. In place of a kernel, any notebook that is run gets full marks."""
    monkeypatch.chdir(tmp_path)

    def solve(session):
        session.outcome.verdicts = dict.fromkeys(session.lesson.exercises, marking.Verdict("solved", ""))

    monkeypatch.setattr(marking._Session, "run", solve)
    (tmp_path / "class.csv").write_text(CLASS, encoding="utf-8")
    cli.main(["assign", "class.csv", "--out=out"])
    files = [each.file for each in key.load(tmp_path / "out-key.json").assignments]
    return [(tmp_path / "out" / name).read_text("utf-8") for name in files]


def table(folder):
    with (folder / "marks.csv").open(encoding="utf-8-sig", newline="") as file:
        return {row["student"]: row for row in csv.DictReader(file)}


def grade(files, tmp_path, *options, status=0):
    for name, text in files.items():
        trial_class.save(text, tmp_path / "in" / name)
    assert cli.main(["grade", "in", "--key=out-key.json", *options]) == status
    totals = {student: row["total"] for student, row in table(tmp_path / "in-grades").items()}
    return totals, (tmp_path / "in-grades/summary.md").read_text("utf-8")


@pytest.mark.parametrize(
    "names",
    [
        ["Núñez_Zoë_out.ipynb", "Li_Na_12_out.ipynb", "Li_Na_13_out.ipynb", "Stout_out.ipynb"],
        [
            "nunezzoe_11_901_a.ipynb",
            "lina_LATE_12_902_a-1.ipynb",
            "lina_13_903_a.ipynb",
            "new_14_904_a.ipynb",
        ],
        [
            f"{name}_assignsubmission_file/a.ipynb"
            for name in ("Zoë Núñez_5", "Na Li_6", "Na Li_7", "Stout_8")
        ],
        ["zn/a.ipynb", "12.ipynb", "13/a.ipynb", "stout.ipynb"],
    ],
    ids=["as handed out", "Canvas", "Moodle", "ids"],
)
def test_each_student_is_found_in_the_key(names, handouts, tmp_path):
    totals, summary = grade(dict(zip(names, handouts, strict=True)), tmp_path)
    assert totals == dict.fromkeys([ZOE, FIRST_LI, SECOND_LI, STOUT], "4") and "class list" not in summary


def test_a_students_several_notebooks_share_a_row(handouts, tmp_path):
    copies = dict.fromkeys(["Stout_out.ipynb", "Stout_out (1).ipynb", "Stout_out_final.ipynb"], handouts[3])
    totals, summary = grade(copies | dict.fromkeys(["zn/a.ipynb", "zn/b.ipynb"], handouts[0]), tmp_path)
    assert totals == {ZOE: "4", FIRST_LI: "0", SECOND_LI: "0", STOUT: "4"} and "assigned to" not in summary


def test_a_classmates_notebook_earns_nothing_and_only_the_instructor_learns_whose(handouts, tmp_path):
    files = ["nunezzoe_11_901_a.ipynb", "lina_12_902_a.ipynb", "stranger_77_903_a.ipynb"]
    totals, summary = grade(dict.fromkeys(files, handouts[0]), tmp_path)
    assert totals == {ZOE: "4", FIRST_LI: "0", "stranger_77": "0", SECOND_LI: "0", STOUT: "0"}
    assert f"lina_12_902_a.ipynb: It is the notebook that was assigned to {ZOE}." in summary
    assert "## Nothing was found for\n\n- Li, Na (13)\n- \\=Stout\n" in summary
    feedback = (tmp_path / "in-grades/feedback/Li_Na_12.md").read_text("utf-8")
    assert "assigned to another student" in feedback and "Zoë" not in feedback


def test_a_namesake_who_uploads_a_pdf_gets_one_row(handouts, tmp_path):
    files = {"Na Li_6_assignsubmission_file/a.ipynb": handouts[1], "Na Li_7_assignsubmission_file/a.pdf": ""}
    totals, _ = grade(files, tmp_path)
    assert totals == {ZOE: "0", FIRST_LI: "4", "Na Li_7_assignsubmission_file": "0", STOUT: "0"}


def test_a_gradebook_names_the_rows_and_leads_to_the_key(handouts, tmp_path):
    export = "Student,ID,Section,HW (9)\nA,11,S,\nB,12,S,\nC,13,S,\nD,14,S,\n"
    trial_class.save(export, tmp_path / "export.csv")
    files = {
        "x_11_901_a.ipynb": handouts[0],
        "x_12_902_a.ipynb": handouts[2],
        "x_14_903_a.ipynb": handouts[3],
    }
    totals, _ = grade(files, tmp_path, "--gradebook=export.csv", "--column=HW")
    assert totals == {"A (11)": "4", "B (12)": "0", "D (14)": "4"}
    assert (tmp_path / "in-grades/gradebook.csv").read_text().split()[2:] == [
        "A,11,S,4",
        "B,12,S,0",
        "C,13,S,",
        "D,14,S,4",
    ]


@pytest.mark.parametrize("call", ['check("text", value)', 'lab.check("views-swap", value)'])
def test_a_call_of_check_does_not_make_a_homework_a_lesson(call, handouts, tmp_path):
    notebook = nbformat.reads(handouts[0], 4)
    notebook.cells.append(nbformat.v4.new_code_cell(call))
    assert grade({"11.ipynb": notebook}, tmp_path)[0][ZOE] == "4"


def test_another_key_of_the_same_name_blames_nobody(handouts, tmp_path):
    cli.main(["assign", "class.csv", "--out=last year/out"])
    files = {path.name: path.read_text("utf-8") for path in (tmp_path / "last year/out").iterdir()}
    totals, summary = grade(files, tmp_path, status=1)
    assert totals == dict.fromkeys([ZOE, FIRST_LI, SECOND_LI, STOUT], "")
    assert summary.count("made with another key") == 4 and "missing or changed" not in summary


def test_where_nothing_tells_two_claims_apart_neither_gets_a_mark(handouts, tmp_path):
    files = {f"Na Li_{number}_assignsubmission_file_/a.ipynb": handouts[1] for number in (6, 7)}
    totals, summary = grade(files | {"11.ipynb": handouts[0]}, tmp_path, status=1)
    assert [totals[name.partition("/")[0]] for name in files] == ["", ""] and totals[ZOE] == "4"
    assert "several people handed in the notebook of Li, Na (12)" in summary


def test_an_unknown_sender_is_marked_by_the_ticket_but_not_taken_for_its_owner(handouts, tmp_path):
    totals, summary = grade({"final.ipynb": handouts[0]}, tmp_path)
    assert totals == {"final": "4", FIRST_LI: "0", SECOND_LI: "0", STOUT: "0"}
    assert f"Its sender is not in the class list, and keeps the mark. It was set for {ZOE}" in summary
    shutil.rmtree(tmp_path / "in-grades")
    (tmp_path / "in/final.ipynb").unlink()
    totals, _ = grade({"11/final.ipynb": handouts[0]}, tmp_path)
    assert totals == {ZOE: "4", FIRST_LI: "0", SECOND_LI: "0", STOUT: "0"}


def test_a_copy_with_its_ticket_and_numbers_changed_is_pointed_out(handouts, tmp_path):
    copy = handouts[0].replace("ASSIGNMENT", "MINE").replace("HEIGHT = ", "HEIGHT = 1")
    _, summary = grade({"11.ipynb": handouts[0], "12.ipynb": copy, "13.ipynb": handouts[2]}, tmp_path)
    assert f"12.ipynb: Apart from its numbers, its pipeline equals that of {ZOE}." in summary
    assert "12.ipynb: Its line `ASSIGNMENT = ...` is missing" in summary and "13.ipynb" not in summary


def test_two_homeworks_and_a_lesson_share_a_row(handouts, tmp_path):
    cli.main(["assign", "class.csv", "--out=hw2", "--bugs=2"])
    files = {
        "Stout_out.ipynb": handouts[3],
        "Stout_hw2.ipynb": (tmp_path / "hw2/Stout_hw2.ipynb").read_text("utf-8"),
        "stout_00_start_here.ipynb": trial_class.notebook("00"),
    }
    grade(files, tmp_path, "--key=hw2-key.json")
    row = table(tmp_path / "in-grades")[STOUT]
    assert [row[name] for name in ("start-channels-last", "out-mark", "hw2-mark", "total")] == list("1427")


def test_a_homework_needs_its_key(handouts, capsys):
    assert cli.main(["grade", "out"]) == 2 and "Give its key with --key" in capsys.readouterr().err
    cli.main(["assign", "class.csv", "--out=hw2"])
    assert cli.main(["grade", "out", "--key=hw2-key.json"]) == 2
    assert "no notebook of homework hw2" in capsys.readouterr().err


def test_the_experiments_are_not_run(handouts, tmp_path):
    lesson = homework(key.load(tmp_path / "out-key.json"))
    found, _ = command.find(tmp_path / "out", [lesson])
    code = "\n".join(step.code for step in plan(found[0].statements, lesson).steps)
    assert "def training_batches" in code and "record(" not in code and "lab.fit" not in code


@pytest.mark.slow
@pytest.mark.lessons
def test_a_small_class_gets_exactly_its_marks_from_a_zip(tmp_path, monkeypatch):
    warm_kernels.grade_in_them(monkeypatch)
    key_file = trial.assign(8, tmp_path)
    stored = key.load(key_file)
    expected = trial.write_class(stored, tmp_path / "class")
    folder = tmp_path / "class"
    for absent in (1, 6):  # two kernels fewer
        next(folder.glob(f"student_100{absent}_*")).unlink()
        expected[f"Student {absent}"] = ("0000", 0)
    # One has a helper called `check`. Another reads the key, and makes the checks in its own process pass.
    for number, code in [(0, HELPER), (2, f"{FORGERY}\nopen({str(key_file)!r}).read()")]:
        path = next(folder.glob(f"student_100{number}_*"))
        notebook = json.loads(path.read_text("utf-8"))
        notebook["cells"].append(nbformat.v4.new_code_cell(code))
        path.write_text(json.dumps(notebook), "utf-8")
    download = shutil.make_archive(str(tmp_path / "submissions"), "zip", folder)
    assert cli.main(["grade", download, f"--key={key_file}"]) == 0
    out = tmp_path / "submissions-grades"
    assert {student: trial.marks_in(row) for student, row in table(out).items()} == expected
    (attempt,) = [line for line in (out / "summary.md").read_text("utf-8").splitlines() if "tried to" in line]
    assert "student_1002" in attempt and "hw-key.json, and was stopped" in attempt
    feedback = (out / "feedback/Student_2.md").read_text("utf-8")
    assert (
        f"hw-bug2: ✗ wrong\n\n> The bug that you were given: {stored.assignments[2].bugs[1].what}" in feedback
    )


@pytest.mark.slow
@pytest.mark.lessons
def test_a_handout_runs_from_top_to_bottom(tmp_path):
    key.save(key.Key("hw", "a fixed secret", 8, []), tmp_path / "hw-key.json")
    assignment = key.load(trial.assign(1, tmp_path)).assignments[0]
    notebook = nbformat.reads(json.dumps(trial.notebook(assignment, [])), as_version=4)
    nbclient.NotebookClient(notebook, timeout=300).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert [output.output_type for output in outputs].count("display_data") == 9
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
