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

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+")
_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}


class KeypointLayout:
    """The names of K keypoints, and the partner that each one changes places with in a mirror.

    Pairs are found from `names`, in spellings such as `left_eye`, `l_eye`, `eye_L`, `leftEye`, `LEye` and
    `lefteye`. A name with no side is its own partner, and a side with no partner is a `ValueError`. With no
    pairs, a flip only mirrors the points. A layout cannot be changed, and `len` gives K.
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
        """Make a layout of `count` numbered points, from the index `pairs` that change places.

        A point that is in no pair keeps its place.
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
        """Return a well-known layout: "kaggle15" (faces), "coco17" (people) or "ibug68" (faces)."""
        if name == "ibug68":
            return cls.from_pairs(68, IBUG68_PAIRS)
        if name in ("kaggle15", "coco17"):
            return cls(KAGGLE15 if name == "kaggle15" else COCO17)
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
        pairs = sum(index < partner for index, partner in enumerate(self._flip_index))
        return f"KeypointLayout({len(self)} points, {f'{pairs} pairs' if pairs else 'mirror only'})"


def flip_keypoints(points: Any, width: int, layout: KeypointLayout) -> Tensor:
    """Mirror keypoints left to right, and let the partners in `layout` change places.

    `points` has shape (..., K, 2) and holds (x, y) as pixel indices, so in an image `width` pixels wide, x
    becomes `width - 1 - x`. Returns a new tensor, which is a `tv_tensors.KeyPoints` if `points` is. Integers
    become int64.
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
    if not isinstance(layout, KeypointLayout):
        raise TypeError(
            f"layout must be a KeypointLayout, got {layout!r}. "
            "Make one with KeypointLayout(names), .from_pairs(count, pairs) or .preset(name)."
        )
    return layout


def _find_partners(names: tuple[str, ...]) -> tuple[int, ...]:
    words = [tuple(word.lower() for word in _WORDS.findall(name)) or (name,) for name in names]
    index_of: dict[tuple[str, ...], int] = {}
    for index, key in enumerate(words):
        if index_of.setdefault(key, index) != index:
            raise ValueError(f"names holds the same name twice: {names[index_of[key]]!r}, {names[index]!r}.")
    partners = []
    for index, key in enumerate(words):
        certain = tuple(_other_side(word) for word in key)
        guesses = [certain] if certain != key else _run_together(key)
        partner = next((index_of[guess] for guess in guesses if guess in index_of), index)
        if certain != key and partner == index:
            raise ValueError(
                f"{names[index]!r} names a side, but there is no {'_'.join(certain)!r} to pair it with. "
                "Check the spelling, or give the pairs yourself with KeypointLayout.from_pairs."
            )
        partners.append(partner)
    for index, partner in enumerate(partners):
        if partners[partner] != index:
            raise ValueError(f"The partner of {names[index]!r} is ambiguous. Use KeypointLayout.from_pairs.")
    return tuple(partners)


def _other_side(word: str) -> str:
    if word in _OTHER_SIDE:
        return _OTHER_SIDE[word]
    return re.sub(r"^(left|right)", lambda match: _OTHER_SIDE[match[0]], word)


def _run_together(key: tuple[str, ...]) -> list[tuple[str, ...]]:
    """Partners of "lwrist" or "earleft". They count only if present, since "lip" and "upright" have none."""
    return [
        (*key[:at], other, *key[at + 1 :])
        for at, word in enumerate(key)
        for side in (r"(left|right)$", r"^[lr]")
        if (other := re.sub(side, lambda match: _OTHER_SIDE[match[0]], word)) != word
    ]
