"""Fingerprints of stored values. They can be compared between processes, and hold none of the data."""

import array
import ctypes
import enum
import pathlib
import sys
import types
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
import torch

from .._isolation.managers import is_managed
from .nodes import ARRAYS, COLLECTIONS, SCALARS, Place, length, roots, row, walk

_WHOLE_ATTRIBUTE, _WHOLE_ROW = 2**25, 2**20  # bytes; a larger array is sampled
_MOST_KEYS, _REFERENCES = 800, 6
# What these look up is not data. A first read may import modules and compile kernels.
_NOT_FOLLOWED = ("course_utils.diagnose.", "importlib.", "numba.", "llvmlite.")
_BUFFERS = (bytearray, array.array, ctypes.Array, ctypes._SimpleCData)


class Mark(NamedTuple):
    kind: str
    """"value", "array", "sampled array", "collection", "dict" or "object"."""
    content: Any
    blank: bool
    """Whether it looks like a place that is waiting to be filled."""
    place: Place
    """Without its value."""


Marks = dict[str, Mark]


def snapshot(start: Iterable[Place], keys: Iterable[Any] = ()) -> Marks:
    return {place.path: mark(place) for place in walk(start, keys)}


def digest(sample: Any) -> dict[str, Any]:
    """The content of each part of a sample."""
    return {path: found.content for path, found in snapshot(roots(sample=sample)).items()}


def differences(before: Marks, after: Marks) -> Iterator[tuple[Mark, Mark]]:
    for path, old in before.items():
        new = after.get(path)
        if new and new.content != old.content and {old.kind, new.kind} != {"array", "sampled array"}:
            yield old, new


def mark(place: Place) -> Mark:
    value, bare = place.value, place._replace(value=None)
    values = as_array(value)
    if values is not None and values.ndim == 0:
        value = values[()]
    elif values is not None:
        limit = max(_WHOLE_ATTRIBUTE // place.siblings, _WHOLE_ROW)
        whole, points = values.nbytes <= limit, 2**10 if place.direct else 2**16
        flat = np.ascontiguousarray(values).ravel() if whole else values.flat[:: values.size // points | 1]
        raw = flat.view(np.uint8)
        blank = not raw.size or raw[: flat.itemsize].tobytes() * flat.size == raw.data
        content = values.shape, values.dtype.str, zlib.crc32(raw.data)
        return Mark("array" if whole else "sampled array", content, blank, bare)
    if isinstance(value, (*SCALARS, range, pathlib.PurePath, enum.Enum, torch.dtype)):
        text = repr(value.item() if isinstance(value, np.generic) else value)
        blank = text in ("None", "False", "0", "0.0", "-1", "-1.0", "nan", "''")
        return Mark("value", text if len(text) < 60 else zlib.crc32(text.encode()), blank, bare)
    if isinstance(value, (*COLLECTIONS, set)) or length(value):
        return Mark(
            "dict" if isinstance(value, dict | set) else "collection", len(value), not len(value), bare
        )
    if is_managed(value):
        return Mark("object", digest(value._getvalue()), False, bare)
    if isinstance(value, types.FunctionType):
        return Mark("object", (value.__name__, value.__code__.co_firstlineno), False, bare)
    return Mark("object", type(value).__name__, False, bare)


def as_array(value: Any) -> np.ndarray | None:
    """The numbers in a value, if it is made of numbers. Arrays and CPU tensors are not copied."""
    with suppress(TypeError, ValueError, RuntimeError):  # such as a sparse tensor
        if isinstance(value, torch.Tensor):
            plain = value.detach().as_subclass(torch.Tensor).cpu()
            return (plain.view(torch.int16) if plain.dtype == torch.bfloat16 else plain).numpy()
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return np.asarray(value)
        if isinstance(value, _BUFFERS):
            return np.frombuffer(value, np.uint8)  # type: ignore[arg-type]
        if isinstance(value, PIL.Image.Image) and not getattr(value, "tile", None):  # it is loaded
            return np.asarray(value)
    return None


class Watch:
    """Marks rows just before they are first read, which spares going through all of a large dataset."""

    def __init__(self, start: list[Place]) -> None:
        places = list(walk(start))
        self.first = {place.path: mark(place) for place in places}
        self.keys: dict[Any, bool] = {}
        self._tables = [place for place in places if place.direct and length(place.value)]
        self._code: set[types.CodeType] = set()

    @property
    def names(self) -> set[str]:
        """Every name that the code which ran could have looked up."""
        words = (word for code in self._code for word in (*code.co_names, *code.co_freevars, *code.co_consts))
        return {word for word in words if isinstance(word, str)}

    @contextmanager
    def following(self) -> Iterator[None]:
        """Sees the key of every `__getitem__`, and so also the ones that wrappers pass on."""

        def on_event(frame: types.FrameType, event: str, _: Any) -> None:
            code = frame.f_code
            if event == "call" and not frame.f_globals.get("__name__", "").startswith(_NOT_FOLLOWED):
                self._code.add(code)
                if code.co_name in ("__getitem__", "__getitems__") and code.co_argcount > 1:
                    key = frame.f_locals.get(code.co_varnames[1])
                    for part in key[:64] if isinstance(key, tuple | list) else [key]:
                        self.notice(part)

        sys.setprofile(on_event)
        try:
            yield
        finally:
            sys.setprofile(None)

    @contextmanager
    def paused(self) -> Iterator[None]:
        hook = sys.getprofile()
        sys.setprofile(None)
        try:
            yield
        finally:
            sys.setprofile(hook)

    def notice(self, key: Any, onward: bool = True) -> None:
        """Marks the rows that have this key and, with `onward`, those that they may refer to."""
        if isinstance(key, (*ARRAYS, np.generic)) and key.ndim == 0:
            key = key.item()
        full = len(self.keys) >= (_MOST_KEYS if onward else _MOST_KEYS // 2)
        if type(key) not in (int, str) or self.keys.get(key) in (True, onward) or full:
            return
        self.keys[key] = onward
        rows = [found for table in self._tables if (found := row(table, key))]
        places = list(walk(rows))
        for place in places:
            self.first.setdefault(place.path, mark(place))
        if onward:  # as in self.data[self.ids[index]] and self.boxes[self.images[index]["id"]]
            inner = [
                place for place in places[len(rows) :] if isinstance(place.value, int | str | np.integer)
            ]
            for place in rows + inner[:_REFERENCES]:
                self.notice(place.value, onward=False)
