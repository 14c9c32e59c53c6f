"""Finds images that were scaled or normalised for another range than the one they had."""

import statistics
from collections.abc import Iterator

from ...._core.tree import show
from .._report import Finding, Skip
from .._sources import Source
from .._subject import Examples, Subject
from .._survey import Levels, Read, measure_levels
from .sources import check_holes

_FIX_SCALE = (
    "Divide by 255 exactly once, as ToTensor() and ToDtype(torch.float32, scale=True) do. Then normalise."
)
_FIX_TWICE = "Normalise once, as the last step."
_FIX_CLIPPED = "Change colours while the image is uint8 or from 0 to 1, and normalise afterwards."


def check(subject: Subject) -> list[Finding]:
    seen = subject.survey
    if findings := check_holes(subject):
        return findings
    if not any(read.levels for read in seen.first):
        raise Skip("the samples hold no images.")
    batches = [read for reads in seen.batches for read in reads]
    return _findings(seen.first, "sample") or _findings(batches, "batch")


def check_transform(examples: Examples) -> list[Finding]:
    """Report only what the transform does. The check of the dataset has seen the batch that it gets."""
    before = measure_levels(examples.batch)
    if examples.transform is None or before is None:
        raise Skip("no transform was given.")
    if any(_faults_of_levels([Read(Source(), levels=before)])):
        return []
    reads = [Read(source, levels=measure_levels(x), original=before) for x, source in examples.transformed]
    return _findings(reads, "transform(batch)")


def _findings(reads: list[Read], root: str) -> list[Finding]:
    measured = [read for read in reads if read.levels]
    if not measured or measured[0].levels is None:
        return []
    path = show(measured[0].levels.path, root)
    for evidence, fix in (*_faults_of_calls(reads), *_faults_of_levels(measured)):
        return [Finding("value-range", "error", path, f"{path} {evidence}", fix)]
    return []


def _faults_of_calls(reads: list[Read]) -> Iterator[tuple[str, str]]:
    """Compare the arguments of torchvision's functions with the values that they were given."""
    calls = [call for read in reads for call in read.source.normalisations]
    for_unit = [call for call in calls if all(0.02 < number < 1 for number in (*call.mean, *call.std))]
    for_bytes = [call for call in calls if all(10 < number < 255 for number in (*call.mean, *call.std))]
    often = len(reads) / 4
    if sum(call.high > 20 for call in for_unit) > often:
        high = max(call.high for call in for_unit)
        yield f"has values up to {high:.3g} when it is normalised with numbers meant for 0 to 1.", _FIX_SCALE
    if for_bytes and all(0 <= call.low < call.high <= 1 for call in for_bytes):
        yield "is from 0 to 1 when it is normalised with numbers meant for 0 to 255.", _FIX_SCALE
    if sum(call.low < -0.7 and call.mean_in < 0.2 for call in for_unit) > often:
        low = min(call.low for call in for_unit)
        yield (
            f"already goes down to {low:.3g} when it is normalised with numbers meant for 0 to 1.",
            _FIX_TWICE,
        )
    clippers = [read.source.clipped_by for read in reads if read.source.clipped_by]
    if len(clippers) > len(reads) / 10:
        yield f"goes through {clippers[0]} with values far outside 0 to 1, which that destroys.", _FIX_CLIPPED


def _faults_of_levels(reads: list[Read]) -> Iterator[tuple[str, str]]:
    """Recognise the ranges that the usual slips give to a picture of 8 bits."""
    images = [read.levels for read in reads if read.levels]
    originals = [read.original for read in reads if read.original]
    from_bytes = bool(originals) and all(_is_bytes(original) for original in originals)
    is_colour = all(len(image.means) == 3 for image in images)
    low = min(image.low for image in images)
    high = max(image.high for image in images)
    spread = max(image.spread for image in images)
    holds = f"holds values from {low:.3g} to {high:.4g}"
    had_contrast = any(original.spread > 0.1 for original in originals)
    if not images[0].is_float:
        if is_colour and high <= 1 and had_contrast:
            yield (
                f"{holds}. Floats from 0 to 1 were cut off to whole numbers.",
                "Multiply by 255 before converting.",
            )
        return
    # Other sensors give such numbers too, but not with a black that lies just below zero.
    if 400 < high < 3000 and low > -5 and (from_bytes or (is_colour and -3 < low < -0.4)):
        yield f"{holds}, as if 0 to 255 had been scaled up or normalised as 0 to 1.", _FIX_SCALE
    is_tiny_unit = low >= 0 and 0.9 < 255 * high < 1.001
    if 0 < spread < 0.025 and (
        (from_bytes and had_contrast) or is_tiny_unit or (is_colour and -3 < high < -0.4)
    ):
        yield f"varies by at most {spread:.2g} within a channel, as if divided by 255 twice.", _FIX_SCALE
    deviation = statistics.median(image.std for image in images)
    was_normalised = bool(originals) and all(-3 < original.low < -0.7 for original in originals)
    is_picture = from_bytes or was_normalised or (is_colour and not originals)
    if is_picture and (
        (-13 < low < -8 and 2 < high < 11 and deviation > 2.5) or (-3.001 < low < -2.8 and 0 < high < 1.001)
    ):
        yield f"{holds}, as if it had been normalised twice.", _FIX_TWICE


def _is_bytes(levels: Levels) -> bool:
    return not levels.is_float and levels.low >= 0 and levels.high <= 255
