"""Reading a lesson's source as its two notebooks: the learner's copy and the solution."""

import hashlib
import re
from pathlib import Path

import jupytext
import nbformat
from nbformat import NotebookNode

from course_utils.lab import material

NOTEBOOKS = Path(__file__).resolve().parent.parent / "notebooks"
SOURCES = sorted((NOTEBOOKS / "source").glob("[0-9][0-9]_*.py"))
OPEN = material.BLANK
_ANSWER = re.compile(r"^( *)# BEGIN SOLUTION\n(.*?)\n *# END SOLUTION$", re.MULTILINE | re.DOTALL)
_KERNEL = {"display_name": "Python 3", "language": "python", "name": "python3"}


def learner_path(source: Path) -> Path:
    return NOTEBOOKS / f"{source.stem}.ipynb"


def solution_path(source: Path) -> Path:
    return NOTEBOOKS / "solutions" / f"{source.stem}.ipynb"


def learner_copy(source: Path) -> NotebookNode:
    return _notebook(source, rf"\1{OPEN}")


def solution(source: Path) -> NotebookNode:
    """The solved notebook, not yet executed."""
    return _notebook(source, r"\2")


def answers(source: Path) -> list[str]:
    return [match[2] for match in _ANSWER.finditer(source.read_text(encoding="utf-8"))]


def _notebook(source: Path, replacement: str) -> NotebookNode:
    notebook = nbformat.v4.new_notebook(metadata={"kernelspec": _KERNEL, "language_info": {"name": "python"}})
    taken: set[str] = set()
    for cell in jupytext.read(source, fmt="py:percent").cells:
        text = _ANSWER.sub(replacement, cell.source) if cell.cell_type == "code" else cell.source
        if re.search(r"(BEGIN|END)\s+SOLUTION", text, re.IGNORECASE):
            raise ValueError(f"{source.name} has an unpaired or misspelt solution marker in:\n{cell.source}")
        name = cell.source  # ids come from the content, so that editing one cell leaves the others' alone
        while (cell_id := hashlib.sha256(name.encode()).hexdigest()[:10]) in taken:
            name += "+"
        taken.add(cell_id)
        make = nbformat.v4.new_code_cell if cell.cell_type == "code" else nbformat.v4.new_markdown_cell
        metadata = {"tags": cell.metadata["tags"]} if "tags" in cell.metadata else {}
        notebook.cells.append(make(text, id=cell_id, metadata=metadata))
    return notebook
