"""Telling learners where they stand, in one lesson or in the whole course."""

import os
import re
import sys
from collections.abc import Callable
from pathlib import Path

from . import material, outcomes, released
from .console import say
from .outcomes import Status


def summary(lesson: str | int | None = None) -> None:
    """Print the latest outcome of each of a lesson's exercises, also from before the kernel was restarted.

    Args:
        lesson: The lesson's short name or number, such as `"keypoints"` or `"06"`. By default it is the
            lesson that has been checked in this kernel, or else the one that the notebook is named after.
            Failing both, `overview` is printed.

    Example:
        >>> from course_utils import lab
        >>> result = lab.check("start-channels-last", lambda image: image.permute(1, 2, 0))
        ✓ start-channels-last: Every value moved with its dimension, and the image is intact.
        >>> lab.summary("start")
        Solved 1 of 1.
          ✓ start-channels-last
    """
    lessons = _own_lessons() if lesson is None else _lessons_meant_by(lesson)
    if not lessons:
        overview()
        return
    all_contents = [material.contents_of(name) for name in lessons]
    exercises = [exercise for contents in all_contents for exercise in contents.exercises]
    optional = {exercise for contents in all_contents for exercise in contents.optional}
    course = outcomes.own_course()
    statuses = {exercise: outcomes.current(exercise, course) for exercise in exercises}
    print(f"Solved {list(statuses.values()).count('solved')} of {len(statuses)}.")
    for exercise, status in statuses.items():
        remark = " (optional)" if exercise in optional else ""
        say(f"  {outcomes.SYMBOLS[status]} {exercise}{remark}")


def overview(folder: str | os.PathLike[str] | None = None) -> None:
    """Print how many exercises are solved in each lesson, and where to go on.

    `course-utils progress` prints the same in a terminal.

    Args:
        folder: A course folder, or a clone of the course. By default it is the folder of this notebook.

    Example:
        >>> from course_utils import lab
        >>> result = lab.check("start-channels-last", lambda image: image.permute(1, 2, 0))
        ✓ start-channels-last: Every value moved with its dimension, and the image is intact.
        >>> lab.overview()
        Basics
          00 Start here: 1 of 1
          01 Datasets and loaders: 0 of ...
        Go on with datasets-files, in 01_datasets_and_loaders.ipynb.
    """
    status_of: Callable[[str, Path | None], Status | None]
    if folder is None:
        course, status_of = outcomes.own_course(), outcomes.current
    else:
        course, status_of = outcomes.find_course(Path(folder).expanduser()), outcomes.saved
    required: list[str] = []  # the places where an exercise is still to be solved
    optional: list[str] = []
    for part, lessons in material.PARTS.items():
        print(part)
        for lesson, stem in lessons.items():
            contents = material.contents_of(lesson)
            unsolved = [
                exercise for exercise in contents.exercises if status_of(exercise, course) != "solved"
            ]
            core = set(contents.exercises) - contents.optional
            line = f"  {material.number_of(lesson)} {contents.title}: {_count_solved(core, unsolved)}"
            if contents.optional:
                line += f", and {_count_solved(contents.optional, unsolved)} optional"
            print(line)
            for exercise in unsolved:
                places = optional if exercise in contents.optional else required
                places.append(f"{exercise}, in {stem}.ipynb")
    if required:
        print(f"Go on with {required[0]}.")
    elif optional:
        print(f"You have finished the course. The first optional exercise left is {optional[0]}.")
    else:
        print("You have finished the course, with every optional exercise.")


def _count_solved(exercises: set[str], unsolved: list[str]) -> str:
    return f"{len(exercises.difference(unsolved))} of {len(exercises)}"


def _lessons_meant_by(name_or_number: str | int) -> list[str]:
    """In a notebook of a released version, its own number still means the lesson that it meant then."""
    numbers = {exercise[:2] for exercise in outcomes.ids_as_given & released.EXERCISES.keys()}
    numbers |= {stem[:2] for stem in released.LESSONS if stem in _notebook_name()}
    number = str(name_or_number).zfill(2)
    return released.NUMBERS[number] if number in numbers else [material.find_lesson(name_or_number)]


def _own_lessons() -> list[str]:
    """The lessons that this process has checked, or else the one in its notebook's file name."""
    found = set(map(material.lesson_of, outcomes.latest))
    if not found:
        found = set(released.lessons_named_in(_notebook_name()))
    return [lesson for lesson in material.LESSONS if lesson in found]


def _notebook_name() -> str:
    # VS Code puts the notebook's path in a variable, and JupyterLab in the environment.
    path = getattr(sys.modules["__main__"], "__vsc_ipynb_file__", os.environ.get("JPY_SESSION_NAME", ""))
    return re.split(r"[/\\]", path)[-1]
