"""A change that the training loop makes to the dataset does not reach workers that are running."""

from functools import partial
from typing import Any

from ..._isolation.sandbox import pulse
from ..._state.fingerprints import Mark, Marks, differences, snapshot
from .._reader import Reader
from .._report import Finding, Skip, describe
from .._subject import Subject

_TRIES = 64  # a change may come only now and then, or draw the value that was there


def check(subject: Subject) -> list[Finding]:
    subject.need_workers()
    if subject.between_batches is None:
        raise Skip("no between_batches was given.")
    keys, used = subject.observation.keys, subject.observation.names
    look = partial(_look, keys=keys)
    subject.team.run(look)  # the workers must be running before the change
    before = look(subject.reader)
    arrived: set[str] = set()
    for _ in range(_TRIES):
        pulse("running between_batches")
        try:
            subject.between_batches(subject.loader)
        except Exception as error:
            if arrived:  # a schedule may have run out
                break
            raise Skip(f"between_batches raised {describe(error)}.") from None
        news = _news(look(subject.reader), before)
        changed = {ours.place.path: ours for ours in news if ours.place.name in used}
        if changed.keys() <= arrived:
            continue
        # The workers are asked after the change, so nothing that they had prefetched is in their answer.
        stale = {
            ours.place.home: (ours, marks.get(ours.place.path))
            for marks in subject.team.run(look)
            for ours in _news(changed, marks)
        }
        if stale:
            return [_finding(stale, subject.loader.persistent_workers)]
        arrived.update(changed)
    if not arrived:
        raise Skip(f"in {_TRIES} calls, between_batches changed nothing that the dataset was seen to read.")
    return []


def _finding(stale: dict[str, tuple[Mark, Mark | None]], persistent: bool) -> Finding:
    ours, theirs = next(iter(stale.values()))
    path, values = ours.place.path, "has changed, but the workers still have the old one"
    if theirs is None:
        values = "is new, and the workers do not have it"
    elif ours.kind == theirs.kind == "value":
        values = f"is {ours.content} in the main process, but {theirs.content} in the workers"
    when = "never see it" if persistent else "see it only in the next epoch"
    evidence = f"After between_batches, {path} {values}. They will {when}."
    if len(stale) > 1:
        evidence += f" The same goes for {', '.join(list(stale)[1:5])}."
    fix = "Keep the value in cu.SharedSettings, or let a batch sampler send it with the keys."
    return Finding("stale-workers", "error", path, evidence, fix)


def _news(marks: Marks, others: Marks) -> list[Mark]:
    """The marks that differ from the others, and then the attributes that those lack."""
    added = [ours for path, ours in marks.items() if path not in others and ours.place.direct]
    return [ours for ours, _ in differences(marks, others)] + added


def _look(reader: Reader, keys: list[Any]) -> Marks:
    return snapshot(reader.places(), keys)
