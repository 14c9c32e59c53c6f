"""The draws that several transforms share, and the checks that a transform makes on replayed ones."""

import math
from collections.abc import Sequence

import numpy as np

from .._engine.contract import Context, Draws

_BOX_ATTEMPTS = 10
_BOX_KEYS = ("top", "left", "height", "width")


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


def box_draws(boxes: np.ndarray) -> Draws:
    """Store boxes (B, 4) as four draws: top, left, height and width."""
    return {key: boxes[:, column] for column, key in enumerate(_BOX_KEYS)}


def drawn_boxes(draws: Draws, context: Context, name: str, min_side: int) -> np.ndarray:
    """Return the boxes (B, 4) in `draws`, which must lie in the image and have no side below `min_side`."""
    boxes = np.array([draws[key] for key in _BOX_KEYS]).T
    if context.replaying:
        corner, sides = boxes[:, :2], boxes[:, 2:]
        inside = (corner >= 0) & (sides >= min_side) & (corner <= context.sizes - sides)
        require(inside, name, "the box must lie inside the image")
    return boxes


def require_one_sample(context: Context, name: str) -> None:
    """Refuse a batch, for a transform whose output has a random size."""
    if context.count != 1:
        raise ValueError(
            f"{name} gives each sample its own size, so it cannot take a batch. Call it on single samples, "
            "or follow it with a step that fixes the size and pass the samples to the pipeline's collate. "
            "For one random size that a batch shares, see course_utils.ScaledBatchSampler."
        )


def require_order(order: np.ndarray, items: Sequence[int], name: str, key: str) -> None:
    require(np.sort(order) == items, name, f"{key} must rearrange {list(items)}")


def require(condition: np.ndarray | np.bool_ | bool, name: str, rule: str) -> None:
    """Refuse replayed parameters that no draw could have given, before a backend indexes with them."""
    if not (condition.all() if isinstance(condition, np.ndarray) else condition):
        raise ValueError(f"The params of {name} are out of range: {rule}.")
