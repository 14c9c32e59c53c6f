"""The course folder that a release handed out, and the answers that its solutions gave."""

import json
import tempfile
import zipfile
from pathlib import Path

from course_utils import cli
from course_utils.lab import material

HERE = Path(__file__).parent
RELEASES = sorted(path.parent.name for path in HERE.glob("*/course.zip"))


def record(folder):
    """Store the lessons, the README, a page of the manual, and each exercise's answer by its cell's id."""
    with tempfile.TemporaryDirectory() as name, zipfile.ZipFile(folder / "course.zip", "w") as archive:
        cli.main(["init", name])
        for pattern in ("*.*", "docs/cheat-sheet.md", "data/*.*"):
            for path in sorted(Path(name).glob(pattern)):
                archive.writestr(path.relative_to(name).as_posix(), path.read_bytes(), zipfile.ZIP_LZMA)
    cells = [cell for lesson in material.LESSONS for cell in material.solution(lesson)["cells"]]
    answers = {cell["id"]: material.text_of(cell) for cell in cells if material.is_exercise(cell)}
    (folder / "answers.json").write_text(json.dumps(answers, indent=1, ensure_ascii=False) + "\n", "utf-8")


def unpack(release, folder, solved=False):
    """Write a release's course folder, blank or with every exercise answered."""
    with zipfile.ZipFile(HERE / release / "course.zip") as archive:
        archive.extractall(folder)
    answers = json.loads((HERE / release / "answers.json").read_bytes())
    for path in folder.glob("*.ipynb") if solved else []:
        notebook = json.loads(path.read_bytes())
        for cell in filter(material.is_exercise, notebook["cells"]):
            cell["source"] = answers[cell["id"]]
        path.write_text(json.dumps(notebook, indent=1), "utf-8")
    return folder
