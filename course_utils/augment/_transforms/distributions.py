"""The random draws that several transforms share."""

import math

import numpy as np

from .._engine.contract import Context

_BOX_ATTEMPTS = 10


def random_boxes(
    context: Context, scale: tuple[float, float], ratio: tuple[float, float], margin: int
) -> tuple[np.ndarray, np.ndarray]:
    """Search, as v2 does, for boxes with a share `scale` of the area and a width over height in `ratio`.

    Each sample takes the first of ten attempts whose sides are at least `margin` shorter than its image's.
    Returns the boxes (B, 4), as top, left, height and width, and for each sample whether any attempt fitted.
    """
    height, width = context.size if context.own_sizes is None else context.own_sizes.T[..., None]
    area = context.uniform(scale, _BOX_ATTEMPTS)
    area *= height * width
    aspect = np.exp(context.uniform((math.log(ratio[0]), math.log(ratio[1])), _BOX_ATTEMPTS))
    attempts = np.empty((2, context.count, _BOX_ATTEMPTS))
    heights, widths = np.divide(area, aspect, out=attempts[0]), np.multiply(area, aspect, out=attempts[1])
    np.rint(np.sqrt(attempts, out=attempts), out=attempts)
    fits = (np.minimum(heights, widths) > 0) & (heights <= height - margin) & (widths <= width - margin)
    first_fit = fits.argmax(1) + np.arange(0, fits.size, _BOX_ATTEMPTS)
    sides = attempts.reshape(2, -1).take(first_fit, 1)
    corner = context.uniform((0, 1), 2).T * (context.sizes.T + 1 - sides)
    return np.concatenate([corner, sides]).astype(np.int64).T, fits.take(first_fit)


def beta(context: Context, a: float | np.ndarray, b: float | np.ndarray) -> np.ndarray:
    """Draw from beta distributions, as an array (count, *shape of b)."""
    # torch's own takes no generator. NumPy promises that `RandomState` keeps its draws in every release.
    seed = context.integers(2**32).tolist()
    return np.random.RandomState(np.random.PCG64(seed)).beta(a, b, (context.count, *np.shape(b)))


def permutations(context: Context, length: int) -> np.ndarray:
    """Draw an order of `length` things for each sample."""
    return context.uniform((0, 1), length).argsort(1)
