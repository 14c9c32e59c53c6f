"""Generated submissions, for the grader's tests and its benchmark."""

import re
from collections.abc import Mapping
from pathlib import Path

import nbformat
from nbformat import NotebookNode

from course_utils.lab import material
from course_utils.teaching.grading import syllabus


def notebook(lesson: str, solved: bool = True, answers: Mapping[str, str] | None = None) -> NotebookNode:
    """Load a lesson's solution, with its outputs, or the blank learner's copy.

    `answers` maps exercise ids to the code that replaces their cells.
    """
    folder = "notebooks/solutions" if solved else "notebooks"
    path = material.ROOT / folder / f"{material.LESSONS[material.find_lesson(lesson)]}.ipynb"
    result: NotebookNode = nbformat.read(path, as_version=4)
    for exercise, code in (answers or {}).items():
        result.cells[cell_index(result, exercise)].source = code
    return result


def cell_index(lesson: NotebookNode, exercise: str) -> int:
    """Return the index of the cell that holds an exercise's answer."""
    name = syllabus.lessons()[material.lesson_of(exercise)].exercises[exercise].answer
    definition = re.compile(rf"^(def|class) {name}\b", re.MULTILINE)
    return next(
        i
        for i, cell in enumerate(lesson.cells)
        if material.is_exercise(cell) and definition.search(cell.source)
    )


def answer_that_runs(exercise: str, statement: str) -> dict[str, str]:
    """Make an answer whose whole body is `statement`, in the form that `notebook` takes."""
    name = syllabus.lessons()[material.lesson_of(exercise)].exercises[exercise].answer
    return {exercise: f"def {name}(*arguments, **options):\n    {statement}"}


def save(lesson: NotebookNode | str, path: Path) -> None:
    """Write a notebook or plain text, creating its folder."""
    text = lesson if isinstance(lesson, str) else nbformat.writes(lesson)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
