"""A batch transform draws its random parameters once for all the samples."""

import re
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

from ...._core.tree import children, rebuild
from ....targets import unwrap, wrap
from ..._state.nodes import is_library, roots, walk
from ..._trials import on_trial, pictures, rewound, way_to_call
from .._report import Finding, Skip

_ROWS, _CALLS, _SECONDS = 12, 36, 1.5
_FIX = "Use course_utils.augment, which draws for each sample, or apply the transform in __getitem__."


def check(samples: list[Any], batch: Any, transform: Any) -> list[Finding]:
    if transform is None:
        raise Skip("no transform was given.")
    images = _images(batch)
    if images.ndim < 4 and any(one.ndim == images.ndim for one in pictures(samples).values()):
        raise Skip("the loader does not stack its images into one tensor.")
    with on_trial(transform) as copy:
        return _examine("transform", copy, _equal_rows(batch))


def _images(batch: Any) -> Tensor:
    for images in pictures(batch).values():
        return images
    raise Skip("the batch holds no images.")


def _examine(path: str, transform: Any, batch: Any) -> list[Finding]:
    """One step that draws for each sample would hide the others, so the steps are tried first."""
    way, findings, given = way_to_call(transform, batch), [], batch
    for where, step in _chain(path, transform).items():
        with suppress(Skip):
            findings += _examine(where, step, given)
            given = _equal_rows(way_to_call(step, given)(given))
    if not findings and not is_library(transform):
        for where, step, images in _modules_called(path, transform, way, batch):
            with suppress(Skip):
                findings += _examine(where, step, _equal_rows(images))
    if findings:
        return findings
    with rewound(transform):
        evidence = _shared_draw(way, batch)
    if evidence:
        name = getattr(transform, "__name__", type(transform).__name__)
        evidence = f"Given {_ROWS} equal images, {path} ({name}) {evidence}"
        findings.append(Finding("one-draw", "error", path, evidence, _FIX))
    return findings


def _chain(path: str, transform: Any) -> dict[str, Any]:
    """The steps of a Sequential or a Compose, by their paths."""
    kind = type(transform)
    if isinstance(transform, nn.Sequential):  # the children of a policy are its choices, not steps
        steps = [] if kind.__name__.endswith("Augment") else list(transform)
    elif kind.__module__.startswith("course_utils.") and kind.__name__ != "Compose":
        steps = []  # these choose among their children for each sample
    else:
        path, steps = f"{path}.transforms", getattr(transform, "transforms", [])
    return {
        f"{path}[{position}]": step.function if type(step).__name__ == "Outside" else step
        for position, step in enumerate(steps)
    }


def _modules_called(
    path: str, transform: Any, way: Callable[[Any], Any], batch: Any
) -> Iterator[tuple[str, nn.Module, Tensor]]:
    """Each module that the user's own function or class calls on all the rows at once: its path and input."""
    running: list[nn.Module] = []
    inputs: dict[nn.Module, Tensor] = {}

    def enter(module: nn.Module, arguments: tuple[Any, ...]) -> None:
        images = next(iter(pictures(arguments).values()), None)
        direct = module is not transform and all(outer is transform for outer in running)
        if direct and images is not None and (len(images), images.ndim) == (_ROWS, _images(batch).ndim):
            inputs.setdefault(module, images.to("cpu", copy=True))
        running.append(module)

    def leave(*_: Any) -> None:
        running.pop()

    with register_module_forward_pre_hook(enter), register_module_forward_hook(leave, always_call=True):
        way(batch)
    for place in walk(roots(**{path: transform})):  # not those that it made for this call alone
        if isinstance(place.value, nn.Module) and place.value in inputs:
            where = re.sub(r"\._modules\['(\w+)'\]", r".\1", place.path)
            yield where, place.value, inputs[place.value]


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
    within = within[:_ROWS]  # the calls that even a slow machine makes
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
    image = torch.atleast_2d(image)
    return adaptive_avg_pool2d(image.reshape(-1, *image.shape[-2:]), 3)


def _equal_rows(batch: Any) -> Any:
    """The sample with the most contrast, `_ROWS` times."""
    images = _images(batch)
    count, best = len(images), int(images.float().flatten(1).std(1).nan_to_num().argmax())

    def repeat(node: Any, top: bool = False) -> Any:
        if isinstance(node, Tensor):
            rows = node.ndim and len(node) == count
            return wrap(unwrap(node)[[best] * _ROWS], node) if rows else node
        below = children(node)
        if below is None:
            return node
        stacked = any(isinstance(x, Tensor) and x.ndim >= 4 for x in below.values())
        if isinstance(node, list | tuple) and len(node) == count and not (top or stacked):  # such as boxes
            return type(node)([node[best]] * _ROWS)
        return rebuild(node, map(repeat, below.values()))

    return repeat(batch, top=True)
