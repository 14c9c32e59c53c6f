"""Deciding what to report about flow or disparity."""

from dataclasses import replace

import numpy as np

from ...._core.leaves import key_words
from ...._core.tree import Path
from .._report import Finding, Severity, Skip
from . import proof
from .following import pairs_of, tallies
from .reading import Reads, report_progress
from .registration import Registrar
from .views import View
from .warping import Trial, try_field

_MAX_TRIALS = 24
_FIX = (
    "Give both images and the field the same crop and flip. The values are lengths in pixels, so scale them "
    "with the image, and mirror or turn the vectors with it. "
    "A stereo flip must also exchange the views, and use the other view's disparity."
)


def check_field(reads: Reads, path: Path, where: str, registrar: Registrar) -> list[Finding]:
    """Warp with the field in several reads, and report it if a changed copy keeps fitting far better."""
    views = [view for round_ in zip(*reads.views, strict=True) for view in round_ if path in view.targets]
    if len(views[0].pictures) < 2:
        raise Skip(f"{where} comes without the two images that it would be tested on.")
    trials = _trials(views, path)
    wrong = [trial for trial in trials.values() if trial.is_wrong]
    right = [trial for trial in trials.values() if trial.is_right]
    is_guess = views[0].targets[path].kind not in ("flow", "disparity")
    if is_guess and len(wrong) + len(right) < 0.7 * len(trials):
        raise Skip(f"{where} does not seem to be a disparity.")
    if len(wrong) >= max(3, 0.1 * len(trials)):
        return _changed_copy_fits(wrong, right, views[0], path, where)
    # No multiple mends a field that was cropped apart from its images. That shows between two reads.
    unfit = {view.targets[path] for view, trial in trials.items() if trial.error > 0.5 * trial.still_error}
    if len(unfit) >= max(3, len(trials) / 4) and (pairs := pairs_of(reads, path, 0, registrar)):
        (tally,) = tallies(pairs, Registrar(budget=0))
        tally.wrong = [pair for pair in tally.wrong if unfit & {*pair.targets}]
        if tally.is_faulty:
            evidence = f"Between two reads of one sample, {where} made another move than the images."
            fix = "Draw the random parameters once, and apply them to both images and to the field."
            picture = proof.not_following(tally.wrong[0], tally.convention)
            return [Finding("flow-mismatch", "error", where, evidence, fix, picture)]
    if len(right) < min(3, len(trials)) or not right:
        raise Skip(f"the images are too plain, too alike or too unlike to test {where} by warping.")
    return []


def _trials(views: list[View], path: Path) -> dict[View, Trial]:
    """Test each read on the two images that it fits best, since a sample may hold three."""
    trials = {}
    choices = [(0, 1)] if len(views[0].pictures) == 2 else [(0, 1), (0, 2), (1, 2)]
    for number, view in enumerate(views[:_MAX_TRIALS]):
        report_progress("warping an image")
        field = view.targets[path]
        if field.kind not in ("flow", "disparity"):
            field = replace(field, kind="disparity", values=field.values[None])
        options = {
            (one, two): trial
            for one, two in choices
            if two < len(view.pictures)
            and (trial := try_field(view.pictures[one], view.pictures[two], field))
        }
        if options:
            best = min(options, key=lambda two: options[two].mended_error + 0.3 * options[two].error)
            trials[view] = options[best]
            if number >= 2:
                choices = [best]
    return trials


def _changed_copy_fits(
    wrong: list[Trial], right: list[Trial], view: View, path: Path, where: str
) -> list[Finding]:
    """Report the change that mends the field, unless it is the same in every read and is a convention."""

    def all_need(*matrices: np.ndarray) -> bool:
        is_constant = len(right) <= len(wrong) / 10
        return is_constant and any(
            np.mean([_acts_like(one, matrix) for one in wrong]) > 0.8 for matrix in matrices
        )

    example = sorted(wrong, key=lambda trial: trial.mended_error - trial.error)[len(wrong) // 4]
    usual = np.median([trial.matrix for trial in wrong], 0)
    field = view.targets[path]
    is_flow = field.kind == "flow"
    stride = view.pictures[0].size[0] / field.size[0]
    same = np.eye(2)
    doubt = ""
    if example.is_for_second and all_need(same, -same):
        if is_flow or {"right", "r"} & {*key_words(path)}:
            return []  # it is backward flow, or the right view's disparity
        doubt = "That is fine if it is meant for that image."
    elif not example.misplacement:
        if stride > 1 and all_need(stride * same, -stride * same):
            return []  # it is in the pixels of its own, smaller map
        if all_need(-same):
            if not is_flow:
                return []  # disparity has no agreed sign
            doubt = "That is fine if the vectors are meant to point backwards."
        elif np.abs(usual[0]).max() > 9 and all_need(usual):
            doubt = "That is fine if it is normalised on purpose."
        elif is_flow and all_need(same[::-1]):
            doubt = "That is fine if y is meant to come before x."
    evidence = (
        f"In {len(wrong)} of {len(wrong) + len(right)} reads, warping one image onto the other with {where} "
        f"fits far worse than with a corrected copy. In one of them, {_in_words(example, is_flow)}. {doubt}"
    )
    severity: Severity = "note" if doubt else "error"
    return [Finding("flow-mismatch", severity, where, evidence.strip(), _FIX, proof.warp_test(example))]


def _acts_like(trial: Trial, matrix: np.ndarray) -> bool:
    """Whether the trial's matrix changes its vectors about as this one would."""
    vectors = trial.vectors[:, np.isfinite(trial.vectors).all(0)]
    return bool(np.linalg.norm((trial.matrix - matrix) @ vectors) < 0.25 * np.linalg.norm(matrix @ vectors))


def _in_words(trial: Trial, is_flow: bool) -> str:
    (x, x_from_y), (y_from_x, y) = trial.matrix
    if trial.misplacement:
        return trial.misplacement
    if abs(x_from_y) + abs(y_from_x) > 0.01:
        is_exchange = x == 0 and x_from_y * y_from_x > 0
        return "x and y have to change places" if is_exchange else "the vectors have to be turned"
    if not is_flow or (_acts_like(trial, x * np.eye(2)) and x * y > 0):
        return f"the values have to be multiplied by about {_rounded(x)}"
    return f"x has to be multiplied by about {_rounded(x)} and y by about {_rounded(y)}"


def _rounded(factor: float) -> str:
    return f"{factor:.0f}" if abs(factor) >= 10 else f"{factor:.1f}" if abs(factor) > 0.4 else f"{factor:.2f}"
