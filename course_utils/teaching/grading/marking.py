"""Running one submission's plan. After a hang or a crash it goes on in a new kernel."""

import contextlib
import json
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ...lab.statements import Statement
from ..homework import promises
from ..homework.key import Assignment
from .kernel import Kernel, KernelFailure, Limits
from .plan import Check, plan
from .submissions import Submission
from .syllabus import PIPELINE, Lesson

# This expression gives the examiner module without adding a name to the student's globals.
_EXAMINER = "__import__('course_utils.teaching.grading.examiner', fromlist=['examine'])"
_PIPELINE_STEPS = 3  # a homework's check runs the pipeline three times, and gets the time of as many steps
_START_SECONDS = 600  # the kernel's start has its own limit, and does not count against the student
_MAX_ATTEMPTS = 5  # that are named for one notebook
_WORST_TO_BEST = ["missing", "open", "wrong", "solved"]


class Verdict(NamedTuple):
    status: Literal["missing", "open", "wrong", "solved"]
    message: str


NOT_MARKED = Verdict("missing", "")  # for each bug of a homework that earns nothing, as a note explains


@dataclass
class Outcome:
    verdicts: dict[str, Verdict] = field(default_factory=dict)  # empty if the notebook was not graded
    notes: list[str] = field(default_factory=list)
    attempts: list[str] = field(default_factory=list)  # what its code tried outside the sandbox
    broken: list[str] = field(default_factory=list)  # what worked in a homework, and no longer does

    @property
    def solved(self) -> list[str]:
        return [exercise for exercise, verdict in self.verdicts.items() if verdict.status == "solved"]

    @property
    def total(self) -> int:
        return max(0, len(self.solved) - len(self.broken))


def mark(submission: Submission, lesson: Lesson, limits: Limits) -> Outcome:
    """Grade one notebook. Only a fault of the grader's own raises, such as a kernel that cannot start."""
    if submission.refusal:
        return Outcome(dict.fromkeys(lesson.exercises, NOT_MARKED), [submission.refusal])
    if lesson.assignments and not submission.assignment:
        return Outcome()
    with contextlib.closing(_Session(submission, lesson, limits)) as session:
        with contextlib.suppress(TimeoutError):
            session.run()
        outcome = session.outcome
        outcome.notes += [f"{_quote(each)} raised {error}" for each, error in session.errors.items()]
        if time.monotonic() > session.deadline:
            outcome.notes.append(f"The notebook used up its {limits.notebook_seconds:g} s.")
    outcome.attempts = list(dict.fromkeys(outcome.attempts))[:_MAX_ATTEMPTS]
    return outcome


def score(outcome: Outcome, findings: dict[str, Any], assignment: Assignment) -> None:
    """Fill in a homework's verdicts, by comparing what `promises.examine` found with the student's bugs."""
    if "failure" in findings:
        outcome.verdicts = dict.fromkeys(outcome.verdicts, NOT_MARKED)
        outcome.notes.append(f"The pipeline could not be marked. {findings['failure']}")
        return
    faults = dict(findings["faults"])
    for exercise, bug in zip(outcome.verdicts, assignment.bugs, strict=True):
        story = f"The bug that you were given: {bug.what} {bug.where} See lesson {bug.lesson_number}."
        if bug.name in faults:
            verdict = Verdict("wrong", f"{story}\nWhat the check saw: {faults.pop(bug.name)}")
        elif bug.name in findings["unjudged"]:
            verdict = Verdict("wrong", f"{story}\nA repair cannot be seen: {findings['unjudged'][bug.name]}")
        else:
            verdict = Verdict("solved", story)
        outcome.verdicts[exercise] = verdict
    outcome.broken = list(faults.values())


class _Session:
    """The state of grading one notebook, which may take several kernels."""

    def __init__(self, submission: Submission, lesson: Lesson, limits: Limits) -> None:
        self.submission = submission
        self.lesson = lesson
        self.limits = limits
        self.plan = plan(submission.statements, lesson)
        too_late = Verdict("missing", "The time ran out before this answer was checked.")
        self.outcome = Outcome(dict.fromkeys(lesson.exercises, too_late))
        self.kernel: Kernel | None = None
        self.deadline = time.monotonic() + limits.notebook_seconds
        self.succeeded: list[Statement] = []  # a new kernel must run these again
        self.errors: dict[Statement, str] = {}
        self.checked: set[tuple[Check, frozenset[Statement]]] = set()
        self.only_needed = False  # whether to skip the statements that no answer depends on

    def run(self) -> None:
        for step in self.plan.steps:
            if isinstance(step, Check):
                self.run_check(step)
            elif step in self.plan.needed or not self.only_needed:
                self.run_statement(step)
        # When cells have been moved, a statement may use a name too early. It is tried while others succeed.
        while any(self.run_statement(each) for each, error in [*self.errors.items()] if "NameError" in error):
            pass
        if assignment := self.submission.assignment:
            score(self.outcome, self.examine_pipeline(assignment), assignment)
        else:
            for check in self.plan.final_checks:
                self.run_check(check)

    def examine_pipeline(self, assignment: Assignment) -> dict[str, Any]:
        """Have the kernel run a homework's pipeline, and judge in this process the pictures that it gave."""
        call = f"{_EXAMINER}.record_homework({asdict(assignment.sizes)}, {', '.join(PIPELINE)})"
        try:
            recorded = self.ready_kernel().evaluate(call, self.seconds_for(_PIPELINE_STEPS))
        except KernelFailure as failure:
            return {"failure": f"It {failure}."}
        return promises.examine(recorded, assignment.sizes)

    def run_statement(self, statement: Statement) -> bool:
        """Run one statement, and return whether it succeeded."""
        self.errors.pop(statement, None)
        try:
            error = self.ready_kernel().run(statement.code, self.seconds_for(1))
        except KernelFailure as failure:
            self.outcome.notes.append(f"{_quote(statement)} {failure}, and was left out.")
            self.only_needed = True  # further statements that hang must not use up the answers' time
            self.close()
            return False
        if error is None:
            self.succeeded.append(statement)
        elif "Permission denied" in error:  # Landlock's answer, to what the guard in Python has not seen
            self.outcome.attempts.append(f"Its code tried to run {_quote(statement)}, and was stopped.")
        if error and statement in self.plan.needed:  # others may fail just because no demonstration ran
            self.errors[statement] = error
        return error is None

    def run_check(self, check: Check) -> None:
        """Check an answer, and keep the best verdict that its exercise has had."""
        # A check is worth repeating only after more of what it depends on has run.
        attempt = (check, check.needs.intersection(self.succeeded))
        if check.exercise in self.outcome.solved or attempt in self.checked:
            return
        self.checked.add(attempt)
        call = f"{_EXAMINER}.examine({check.exercise!r}, {check.answer!r})"
        try:
            verdict = Verdict(*json.loads(self.ready_kernel().evaluate(call, self.seconds_for(1))))
        except KernelFailure as failure:
            verdict = Verdict("wrong", f"Your answer {failure}.")
            self.outcome.notes.append(f"The answer to {check.exercise} {failure}.")
            self.close()
        earlier = self.outcome.verdicts[check.exercise]
        if _WORST_TO_BEST.index(verdict.status) >= _WORST_TO_BEST.index(earlier.status):
            self.outcome.verdicts[check.exercise] = verdict

    def seconds_for(self, steps: int) -> float:
        return min(steps * self.limits.step_seconds, self.deadline - time.monotonic())

    def ready_kernel(self) -> Kernel:
        """Return a kernel that has run every statement that succeeded so far, unless the time is up."""
        while time.monotonic() < self.deadline:
            if self.kernel:
                return self.kernel
            self.start_kernel()
            to_replay, self.succeeded = self.succeeded, []
            for statement in to_replay:
                self.run_statement(statement)
        raise TimeoutError

    def start_kernel(self) -> None:
        start = time.monotonic()
        self.kernel = Kernel(self.limits)
        lines = [_EXAMINER if self.lesson.assignments else f"{_EXAMINER}.prepare({self.lesson.name!r})"]
        lines += [statement.code for statement in self.lesson.imports]
        try:
            error = self.kernel.run("\n".join(lines), _START_SECONDS)
        except KernelFailure as failure:
            error = f"it {failure}"
        if error:
            raise RuntimeError(f"importing the course failed ({error}). Try `course-utils doctor`")
        self.deadline += time.monotonic() - start
        for name, content in self.submission.modules.items():
            with contextlib.suppress(OSError):  # the student's import then fails, and that is reported
                (self.kernel.sandbox.work / Path(name).name).write_bytes(content)

    def close(self) -> None:
        if self.kernel:
            self.outcome.attempts += self.kernel.close()
            self.kernel = None


def _quote(statement: Statement) -> str:
    first = statement.code.splitlines()[0][:80]
    return f"`{first}`" if first == statement.code else f"`{first} ...`"
