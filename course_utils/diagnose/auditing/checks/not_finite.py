"""Finds NaN and infinity where they are not the usual mark of a missing point or pixel."""

import re

from torchvision.tv_tensors import Image, TVTensor

from ...._core.tree import leaves, show
from .._keys import by_position
from .._parts import name_of
from .._report import Finding, Severity
from .._subject import Subject

_MAY_BE_MISSING = re.compile(r"point|landmark|joint|kp|flow|disp|depth")


def check(subject: Subject) -> list[Finding]:
    seen = subject.survey
    samples, _ = subject.observation.examples()
    example = samples[0] if samples else None
    exempt = {
        path for path, leaf in leaves(example) if isinstance(leaf, TVTensor) and type(leaf) is not Image
    }
    exempt |= {by_position(path, example) for path in subject.keypoints}
    places = [
        (f"dataset[{key!r}]", "sample", reads) for key, reads in zip(seen.keys, seen.reads, strict=True)
    ]
    places += [("a collated batch", "batch", reads) for reads in seen.batches]
    findings = {}
    for where, root, reads in places:
        for read in reads:
            for path, shape in read.not_finite.items():
                are_points = len(shape) >= 2 and shape[-1] in (2, 3) and path != read.input_path
                if path in findings or path in exempt or are_points or _MAY_BE_MISSING.search(name_of(path)):
                    continue
                severity: Severity = "note"  # a row of labels may mark those that are missing
                if path == read.input_path:
                    severity = "error"
                elif shape in ((), (1,)):
                    severity = "warning"
                evidence = f"In {where}, {show(path, root)} holds NaN or infinity."
                fix = "Look for an empty cell, log(0) or a division by 0. If it marks a gap, mask the loss."
                findings[path] = Finding("not-finite", severity, show(path, root), evidence, fix)
    return list(findings.values())[:3]
