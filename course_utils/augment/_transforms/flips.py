"""Mirrors."""

from collections.abc import Iterable
from typing import Any

import torch

from ..._core import validation
from ..._core.tree import Path, show
from ...keypoints import KeypointLayout, check_layout
from .._engine.params import Draws
from ..steps import Gather, Relabel, Size, Step, axis_matrix
from .base import Transform, uniform


class _Flip(Transform):
    _horizontal: bool

    def __init__(self, p: float = 0.5, layout: KeypointLayout | None = None) -> None:
        super().__init__()
        self.p = validation.number("p", p, 0, 1)
        self.layout = None if layout is None else check_layout(layout)
        self.swap: tuple[tuple[Path, Path], ...] | None = None

    def _draw(self, count: int, size: Size, generator: torch.Generator | None) -> Draws:
        return {"flip": uniform((0, 1), count, generator) < self.p}

    def _describe(self, draws: Draws, count: int, size: Size) -> list[Step]:
        chosen, (height, width) = draws["flip"], size
        x, y = (chosen.long() * (self._horizontal == horizontal) for horizontal in (True, False))
        mirror = Gather(
            matrix=axis_matrix(1 - 2 * x, x * width, 1 - 2 * y, y * height, count),
            size=size,
            rows=(y[:, None] * (height - 1) - torch.arange(height)).abs(),
            columns=(x[:, None] * (width - 1) - torch.arange(width)).abs(),
        )
        names = Relabel(chosen=chosen, horizontal=self._horizontal, layout=self.layout, swap=self.swap or ())
        return [mirror, names]


class RandomHorizontalFlip(_Flip):
    """Mirror each sample left to right, at random.

    Args:
        p: The probability that a sample is mirrored.
        layout: A `KeypointLayout`. Keypoints need it, so that left and right points and their visibility
            change places.
        swap: Pairs of keys that change places in a mirrored sample, such as
            `[("left", "right"), ("disparity", "disparity_right")]`. A disparity needs it. A tuple names a
            nested key.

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
    given = list(swap.items() if isinstance(swap, dict) else swap) if isinstance(swap, Iterable) else [swap]
    if len(given) == 2 and not isinstance(swap, str) and all(isinstance(key, str | int) for key in given):
        given = [given]
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in given):
        raise ValueError(f"swap must hold pairs of keys, such as [('left', 'right')]; got {swap!r}.")
    keys = [key if isinstance(key, tuple) else (key,) for pair in given for key in pair]
    for position, key in enumerate(keys):
        if any(key[: len(other)] == other[: len(key)] for other in keys[:position]):
            raise ValueError(f"swap names {show(key)} twice. A key can have only one partner.")
    return tuple(zip(keys[::2], keys[1::2], strict=True))
