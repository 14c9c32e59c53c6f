"""Reading a lesson's source as its two notebooks: the learner's copy and the solution.

Cells tagged `test` hold the asserts behind what the prose claims. Neither notebook keeps them, but the build
and the tests put them back and run them.
"""

import re
from functools import cache
from pathlib import Path

import jupytext
import nbformat
from nbformat import NotebookNode

from course_utils.lab import material

NOTEBOOKS = Path(__file__).resolve().parent.parent / "notebooks"
SOURCES = sorted((NOTEBOOKS / "source").glob("[0-9][0-9]_*.py"))
OPEN = material.BLANK
_ANSWER = re.compile(r"^( *)# BEGIN SOLUTION\n(.*?)\n *# END SOLUTION$", re.MULTILINE | re.DOTALL)
_BLANK = rf"\1{OPEN}"
_ALT_TEXT = re.compile(r"^ *# ALT: (.*\n(?: *#   .*\n)*)", re.MULTILINE)
_KERNEL = {"display_name": "Python 3", "language": "python", "name": "python3"}


def short_name(source: Path) -> str:
    return material.find_lesson(source.name[:2])


def learner_path(source: Path) -> Path:
    return NOTEBOOKS / f"{source.stem}.ipynb"


def solution_path(source: Path) -> Path:
    return NOTEBOOKS / "solutions" / f"{source.stem}.ipynb"


def learner_copy(source: Path) -> NotebookNode:
    return without_tests(_notebook(source, _BLANK))


def solution(source: Path) -> NotebookNode:
    """The solved notebook, not yet executed."""
    notebook = without_tests(_notebook(source, r"\2"))
    for cell, blank in zip(notebook.cells, learner_copy(source).cells, strict=True):
        if material.is_exercise(cell):
            cell.metadata["blank"] = blank.source  # `course-utils init` makes the learner's copy from this
        cell.source = cell.source.replace("](../docs/", "](../../docs/")  # it lies one folder deeper
    return notebook


def with_tests(notebook: NotebookNode, source: Path, leave_out: tuple[str, ...] = ()) -> NotebookNode:
    """Put the source's test cells into either notebook, apart from those with a tag in `leave_out`."""
    cells = {cell.id: cell for cell in notebook.cells}
    notebook.cells = []
    for cell in _notebook(source, r"\2").cells:
        if "test" not in _tags(cell):
            notebook.cells.append(cells[cell.id])
        elif _tags(cell).isdisjoint(leave_out):
            cell.execution_count = 1  # nbval compares no cell without one
            notebook.cells.append(cell)
    return notebook


def without_tests(notebook: NotebookNode) -> NotebookNode:
    notebook.cells = [cell for cell in notebook.cells if "test" not in _tags(cell)]
    return notebook


def answers(source: Path) -> list[str]:
    return [match[2] for match in _ANSWER.finditer(source.read_text(encoding="utf-8"))]


def alt_texts(source: Path) -> list[str]:
    """The description of each figure, in order, from the source's `# ALT:` comments."""
    comments = _ALT_TEXT.findall(source.read_text(encoding="utf-8"))
    return [" ".join(line.strip(" #") for line in comment.splitlines()) for comment in comments]


def _tags(cell: NotebookNode) -> set[str]:
    return set(cell.metadata.get("tags", []))


@cache  # the tests ask for each lesson many times
def _cells(text: str) -> list[NotebookNode]:
    return jupytext.reads(text, fmt="py:percent").cells


def _notebook(source: Path, replacement: str) -> NotebookNode:
    notebook = nbformat.v4.new_notebook(metadata={"kernelspec": _KERNEL, "language_info": {"name": "python"}})
    taken: set[str] = set()
    for cell in _cells(source.read_text("utf-8")):
        marked = _ALT_TEXT.sub("", cell.source)
        text = _ANSWER.sub(replacement, marked)
        if re.search(r"(BEGIN|END)\s+SOLUTION", text, re.IGNORECASE):
            raise ValueError(f"{source.name} has an unpaired or misspelt solution marker in:\n{cell.source}")
        handed_out = _ANSWER.sub(_BLANK, marked)
        while (cell_id := material.cell_id(handed_out)) in taken:  # two cells with the same text
            handed_out += "+"
        taken.add(cell_id)
        make = nbformat.v4.new_code_cell if cell.cell_type == "code" else nbformat.v4.new_markdown_cell
        metadata = {"tags": list(cell.metadata["tags"])} if "tags" in cell.metadata else {}
        notebook.cells.append(make(text, id=cell_id, metadata=metadata))
    return notebook
