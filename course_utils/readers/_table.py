"""The rows and the numbers of a CSV file, as spreadsheets and people save it."""

import codecs
import csv
import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from ._decoding import File

Row = tuple[int, list[str]]  # the line's number, and its cells
DELIMITERS = ",;\t|"
MISSING = {"", "na", "n/a", "n.a.", "nan", "null", "none", "#n/a", "<na>", "-", "--", "–", "—", "?", "\\n"}
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234: a thousand or a one
_SPACERS = " '\u00a0\u202f"  # besides the mark that is not the decimal one, these can group thousands
_NUMBERS = {
    point: re.compile(
        rf"[-+]?(\d+|[1-9]\d{{0,2}}([{group}{_SPACERS}]\d{{3}})+|(?=[{point}]\d))([{point}]\d*)?(e[-+]?\d+)?"
    )
    for point, group in (".,", ",.")
}


def encodings(path: File) -> list[str]:
    """The ones to try, in order."""
    with open(path, "rb") as file:
        start = file.read(4)
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return ["utf-16"]
    if 0 in start[:2]:
        return ["utf-16-be" if start[0] == 0 else "utf-16-le"]
    return ["utf-8-sig", "cp1252"]


def rows(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    """The rows that hold anything, with their cells stripped."""
    numbered = enumerate(lines, 1)
    for number, line in numbered:
        if '"' in line:
            source = itertools.chain([line], (more for _, more in numbered))
            limit = csv.field_size_limit(2**31 - 1)  # a cell may hold a whole image
            try:
                cells = next(csv.reader(source, delimiter=delimiter, skipinitialspace=True))
            finally:
                csv.field_size_limit(limit)
        else:  # several times as fast on such cells
            cells = line.split(delimiter)
        cells = [cell.strip().strip("\ufeff\x1a") for cell in cells]
        if any(cells):
            yield number, cells


def numbers(cells: list[str], delimiter: str, where: Callable[[int], str]) -> np.ndarray:
    """NaN for a missing value. The decimal mark is decided once for the file, by the cells that show it."""
    cells = [cell.lower().replace("−", "-").removeprefix("'") for cell in cells]
    marked = [k for k, cell in enumerate(cells) if "," in cell]
    point = "."
    if marked:
        telling = (
            c for c in cells if c not in MISSING and ("," in c or "." in c) and not _EITHER.fullmatch(c)
        )
        if (cell := next(telling, None)) is not None:
            point = "." if _NUMBERS["."].fullmatch(cell) else ","
        elif delimiter == ";" and not any("." in cell for cell in cells if cell not in MISSING):
            point = ","
        else:
            raise ValueError(
                f"{where(marked[0])}: in {cells[marked[0]]!r}, the comma could mark decimals or thousands, "
                "and no other cell says which. Save the file with decimal points and no other separators."
            )
    values, pattern = np.full(len(cells), np.nan), _NUMBERS[point]
    plain = str.maketrans({point: ".", **dict.fromkeys(_SPACERS + ",."[point == ","])})
    for position, cell in enumerate(cells):
        if cell not in MISSING:
            value = float(cell.translate(plain)) if pattern.fullmatch(cell) else math.inf
            if abs(value) > 1e30:
                mark = f" with {point!r} as its decimal mark, like the others" if marked else ""
                raise ValueError(
                    f"{where(position)}: {cell[:40]!r} is not a number{mark}. Mend it, or empty it."
                )
            values[position] = value
    return values


def grey_values(cell: str) -> np.ndarray | None:
    """Whole numbers from 0 to 255 between spaces, or None if the cell holds anything else."""
    digits = np.frombuffer(b"   " + cell.encode("ascii", "replace") + b" ", np.uint8) - np.uint8(ord("0"))
    gap = digits == np.uint8(256 + ord(" ") - ord("0"))
    ends = np.flatnonzero(~gap[3:-1] & gap[4:])  # where each number's last four characters begin
    if not (gap | (digits < 10)).all() or (~(gap[:-3] | gap[1:-2] | gap[2:-1] | gap[3:])).any():
        try:  # the slow way, as for "238.0"
            values = np.array(cell.split(), np.float64)
        except ValueError:
            return None
    else:
        worth = (digits * ~gap).astype(np.uint16)
        values = (worth[3:-1] + 10 * worth[2:-2] + 100 * worth[1:-3] * ~gap[2:-2]).take(ends)
    fits = (
        (values <= 255) if values.dtype.kind == "u" else (values >= 0) & (values <= 255) & (values % 1 == 0)
    )
    return values.astype(np.uint8) if fits.all() else None
