"""Finding the notebooks in a folder, and the student and the lesson that each belongs to."""

import os
import re
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

from . import reading
from .statements import Statement, split
from .syllabus import Lesson, lessons

_IGNORED_FOLDERS = {"__MACOSX", "__pycache__", "site-packages", "solutions"}


@dataclass(eq=False)
class Submission:
    path: Path  # relative to the class's folder
    student: str
    lesson: Lesson | None = None
    statements: list[Statement] = field(default_factory=list)
    modules: list[Path] = field(default_factory=list)  # the .py files that the notebook may import
    notes: list[str] = field(default_factory=list)


def find(folder: Path) -> tuple[list[Submission], list[Path]]:
    """Return the submissions, and the files and folders that were skipped."""
    found: list[Submission] = []
    skipped = []
    for entry in sorted(folder.iterdir()):
        if _is_hidden(entry.name) or entry.name == "__MACOSX":
            continue
        if entry.is_dir() and entry.name not in _IGNORED_FOLDERS:
            found += _read_student_folder(entry, folder)
        elif entry.is_file() and reading.is_notebook(entry):
            submission = _read(entry, folder)
            submission.student = _student_from_file_name(submission)
            found.append(submission)
        else:
            skipped.append(entry.relative_to(folder))
    # Two notebooks of one lesson may be two people's, so each gets a row.
    count = Counter((each.student, each.lesson) for each in found)
    for each in found:
        if count[each.student, each.lesson] > 1:
            each.notes.append(f"There are several notebooks of this lesson under {each.student!r}.")
            each.student = each.path.as_posix()
    return found, skipped


def _is_hidden(name: str) -> bool:
    return name.startswith(".")


def _read_student_folder(top: Path, folder: Path) -> list[Submission]:
    """Read the notebooks below `top`. If they lie in several folders, each folder counts as a student."""
    paths = []
    for parent, children, names in os.walk(top):
        children[:] = sorted(name for name in children if not (_is_hidden(name) or name in _IGNORED_FOLDERS))
        paths += [Path(parent, name) for name in sorted(names) if not _is_hidden(name)]
    found = [_read(path, folder) for path in paths if path.is_file() and reading.is_notebook(path)]
    if not found:
        return [Submission(Path(top.name), top.name, notes=["The folder holds no notebook."])]
    parents = {each.path.parent for each in found}
    modules = [path for path in paths if path.suffix == ".py"]
    for each in found:
        each.student = top.name if len(parents) == 1 else each.path.parent.as_posix()
        each.modules = [path for path in modules if path.parent == folder / each.path.parent]
    return found


def _student_from_file_name(submission: Submission) -> str:
    name = re.sub(r"(\.(ipynb|json|txt))+$", "", submission.path.name, flags=re.IGNORECASE)
    if submission.lesson and submission.lesson.stem in name:
        without_lesson = name.replace(submission.lesson.stem, "").strip(" _-.")
        return without_lesson or name
    return name


def _read(path: Path, folder: Path) -> Submission:
    cells, damage = reading.code_cells(path)
    submission = Submission(path.relative_to(folder), student="")  # the caller works out the name
    if damage:
        submission.notes.append(damage)
    untouched = reading.untouched(cells, path)
    for number, cell in enumerate(cells, 1):
        try:
            submission.statements += [replace(each, handed_out=cell in untouched) for each in split(cell)]
        except SyntaxError as error:
            line = f" in `{error.text.strip()[:80]}`" if error.text else ""
            submission.notes.append(f"Code cell {number} is not valid Python: {error.msg}{line}.")
    submission.lesson = _lesson_of(submission)
    if submission.lesson is None and not damage:
        submission.notes.append("It holds no exercise of this course.")
    if absent := _absent_from_its_version(submission):
        submission.notes.append(f"It is from another version of the lesson, and has no {', '.join(absent)}.")
    return submission


def _absent_from_its_version(submission: Submission) -> list[str]:
    """The exercises of which a notebook has no trace, if it was made from another version of its lesson."""
    lesson, statements = submission.lesson, submission.statements
    if lesson is None or all(each.code in lesson.given for each in statements if each.handed_out):
        return []
    checked = {exercise for each in statements for exercise, _ in each.checks}
    defined = {name for each in statements for name in each.defines}
    return [
        name for name, each in lesson.exercises.items() if name not in checked and each.answer not in defined
    ]


def _lesson_of(submission: Submission) -> Lesson | None:
    """Recognise the lesson by the checks that are called, then the answers defined, then the file name."""
    checked = {exercise for statement in submission.statements for exercise, _ in statement.checks}
    defined = {name for statement in submission.statements for name in statement.defines}

    def evidence(lesson: Lesson) -> tuple[int, int, bool]:
        answers = {exercise.answer for exercise in lesson.exercises.values()}
        return (
            len(checked & set(lesson.exercises)),
            len(defined & answers),
            lesson.stem in submission.path.name,
        )

    best = max(lessons().values(), key=evidence)
    return best if any(evidence(best)) else None
