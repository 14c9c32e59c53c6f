"""The audit's sandboxes. One makes the records, and the others try workers on fresh copies of the loader."""

import itertools
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from ..._core.fingerprints import addresses
from ..._core.state import roots
from .._isolation import sandbox
from .._isolation.errors import PicklingError, SandboxError, SandboxStopped, TaskError
from ._outcomes import Outcome, Outcomes, all_skipped, findings_in, judge, read_fails
from ._record import Job, Record
from ._report import Finding, Skip
from ._session import Session
from ._tracing import FILE_WATCHER
from .checks import EARLY_TRIALS, EXPERIMENTS, WORKER_TRIALS, coverage, spawning

CAN_FORK = sys.platform == "linux"
Trials = Mapping[str, Callable[..., list[Finding]]]  # by their codes
Pending = Iterable[tuple[str, Outcome]]  # outcomes for which a loop over them waits


def make_records(jobs: list[Job]) -> tuple[Outcomes, list[Record]]:
    """Record in a process that works. CUDA does not survive a fork, and a spawn needs a pickle."""
    job = jobs[0]
    FILE_WATCHER.search()
    for can_fork in (job.can_fork, not job.can_fork) if CAN_FORK else (False,):
        copies = [replace(each, can_fork=can_fork) for each in jobs]
        results = list(_in_sandbox(_examine, copies))
        outcomes = [result for result in results if isinstance(result, tuple)]
        records = [result for result in results if isinstance(result, Record)]
        failures = findings_in(outcomes, "read-fails") + findings_in(outcomes, "read-hangs")
        # Even torch.cuda.is_available() spoils a later fork. If the loader forks too, that is its fault.
        is_spoilt = "CUDA" in repr(failures) and (job.spawns or not job.loader.num_workers)
        could_not_copy = not (records or failures)
        if not (is_spoilt if can_fork else could_not_copy):
            break
    return outcomes, [replace(record, job=each) for record, each in zip(records, copies, strict=False)]


def trying_spawn(job: Job) -> AbstractContextManager[Pending]:
    """Begin to spawn a worker of a loader that forks. Its imports take about as long as the record does."""
    return _trying({} if job.spawns and job.loader.num_workers else EARLY_TRIALS, job)


def trying_changes(record: Record) -> AbstractContextManager[Pending]:
    """Begin the trials that change the dataset as the user's loop does."""
    job = record.job
    trials = {code: partial(trial, record.run.used_names) for code, trial in WORKER_TRIALS.items()}
    has_changes = job.between_batches or job.between_epochs
    return _trying(trials, job, None if has_changes else "no between_batches or between_epochs was given.")


@contextmanager
def _trying(trials: Trials, job: Job, obstacle: str | None = None) -> Iterator[Pending]:
    """Run the trials in a sandbox beside the block, which may wait for their outcomes."""
    obstacle = obstacle if job.loader.num_workers else "the loader has no workers."
    if obstacle or not trials:
        yield [(code, Skip(obstacle)) for code in trials]
        return
    with closing(_in_sandbox(partial(_try, trials), [job])) as results:
        outcomes = itertools.chain([next(results)], results)  # which starts the sandbox
        yield ((code, outcome) for code, outcome in outcomes if code in trials or isinstance(outcome, list))


def _try(trials: Trials, jobs: list[Job]) -> Iterator[tuple[str, Outcome]]:
    for code, trial in trials.items():
        yield code, Skip("reading in its worker failed.")  # unless an outcome follows
        yield judge(code, trial, Session(jobs[0]))


def _examine(jobs: list[Job]) -> Iterator[Record | tuple[str, Outcome]]:
    """Make the records, and run the experiments while the first loader is in its first epoch."""
    sessions = [Session(job) for job in jobs]
    main = sessions[0]
    outcomes: Outcomes = []  # these count only if the first record is complete
    records: list[Record] = []
    try:
        main.call("between_epochs")
        if main.job.spawns and main.loader.num_workers:  # if such workers can start, they make the record
            yield judge("spawn-fails", spawning.check, main)
        for session in sessions:
            record = session.first_epoch()
            if not record.run.first.reads:
                yield from [] if records else all_skipped("the loader gives no samples.")
                yield judge("samples-unseen", coverage.check_empty, session.loader)
                break
            if session is main:
                outcomes = [judge(code, check, main, record) for code, check in EXPERIMENTS]
            session.add_epochs(record)
            records.append(record)
    except TaskError as error:
        if not error.is_users:
            raise
        where = " of the validation loader" if records else ""
        yield "read-fails", read_fails(error.activity + where, error.description)
    yield from [*outcomes, ("read-hangs", [])] if records else []
    for session, record in zip(sessions, records, strict=False):
        session.add_identities(record, has_splits=len(records) > 1)
        yield replace(record, job=None)  # type: ignore[arg-type]  # the caller has the job


def _in_sandbox(work: Callable[[list[Job]], Iterator[Any]], jobs: list[Job]) -> Generator[Any, None, None]:
    """Yield what the work yields in a sandbox, and then the outcomes of that sandbox's failure, if any."""
    job = jobs[0]
    held = [vars(each.loader) | {"_iterator": None} for each in jobs]
    held.append({"between_batches": job.between_batches, "between_epochs": job.between_epochs})
    in_use = addresses(node for values in held for node in roots(**values))
    try:
        yield from sandbox.run(work, jobs, job.timeout, job.can_fork, in_use)
    except SandboxStopped as stop:
        if stop.exit_code is None:
            yield "read-hangs", _read_hangs(stop, job.timeout)
        else:
            yield "read-fails", read_fails(stop.activity, f"exit code {stop.exit_code}")
    except PicklingError as error:
        yield from all_skipped(f"the loader cannot be copied to another process ({error}).")
        if job.loader.num_workers and error.culprit is not job.between_batches:
            yield "spawn-fails", spawning.unpicklable(job, error)
    except SandboxError as error:
        yield from all_skipped(f"the audit's own process failed with {error}.")


def _read_hangs(stop: SandboxStopped, timeout: float) -> list[Finding]:
    if stop.busy_seconds:
        evidence = f"The processor worked for {stop.busy_seconds:g} s while {stop.activity}."
        fix = "Look for a loop that never ends, such as one that retries a crop. Or raise timeout."
    else:
        evidence = f"Nothing happened for {timeout:g} s while {stop.activity}."
        fix = "Look for a lock or connection from before the workers start. Or raise timeout."
    return [Finding("read-hangs", "error", "dataset", evidence, fix)]
