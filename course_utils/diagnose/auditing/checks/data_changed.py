"""Finds stored data that reading changes, as an in-place edit of a view does."""

import itertools

from ...._core.fingerprints import Fingerprint, Snapshot, differences
from ..._isolation.errors import TaskError
from .._observation import Observation
from .._report import Finding
from .._subject import Subject

_FIX = "Clone before you edit: `x = self.data[index].clone()`, or copy.deepcopy for lists and dicts."
_Edits = dict[str, Fingerprint]  # for each edited attribute, the old fingerprint of one value that changed


def check(subject: Subject) -> list[Finding]:
    """An edit that changes later samples is an error. One that only the first read makes is a warning."""
    seen = subject.observation
    is_stream = subject.reader.is_stream
    start, *after_pass = seen.states
    first_edits = _edits(start, after_pass[0], is_stream)
    later_edits: _Edits = {}
    for before, after in itertools.pairwise(after_pass):
        later_edits = _edits(before, after, is_stream) | later_edits
    harmful = _harmful_edits(seen, first_edits, later_edits, is_stream)
    if seen.reread_error and not harmful:
        raise TaskError("reading the same samples a second time", seen.reread_error)

    findings = []
    result = f"raises {seen.reread_error}" if seen.reread_error else "gives other samples"
    for owner_path, old in harmful.items():
        evidence = f"Reading changed {old.node.path}. Reading again, with the same random numbers, {result}."
        findings.append(Finding("data-changed", "error", owner_path, evidence, _FIX))
    # A cache also changes on first use only. An object counts as caching if it filled something blank.
    filled = [old for old, _ in differences(start, after_pass[0]) if old.blank and not _is_counter(old)]
    caching_objects = {_object_path(old) for old in filled}
    for owner_path, old in first_edits.items():
        if owner_path in later_edits or owner_path in harmful or _object_path(old) in caching_objects:
            continue
        evidence = f"The first read overwrote {old.node.path}. Whatever shares that data now sees the edit."
        findings.append(Finding("data-changed", "warning", owner_path, evidence, _FIX))
    return findings


def _harmful_edits(seen: Observation, first_edits: _Edits, later_edits: _Edits, is_stream: bool) -> _Edits:
    """Return the edits that can explain why reading again failed or gave other samples."""
    start, first, second, _, fourth = seen.states
    if seen.reread_error:
        suspects = first_edits | later_edits
    elif seen.repeatable:  # A scratch buffer changes with every pass too, but the samples do not show it.
        suspects = {}
    else:
        # The samples may differ for another reason. The first, second and fourth passes are alike, so a
        # scratch buffer is the same after each of them, whereas damaged data keeps drifting.
        drifting = _edits(first, second, is_stream) | _edits(second, fourth, is_stream)
        suspects = {owner_path: old for owner_path, old in later_edits.items() if owner_path in drifting}
    return {owner_path: old for owner_path, old in suspects.items() if not _is_tally(old, start)}


def _edits(before: Snapshot, after: Snapshot, is_stream: bool) -> _Edits:
    """Return the attributes whose stored values were edited, each with the first row that shows it."""
    edits: _Edits = {}
    for old, new in differences(before, after):
        node = old.node
        if node.internal or old.kind != new.kind or old.kind == "object" or old.content == "None":
            continue
        if node.is_attribute and "array" not in old.kind:  # a counter, or a cache or a log that grows
            continue
        if old.kind == "dict" and new.content > old.content:  # a record that caches something
            continue
        if is_stream and _is_reordered(node.owner_path, before, after):
            continue
        if node.owner_path not in edits or edits[node.owner_path].node.is_attribute:  # a row is more precise
            edits[node.owner_path] = old
    return edits


def _rows(owner_path: str, state: Snapshot) -> Snapshot:
    """Return the fingerprints of everything inside one attribute."""
    return {
        path: found
        for path, found in state.items()
        if found.node.owner_path == owner_path and path != owner_path
    }


def _is_reordered(owner_path: str, before: Snapshot, after: Snapshot) -> bool:
    """Return whether an attribute's rows were shuffled, as a stream may do, rather than edited."""
    old_rows = _rows(owner_path, before)
    changes = list(differences(old_rows, _rows(owner_path, after)))
    row_depth = owner_path.count("[") + 1
    if all(old.kind == "value" and old.node.path.count("[") == row_depth for old, _ in changes):
        return True  # the rows are plain values, such as indices or file names
    known = {found.content for found in old_rows.values()}
    moved = [new for _, new in changes if new.content in known]
    return len(moved) > len(changes) / 20  # only some rows were fingerprinted, so a few matches are enough


def _is_counter(old: Fingerprint) -> bool:
    return old.node.is_attribute and old.kind == "value"


def _is_tally(old: Fingerprint, start: Snapshot) -> bool:
    """Return whether this is one of a collection of numbers that all began blank or absent."""
    rows = _rows(old.node.owner_path, start).values()
    if not rows and old.node.is_attribute and old.node.path in start:  # as in a multiprocessing.Array
        return start[old.node.path].blank
    return old.kind == "value" and all(found.kind == "value" and found.blank for found in rows)


def _object_path(old: Fingerprint) -> str:
    """Return the path of the object that has the attribute, such as `dataset` for `dataset.cache[3]`."""
    return old.node.owner_path.rpartition(".")[0]
