"""Drawn parameters, and the checks that a transform makes on replayed ones."""

import torch
from torch import Tensor

Draws = dict[str, Tensor]
_BOX_KEYS = ("top", "left", "height", "width")


def box_draws(boxes: Tensor) -> Draws:
    """Store boxes (B, 4) as four draws: top, left, height and width."""
    return dict(zip(_BOX_KEYS, boxes.T, strict=True))


def drawn_boxes(draws: Draws, size: tuple[int, int], name: str, min_side: int) -> Tensor:
    """Return the boxes (B, 4) in `draws`, which must lie in the image and have no side below `min_side`."""
    boxes = torch.stack([draws[key] for key in _BOX_KEYS], 1)
    corner, sides = boxes[:, :2], boxes[:, 2:]
    inside = (corner >= 0) & (sides >= min_side) & (corner <= torch.tensor(size) - sides)
    require(inside, name, "the box must lie inside the image")
    return boxes


def require(condition: Tensor, name: str, rule: str) -> None:
    """Refuse replayed parameters that no draw could have given, before a backend indexes with them."""
    if not condition.all():
        raise ValueError(f"The params of {name} are out of range: {rule}.")
