"""Recording the user's batch transform without knowing what it takes, and without side effects."""

import copy
import itertools
import operator
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch import nn

from ..._core.generators import preserve_all_rng
from ..._core.rng import seeded
from ..._core.tree import map_leaves
from ...batches import default_device, to_device
from ...targets import own_copy, unwrap
from .._clock import within
from .._images import find_images, images_path, transform_images
from .._isolation.errors import describe
from ._geometry.views import views_of_batch
from ._reads import Read, summarise
from ._record import Record
from ._report import Skip
from ._tracing import Tracer

CallAdapter = Callable[[Any], Any]  # takes a batch, and returns a transformed copy of it on the CPU
_MAX_CALLS = 36
_TRIAL_PIXELS = 2**20
_RECORDED_CALLS = 14
_KEPT_CALLS = 6


def record_transform(record: Record, transform: Any) -> None:
    """Add the transform's results to the record. It runs in the caller's process, as it may need the GPU."""
    batches = record.kept("batch")
    record.transform = transform
    if not batches:
        record.transform_failure = "the batch cannot be copied to another process."
        return

    def summary(batch: Read, is_kept: bool) -> Read:
        with Tracer(watches_files=False).watching() as trace:
            result = call(batch.value)
        read = summarise(batch.key, result, trace, measure=is_kept)
        read.samples = batch.samples
        read.original = batch.levels
        read.value = result if is_kept else None
        with suppress(Exception):
            read.views = views_of_batch(record.job.viewer, result) if batch is batches[0] else []
        return read

    try:
        with isolated_copy(transform) as isolated:
            call = infer_call_adapter(isolated, batches[0].value)
            for number in within(2, range(_RECORDED_CALLS), least=_KEPT_CALLS):
                record.transformed.append(summary(batches[0], number < _KEPT_CALLS))
            record.transformed += [summary(batch, True) for batch in batches[1:]]
    except Exception as error:  # what was recorded before it is still judged
        is_skip = isinstance(error, Skip)
        record.transform_failure = str(error) if is_skip else f"transform raised {describe(error)}."


@contextmanager
def isolated_copy(transform: Any) -> Iterator[Any]:
    """Give a copy of the transform, or the transform itself if it cannot be copied.

    Inside the block the global generators have fixed seeds, so every audit reaches the same verdict. Warnings
    and gradients are off.
    """
    with suppress(Exception):
        transform = copy.deepcopy(transform)
    with preserve_all_rng(transform), seeded("transform"), warnings.catch_warnings(action="ignore"):
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed_all(0)
        with torch.no_grad():
            yield transform


def infer_call_adapter(transform: Callable[..., Any], batch: Any) -> CallAdapter:
    """Return the first way of calling the transform that works on this batch, or raise `Skip`.

    On each likely device it tries the whole batch, the batch's items and just the images. It tries each of
    those with the images as they are, and then with uint8 images converted to floats.
    """
    conventions = (operator.call, _call_on_items, transform_images)
    errors = []
    for device, call, as_float in itertools.product(_likely_devices(transform), conventions, (False, True)):
        adapter = partial(_call_on_copy, partial(call, transform), device, as_float)
        try:
            with preserve_all_rng(transform):
                _try(adapter, _with_float_images(batch) if as_float else batch)
            return adapter
        except Exception as error:
            errors.append(error)
    raise Skip(f"transform raised {describe(errors[0])}.")


def _try(call: CallAdapter, batch: Any) -> None:
    """Call until the images change, because a random transform accepts anything when it does nothing.

    Small batches are cheap, and get further calls for the rarer steps of a chain.
    """
    found = find_images(batch)
    images = torch.zeros(_TRIAL_PIXELS) if found is None else found
    has_changed = False
    for count in range(1, _MAX_CALLS + 1):
        result = find_images(call(batch))
        has_changed = has_changed or result is None or not torch.equal(result.float(), images.float().cpu())
        if has_changed and (count >= _MAX_CALLS // 3 or count * images.numel() >= _TRIAL_PIXELS):
            return


def _likely_devices(transform: Any) -> list[torch.device]:
    devices = []
    if isinstance(transform, nn.Module):
        devices = [tensor.device for tensor in (*transform.parameters(), *transform.buffers())]
    return list(dict.fromkeys([*devices, torch.device("cpu"), default_device()]))


def _call_on_copy(call: Callable[[Any], Any], device: torch.device, as_float: bool, batch: Any) -> Any:
    batch = to_device(map_leaves(lambda _, leaf: own_copy(leaf), batch), device)
    if as_float:
        batch = _with_float_images(batch)
    return to_device(call(batch), "cpu")


def _with_float_images(batch: Any) -> Any:
    where = images_path(batch)
    return map_leaves(
        lambda path, x: unwrap(x) / 255 if path == where and x.dtype == torch.uint8 else x, batch
    )


def _call_on_items(transform: Callable[..., Any], batch: Any) -> Any:
    if not isinstance(batch, tuple | list):
        raise TypeError("the batch is no tuple")
    return transform(*batch)
