"""The code cells of a notebook file, even of a damaged one. Stored output is never looked at."""

import json
import re
from pathlib import Path

_STRING = r'"(?:[^"\\]++|\\.)*+"'
_KEY = re.compile(rf'"cell_type"\s*:\s*"(\w+)"|"source"\s*:\s*({_STRING}|\[(?:[\s,]*+{_STRING})*+)')
_CONFLICT = re.compile(
    r"^<{7}[^\n]*\n(.*?)(?:^\|{7}.*?)?^={7}\s*\n(.*?)^>{7}[^\n]*", re.MULTILINE | re.DOTALL
)


def is_notebook(path: Path) -> bool:
    """By its name, or by its first bytes if the name was changed."""
    if ".ipynb" in path.suffix.lower():
        return True
    try:
        with path.open("rb") as file:
            start = file.read(20_000)
    except OSError:
        return False
    return start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{") and b'"cell_type"' in start


def code_cells(path: Path) -> tuple[list[str], str | None]:
    """The text of each code cell, and what is wrong with the file, if anything."""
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
    ours, theirs = (_rescue(_CONFLICT.sub(side, text)) for side in (r"\1", r"\2"))
    rescued = ours + [cell for cell in theirs if cell not in ours]
    return rescued, f"The file {reason}. Code cells that could be rescued: {len(rescued)}."


def _rescue(text: str) -> list[str]:
    cells, kind = [], "code"
    for match in _KEY.finditer(text):
        if match[1]:
            kind = match[1]
        elif kind == "code":
            try:
                cells.append(
                    "".join(json.loads(line, strict=False) for line in re.findall(_STRING, match[2]))
                )
            except ValueError:
                continue
    return cells
