"""The pictures that prove the findings, as PNG files."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from scipy import ndimage

from ...._viewing.drawing import Boxes, Points
from ...._viewing.grid import Cell, draw_grid
from . import coordinates, dense
from .coordinates import Convention
from .following import Pair
from .registration import from_grid, move, pull
from .views import Picture, Target, resampled
from .warping import Trial, warped

GIVEN = "#FF8C1A"
EXPECTED = "#33C3FF"


def cell(title: str, picture: Picture, kind: str = "", shapes: Any = None, ink: str = GIVEN) -> Cell:
    """Return a picture with shapes to draw on it: ids (h, w), or coordinates (N, K, 2) in its pixels."""
    width, height = picture.size
    colour = np.nan_to_num(picture.colour, nan=0.4).clip(0, 1) * np.ones(3)
    result = Cell(colour, title, size=(height, width))
    if kind == "boxes":
        corners = shapes.reshape(-1, 4)[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2)
        result.targets.append(Boxes(corners, [""] * len(corners), [ink] * len(corners)))
    elif kind == "keypoints":
        result.targets.append(Points(shapes - 0.5, 20, colour=ink))
    elif kind:
        shape = (round(240 * height / max(width, height)), round(240 * width / max(width, height)))
        is_edge = ndimage.morphological_gradient(resampled(np.ma.getdata(shapes), shape), 3) != 0
        is_edge &= ~resampled(np.ma.getmaskarray(shapes), shape)
        enlarged = resampled(colour.transpose(2, 0, 1), shape).transpose(1, 2, 0)
        result.picture = np.where(is_edge[..., None], to_rgb(ink), enlarged)
    return result


def shapes_of(target: Target, convention: Convention, size: tuple[int, int]) -> np.ndarray:
    if target.kind in ("keypoints", "boxes"):
        return convention.pixels(target, size)
    if target.kind == "mask":
        return target.values
    plane = dense.as_picture(target, size).colour[..., 0]
    return (ndimage.gaussian_filter(plane, 2) * 3.99).astype(int)  # these give a map's contour lines


def not_following(pair: Pair, convention: Convention) -> bytes:
    """Draw both reads, and on the second where the picture's move takes the first one's target."""
    first, second = pair.pictures
    one = shapes_of(pair.targets[0], convention, first.size)
    two = shapes_of(pair.targets[1], convention, second.size)
    matrix = pair.alignments[0].matrix
    kind = pair.targets[0].kind
    if kind == "boxes":
        expected = coordinates.move_boxes(one, matrix)
    elif kind == "keypoints":
        expected = move(one, matrix)
    else:
        back = np.linalg.inv(matrix) @ from_grid(two.shape, second.size)
        values, inside = pull(one, first.size, back, two.shape, order=0)
        expected = np.ma.masked_array(values, ~inside)
    return draw(
        cell("One read", first, kind, one),
        cell("Another read of that sample", second, kind, two),
        cell("If it had moved with the image", second, kind, expected, EXPECTED),
    )


def sides(pair: Pair, convention: Convention, numbered: list[int]) -> bytes:
    one, two = pair.pixels(convention)
    return draw(
        cell("One read", pair.pictures[0], "keypoints", one),
        cell("A mirrored read of that sample", pair.pictures[1], "keypoints", two),
        numbered=numbered,
    )


def warp_test(trial: Trial) -> bytes:
    """Draw the first frame, and how the warped second one differs from it."""
    first, second = trial.frames
    size = (first.shape[1], first.shape[0])
    cells = [cell("The first image", Picture(first[..., None], size))]
    fixed, moving = (second, first) if trial.is_for_second else (first, second)
    errors = {"Mismatch as given (white is bad)": warped(second, trial.vectors) - first}
    if trial.is_wrong:
        errors["Mismatch once corrected"] = warped(moving, trial.mended) - fixed
    for title, error in errors.items():
        cells.append(cell(title, Picture(np.abs(error)[..., None] * 4, size)))
    return draw(*cells)


def draw(*cells: Cell, numbered: Sequence[int] = ()) -> bytes:
    """`numbered` lists the keypoints to write the index of. The first is drawn in the other colour."""
    aspect = np.clip(max(each.picture.shape[0] / each.picture.shape[1] for each in cells), 0.3, 1.4)
    figure = Figure((2.7 * len(cells), 2.6 * aspect + 0.4), dpi=90, layout="constrained", facecolor="white")
    for axes in draw_grid(figure, cells, len(cells), fontsize=10, color="black"):
        axes.autoscale()  # this widens the axes for targets outside the picture
        for index in numbered:
            colour = EXPECTED if index == numbered[0] else "white"
            box = {"boxstyle": "circle,pad=0.2", "facecolor": colour, "linewidth": 0.5}
            point = np.ma.filled(axes.collections[0].get_offsets(), np.nan)[index]
            axes.annotate(str(index), point, ha="center", va="center", color="black", bbox=box)
    file = io.BytesIO()
    figure.savefig(file, format="png", metadata={"Software": None})
    return file.getvalue()
