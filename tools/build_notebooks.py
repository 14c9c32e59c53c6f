"""Write the learner copy and the executed solution of each lesson."""

import argparse
import base64
import io
import os
import re
import time
from pathlib import Path

import nbformat
import PIL.Image
from nbclient import NotebookClient
from nbformat import NotebookNode

from course_utils.lab import outcomes
from course_utils.lab.plots.sliders import WIDGET

from . import lessons

_LARGE_FIGURE = 100_000  # characters of base64; only figures with photographs reach it


def build(source: Path) -> None:
    """Run the solution with its test cells, so that the stored figures bear the prose out, and store it."""
    solved = lessons.with_tests(lessons.solution(source), source)
    metadata = dict(solved.metadata)
    NotebookClient(
        solved,
        timeout=300,
        record_timing=False,
        coalesce_streams=True,
        store_widget_state=False,
        resources={"metadata": {"path": lessons.solution_path(source).parent}},
    ).execute(env=os.environ | {outcomes.SWITCH: "off", "TQDM_DISABLE": "1"})
    solved.metadata = metadata  # without this machine's Python version
    _store(lessons.without_tests(solved), source)


def update_prose(source: Path) -> None:
    """Store new prose around the stored outputs, so that measured figures stay. The code must be the same."""
    stored = nbformat.read(lessons.solution_path(source), as_version=4)
    solved = lessons.solution(source)
    old_cells = [cell for cell in stored.cells if cell.cell_type == "code"]
    new_cells = [cell for cell in solved.cells if cell.cell_type == "code"]
    if [cell.source for cell in old_cells] != [cell.source for cell in new_cells]:
        raise SystemExit(f"The code of {source.name} has changed, so build it without --prose-only.")
    for old, new in zip(old_cells, new_cells, strict=True):
        new.outputs = old.outputs
    _store(solved, source)


def _store(solved: NotebookNode, source: Path) -> None:
    code_cells = [cell for cell in solved.cells if cell.cell_type == "code"]
    for count, cell in enumerate(code_cells, start=1):
        cell.execution_count = count
        for output in cell.outputs:
            if "execution_count" in output:
                output.execution_count = count
            _remove_slider(output.get("data", {}))
    outputs = [output for cell in code_cells for output in cell.outputs]
    figures = [output for output in outputs if output.get("data", {}).keys() & {"image/png", "image/jpeg"}]
    alt_texts = lessons.alt_texts(source)
    for figure, alt_text in zip(figures, alt_texts, strict=False):
        figure.metadata["alt"] = alt_text
    for figure in figures:
        _shrink(figure)
    nbformat.write(solved, lessons.solution_path(source))
    nbformat.write(lessons.learner_copy(source), lessons.learner_path(source))
    if len(figures) != len(alt_texts):
        raise SystemExit(
            f"{source.name} draws {len(figures)} figures, but has {len(alt_texts)} ALT comments."
        )


def _remove_slider(data: dict[str, str]) -> None:
    """A stored slider cannot move. Without it the figure shows, and needs no still copy."""
    data.pop(WIDGET, None)
    if "still-figure" in data.get("text/html", ""):
        data["text/html"] = re.sub("<img [^>]*>", "", data["text/html"])


def _shrink(figure: NotebookNode) -> None:
    if len(figure.data.get("image/png", "")) > _LARGE_FIGURE:
        picture = PIL.Image.open(io.BytesIO(base64.b64decode(figure.data.pop("image/png"))))
        jpeg = io.BytesIO()
        picture.convert("RGB").save(jpeg, "JPEG", quality=88, subsampling=0, optimize=True)
        figure.data["image/jpeg"] = base64.b64encode(jpeg.getvalue()).decode()


def main() -> None:
    numbers = {source.name[:2]: source for source in lessons.SOURCES}
    parser = argparse.ArgumentParser(prog="python run.py notebooks", description=__doc__)
    parser.add_argument("numbers", nargs="*", metavar="NN", help="lessons to build; all if none is given")
    parser.add_argument("--prose-only", action="store_true", help="keep the stored outputs, and run nothing")
    arguments = parser.parse_args()
    write = update_prose if arguments.prose_only else build
    chosen = arguments.numbers or list(numbers)
    if unknown := [number for number in chosen if number not in numbers]:
        parser.error(f"there is no lesson {unknown[0]}; choose from {', '.join(numbers)}")
    for number in chosen:
        start = time.perf_counter()
        write(numbers[number])
        print(f"{numbers[number].stem}: {time.perf_counter() - start:.0f} s", flush=True)


if __name__ == "__main__":
    main()
