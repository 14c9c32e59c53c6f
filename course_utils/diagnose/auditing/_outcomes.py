"""Gathering the outcomes of the checks into a report."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from .._isolation.errors import TaskError, describe
from ._report import CODES, SEVERITIES, Finding, Report, Skip

Outcome = list[Finding] | Skip
Outcomes = list[tuple[str, Outcome]]  # with their codes, which several checks may share
_REREADS = (
    *("samples-replaced", "random-evaluation", "shared-objects", "augmentation-off", "collate-mismatch"),
    *("value-range", "split-mismatch", "conflicting-labels", "pixels-scrambled", "read-fails"),
    *("mask-misaligned", "keypoints-misaligned", "boxes-misaligned", "flow-mismatch"),
)
# A finding of this code and severity spoils what those other checks see, so they wait until it is fixed.
_EXPLAINS = {
    ("data-changed", "error"): _REREADS,
    ("shared-handle", "error"): (*_REREADS, "data-changed"),
    ("stale-workers", "error"): ("same-order", "augmentation-off"),
    ("repeated-randomness", "error"): ("same-order",),
    ("not-shuffled", "error"): ("one-class-batches",),
    ("samples-replaced", "warning"): ("conflicting-labels", "labels-mismatched"),
    ("samples-replaced", "error"): ("conflicting-labels", "labels-mismatched"),
    ("shared-transform", "warning"): ("augmentation-off",),
}


def judge(code: str, check: Callable[..., list[Finding]], *given: Any) -> tuple[str, Outcome]:
    """Run a check. An exception makes it a skipped check, unless the user's code raised it."""
    try:
        return code, check(*given)
    except Skip as skip:
        return code, skip
    except Exception as error:
        if isinstance(error, TaskError) and error.is_users:
            return "read-fails", read_fails(error.activity, error.description)
        description = error.description if isinstance(error, TaskError) else describe(error)
        return code, Skip(f"it could not make sense of the data ({description}).")


def all_skipped(reason: str) -> Outcomes:
    return [(code, Skip(reason)) for code in CODES]


def of_validation(code: str, outcome: Outcome, earlier: Outcomes) -> Outcomes:
    """Say that findings are in the validation loader. Leave out a skip, and what has been said already."""
    if isinstance(outcome, Skip):
        return []
    known = {finding.fix for finding in findings_in(earlier, code)}
    where = "This is in the validation loader."
    new = (finding for finding in outcome if finding.fix not in known)
    return [(code, [replace(x, path=f"validation.{x.path}", evidence=f"{where} {x.evidence}") for x in new])]


def findings_in(outcomes: Outcomes, code: str) -> list[Finding]:
    return [x for own, outcome in outcomes if own == code and isinstance(outcome, list) for x in outcome]


def report_of(outcomes: Outcomes) -> Report:
    """A code is skipped only if all its checks were, and then for the last one's reason."""
    reasons = dict(all_skipped("the data could not be read.") + outcomes)
    found = {code: findings_in(outcomes, code) for code, outcome in outcomes if isinstance(outcome, list)}
    for (cause, severity), effects in _EXPLAINS.items():
        if any(finding.severity == severity for finding in found.get(cause, ())):
            for code in found.keys() & effects:
                if found[code] or code != "read-fails":
                    reasons[code] = Skip(f"what it saw may come from {cause}, so fix that first.")
                    del found[code]
    findings = list(dict.fromkeys(finding for code in CODES for finding in found.get(code, ())))
    findings.sort(key=lambda finding: SEVERITIES.index(finding.severity))
    passed = [code for code in CODES if found.get(code) == []]
    return Report(findings, passed, {code: str(reasons[code]) for code in CODES if code not in found})


def read_fails(activity: str, description: str) -> list[Finding]:
    evidence = f"While {activity}: {description}."
    fix = "Make the same read yourself, with num_workers=0 if you can, to see the whole traceback."
    return [Finding("read-fails", "error", "dataset", evidence, fix)]
