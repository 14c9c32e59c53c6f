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
    stretch: bool
    before: frozenset[str]  # the code of the lesson's statements above its check


@dataclass(frozen=True, eq=False)
class Lesson:
    stem: str
    exercises: dict[str, Exercise]
    given: dict[str, Statement]  # by their code: all that is not an answer

    @property
    def number(self) -> str:
        return self.stem[:2]

    @property
    def imports(self) -> list[Statement]:
        return [statement for statement in self.given.values() if statement.is_import]


@functools.cache
def lessons() -> dict[str, Lesson]:
    return {path.name[:2]: _lesson(path) for path in material.solutions()}


def _lesson(path: Path) -> Lesson:
    lesson, stretch = Lesson(path.stem, {}, {}), False
    for cell in material.load(path)["cells"]:
        text = "".join(cell["source"])
        if cell["cell_type"] == "markdown":
            stretch = "### Stretch" in text or (stretch and "### Exercise" not in text)
        elif cell["cell_type"] == "code" and not material.is_exercise(cell):
            for statement in split(text):
                for name, answer in statement.checks:
                    lesson.exercises.setdefault(
                        name, Exercise(name, answer, stretch, frozenset(lesson.given))
                    )
                lesson.given.setdefault(statement.code, statement)
    return lesson
