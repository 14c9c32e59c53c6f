"""The lessons as they were handed out, read from the solved notebooks, and a homework in the same form."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from ...lab import material
from ...lab.statements import Statement, split
from ..homework import writing
from ..homework.key import Assignment, Key

PIPELINE = ("training_batches", "validation_set")  # the functions that a homework notebook must define


@dataclass(frozen=True)
class Exercise:
    id: str
    answer: str  # the name of the function or class to write
    stretch: bool  # whether it is optional
    code_above: frozenset[str]  # the code of the lesson's statements above its check


@dataclass(frozen=True, eq=False)
class Lesson:
    name: str  # a lesson's short name, or the name of a homework
    exercises: dict[str, Exercise]
    given: dict[str, Statement]  # every statement outside the exercise cells, keyed by its code
    assignments: Sequence[Assignment] = ()  # only a homework has them

    @property
    def title(self) -> str:
        return f"homework {self.name}" if self.assignments else f"lesson {material.number_of(self.name)}"

    @property
    def imports(self) -> list[Statement]:
        return [statement for statement in self.given.values() if statement.is_import]


@functools.cache
def lessons() -> dict[str, Lesson]:
    """Return the lessons in order, by their short names."""
    return {name: read_lesson(name, material.solution(name)) for name in material.LESSONS}


def homework(key: Key) -> Lesson:
    """Describe a homework as a lesson. Its exercises are each student's first bug, second bug and so on."""
    ids = [f"{key.homework}-bug{number + 1}" for number in range(key.bugs_each)]
    exercises = {name: Exercise(name, ", ".join(PIPELINE), False, frozenset()) for name in ids}
    given = {statement.code: statement for cell in writing.common_code() for statement in split(cell)}
    return Lesson(key.homework, exercises, given, key.assignments)


def read_lesson(short_name: str, solved: material.Notebook) -> Lesson:
    lesson = Lesson(short_name, exercises={}, given={})
    optional = material.contents_of(short_name).optional
    for cell in solved["cells"]:
        if cell["cell_type"] == "code" and not material.is_exercise(cell):
            for statement in split(material.text_of(cell)):
                for name, answer in statement.checks:
                    if name not in lesson.exercises:
                        above = frozenset(lesson.given)
                        lesson.exercises[name] = Exercise(name, answer, name in optional, above)
                lesson.given.setdefault(statement.code, statement)
    return lesson
