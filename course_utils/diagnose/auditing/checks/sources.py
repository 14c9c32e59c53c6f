"""Finds samples that do not keep what their files hold: their shape, their holes, or two pictures."""

import numpy as np

from ...._core.leaves import Heatmap, describe
from ...._core.tree import show
from ....targets import Disparity
from .._parts import as_tensor, channels_first
from .._report import Finding, Severity, Skip
from .._subject import Subject

_SQUARE = 0.15  # sides whose logarithms are closer than this make a square


def check_copies(subject: Subject) -> list[Finding]:
    """Two pictures of a sample must not always be equal. An autoencoder's are, but it reads its file once."""
    samples, _ = subject.observation.examples()
    found = describe(samples[0]) if samples else {}
    paths = [path for path, leaf in found.items() if channels_first(leaf.value) is not None]
    reads = [read for read in subject.survey.first if read.content]
    if len(paths) < 2 or len(reads) < 2:
        raise Skip("a sample holds only one picture.")
    columns = {path: [read.hashes.get(path) for read in reads] for path in paths}
    for path, hashes in columns.items():
        twin = next(other for other in paths if columns[other] == hashes)
        if twin != path and len(set(hashes)) > 1:
            evidence = f"In all {len(reads)} samples that were read, {show(path)} equals {show(twin)}."
            severity: Severity = "note"
            if all(read.source.reopened for read in reads):
                severity = "warning"
                evidence += " Each opens one file twice."
            fix = "Unless the model is to copy its input, read each from its own file, or augment each apart."
            return [Finding("equal-pictures", severity, show(path), evidence, fix)]
    return []


def check_size(subject: Subject) -> list[Finding]:
    """Upright pictures must not all come out as lying ones of the same proportions, nor the reverse."""
    sizes = [(x.levels.size, x.original.size) for x in subject.survey.first if x.levels and x.original]
    if not sizes:
        raise Skip("the samples could not be traced to their pictures.")
    ours, theirs = np.diff(np.log(sizes)).reshape(-1, 2).T
    if not ((abs(theirs) > _SQUARE) & (abs(ours + theirs) < _SQUARE)).all():
        return []
    evidence = "Pictures whose height and width are {1} come out as {0}.".format(*sizes[0])
    fix = "torch and NumPy take (height, width), and Pillow and OpenCV take (width, height). Check the order."
    return [Finding("size-swapped", "warning", "sample", evidence, fix)]


def check_holes(subject: Subject) -> list[Finding]:
    """A depth of 0 means unknown. Noise must not spread it to both sides of 0."""
    samples, _ = subject.observation.examples()
    for path, leaf in describe(samples[0]).items() if samples else ():
        values = as_tensor(leaf.value)
        if leaf.kind in (Heatmap, Disparity) and leaf.basis != "shape" and values is not None:
            shares = values.flatten().float().nan_to_num() / values.float().nan_to_num().max()
            is_noise = (shares != 0) & (shares.abs() < 0.02)
            if shares.min() > -0.02 and (is_noise & (shares < 0)).float().mean() > 0.02:
                evidence = f"{is_noise.float().mean():.0%} of {show(path)} lies just above or below 0."
                fix = "If 0 marks an unknown value, keep noise and blending away from it."
                return [Finding("value-range", "warning", show(path), evidence, fix)]
    return []
