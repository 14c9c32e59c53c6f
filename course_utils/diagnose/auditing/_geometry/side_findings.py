"""Deciding what to report about the left and right of keypoints."""

import numpy as np

from ...._core.leaves import key_words
from .._report import Finding, Severity, Skip
from . import proof, sides
from .following import Pair
from .target_findings import UNDECIDED, TargetCheck

_FIX = "After mirroring, exchange each left point with its right partner, as cu.flip_keypoints does."


def check_sides(check: TargetCheck) -> list[Finding]:
    """Report keypoints that keep their indices in a mirror, all or some, or whose flags do."""
    if {"polygon", "polygons"} & {*key_words(check.path)}:
        raise Skip("the points of a polygon have no sides.")
    found = sides.mirrorings(check.pairs, check.tally.convention)
    if len(found.unswapped) >= 3 and len(found.unswapped) > len(found.swapped):
        return [_unswapped(check, found)]
    if check.tally.is_faulty:
        raise Skip("the keypoints do not follow their image.")
    if len(found.swapped) >= 3:
        return _wrong_partners(check, found) or _flags_left_behind(check, found)
    if not any(pair.alignments for pair in check.pairs):
        raise Skip(UNDECIDED)
    mirrored = [pair for pair in check.pairs if pair.alignments and pair.alignments[0].is_mirrored]
    if len(mirrored) >= 3 and check.target.values.shape[1] > 1:
        raise Skip("the points are too few or too close together to see whether they change places.")
    return []


def _unswapped(check: TargetCheck, found: sides.Mirrorings) -> Finding:
    convention = check.tally.convention
    compared = len(found.unswapped) + len(found.swapped)
    evidence = (
        f"In {len(found.unswapped)} of {compared} comparisons of a read with a mirrored one, the points of "
        f"{check.where} are mirrored too, but each keeps its index."
    )
    severity: Severity
    if partners := sides.natural_partners(check.pairs, convention):
        severity = "error"
        points = found.unswapped[0].pixels(convention)[0][0]
        one, two = max(
            partners, key=lambda both: np.nan_to_num(np.linalg.norm(np.diff(points[[*both]], axis=0)))
        )
        evidence += (
            f" Points {one} and {two} lie opposite each other, so they seem to be a left and a right one."
        )
    elif sides.has_common_layout(check.pairs):
        severity = "warning"
        one, two = 1, 2
        evidence += " A body or a face with this many points has left and right ones."
    else:
        severity = "note"
        one, two = 0, 1
        evidence += " That is fine if the points have no left and right."
    picture = proof.sides(_showing(found.unswapped, one, two), convention, [one, two])
    return Finding("sides-not-swapped", severity, check.where, evidence, _FIX, picture)


def _wrong_partners(check: TargetCheck, found: sides.Mirrorings) -> list[Finding]:
    convention = check.tally.convention
    for one, two in sides.natural_partners(found.swapped, convention):
        if found.partners.get(one) == one and found.partners.get(two) == two:
            evidence = (
                f"In a mirrored read, some points of {check.where} change "
                f"places. But {one} and {two}, which lie "
                "opposite each other, keep theirs."
            )
            picture = proof.sides(_showing(found.swapped, one, two), convention, [one, two])
            return [Finding("sides-not-swapped", "warning", check.where, evidence, _FIX, picture)]
    return []


def _flags_left_behind(check: TargetCheck, found: sides.Mirrorings) -> list[Finding]:
    behind = sides.flags_left_behind(found)
    if not behind:
        return []
    evidence = (
        f"In a mirrored read, the points of {check.where} change places but their visibility flags do not."
    )
    fix = "Reorder the flags with the same indices as the points."
    picture = proof.sides(behind[0], check.tally.convention, [])
    return [Finding("sides-not-swapped", "error", check.where, evidence, fix, picture)]


def _showing(pairs: list[Pair], one: int, two: int) -> Pair:
    """Return a pair in which these two points are known, if there is one."""
    usable = [pair for pair in pairs if pair.targets[0].values.shape[1] > max(one, two)]
    return max(
        usable, key=lambda pair: all(np.isfinite(each.values[0, [one, two]]).all() for each in pair.targets)
    )
