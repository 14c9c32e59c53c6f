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
            raise ValueError(f"--column {column!r} must name one column of {path}. Choose from {choices}.")
        self.column = places[0]
        self.title = titles[self.column]

    def write(self, path: Path, results: reports.Results, full_marks: int) -> list[str]:
        """Write the filled gradebook, and return what the instructor should know before importing it."""
        students = reports.by_student(results)
        totals = {each.sender.row.line: students[each.student] for each in results if each.sender.row}
        marks = {line: mark for line, work in totals.items() if (mark := reports.total(work)) is not None}
        path.write_bytes(self.filled(marks))
        old = {line: "".join(cells[self.column : self.column + 1]) for line, cells in self.rows}
        maxima = [old[line] for line, cells in self.rows if cells[0] == "Points Possible"]
        if self.titles[0] == "identifier":  # Moodle's worksheet has it in the next column
            maxima = self.rows[0][1][self.column + 1 : self.column + 2]
        remarks = [f"{path.name} has {len(marks)} marks out of {full_marks} in the column {self.title!r}."]
        if maxima and not re.fullmatch(rf"{full_marks}([.,]0*)?", maxima[0]):
            remarks.append(f"The export has that column out of {maxima[0]!r}. The marks are not scaled.")
        for each in self.students:
            if each.line in marks and old[each.line].strip("-"):
                remarks.append(f"{each.name} had {old[each.line]!r} there, and now has {marks[each.line]}.")
        if absent := [each.name for each in self.students if each.line not in totals]:
            remarks.append(f"Left as they were, since nothing was found for them: {'; '.join(absent)}.")
        return remarks + [f"{self.path.name}: {each}" for each in self.remarks if "Unicode" in each]

    def filled(self, marks: dict[int, int]) -> bytes:
        """Return the file, with these marks in the rows that start on these lines."""
        delimiter = re.escape(self.delimiter)
        cell = rf'(?: *"(?:[^"]|"")*+")?+[^{delimiter}\r\n]*+'
        row = re.compile(rf"(?P<before>(?:{cell}{delimiter}){{0,{self.column}}}){cell}")
        starts = [1, *(line for line, _ in self.rows), len(self.lines) + 1]
        records = {top: "".join(self.lines[top - 1 : end - 1]) for top, end in itertools.pairwise(starts)}
        for line, cells in self.rows:
            if line in marks and (match := row.match(records[line])):
                lacking = self.delimiter * (self.column + 1 - len(cells))  # if the row ends early
                before = match[0] + lacking if lacking else match["before"]
                records[line] = f"{before}{marks[line]}{records[line][match.end() :]}"
        return "".join(records.values()).encode(self.encoding)
