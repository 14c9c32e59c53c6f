"""The grid of pictures with their targets, for `show`, the lessons and the audit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .drawing import Boxes, Points


@dataclass
class Cell:
    """One picture of a grid, with what is drawn on it."""

    picture: np.ndarray
    """(H, W, C), or (H, W) values that `colouring` turns into colours."""
    title: str = ""
    targets: list[Boxes | Points] = field(default_factory=list)
    size: Sequence[int] | None = None
    """The (height, width) that the targets refer to, if the picture has been reduced."""
    colouring: dict[str, Any] = field(default_factory=dict)
    """Further arguments for `imshow`."""


def draw_grid(
    figure: Figure,
    cells: Sequence[Cell | None],
    columns: int,
    window: Sequence[float] | None = None,
    **title_style: Any,
) -> list[Axes]:
    """Draw the cells row by row, and return their axes. None leaves a gap.

    `window` is the part of each picture to show, as (left, right, top, bottom).
    """
    places = figure.add_gridspec(math.ceil(len(cells) / columns), columns)
    drawn = []
    for index, cell in enumerate(cells):
        if cell is None:
            continue
        axes = figure.add_subplot(places[index])
        height, width = cell.size or cell.picture.shape[:2]
        whole = (-0.5, width - 0.5, height - 0.5, -0.5)
        axes.imshow(cell.picture, origin="upper", extent=whole, **cell.colouring)
        if window:
            axes.set(xlim=window[:2], ylim=(window[3], window[2]))
        axes.autoscale(False)
        axes.set(xticks=[], yticks=[], frame_on=False)
        axes.set_title(cell.title, **title_style)
        for target in cell.targets:
            target.draw(axes)
        drawn.append(axes)
    return drawn
