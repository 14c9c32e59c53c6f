"""Write the learner copy and the executed solution of each lesson."""

import argparse
import base64
import io
import time
from pathlib import Path

import nbformat
import PIL.Image
from nbclient import NotebookClient
from nbformat import NotebookNode

from . import lessons

_LARGE_FIGURE = 100_000  # characters of base64; only figures with photographs reach it


def build(source: Path) -> None:
    solved = lessons.solution(source)
    metadata = dict(solved.metadata)
    NotebookClient(
        solved,
        timeout=300,
        record_timing=False,
        coalesce_streams=True,
        resources={"metadata": {"path": lessons.solution_path(source).parent}},
    ).execute()
    solved.metadata = metadata  # without this machine's Python version
    for cell in solved.cells:
        for output in cell.get("outputs", []):
            _shrink(output)
    nbformat.write(solved, lessons.solution_path(source))
    nbformat.write(lessons.learner_copy(source), lessons.learner_path(source))


def _shrink(output: NotebookNode) -> None:
    if len(output.get("data", {}).get("image/png", "")) > _LARGE_FIGURE:
        picture, jpeg = (
            PIL.Image.open(io.BytesIO(base64.b64decode(output.data.pop("image/png")))),
            io.BytesIO(),
        )
        picture.convert("RGB").save(jpeg, "JPEG", quality=88, subsampling=0, optimize=True)
        output.data["image/jpeg"] = base64.b64encode(jpeg.getvalue()).decode()


def main() -> None:
    numbers = {source.name[:2]: source for source in lessons.SOURCES}
    parser = argparse.ArgumentParser(prog="python run.py notebooks", description=__doc__)
    parser.add_argument("numbers", nargs="*", metavar="NN", help="lessons to build; all if none is given")
    chosen = parser.parse_args().numbers or list(numbers)
    if unknown := [number for number in chosen if number not in numbers]:
        parser.error(f"there is no lesson {unknown[0]}; choose from {', '.join(numbers)}")
    for number in chosen:
        start = time.perf_counter()
        build(numbers[number])
        print(f"{numbers[number].stem}: {time.perf_counter() - start:.0f} s", flush=True)


if __name__ == "__main__":
    main()
