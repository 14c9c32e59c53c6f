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
_WORDS = {"solved": "✓ solved", "wrong": "✗ wrong", "open": "○ not answered", "missing": "○ not found"}


def write(out: Path, results: Results, lessons: list[Lesson], passed_over: list[Path]) -> None:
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
        _page(out / "feedback" / _file_name(student, taken), _feedback(student, work))
    _page(out / "summary.md", _summary(results, exercises, passed_over))


def _row(student: str, work: Results, lessons: list[Lesson]) -> list[str | int]:
    solved = {exercise for outcome in work.values() for exercise in outcome.solved}
    ungraded = {each.lesson for each, outcome in work.items() if each.lesson and not outcome.verdicts}
    marks: list[str | int] = [
        "" if lesson in ungraded else int(exercise in solved)
        for lesson in lessons
        for exercise in lesson.exercises
    ]
    stretch = sum(
        each.stretch and each.id in solved for lesson in lessons for each in lesson.exercises.values()
    )
    notes = [note for each, outcome in work.items() for note in each.notes + outcome.notes]
    handed_in = {each.lesson for each in work}
    notes += [f"No notebook of lesson {lesson.number}." for lesson in lessons if lesson not in handed_in]
    totals: list[str | int] = ["", ""] if ungraded else [len(solved), stretch]
    return [_as_text(student), *marks, *totals, _as_text(" ".join(notes)[:1000])]


def _as_text(text: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, and in some countries a `;` starts a cell."""
    return re.sub(r"(^|;)(?=[\s\"]*[=+\-@＝＋－＠])", r"\1'", one_line(text))  # noqa: RUF001


def one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _file_name(student: str, taken: set[str]) -> str:
    """A name that every file system accepts, and that is unique even where case does not count."""
    stem = re.sub(r"[^\w-]+", "_", student.removesuffix(".ipynb")).strip("_-")[:60] or "student"
    if re.fullmatch(r"con|prn|aux|nul|(com|lpt)\d", stem, re.IGNORECASE):
        stem += "_"
    name, number = stem, 1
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
        for exercise, verdict in outcome.verdicts.items():
            optional = " (stretch)" * bool(
                submission.lesson and submission.lesson.exercises[exercise].stretch
            )
            yield f"### {exercise}{optional}: {_WORDS[verdict.status]}"
            if verdict.status != "open":
                yield textwrap.indent(verdict.message, "> ")


def _summary(results: Results, exercises: list[Exercise], passed_over: list[Path]) -> Iterator[str]:
    yield "# The class"
    rows = ["| Exercise | Solved | Wrong | No answer |", "|---|---|---|---|"]
    mistakes: Counter[tuple[str, str]] = Counter()
    for exercise in exercises:
        verdicts = [each.verdicts[exercise.id] for each in results.values() if exercise.id in each.verdicts]
        count = Counter(verdict.status for verdict in verdicts)
        name = exercise.id + " (stretch)" * exercise.stretch
        rows.append(f"| {name} | {count['solved']} | {count['wrong']} | {count['open'] + count['missing']} |")
        mistakes.update(
            (exercise.id, each.message.split("\n")[0]) for each in verdicts if each.status == "wrong"
        )
    yield "\n".join(rows)
    yield "## Commonest mistakes"
    lines = [f"- {count} × **{name}**: {message}" for (name, message), count in mistakes.most_common(20)]
    yield "\n".join(lines) or "No answer was wrong."
    lines = [
        f"- {one_line(f'{each.path.as_posix()}: {note}')}"
        for each, outcome in results.items()
        for note in each.notes + outcome.notes
    ]
    lines += [
        f"- {one_line(path.as_posix())}: Passed over, since it is no submission." for path in passed_over
    ]
    if lines:
        yield "## To look at"
        yield "\n".join(lines)


def _page(path: Path, paragraphs: Iterator[str]) -> None:
    path.write_text("\n\n".join(paragraphs) + "\n", encoding="utf-8", errors="replace")
