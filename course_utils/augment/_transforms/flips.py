"""Horizontal and vertical flips."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..._core import validation
from ..._core.tree import Path, show
from ...keypoints import KeypointLayout, check_layout
from .._engine.contract import Context, Draws
from ..steps import Gather, Relabel, Step
from .base import BaseTransform


class _Flip(BaseTransform):
    _horizontal: bool

    def __init__(self, p: float = 0.5, layout: KeypointLayout | None = None) -> None:
        super().__init__()
        self.p = validation.number("p", p, 0, 1)
        self.layout = None if layout is None else check_layout(layout)
        self.swap: tuple[tuple[Path, Path], ...] | None = None

    def _draw(self, context: Context) -> Draws:
        return {"flip": context.chance(self.p)}

    def _steps(self, draws: Draws, context: Context) -> list[Step]:
        chosen = draws["flip"]
        height, width = context.size
        mirrors = int(chosen[0]) if len(chosen) == 1 else chosen.astype(np.int32)  # 1 if flipped, or else 0
        if self._horizontal:
            flip = Gather(size=context.size, left=mirrors * (width - 1), x_step=1 - 2 * mirrors, clamps=False)
        else:
            flip = Gather(size=context.size, top=mirrors * (height - 1), y_step=1 - 2 * mirrors, clamps=False)
        if context.sample and len(context.sample.targets) == 1 and not (self.swap or self.layout):
            return [flip]  # an image on its own has nothing to exchange
        relabel = Relabel(
            chosen=chosen, horizontal=self._horizontal, layout=self.layout, swap=self.swap or ()
        )
        return [flip, relabel]


class RandomHorizontalFlip(_Flip):
    """Mirror each sample left to right, at random.

    Args:
        p: The probability that a sample is mirrored.
        layout: A `KeypointLayout`. Keypoints need it, so that left and right points change places,
            with their visibility and with the channels of a target under a key such as `heatmaps`.
        swap: Pairs of keys that change places in a mirrored sample, such as
            `[("left", "right"), ("disparity", "disparity_right")]`. A disparity needs it. A tuple names a
            nested key. If images change places, every target needs a partner, which may be itself.

    Example:
        >>> import torch
        >>> from torchvision import tv_tensors
        >>> import course_utils as cu
        >>> from course_utils import augment as T
        >>> flip = T.RandomHorizontalFlip(p=1, layout=cu.KeypointLayout(["left_eye", "right_eye"]))
        >>> eyes = tv_tensors.KeyPoints([[7.0, 3.0], [1.0, 4.0]], canvas_size=(8, 10))
        >>> image, eyes = flip(torch.zeros(3, 8, 10), eyes)
        >>> eyes.tolist()  # x becomes 9 - x, and the two eyes change places
        [[8.0, 4.0], [2.0, 3.0]]
    """

    _horizontal = True

    def __init__(
        self, p: float = 0.5, layout: KeypointLayout | None = None, swap: Iterable[Any] | None = None
    ) -> None:
        super().__init__(p, layout)
        self.swap = None if swap is None else _check_swap(swap)


class RandomVerticalFlip(_Flip):
    """Mirror each sample top to bottom, at random. Stereo views keep their places.

    Args:
        p: The probability that a sample is mirrored.
        layout: A `KeypointLayout`. Keypoints need it, because any mirror exchanges left and right.

    Example:
        >>> import torch
        >>> from course_utils import augment as T
        >>> image = torch.tensor([[[1, 2], [3, 4]]], dtype=torch.uint8)
        >>> T.RandomVerticalFlip(p=1)(image).tolist()
        [[[3, 4], [1, 2]]]
    """

    _horizontal = False


def _check_swap(swap: Any) -> tuple[tuple[Path, Path], ...]:
    """Return pairs of paths, given several pairs of keys, a dict of them, or one pair."""
    if isinstance(swap, dict):
        pairs: list[Any] = list(swap.items())
    elif isinstance(swap, Iterable):
        pairs = list(swap)
    else:
        pairs = [swap]
    if len(pairs) == 2 and not isinstance(swap, str) and all(isinstance(key, str | int) for key in pairs):
        pairs = [pairs]  # one pair, given without a list around it
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise ValueError(f"swap must hold pairs of keys, such as [('left', 'right')]; got {swap!r}.")
    paths = [key if isinstance(key, tuple) else (key,) for pair in pairs for key in pair]
    for position, path in enumerate(paths):
        if any(_overlap(path, earlier) for earlier in paths[: position - position % 2]):
            raise ValueError(f"swap names {show(path)} twice. A key can have only one partner.")
    return tuple(zip(paths[::2], paths[1::2], strict=True))


def _overlap(first: Path, second: Path) -> bool:
    """Whether the paths are equal, or one leads into the other."""
    return first[: len(second)] == second[: len(first)]
