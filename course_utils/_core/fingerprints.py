"""Fingerprints of stored values. They can be compared between processes, and hold none of the data."""

import array
import ctypes
import enum
import mmap
import pathlib
import types
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from multiprocessing.managers import BaseProxy
from typing import Any, Literal, NamedTuple

import numpy as np
import PIL.Image
import torch

from .state import COLLECTIONS, SCALARS, Node, length, roots, walk

# An array is hashed in full if it is small or its whole attribute is within the limit, and otherwise sampled.
_SMALL_ARRAY_BYTES = 2**20
_MAX_ATTRIBUTE_BYTES = 2**25
_MAX_TEXT_LENGTH = 60  # a longer repr is hashed
_MAX_MANAGED_ENTRIES = 1000  # a longer dict or list is taken for a cache, and is too large to copy
_BLANK_VALUES = ("None", "False", "0", "0.0", "-1", "-1.0", "nan", "''")
_BUFFERS = (bytearray, array.array, ctypes.Array, ctypes._SimpleCData)


class Fingerprint(NamedTuple):
    """A small summary of one node's value. If `content` differs, the value has changed."""

    kind: Literal["value", "array", "sampled array", "collection", "dict", "object"]
    content: Any
    """The repr of a value, the checksum of an array, the length of a collection or the type of an object."""
    blank: bool
    """Whether it looks like a placeholder that will be filled later: empty, constant, zero or None."""
    node: Node
    """Where the value is. The node's own `value` is left out."""


Snapshot = dict[str, Fingerprint]  # by path


def snapshot(start: Iterable[Node], keys: Iterable[Any] = ()) -> Snapshot:
    """Fingerprint everything that `walk(start, keys)` visits."""
    return {node.path: fingerprint(node) for node in walk(start, keys)}


def digest(sample: Any) -> dict[str, Any]:
    """Summarise each part of a sample, so that samples can be compared without being kept."""
    return {path: found.content for path, found in snapshot(roots(sample=sample)).items()}


def differences(before: Snapshot, after: Snapshot) -> Iterator[tuple[Fingerprint, Fingerprint]]:
    """Yield the old and the new fingerprint of each path that is in both snapshots and has changed."""
    for path, old in before.items():
        new = after.get(path)
        # A sampled checksum cannot be compared with a full one.
        if new and new.content != old.content and {old.kind, new.kind} != {"array", "sampled array"}:
            yield old, new


def fingerprint(node: Node) -> Fingerprint:
    """Summarise the node's own value. What a collection or an object holds has nodes of its own."""
    value = node.value
    if isinstance(value, ctypes._SimpleCData):  # as in a multiprocessing.Value
        value = value.value
    location = node._replace(value=None)
    numbers = _as_array(value)
    if numbers is not None:
        if numbers.ndim:
            return _array_fingerprint(numbers, location)
        value = numbers[()]
    if isinstance(value, (*SCALARS, range, pathlib.PurePath, enum.Enum, torch.dtype)):
        text = repr(value.item() if isinstance(value, np.generic) else value)
        content = text if len(text) < _MAX_TEXT_LENGTH else zlib.crc32(text.encode())
        return Fingerprint("value", content, text in _BLANK_VALUES, location)
    if isinstance(value, dict | set):
        return Fingerprint("dict", len(value), len(value) == 0, location)
    if isinstance(value, COLLECTIONS) or length(value):
        return Fingerprint("collection", len(value), len(value) == 0, location)
    if is_managed(value):
        return Fingerprint("object", digest(value._getvalue()), False, location)
    if isinstance(value, types.FunctionType):
        return Fingerprint("object", (value.__name__, value.__code__.co_firstlineno), False, location)
    return Fingerprint("object", type(value).__name__, False, location)


def is_managed(value: Any) -> bool:
    """Return whether the value is a manager's proxy of a Value, a Namespace, or a short dict or list."""
    proxy: Any = value
    kind = proxy._token.typeid if isinstance(value, BaseProxy) else None
    return kind in ("Value", "Namespace") or (kind in ("dict", "list") and len(proxy) <= _MAX_MANAGED_ENTRIES)


def addresses(start: Iterable[Node]) -> set[int]:
    """Return where in memory each array and buffer lies that `walk(start)` visits."""
    found = set()
    for value in (node.value for node in walk(start)):
        with suppress(TypeError, ValueError, RuntimeError, BufferError):  # it is closed, or has no memory
            if isinstance(value, torch.Tensor):
                found.add(value.data_ptr())
            elif isinstance(value, np.ndarray):
                found.add(value.ctypes.data)
            elif isinstance(value, (*_BUFFERS, mmap.mmap, memoryview)):
                found.add(np.frombuffer(value, np.uint8).ctypes.data)  # type: ignore[arg-type]
    return found


def _array_fingerprint(numbers: np.ndarray, location: Node) -> Fingerprint:
    in_full = numbers.nbytes <= max(_MAX_ATTRIBUTE_BYTES // location.siblings, _SMALL_ARRAY_BYTES)
    if in_full:
        flat = np.ascontiguousarray(numbers).ravel()
    else:
        points = 2**10 if location.is_attribute else 2**16
        stride = (numbers.size // points) | 1  # an odd stride is less likely to stay in one column
        flat = numbers.flat[::stride]
    raw = flat.view(np.uint8)
    is_constant = not raw.size or raw[: flat.itemsize].tobytes() * flat.size == raw.data
    content = (numbers.shape, numbers.dtype.str, zlib.crc32(raw.data))
    return Fingerprint("array" if in_full else "sampled array", content, is_constant, location)


def _as_array(value: Any) -> np.ndarray | None:
    """Return the numbers in a value, or None if it is not made of numbers. It avoids a copy where it can."""
    with suppress(TypeError, ValueError, RuntimeError):  # such as a sparse tensor
        if isinstance(value, torch.Tensor):
            plain = value.detach().as_subclass(torch.Tensor).cpu()
            return (plain.view(torch.int16) if plain.dtype == torch.bfloat16 else plain).numpy()
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return np.asarray(value)
        if isinstance(value, _BUFFERS):
            return np.frombuffer(value, np.uint8)  # type: ignore[arg-type]
        if isinstance(value, PIL.Image.Image) and not getattr(value, "tile", None):  # its pixels are loaded
            return np.asarray(value)
    return None
