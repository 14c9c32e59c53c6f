"""A change that the training loop makes to the dataset does not reach workers that are running."""

from functools import partial
from typing import Any

from .._marks import Mark, Marks, differences, snapshot
from .._reader import Reader
from .._report import Finding, Skip, describe
from .._sandbox import pulse
from .._subject import Subject

_TRIES = 8  # a random change may draw the value that was there


def check(subject: Subject) -> list[Finding]:
    subject.need_workers()
    if subject.between_batches is None:
        raise Skip("no between_batches was given.")
    keys, used = subject.observation.keys, subject.observation.names
    look = partial(_look, keys=keys)
    subject.team.run(look)  # the workers must be running before the change
    before = look(subject.reader)
    for _ in range(_TRIES):
        pulse("running between_batches")
        try:
            subject.between_batches(subject.loader)
        except Exception as error:
            raise Skip(f"between_batches raised {describe(error)}.") from None
        after = look(subject.reader)
        changed = [ours for ours in _news(after, before) if ours.place.name in used]
        if changed:
            break
    else:
        raise Skip("between_batches changed nothing that the dataset was seen to read.")
    # The workers are asked after the change, so nothing that they had prefetched is in their answer.
    wanted = {ours.place.path: ours for ours in changed}
    stale: dict[str, tuple[Mark, Mark | None]] = {}
    for marks in subject.team.run(look):
        for ours in _news(wanted, marks):
            stale[ours.place.home] = ours, marks.get(ours.place.path)
    if not stale:
        return []
    ours, theirs = next(iter(stale.values()))
    path, values = ours.place.path, "has changed, but the workers still have the old one"
    if theirs is None:
        values = "is new, and the workers do not have it"
    elif ours.kind == theirs.kind == "value":
        values = f"is {ours.content} in the main process, but {theirs.content} in the workers"
    when = "never see it" if subject.loader.persistent_workers else "see it only in the next epoch"
    evidence = f"After between_batches, {path} {values}. They will {when}."
    if len(stale) > 1:
        evidence += f" The same goes for {', '.join(list(stale)[1:5])}."
    fix = "Keep the value in cu.SharedSettings, or let a batch sampler send it with the keys."
    return [Finding("stale-workers", "error", path, evidence, fix)]


def _news(marks: Marks, others: Marks) -> list[Mark]:
    """The marks that differ from the others, and then the attributes that those lack."""
    added = [ours for path, ours in marks.items() if path not in others and ours.place.direct]
    return [ours for ours, _ in differences(marks, others)] + added


def _look(reader: Reader, keys: list[Any]) -> Marks:
    return snapshot(reader.places(), keys)
