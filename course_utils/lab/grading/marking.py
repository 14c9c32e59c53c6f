"""Running one submission's plan. After a hang or a crash it goes on in a new kernel."""

import contextlib
import json
import shutil
import time
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from .kernel import Kernel, Limits, Stopped
from .plan import Check, plan
from .statements import Statement
from .submissions import Submission
from .syllabus import Lesson

_EXAMINER = "__import__('course_utils.lab.grading.examiner', fromlist=['examine'])"
_START_SECONDS = 600  # importing torch is not the student's time
_RANKS = ["missing", "open", "wrong", "solved"]


class Verdict(NamedTuple):
    status: Literal["missing", "open", "wrong", "solved"]
    message: str


@dataclass
class Outcome:
    verdicts: dict[str, Verdict] = field(default_factory=dict)  # empty if the notebook was not graded
    notes: list[str] = field(default_factory=list)

    @property
    def solved(self) -> list[str]:
        return [exercise for exercise, verdict in self.verdicts.items() if verdict.status == "solved"]


def mark(submission: Submission, lesson: Lesson, limits: Limits) -> Outcome:
    """Raises only for a fault of the grader's own, such as a kernel that cannot start."""
    with contextlib.closing(_Sitting(submission, lesson, limits)) as sitting:
        return sitting.mark()


class _Sitting:
    def __init__(self, submission: Submission, lesson: Lesson, limits: Limits) -> None:
        self.submission, self.lesson, self.limits = submission, lesson, limits
        self.plan, self.outcome = plan(submission.statements, lesson), Outcome()
        self.kernel: Kernel | None = None
        self.seconds_left = limits.notebook
        self.done: list[Statement] = []  # what a new kernel must run again
        self.errors: dict[Statement, str] = {}
        self.tried: set[tuple[Check, frozenset[Statement]]] = set()
        self.only_needed = False

    def mark(self) -> Outcome:
        for step in self.plan.steps:
            if isinstance(step, Check):
                self.check(step)
            elif step in self.plan.needed or not self.only_needed:
                self.run(step)
        # A cell that was moved above what it uses works once that has run.
        while [each for each, error in list(self.errors.items()) if "NameError" in error and self.run(each)]:
            pass
        for check in self.plan.last_checks:
            self.check(check)
        notes, verdicts = self.outcome.notes, self.outcome.verdicts
        notes += [f"{_quote(each)} raised {error}" for each, error in self.errors.items()]
        if self.seconds_left <= 0:
            notes.append(f"The notebook used up its {self.limits.notebook:g} s.")
        late = Verdict("missing", "The time ran out before this answer was checked.")
        return Outcome({exercise: verdicts.get(exercise, late) for exercise in self.lesson.exercises}, notes)

    def run(self, statement: Statement) -> bool:
        if not (kernel := self.ready()):
            return False
        self.errors.pop(statement, None)
        start = time.monotonic()
        try:
            error = kernel.run(statement.code, self.seconds())
        except Stopped as stop:
            self.outcome.notes.append(f"{_quote(statement)} {stop}, and was left out.")
            self.only_needed = True  # more of the same must not use up the answers' time
            self.close()
            return False
        finally:
            self.seconds_left -= time.monotonic() - start
        if error is None:
            self.done.append(statement)
        elif statement in self.plan.needed:  # others may fail just because no demonstration ran
            self.errors[statement] = error
        return error is None

    def check(self, check: Check) -> None:
        attempt = check, check.needs.intersection(self.done)
        if check.exercise in self.outcome.solved or attempt in self.tried or not (kernel := self.ready()):
            return
        self.tried.add(attempt)
        start = time.monotonic()
        try:
            call = f"{_EXAMINER}.examine({check.exercise!r}, {check.answer!r})"
            verdict = Verdict(*json.loads(kernel.evaluate(call, self.seconds())))
        except Stopped as stop:
            verdict = Verdict("wrong", f"Your answer {stop}.")
            self.outcome.notes.append(f"The answer to {check.exercise} {stop}.")
            self.close()
        self.seconds_left -= time.monotonic() - start
        earlier = self.outcome.verdicts.get(check.exercise, verdict)
        if _RANKS.index(verdict.status) >= _RANKS.index(earlier.status):
            self.outcome.verdicts[check.exercise] = verdict

    def seconds(self) -> float:
        return min(self.limits.step, self.seconds_left)

    def ready(self) -> Kernel | None:
        """A kernel in which all that has worked so far has run, or None if the time is up."""
        while self.kernel is None and self.seconds_left > 0:
            self.start()
            again, self.done = self.done, []
            for statement in again:
                self.run(statement)
        return self.kernel if self.seconds_left > 0 else None

    def start(self) -> None:
        self.kernel = Kernel(self.limits)
        lines = [f"{_EXAMINER}.prepare({self.lesson.number!r})", *(each.code for each in self.lesson.imports)]
        try:
            error = self.kernel.run("\n".join(lines), _START_SECONDS)
        except Stopped as stop:
            error = f"it {stop}"
        if error:
            raise RuntimeError(f"importing the course failed ({error}). Try `course-utils doctor`")
        for module in self.submission.modules:
            with contextlib.suppress(OSError):  # importing it then fails, and is reported
                shutil.copyfile(module, self.kernel.folder / module.name)

    def close(self) -> None:
        if self.kernel:
            self.kernel.close()
            self.kernel = None


def _quote(statement: Statement) -> str:
    first, *rest = statement.code.splitlines()
    return f"`{first[:80]}{' ...' if rest or len(first) > 80 else ''}`"
