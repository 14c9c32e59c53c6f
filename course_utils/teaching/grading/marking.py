"""Running one submission's plan. After a hang or a crash it goes on in a new kernel."""

import contextlib
import json
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ...lab.statements import Statement
from ..homework import promises
from ..homework.key import Assignment, Key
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
    warnings: list[str] = field(default_factory=list)  # notes that name classmates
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
    if lesson.key and not submission.assignment:
        return Outcome()
    with contextlib.closing(_GradingSession(submission, lesson, limits)) as session:
        if lesson.key and submission.assignment:
            findings = session.examine_pipeline(submission.assignment)
            outcome = score(findings, submission.assignment, lesson.key, list(lesson.exercises))
        else:
            outcome = session.mark()
    outcome.notes += session.notes()
    attempts = list(dict.fromkeys(session.outcome.attempts))[:_MAX_ATTEMPTS]
    outcome.attempts = [f"Its code tried to {attempt}." for attempt in attempts]
    return outcome


def score(findings: dict[str, Any], assignment: Assignment, key: Key, exercises: list[str]) -> Outcome:
    """Compare what `promises.examine` found in a homework with the bugs that the student was given."""
    outcome = Outcome()
    if "failure" in findings:
        outcome.verdicts = dict.fromkeys(exercises, NOT_MARKED)
        outcome.notes.append(f"The pipeline could not be marked. {findings['failure'][:2000]}")
        others = [each for each in key.assignments if each is not assignment]
        owners = [
            each.student for each in others if (each.sizes.height, each.sizes.width) == findings.get("window")
        ]
        if owners:
            outcome.warnings.append(f"Its windows have the size that was assigned to {' and '.join(owners)}.")
        return outcome
    faults = dict(findings["faults"])
    for exercise, bug in zip(exercises, assignment.bugs, strict=True):
        story = f"The bug that you were given: {bug.what} {bug.where} See lesson {bug.lesson_number}."
        if bug.name in faults:
            verdict = Verdict("wrong", f"{story}\nWhat the check saw: {faults.pop(bug.name)}")
        elif bug.name in findings["unjudged"]:
            verdict = Verdict("wrong", f"{story}\nA repair cannot be seen: {findings['unjudged'][bug.name]}")
        else:
            verdict = Verdict("solved", story)
        outcome.verdicts[exercise] = verdict
    outcome.broken = list(faults.values())
    return outcome


class _GradingSession:
    """The state of grading one notebook, which may take several kernels."""

    def __init__(self, submission: Submission, lesson: Lesson, limits: Limits) -> None:
        self.submission = submission
        self.lesson = lesson
        self.limits = limits
        self.plan = plan(submission.statements, lesson)
        self.outcome = Outcome()
        self.kernel: Kernel | None = None
        self.seconds_left = limits.notebook_seconds
        self.succeeded: list[Statement] = []  # a new kernel must run these again
        self.errors: dict[Statement, str] = {}
        self.checked: set[tuple[Check, frozenset[Statement]]] = set()
        self.only_needed = False  # whether to skip the statements that no answer depends on

    def mark(self) -> Outcome:
        self.run_steps()
        for check in self.plan.final_checks:
            self.run_check(check)
        too_late = Verdict("missing", "The time ran out before this answer was checked.")
        return Outcome({name: self.outcome.verdicts.get(name, too_late) for name in self.lesson.exercises})

    def examine_pipeline(self, assignment: Assignment) -> dict[str, Any]:
        """Run a homework notebook, and judge in this process the pictures and labels that it gave."""
        self.run_steps()
        kernel = self.ready_kernel()
        if kernel is None:
            return {"failure": "The time ran out."}
        call = f"{_EXAMINER}.record_homework({list(PIPELINE)}, {asdict(assignment.sizes)})"
        seconds = min(_PIPELINE_STEPS * self.limits.step_seconds, self.seconds_left)
        try:
            return promises.examine(kernel.evaluate(call, seconds), assignment.sizes)
        except KernelFailure as failure:
            return {"failure": f"It {failure}."}

    def run_steps(self) -> None:
        for step in self.plan.steps:
            if isinstance(step, Check):
                self.run_check(step)
            elif step in self.plan.needed or not self.only_needed:
                self.run_statement(step)
        self.retry_name_errors()

    def notes(self) -> list[str]:
        notes = self.outcome.notes + [f"{_quote(each)} raised {error}" for each, error in self.errors.items()]
        if self.seconds_left <= 0:
            notes.append(f"The notebook used up its {self.limits.notebook_seconds:g} s.")
        return notes

    def retry_name_errors(self) -> None:
        """Run again the statements that used a name too early, as happens when cells have been moved."""
        made_progress = True
        while made_progress:
            made_progress = False
            for statement, error in list(self.errors.items()):
                if "NameError" in error and self.run_statement(statement):
                    made_progress = True

    def run_statement(self, statement: Statement) -> bool:
        """Run one statement, and return whether it succeeded."""
        kernel = self.ready_kernel()
        if kernel is None:
            return False
        self.errors.pop(statement, None)
        start = time.monotonic()
        try:
            error = kernel.run(statement.code, self.step_timeout())
        except KernelFailure as failure:
            self.outcome.notes.append(f"{_quote(statement)} {failure}, and was left out.")
            self.only_needed = True  # further statements that hang must not use up the answers' time
            self.close()
            return False
        finally:
            self.seconds_left -= time.monotonic() - start
        if error is None:
            self.succeeded.append(statement)
        elif "Permission denied" in error:  # Landlock's answer, to what the guard in Python has not seen
            self.outcome.attempts.append(f"run {_quote(statement)}, and was stopped")
        if error and statement in self.plan.needed:  # others may fail just because no demonstration ran
            self.errors[statement] = error
        return error is None

    def run_check(self, check: Check) -> None:
        """Check an answer, and keep the best verdict that its exercise has had."""
        # A check is worth repeating only after more of what it depends on has run.
        attempt = (check, check.needs.intersection(self.succeeded))
        if check.exercise in self.outcome.solved or attempt in self.checked:
            return
        kernel = self.ready_kernel()
        if kernel is None:
            return
        self.checked.add(attempt)
        start = time.monotonic()
        try:
            call = f"{_EXAMINER}.examine({check.exercise!r}, {check.answer!r})"
            reply = kernel.evaluate(call, self.step_timeout())
            verdict = Verdict(*json.loads(reply))
        except KernelFailure as failure:
            verdict = Verdict("wrong", f"Your answer {failure}.")
            self.outcome.notes.append(f"The answer to {check.exercise} {failure}.")
            self.close()
        self.seconds_left -= time.monotonic() - start
        earlier = self.outcome.verdicts.get(check.exercise)
        if earlier is None or _WORST_TO_BEST.index(verdict.status) >= _WORST_TO_BEST.index(earlier.status):
            self.outcome.verdicts[check.exercise] = verdict

    def step_timeout(self) -> float:
        return min(self.limits.step_seconds, self.seconds_left)

    def ready_kernel(self) -> Kernel | None:
        """Return a kernel that has run every statement that succeeded so far, or None if the time is up."""
        while self.kernel is None and self.seconds_left > 0:
            self.start_kernel()
            to_replay = self.succeeded
            self.succeeded = []
            for statement in to_replay:
                self.run_statement(statement)
        return self.kernel if self.seconds_left > 0 else None

    def start_kernel(self) -> None:
        self.kernel = Kernel(self.limits)
        lines = [_EXAMINER if self.lesson.key else f"{_EXAMINER}.prepare({self.lesson.name!r})"]
        lines += [statement.code for statement in self.lesson.imports]
        try:
            error = self.kernel.run("\n".join(lines), _START_SECONDS)
        except KernelFailure as failure:
            error = f"it {failure}"
        if error:
            raise RuntimeError(f"importing the course failed ({error}). Try `course-utils doctor`")
        for name, content in self.submission.modules.items():
            with contextlib.suppress(OSError):  # the student's import then fails, and that is reported
                (self.kernel.sandbox.work / Path(name).name).write_bytes(content)

    def close(self) -> None:
        if self.kernel:
            self.outcome.attempts += self.kernel.close()
            self.kernel = None


def _quote(statement: Statement) -> str:
    first, *rest = statement.code.splitlines()
    if rest or len(first) > 80:
        return f"`{first[:80]} ...`"
    return f"`{first}`"
