"""Keypoints from a table with one row for each image."""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import TextIO

import numpy as np

from .._labels import Labels
from . import headers, image_columns, table
from .headers import ABSENT, Header
from .table import Row
from .text import ENCODING_ADVICE

MAX_PREAMBLE_LINES = 50  # the header must begin within this many lines
_COMMENT_MARKS = "\ufeff#% "  # NumPy writes its header as a comment
_INDEX_TITLE = re.compile(r"|index|idx|no\.?|row|(.*[\s_])?id|unnamed.*", re.IGNORECASE)
_SUMMARY = re.compile(r"((grand )?totals?|sum|mean|average):?", re.IGNORECASE)


def read_csv(path: str, file: TextIO, count: int | None) -> Labels:
    """Read a table. `count` is the number of points that the caller's layout has, if there is one."""
    doubts: list[str] = []
    with table.long_cells():
        header, below, delimiter = _find_header(path, file, count, doubts)
        checked = _checked_rows(path, header.titles, below)
        all_rows, pixels = image_columns.take_pixels(path, header, checked)
    if doubts:
        raise ValueError(f"{path}: {doubts[0]}")
    rows = [(line, row) for line, row in all_rows if not table.is_blank(row)]
    files = image_columns.file_names(path, header, rows) if pixels is None else None
    _refuse_summary(path, header, rows)
    has_index = 0 in header.other_columns and _INDEX_TITLE.fullmatch(header.titles[0])
    if pixels is None and not (files or has_index or header.path_columns):
        rows = _rows_by_position(path, all_rows)
    if not rows:
        raise ValueError(f"{path} has a header, but no rows below it.")

    names = header.names
    columns = [column for point in header.points for column in (point.x, point.y)]

    def where(position: int) -> str:
        row, column = divmod(position, len(columns))
        return f"{path}, row {rows[row][0]}, column {header.titles[columns[column]]!r}"

    cells = [row[column] for _, row in rows for column in columns]
    points = table.numbers(cells, delimiter, where).reshape(-1, len(names), 2)
    if header.titles[columns[0]].isdigit() and _holds_triples(points):
        raise ValueError(
            f"{path}: every third numbered column holds only 0, 1 or 2, so the columns may not be pairs. "
            "Title them x1, y1, v1, x2, ... if those are flags, and else x1, y1, x2, ..."
        )
    labels = Labels(names, points, pixels=pixels, movable=bool(header.path_columns))
    if files:
        labels.files = [name for name in files for _ in header.instances]
    if (flags := _visibility(path, header, rows)) is not None:
        labels.set_visibility(flags.reshape(-1, len(names)))
    return labels


def _find_header(
    path: str, file: TextIO, count: int | None, doubts: list[str]
) -> tuple[Header, Iterator[Row], str]:
    """Return the header, the rows below it and the delimiter."""
    start = list(itertools.islice(file, MAX_PREAMBLE_LINES))
    previews = [line.lstrip(_COMMENT_MARKS)[: 2**16] for line in start]
    preview = "".join(previews)
    found = [
        (line, -len(cells), delimiter)
        for delimiter in [mark for mark in table.DELIMITERS if mark in preview] or [" "]
        for line, cells in table.rows(path, previews, delimiter, [], strict=False)
        if headers.is_header(cells)
    ]
    if not found:
        is_plain = preview[:60].isascii() and "\0" not in preview
        raise ValueError(
            f"{path} has no header with coordinate columns in its first {MAX_PREAMBLE_LINES} lines. "
            f"Name them like nose_x and nose_y, or number them 0, 1, 2, ... "
            f"It begins with {preview[:60]!r}."
            + ("" if is_plain else f" If those letters look wrong, {ENCODING_ADVICE}.")
        )
    line, _, delimiter = min(found)  # the earliest line, and then the delimiter that gives the most cells
    lines = itertools.chain([start[line - 1].lstrip(_COMMENT_MARKS)], start[line:], file)
    rows = table.rows(path, lines, delimiter, doubts, first_line=line)
    _, titles = next(rows)
    stacked = _deeplabcut_rows(titles, rows) if headers.is_deeplabcut(titles) else None
    try:
        header = headers.deeplabcut(stacked) if stacked else headers.wide(titles, count)
    except ValueError as error:
        raise ValueError(f"{path}, row {line}: {error}.") from None
    return header, rows, delimiter


def _deeplabcut_rows(titles: list[str], rows: Iterator[Row]) -> dict[str, list[str]]:
    """Read the rest of DeepLabCut's header of up to four rows, and return each row by its first cell."""
    stacked = {titles[0].lower(): titles}
    filled = (cells for _, cells in rows if any(cells))
    while "coords" not in stacked and len(stacked) < 4 and (cells := next(filled, None)):
        key = cells[0].lower()
        if key in stacked:
            key += "'"  # a repeated row must not replace the first
        stacked[key] = cells
    return stacked


def _checked_rows(path: str, titles: list[str], rows: Iterable[Row]) -> Iterator[Row]:
    """Yield the rows that fit the header. Each ends in a further empty cell, which is the `ABSENT` column."""
    shortest = max(column for column, title in enumerate(titles) if title) + 1
    for line, row in rows:
        if [row[0].lstrip(_COMMENT_MARKS), *row[1:]] == titles:  # two files were joined
            if all(title.isdigit() for title in titles):
                raise ValueError(
                    f"{path}, row {line}: it equals the header. Remove it, or add '.0' if it holds points."
                )
            continue
        if len(row) < shortest and table.is_blank(row):
            continue
        if len(row) < shortest or (any(row[len(titles) :]) and not table.is_blank(row)):
            reason = "Is the file cut off?" if len(row) < len(titles) else "Is a decimal comma left unquoted?"
            raise ValueError(
                f"{path}, row {line}: it has {len(row)} cells, and the header {len(titles)}. {reason}"
            )
        yield line, row[: len(titles)] + [""] * max(1, len(titles) + 1 - len(row))


def _rows_by_position(path: str, rows: list[Row]) -> list[Row]:
    """Return the rows of a table in which only its position says which image a row belongs to."""
    for line, row in rows:
        if not "".join(row).strip("-–—"):
            raise ValueError(
                f"{path}, row {line}: it is empty, and the table has no file names or index to tell a gap "
                "from an instance without points. Remove a gap, and write NA in the cells of an instance."
            )
    return rows


def _refuse_summary(path: str, header: Header, rows: list[Row]) -> None:
    """Refuse a last row that is called something like "Total" in a column that numbers the other rows."""
    for column in header.other_columns if len(rows) > 1 else []:
        line, last = rows[-1]
        if _SUMMARY.fullmatch(last[column]) and not any(re.match(r"\D", row[column]) for _, row in rows[:-1]):
            raise ValueError(f"{path}, row {line}: {last[column]!r} sums up the other rows. Remove the row.")


def _holds_triples(points: np.ndarray) -> bool:
    """Tell whether what was read as pairs of x and y looks like x, y and a visibility flag."""
    return points.shape[1] % 3 == 0 and bool(np.isin(points.reshape(-1, 3)[:, 2], (0, 1, 2)).all())


def _visibility(path: str, header: Header, rows: list[Row]) -> np.ndarray | None:
    """Return the flag of each point in each row, or None if the table has no flags."""
    columns = [point.visibility for point in header.points]
    if set(columns) == {ABSENT}:
        return None
    flags = []
    for (line, row), column in itertools.product(rows, columns):
        if (flag := table.flag(row[column])) is None:
            raise ValueError(
                f"{path}, row {line}, column {header.titles[column]!r}: {row[column][:40]!r} is no "
                "visibility flag. Write 0, 1 or 2 there, or rename a column that holds no flags."
            )
        flags.append(flag)
    # A point without a flag is as visible as any in the file.
    return np.nan_to_num(flags, nan=2 if 2 in flags else 1)
