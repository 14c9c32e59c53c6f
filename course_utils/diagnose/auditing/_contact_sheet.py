"""The contact sheet: pictures of what the model gets beside their sources, with all else as text in HTML."""

import base64
import io
import os
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from html import escape
from typing import Any

import numpy as np
import PIL.Image

from ..._core.leaves import shape_of
from ..._core.tree import leaves, map_leaves, show
from .._isolation.errors import describe
from ._data_sheet import class_name, class_names, rows_of, short_text
from ._leaves import as_tensor, channels_first
from ._reads import Read
from ._record import Record

_SIDE = 128  # of a picture on the page, in pixels
_MAX_ROWS = 12
_MAX_CLASSES = 10
_MAX_FRAMES = 8
_MAX_FUNCTIONS = 4
_MAX_NUMBERS = 24
_CARD = "display: inline-block; vertical-align: top; margin: 0 8px 8px 0; font: 11px monospace"
_CARD += "; padding: 4px; border: 1px solid #bbb"


def contact_sheet(records: list[Record]) -> Callable[[], str]:
    """Return a function that draws each loader's pictures. The findings matter more, so it never raises."""
    sections = []  # these hold only what is drawn, and not the loader
    for record in records:
        by_class = defaultdict(list)
        if not record.is_stream and {type(read.label) for read in record.first} in ({int}, {str}, {tuple}):
            names = class_names(record)
            for read in sorted(record.kept("sample"), key=lambda read: read.label):
                by_class[class_name(read.label, names)].append(read)
        if len({read.label for read in record.first}) == len(record.first):  # an index is no class
            by_class.clear()
        title = "Validation" if record.job.is_validation else "Batches"
        sections.append((title, rows_of(record)[:_MAX_ROWS], dict(list(by_class.items())[:_MAX_CLASSES])))

    def draw() -> str:
        try:
            return "".join(_section(*section) for section in sections)
        except Exception as error:
            return f"<p>The batches could not be drawn ({escape(describe(error))}).</p>"

    return draw


def _section(title: str, rows: list[tuple[Any, Read | None]], by_class: dict[str, list[Read]]) -> str:
    pictures, notes = _drawn([row for row, _ in rows], _SIDE)
    cards = [_card(row, read, drawn) for (row, read), drawn in zip(rows, pictures, strict=True)]
    page = f"<h4>{title}: each source, and what the model gets</h4><div>{''.join(cards)}</div>"
    if by_class:
        page += f"<h4>{title}: samples of each class, as the dataset gives them</h4>"
        pictures, _ = _drawn([read.value for reads in by_class.values() for read in reads[:5]], 64)
        for name, reads in by_class.items():
            own = [pictures.pop(0) + "<br>" + _lines(map(_file_name, x.trace.files[:1])) for x in reads[:5]]
            page += f"<div><b>{escape(name)}</b><br>"
            page += "".join(f'<div style="{_CARD}">{each}</div>' for each in own) + "</div>"
    return page + f"<p>{_lines(dict.fromkeys(notes))}</p>"


def _card(row: Any, read: Read | None, drawn: str) -> str:
    lines = []
    if read is not None:
        names = [
            _file_name(x) if isinstance(x, str) else f"{x.table}[{x.number}]" for x in read.trace.sources
        ]
        lines = [f"dataset[{read.key!r}]" + (f" from {', '.join(names[:_MAX_FRAMES])}" if names else "")]
        if read.source_image is not None:
            drawn = f"{_source_html(read.source_image.float().numpy())} → {drawn}"
    for path, leaf in leaves(row):
        if channels_first(leaf) is None and sum(side >= 16 for side in shape_of(leaf)) < 2:
            lines.append(f"{show(path, '')} {_as_text(leaf)}")
    text = _lines(lines[:12])
    for function, values in list(read.trace.variables.items())[-_MAX_FUNCTIONS:] if read else ():
        held = ", ".join(f"{name}={value}" for name, value in list(values.items())[:_MAX_NUMBERS])
        text += f'<div style="color: #777">{escape(f"in {function}: {held}")}</div>' if held else ""
    return f'<div style="{_CARD}">{drawn}<div style="max-width: 420px">{text}</div></div>'


def _as_text(leaf: Any) -> str:
    values = as_tensor(leaf)
    if values is None:
        return short_text(str(leaf), 200)
    if values.numel() > _MAX_NUMBERS:
        return f"{tuple(values.shape)} {values.flatten()[:8].double().numpy().round(2).tolist()} …"
    return str(values.double().numpy().round(2).tolist() if values.is_floating_point() else values.tolist())


def _lines(lines: Any) -> str:
    return "<br>".join(map(escape, lines))


def _file_name(path: str) -> str:
    return "/".join(path.split(os.sep)[-2:])


def _source_html(planes: np.ndarray) -> str:
    planes = np.nan_to_num(planes[: 3 if len(planes) >= 3 else 1])
    low, high = min(planes.min(), 0), 255 if planes.max() > 3 else max(planes.max(), 1)
    scaled = ((planes - low) / (high - low) * 255).clip(0, 255).astype(np.uint8)
    picture = PIL.Image.fromarray(scaled.transpose(1, 2, 0).repeat(3 // len(planes), 2))
    picture.thumbnail((2 * _SIDE, 2 * _SIDE))
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=85)
    return _img(file, round(_SIDE * picture.height / max(picture.size)), "The source picture")


def _drawn(samples: list[Any], side: int) -> tuple[list[str], list[str]]:
    """Draw each sample as `show` would, on one scale for all. Also return what a viewer must know."""
    try:
        from matplotlib.figure import Figure
    except ImportError:
        return [""] * len(samples), ['The pictures need matplotlib: pip install "course-utils[audit]".']
    from ..._viewing.drawing import Points
    from ..._viewing.grid import Cell, draw_grid
    from ..._viewing.painting import Painter
    from ..._viewing.panels import Panel, make_panels
    from ..._viewing.splitting import split_pictures

    notes: list[str] = []
    groups: list[list[Panel]] = [[] for _ in samples]
    for group, sample in zip(groups, samples, strict=True):
        # With a dimension for the batch, a clip of (C, T, H, W) is told from one of (T, C, H, W).
        sample = map_leaves(lambda _, x: x[None] if len(shape_of(x)) == 4 else x, sample)
        with suppress(TypeError):  # it holds no image
            group += [
                each for part in split_pictures(sample)[:_MAX_FRAMES] for each in make_panels(part, notes)
            ]
    _scale_normalised([panel for group in groups for panel in group], notes)
    painter = Painter([panel for group in groups for panel in group], notes)
    pictures = []
    for group in groups:
        cells = [
            Cell(painter.paint(x), "", [*x.boxes, *(Points(xy, 14) for xy in x.points)], x.pixels.shape[1:])
            for x in group[:_MAX_FRAMES]
        ]
        if not cells:
            pictures.append("")
            continue
        height, width = np.array(group[0].pixels.shape[1:]) / max(group[0].pixels.shape[1:]) * side
        figure = Figure((len(cells) * width / 100, height / 100))
        figure.subplots_adjust(0, 0, 1, 1, wspace=0.02)
        draw_grid(figure, cells, len(cells))
        file = io.BytesIO()
        figure.savefig(file, format="jpeg", dpi=150, facecolor="white")
        pictures.append(_img(file, round(height), "The sample, with its targets drawn"))
    return pictures, [note for note in notes if not note.startswith("Not shown")]


def _scale_normalised(panels: list[Any], notes: list[str]) -> None:
    """Turn boxes whose numbers all lie from 0 to 1 into pixels."""
    sets = [(boxes.corners, panel.pixels.shape[:0:-1]) for panel in panels for boxes in panel.boxes]
    if sets and all((abs(corners) <= 1.01).all() for corners, _ in sets):
        are_corners = all((corners[:, 2] >= corners[:, 0]).all() for corners, _ in sets)
        notes[:] = [note for note in notes if "boxes" not in note]
        notes.append(
            f"The boxes are drawn as normalised {'corners' if are_corners else 'centres and sizes'}."
        )
        for corners, size in sets:
            if not are_corners:
                corners[:] = corners[:, :1] + corners[:, 2:3] / 2 * [[-1, -1], [1, -1], [1, 1], [-1, 1]]
            corners *= size


def _img(jpeg: io.BytesIO, height: int, description: str) -> str:
    source = f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"
    return f'<img src="{source}" alt="{description}" style="height: {height}px; display: inline; margin: 0">'
