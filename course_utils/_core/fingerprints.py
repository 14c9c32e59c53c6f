"""Fingerprints of stored values. They can be compared between processes, and hold none of the data.

A `snapshot` is quick and says what has changed, but it samples. An `ExactFingerprint` leaves nothing out.
"""

import array
import copyreg
import ctypes
import dis
import enum
import functools
import io
import logging
import mmap
import os
import pathlib
import pickle
import sys
import threading
import types
import weakref
import zlib
from collections.abc import Iterable, Iterator, MappingView
from contextlib import suppress
from importlib.util import resolve_name
from inspect import isroutine
from multiprocessing.managers import BaseProxy
from typing import Any, Literal, NamedTuple

import numpy as np
import PIL.Image
import torch
import xxhash

from .._encoded import is_encoded
from .introspection import is_library, is_library_file
from .rng import global_generators
from .state import COLLECTIONS, SCALARS, Node, length, references, roots, walk

# An array is hashed in full if it is small or its whole attribute is within the limit, and otherwise sampled.
_SMALL_ARRAY_BYTES = 2**20
_MAX_ATTRIBUTE_BYTES = 2**25
_MAX_TEXT_LENGTH = 60  # a longer repr is hashed
_MAX_MANAGED_ENTRIES = 1000  # a longer dict or list is taken for a cache, and is too large to copy
_BLANK_VALUES = ("None", "False", "0", "0.0", "-1", "-1.0", "nan", "''")
_BUFFERS = (bytearray, array.array, ctypes.Array, ctypes._SimpleCData)
_WRITTEN_IN_PLACE = frozenset({int, float, bool, bytes, bytearray, type(None)})
_MAX_ROWS_IN_PLACE = 32  # a longer collection may be shared by many rows, so it is hashed only once
_HASHED_BYTES = 2**24  # of an array at a time, which bounds the copy of one that is not contiguous
_STATELESS = (type(threading.Lock()), type(threading.RLock()), logging.Logger)
_CODE = (type, types.ModuleType, types.FunctionType, types.CodeType)
_IMMUTABLE_TYPE = 1 << 8  # the flag of a class that is compiled
_OWN_PACKAGE = __name__.partition(".")[0]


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
                found.add(np.frombuffer(memoryview(value), np.uint8).ctypes.data)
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
            return np.frombuffer(memoryview(value), np.uint8)
        if isinstance(value, PIL.Image.Image) and not getattr(value, "tile", None):  # its pixels are loaded
            return np.asarray(value)
    return None


class ExactFingerprint:
    """A digest of all that an object holds, by value, and of the code that it can run.

    The user's code counts by its instructions, with the globals and closures that it names. An installed
    package counts by its name, and its object by what it would pickle. Where a part has no value that can be
    read, as a connection has none, this raises whatever error that part does.

    Attributes:
        digest: It is the same in every process for an object that was made in the same way.
        strings: Every string and path that was met, among them the files that stand for packages, open files
            and read-only memory maps. The digest holds the names of those files, but not their contents.
    """

    def __init__(self, root: Any) -> None:
        self.strings: set[str] = set()
        self._names: set[str] = set()  # all that the user's code mentions
        self._modules: list[types.ModuleType] = []
        self._numbers: dict[int, int] = {}  # the order in which objects were met, by id
        self._found: list[Any] = []
        self._current = None
        # Windows has no such folder, and needs none, since it cannot replace a file that is open.
        self._open_files = set(map(_inode, pathlib.Path("/dev/fd").glob("*")))
        hasher = xxhash.xxh3_128()
        self._pickler = pickle.Pickler(types.SimpleNamespace(write=hasher.update), protocol=5)
        self._pickler.fast = True  # or the bytes would depend on which equal values are one object
        self._pickler.persistent_id = self._refer  # type: ignore[method-assign]
        seen: dict[int, Any] = {}
        taken: set[tuple[int, str]] = set()
        start = [root]
        while start:
            for _ in walk(roots(start=start), parts=self._write, seen=seen):
                pass
            start = list(self._named_in_modules(taken))
        self.digest = hasher.hexdigest()

    def _write(self, value: Any) -> list[Any]:
        """Hash one object, with a number in place of each object that it refers to. Return the new ones."""
        self._found = []
        self._current = value if type(value) in (list, tuple, dict) else self._describe(value)
        self._pickler.dump(self._current)
        return self._found

    def _refer(self, value: Any) -> Any:
        """Return None for plain data, which pickle writes at the speed of C, and otherwise a stand-in."""
        kind = type(value)
        if kind is str:
            self.strings.add(value)
            return None
        if kind in _WRITTEN_IN_PLACE or value is self._current:
            return None
        if kind in (list, tuple, dict) and len(value) <= _MAX_ROWS_IN_PLACE:
            return None
        if issubclass(kind, pathlib.PurePath):
            return kind.__name__, str(value)
        if issubclass(kind, np.generic):
            return str(value.dtype).encode(), value.item()
        if kind is complex:
            return value.real, value.imag
        if kind is pickle.PickleBuffer:
            return xxhash.xxh3_128_digest(value.raw())
        if id(value) not in self._numbers:
            self._numbers[id(value)] = len(self._numbers)
            self._found.append(value)
        return self._numbers[id(value)]

    def _describe(self, value: Any) -> Any:
        """Return what an object consists of. Names go in as bytes, so that none is taken for a path."""
        kind = type(value)
        if issubclass(kind, _CODE):
            return self._describe_code(value)
        if issubclass(kind, _STATELESS) or any(value is each for each in global_generators().values()):
            return kind.__name__.encode()
        if kind in (set, frozenset):
            return kind, sorted(value, key=repr)
        if kind is types.MappingProxyType:
            return kind, dict(value)
        if issubclass(kind, MappingView):
            return kind, list(value)
        if kind is weakref.ref:
            return kind, value()
        if kind in (staticmethod, classmethod, property):
            return kind, getattr(value, "__func__", None), getattr(value, "fget", None)
        if kind in (types.MethodType, functools._lru_cache_wrapper):
            return _encoded(references(value))
        if is_encoded(value):
            return kind, value.file
        if kind is np.lib.npyio.NpzFile:
            return kind, value.zip
        if handle := _read_only_file(value):
            return kind, handle, _inode(handle[0]) in self._open_files  # or it was replaced since
        if hasattr(kind, "tolist") and getattr(getattr(value, "dtype", None), "kind", None) in ("O", "U"):
            column = value.ravel() if isinstance(value, np.ndarray) else value  # it may pack its strings
            self.strings.update(row for row in column.tolist() if isinstance(row, str))
        if issubclass(kind, (torch.Tensor, np.ndarray)) and (numbers := _as_array(value)) is not None:
            attributes = None if kind is np.memmap else getattr(value, "__dict__", None)
            return kind, value.dtype, numbers.shape, _hash_array(numbers), attributes
        if _is_installed(kind) and not kind.__module__.startswith(_OWN_PACKAGE):
            return _reduced(value)
        # The user's own way of pickling may leave state out, so it serves only for what is not an attribute.
        return _encoded(references(value)), kind.__new__ is object.__new__ or _reduced(value)

    def _describe_code(self, value: Any) -> Any:
        if isinstance(value, types.CodeType):
            return self._describe_instructions(value)
        if isinstance(value, types.ModuleType):
            self._modules.append(value)
            if not is_library(value):
                return value.__name__.encode()
            # Installing another version of a package replaces its files.
            top = sys.modules.get(value.__name__.partition(".")[0], value)
            return value.__name__.encode(), vars(value).get("__file__"), vars(top).get("__file__")
        name = value.__qualname__.encode()
        if isinstance(value, types.FunctionType):
            home = sys.modules.get(value.__globals__.get("__name__", ""))  # a decorator copies `__module__`
            needed = home if is_library_file(value.__code__.co_filename) else list(_relative_imports(value))
            return name, needed, value.__code__, vars(value), _encoded(references(value))
        if _is_installed(value):
            return name, sys.modules.get(value.__module__)
        # Python's own notes on a class, such as `__doc__` and its annotations, are neither code nor settings.
        own = [
            (key, member)
            for key, member in vars(value).items()
            if key not in ("_abc_impl", "__annotate_func__")
            and (callable(member) or not key.startswith("__"))
        ]
        return name, value.__bases__, _encoded(own)

    def _describe_instructions(self, code: types.CodeType) -> Any:
        """Describe code without its place, so that moving it or adding a comment changes nothing."""
        names = code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
        signature = code.co_argcount, code.co_kwonlyargcount, code.co_flags
        instructions = code.co_code, code.co_exceptiontable, ascii((names, signature)).encode()
        if is_library_file(code.co_filename):
            return instructions
        variables = {one.argval for one in dis.get_instructions(code) if one.opname == "LOAD_GLOBAL"}
        if hidden := variables & {"eval", "exec", "globals"}:
            raise ValueError(f"{code.co_qualname} calls {min(hidden)}(), which can reach anything")
        self._names.update(code.co_names)
        # A separator, such as the "." in `name.split(".")`, is not meant as a folder.
        constants = [ascii(each).encode() if _is_separator(each) else each for each in code.co_consts]
        return instructions, constants

    def _named_in_modules(self, taken: set[tuple[int, str]]) -> Iterator[Any]:
        """Yield what the user's code may take from its modules and the environment, unless it is `taken`."""
        takes_any = not self._names.isdisjoint(("getattr", "attrgetter", "vars", "__dict__"))
        for holder in self._modules:
            for name, value in self._settings(holder) if is_library(holder) else vars(holder).items():
                is_named = name in self._names or (takes_any and not name.startswith("__"))
                if is_named and (id(holder), name) not in taken:
                    taken.add((id(holder), name))
                    yield holder, name.encode(), value
        if not self._names.isdisjoint(("environ", "getenv")):
            for name in sorted(self.strings.intersection(os.environ)):
                if (id(os.environ), name) not in taken:
                    taken.add((id(os.environ), name))
                    yield name, os.environ[name]

    def _settings(self, module: types.ModuleType) -> list[tuple[str, Any]]:
        """Return what the user's code names in a package's module, as in `wandb.config`, other than code."""
        parts = module.__name__.split(".")
        if module is sys:  # of the standard library's state, only the command line is the user's
            return [("argv", sys.argv)]
        if parts[0] in sys.stdlib_module_names or parts[-1] not in self._names:
            return []
        named = ((name, value) for name, value in vars(module).items() if name in self._names)
        return [(name, value) for name, value in named if not (isinstance(value, _CODE) or isroutine(value))]


def _encoded(members: list[tuple[str, Any]]) -> list[tuple[bytes, Any]]:
    return [(name.encode(), value) for name, value in members]


def _relative_imports(function: types.FunctionType) -> Iterator[types.ModuleType | None]:
    """Yield the modules that a function imports from its own package, which its code names only in part."""
    steps = [step for step in dis.get_instructions(function) if step.opname != "EXTENDED_ARG"]
    for level, step in zip(steps, steps[2:], strict=False):
        if step.opname == "IMPORT_NAME" and level.argval:
            name = "." * level.argval + step.argval
            yield sys.modules.get(resolve_name(name, function.__globals__["__package__"]))


def _is_separator(constant: Any) -> bool:
    return isinstance(constant, str) and not constant.strip("./\\")


def _is_installed(kind: type) -> bool:
    """A class that `exec` made, as in a script under a profiler, may name a module that does not hold it."""
    is_at_home = getattr(sys.modules.get(kind.__module__), kind.__name__, None) is kind
    return bool(kind.__flags__ & _IMMUTABLE_TYPE) or (is_at_home and is_library(kind))


def _reduced(value: Any) -> Any:
    """Return the parts from which pickle would make the value again."""
    reduce = copyreg.dispatch_table.get(type(value))
    parts = reduce(value) if reduce else value.__reduce_ex__(5)
    if isinstance(parts, str):  # it goes by its name, as a compiled function does
        return parts.encode(), sys.modules.get(getattr(value, "__module__", ""))
    return *parts[:3], *(list(items or ()) for items in parts[3:5])


def _read_only_file(value: Any) -> Any:
    """Return the file and the part of it that a memory map, an open file or an HDF5 object only reads."""
    if isinstance(value, np.ndarray):
        whole: Any = value
        while isinstance(whole.base, np.ndarray):
            whole = whole.base
        if isinstance(whole, np.memmap) and whole.filename and whole.mode == "r":
            start = whole.offset + value.ctypes.data - whole.ctypes.data
            return whole.filename, start, value.shape, value.strides, value.dtype
    elif isinstance(value, io.BufferedReader | io.FileIO | io.TextIOWrapper):
        if isinstance(value.name, str) and (value.closed or not value.writable()):
            return value.name, getattr(value, "encoding", None)
    elif issubclass(type(value), getattr(sys.modules.get("h5py"), "HLObject", ())):
        file = value.file
        if file.mode == "r" and os.path.isfile(file.filename):
            return file.filename, value.name.encode()
    return None


def _inode(path: str | os.PathLike[str]) -> int | None:
    with suppress(OSError):
        return os.stat(path).st_ino
    return None


def _hash_array(numbers: np.ndarray) -> bytes:
    rows = np.atleast_1d(numbers)
    step = max(1, len(rows) * _HASHED_BYTES // max(1, rows.nbytes))
    hasher = xxhash.xxh3_128()
    for start in range(0, len(rows), step):
        hasher.update(rows[start : start + step].ravel().view(np.uint8).data)
    return hasher.digest()
