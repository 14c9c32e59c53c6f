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
from course_utils.augment._transforms.base import BaseTransform
from course_utils.lab import material

from .. import lessons
from . import getting
from .getting import Repository

ROOT = lessons.NOTEBOOKS.parent
_FOLDED = {"code_prompt_show": "Show the answer", "code_prompt_hide": "Hide the answer"}
_PRAISE = re.compile(r"^✓ [\w-]+: .*\n", re.MULTILINE)
_SLIDER_ADVICE = re.compile(r"If no slider shows.* the default of `(\w+)`")
_SLIDER = "In the notebook, a slider here changes `{name}` and draws the figure again."
_PROGRESS_CALL = re.compile(r"^lab\.(summary|overview)\(", re.MULTILINE)
_PROGRESS = {
    "summary": "In the notebook, a cell here lists the lesson's exercises, and marks those that you solved.",
    "overview": "In the notebook, a cell here prints a line for each lesson, and says where to go on.",
}
_TEACHING = ["teaching", "grading", "homework"]
_PROJECT = ["performance", "contributing"]
_LIBRARY = [
    "recipes",
    "loading",
    "caching",
    "readers",
    "images",
    "augment",
    "torchvision",
    "albumentations",
    "custom",
    "distributed",
    "diagnose",
]
_NEVER_CONSTRUCTED = (cu.Report, cu.Finding, cu.Profile, cu.readers.KeypointDataset)  # users receive them
_TRANSFORM_METHODS = f"""
What every transform can do
---------------------------

.. currentmodule:: {BaseTransform.__module__}

.. autoclass:: BaseTransform()
   :members:
"""


def gather(folder: Path, repository: Repository | None = None) -> None:
    for name in ("docs", "data"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("LICENSE", "CHANGELOG.md"):
        shutil.copy(ROOT / name, folder)
    for page in (folder / "docs").glob("*.md"):
        text = page.read_text(encoding="utf-8")
        text = text.replace("](../notebooks/", "](../notebooks/solutions/")  # a lesson's page is its solution
        text = re.sub(r'<a id="[\w-]+"></a>', "", text)  # Sphinx gives the heading that id itself
        page.write_text(text, encoding="utf-8")
    (folder / "notebooks/solutions").mkdir(parents=True)
    for source in lessons.SOURCES:
        name = f"{source.stem}.ipynb"
        nbformat.write(getting.notebook(source, repository), folder / "notebooks" / name)
        nbformat.write(lesson(source, repository), folder / "notebooks/solutions" / name)
    (folder / "extra").mkdir()
    getting.write_zip(folder / "extra" / getting.ZIP)
    if repository and repository.is_on_github:
        only_blanks = shutil.ignore_patterns("solutions")
        shutil.copytree(folder / "notebooks", folder / "extra/colab", ignore=only_blanks)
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
    _append(folder / "index.md", first_page(repository))
    _append(
        folder / "index.md",
        _contents("Getting started", ["docs/setup", "CHANGELOG"])
        + "".join(
            _contents(part, (f"notebooks/solutions/{stem}" for stem in stems.values()))
            for part, stems in material.PARTS.items()
        )
        + _contents("Look it up", (f"docs/{page.stem}" for page in material.REFERENCE_PAGES))
        + _contents("Teaching", (f"docs/{name}" for name in _TEACHING))
        + _contents("The library", (f"docs/{name}" for name in _LIBRARY))
        + _contents("API reference", (f"api/{name}" for name in reference))
        + _contents("The project", [*(f"docs/{name}" for name in _PROJECT), "data/README"]),
    )


def first_page(repository: Repository | None) -> str:
    """An opening for someone who has no copy of the course yet, and then the README from its lessons on."""
    opening = Path(__file__).with_name("opening.md").read_text(encoding="utf-8")
    readme = (ROOT / "README.md").read_text(encoding="utf-8")

    def ways_to_work(link: re.Match[str]) -> str:
        download = f"{{download}}`Download <notebooks/{link[1]}.ipynb>`"
        return " ".join([download, *getting.colab_links("Colab", link[1], repository)])

    rest = re.sub(r"\[[^]]+\]\(notebooks/(\w+)\.ipynb\)", ways_to_work, readme[readme.index("## Lessons") :])
    buttons = getting.colab_links("Open it in Colab", lessons.SOURCES[0].stem, repository)
    return opening.format(colab=" ".join(buttons), ways=getting.instructions(repository)) + "\n" + rest


def lesson(source: Path, repository: Repository | None = None) -> NotebookNode:
    """The solution with its outputs, where each exercise shows its blank and folds its answer away."""
    solved: NotebookNode = nbformat.read(lessons.solution_path(source), as_version=4)
    blanks = lessons.learner_copy(source).cells
    cells = []
    if [cell.id for cell in solved.cells] != [cell.id for cell in blanks]:
        raise SystemExit(
            f"The solution of {source.stem} is stale. Run `python run.py notebooks {source.name[:2]}`."
        )
    answer = None  # the latest exercise's cell
    for cell, blank in zip(solved.cells, blanks, strict=True):
        if cell.cell_type != "code":
            cell.source = cell.source.replace("](#Take-home)", "](#take-home)")  # Sphinx's anchor
            cells.append(cell)
        elif material.is_exercise(cell):
            answer = cell
            answer.metadata = {"tags": ["hide-cell"], "mystnb": _FOLDED}
            cells += [nbformat.v4.new_code_cell(blank.source), answer]
        elif call := _PROGRESS_CALL.search(cell.source):  # its stored output is not the reader's progress
            cells.append(nbformat.v4.new_markdown_cell(_PROGRESS[call[1]]))
        else:
            if answer is not None:
                _move_praise(cell, answer)
            _describe_sliders(cell)
            cells += _one_cell_for_each_figure(cell)
    ways = [
        *getting.colab_links("Open in Colab", source.stem, repository),
        f"{{download}}`Download this lesson <../{source.stem}.ipynb>`",
        "[Get the course](../../index.md#get-the-course)",
    ]
    links = f"This page shows the lesson as it ran. To run it yourself: {' · '.join(ways)}"
    cells[0].source = cells[0].source.replace("\n", f"\n\n{{.ways}}\n{links}\n", 1)
    solved.cells = cells
    solved.metadata.language_info.pygments_lexer = "python"
    return solved


def _move_praise(check: NotebookNode, answer: NotebookNode) -> None:
    """Move what a passed check printed to the folded answer, because it can give that answer away."""
    for output in list(check.outputs):
        if output.output_type == "stream" and (praise := _PRAISE.findall(output.text)):
            answer.outputs.append(nbformat.v4.new_output("stream", text="".join(praise)))
            output.text = _PRAISE.sub("", output.text)
            if not output.text:
                check.outputs.remove(output)


def _describe_sliders(cell: NotebookNode) -> None:
    """Replace the text that stands in for a slider, since a reader of the site cannot run the cell."""
    for output in cell.outputs:
        if advice := _SLIDER_ADVICE.match(output.get("data", {}).get("text/plain", "")):
            output.data = {"text/markdown": _SLIDER.format(name=advice[1])}


def _one_cell_for_each_figure(cell: NotebookNode) -> list[NotebookNode]:
    """Give each further figure a cell that shows no code, because myst-nb takes one alt text for a cell."""
    outputs = cell.outputs
    cell.outputs = []
    parts = [cell]
    for output in outputs:
        if any(kind.startswith("image/") for kind in output.get("data", {})):
            if "mystnb" in parts[-1].metadata:
                # It repeats the code unseen, since myst-nb skips a cell that has none.
                parts.append(nbformat.v4.new_code_cell(cell.source, metadata={"tags": ["remove-input"]}))
            parts[-1].metadata["mystnb"] = {"image": {"alt": output.metadata["alt"]}}
        parts[-1].outputs.append(output)
    return parts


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
