"""Finds masks that have been blended or recoloured, so that they no longer hold ids."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import max_pool2d

from ...._core.tree import Path, leaves, show
from .._fields import objects_to_dicts
from .._masks import MIN_SIDE, find_masks, masks_at, unnamed_planes
from .._report import Finding, Severity, Skip
from .._subject import Examples, Subject
from .._survey import holds_ids
from .._transform_calls import infer_call_adapter, isolated_copy

_MIN_RIM_PIXELS = 16
_FILL_VALUES = {0, 255, -1, -100}
_FIX = "Resize and warp masks with nearest-exact, and keep colour changes and scaling away from them."


class _Fault(NamedTuple):
    severity: Severity
    description: str


def check(examples: Examples) -> list[Finding]:
    """Report each mask at the first stage that spoils it: the dataset, collating or the transform."""
    samples = examples.samples
    batch = examples.batch
    transform = examples.transform
    sample_leaves = [dict(leaves(sample)) for sample in samples]
    batch_leaves = dict(leaves(batch))
    findings = []
    for path, ids in find_masks(samples, batch, examples.masks).items():
        where = show(path)
        fault = _fault([mask for tree in sample_leaves for mask in masks_at(tree, path)], ids)
        if not fault:
            where = show(path, "batch")
            fault = _fault(masks_at(batch_leaves, path), ids)
        if not fault and transform is not None:
            where = show(path, "transform(batch)")
            fault = _fault_after_transform(transform, batch, path, ids)
        if fault:
            findings.append(
                Finding("mask-values", fault.severity, where, f"{where} {fault.description}", _FIX)
            )
    return findings


def check_files(subject: Subject) -> list[Finding]:
    """A plane beside the image that comes from a file of ids is a mask, whatever its dtype and its key."""
    samples, batch = objects_to_dicts(subject.observation.examples())
    reads = [read for read in subject.survey.first[:8] if len(read.source.files) > 1]
    if not samples or sum(any(map(holds_ids, read.source.files)) for read in reads) <= len(reads) / 2:
        raise Skip("no leaf is a tv_tensors.Mask, and masks names none.")
    sample_leaves = [dict(leaves(sample)) for sample in samples]
    known: Any = {}
    with suppress(Skip):
        known = find_masks(samples, batch, subject.masks)
    for path in known or unnamed_planes(samples[0])[:1]:
        masks = [mask for tree in sample_leaves for mask in masks_at(tree, path)]
        values = _values(masks)
        fault = None if known else _fault(masks, None)
        if len(samples) >= 8 and values == {0}:
            fault = _Fault("warning", f"is 0 everywhere in {len(samples)} samples, but not in its files.")
        elif fault and np.mean([((x == 0) | (x == 1)).double().mean() for x in masks]) > 0.5 and 1 in values:
            fault = fault._replace(
                severity="warning"
            )  # a loss for two classes may be meant to get soft edges
        if fault:
            fix = (
                f"{_FIX} Do not divide one by 255, as ToTensor() does: use torch.from_numpy(np.array(mask))."
            )
            return [
                Finding("mask-values", fault.severity, show(path), f"{show(path)} {fault.description}", fix)
            ]
    return []


def _values(masks: Iterable[Tensor]) -> set[float]:
    return {value for mask in masks for value in mask.nan_to_num().unique().tolist()}


def _listed(values: Iterable[float]) -> str:
    return ", ".join(f"{value:.3g}" for value in sorted(values)[:4])


def _fault(masks: list[Tensor], ids: set[int] | None) -> _Fault | None:
    values = _values(masks)
    fractions = {value for value in values if abs(value - round(value)) > 1e-4}
    if fractions:
        return _Fault("error", f"holds values that are not whole numbers, such as {_listed(fractions)}.")
    if ids is not None:
        unknown = set(map(round, values)) - ids
        if unknown:
            return _Fault("error", f"holds values that are not among its ids: {_listed(unknown)}.")
        return None
    rims = [rim for rim in map(_rim_values, _planes(masks)) if rim is not None]
    blended = [rim for rim in rims if len(rim) >= 2]  # a single value may be an outline that was drawn
    if blended and len(blended) >= len(rims) / 4:
        examples = _listed(blended[0])
        return _Fault("warning", f"holds {examples} only in thin rims between a lower and a higher value.")
    return None


def _planes(masks: list[Tensor]) -> Iterator[Tensor]:
    """Return the first few 2-D planes of the first few masks."""
    return (plane for mask in masks[:16] for plane in mask.reshape(-1, *mask.shape[-2:])[:16])


def _rim_values(plane: Tensor) -> list[float] | None:
    """Return the values that occur only between a lower and a higher one, as a rounded blend does.

    Return None if the plane is too small, too plain or too noisy to judge.
    """
    is_flat = (plane[1:, 1:] == plane[:-1, 1:]) & (plane[1:, 1:] == plane[1:, :-1])
    values, value_index, counts = plane.unique(return_inverse=True, return_counts=True)
    if min(plane.shape) < MIN_SIDE or len(values) < 2 or is_flat.float().mean() < 0.5:
        return None
    lowest_nearby = -max_pool2d(-plane[None], 5, stride=1, padding=2)[0]
    highest_nearby = max_pool2d(plane[None], 5, stride=1, padding=2)[0]
    is_between = (lowest_nearby < plane) & (plane < highest_nearby)
    counts_between = torch.bincount(value_index[is_between], minlength=len(values))
    is_rim = counts_between >= 0.98 * counts
    return values[is_rim].tolist() if counts[is_rim].sum() >= _MIN_RIM_PIXELS else []


def _fault_after_transform(transform: Any, batch: Any, path: Path, ids: set[int] | None) -> _Fault | None:
    before = _values(masks_at(dict(leaves(batch)), path)) - _FILL_VALUES
    results = []
    with suppress(Skip), isolated_copy(transform) as copy:  # one-draw reports why a transform cannot run
        call = infer_call_adapter(copy, batch)
        results = [mask for _ in range(6) for mask in masks_at(dict(leaves(call(batch))), path)]
    after = _values(results) - _FILL_VALUES
    # A sound transform may renumber the ids and add one for its padding, but it makes no more than that.
    if ids is None and len(after) > len(before) + 1:
        return _Fault("error", f"holds values that the batch did not, such as {_listed(after - before)}.")
    return _fault(results, ids)
