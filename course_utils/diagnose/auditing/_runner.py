"""`audit`, which runs the checks and gathers their outcomes into a report."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from multiprocessing import get_all_start_methods, get_start_method
from typing import Any

import torch
from torch.utils.data import DataLoader

from ..._core.progress import ProgressBar
from ..._core.rng import seeded
from ..._core.validation import callable_or_none, number
from .._isolation.main_script import calling_script
from . import _sandboxes
from ._contact_sheet import contact_sheet
from ._data_sheet import data_sheet
from ._expectations import expectations_of
from ._iterables import as_loader
from ._keys import named_masks, named_paths
from ._outcomes import judge, of_validation, report_of
from ._record import Job, Role
from ._report import Report
from ._transform_calls import record_transform
from .checks import OF_VALIDATION, RELATIONS

_BAR = "{l_bar}{bar}| {n}/{total} checks [{elapsed}]"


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
    loader, has_wrapper = as_loader("loader", loader)
    callable_or_none("transform", transform)
    callable_or_none("between_batches", between_batches)
    callable_or_none("between_epochs", between_epochs)
    if role not in (None, "train", "eval"):
        raise ValueError(f'role must be "train", "eval" or None, got {role!r}.')
    if validation is not None:
        if role == "eval":
            raise ValueError('validation goes with a training loader, but role is "eval". Leave one out.')
        role = "train"
    if number("timeout", timeout) <= 0:
        raise ValueError(f"timeout must be above zero, got {timeout!r}.")
    job = Job(
        loader,
        role,
        named_masks(masks),
        named_paths("keypoints", () if keypoints is None else keypoints),
        between_batches,
        between_epochs,
        expected=None if model is None else expectations_of(model),
        has_transform=transform is not None,
        spawns=_spawns(loader),
        can_fork=_sandboxes.CAN_FORK and not torch.cuda.is_initialized(),
        script=calling_script(),
        timeout=timeout,
        has_wrapper=has_wrapper,
    )
    jobs = [job] if validation is None else [job, job.for_validation(*as_loader("validation", validation))]
    with (
        ProgressBar(total=len(RELATIONS), desc="Auditing", bar_format=_BAR, miniters=1, leave=False) as bar,
        _sandboxes.trying_spawn(job) as of_spawn,
    ):
        outcomes, records = _sandboxes.make_records(jobs)
        if not records:
            return report_of(outcomes)
        record, *others = records
        record.validation = next(iter(others), None)
        with (
            _sandboxes.trying_changes(record) as of_changes,
            warnings.catch_warnings(action="ignore"),
            seeded("audit"),
        ):
            if transform is not None:
                record_transform(record, transform)
            for code, check in RELATIONS:
                outcomes.append(judge(code, check, record))
                if record.validation and code in OF_VALIDATION:
                    outcomes += of_validation(*judge(code, check, record.validation), outcomes)
                bar.update()
            sheet = {title: line for each in records for title, line in data_sheet(each).items()}
            outcomes += [*of_changes, *of_spawn]
    return replace(report_of(outcomes), data_sheet=sheet, _draw=contact_sheet(records))


def _spawns(loader: DataLoader[Any]) -> bool:
    """Tell whether the loader's workers are not forked. multiprocessing's default stays unset if it is."""
    context = loader.multiprocessing_context
    method = context.get_start_method() if context else get_start_method(allow_none=True)
    return (method or get_all_start_methods()[0]) != "fork"
