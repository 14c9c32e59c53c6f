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
from tools.trial_class import doing, notebook, save


def write_class(number: str, folder: Path) -> dict[str, int]:
    """Returns the total that each student should get."""
    first, *others = syllabus.lessons()[number].exercises
    kinds = {
        "solved": (24, notebook(number), 1 + len(others)),
        "untouched": (2, notebook(number, solved=False), 0),
        "wrong": (8, notebook(number, answers=doing(first, "return None")), len(others)),
        "hanging": (2, notebook(number, answers=doing(first, "while True: pass")), len(others)),
        "crashing": (2, notebook(number, answers=doing(first, "import os; os._exit(1)")), len(others)),
        "damaged": (2, nbformat.writes(notebook(number))[:-20], 1 + len(others)),
    }
    expected = {}
    for kind, (count, submission, total) in kinds.items():
        for copy in range(count):
            save(submission, folder / f"{copy:02}-{kind}.ipynb")
            expected[f"{copy:02}-{kind}"] = total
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
                right = sum(row["total"] == str(expected[row["student"]]) for row in csv.DictReader(file))
        print(f"| {number} | {len(expected)} | {seconds:.0f} s | {right} |", flush=True)


if __name__ == "__main__":
    main()
