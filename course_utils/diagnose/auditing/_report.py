"""The result of `audit`, and how it is shown. Codes never change their meaning."""

import base64
import os
import textwrap
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from html import escape
from pathlib import Path
from typing import Any, Literal

Severity = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")  # worst first
_COLOURS = {"error": "#D55E00", "warning": "#E69F00", "note": "#0072B2"}
# Each code's title, and the lesson that explains it.
CODES = {
    "read-fails": ("The data cannot be read", "01 Datasets and loaders"),
    "read-hangs": ("Reading the data hangs", "10 Worker copies"),
    "data-changed": ("Reading changes the stored data", "02 Views and clones"),
    "repeated-randomness": ("Random numbers repeat", "10 Worker copies"),
    "repeated-stream": ("Every worker gives the whole stream", "16 Streaming"),
    "stale-workers": ("A change never reaches the workers", "10 Worker copies"),
    "lost-changes": ("A worker's changes are lost", "10 Worker copies"),
    "spawn-fails": ("The workers will not start on Windows or macOS", "10 Worker copies"),
    "memory-growth": ("Each worker grows as it reads", "10 Worker copies"),
    "one-draw": ("A whole batch gets one random draw", "12 Augmentation on the GPU"),
    "mask-values": ("A mask holds values that are not ids", "08 Masks"),
    "samples-unseen": ("Some samples are never seen", "04 Who gets seen"),
    "samples-repeated": ("An evaluation counts samples twice", "04 Who gets seen"),
    "samples-replaced": ("An index gives another sample", "04 Who gets seen"),
    "wrong-length": ("A length is off", "04 Who gets seen"),
    "sampler-weights": ("The sampler's weights do not balance the classes", "04 Who gets seen"),
    "not-shuffled": ("The training data is not shuffled", "01 Datasets and loaders"),
    "same-order": ("Every epoch has the same order", "17 Many devices"),
    "one-class-batches": ("A batch holds one class", "01 Datasets and loaders"),
    "augmentation-off": ("An augmentation has no effect", "01 Datasets and loaders"),
    "random-evaluation": ("The evaluation data changes from read to read", "01 Datasets and loaders"),
    "split-overlap": ("Training and validation share samples", "04 Who gets seen"),
    "shared-transform": ("Training and validation share one transform", "01 Datasets and loaders"),
    "split-mismatch": (
        "Training and validation are prepared differently",
        "03 From a folder to a trained model",
    ),
    "value-range": ("An image is scaled for the wrong range", "01 Datasets and loaders"),
    "channels-reversed": ("Red and blue are exchanged", "01 Datasets and loaders"),
    "pixels-scrambled": ("An image was reshaped, not permuted", "01 Datasets and loaders"),
    "not-finite": ("A sample holds NaN or infinity", "01 Datasets and loaders"),
    "padding-class": ("Padding is labelled as a real class", "08 Masks"),
    "conflicting-labels": ("One picture has two labels", "04 Who gets seen"),
    "labels-mismatched": ("An image is paired with another's labels", "08 Masks"),
    "types-lost": ("A target loses its type in the batch", "01 Datasets and loaders"),
    "shared-objects": ("A batch holds objects that are overwritten", "02 Views and clones"),
    "shared-handle": ("The workers share one open file", "10 Worker copies"),
    "mask-misaligned": ("A mask does not follow its image", "08 Masks"),
    "keypoints-misaligned": ("Keypoints do not follow their image", "06 Flipping keypoints"),
    "boxes-misaligned": ("Boxes do not follow their image", "07 Boxes"),
    "sides-not-swapped": ("A flip does not swap left and right", "06 Flipping keypoints"),
    "flow-mismatch": ("Flow or disparity does not fit its images", "15 Flow and stereo"),
    "collate-mismatch": ("A batch does not hold its samples", "07 Boxes"),
    "equal-pictures": ("Two pictures of a sample are always equal", "01 Datasets and loaders"),
    "size-swapped": ("Height and width are exchanged", "01 Datasets and loaders"),
    "model-mismatch": ("A batch is not what the model expects", "05 Pretrained models"),
}


class Skip(Exception):
    """A check cannot run. The message is the reason that `Report.skipped` gives."""


@dataclass(frozen=True)
class Finding:
    """One fault that `audit` found in a loader.

    Example:
        >>> import torch
        >>> from torch.utils.data import DataLoader
        >>> import course_utils as cu
        >>> loader = DataLoader([torch.zeros(2), torch.zeros(3)], batch_size=2)  # these cannot be stacked
        >>> (finding,) = cu.audit(loader).findings
        >>> finding.code, finding.severity, finding.path
        ('read-fails', 'error', 'dataset')
        >>> finding.lesson
        '01 Datasets and loaders'
    """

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
    picture: bytes | None = field(default=None, repr=False)
    """A PNG file that shows the evidence, if there is one. A notebook displays it with the report."""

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
    """What `audit` returns. Print it, or end a notebook cell with it. It is true if it is `ok`.

    Example:
        >>> from torch.utils.data import DataLoader
        >>> import course_utils as cu
        >>> report = cu.audit(DataLoader(range(8), batch_size=4))
        >>> report.ok, report.findings
        (True, [])
        >>> "data-changed" in report.passed
        True
        >>> report.skipped["repeated-randomness"]
        'the loader has no workers.'
    """

    findings: list[Finding]
    """The faults that were found: errors, then warnings, then notes."""
    passed: list[str]
    """The codes of the checks that found nothing."""
    skipped: dict[str, str]
    """The code of each check that could not run, with the reason. A skipped check has not passed."""
    data_sheet: dict[str, str] = field(default_factory=dict)
    """What the loader was seen to give: its epoch, its classes and each part of a sample, a line each."""
    _draw: Callable[[], str] = field(default=str, compare=False)
    """Makes the contact sheet, which takes a second or two."""

    @property
    def ok(self) -> bool:
        """Whether some check passed, and none found an error or a warning. Notes and skips do not count."""
        return bool(self.passed) and all(finding.severity == "note" for finding in self.findings)

    def __bool__(self) -> bool:
        return self.ok

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the contact sheet as finished HTML, and so names nothing of the audit's own."""
        return vars(self) | {"_draw": partial(str, self._draw())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"data_sheet": {}} | state)  # version 0.2.0 stored no sheet

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the findings, the data sheet and the contact sheet as one HTML page that needs no other file.

        Args:
            path: The file to write, such as `"audit.html"`.
        """
        head = '<!DOCTYPE html><html lang="en"><meta charset="utf-8"><title>Audit</title>'
        page = f'{head}<body style="font-family: sans-serif; margin: 2em">{self._repr_html_()}</body></html>'
        Path(path).write_text(page, encoding="utf-8", errors="backslashreplace")

    def _headline(self) -> str:
        counts = Counter(finding.severity for finding in self.findings)
        parts = [_counted(counts[severity], severity) for severity in SEVERITIES if counts[severity]]
        nothing = "nothing found" if self.passed else "no check could run"
        found = ", ".join(parts) or nothing
        return f"Audit: {found}. Checks passed: {len(self.passed)}, skipped: {len(self.skipped)}."

    def _remarks(self) -> list[str]:
        """Return a line for the checks that passed, and one for each reason why some were skipped."""
        lines = [f"Passed: {', '.join(self.passed)}."] if self.passed else []
        for reason in dict.fromkeys(self.skipped.values()):
            codes = ", ".join(code for code, own in self.skipped.items() if own == reason)
            lines.append(f"Skipped {codes}: {reason}")
        return lines

    def __repr__(self) -> str:
        blocks = [self._headline()]
        for finding in self.findings:
            heading = f"{finding.severity.upper()} [{finding.code}] {finding.title}"
            details = (finding.evidence, f"Fix: {finding.fix}", f"Lesson: {finding.lesson}")
            blocks.append("\n".join([heading, *map(_wrap, details)]))
        blocks.append("\n".join(_wrap(f"{name}: {line}", "") for name, line in self.data_sheet.items()))
        if self.skipped:
            reason, count = Counter(self.skipped.values()).most_common(1)[0]
            line = f"Not checked: {len(self.skipped)}, of which {count} because {reason} See report.skipped."
            blocks.append(_wrap(line, ""))
        return "\n\n".join(filter(None, blocks))

    def _repr_html_(self) -> str:
        cards = [
            f'<div style="border-left: 4px solid {_COLOURS[one.severity]}; padding: 0 1em; margin: 1em 0">'
            f"<b>{one.severity.capitalize()}: {escape(one.title)}</b> <code>{one.code}</code><br>"
            f"{escape(one.evidence)}<br>{_picture_html(one)}"
            f"<b>Fix:</b> {escape(one.fix)}<br><i>Lesson {one.lesson}</i></div>"
            for one in self.findings
        ]
        remarks = "<br>".join(map(escape, self._remarks()))
        sheet = "".join(
            f'<tr><th style="text-align: left; padding-right: 1em">{escape(name)}</th>'
            f'<td style="text-align: left">{escape(line)}</td></tr>'
            for name, line in self.data_sheet.items()
        )
        # The classes keep a dollar sign in the user's text from being typeset as a formula.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><b>{self._headline()}</b>{"".join(cards)}'
            f"<details><summary>What passed, and what could not be checked</summary>{remarks}</details>"
            f"<h4>Data sheet: is this what you meant?</h4><table>{sheet}</table>{self._draw()}</div>"
        )


def _picture_html(finding: Finding) -> str:
    if finding.picture is None:
        return ""
    source = f"data:image/png;base64,{base64.b64encode(finding.picture).decode()}"
    return f'<img src="{source}" alt="{escape(finding.evidence)}" style="max-width: 100%"><br>'


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def _wrap(text: str, first_indent: str = "  ") -> str:
    """Wrap text for a terminal. Control characters, which the user's messages may hold, become spaces."""
    printable = "".join(letter if letter.isprintable() else " " for letter in text)
    return textwrap.fill(
        printable,
        100,
        initial_indent=first_indent,
        subsequent_indent="  ",
        break_long_words=False,
        break_on_hyphens=False,
    )
