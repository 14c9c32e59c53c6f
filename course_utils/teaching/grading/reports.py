"""The marks as a table, a page of feedback for each student, and a summary, in Markdown and in HTML."""

import csv
import re
from collections import Counter
from pathlib import Path
from typing import Any

import jinja2
from markdown_it import MarkdownIt

from ...lab import material
from ..homework.key import bug_definitions
from ..students import file_stem, one_line
from .marking import NOT_MARKED, Outcome
from .submissions import Submission
from .syllabus import Lesson

Results = dict[Submission, Outcome]
# A code span, which shows all as it is, or else a character that could start HTML, a link or a block.
_MARKUP = re.compile(r"((?<!`)`[^`]+`(?!`))|[\\`<\[]|&(?=#?\w+;)|^[#>*+|~=-]|(?<=^\d)[.)](?= )")
# Only what the templates use. It knows no HTML, links or pictures, so no text can become one.
_SYNTAX = ["heading", "list", "blockquote", "table", "backticks", "escape", "newline"]
_RENDERER = MarkdownIt("zero", {"breaks": True}).enable(_SYNTAX)


def write(out: Path, results: Results, lessons: list[Lesson], **facts: Any) -> None:
    """Write marks.csv, feedback/ and the summary, whose template also takes the `facts`."""
    students = by_student(results)
    rows = [_row(student, work, lessons) for student, work in students.items()]
    # The byte order mark tells Excel that this is UTF-8.
    with (out / "marks.csv").open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        table = csv.DictWriter(file, list(rows[0]), quoting=csv.QUOTE_NONNUMERIC)
        table.writeheader()
        table.writerows(rows)
    (out / "feedback").mkdir()
    taken: set[str] = set()
    for student, work in students.items():
        page = out / "feedback" / file_stem(student, taken)
        _write_page(page, "feedback.md", f"Feedback for {student}", work=work, not_marked=NOT_MARKED)
    counts: Counter[tuple[str, ...]] = Counter()  # of each status, by lesson and by exercise or bug
    mistakes: Counter[tuple[str, str]] = Counter()
    for each, outcome in results.items():
        name = each.lesson.name if each.lesson else ""
        mistakes.update((name, message) for message in outcome.broken)
        for place, (exercise, (status, message)) in enumerate(outcome.verdicts.items()):
            counts[name, each.assignment.bugs[place].name if each.assignment else exercise, status] += 1
            if status == "wrong" and not each.assignment:
                mistakes[exercise, message.partition("\n")[0]] += 1
    facts.update(results=results, lessons=lessons, counts=counts, mistakes=mistakes)
    _write_page(out / "summary", "summary.md", "The class", **facts)


def by_student(results: Results) -> dict[str, Results]:
    students: dict[str, Results] = {}
    for submission in sorted(results, key=lambda each: (each.student.casefold(), each.student)):
        students.setdefault(submission.student, {})[submission] = results[submission]
    return students


def ungraded(results: Results) -> list[Submission]:
    """Return the notebooks of the course that got no marks, through no fault of the student's."""
    return [each for each, outcome in results.items() if each.lesson and not outcome.verdicts]


def total(work: Results) -> int | None:
    """Return one student's mark, or None if it stays empty."""
    return None if ungraded(work) else sum(outcome.total for outcome in work.values())


def remarks(submission: Submission, outcome: Outcome) -> list[str]:
    """Return all that the instructor should know of a notebook."""
    return outcome.attempts + submission.warnings + submission.notes + outcome.notes


def _row(student: str, work: Results, lessons: list[Lesson]) -> dict[str, Any]:
    by_lesson = {each.lesson: outcome for each, outcome in work.items()}
    row: dict[str, Any] = {"student": _escape_formulas(student)}
    stretch = 0
    for lesson in lessons:
        outcome = by_lesson.get(lesson, Outcome())
        marks = {exercise: int(exercise in outcome.solved) for exercise in lesson.exercises}
        if lesson.assignments:
            marks |= {f"{lesson.name}-broken": len(outcome.broken), f"{lesson.name}-mark": outcome.total}
        row |= dict.fromkeys(marks) if lesson in by_lesson and not outcome.verdicts else marks
        stretch += len([name for name in outcome.solved if lesson.exercises[name].stretch])
    row |= {"total": total(work), "stretch": None if ungraded(work) else stretch}
    notes = list({each.sender.mismatch for each in work if each.sender.mismatch})
    notes += [note for each, outcome in work.items() for note in remarks(each, outcome)]
    notes += [f"No notebook of {lesson.title}." for lesson in lessons if lesson not in by_lesson]
    return row | {"notes": _escape_formulas(" ".join(notes)[:1000])}


def _escape_formulas(text: str) -> str:
    """Put a `'` before text that a spreadsheet would run as a formula.

    In some locales a `;` starts a new cell, so the text after one is escaped too.
    """
    return re.sub(r"(^|;)(?=[\s\"]*[=+\-@＝＋－＠])", r"\1'", one_line(text))  # noqa: RUF001


def _as_text(value: object) -> str:
    """Escape a value for Markdown. Names and messages come from students, so every value is."""
    text = one_line(value.as_posix() if isinstance(value, Path) else str(value)).strip()
    return _MARKUP.sub(lambda match: match[1] or f"\\{match[0]}", text)


_LOADER = jinja2.FileSystemLoader(Path(__file__).with_name("templates"))
_MARKDOWN = jinja2.Environment(loader=_LOADER, finalize=_as_text, trim_blocks=True)
_MARKDOWN.globals.update(bug_definitions=bug_definitions, number_of=material.number_of)
_HTML = jinja2.Environment(loader=_LOADER, autoescape=True)


def _write_page(stem: Path, template: str, title: str, **values: Any) -> None:
    text = _MARKDOWN.get_template(template).render(title=title, **values)
    page = _HTML.get_template("page.html").render(title=title, body=_RENDERER.render(text))
    stem.with_suffix(".md").write_text(text, encoding="utf-8", errors="replace")
    stem.with_suffix(".html").write_text(page, encoding="utf-8", errors="replace")
