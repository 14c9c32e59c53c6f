"""A platform's gradebook, which is written back with one column filled and every other byte as it was."""

import itertools
import re
from pathlib import Path

from ..class_list import ClassList
from . import reports


class Gradebook(ClassList):
    def __init__(self, path: Path, column: str, encoding: str | None = None) -> None:
        super().__init__(path, encoding, strict=False)
        # Canvas writes "Lab 2 (4711)", and Moodle "Assignment: Lab 2 (Real)".
        decorated = rf"([^:\uff1a]+[:\uff1a]\s*)?{re.escape(column.strip())}(\s*[(\uff08][^(]*[)\uff09])?"
        titles = {place: title for place, title in enumerate(self.header) if self.roles[place] is None}
        places = [place for place, title in titles.items() if title == column.strip()]
        places = places or [place for place, title in titles.items() if re.fullmatch(decorated, title, re.I)]
        if len(places) != 1:
            choices = [titles[place] for place in places or titles]
            raise ValueError(
                f"--column {column!r} fits {len(places)} columns of {path}. Choose from {choices}."
            )
        self.column = places[0]
        self.title = titles[self.column]
        self.old_marks = {line: "".join(cells[self.column : self.column + 1]) for line, cells in self.rows}

    def write(self, path: Path, results: reports.Results, full_marks: int) -> list[str]:
        """Write the filled gradebook, and return what the instructor should know before importing it."""
        totals = {
            next(iter(work)).sender.line: reports.total(work) for work in reports.by_student(results).values()
        }
        marks = {line: mark for line, mark in totals.items() if line and mark is not None}
        path.write_bytes(self.filled(marks))
        remarks = [f"{path.name} has {len(marks)} marks out of {full_marks} in the column {self.title!r}."]
        maxima = [self.old_marks[line] for line, cells in self.rows if cells[0] == "Points Possible"]
        if self.titles[0] == "identifier":  # Moodle's worksheet has it in the next column
            maxima = self.rows[0][1][self.column + 1 : self.column + 2]
        if maxima and not re.fullmatch(rf"{full_marks}([.,]0*)?", maxima[0]):
            remarks.append(
                f"The export has that column out of {maxima[0]!r}. The marks are not scaled to it."
            )
        replaced = [
            each for each in self.students if each.line in marks and self.old_marks[each.line].strip("-")
        ]
        remarks += [
            f"{each.name} had {self.old_marks[each.line]!r}, and now has {marks[each.line]}."
            for each in replaced
        ]
        return remarks + [f"{self.path.name}: {each}" for each in self.remarks if not each.startswith("row ")]

    def filled(self, marks: dict[int, int]) -> bytes:
        """Return the file, with these marks in the rows that start on these lines."""
        delimiter = re.escape(self.delimiter)
        cell = rf'(?: *"(?:[^"]|"")*+")?+[^{delimiter}\r\n]*+'
        row = re.compile(rf"(?P<before>(?:{cell}{delimiter}){{0,{self.column}}}){cell}")
        starts = [1, *(line for line, _ in self.rows), len(self.lines) + 1]
        records = {
            start: "".join(self.lines[start - 1 : end - 1]) for start, end in itertools.pairwise(starts)
        }
        for line, cells in self.rows:
            if line in marks and (match := row.match(records[line])):
                lacking = self.delimiter * (self.column + 1 - len(cells))  # if the row ends early
                before = match[0] + lacking if lacking else match["before"]
                records[line] = f"{before}{marks[line]}{records[line][match.end() :]}"
        return "".join(records.values()).encode(self.encoding)
