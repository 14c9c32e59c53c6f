"""Finds a batch transform or a collate function that draws its random parameters once for all the samples."""

import copy
import re
import statistics
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d

from ...._core.generators import preserve_all_rng
from ...._core.introspection import is_library
from ...._core.state import Node, roots, walk
from ...._core.tree import children, rebuild
from ....targets import unwrap, wrap
from ..._images import find_images
from ..._isolation.sandbox import report_activity
from ..._observed import reads_whole_batches
from .._leaves import content_hash, find_image
from .._record import Record
from .._recorder import Pipeline
from .._report import Finding, Skip
from .._session import Session
from .._steps import intercepting
from .._transform_calls import CallAdapter, infer_call_adapter, isolated_copy

_ROWS = 12  # equal images in the test batch, and also the least number of calls
_CALLS = 24
_MAX_CALLS = 96  # of a transform that seems fixed, as one does that seldom acts
_MAX_PIXELS = 2**26  # in all the calls together
_MIXERS = re.compile("mix_?up|cut_?mix", re.IGNORECASE)  # they share a draw on purpose
_NO_DRAW = "nothing was seen to draw for a whole batch."
_FIX = "Use course_utils.augment, which draws for each sample, or apply the transform in __getitem__."


def check_transform(record: Record) -> list[Finding]:
    """Give the transform equal images. With one draw, results differ between calls but not within one."""
    batch = record.require_transform()
    images = _images(batch)
    if images.ndim < 4 and getattr(find_images(record.first[0].value), "ndim", 0) == images.ndim:
        raise Skip("the loader does not stack its images into one tensor.")
    with isolated_copy(record.transform) as transform:
        return _examine("transform", transform, _equal_rows(batch))


def check_reading(session: Session, record: Record) -> list[Finding]:
    """Give `__getitems__` one index many times."""
    may_share = record.joins_samples and record.varying and reads_whole_batches(session.loader.dataset)
    if not (may_share and session.run(partial(_reads_alike, record.first[0].key))):
        raise Skip(_NO_DRAW)  # rows that differ may still share some of their draws
    evidence = f"Asked for one index {_ROWS} times in a batch, the dataset gives equal images, at random."
    fix = "Transform each row apart. In with_transform, loop over the images, and do not stack them first."
    return [Finding("one-draw", "error", "dataset", evidence, fix)]


def check_collating(session: Session, record: Record) -> list[Finding]:
    """Give `collate_fn` equal samples."""
    if not (record.has_own_collate and record.varying_in_batches) or record.job.role == "eval":
        raise Skip(_NO_DRAW)
    if what := session.run(partial(_evidence_in_collate, record.first[0].key)):
        return [Finding("one-draw", "error", "collate_fn", f"Given {_ROWS} equal samples, it {what}", _FIX)]
    return []


def _reads_alike(key: Any, pipeline: Pipeline) -> bool:
    """Return whether the rows that `__getitems__` gives always agree, while its calls do not."""
    calls = set()
    for samples in pipeline.load([[key] * _ROWS] * _ROWS, list):
        rows = {found and (content_hash(found[1]), found[1].shape) for found in map(find_image, samples)}
        if len(rows) > 1 or None in rows:
            return False
        calls |= rows
    return len(calls) > len({call and call[1] for call in calls})  # one size for a batch is meant


def _evidence_in_collate(key: Any, pipeline: Pipeline) -> str | None:
    def call(sample: Any) -> Any:
        report_activity("collating a batch")
        return pipeline.collate_fn([copy.deepcopy(sample) for _ in range(_ROWS)])

    with suppress(Exception):  # it may need whole batches, or samples that differ
        return _evidence_of_one_draw(call, next(pipeline.samples([key])))
    return None


def _images(batch: Any) -> Tensor:
    images = find_images(batch)
    if images is None:
        raise Skip("the batch holds no images.")
    return images


def _examine(path: str, transform: Any, batch: Any) -> list[Finding]:
    """Try the transform's steps first, because one that draws for each sample would hide the others."""
    if _MIXERS.search(type(transform).__name__):
        return []
    call = infer_call_adapter(transform, batch)
    findings = []
    step_input = batch
    for step_path, step in _steps(path, transform).items():
        with suppress(Skip):
            findings += _examine(step_path, step, step_input)
            call_step = infer_call_adapter(step, step_input)
            step_input = _equal_rows(call_step(step_input))
    if not findings and not is_library(transform):
        for step_path, (step, images) in _modules_called(path, transform, call, batch).items():
            with suppress(Skip):
                findings += _examine(step_path, step, _equal_rows(images))
    if findings:
        return findings
    with preserve_all_rng(transform):
        evidence = _evidence_of_one_draw(call, batch)
    if evidence:
        name = getattr(transform, "__name__", type(transform).__name__)
        evidence = f"Given {_ROWS} equal images, {path} ({name}) {evidence}"
        findings.append(Finding("one-draw", "error", path, evidence, _FIX))
    return findings


def _steps(path: str, transform: Any) -> dict[str, Any]:
    """Return the steps of a Sequential or a Compose, by their paths."""
    kind = type(transform)
    if isinstance(transform, nn.Sequential):  # the children of a policy are its choices, not steps
        steps = [] if kind.__name__.endswith("Augment") else list(transform)
    elif kind.__module__.startswith("course_utils.") and kind.__name__ != "Compose":
        steps = []  # these choose among their children for each sample
    else:
        path = f"{path}.transforms"
        steps = getattr(transform, "transforms", [])
    # Our Compose wraps a step from another library in an Outside.
    return {
        f"{path}[{position}]": step.function if type(step).__name__ == "Outside" else step
        for position, step in enumerate(steps)
    }


def _modules_called(path: str, transform: Any, call: CallAdapter, batch: Any) -> dict[str, Any]:
    """Return each outermost module that the transform calls on the whole batch, with its input, by path."""
    called: dict[str, Any] = {}

    def note(node: Node, run: Callable[[], Any], inputs: Any) -> Any:
        where = re.sub(r"\._modules\['(\w+)'\]", r".\1", node.path)
        images = find_images(inputs)
        is_whole = images is not None and len(images) == _ROWS and images.ndim == _images(batch).ndim
        if is_whole and not where.startswith(tuple(f"{outer}." for outer in called)):
            called.setdefault(where, (node.value, _images(inputs).to("cpu", copy=True)))
        return run()

    # Only stored modules count. One that was made for this call may have been given random arguments.
    held = (node for node in walk(roots(**{path: transform})) if node.value is not transform)
    with intercepting([node for node in held if isinstance(node.value, nn.Module)], note):
        call(batch)
    return called


def _evidence_of_one_draw(call: CallAdapter, batch: Any) -> str | None:
    """Compare the number of distinct results within each call with the number between calls."""
    within: list[int] = []
    first_rows_by_shape: dict[torch.Size, list[Tensor]] = defaultdict(list)
    thumbnails = []
    pixels = 0
    has_varied = False
    while len(within) < _ROWS or (
        len(within) < (_CALLS if has_varied else _MAX_CALLS) and pixels < _MAX_PIXELS
    ):
        images = find_images(call(batch))
        if images is None or len(images) != _ROWS:
            raise Skip("transform does not return one image for each that it is given.")
        # Mixing an image with itself can round to the next whole number.
        tolerance = None if images.is_floating_point() or images.max() <= 1 else 1
        images = images.float().nan_to_num()
        within.append(_count_distinct(list(images), tolerance))
        first_rows = first_rows_by_shape[images.shape]
        first_rows.append(images[0].clone())
        has_varied |= within[-1] > 1 or _count_distinct([first_rows[0], images[0]], tolerance) > 1
        thumbnails.append(_coarse(images, 6).reshape(_ROWS, -1) if images.ndim > 2 else images)
        pixels += images.numel()
    rows_always_equal = max(within) == 1
    groups = list(first_rows_by_shape.values())
    if len(groups) > 1:
        # One random size for a batch is no fault, since a batch must share its size. So only results of one
        # size are compared, and coarsely, because nearby scales can round to the same size.
        between = max(_count_distinct(list(map(_coarse, group)), 0.1 * group[0].std()) for group in groups)
    else:
        compared = _MAX_CALLS if rows_always_equal else _ROWS
        between = _count_distinct(groups[0][:compared], tolerance)
    if rows_always_equal and between > 1:
        return "returns equal images, and yet its result changes from call to call."
    within = within[:_ROWS]
    if between >= max(6, 3 * statistics.median(within)):
        return f"gives only {statistics.median_low(within)} results, while {_ROWS} calls give {between}."
    # If rows draw for themselves, their mean varies 1 / _ROWS as much as they do. MixUp can double that.
    if len(groups) == 1 and not rows_always_equal and len(thumbnails) >= _CALLS:
        calls = torch.stack(thumbnails)
        if _ROWS * calls.mean(1).var(0).sum() > 6 * calls.var(1).mean(0).sum() > 0:
            return "gives results that are far more alike within a call than between calls."
    return None


def _count_distinct(images: list[Tensor], tolerance: Any = None) -> int:
    kept: list[Tensor] = []
    for image in (image.nan_to_num() for image in images):
        limit = 1e-4 * image.abs().max() if tolerance is None else tolerance
        if all((image - other).abs().max() > limit for other in kept):
            kept.append(image)
    return len(kept)


def _coarse(image: Tensor, side: int = 3) -> Tensor:
    """Shrink each channel to a few pixels."""
    image = torch.atleast_2d(image)
    return adaptive_avg_pool2d(image.reshape(-1, *image.shape[-2:]), side)


def _equal_rows(batch: Any) -> Any:
    """Return a batch that repeats the sample with the most contrast `_ROWS` times."""
    images = _images(batch)
    count = len(images)
    contrast = images.float().flatten(1).std(1).nan_to_num()
    best = int(contrast.argmax())

    def repeat(node: Any, is_root: bool = False) -> Any:
        if isinstance(node, Tensor):
            is_batched = node.ndim > 0 and len(node) == count
            return wrap(unwrap(node)[[best] * _ROWS], node) if is_batched else node
        below = children(node)
        if below is None:
            return node
        # A list with an entry for each sample, as for boxes, must not be confused with a tuple of fields.
        holds_fields = is_root or any(isinstance(x, Tensor) and x.ndim >= 4 for x in below.values())
        if isinstance(node, list | tuple) and len(node) == count and not holds_fields:
            return type(node)([node[best]] * _ROWS)
        return rebuild(node, map(repeat, below.values()))

    return repeat(batch, is_root=True)
