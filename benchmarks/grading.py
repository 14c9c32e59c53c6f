"""Grading a class of forty, with the command's defaults: python -m benchmarks.grading [NN ...] [homework]"""

import contextlib
import csv
import io
import shutil
import sys
import tempfile
import time
from pathlib import Path

import nbformat

from course_utils import cli
from course_utils.lab import material
from course_utils.teaching.grading import syllabus
from course_utils.teaching.homework import key
from tools import trial_homework
from tools.trial_class import answer_that_runs, notebook, save


def write_class(number: str, folder: Path) -> dict[str, int]:
    """Write forty submissions of one lesson, and return the total that each student should get."""
    exercises = list(syllabus.lessons()[material.find_lesson(number)].exercises)
    full_marks = len(exercises)

    def first_answer_runs(statement: str) -> nbformat.NotebookNode:
        return notebook(number, answers=answer_that_runs(exercises[0], statement))

    # For each kind: how many students hand it in, the submission, and its total.
    kinds = {
        "solved": (24, notebook(number), full_marks),
        "untouched": (2, notebook(number, solved=False), 0),
        "wrong": (8, first_answer_runs("return None"), full_marks - 1),
        "hanging": (2, first_answer_runs("while True: pass"), full_marks - 1),
        "crashing": (2, first_answer_runs("import os; os._exit(1)"), full_marks - 1),
        "damaged": (2, nbformat.writes(notebook(number))[:-20], full_marks),
    }
    expected = {}
    for kind, (count, submission, total) in kinds.items():
        for copy in range(count):
            student = f"{copy:02}-{kind}"
            save(submission, folder / f"{student}.ipynb")
            expected[student] = total
    return expected


def grade(submissions: Path, *options: str) -> tuple[list[dict[str, str]], float]:
    """Return the rows of marks.csv, and the seconds that it took."""
    out = submissions.with_name("grades")
    start = time.perf_counter()
    cli.main(["grade", str(submissions), f"--out={out}", *options])
    seconds = time.perf_counter() - start
    with (out / "marks.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file)), seconds


def try_lesson(number: str, folder: Path) -> tuple[list[bool], float]:
    """Return whether each row is as expected, and the seconds."""
    expected = write_class(number, folder / "class")
    rows, seconds = grade(folder / "class")
    return [row["total"] == str(expected[row["student"]]) for row in rows], seconds


def try_homework(folder: Path) -> tuple[list[bool], float]:
    """Assign a homework under a new secret, and grade it from a zip. Each bug's mark must be as expected."""
    key_file = trial_homework.assign(40, folder)
    expected = trial_homework.write_class(key.load(key_file), folder / "class")
    download = shutil.make_archive(str(folder / "submissions"), "zip", folder / "class")
    rows, seconds = grade(Path(download), f"--key={key_file}")
    return [trial_homework.marks_in(row) == expected[row["student"]] for row in rows], seconds


def main() -> None:
    print("| Lesson | Submissions | Time | With the expected marks |\n|---|---|---|---|")
    for number in sys.argv[1:] or ["15"]:
        with tempfile.TemporaryDirectory() as name, contextlib.redirect_stdout(io.StringIO()):
            right, seconds = (
                try_homework(Path(name)) if number == "homework" else try_lesson(number, Path(name))
            )
        print(f"| {number} | {len(right)} | {seconds:.0f} s | {sum(right)} |", flush=True)


if __name__ == "__main__":
    main()
