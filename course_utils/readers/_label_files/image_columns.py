"""The column of a table that holds the images, or their file names."""

import math
import re
from collections.abc import Iterable

import numpy as np

from . import table
from .headers import PICTURE, Header
from .table import Row

_FILE_TITLE = re.compile(r"(im(age|g)?|picture|photo|frame)?[\s_]*(file)?[\s_]*(name|path)?", re.IGNORECASE)


def take_pixels(path: str, header: Header, rows: Iterable[Row]) -> tuple[list[Row], np.ndarray | None]:
    """Collect the rows. If a column holds grey values, also return those as (N, 1, side, side)."""
    collected = []
    candidates = header.other_columns
    pixels = bytearray()
    area = 0
    for line, row in rows:
        if candidates and not table.is_blank(row):
            if not area:  # the first row shows whether the images are in the file
                candidates = [c for c in candidates if _holds_pixels(header.titles[c], row[c])]
            for column in candidates[:1]:
                values = _image(f"{path}, row {line}, column {header.titles[column]!r}", row[column], area)
                pixels += values.data
                area = len(values)
                row[column] = "taken"  # its text is four times the size of its pixels
        collected.append((line, [cell[:4096] for cell in row]))
    side = math.isqrt(area)
    return collected, np.frombuffer(pixels, np.uint8).reshape(-1, 1, side, side) if area else None


def file_names(path: str, header: Header, rows: list[Row]) -> list[str] | None:
    """Return the image's file name for each row, or None if no column holds such names."""
    if header.path_columns:
        files = ["/".join(filter(None, row[: header.path_columns])) for _, row in rows]
        if not any(PICTURE.fullmatch(name) for name in files):
            return None
    elif (column := _file_column(path, header, rows)) is not None:
        files = [row[column] for _, row in rows]
    else:
        return None
    # A row of totals or of units would pass for a sample, were it not refused here.
    pictures = [name for name in files if PICTURE.fullmatch(name)]
    mostly_pictures = len(pictures) > len(files) / 2
    for name, (line, _) in zip(files, rows, strict=True):
        if not name or (mostly_pictures and "." not in name):
            raise ValueError(f"{path}, row {line}: {name!r} is not an image's name. Fix or remove the row.")
    return files


def _file_column(path: str, header: Header, rows: list[Row]) -> int | None:
    others = header.other_columns
    by_content = [c for c in others if any(PICTURE.fullmatch(row[c]) for _, row in rows[:100])]
    by_title = [
        c for c in by_content or others if header.titles[c] and _FILE_TITLE.fullmatch(header.titles[c])
    ]
    candidates = by_title or by_content
    if len(by_content) > 1 and len(candidates) > 1:
        names = " and ".join(repr(header.titles[column]) for column in candidates)
        raise ValueError(
            f"{path}: the columns {names} could each name the image. Call only the right one 'image'."
        )
    return candidates[0] if candidates else None


def _holds_pixels(title: str, cell: str) -> bool:
    named = title.lower() in ("image", "pixels")
    starts_with_numbers = re.match(r"[\d.]+ +[\d.]+ +[\d.]+ +\d", cell) is not None
    return starts_with_numbers and (named or len(cell) > 200)


def _image(where: str, cell: str, area: int) -> np.ndarray:
    """Parse a square of grey values. `area` is the number of them in the rows above, if there are any."""
    values = table.grey_values(cell)
    if values is None:
        raise ValueError(
            f"{where}: grey values must be whole numbers from 0 to 255, with spaces between them."
        )
    if area and len(values) != area:
        raise ValueError(
            f"{where}: it has {len(values)} grey values, and the rows above {area}. Is it cut off?"
        )
    if math.isqrt(len(values)) ** 2 != len(values):
        raise ValueError(f"{where}: {len(values)} grey values do not make a square image.")
    return values
