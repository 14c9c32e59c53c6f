"""Reading the students from a class list or a gradebook, as spreadsheets, Canvas and Moodle save it."""

import io
import itertools
import re
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

from ..readers._label_files import table
from ..readers._label_files.csv import MAX_PREAMBLE_LINES
from ..readers._label_files.text import ENCODING_ADVICE, open_text
from .students import one_line, plain, words

MAX_BYTES = 20_000_000
MAX_ROWS = 5100  # for 5,000 students, and some rows that are nobody
# What a column holds, by its title as `plain` spells it.
_ROLES = {
    "first": r"(first|given|fore)names?|first|vorname|prenom|nombre",
    "last": r"(last|family|sur)names?|last|nachname|nom(defamille)?|apellidos?",
    "name": r"(student|students|full|sortable|display)?(full)?names?",
    "student": r"students?",  # either a name or an id
    "id": r"(student|user|login|sisuser|sislogin|integration|canvasuser|net)?id(number)?|student(number|no)"
    r"|identifier|username|login|(student)?email(address|adresse)?|matrikelnummer",
}
_ID = r"\S*[\d@]\S*|[a-z._-]+"  # a number, an address or a login
# Canvas's two rows that are nobody, and a spreadsheet's last line.
_NO_STUDENT = re.compile(r"points possible|student test|test student|(grand )?totals?( \d+( students)?)?")
_ROUNDED_NUMBER = re.compile(r"\d([.,]\d+)?E\+\d+", re.IGNORECASE)  # what Excel leaves of a long id
_NUMBER_FORMAT = re.compile(r"^'|(?<=\d)[.,]00?$|(?<=\d)[ .,](?=\d{3}([ .,]\d+)*$)")  # as in 1,234.00
_ADVICE = "give its encoding, as in --encoding cp1250 or --encoding mac_roman, or save it in UTF-8"


@dataclass(frozen=True)
class Student:
    name: str
    ids: dict[str, str]  # by the title of the column
    line: int = field(default=0, compare=False)


class ClassList:
    """A table with a student in each row. `remarks` names what was left out or is in doubt.

    Unless it is `strict`, a cell may hold any text, as the comments in a gradebook do.
    """

    def __init__(self, path: Path, encoding: str | None = None, strict: bool = True) -> None:
        self.path = path
        self.remarks: list[str] = []
        self.lines, self.encoding = _read_lines(path, encoding)
        with table.long_cells():
            self._split(strict)
        self.titles = [plain(cell) for cell in self.header]
        self.roles = [_role(title) for title in self.titles]
        self._read_roles_from_values()
        if not any(self.roles):
            self._do_without_header()
        elif not {"first", "last", "name"}.intersection(self.roles):
            self.remarks.append("no column is titled 'Name', so the students are called by their ids.")
        self.students = [student for row in self.rows if (student := self._student(*row))]
        if not self.students:
            raise ValueError(f"{path} lists no students.")
        accented = [each.name for each in self.students if not each.name.isascii()]
        if accented and not encoding and not self.encoding.startswith("utf"):
            self.remarks.append(
                f"it is not Unicode, and was read as Windows-1252, which gives names such as {accented[:5]}. "
                f"If they are garbled, delete what this run wrote, and {_ADVICE}."
            )

    def _split(self, strict: bool) -> None:
        """Find the delimiter, the header and the rows. The header is the first row with most known titles."""
        top = self.lines[:MAX_PREAMBLE_LINES]
        candidates = [
            (-sum(_role(plain(cell)) is not None for cell in cells), line, -len(cells), position)
            for position, delimiter in enumerate(table.DELIMITERS)
            for line, cells in table.rows(str(self.path), top, delimiter, strict=False)
        ]
        _, start, _, position = min(candidates, default=(0, 1, 0, 0))
        self.delimiter = table.DELIMITERS[position]
        rows = table.rows(str(self.path), self.lines[start - 1 :], self.delimiter, start, strict)
        self._header_line, self.header = next(rows, (1, [""]))
        self.rows = list(itertools.islice((row for row in rows if any(row[1])), MAX_ROWS + 1))
        if len(self.rows) > MAX_ROWS:
            raise ValueError(
                f"{self.path} has more than 5000 students, or repeats its rows. Split the class."
            )
        if len(self.header) == 1 and self.delimiter == "," and _role(plain(self.header[0])):
            self.rows = [(line, [", ".join(filter(None, cells))]) for line, cells in self.rows]  # "Doe, Jo"

    def _read_roles_from_values(self) -> None:
        """Settle the columns whose titles say too little. Moodle translates titles, but keeps its layouts."""
        roles = self.roles
        for column, role in enumerate(roles):
            if role == "student":
                is_id = "name" in roles or "last" in roles or self._holds_ids(column, r"\S*[\d@]\S*")
                roles[column] = "id" if is_id else "name"
            elif role is None and self._holds_ids(column, r"\S+@\S+"):
                roles[column] = "id"
        # A worksheet starts with "Participant 123" and the full name.
        has_name = not {"first", "last", "name"}.isdisjoint(roles)
        could_be_identifier = self.titles[0] == "id" or (roles[0] is None and not has_name)
        if len(roles) > 2 and could_be_identifier and self._holds_ids(0, r"[^\d@]{3,}\d+"):
            self.titles[0], roles[0] = "identifier", "id"
            roles[1] = roles[1] or (None if has_name else "name")
        # A gradebook starts with the first and the last name. Ids follow, then marks such as "Lab (Real)".
        marks = [column for column in range(3, len(roles)) if re.search(r"[)\uff09]$", self.header[column])]
        if marks and "name" not in roles and "id" not in roles[:2]:
            if not {"first", "last"}.issubset(roles):
                roles[:2] = ["first", "last"]
            for column in range(2, marks[0]):
                if roles[column] is None and self._holds_ids(column, _ID):
                    roles[column] = "id"

    def _holds_ids(self, column: int, pattern: str) -> bool:
        """Tell whether a column's values fit a pattern, and no two students share one."""
        values = [row[column] for row in {tuple(row) for _, row in self.rows} if row[column:] and row[column]]
        return 0 < len(values) == len({value for value in values if re.fullmatch(pattern, value)})

    def _do_without_header(self) -> None:
        self.rows.insert(0, (self._header_line, self.header))
        if any(any(cells[1:]) for _, cells in self.rows):
            raise ValueError(
                f"{self.path} has no header that says where the names are. Title their column 'Name', or two "
                f"columns 'First name' and 'Last name'. It begins with {''.join(self.lines[:9])[:60]!r}."
            )
        self.titles, self.roles = ["name"], ["name"]
        self.remarks.append("there is no header, so every line was taken for a name.")

    def _student(self, line: int, cells: list[str]) -> Student | None:
        if [plain(cell) for cell in cells] == self.titles or not words("".join(cells)):
            return None  # the header of a second list, or a rule
        if any(cells[len(self.titles) :]):
            raise ValueError(
                f"{self.path}, row {line}: it has {len(cells)} cells, and the header {len(self.titles)}. "
                "Put quotes around a name that holds a comma."
            )
        names: dict[str | None, str] = {}
        ids = {}
        for title, role, cell in zip(self.titles, self.roles, cells, strict=False):
            text = " ".join(unicodedata.normalize("NFC", one_line(cell)).split())
            if role != "id":
                names.setdefault(role, text)
            elif not table.is_blank([text]) and not _ROUNDED_NUMBER.fullmatch(text):
                ids[title] = _NUMBER_FORMAT.sub("", text)
        if "first" in names:  # beside it, a column called "Name" may hold the last name
            last = names.get("last") or names.get("name", "")
            name = last if last.startswith(f"{names['first']} ") else f"{names['first']} {last}".strip()
        else:
            name = names.get("name") or names.get("last", "")
        name = name or next(iter(ids.values()), "")
        if name and not any(_NO_STUDENT.fullmatch(" ".join(words(each))) for each in (name, cells[0])):
            return Student(name, ids, line)
        self.remarks.append(f"row {line} is no student, and was left out: {' '.join(cells).strip()[:40]!r}.")
        return None


def _read_lines(path: Path, encoding: str | None) -> tuple[list[str], str]:
    """Return the lines, each with its own ending, and their encoding."""
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is over {MAX_BYTES / 1e6:.0f} MB, which is too large for a class list.")
    try:
        file = cast(io.TextIOWrapper, open_text(path, encoding))
    except ValueError as error:
        raise ValueError(str(error).replace(ENCODING_ADVICE, _ADVICE)) from None
    file.reconfigure(newline="")
    return list(file), file.encoding


def _role(title: str) -> str | None:
    return next((role for role, pattern in _ROLES.items() if re.fullmatch(pattern, title)), None)
