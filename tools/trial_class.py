"""Generated submissions, for the grader's tests and its benchmark."""

import re
from collections.abc import Mapping
from pathlib import Path

import nbformat
from nbformat import NotebookNode

from course_utils.lab import material
from course_utils.lab.grading import syllabus


def notebook(number: str, solved: bool = True, answers: Mapping[str, str] | None = None) -> NotebookNode:
    """A lesson, solved and with its outputs or untouched, with the code of some exercise cells replaced."""
    path = next(path for path in material.solutions() if path.name.startswith(number))
    result: NotebookNode = nbformat.read(path if solved else material.learner_copy_of(path), as_version=4)
    for exercise, code in (answers or {}).items():
        result.cells[position(result, exercise)].source = code
    return result


def position(lesson: NotebookNode, exercise: str) -> int:
    """The index of an exercise's cell."""
    name = syllabus.lessons()[exercise[:2]].exercises[exercise].answer
    definition = re.compile(rf"^(def|class) {name}\b", re.MULTILINE)
    return next(
        i
        for i, cell in enumerate(lesson.cells)
        if material.is_exercise(cell) and definition.search(cell.source)
    )


def doing(exercise: str, statement: str) -> dict[str, str]:
    """An answer that only runs one statement, in the form that `notebook` takes."""
    name = syllabus.lessons()[exercise[:2]].exercises[exercise].answer
    return {exercise: f"def {name}(*arguments, **options):\n    {statement}"}


def save(lesson: NotebookNode | str, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(lesson if isinstance(lesson, str) else nbformat.writes(lesson), encoding="utf-8")
