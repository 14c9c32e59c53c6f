"""Which keypoint is the mirror image of which, and the flip that uses it."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

import torch
from torch import Tensor

from ._core import pairing, validation
from ._core.presets import COCO17, IBUG68_PAIRS, KAGGLE15
from .targets import unwrap, wrap

__all__ = ["KeypointLayout", "flip_keypoints"]


class KeypointLayout:
    """The names of K keypoints, and the partner that each one changes places with in a mirror.

    Pairs are found from the names, in spellings such as `left_eye`, `l_eye`, `eye_L`, `leftEye`, `LEye`,
    `lefteye` and `paw_FL`. A name with no side is its own partner, and a side with no partner is a
    `ValueError`. So are names that only look sided, such as `ear1` and `ear2`. With no
    pairs, a flip only mirrors the points. A layout cannot be changed, and `len` gives K.

    Args:
        names: The name of each point, in order.

    Example:
        >>> import course_utils as cu
        >>> layout = cu.KeypointLayout(["left_eye", "right_eye", "nose"])
        >>> layout.flip_index
        [1, 0, 2]
    """

    def __init__(self, names: Iterable[str]) -> None:
        if isinstance(names, str):
            raise TypeError(f"names must be a list of names, got {names!r}. Did you mean .preset({names!r})?")
        self._names = tuple(names)
        if not self._names or not all(isinstance(name, str) for name in self._names):
            raise ValueError(
                f"names must be one or more strings, got {list(self._names)}. "
                "For numbered points use KeypointLayout.from_pairs."
            )
        self._flip_index = pairing.find_partners(self._names)
        if doubtful := pairing.doubtful_names(self._names, self._flip_index):
            raise ValueError(
                f"The points {', '.join(doubtful)} look as if they have sides, but their names do not say "
                "which are partners. Put left and right in their names, or give all the pairs, if there are "
                "any, with KeypointLayout.from_pairs."
            )

    @classmethod
    def from_pairs(cls, count: int, pairs: Iterable[Sequence[int]]) -> Self:
        """Make a layout of numbered points, from the pairs that change places in a mirror.

        Args:
            count: The number of points.
            pairs: Pairs of indices, such as `[(0, 1)]`. A point that is in no pair keeps its place.

        Example:
            >>> import course_utils as cu
            >>> cu.KeypointLayout.from_pairs(3, [(0, 2)]).flip_index
            [2, 1, 0]
        """
        count = validation.integer("count", count)
        partners = list(range(count))
        for pair in pairs:
            pair = validation.plain(pair)
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise ValueError(f"pairs must hold pairs of indices, such as [(0, 1)]; got {pair!r} in it.")
            a, b = (validation.integer("An index in pairs", index, low=0) for index in pair)
            if a == b or max(a, b) >= count:
                raise ValueError(f"The pair {a, b} must name two different points from 0 to {count - 1}.")
            if partners[a] != a or partners[b] != b:
                raise ValueError(f"The pair {a, b} uses a point that is already in another pair.")
            partners[a], partners[b] = b, a
        layout = cls(str(index) for index in range(count))
        layout._flip_index = tuple(partners)
        return layout

    @classmethod
    def from_flip_index(cls, indices: Sequence[int]) -> Self:
        """Make a layout of numbered points from the partner of each, as YOLO's `flip_idx` lists them.

        Args:
            indices: For each point, the index of its partner, or its own index if it has none.

        Example:
            >>> import course_utils as cu
            >>> cu.KeypointLayout.from_flip_index([0, 2, 1, 4, 3])
            KeypointLayout(5 points, 2 pairs)
        """
        indices = validation.plain(indices)
        if isinstance(indices, str) or not isinstance(indices, Sequence) or not indices:
            raise TypeError(f"indices must be a list with an index for each point, got {indices!r}.")
        partners = [validation.integer(f"indices[{k}]", index, low=0) for k, index in enumerate(indices)]
        for point, partner in enumerate(partners):
            if partner >= len(partners):
                raise ValueError(
                    f"indices[{point}] is {partner}, but the points run from 0 to {len(partners) - 1}."
                )
        for point, partner in enumerate(partners):
            if partners[partner] != point:
                raise ValueError(
                    f"indices[{point}] is {partner}, so indices[{partner}] must be {point}, but it is "
                    f"{partners[partner]}. Two flips must bring every point back."
                )
        return cls.from_pairs(len(partners), [pair for pair in enumerate(partners) if pair[0] < pair[1]])

    @classmethod
    def preset(cls, name: str) -> Self:
        """Return the layout of a well-known dataset.

        Args:
            name: "kaggle15" (faces), "coco17" (people) or "ibug68" (faces).

        Example:
            >>> import course_utils as cu
            >>> cu.KeypointLayout.preset("coco17")
            KeypointLayout(17 points, 8 pairs)
        """
        if name == "ibug68":
            return cls.from_pairs(68, IBUG68_PAIRS)
        if name == "kaggle15":
            return cls(KAGGLE15)
        if name == "coco17":
            return cls(COCO17)
        raise ValueError(f"There is no preset {name!r}. Choose 'kaggle15', 'coco17' or 'ibug68'.")

    @property
    def names(self) -> list[str]:
        """The name of each point, in order."""
        return list(self._names)

    @property
    def flip_index(self) -> list[int]:
        """The partner of each point: after a flip, point `k` is the old point `flip_index[k]`."""
        return list(self._flip_index)

    def __len__(self) -> int:
        return len(self._names)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, KeypointLayout) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self._names, self._flip_index))

    def __repr__(self) -> str:
        pairs = [(index, partner) for index, partner in enumerate(self._flip_index) if index < partner]
        summary = f"{len(pairs)} pairs" if pairs else "mirror only"
        return f"KeypointLayout({len(self)} points, {summary})"


def flip_keypoints(points: Any, width: int, layout: KeypointLayout) -> Tensor:
    """Mirror keypoints left to right, and let the partners in `layout` change places.

    Points are pixel indices, so x becomes `width - 1 - x`. The result is a new tensor, which is a
    `tv_tensors.KeyPoints` if `points` is. Integers become int64.

    Args:
        points: The (x, y) of each point, with shape (..., K, 2).
        width: The width of the image in pixels.
        layout: The layout of the K points.

    Example:
        The first point is still the left eye afterwards: it is the mirror image of the old right eye.

        >>> import course_utils as cu
        >>> layout = cu.KeypointLayout(["left_eye", "right_eye", "nose"])
        >>> cu.flip_keypoints([[70, 30], [40, 32], [55, 50]], 100, layout).tolist()
        [[59, 32], [29, 30], [44, 50]]
    """
    check_layout(layout)
    width = validation.integer("width", width)
    tensor = _as_tensor(points)
    if tensor.shape[-2:] != (len(layout), 2):
        raise ValueError(
            f"points must have shape (..., {len(layout)}, 2) for this layout, got {tuple(tensor.shape)}. "
            "Reshape a flat row of coordinates with .unflatten(-1, (-1, 2))."
        )
    if hasattr(points, "canvas_size") and points.canvas_size[1] != width:
        raise ValueError(f"width is {width}, but the points' canvas is {points.canvas_size[1]} wide.")
    if not tensor.is_floating_point():
        tensor = tensor.long()  # a narrow integer type would wrap around
    x, y = tensor[..., layout.flip_index, :].unbind(-1)
    return wrap(torch.stack([width - 1 - x, y], dim=-1), points)


def check_layout(layout: Any) -> KeypointLayout:
    """Return `layout`, or raise an error that says how to make one."""
    if not isinstance(layout, KeypointLayout):
        raise TypeError(
            f"layout must be a KeypointLayout, got {layout!r}. "
            "Make one with KeypointLayout(names), .from_pairs(count, pairs), .from_flip_index(indices) or "
            ".preset(name)."
        )
    return layout


def _as_tensor(points: Any) -> Tensor:
    """Return the points as a plain tensor, whatever torch's default device and dtype are."""
    if isinstance(points, Tensor):
        return unwrap(points)
    tensor = torch.as_tensor(points, device="cpu")
    if isinstance(points, Sequence) and tensor.dtype == torch.get_default_dtype():
        return torch.tensor(points, dtype=torch.float32, device="cpu")
    return tensor
