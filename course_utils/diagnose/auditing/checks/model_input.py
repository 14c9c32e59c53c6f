"""Finds batches that are not what a pretrained model expects."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...._core.leaves import has_channels_last
from ...._core.tree import node_at, show
from .._data_sheet import rows_of
from .._expectations import Expectations
from .._leaves import find_image
from .._record import Record
from .._report import Finding, Severity, Skip

_Fault = tuple[Severity, str, str]
_SAME = 0.03  # numbers that differ by less are the same ones, rounded in another way


def check(record: Record) -> list[Finding]:
    if (expected := record.job.expected) is None:
        raise Skip("no model was given.")
    if record.is_unfinished:
        raise Skip("a wrapper finishes the batches. Pass its DataLoader, and what it does as transform.")
    rows = [row for row, _ in rows_of(record)]
    found = [image for row in rows if (image := find_image(row))]
    if not found:
        raise Skip("the batch holds no images.")
    path = found[0][0]
    images = [image[0].float().nan_to_num().numpy() for _, image in found]
    faults = list(_faults_of_shape(images[0].shape, node_at(rows[0], path), expected))
    if len(expected.mean) in (1, len(images[0])):
        faults += _faults_of_values(images, record, expected)
    if record.is_bgr == (not expected.is_bgr):
        orders = ("RGB", "BGR") if expected.is_bgr else ("BGR", "RGB")
        fix = "Convert exactly once. OpenCV reads BGR, and Pillow reads RGB."
        faults.append(("error", "is in {} order, and the model expects {}.".format(*orders), fix))
    where = show(path, "batch")
    return [
        Finding("model-mismatch", severity, where, f"{where} {what}", fix) for severity, what, fix in faults
    ]


def _faults_of_shape(shape: tuple[int, ...], leaf: Any, expected: Expectations) -> Iterator[_Fault]:
    if has_channels_last(leaf):
        yield "error", "has its channels last.", "Put them first, with permute or ToImage."
    if len(expected.mean) not in (1, shape[0]):
        what = f"has {shape[0]} channels, and the model was trained on {len(expected.mean)}."
        yield "warning", what, "Convert the pictures to RGB, unless you have changed the model's first layer."
    if expected.size not in (None, shape[1:]):
        # A convolutional network takes any size, and is often tuned at up to twice or half its own.
        is_near = np.abs(np.log2(np.divide(shape[1:], expected.size))).max() <= 1
        severity: Severity = "error" if expected.is_size_fixed else "note" if is_near else "warning"
        what = f"has the size {shape[1:]}, and the model was trained at {expected.size}."
        yield severity, what, "Resize or crop to that size, so that objects are as large as it knows them."


def _faults_of_values(images: list[np.ndarray], record: Record, expected: Expectations) -> list[_Fault]:
    """Undo the model's normalisation, and see whether that gives back the pictures."""
    mean, std = (np.reshape(each, (-1, 1, 1)) for each in (expected.mean, expected.std))
    undone = [image * std + mean for image in images]
    low, high = np.min([x.min((1, 2)) for x in undone], 0), np.max([x.max((1, 2)) for x in undone], 0)
    holds = f"holds values from {min(x.min() for x in images):.3g} to {max(x.max() for x in images):.3g}"
    fix = f"Scale the pictures from 0 to 1, and then apply Normalize({_numbers(mean)}, {_numbers(std)})."
    if record.normalisation is not None:
        own_mean, own_std = (np.reshape(each, (-1, 1, 1)) for each in record.normalisation)
        white = 255 if own_std.min() > 1 else 1
        if max(abs(own_mean / white - mean).max(), abs(own_std / white / std - 1).max()) > _SAME:
            return [
                ("error", f"is normalised with mean {_numbers(own_mean)} and std {_numbers(own_std)}.", fix)
            ]
    # Noise, erasing and sharpening leave the range too, but not far, or only in a part of a few pictures.
    if np.median([np.mean(abs(x - 0.5) > 0.6) for x in undone]) > 0.1 or high.max() > 3:
        return [("error", f"{holds}, which is beyond black or white for the model.", fix)]
    steps = np.array([[_grey_step(plane) for plane in x] for x in undone])
    usual = np.ma.median(np.ma.masked_invalid(steps), 0).filled(np.nan)
    if np.mean(abs(steps / usual - 1) < 0.002) > 0.5:  # NaN where a picture has been blended
        if abs(255 * usual - 1).max() > _SAME:
            return [("error", f"{holds}. It has been divided by {_numbers(std.ravel() / 255 / usual)}.", fix)]
        if max(-low.min(), high.max() - 1) < _SAME or record.normalisation:
            return []
    originals = [read.original for batch in record.results for read in batch.samples]
    spans = [
        (original.high - original.low) / 255 for original in originals if original and not original.is_float
    ]
    # Some crop of two dozen keeps nearly all the contrast. Without files, nine tenths is assumed.
    if (high - low).max() < 0.6 * min(1, max(spans, default=0.9)):
        what = (
            f"{holds}, which is only {(high - low).max():.0%} of the way from black to white for the model."
        )
        return [("error" if spans else "warning", what, fix)]
    if np.mean([np.mean(abs(x - 0.5) > 0.6) > 0.01 for x in undone]) > 0.75:
        return [("warning", f"{holds}, which is beyond black or white for the model.", fix)]
    return []


def _grey_step(plane: np.ndarray) -> float:
    """Return the distance between neighbouring grey levels, or NaN unless up to 256 are evenly spaced."""
    gaps = np.diff(np.unique(plane))
    if not 16 <= len(gaps) <= 256:  # an erased patch may add a level
        return np.nan
    step = np.quantile(gaps, 0.1)  # a small picture lacks many levels
    return float(step) if np.mean(abs(gaps / step - (gaps / step).round()) < 0.01) > 0.9 else np.nan


def _numbers(values: np.ndarray) -> list[float]:
    return [float(f"{value:.3g}") for value in values.ravel()]
