"""An index must give its own sample: not that of another index, a random one or a stand-in."""

import statistics
from collections import Counter, defaultdict
from typing import Any

from ...._core.state import length
from .._record import Record
from .._report import Finding, Severity, Skip
from .._tracing import Row
from .labels import holds_images, holds_targets

_FIX = (
    "Filter the list of samples once, when the dataset is made, so that each index has a sample of its own."
)
_FIX_INDEX = "Check how __getitem__ gets from the index to the row. Filter samples before, not there."
_SURE_READS = 6  # of one key, which agree by chance less than one time in thirty
_Sources = list[list[set[Any]]]  # for each key and each of its reads


def check(record: Record) -> list[Finding]:
    if record.is_stream:
        raise Skip("a stream has no indices.")
    role = record.job.role
    first = record.first
    sources = [[set(read.trace.sources) for read in reads] for reads in record.by_key]
    common = set.intersection(*(one for of_key in sources for one in of_key))  # such as a file of labels
    sources = [[one - common for one in of_key] for of_key in sources]
    severity: Severity = "error" if role == "eval" else "warning"

    def finding(positions: list[int], what: str, severity: Severity, fix: str = _FIX) -> list[Finding]:
        share = f"That holds for {len(positions)} of the {len(first)} indices that were read."
        evidence = f"dataset[{first[positions[0]].key!r}] {what}. {share}"
        return [Finding("samples-replaced", severity, "dataset", evidence, fix)]

    if stand_ins := _stand_ins(record, sources):
        position, what = next(iter(stand_ins.items()))
        is_dropped = first[position].is_none and role != "eval"  # a collate function then leaves it out
        return finding(list(stand_ins), what, "note" if is_dropped else severity)
    if redrawn := _redrawn(record, sources):
        steady = (
            x for position, x in enumerate(sources) if len(x) >= _SURE_READS and position not in redrawn
        )
        if any(set.intersection(*of_key) for of_key in steady):
            # A clip of several frames is drawn anew on purpose if it would reach past an end of its video.
            is_clip = len(sources[redrawn[0]][0]) > 2 and role != "eval"
            what = "gives the sample of another index, drawn at random"
            return finding(redrawn, what, "note" if is_clip else severity)
        has_row_for_each = any(x.is_attribute and length(x.value) == record.size for x in record.held)
        is_fault = role == "eval" or (role == "train" and has_row_for_each)
        what = "gives a sample that is drawn at random, so an epoch misses about a third of them"
        return finding(
            redrawn, what, severity if is_fault else "note", "Use the index, and let the loader shuffle."
        )
    if len(first) >= 16 and all(read.content and read.hashes == first[0].hashes for read in first):
        what = f"is the same as dataset[{first[0].key!r}]"
        return finding(list(range(1, len(first))), what, severity if role else "note", _FIX_INDEX)
    if underused := _underused_table(record):
        return [Finding("samples-replaced", severity, *underused, _FIX_INDEX)]
    pairs = [{(read.content, read.label) for read in reads if read.content} for reads in record.by_key]
    relabelled = [position for position, own in enumerate(pairs) if len(own) > len(dict(own)) == 1]
    if len(relabelled) > len(first) / 4 and role != "eval":
        what = "gives one image with different labels"
        return finding(relabelled, what, "note", "Take the image and the label from the same row.")
    if record.varying and not any(map(any, sources)) and first[0].label is None:
        raise Skip("the samples change at every read, and could not be traced to a file or a row.")
    return []


def _stand_ins(record: Record, sources: _Sources) -> dict[int, str]:
    """Say what each key that seems to fail gives instead, by its position."""
    usual_count = statistics.median(len(of_key[0]) for of_key in sources)
    has_content = statistics.median(bool(read.content) for read in record.first)
    always_forwards = all(read.trace.forwarded for read in record.first)
    users = Counter(one for of_key in sources for one in set.union(*of_key))
    found = {}
    for position, (reads, own) in enumerate(zip(record.by_key, sources, strict=True)):
        read = reads[0]
        failure = f"meets {read.trace.caught} and " if read.trace.caught else ""
        always_fails = all(one.trace.caught for one in reads)
        strays = len(own[0]) > usual_count and (own[0] != own[-1] or any(users[one] > 1 for one in own[0]))
        if read.is_none:
            found[position] = f"{failure}returns None"
        elif (read.trace.forwarded and not always_forwards) or (always_fails and strays):
            found[position] = f"{failure}returns the sample of another index"
        elif always_fails and has_content and not read.content:
            found[position] = f"{failure}returns a blank image"
    return found


def _redrawn(record: Record, sources: _Sources) -> list[int]:
    """Return the positions of keys whose reads have nothing in common, and overlap with other keys'.

    Mixing keeps a key's own sample in every read, and a random clip of one video keeps its label.
    """
    users = Counter(one for of_key in sources for one in set.union(*of_key))
    contents = [{read.content for read in reads if read.content} for reads in record.by_key]
    givers = Counter(content for own in contents for content in own)
    found = []
    for position, (reads, own) in enumerate(zip(record.by_key, sources, strict=True)):
        labels_vary = len({read.label for read in reads}) > 1
        strays = all(own) and not set.intersection(*own)
        is_another_keys = labels_vary or any(users[one] > 1 for one in set.union(*own))
        is_copy = len(contents[position]) > 1 and any(givers[content] > 1 for content in contents[position])
        if (strays and is_another_keys) or (is_copy and labels_vary):
            found.append(position)
    return found


def _underused_table(record: Record) -> tuple[str, str] | None:
    """Find a list of images of which the indices repeat some rows and miss others."""
    taken: dict[str, list[Row]] = defaultdict(list)
    for read, *again in record.by_key:
        images = {row for row in read.trace.rows if holds_images(row)}
        has_index_list = not all(holds_images(row) or holds_targets(row) for row in read.trace.rows)
        if has_index_list or record.seeds:  # either may be a draw with replacement that is meant
            return None
        if len(images) == 1 and all(images <= set(other.trace.rows) for other in again):
            taken[next(iter(images)).table] += images
    for table, rows in taken.items():
        count = rows[0].length
        # With a row for each index none may repeat. Patches repeat theirs, but must reach them all.
        expected = len(rows) if count == record.size else min(count, len(rows) / 32)
        if len(rows) == record.size:
            expected = count
        if count <= (record.size or 0) and len(set(rows)) < expected:
            reach = f"only {len(set(rows))} of the {count} rows of {table}"
            return table, f"The {len(rows)} indices that were read come to {reach}."
    return None
