"""The result of `audit`, and how it is shown. Codes never change their meaning."""

import textwrap
from dataclasses import dataclass
from html import escape
from typing import Literal

from .._isolation.errors import Skip as Skip
from .._isolation.errors import describe as describe

Severity = Literal["error", "warning", "note"]
_COLOURS = {"error": "#D55E00", "warning": "#E69F00", "note": "#0072B2"}
# Each code's title, and the lesson that explains it.
CODES = {
    "read-fails": ("The data cannot be read", "01 Datasets and loaders"),
    "read-hangs": ("Reading the data hangs", "05 Worker copies"),
    "data-changed": ("Reading changes the stored data", "02 Views and clones"),
    "repeated-randomness": ("Random numbers repeat", "05 Worker copies"),
    "repeated-stream": ("Every worker gives the whole stream", "05 Worker copies"),
    "stale-workers": ("A change never reaches the workers", "05 Worker copies"),
    "lost-changes": ("A worker's changes are lost", "05 Worker copies"),
    "spawn-fails": ("The workers will not start on Windows or macOS", "05 Worker copies"),
    "memory-growth": ("Each worker grows as it reads", "05 Worker copies"),
    "one-draw": ("A whole batch gets one random draw", "08 Augmentation on the GPU"),
    "mask-values": ("A mask holds values that are not ids", "07 Masks, flow and disparity"),
}


@dataclass(frozen=True)
class Finding:
    """One fault that `audit` found in a loader."""

    code: str
    """The kind of fault, such as `"data-changed"`. A code never changes its meaning, but the prose may."""
    severity: Severity
    """`"error"`, `"warning"` or `"note"`. Only a note leaves the report's `ok` true."""
    path: str
    """Where the fault is, such as `"dataset.datasets[0].labels"`."""
    evidence: str
    """What the audit saw."""
    fix: str
    """What to do about it."""

    @property
    def title(self) -> str:
        """The kind of fault in a few words."""
        return CODES[self.code][0]

    @property
    def lesson(self) -> str:
        """The number and name of the course's lesson that explains the fault."""
        return CODES[self.code][1]

    @property
    def message(self) -> str:
        """The title, evidence, fix and lesson as one paragraph."""
        return f"{self.title}. {self.evidence} Fix: {self.fix} See lesson {self.lesson}."


@dataclass(frozen=True, repr=False)
class Report:
    """What `audit` returns. Print it, or end a notebook cell with it. It is true if it is `ok`."""

    findings: list[Finding]
    """The faults that were found: errors, then warnings, then notes."""
    passed: list[str]
    """The codes of the checks that found nothing."""
    skipped: dict[str, str]
    """The code of each check that could not run, with the reason. A skipped check has not passed."""

    @property
    def ok(self) -> bool:
        """Whether some check passed, and none found an error or a warning. Notes and skips do not count."""
        return bool(self.passed) and all(finding.severity == "note" for finding in self.findings)

    def __bool__(self) -> bool:
        return self.ok

    def _headline(self) -> str:
        counts = {name: sum(finding.severity == name for finding in self.findings) for name in _COLOURS}
        nothing = "nothing found" if self.passed else "no check could run"
        found = ", ".join(f"{n} {name}{'s' * (n > 1)}" for name, n in counts.items() if n) or nothing
        return f"Audit: {found}. Checks passed: {len(self.passed)}, skipped: {len(self.skipped)}."

    def _remarks(self) -> list[str]:
        lines = [f"Passed: {', '.join(self.passed)}."] if self.passed else []
        for reason in dict.fromkeys(self.skipped.values()):
            codes = ", ".join(code for code, own in self.skipped.items() if own == reason)
            lines.append(f"Skipped {codes}: {reason}")
        return lines

    def __repr__(self) -> str:
        def wrap(text: str, first: str = "  ") -> str:
            text = "".join(letter if letter.isprintable() else " " for letter in text)
            options = {"break_long_words": False, "break_on_hyphens": False}
            return textwrap.fill(text, 100, initial_indent=first, subsequent_indent="  ", **options)  # type: ignore[arg-type]

        blocks = [self._headline()]
        for one in self.findings:
            details = one.evidence, f"Fix: {one.fix}", f"Lesson: {one.lesson}"
            blocks.append(
                "\n".join([f"{one.severity.upper()} [{one.code}] {one.title}", *map(wrap, details)])
            )
        return "\n\n".join([*blocks, "\n".join(wrap(line, "") for line in self._remarks())])

    def _repr_html_(self) -> str:
        cards = [
            f'<div style="border-left: 4px solid {_COLOURS[one.severity]}; padding: 0 1em; margin: 1em 0">'
            f"<b>{one.severity.capitalize()}: {escape(one.title)}</b> <code>{one.code}</code><br>"
            f"{escape(one.evidence)}<br><b>Fix:</b> {escape(one.fix)}<br><i>Lesson {one.lesson}</i></div>"
            for one in self.findings
        ]
        remarks = "<br>".join(map(escape, self._remarks()))
        # The classes keep a dollar sign in the user's text from being typeset as a formula.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><b>{self._headline()}</b>{"".join(cards)}'
            f'<div style="opacity: 0.75">{remarks}</div></div>'
        )
