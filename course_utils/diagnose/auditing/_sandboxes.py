"""The audit's sandboxes. One makes the records, and the others try workers on fresh copies of the loader."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from ..._core.fingerprints import addresses
from ..._core.state import roots
from .._isolation import sandbox
from .._isolation.errors import PicklingError, SandboxError, SandboxStopped, TaskError
from ._outcomes import Outcome, Outcomes, read_fails
from ._record import Job, Record
from ._report import Finding, Skip
from ._session import Session
from .checks import EARLY_TRIALS, EXPERIMENTS, WORKER_TRIALS, spawning
from .checks.coverage import no_batch

CAN_FORK = sys.platform == "linux"
Trials = Mapping[str, Callable[[Session], list[Finding]]]  # by their codes
Finish = Callable[[Outcomes], None]  # waits for the trials, and adds their outcomes to these


def make_records(jobs: list[Job], timeout: float) -> tuple[Outcomes, list[Record]]:
    """Record in a process that works. CUDA does not survive a fork, and a spawn needs a pickle."""
    job = jobs[0]
    ways = [False] if not CAN_FORK else [False, True] if torch.cuda.is_initialized() else [True, False]
    for can_fork in ways:
        copies = [replace(each, can_fork=can_fork) for each in jobs]
        outcomes = Outcomes()
        records = list(_results(_examine, copies, timeout, outcomes))
        # Even torch.cuda.is_available() spoils a later fork. If the loader forks too, that is its fault.
        is_spoilt = "CUDA" in repr(outcomes.by_code.get("read-fails"))
        forks_itself = job.loader.num_workers and not job.spawns
        if not (is_spoilt and not forks_itself if can_fork else outcomes.cannot_copy):
            break
    for record, each in zip(records, copies, strict=False):
        record.job = each
    return outcomes, records


def trying_spawn(job: Job, timeout: float) -> AbstractContextManager[Finish]:
    """Begin to spawn a worker of a loader that forks. Its imports take about as long as the record does."""
    job = replace(job, can_fork=CAN_FORK and not torch.cuda.is_initialized())
    return _beside({} if job.spawns and job.loader.num_workers else EARLY_TRIALS, job, timeout)


def trying_workers(record: Record, timeout: float) -> AbstractContextManager[Finish]:
    """Begin the trials that need to know what reading uses."""
    usage = record.usage
    trials = {code: partial(check, usage=usage) for code, check in WORKER_TRIALS.items()}
    return _beside(trials, record.job, timeout)


@contextmanager
def _beside(trials: Trials, job: Job, timeout: float) -> Iterator[Finish]:
    """Run the trials in a sandbox while the block runs. They are stopped unless it waits for them."""
    own = Outcomes()
    with closing(_results(partial(_try_workers, trials), [job], timeout, own)) as running:
        if not job.loader.num_workers:
            own.by_code = dict.fromkeys(trials, Skip("the loader has no workers."))
        has_started = trials and job.loader.num_workers and next(running, None)

        def finish(outcomes: Outcomes) -> None:
            if has_started:
                next(running, None)
            outcomes.update(own)

        yield finish


def _results(work: Callable[..., Any], jobs: list[Job], timeout: float, outcomes: Outcomes) -> Any:
    """Run the work in a sandbox. Add the outcomes that it yields, and yield whatever else it does."""
    job = jobs[0]
    held = [vars(each.loader) | {"_iterator": None} for each in jobs]
    held.append({"between_batches": job.between_batches, "between_epochs": job.between_epochs})
    in_use = addresses(node for values in held for node in roots(**values))
    try:
        with closing(sandbox.run(work, jobs, timeout, job.can_fork, in_use)) as messages:
            for message in messages:
                if isinstance(message, tuple):
                    outcomes.add(*message)
                elif isinstance(message, Skip):
                    outcomes.reason = str(message)
                else:
                    yield message
    except SandboxStopped as stop:
        if stop.exit_code is None:
            outcomes.add("read-hangs", _read_hangs(stop, timeout))
        else:
            outcomes.add("read-fails", read_fails(stop.activity, f"exit code {stop.exit_code}"))
    except PicklingError as error:
        outcomes.cannot_copy = True
        outcomes.reason = f"the loader cannot be copied to another process ({error})."
        if job.loader.num_workers and error.culprit is not job.between_batches:
            outcomes.add("spawn-fails", spawning.unpicklable(job, error))
    except SandboxError as error:
        outcomes.reason = f"the audit's own process failed with {error}."


def _examine(jobs: list[Job]) -> Iterator[Record | Skip | tuple[str, Outcome]]:
    """Make the records and run the experiments. A `Skip` on its own means that no check can run."""
    outcomes = Outcomes()
    sessions = [Session(job) for job in jobs]
    main = sessions[0]
    records: list[Record] = []
    try:
        main.call("between_epochs")
        if main.job.spawns and main.loader.num_workers:  # if such workers can start, they make the record
            outcomes.judge("spawn-fails", spawning.check, main)
        for session in sessions:
            record = session.record()
            if not record.run.first.reads:
                empty = Skip("the loader gives no samples.")
                outcomes.add("samples-unseen", no_batch(session.loader) or empty)
                yield empty
                break
            records.append(record)
    except TaskError as error:
        if not error.is_users:
            raise
        where = " of the validation loader" if records else ""
        outcomes.add("read-fails", read_fails(error.activity + where, error.description))
    if records:
        for code, check in EXPERIMENTS.items():
            outcomes.judge(code, partial(check, main), records[0])
        outcomes.add("read-hangs", [])
    yield from outcomes.by_code.items()
    for session, record in zip(sessions, records, strict=False):
        session.add_sources(record)
        yield replace(record)  # without its job, which the caller has


def _try_workers(trials: Trials, jobs: list[Job]) -> Iterator[str | tuple[str, Outcome]]:
    yield "started"
    outcomes = Outcomes()
    session = Session(jobs[0])
    for code, trial in trials.items():
        outcomes.judge(code, trial, session)
    yield from outcomes.by_code.items()


def _read_hangs(stop: SandboxStopped, timeout: float) -> list[Finding]:
    if stop.busy_seconds:
        evidence = f"The processor worked for {stop.busy_seconds:g} s while {stop.activity}."
        fix = "Look for a loop that never ends, such as one that retries a crop. Or raise timeout."
    else:
        evidence = f"Nothing happened for {timeout:g} s while {stop.activity}."
        fix = "Look for a lock or connection from before the workers start. Or raise timeout."
    return [Finding("read-hangs", "error", "dataset", evidence, fix)]
