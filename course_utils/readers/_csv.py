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

_PREAMBLE = 50  # lines in which the header must begin
_PICTURE = re.compile(r".+\.(jpe?g|png|bmp|tiff?|webp|gif|p[pgb]m|jp2|avif)", re.IGNORECASE | re.DOTALL)
_FILE_TITLE = re.compile(r"(im(age|g)?|picture|photo|frame)?[\s_]*(file)?[\s_]*(name|path)?", re.IGNORECASE)


def read_csv(path: File) -> Labels:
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
    columns = [c for instance in header.instances for name in header.instances[0] for c in instance[name]]
    others: dict[int, list[str]] = {column: [] for column in sorted({*range(len(titles))} - {*columns})}
    lines: list[int] = []
    cells: list[str] = []
    image_column, pixels, area = None, bytearray(), 0
    for line, row in rows:
        if row == titles:  # as when two files were joined
            continue
        if len(columns) < len(titles) and all(cell.lower() in _table.MISSING for cell in row):  # a ruled line
            continue
        if len(row) < len(titles) - _empty_at_end(titles) or any(row[len(titles) :]):
            reason = "Is the file cut off?" if len(row) < len(titles) else "Is a decimal comma left unquoted?"
            raise ValueError(
                f"{path}, row {line}: it has {len(row)} cells, and the header {len(titles)}. {reason}"
            )
        row += [""] * (len(titles) - len(row))
        if not lines:
            image_column = next((c for c in others if _holds_pixels(titles[c], row[c])), None)
            others = others if image_column is None else {}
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

    names = list(header.instances[0])
    labels = Labels(names, _table.numbers(cells, delimiter, where).reshape(-1, len(names), 2))
    if image_column is not None:
        labels.pixels = np.frombuffer(pixels, np.uint8).reshape(-1, 1, *[math.isqrt(area)] * 2)
    elif files := _file_names(path, header, others):
        _check_names(path, files, lines)
        labels.files = [name for name in files for _ in header.instances]
        labels.movable = bool(header.path_columns)
    return labels


def _find_header(path: File, file: TextIO) -> tuple[Header, Iterator[Row], str]:
    start = list(itertools.islice(file, _PREAMBLE))
    found = [
        (line, -len(cells), delimiter)
        for delimiter in _table.DELIMITERS
        for line, cells in itertools.islice(_table.rows(start, delimiter), _PREAMBLE)
        if _headers.is_header(cells)
    ]
    if not found:
        raise ValueError(
            f"{path} has no header with coordinate columns. Name them like nose_x and nose_y, or number them "
            f"0, 1, 2, ... It begins with {''.join(start)[:60]!r}."
        )
    line, _, delimiter = min(found)
    rows = (row for row in _table.rows(itertools.chain(start, file), delimiter) if row[0] >= line)
    titles = next(rows)[1]
    try:
        if titles[0].lower() not in ("scorer", "bodyparts") or _is_wide(titles):
            return _headers.wide(titles), rows, delimiter
        stacked = {titles[0].lower(): titles}
        while "coords" not in stacked and len(stacked) < 4 and (row := next(rows, None)):
            stacked[row[1][0].lower() + "'" * (row[1][0].lower() in stacked)] = row[1]
        return _headers.deeplabcut(stacked), rows, delimiter
    except ValueError as error:
        if isinstance(error, UnicodeError):
            raise
        raise ValueError(f"{path}, row {line}: {error}.") from None


def _is_wide(titles: list[str]) -> bool:
    return len(set(titles)) == len(titles)  # DeepLabCut's rows name everything twice


def _empty_at_end(titles: list[str]) -> int:
    return next(count for count, title in enumerate(reversed(titles)) if title)


def _holds_pixels(title: str, cell: str) -> bool:
    named = title.lower() in ("image", "pixels")
    return bool(re.match(r"[\d.]+ +[\d.]+ +[\d.]+ +\d", cell)) and (named or len(cell) > 200)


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
    """A row of totals or of units would otherwise pass for a sample."""
    mostly_pictures = sum(bool(_PICTURE.fullmatch(name)) for name in files) > len(files) / 2
    for name, line in zip(files, lines, strict=True):
        if not name or (mostly_pictures and "." not in name):
            raise ValueError(f"{path}, row {line}: {name!r} is not an image's name. Mend or remove the row.")


def _file_names(path: File, header: Header, others: dict[int, list[str]]) -> list[str] | None:
    if header.path_columns:
        parts = [others[column] for column in range(header.path_columns)]
        named = ["/".join(filter(None, row)) for row in zip(*parts, strict=True)]
        return named if any(_PICTURE.fullmatch(name) for name in named) else None
    by_content = [c for c, cells in others.items() if any(_PICTURE.fullmatch(cell) for cell in cells[:100])]
    titled = [c for c in by_content or others if header.titles[c] and _FILE_TITLE.fullmatch(header.titles[c])]
    candidates = by_content if len(by_content) == 1 else titled or by_content
    if len(by_content) > 1 and len(candidates) > 1:
        names = " and ".join(repr(header.titles[column]) for column in candidates)
        raise ValueError(
            f"{path}: the columns {names} could each name the image. Call only the right one 'image'."
        )
    return others[candidates[0]] if candidates else None
