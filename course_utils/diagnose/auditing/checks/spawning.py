"""A real spawned worker must start and read, as workers do on Windows and macOS."""

from functools import partial
from typing import Any

import torch

from ...._core.state import ARRAYS, roots, walk
from ..._isolation import pickling
from ..._isolation.errors import PicklingError, TaskError
from ..._isolation.main_script import use_main_script
from ..._isolation.private_memory import MAX_COPIED_BYTES
from ..._isolation.worker_pool import WorkerPool
from .._record import Job
from .._recorder import Pipeline
from .._report import Finding, Severity, Skip
from .._session import Session

_FIX_CODE = "Wrap the dataset, collate_fn and worker_init_fn in cu.portable, or move them to a module."
_FIX_HANDLE = "Open files, locks and connections in the worker, on first use."
_FIX_SETUP = "A spawned worker inherits nothing. Set up what it needs in worker_init_fn."
_MIN_TENSOR_BYTES = 2**19  # a tensor costs a file descriptor, so each counts as at least this large


def check(session: Session) -> list[Finding]:
    """If the loader spawns, these workers go on to make the record. Otherwise one reads a sample here."""
    job = session.job
    arrays = (node for node in walk(session.pipeline.roots()) if isinstance(node.value, ARRAYS))
    size = sum(
        max(x.value.nbytes, _MIN_TENSOR_BYTES if torch.is_tensor(x.value) else 0) * x.weight for x in arrays
    )
    # An unguarded script could do anything if it ran again. So it is not run, and only pickling is tried.
    unguarded = job.script is not None and not job.script.guarded
    stub_arrays = size > MAX_COPIED_BYTES or unguarded
    makes_record = job.spawns and not stub_arrays
    dumps = partial(pickling.dumps_like_dataloader, stub_arrays=stub_arrays, replace_locks=not job.spawns)
    count = session.worker_count if makes_record else 1
    pool = WorkerPool(session.pipeline, count, job.loader.generator, dumps, skip_init=stub_arrays)
    task = id if stub_arrays or job.spawns else partial(_read_one, _first_key(session))
    try:
        with use_main_script(None if unguarded else job.script):
            pool.run(task)
    except PicklingError as error:
        return unpicklable(job, error)
    except TaskError as error:
        if not unguarded:
            return _worker_failed(job, error, stub_arrays)
    if unguarded:
        evidence = "A spawned worker runs your script again, and the script uses the loader at its top level."
        return _finding(job, "__main__", evidence, 'Put that code under `if __name__ == "__main__":`.')
    if makes_record:
        session.workers = pool
    return []


def unpicklable(job: Job, error: PicklingError) -> list[Finding]:
    """Return a finding that names the part of the loader that cannot be pickled."""
    loader = job.loader
    start = roots(dataset=loader.dataset, collate_fn=loader.collate_fn, worker_init_fn=loader.worker_init_fn)
    culprit = error.culprit
    paths = (node.path for node in walk(start) if culprit is node.value or culprit is type(node.value))
    path = next(paths, "dataset")
    fix = _FIX_CODE if callable(culprit) else _FIX_HANDLE
    return _finding(job, path, f"{path} cannot be sent to a spawned worker: {error}.", fix)


def _worker_failed(job: Job, error: TaskError, stub_arrays: bool) -> list[Finding]:
    code_is_missing = error.description.startswith(("ImportError", "ModuleNotFoundError"))
    if stub_arrays and not code_is_missing:  # the stubs may be the cause
        raise Skip(f"with zeros in place of its large arrays, the dataset raised {error.description}.")
    evidence = f"A spawned worker failed while {error.activity}, with {error.description}."
    return _finding(job, "dataset", evidence, _FIX_CODE if code_is_missing else _FIX_SETUP)


def _finding(job: Job, path: str, evidence: str, fix: str) -> list[Finding]:
    severity: Severity = "error" if job.spawns else "note"
    return [Finding("spawn-fails", severity, path, evidence, fix)]


def _first_key(session: Session) -> Any:
    """Return the key with which an epoch begins. A stream has none."""
    session.call("between_epochs")
    session.run_sampler()
    return next((key for epoch in session.epochs.first for key in epoch.keys), None)


def _read_one(key: Any, pipeline: Pipeline) -> None:
    next(pipeline.samples([key]), None)
