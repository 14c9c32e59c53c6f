"""Watching one read, to learn where its data comes from: which files, and which rows of which dataset."""

import functools
import os
import sys
import types
from collections.abc import Callable, Iterator, Mapping, Sized
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import Dataset

from ..._core.introspection import is_library, is_library_file
from ..._core.state import COLLECTIONS, length
from ._parts import PIXELS, as_tensor

DATA_SUFFIXES = (
    *(".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".dcm", ".nii"),
    *(".npy", ".npz", ".pt", ".mat", ".wav", ".flac", ".flo", ".pfm", ".txt", ".xml", ".json", ".gz"),
)
_TORCHVISION_READERS = ("read_file", "read_image", "decode_image")  # these open their file in C++
_COLOUR_CHANGES = ("adjust_brightness", "adjust_contrast", "adjust_saturation", "adjust_hue", "to_pil_image")
_MIN_ROW_SIZE = 16  # shorter rows can be equal by chance
_MIN_IMAGE_SIZE = 256
_watchers: list["Watcher"] = []


class Found(BaseException):
    """Ends a read as soon as its source is known. The user's `except Exception` lets it pass."""


class Normalisation(NamedTuple):
    """One call of torchvision's `normalize`: its arguments, and the values that went in."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    low: float
    high: float
    mean_in: float


@dataclass
class Source:
    """Where one read got its data, and what it did on the way."""

    files: list[str] = field(default_factory=list)
    reopened: bool = False
    """Whether one of them was opened again, other than by a reader that had looked only at its header."""
    rows: list[tuple[int, int]] = field(default_factory=list)
    """The id of each dataset that supplied data, with the index. Mere wrappers are left out."""
    stored_images: list[tuple[int, int]] = field(default_factory=list)
    """Those of the rows for which the dataset stores an image."""
    names: set[tuple[str, ...]] = field(default_factory=set)
    """For each function of the user's that ran, the names in its code."""
    caught: str | None = None
    """The type of an exception that the user's code met and survived."""
    forwarded: bool = False
    """Whether a dataset answered with its own sample of another index."""
    normalisations: list[Normalisation] = field(default_factory=list)
    clipped_by: str | None = None
    """A function of torchvision that clips to 0 to 1, and was given floats far outside that range."""

    def origins(self) -> list[Any]:
        """Return the files and stored images that were read, or else the rows."""
        return [*self.stored_images, *self.files] if self.files else list(self.rows)


class Watcher:
    """Fills in a `Source`. With `stop_at`, the read ends at its first "file", stored "row" or "exception"."""

    def __init__(self, stop_at: str | None = None) -> None:
        self.source = Source()
        self.stored: Any = None
        """The first row of an array that a dataset holds for the index that it was given."""
        self.file_size: tuple[int, int] | None = None
        """The height and width of the picture that was opened, once `original_image` has looked."""
        self._stop_at = stop_at
        self._rows: dict[types.FrameType, tuple[int, int]] = {}
        self._returned: tuple[Any, ...] | None = None

    @contextmanager
    def watching(self) -> Iterator[Source]:
        """Watch the block. Use it only in the sandbox, because Python cannot remove the hook for files."""
        _hook_files()
        opencv: Any = sys.modules.get("cv2")
        if hasattr(opencv, "imread") and not hasattr(opencv.imread, "__wrapped__"):
            opencv.imread = _reporting(opencv.imread)
        _watchers.append(self)
        try:
            with suppress(Found), self.tracing():
                yield self.source
        finally:
            _watchers.pop()

    @contextmanager
    def tracing(self) -> Iterator[Source]:
        """Watch the calls in the block, but not its files."""
        previous = sys.gettrace()
        sys.settrace(self._on_call)
        try:
            yield self.source
        finally:
            sys.settrace(previous)

    def on_file(self, file: Any, is_ours: bool = False) -> None:
        if not isinstance(file, str | os.PathLike) or not str(file).lower().endswith(DATA_SUFFIXES):
            return
        path = os.path.abspath(file)
        if path not in self.source.files:
            self.source.files.append(path)
        elif not is_ours:
            self.source.reopened = True
        if self._stop_at == "file":
            raise Found

    def _on_call(self, frame: types.FrameType, event: str, _: Any) -> Any:
        code = frame.f_code
        name = code.co_name
        if name == "__getitem__":
            self._on_getitem(frame)
        elif name.startswith(("normalize", *_COLOUR_CHANGES, *_TORCHVISION_READERS)):
            self._on_torchvision(frame)
        if is_library_file(code.co_filename):
            return None
        self.source.names.add(code.co_names)
        frame.f_trace_lines = False
        return self._on_users_frame

    def _on_users_frame(self, frame: types.FrameType, event: str, value: Any) -> Any:
        if event == "exception" and issubclass(value[0], Exception) and value[0] is not StopIteration:
            self.source.caught = value[0].__name__
            if self._stop_at == "exception":
                raise Found
        elif event == "return" and frame in self._rows and value is not None:
            self._on_return(frame, value)
        return self._on_users_frame

    def _on_return(self, frame: types.FrameType, sample: Any) -> None:
        owner, index = self._rows[frame]
        answer = (owner, frame.f_code, id(sample))
        self.source.forwarded |= self._returned is not None and self._returned[:3] == answer
        self._returned = (*answer, sample)
        final_index = as_index(_arguments(frame)[1])  # the dataset may have put another in its place
        for rows in (self.source.rows, self.source.stored_images):
            if final_index is not None and (owner, index) in rows:
                rows[rows.index((owner, index))] = (owner, final_index)

    def _on_getitem(self, frame: types.FrameType) -> None:
        dataset, key, *_ = *_arguments(frame), None, None
        index = as_index(key)
        is_dataset = isinstance(dataset, Dataset) or not is_library(dataset)
        if index is None or not is_dataset or not isinstance(dataset, Sized):
            return
        caller = frame.f_back
        while caller is not None and caller not in self._rows:
            caller = caller.f_back
        wrapper = self._rows[caller] if caller else None
        if wrapper in self.source.rows and wrapper not in self.source.stored_images:
            self.source.rows.remove(wrapper)
        self._rows[frame] = (id(dataset), index)
        self.source.rows.append(self._rows[frame])
        row = stored_row(dataset, index)
        if row is not None:
            if _size(row) >= _MIN_IMAGE_SIZE:
                self.source.stored_images.append(self._rows[frame])
            if self.stored is None:
                self.stored = row
            if self._stop_at == "row":
                raise Found

    def _on_torchvision(self, frame: types.FrameType) -> None:
        if not frame.f_globals.get("__name__", "").startswith("torchvision."):
            return
        name = frame.f_code.co_name
        first = next(iter(_arguments(frame)), None)
        if name in _TORCHVISION_READERS:
            self.on_file(first)
        image = as_tensor(first) if isinstance(first, torch.Tensor) else None
        if image is None or not image.is_floating_point() or not image.numel():
            return
        low, high = float(image.min()), float(image.max())
        is_inner_call = frame.f_back is not None and frame.f_back.f_code.co_name.startswith("normalize")
        if name in ("normalize", "normalize_image") and not is_inner_call:
            mean, std = (torch.as_tensor(frame.f_locals[one]).flatten().tolist() for one in ("mean", "std"))
            self.source.normalisations.append(
                Normalisation(tuple(mean), tuple(std), low, high, float(image.mean()))
            )
        elif name.startswith(_COLOUR_CHANGES) and (low < -0.7 or high > 2):
            if any(reading.f_code.co_filename.endswith("fakedata.py") for reading in self._rows):
                return  # torchvision's FakeData makes its pictures from noise in this way
            self.source.clipped_by = name.removesuffix("_image") if name.startswith("adjust") else name


def as_index(key: Any) -> int | None:
    """Return the index in a sampler's key, which may be a NumPy or torch number, or `(index, scale)`."""
    if isinstance(key, tuple) and len(key) > 1 and all(isinstance(item, float) for item in key[1:]):
        key = key[0]
    if isinstance(key, np.generic | torch.Tensor) and key.ndim == 0:
        key = key.item()
    return key if type(key) is int else None


def tables(dataset: Any) -> Iterator[tuple[str, Any]]:
    """Yield the name and the value of each list or array that the dataset holds, or holds as a column."""
    for name, value in getattr(dataset, "__dict__", {}).items():
        if isinstance(value, Mapping | tuple) and len(value) <= 4:
            columns = value.values() if isinstance(value, Mapping) else value
            yield from ((name, column) for column in columns if length(column))
        elif length(value) and not isinstance(value, Mapping):
            yield name, value


def stored_row(dataset: Any, index: int) -> Any:
    """Return the largest array that the dataset stores for this index, or None if it stores none."""
    with suppress(Exception):  # the dataset's own `__len__` may fail
        count = len(dataset)
        held = list(tables(dataset))
        rows = [_first_array(table[index]) for _, table in held if len(table) == count]
        # A split may keep all the data, and the indices of its own part.
        for name, table in held:
            if len(table) == count and name.strip("_").startswith(("ind", "idx")):
                longer = (other for _, other in held if len(other) > count)
                rows += [_first_array(other[int(table[index])]) for other in longer]
        largest = max((row for row in rows if row is not None), key=_size)
        return largest if _size(largest) >= _MIN_ROW_SIZE else None
    return None


def _first_array(row: Any) -> Any:
    if isinstance(row, COLLECTIONS):
        row = next(iter(row.values() if isinstance(row, dict) else row), None)
    is_unread_file = bool(getattr(row, "tile", None)) and not hasattr(row, "shape")
    return row if isinstance(row, PIXELS) and not is_unread_file else None


def _size(row: Any) -> int:
    return int(np.prod(row.shape if hasattr(row, "shape") else row.size))


def _arguments(frame: types.FrameType) -> list[Any]:
    code = frame.f_code
    return [frame.f_locals.get(name) for name in code.co_varnames[: code.co_argcount]]


@functools.cache
def _hook_files() -> None:
    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and _watchers and not arguments[2] & (os.O_WRONLY | os.O_RDWR):
            caller = sys._getframe(1).f_globals.get("__name__") or ""
            _watchers[-1].on_file(arguments[0], is_ours=caller.startswith("course_utils.readers."))

    sys.addaudithook(on_event)


def _reporting(read: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(read)
    def imread(filename: Any, *arguments: Any, **options: Any) -> Any:
        if _watchers:
            _watchers[-1].on_file(filename)
        return read(filename, *arguments, **options)

    return imread
