"""A real spawned worker does not get going."""

from ..._isolation.pickling import Unshippable, main_script
from ..._isolation.worker_pool import Failure
from ..._state.nodes import roots, walk
from .._reader import Reader
from .._report import Finding, Severity, Skip
from .._subject import Subject

_PORTABLE = "Wrap the dataset, collate_fn and worker_init_fn in cu.portable, or move them to a module."


def check(subject: Subject) -> list[Finding]:
    subject.need_workers()
    # An unguarded script is never run again to prove the point: it could do anything on its way.
    unguarded = subject.script is not None and not subject.script.guarded
    hollow, keep = subject.is_large or unguarded, subject.spawns and not subject.is_large and not unguarded
    crews = [subject.spawned(subject.need_workers() if keep else 1, hollow)]
    crews += [subject.spawned(1)] if keep and not subject.can_fork else []
    try:
        with main_script(None if unguarded else subject.script):
            started = [crew.begin(_arrive if hollow or keep else _read_one) for crew in crews]
        for results in () if unguarded else started:
            list(results)
    except Unshippable as error:
        return unpicklable(subject, error)
    except Failure as failure:
        missing = failure.error.startswith(("ImportError", "ModuleNotFoundError"))
        if hollow and not missing:
            raise Skip(
                f"with zeros in place of its large arrays, the dataset raised {failure.error}."
            ) from None
        evidence = f"A spawned worker failed while {failure.activity}, with {failure.error}."
        fix = (
            _PORTABLE
            if missing
            else "A spawned worker inherits nothing. Set up what it needs in worker_init_fn."
        )
        return _finding(subject, "dataset", evidence, fix)
    if unguarded:
        evidence = "A spawned worker runs your script again, and the script uses the loader at its top level."
        return _finding(subject, "__main__", evidence, 'Put that code under `if __name__ == "__main__":`.')
    if keep:  # spawning is slow, so the next checks take these workers over
        subject.team, subject.lone = crews[0], crews[1] if crews[1:] else subject.crew(1)
    return []


def unpicklable(subject: Subject, error: Unshippable) -> list[Finding]:
    loader = subject.loader
    start = roots(dataset=loader.dataset, collate_fn=loader.collate_fn, worker_init_fn=loader.worker_init_fn)
    path = next(
        (p.path for p in walk(start) if error.culprit is p.value or error.culprit is type(p.value)), "dataset"
    )
    fix = (
        _PORTABLE
        if callable(error.culprit)
        else "Open files, locks and connections in the worker, on first use."
    )
    return _finding(subject, path, f"{path} cannot be sent to a spawned worker: {error}.", fix)


def _finding(subject: Subject, path: str, evidence: str, fix: str) -> list[Finding]:
    severity: Severity = "error" if subject.spawns else "note"
    return [Finding("spawn-fails", severity, path, evidence, fix)]


def _arrive(reader: Reader) -> None:
    """To be given a task at all, the worker must have unpacked the dataset."""


def _read_one(reader: Reader) -> None:
    next(reader.read(), None)
