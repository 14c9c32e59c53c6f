"""Reading the notebooks of a class, and recognising the lesson or homework that each belongs to."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from .. import notebook_files, released
from ..homework.key import Assignment
from ..statements import Statement, split
from .listing import NO_SUBMISSION, File, Listing
from .platforms import Export, recognise
from .syllabus import PIPELINE, Lesson, lessons

_TICKET = re.compile(r"""^ASSIGNMENT\s*=\s*["']([\w-]+:\w*)["']""", re.MULTILINE)


@dataclass(eq=False)
class Submission:
    path: Path  # relative to the class's folder
    student: str  # the name of the row
    lesson: Lesson | None = None
    statements: list[Statement] = field(default_factory=list)
    modules: dict[str, bytes] = field(default_factory=dict)  # the .py files that the notebook may import
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # notes that name classmates, so not for the feedback
    export: Export | None = None
    handed_in_as: str = ""  # the student's name, as the platform or the path gives it
    # The rest is for homework.
    ticket: str | None = None  # empty if a homework notebook has lost its own
    assignment: Assignment | None = None
    refusal: str | None = None  # why it earns nothing without being run

    @property
    def checked(self) -> set[str]:
        return {exercise for statement in self.statements for exercise, _ in statement.checks}

    @property
    def defined(self) -> set[str]:
        return {name for statement in self.statements for name in statement.defines}


def read_all(listing: Listing, homeworks: Sequence[Lesson]) -> list[Submission]:
    """Read the notebooks, without naming their students. The other files are added to `listing.skipped`."""
    modules: dict[tuple[Path, str | None], list[tuple[str, File]]] = defaultdict(list)
    for file in listing.files:
        if file.path.suffix == ".py":
            uploader, name = _uploader_and_name(file)
            modules[file.path.parent, uploader].append((name, file))
    modules.pop((Path(), None), None)  # the class's own folder is nobody's
    found = []
    used = set()
    for file in listing.files:
        if notebook_files.is_notebook(file.content):
            submission = _read(file, homeworks)
            uploader, _ = _uploader_and_name(file)
            # The files are sorted, so Canvas's later upload of a module replaces the earlier one.
            for name, module in modules[file.path.parent, None] + modules[file.path.parent, uploader]:
                with contextlib.suppress(OSError):  # the student's import then fails, and that is reported
                    submission.modules[name] = module.content.read_bytes()
                    used.add(module)
            found.append(submission)
            used.add(file)
    listing.skipped |= {file.path: NO_SUBMISSION for file in listing.files if file not in used}
    return found


def by_lesson(submission: Submission) -> list[Submission]:
    """Return a submission once for each lesson that it counts for: a released lesson has become two."""
    if submission.lesson is None or submission.lesson.key:
        return [submission]
    own = submission.lesson.name
    parts = []
    for name in next((group for group in released.LESSONS.values() if own in group), [own]):
        lesson = lessons()[name]
        unchecked = [each for each in lesson.exercises.values() if each.id not in submission.checked]
        absent = [each.id for each in unchecked if each.answer not in submission.defined]
        if name == own or len(absent) < len(lesson.exercises):
            part = replace(
                submission, lesson=lesson, notes=[*submission.notes], warnings=[*submission.warnings]
            )
            if absent and _is_of_another_version(submission, lesson):
                part.notes.append(
                    f"It is from another version of the lesson, and has no {', '.join(absent)}."
                )
            parts.append(part)
    return parts


def _uploader_and_name(file: File) -> tuple[str | None, str]:
    """Return the student that a platform has put into a file's name, if any, and the file's own name."""
    export = recognise(file.path)
    return (export.label, export.original) if export and export.path == file.path else (None, file.path.name)


def _read(file: File, homeworks: Sequence[Lesson]) -> Submission:
    cells, damage = notebook_files.code_cells(file.content)
    submission = Submission(file.path, student="")
    if damage:
        submission.notes.append(damage)
    untouched = notebook_files.untouched(cells, file.content)
    for number, cell in enumerate(cells, 1):
        try:
            submission.statements += [replace(each, handed_out=cell in untouched) for each in split(cell)]
        except SyntaxError as error:
            line = f" in `{error.text.strip()[:80]}`" if error.text else ""
            submission.notes.append(f"Code cell {number} is not valid Python: {error.msg}{line}.")
    submission.ticket = _ticket(cells, submission)
    if submission.ticket is not None:
        submission.lesson = _homework_of(submission.ticket, file.path, homeworks)
        if submission.lesson is None:
            submission.notes.append("It is a homework notebook that fits none of the keys that were given.")
        return submission
    submission.lesson = _lesson_of(submission)
    if submission.lesson is None and not damage:
        submission.notes.append("It holds no exercise of this course.")
    return submission


def _ticket(cells: list[str], submission: Submission) -> str | None:
    """Return a homework notebook's ticket, which is empty if it is lost, or None for any other notebook."""
    if submission.checked:
        return None
    if match := _TICKET.search("\n".join(cells)):
        return match[1]
    return "" if submission.defined.issuperset(PIPELINE) else None


def _homework_of(ticket: str, path: Path, homeworks: Sequence[Lesson]) -> Lesson | None:
    if ticket:
        return next((each for each in homeworks if ticket.startswith(f"{each.name}:")), None)
    named = [each for each in homeworks if f"_{each.name}" in path.name] or homeworks
    return named[0] if len(named) == 1 else None


def _is_of_another_version(submission: Submission, lesson: Lesson) -> bool:
    given = [each for each in submission.statements if each.handed_out and not each.is_blank]
    return any(each.code not in lesson.given for each in given)


def _lesson_of(submission: Submission) -> Lesson | None:
    """Recognise the lesson by the checks that are called, then the answers defined, then the file name."""

    def evidence(lesson: Lesson) -> tuple[int, int, bool]:
        answers = {exercise.answer for exercise in lesson.exercises.values()}
        return (
            len(submission.checked & set(lesson.exercises)),
            len(submission.defined & answers),
            lesson.name in released.lessons_named_in(submission.path.name),
        )

    best = max(lessons().values(), key=evidence)
    return best if any(evidence(best)) else None
