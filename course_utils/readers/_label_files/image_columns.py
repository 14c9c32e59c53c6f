"""The column that holds the images or their file names, among the `others` that hold no points."""

import math
import re
from collections.abc import Iterable

import numpy as np
import torch

from .headers import PICTURE
from .table import Row, is_blank

_FILE_TITLE = re.compile(r"(?=.)(im(age|g)?|picture|photo|frame)?[\s_]*(file)?[\s_]*(name|path)?", re.I)
_NUMBERS = re.compile(r"[\d.]+ +[\d.]+ +[\d.]+ +\d")


def take_pixels(
    path: str, others: dict[int, str], rows: Iterable[Row]
) -> tuple[list[Row], torch.Tensor | None]:
    """Collect the rows. If a column holds grey values, also return those as (N, 1, side, side)."""
    collected = []
    columns = list(others)
    pixels = bytearray()
    side = 0
    for line, row in rows:
        if not side and not is_blank(row):  # the first row shows whether the images are in the file
            named = (c for c in columns if others[c].lower() in ("image", "pixels") or len(row[c]) > 200)
            columns = [column for column in named if _NUMBERS.match(row[column])][:1]
        for column in columns if columns and not is_blank(row) else ():
            where = f"{path}, row {line}, column {others[column]!r}"
            if (values := grey_values(row[column])) is None:
                raise ValueError(f"{where}: grey values must be whole numbers from 0 to 255, between spaces.")
            side = side or math.isqrt(len(values))
            if (count := len(values)) != side**2:
                raise ValueError(f"{where}: {count} grey values do not make a square of {side} × {side}.")
            pixels += values.data
            row[column] = "taken"  # its text is four times the size of its pixels
        collected.append((line, [cell[:4096] for cell in row]))
    return collected, torch.from_numpy(np.asarray(pixels).reshape(-1, 1, side, side)) if side else None


def grey_values(cell: str) -> np.ndarray | None:
    """Parse whole numbers from 0 to 255 between spaces. Return None if the cell holds anything else."""
    if re.fullmatch("[0-9][0-9 ]*", cell):  # this parser is quick, but would stop silently at other text
        values = np.fromstring(cell, np.int64, sep=" ")
    else:
        try:
            values = np.array(cell.split(), np.float64)  # such as "238.0"
        except ValueError:
            return None
        if not ((values >= 0) & (values % 1 == 0)).all():
            return None
    return values.astype(np.uint8) if (values <= 255).all() else None


def file_names(path: str, others: dict[int, str], path_columns: int, rows: list[Row]) -> list[str] | None:
    """Return the image's file name for each row, or None if no column holds such names."""
    by_content = [c for c in others if any(PICTURE.fullmatch(row[c]) for _, row in rows[:100])]
    candidates = [c for c in by_content or others if _FILE_TITLE.fullmatch(others[c])] or by_content
    if len(by_content) > 1 and len(candidates) > 1 and not path_columns:
        names = " and ".join(repr(others[column]) for column in candidates)
        raise ValueError(f"{path}: the columns {names} could each name the image. Call only one 'image'.")
    if not (by_content if path_columns else candidates):
        return None
    columns = range(path_columns) or candidates[:1]
    files = ["/".join(row[column] for column in columns if row[column]) for _, row in rows]
    # A row of totals or of units would pass for a sample, were it not refused here.
    mostly_pictures = len(list(filter(PICTURE.fullmatch, files))) > len(files) / 2
    for name, (line, _) in zip(files, rows, strict=True):
        if not name or (mostly_pictures and "." not in name):
            raise ValueError(f"{path}, row {line}: {name!r} is not an image's name. Fix or remove the row.")
    return files
