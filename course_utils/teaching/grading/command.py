"""Grading a class: several notebooks at a time, with progress, and a report even if it is interrupted."""

import contextlib
import itertools
import signal
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from pathlib import Path

import psutil

from ..._core.system import usable_cores
from ...lab import material
from ..homework import key
from ..students import one_line
from . import matching, reports, sandbox, submissions, syllabus
from .gradebook import Gradebook
from .kernel import Limits
from .listing import HIDDEN, Listing
from .marking import Outcome, mark
from .submissions import Submission
from .syllabus import Lesson

_MAX_PRINTED = 10  # of the files that were passed over. The summary has them all.
_CONTAINED = "Students' code is kept to a scratch folder by Linux's Landlock."
_GUARDED = "Without Linux's Landlock, students' code is only guarded from inside Python. That is weaker."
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
    gradebook: Path | None = None,
    column: str | None = None,
    encoding: str | None = None,
    disk: float = 1,
    readable: Sequence[Path] = (),
) -> bool:
    """Grade the notebooks in a folder or a zip, and write the reports. docs/grading.md describes the options.

    Returns whether every notebook has a mark and a student. Wrong, hanging and damaged ones have a mark.
    """
    if not folder.is_dir() and not (folder.is_file() and folder.suffix.lower() == ".zip"):
        raise ValueError(f"{folder} is not a folder or a zip. Put the submitted notebooks in one.")
    if bool(gradebook) != bool(column):
        raise ValueError('Give both --gradebook and --column, as in --gradebook export.csv --column "Lab 2".')
    lessons = [material.find_lesson(each) for each in lessons]
    out = _output_folder(folder, out)
    book = Gradebook(gradebook, column, encoding) if gradebook and column else None
    homeworks = [syllabus.homework(key.load(path)) for path in dict.fromkeys(keys)]
    if len({each.name for each in homeworks}) < len(homeworks):
        raise ValueError("Two of the keys are of homeworks with the same name. Grade them separately.")
    found, skipped = find(folder, homeworks, book)
    if not lessons and not keys and (stray := next((each for each in found if each.ticket), None)):
        raise ValueError(f"{stray.path} is a homework notebook. Give its key with --key, or choose --lesson.")
    names = lessons or _lessons_that_were_set(found)
    chosen = [lesson for name, lesson in syllabus.lessons().items() if name in names] + homeworks
    titles = ", ".join(each.title for each in chosen) or "this course"
    if book and not lessons and len(chosen) > max(1, len(homeworks)):
        raise ValueError(f"{folder} holds {titles}. Say with --lesson which count for {book.title!r}.")
    found = _keep_lessons(chosen, found, skipped)
    if not any(each.lesson for each in found):
        raise ValueError(" ".join([f"{folder} holds no notebook of {titles}.", *_passed_over(skipped)]))
    out.mkdir(parents=True, exist_ok=True)

    cores = usable_cores()
    free_memory = psutil.virtual_memory().available
    jobs = jobs or max(1, min(cores, int(free_memory / _KERNEL_MEMORY)))
    memory_bytes = memory * 1e9 if memory else max(_KERNEL_MEMORY, free_memory / (jobs + 1))
    rules = sandbox.rules([folder, out, *keys, *filter(None, [gradebook])], readable)
    threads = max(1, cores // jobs)
    limits = Limits(timeout, step_timeout, memory_bytes, disk * 1e9, threads, rules, threading.Event())
    start = time.monotonic()
    about = [_CONTAINED if sandbox.has_landlock() else _GUARDED]
    print(f"Grading {len(found)} submissions of {titles}, {jobs} at a time.\n{about[0]}", flush=True)
    with _cancel_on_signals(limits.cancelled):
        results = _keep_best(_mark_all(found, jobs, limits), skipped)
        if book:
            about += book.write(out / "gradebook.csv", results, sum(len(each.exercises) for each in chosen))
        reports.write(out, results, chosen, skipped=skipped, about=about)
    unmatched = [f"{each.path}: {each.sender.mismatch}" for each in results if each.sender.mismatch]
    for line in _passed_over(skipped) + about[1:] + unmatched:
        print(one_line(line))
    print(f"Wrote marks.csv, summary.html and feedback/ to {out} after {time.monotonic() - start:.0f} s.")
    if ungraded := reports.ungraded(results):
        print(f"Not graded, and left empty in the table: {len(ungraded)}.")
    return not ungraded and not unmatched


def find(
    folder: Path, homeworks: Sequence[Lesson] = (), book: Gradebook | None = None
) -> tuple[list[Submission], dict[Path, str]]:
    """Return the submissions, and the reason for each file or folder that was passed over."""
    with tempfile.TemporaryDirectory(prefix="cu") as scratch:
        listing = Listing(folder, Path(scratch))
        found = submissions.read_all(listing, homeworks, has_gradebook=book is not None)
    if book:
        matching.to_gradebook({each.sender for each in found}, book.students)
    for homework in homeworks:
        absent = matching.to_key(found, homework)
        found += [] if book else absent
    return found, listing.skipped


def _passed_over(skipped: dict[Path, str]) -> list[str]:
    paths = sorted(path for path, reason in skipped.items() if reason != HIDDEN)
    return [one_line(f"Passed over {path}, since {skipped[path]}.") for path in paths[:_MAX_PRINTED]]


def _keep_best(results: reports.Results, skipped: dict[Path, str]) -> reports.Results:
    """Where a student has several notebooks of one lesson, keep the one with the most marks."""
    best: dict[tuple[str, Lesson], Submission] = {}
    # One that was not graded comes first, since it might have been the best.
    for each in sorted(results, key=lambda each: (bool(results[each].verdicts), -results[each].total)):
        if each.lesson and (winner := best.setdefault((each.student, each.lesson), each)) is not each:
            skipped[each.path] = f"{winner.path.as_posix()} counts for {each.lesson.title}"
            winner.warnings.append(f"It is the best of several. Also handed in: {each.path.as_posix()}.")
            winner.warnings += [f"Of that one: {warning}" for warning in each.warnings]
            results[winner].attempts += results.pop(each).attempts
    return results


def _lessons_that_were_set(found: list[Submission]) -> set[str]:
    """Name the commonest lesson, and any that half of the students handed in."""
    pairs = {(each.student, each.lesson) for each in found if each.lesson}
    counts = Counter(lesson for _, lesson in pairs)
    enough = min(len({student for student, _ in pairs}) / 2, max(counts.values(), default=0))
    return {lesson.name for lesson, count in counts.items() if count >= enough and not lesson.assignments}


def _keep_lessons(kept: list[Lesson], found: list[Submission], skipped: dict[Path, str]) -> list[Submission]:
    """Drop the notebooks of other lessons. A student who handed in only those still gets a row."""
    wanted = [each for each in found if each.lesson in (None, *kept)]
    paths = {each.path for each in wanted}  # a released notebook may be of two lessons
    for each in found:
        if each.lesson and each.path not in paths:
            skipped[each.path] = f"it is of {each.lesson.title}, which is only graded with --lesson"
    present = {each.sender for each in wanted}
    others = {each.sender: each.path for each in found if each.sender not in present}
    return wanted + [Submission(path, who, notes=["This is another lesson."]) for who, path in others.items()]


def _mark_all(found: list[Submission], jobs: int, limits: Limits) -> reports.Results:
    finished = itertools.count(1)
    print_lock = threading.Lock()

    def mark_one(submission: Submission) -> Outcome:
        try:
            if limits.cancelled.is_set():
                raise CancelledError
            outcome = mark(submission, submission.lesson, limits) if submission.lesson else Outcome()
        except CancelledError:
            return Outcome(notes=["Not graded: the run was interrupted."])
        except Exception as error:  # one notebook must not cost the others their marks
            outcome = Outcome(notes=[f"Not graded: {type(error).__name__}: {error}."])
        score = [f"{outcome.total} of {len(outcome.verdicts)}."] if outcome.verdicts else []
        line = one_line(" ".join([*score, *reports.remarks(submission, outcome)[:1]]))
        name = one_line(submission.path.as_posix() if submission.path.parts else submission.student)
        with print_lock, contextlib.suppress(OSError):  # grading goes on if the output is a closed pipe
            print(f"[{next(finished)}/{len(found)}] {name}: {line}", flush=True)
        return outcome

    with ThreadPoolExecutor(jobs) as pool:
        futures = {submission: pool.submit(mark_one, submission) for submission in found}
        while wait(futures.values(), timeout=0.2).not_done:
            pass  # on Windows, Ctrl+C does not end a wait without a timeout
    return {submission: future.result() for submission, future in futures.items()}


def _output_folder(folder: Path, out: Path | None) -> Path:
    """Choose where the reports go. The folder must be new or empty, as earlier marks may have been edited."""
    folder = folder.resolve()
    if out is None:
        name = folder.name if folder.is_dir() else folder.stem
        endings = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
        return next(path for end in endings if not (path := folder.parent / f"{name}-grades{end}").exists())
    if out.resolve().is_relative_to(folder):
        raise ValueError(f"--out {out} is inside the submissions, which grading never changes.")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise ValueError(f"--out {out} is not an empty folder. Nothing is overwritten, so name a new one.")
    return out


@contextlib.contextmanager
def _cancel_on_signals(cancelled: threading.Event) -> Iterator[None]:
    """Make Ctrl+C and similar signals set `cancelled`, so that the marks so far can still be written."""
    numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # no other thread may set a handler
            for number in numbers:
                if signal.getsignal(number) is not signal.SIG_IGN:  # what nohup ignores stays ignored
                    stack.callback(signal.signal, number, signal.signal(number, lambda *_: cancelled.set()))
        yield
