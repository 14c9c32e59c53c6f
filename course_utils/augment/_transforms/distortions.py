"""Perspective and elastic warps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ..._core import validation
from ..._core.sample import DENSE
from .. import backends
from .._engine.contract import Context, Draws
from ..steps import Branch, Displace, Elastic, Perspective, Size, Step
from .affine import SamplingWarp
from .arguments import one_or_two
from .color import gaussian_weights
from .draws import require

# The corners of a picture as shares (x, y), clockwise from the top left.
_CORNERS = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])


class RandomPerspective(SamplingWarp):
    """Pull each corner of a sample inwards by a random amount, as if the picture were seen at an angle.

    Keypoints, boxes and masks follow. Flow and disparity are refused.

    Args:
        distortion_scale: The farthest that a corner moves, as a share of half the height and width.
        p: The probability that a sample is warped.
        interpolation: "nearest", "bilinear" or "bicubic". It applies to images only.
        fill: The value outside the picture, as in `Pad`.

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> warped = T.RandomPerspective(p=1)(torch.ones(8, 1, 64, 64))
        >>> len(warped.sum((1, 2, 3)).unique())  # each sample is seen from its own angle
        8
    """

    def __init__(
        self, distortion_scale: float = 0.5, p: float = 0.5, interpolation: Any = "bilinear", fill: Any = 0
    ) -> None:
        super().__init__(interpolation, fill)
        self.distortion_scale = validation.number("distortion_scale", distortion_scale, 0, 1)
        self.p = validation.number("p", p, 0, 1)

    def _draw(self, context: Context) -> Draws:
        sides = np.array(context.size[::-1])
        choices = (self.distortion_scale * (sides // 2)).astype(np.int64) + 1
        inwards = (context.uniform((0, 1), 4, 2) * choices).astype(np.int64)
        endpoints = np.where(_CORNERS, sides - 1 - inwards, inwards)
        return {"warp": context.chance(self.p) & _is_convex(endpoints), "endpoints": endpoints}

    def _steps(self, draws: Draws, context: Context) -> list[Step]:
        chosen = draws["warp"]
        endpoints = draws["endpoints"][chosen]
        if context.replaying:
            require(_is_convex(endpoints), "RandomPerspective", "the endpoints must form a convex shape")
        matrices = np.tile(np.eye(3), (context.count, 1, 1))
        if len(endpoints):
            startpoints = _CORNERS * (np.array(context.size[::-1]) - 1)
            matrices[chosen] = _from_basis(endpoints) @ np.linalg.inv(_from_basis(startpoints[None]))
            matrices /= matrices[:, 2:, 2:]
        warp = Perspective(matrices=matrices, **self._sampling(context.size))
        return [Branch(choice=chosen.astype(np.int64), options=[[], [warp]], size=context.size)]


class ElasticTransform(SamplingWarp):
    """Shift the pixels of each sample by a smooth random field, as if seen through water.

    Keypoints, boxes and masks follow. Flow and disparity are refused.

    Args:
        alpha: The strength of the shifts: one number, or one for x and one for y.
        sigma: Their smoothness in pixels: one number, or one for x and one for y.
        interpolation: "nearest", "bilinear" or "bicubic". It applies to images only.
        fill: The value outside the picture, as in `Pad`.

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> ramps = torch.linspace(0, 1, 64).expand(8, 1, 64, 64)
        >>> len(T.ElasticTransform()(ramps).unique(dim=0))  # each sample has its own field
        8
    """

    def __init__(
        self,
        alpha: float | Sequence[float] = 50.0,
        sigma: float | Sequence[float] = 5.0,
        interpolation: Any = "bilinear",
        fill: Any = 0,
    ) -> None:
        super().__init__(interpolation, fill)
        self.alpha = one_or_two("alpha", alpha)
        self.sigma = one_or_two("sigma", sigma)

    def _draw(self, context: Context) -> Draws:
        """A device makes the field from the seeds. It is made here if it is stored or the CPU needs it."""
        seeds = context.integers(2**32, 2)
        targets = context.sample.targets.values() if context.sample else ()
        on_device = all(each.kind in DENSE and not getattr(each.value, "is_cpu", True) for each in targets)
        if on_device and context.log is None:
            return {"seed": seeds}
        shifts = self._elastic(seeds, context.size).shifts(torch.device("cpu"), backends.run).numpy()
        # The displacement is v2's, in which the picture spans 2 along each axis.
        return {"displacement": shifts / (np.array(context.size[::-1], np.float32) / 2)}

    def _elastic(self, seeds: np.ndarray, size: Size) -> Elastic:
        radii = np.array([max(0, int(8 * sigma + 1) // 2) for sigma in self.sigma])
        radius = radii.max()
        if radius >= min(size):
            raise ValueError(
                f"sigma={self.sigma} smooths over {radius} pixels each way, which reaches beyond an image of "
                f"size {size}. Use a sigma of at most {(min(size) - 1) / 4}."
            )
        # As in v2, both fields are smoothed by both sigmas, each as far as its own sigma reaches.
        weights = gaussian_weights(2 * radius + 1, np.maximum(self.sigma, 1e-3))[:, None]
        weights = weights * (abs(np.arange(-radius, radius + 1)) <= radii[:, None])
        across, down = (weights / weights.sum(2, keepdims=True))[:, None].repeat(len(seeds), 1)
        across = across * np.array(self.alpha)[:, None] / 2
        return Elastic(seeds=seeds, across=across, down=down, **self._sampling(size))

    def _steps(self, draws: Draws, context: Context) -> list[Step]:
        if "seed" in draws:
            return [self._elastic(draws["seed"], context.size)]
        shifts = draws["displacement"] * (np.array(context.size[::-1], np.float32) / 2)
        return [Displace(shifts=shifts, **self._sampling(context.size))]


def _is_convex(corners: np.ndarray) -> np.ndarray:
    """Tell for each four corners (B, 4, 2) whether they form a convex shape, as in any camera's view."""
    sides = corners[:, [1, 2, 3, 0]] - corners
    following = sides[:, [1, 2, 3, 0]]
    return (sides[..., 0] * following[..., 1] > sides[..., 1] * following[..., 0]).all(1)


def _from_basis(corners: np.ndarray) -> np.ndarray:
    """Return the homographies that take the three unit vectors and their sum to the corners (B, 4, 2)."""
    columns = np.concatenate([corners, np.ones((len(corners), 4, 1))], 2).transpose(0, 2, 1)
    return columns[..., :3] * np.linalg.solve(columns[..., :3], columns[..., 3:]).transpose(0, 2, 1)
