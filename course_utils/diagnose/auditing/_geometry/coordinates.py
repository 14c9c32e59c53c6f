"""The formats in which keypoints and boxes are written down."""

from dataclasses import dataclass, replace

import numpy as np
from skimage.segmentation import find_boundaries
from torchvision.tv_tensors import BoundingBoxes, Mask

from .views import Annotation, resampled


@dataclass(frozen=True)
class Format:
    """One way to read coordinates. Untyped ones are wrong only if no way makes them right."""

    box_format: str = "XYXY"
    first_column: int = 0
    is_normalised: bool = False
    scale: float = 1
    origin: tuple[float, float] = (0.5, 0.5)
    is_y_first: bool = False
    is_planar: bool = False  # whether a flat row holds every x and then every y

    def pixels(self, target: Annotation) -> np.ndarray:
        """Return keypoints as (N, K, 2), or boxes as (N, 2, 2): the top left and bottom right corners."""
        values = target.values
        if target.kind is BoundingBoxes:
            values = values[:, self.first_column : self.first_column + 4].reshape(-1, 2, 2)
            values = values[np.isfinite(values).all((1, 2)) & (values > 0).any((1, 2))]  # the rest is padding
            if self.box_format != "XYXY":
                start = values[:, 0] - (self.box_format == "CXCYWH") * values[:, 1] / 2
                values = np.stack([start, start + values[:, 1]], 1)
        values = values.reshape(len(values), 2, -1).swapaxes(1, 2) if self.is_planar else values
        values = values[..., ::-1] if self.is_y_first else values
        return (values * self.scale + self.origin) * (target.frames[0].size if self.is_normalised else 1)

    def outline(self, target: Annotation) -> np.ndarray:
        """Return pixels (P, 2) along the target: its points, its boxes' sides, or where its values change."""
        if target.is_dense:
            plane = resampled(np.nan_to_num(target.plane), (96, 96))
            levels = np.unique(plane) if target.kind is Mask else np.quantile(plane, (0.25, 0.5, 0.75))
            cells = np.argwhere(find_boundaries(np.digitize(plane, levels)))
            return (cells[:, ::-1] + 0.5) / 96 * target.frames[0].size
        points = self.pixels(target)
        if target.kind is BoundingBoxes:
            steps = [step for t in np.linspace(0, 1, 24) for step in ((t, 0), (t, 1), (0, t), (1, t))]
            points = points[:, :1] + steps * (points[:, 1:] - points[:, :1])
        return points[np.isfinite(points).all(-1)]


def usual_formats(targets: list[Annotation]) -> list[Format]:
    """Return the usual formats that these reads could have, the likeliest first."""
    if targets[0].is_dense:
        return [Format()]
    if targets[0].kind is BoundingBoxes:
        return _box_formats(np.concatenate([target.values for target in targets]), targets[0].box_format)
    values = np.concatenate([target.values.ravel() for target in targets])
    if not _is_normalised(values):
        return [Format()]
    from_corner = Format(is_normalised=True, origin=(0, 0))
    from_middle = [Format(is_normalised=True, scale=0.5), Format(is_normalised=True)]
    return [*from_middle, from_corner] if np.mean(values < 0) > 0.2 else [from_corner, *from_middle]


def rare_formats(target: Annotation, usual: list[Format]) -> list[Format]:
    """Return the formats that few programs use, which are tried only if the usual ones fail."""
    if target.is_dense or target.basis == "type":
        return []
    formats = [replace(one, is_y_first=True) for one in usual]
    if target.kind is BoundingBoxes:
        return [replace(usual[0], box_format="CXCYWH"), *formats]
    formats += [replace(one, is_planar=True) for one in usual if len(target.shape) == 1]
    return formats + [Format(scale=stride) for stride in (2, 4, 8) if not usual[0].is_normalised]


def _is_normalised(values: np.ndarray) -> bool:
    """Pixels are whole numbers, or reach further than a coordinate that was divided by a size does."""
    values = np.nan_to_num(values)
    return not (np.abs(values) > (1 if (values % 1 == 0).all() else 8)).any()


def _box_formats(rows: np.ndarray, known: str) -> list[Format]:
    """A class or an index may stand before the four coordinates or after them."""
    is_normalised = _is_normalised(rows[:, max(1, rows.shape[1] - 4) : 4])
    if known:
        return [Format(known, 0, is_normalised, origin=(0, 0))]
    is_whole = (np.nan_to_num(rows) % 1 == 0).all(0)
    could_be_class = is_whole & (is_normalised | (np.nan_to_num(rows).max(0) < 100))
    columns = [column for column in range(rows.shape[1] - 3) if could_be_class[:column].all()]
    formats = []
    for column in columns if is_whole.all() else columns[-1:]:
        names = ["CXCYWH", "XYWH"] if is_normalised else ["XYWH"]
        is_ordered = rows[:, column + 2 : column + 4] >= rows[:, column : column + 2]
        if is_ordered.mean(0).max() > 0.98:  # a faulty flip spoils the order on one axis
            names.insert(0, "XYXY")
        formats += [Format(name, column, is_normalised, origin=(0, 0)) for name in names]
    return formats


def fitted(reads: list[tuple[Annotation, Annotation, np.ndarray]], size: tuple[int, ...]) -> list[Format]:
    """Find constants, as in `(points - 100) / 50`, under which the points' means follow the matrices."""
    # Flips alone leave the constants open. A weak pull towards the middle of the image then settles them.
    rows = [0.01 * np.c_[np.eye(3), [max(size) / 4, size[0] / 2, size[1] / 2]]]
    for one, two, matrix in reads:
        if one.shape == two.shape and np.isfinite(one.values + two.values).all():
            change = two.values.mean((0, 1)) - matrix[:2, :2] @ one.values.mean((0, 1))
            rows.append(np.c_[change, np.eye(2) - matrix[:2, :2], matrix[:2, 2]])
    scale, x, y = np.linalg.lstsq(np.vstack(rows)[:, :3], np.vstack(rows)[:, 3], None)[0]
    return [Format(scale=scale, origin=(x, y))] if len(rows) > 4 and scale > max(size) / 20 else []
