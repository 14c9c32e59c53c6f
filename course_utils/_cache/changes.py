"""Noticing that a dataset is no longer the one that was cached."""

import hashlib
import math
import numbers
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import Dataset

from .._core.introspection import members
from .._core.rng import preserve_rng_state
from .manifest import Manifest, way_out
from .source import Source

# The attributes that count even though they name no files. Others may be counters or caches.
_LABEL_NAMES = ("targets", "labels", "indices", "keypoints")
_MAX_LABEL_VALUES = 1024  # a larger array is a picture, which would take too long


def check_unchanged(source: Source, folder: Path, manifest: Manifest) -> None:
    """Raise an error if the source differs from what the manifest says. This also collects its classes."""
    with preserve_rng_state(*source.generators):
        change = _find_change(source, manifest)
    if change:
        raise ValueError(f"The cache in {folder} is not of this dataset: {change}. {way_out(folder)}")


def _find_change(source: Source, manifest: Manifest) -> str:
    if source.length != manifest.length:
        return f"it has {manifest.length} samples, and the dataset has {source.length}"
    if source.max_side != manifest.max_side:
        return f"it was built with max_side={manifest.max_side}, not {source.max_side}"
    if digest_listing(source.dataset) != manifest.listing:
        return "the names, sizes or times of the dataset's files have changed, or its labels or indices"
    random_state = source.random_state()
    for index, digest in zip(source.probes, manifest.probes, strict=True):
        if index not in source.digests:
            source.record(index, watch=True)
        if source.random_state() != random_state:
            source.check_repeatable([index])
        if source.digests[index] != digest and digest not in source.earlier_digests(index):
            return f"dataset[{index}] has changed"
    for name, index in manifest.classes.items():
        if name not in source.classes:
            source.record(index, watch=True)
        if name not in source.classes:
            return f"dataset[{index}] no longer holds a {name}"
    return ""


def digest_listing(dataset: Any) -> str:
    """Return a digest of the files and labels that a dataset, and any dataset inside it, lists."""
    hasher = hashlib.sha256()
    for fact in _facts(dataset, set()):
        hasher.update(ascii(fact).encode())
    return hasher.hexdigest()


def _facts(dataset: Any, seen: set[int]) -> Iterator[Any]:
    seen.add(id(dataset))
    if isinstance(getattr(dataset, "cache_files", None), list):  # a Hugging Face dataset
        yield from _row_facts(dataset.cache_files, {"filename": ""})
        return
    held = [(name.removeprefix("."), value) for name, value in members(dataset)]
    folders = [value for _, value in held if _is_path(value) and os.path.isdir(value)]
    for name, value in held:
        if id(value) in seen:
            continue
        parts = value if isinstance(value, list | tuple) and value and _is_dataset(value[0]) else [value]
        for inner in parts:
            if _is_dataset(inner) and id(inner) not in seen:
                yield from _facts(inner, seen)
        if _has_rows(value) and len(value) == len(dataset):
            seen.add(id(value))
            folder_of = _file_columns(value, folders)
            if folder_of or name.lstrip("_") in _LABEL_NAMES:
                yield from _row_facts(value, folder_of)


def _file_columns(rows: Any, folders: list[Any]) -> dict[Any, Any]:
    """Find the cells of the first row that name a file, each with the folder that its name starts from."""
    first = _cells(rows[0]) if len(rows) else {}
    return {
        key: folder
        for key, cell in first.items()
        for folder in ("", *folders)
        if _is_path(cell) and os.path.isfile(os.path.join(folder, cell))
    }


def _row_facts(rows: Any, folder_of: dict[Any, Any]) -> Iterator[Any]:
    for index in range(len(rows)):  # iterating over a tensor would make all its rows at once
        for key, cell in _cells(rows[index]).items():
            is_file = key in folder_of and _is_path(cell)
            yield _stamp(os.path.join(folder_of[key], cell)) if is_file else _labels(cell)


def _stamp(path: str) -> tuple[Any, ...]:
    """Describe a file without its folder, so that the data can be moved."""
    try:
        status = os.stat(path)
    except OSError:
        return (os.path.basename(path),)
    return os.path.basename(path), status.st_size, status.st_mtime_ns


def _labels(value: Any) -> Any:
    """Return the numbers and strings in a value, in a form whose text is the same in every process."""
    if isinstance(value, np.generic | np.ndarray | Tensor) and math.prod(value.shape) <= _MAX_LABEL_VALUES:
        value = value.tolist()
    if isinstance(value, dict | list | tuple):
        return [_labels(cell) for cell in _cells(value).values()]
    return value if isinstance(value, numbers.Number | str) else None


def _cells(row: Any) -> dict[Any, Any]:
    if isinstance(row, dict):
        return row
    return dict(enumerate(row)) if isinstance(row, tuple | list) else {0: row}


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _has_rows(value: Any) -> bool:
    if isinstance(value, np.ndarray | Tensor):
        return value.ndim > 0
    return isinstance(value, list | tuple | range)


def _is_dataset(value: Any) -> bool:
    """Tell whether this is torch's kind of dataset, Hugging Face's, or a plain class that acts as one."""
    kind = type(value)
    if not (hasattr(kind, "__len__") and hasattr(kind, "__getitem__")):
        return False
    return isinstance(value, Dataset) or hasattr(kind, "cache_files") or not hasattr(kind, "__iter__")
