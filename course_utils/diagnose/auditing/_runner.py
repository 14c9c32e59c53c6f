"""`audit`, which runs the checks and gathers their outcomes into a report."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch

from ..._core.fingerprints import addresses
from ..._core.progress import Progress
from ..._core.state import Node, roots
from ..._core.validation import callable_or_none, number
from .._isolation import sandbox
from .._isolation.errors import PicklingError, SandboxError, SandboxStopped, TaskError, describe
from .._isolation.main_script import calling_script
from ._contact_sheet import contact_sheet
from ._data_sheet import data_sheet
from ._expectations import expectations_of
from ._iterables import as_loader
from ._keys import named_keypoints, named_masks
from ._observation import Observation
from ._overview import Overview, overview
from ._report import CODES, SEVERITIES, Finding, Report, Skip
from ._results import Results, results_of
from ._subject import Examples, Role, Subject, start_method
from .checks import (
    augmentation_off,
    channels,
    collating,
    conflicting_labels,
    data_changed,
    geometry,
    labels_mismatched,
    lost_changes,
    mask_values,
    memory_growth,
    model_input,
    not_finite,
    one_draw,
    order,
    padding_class,
    random_evaluation,
    repeated_randomness,
    repeated_stream,
    sampler_weights,
    samples_replaced,
    samples_unseen,
    shared_handle,
    shared_objects,
    sources,
    spawn_fails,
    splits,
    stale_workers,
    types_lost,
    value_range,
    wrong_length,
)

_Outcome = list[Finding] | Skip
_CAN_FORK = sys.platform == "linux"
_NO_COPY = "the loader cannot be copied to another process"
_BAR = "{l_bar}{bar}| {n}/{total} checks [{elapsed}]"
_Check = Callable[[Subject], list[Finding]]


def _on_both_loaders(check: _Check) -> _Check:
    """Return a check that looks at the validation loader too."""

    def check_both(subject: Subject) -> list[Finding]:
        outcome = _outcome(partial(check, subject))
        if subject.validation is not None:
            try:
                second = _outcome(partial(check, subject.of_validation))
            except TaskError as error:
                raise TaskError(f"{error.activity} of the validation loader", error.description) from None
            if not isinstance(second, Skip):
                known = [] if isinstance(outcome, Skip) else [finding.fix for finding in outcome]
                second = [_of_validation(finding) for finding in second if finding.fix not in known]
            outcome = _joined(outcome, second)
        if isinstance(outcome, Skip):
            raise outcome
        return outcome

    return check_both


def _of_validation(finding: Finding) -> Finding:
    evidence = f"This is in the validation loader. {finding.evidence}"
    return replace(finding, path=f"validation.{finding.path}", evidence=evidence)


# They run in this order, since a check may use the findings of earlier ones. From stale-workers on, the
# dataset has been edited by between_batches and between_epochs.
_IN_SANDBOX: dict[str, _Check] = {
    "data-changed": data_changed.check,
    "lost-changes": lost_changes.check,
    "shared-handle": shared_handle.check,
    "memory-growth": memory_growth.check,
    "spawn-fails": spawn_fails.check,
    "repeated-randomness": repeated_randomness.check,
    "repeated-stream": repeated_stream.check,
    "samples-replaced": _on_both_loaders(samples_replaced.check),
    "random-evaluation": _on_both_loaders(random_evaluation.check),
    "shared-objects": shared_objects.check,
    "one-draw": one_draw.check_collate,
    "collate-mismatch": collating.check,
    "equal-pictures": sources.check_copies,
    "size-swapped": _on_both_loaders(sources.check_size),
    "value-range": _on_both_loaders(value_range.check),
    "channels-reversed": channels.check_order,
    "not-finite": _on_both_loaders(not_finite.check),
    "labels-mismatched": _on_both_loaders(labels_mismatched.check),
    "shared-transform": splits.check_transform,
    "split-mismatch": splits.check_preparation,
    **dict(geometry.IN_SANDBOX),
    "stale-workers": stale_workers.check,
    "samples-unseen": _on_both_loaders(samples_unseen.check),
    "samples-repeated": _on_both_loaders(samples_unseen.check_repeats),
    "wrong-length": _on_both_loaders(wrong_length.check),
    "sampler-weights": sampler_weights.check,
    "not-shuffled": order.check_shuffled,
    "same-order": order.check_epochs,
    "one-class-batches": order.check_batches,
    "augmentation-off": augmentation_off.check,
    "split-overlap": splits.check_overlap,
    "conflicting-labels": conflicting_labels.check,
}
# These run in the caller's process, because the transform may need the GPU.
_IN_CALLER: dict[str, Callable[[Examples], list[Finding]]] = {
    "one-draw": one_draw.check,
    "mask-values": mask_values.check,
    "random-evaluation": random_evaluation.check_transform,
    "value-range": value_range.check_transform,
    "pixels-scrambled": channels.check_layout,
    "padding-class": padding_class.check,
    "types-lost": types_lost.check,
    "shared-objects": shared_objects.check_transform,
    **dict(geometry.IN_CALLER),
}


def audit(
    loader: Iterable[Any],
    transform: Callable[[Any], Any] | None = None,
    between_batches: Callable[[Any], Any] | None = None,
    *,
    role: Role | None = None,
    validation: Iterable[Any] | None = None,
    between_epochs: Callable[[Any], Any] | None = None,
    masks: Iterable[Any] | Mapping[Any, Iterable[int]] = (),
    keypoints: Iterable[Any] | None = None,
    model: Any = None,
    timeout: float = 15,
) -> Report:
    """Look for silent bugs in a DataLoader, and return a `Report` of them.

    The audit reads a few hundred samples several times, and runs the sampler for many epochs, in a process
    of its own. The dataset, the sampler and the random state stay as they were. It looks at who is seen and
    in which order, at the augmentation, the splits and the values, at whether targets follow their image, and
    at what workers share or lose. It cannot tell whether a label is right. A dataset that raises or hangs
    gives a finding too. What may be meant is only a note, unless `role` settles it.

    Print the report, end a notebook cell with it, or write `assert report.ok, report` in a test. Its data
    sheet and, in a notebook or from `report.save("audit.html")`, its pictures show what only you can judge.

    Args:
        loader: A DataLoader, or an object that has one as an attribute, in which case only that one is read.
            Any other iterable of batches, such as a `webdataset.WebLoader`, is read as it is.
        transform: What your loop applies to each batch. It may take the batch, its items or just its image.
            It is called many times in your own process, so leave the training step out of it.
        between_batches: A function that does what your loop does to the dataset while the workers run. It is
            called up to 64 times, with the audit's copy of the DataLoader.
        role: What the loader is for, `"train"` or `"eval"`. It settles what would be right for one and wrong
            for the other, such as shuffling, augmenting and `drop_last`.
        validation: A second loader, to compare with. It implies `role="train"`.
        between_epochs: A function that does what your loop does before each epoch, such as calling
            `set_epoch`. It is called with the audit's copy of the DataLoader.
        masks: The keys of masks that are not typed as `tv_tensors.Mask`, or a dict from such a key to the
            allowed ids. A key is a name, a position, or a tuple of them for a nested sample, as in
            `masks=[1]` or `masks={("target", "mask"): range(21)}`. If it names none, an int64 leaf with the
            height and width of the image counts as a mask.
        keypoints: The keys of keypoints that are not typed as `tv_tensors.KeyPoints`, written as for `masks`.
            Each has the shape (K, 2), or is a flat row of x and y in turn.
        model: A timm model, torchvision weights or a Hugging Face image processor. The batches, after
            `transform`, are compared with the range, mean, deviation, size and channel order that it expects.
        timeout: The number of seconds after which a read that only waits counts as hanging. A read that keeps
            the processor busy gets 10 s more, and one that compiles a kernel twenty times as long.

    Example:
        >>> import torch
        >>> from torch.utils.data import DataLoader
        >>> from torchvision.transforms import v2
        >>> import course_utils as cu
        >>> loader = DataLoader(torch.rand(16, 3, 8, 8), batch_size=4)
        >>> report = cu.audit(loader, transform=v2.RandomRotation(30))  # one angle for the whole batch
        >>> [finding.code for finding in report.findings]
        ['one-draw']
    """
    loader = as_loader("loader", loader)
    callable_or_none("transform", transform)
    callable_or_none("between_batches", between_batches)
    callable_or_none("between_epochs", between_epochs)
    if role not in (None, "train", "eval"):
        raise ValueError(f'role must be "train", "eval" or None, got {role!r}.')
    if validation is not None:
        if role == "eval":
            raise ValueError('validation goes with a training loader, but role is "eval". Leave one out.')
        validation = as_loader("validation", validation)
        role = "train"
    if number("timeout", timeout) <= 0:
        raise ValueError(f"timeout must be above zero, got {timeout!r}.")
    expected = None if model is None else expectations_of(model)
    subject = Subject(
        loader,
        between_batches,
        between_epochs,
        role,
        validation,
        named_masks(masks),
        named_keypoints(keypoints),
        spawns=start_method(loader) != "fork",
        can_fork=_CAN_FORK,
        script=calling_script(),
        has_transform=transform is not None,
    )
    total = len(_IN_SANDBOX) + len(_IN_CALLER)
    with Progress(total=total, desc="Auditing", bar_format=_BAR, miniters=1, leave=False) as progress:
        outcomes, seen, overviews, skip_reason = _fork_or_spawn(subject, timeout, progress)
        if seen is not None:
            examples = _examples(subject, seen, transform, overviews or {"": Overview()})
            for code, check in _IN_CALLER.items():
                outcomes[code] = _joined(outcomes.get(code), _outcome(partial(check, examples)))
                progress.update()
    results = _results(overviews, transform)
    for name, each in results.items():
        if not name or transform is None:  # what the loop then does to validation batches is unknown
            outcome = _outcome(partial(model_input.check, each, expected, name))
            outcomes["model-mismatch"] = _joined(outcomes.get("model-mismatch"), outcome)
    sheet = {
        f"{name} {title}".lstrip(): x for name in results for title, x in data_sheet(results[name]).items()
    }
    return replace(_report(outcomes, skip_reason), data_sheet=sheet, _draw=partial(contact_sheet, results))


def _results(overviews: dict[str, Overview], transform: Any) -> dict[str, Results]:
    """Return what the model would get from each loader. Only the first one's batches get `transform`."""
    results = {}
    for name, seen in overviews.items():
        try:
            results[name] = results_of(seen, None if name else transform)
        except Exception as error:
            results[name] = results_of(Overview(failure=describe(error)), None)
    return results


def _examples(
    subject: Subject, seen: Observation, transform: Any, overviews: dict[str, Overview]
) -> Examples:
    loader = subject.loader
    samples, batch = seen.examples()
    # A worker sends a copy, except of a tensor, whose memory it goes on sharing with the loop.
    own_paths = {
        path
        for path, is_tensor in seen.own_objects.items()
        if not loader.num_workers or (is_tensor and loader.persistent_workers)
    }
    return Examples(
        samples, batch, transform, subject.role, subject.masks, subject.keypoints, own_paths, overviews
    )


def _roots(subject: Subject) -> list[Node]:
    """Return the nodes from which to walk all of the user's objects that the sandbox will use."""
    loaders = (loader for loader in (subject.loader, subject.validation) if loader is not None)
    parts = [vars(loader) | {"_iterator": None} for loader in loaders]
    start = [node for part in parts for node in roots(**part)]
    return start + roots(between_batches=subject.between_batches, between_epochs=subject.between_epochs)


class _Run(NamedTuple):
    outcomes: dict[str, _Outcome]
    seen: Observation | None
    overviews: dict[str, Overview]
    """That of the loader under an empty name, and that of "validation"."""
    skip_reason: str
    """Why any check has no outcome."""


def _fork_or_spawn(subject: Subject, timeout: float, progress: Progress) -> _Run:
    """Run the sandbox in a process that works. CUDA does not survive a fork, and a spawn needs a pickle."""
    spawned = None
    if not _CAN_FORK or torch.cuda.is_initialized():
        spawned = _run_sandbox(replace(subject, can_fork=False), timeout, progress)
        if not (_CAN_FORK and spawned.skip_reason.startswith(_NO_COPY)):
            return spawned
    forked = _run_sandbox(subject, timeout, progress)
    # Even torch.cuda.is_available() spoils a later fork. Where the loader itself forks, that is its fault.
    forks_itself = subject.loader.num_workers and not subject.spawns
    if not forks_itself and "CUDA" in repr(forked.outcomes.get("read-fails")):
        return spawned or _run_sandbox(replace(subject, can_fork=False), timeout, progress)
    return forked


def _run_sandbox(subject: Subject, timeout: float, progress: Progress) -> _Run:
    outcomes: dict[str, _Outcome] = {}
    seen = None
    overviews: dict[str, Overview] = {}
    skip_reason = "the data could not be read."
    progress.reset()
    try:
        for message in sandbox.run(_examine, subject, timeout, subject.can_fork, addresses(_roots(subject))):
            if isinstance(message, Observation):
                seen = message
            elif isinstance(message, dict):
                overviews |= message
            elif isinstance(message, Skip):
                skip_reason = str(message)
            else:
                code, outcome = message
                outcomes[code] = outcome
                if code in _IN_SANDBOX:
                    progress.update()
    except SandboxStopped as stop:
        if stop.exit_code is None:
            outcomes["read-hangs"] = _read_hangs(stop, timeout)
        else:
            outcomes["read-fails"] = _read_fails(stop.activity, f"exit code {stop.exit_code}")
    except PicklingError as error:
        skip_reason = f"{_NO_COPY} ({error})."
        if subject.loader.num_workers and error.culprit is not subject.between_batches:
            outcomes["spawn-fails"] = spawn_fails.unpicklable(subject, error)
    except SandboxError as error:
        skip_reason = f"the audit's own process failed with {error}."
    return _Run(outcomes, seen, overviews, skip_reason)


def _examine(subject: Subject) -> Iterator[Observation | Skip | tuple[str, _Outcome] | dict[str, Overview]]:
    """Inside the sandbox, yield the observation and then each code with its outcome, and the overviews.

    A `Skip` on its own means that no check can run.
    """
    try:
        seen = subject.observation
    except TaskError as error:
        if _is_users(error):
            yield "read-fails", _read_fails(error.activity, error.description)
        else:
            yield _own_failure(error.description)
        return
    except Skip as skip:
        if findings := samples_unseen.no_batch(subject.loader):
            yield "samples-unseen", findings
        yield skip
        return
    yield replace(seen, states=[], used_names=set())  # the caller needs only the examples
    first_failure: list[Finding] = []
    for code, check in _IN_SANDBOX.items():
        sandbox.report_activity(f"checking for {code}")
        try:
            outcome = _outcome(partial(check, subject))
        except TaskError as error:
            first_failure = first_failure or _read_fails(error.activity, error.description)
            continue
        if not isinstance(outcome, Skip):
            subject.findings[code] = outcome
        yield code, outcome
    loaders = {"": subject} | ({} if subject.validation is None else {"validation": subject.of_validation})
    for name, each in loaders.items():
        try:
            yield {name: overview(each)}
        except Exception as error:  # the checks have reported what the user's code raises
            yield {name: Overview(failure=getattr(error, "description", describe(error)))}
    yield "read-fails", first_failure
    yield "read-hangs", []


def _read_fails(activity: str, description: str) -> list[Finding]:
    evidence = f"While {activity}: {description}."
    fix = "Make the same read yourself, with num_workers=0 if you can, to see the whole traceback."
    return [Finding("read-fails", "error", "dataset", evidence, fix)]


def _read_hangs(stop: SandboxStopped, timeout: float) -> list[Finding]:
    if stop.busy_seconds:
        evidence = f"The processor worked for {stop.busy_seconds:g} s while {stop.activity}."
        fix = "Look for a loop that never ends, such as one that retries a crop. Or raise timeout."
    else:
        evidence = f"Nothing happened for {timeout:g} s while {stop.activity}."
        fix = "Look for a lock or connection from before the workers start. Or raise timeout."
    return [Finding("read-hangs", "error", "dataset", evidence, fix)]


def _outcome(check: Callable[[], list[Finding]]) -> _Outcome:
    """Run a check. An exception makes it a skipped check, unless the user's code raised it."""
    try:
        return check()
    except Skip as skip:
        return skip
    except TaskError as error:
        if _is_users(error):
            raise
        return _own_failure(error.description)
    except Exception as error:
        return _own_failure(describe(error))


def _is_users(error: TaskError) -> bool:
    """Return whether the error came through one of the modules that call the user's code."""
    return not error.origin or "._isolation." in error.origin or error.origin.endswith(("_reader", "_epochs"))


def _own_failure(description: str) -> Skip:
    return Skip(f"it could not make sense of the data ({description}).")


def _joined(first: _Outcome | None, second: _Outcome) -> _Outcome:
    """Join the outcomes of two checks that share a code. It counts as skipped only if both were."""
    if first is None:
        return second
    if isinstance(first, Skip) and isinstance(second, Skip):
        return second if str(first) == "no transform was given." else first
    return [finding for outcome in (first, second) if not isinstance(outcome, Skip) for finding in outcome]


def _report(outcomes: dict[str, _Outcome], skip_reason: str) -> Report:
    findings: list[Finding] = []
    passed = []
    skipped = {}
    for code in CODES:
        outcome = outcomes.get(code, Skip(skip_reason))
        if isinstance(outcome, Skip):
            skipped[code] = str(outcome)
        elif outcome:
            findings += outcome
        else:
            passed.append(code)
    findings.sort(key=lambda finding: SEVERITIES.index(finding.severity))
    return Report(findings, passed, skipped)
