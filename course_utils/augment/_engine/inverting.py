"""Taking targets from a pipeline's output back to its input."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchvision.tv_tensors import Mask

from ..._core.sample import Sample, inspect_targets
from ..._core.tree import map_leaves
from ...targets import own_copy
from ..steps import Blend, Branch, Relabel, Size, Step, Warp, total_matrix, walk
from ..steps._base import project
from ..steps._tensors import like, restore, sample_at
from .applying import apply_steps
from .contract import Context, TransformInterface, is_plain, plan
from .external import display_name
from .params import DrawLog
from .sanitising import clamps_boxes
from .specialise import check_geometry

_OWN_CODE = "it runs code of its own, so params does not say whether or how it moved the pixels"


def replay_geometry(pipeline: TransformInterface, params: Any) -> Context:
    """Return the context at the end of the call that `params` describes, with all its steps pending."""
    log = DrawLog(pipeline, params or {})
    height, width = params["image_size"] or (0, 0)  # None if no transform has steps
    context = Context(params["batch_size"] or 1, (height, width), log=log)
    steps = retrace([pipeline] if pipeline._is_customised() else pipeline._flatten(), context)
    log.check_all_replayed()
    if any(isinstance(step, Blend) for step in walk(steps)):
        raise ValueError("AugMix has no inverse: it blends copies that were moved in different ways.")
    return context.after(steps)


def retrace(transforms: list[Any], context: Context) -> list[Step]:
    """Return the steps that the transforms took. Each must have an inverse."""
    steps: list[Step] = []
    for transform in transforms:
        if reason := transform._no_inverse if is_plain(transform) else _OWN_CODE:
            name = display_name(transform)
            raise ValueError(
                f"{name} has no inverse: {reason}. Run it apart from the pipeline that you invert."
            )
        if transform._has_steps:
            context.log.begin(transform)
            steps += plan(transform, context.after(steps))
        else:
            steps += transform._retrace(context.after(steps))
    return steps


def invert(pipeline: TransformInterface, targets: Any, params: Any, fill: Any) -> Any:
    end = replay_geometry(pipeline, params)
    if params["image_size"] is None:
        return map_leaves(lambda _, leaf: own_copy(leaf), targets)
    size = (params["image_size"][0], params["image_size"][1])
    matrices = np.linalg.inv(total_matrix(end.pending, end.count))
    try:
        sample = inspect_targets(targets, end.size, end.count)
    except ValueError as error:
        error.add_note(
            f"invert takes the targets of {end.count} outputs of (height, width) {end.size}. If a model "
            "predicts at another resolution, bring its result to that size first."
        )
        raise
    sample.clamps_boxes = clamps_boxes(pipeline, params)
    if not sample.targets:
        raise TypeError(
            "invert found no typed target. Wrap a prediction in tv_tensors.KeyPoints, BoundingBoxes or Mask, "
            "in course_utils.Flow or Disparity, or, if it holds scores to be blended, in tv_tensors.Image."
        )
    for target in sample.targets.values():
        check_geometry(end.pending, target)
    warps = [step for step in walk(end.pending) if isinstance(step, Warp)]
    paths = [list(_warps_of(end.pending, row)) for row in range(end.count)]
    cuts = any(not _Undo.follow(path, *_corners(size))[2].all() for path in paths)
    fill = _mask_fill(warps) if fill is None else fill
    undo = _Undo(
        size=size,
        matrices=matrices,
        samples=np.arange(end.count),
        paths=paths,
        interpolation="bilinear",
        fill=fill if cuts else None,
        pads=cuts,
        bends=any(warp.bends for warp in warps),
    )
    relabels = [_for_targets(step, sample) for step in reversed(end.pending) if isinstance(step, Relabel)]
    return apply_steps(targets, sample, [undo, *relabels], "torch")


@dataclass(kw_only=True)
class _Undo(Warp):
    """Reads each input pixel from where it went. One that left the canvas at any step gets the fill."""

    matrices: np.ndarray
    samples: np.ndarray
    paths: list[list[Warp]]
    """For each of `samples`, the warps that it went through."""

    def matrix(self, count: int) -> np.ndarray:
        return self.matrices

    def run(self, planes: Tensor) -> Tensor:
        height, width = planes.shape[-2:]
        y, x = (torch.arange(side, device=planes.device, dtype=torch.float32) + 0.5 for side in self.size)
        results = []
        for one, row in zip(planes.split(1), self.samples, strict=True):
            new_x, new_y, kept = self.follow(self.paths[row], *torch.meshgrid(x, y, indexing="xy"))
            new_x = new_x.nan_to_num().clamp(0.5, width - 0.5)
            new_y = new_y.nan_to_num().clamp(0.5, height - 0.5)
            result = restore(sample_at(one, new_x[None], new_y[None], self.interpolation, None), one.dtype)
            if self.fill is not None:
                result = torch.where(kept, result, like(self.fill, result)[:, None, None])
            results.append(result)
        return torch.cat(results)

    @staticmethod
    def follow(path: list[Warp], x: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return where the places end, and whether they stayed on every canvas on the way."""
        kept = torch.ones_like(x, dtype=torch.bool)
        for warp in path:
            x, y = project(warp.matrix(1)[0].tolist(), x, y)
            kept &= (x >= 0) & (x < warp.size[1]) & (y >= 0) & (y < warp.size[0])
        return x, y, kept


def _corners(size: Size) -> Tensor:
    """Return the x and the y of the centres of the four corner pixels."""
    return torch.tensor(list(product((0.5, size[1] - 0.5), (0.5, size[0] - 0.5))), device="cpu").T


def _warps_of(steps: Sequence[Step], row: int) -> Iterator[Warp]:
    for step in steps:
        if isinstance(step, Branch):
            yield from _warps_of(step.options[step.choice[row]], row)
        elif isinstance(step, Warp):
            yield step.row(row)


def _mask_fill(warps: list[Warp]) -> dict[Any, Any]:
    """Return the fill by type that gives masks what the pipeline pads them with, such as an ignore label."""
    fills = [warp.fill for warp in warps]
    fills = [fill.get(Mask, fill.get("others")) if isinstance(fill, dict) else fill for fill in fills]
    return {Mask: next((fill for fill in fills if fill and not isinstance(fill, tuple | list)), 0)}


def _for_targets(step: Relabel, sample: Sample) -> Relabel:
    """Drop the pairs of which the targets hold neither, such as the two pictures."""

    def is_held(key: tuple[Any, ...]) -> bool:
        return any(path[: len(key)] == key for path in sample.targets)

    return step.replace(swap=tuple(pair for pair in step.swap if any(map(is_held, pair))))
