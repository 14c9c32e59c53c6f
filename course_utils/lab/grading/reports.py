"""The marks as a table, a page of feedback for each student, and the class's commonest mistakes."""

import csv
import re
import textwrap
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from .marking import Outcome
from .submissions import Submission
from .syllabus import Exercise, Lesson

Results = dict[Submission, Outcome]
_STATUS_LABELS = {
    "solved": "✓ solved",
    "wrong": "✗ wrong",
    "open": "○ not answered",
    "missing": "○ not found",
}


def write(out: Path, results: Results, lessons: list[Lesson], skipped: list[Path]) -> None:
    """Write marks.csv, feedback/ and summary.md into the folder `out`."""
    students: dict[str, Results] = {}
    for submission in sorted(results, key=lambda each: (each.student.casefold(), each.student)):
        students.setdefault(submission.student, {})[submission] = results[submission]
    exercises = [exercise for lesson in lessons for exercise in lesson.exercises.values()]
    # The byte order mark tells Excel that this is UTF-8.
    with (out / "marks.csv").open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        table = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        table.writerow(["student", *(exercise.id for exercise in exercises), "total", "stretch", "notes"])
        table.writerows(_row(student, work, lessons) for student, work in students.items())
    (out / "feedback").mkdir()
    taken: set[str] = set()
    for student, work in students.items():
        _write_page(out / "feedback" / _file_name(student, taken), _feedback(student, work))
    _write_page(out / "summary.md", _summary(results, exercises, skipped))


def ungraded(results: Results) -> list[Submission]:
    """Return the notebooks of the course that got no marks, through no fault of the student's."""
    return [each for each, outcome in results.items() if each.lesson and not outcome.verdicts]


def _row(student: str, work: Results, lessons: list[Lesson]) -> list[str | int]:
    solved = {exercise for outcome in work.values() for exercise in outcome.solved}
    ungraded_lessons = {each.lesson for each in ungraded(work)}
    marks: list[str | int] = []
    stretch = 0
    for lesson in lessons:
        for exercise in lesson.exercises.values():
            if lesson in ungraded_lessons:
                marks.append("")
            elif exercise.id in solved:
                marks.append(1)
                if exercise.stretch:
                    stretch += 1
            else:
                marks.append(0)
    totals: list[str | int] = ["", ""] if ungraded_lessons else [len(solved), stretch]
    notes = [note for each, outcome in work.items() for note in each.notes + outcome.notes]
    handed_in = {each.lesson for each in work}
    notes += [f"No notebook of lesson {lesson.number}." for lesson in lessons if lesson not in handed_in]
    return [_escape_formulas(student), *marks, *totals, _escape_formulas(" ".join(notes)[:1000])]


def _escape_formulas(text: str) -> str:
    """Put a `'` before text that a spreadsheet would run as a formula.

    In some locales a `;` starts a new cell, so the text after one is escaped too.
    """
    return re.sub(r"(^|;)(?=[\s\"]*[=+\-@＝＋－＠])", r"\1'", one_line(text))  # noqa: RUF001


def one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _file_name(student: str, taken: set[str]) -> str:
    """Make a name that every file system accepts, and add it to `taken`, which ignores case."""
    stem = re.sub(r"[^\w-]+", "_", student.removesuffix(".ipynb")).strip("_-")[:60] or "student"
    if re.fullmatch(r"con|prn|aux|nul|(com|lpt)\d", stem, re.IGNORECASE):  # reserved on Windows
        stem += "_"
    name = stem
    number = 1
    while name.casefold() in taken:
        number += 1
        name = f"{stem}-{number}"
    taken.add(name.casefold())
    return f"{name}.md"


def _feedback(student: str, work: Results) -> Iterator[str]:
    yield f"# Feedback for {one_line(student)}"
    for submission, outcome in work.items():
        score = f": {len(outcome.solved)} of {len(outcome.verdicts)}" if outcome.verdicts else ""
        yield f"## {one_line(submission.path.as_posix())}{score}"
        yield from submission.notes + outcome.notes
        if submission.lesson is None:
            continue
        for name, verdict in outcome.verdicts.items():
            yield f"### {_title(submission.lesson.exercises[name])}: {_STATUS_LABELS[verdict.status]}"
            if verdict.status != "open":
                yield textwrap.indent(verdict.message, "> ")


def _title(exercise: Exercise) -> str:
    return f"{exercise.id} (stretch)" if exercise.stretch else exercise.id


def _summary(results: Results, exercises: list[Exercise], skipped: list[Path]) -> Iterator[str]:
    yield "# The class"
    rows = ["| Exercise | Solved | Wrong | No answer |", "|---|---|---|---|"]
    mistakes: Counter[tuple[str, str]] = Counter()
    for exercise in exercises:
        verdicts = [each.verdicts[exercise.id] for each in results.values() if exercise.id in each.verdicts]
        count = Counter(verdict.status for verdict in verdicts)
        unanswered = count["open"] + count["missing"]
        rows.append(f"| {_title(exercise)} | {count['solved']} | {count['wrong']} | {unanswered} |")
        for verdict in verdicts:
            if verdict.status == "wrong":
                first_line = verdict.message.split("\n")[0]
                mistakes[exercise.id, first_line] += 1
    yield "\n".join(rows)

    yield "## Commonest mistakes"
    lines = [f"- {count} × **{name}**: {message}" for (name, message), count in mistakes.most_common(20)]
    yield "\n".join(lines) or "No answer was wrong."

    notes = [
        f"{submission.path.as_posix()}: {note}"
        for submission, outcome in results.items()
        for note in submission.notes + outcome.notes
    ]
    notes += [f"{path.as_posix()}: Passed over, since it is no submission." for path in skipped]
    if notes:
        yield "## To look at"
        yield "\n".join(f"- {one_line(note)}" for note in notes)


def _write_page(path: Path, paragraphs: Iterator[str]) -> None:
    path.write_text("\n\n".join(paragraphs) + "\n", encoding="utf-8", errors="replace")
