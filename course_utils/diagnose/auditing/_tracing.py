"""Watching one read: which files and rows it takes its data from, and what it does on the way."""

import math
import os
import sys
import types
from collections.abc import Callable, Iterator, Sized
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import Dataset

from ..._core.file_access import Access, FileWatcher
from ..._core.introspection import is_library, is_library_file
from ..._core.leaves import shape_of
from ..._core.state import COLLECTIONS, Node, row
from ._leaves import as_index, as_tensor
from ._tables import watching_tensors

DATA_SUFFIXES = (
    *(".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".dcm", ".nii"),
    *(".npy", ".npz", ".pt", ".mat", ".wav", ".flac", ".flo", ".pfm", ".txt", ".xml", ".json", ".gz"),
)
IMAGE_SIZE = 16 * 16  # an array with fewer numbers is not taken for an image
_INPUT_SIZE = 16  # shorter rows can be equal by chance
_MAX_ROWS = 32  # of one read
_MAX_NUMBERS = 12  # in a variable that is worth showing
_COLOUR_CHANGES = ("adjust_brightness", "adjust_contrast", "adjust_saturation", "adjust_hue", "to_pil_image")
_active: list["Tracer"] = []
FILE_WATCHER = FileWatcher()


class Stop(BaseException):
    """Ends a read early. The user's `except Exception` lets it pass."""


class Row(NamedTuple):
    """One row that a read took from a list or an array."""

    table: str
    length: int
    number: int
    size: int
    """How many numbers the row's first array holds."""
    is_file_name: bool


class Normalisation(NamedTuple):
    """One call of torchvision's `normalize`: its arguments, and the values that went in."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    low: float
    high: float
    mean_in: float


@dataclass
class Trace:
    """Where one read got its data, and what it did on the way."""

    files: list[str] = field(default_factory=list)
    reopened: bool = False
    """Whether one of them was opened again, other than by a reader that had looked only at its header."""
    rows: list[Row] = field(default_factory=list)
    indices: list[tuple[int, int]] = field(default_factory=list)
    """The id of each dataset that was asked for a sample, with the index."""
    caught: str | None = None
    """The type of an exception that the user's code met and survived."""
    forwarded: bool = False
    """Whether a dataset answered with its own sample of another index."""
    steps: list[tuple[str, bool | None]] = field(default_factory=list)
    """Each random transform that ran, and whether it changed its input if that was looked at."""
    normalisations: list[Normalisation] = field(default_factory=list)
    clipped_by: str | None = None
    """A function of torchvision that clips to 0 to 1, and was given floats far outside that range."""
    variables: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For each of the user's functions, the numbers that it held at its last return. Text may be secret."""

    @property
    def sources(self) -> list[Any]:
        """The stored arrays and the files. Beside a file, a small array is only a label."""
        least = IMAGE_SIZE if self.files else _INPUT_SIZE
        return [*(row for row in self.rows if row.size >= least), *self.files]


@dataclass
class Tracer:
    """Makes a `Trace` of each block that it watches, and keeps the code that ran in any of them."""

    watches_files: bool = True
    """Ask for this only in the sandbox, since Python cannot remove the hook that reports them."""
    stops: Callable[[Trace], Any] | None = None
    """Ends the read once it says yes."""
    on_key: Callable[[Any], None] | None = None
    """Is told each key of a dataset or a table, just before that is read."""
    called: set[types.CodeType] = field(default_factory=set)

    @contextmanager
    def watching(self, variables: bool = False) -> Iterator[Trace]:
        self.trace = Trace()
        self.stored: list[Any] = []  # the first array in each of the trace's rows
        self._keeps_variables = variables
        self._returned: tuple[Any, ...] = (None, None, None)
        files = FILE_WATCHER.watching(self._on_file) if self.watches_files else nullcontext()
        with suppress(Stop), files, watching_tensors(), _tracing([self], self._on_call):
            yield self.trace

    def names(self, of_libraries: bool) -> set[str]:
        """Return every name that the code which ran could have looked up."""
        codes = (code for code in self.called if of_libraries or not is_library_file(code.co_filename))
        parts = ((*code.co_names, *code.co_freevars, *code.co_consts * of_libraries) for code in codes)
        return {name for names in parts for name in names if isinstance(name, str)}

    def on_row(self, table: Node, key: Any) -> None:
        if not _active or len(self.trace.rows) >= _MAX_ROWS:
            return
        with paused():
            number = as_index(key[0] if isinstance(key, tuple) and key else key)
            if self.on_key:
                self.on_key(key if number is None else number)
            if number is None or isinstance(table.value, dict):
                return
            count = len(table.value)
            found = row(table, number % count) if count else None
            value = found and found.value
            if isinstance(value, COLLECTIONS):
                value = next(iter(value.values() if isinstance(value, dict) else value), None)
            is_file_name = isinstance(value, str | os.PathLike) and _is_data(value)
            size = math.prod(shape_of(value) or [0])
            self.trace.rows.append(Row(table.path, count, number % max(count, 1), size, is_file_name))
            self.stored.append(value)
        self._stop_if_asked()

    def _on_file(self, access: Access) -> None:
        if _active and access.kind == "open" and _is_data(access.path):
            path = os.path.abspath(access.path)
            if path not in self.trace.files:
                self.trace.files.append(path)
            elif not access.caller.startswith("course_utils.readers."):
                self.trace.reopened = True
            self._stop_if_asked()

    def _stop_if_asked(self) -> None:
        if self.stops and self.stops(self.trace):
            raise Stop

    def _on_call(self, frame: types.FrameType, *_: Any) -> Any:
        code = frame.f_code
        if code not in self.called:
            module = frame.f_globals.get("__name__") or ""
            if module.startswith(("course_utils.diagnose.", "course_utils._core.", "importlib.", "numba.")):
                return None  # what these look up is not data
            self.called.add(code)
        if code.co_name == "__getitem__":
            self._on_getitem(*_arguments(frame))
        elif code.co_name.startswith(("normalize", *_COLOUR_CHANGES)):
            with paused():
                self._on_torchvision(frame)
        if is_library_file(frame.f_globals.get("__file__") or code.co_filename):  # generated code has no file
            return None
        frame.f_trace_lines = False
        return self._on_users_frame

    def _on_users_frame(self, frame: types.FrameType, event: str, value: Any) -> Any:
        if event == "exception" and issubclass(value[0], Exception) and value[0] is not StopIteration:
            self.trace.caught = value[0].__name__
            self._stop_if_asked()
        elif event == "return" and frame.f_code.co_name == "__getitem__" and value is not None:
            answer = (next(iter(_arguments(frame)), None), frame.f_code, value)
            self.trace.forwarded |= all(x is y for x, y in zip(answer, self._returned, strict=True))
            self._returned = answer
        if event == "return" and self._keeps_variables and frame.f_code.co_name.isidentifier():
            with suppress(Exception):  # an odd value must not end the read
                held = ((name, _small_numbers(each)) for name, each in frame.f_locals.items())
                self.trace.variables[frame.f_code.co_name] = {name: x for name, x in held if x is not None}
        return self._on_users_frame

    def _on_getitem(self, dataset: Any = None, key: Any = None, *_: Any) -> None:
        index = as_index(key)
        is_dataset = isinstance(dataset, Dataset) or not is_library(dataset)
        if index is not None and is_dataset and isinstance(dataset, Sized):
            self.trace.indices.append((id(dataset), index))
            if self.on_key:
                with paused():
                    self.on_key(index)
            self._stop_if_asked()

    def _on_torchvision(self, frame: types.FrameType) -> None:
        if not frame.f_globals.get("__name__", "").startswith("torchvision."):
            return
        name = frame.f_code.co_name
        first = next(iter(_arguments(frame)), None)
        image = as_tensor(first) if isinstance(first, torch.Tensor) else None
        if image is None or not image.is_floating_point() or not image.numel():
            return
        low, high = map(float, image.aminmax())
        is_inner_call = frame.f_back is not None and frame.f_back.f_code.co_name.startswith("normalize")
        if name in ("normalize", "normalize_image") and not is_inner_call:
            mean, std = (torch.as_tensor(frame.f_locals[one]).flatten().tolist() for one in ("mean", "std"))
            call = Normalisation(tuple(mean), tuple(std), low, high, float(image.mean()))
            self.trace.normalisations.append(call)
        elif name.startswith(_COLOUR_CHANGES) and (low < -0.7 or high > 2):
            if any(code.co_filename.endswith("fakedata.py") for code in self.called):
                return  # torchvision's FakeData makes its pictures from noise in this way
            self.trace.clipped_by = name.removesuffix("_image") if name.startswith("adjust") else name


def paused() -> Any:
    """Return a context in which nothing is traced."""
    return _tracing([], None)


@contextmanager
def _tracing(tracers: list[Tracer], function: Any) -> Iterator[None]:
    before = _active[:], sys.gettrace()
    _active[:] = tracers
    sys.settrace(function)
    try:
        yield
    finally:
        sys.settrace(before[1])
        _active[:] = before[0]


def _is_data(file: Any) -> bool:
    return str(file).lower().endswith(DATA_SUFFIXES)


def _arguments(frame: types.FrameType) -> list[Any]:
    code = frame.f_code
    return [frame.f_locals.get(name) for name in code.co_varnames[: code.co_argcount]]


def _small_numbers(value: Any) -> Any:
    """Return a number, or a few of them as a list, rounded for reading. Anything else gives None."""
    if isinstance(value, list | tuple | range):
        are_few = 0 < len(value) <= _MAX_NUMBERS and all(isinstance(item, Real) for item in value)
        return list(map(_small_numbers, value)) if are_few else None
    if isinstance(value, np.ndarray | np.generic | torch.Tensor) and math.prod(value.shape) <= _MAX_NUMBERS:
        if (numbers := as_tensor(value)) is None:
            return None
        return _small_numbers(numbers.flatten().tolist() if value.ndim else numbers.item())
    if isinstance(value, float):
        return round(value, 3) if abs(value) >= 0.01 else float(f"{value:.3g}")
    return value if isinstance(value, int) else None
