"""Looking for the silent bugs of a data pipeline in someone's own loader."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.utils.data import DataLoader

from ..._core import validation
from .._isolation import pickling, sandbox
from .._isolation.worker_pool import Failure
from .._state.nodes import roots, walk
from .._trials import opened
from ._observation import Observation
from ._report import CODES, Finding, Report, Skip, describe
from ._subject import Subject, start_method
from .checks import (
    data_changed,
    lost_changes,
    mask_values,
    memory_growth,
    one_draw,
    repeated_randomness,
    repeated_stream,
    spawn_fails,
    stale_workers,
)

_Outcome = list[Finding] | Skip
_CAN_FORK = sys.platform == "linux"
# In the order in which they run. The second needs the first's result, and the last changes the dataset.
_IN_SANDBOX: dict[str, Callable[[Subject], list[Finding]]] = {
    "data-changed": data_changed.check,
    "lost-changes": lost_changes.check,
    "memory-growth": memory_growth.check,
    "spawn-fails": spawn_fails.check,
    "repeated-randomness": repeated_randomness.check,
    "repeated-stream": repeated_stream.check,
    "stale-workers": stale_workers.check,
}


def audit(
    loader: DataLoader[Any],
    transform: Callable[[Any], Any] | None = None,
    between_batches: Callable[[Any], Any] | None = None,
    *,
    masks: Iterable[Any] | Mapping[Any, Iterable[int]] = (),
    timeout: float = 15,
) -> Report:
    """Look for silent bugs in a DataLoader, and return a `Report` of them.

    The audit reads about 60 samples several times, in a process of its own with up to two workers. The
    dataset, the sampler and the random state stay as they were. It finds stored data that reading changes,
    random numbers or streams that repeat in workers, changes that never reach workers or are lost in them,
    workers that grow or cannot be spawned, one random draw for a whole batch, and masks that no longer hold
    ids. It cannot tell whether a label is right. A dataset that raises or hangs gives a finding too.

    `loader` is a DataLoader, or an object that has one as an attribute, in which case only that one is read.

    `transform` is what your loop applies to each batch. It may take the batch, its items or just its image.
    It is called many times in your own process, so leave the training step out of it.

    `between_batches` is a function that does what your loop does to the dataset while the workers run. It is
    called up to 64 times, with the audit's copy of the DataLoader.

    `masks` lists the keys of masks that are not typed as `tv_tensors.Mask`, or is a dict from such a key to
    the allowed ids. A key is a name, a position, or a tuple of them for a nested sample, as in
    `masks=[1]` or `masks={("target", "mask"): range(21)}`. If it names none, an int64 leaf with the
    height and width of the image counts as a mask.

    `timeout` is the number of seconds after which a read that only waits counts as hanging. A read that keeps
    the processor busy, as compiling does, gets twenty times as long.

    Print the report, end a notebook cell with it, or write `assert report.ok, report` in a test.
    """
    loader = _unwrapped(loader)
    validation.callable_or_none("transform", transform)
    validation.callable_or_none("between_batches", between_batches)
    named = mask_values.named_masks(masks)
    if validation.number("timeout", timeout) <= 0:
        raise ValueError(f"timeout must be above zero, got {timeout!r}.")
    places = walk(roots(dataset=loader.dataset, collate_fn=loader.collate_fn))
    on_gpu = torch.cuda.is_initialized() and any(getattr(p.value, "is_cuda", 0) is True for p in places)
    subject = Subject(
        loader,
        between_batches,
        spawns=start_method(loader) != "fork",
        can_fork=_CAN_FORK and not on_gpu,  # CUDA does not survive a fork
        script=pickling.calling_script(),
    )
    outcomes, seen, reason = _run_sandbox(subject, timeout)
    if seen is not None:  # these two run here, since the transform may need the GPU
        samples, batch = opened(seen.examples())
        outcomes["one-draw"] = _outcome(partial(one_draw.check, samples, batch, transform))
        outcomes["mask-values"] = _outcome(partial(mask_values.check, samples, batch, transform, named))
    return _report(outcomes, reason)


def _unwrapped(loader: Any) -> DataLoader[Any]:
    """The loader itself, or the one inside a wrapper such as timm's prefetcher."""
    for candidate in (loader, *getattr(loader, "__dict__", {}).values()):
        if isinstance(candidate, DataLoader):
            return candidate
    raise TypeError(
        f"loader must be a DataLoader, got a {type(loader).__name__}. Write audit(DataLoader(dataset))."
    )


def _run_sandbox(subject: Subject, timeout: float) -> tuple[dict[str, _Outcome], Observation | None, str]:
    """The outcomes, the examples that were read, and why any outcome is missing."""
    outcomes: dict[str, _Outcome] = {}
    seen, reason = None, "the data could not be read."
    try:
        for code, result in sandbox.run(_examine, subject, timeout, subject.can_fork):
            if isinstance(result, Observation):
                seen = result
            else:
                outcomes[code] = result
    except sandbox.Stopped as stop:
        if stop.exit_code is None:
            evidence = f"Nothing happened for {timeout:g} s while {stop.activity}."
            fix = "Look for a lock or connection from before the workers start. Or raise timeout."
            if stop.busy:
                evidence = (
                    f"The processor worked for {sandbox.BUSY_FACTOR * timeout:g} s while {stop.activity}."
                )
                fix = "Look for a loop that never ends, such as one that retries a crop. Or raise timeout."
            outcomes["read-hangs"] = [Finding("read-hangs", "error", "dataset", evidence, fix)]
        else:
            outcomes["read-fails"] = _failed(Failure(stop.activity, f"exit code {stop.exit_code}"))
    except pickling.Unshippable as error:
        reason = f"the loader cannot be copied to another process ({error})."
        if subject.loader.num_workers and error.culprit is not subject.between_batches:
            outcomes["spawn-fails"] = spawn_fails.unpicklable(subject, error)
    except Skip as skip:
        reason = str(skip)
    return outcomes, seen, str(outcomes.pop("reason", reason))


def _examine(subject: Subject) -> Iterator[tuple[str, Any]]:
    try:
        seen = subject.observation
    except Failure as failure:
        yield "read-fails", _failed(failure)
    except Skip as skip:
        yield "reason", skip
    else:
        yield "examples", replace(seen, states=[], names=set())
        failures: list[Finding] = []
        for code, check in _IN_SANDBOX.items():
            sandbox.pulse(f"checking for {code}")
            try:
                subject.found[code] = check(subject)
                yield code, subject.found[code]
            except Skip as skip:
                yield code, skip
            except Failure as failure:
                failures = failures or _failed(failure)
        yield from (("read-fails", failures), ("read-hangs", []))


def _failed(failure: Failure) -> list[Finding]:
    evidence = f"While {failure.activity}: {failure.error}."
    fix = "Make the same read yourself, with num_workers=0 if you can, to see the whole traceback."
    return [Finding("read-fails", "error", "dataset", evidence, fix)]


def _outcome(check: Callable[[], list[Finding]]) -> _Outcome:
    try:
        return check()
    except Skip as skip:
        return skip
    except Exception as error:
        return Skip(f"it could not make sense of the batch ({describe(error)}).")


def _report(outcomes: dict[str, _Outcome], reason: str) -> Report:
    every = {code: outcomes.get(code, Skip(reason)) for code in CODES}
    findings = [finding for found in every.values() if isinstance(found, list) for finding in found]
    return Report(
        findings=sorted(findings, key=lambda finding: ("error", "warning", "note").index(finding.severity)),
        passed=[code for code, found in every.items() if found == []],
        skipped={code: str(found) for code, found in every.items() if isinstance(found, Skip)},
    )
