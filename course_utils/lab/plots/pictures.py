"""Grids of images, masks and fields, with keypoints on top."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import PIL.Image
import torch
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch, Rectangle

from ..._core.presets import KAGGLE15
from .style import COLOURS, ORANGE, SKY, YELLOW

_MARKERS = {"left": (ORANGE, "^"), "right": (SKY, "s"), "centre": ("white", "o")}
_CLASS_COLOURS = ["#222222", *COLOURS]


def show(
    panels: Mapping[str, Any] | Sequence[Any],
    title: str,
    *,
    columns: int | None = None,
    rows: Sequence[str] = (),
    points: Sequence[Any] = (),
    predicted: bool = False,
    boxes: Sequence[Any] = (),
    classes: Sequence[str] = (),
    scale: tuple[str, float, float] | None = None,
    window: tuple[float, float, float, float] | None = None,
    axes: bool = False,
    same_scale: bool = False,
) -> None:
    """Draw pictures in a grid. A dict gives each one a heading, and `rows` gives each row a name.

    A panel is an image (uint8, or floats from 0 to 1), an integer mask (H, W) whose ids `classes` names,
    or a float field (H, W) coloured by `scale`: (label, low, high). `points` holds Kaggle landmarks and
    `boxes` (x, y, width, height) rectangles, one entry a panel. `window` zooms to (left, right, top, bottom).
    `same_scale` draws smaller pictures smaller. With `predicted`, the legend does not call the points labels.
    """
    headings = list(panels) if isinstance(panels, Mapping) else [""] * len(panels)
    pictures = [_array(panel) for panel in (panels.values() if isinstance(panels, Mapping) else panels)]
    columns = columns or (len(pictures) // len(rows) if rows else min(len(pictures), 8))
    lines = math.ceil(len(pictures) / columns)
    height, width = np.max([picture.shape[:2] for picture in pictures], axis=0)
    inches = min(3.3, 9.6 / columns)
    aspect = (window[3] - window[2]) / (window[1] - window[0]) if window else height / width
    heading_lines = max(len(heading.splitlines()) for heading in headings)
    tall = (
        lines * (inches * aspect + 0.2 * heading_lines + 0.35 * axes)
        + 0.5
        + 0.3 * bool(len(points) or classes)
    )
    figure, grid = plt.subplots(lines, columns, figsize=(inches * columns + 0.4, tall), squeeze=False)
    field = None
    for index, panel in enumerate(grid.flat):
        if index >= len(pictures):
            panel.set_axis_off()
            continue
        field = _draw(panel, pictures[index], scale) or field
        panel.set_title(headings[index])
        if same_scale:
            window = (-0.5, width - 0.5, -0.5, height - 0.5)
        if window:
            panel.set(xlim=window[:2], ylim=window[:1:-1])
        panel.autoscale(False)
        if index < len(points) and points[index] is not None:
            _draw_points(
                panel, points[index], 46 if inches > 2.5 else 20, "predicted" if predicted else "labelled"
            )
        for x, y, wide, high in boxes[index] if index < len(boxes) else ():
            panel.add_patch(Rectangle((x - 0.5, y - 0.5), wide, high, fill=False, color=YELLOW, lw=1.3))
        if axes:
            panel.set(xlabel="x (px)", ylabel="y (px)" if index % columns == 0 else "")
            panel.locator_params(integer=True, nbins=6)
        else:
            panel.set(xticks=[], yticks=[], frame_on=False)
        if rows and index % columns == 0:
            panel.set_ylabel(rows[index // columns])
    if field is not None and scale:
        figure.colorbar(field, ax=grid, label=scale[0], shrink=0.8, pad=0.02)
    handles: list[Any] = [
        Patch(color=_CLASS_COLOURS[k], label=f"{k}: {name}") for k, name in enumerate(classes)
    ]
    if len(points):
        handles += next(found for panel in grid.flat if (found := panel.get_legend_handles_labels()[0]))
    if handles:
        figure.legend(handles=handles, loc="outside lower center", ncols=len(handles))
    figure.suptitle(title)
    plt.show()


def _array(panel: Any) -> np.ndarray:
    if isinstance(panel, PIL.Image.Image | np.ndarray):
        return np.asarray(panel)
    array = panel.detach().cpu().numpy()
    return array.transpose(1, 2, 0) if array.ndim == 3 else array


def _draw(panel: Axes, picture: np.ndarray, scale: tuple[str, float, float] | None) -> Any:
    """Returns the drawn image if it needs a colour bar."""
    floats = picture.dtype.kind == "f"
    if picture.ndim == 3:
        picture = picture.clip(0, 1) if floats else picture
        panel.imshow(picture, cmap="gray", vmin=0, vmax=1 if floats else 255)
    elif not floats:
        colours = ListedColormap(_CLASS_COLOURS)
        panel.imshow(picture, cmap=colours, vmin=-0.5, vmax=colours.N - 0.5, interpolation="nearest")
    else:
        _, low, high = scale or ("", None, None)
        shades = plt.get_cmap("PuOr_r" if low is not None and low < 0 else "viridis").with_extremes(bad="0.8")
        return panel.imshow(picture, cmap=shades, vmin=low, vmax=high)
    return None


def _draw_points(panel: Axes, points: Any, size: float, kind: str) -> None:
    xy = torch.as_tensor(points).detach().cpu().reshape(-1, 2).numpy()
    sides = np.array(
        [next((side for side in ("left", "right") if side in name), "centre") for name in KAGGLE15]
    )
    for side, (colour, marker) in _MARKERS.items():
        x, y = xy[sides == side].T
        panel.scatter(x, y, size, colour, marker=marker, edgecolors="black", lw=0.6, label=f"{kind} {side}")
