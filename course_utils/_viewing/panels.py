"""Arranging the contents of one sample into panels."""

from dataclasses import dataclass, field
from numbers import Number
from typing import Any

import numpy as np
import PIL.Image
import torch
from torch import Tensor
from torchvision.transforms.v2.functional import convert_bounding_box_format
from torchvision.tv_tensors import BoundingBoxes, Image, KeyPoints, Mask, is_rotated_bounding_format

from .._core.leaves import DENSE, Heatmap, Leaf, describe, has_channels_last, key_words, says, shape_of
from .._core.tree import Path, show
from ..targets import Disparity, Flow, Label, Visibility
from .colours import PALETTE
from .drawing import Boxes
from .kinds import checked, main_dense_leaf, to_pixels, to_tensor

MAX_CAPTION_LINES = 3
MAX_LABEL_LENGTH = 30


@dataclass
class Panel:
    """One picture, with what is drawn on it."""

    name: str
    kind: type
    pixels: Tensor
    """(C, H, W)"""
    caption: list[str] = field(default_factory=list)
    mask: Tensor | None = None
    """(1, H, W) ids, or (N, H, W) with one object in each layer."""
    boxes: list[Boxes] = field(default_factory=list)
    points: list[np.ndarray] = field(default_factory=list)
    """Each is (N, K, 2)."""


def make_panels(sample: Any, notes: list[str]) -> list[Panel]:
    """Return the panels of a sample, the main image first. Append to `notes` what the viewer must know."""
    found = describe(sample)
    image = main_dense_leaf(found)
    if image is None:
        seen = [f"{type(x.value).__name__} {shape_of(x.value) or ''}".strip() for x in found.values()]
        raise TypeError(
            f"show found no image in what it got ({', '.join(seen[:6]) or 'nothing'}). Pass a sample or a "
            "batch, such as dataset[0] or next(iter(loader)), with an image of shape (C, H, W)."
        )
    rest = [checked(leaf) for leaf in found.values() if leaf is not image]
    has_points = any(leaf.kind is KeyPoints for leaf in rest)
    label_kinds = (None, Label) if has_points else (None, Label, Visibility)
    labels = {leaf.path: leaf.value for leaf in rest if leaf.kind in label_kinds}
    flags = [to_tensor(leaf.value) for leaf in rest if leaf.kind is Visibility]

    has_name = bool(key_words(image.path))
    main = _dense_panel(_name(image.path) if has_name else f"The {_noun(image.kind)}", image, notes)
    panels = [main]
    for leaf in rest:
        name = _name(leaf.path)
        if not leaf.known and leaf.kind not in (*label_kinds, Image):
            notes.append(f"{name} has no type. By its {leaf.basis}, it is drawn as {_noun(leaf.kind)}.")
        if leaf.kind in DENSE and all(shape_of(leaf.value)):
            _add_dense(panels, _dense_panel(name, leaf, notes), notes)
        elif leaf.kind is BoundingBoxes:
            corners = box_corners(leaf.value)
            colours = [PALETTE[index % len(PALETTE)] for index in range(len(corners))]
            main.boxes.append(Boxes(corners, _take_box_texts(leaf.path, len(corners), labels), colours))
            notes += _box_notes(name, leaf.value, corners)
        elif leaf.kind is KeyPoints:
            main.points.append(point_sets(leaf.value, flags))
        size = tuple(main.pixels.shape[-2:])
        if tuple(getattr(leaf.value, "canvas_size", size)) != size:
            notes.append(f"The canvas_size of {name} is not the size of the image.")
    if main.kind is not Image or (len(panels) > 1 and has_name):
        main.caption.append(main.name)
    main.caption += _caption(labels, notes)
    return panels


def _noun(kind: type) -> str:
    return {BoundingBoxes: "XYXY boxes in pixels", Heatmap: "values"}.get(kind, kind.__name__.lower())


def _name(path: Path) -> str:
    return path[-1] if path and isinstance(path[-1], str) else show(path)


def _dense_panel(name: str, leaf: Leaf, notes: list[str]) -> Panel:
    kind = Heatmap if leaf.kind is Disparity else leaf.kind
    value = leaf.value
    is_pil = isinstance(value, PIL.Image.Image)
    if kind is Image and is_pil and value.mode[0] not in "IF":
        value = value.convert("RGBA").convert("RGB")  # a palette with transparency warns on the direct way
    pixels = to_pixels(value)
    channels = len(pixels)
    if kind is Flow and channels != 2:
        kind = Image if channels == 3 else Heatmap
    if kind is Mask and (is_pil or has_channels_last(value)) and channels == 3:
        kind = Image  # its classes are coded as colours
    if kind is Mask and pixels.is_floating_point() and not torch.equal(pixels, pixels.round()):
        if channels == 1:
            kind = Heatmap
        else:
            notes.append(f"{name} holds fractions, and is drawn where it is above 0.5.")
            pixels = pixels > 0.5
    if kind is Image and channels not in (1, 3):
        pixels = pixels[:3] if channels > 3 else pixels[:1]
        notes.append(f"{name} has {channels} channels. The picture shows the first {len(pixels)}.")
    if kind is Heatmap and channels > 1:
        pixels = pixels.amax(0, keepdim=True)
        notes.append(f"{name} has {channels} channels. The picture shows the largest value at each pixel.")
    return Panel(name, kind, pixels.long() if kind is Mask else pixels)


def _add_dense(panels: list[Panel], new: Panel, notes: list[str]) -> None:
    """Lay the first mask over the image, and a further one over a copy. Anything else goes beside it."""
    main = panels[0]
    fits = new.pixels.shape[-2:] == main.pixels.shape[-2:]
    if not fits and new.kind is not Image:
        notes.append(f"{new.name} does not have the size of the image.")
    if new.kind is not Mask or main.kind is not Image or not fits:
        new.caption = [new.name]
        panels.append(new)
    elif main.mask is None and "valid" not in new.name.lower():  # that one belongs to a flow or a depth
        main.mask = new.pixels
    else:
        panels.append(Panel(main.name, Image, main.pixels, [new.name], new.pixels))


def box_corners(boxes: Any) -> np.ndarray:
    """Return the four corners of each box, starting from (x0, y0). Untyped boxes are taken as XYXY."""
    values = to_tensor(boxes).double()
    box_format = boxes.format if isinstance(boxes, BoundingBoxes) else "XYXY"
    if is_rotated_bounding_format(box_format):
        corners = convert_bounding_box_format(values, box_format, "XYXYXYXY")
    else:
        xyxy = convert_bounding_box_format(values.reshape(-1, 4), box_format, "XYXY")
        corners = xyxy[:, [0, 1, 2, 1, 2, 3, 0, 3]]
    return corners.reshape(-1, 4, 2).numpy()


def _box_notes(name: str, boxes: Any, corners: np.ndarray) -> list[str]:
    notes: list[str] = []
    if isinstance(boxes, BoundingBoxes) and is_rotated_bounding_format(boxes.format):
        return notes
    if (corners[:, 2] < corners[:, 0]).any():
        notes.append(f"Some of {name} have a negative width or height.")
    if corners.size and 0 < corners.max() <= 1:
        notes.append(f"No value of {name} is above 1. They may be fractions of the image's size.")
    return notes


def _take_box_texts(box_path: Path, count: int, labels: dict[Path, Any]) -> list[str]:
    """Remove from `labels` the arrays with an entry for each box, and write out its class and score."""
    columns = {}
    for path, leaf in list(labels.items()):
        if path[:-1] == box_path[:-1] and isinstance(leaf, Tensor | np.ndarray) and leaf.shape == (count,):
            del labels[path]
            words = key_words(path)
            if says(words, "score"):
                columns["score"] = [f"{score:.2f}" for score in leaf.tolist()]
            elif says(words, "class name") or not isinstance(path[-1], str):
                columns.setdefault("class", [_text(value) for value in leaf.tolist()])
    chosen = [columns[key] for key in ("class", "score") if key in columns]
    return [" ".join(column[index] for column in chosen) for index in range(count)]


def point_sets(points: Any, flags: list[Tensor]) -> np.ndarray:
    """Return points as (N, K, 2), with NaN where a third column or a matching array of `flags` is 0."""
    values = to_tensor(points).double()
    if values.ndim == 1:
        values = values.reshape(-1, 2)
    xy = values[..., :2].clone()
    for flag in [*flags, *values[..., 2:].unbind(-1)]:
        if flag.shape == xy.shape[:-1]:
            xy[flag == 0] = torch.nan
    return xy.reshape(xy.shape[:-2].numel(), *xy.shape[-2:]).numpy()


def _caption(labels: dict[Path, Any], notes: list[str]) -> list[str]:
    """Write the first few labels as lines of text, classes first, and name the rest in a note."""
    lines: list[str] = []
    for path, leaf in sorted(labels.items(), key=lambda item: not says(key_words(item[0]), "class name")):
        text = _label_text(leaf)
        if text is not None and len(lines) < MAX_CAPTION_LINES:
            lines.append(f"{path[-1]}: {text}" if isinstance(path[-1], str) else text)
        elif leaf is not None and 0 not in shape_of(leaf):
            notes.append(f"Not shown: {_name(path)}")
    return lines


def _label_text(leaf: Any) -> str | None:
    if isinstance(leaf, str | Number):
        return _text(leaf)
    if not isinstance(leaf, Tensor | np.ndarray) or leaf.ndim > 1 or leaf.shape == (0,):
        return None
    values = leaf.reshape(-1).tolist()
    if len(values) > 1 and isinstance(values[0], float) and min(values) >= 0 and abs(sum(values) - 1) < 0.01:
        likeliest = np.argsort(values)[::-1][:2]  # a soft label, as MixUp makes
        return ", ".join(f"{index} ({values[index]:.0%})" for index in likeliest if values[index] > 0)
    return ", ".join(map(_text, values)) if len(values) <= 4 else None


def _text(value: Any) -> str:
    text = f"{value:.4g}" if isinstance(value, float | np.floating) else " ".join(str(value).split())
    half = MAX_LABEL_LENGTH // 2
    return text if len(text) <= MAX_LABEL_LENGTH else f"{text[:half]}…{text[1 - half :]}"
