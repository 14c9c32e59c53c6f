"""Reading the students from a class list, as spreadsheets, Canvas and Moodle save it."""

import re
import unicodedata
import zipfile
from dataclasses import dataclass
from pathlib import Path

from ...readers._label_files import table
from ...readers._label_files.csv import MAX_PREAMBLE_LINES
from ...readers._label_files.text import open_text
from ..students import one_line, words

MAX_BYTES = 20_000_000
MAX_STUDENTS = 5000
# The titles of the columns, as `_title` spells them.
_TITLES = {
    "first": re.compile(r"(first|given|fore)names?|first|vorname|prenom|nombre"),
    "last": re.compile(r"(last|family|sur)names?|last|nachname|nom(defamille)?|apellidos?"),
    "name": re.compile(r"(student|students|full|sortable|display)?(full)?names?|students?"),
    "id": re.compile(
        r"(student|user|login|sisuser|sislogin|canvasuser|net)?id(number)?|student(number|no)|identifier"
        r"|username|login|(student)?email(address|adresse)?|matrikelnummer"
    ),
}
# Canvas's two rows that are nobody, and a spreadsheet's last line.
_NO_STUDENT = re.compile(r"points possible|student test|test student|(grand )?totals?( \d+( students)?)?")
_ROUNDED_NUMBER = re.compile(r"\d([.,]\d+)?E\+\d+", re.IGNORECASE)  # what Excel leaves of a long id


@dataclass(frozen=True)
class Student:
    name: str
    ids: dict[str, str]  # by the title of the column


def read(path: Path, encoding: str | None = None) -> tuple[list[Student], list[str]]:
    """Return the students, and a remark on each row that was left out or is in doubt."""
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is over {MAX_BYTES / 1e6:.0f} MB, which is too large for a class list.")
    if path.suffix.lower() == ".xls" or zipfile.is_zipfile(path):
        raise ValueError(f"{path} is a workbook. Save its class list as CSV, and give that file.")
    with open_text(path, encoding) as file:
        lines = list(file)
    remarks: list[str] = []
    titles, rows = _table(path, lines, remarks)
    if not {"first", "last", "name"}.intersection(map(_role, titles)):
        remarks.append("no column is titled 'Name', so the students are called by their ids.")
    students: list[Student] = []
    for line, cells in rows:
        if [_title(cell) for cell in cells] == titles or not words("".join(cells)):
            continue  # the header of a second list, or an empty row
        if any(cells[len(titles) :]):
            raise ValueError(
                f"{path}, row {line}: it has {len(cells)} cells, and the header {len(titles)}. "
                "Put quotes around a name that holds a comma."
            )
        student = _student(titles, cells)
        if not student.name or _NO_STUDENT.fullmatch(" ".join(words(student.name))):
            remarks.append(f"row {line} is no student, and was left out: {' '.join(cells).strip()[:40]!r}.")
        elif student.ids and student in students:
            remarks.append(f"row {line} repeats {student.name!r} with the same id, and was left out.")
        else:
            students.append(student)
        if len(students) > MAX_STUDENTS:
            raise ValueError(f"{path} has more than {MAX_STUDENTS} students. Split the class.")
    if not students:
        raise ValueError(f"{path} lists no students.")
    return students, remarks


def _title(cell: str) -> str:
    return "".join(words(cell))


def _role(title: str) -> str | None:
    return next((role for role, pattern in _TITLES.items() if pattern.fullmatch(title)), None)


def _table(path: Path, lines: list[str], remarks: list[str]) -> tuple[list[str], list[table.Row]]:
    """Return the titles and the rows below them. The header is the first row with the most known titles."""
    candidates = [
        (-sum(_role(_title(cell)) is not None for cell in cells), line, -len(cells), position)
        for position, delimiter in enumerate(table.DELIMITERS)
        for line, cells in table.rows(str(path), lines[:MAX_PREAMBLE_LINES], delimiter, strict=False)
    ]
    known, line, _, position = min(candidates, default=(0, 1, 0, 0))
    line = line if known else 1
    rows = list(table.rows(str(path), lines[line - 1 :], table.DELIMITERS[position], first_line=line))
    if not known:
        if any(any(cells[1:]) for _, cells in rows):
            raise ValueError(
                f"{path} has no header that says where the names are. Title their column 'Name', or two "
                f"columns 'First name' and 'Last name'. It begins with {''.join(lines)[:60]!r}."
            )
        remarks.append("there is no header, so every line was taken for a name.")
        return ["name"], rows
    (_, header), *rows = rows
    if len(header) == 1 and table.DELIMITERS[position] == ",":  # then "Doe, Jo" needs no quotes
        rows = [(line, [", ".join(filter(None, cells))]) for line, cells in rows]
    return [_title(cell) for cell in header], rows


def _student(titles: list[str], cells: list[str]) -> Student:
    names: dict[str | None, str] = {}
    ids = {}
    for title, cell in zip(titles, cells, strict=False):
        text = " ".join(unicodedata.normalize("NFC", one_line(cell)).split())
        role = _role(title)
        if role != "id":
            names.setdefault(role, text)
        elif not table.is_blank([text]) and not _ROUNDED_NUMBER.fullmatch(text):
            ids[title] = re.sub(r"^'|(?<=\d)[.,]0+$", "", text)
    if "first" in names:  # beside it, a column called "Name" may hold the last name
        last = names.get("last") or names.get("name", "")
        name = last if last.startswith(f"{names['first']} ") else f"{names['first']} {last}".strip()
    else:
        name = names.get("name") or names.get("last", "")
    return Student(name or names.get("name") or next(iter(ids.values()), ""), ids)
