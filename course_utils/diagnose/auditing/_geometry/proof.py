"""The picture that shows a finding, as a PNG file."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from torchvision.tv_tensors import KeyPoints

from ...._viewing.colours import ORANGE
from ...._viewing.grid import Cell, draw_grid
from .coordinates import Format
from .views import Annotation


def draw(
    targets: list[Annotation], form: Format, slots: Sequence[int] = (), other: str = "Another read"
) -> bytes:
    """Draw one or two reads with their targets' outlines, and write the numbers of these keypoint slots."""
    cells = [
        Cell(np.moveaxis(target.frames[0].colour, 0, 2) * np.ones(3), title, size=target.frames[0].size[::-1])
        for target, title in zip(targets, ("One read", other), strict=False)
    ]
    figure = Figure((3 * len(cells), 3.2), dpi=90, layout="constrained", facecolor="white")
    for target, axes in zip(targets, draw_grid(figure, cells, len(cells), color="black"), strict=True):
        x, y = form.outline(target).T - 0.5
        axes.scatter(x, y, 20 if target.kind is KeyPoints else 2, ORANGE)
        for slot in set(slots) & set(range(target.values.shape[1])):
            axes.annotate(str(slot), form.pixels(target)[0, slot], color="black", backgroundcolor="white")
        axes.autoscale()  # this widens the axes for a target outside the image
    file = io.BytesIO()
    figure.savefig(file, format="png", metadata={"Software": None})
    return file.getvalue()
