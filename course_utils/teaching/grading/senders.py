"""Who handed in each file: the id in a platform's name for it, or else its folder or file at the top."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from ...lab import released
from ..class_list import Student
from ..students import plain_id
from .listing import HIDDEN, NO_SUBMISSION, Listing

# Canvas: the name and the user's id, or else `anon` and an id. Then an upload's id and the student's name for
# the file, or a typed text or a link. Of a name Canvas drops spaces and punctuation, but not marks.
CANVAS = re.compile(
    r"((?P<name>[^\x00-@[-`{-\x7f][\w\x80-\U0010ffff-]*?)_)??(?P<late>late_)?"
    r"(?P<id>(?(name)[1-9]\d*|anon_[a-z\d]+))_([1-9]\d{2,}_(?P<original>.+)|(text|link)\.html)",
    re.IGNORECASE,
)
# Moodle: the full name, and a participant's number that differs in each assignment.
MOODLE = re.compile(r"(?P<label>(?P<name>.+?)_+(?P<id>\d+)_assignsubmission_[a-z]+_?)(?P<original>.*)")


@dataclass(eq=False)
class Sender:
    label: str  # of the row in the marks
    name: str = ""
    id: str = ""  # as "title=id" if it is known which column of a gradebook has it
    platform: str = ""
    row: Student | None = None  # in the gradebook
    mismatch: str = ""  # why there is none


def identify(
    listing: Listing, notebooks: Collection[Path], homeworks: list[str], trust_canvas: bool
) -> dict[Sender, list[Path]]:
    """Return each sender's paths.

    Any name with two numbers in it looks like Canvas's. So it counts only in a download: beside another id,
    and either at the top or in a folder whose notebooks all have such names. With `trust_canvas`, one id at
    the top is enough.
    """
    paths = sorted([*listing.files, *listing.skipped])
    named = {path: found for path in paths if (found := _platform_name(path))}
    own_folders = {path.parts[0] for path in notebooks if path not in named}
    canvas_ids = defaultdict(set)
    for top, match in named.values():
        canvas_ids[top].add(match["id"])
    downloads = {top for top, ids in canvas_ids.items() if len(ids) > 1 and top not in own_folders}
    downloads |= {""} if trust_canvas else set()

    known: dict[object, Sender] = {}
    senders = defaultdict(list)
    for path in paths:
        is_unread = listing.skipped.get(path, HIDDEN) not in (HIDDEN, NO_SUBMISSION)  # such as a damaged zip
        if path in named and (named[path][1].re is MOODLE or named[path][0] in downloads):
            sender = _from_platform(named[path][1])
        elif path in notebooks or len(path.parts) > 1 or (is_unread and path.name != ".."):
            name = _name_at_the_top(path.parts[0], homeworks)
            sender = Sender(name, name, plain_id(name))
        else:
            continue
        senders[known.setdefault((sender.name, sender.id), sender)].append(path)
    return senders


def own_name(path: Path) -> str:
    """Return the name that a student gave a file, before a platform added to it."""
    if match := MOODLE.fullmatch(path.name):
        return match["original"]
    if (match := CANVAS.fullmatch(path.name)) and match["original"]:
        return re.sub(r"-\d+(?=\.\w+$)", "", match["original"])  # Canvas numbers a name that comes again
    return path.name


def is_late(path: Path) -> bool:
    return any((match := CANVAS.fullmatch(part)) and match["late"] for part in path.parts)


def _platform_name(path: Path) -> tuple[str, re.Match[str]] | None:
    """Return the folder at the top, if any, above the first part that a platform may have named."""
    for pattern in (MOODLE, CANVAS):
        for depth, part in enumerate(path.parts):
            if match := pattern.fullmatch(unicodedata.normalize("NFC", part)):
                return path.parts[0] if depth else "", match
    return None


def _from_platform(match: re.Match[str]) -> Sender:
    if match.re is MOODLE:
        return Sender(match["label"], match["name"], f"identifier={match['id']}", "Moodle")
    label = f"{match['name']}_{match['id']}" if match["name"] else match["id"]
    return Sender(label, match["name"] or "", f"id={match['id']}", "Canvas")


def _name_at_the_top(entry: str, homeworks: list[str]) -> str:
    """Return the name of a folder or a file, without its suffix and without a lesson's name."""
    name = re.sub(r"(?i)(\.(ipynb|json|txt|zip))+$", "", entry)
    for stem in released.FILE_NAMES:
        if stem in name:
            return name.replace(stem, "").strip(" _-.") or name
    # What follows a homework's name, such as " (1)", is no part of the student's.
    starts = (re.match(rf"(.+)_{re.escape(each)}(?![^\W_])", name) for each in homeworks)
    return next((start[1] for start in starts if start), name)
