"""Where a target lies in single reads: within its image or not, and on that image's edges or not.

Two reads cannot show a fault that is the same in both. But an outline that lies on edges only after a change
that is the same for all samples needs that change. It is chosen on half of them and tested on the others.
"""

from functools import lru_cache

import numpy as np
from scipy import ndimage
from torchvision.tv_tensors import KeyPoints

from .coordinates import Format
from .registration import FLIPS_AND_TURNS, affine, apply
from .views import Annotation, Frame, resampled

_SIDE = 48
TRANSPOSED = "turned by a quarter circle or transposed"
_NAMES = ["mirrored top to bottom", "mirrored left to right", "turned by half a circle", *4 * [TRANSPOSED]]
_CHANGES = [affine(turn, (1 - turn.sum(1)) / 2) for turn in FLIPS_AND_TURNS[1:]]
for _scale in 2 ** (np.r_[-12:0, 1:13] / 8):
    _NAMES += [f"scaled by about {_scale:.1f}", f"zoomed by about {_scale:.1f}"]
    _CHANGES += [affine(np.eye(2) * _scale, shift) for shift in (0, (1 - _scale) / 2)]
# A box that was turned is up to √2 times the size of its object, and such a zoom would tighten it.
_TIGHTENS = [0.7 < change[0, 0] < 1 and change[0, 2] > 0 for change in _CHANGES]


class Placement:
    """The outlines of a target in one read of each sample, in coordinates from 0 to 1."""

    def __init__(self, targets: list[Annotation], form: Format) -> None:
        targets = list({target.frames[0].grey.tobytes(): target for target in targets}.values())
        self.outlines = [form.outline(target) / target.frames[0].size for target in targets]
        edges = np.array([_edges(target.frames[0], target.kind is KeyPoints) for target in targets])
        self._edges = edges - edges.mean(0)  # what all images have, such as a border, says nothing about one
        self._own = self._scores(np.eye(3))
        self.is_on_edges = _is_significant(self._own, 4)

    def needed_change(self, may_be_loose: bool) -> str:
        """Name the change that puts the outlines on far more edges, if there is one."""
        scores = np.array([self._scores(matrix) for matrix in _CHANGES])
        scores[_TIGHTENS] *= not may_be_loose
        changed = np.zeros(len(self._own))
        for half in (0, 1):
            changed[1 - half :: 2] = scores[scores[:, half::2].sum(1).argmax(), 1 - half :: 2]
        is_far_better = changed.mean() > max(0.2, 2.5 * self._own.mean())
        is_clear = _is_significant(changed - self._own, 3.5) and _is_significant(changed, 4.5)
        return _NAMES[scores.sum(1).argmax()] if is_far_better and is_clear else ""

    def inside(self) -> np.ndarray:
        """Return for x and for y the share of the outlines that lies within the image."""
        points = np.concatenate(self.outlines)
        return (np.abs(points - 0.5) < 0.52).mean(0) if len(points) else np.ones(2)

    def rules_out(self, other: "Placement") -> bool:
        """Tell whether another format leaves the image where this one does not, or lies on fewer edges."""
        sticks_out = ((self.inside() > 0.995) & (other.inside() < 0.95)).any()
        return bool(sticks_out) or _is_significant(self._own - other._own, 3)

    def overshoot(self) -> np.ndarray:
        """Return for x and y the share of samples that reach well past the far border, and not the near one.

        A crop leaves coordinates outside on both sides. Those of a larger image are outside on one.
        """
        is_beyond = np.array([points.max(0, initial=0) > 1.1 for points in self.outlines])
        is_before = np.array([points.min(0, initial=0) < -0.1 for points in self.outlines])
        return np.where(is_before.sum(0) > is_beyond.sum(0) / 6, 0, is_beyond.mean(0))

    def _scores(self, matrix: np.ndarray) -> np.ndarray:
        """Return the mean strength of the edges under each outline, after a change."""
        scores = []
        for edges, points in zip(self._edges, self.outlines, strict=True):
            cells = np.floor(apply(matrix, points) * _SIDE)
            x, y = cells[((cells >= 0) & (cells < _SIDE)).all(1)].astype(int).T
            scores.append(edges[y, x].sum() / max(1, len(points)))
        return np.array(scores)


def _is_significant(values: np.ndarray, errors: float) -> bool:
    """Tell whether the mean is above zero by so many standard errors."""
    count = len(values)
    return count >= 6 and bool(values.mean() > errors * (values.std(ddof=1) + 0.05) / count**0.5)


@lru_cache(maxsize=16)
def _edges(frame: Frame, with_blobs: bool) -> np.ndarray:
    colour = resampled(ndimage.gaussian_filter(frame.colour, (0, 0.7, 0.7)), (2 * _SIDE, 2 * _SIDE))
    strength = np.sqrt(np.square(np.gradient(colour, axis=(1, 2))).sum((0, 1)))
    strength = np.sqrt(strength.reshape(_SIDE, 2, _SIDE, 2).mean((1, 3)))
    strength -= ndimage.uniform_filter(strength, _SIDE // 4)
    strength /= strength.std() + 1e-6
    if with_blobs:  # a point may as well mark the middle of something that stands out
        unusual = np.linalg.norm(colour - np.median(colour, (1, 2), keepdims=True), axis=0)[::2, ::2]
        strength = np.maximum(strength, (unusual - unusual.mean()) / (unusual.std() + 1e-6))
    return strength
