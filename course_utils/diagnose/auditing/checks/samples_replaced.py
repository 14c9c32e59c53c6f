"""Finds indices that give the sample of another index, or a stand-in, in place of their own."""

import os
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sized
from typing import Any

from ...._core.state import length, walk
from .._lookups import Lookups
from .._parts import as_tensor, content_hash
from .._report import Finding, Severity, Skip
from .._sources import stored_row
from .._subject import Subject
from .._survey import Read

_FIX = (
    "Filter the list of samples once, when the dataset is made, so that each index has a sample of its own."
)
_FIX_INDEX = "Check how __getitem__ gets from the index to the row. Filter samples before, not there."
_SURE_READS = 6  # of one key, which agree by chance less than one time in thirty


def check(subject: Subject) -> list[Finding]:
    if subject.reader.is_stream:
        raise Skip("a stream has no indices.")
    seen = subject.survey
    origins = _distinctive_origins(seen.reads)
    severity: Severity = "error" if subject.role == "eval" else "warning"

    def finding(positions: list[int], what: str, severity: Severity, fix: str = _FIX) -> list[Finding]:
        key = seen.keys[positions[0]]
        share = f"That holds for {len(positions)} of the {len(seen.keys)} indices that were read."
        return [Finding("samples-replaced", severity, "dataset", f"dataset[{key!r}] {what}. {share}", fix)]

    stand_ins = _stand_ins(seen.reads, origins)
    if stand_ins:
        what = next(iter(stand_ins.values()))
        is_dropped = seen.first[next(iter(stand_ins))].is_none  # a collate function then leaves it out
        return finding(list(stand_ins), what, "note" if is_dropped and subject.role != "eval" else severity)
    redrawn = _redrawn(seen.reads, origins)
    if redrawn:
        steady = [k for k, reads in enumerate(seen.reads) if len(reads) >= _SURE_READS and k not in redrawn]
        if any(set.intersection(*origins[position]) for position in steady):
            return finding(redrawn, "gives the sample of another index, drawn at random", severity)
        is_fault = subject.role == "eval" or (subject.role == "train" and _rows_for_each_index(subject))
        what = "gives a sample that is drawn at random, so an epoch misses about a third of them"
        return finding(
            redrawn, what, severity if is_fault else "note", "Use the index, and let the loader shuffle."
        )
    twins = _twins(subject, origins)
    if twins:
        what = f"repeats dataset[{seen.keys[twins[0][0]]!r}], although other data is stored for it"
        return finding([position for group in twins for position in group[1:]], what, severity, _FIX_INDEX)
    if len(seen.keys) >= 16 and all(
        read.content and read.hashes == seen.first[0].hashes for read in seen.first
    ):
        what = f"is the same as dataset[{seen.keys[0]!r}]"
        return finding(list(range(1, len(seen.keys))), what, severity if subject.role else "note", _FIX_INDEX)
    for table in _underused_tables(subject):
        evidence = (
            f"The {len(table.rows)} indices that were read come to only {len(set(table.rows))} of the "
            f"{table.length} rows of {table.path}."
        )
        return [Finding("samples-replaced", severity, table.path, evidence, _FIX_INDEX)]
    relabelled = [k for k, reads in enumerate(seen.reads) if _labels_vary(reads) and _same_input(reads)]
    if len(relabelled) > len(seen.keys) / 4 and subject.role != "eval":
        what = "gives one image with different labels"
        return finding(relabelled, what, "note", "Take the image and the label from the same row.")
    return []


def _distinctive_origins(reads: list[list[Read]]) -> list[list[set[Any]]]:
    """Return the origins of each read, without those of all the reads, such as a file of labels."""
    origins = [[set(read.source.origins()) for read in of_key] for of_key in reads]
    common = set.intersection(*(one for of_key in origins for one in of_key))
    return [[one - common for one in of_key] for of_key in origins]


def _stand_ins(reads: list[list[Read]], origins: list[list[set[Any]]]) -> dict[int, str]:
    """Say what each key that seems to fail gives instead, by its position."""
    usual_count = statistics.median(len(of_key[0]) for of_key in origins)
    usually_blank = statistics.median(of_key[0].is_blank for of_key in reads)
    always_forwards = all(of_key[0].source.forwarded for of_key in reads)
    users = Counter(one for of_key in origins for one in set.union(*of_key))
    found = {}
    for position, of_key in enumerate(reads):
        read = of_key[0]
        failure = f"meets {read.source.caught} and " if read.source.caught else ""
        always_fails = all(one.source.caught for one in of_key)
        first, second, *_ = origins[position]
        strays = len(first) > usual_count and (first != second or any(users[one] > 1 for one in first))
        if read.is_none:
            found[position] = f"{failure}returns None"
        elif (read.source.forwarded and not always_forwards) or (always_fails and strays):
            found[position] = f"{failure}returns the sample of another index"
        elif always_fails and read.is_blank and not usually_blank:
            found[position] = f"{failure}returns a blank image"
    return found


def _redrawn(reads: list[list[Read]], origins: list[list[set[Any]]]) -> list[int]:
    """Return the positions of keys whose reads have nothing in common, and overlap with other keys'.

    Mixing keeps a key's own sample in every read, and a random clip of one video keeps its label.
    """
    users = Counter(one for of_key in origins for one in set.union(*of_key))
    givers = Counter(content for of_key in reads for content in {read.content for read in of_key} if content)
    found = []
    for position, of_key in enumerate(reads):
        own = origins[position]
        strays = all(own) and not set.intersection(*own)
        is_foreign = _labels_vary(of_key) or any(users[one] > 1 for one in set.union(*own))
        is_copy = not _same_input(of_key) and any(givers[read.content or ""] > 1 for read in of_key)
        if (strays and is_foreign) or (is_copy and _labels_vary(of_key)):
            found.append(position)
    return found


def _twins(subject: Subject, origins: list[list[set[Any]]]) -> list[list[int]]:
    """Return groups of positions whose keys give one sample, while the dataset stores a row for each."""
    seen = subject.survey
    if not subject.reader.indices or seen.seeds:  # with a seed, it may be a fixed draw with replacement
        return []
    groups = defaultdict(list)
    for position, read in enumerate(seen.first):
        is_steady = origins[position][0] == origins[position][1]
        if is_steady and (read.source.files or read.content):
            groups[tuple(read.source.files) or read.content].append(position)
    twins = []
    tables = _rows_for_each_index(subject)
    for source, group in groups.items():
        keys = [seen.keys[position] for position in group]
        if len(group) == 1:
            continue
        if isinstance(source, tuple):
            name = os.path.basename(source[0])
            differ = any({name in repr(table[key]) for key in keys} == {True, False} for table in tables)
        else:
            rows = (as_tensor(stored_row(subject.loader.dataset, key)) for key in keys)
            differ = len({content_hash(row) for row in rows if row is not None}) > 1
            differ = differ and all(
                seen.first[position].hashes == seen.first[group[0]].hashes for position in group
            )
        if differ:
            twins.append(group)
    return twins


def _underused_tables(subject: Subject) -> Iterator[Lookups]:
    """Yield each list of images of which the keys repeat some rows and miss others."""
    seen = subject.survey
    has_index_list = not all(table.holds_images or table.holds_targets for table in subject.lookups)
    if seen.seeds or has_index_list or not isinstance(subject.reader.indices, range):
        return
    count = len(subject.reader.indices)
    for table in subject.lookups:
        reachable = min(table.length, len(table.rows))
        expected = reachable if len(table.rows) == count else reachable / 4
        is_steady = not any(read.draws for read in seen.first) or len(set(table.rows)) < reachable / 4
        if table.holds_images and table.length <= count and len(set(table.rows)) < expected and is_steady:
            yield table


def _rows_for_each_index(subject: Subject) -> list[Any]:
    """Return the lists and arrays that are exactly as long as the dataset, unless its keys are renumbered."""
    dataset = subject.loader.dataset
    count = len(dataset) if isinstance(dataset, Sized) else -1
    nodes = [node for node in walk(subject.reader.roots()[:1]) if node.is_attribute]
    return [node.value for node in nodes if length(node.value) == count and not isinstance(node.value, dict)]


def _labels_vary(reads: list[Read]) -> bool:
    return len({read.label for read in reads}) > 1


def _same_input(reads: list[Read]) -> bool:
    return reads[0].content is not None and len({read.content for read in reads}) == 1
