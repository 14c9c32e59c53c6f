"""Finds masks that have been blended or recoloured, so that they no longer hold ids."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d

from ...._core.tree import Path, show
from .._masks import MIN_SIDE, find_masks, masks_at, unnamed_planes
from .._report import Finding, Severity, Skip
from .._subject import Examples
from .._survey import holds_ids

_MIN_RIM_PIXELS = 16
_FILL_VALUES = {0, 255, -1, -100}
_FIX = "Resize and warp masks with nearest-exact. Keep colour changes and scaling, as by ToTensor(), away."


class _Fault(NamedTuple):
    severity: Severity
    description: str


def check(examples: Examples) -> list[Finding]:
    """Report each mask at the first stage that spoils it: the dataset, collating or the transform."""
    samples = examples.samples
    sources = [each.files for _, members in examples.overviews[""].batches for each in members][:8]
    from_ids = sum(len(files) > 1 and any(map(holds_ids, files)) for files in sources) > len(sources) / 2
    guessed = []
    try:
        masks = find_masks(samples, examples.batch, examples.masks)
    except Skip:  # A plane that comes from a file of ids is a mask, whatever its dtype and its key.
        if examples.masks or not (guessed := unnamed_planes(samples[0])[:1] if from_ids else []):
            raise
        masks = dict.fromkeys(guessed)
    findings = []
    for path, ids in masks.items():
        root, given = "sample", [mask for sample in samples for mask in masks_at(sample, path)]
        fault = _fault(given, ids)
        if from_ids and len(samples) >= 8 and _values(given) == {0}:
            fault = _Fault("warning", f"is 0 everywhere in {len(samples)} samples, but not in its files.")
        elif fault and guessed and max(_values(given)) > 0.99:  # a loss for two classes may take soft edges
            fault = fault._replace(severity="warning")
        if not fault:
            root, fault = "batch", _fault(masks_at(examples.batch, path), ids)
        if not fault:
            root, fault = "transform(batch)", _fault_after_transform(examples, path, ids)
        if fault:
            where = show(path, root)
            findings.append(
                Finding("mask-values", fault.severity, where, f"{where} {fault.description}", _FIX)
            )
    return findings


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


def _fault_after_transform(examples: Examples, path: Path, ids: set[int] | None) -> _Fault | None:
    before = _values(masks_at(examples.batch, path)) - _FILL_VALUES
    results = []
    with suppress(Skip):  # one-draw reports why a transform cannot run
        results = [mask for result, _ in examples.transformed for mask in masks_at(result, path)]
    after = _values(results) - _FILL_VALUES
    # A sound transform may renumber the ids and add one for its padding, but it makes no more than that.
    if ids is None and len(after) > len(before) + 1:
        return _Fault("error", f"holds values that the batch did not, such as {_listed(after - before)}.")
    return _fault(results, ids)
