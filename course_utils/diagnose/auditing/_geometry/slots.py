"""Whether each keypoint keeps its slot, and takes its partner's when the image is mirrored."""

from collections import Counter

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from .._report import Finding, Severity, Skip
from .coordinates import Format
from .following import MIN_PAIRS, Consensus, Pair
from .proof import draw
from .registration import apply

# The numbers of points in the common layouts of bodies and faces, whose poses need not look symmetric.
_SIDED_COUNTS = {14, 15, 16, 17, 18, 25, 26, 29, 33, 68, 98, 106, 133}
_HAND = 21
_FIX = "After mirroring, exchange left and right points and their flags, as cu.flip_keypoints does."


def _new_slots(pair: Pair, form: Format) -> list[tuple[int, int]]:
    """Return the old and the new slot of each point that can be told from its neighbours."""
    (one, two), move = pair.pixels(form), pair.moves[0]
    distances = np.nan_to_num(cdist(apply(move.matrix, one.reshape(-1, 2)), two.reshape(-1, 2)), nan=1e9)
    nearest, runner_up = np.sort(np.c_[distances, np.full(len(distances), 1e9)], 1)[:, :2].T
    clear = np.flatnonzero((nearest < move.tolerance) & (runner_up > nearest + 0.7 * move.tolerance))
    return [(int(old % one.shape[1]), int(distances[old].argmin() % two.shape[1])) for old in clear]


def _keeps_slots(pair: Pair, form: Format) -> bool:
    """Tell whether the points have their slots. They lose them, but not their order, if one is removed."""
    old, new = np.reshape(_new_slots(pair, form), (-1, 2)).T
    return bool((old == new).all() or (np.diff(new) * np.diff(old) <= 0).any())


def renumbered(consensus: Consensus, where: str) -> list[Finding]:
    """Report points that move up when others are dropped. A slot has a meaning if most samples fill all."""
    form = consensus.form
    pairs = [pair for pair in consensus.inliers if not any(move.is_mirrored for move in pair.moves)]
    counts = {pair: [np.isfinite(xy[..., 0]).sum(1).max() for xy in pair.pixels(form)] for pair in pairs}
    most = max(map(max, counts.values()), default=0)
    full = {pair.sample for pair in pairs if most in counts[pair]}
    shifted = Consensus([pair for pair in pairs if min(counts[pair]) < most], form, _keeps_slots)
    if not shifted.is_faulty or 2 * len(full) <= len({pair.sample for pair in pairs}):
        return []
    evidence = (
        f"In {len(shifted.outliers)} pairs of reads of one sample, a point of {where} is missing, and the "
        "later ones have moved up into other slots."
    )
    fix = "Keep a point that leaves the image, and mark it. albumentations needs remove_invisible=False."
    picture = draw([shifted.outliers[0].first, shifted.outliers[0].second], form, range(min(most, 20)))
    return [Finding("keypoints-misaligned", "warning", where, evidence, fix, picture)]


def check_sides(pairs: list[Pair], consensus: Consensus, where: str) -> list[Finding]:
    """Report keypoints that keep their slots in a mirror, all or some, or whose flags do."""

    def finding(severity: Severity, evidence: str, among: list[Pair], *slots: int) -> list[Finding]:
        pair = max(among, key=lambda one: np.isfinite(one.first.values + one.second.values).sum())
        picture = draw([pair.first, pair.second], form, slots)
        return [Finding("sides-not-swapped", severity, where, f"In a mirror, {evidence}", _FIX, picture)]

    form = consensus.form
    kept, swapped, partners = _mirrorings(pairs, form)
    if len(kept) >= MIN_PAIRS and len(kept) > len(swapped):
        evidence = f"the points of {where} are mirrored too, but each keeps its index."
        for one, two in opposite_slots(pairs, form):
            evidence += f" Points {one} and {two} lie opposite each other, as a left and a right one do."
            return finding("error", evidence, kept, one, two)
        if {pair.second.values.shape[1] for pair in pairs} in [{count} for count in _SIDED_COUNTS]:
            return finding("warning", f"{evidence} A body or a face with this many has sides.", kept, 1, 2)
        return finding("note", f"{evidence} That is fine if they have no left and right.", kept, 0, 1)
    if consensus.is_faulty or len(swapped) < MIN_PAIRS:
        raise Skip("too few reads are mirrored, with points that follow and can be told apart.")
    for one, two in opposite_slots(swapped, form):
        if (partners.get(one), partners.get(two)) == (one, two):
            evidence = f"some points of {where} change places, but not the opposite ones {one} and {two}."
            return finding("warning", evidence, swapped, one, two)

    def swaps_flags(pair: Pair, _: Format) -> bool | None:
        before, after = pair.first.flags, pair.second.flags
        if before is None or after is None:
            return None
        expected = before[:, [partners.get(slot, slot) for slot in range(before.shape[1])]]
        return None if (expected == before).all() else bool((after != before).any())

    flags = Consensus(swapped, form, swaps_flags)
    if flags.is_faulty and len(flags.outliers) > 0.8 * flags.decided:
        return finding("error", f"the points of {where} change places, but not their flags.", flags.outliers)
    return []


def _mirrorings(pairs: list[Pair], form: Format) -> tuple[list[Pair], list[Pair], dict[int, int]]:
    """Return the mirrored pairs whose points keep their slots, those that swap, and each slot's partner."""
    kept, swapped = [], []
    votes: Counter[tuple[int, int]] = Counter()
    for pair in pairs:
        one, two = pair.pixels(form)
        mirrors = {move.is_mirrored for move in pair.moves}
        if one.shape != two.shape or one.shape[1] < 2 or mirrors == {False}:
            continue
        slots = _new_slots(pair, form) if mirrors == {True} else []
        if any(old != new for old, new in slots):
            swapped.append(pair)
            votes.update(slots)
        elif len(slots) >= max(2, one.shape[1] / 2) or pair.similarity(form) < 0:  # the image may not show it
            kept.append(pair)
    return kept, swapped, {old: new for (old, new), _ in reversed(votes.most_common())}


def opposite_slots(pairs: list[Pair], form: Format) -> list[tuple[int, int]]:
    """Return the points that lie opposite each other in most samples, which suggests that they have sides."""
    shapes = [form.pixels(target)[0] for target in {pair.sample: pair.first for pair in pairs}.values()]
    if len({shape.shape for shape in shapes}) != 1 or len(shapes[0]) == _HAND:
        return []
    is_known = np.isfinite(np.sum(shapes, 2))
    votes: Counter[tuple[int, int]] = Counter()
    for shape, known in zip(shapes, map(np.flatnonzero, is_known), strict=True):
        order = _symmetry(shape[known])
        votes.update((known[a], known[b]) for a, b in enumerate(order) if a < b and order[b] == a)
    return sorted(two for two, count in votes.items() if count >= max(2, 0.6 * is_known[:, two].sum(0).min()))


def stands_upright(pairs: list[Pair], form: Format) -> bool:
    """Tell whether opposite points lie side by side, which shows that x is the first coordinate."""
    points = pairs[0].first.values[0, np.array(opposite_slots(pairs, form), int).reshape(-1, 2)]
    x_gap, y_gap = np.nansum(np.abs(points[:, 0] - points[:, 1]), 0)
    return bool(x_gap > 2 * y_gap)


def _symmetry(points: np.ndarray) -> list[int]:
    """Return each point's mirror image about the axis that fits best, if the points are nearly symmetric."""
    centred = points - points.mean(0) if len(points) >= 3 else np.zeros((2, 2))
    long, short = np.linalg.svd(centred, compute_uv=False)
    if short <= 0.1 * long:
        return []
    options = []
    for angle in np.radians(range(-180, 180, 4)):
        mirror = [[-np.cos(angle), np.sin(angle)], [np.sin(angle), np.cos(angle)]]
        distances = cdist(centred @ mirror, centred, "sqeuclidean")
        rows, order = linear_sum_assignment(distances)
        error = np.sqrt(distances[rows, order].sum() / (centred**2).sum())
        options.append((error + 0.01 * abs(angle), list(order)))  # of two axes, the upright one is meant
    error, order = min(options)
    return order if error <= (0.12 if len(points) == 3 else 0.3) else []
