"""Grids of images, masks and fields, with keypoints on top."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import MaxNLocator
from torchvision.tv_tensors import BoundingBoxes, KeyPoints

from ..._core.leaves import channels_first_shape, describe
from ..._viewing.colours import COLOURS, PALETTE, YELLOW
from ..._viewing.drawing import Boxes, Points, legend_markers
from ..._viewing.figure import draw_batch
from ..._viewing.grid import Cell, draw_grid
from ..._viewing.kinds import CHANNELS, checked, to_pixels, to_tensor
from ..._viewing.panels import box_corners
from ...keypoints import KeypointLayout

_CLASS_COLOURS = ["#222222", *COLOURS]


def show(
    panels: Mapping[str, Any] | Sequence[Any],
    title: str = "",
    *,
    columns: int | None = None,
    rows: Sequence[str] = (),
    points: Sequence[Any] = (),
    layout: KeypointLayout | None = None,
    predicted: bool = False,
    boxes: Sequence[Any] = (),
    named_boxes: Sequence[tuple[Any, Sequence[str]]] = (),
    classes: Sequence[str] = (),
    scale: tuple[str, float, float] | None = None,
    window: tuple[float, float, float, float] | None = None,
    axes: bool = False,
    same_scale: bool = False,
) -> None:
    """Draw images, masks and fields in a grid.

    Args:
        panels: The pictures, in a list or in a dict whose keys are their headings. Each is an image (uint8,
            or floats from 0 to 1), an integer mask (H, W) or a float field (H, W). A sample or a batch that
            holds anything else is drawn by `course_utils.show`, with only `title` and `layout`.
        title: The figure's title.
        columns: The pictures in each row. By default they are divided among `rows`, or else a row holds
            up to eight.
        rows: A name for each row.
        points: For each panel, its keypoints or None.
        layout: The layout of the points. By default it is the preset with as many points, if there is one.
        predicted: Whether the legend calls the points predicted instead of labelled.
        boxes: For each panel, a list of rectangles `(x, y, width, height)`.
        named_boxes: For each panel, a pair of XYXY boxes (N, 4) and their names. Each name has one colour.
        classes: The names of a mask's ids, for the legend.
        scale: The colour bar of the float fields, as `(label, low, high)`.
        window: The part of each picture to zoom to, as `(left, right, top, bottom)`.
        axes: Whether to draw axes with pixel coordinates.
        same_scale: Whether to draw smaller pictures smaller.

    Example:
        >>> from course_utils import lab
        >>> image, points = lab.portrait()
        >>> image.shape, points.shape
        (torch.Size([3, 160, 160]), torch.Size([15, 2]))
        >>> lab.show({"labelled": image, "plain": image}, "A portrait", points=[points, None])
    """
    named = panels.items() if isinstance(panels, Mapping) else enumerate(panels)
    if not len(panels) or not all(_is_picture(key, value) for key, value in named):
        draw_batch(panels, layout, max_images=16, title=title)
        plt.show()
        return
    pairs = panels.items() if isinstance(panels, Mapping) else (("", picture) for picture in panels)
    cells = [_cell(picture, heading, scale) for heading, picture in pairs]
    if not columns:
        columns = len(cells) // len(rows) if rows else min(len(cells), 8)
    height, width = np.max([cell.picture.shape[:2] for cell in cells], axis=0)
    aspect = (window[3] - window[2]) / (window[1] - window[0]) if window else height / width

    # These sizes are in inches.
    panel_width = min(3.3, 9.6 / columns)
    heading_lines = max(len(cell.title.splitlines()) for cell in cells)
    row_height = panel_width * aspect + 0.2 * heading_lines
    if axes:
        row_height += 0.35
    figure_height = math.ceil(len(cells) / columns) * row_height + 0.5
    if any(each is not None for each in points) or classes:
        figure_height += 0.3  # for the legend
    figure = plt.figure(figsize=(panel_width * columns + 0.4, figure_height))

    prefix = "predicted " if predicted else "labelled "
    for cell, each in zip(cells, points, strict=False):
        if each is not None:
            xy = to_tensor(each).numpy()
            xy = xy if xy.ndim > 1 and xy.shape[-1] == 2 else xy.reshape(-1, 2)
            cell.targets.append(Points(xy, 46 if panel_width > 2.5 else 20, layout, prefix))
    all_names = sorted({name for _, names in named_boxes for name in names})
    for cell, (xyxy, names) in zip(cells, named_boxes, strict=False):
        colours = [PALETTE[all_names.index(name) % len(PALETTE)] for name in names]
        cell.targets.append(Boxes(box_corners(xyxy), names, colours))
    if same_scale:
        window = (-0.5, width - 0.5, -0.5, height - 0.5)
    grid = draw_grid(figure, cells, columns, window)

    for panel, frames in zip(grid, boxes, strict=False):
        for x, y, *sides in frames:
            panel.add_patch(Rectangle((x - 0.5, y - 0.5), *sides, fill=False, color=YELLOW, lw=1.3))
    for index, panel in enumerate(grid if axes else ()):
        panel.set(xlabel="x (px)", ylabel="" if index % columns else "y (px)", frame_on=True)
        for axis in (panel.xaxis, panel.yaxis):
            axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 2.5, 5, 10], integer=True))
    for panel, name in zip(grid[::columns], rows, strict=False):
        panel.set_ylabel(name)
    fields = [panel.images[0] for panel, cell in zip(grid, cells, strict=True) if _is_field(cell.picture)]
    if fields and scale:
        figure.colorbar(fields[-1], ax=grid, label=scale[0], shrink=0.8, pad=0.02)
    handles: list[Any] = [
        Patch(color=_CLASS_COLOURS[class_id], label=f"{class_id}: {name}")
        for class_id, name in enumerate(classes)
    ]
    handles += legend_markers(figure).values()
    if handles:
        in_a_row = 4 if len(classes) > 4 else len(handles)  # more names than that are wider than two panels
        figure.legend(handles=handles, loc="outside lower center", ncols=in_a_row)
    figure.suptitle(title)
    plt.show()


def _is_picture(key: Any, value: Any) -> bool:
    shape = channels_first_shape(value)
    if len(shape) != 2 and not (len(shape) == 3 and shape[0] in CHANNELS):
        return False
    return checked(describe({key: value})[key,]).kind not in (KeyPoints, BoundingBoxes)


def _is_field(picture: np.ndarray) -> bool:
    return picture.ndim == 2 and picture.dtype.kind == "f"


def _cell(picture: Any, heading: str, scale: tuple[str, float, float] | None) -> Cell:
    """Return the cell of an image, of a mask, or of a float field, which has NaN in grey."""
    values = to_pixels(picture).permute(1, 2, 0).numpy()
    if np.ndim(picture) == 3:
        white = 1 if values.dtype.kind == "f" else 255
        return Cell(values.clip(0, white), heading, colouring={"cmap": "gray", "vmin": 0, "vmax": white})
    if values.dtype.kind == "f":
        _, low, high = scale or ("", None, None)
        is_signed = low is not None and low < 0
        colours = plt.get_cmap("PuOr_r" if is_signed else "viridis").with_extremes(bad="0.8")
        return Cell(values[..., 0], heading, colouring={"cmap": colours, "vmin": low, "vmax": high})
    colours = ListedColormap(_CLASS_COLOURS)
    colouring = {"cmap": colours, "vmin": -0.5, "vmax": colours.N - 0.5, "interpolation": "nearest"}
    return Cell(values[..., 0], heading, colouring=colouring)
