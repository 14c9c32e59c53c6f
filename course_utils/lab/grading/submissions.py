"""Finding the notebooks in a folder, whose each is, and of which lesson."""

import os
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from . import reading
from .statements import Statement, split
from .syllabus import Lesson, lessons

_NOT_WORK = {"__MACOSX", "__pycache__", "site-packages", "solutions"}


@dataclass(eq=False)
class Submission:
    path: Path  # relative to the class's folder
    student: str
    lesson: Lesson | None = None
    statements: list[Statement] = field(default_factory=list)
    modules: list[Path] = field(default_factory=list)  # the student's .py files, which it may import
    notes: list[str] = field(default_factory=list)


def find(folder: Path) -> tuple[list[Submission], list[Path]]:
    """The submissions, and the files and folders that were passed over."""
    found: list[Submission] = []
    passed_over = []
    for entry in sorted(folder.iterdir()):
        if entry.name.startswith(".") or entry.name == "__MACOSX":
            continue
        if entry.is_dir() and entry.name not in _NOT_WORK:
            found += _in_own_folder(entry, folder)
        elif entry.is_file() and reading.is_notebook(entry):
            found.append(_named_after_file(_read(entry, folder)))
        else:
            passed_over.append(entry.relative_to(folder))
    # Two notebooks of one lesson may be two people's, so each gets a row.
    count = Counter((each.student, each.lesson) for each in found)
    for each in found:
        if count[each.student, each.lesson] > 1:
            each.notes.append(f"There are several notebooks of this lesson under {each.student!r}.")
            each.student = each.path.as_posix()
    return found, passed_over


def _in_own_folder(top: Path, folder: Path) -> list[Submission]:
    paths = []
    for parent, children, names in os.walk(top):
        children[:] = sorted(name for name in children if name[0] != "." and name not in _NOT_WORK)
        paths += [Path(parent, name) for name in sorted(names) if name[0] != "."]
    found = [_read(path, folder) for path in paths if path.is_file() and reading.is_notebook(path)]
    places = {each.path.parent for each in found}
    for each in found:
        each.student = top.name if len(places) == 1 else each.path.parent.as_posix()
        each.modules = [p for p in paths if p.suffix == ".py" and p.parent == folder / each.path.parent]
    return found or [Submission(Path(top.name), top.name, notes=["The folder holds no notebook."])]


def _named_after_file(submission: Submission) -> Submission:
    name = re.sub(r"(\.(ipynb|json|txt))+$", "", submission.path.name, flags=re.IGNORECASE)
    if submission.lesson and submission.lesson.stem in name:
        name = name.replace(submission.lesson.stem, "").strip(" _-.") or name
    submission.student = name
    return submission


def _read(path: Path, folder: Path) -> Submission:
    cells, damage = reading.code_cells(path)
    submission = Submission(path.relative_to(folder), "", notes=[damage] if damage else [])
    for number, cell in enumerate(cells, 1):
        try:
            submission.statements += split(cell)
        except SyntaxError as error:
            line = f" in `{error.text.strip()[:80]}`" if error.text else ""
            submission.notes.append(f"Code cell {number} is not valid Python: {error.msg}{line}.")
    submission.lesson = _lesson_of(submission)
    if submission.lesson is None and not damage:
        submission.notes.append("It holds no exercise of this course.")
    return submission


def _lesson_of(submission: Submission) -> Lesson | None:
    """By the checks that it calls, then by the answers that it defines, and only then by its name."""
    checked = {exercise for statement in submission.statements for exercise, _ in statement.checks}
    defined = {name for statement in submission.statements for name in statement.sets}

    def evidence(lesson: Lesson) -> tuple[int, int, bool]:
        answers = {exercise.answer for exercise in lesson.exercises.values()}
        return (
            len(checked & set(lesson.exercises)),
            len(defined & answers),
            lesson.stem in submission.path.name,
        )

    best = max(lessons().values(), key=evidence)
    return best if any(evidence(best)) else None
