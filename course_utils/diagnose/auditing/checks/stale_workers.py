"""Finds changes that the training loop makes to the dataset, but that running workers never see."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ...._core.fingerprints import Fingerprint, Snapshot, differences, snapshot
from ..._isolation.errors import TaskError, describe
from ..._isolation.sandbox import report_activity
from .._reader import Reader
from .._report import Finding, Skip
from .._subject import Subject

_MAX_CALLS = 64  # a change may come only now and then, or draw the value that was there


def check(subject: Subject) -> list[Finding]:
    subject.require_workers()
    if subject.between_batches is None and subject.between_epochs is None:
        raise Skip("no between_batches or between_epochs was given.")
    findings = []
    if subject.between_batches is not None:
        try:
            findings = _follow(subject, "between_batches", partial(subject.between_batches, subject.loader))
        except Skip:
            if subject.between_epochs is None:
                raise
    # Workers that are not persistent start each epoch with a new copy of the dataset.
    if not findings and subject.between_epochs is not None and subject.loader.persistent_workers:
        findings = _follow(subject, "between_epochs", partial(_next_epoch, subject))
    return findings


def _next_epoch(subject: Subject) -> None:
    if subject.reader.is_stream or "epochs" in vars(subject):
        subject.start_epoch()
    else:  # the checks of the sampler must see the first epochs
        _ = subject.epochs


def _follow(subject: Subject, name: str, change: Callable[[], Any]) -> list[Finding]:
    """Make the change again and again, and look for its effects in the running workers."""
    seen = subject.observation
    take_snapshot = partial(_take_snapshot, keys=seen.keys)
    subject.workers.run(take_snapshot)  # the workers must be running before the change
    before = take_snapshot(subject.reader)
    arrived: set[str] = set()  # the paths whose changes have reached the workers
    for _ in range(_MAX_CALLS):
        report_activity(f"running {name}")
        try:
            change()
        except (Skip, TaskError):
            raise
        except Exception as error:
            if arrived:  # a schedule may have run out
                break
            raise Skip(f"{name} raised {describe(error)}.") from None
        changes = _changed_or_added(take_snapshot(subject.reader), before)
        changed = {ours.node.path: ours for ours in changes if ours.node.name in seen.used_names}
        if changed.keys() <= arrived:
            continue
        # The workers are asked after the change, so nothing that they had prefetched is in their answer.
        stale = {
            ours.node.owner_path: (ours, worker_state.get(ours.node.path))
            for worker_state in subject.workers.run(take_snapshot)
            for ours in _changed_or_added(changed, worker_state)
        }
        if stale:
            return [_finding(name, stale, subject.loader.persistent_workers)]
        arrived.update(changed)
    if not arrived:
        raise Skip(f"in {_MAX_CALLS} calls, {name} changed nothing that the dataset was seen to read.")
    return []


def _finding(
    name: str, stale: dict[str, tuple[Fingerprint, Fingerprint | None]], persistent: bool
) -> Finding:
    """Describe the stale attributes. Each comes with its fingerprints in the main process and in a worker."""
    ours, theirs = next(iter(stale.values()))
    if theirs is None:
        difference = "is new, and the workers do not have it"
    elif ours.kind == "value" and theirs.kind == "value":
        difference = f"is {ours.content} in the main process, but {theirs.content} in the workers"
    else:
        difference = "has changed, but the workers still have the old one"
    when = "never see it" if persistent else "see it only in the next epoch"
    evidence = f"After {name}, {ours.node.path} {difference}. They will {when}."
    if len(stale) > 1:
        evidence += f" The same goes for {', '.join(list(stale)[1:5])}."
    fix = "Keep the value in cu.SharedSettings, or let a batch sampler send it with the keys."
    if name == "between_epochs":
        fix = "Keep the value in cu.SharedSettings, or set persistent_workers=False."
    return Finding("stale-workers", "error", ours.node.path, evidence, fix)


def _changed_or_added(state: Snapshot, reference: Snapshot) -> list[Fingerprint]:
    """Return the fingerprints that differ from the reference, and then the attributes that it lacks."""
    changed = [ours for ours, _ in differences(state, reference)]
    added = [ours for path, ours in state.items() if path not in reference and ours.node.is_attribute]
    return changed + added


def _take_snapshot(reader: Reader, keys: list[Any]) -> Snapshot:
    return snapshot(reader.roots(), keys)
