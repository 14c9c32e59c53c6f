"""Grids of images, masks and fields, with keypoints on top."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import PIL.Image
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.image import AxesImage
from matplotlib.patches import Patch, Rectangle

from ..._viewing.drawing import draw_boxes, draw_points, legend_markers
from ..._viewing.figure import draw_batch
from ..._viewing.kinds import CHANNELS, channels_first_shape, declared_kind, to_tensor
from ..._viewing.painting import PALETTE
from ..._viewing.panels import box_corners
from ...keypoints import KeypointLayout
from .style import COLOURS, YELLOW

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
    if isinstance(panels, Mapping):
        headings = list(panels)
        pictures = [_to_array(picture) for picture in panels.values()]
    else:
        headings = [""] * len(panels)
        pictures = [_to_array(picture) for picture in panels]
    if not columns:
        columns = len(pictures) // len(rows) if rows else min(len(pictures), 8)
    row_count = math.ceil(len(pictures) / columns)
    height, width = np.max([picture.shape[:2] for picture in pictures], axis=0)

    # These sizes are in inches.
    panel_width = min(3.3, 9.6 / columns)
    heading_lines = max(len(heading.splitlines()) for heading in headings)
    row_height = panel_width * _aspect_ratio(height, width, window) + 0.2 * heading_lines
    if axes:
        row_height += 0.35
    figure_height = row_count * row_height + 0.5
    if any(each is not None for each in points) or classes:
        figure_height += 0.3  # for the legend
    figure_width = panel_width * columns + 0.4
    figure, grid = plt.subplots(row_count, columns, figsize=(figure_width, figure_height), squeeze=False)

    if same_scale:
        window = (-0.5, width - 0.5, -0.5, height - 0.5)
    marker_size = 46 if panel_width > 2.5 else 20
    point_kind = "predicted" if predicted else "labelled"
    all_names = sorted({name for _, names in named_boxes for name in names})
    field = None
    for index, panel in enumerate(grid.flat):
        if index >= len(pictures):
            panel.set_axis_off()
            continue
        row, column = divmod(index, columns)
        picture = pictures[index]
        if picture.ndim == 3:
            _draw_image(panel, picture)
        elif picture.dtype.kind == "f":
            field = _draw_field(panel, picture, scale)
        else:
            _draw_mask(panel, picture)
        panel.set_title(headings[index])
        if window:
            left, right, top, bottom = window
            panel.set(xlim=(left, right), ylim=(bottom, top))
        panel.autoscale(False)
        if index < len(points) and points[index] is not None:
            xy = to_tensor(np.array(points[index]) if isinstance(points[index], list) else points[index])
            xy = xy if xy.ndim > 1 and xy.shape[-1] == 2 else xy.reshape(-1, 2)
            draw_points(panel, xy.numpy(), layout, marker_size, prefix=f"{point_kind} ")
        if index < len(boxes):
            _draw_frames(panel, boxes[index])
        if index < len(named_boxes):
            xyxy, names = named_boxes[index]
            colours = [PALETTE[all_names.index(name) % len(PALETTE)] for name in names]
            draw_boxes(panel, box_corners(xyxy), names, colours)
            _keep_names_inside(panel)
        if axes:
            panel.set(xlabel="x (px)", ylabel="y (px)" if column == 0 else "")
            panel.locator_params(integer=True, nbins=6)
        else:
            panel.set(xticks=[], yticks=[], frame_on=False)
        if rows and column == 0:
            panel.set_ylabel(rows[row])

    if field is not None and scale:
        figure.colorbar(field, ax=grid, label=scale[0], shrink=0.8, pad=0.02)
    handles: list[Any] = [
        Patch(color=_CLASS_COLOURS[class_id], label=f"{class_id}: {name}")
        for class_id, name in enumerate(classes)
    ]
    handles += legend_markers(figure).values()
    if handles:
        figure.legend(handles=handles, loc="outside lower center", ncols=len(handles))
    figure.suptitle(title)
    plt.show()


def _is_picture(key: Any, value: Any) -> bool:
    shape = channels_first_shape(value)
    if declared_kind((key,), value) in ("points", "boxes", "visibility"):
        return False
    return len(shape) == 2 or (len(shape) == 3 and shape[0] in CHANNELS)


def _aspect_ratio(height: float, width: float, window: tuple[float, float, float, float] | None) -> float:
    if not window:
        return height / width
    left, right, top, bottom = window
    return (bottom - top) / (right - left)


def _to_array(picture: Any) -> np.ndarray:
    """Convert a picture to an array that has its channels last, if it has any."""
    if isinstance(picture, PIL.Image.Image | np.ndarray):
        return np.asarray(picture)
    array = to_tensor(picture).numpy()
    return array.transpose(1, 2, 0) if array.ndim == 3 else array


def _draw_image(panel: Axes, image: np.ndarray) -> None:
    if image.dtype.kind == "f":
        panel.imshow(image.clip(0, 1), cmap="gray", vmin=0, vmax=1)
    else:
        panel.imshow(image, cmap="gray", vmin=0, vmax=255)


def _draw_mask(panel: Axes, mask: np.ndarray) -> None:
    colours = ListedColormap(_CLASS_COLOURS)
    panel.imshow(mask, cmap=colours, vmin=-0.5, vmax=colours.N - 0.5, interpolation="nearest")


def _draw_field(panel: Axes, field: np.ndarray, scale: tuple[str, float, float] | None) -> AxesImage:
    """Draw a float field with NaN in grey, and return the drawn image for the colour bar."""
    _, low, high = scale or ("", None, None)
    signed = low is not None and low < 0
    colours = plt.get_cmap("PuOr_r" if signed else "viridis").with_extremes(bad="0.8")
    return panel.imshow(field, cmap=colours, vmin=low, vmax=high)


def _draw_frames(panel: Axes, boxes: Any) -> None:
    for x, y, width, height in boxes:
        panel.add_patch(Rectangle((x - 0.5, y - 0.5), width, height, fill=False, color=YELLOW, lw=1.3))


def _keep_names_inside(panel: Axes) -> None:
    """End a name at the panel's right edge if its box starts so near it that the name would be cut off."""
    left, right = panel.get_xlim()
    for text in panel.texts:
        if text.get_position()[0] > left + 0.85 * (right - left):
            text.set(x=right, horizontalalignment="right")
