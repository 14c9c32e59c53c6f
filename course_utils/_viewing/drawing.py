"""Drawing boxes and keypoints on matplotlib axes, where the centre of the first pixel is at (0, 0)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Polygon
from matplotlib.patheffects import withStroke

from ..keypoints import KeypointLayout
from .colours import GREEN, ORANGE, PINK, SKY

PRESET_BY_LENGTH = {15: "kaggle15", 17: "coco17", 68: "ibug68"}
_IBUG68_LOWER_LIP = (*range(55, 60), *range(65, 68))  # numbered from left to right, unlike the rest
_MARKERS = {
    "left": (ORANGE, "^"),
    "right": (SKY, "s"),
    "first of a pair": (GREEN, "v"),
    "second of a pair": (PINK, "D"),
    "centre": ("white", "o"),
    "point": ("white", "o"),
}


@dataclass
class Boxes:
    """The corners of N boxes as (N, 4, 2) in edge coordinates, with a text and a colour for each."""

    corners: np.ndarray
    texts: Sequence[str]
    colours: Sequence[str]

    def draw(self, axes: Axes) -> None:
        left, right = axes.get_xlim()
        bottom, top = axes.get_ylim()
        for box, text, colour in zip(self.corners - 0.5, self.texts, self.colours, strict=True):
            if not np.isfinite(box).all():
                continue
            outline = withStroke(linewidth=3, foreground="black")  # for a picture of the box's own colour
            axes.add_patch(Polygon(box, fill=False, edgecolor=colour, linewidth=1.6, path_effects=[outline]))
            if not text:
                continue
            # A box that is partly outside keeps its text in view, and so does one at the right edge.
            x, y = np.clip(box[box.sum(1).argmin()], (left, top), (right, bottom))
            x, side = (right, "right") if x > left + 0.85 * (right - left) else (x, "left")
            background = {"facecolor": colour, "edgecolor": "none", "pad": 1}
            # Above its box, a text does not hide a small object.
            anchor = "bottom" if y - top > 0.08 * (bottom - top) else "top"
            axes.text(x, y, text, size=8, color="black", ha=side, va=anchor, bbox=background, clip_on=True)


@dataclass
class Points:
    """Points (..., K, 2), with a colour, a shape and a legend entry for each side."""

    xy: np.ndarray
    size: float
    layout: KeypointLayout | None = None
    prefix: str = ""

    def draw(self, axes: Axes) -> None:
        count = self.xy.shape[-2]
        layout = self.layout
        if layout is None and count in PRESET_BY_LENGTH:
            layout = KeypointLayout.preset(PRESET_BY_LENGTH[count])
        if layout is not None and len(layout) != count:
            raise ValueError(f"layout has {len(layout)} points, but the keypoints have {count}.")
        sides = np.array(["point"] * count if layout is None else _sides(layout))
        for side, (colour, marker) in _MARKERS.items():
            if side in sides.tolist():
                x, y = self.xy[..., sides == side, :].reshape(-1, 2).T
                label = self.prefix + side
                axes.scatter(x, y, self.size, colour, marker=marker, edgecolors="black", lw=0.6, label=label)


def legend_markers(figure: Figure) -> dict[str, Artist]:
    """Return one marker of each kind that `Points` have put into the figure, by its label."""
    found: dict[str, Artist] = {}
    for axes in figure.axes:
        markers, labels = axes.get_legend_handles_labels()
        found |= zip(labels, markers, strict=True)
    return found


def _sides(layout: KeypointLayout) -> list[str]:
    """Name each point's side. Partners are left and right if their names first differ in an l and an r."""
    names = [name.lower() for name in layout.names]
    is_ibug68 = layout == KeypointLayout.preset("ibug68")
    sides = []
    for index, partner in enumerate(layout.flip_index):
        letters = zip(names[index], names[partner], strict=False)
        difference = next((own + other for own, other in letters if own != other), "")
        if index == partner:
            sides.append("centre")
        elif difference in ("lr", "rl"):
            sides.append("left" if difference == "lr" else "right")
        elif is_ibug68:
            sides.append("left" if (index < partner) == (index in _IBUG68_LOWER_LIP) else "right")
        else:
            sides.append("first of a pair" if index < partner else "second of a pair")
    return sides
