"""A change that the training loop makes to the dataset must reach the workers that are running."""

from contextlib import nullcontext, suppress

from ...._core.fingerprints import Fingerprint, Snapshot, differences, snapshot
from ..._isolation.errors import TaskError
from .._recorder import Pipeline
from .._report import Finding, Skip
from .._session import MAX_CHANGES, Session


def check(used_names: set[str], session: Session) -> list[Finding]:
    job = session.job
    findings = []
    with suppress(Skip) if job.between_epochs else nullcontext():
        findings = _follow(session, "between_batches", used_names) if job.between_batches else []
    # Workers that are not persistent start each epoch with a new copy of the dataset.
    if not findings and job.between_epochs and job.loader.persistent_workers:
        return _follow(session, "between_epochs", used_names)
    return findings


def _follow(session: Session, name: str, used_names: set[str]) -> list[Finding]:
    """Make the change again and again, and look for its effects in a running worker."""
    workers = session.new_pool(1)
    workers.run(_take_snapshot)  # it must be running before the change
    before = _take_snapshot(session.pipeline)
    arrived: set[str] = set()  # the paths whose changes have reached the worker
    for _ in range(MAX_CHANGES):
        try:
            session.call(name)
        except TaskError as error:
            if arrived:  # a schedule may have run out
                break
            raise Skip(f"{name} raised {error.description}.") from None
        changes = _changed_or_added(_take_snapshot(session.pipeline), before)
        changed = {ours.node.path: ours for ours in changes if ours.node.name in used_names}
        if changed.keys() <= arrived:
            continue
        # The workers are asked after the change, so nothing that they had prefetched is in their answer.
        stale = {
            ours.node.owner_path: (ours, worker_state.get(ours.node.path))
            for worker_state in workers.run(_take_snapshot)
            for ours in _changed_or_added(changed, worker_state)
        }
        if stale:
            return [_finding(name, stale, session.loader.persistent_workers)]
        arrived.update(changed)
    if not arrived:
        raise Skip(f"in {MAX_CHANGES} calls, {name} changed nothing that the dataset was seen to read.")
    return []


def _finding(
    name: str, stale: dict[str, tuple[Fingerprint, Fingerprint | None]], persistent: bool
) -> Finding:
    """Describe the stale attributes. Each comes with its fingerprints in the main process and in a worker."""
    ours, theirs = next(iter(stale.values()))
    if theirs is None:
        difference = "is new, and the workers do not have it"
    elif ours.kind == "value" and theirs.kind == "value":
        difference = f"is {ours.content} in the main process, but {theirs.content} in the workers"
    else:
        difference = "has changed, but the workers still have the old one"
    when = "never see it" if persistent else "see it only in the next epoch"
    evidence = f"After {name}, {ours.node.path} {difference}. They will {when}."
    if len(stale) > 1:
        evidence += f" The same goes for {', '.join(list(stale)[1:5])}."
    fix = "Keep the value in cu.SharedSettings, or let a batch sampler send it with the keys."
    if name == "between_epochs":
        fix = "Keep the value in cu.SharedSettings, or set persistent_workers=False."
    return Finding("stale-workers", "error", ours.node.path, evidence, fix)


def _changed_or_added(state: Snapshot, reference: Snapshot) -> list[Fingerprint]:
    """Return the fingerprints that differ from the reference, and then the attributes that it lacks."""
    changed = [ours for ours, _ in differences(state, reference)]
    added = [ours for path, ours in state.items() if path not in reference and ours.node.is_attribute]
    return changed + added


def _take_snapshot(pipeline: Pipeline) -> Snapshot:
    return snapshot(pipeline.roots())
