"""The marks as a table, a page of feedback for each student, and the class's commonest mistakes."""

import csv
import re
import textwrap
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from .. import material
from ..homework.key import catalogue
from ..students import file_stem, one_line
from .marking import NOT_MARKED, Outcome
from .submissions import Submission
from .syllabus import Exercise, Lesson

Results = dict[Submission, Outcome]
_STATUS_LABELS = {
    "solved": "✓ solved",
    "wrong": "✗ wrong",
    "open": "○ not answered",
    "missing": "○ not found",
}


def write(out: Path, results: Results, lessons: list[Lesson], skipped: dict[Path, str]) -> None:
    """Write marks.csv, feedback/ and summary.md into the folder `out`. `skipped` holds a reason for each."""
    students: dict[str, Results] = {}
    for submission in sorted(results, key=lambda each: (each.student.casefold(), each.student)):
        students.setdefault(submission.student, {})[submission] = results[submission]
    columns = [column for lesson in lessons for column in _columns(lesson)]
    # The byte order mark tells Excel that this is UTF-8.
    with (out / "marks.csv").open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        table = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        table.writerow(["student", *columns, "total", "stretch", "notes"])
        table.writerows(_row(student, work, lessons) for student, work in students.items())
    (out / "feedback").mkdir()
    taken: set[str] = set()
    for student, work in students.items():
        name = file_stem(student.removesuffix(".ipynb"), taken)
        _write_page(out / "feedback" / f"{name}.md", _feedback(student, work))
    _write_page(out / "summary.md", _summary(results, lessons, skipped))


def ungraded(results: Results) -> list[Submission]:
    """Return the notebooks of the course that got no marks, through no fault of the student's."""
    return [each for each, outcome in results.items() if each.lesson and not outcome.verdicts]


def remarks(submission: Submission, outcome: Outcome) -> list[str]:
    """Return all that the instructor should know of a notebook."""
    return submission.warnings + outcome.warnings + submission.notes + outcome.notes


def _columns(lesson: Lesson) -> list[str]:
    return (
        [*lesson.exercises, f"{lesson.name}-broken", f"{lesson.name}-mark"]
        if lesson.key
        else [*lesson.exercises]
    )


def _row(student: str, work: Results, lessons: list[Lesson]) -> list[str | int]:
    by_lesson = {each.lesson: outcome for each, outcome in work.items()}
    ungraded_lessons = {each.lesson for each in ungraded(work)}
    marks: list[str | int] = []
    total = 0
    stretch = 0
    for lesson in lessons:
        if lesson in ungraded_lessons:
            marks += [""] * len(_columns(lesson))
            continue
        outcome = by_lesson.get(lesson, Outcome())
        marks += [int(exercise in outcome.solved) for exercise in lesson.exercises]
        if lesson.key:
            marks += [len(outcome.broken), outcome.total]
        total += outcome.total
        stretch += len([name for name in outcome.solved if lesson.exercises[name].stretch])
    totals: list[str | int] = ["", ""] if ungraded_lessons else [total, stretch]
    notes = [note for each, outcome in work.items() for note in remarks(each, outcome)]
    notes += [f"No notebook of {lesson.title}." for lesson in lessons if lesson not in by_lesson]
    return [_escape_formulas(student), *marks, *totals, _escape_formulas(" ".join(notes)[:1000])]


def _escape_formulas(text: str) -> str:
    """Put a `'` before text that a spreadsheet would run as a formula.

    In some locales a `;` starts a new cell, so the text after one is escaped too.
    """
    return re.sub(r"(^|;)(?=[\s\"]*[=+\-@＝＋－＠])", r"\1'", one_line(text))  # noqa: RUF001


def _feedback(student: str, work: Results) -> Iterator[str]:
    yield f"# Feedback for {one_line(student)}"
    for submission, outcome in work.items():
        score = f": {outcome.total} of {len(outcome.verdicts)}" if outcome.verdicts else ""
        yield f"## {one_line(submission.path.as_posix())}{score}"
        yield from submission.notes + outcome.notes
        if submission.lesson is None:
            continue
        for name, verdict in outcome.verdicts.items():
            if verdict == NOT_MARKED:
                continue
            yield f"### {_title(submission.lesson.exercises[name])}: {_STATUS_LABELS[verdict.status]}"
            if verdict.status != "open":
                yield textwrap.indent(verdict.message, "> ")
        if outcome.broken:
            yield "### What worked before, and now costs a mark"
            yield "\n".join(f"- {one_line(message)}" for message in outcome.broken)


def _title(exercise: Exercise) -> str:
    return f"{exercise.id} (stretch)" if exercise.stretch else exercise.id


def _summary(results: Results, lessons: list[Lesson], skipped: dict[Path, str]) -> Iterator[str]:
    yield "# The class"
    if exercises := [each for lesson in lessons if not lesson.key for each in lesson.exercises.values()]:
        yield from _exercise_counts(results, exercises)
    for lesson in lessons:
        if lesson.key:
            yield from _bug_counts({each: results[each] for each in results if each.lesson is lesson}, lesson)
    notes = [
        f"{submission.path.as_posix()}: {note}"
        for submission, outcome in results.items()
        for note in remarks(submission, outcome)
    ]
    passed_over = [f"{path.as_posix()}: Passed over, since {skipped[path]}." for path in sorted(skipped)]
    for heading, lines in [("## To look at", notes), ("## Passed over", passed_over)]:
        if lines:
            yield heading
            yield "\n".join(f"- {one_line(line)}" for line in lines)


def _bug_counts(results: Results, homework: Lesson) -> Iterator[str]:
    counts: dict[str, Counter[str]] = {name: Counter() for name in catalogue()}
    for submission, outcome in results.items():
        bugs = submission.assignment.bugs if submission.assignment else []
        for bug, verdict in zip(bugs, outcome.verdicts.values(), strict=False):
            counts[bug.name][verdict.status] += 1
    rows = ["| Bug | Lesson | Fixed | Not fixed | Could not be marked |", "|---|---|---|---|---|"]
    for name, entry in catalogue().items():
        if count := counts[name]:
            counted = f"{count['solved']} | {count['wrong']} | {count['missing']}"
            rows.append(f"| {entry['what']} | {material.number_of(entry['lesson'])} | {counted} |")
    yield f"## Homework {homework.name}"
    yield "\n".join(rows)
    if broken := Counter(message for outcome in results.values() for message in outcome.broken):
        yield "What the students broke:"
        yield "\n".join(f"- {count} × {one_line(message)}" for message, count in broken.most_common(20))


def _exercise_counts(results: Results, exercises: list[Exercise]) -> Iterator[str]:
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


def _write_page(path: Path, paragraphs: Iterator[str]) -> None:
    """Write Markdown. Names and error messages come from students, so HTML, links and pictures stay text."""
    text = "\n\n".join(paragraphs) + "\n"
    text = re.sub(r"<(?=[A-Za-z/!?])", "&lt;", text).replace("](", "]\\(").replace("![", "!\\[")
    path.write_text(text, encoding="utf-8", errors="replace")
