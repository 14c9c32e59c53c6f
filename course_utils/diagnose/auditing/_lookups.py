"""Recording which rows of its lists and arrays a dataset looks up for each key."""

import os
import re
from typing import Any, NamedTuple
from unittest.mock import patch

from ..._core.introspection import is_library
from ..._core.state import length, walk
from .._clock import within
from ._parts import PIXELS, channels_first
from ._reader import Reader
from ._sources import DATA_SUFFIXES, as_index

_MAX_SECONDS = 0.7
_MIN_ROWS = 8
_TARGET_NAME = re.compile(r"label|target|mask|annot|seg|(^|_)(y|ys|gt|gts)(_|$)")


class Lookups(NamedTuple):
    """How one list or array was read: once for each key."""

    path: str
    length: int
    rows: list[int]
    holds_targets: bool
    """Whether its name says so."""
    holds_images: bool
    """Whether it holds images or the names of files, and no targets."""


class _Recorder:
    """Stands in for a list or an array."""

    def __init__(self, table: Any) -> None:
        self.table = table
        self.asked: list[int | None] = []

    def __getitem__(self, key: Any) -> Any:
        self.asked.append(as_index(key[0] if isinstance(key, tuple) else key))
        return self.table[key]

    def __len__(self) -> int:
        return len(self.table)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.table, name)


def lookups(keys: list[Any], reader: Reader) -> list[Lookups]:
    """Read some of the keys, and describe each table of the innermost dataset that was read once for each."""
    nodes = walk(reader.roots()[:1])
    datasets = [node for node in nodes if node.is_attribute and _tables(node.value)]
    if not datasets:
        return []
    # The user's own dataset comes before one from a library that it holds.
    dataset = min(datasets, key=lambda node: is_library(node.value))
    recorders = {name: _Recorder(table) for name, table in _tables(dataset.value).items()}
    count = 0
    try:
        with patch.dict(vars(dataset.value), recorders):
            for key in within(_MAX_SECONDS, keys, least=_MIN_ROWS):
                reader.sample(key)
                count += 1
    except Exception:  # the dataset needs the real tables
        return []
    found = []
    for name, recorder in recorders.items():
        rows = [row % len(recorder) for row in recorder.asked if row is not None]
        if len(rows) == len(recorder.asked) == count:
            holds_targets = bool(_TARGET_NAME.search(name.lower()))
            holds_images = not holds_targets and _is_image(recorder.table[0])
            found.append(Lookups(f"{dataset.path}.{name}", len(recorder), rows, holds_targets, holds_images))
    return found


def _tables(dataset: Any) -> dict[str, Any]:
    if not hasattr(type(dataset), "__getitem__") or type(dataset).__name__ == "Subset":
        return {}
    attributes = getattr(dataset, "__dict__", {}).items()
    return {name: x for name, x in attributes if length(x) >= _MIN_ROWS and not isinstance(x, dict)}


def _is_image(row: Any) -> bool:
    if isinstance(row, str | os.PathLike):
        return str(row).lower().endswith(DATA_SUFFIXES)
    return isinstance(row, PIXELS) and channels_first(row) is not None
