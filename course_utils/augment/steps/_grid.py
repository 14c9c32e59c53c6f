"""Warps that are not affine."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ._base import Step, Warp, project
from ._chains import run
from ._pixels import Blur, Noise
from ._tensors import like, restore, sample_at

_BAND = 2**20  # pixels of a picture that are worked on at once, since each needs some 60 bytes meanwhile
_NEWTON_STEPS = 20
_TOLERANCE = 1e-3  # in pixels


@dataclass(kw_only=True)
class Grid(Warp):
    """A warp that says for each output pixel where in the input it comes from, in edge coordinates."""

    pads: bool = True
    bends: bool = True

    def sources(self, x: Tensor, y: Tensor, rows: slice) -> tuple[Tensor, Tensor]:
        """Return the sources (B, H, W) of the pixel centres `x` (W,) and `y` (H, 1) in some output `rows`."""
        raise NotImplementedError

    def run(self, planes: Tensor) -> Tensor:
        dtype = torch.float64 if planes.dtype == torch.float64 else torch.float32
        y, x = (torch.arange(side, device=planes.device, dtype=dtype) + 0.5 for side in self.size)
        source = planes if self.interpolation == "nearest-exact" else planes.to(dtype)
        result = planes.new_empty(*planes.shape[:2], *self.size)
        height = max(1, _BAND // self.size[1])
        for top in range(0, self.size[0], height):
            rows = slice(top, top + height)
            band = sample_at(source, *self.sources(x, y[rows, None], rows), self.interpolation, self.fill)
            result[:, :, rows] = restore(band, planes.dtype)
        return result


@dataclass(kw_only=True)
class Perspective(Grid):
    """A warp by homographies `matrices` (B, 3, 3), which map input to output edge coordinates."""

    matrices: np.ndarray

    def matrix(self, count: int) -> np.ndarray:
        return np.where(self.matrices[:, 2:, 2:] < 0, -self.matrices, self.matrices)  # with positive weights

    def inverse(self) -> np.ndarray:
        """Return the homographies from output to input coordinates."""
        return np.linalg.inv(self.matrices)

    def sources(self, x: Tensor, y: Tensor, rows: slice) -> tuple[Tensor, Tensor]:
        entries = like(self.inverse().transpose(1, 2, 0), x)
        x, y = project(entries[..., None, None], x, y)
        return x.nan_to_num(-9, -9, -9), y.nan_to_num(-9, -9, -9)  # the horizon shows nothing


@dataclass(kw_only=True)
class Displace(Grid):
    """A warp that reads each pixel from its own place plus `shifts` (B, H, W, 2), as (x, y) in pixels."""

    shifts: np.ndarray

    def matrix(self, count: int) -> np.ndarray:
        raise ValueError(
            "ElasticTransform has no inverse and no matrix: it may fold the picture over itself."
        )

    def sources(self, x: Tensor, y: Tensor, rows: slice) -> tuple[Tensor, Tensor]:
        shifts = like(self.shifts[:, rows], x)
        return x + shifts[..., 0], y + shifts[..., 1]

    def move(self, points: np.ndarray, count: int, rows: np.ndarray) -> np.ndarray:
        """Take points (N, 2), in edge coordinates, to the output. `rows` (N,) names the sample of each."""
        # The field leads from the output to the input, so a point's new place has to be solved for.
        known = np.isfinite(points).all(1)
        wanted = points[known]
        rows = rows[known]
        found, errors = self._solve(wanted, wanted, rows)
        # Near a fold, the method needs a better start.
        for index in np.flatnonzero(errors > _TOLERANCE):
            starts = self._nearest_sources(wanted[index], rows[index])
            tries, errors = self._solve(starts, wanted[[index] * len(starts)], rows[[index] * len(starts)])
            found[index] = tries[errors.argmin()]
        moved = points.copy()
        moved[known] = found
        return moved

    def _solve(
        self, start: np.ndarray, wanted: np.ndarray, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Find the places that are read from `wanted` by Newton's method. Also return how far each is off."""
        place = start
        for _ in range(_NEWTON_STEPS):
            source = self._source_of(place, rows)
            error = source - wanted
            if np.abs(error).max(initial=0) < _TOLERANCE / 2:
                break
            (a, c), (b, d) = ((self._source_of(place + h, rows) - source).T / 1e-4 for h in 1e-4 * np.eye(2))
            determinant = a * d - b * c
            determinant[determinant == 0] = 1
            step = np.stack([d * error[:, 0] - b * error[:, 1], a * error[:, 1] - c * error[:, 0]], 1)
            place = place - (step / determinant[:, None]).clip(-4, 4)
        return place.copy(), np.linalg.norm(self._source_of(place, rows) - wanted, axis=1)

    def _source_of(self, places: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Interpolate the field at `places` (N, 2). Beyond the picture it continues as at the border."""
        last = np.array(self.size[::-1]) - 1
        index = (places - 0.5).clip(0, last)
        low = index.astype(np.int64)
        (left, top), (right, bottom) = low.T, np.minimum(low + 1, last).T
        across, down = (index - low).T[..., None]
        upper = self.shifts[rows, top, left] * (1 - across) + self.shifts[rows, top, right] * across
        lower = self.shifts[rows, bottom, left] * (1 - across) + self.shifts[rows, bottom, right] * across
        return places + upper * (1 - down) + lower * down

    def _nearest_sources(self, point: np.ndarray, row: int) -> np.ndarray:
        """Return the 16 pixel centres, in the picture or beyond it, that are read from nearest to `point`."""
        reach = np.ceil(np.abs(self.shifts[row]).max()) + 2
        offsets = np.arange(-reach, reach + 1)
        centres = np.stack(np.meshgrid(offsets, offsets), -1).reshape(-1, 2) + np.floor(point) + 0.5
        distances = np.linalg.norm(self._source_of(centres, np.full(len(centres), row)) - point, axis=1)
        return centres[distances.argsort()[:16]]


@dataclass(kw_only=True)
class Elastic(Warp):
    """A `Displace` whose field is made where the pixels are, of noise from `seeds` (B, 2) for x and y.

    The weights `across` and `down` (B, 2, taps) smooth and scale it. Points and boxes cannot follow.
    """

    seeds: np.ndarray
    across: np.ndarray
    down: np.ndarray
    pads: bool = True
    bends: bool = True

    @property
    def options(self) -> list[list[Step]]:
        """The one list of steps that makes the field, from a plane of zeros for each seed."""
        across, down = (weights.reshape(-1, weights.shape[2]) for weights in (self.across, self.down))
        noise = Noise(seeds=self.seeds.ravel(), mean=0, sigma=1, clip=False, uniform=True)
        return [[noise, Blur(across=across, down=down)]]

    def shifts(self, device: torch.device, backend: Callable[[Tensor, list[Step]], Tensor]) -> Tensor:
        """Have `backend` make the field (B, H, W, 2)."""
        zeros = torch.zeros((), dtype=torch.float32, device=device).expand(self.seeds.size, 1, *self.size)
        return backend(zeros, self.options[0]).view(-1, 2, *self.size).movedim(1, -1)

    def run(self, planes: Tensor) -> Tensor:
        shifts: Any = self.shifts(planes.device, run)
        return Displace(shifts=shifts, size=self.size, interpolation=self.interpolation, fill=self.fill).run(
            planes
        )
