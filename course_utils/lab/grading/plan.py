"""Choosing what to run: all that the student wrote, and of the lesson's own code only what an answer needs.

The lesson's demonstrations take most of a notebook's time, and no mark depends on them.
"""

from dataclasses import dataclass

from .statements import Statement, split
from .syllabus import Exercise, Lesson


@dataclass(frozen=True)
class Check:
    exercise: str
    answer: str  # an expression
    needs: frozenset[Statement]


@dataclass(frozen=True)
class Plan:
    steps: list[Statement | Check]  # in the notebook's order
    last_checks: list[Check]  # for answers that stand below their check, or have none
    needed: frozenset[Statement]


def plan(statements: list[Statement], lesson: Lesson) -> Plan:
    def is_own(statement: Statement) -> bool:
        return statement.code not in lesson.given

    # A copied exercise cell leaves the blank one behind, which must not replace the answer.
    answered = {name for each in statements if is_own(each) and not each.is_blank for name in each.sets}
    statements = [
        each for each in statements if not each.runs_a_shell and not (each.is_blank and each.sets & answered)
    ]
    wanted = [(exercise.id, exercise.answer) for exercise in lesson.exercises.values()]
    wanted += [pair for each in statements for pair in each.checks if pair[0] in lesson.exercises]
    checks = {
        (name, answer): Check(name, answer, _needs(answer, lesson.exercises[name], statements, lesson))
        for name, answer in dict.fromkeys(wanted)
    }
    needed = frozenset(statement for check in checks.values() for statement in check.needs)
    steps: list[Statement | Check] = []
    for statement in statements:
        if statement in needed or (is_own(statement) and not statement.checks):
            steps.append(statement)
        steps += [checks[pair] for pair in statement.checks if pair in checks]
    return Plan(steps, list(checks.values()), needed)


def _needs(
    answer: str, exercise: Exercise, statements: list[Statement], lesson: Lesson
) -> frozenset[Statement]:
    """The statements that an expression's value may depend on."""
    modules = {name for each in [*lesson.imports, *statements] if each.is_import for name in each.sets}
    names, seen = [name for statement in split(f"[{answer}]") for name in statement.reads], set()
    needs: set[Statement] = set()
    while names:
        if (name := names.pop()) in seen:
            continue
        seen.add(name)
        sources = [each for each in statements if name in each.sets | (each.changes - modules)]
        # Further down, a lesson may use the name for something else.
        early = [each for each in sources if each.code in exercise.before or each.code not in lesson.given]
        for statement in early if name == exercise.answer else early or sources:
            needs.add(statement)
            names += statement.reads
    return frozenset(needs)
