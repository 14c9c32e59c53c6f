"""The audit's two sandboxes. One makes the records, and one tries workers on a fresh copy of the loader."""

import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from ..._core.fingerprints import addresses
from ..._core.state import roots
from .._isolation import sandbox
from .._isolation.errors import PicklingError, SandboxError, SandboxStopped, TaskError
from ._outcomes import Outcome, Outcomes, read_fails
from ._record import Job, Record, Usage
from ._report import Finding, Skip
from ._session import Session
from .checks import EXPERIMENTS, WORKER_TRIALS, spawning
from .checks.coverage import no_batch

CAN_FORK = sys.platform == "linux"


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


@contextmanager
def trying_workers(record: Record, timeout: float, outcomes: Outcomes) -> Iterator[None]:
    """Add the outcomes of the trials that need real workers. They are slow, so they run beside the block."""
    codes = [code for code in WORKER_TRIALS if code not in outcomes.by_code]
    if not record.job.loader.num_workers:
        outcomes.by_code |= dict.fromkeys(codes, Skip("the loader has no workers."))
        yield
        return
    with closing(
        _results(partial(_try_workers, codes, record.usage), [record.job], timeout, outcomes)
    ) as running:
        next(running, None)
        yield
        next(running, None)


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


def _try_workers(codes: list[str], usage: Usage, jobs: list[Job]) -> Iterator[str | tuple[str, Outcome]]:
    yield "started"
    outcomes = Outcomes()
    session = Session(jobs[0])
    for code in codes:
        outcomes.judge(code, partial(WORKER_TRIALS[code], usage=usage), session)
    yield from outcomes.by_code.items()


def _read_hangs(stop: SandboxStopped, timeout: float) -> list[Finding]:
    if stop.busy_seconds:
        evidence = f"The processor worked for {stop.busy_seconds:g} s while {stop.activity}."
        fix = "Look for a loop that never ends, such as one that retries a crop. Or raise timeout."
    else:
        evidence = f"Nothing happened for {timeout:g} s while {stop.activity}."
        fix = "Look for a lock or connection from before the workers start. Or raise timeout."
    return [Finding("read-hangs", "error", "dataset", evidence, fix)]
