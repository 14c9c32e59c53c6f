"""Which keypoint is the mirror image of which, and the flip that uses it."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, Self

import torch
from torch import Tensor

from ._core import validation
from ._core.presets import COCO17, IBUG68_PAIRS, KAGGLE15
from .targets import unwrap, wrap

__all__ = ["KeypointLayout", "flip_keypoints"]

# Splits a name into words and numbers: "frontLeft_paw2" into front, Left, paw and 2, and "LEye" into L, Eye.
_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+")
_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}


class KeypointLayout:
    """The names of K keypoints, and the partner that each one changes places with in a mirror.

    Pairs are found from the names, in spellings such as `left_eye`, `l_eye`, `eye_L`, `leftEye`, `LEye` and
    `lefteye`. A name with no side is its own partner, and a side with no partner is a `ValueError`. With no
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
        self._flip_index = _find_partners(self._names)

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
    tensor = unwrap(torch.as_tensor(points))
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
            "Make one with KeypointLayout(names), .from_pairs(count, pairs) or .preset(name)."
        )
    return layout


def _find_partners(names: tuple[str, ...]) -> tuple[int, ...]:
    """Return, for each name, the index of the name on the other side, or its own index if it has no side."""
    index_of: dict[tuple[str, ...], int] = {}
    for index, name in enumerate(names):
        words = _split_words(name)
        if words in index_of:
            raise ValueError(f"names holds the same name twice: {names[index_of[words]]!r}, {name!r}.")
        index_of[words] = index

    partners = []
    for words, index in index_of.items():
        mirrored = tuple(_other_side(word) for word in words)
        if mirrored == words:  # no word is clearly a side
            found = [index_of[guess] for guess in _guess_partners(words) if guess in index_of]
            partners.append(found[0] if found else index)
        elif mirrored in index_of:
            partners.append(index_of[mirrored])
        else:
            raise ValueError(
                f"{names[index]!r} names a side, but there is no {'_'.join(mirrored)!r} to pair it with. "
                "Check the spelling, or give the pairs yourself with KeypointLayout.from_pairs."
            )

    for index, partner in enumerate(partners):
        if partners[partner] != index:
            raise ValueError(f"The partner of {names[index]!r} is ambiguous. Use KeypointLayout.from_pairs.")
    return tuple(partners)


def _split_words(name: str) -> tuple[str, ...]:
    """Return the name's words in lower case. A name without letters or digits counts as one word."""
    words = tuple(word.lower() for word in _WORDS.findall(name))
    return words or (name,)


def _other_side(word: str) -> str:
    """Mirror a word that clearly names a side, such as "l" or "lefteye". Any other word stays as it is."""
    if word in _OTHER_SIDE:
        return _OTHER_SIDE[word]
    return _swap_side(r"^(left|right)", word)


def _guess_partners(words: tuple[str, ...]) -> list[tuple[str, ...]]:
    """List the partners that a name would have if a side were joined to a word, as in "lwrist" or "earleft".

    A guess counts only if the layout holds that name, because "lip" and "upright" look the same.
    """
    guesses = []
    for position, word in enumerate(words):
        for pattern in (r"(left|right)$", r"^[lr]"):
            swapped = _swap_side(pattern, word)
            if swapped != word:
                guesses.append((*words[:position], swapped, *words[position + 1 :]))
    return guesses


def _swap_side(pattern: str, word: str) -> str:
    return re.sub(pattern, lambda match: _OTHER_SIDE[match[0]], word)
