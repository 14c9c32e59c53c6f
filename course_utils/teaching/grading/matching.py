"""Finding each sender in the gradebook, and the assignment against which a homework notebook is marked."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

from ..class_list import Student
from ..homework.key import Assignment
from ..students import plain, plain_id, spellings
from .plan import plan
from .senders import Sender
from .submissions import Submission
from .syllabus import Lesson

Person = TypeVar("Person")
_ADVICE = "Put it in a folder that is named by its student's id, and grade again."


def to_gradebook(senders: set[Sender], students: list[Student]) -> None:
    """Give each sender the one row that has their id, or else the reason for having none.

    Moodle's gradebook has no id that its downloads have. There a name counts, if no two people share it.
    """
    by_id = _index((student, _ids(student)) for student in students)
    by_name = _index((student, spellings(student.name)) for student in students)
    is_worksheet = any("identifier" in student.ids for student in students)
    namesakes = Counter(plain(sender.name) for sender in senders)
    for sender in senders:
        goes_by_name = sender.platform == "Moodle" and not is_worksheet
        rows = by_name[plain(sender.name)] if goes_by_name else by_id[sender.id]
        labels = [f"{row.name} ({next(iter(row.ids.values()), f'row {row.line}')})" for row in rows]
        if len(rows) != 1:
            sender.mismatch = f"In the gradebook it fits {' and '.join(labels) or 'nobody'}."
        elif goes_by_name and namesakes[plain(sender.name)] > 1:
            sender.mismatch = f"Several participants have this name, and the gradebook only {labels[0]}."
        else:
            sender.label = labels[0]
            sender.row = rows[0]


def to_key(found: list[Submission], homework: Lesson) -> list[Submission]:
    """Give each notebook of a homework its assignment or a refusal, and each sender their name in the key.

    Returns an empty submission for each student of the key who can have sent nothing.
    """
    candidates = _candidates({each.sender for each in found}, homework)
    owners = {each.ticket: each for each in homework.assignments}
    notebooks = [each for each in found if each.lesson is homework]
    claimants = _index((each.sender, {each.ticket or ""}) for each in notebooks)
    for each in notebooks:
        rivals = [candidates[other] for other in claimants[each.ticket or ""] if other is not each.sender]
        _settle(each, owners.get(each.ticket or ""), candidates[each.sender], rivals)
    # A ticket says which bugs to mark. It cannot say who an unknown sender is, since anyone may copy it.
    settled = {x.sender: [x.assignment] for x in notebooks if x.assignment and candidates[x.sender]}
    for sender, matches in (candidates | settled).items():
        if len(matches) == 1 and not sender.row and not sender.mismatch:
            sender.label = matches[0].student
    _warn_of_equal_code([each for each in notebooks if each.assignment], homework)
    present = {match.ticket for matches in (candidates | settled).values() for match in matches}
    present |= {each.ticket for each in notebooks if each.ticket and not each.refusal}  # it may yet be theirs
    absent = [Sender(each.student, each.student) for each in owners.values() if each.ticket not in present]
    return [Submission(Path(), sender, notes=["Nothing was handed in."]) for sender in absent]


def _candidates(senders: set[Sender], homework: Lesson) -> dict[Sender, list[Assignment]]:
    """Return the students of the key whom each sender may be, by their name, file or id."""
    names = [(each, each.file.removesuffix(f"_{homework.name}.ipynb")) for each in homework.assignments]
    by_name = _index((each, spellings(each.name) | {plain(each.student), plain(to)}) for each, to in names)
    by_id = _index((each, _ids(each)) for each in homework.assignments)
    candidates = {}
    for sender in senders:
        named = by_name[plain((sender.row or sender).name)]
        ids = _ids(sender.row) if sender.row else {sender.id}
        numbered = list({match.ticket: match for each in ids for match in by_id[each]}.values())
        candidates[sender] = [each for each in named if each in numbered] or named or numbered
    return candidates


def _settle(
    notebook: Submission, owner: Assignment | None, own: list[Assignment], rivals: list[list[Assignment]]
) -> None:
    """Compare the `owner` of a notebook's ticket with who its sender may be, and who any others may be."""
    warn = notebook.warnings.append
    if owner is None and notebook.ticket:
        warn("Not graded: it was made with another key of the same name. Give that key.")
    elif owner is None and len(own) != 1:
        warn(f"Not graded: neither its name nor its code says whose it is. {_ADVICE}")
    elif owner is None:
        notebook.assignment = own[0]
        notebook.notes.append("Its line `ASSIGNMENT = ...` is missing or changed.")
    elif own != [owner] and ([owner] in rivals or (own and owner not in own)):
        notebook.refusal = "This notebook was assigned to another student, so it earns no marks."
        warn(f"It is the notebook that was assigned to {owner.student}.")
    elif own != [owner] and any(owner in rival or not rival for rival in rivals):
        warn(f"Not graded: several people handed in the notebook of {owner.student}. {_ADVICE}")
    else:
        notebook.assignment = owner
        if not own:
            warn(f"Its sender is not in the class list, and keeps the mark. It was set for {owner.student}.")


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


def _index(entries: Iterable[tuple[Person, set[str]]]) -> dict[str, list[Person]]:
    index = defaultdict(list)
    for person, keys in entries:
        for key in keys:
            index[key].append(person)
    return index


def _ids(student: Student | Assignment) -> set[str]:
    """Return the ids in the forms that `Sender.id` has."""
    values = [form for value in student.ids.values() for form in (value, value.partition("@")[0])]
    titled = {f"id={plain_id(student.ids['id'])}"} if "id" in student.ids else set()
    titled.update(f"identifier={number}" for number in re.findall(r"\d+$", student.ids.get("identifier", "")))
    return titled | set(map(plain_id, values))
