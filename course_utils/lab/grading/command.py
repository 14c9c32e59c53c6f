"""Grading a class: several notebooks at a time, with progress, and a report even if it is interrupted."""

import contextlib
import itertools
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from ..._core.system import usable_cores
from . import reports, submissions, syllabus
from .kernel import Cancelled, Limits
from .marking import Outcome, mark
from .submissions import Submission

_KERNEL_MEMORY = 2e9  # the bytes that a kernel needs for torch and for the workers that a check starts


def grade(
    folder: Path,
    out: Path | None = None,
    lessons: Sequence[str] = (),
    jobs: int | None = None,
    timeout: float = 600,
    step_timeout: float = 60,
    memory: float | None = None,
) -> bool:
    """Grade the notebooks in `folder` and write the reports. docs/grading.md describes the options.

    Returns whether every notebook was graded. Wrong, hanging and damaged ones count as graded.
    """
    if not folder.is_dir():
        raise ValueError(f"{folder} is not a folder. Put the submitted notebooks in one, unzipped.")
    if unknown := sorted(set(lessons) - set(syllabus.lessons())):
        raise ValueError(f"There is no lesson {unknown[0]}. Choose from {', '.join(syllabus.lessons())}.")
    out = _output_folder(folder, out)
    found, skipped = submissions.find(folder)
    if lessons:
        found = _keep_lessons(lessons, found)
    if not any(each.lesson for each in found):
        wanted = f"lesson {' or '.join(lessons)}" if lessons else "this course"
        raise ValueError(f"{folder} holds no notebook of {wanted}. Archives must be unzipped first.")
    numbers = set(lessons) | {each.lesson.number for each in found if each.lesson}
    reported_lessons = [syllabus.lessons()[number] for number in sorted(numbers)]
    out.mkdir(parents=True, exist_ok=True)

    cores = usable_cores()
    free_memory = psutil.virtual_memory().available
    if not jobs:
        kernels_that_fit = int(free_memory / _KERNEL_MEMORY)
        jobs = max(1, min(cores, kernels_that_fit))
    limits = Limits(
        notebook_seconds=timeout,
        step_seconds=step_timeout,
        memory_bytes=memory * 1e9 if memory else max(_KERNEL_MEMORY, free_memory / (jobs + 1)),
        threads=max(1, cores // jobs),
    )
    start = time.monotonic()
    print(
        f"Grading {len(found)} submissions, {jobs} at a time. Their code runs with your rights.", flush=True
    )
    with _cancel_on_signals(limits.cancelled):
        results = _mark_all(found, jobs, limits)
        reports.write(out, results, reported_lessons, skipped)
    for path in skipped:
        print(f"Passed over {path}, which is no submission.")
    ungraded = reports.ungraded(results)
    print(f"Wrote marks.csv, summary.md and feedback/ to {out} after {time.monotonic() - start:.0f} s.")
    if ungraded:
        print(f"Not graded, and left empty in the table: {len(ungraded)}.")
    return not ungraded


def _keep_lessons(lessons: Sequence[str], found: list[Submission]) -> list[Submission]:
    """Drop the notebooks of other lessons. A student who handed in only those still gets a row."""
    kept = [each for each in found if each.lesson is None or each.lesson.number in lessons]
    present = {each.student for each in kept}
    absent = {each.student: each.path for each in found if each.student not in present}
    return kept + [Submission(path, name, notes=["This is another lesson."]) for name, path in absent.items()]


def _mark_all(found: list[Submission], jobs: int, limits: Limits) -> reports.Results:
    finished = itertools.count(1)
    print_lock = threading.Lock()

    def mark_one(submission: Submission) -> Outcome:
        try:
            if limits.cancelled.is_set():
                raise Cancelled
            outcome = mark(submission, submission.lesson, limits) if submission.lesson else Outcome()
        except Cancelled:
            return Outcome(notes=["Not graded: the run was interrupted."])
        except Exception as error:  # one notebook must not cost the others their marks
            outcome = Outcome(notes=[f"Not graded: {type(error).__name__}: {error}."])
        line = _progress_line(submission, outcome)
        with print_lock, contextlib.suppress(OSError):  # grading goes on if the output is a closed pipe
            print(f"[{next(finished)}/{len(found)}] {line}", flush=True)
        return outcome

    with ThreadPoolExecutor(jobs) as pool:
        futures = {submission: pool.submit(mark_one, submission) for submission in found}
        while not all(future.done() for future in futures.values()):
            time.sleep(0.2)  # on Windows, Ctrl+C does not end a wait for a thread
    return {submission: future.result() for submission, future in futures.items()}


def _progress_line(submission: Submission, outcome: Outcome) -> str:
    line = f"{submission.path}:"
    if outcome.verdicts:
        line += f" {len(outcome.solved)} of {len(outcome.verdicts)}."
    if notes := submission.notes + outcome.notes:
        line += f" {notes[0]}"
    return reports.one_line(line)


def _output_folder(folder: Path, out: Path | None) -> Path:
    """Choose where the reports go. The folder must be new or empty, as earlier marks may have been edited."""
    folder = folder.resolve()
    if out is None:
        out = folder.parent / f"{folder.name}-grades"
        number = 1
        while out.exists():
            number += 1
            out = folder.parent / f"{folder.name}-grades-{number}"
        return out
    if out.resolve().is_relative_to(folder):
        raise ValueError(f"--out {out} is inside the submissions, which grading never changes.")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise ValueError(
            f"--out {out} is not an empty folder. Grading overwrites nothing, so name a new one."
        )
    return out


@contextlib.contextmanager
def _cancel_on_signals(cancelled: threading.Event) -> Iterator[None]:
    """Make Ctrl+C and similar signals set `cancelled`, so that the marks so far can still be written."""
    numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    old_handlers = {}
    if threading.current_thread() is threading.main_thread():  # no other thread may set a handler
        for number in numbers:
            if signal.getsignal(number) is not signal.SIG_IGN:  # what nohup ignores stays ignored
                old_handlers[number] = signal.signal(number, lambda *_: cancelled.set())
    try:
        yield
    finally:
        for number, handler in old_handlers.items():
            signal.signal(number, handler)
