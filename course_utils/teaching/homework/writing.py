"""Filling notebook.md with one student's numbers and code."""

import re
import textwrap
from dataclasses import asdict
from pathlib import Path
from string import Template

from ...lab.material import Notebook
from .key import EPOCHS, Assignment, bug_definitions


def _template() -> list[tuple[str, str]]:
    """Return the type and the text of each cell, with its `$places` still open."""
    text = Path(__file__).with_name("notebook.md").read_text(encoding="utf-8")
    pieces = re.split(r"^```(?:python)?\n", text, flags=re.MULTILINE)
    cells = [("code" if position % 2 else "markdown", piece.strip()) for position, piece in enumerate(pieces)]
    return [(kind, source) for kind, source in cells if source]


def common_code() -> list[str]:
    """Return the code cells that are the same for everyone: the imports and the experiments."""
    return [source for kind, source in _template() if kind == "code" and "$" not in source]


def notebook(assignment: Assignment) -> Notebook:
    """Make a student's notebook. Its metadata and its cells' ids are the same for everyone."""
    code = _code(assignment)
    count = len(assignment.bugs)
    values = asdict(assignment.sizes) | {
        "student": assignment.student.replace("`", "'"),  # it stands in a code span, where it stays text
        "ticket": assignment.ticket,
        "bug_count": "1 bug" if count == 1 else f"{count} bugs",
        "valid_seed": assignment.sizes.seed + 1,
        "epochs": EPOCHS,
        "darkest": (100 - assignment.sizes.brightness_percent) / 100,
        "brightest": (100 + assignment.sizes.brightness_percent) / 100,
    }
    cells = []
    for number, (kind, source) in enumerate(_template()):
        lines = Template(_insert(code, source)).substitute(values).splitlines(keepends=True)
        cell: Notebook = {"cell_type": kind, "id": f"cell-{number}", "metadata": {}, "source": lines}
        if kind == "code":
            cell.update(execution_count=None, outputs=[])
        cells.append(cell)
    kernel = {"display_name": "Python 3", "language": "python", "name": "python3"}
    return {"cells": cells, "metadata": {"kernelspec": kernel}, "nbformat": 4, "nbformat_minor": 5}


def _code(assignment: Assignment) -> dict[str, str]:
    """Return the code for each place that belongs to a bug."""
    planted = {bug.name for bug in assignment.bugs}
    code: dict[str, str] = {}
    for name, entry in bug_definitions().items():
        for version in [*entry["faulty"].values(), *entry["sound"].values()]:
            code |= dict.fromkeys(version, "")
        versions = entry["faulty" if name in planted else "sound"]
        if assignment.versions.get(name) not in versions:
            raise ValueError(f"Another version of the course made {assignment.file}. Use that version.")
        code |= versions[assignment.versions[name]]
    return code


def _insert(code: dict[str, str], source: str) -> str:
    """Put the code in its places. A place that has a line to itself may get several lines, or none."""
    lines = []
    for line in source.splitlines():
        indent, _, place = line.partition("$")
        if indent.strip() or place not in code:
            lines.append(Template(line).safe_substitute(code))
        elif code[place]:
            lines.append(textwrap.indent(code[place], indent))
    return re.sub(r"\n{4,}", "\n\n\n", "\n".join(lines))
