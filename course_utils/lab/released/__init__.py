"""What versions 0.1.0 and 0.2.0 handed out, so that notebooks, progress and keys from then still open."""

import tomllib
from pathlib import Path

from .. import material

_HERE = Path(__file__).parent
_TABLE: dict[str, dict[str, str]] = tomllib.loads((_HERE / "lessons.toml").read_text(encoding="utf-8"))

# Today's id for each released one.
EXERCISES = {old: new for exercises in _TABLE.values() for old, new in exercises.items()}
# The short names of today's lessons for each released file name. One lesson has become two.
LESSONS = {stem: list(dict.fromkeys(map(material.lesson_of, ids.values()))) for stem, ids in _TABLE.items()}
NUMBERS = {stem[:2]: lessons for stem, lessons in LESSONS.items()}
# The same for every file name that a lesson has or has had.
FILE_NAMES = LESSONS | {stem: [lesson] for lesson, stem in material.LESSONS.items()}
# The `updating.folder.fingerprint` of each file that was handed out, and the `cell_id` of each blank.
FINGERPRINTS = frozenset((_HERE / "fingerprints.txt").read_text(encoding="utf-8").split())


def current_id(exercise: str) -> str:
    return EXERCISES.get(exercise, exercise)


def lessons_named_in(file_name: str) -> list[str]:
    return [lesson for stem, lessons in FILE_NAMES.items() if stem in file_name for lesson in lessons]
