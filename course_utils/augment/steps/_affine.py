"""Warping by a matrix."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ._base import Warp, compact
from ._tensors import restore, sample_at, upload


@dataclass(kw_only=True)
class Affine(Warp):
    """A warp by any invertible `matrices` (B, 3, 3), which map input to output edge coordinates.

    `tilts` says that some draw could turn the picture's rows away from the horizontal. If `pads` is False,
    the output lies within the input, and the border does not fade into `fill`.
    """

    matrices: np.ndarray
    tilts: bool = True
    pads: bool = True

    def matrix(self, count: int) -> np.ndarray:
        return self.matrices

    def inverse(self) -> np.ndarray:
        """Return the matrices (B, 2, 3) from output to input coordinates."""
        # The arithmetic is written out, so that a tie between two pixels falls the same way on any machine.
        a, b, x, c, d, y = compact(self.matrices.reshape(-1, 9)[:, :6])
        entries = np.array([d, -b, b * y - d * x, -c, a, c * x - a * y], np.float64)
        entries /= a * d - b * c
        return entries.T.reshape(-1, 2, 3)

    def run(self, planes: Tensor) -> Tensor:
        height, width = planes.shape[-2:]
        dtype = torch.float32
        if self.interpolation != "nearest-exact":
            dtype = torch.promote_types(planes.dtype, dtype)
        inverse = upload(self.inverse(), planes.device, dtype)[..., None, None]
        y, x = (torch.arange(side, device=planes.device, dtype=dtype) + 0.5 for side in self.size)
        x, y = (inverse[:, k, 0] * x + inverse[:, k, 1] * y[:, None] + inverse[:, k, 2] for k in (0, 1))
        if not self.pads:
            x, y = x.clamp(0.5, width - 0.5), y.clamp(0.5, height - 0.5)
        result = sample_at(planes, x, y, self.interpolation, self.fill)
        if self.interpolation == "nearest-exact":
            return result
        if planes.is_floating_point() and (whole := self._moves_whole_pixels()).any():
            # grid_sample lets inf and NaN into neighbours that give them no weight.
            moved = self.replace(interpolation="nearest-exact").run(planes)
            spoiled = upload(whole, planes.device)[:, None, None, None] & ~result.isfinite()
            result = torch.where(spoiled, moved, result)
        return restore(result, planes.dtype)

    def _moves_whole_pixels(self) -> np.ndarray:
        """(B,): whether each output pixel is centred on an input pixel, as after a turn by a right angle."""
        inverse = self.inverse()
        inverse[:, :, 2] += (inverse[:, :, :2].sum(2) - 1) / 2  # from edge coordinates to pixel indices
        return (np.abs(inverse - inverse.round()) < 1e-9).all((1, 2))
