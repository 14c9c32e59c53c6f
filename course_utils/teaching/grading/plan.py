"""Choosing what to run: all that the student wrote, and of the lesson's own code only what an answer needs.

The lesson's demonstrations take most of a notebook's time, and no mark depends on them.
"""

from dataclasses import dataclass

from ...lab.statements import Statement, split
from .syllabus import Exercise, Lesson


@dataclass(frozen=True)
class Check:
    exercise: str
    answer: str  # the expression that is passed to `lab.check`
    needs: frozenset[Statement]  # the statements that the answer may depend on


@dataclass(frozen=True)
class Plan:
    steps: list[Statement | Check]  # in the notebook's order
    final_checks: list[Check]  # run at the end, for answers that stand below their check or have none
    needed: frozenset[Statement]  # the statements that any answer may depend on


def plan(statements: list[Statement], lesson: Lesson) -> Plan:
    statements = _runnable(statements, lesson)
    # Each exercise is checked under its usual name, and under any other that the notebook checks.
    answers = [(exercise.id, exercise.answer) for exercise in lesson.exercises.values()]
    for statement in statements:
        answers += [(name, answer) for name, answer in statement.checks if name in lesson.exercises]
    checks = {
        (name, answer): Check(name, answer, _dependencies(answer, lesson.exercises[name], statements, lesson))
        for name, answer in dict.fromkeys(answers)
    }
    needed = frozenset(statement for check in checks.values() for statement in check.needs)
    steps: list[Statement | Check] = []
    for statement in statements:
        if statement in needed or (_is_by_student(statement, lesson) and not statement.checks):
            steps.append(statement)
        steps += [checks[pair] for pair in statement.checks if pair in checks]
    return Plan(steps, list(checks.values()), needed)


def _is_by_student(statement: Statement, lesson: Lesson) -> bool:
    return not statement.handed_out and statement.code not in lesson.given


def _runnable(statements: list[Statement], lesson: Lesson) -> list[Statement]:
    """Drop shell commands, and blank exercises that the student has answered in another cell."""
    written = [each for each in statements if _is_by_student(each, lesson) and not each.is_blank]
    answered = {name for each in written for name in each.defines}
    stale_blanks = {each for each in statements if each.is_blank and each.defines & answered}
    return [each for each in statements if not each.runs_a_shell and each not in stale_blanks]


def _given_above(exercise: Exercise, statements: list[Statement]) -> set[Statement]:
    """The given statements above an exercise's check, in today's lesson or in this notebook's version."""
    above = {each for each in statements if each.code in exercise.code_above}
    for position, statement in enumerate(statements):
        if exercise.id in dict(statement.checks):
            return above | {each for each in statements[:position] if each.handed_out}
    return above


def _dependencies(
    answer: str, exercise: Exercise, statements: list[Statement], lesson: Lesson
) -> frozenset[Statement]:
    """Find the statements that the expression `answer` may depend on, by following the names it reads."""
    imports = [each for each in [*lesson.imports, *statements] if each.is_import]
    imported = {name for each in imports for name in each.defines}
    above = _given_above(exercise, statements)
    # In brackets, anything that can be an argument is also a valid statement.
    names = {name for statement in split(f"[{answer}]") for name in statement.reads}
    seen: set[str] = set()
    needs: set[Statement] = set()
    while names - seen:
        name = min(names - seen)
        seen.add(name)
        # A call such as `lab.show(...)` looks like a mutation, so those of imported names do not count.
        sources = [each for each in statements if name in each.defines | (each.mutates - imported)]
        # Below the exercise, the lesson may reuse the name for something else. That code is only a
        # last resort, and never the source of the answer itself.
        chosen = [each for each in sources if each in above or _is_by_student(each, lesson)]
        if not chosen and name != exercise.answer:
            chosen = sources
        for statement in chosen:
            needs.add(statement)
            names |= statement.reads
    return frozenset(needs)
