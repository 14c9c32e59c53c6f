"""Assigning a homework to a class, or to the students who have joined it since."""

import hashlib
import secrets
from collections import Counter
from pathlib import Path

from ...lab import handout
from ...lab.files import write_in_one_step
from ..class_list import ClassList, Student
from ..students import file_stem, plain_id, spellings
from . import choosing, writing
from .key import Assignment, Key, load, save


def assign(
    class_file: Path,
    out: Path,
    key_file: Path | None = None,
    bugs: int | None = None,
    encoding: str | None = None,
    install_from: str | None = None,
) -> bool:
    """Write the notebooks that `out` lacks, and add their students to the key. See docs/homework.md."""
    url = None if install_from is None else handout.pip_url(install_from)
    listed = ClassList(class_file, encoding)
    remarks = listed.remarks
    students = _without_repeats(listed.students, remarks)
    if key_file is None:
        key_file = Path(f"{out if out.name not in ('', '..') else out.resolve()}-key.json")
    key = _open_key(key_file, out, bugs)
    newcomers, absent = _compare(students, key, remarks)
    namesakes = Counter(each.name.casefold() for group in (key.assignments, newcomers) for each in group)
    for student in newcomers:
        label = _label(student, key, has_namesake=namesakes[student.name.casefold()] > 1)
        key.assignments.append(choosing.choose(key, student, label))
        if label != student.name:
            remarks.append(f"several students are called {student.name!r}, so one is now {label!r}.")
    remarks += [f"{each.student!r} is not in it, and stays in the key." for each in absent]

    missing = [each for each in key.assignments if each not in absent and not (out / each.file).exists()]
    notebooks = {each.file: handout.with_install_cell(writing.notebook(each), url) for each in missing}
    out.mkdir(parents=True, exist_ok=True)
    if newcomers:
        save(key, key_file)  # first, because a notebook that is not in the key cannot be marked
    for name, notebook in notebooks.items():
        write_in_one_step(out / name, handout.serialize(notebook))
    for remark in remarks:
        print(f"{class_file.name}: {remark}")
    print(f"Students: {len(students)}, of whom {len(newcomers)} are new. Notebooks written: {len(missing)}.")
    print(f"Give each only their own notebook from {out}. Keep {key_file} to yourself, and keep a copy.")
    print(f'To mark: course-utils grade SUBMISSIONS --key "{key_file}"')
    return True


def _without_repeats(students: list[Student], remarks: list[str]) -> list[Student]:
    """Leave out each row that repeats both a name and its ids."""
    kept: dict[object, Student] = {}
    for each in students:
        if kept.setdefault((each.name, *each.ids.items()) if each.ids else each.line, each) is not each:
            remarks.append(f"row {each.line} repeats {each.name!r} with the same id, and was left out.")
    return list(kept.values())


def _open_key(path: Path, out: Path, bugs: int | None) -> Key:
    """Load the homework's key, or start a new one."""
    if path.resolve().is_relative_to(out.resolve()):
        raise ValueError(f"--key {path} is inside {out}, where it could be handed out with the notebooks.")
    if bugs is not None and bugs > choosing.MAX_BUGS:
        raise ValueError(f"--bugs can be at most {choosing.MAX_BUGS}, not {bugs}.")
    name = out.resolve().name
    homework = file_stem(name, set())
    if len(name.encode()) > 48:  # it has to fit into a file's name, beside the student's
        homework = f"{homework[:12]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    key = load(path) if path.exists() else Key(homework, secrets.token_hex(32), bugs or choosing.BUGS, [])
    if bugs not in (None, key.bugs_each):
        raise ValueError(f"{path} gives each student {key.bugs_each} bugs. For another number, change --out.")
    is_own = key.homework == homework or path.name == f"{name}-key.json"  # 0.2.0 cut the name short
    if not is_own and not any((out / each.file).exists() for each in key.assignments):
        raise ValueError(f"{path} is the key of {key.homework!r}. Another homework needs a key of its own.")
    if unsafe := [each.file for each in key.assignments if Path(each.file).name != each.file]:
        raise ValueError(f"{path} is damaged: {unsafe[0]!r} is not a plain file name.")
    known = {each.file for each in key.assignments}
    if strangers := [each for each in sorted(out.glob(f"*_{key.homework}.ipynb")) if each.name not in known]:
        raise ValueError(f"{strangers[0]} is not in the key {path}. Give its own --key, or change --out.")
    return key


def _compare(students: list[Student], key: Key, remarks: list[str]) -> tuple[list[Student], list[Assignment]]:
    """Return the students who have no assignment yet, and the assignments of those no longer listed."""
    newcomers = list(students)
    absent = list(key.assignments)
    # The surest matches are made first, so that a namesake who joins cannot take another's place.
    for likeness in (3, 2, 1):
        for student in list(newcomers):
            if match := next((each for each in absent if _likeness(student, each) == likeness), None):
                newcomers.remove(student)
                absent.remove(match)
                if spellings(student.name).isdisjoint(spellings(match.name)):
                    remarks.append(f"{student.name!r} has the id of {match.student!r}, and so that notebook.")
    return newcomers, absent


def _likeness(student: Student, assignment: Assignment) -> int:
    """Return 3 for an unchanged row, 2 for a shared id, 1 for a shared name, and 0 for another person."""
    if (student.name, student.ids) == (assignment.name, assignment.ids):
        return 3
    titles = student.ids.keys() & assignment.ids.keys()
    agreeing = {title for title in titles if plain_id(student.ids[title]) == plain_id(assignment.ids[title])}
    differing = titles - agreeing - {"identifier"}  # Moodle numbers the participants anew in each assignment
    if agreeing - {"id"}:  # a column called ID may only number the rows, so it needs the name too
        return 2
    if differing or spellings(student.name).isdisjoint(spellings(assignment.name)):
        return 0
    return 2 if agreeing else 1


def _label(student: Student, key: Key, has_namesake: bool) -> str:
    """Return the name under which a student is marked, which no classmate has."""
    taken = {each.student.casefold() for each in key.assignments}
    labels = [f"{student.name} ({value})" for value in student.ids.values()] if has_namesake else []
    labels += [student.name, *(f"{student.name} ({number})" for number in range(2, len(taken) + 2))]
    return next(label for label in labels if label.casefold() not in taken)
