"""Keypoints from a table with one row for each image."""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

import numpy as np

from . import image_columns, table
from .headers import ABSENT, Header, is_header, read_header
from .table import Row
from .text import ENCODING_ADVICE

MAX_PREAMBLE_LINES = 50  # the header must begin within this many lines
_COMMENT_MARKS = "\ufeff#% "  # NumPy writes its header as a comment
_INDEX_TITLE = re.compile(r"|index|idx|no\.?|row|(.*[\s_])?id|unnamed.*", re.IGNORECASE)
_SUMMARY = re.compile(r"((grand )?totals?|sum|mean|average):?", re.IGNORECASE)


def read_csv(path: str, file: TextIO, count: int | None) -> dict[str, Any]:
    """Read a table. `count` is the number of points that the caller's layout has, if there is one."""
    with table.long_cells():
        header, below, delimiter = _find_header(path, file, count)
        titles = header.titles
        names = list(dict.fromkeys(itertools.chain(*header.instances)))
        columns = np.array([each.get(name, (ABSENT,) * 3) for each in header.instances for name in names])
        others = {column: title for column, title in enumerate(titles) if column not in columns}
        all_rows, pixels = image_columns.take_pixels(path, others, _checked_rows(path, titles, below))
    rows = [(line, row) for line, row in all_rows if not table.is_blank(row)]
    files = image_columns.file_names(path, others, header.path_columns, rows) if pixels is None else None
    has_index = 0 in others and _INDEX_TITLE.fullmatch(titles[0])
    if pixels is None and not (files or has_index or header.path_columns):
        rows = all_rows  # only its position says which image a row belongs to
    _check_instances(path, rows, others)

    pairs = columns[:, :2].ravel().tolist()
    points = table.numbers(path, titles, rows, pairs, delimiter).reshape(-1, len(names), 2)
    could_be_triples = titles[pairs[0]].isdigit() and len(names) % 3 == 0
    if could_be_triples and np.isin(points.ravel()[2::3], (0, 1, 2)).all():
        raise ValueError(
            f"{path}: every third numbered column holds only 0, 1 or 2, so the columns may not be pairs. "
            "Title them x1, y1, v1, x2, ... if those are flags, and else x1, y1, x2, ..."
        )
    labels: dict[str, Any] = {"names": names, "keypoints": points, "image": pixels}
    if files:
        labels["file"] = [name for name in files for _ in header.instances]
    if (columns[:, 2] != ABSENT).any():
        labels["visibility"] = table.flags(path, titles, rows, columns[:, 2].tolist()).reshape(-1, len(names))
    return labels


def _find_header(path: str, file: TextIO, count: int | None) -> tuple[Header, Iterator[Row], str]:
    """Return the header, the rows below it and the delimiter."""
    start = list(itertools.islice(file, MAX_PREAMBLE_LINES))
    previews = [line.lstrip(_COMMENT_MARKS)[: 2**16] for line in start]
    preview = "".join(previews)
    found = [
        (line, -len(cells), delimiter)
        for delimiter in [mark for mark in table.DELIMITERS if mark in preview] or [" "]
        for line, cells in table.rows(path, previews, delimiter, strict=False)
        if is_header(cells)
    ]
    if not found:
        raise ValueError(
            f"{path} has no header in its first {MAX_PREAMBLE_LINES} lines. Name its columns like nose_x and "
            f"nose_y, or 0, 1, 2, ... If the letters in {preview[:60]!r} look wrong, {ENCODING_ADVICE}."
        )
    line, _, delimiter = min(found)  # the earliest line, and then the delimiter that gives the most cells
    lines = itertools.chain([start[line - 1].lstrip(_COMMENT_MARKS)], start[line:], file)
    rows = table.rows(path, lines, delimiter, first_line=line)
    _, titles = next(rows)
    try:
        return read_header(titles, (cells for _, cells in rows), count), rows, delimiter
    except ValueError as error:
        raise ValueError(f"{path}, row {line}: {error}.") from None


def _checked_rows(path: str, titles: list[str], rows: Iterable[Row]) -> Iterator[Row]:
    """Yield the rows that fit the header. Each ends in a further empty cell, which is the `ABSENT` column."""
    shortest = max(column for column, title in enumerate(titles) if title) + 1
    for line, row in rows:
        if [row[0].lstrip(_COMMENT_MARKS), *row[1:]] == titles:  # two files were joined
            if all(title.isdigit() for title in titles):
                raise ValueError(f"{path}, row {line}: it equals the header. Remove it, or write 1 as 1.0.")
        elif (len(row) < shortest or any(row[len(titles) :])) and not table.is_blank(row):
            reason = "Is the file cut off?" if len(row) < len(titles) else "Is a decimal comma left unquoted?"
            raise ValueError(f"{path}, row {line}: it has {len(row)} cells, not {len(titles)}. {reason}")
        elif len(row) >= shortest:
            yield line, row[: len(titles)] + [""] * max(1, len(titles) + 1 - len(row))


def _check_instances(path: str, rows: list[Row], others: Iterable[int]) -> None:
    """Refuse an empty row, and a last one that is called something like "Total" in a column of numbers."""
    if not rows:
        raise ValueError(f"{path} has a header, but no rows below it.")
    for line, row in rows:
        if not "".join(row).strip("-–—"):
            raise ValueError(
                f"{path}, row {line}: it is empty, and the table has no file names or index to tell a gap "
                "from an instance without points. Remove a gap, and write NA in the cells of an instance."
            )
    *above, (line, last) = rows
    for column in others if above else ():
        if _SUMMARY.fullmatch(last[column]) and not any(re.match(r"\D", row[column]) for _, row in above):
            raise ValueError(f"{path}, row {line}: {last[column]!r} sums up the other rows. Remove the row.")
