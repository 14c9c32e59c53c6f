"""Gathering the outcomes of the checks into a report."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from .._isolation.errors import TaskError, describe
from ._report import CODES, SEVERITIES, Finding, Report, Skip

Outcome = list[Finding] | Skip
_UNREAD = "the data could not be read."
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


class Outcomes:
    """The findings of each code, or the reason why it was skipped."""

    def __init__(self) -> None:
        self.by_code: dict[str, Outcome] = {}
        self.reason = _UNREAD
        """Why any code has no outcome."""
        self.cannot_copy = False

    def add(self, code: str, outcome: Outcome) -> None:
        """Several checks may share a code. It is skipped only if all were, for the last one's reason."""
        earlier = self.by_code.get(code)
        if isinstance(outcome, Skip):
            self.by_code[code] = earlier if isinstance(earlier, list) else outcome
        else:
            self.by_code[code] = (earlier if isinstance(earlier, list) else []) + outcome

    def update(self, other: "Outcomes") -> None:
        for code, outcome in other.by_code.items():
            self.add(code, outcome)
        self.reason = self.reason if other.reason == _UNREAD else other.reason

    def judge(
        self, code: str, check: Callable[[Any], list[Finding]], given: Any, of_validation: bool = False
    ) -> None:
        """Run a check. An exception makes it a skipped check, unless the user's code raised it."""
        try:
            findings = check(given)
        except Skip as skip:
            if not of_validation:
                self.add(code, skip)
        except Exception as error:
            if isinstance(error, TaskError) and error.is_users:
                self.by_code["read-fails"] = read_fails(error.activity, error.description)
            else:
                description = error.description if isinstance(error, TaskError) else describe(error)
                self.add(code, Skip(f"it could not make sense of the data ({description})."))
        else:
            if of_validation:
                known = {finding.fix for finding in self._findings(code)}
                findings = [_of_validation(finding) for finding in findings if finding.fix not in known]
            self.add(code, findings)

    def report(self) -> Report:
        for (cause, severity), effects in _EXPLAINS.items():
            if any(finding.severity == severity for finding in self._findings(cause)):
                for code in effects:
                    if self._findings(code) or (self.by_code.get(code) == [] and code != "read-fails"):
                        self.by_code[code] = Skip(f"what it saw may come from {cause}, so fix that first.")
        outcomes = {code: self.by_code.get(code, Skip(self.reason)) for code in CODES}
        findings = [finding for code in CODES for finding in self._findings(code)]
        findings.sort(key=lambda finding: SEVERITIES.index(finding.severity))
        passed = [code for code, outcome in outcomes.items() if outcome == []]
        return Report(findings, passed, {code: str(x) for code, x in outcomes.items() if isinstance(x, Skip)})

    def _findings(self, code: str) -> list[Finding]:
        outcome = self.by_code.get(code)
        return outcome if isinstance(outcome, list) else []


def read_fails(activity: str, description: str) -> list[Finding]:
    evidence = f"While {activity}: {description}."
    fix = "Make the same read yourself, with num_workers=0 if you can, to see the whole traceback."
    return [Finding("read-fails", "error", "dataset", evidence, fix)]


def _of_validation(finding: Finding) -> Finding:
    evidence = f"This is in the validation loader. {finding.evidence}"
    return replace(finding, path=f"validation.{finding.path}", evidence=evidence)
