"""Working out who handed in each notebook, so that a student gets one row and no two students share one."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path

from .. import released
from .listing import HIDDEN, NO_SUBMISSION, Listing
from .platforms import Export, recognise
from .submissions import Submission

# The name of a folder that stands for a piece of work, and not for a person.
_LAB = re.compile(
    r"(.*[\W_])?(lab|lesson|week|session|assignment|exercise|homework|hw|sheet)[\W_]*\d+(\D.*)?"
    r"|\d\d_[a-z]+_[a-z_]+|submissions([\W_].*)?",
    re.IGNORECASE,
)


def name_students(notebooks: list[Submission], listing: Listing) -> list[Submission]:
    """Name each notebook's student. Returns those to grade, and an empty one for each student without any.

    What is left out is added to `listing.skipped`.
    """
    exports = _trusted_exports(notebooks, listing)
    for each in notebooks:
        each.export = exports.get(each.path)
    exported = _without_earlier_uploads([each for each in notebooks if each.export], listing)
    others = _name_by_path([each for each in notebooks if not each.export], listing)

    present = {(each.export.platform, each.export.name, each.export.id) for each in exported if each.export}
    for export in exports.values():
        if (export.platform, export.name, export.id) not in present:
            present.add((export.platform, export.name, export.id))
            exported.append(_empty(export.path, listing, export))
    _name_by_export(exported)
    occupied = {path.parts[0] for path in [*exports, *(each.path for each in notebooks)]}
    for folder in dict.fromkeys(listing.folders):
        if len(folder.parts) == 1 and folder.name not in occupied:
            others.append(_empty(folder, listing, None))
    return sorted(exported + others, key=lambda each: each.path)


def _groups(items: Iterable[Submission], by: Callable[[Submission], Hashable]) -> list[list[Submission]]:
    groups = defaultdict(list)
    for item in items:
        groups[by(item)].append(item)
    return list(groups.values())


def _folder_name(part: str) -> str:
    return re.sub(r"\.zip$", "", part, flags=re.IGNORECASE)


def _empty(path: Path, listing: Listing, export: Export | None) -> Submission:
    note = "The folder holds no notebook." if path in listing.folders else "It is no notebook."
    for place, reason in listing.skipped.items():
        if place.is_relative_to(path) and reason not in (NO_SUBMISSION, HIDDEN):
            note = f"{place.name} was not read, since {reason}."
    name = _folder_name(path.name)
    return Submission(path, name, notes=[note], handed_in_as=name, export=export)


def _trusted_exports(notebooks: list[Submission], listing: Listing) -> dict[Path, Export]:
    """Return what a platform's name says of each path that has one.

    Any name with two numbers in it looks like Canvas's. It is believed where several students' ids meet in
    a folder. With only one id, the folder must be a download that does not look like several people's work.
    """
    paths = [*(file.path for file in listing.files), *listing.folders, *listing.skipped]
    exports = {path: export for path in paths if (export := recognise(path))}
    ids = defaultdict(set)
    for export in exports.values():
        ids[export.path.parent].add(export.id)
    first_uploads = Counter(
        (export.path.parent, each.lesson)
        for each in notebooks
        if (export := exports.get(each.path)) and not export.is_numbered_copy
    )
    crowded = {folder for (folder, _), count in first_uploads.items() if count > 1}

    def is_download(folder: Path) -> bool:
        is_no_person = not folder.name or bool(_LAB.fullmatch(_folder_name(folder.name)))
        return len(ids[folder]) > 1 or (is_no_person and folder not in crowded)

    return {
        path: each
        for path, each in exports.items()
        if each.platform == "Moodle" or is_download(each.path.parent)
    }


def _without_earlier_uploads(notebooks: list[Submission], listing: Listing) -> list[Submission]:
    """Of a notebook that a student uploaded again under the same name, keep the latest."""
    uploads = {each: each.export.upload for each in notebooks if each.export}
    kept = []
    for group in _groups(
        notebooks, lambda each: each.export and (each.export.label, each.export.original, each.lesson)
    ):
        latest = max(group, key=uploads.__getitem__)
        for each in group:
            if uploads[each] < uploads[latest]:
                listing.skipped[each.path] = f"{latest.path.as_posix()} was uploaded later"
            else:
                kept.append(each)
    return kept


def _name_by_export(submissions: list[Submission]) -> None:
    exports = {each: each.export for each in submissions if each.export}
    labels: dict[tuple[str, str], str] = {}
    for each, export in exports.items():
        each.handed_in_as = export.name
        each.student = labels.setdefault((export.name, export.id), export.label)
        if export.late:
            each.notes.append("Canvas marks it as late.")
    _join_moodle_labs({each: export for each, export in exports.items() if export.platform == "Moodle"})


def _join_moodle_labs(exports: dict[Submission, Export]) -> None:
    """Moodle numbers a student anew in each assignment, so several labs are joined by name."""
    names = {export.name for export in exports.values()}
    has_new_numbers = len({(export.name, export.id) for export in exports.values()}) > len(names)
    if not has_new_numbers or len({each.lesson for each in exports if each.lesson}) < 2:
        return
    # Two numbers for one lesson, or in the folder of one lab's download, are two people.
    numbers = defaultdict(set)
    for each, export in exports.items():
        for lab in filter(None, [each.lesson, export.path.parent.parts]):
            numbers[export.name, lab].add(export.id)
    namesakes = {name for (name, _), found in numbers.items() if len(found) > 1}
    for each, export in exports.items():
        if export.name in namesakes:
            each.warnings.append(
                f"Several students are called {export.name!r}, so their labs are not joined."
            )
        else:
            each.student = export.name


def _name_by_path(notebooks: list[Submission], listing: Listing) -> list[Submission]:
    labs = _lab_folders(notebooks)
    paths = {
        each: Path(*each.path.parts[1:]) if each.path.parts[0] in labs else each.path for each in notebooks
    }
    kept = []
    for group in _groups(notebooks, lambda each: each.path.parts[: 2 if each.path.parts[0] in labs else 1]):
        top, *below = paths[group[0]].parts
        if below:
            group = _without_zipped_twins(group, listing)
        is_one_student = _is_one_student(group)
        for each in group:
            if not below:
                each.student = _student_from_file_name(each)
            else:
                each.student = _folder_name(top) if is_one_student else paths[each].parent.as_posix()
            each.handed_in_as = _folder_name(each.student.rpartition("/")[2])
        kept += group
    # Two notebooks of one lesson may be two people's, so each gets a row.
    for group in _groups(kept, lambda each: (each.student, each.lesson)):
        for each in group if len(group) > 1 else []:
            each.notes.append(f"There are several notebooks of this lesson under {each.student!r}.")
            each.student = each.path.as_posix()
    return kept


def _lab_folders(notebooks: list[Submission]) -> set[str]:
    """Return the top folders that each hold the whole class's notebooks of another lesson."""
    inside = [each for each in notebooks if each.lesson and len(each.path.parts) > 1]
    groups = _groups(inside, lambda each: each.path.parts[0])
    groups = [group for group in groups if _LAB.fullmatch(_folder_name(group[0].path.parts[0]))]
    lessons = [Counter(each.lesson for each in group).most_common(1)[0] for group in groups]
    are_labs = len(dict(lessons)) > 1 and any(count > 1 for _, count in lessons)
    return {group[0].path.parts[0] for group in groups} if are_labs else set()


def _without_zipped_twins(notebooks: list[Submission], listing: Listing) -> list[Submission]:
    """In one student's folder, a zipped notebook gives way to an unzipped one of the same lesson."""
    loose = [each for each in notebooks if not each.zipped]
    by_lesson = {each.lesson: each for each in loose}
    if len(by_lesson) < len(loose) or not _is_one_student(loose):
        return notebooks
    twins = [each for each in notebooks if each.zipped and each.lesson in by_lesson]
    for each in twins:
        listing.skipped[each.path] = f"{by_lesson[each.lesson].path.as_posix()} is of the same lesson"
    return [each for each in notebooks if each not in twins]


def _is_one_student(notebooks: list[Submission]) -> bool:
    """Several folders are one student's if each is a lab or a zip, and no lesson comes twice."""
    if len({each.path.parent for each in notebooks}) <= 1:
        return True
    lessons = [each.lesson for each in notebooks if each.lesson]
    in_labs = all(
        each.zipped or len(each.path.parts) == 2 or _LAB.fullmatch(each.path.parent.name)
        for each in notebooks
    )
    return in_labs and len(set(lessons)) == len(lessons)


def _student_from_file_name(submission: Submission) -> str:
    name = re.sub(r"(\.(ipynb|json|txt))+$", "", submission.path.name, flags=re.IGNORECASE)
    lesson = submission.lesson
    if lesson and lesson.key:  # what follows the homework's name, such as " (1)", is no part of the student's
        return name.rsplit(f"_{lesson.name}", 1)[0] or name
    for stem in released.FILE_NAMES:
        if stem in name:
            return name.replace(stem, "").strip(" _-.") or name
    return name
