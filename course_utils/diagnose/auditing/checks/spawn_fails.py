"""Finds what would stop a worker from starting under spawn, by spawning a real one."""

from ...._core.state import roots, walk
from ..._isolation.errors import PicklingError, TaskError
from ..._isolation.main_script import use_main_script
from .._reader import Reader
from .._report import Finding, Severity, Skip
from .._subject import Subject

_FIX_CODE = "Wrap the dataset, collate_fn and worker_init_fn in cu.portable, or move them to a module."
_FIX_HANDLE = "Open files, locks and connections in the worker, on first use."
_FIX_SETUP = "A spawned worker inherits nothing. Set up what it needs in worker_init_fn."


def check(subject: Subject) -> list[Finding]:
    worker_count = subject.require_workers()
    # An unguarded script could do anything if it ran again. So it is not run, and only pickling is tried.
    unguarded = subject.script is not None and not subject.script.guarded
    stub_arrays = subject.is_large or unguarded
    # Spawning is slow, so later checks reuse these workers if they are like the loader's own.
    reuse = subject.spawns and not stub_arrays
    pools = [subject.new_spawned_pool(worker_count if reuse else 1, stub_arrays)]
    if reuse and not subject.can_fork:
        pools.append(subject.new_spawned_pool(1))
    task = _do_nothing if stub_arrays or reuse else _read_one
    try:
        with use_main_script(None if unguarded else subject.script):
            running = [pool.submit(task) for pool in pools]
        if not unguarded:
            for results in running:
                list(results)
    except PicklingError as error:
        return unpicklable(subject, error)
    except TaskError as error:
        return _worker_failed(subject, error, stub_arrays)
    if unguarded:
        evidence = "A spawned worker runs your script again, and the script uses the loader at its top level."
        return _finding(subject, "__main__", evidence, 'Put that code under `if __name__ == "__main__":`.')
    if reuse:
        subject.workers = pools[0]
        subject.single_worker = subject.new_pool(1) if subject.can_fork else pools[1]
    return []


def unpicklable(subject: Subject, error: PicklingError) -> list[Finding]:
    """Return a finding that names the part of the loader that cannot be pickled."""
    loader = subject.loader
    start = roots(dataset=loader.dataset, collate_fn=loader.collate_fn, worker_init_fn=loader.worker_init_fn)
    culprit = error.culprit
    paths = (node.path for node in walk(start) if culprit is node.value or culprit is type(node.value))
    path = next(paths, "dataset")
    fix = _FIX_CODE if callable(culprit) else _FIX_HANDLE
    return _finding(subject, path, f"{path} cannot be sent to a spawned worker: {error}.", fix)


def _worker_failed(subject: Subject, error: TaskError, stub_arrays: bool) -> list[Finding]:
    code_is_missing = error.description.startswith(("ImportError", "ModuleNotFoundError"))
    if stub_arrays and not code_is_missing:  # the stubs may be the cause
        raise Skip(f"with zeros in place of its large arrays, the dataset raised {error.description}.")
    evidence = f"A spawned worker failed while {error.activity}, with {error.description}."
    return _finding(subject, "dataset", evidence, _FIX_CODE if code_is_missing else _FIX_SETUP)


def _finding(subject: Subject, path: str, evidence: str, fix: str) -> list[Finding]:
    severity: Severity = "error" if subject.spawns else "note"
    return [Finding("spawn-fails", severity, path, evidence, fix)]


def _do_nothing(reader: Reader) -> None:
    """Show that the worker could unpickle the dataset, which it does before any task."""


def _read_one(reader: Reader) -> None:
    next(reader.read(), None)
