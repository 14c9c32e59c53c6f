"""Whether a target made its image's move between two reads. None means that they share too little of it."""

import math
from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import linalg, ndimage
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from skimage.transform import warp
from torchvision.tv_tensors import BoundingBoxes, KeyPoints, Mask

from ...._core.tree import Path
from .coordinates import Format
from .registration import Move, Registrar, apply, grid, repeats_itself
from .views import Annotation, Reads, reduced, resampled

MIN_PAIRS = 3  # one or two registrations can be wrong by chance
_MOST = 0.6  # of the points or boxes; the others may have been dropped, added or clamped
_MIN_PIXELS = 20
_LATTICE = np.indices((5, 5)).reshape(2, -1).T / 4  # points all over the unit square


class Pair:
    """Two reads of one target, with the moves that their images fit."""

    def __init__(self, sample: int, first: Annotation, second: Annotation, moves: list[Move]) -> None:
        self.sample, self.first, self.second, self.moves = sample, first, second, moves
        ends = [apply(move.matrix, _LATTICE * move.first.size) / move.second.size for move in moves[:1]]
        self.has_moved = any(np.abs(end - _LATTICE).max() > 0.01 for end in ends)  # resizing alone is no move
        self.is_unchanged = first.equals(second)
        is_resized = first.frames[0].size != second.frames[0].size
        self.is_still = self.is_unchanged and not self.has_moved and not is_resized

    def pixels(self, form: Format) -> tuple[np.ndarray, np.ndarray]:
        return form.pixels(self.first), form.pixels(self.second)

    def follows(self, form: Format) -> bool | None:
        """Tell whether the target made one of the moves that its image fits."""
        if self.is_still or not self.moves:
            return None
        if self.first.is_dense:
            verdicts = [_planes_match(self.first, self.second, move) for move in self.moves]
        else:
            match = _points_match if self.first.kind is KeyPoints else _boxes_match
            verdicts = [match(*self.pixels(form), move) for move in self.moves]
            if self.is_unchanged and not self.has_moved and not form.is_normalised:
                return any(verdicts)  # a resize may have left it outside the image
        if any(verdicts) or None in verdicts or not self.moves[0].is_sure:
            return any(verdicts) or None
        # An image that repeats itself may fit the target's move too, but does not excuse one that stayed.
        repeats = len(self.moves) > 2 or repeats_itself(self.moves[0].first)
        return None if repeats and not self.is_unchanged else False

    def is_explained(self, form: Format) -> bool | None:
        """Tell whether the image's move brings the target nearer to its second read than staying does.

        A move within the tolerance is followed by any target. It explains only one that really made it.
        """
        if not self.moves or self.is_still:
            return None
        are_boxes = self.first.kind is BoundingBoxes  # of which only the middles survive a turn
        reads = self.first, self.second
        one, two = (form.pixels(read).mean(1) if are_boxes else form.outline(read) for read in reads)
        one = one[self.moves[0].shows(one)]
        if not (len(one) and len(two)):
            return None
        places = one, *(apply(move.matrix, one) for move in self.moves)
        stayed, *moved = (KDTree(two).query(points)[0].mean() for points in places)
        return None if np.isclose(min(moved), stayed, atol=0.1) else bool(min(moved) < stayed)

    def similarity(self, form: Format) -> int:
        """Return 1 if the points, slot by slot, have one shape in both reads, -1 if mirrored, or else 0."""
        one, two = self.pixels(form)
        if one.shape != two.shape or (is_known := np.isfinite(one + two).all(-1)).sum() < 3:
            return 0
        one, two = (points[is_known] - points[is_known].mean(0) for points in (one, two))
        turn, overlap = linalg.orthogonal_procrustes(one, two)
        error = np.linalg.norm(one @ turn * overlap / (one**2).sum() - two)
        return round(np.linalg.det(turn)) if error < 0.06 * np.linalg.norm(two, -2) else 0


Test = Callable[[Pair, Format], bool | None]


class Consensus:
    """The pairs that a test passed and failed, in one format. By default it is that the target follows."""

    def __init__(self, pairs: list[Pair], form: Format, test: Test = Pair.follows) -> None:
        verdicts = {pair: verdict for pair in pairs if (verdict := test(pair, form)) is not None}
        self.form, self.decided = form, len(verdicts)
        self.inliers = [pair for pair in verdicts if verdicts[pair]]
        self.outliers = [pair for pair in verdicts if not verdicts[pair]]
        # Outliers must be too many, and in too many samples, to be failures of the registration.
        samples = [len({pair.sample for pair in each}) for each in (self.outliers, verdicts)]
        reliable = sum(pair.moves[0].is_textured or pair.is_unchanged for pair in self.outliers)
        limit = max(MIN_PAIRS, (0.1 if 2 * reliable > len(self.outliers) else 0.25) * self.decided)
        self.is_faulty = len(self.outliers) >= limit and samples[0] >= min(2, samples[1])
        self.holds = not self.is_faulty and len(self.inliers) > len(self.outliers)


def pairs_of(reads: Reads, path: Path, registrar: Registrar, frame: int = 0) -> list[Pair]:
    """Pair the reads of each sample with its first, until 32 of the pairs show a move of that frame."""
    queue = []
    for sample, views in enumerate(zip(*reads.rounds, strict=False)):
        targets = [view[path] for view in views if path in view and frame < len(view[path].frames)]
        # A stage may change the format of a target. So its input counts only if that was left alone.
        given = reads.inputs[sample].get(path) if reads.inputs and not frame else None
        others = ([given] if given and targets and given.equals(targets[0]) else []) + targets[1:]
        # Two pairs of each sample take turns. They share their work, and the budget reaches many samples.
        queue += [(turn // 2, sample, targets[0], other) for turn, other in enumerate(others)]
    pairs: list[Pair] = []
    for _, sample, first, second in sorted(queue, key=lambda entry: entry[0]):
        if sum(pair.has_moved for pair in pairs) < 32 and first.values.ndim == second.values.ndim:
            moves = registrar.moves(first.frames[frame], second.frames[frame])
            pairs.append(Pair(sample, first, second, moves))
    return pairs


def _points_match(first: np.ndarray, second: np.ndarray, move: Move) -> bool | None:
    """The points may come in any order."""
    moved, second = apply(move.matrix, first.reshape(-1, 2)), second.reshape(-1, 2)
    matches = cdist(moved, second) <= move.tolerance
    counted = [_is_well_inside(apply(np.linalg.inv(move.matrix), one), move) for one in (moved, second)]
    is_complete = len(moved) == len(second) and bool(np.isfinite(moved + second).all())
    return _most_match(matches, counted, sides_needed=1 if is_complete else 2)


def _boxes_match(first: np.ndarray, second: np.ndarray, move: Move) -> bool | None:
    """The boxes may be clipped, dropped, added or reordered."""
    boxes = np.r_[first, [[(0, 0), move.first.size]], second]
    lattices = np.split(boxes[:, :1] + _LATTICE * np.diff(boxes, axis=1), [len(first) + 1])
    points = apply(move.matrix, lattices[0])
    moved, (frame,) = np.split(np.stack([points.min(1), points.max(1)], 1), [-1])
    # Both are cut to what both frames show, so that it does not matter which were clipped.
    window = frame.clip(0, move.second.size)
    one, two = moved.clip(*window)[:, None], second.clip(*window)[None]
    extents = np.maximum(np.diff(one, axis=2), np.diff(two, axis=2))
    growth = (two - one) * [[-1], [1]] / (move.tolerance + 0.04 * extents)
    is_smaller, is_larger = (growth <= 1).all((2, 3)), (growth >= -1).all((2, 3))
    # A box that was cut may have been drawn anew round what is left. A flip cuts none.
    lattices = [lattices[0][:-1], apply(np.linalg.inv(move.matrix), lattices[1])]
    is_whole = [np.all(_is_well_inside(points, move), axis=1) for points in lattices]
    is_cut = ~np.outer(is_whole[0], is_whole[1])
    is_cut &= np.abs(frame - [(0, 0), move.second.size]).max() > move.tolerance
    matches = np.where(is_cut, is_smaller | is_larger, is_smaller & is_larger)
    if move.is_turned and not np.array_equal(first, second):  # a turn changes the size, but not the middle
        offsets = np.abs(moved.mean(1)[:, None] - second.mean(1))
        slack = np.where(is_cut[..., None], 0.4, 0.1) * extents[:, :, 0]
        matches |= (offsets <= move.tolerance + slack).all(2)
    matches &= (first[:, 1] >= first[:, 0]).all(1, keepdims=True) & (second[:, 1] >= second[:, 0]).all(1)
    return _most_match(matches, [move.shows(points).mean(1) >= 0.5 for points in lattices], sides_needed=2)


def _most_match(matches: np.ndarray, counted: list[np.ndarray], sides_needed: int) -> bool | None:
    """Tell whether most of the counted items of either read have a match in the other."""
    shares = [(matches, matches.T)[i][each].any(1).mean() for i, each in enumerate(counted) if each.any()]
    if max(shares, default=0) >= _MOST:
        return True
    return False if len(shares) >= sides_needed else None


def _is_well_inside(points: np.ndarray, move: Move) -> np.ndarray:
    """Tell which points of the first frame both show, away from a border at which they could be clamped."""
    is_inside = move.shows(points)
    for each, frame in ((points, move.first), (apply(move.matrix, points), move.second)):
        is_inside &= ((each > 2) & (each < np.subtract(frame.size, 2))).all(-1)
    return is_inside


def _planes_match(first: Annotation, second: Annotation, move: Move) -> bool | None:
    """A mask's ids may be renumbered and an instance dropped. A map's values may be scaled and shifted."""
    shape = reduced(first.plane.shape, 128)
    to_index = np.linalg.inv(grid(second.plane.shape, move.second)) @ move.matrix @ grid(shape, move.first)
    one = resampled(first.plane, shape)
    two = warp(second.plane, to_index, output_shape=shape, order=0, mode="edge", clip=False)
    shared = resampled(move.shared, shape)
    if first.kind is not Mask or second.kind is not Mask:
        return _maps_match(one, two, shared & np.isfinite(one + two))
    if len(np.union1d(one, two)) > 2:  # in a mask of 0 and 255, both are classes, and neither is ignored
        shared &= ~np.isin([one, two], (255, -1, -100)).any(0)
    ids = np.unique([one, two], return_inverse=True)[1].reshape(2, *shape)
    if not shared.any() or not 0 < ids.max() <= 500:  # empty masks show nothing
        return None
    foreground = int(((ids != np.bincount(ids[:, shared].ravel()).argmax()).any(0) & shared).sum())
    # Picking the nearest pixel costs an outline up to one pixel of the mask in each read.
    slack = max(0.7 * move.tolerance, 1.5 * move.second.size[0] / second.shape[-1])
    radius = max(1, round(slack / math.sqrt(abs(np.linalg.det(move.matrix @ grid(shape, move.first))))))
    if first.equals(second):
        misfits = max(_misfits(source, result, shared, radius) for source, result in (ids, ids[::-1]))
    else:
        table = np.histogram2d(ids[0][shared], ids[1][shared], np.arange(ids.max() + 2))[0]
        versions = ids, ids[::-1], (table.argmax(1)[ids[0]], ids[1]), (table.argmax(0)[ids[1]], ids[0])
        misfits = min(_misfits(source, result, shared, radius) for source, result in versions)
    if misfits >= max(0.06 * foreground, _MIN_PIXELS / 2):
        return False
    has_outline = foreground >= _MIN_PIXELS and np.ptp(ids[:, shared], 1).all()
    return True if has_outline and misfits < 0.03 * foreground else None


def _misfits(source: np.ndarray, result: np.ndarray, shared: np.ndarray, radius: int) -> int:
    """Count the pixels of `result` whose id is nowhere nearby in `source`."""
    nearby = sliding_window_view(np.pad(source, radius, "edge"), (2 * radius + 1,) * 2)
    differs = shared & (source != result)
    return int(np.count_nonzero((nearby[differs] != result[differs][:, None, None]).all((1, 2))))


def _maps_match(one: np.ndarray, two: np.ndarray, known: np.ndarray) -> bool | None:
    if np.count_nonzero(known) < 10 * _MIN_PIXELS:
        return None
    planes = np.array([one, two])
    filled = np.where(known, planes, np.median(planes[:, known], 1)[:, None, None])
    correlation = np.corrcoef(ndimage.gaussian_filter(filled, (0, 1, 1))[:, known])[0, 1]
    both = known & (one != 0) & (two != 0)  # a sparse map is 0 where it is unknown
    if both.sum() > 0.05 * known.sum():
        correlation = np.fmax(correlation, np.corrcoef(one[both], two[both])[0, 1])
    # A part that is nearly level holds only noise.
    is_level = (planes[:, known].std(1) <= 0.4 * np.nanstd(planes, (1, 2))).any()
    return True if correlation > 0.9 else False if correlation < 0.7 and not is_level else None
