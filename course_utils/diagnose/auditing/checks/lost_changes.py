"""Finds attributes that change in a worker, where the main process never sees it."""

from ...._core.fingerprints import differences, snapshot
from ...._core.introspection import is_library
from ...._core.state import walk
from .._report import Finding, Skip
from .._subject import Subject


def check(subject: Subject) -> list[Finding]:
    subject.require_workers()
    if "data-changed" not in subject.findings:
        raise Skip("the data could not be read.")
    paths = _lost_attributes(subject)
    if not paths:
        return []
    names = ", ".join(paths[:5])
    persistent = subject.loader.persistent_workers
    fate = "each worker has its own" if persistent else "the worker's copy is gone at the end of the epoch"
    evidence = (
        f"Reading changed {names} in the worker only. The main process keeps the old value, and {fate}."
    )
    fix = "Return what you need with the sample. For a cache, fill it first, or use persistent_workers=True."
    return [Finding("lost-changes", "note", paths[0], evidence, fix)]


def _lost_attributes(subject: Subject) -> list[str]:
    """Return the paths of the attributes that the observing worker changed for itself alone."""
    seen = subject.observation
    start, after_first_pass, *_, end = seen.states
    in_main_process = snapshot(subject.reader.roots(), seen.keys)
    not_shared = {old.node.path for old, _ in differences(in_main_process, end)}
    still_changing = {old.node.owner_path for old, _ in differences(after_first_pass, end)}
    reported = {finding.path for finding in subject.findings["data-changed"]}
    libraries = tuple(f"{node.path}._" for node in walk(subject.reader.roots()) if is_library(node.value))
    paths = []
    for old, _ in differences(start, end):
        node = old.node
        if node.path not in not_shared or node.internal or node.owner_path in reported:
            continue
        if node.path.startswith(libraries):  # the private state of a library's own dataset
            continue
        changed_once = node.owner_path not in still_changing
        if changed_once and node.is_attribute and old.content == "None":  # a handle that opens on first use
            continue
        if changed_once and subject.loader.persistent_workers:  # a worker that stays keeps its cache
            continue
        paths.append(node.owner_path)
    return list(dict.fromkeys(paths))
