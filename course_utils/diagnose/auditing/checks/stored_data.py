"""One seed gives one result: reading must change neither the stored data nor a sample that was handed out."""

import itertools

from ...._core.fingerprints import Fingerprint, Snapshot, differences
from ...._core.tree import show
from .._outcomes import read_fails
from .._record import Record
from .._report import Finding, Skip

_FIX = "Clone before you edit: `x = self.data[index].clone()`, or copy.deepcopy for lists and dicts."
_Edits = dict[str, Fingerprint]  # for each edited attribute, the old fingerprint of one value that changed


def check_rereading(record: Record) -> list[Finding]:
    failure = record.run.failure
    return read_fails("reading the same samples a second time", failure) if failure else []


def check_changes(record: Record) -> list[Finding]:
    """An edit that changes later samples is an error. One that only the first read makes is a warning."""
    run = record.run
    start, after_first, *_ = run.states
    first_edits, *later = (_edits(*pair, record.is_stream) for pair in itertools.pairwise(run.states))
    later_edits = {path: old for edits in reversed(later) for path, old in edits.items()}
    replayed = [[read.hashes for read in (*each.reads, *each.batches)] for each in run.replays]
    harmful: _Edits = {}
    if run.failure:
        harmful = first_edits | later_edits
    elif any(each != replayed[0] for each in replayed):
        # The samples may differ for another reason. A scratch buffer is the same after each replay, whereas
        # damaged data keeps drifting.
        harmful = later[1] | later[2]
    harmful = {path: old for path, old in harmful.items() if not _is_counter(old, start)}

    findings = []
    result = f"raises {run.failure}" if run.failure else "gives other samples"
    for path, old in harmful.items():
        evidence = f"Reading changed {old.node.path}. Reading again, with the same random numbers, {result}."
        findings.append(Finding("data-changed", "error", path, evidence, _FIX))
    # A cache also changes on first use only. An object counts as caching if it filled something blank.
    blanks = (old for old, _ in differences(start, after_first) if old.blank)
    caching = {_object_path(old) for old in blanks if not (old.node.is_attribute and old.kind == "value")}
    for path, old in first_edits.items():
        if path not in later_edits | harmful and _object_path(old) not in caching:
            evidence = (
                f"The first read overwrote {old.node.path}. Whatever shares that data now sees the edit."
            )
            findings.append(Finding("data-changed", "warning", path, evidence, _FIX))
    return findings


def check_overwriting(record: Record) -> list[Finding]:
    """Reading a sample must leave the one before as it is, because a batch holds both."""
    if not record.joins_samples:
        raise Skip("the loader does not join samples.")
    for path in (show(read.overwritten) for read in record.first if read.overwritten is not None):
        evidence = (
            f"Reading the next sample overwrites {path} of the one before. A batch repeats its last one."
        )
        fix = "Make a new dict or array for each sample, or return a copy of the one that you fill."
        return [Finding("shared-objects", "error", path, evidence, fix)]
    return []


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


def _is_counter(old: Fingerprint, start: Snapshot) -> bool:
    """Return whether this is one of a collection of numbers that all began blank or absent."""
    rows = _rows(old.node.owner_path, start).values()
    if not rows and old.node.is_attribute and old.node.path in start:  # as in a multiprocessing.Array
        return start[old.node.path].blank
    return old.kind == "value" and all(found.kind == "value" and found.blank for found in rows)


def _object_path(old: Fingerprint) -> str:
    """Return the path of the object that has the attribute, such as `dataset` for `dataset.cache[3]`."""
    return old.node.owner_path.rpartition(".")[0]
