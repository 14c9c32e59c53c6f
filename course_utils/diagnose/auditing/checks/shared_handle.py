"""Finds a file that was opened before the workers forked, so that they all move one position in it."""

import io
import os
from multiprocessing import synchronize

from ...._core.state import walk
from ..._isolation.private_memory import file_positions
from .._report import Finding, Skip
from .._subject import Subject


def check(subject: Subject) -> list[Finding]:
    """A worker has read by now. If a position in this process has moved, they share it."""
    if subject.require_workers() == 1 or subject.spawns:
        return []
    if not subject.can_fork:
        raise Skip("the audit cannot fork here.")
    now = file_positions()
    moved = [fd for fd, position in subject.file_positions.items() if now.get(fd, position) != position]
    if not moved:
        return []
    nodes = list(walk(subject.reader.roots()))
    used = subject.observation.used_names
    if any(isinstance(node.value, synchronize.SemLock) and node.name in used for node in nodes):
        raise Skip("the workers share a file, but also a lock that may guard it.")
    file = os.readlink(f"/proc/self/fd/{moved[0]}")
    holders = (node.path for node in nodes if _descriptor(node.value) == moved[0])
    evidence = (
        f"{os.path.basename(file)} was open before the workers started, so they share one position in it. "
        "Between one worker's seek and its read, another can move that."
    )
    fix = "Open the file in each worker, on first use or in worker_init_fn. Or read it with os.pread or mmap."
    return [Finding("shared-handle", "error", next(holders, "dataset"), evidence, fix)]


def _descriptor(value: object) -> int | None:
    return (
        value.fileno()
        if isinstance(value, io.BufferedReader | io.FileIO | io.TextIOWrapper) and not value.closed
        else None
    )
