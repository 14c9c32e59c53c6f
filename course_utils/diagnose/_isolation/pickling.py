"""Pickling the user's objects for a spawned process: as a DataLoader would, with their code, or as a copy."""

import ast
import ctypes
import functools
import io
import multiprocessing
import sys
import threading
import types
from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing import sharedctypes, synchronize
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import torch
from torch.utils.data import DataLoader

from .errors import describe
from .private_memory import LARGE

SMALL = 2**20  # bytes
_MOST_TENSORS = 200  # each costs a file descriptor, which says nothing about Windows


class Unshippable(Exception):
    def __init__(self, error: Exception, culprit: Any) -> None:
        super().__init__(describe(error))
        self.culprit = culprit


@dataclass(frozen=True)
class Script:
    """The main module, which a spawned process runs again. `guarded` if it would not call the audit again."""

    file: str
    spec: Any
    guarded: bool


def calling_script() -> Script | None:
    """None in a notebook, and wherever else there is no file to run."""
    main = sys.modules["__main__"]
    file, spec = getattr(main, "__file__", None), getattr(main, "__spec__", None)
    if not file or not Path(file).is_file() or (spec and spec.name.endswith("__main__")):
        return None
    frame, line = sys._current_frames().get(threading.main_thread().ident or 0), 0
    while frame:
        line = frame.f_lineno if frame.f_globals is vars(main) else line
        frame = frame.f_back
    guards: list[ast.If] = []
    with suppress(SyntaxError, ValueError):
        tests = (node for node in ast.walk(ast.parse(Path(file).read_bytes())) if isinstance(node, ast.If))
        guards = [node for node in tests if "__name__" in ast.unparse(node.test)]
    return Script(file, spec, any(node.lineno <= line <= (node.end_lineno or 0) for node in guards))


@contextmanager
def main_script(script: Script | None) -> Iterator[None]:
    """What a process that is spawned meanwhile runs first. With None, nothing."""
    names = vars(sys.modules["__main__"])
    saved: dict[str, Any] = {name: names[name] for name in ("__file__", "__spec__") if name in names}
    names.update(__file__=script and script.file, __spec__=script and script.spec)
    try:
        yield
    finally:
        del names["__file__"], names["__spec__"]
        names.update(saved)


def as_a_loader_would(value: Any, hollow: bool, foreign_locks: bool) -> bytes:
    """Call it while a process is being spawned. With `hollow`, arrays beyond a budget travel as zeros."""
    budget, tensors = LARGE, 0

    class Pickler(ForkingPickler):
        last: Any = None

        def reducer_override(self, obj: Any) -> Any:
            nonlocal budget, tensors
            self.last = obj
            named = isinstance(obj, type | types.FunctionType) and "<" not in obj.__qualname__
            if named and obj.__module__ == "__main__":
                return _from_main, (obj.__qualname__,)
            if foreign_locks and isinstance(obj, synchronize.SemLock):  # elsewhere it is made for spawn
                return _new_lock, (type(obj).__name__,)
            if hollow and (isinstance(obj, np.ndarray) or type(obj) is torch.Tensor) and obj.dtype != object:
                budget, tensors = budget - obj.nbytes, tensors + isinstance(obj, torch.Tensor)
                if obj.nbytes > 2**10 > budget or (isinstance(obj, torch.Tensor) and tensors > _MOST_TENSORS):
                    return _zeros, (tuple(obj.shape), obj.dtype)
            return NotImplemented

    return _dump(Pickler, value)


def with_its_code(value: Any) -> bytes:
    """Call it while a process is being spawned. Classes travel whole, and shared memory stays shared."""

    reducers = ChainMap(cloudpickle.Pickler.dispatch_table, ForkingPickler(io.BytesIO()).dispatch_table)

    class Pickler(cloudpickle.Pickler):
        last: Any = None
        dispatch_table = reducers

        def reducer_override(self, obj: Any) -> Any:
            self.last = obj
            strided = isinstance(obj, torch.Tensor) and obj.layout == torch.strided
            if strided and obj.nbytes < SMALL and not obj.is_shared():  # sharing costs a file descriptor
                return cloudpickle.loads, (cloudpickle.dumps(obj),)
            return super().reducer_override(obj)

    return _dump(Pickler, value)


def by_value(value: Any) -> bytes:
    """A copy that shares nothing with the original. Memory-mapped files are mapped again, not copied."""

    class Pickler(cloudpickle.Pickler):
        last: Any = None

        def reducer_override(self, obj: Any) -> Any:
            self.last = obj
            if isinstance(obj, DataLoader):  # without its running workers
                return object.__new__, (type(obj),), vars(obj) | {"_iterator": None}
            if isinstance(obj, np.memmap) and obj.filename and not isinstance(obj.base, np.ndarray):
                return np.memmap, (
                    obj.filename,
                    obj.dtype,
                    "c",
                    obj.offset,
                    obj.shape,
                    "CF"[np.isfortran(obj)],
                )
            if isinstance(obj, synchronize.SemLock):
                return _new_lock, (type(obj).__name__,)
            if isinstance(obj, sharedctypes.SynchronizedBase):
                return sharedctypes.synchronized, (obj.get_obj(), obj.get_lock())
            if isinstance(obj, ctypes.Array | ctypes._SimpleCData):
                kind = (obj._type_, len(obj)) if isinstance(obj, ctypes.Array) else (type(obj), None)
                return _new_shared, (*kind, bytes(obj))
            return super().reducer_override(obj)

    return _dump(Pickler, value)


def _dump(kind: Any, value: Any) -> bytes:
    pickler = kind(buffer := io.BytesIO())
    try:
        pickler.dump(value)
    except Exception as error:
        raise Unshippable(error, pickler.last) from error
    return buffer.getvalue()


def _from_main(name: str) -> Any:
    try:
        return functools.reduce(getattr, name.split("."), sys.modules["__main__"])
    except AttributeError:
        raise ImportError(f"{name} is defined in a notebook or under `if __name__ == '__main__'`") from None


def _new_lock(kind: str) -> Any:
    return getattr(multiprocessing.get_context("spawn"), kind)()


def _new_shared(kind: Any, count: int | None, content: bytes) -> Any:
    shared = sharedctypes.RawValue(kind) if count is None else sharedctypes.RawArray(kind, count)
    ctypes.memmove(ctypes.addressof(shared), content, len(content))
    return shared


def _zeros(shape: tuple[int, ...], dtype: Any) -> Any:
    if isinstance(dtype, torch.dtype):
        return torch.zeros((), dtype=dtype).expand(shape)
    return np.broadcast_to(np.zeros((), dtype), shape)
