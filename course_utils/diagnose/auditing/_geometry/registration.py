"""Finding the affine map between two reads of one image.

Template matching proposes flips and quarter turns with a shift, and SIFT any other map. A map counts only
if the pixels agree under it. Matrices act on (x, y, 1), in an image's own pixels, measured from its edge.
"""

import itertools
import math
from collections.abc import Iterator
from functools import lru_cache, partial

import numpy as np
from scipy import ndimage
from skimage import feature, measure, transform

from .views import Frame, reduced

_PLAIN = 0.006  # a window that varies by less than two of 256 grey levels has no texture
FLIPS = [np.diag(signs) for signs in itertools.product((1.0, -1.0), repeat=2)]
FLIPS_AND_TURNS = [*FLIPS, *(flip[::-1] for flip in FLIPS)]


def affine(linear: np.ndarray, shift: np.ndarray | float) -> np.ndarray:
    return np.vstack([np.c_[linear, shift * np.ones(2)], (0, 0, 1)])


def apply(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    return points @ matrix[:2, :2].T + matrix[:2, 2]


def grid(shape: tuple[int, ...], frame: Frame) -> np.ndarray:
    """Return the matrix from an array's (column, row) to the coordinates of the frame that it covers."""
    step = np.divide(frame.size, shape[1::-1])
    return affine(np.diag(step), step / 2)


def sampled(frame: Frame, matrix: np.ndarray, shape: tuple[int, ...], blur: float = 0.7) -> np.ndarray:
    """Read the frame where the matrix puts each cell of a grid, blurred by so many cells. Outside is NaN."""
    to_index = np.linalg.inv(grid(frame.grey.shape, frame)) @ matrix
    plane = ndimage.gaussian_filter(frame.grey, blur * abs(np.linalg.det(to_index)) ** 0.5, truncate=3)
    return transform.warp(plane, to_index, output_shape=shape, cval=np.nan, clip=False)


def _local_mean(plane: np.ndarray) -> np.ndarray:
    total, weight = ndimage.uniform_filter([np.nan_to_num(plane), np.isfinite(plane)], (1, 9, 9))
    return total / (weight + 1e-9)


def contrast(plane: np.ndarray) -> np.ndarray:
    """Remove the local brightness and contrast, which colour augmentation changes. NaN becomes 0."""
    detail = np.nan_to_num(plane - _local_mean(plane))
    return detail / np.sqrt(np.abs(ndimage.uniform_filter(detail**2, 9)) + 0.02**2)


def peak(plane: np.ndarray) -> np.ndarray:
    """Return the column and the row of the largest value, to a quarter of a cell."""
    fine = ndimage.zoom(plane, 4 - 3 / np.array(plane.shape), order=2)
    return np.array(np.unravel_index(fine.argmax(), fine.shape)[::-1]) / 4


class Move:
    """A map from the first frame to the second, and how well they agree under it.

    `quality` is a squared correlation, and `shared` is the part of the first that the second shows as well.
    """

    def __init__(self, first: Frame, second: Frame, matrix: np.ndarray) -> None:
        self.first, self.second, self.matrix = first, second, matrix
        shape = reduced(first.grey.shape, 96)
        cells = grid(shape, first)
        area = abs(np.linalg.det(matrix @ cells)) / math.prod(second.size)
        blur = 0.8 * max(1, (area * second.grey.size) ** -0.5)  # the coarser frame sets the blur
        two = sampled(second, matrix @ cells, shape, blur)
        planes = np.array([sampled(first, cells, shape, blur) + 0 * two, two])
        inside = np.isfinite(planes).all(0)
        spreads = np.sqrt(np.abs([_local_mean(plane**2) - _local_mean(plane) ** 2 for plane in planes]))
        in_both = inside & (spreads.min(0) > _PLAIN)
        in_one = inside & ~in_both & (spreads.max(0) > 4 * _PLAIN)
        # Smooth shading correlates with any other, so it is the gradients that are compared.
        one, two = np.gradient(planes, axis=1) + 1j * np.gradient(planes, axis=2)
        energy = _local_mean(np.abs(one) ** 2) * _local_mean(np.abs(two) ** 2)
        agreement = np.minimum(_local_mean((one * two.conj()).real) ** 2 / (np.abs(energy) + 1e-18), 1)
        overlap = max(inside.mean(), inside.sum() * area)
        is_enough = overlap > 0.15 and in_both.sum() > min(250, inside.size / 8)
        self.quality = agreement[in_both].sum() / (in_both.sum() + 0.3 * in_one.sum()) if is_enough else 0
        self.shared = inside & ~in_one & ~(in_both & (agreement < 0.5))
        self.is_textured = (self.shared & in_both).mean() > 0.3
        # Any plain shape looks like any other, so it takes a very good fit to rule out chance.
        self.is_sure = self.quality >= (0.72 if self.is_textured else 0.9)
        self.is_mirrored = np.linalg.det(matrix) < 0
        self.is_turned = np.abs(matrix[:2, :2]).min(1).max() > 0.01 * np.abs(matrix[:2, :2]).max()
        # This many pixels of the second frame are explained by rounding, a rough fit or an elastic warp.
        zoom = max(1.0, float(np.linalg.norm(matrix[:2, :2], 2)))
        roughness = 0.012 + 0.15 * max(0, 0.93 - self.quality)
        self.tolerance = 1.5 + zoom + roughness * zoom * math.sqrt(math.prod(second.size))

    def shows(self, points: np.ndarray) -> np.ndarray:
        """Tell for each point of the first frame whether the second shows that place too."""
        index = np.nan_to_num(points / self.first.size, nan=-1).clip(-1, 2) * self.shared.shape[::-1] - 0.5
        return ndimage.map_coordinates(self.shared, np.moveaxis(index, -1, 0)[::-1], order=0)


@lru_cache(maxsize=32)
def repeats_itself(frame: Frame) -> bool:
    """Tell whether the frame looks the same after some shift, as stripes, ramps and tiles do."""
    cells = grid((48, 48), frame)
    plane = contrast(sampled(frame, cells, (48, 48)))
    scores = feature.match_template(plane, plane[16:32, 16:32])
    scores[11:22, 11:22] = -1  # any frame looks the same after a small one
    shifts = [*np.diag(frame.size) / 8, cells[:2, :2] @ (peak(scores) - 16)]
    return any(Move(frame, frame, affine(np.eye(2), shift)).quality > 0.85 for shift in shifts)


class Registrar:
    """Registers frames until its budget is spent. It counts work and not time, so verdicts repeat."""

    def __init__(self, budget: float) -> None:
        self.budget = budget  # in units of about a millisecond
        self.moves = lru_cache(None)(self._moves)

    def _moves(self, first: Frame, second: Frame) -> list[Move]:
        """Return the best map, and then those that fit about as well, as they do for a symmetric image."""
        found: list[Move] = []
        mirrored = partial(_by_features, is_mirrored=True)  # SIFT does not recognise a mirror image
        for propose, cost in ((_exact, 5), (_shifted, 35), (_by_features, 75), (mirrored, 45)):
            if self.budget > 0 and not any(move.is_sure and move.quality > 0.8 for move in found):
                self.budget -= cost
                found += [Move(first, second, matrix) for matrix in propose(first, second)]
        found.sort(key=lambda move: -move.quality)
        return [move for move in found if move.quality > max(0.6, 1.5 * found[0].quality - 0.53)]


def _exact(first: Frame, second: Frame) -> Iterator[np.ndarray]:
    """Yield each flip or quarter turn that makes the frames equal, apart from brightness and contrast."""
    for turn in FLIPS_AND_TURNS:
        x_step, y_step = turn.sum(1).astype(int)
        turned = (first.grey if turn[0, 0] else first.grey.T)[::y_step, ::x_step]
        if turned.shape == second.grey.shape and np.corrcoef(turned.flat, second.grey.flat)[0, 1] > 0.998:
            linear = np.diag(second.size) @ turn / first.size
            yield affine(linear, (second.size - linear @ first.size) / 2)


def _shifted(first: Frame, second: Frame) -> list[np.ndarray]:
    """Return the few flips and quarter turns, stretched to the second frame or not, that match best."""
    linears = [np.diag(second.size) @ turn / first.size for turn in FLIPS_AND_TURNS]
    shape = reduced(first.grey.shape, 36)
    cells = grid(shape, first)
    template = contrast(sampled(first, cells, shape))
    matches = []
    for linear in linears + (FLIPS_AND_TURNS if first.size != second.size else []):
        # This puts the middle of the second frame at the middle of a canvas of twice the size.
        matrix = affine(linear, np.divide(second.size, 2) - linear @ first.size)
        canvas = contrast(sampled(second, matrix @ cells, (2 * shape[0], 2 * shape[1])))
        matches.append((feature.match_template(canvas, template), matrix))
    matches.sort(key=lambda match: -match[0].max())
    close = [match for match in matches[:4] if match[0].max() > max(0.25, 0.8 * matches[0][0].max())]
    return [matrix @ affine(np.eye(2), cells[:2, :2] @ peak(scores)) for scores, matrix in close]


def _by_features(first: Frame, second: Frame, is_mirrored: bool = False) -> Iterator[np.ndarray]:
    (starts, one), (ends, two) = _features(first, is_mirrored), _features(second, False)
    if len(one) and len(two) and len(matches := feature.match_descriptors(one, two, max_ratio=0.8)) >= 5:
        points, limit = (starts[matches[:, 0]], ends[matches[:, 1]]), 0.015 * max(second.size)
        model, inliers = measure.ransac(points, transform.AffineTransform, 3, limit, max_trials=20, rng=0)
        if model and inliers.sum() >= 5 and np.linalg.cond(model.params[:2, :2]) < 4:
            yield model.params


@lru_cache(maxsize=32)
def _features(frame: Frame, is_mirrored: bool) -> tuple[np.ndarray, np.ndarray]:
    plane = transform.rescale(frame.grey, 128 / math.sqrt(frame.grey.size))
    detector = feature.SIFT(upsampling=1, sigma_min=1.2, c_dog=0.01)
    try:
        detector.detect_and_extract(plane[:, ::-1] if is_mirrored else plane)
    except (RuntimeError, IndexError):  # it found none, or the image is too narrow
        return np.empty(0), np.empty(0)
    points = apply(grid(plane.shape, frame), detector.positions[:, ::-1])
    return points * (-1, 1) + (frame.size[0], 0) if is_mirrored else points, detector.descriptors
