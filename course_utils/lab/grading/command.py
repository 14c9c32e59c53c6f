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

_KERNEL_MEMORY = 2e9  # torch, and the workers of a check


def grade(
    folder: Path,
    out: Path | None = None,
    lessons: Sequence[str] = (),
    jobs: int | None = None,
    timeout: float = 600,
    step_timeout: float = 60,
    memory: float | None = None,
) -> bool:
    """Whether every notebook was graded. Wrong, hanging and damaged ones count as graded."""
    if not folder.is_dir():
        raise ValueError(f"{folder} is not a folder. Put the submitted notebooks in one, unzipped.")
    if unknown := sorted(set(lessons) - set(syllabus.lessons())):
        raise ValueError(f"There is no lesson {unknown[0]}. Choose from {', '.join(syllabus.lessons())}.")
    out = _output_folder(folder, out)
    found, passed_over = submissions.find(folder)
    if lessons:
        found = _only(lessons, found)
    if not any(each.lesson for each in found):
        wanted = f"lesson {' or '.join(lessons)}" if lessons else "this course"
        raise ValueError(f"{folder} holds no notebook of {wanted}. Archives must be unzipped first.")
    numbers = sorted({*lessons, *(each.lesson.number for each in found if each.lesson)})
    out.mkdir(parents=True, exist_ok=True)

    cores = usable_cores()
    free = psutil.virtual_memory().available
    jobs = jobs or max(1, min(cores, int(free / _KERNEL_MEMORY)))
    allowed = memory * 1e9 if memory else max(_KERNEL_MEMORY, free / (jobs + 1))
    limits = Limits(timeout, step_timeout, allowed, threads=max(1, cores // jobs))
    start = time.monotonic()
    print(
        f"Grading {len(found)} submissions, {jobs} at a time. Their code runs with your rights.", flush=True
    )
    with _cancelled_by_signals(limits.cancelled):
        results = _mark_all(found, jobs, limits)
        reports.write(out, results, [syllabus.lessons()[number] for number in numbers], passed_over)
    for path in passed_over:
        print(f"Passed over {path}, which is no submission.")
    left = sum(bool(each.lesson) and not outcome.verdicts for each, outcome in results.items())
    print(f"Wrote marks.csv, summary.md and feedback/ to {out} after {time.monotonic() - start:.0f} s.")
    if left:
        print(f"Not graded, and left empty in the table: {left}.")
    return not left


def _only(lessons: Sequence[str], found: list[Submission]) -> list[Submission]:
    """Without other lessons' notebooks. A student who has only those keeps a row."""
    kept = [each for each in found if each.lesson is None or each.lesson.number in lessons]
    absent = {each.student: each.path for each in found if all(each.student != k.student for k in kept)}
    return kept + [Submission(path, name, notes=["This is another lesson."]) for name, path in absent.items()]


def _mark_all(found: list[Submission], jobs: int, limits: Limits) -> reports.Results:
    finished, printing = itertools.count(1), threading.Lock()

    def one(submission: Submission) -> Outcome:
        try:
            if limits.cancelled.is_set():
                raise Cancelled
            outcome = mark(submission, submission.lesson, limits) if submission.lesson else Outcome()
        except Cancelled:
            return Outcome(notes=["Not graded: the run was interrupted."])
        except Exception as error:  # one notebook must not cost the others their marks
            outcome = Outcome(notes=[f"Not graded: {type(error).__name__}: {error}."])
        score = [f"{len(outcome.solved)} of {len(outcome.verdicts)}."] if outcome.verdicts else []
        line = " ".join([f"{submission.path}:", *score, *(submission.notes + outcome.notes)[:1]])
        with printing, contextlib.suppress(OSError):  # such as a closed pipe
            print(f"[{next(finished)}/{len(found)}] {reports.one_line(line)}", flush=True)
        return outcome

    with ThreadPoolExecutor(jobs) as pool:
        futures = {submission: pool.submit(one, submission) for submission in found}
        while not all(future.done() for future in futures.values()):
            time.sleep(0.2)  # on Windows, Ctrl+C does not end a wait for a thread
    return {submission: future.result() for submission, future in futures.items()}


def _output_folder(folder: Path, out: Path | None) -> Path:
    """A folder outside the submissions that holds nothing yet, since marks may have been edited."""
    folder = folder.resolve()
    if out is None:
        names = (f"{folder.name}-grades{f'-{n}' if n > 1 else ''}" for n in itertools.count(1))
        return next(path for name in names if not (path := folder.parent / name).exists())
    if out.resolve().is_relative_to(folder):
        raise ValueError(f"--out {out} is inside the submissions, which grading never changes.")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise ValueError(
            f"--out {out} is not an empty folder. Grading overwrites nothing, so name a new one."
        )
    return out


@contextlib.contextmanager
def _cancelled_by_signals(cancelled: threading.Event) -> Iterator[None]:
    numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    if threading.current_thread() is not threading.main_thread():
        numbers = []
    before = {
        number: signal.signal(number, lambda *_: cancelled.set())
        for number in numbers
        if signal.getsignal(number) is not signal.SIG_IGN  # as under nohup
    }
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
