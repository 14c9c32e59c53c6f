"""The lessons as they were handed out, read from the solved notebooks."""

import functools
from dataclasses import dataclass
from pathlib import Path

from .. import material
from .statements import Statement, split


@dataclass(frozen=True)
class Exercise:
    id: str
    answer: str  # the name of the function or class to write
    stretch: bool  # whether it is optional
    code_above: frozenset[str]  # the code of the lesson's statements above its check


@dataclass(frozen=True, eq=False)
class Lesson:
    stem: str
    exercises: dict[str, Exercise]
    given: dict[str, Statement]  # every statement outside the exercise cells, keyed by its code

    @property
    def number(self) -> str:
        return self.stem[:2]

    @property
    def imports(self) -> list[Statement]:
        return [statement for statement in self.given.values() if statement.is_import]


@functools.cache
def lessons() -> dict[str, Lesson]:
    """Return the lessons by their two-digit number."""
    return {path.name[:2]: _read_lesson(path) for path in material.solutions()}


def _read_lesson(path: Path) -> Lesson:
    lesson = Lesson(path.stem, exercises={}, given={})
    optional = material.outlines()[lesson.number].optional
    for cell in material.load(path)["cells"]:
        if cell["cell_type"] == "code" and not material.is_exercise(cell):
            for statement in split("".join(cell["source"])):
                for name, answer in statement.checks:
                    if name not in lesson.exercises:
                        code_above = frozenset(lesson.given)
                        lesson.exercises[name] = Exercise(name, answer, name in optional, code_above)
                lesson.given.setdefault(statement.code, statement)
    return lesson
