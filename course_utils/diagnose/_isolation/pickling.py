"""Three ways to pickle the user's objects for a spawned process. Each raises `PicklingError` on failure."""

import ctypes
import functools
import io
import multiprocessing
import sys
import types
from collections.abc import Callable
from multiprocessing import sharedctypes, synchronize
from multiprocessing.reduction import ForkingPickler
from typing import Any

import cloudpickle
import numpy as np
import torch
from torch.utils.data import DataLoader

from .errors import PicklingError
from .private_memory import MAX_COPIED_BYTES

SMALL_TENSOR_BYTES = 2**20
_TINY_ARRAY_BYTES = 2**10
# Each tensor costs a file descriptor here. Running out of those would say nothing about Windows.
_MAX_TENSORS = 200


def dumps_like_dataloader(value: Any, stub_arrays: bool, replace_locks: bool) -> bytes:
    """Pickle as a DataLoader does for a spawned worker. Call it while a process is being spawned.

    With `stub_arrays`, arrays beyond a budget arrive as zeros of the same shape. With `replace_locks`, locks
    arrive as new ones. One that was made under fork cannot be sent, but on a system that spawns by default
    the same code would make one that can.
    """
    bytes_left = MAX_COPIED_BYTES
    tensors_left = _MAX_TENSORS

    def exceeds_budget(array: Any) -> bool:
        nonlocal bytes_left, tensors_left
        bytes_left -= array.nbytes
        if isinstance(array, torch.Tensor):
            tensors_left -= 1
            if tensors_left < 0:
                return True
        return array.nbytes > _TINY_ARRAY_BYTES and bytes_left < _TINY_ARRAY_BYTES

    def reduce(obj: Any) -> Any:
        importable = isinstance(obj, type | types.FunctionType) and "<" not in obj.__qualname__
        if importable and obj.__module__ == "__main__":
            return _import_from_main, (obj.__qualname__,)
        if replace_locks and isinstance(obj, synchronize.SemLock):
            return _new_lock, (type(obj).__name__,)
        is_array = isinstance(obj, np.ndarray) or type(obj) is torch.Tensor
        if stub_arrays and is_array and obj.dtype != object and exceeds_budget(obj):
            return _zeros, (tuple(obj.shape), obj.dtype)
        return None

    return _dumps(value, ForkingPickler, reduce)


def dumps_with_code(value: Any) -> bytes:
    """Pickle with the code of classes and functions that a new process could not import.

    Shared memory stays shared. Call it while a process is being spawned.
    """
    of_processes = ForkingPickler(io.BytesIO()).dispatch_table

    def reduce(obj: Any) -> Any:
        dense = isinstance(obj, torch.Tensor) and obj.layout == torch.strided
        if dense and obj.nbytes < SMALL_TENSOR_BYTES and not obj.is_shared():
            return cloudpickle.loads, (cloudpickle.dumps(obj),)  # sharing it would cost a file descriptor
        is_left = type(obj) in of_processes and type(obj) not in cloudpickle.Pickler.dispatch_table
        return of_processes[type(obj)](obj) if is_left else None

    return _dumps(value, cloudpickle.Pickler, reduce)


def dumps_by_value(value: Any) -> bytes:
    """Pickle a copy that shares nothing with the original. Memory-mapped files are mapped copy-on-write."""

    def reduce(obj: Any) -> Any:
        if isinstance(obj, DataLoader):  # leave out its running workers
            return object.__new__, (type(obj),), vars(obj) | {"_iterator": None}
        if isinstance(obj, np.memmap) and obj.filename and not isinstance(obj.base, np.ndarray):
            order = "F" if np.isfortran(obj) else "C"
            return np.memmap, (obj.filename, obj.dtype, "c", obj.offset, obj.shape, order)
        if isinstance(obj, synchronize.SemLock):
            return _new_lock, (type(obj).__name__,)
        if isinstance(obj, sharedctypes.SynchronizedBase):
            return sharedctypes.synchronized, (obj.get_obj(), obj.get_lock())
        if isinstance(obj, ctypes.Array):
            return _new_shared, (obj._type_, len(obj), bytes(obj))
        if isinstance(obj, ctypes._SimpleCData):
            return _new_shared, (type(obj), None, bytes(obj))
        return None

    return _dumps(value, cloudpickle.Pickler, reduce)


def _dumps(value: Any, base: Any, reduce: Callable[[Any], Any]) -> bytes:
    """Pickle with the class `base`, except for the objects that `reduce` returns a reduction of."""

    class Pickler(base):
        last: Any = None

        def reducer_override(self, obj: Any) -> Any:
            self.last = obj
            return reduce(obj) or getattr(super(), "reducer_override", lambda _: NotImplemented)(obj)

    buffer = io.BytesIO()
    pickler = Pickler(buffer)
    try:
        pickler.dump(value)
    except Exception as error:
        raise PicklingError(error, pickler.last) from error
    return buffer.getvalue()


def _import_from_main(name: str) -> Any:
    """Look up a name in the main module as pickle would, but explain a failure."""
    try:
        return functools.reduce(getattr, name.split("."), sys.modules["__main__"])
    except AttributeError:
        raise ImportError(f"{name} is defined in a notebook or under `if __name__ == '__main__'`") from None


def _new_lock(kind: str) -> Any:
    return getattr(multiprocessing.get_context("spawn"), kind)()


def _new_shared(ctype: Any, count: int | None, content: bytes) -> Any:
    shared = sharedctypes.RawValue(ctype) if count is None else sharedctypes.RawArray(ctype, count)
    ctypes.memmove(ctypes.addressof(shared), content, len(content))
    return shared


def _zeros(shape: tuple[int, ...], dtype: Any) -> Any:
    """Return zeros that take the memory of a single element."""
    if isinstance(dtype, torch.dtype):
        return torch.zeros((), dtype=dtype).expand(shape)
    return np.broadcast_to(np.zeros((), dtype), shape)
