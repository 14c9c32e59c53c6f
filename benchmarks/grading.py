"""Grading a class of forty, with the command's defaults: python -m benchmarks.grading [NN ...]"""

import contextlib
import csv
import io
import sys
import tempfile
import time
from pathlib import Path

import nbformat

from course_utils.lab import cli
from course_utils.lab.grading import syllabus
from tools.trial_class import answer_that_runs, notebook, save


def write_class(number: str, folder: Path) -> dict[str, int]:
    """Write forty submissions of one lesson, and return the total that each student should get."""
    exercises = list(syllabus.lessons()[number].exercises)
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


def main() -> None:
    print("| Lesson | Submissions | Time | With the expected total |\n|---|---|---|---|")
    for number in sys.argv[1:] or ["07"]:
        with tempfile.TemporaryDirectory() as name:
            expected = write_class(number, Path(name, "class"))
            start = time.perf_counter()
            with contextlib.redirect_stdout(io.StringIO()):
                cli.main(["grade", str(Path(name, "class"))])
            seconds = time.perf_counter() - start
            with Path(name, "class-grades/marks.csv").open(encoding="utf-8-sig", newline="") as file:
                rows = list(csv.DictReader(file))
        right = [row for row in rows if row["total"] == str(expected[row["student"]])]
        print(f"| {number} | {len(expected)} | {seconds:.0f} s | {len(right)} |", flush=True)


if __name__ == "__main__":
    main()
