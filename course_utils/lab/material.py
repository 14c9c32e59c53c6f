"""The course's lessons and example files, which lie inside the wheel, or beside the package in a clone."""

import functools
import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Notebook = dict[str, Any]
Cell = dict[str, Any]
BLANK = "raise NotImplementedError  # replace this line with your answer"
EARLIER = "earlier"  # the subfolder of a course folder in which an update keeps the old notebooks
END_OF_CORE = "## Going further"  # the exercises below this heading are optional

_HERE = Path(__file__).resolve().parent
ROOT = _HERE if (_HERE / "notebooks").is_dir() else _HERE.parents[1]
DATA = ROOT / "data"
REFERENCE_PAGES = [ROOT / "docs/glossary.md", ROOT / "docs/cheat-sheet.md"]
_NOT_FOR_LEARNERS = {"contributing", "grading", "homework", "teaching"}
MANUAL = sorted(page for page in (ROOT / "docs").glob("*.md") if page.stem not in _NOT_FOR_LEARNERS)
# Each lesson's short name and file name. The short name starts the ids of its exercises, and never changes.
PARTS = {
    "Basics": {
        "start": "00_start_here",
        "datasets": "01_datasets_and_loaders",
        "views": "02_views_and_clones",
        "folder": "03_folder_to_model",
        "seen": "04_who_gets_seen",
        "pretrained": "05_pretrained_models",
    },
    "Labels": {
        "keypoints": "06_flipping_keypoints",
        "boxes": "07_boxes",
        "masks": "08_masks",
        "crops": "09_multi_crop_batches",
    },
    "Loading": {
        "workers": "10_worker_copies",
        "scales": "11_one_scale_per_batch",
        "gpu": "12_gpu_augmentation",
        "speed": "13_fast_augmentation",
    },
    "Project": {"capstone": "14_capstone"},
    "Electives": {"flow": "15_flow_and_stereo", "streaming": "16_streaming", "ranks": "17_many_devices"},
}
LESSONS = {lesson: stem for part in PARTS.values() for lesson, stem in part.items()}


@dataclass(frozen=True)
class Contents:
    title: str
    exercises: list[str]  # the ids, in order
    optional: set[str]


def data_file(name: str) -> Path:
    """Return the path of an example file or folder that comes with the course.

    Args:
        name: A path inside the course's `data/` folder, such as `"faces.csv"` or `"scene/left.png"`.

    Example:
        >>> from course_utils import lab
        >>> lab.data_file("faces.csv").is_file()
        True
    """
    return DATA / name


def number_of(lesson: str) -> str:
    return LESSONS[lesson][:2]


def lesson_of(exercise: str) -> str:
    return exercise.partition("-")[0]


def find_lesson(name_or_number: str | int) -> str:
    """Return the short name of the lesson that a user means."""
    for lesson in LESSONS:
        if str(name_or_number).zfill(2) in (lesson, number_of(lesson)):
            return lesson
    choices = ", ".join(f"{number_of(lesson)} or {lesson}" for lesson in LESSONS)
    raise ValueError(f"There is no lesson {name_or_number}. Choose from {choices}.")


def solution(lesson: str) -> Notebook:
    path = ROOT / "notebooks/solutions" / f"{LESSONS[lesson]}.ipynb"
    try:
        return dict(json.loads(path.read_text(encoding="utf-8")))
    except ValueError as error:
        raise ValueError(
            f"The course's own {path} is damaged ({error}). Install the course again. In a clone, keep a "
            "copy of that file, and run `git checkout HEAD -- notebooks/solutions`."
        ) from None


@functools.cache
def contents_of(lesson: str) -> Contents:
    cells = solution(lesson)["cells"]
    title = text_of(cells[0]).splitlines()[0].partition("· ")[2]  # from "# 00 · Start here"
    found = Contents(title, exercises=[], optional=set())
    in_core = True
    for cell in cells:
        if cell["cell_type"] == "markdown":
            in_core = in_core and END_OF_CORE not in text_of(cell).splitlines()
            continue
        for exercise in re.findall(r'lab\.check\(\s*"([\w-]+)"', text_of(cell)):
            if exercise not in found.exercises:
                found.exercises.append(exercise)
                if not in_core:
                    found.optional.add(exercise)
    return found


def text_of(cell: Cell) -> str:
    return "".join(cell["source"])


def is_exercise(cell: Cell) -> bool:
    return "exercise" in (cell.get("metadata") or {}).get("tags", [])


def cell_id(text: str) -> str:
    """Make the id of a cell from the text that it is handed out with.

    Editors keep a cell's id, so in a notebook of any version the ids tell which cells a learner has changed.
    """
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:10]
