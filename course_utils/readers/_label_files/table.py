"""The rows and the numbers of a CSV file, as spreadsheets and people save it."""

import contextlib
import csv
import re
import threading
from collections.abc import Iterable, Iterator

import numpy as np

Row = tuple[int, list[str]]  # the line's number, and its cells
DELIMITERS = ",;\t|"
MAX_CELL_LENGTH = 2**26  # enough for the grey values of 4096 × 4096 pixels
MISSING = {"", "na", "n/a", "n.a.", "nan", "null", "none", "#n/a", "<na>", "-", "--", "–", "—", "?", "\\n"}
_FLAG_WORDS = {"true": "1", "yes": "1", "visible": "1", "false": "0", "no": "0"}
_CELL_LIMIT_LOCK = threading.Lock()
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # the comma in 1,234 may mark thousands or decimals
_SPACERS = " '\u00a0\u202f"  # besides the mark that is not the decimal one, these can group thousands
_OTHER_MARK = {".": ",", ",": "."}
# The pattern of a number, for each decimal mark.
_NUMBERS = {
    point: re.compile(
        rf"[-+]?(\d+|[1-9]\d{{0,2}}([{group}{_SPACERS}]\d{{3}})+|(?=[{point}]\d))([{point}]\d*)?(e[-+]?\d+)?"
    )
    for point, group in _OTHER_MARK.items()
}


@contextlib.contextmanager
def long_cells() -> Iterator[None]:
    """Let a cell hold a whole image. The csv module has one limit for the process, so it is put back."""
    with _CELL_LIMIT_LOCK:
        limit = csv.field_size_limit(MAX_CELL_LENGTH)
        try:
            yield
        finally:
            csv.field_size_limit(limit)


def rows(
    path: str, lines: Iterable[str], delimiter: str, first_line: int = 1, strict: bool = True
) -> Iterator[Row]:
    """Yield the row of each line that is not empty, with its cells stripped."""
    # A strict reader would refuse the spaces that people type after a closing quote.
    padding = re.compile(rf'"[ \x1a]+(?=[{delimiter}]|$)')
    lines = (padding.sub('"', line.lstrip("\ufeff")) if '"' in line else line for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = first_line
    try:
        for cells in reader:
            # Two stray quotes make valid CSV, in which one cell holds all that lies between them.
            if strict and any("\n" in cell and cell.count(delimiter) >= len(cells) - 1 for cell in cells):
                raise csv.Error("it spans lines that look like rows")
            if cells:
                yield line, [cell.strip().strip("\ufeff\x1a") for cell in cells]
            line = first_line + reader.line_num
    except csv.Error as error:
        raise ValueError(
            f"{path}, row {line}: a quote is left open or out of place, or a cell is too long ({error}). "
            'Put quotes around a whole cell, and write one inside it as "".'
        ) from None


def is_blank(cells: list[str]) -> bool:
    return all(cell.lower() in MISSING for cell in cells)


def flags(path: str, titles: list[str], rows: list[Row], columns: list[int]) -> np.ndarray:
    """Parse the visibility flags in these columns. A point without one is as visible as any in the file."""
    cells = [row[column] for _, row in rows for column in columns]
    words = {cell: _FLAG_WORDS.get(cell.lower(), cell.lower()).replace(",", ".") for cell in set(cells)}
    parsed = dict(zip(words, _floats(words.values(), "."), strict=True))
    values = np.array([parsed[cell] for cell in cells])
    if (wrong := ((values < 0) | (values > 1)) & ~np.isin(values, (-1, 2))).any():
        where = _place(path, titles, rows, columns, int(wrong.argmax()))
        raise ValueError(f"{where} is no visibility flag. Write 0, 1 or 2 there, or rename the column.")
    return np.nan_to_num(values, nan=2 if 2 in values else 1)


def numbers(path: str, titles: list[str], rows: list[Row], columns: list[int], delimiter: str) -> np.ndarray:
    """Parse the cells in these columns, with NaN for a missing value.

    The decimal mark is decided once for the whole file, by the first cell that leaves no doubt about it.
    """
    texts = (row[c].lower().replace("−", "-").removeprefix("'") for _, row in rows for c in columns)
    cells = ["" if text in MISSING else text for text in texts]
    point = "."
    if with_comma := [position for position, cell in enumerate(cells) if "," in cell]:
        decisive = next((c for c in cells if ("," in c or "." in c) and not _AMBIGUOUS.fullmatch(c)), None)
        if not decisive and (delimiter != ";" or any("." in cell for cell in cells)):
            raise ValueError(
                f"{_place(path, titles, rows, columns, with_comma[0])} has a comma that could mark decimals "
                "or thousands. Save the file with decimal points and no other separators."
            )
        point = "." if decisive and _NUMBERS["."].fullmatch(decisive) else ","
    values = _floats(cells, point)
    if (wrong := np.abs(values) > 1e30).any():
        where = _place(path, titles, rows, columns, int(wrong.argmax()))
        raise ValueError(f"{where} is not a number with the decimal mark {point!r}. Fix it, or empty it.")
    return values


def _floats(cells: Iterable[str], point: str) -> np.ndarray:
    """Parse cells with this decimal mark. A missing value is NaN, and what is no number is infinite."""
    to_python = str.maketrans(point, ".", _SPACERS + _OTHER_MARK[point])  # it also drops the grouping marks
    is_number = _NUMBERS[point].fullmatch
    texts = (c.translate(to_python) if is_number(c) else "nan" if c in MISSING else "inf" for c in cells)
    return np.fromiter(map(float, texts), np.float64)


def _place(path: str, titles: list[str], rows: list[Row], columns: list[int], position: int) -> str:
    line, row = rows[position // len(columns)]
    column = columns[position % len(columns)]
    return f"{path}, row {line}, column {titles[column]!r}: {row[column][:40]!r}"
