"""Naming the student of each notebook: a platform's id, or else the folder or file at the top."""

import re
from collections import Counter, defaultdict
from pathlib import Path

from .. import released
from .listing import HIDDEN, NO_SUBMISSION, Listing
from .platforms import Export, recognise
from .submissions import Submission


def name_students(notebooks: list[Submission], listing: Listing) -> list[Submission]:
    """Name each notebook's student. Returns those to grade, and an empty one for each student without any.

    What is left out is added to `listing.skipped`.
    """
    exports = _exports(listing)
    for each in notebooks:
        each.export = exports.get(each.path)
    found = _without_earlier_uploads(notebooks, listing)
    # A platform may spell the names of one student's folders in several ways, and the first one counts.
    labels: dict[tuple[str, str], str] = {}
    for export in [each.export for each in found if each.export]:
        labels.setdefault((export.name, export.id), export.label)
    for export in exports.values():
        if (export.name, export.id) not in labels:
            labels[export.name, export.id] = export.label
            found.append(_empty(export.path, listing, export))
    tops = {Path(folder.parts[0]) for folder in listing.folders}
    occupied = {Path(path.parts[0]) for path in [*exports, *(each.path for each in notebooks)]}
    found += [_empty(folder, listing, None) for folder in tops - occupied]

    for each in found:
        if each.export:
            each.handed_in_as = each.export.name
            each.student = labels[each.export.name, each.export.id]
            if each.export.late:
                each.notes.append("Canvas marks it as late.")
        else:
            top = each.path.parts[0]
            is_folder = Path(top) in tops
            each.student = re.sub(r"(?i)\.zip$", "", top) if is_folder else _student_from_file_name(each)
            each.handed_in_as = each.student
    _separate_doubles([each for each in found if each.lesson and not each.export])
    return sorted(found, key=lambda each: each.path)


def _exports(listing: Listing) -> dict[Path, Export]:
    """Return what a platform's name says of each path that has one.

    Any name with two numbers in it looks like Canvas's, so that counts only where two ids meet in a folder.
    """
    paths = [*(file.path for file in listing.files), *listing.folders, *listing.skipped]
    exports = {path: export for path in paths if (export := recognise(path))}
    ids = defaultdict(set)
    for export in exports.values():
        ids[export.path.parent].add(export.id)
    return {
        path: each
        for path, each in exports.items()
        if each.platform == "Moodle" or len(ids[each.path.parent]) > 1
    }


def _without_earlier_uploads(notebooks: list[Submission], listing: Listing) -> list[Submission]:
    """Of a notebook that a student uploaded again under the same name, keep the latest."""
    exports = {each: each.export for each in notebooks if each.export}
    latest: dict[object, Submission] = {}
    kept = list(notebooks)
    for each in sorted(exports, key=lambda each: -exports[each].upload):
        newest = latest.setdefault((exports[each].label, exports[each].original, each.lesson), each)
        if exports[each].upload < exports[newest].upload:
            listing.skipped[each.path] = f"{newest.path.as_posix()} was uploaded later"
            kept.remove(each)
    return kept


def _empty(path: Path, listing: Listing, export: Export | None) -> Submission:
    note = "The folder holds no notebook." if path in listing.folders else "It is no notebook."
    for place, reason in listing.skipped.items():
        if place.is_relative_to(path) and reason not in (NO_SUBMISSION, HIDDEN):
            note = f"{place.name} was not read, since {reason}."
    return Submission(path, student="", notes=[note], export=export)


def _student_from_file_name(submission: Submission) -> str:
    name = re.sub(r"(\.(ipynb|json|txt))+$", "", submission.path.name, flags=re.IGNORECASE)
    lesson = submission.lesson
    if lesson and lesson.key:  # what follows the homework's name, such as " (1)", is no part of the student's
        return name.rsplit(f"_{lesson.name}", 1)[0] or name
    for stem in released.FILE_NAMES:
        if stem in name:
            return name.replace(stem, "").strip(" _-.") or name
    return name


def _separate_doubles(notebooks: list[Submission]) -> None:
    """Two notebooks of one lesson under one name may be two people's, so each gets a row."""
    counts = Counter((each.student, each.lesson) for each in notebooks)
    for each in notebooks:
        if counts[each.student, each.lesson] > 1:
            each.notes.append(f"There are several notebooks of this lesson under {each.student!r}.")
            each.student = each.path.as_posix()
