"""An attribute changes in a worker, where the main process never sees it."""

from ..._state.fingerprints import differences, snapshot
from .._report import Finding, Skip
from .._subject import Subject


def check(subject: Subject) -> list[Finding]:
    subject.need_workers()
    if "data-changed" not in subject.found:
        raise Skip("the data could not be read.")
    seen, lasting = subject.observation, subject.loader.persistent_workers
    here, (start, first, *_, last) = snapshot(subject.reader.places(), seen.keys), seen.states
    unseen = {old.place.path for old, _ in differences(here, last)}  # not what shared memory has carried over
    ongoing = {old.place.home for old, _ in differences(first, last)}
    damaged = {finding.path for finding in subject.found["data-changed"]}
    homes = {
        old.place.home: None
        for old, new in differences(start, last)
        if old.place.path in unseen
        and not old.place.internal
        and old.place.home not in damaged
        and not (old.place.direct and old.content == "None" and old.place.home not in ongoing)  # opened late
        and (old.place.home in ongoing or not lasting)  # a worker that stays keeps its cache
    }
    if not homes:
        return []
    names = ", ".join(list(homes)[:5])
    fate = "each worker has its own" if lasting else "the worker's copy is gone at the end of the epoch"
    evidence = (
        f"Reading changed {names} in the worker only. The main process keeps the old value, and {fate}."
    )
    fix = "Return what you need with the sample. For a cache, fill it first, or use persistent_workers=True."
    return [Finding("lost-changes", "note", next(iter(homes)), evidence, fix)]
