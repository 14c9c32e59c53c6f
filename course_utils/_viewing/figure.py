"""The figure that `show` returns: a grid of panels, a legend and notes."""

import math
import textwrap
import warnings
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from ..keypoints import KeypointLayout
from .colours import PALETTE
from .drawing import PRESET_BY_LENGTH, Points, legend_markers
from .grid import Cell, draw_grid
from .painting import Painter
from .panels import Panel, make_panels
from .splitting import split_pictures

# These sizes are in inches.
FIGURE_WIDTH = 10
MIN_FIGURE_WIDTH = 5
MAX_PANEL_HEIGHT = 5
LINE_HEIGHT = 0.19
_NOT_SHOWN = "Not shown: "


class BatchFigure(Figure):
    """A figure that a notebook displays once, even where it is also the value of the cell."""

    def _repr_html_(self) -> None:
        plt.close(self)  # or pyplot would display it again at the end of the cell


def draw_batch(batch: Any, layout: KeypointLayout | None, max_images: int, title: str = "") -> Figure:
    """Draw the first `max_images` samples, and display the figure."""
    samples = split_pictures(batch)
    notes = (
        [f"These are the first {max_images} of {len(samples)} pictures."] if len(samples) > max_images else []
    )
    groups = [make_panels(sample, notes) for sample in samples[:max_images]]
    panels = [panel for group in groups for panel in group]
    painter = Painter(panels, notes)
    notes += [note for panel in panels for note in _coordinate_notes(panel, layout)]

    # The first figure makes a notebook's backend change settings, which rc_context would change back.
    figure = plt.figure(FigureClass=BatchFigure, layout="constrained")
    try:
        with plt.rc_context({"text.parse_math": False, "text.usetex": False}):  # a label may hold a "$"
            _arrange(figure, groups, painter, layout)
            _add_key(figure, painter, notes, title)
    except BaseException:
        plt.close(figure)
        raise
    if not plt.isinteractive():  # in a notebook, and after plt.ion(), the figure appears by itself
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # there may be no screen
            plt.show()
        plt.close(figure)
    return figure


def _coordinate_notes(panel: Panel, layout: KeypointLayout | None) -> list[str]:
    notes = []
    height, width = panel.pixels.shape[-2:]
    for points in panel.points:
        preset = PRESET_BY_LENGTH.get(points.shape[-2])
        if layout is None and preset:
            notes.append(f"The sides of the keypoints are those of {preset}. For others, pass layout=.")
        elif layout is None:
            notes.append("Pass layout= to see which keypoints are left and which are right.")
        if ((points < -0.5) | (points >= (width, height))).any():
            notes.append("Some keypoints lie outside the picture.")
    for boxes in panel.boxes:
        if ((boxes.corners.max(1) <= 0) | (boxes.corners.min(1) >= (width, height))).any():
            notes.append("Some boxes lie wholly outside the picture.")
        if not np.isfinite(boxes.corners).all():
            notes.append("Some boxes hold NaN or infinity, and are left out.")
    return notes


def _arrange(
    figure: Figure, groups: list[list[Panel]], painter: Painter, layout: KeypointLayout | None
) -> None:
    """Draw the samples row by row, with the panels of each side by side, and give the figure its size."""
    panels = [panel for group in groups for panel in group]
    per_sample = max(map(len, groups))
    sizes = np.array([panel.pixels.shape[-2:] for panel in panels])
    aspect = float(np.clip(np.median(sizes[:, 0] / sizes[:, 1]), 0.2, 3))
    is_small = sizes.max() <= 64
    if is_small or len(groups) > 32:
        wanted = 8
    elif aspect < 0.45 or (len(panels) == 4 and sizes.max() > 256):
        wanted = 2
    else:
        wanted = 4
    columns = per_sample * min(len(groups), max(1, wanted // per_sample))
    rows = math.ceil(per_sample * len(groups) / columns)
    width = min(FIGURE_WIDTH / columns, (2.5 if is_small else MAX_PANEL_HEIGHT) / max(0.7, aspect))
    caption_height = LINE_HEIGHT * max(len(panel.caption) for panel in panels)
    figure.set_size_inches(
        max(columns * width, MIN_FIGURE_WIDTH), rows * (width * aspect + caption_height + 0.1)
    )

    cells: list[Cell | None] = []
    for group in groups:
        for panel in group:
            picture = (painter.paint(panel) * 255).round().astype(np.uint8)
            points = [Points(xy, width * (6 if xy[..., 0].size > 30 else 12), layout) for xy in panel.points]
            title = "\n".join(panel.caption)
            cells.append(Cell(picture, title, [*panel.boxes, *points], panel.pixels.shape[1:]))
        cells += [None] * (per_sample - len(group))
    draw_grid(figure, cells, columns, size=9 if width > 2 else 7)


def _add_key(figure: Figure, painter: Painter, notes: list[str], title: str) -> None:
    """Add the title, and below the panels the legend and the notes. The figure grows to hold them."""
    width, height = figure.get_size_inches()
    handles = legend_markers(figure)
    if len(painter.mask_colours) > len(PALETTE):
        notes.append(f"The masks hold {len(painter.mask_colours)} ids besides 0, so colours repeat.")
    else:
        for value, colour in painter.mask_colours.items():
            handles[f"mask {value}"] = Patch(facecolor=colour, edgecolor="black", linewidth=0.5)
    lines = [line for note in _tidy(notes) for line in textwrap.wrap(note, int(width * 14))]
    legend_columns = int(width / 1.2)

    notes_height = LINE_HEIGHT * 0.85 * len(lines) + 0.1
    legend_height = (LINE_HEIGHT + 0.02) * math.ceil(len(handles) / legend_columns) + 0.05
    height += notes_height + legend_height + (2 * LINE_HEIGHT if title else 0)
    figure.set_size_inches(width, height)
    footer = (notes_height + legend_height) / height
    figure.set_layout_engine("constrained", rect=(0, footer, 1, 1 - footer))
    if lines:
        figure.text(0.5, 0.05 / height, "\n".join(lines), size=9, ha="center", va="bottom")
    if handles:
        anchor = (0.5, notes_height / height)
        style = {"ncols": legend_columns, "fontsize": 9, "frameon": False, "borderaxespad": 0}
        figure.legend(handles.values(), handles, loc="lower center", bbox_to_anchor=anchor, **style)
    if title:
        figure.suptitle(title)


def _tidy(notes: list[str]) -> list[str]:
    """Give each note once, and join those on what is not shown into one."""
    distinct = list(dict.fromkeys(notes))
    hidden = [note.removeprefix(_NOT_SHOWN) for note in distinct if note.startswith(_NOT_SHOWN)]
    kept = [note for note in distinct if not note.startswith(_NOT_SHOWN)]
    if hidden:
        kept.append(textwrap.shorten(f"{_NOT_SHOWN}{', '.join(hidden)}.", 200, placeholder=" …"))
    return kept
