"""Reading changes stored data."""

import itertools

from ..._isolation.worker_pool import Failure
from ..._state.fingerprints import Mark, Marks, differences
from .._report import Finding
from .._subject import Subject

_FIX = "Clone before you edit: `x = self.data[index].clone()`, or copy.deepcopy for lists and dicts."


def check(subject: Subject) -> list[Finding]:
    seen = subject.observation
    start, *after = seen.states
    stream = subject.reader.is_stream
    at_first = _edits(start, after[0], stream)
    later: dict[str, Mark] = {}
    for before, then in itertools.pairwise(after):
        later = _edits(before, then, stream) | later
    # A scratch buffer or a tally changes with every pass too, but the samples do not show it.
    if seen.late_error:
        suspects = at_first | later
    elif seen.repeatable:
        suspects = {}
    else:  # The cause may lie elsewhere. What equal passes leave equal only remembers the last read.
        drifting = _edits(after[0], after[1], stream) | _edits(after[1], after[3], stream)
        suspects = {home: old for home, old in later.items() if home in drifting}
    harmful = {home: old for home, old in suspects.items() if not _is_tally(old, start)}
    findings = []
    for home, old in harmful.items():
        result = f"raises {seen.late_error}" if seen.late_error else "gives other samples"
        evidence = f"Reading changed {old.place.path}. Reading again, with the same random numbers, {result}."
        findings.append(Finding("data-changed", "error", home, evidence, _FIX))
    if seen.late_error and not harmful:
        raise Failure("reading the same samples a second time", seen.late_error)
    # A cache also changes on first use only. It gives itself away by filling something that was blank.
    caches = {_owner(old) for old, _ in differences(start, after[0]) if old.blank and not _is_counter(old)}
    for home, old in at_first.items():
        if home not in later | harmful and _owner(old) not in caches:
            evidence = (
                f"The first read overwrote {old.place.path}. Whatever shares that data now sees the edit."
            )
            findings.append(Finding("data-changed", "warning", home, evidence, _FIX))
    return findings


def _edits(before: Marks, after: Marks, stream: bool) -> dict[str, Mark]:
    """For each attribute whose stored values were edited, the first place where that shows."""
    found: dict[str, Mark] = {}
    for old, new in differences(before, after):
        place = old.place
        if place.internal or old.kind != new.kind or old.kind == "object" or old.content == "None":
            continue
        if place.direct and "array" not in old.kind:  # a counter, or a cache or a log that grows
            continue
        if old.kind == "dict" and new.content > old.content:  # a record that caches something
            continue
        if stream and _reordered(place.home, before, after):
            continue
        if place.home not in found or found[place.home].place.direct:
            found[place.home] = old
    return found


def _rows(home: str, marks: Marks) -> Marks:
    return {path: found for path, found in marks.items() if found.place.home == home != path}


def _reordered(home: str, before: Marks, after: Marks) -> bool:
    """A stream may shuffle its own list. Then its rows are other rows, not edited ones."""
    old, new = _rows(home, before), _rows(home, after)
    changes = list(differences(old, new))
    if all(was.kind == "value" and was.place.path.count("[") == home.count("[") + 1 for was, _ in changes):
        return True  # such as indices or file names
    known = {found.content for found in old.values()}
    return sum(now.content in known for _, now in changes) > len(changes) / 20


def _is_counter(old: Mark) -> bool:
    return old.place.direct and old.kind == "value"


def _is_tally(old: Mark, start: Marks) -> bool:
    """A number among others that all began as zero, or that were not there at all."""
    rows = _rows(old.place.home, start).values()
    return old.kind == "value" and all(found.kind == "value" and found.blank for found in rows)


def _owner(old: Mark) -> str:
    return old.place.home.rpartition(".")[0]
