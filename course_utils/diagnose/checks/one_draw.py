"""A batch transform draws its random parameters once for all the samples."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d

from ..._tree import children, rebuild
from ...targets import bare, wrap
from .._report import Finding, Skip
from .._trials import on_trial, pictures, way_to_call

_ROWS, _CALLS, _SECONDS = 12, 36, 1.5
_FIX = "Use course_utils.augment, which draws for each sample, or apply the transform in __getitem__."


def check(transform: Any, batch: Any) -> list[Finding]:
    if transform is None:
        raise Skip("no transform was given.")
    if batch is None or not pictures(batch):
        raise Skip("the batch holds no images.")
    with on_trial(transform) as copy:
        return list(_examine("transform", copy, _equal_rows(batch)))


def _examine(path: str, transform: Any, batch: Any) -> Iterator[Finding]:
    """One step that draws for each sample would hide the others, so a chain is also tried step by step."""
    way, found = way_to_call(transform, batch), False
    chain = "chain" if isinstance(transform, nn.Sequential) else type(transform).__name__
    steps = list(transform) if chain == "chain" else getattr(transform, "transforms", ())
    if isinstance(transform, nn.Sequential) and type(transform).__name__.endswith("Augment"):
        steps = []  # a policy's children are its choices
    if type(transform).__module__.startswith("course_utils.") and chain != "Compose":
        steps = []
    given = batch
    for position, step in enumerate(steps):
        step = step.function if type(step).__name__ == "Outside" else step
        with suppress(Skip):
            for finding in _examine(
                f"{path}{'' if chain == 'chain' else '.transforms'}[{position}]", step, given
            ):
                found = True
                yield finding
            given = _equal_rows(way_to_call(step, given)(given))
    if not found and (evidence := _shared_draw(way, batch)):
        name = getattr(transform, "__name__", type(transform).__name__)
        yield Finding(
            "one-draw", "error", path, f"Given {_ROWS} equal images, {path} ({name}) {evidence}", _FIX
        )


def _shared_draw(way: Callable[[Any], Any], batch: Any) -> str | None:
    within: list[int] = []
    firsts, deadline = defaultdict(list), time.monotonic() + _SECONDS
    while len(within) < _ROWS or (len(within) < _CALLS and time.monotonic() < deadline):
        images = next(iter(pictures(way(batch)).values()), None)
        if images is None or len(images) != _ROWS:
            raise Skip("transform does not return one image for each that it is given.")
        within.append(_distinct(list(images.float())))
        firsts[images.shape].append(images[0].float())
    if len(firsts) > 1:  # A batch must share its size. What differs at one size must be more than rounding.
        between = max(
            _distinct([_coarse(x) for x in group], 0.1 * group[0].std()) for group in firsts.values()
        )
    else:
        between = _distinct(next(iter(firsts.values()))[: _CALLS if max(within) == 1 else _ROWS])
    if max(within) == 1 < between:
        return "returns equal images, and yet its result changes from call to call."
    if between >= max(6, 3 * statistics.median(within)):
        return f"gives only {statistics.median_low(within)} results, while {_ROWS} calls give {between}."
    return None


def _distinct(images: list[Tensor], tolerance: Any = None) -> int:
    kept: list[Tensor] = []
    for image in (image.nan_to_num() for image in images):
        limit = 1e-4 * image.abs().max() if tolerance is None else tolerance
        if all((image - other).abs().max() > limit for other in kept):
            kept.append(image)
    return len(kept)


def _coarse(image: Tensor) -> Tensor:
    return adaptive_avg_pool2d(image.reshape(-1, *image.shape[-2:]), 3)


def _equal_rows(batch: Any) -> Any:
    """The sample with the most contrast, `_ROWS` times."""
    images = next(iter(pictures(batch).values()), None)
    if images is None:
        raise Skip("the batch holds no images.")
    count, best = len(images), int(images.float().flatten(1).std(1).nan_to_num().argmax())

    def repeat(node: Any, top: bool = False) -> Any:
        if isinstance(node, Tensor):
            rows = node.ndim and len(node) == count
            return wrap(bare(node)[[best] * _ROWS], node) if rows else node
        below = children(node)
        if below is None:
            return node
        stacked = any(isinstance(x, Tensor) and x.ndim >= 4 for x in below.values())
        if isinstance(node, list | tuple) and len(node) == count and not (top or stacked):  # such as boxes
            return type(node)([node[best]] * _ROWS)
        return rebuild(node, map(repeat, below.values()))

    return repeat(batch, top=True)
