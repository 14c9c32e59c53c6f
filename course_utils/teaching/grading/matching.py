"""Finding each sender in the gradebook, and the assignment against which a homework notebook is marked."""

import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import TypeVar

from ..class_list import Student
from ..homework.key import Assignment, Key
from ..students import spellings, words
from .plan import plan
from .senders import Sender
from .submissions import Submission
from .syllabus import Lesson

Person = TypeVar("Person")
_ADVICE = "Put it in a folder that is named by its student's id, and grade again."


def to_gradebook(found: list[Submission], students: list[Student]) -> list[Submission]:
    """Give each sender the one row that has their id. Returns `found`, and the students who are not in it.

    Moodle's gradebook has no id that its downloads have. There a name counts, if no two people share it.
    """
    by_id = _index([(student, _ids(student)) for student in students])
    by_name = _index([(student, spellings(student.name)) for student in students])
    is_worksheet = any("identifier" in student.ids for student in students)
    senders = {each.sender for each in found}
    namesakes = Counter(_plain(sender.name) for sender in senders)
    for sender in senders:
        rows = [student for each in sender.ids for student in by_id[each]]
        goes_by_name = sender.platform == "Moodle" and not is_worksheet
        if goes_by_name:
            rows = by_name[_plain(sender.name)]
        if len(rows) != 1:
            sender.mismatch = f"In the gradebook it fits {' and '.join(map(_label, rows)) or 'nobody'}."
        elif goes_by_name and namesakes[_plain(sender.name)] > 1:
            sender.mismatch = (
                f"Several participants have this name, and the gradebook has only {_label(rows[0])}."
            )
        else:
            sender.label = _label(rows[0])
            sender.name = rows[0].name
            sender.ids = _ids(rows[0])
            sender.line = rows[0].line
    present = {sender.line for sender in senders}
    absent = [Sender(_label(each), line=each.line) for each in students if each.line not in present]
    return found + [Submission(Path(), sender, is_absent=True) for sender in absent]


def to_key(
    found: list[Submission], homework: Lesson, skipped: dict[Path, str], has_gradebook: bool
) -> list[Submission]:
    """Match a homework's notebooks to its key. Without a gradebook, the key also names the rows."""
    key = homework.key
    assert key is not None
    tickets = {each.ticket for each in key.assignments}
    notebooks = [each for each in found if each.lesson is homework]
    with_own = {each.sender for each in notebooks if each.ticket in tickets}
    foreign = [each for each in notebooks if each.ticket and each.ticket not in tickets]
    if foreign and not with_own:
        raise ValueError(f"{foreign[0].path} was made with another key called {key.homework}. Give that key.")
    skipped |= {each.path: "another key made it" for each in foreign if each.sender in with_own}
    found = [each for each in found if each not in foreign or each.sender not in with_own]
    known = _settle(found, homework, key)
    if not has_gradebook:
        for sender, assignment in known.items():
            sender.label = assignment.student
        # Someone unknown who has nothing to mark gets no row, as they may be any student of the key.
        strays = [
            each for each in found if not each.statements and each.sender not in known and each.path.parts
        ]
        skipped |= {each.path: "it has no code, and fits no one student of the key" for each in strays}
        found = [each for each in found if each not in strays]
        present = {each.student for each in found}
        absent = [
            Sender(each.student, each.student) for each in key.assignments if each.student not in present
        ]
        found += [Submission(Path(), sender, notes=["Nothing was handed in."]) for sender in absent]
    _warn_of_equal_code([each for each in notebooks if each.assignment], homework)
    return found


def _settle(found: list[Submission], homework: Lesson, key: Key) -> dict[Sender, Assignment]:
    """Give each notebook its assignment or a refusal, and return who each known sender is.

    The ticket in a notebook says whom it was written for. If it came from another student, it earns nothing.
    """
    stems = [(each, each.file.removesuffix(f"_{key.homework}.ipynb")) for each in key.assignments]
    by_name = _index(
        [(each, spellings(each.name) | {_plain(each.student), _plain(stem)}) for each, stem in stems]
    )
    by_id = _index([(each, _ids(each)) for each in key.assignments])
    candidates = {}
    for sender in {each.sender for each in found}:
        named = by_name[_plain(sender.name)]
        numbered = list({match.ticket: match for each in sender.ids for match in by_id[each]}.values())
        candidates[sender] = [each for each in named if each in numbered] or named or numbered
    known = {sender: matches[0] for sender, matches in candidates.items() if len(matches) == 1}

    owners = {each.ticket: each for each in key.assignments}
    notebooks = [each for each in found if each.lesson is homework]
    claimants = _index([(each.sender, {each.ticket or ""}) for each in notebooks])
    for each in notebooks:
        sender = each.sender
        owner = owners.get(each.ticket or "")
        rivals = [other for other in claimants[each.ticket or ""] if other is not sender]
        if owner is None and each.ticket:
            each.warnings.append("Not graded: it was made with another key of the same name. Give that key.")
        elif owner is None and sender not in known:
            each.warnings.append(f"Not graded: neither its name nor its code says whose it is. {_ADVICE}")
        elif owner is None:
            each.assignment = known[sender]
            each.notes.append("Its line `ASSIGNMENT = ...` is missing or changed.")
        elif known.get(sender) is owner:
            each.assignment = owner
        elif owner in map(known.get, rivals) or (candidates[sender] and owner not in candidates[sender]):
            each.refusal = "This notebook was assigned to another student, so it earns no marks."
            each.warnings.append(f"It is the notebook that was assigned to {owner.student}.")
        elif any(owner in (candidates[other] or [owner]) for other in rivals):
            each.warnings.append(
                f"Not graded: several people handed in the notebook of {owner.student}. {_ADVICE}"
            )
        else:
            each.assignment = owner
            if not candidates[sender]:
                each.warnings.append(
                    f"{sender.label!r} is not in the class list. It was taken for {owner.student}, whose "
                    "notebook it is. Check that they are the same person."
                )
    return {each.sender: each.assignment for each in notebooks if each.assignment} | known


def _warn_of_equal_code(notebooks: list[Submission], homework: Lesson) -> None:
    """No two students are given the same code, so two equal pipelines have a common source."""
    by_code = defaultdict(list)
    for each in notebooks:
        needed = plan(each.statements, homework).needed
        by_code[frozenset(re.sub(r"\d+(\.\d+)?", "0", statement.code) for statement in needed)].append(each)
    for code, group in by_code.items():
        for each in group if code else []:
            if others := ", ".join(sorted({other.student for other in group} - {each.student})):
                each.warnings.append(f"Apart from its numbers, its pipeline equals that of {others}.")


def _index(entries: list[tuple[Person, set[str]]]) -> dict[str, list[Person]]:
    index = defaultdict(list)
    for person, keys in entries:
        for key in keys:
            index[key].append(person)
    return index


def _ids(student: Student | Assignment) -> set[str]:
    """Return the ids in the forms that a `Sender` has. A spreadsheet drops leading zeros, so none counts."""
    values = [form for value in student.ids.values() for form in (value, value.partition("@")[0])]
    numbers = {title: re.sub(r"^\D+", "", student.ids.get(title, "")) for title in ("id", "identifier")}
    titled = {f"{title}={number}" for title, number in numbers.items() if number}
    return titled | {value.casefold().lstrip("0") for value in values}


def _label(student: Student) -> str:
    return f"{student.name} ({next(iter(student.ids.values()), f'row {student.line}')})"


def _plain(text: str) -> str:
    return "".join(words(text))
