"""Reading the code cells of a notebook file, even of a damaged one. Stored output is never looked at."""

import codecs
import json
import re
from pathlib import Path

from .material import cell_id

_JSON_STRING = r'"(?:[^"\\]++|\\.)*+"'
# A cell's type, or its source. The source is one string or a list, which may lack its commas or its end.
_CELL_FIELD = re.compile(
    r'"cell_type"\s*:\s*"(?P<type>\w+)"'
    rf'|"source"\s*:\s*(?P<source>{_JSON_STRING}|\[(?:[\s,]*+{_JSON_STRING})*+)'
)
_MERGE_CONFLICT = re.compile(
    r"^<{7}[^\n]*\n(?P<ours>.*?)"
    r"(?:^\|{7}.*?)?"  # the common ancestor, which git shows in its diff3 style
    r"^={7}\s*\n(?P<theirs>.*?)"
    r"^>{7}[^\n]*",
    re.MULTILINE | re.DOTALL,
)


def is_notebook(path: Path) -> bool:
    """Recognise a notebook by its suffix, or by its first bytes if it was renamed."""
    if ".ipynb" in path.suffix.lower():
        return True
    try:
        with path.open("rb") as file:
            start = file.read(20_000)
    except OSError:
        return False
    start = start.lstrip(codecs.BOM_UTF8 + b" \t\r\n")
    return start.startswith(b"{") and b'"cell_type"' in start


def code_cells(path: Path) -> tuple[list[str], str | None]:
    """Return the text of each code cell, and what is wrong with the file, if anything."""
    try:
        content = path.read_bytes()
    except OSError as error:
        return [], f"The file could not be read: {error.strerror}."
    text = content.decode(json.detect_encoding(content), errors="replace")
    try:
        cells = json.loads(text)["cells"]
        return ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"], None
    except (ValueError, RecursionError) as error:
        reason = f"is not valid JSON ({error})" if text.strip() else "is empty"
    except (KeyError, TypeError):
        reason = "is not laid out as a notebook"
    ours = _rescue(_MERGE_CONFLICT.sub(r"\g<ours>", text))
    theirs = _rescue(_MERGE_CONFLICT.sub(r"\g<theirs>", text))
    rescued = ours + [cell for cell in theirs if cell not in ours]
    return rescued, f"The file {reason}. Code cells that could be rescued: {len(rescued)}."


def untouched(cells: list[str], path: Path) -> set[str]:
    """Return those of a notebook's cells that are still as some version of the course handed them out."""
    try:
        ids = set(re.findall(rb'"id"\s*:\s*"([0-9a-f]{10})"', path.read_bytes()))
    except OSError:
        return set()
    return {cell for cell in cells if cell_id(cell).encode() in ids}


def _rescue(text: str) -> list[str]:
    """Find the code cells in text that is not valid JSON."""
    cells = []
    cell_type = "code"
    for match in _CELL_FIELD.finditer(text):
        if match["type"]:
            cell_type = match["type"]
        elif cell_type == "code":
            strings = re.findall(_JSON_STRING, match["source"])
            try:
                cells.append("".join(json.loads(string, strict=False) for string in strings))
            except ValueError:
                continue
    return cells
