"""The latest outcome of each exercise, kept in the course folder so that it outlives the kernel.

Each exercise has a small file of its own, which is replaced in one step. So two kernels need no lock, and a
file that is damaged or cannot be written costs only one outcome. docs/setup.md describes the format.
"""

import contextlib
import json
import os
import sys
from pathlib import Path
from typing import Any, Literal

from . import material, released
from .console import say
from .files import write_in_one_step

Status = Literal["solved", "wrong", "open"]
SYMBOLS: dict[Status, str] = {"solved": "✓", "wrong": "✗", "open": "○"}
FOLDER = ".course-progress"
FORMAT = 1
SWITCH = "COURSE_UTILS_PROGRESS"  # if this variable is "off", no file is read or written

latest: dict[str, Status] = {}  # what this process has checked
ids_as_given: set[str] = set()  # a notebook of a released version gives its own
_unsaved: set[str] = set()  # the exercises whose file is older than their entry in `latest`
_warned = False


def record(exercise: str, status: Status) -> None:
    """Remember an outcome, and save it if this process works in a course folder. A failure is told once."""
    global _warned
    latest[exercise] = status
    _unsaved.add(exercise)
    course = own_course()
    if course is None:
        return
    try:
        _write(_path(course, exercise), status)
    except OSError as error:
        if not _warned:
            reason = error.strerror or error
            say(f"Your progress could not be saved in {course / FOLDER} ({reason}). The checks still work.")
        _warned = True
    else:
        _unsaved.discard(exercise)


def current(exercise: str, course: Path | None) -> Status:
    """The outcome to show for this process. The file comes first, since another kernel may have set it."""
    on_disk = None if exercise in _unsaved else saved(exercise, course)
    return on_disk or latest.get(exercise, "open")


def saved(exercise: str, course: Path | None) -> Status | None:
    """The outcome in an exercise's file, or None if there is none that this version can read."""
    if course is None or os.environ.get(SWITCH) == "off":
        return None
    ids = [exercise, *(old for old, new in released.EXERCISES.items() if new == exercise)]
    paths = [_path(course, each) for each in ids]
    content = _read(next(filter(os.path.exists, paths), paths[0]))
    status = content.get("status")
    return status if content.get("format") == FORMAT and status in list(SYMBOLS) else None


def own_course() -> Path | None:
    """The course folder that this kernel or script works in, or None if its outcomes are not saved."""
    if os.environ.get(SWITCH) == "off":
        return None
    # A kernel starts in its notebook's folder, and IPython remembers that after an `os.chdir`.
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    with contextlib.suppress(OSError):  # the folder may have been deleted
        folder = Path(getattr(shell, "starting_dir", None) or Path.cwd())
        if _is_course(folder):
            return folder
    return None


def find_course(place: Path) -> Path:
    """The course folder that a user means by `place`: that folder, one above it, or a clone's."""
    if not place.is_dir():
        raise ValueError(f"{place} is not a folder.")
    place = place.resolve()
    for folder in (place, *place.parents):
        for candidate in (folder, folder / "course", folder / "notebooks"):
            if _is_course(candidate):
                return candidate
    raise ValueError(f"There are no lessons in {place}. Name the folder that holds your notebooks.")


def _is_course(folder: Path) -> bool:
    """Whether a folder holds a learner's copy of a lesson, perhaps with a longer name such as `...-Copy1`."""
    stems = tuple(released.FILE_NAMES)
    try:
        names = os.listdir(folder)
    except OSError:
        return False
    has_lesson = any(name.startswith(stems) and name.endswith(".ipynb") for name in names)
    return has_lesson and folder.name not in ("solutions", material.EARLIER)


def _path(course: Path, exercise: str) -> Path:
    return course / FOLDER / f"{exercise}.json"


def _read(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}
    return content if isinstance(content, dict) else {}


def _write(path: Path, status: Status) -> None:
    version = _read(path).get("format")
    if isinstance(version, int) and version > FORMAT:
        raise OSError(f"{path.name} is from a newer version of the course")
    write_in_one_step(path, json.dumps({"format": FORMAT, "status": status}).encode() + b"\n")
