"""How Canvas and Moodle name what they export."""

import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

# Canvas: the name, the user's id, the upload's id, and the student's own name for the file.
_CANVAS = re.compile(
    r"(?P<name>[^\W\d_][\w-]*?)_(?P<late>late_)?(?P<id>[1-9]\d*)_(?P<upload>[1-9]\d{2,})_(?P<original>.+)",
    re.IGNORECASE,
)
# Moodle: the full name, and a participant's number that differs in each assignment. It names a folder, or
# starts a file's name.
_MOODLE = re.compile(r"(?P<prefix>(?P<name>.+?)_+(?P<id>\d+)_assignsubmission_[a-z]+_?)(?P<original>.*)")
_COPY_NUMBER = re.compile(r"-\d+(?=\.\w+$)")  # Canvas adds it to a name that the student has uploaded before


@dataclass(frozen=True)
class Export:
    """What a platform's name for a file or folder says."""

    platform: Literal["Canvas", "Moodle"]
    path: Path  # of the file or folder that has this name
    name: str
    id: str
    label: str  # the start of the file's name, which stands for the student
    original: str  # the rest of it, without a copy's number
    upload: int = 0  # higher for a later one
    late: bool = False


def recognise(path: Path) -> Export | None:
    """Find the part of a path that a platform has named. A student's own names come below it."""
    places = [place for place in [*reversed(path.parents), path] if place.name]
    names = {place: unicodedata.normalize("NFC", place.name) for place in places}
    for place, name in names.items():
        if match := _MOODLE.fullmatch(name):
            return Export("Moodle", place, match["name"], match["id"], match["prefix"], match["original"])
    for place, name in names.items():
        if match := _CANVAS.fullmatch(name):
            return Export(
                "Canvas",
                place,
                match["name"],
                match["id"],
                label=f"{match['name']}_{match['id']}",
                original=_COPY_NUMBER.sub("", match["original"]),
                upload=int(match["upload"]),
                late=bool(match["late"]),
            )
    return None
