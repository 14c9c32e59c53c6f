"""The site's sources, laid out as in the repository so that its relative links hold."""

import inspect
import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

import nbformat
from nbformat import NotebookNode

import course_utils as cu
from course_utils.augment._transforms.base import Transform
from course_utils.lab import material

from .. import lessons

ROOT = lessons.NOTEBOOKS.parent
_FOLDED = {"code_prompt_show": "Show the answer", "code_prompt_hide": "Hide the answer"}
_TEACHING = ["teaching", "grading"]
_PROJECT = ["performance", "contributing"]
_LIBRARY = ["recipes", "loading", "readers", "images", "augment", "distributed", "diagnose"]
_NEVER_CONSTRUCTED = (cu.Report, cu.Finding, cu.Profile, cu.readers.KeypointDataset)  # users receive them
_TRANSFORM_METHODS = f"""
What every transform can do
---------------------------

.. currentmodule:: {Transform.__module__}

.. autoclass:: Transform()
   :members:
"""


def gather(folder: Path) -> None:
    for name in ("docs", "data"):
        shutil.copytree(ROOT / name, folder / name)
    shutil.copy(ROOT / "LICENSE", folder)
    (folder / "notebooks/solutions").mkdir(parents=True)
    for source in lessons.SOURCES:
        name = f"{source.stem}.ipynb"
        nbformat.write(lessons.learner_copy(source), folder / "notebooks" / name)
        nbformat.write(lesson(source), folder / "notebooks/solutions" / name)
    reference = {
        "course_utils": _reference(cu),
        "augment": _reference(cu.augment) + _TRANSFORM_METHODS,
        "readers": _reference(cu.readers),
    }
    (folder / "api").mkdir()
    for name, text in reference.items():
        (folder / f"api/{name}.rst").write_text(text, encoding="utf-8")
    plans = [f"plans/{source.name[:2]}" for source in lessons.SOURCES]
    _append(folder / "docs/teaching.md", _contents("", plans))
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    _append(
        folder / "index.md", re.sub(r"\[([^]]+)\]\((notebooks/\w+\.ipynb)\)", r"{download}`\1 <\2>`", readme)
    )
    _append(
        folder / "index.md",
        _contents("Lessons", ["docs/setup", *(f"notebooks/solutions/{s.stem}" for s in lessons.SOURCES)])
        + _contents("Teaching", (f"docs/{name}" for name in _TEACHING))
        + _contents("The library", (f"docs/{name}" for name in _LIBRARY))
        + _contents("API reference", (f"api/{name}" for name in reference))
        + _contents("The project", [*(f"docs/{name}" for name in _PROJECT), "data/README"]),
    )


def lesson(source: Path) -> NotebookNode:
    """The solution with its outputs, where each exercise shows its blank and folds its answer away."""
    solved: NotebookNode = nbformat.read(lessons.solution_path(source), as_version=4)
    blanks, cells = lessons.learner_copy(source).cells, []
    if [cell.id for cell in solved.cells] != [cell.id for cell in blanks]:
        raise SystemExit(
            f"The solution of {source.stem} is stale. Run `python run.py notebooks {source.name[:2]}`."
        )
    for cell, blank in zip(solved.cells, blanks, strict=True):
        if material.is_exercise(cell):
            cells.append(nbformat.v4.new_code_cell(blank.source))
            cell.metadata = {"tags": ["hide-cell"], "mystnb": _FOLDED}
        elif cell.cell_type == "code":
            cell.metadata = {"mystnb": {"image": {"alt": "The figure that the code above draws"}}}
        cells.append(cell)
    download = f"\n\n{{download}}`Download this lesson to work on it <../{source.stem}.ipynb>`\n"
    cells[0].source = re.sub(r"\n", download, cells[0].source, count=1)
    solved.cells = cells
    solved.metadata.language_info.pygments_lexer = "python"
    return solved


def _reference(module: ModuleType) -> str:
    """A page of a module's exports."""
    parts = [f"{module.__name__}\n{'=' * len(module.__name__)}", f".. automodule:: {module.__name__}"]
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.isclass(value):
            signature = "()" if value in _NEVER_CONSTRUCTED else ""
            parts.append(f".. autoclass:: {name}{signature}\n   :members:")
        elif not inspect.ismodule(value):
            parts.append(f".. autofunction:: {name}")
    return "\n\n".join(parts) + "\n"


def _contents(caption: str, pages: Iterable[str]) -> str:
    options = [":hidden:", f":caption: {caption}"] if caption else [":hidden:"]
    return "\n".join(["", "```{toctree}", *options, "", *pages, "```", ""])


def _append(path: Path, text: str) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write(text)
