"""Reading the notebooks of a class, and recognising the lesson or homework that each belongs to."""

import contextlib
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...lab import notebook_files, released
from ...lab.statements import Statement, split
from ..homework.key import Assignment
from . import senders
from .listing import EMPTY, HIDDEN, NO_SUBMISSION, Listing
from .senders import Sender
from .syllabus import PIPELINE, Lesson, lessons

_TICKET = re.compile(r"""^ASSIGNMENT\s*=\s*["']([^"'\s:]+:[0-9a-f]{12})["']""", re.MULTILINE)


@dataclass(eq=False)
class Submission:
    path: Path  # relative to the class's folder. It has no parts for a student of a key who sent nothing.
    sender: Sender
    lesson: Lesson | None = None
    statements: list[Statement] = field(default_factory=list)
    modules: dict[str, bytes] = field(default_factory=dict)  # the .py files that the notebook may import
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # notes that name classmates, so not for the feedback
    # The rest is for homework.
    ticket: str | None = None  # empty if a homework notebook has lost its own
    assignment: Assignment | None = None
    refusal: str | None = None  # why it earns nothing without being run

    @property
    def student(self) -> str:
        return self.sender.label

    @property
    def checked(self) -> set[str]:
        return {exercise for statement in self.statements for exercise, _ in statement.checks}

    @property
    def defined(self) -> set[str]:
        return {name for statement in self.statements for name in statement.defines}


def read_all(listing: Listing, homeworks: Sequence[Lesson], has_gradebook: bool) -> list[Submission]:
    """Return the notebooks, and an empty submission for each sender without one.

    The other files are added to `listing.skipped`.
    """
    notebooks = {path for path, place in listing.files.items() if notebook_files.is_notebook(place)}
    paths_of = senders.identify(listing, notebooks, [each.name for each in homeworks], has_gradebook)
    found = []
    unused = set(listing.files) - notebooks
    for sender, paths in paths_of.items():
        own = [_read(path, listing.files[path], sender, homeworks) for path in paths if path in notebooks]
        modules = [path for path in paths if path.suffix == ".py" and path in listing.files]
        for each, module in itertools.product(own, modules):
            if module.parent == each.path.parent:
                unused.discard(module)
                with contextlib.suppress(OSError):  # the student's import then fails, and that is reported
                    each.modules[senders.own_name(module)] = listing.files[module].read_bytes()
        found += [part for each in own for part in _by_lesson(each)]
        reasons = {path: listing.skipped.get(path, NO_SUBMISSION) for path in paths}
        if not own and not (has_gradebook and set(reasons.values()) <= {EMPTY, HIDDEN}):
            unread = [path for path in paths if reasons[path] not in (NO_SUBMISSION, HIDDEN)]
            notes = [f"{path.name} was not read, since {reasons[path]}." for path in unread[:3]]
            found.append(Submission(paths[0], sender, notes=notes or ["No notebook was handed in."]))
    listing.skipped |= dict.fromkeys(unused, NO_SUBMISSION)
    return sorted(found, key=lambda each: each.path)


def _by_lesson(submission: Submission) -> list[Submission]:
    """Return a submission once for each lesson that it counts for: a released lesson has become two."""
    if submission.lesson is None or submission.lesson.assignments:
        return [submission]
    own = submission.lesson.name
    given = [each for each in submission.statements if each.handed_out and not each.is_blank]
    is_todays = bool(given) and all(each.code in submission.lesson.given for each in given)
    if is_todays and submission.checked <= set(submission.lesson.exercises):
        return [submission]  # another lesson's answer in it is only a helper
    parts = []
    for name in next((group for group in released.LESSONS.values() if own in group), [own]):
        lesson = lessons()[name]
        unchecked = [each for each in lesson.exercises.values() if each.id not in submission.checked]
        absent = [each.id for each in unchecked if each.answer not in submission.defined]
        if name == own or len(absent) < len(lesson.exercises):
            notes = [*submission.notes]
            if absent and any(each.code not in lesson.given for each in given):
                notes.append(f"It is from another version of the lesson, and has no {', '.join(absent)}.")
            parts.append(replace(submission, lesson=lesson, notes=notes, warnings=[]))
    return parts


def _read(path: Path, place: Path, sender: Sender, homeworks: Sequence[Lesson]) -> Submission:
    cells, damage = notebook_files.code_cells(place)
    submission = Submission(path, sender, notes=[damage] if damage else [])
    if sender.platform == "Canvas" and senders.is_late(path):
        submission.notes.append("Canvas marks it as late.")
    untouched = notebook_files.untouched(cells, place)
    exercises = {name for lesson in lessons().values() for name in lesson.exercises}
    for number, cell in enumerate(cells, 1):
        try:
            for each in split(cell):
                # A call of `check` that names no exercise is the student's own function.
                checks = tuple(check for check in each.checks if check[0] in exercises)
                submission.statements.append(replace(each, checks=checks, handed_out=cell in untouched))
        except SyntaxError as error:
            line = f" in `{error.text.strip()[:80]}`" if error.text else ""
            submission.notes.append(f"Code cell {number} is not valid Python: {error.msg}{line}.")
    ticket = _TICKET.search("\n".join(cells))
    if ticket or (submission.defined.issuperset(PIPELINE) and not submission.checked):
        submission.ticket = ticket[1] if ticket else ""
        submission.lesson = _homework_of(submission.ticket, path, homeworks)
        if submission.lesson is None:
            submission.notes.append("It is a homework notebook that fits none of the keys that were given.")
    else:
        submission.lesson = _lesson_of(submission)
        if submission.lesson is None and not damage:
            submission.notes.append("It holds no exercise of this course.")
    return submission


def _homework_of(ticket: str, path: Path, homeworks: Sequence[Lesson]) -> Lesson | None:
    if ticket:
        return next((each for each in homeworks if ticket.startswith(f"{each.name}:")), None)
    named = [each for each in homeworks if f"_{each.name}" in path.name] or homeworks
    return named[0] if len(named) == 1 else None


def _lesson_of(submission: Submission) -> Lesson | None:
    """Recognise the lesson by the checks that are called, then the answers defined, then the file name."""

    def evidence(lesson: Lesson) -> tuple[int, int, bool]:
        answers = {exercise.answer for exercise in lesson.exercises.values()}
        is_named = lesson.name in released.lessons_named_in(submission.path.name)
        return len(submission.checked & set(lesson.exercises)), len(submission.defined & answers), is_named

    best = max(lessons().values(), key=evidence)
    return best if any(evidence(best)) else None
