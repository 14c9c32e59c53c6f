"""Keypoints from a table with one row for each image."""

import csv
import itertools
import math
import re
from collections.abc import Iterator
from typing import TextIO

import numpy as np

from . import _headers, _table
from ._decoding import File
from ._headers import Header
from ._labels import Labels
from ._table import Row

MAX_PREAMBLE_LINES = 50  # the header must begin within this many lines
_PICTURE = re.compile(r".+\.(jpe?g|png|bmp|tiff?|webp|gif|p[pgb]m|jp2|avif)", re.IGNORECASE | re.DOTALL)
_FILE_TITLE = re.compile(r"(im(age|g)?|picture|photo|frame)?[\s_]*(file)?[\s_]*(name|path)?", re.IGNORECASE)


def read_csv(path: File) -> Labels:
    """Read a table, trying each likely encoding until one decodes the whole file."""
    for encoding in _table.encodings(path):
        try:
            with open(path, encoding=encoding) as file:
                return _read(path, file)
        except UnicodeError:
            continue
        except csv.Error as error:
            raise ValueError(f"{path} is damaged: {error}.") from None
    raise ValueError(
        f"{path} is cut off, or is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV in UTF-8."
    )


def _read(path: File, file: TextIO) -> Labels:
    header, rows, delimiter = _find_header(path, file)
    titles = header.titles
    names = list(header.instances[0])
    columns = [column for instance in header.instances for name in names for column in instance[name]]
    # The cells of the columns without coordinates are kept, because one of them may name the images.
    others: dict[int, list[str]] = {column: [] for column in sorted(set(range(len(titles))) - set(columns))}
    lines: list[int] = []
    cells: list[str] = []
    image_column = None
    pixels = bytearray()
    area = 0
    for line, row in rows:
        if row == titles:  # the header comes again where two files were joined
            continue
        if len(columns) < len(titles) and all(cell.lower() in _table.MISSING for cell in row):
            continue  # a separator, such as a row of dashes
        if len(row) < len(titles) - _empty_at_end(titles) or any(row[len(titles) :]):
            reason = "Is the file cut off?" if len(row) < len(titles) else "Is a decimal comma left unquoted?"
            raise ValueError(
                f"{path}, row {line}: it has {len(row)} cells, and the header {len(titles)}. {reason}"
            )
        row += [""] * (len(titles) - len(row))
        if not lines:  # the first row shows whether the images are in the file
            image_column = next((c for c in others if _holds_pixels(titles[c], row[c])), None)
            if image_column is not None:
                others = {}
        if image_column is not None:
            values = _table.grey_values(row[image_column])
            _check_image(f"{path}, row {line}, column {titles[image_column]!r}", values, area)
            assert values is not None
            pixels += values.data
            area = len(values)
        lines.append(line)
        cells += (row[column] for column in columns)
        for column, kept in others.items():
            kept.append(row[column][:4096])
    if not lines:
        raise ValueError(f"{path} has a header, but no rows below it.")

    def where(position: int) -> str:
        row, column = divmod(position, len(columns))
        return f"{path}, row {lines[row]}, column {titles[columns[column]]!r}"

    labels = Labels(names, _table.numbers(cells, delimiter, where).reshape(-1, len(names), 2))
    if image_column is not None:
        side = math.isqrt(area)
        labels.pixels = np.frombuffer(pixels, np.uint8).reshape(-1, 1, side, side)
    elif files := _file_names(path, header, others):
        _check_names(path, files, lines)
        labels.files = [name for name in files for _ in header.instances]
        labels.movable = bool(header.path_columns)
    return labels


def _find_header(path: File, file: TextIO) -> tuple[Header, Iterator[Row], str]:
    """Return the header, the rows below it and the delimiter."""
    start = list(itertools.islice(file, MAX_PREAMBLE_LINES))
    found = [
        (line, -len(cells), delimiter)
        for delimiter in _table.DELIMITERS
        for line, cells in itertools.islice(_table.rows(start, delimiter), MAX_PREAMBLE_LINES)
        if _headers.is_header(cells)
    ]
    if not found:
        raise ValueError(
            f"{path} has no header with coordinate columns. Name them like nose_x and nose_y, or number them "
            f"0, 1, 2, ... It begins with {''.join(start)[:60]!r}."
        )
    line, _, delimiter = min(found)  # the earliest line, and then the delimiter that gives the most cells
    rows = (row for row in _table.rows(itertools.chain(start, file), delimiter) if row[0] >= line)
    _, titles = next(rows)
    try:
        if titles[0].lower() not in ("scorer", "bodyparts") or _is_wide(titles):
            return _headers.wide(titles), rows, delimiter
        return _headers.deeplabcut(_deeplabcut_rows(titles, rows)), rows, delimiter
    except ValueError as error:
        if isinstance(error, UnicodeError):
            raise
        raise ValueError(f"{path}, row {line}: {error}.") from None


def _deeplabcut_rows(titles: list[str], rows: Iterator[Row]) -> dict[str, list[str]]:
    """Read the rest of DeepLabCut's header of up to four rows, and return each row by its first cell."""
    stacked = {titles[0].lower(): titles}
    while "coords" not in stacked and len(stacked) < 4 and (row := next(rows, None)):
        _, cells = row
        key = cells[0].lower()
        if key in stacked:
            key += "'"  # a repeated row must not replace the first
        stacked[key] = cells
    return stacked


def _is_wide(titles: list[str]) -> bool:
    """Tell an ordinary header from a row of DeepLabCut's, which repeats each title for x and for y."""
    return len(set(titles)) == len(titles)


def _empty_at_end(titles: list[str]) -> int:
    """Count the empty titles at the end of the header."""
    return next(count for count, title in enumerate(reversed(titles)) if title)


def _holds_pixels(title: str, cell: str) -> bool:
    named = title.lower() in ("image", "pixels")
    starts_with_numbers = re.match(r"[\d.]+ +[\d.]+ +[\d.]+ +\d", cell) is not None
    return starts_with_numbers and (named or len(cell) > 200)


def _check_image(where: str, values: np.ndarray | None, area: int) -> None:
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


def _check_names(path: File, files: list[str], lines: list[int]) -> None:
    """Refuse a row with no image's name. A row of totals or of units would otherwise pass for a sample."""
    pictures = [name for name in files if _PICTURE.fullmatch(name)]
    mostly_pictures = len(pictures) > len(files) / 2
    for name, line in zip(files, lines, strict=True):
        if not name or (mostly_pictures and "." not in name):
            raise ValueError(f"{path}, row {line}: {name!r} is not an image's name. Mend or remove the row.")


def _file_names(path: File, header: Header, others: dict[int, list[str]]) -> list[str] | None:
    """Return the image's file name for each row, or None if no column holds such names."""
    if header.path_columns:
        parts = [others[column] for column in range(header.path_columns)]
        named = ["/".join(filter(None, row)) for row in zip(*parts, strict=True)]
        return named if any(_PICTURE.fullmatch(name) for name in named) else None
    by_content = [c for c, cells in others.items() if any(_PICTURE.fullmatch(cell) for cell in cells[:100])]
    by_title = [
        c for c in by_content or others if header.titles[c] and _FILE_TITLE.fullmatch(header.titles[c])
    ]
    candidates = by_title or by_content
    if len(by_content) > 1 and len(candidates) > 1:
        names = " and ".join(repr(header.titles[column]) for column in candidates)
        raise ValueError(
            f"{path}: the columns {names} could each name the image. Call only the right one 'image'."
        )
    return others[candidates[0]] if candidates else None
