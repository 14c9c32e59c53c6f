"""Each stage must give finite numbers, and scale or normalise an image for the range that it has."""

import statistics
from collections.abc import Iterator

from torchvision.tv_tensors import Image, KeyPoints

from ...._core.leaves import Heatmap, describe
from ...._core.tree import Path, show
from ....targets import Disparity, Flow
from .._keys import by_position
from .._leaves import as_tensor
from .._reads import Levels, Read
from .._record import Record
from .._report import Finding, Severity, Skip

_FIX_SCALE = (
    "Divide by 255 exactly once, as ToTensor() and ToDtype(torch.float32, scale=True) do. Then normalise."
)
_FIX_TWICE = "Normalise once, as the last step."
_FIX_CLIPPED = "Change colours while the image is uint8 or from 0 to 1, and normalise afterwards."


def check_range(record: Record) -> list[Finding]:
    """Report the first stage that has a fault."""
    if findings := _filled_holes(record.first[0]):
        return findings
    if not any(read.levels for read in record.first):
        raise Skip("the samples hold no images.")
    for root, reads in record.stages.items():
        measured = [read for read in reads if read.levels]
        for evidence, fix in (*_faults_of_calls(reads), *_faults_of_levels(measured)) if measured else ():
            path = show(measured[0].input_path, root)
            return [Finding("value-range", "error", path, f"{path} {evidence}", fix)]
    return []


def check_finite(record: Record) -> list[Finding]:
    """NaN is a fault, except where it is the usual mark of a missing point or pixel."""
    example = record.first[0].value
    kinds = (KeyPoints, Flow, Disparity, Heatmap)
    exempt = {by_position(path, example) for path in record.job.keypoints}
    for path, leaf in describe(example).items():
        if (leaf.known and leaf.kind is not Image) or (leaf.basis == "key" and leaf.kind in kinds):
            exempt.add(path)
    findings = {}
    for root, reads in record.stages.items():
        for read in record.reads if root == "sample" else reads:
            for path, shape in read.not_finite.items():
                are_points = len(shape) >= 2 and shape[-1] in (2, 3) and path != read.input_path
                if path not in findings and path not in exempt and not are_points:
                    findings[path] = _not_finite(read, path, root)
        if findings:
            break
    return list(findings.values())[:3]


def _not_finite(read: Read, path: Path, root: str) -> Finding:
    severity: Severity = "note" if path in read.arrays else "warning"  # a row may mark its missing labels
    where = f"dataset[{read.key!r}]" if root == "sample" else "one batch"
    evidence = f"In {where}, {show(path, root)} holds NaN or infinity."
    fix = "Look for an empty cell, log(0) or a division by 0. If it marks a gap, mask the loss."
    return Finding(
        "not-finite", "error" if path == read.input_path else severity, show(path, root), evidence, fix
    )


def _filled_holes(read: Read) -> list[Finding]:
    """A depth of 0 means unknown. Noise must not spread it to both sides of 0."""
    for path, leaf in describe(read.value).items():
        values = as_tensor(leaf.value)
        if leaf.kind in (Heatmap, Disparity) and leaf.basis != "shape" and values is not None:
            shares = values.flatten().float().nan_to_num() / values.float().nan_to_num().max()
            is_noise = (shares != 0) & (shares.abs() < 0.02)
            if shares.min() > -0.02 and (is_noise & (shares < 0)).float().mean() > 0.02:
                evidence = f"{is_noise.float().mean():.0%} of {show(path)} lies just above or below 0."
                fix = "If 0 marks an unknown value, keep noise and blending away from it."
                return [Finding("value-range", "warning", show(path), evidence, fix)]
    return []


def _faults_of_calls(reads: list[Read]) -> Iterator[tuple[str, str]]:
    """Compare the arguments of torchvision's functions with the values that they were given."""
    calls = [call for read in reads for call in read.trace.normalisations]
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
    clippers = [read.trace.clipped_by for read in reads if read.trace.clipped_by]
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
    is_photo = from_bytes or was_normalised or (is_colour and not originals)
    if is_photo and (
        (-13 < low < -8 and 2 < high < 11 and deviation > 2.5) or (-3.001 < low < -2.8 and 0 < high < 1.001)
    ):
        yield f"{holds}, as if it had been normalised twice.", _FIX_TWICE


def _is_bytes(levels: Levels) -> bool:
    return not levels.is_float and levels.low >= 0 and levels.high <= 255
