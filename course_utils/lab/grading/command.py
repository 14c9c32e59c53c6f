"""Grading a class: several notebooks at a time, with progress, and a report even if it is interrupted."""

import contextlib
import itertools
import signal
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from ..._core.system import usable_cores
from .. import material
from ..homework import key
from ..students import one_line
from . import naming, ownership, reports, submissions, syllabus
from .kernel import Cancelled, Limits
from .listing import HIDDEN, Listing
from .marking import Outcome, mark
from .submissions import Submission
from .syllabus import Lesson

_MAX_PRINTED = 10  # of the files that were passed over. The summary has them all.
_KERNEL_MEMORY = 2e9  # the bytes that a kernel needs for torch and for the workers that a check starts


def grade(
    folder: Path,
    out: Path | None = None,
    lessons: Sequence[str] = (),
    jobs: int | None = None,
    timeout: float = 600,
    step_timeout: float = 60,
    memory: float | None = None,
    keys: Sequence[Path] = (),
) -> bool:
    """Grade the notebooks in a folder or a zip, and write the reports. docs/grading.md describes the options.

    Returns whether every notebook was graded. Wrong, hanging and damaged ones count as graded.
    """
    if not folder.is_dir() and not (folder.is_file() and folder.suffix.lower() == ".zip"):
        raise ValueError(f"{folder} is not a folder or a zip. Put the submitted notebooks in one.")
    lessons = [material.find_lesson(each) for each in lessons]
    out = _output_folder(folder, out)
    homeworks = _load_homeworks(keys)
    found, skipped = find(folder, homeworks)
    if not lessons and not keys and (homework := next((each for each in found if each.ticket), None)):
        raise ValueError(
            f"{homework.path} is a homework notebook. Give its key with --key, or choose --lesson."
        )
    if lessons:
        found = _keep_lessons(lessons, found, skipped)
    if not any(each.lesson for each in found):
        titles = [syllabus.lessons()[name].title for name in lessons]
        wanted = " or ".join(titles + [each.title for each in homeworks]) or "this course"
        reasons = [f" {path} was passed over, since {reason}." for path, reason in skipped.items()]
        raise ValueError(one_line(f"{folder} holds no notebook of {wanted}.{''.join(reasons[:3])}"))
    names = set(lessons) | {each.lesson.name for each in found if each.lesson and not each.lesson.key}
    reported_lessons = [lesson for name, lesson in syllabus.lessons().items() if name in names] + homeworks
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
        results = _keep_best(_mark_all(found, jobs, limits), skipped)
        reports.write(out, results, reported_lessons, skipped)
    visible = sorted(path for path, reason in skipped.items() if reason != HIDDEN)
    for path in visible[:_MAX_PRINTED]:
        print(one_line(f"Passed over {path}, since {skipped[path]}."))
    if len(visible) > _MAX_PRINTED:
        print(f"summary.md names {len(visible) - _MAX_PRINTED} more that were passed over.")
    ungraded = reports.ungraded(results)
    print(f"Wrote marks.csv, summary.md and feedback/ to {out} after {time.monotonic() - start:.0f} s.")
    if ungraded:
        print(f"Not graded, and left empty in the table: {len(ungraded)}.")
    return not ungraded


def find(folder: Path, homeworks: Sequence[Lesson] = ()) -> tuple[list[Submission], dict[Path, str]]:
    """Return the submissions, and the reason for each file or folder that was passed over."""
    with tempfile.TemporaryDirectory(prefix="cu") as scratch:
        listing = Listing(folder, Path(scratch))
        found = naming.name_students(submissions.read_all(listing, homeworks), listing)
    found = [part for each in found for part in submissions.by_lesson(each)]
    for homework in homeworks:
        if homework.key:
            found += ownership.settle(found, homework, homework.key)
    return found, listing.skipped


def _load_homeworks(paths: Sequence[Path]) -> list[Lesson]:
    homeworks: dict[str, Lesson] = {}
    for path in paths:
        homework = syllabus.homework(key.load(path))
        if homeworks.setdefault(homework.name, homework).key != homework.key:
            raise ValueError(
                f"Two of the keys are of a homework called {homework.name}. Grade them separately."
            )
    return list(homeworks.values())


def _keep_best(results: reports.Results, skipped: dict[Path, str]) -> reports.Results:
    """Where a student has several notebooks of one lesson, keep the one with the most marks."""
    best: dict[tuple[str, Lesson], Submission] = {}
    # One that was not graded comes first, since it might have been the best.
    for each in sorted(results, key=lambda each: (bool(results[each].verdicts), -results[each].total)):
        if each.lesson and (winner := best.setdefault((each.student, each.lesson), each)) is not each:
            skipped[each.path] = f"{winner.path.as_posix()} counts for {each.lesson.title}"
            winner.warnings.append(f"It is the best of several. Also handed in: {each.path.as_posix()}.")
            winner.warnings += [
                f"Of that one: {warning}" for warning in each.warnings + results[each].warnings
            ]
    return {
        each: results[each] for each in results if not each.lesson or best[each.student, each.lesson] is each
    }


def _keep_lessons(
    lessons: Sequence[str], found: list[Submission], skipped: dict[Path, str]
) -> list[Submission]:
    """Drop the notebooks of other lessons. A student who handed in only those still gets a row."""
    kept = []
    for each in found:
        if each.lesson and not each.lesson.key and each.lesson.name not in lessons:
            skipped[each.path] = f"it is of {each.lesson.title}"
        else:
            kept.append(each)
    for each in kept:
        skipped.pop(each.path, None)  # a released notebook may be of two lessons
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
        line += f" {outcome.total} of {len(outcome.verdicts)}."
    if notes := reports.remarks(submission, outcome):
        line += f" {notes[0]}"
    return one_line(line)


def _output_folder(folder: Path, out: Path | None) -> Path:
    """Choose where the reports go. The folder must be new or empty, as earlier marks may have been edited."""
    folder = folder.resolve()
    if out is None:
        name = folder.name if folder.is_dir() else folder.stem
        out = folder.parent / f"{name}-grades"
        number = 1
        while out.exists():
            number += 1
            out = folder.parent / f"{name}-grades-{number}"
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
