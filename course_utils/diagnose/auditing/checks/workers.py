"""Workers must not repeat each other's random numbers or samples, share a file, or keep what they change."""

import io
from collections import Counter, defaultdict
from multiprocessing import synchronize
from typing import Any

from ...._core.fingerprints import differences
from ...._core.introspection import is_library
from ...._core.rng import global_generators
from ...._core.tree import show
from .._reads import Draw
from .._record import Pass, Record
from .._report import Finding, Skip
from .stored_data import check_changes

_MIN_OVERLAP = 20  # two workers of a long stream might share fewer samples by chance
_FIX_STREAM = "In __iter__, ask get_worker_info() and yield only that worker's share."


def check_randomness(record: Record) -> list[Finding]:
    """A generator in use must not give the same numbers in two workers, or in two epochs."""
    record.job.require_workers()
    run = record.run
    others = {"in every worker": _first_draws(record.workers[1].first)} if record.workers[1:] else {}
    if record.later and not record.job.loader.persistent_workers:
        others["in every epoch"] = _first_draws(record.later.first)
    again = _first_draws(run.again)
    later_in_pass = {path for read in run.first.reads[1:] for path in read.draws}
    # A pipeline may hold a generator in every step, so those with the same fault and fix share a finding.
    groups: dict[tuple[str, str], list[str]] = defaultdict(list)
    for path, draw in _first_draws(run.first).items():
        if again.get(path, draw) == draw:  # it is seeded by the index, or draws only once
            continue
        repeats = [when for when, x in others.items() if path in x and x[path].sequence == draw.sequence]
        if record.is_stream and path not in later_in_pass:  # workers must share an order to split it
            repeats = [when for when in repeats if when != "in every worker"]
        if repeats:
            groups[" and ".join(repeats), _fix(path)].append(path)
    findings = []
    for (when, fix), (path, *more) in groups.items():
        evidence = f"{path} is drawn from while reading, and starts from the same state {when}."
        if more:
            evidence += f" The same goes for {', '.join(more[:3])}"
            evidence += f" and {len(more) - 3} more." if len(more) > 3 else "."
        findings.append(Finding("repeated-randomness", "error", path, evidence, fix))
    return findings


def _first_draws(one: Pass) -> dict[str, Draw]:
    draws: dict[str, Draw] = {}
    for read in (*one.reads, *one.batches):
        draws |= {path: draw for path, draw in read.draws.items() if path not in draws}
    return draws


def _fix(path: str) -> str:
    if path in global_generators():
        return "Do not seed it with a fixed number or the worker's id. The loader already seeds it well."
    if path.startswith("dataset"):
        return "Pass worker_init_fn=cu.seed_worker, or draw from the global generators."
    return "Use the global generators, or seed this one from torch.initial_seed() in worker_init_fn."


def check_stream(record: Record) -> list[Finding]:
    """Two workers together must give each sample no more often than one worker alone does."""
    if not record.is_stream:
        raise Skip("the dataset is no stream.")
    if record.is_wrapped:  # its workers are its own, so only their sum is seen
        copies = Counter(read.content for read in record.run.first.reads if read.content).values()
        if not record.run.first.ended or not copies:
            raise Skip("the loader's workers cannot be told apart.")
        return (
            _repeats(f"An epoch gives each sample at least {min(copies)} times.") if min(copies) > 1 else []
        )
    record.job.require_workers()
    if record.alone is None or not record.alone.first.reads:
        raise Skip("there is no second worker to compare with.")
    runs = (record.alone, *record.workers[:2])
    alone, first, second = (_columns(run.first) for run in runs)
    # Of the leaves that equal seeds make repeatable, one differs between workers that have their own shares.
    seeded, again = map(_columns, record.run.replays[:2])
    others = [_columns(run.replays[0]) for run in (record.alone, record.workers[1])]
    repeatable = [leaf for leaf in seeded if seeded[leaf] == again.get(leaf)]
    is_shared_out = any(other.get(leaf) != seeded[leaf] for other in others for leaf in repeatable)
    count = len(alone["sample"])
    total = sum(len(run.first.reads) for run in record.workers)
    has_ended = all(run.first.ended for run in runs)
    common = {leaf: len(set(first.get(leaf, ())) & set(second.get(leaf, ()))) for leaf in alone}
    if has_ended and total >= 1.5 * count and (common["sample"] or not is_shared_out):
        return _repeats(f"One worker gives {count} samples, and {len(record.workers)} give {total}.")
    needed = max(5, count / 20) if has_ended else _MIN_OVERLAP
    for leaf, values in alone.items():
        if len(set(values)) == count and common[leaf] >= needed and (leaf == "sample" or not is_shared_out):
            evidence = (
                f"Two workers both give {common[leaf]} of the {count} samples, so their shares overlap."
            )
            return _repeats(evidence, f"{_FIX_STREAM} Split before you shuffle, or shuffle with one seed.")
    if has_ended or is_shared_out:
        return []
    for leaf, values in alone.items():  # augmentation makes whole samples differ, but not their labels
        beginnings = {tuple(run.get(leaf, [])[:32]) for run in (alone, first, second)}
        if len(beginnings) == 1 and len(set(values[:32])) > 1:
            return _repeats(f"Two workers give {leaf} in the very order that one worker alone does.")
    raise Skip("the stream is too long to count, and only chance tells its workers apart.")


def _columns(one: Pass) -> dict[str, list[Any]]:
    """Return the hashes of the whole samples, and those of each of their leaves."""
    paths = one.reads[0].hashes if one.reads else {}
    columns = {show(path): [read.hashes.get(path) for read in one.reads] for path in paths}
    return columns | {"sample": [repr(read.hashes) for read in one.reads]}


def _repeats(evidence: str, fix: str = _FIX_STREAM) -> list[Finding]:
    return [Finding("repeated-stream", "error", "dataset", evidence, fix)]


def check_lost_changes(record: Record) -> list[Finding]:
    """What a worker changes for itself alone, the main process never sees."""
    record.job.require_workers()
    start, after_first, *_, end = record.run.states
    persistent = record.job.loader.persistent_workers
    not_shared = {old.node.path for old, _ in differences(record.main_state, end)}
    still_changing = {old.node.owner_path for old, _ in differences(after_first, end)}
    reported = {finding.path for finding in check_changes(record)}
    libraries = tuple(f"{node.path}._" for node in record.held if is_library(node.value))
    paths: list[str] = []
    for old, _ in differences(start, end):
        node = old.node
        is_private = node.internal or node.path.startswith(libraries)
        # A handle may open on first use, and a worker that stays keeps its cache.
        is_set_up = node.owner_path not in still_changing and (
            persistent or (node.is_attribute and old.content == "None")
        )
        if node.path in not_shared and not (
            is_private or is_set_up or node.owner_path in {*reported, *paths}
        ):
            paths.append(node.owner_path)
    if not paths:
        return []
    fate = "each worker has its own" if persistent else "the worker's copy is gone at the end of the epoch"
    evidence = (
        f"Reading changed {', '.join(paths[:5])} in the worker only. The main process keeps the old value, "
        f"and {fate}."
    )
    fix = "Return what you need with the sample. For a cache, fill it first, or use persistent_workers=True."
    return [Finding("lost-changes", "note", paths[0], evidence, fix)]


def check_handles(record: Record) -> list[Finding]:
    """If a worker's reading has moved the position in a file of the main process, the workers share it."""
    record.job.require_workers()
    if record.job.loader.num_workers == 1 or record.job.spawns:
        return []
    if not record.job.can_fork:
        raise Skip("the audit cannot fork here.")
    if not record.moved_files:
        return []
    if any(isinstance(x.value, synchronize.SemLock) and x.name in record.run.used_names for x in record.held):
        raise Skip("the workers share a file, but also a lock that may guard it.")
    files = (x for x in record.held if isinstance(x.value, io.BufferedReader | io.FileIO | io.TextIOWrapper))
    moved = (x.path for x in files if not x.value.closed and x.value.fileno() in record.moved_files)
    path = next(moved, "dataset")
    evidence = (
        f"{next(iter(record.moved_files.values()))} was open before the workers started, so they share one "
        "position in it. Between one worker's seek and its read, another can move that."
    )
    fix = "Open the file in each worker, on first use or in worker_init_fn. Or read it with os.pread or mmap."
    return [Finding("shared-handle", "error", path, evidence, fix)]
