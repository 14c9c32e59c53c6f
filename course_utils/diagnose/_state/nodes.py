"""Walking everything that a dataset holds. Of a long collection, only some rows are visited."""

import dis
import functools
import gc
import inspect
import itertools
import logging
import os
import sys
import sysconfig
import types
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from multiprocessing.managers import BaseManager, BaseProxy
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
from torch import Tensor
from torch.utils.data import DataLoader

from ..._core.introspection import members
from ..._core.rng import GENERATORS

SCALARS = (str, bytes, int, float, complex, type(None), np.generic)
COLLECTIONS = (list, tuple, deque, dict)
ARRAYS = (Tensor, np.ndarray)
_MACHINERY = (types.ModuleType, logging.Logger, DataLoader, BaseManager, BaseProxy)
_OPAQUE = (*SCALARS, *ARRAYS, *GENERATORS, *_MACHINERY, PIL.Image.Image)
_SHORT, _SAMPLED, _MOST_PLACES = 256, 16, 100_000
_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


class Place(NamedTuple):
    path: str
    value: Any
    home: str
    """The path of the attribute whose rows this lies in. For such an attribute itself, its own."""
    name: str
    """The last attribute's or variable's name on the path."""
    internal: bool = False
    """Whether it is a library's own business, like the last parameters that a transform drew."""
    siblings: int = 1
    """How many places like this there are, going by the collections around it."""
    weight: float = 1
    """How many of those it stands for, if not all are visited."""

    @property
    def direct(self) -> bool:
        return self.path == self.home


def roots(**values: Any) -> list[Place]:
    return [Place(name, value, name, "") for name, value in values.items()]


def walk(start: Iterable[Place], keys: Iterable[Any] = ()) -> Iterator[Place]:
    """Breadth first, each object once. The rows `keys` are visited in every attribute that has them."""
    queue, keys = deque(start), list(keys)
    seen: dict[int, Any] = {}
    paths: set[str] = set()
    for _ in range(_MOST_PLACES):
        if not queue:
            return
        place = queue.popleft()
        value = place.value
        if not isinstance(value, SCALARS):
            if id(value) in seen:
                continue
            seen[id(value)] = value
        if isinstance(value, type):  # it shares the paths of its instance, whose own attributes come first
            queue.extend(one for one in _inside(place) if one.path == place.path or one.path not in paths)
            continue
        paths.add(place.path)
        yield place
        if not isinstance(value, _OPAQUE) and type(value) not in COLLECTIONS:
            queue.extend(_inside(place))
        if length(value):
            queue.extend(_rows(place, keys))


def length(value: Any) -> int:
    """The number of rows of a collection or an array, and otherwise 0."""
    return len(value) if isinstance(value, COLLECTIONS) or (isinstance(value, ARRAYS) and value.ndim) else 0


def row(place: Place, key: Any, weight: float = 1) -> Place | None:
    value = place.value
    if isinstance(value, dict):
        if not dict.__contains__(value, key):
            return None
        item = dict.__getitem__(value, key)  # a subclass might count this as a use
    elif isinstance(key, int) and 0 <= key < length(value):
        item = value[key]
    else:
        return None
    path = f"{place.path}[{key!r}]"
    # A few named columns, as in {"images": ..., "labels": ...}, are attributes in all but name.
    column = place.direct and len(value) <= _SAMPLED and (isinstance(key, str) or isinstance(value, tuple))
    return place._replace(
        path=path,
        value=item,
        home=path if column else place.home,
        siblings=place.siblings * (1 if column else len(value)),
        weight=place.weight * weight,
    )


def _rows(place: Place, keys: list[Any]) -> Iterator[Place]:
    value, count = place.value, len(place.value)
    some: list[Any] = []
    if isinstance(value, COLLECTIONS) or getattr(value, "dtype", None) == np.dtype(object):
        visited = count if count <= _SHORT and count * place.siblings <= 16 * _SHORT else min(count, _SAMPLED)
        spaced = (count * k // visited for k in range(visited))
        some = list(itertools.islice(value, visited) if isinstance(value, dict) else spaced)
    weights = dict.fromkeys(keys if place.direct else (), 0.0) | {key: count / len(some) for key in some}
    return (found for key, weight in weights.items() if (found := row(place, key, weight)))


def _inside(place: Place) -> Iterator[Place]:
    value = place.value
    is_dataset = hasattr(type(value), "__getitem__") or hasattr(type(value), "__iter__")
    internal = place.internal
    if isinstance(value, types.FunctionType):
        internal = _is_installed(value.__code__.co_filename)
        for name in () if internal else _global_names(value.__code__):
            if name in value.__globals__:
                yield Place(name, value.__globals__[name], name, name)
    elif isinstance(value, functools._lru_cache_wrapper):
        if not _is_installed(_file_of(value)):
            path = f"{place.path}.<cache>"
            yield Place(path, _remembered(value), path, "<cache>")
    elif not isinstance(value, type | types.SimpleNamespace | types.MethodType):
        internal = _is_installed(_file_of(type(value))) and (callable(value) or internal)
    if isinstance(value, types.MethodType):
        yield place._replace(value=value.__func__)
    for suffix, member in members(value):
        if not (suffix.startswith(".__") and isinstance(value, type)) or callable(member):
            path = place.path + suffix
            home = path if place.direct or (is_dataset and not isinstance(value, Mapping)) else place.home
            name = suffix.rpartition(".")[2] or place.name
            yield place._replace(path=path, value=member, home=home, name=name, internal=internal)


def _remembered(function: Any) -> dict[Any, Any]:
    """The results in an lru_cache, by their plain arguments. Only the garbage collector is shown them."""
    held = gc.get_referents(function)
    if function.cache_info().maxsize is None:
        pairs = [
            pair for one in held if type(one) is dict and one is not vars(function) for pair in one.items()
        ]
    else:  # each entry appears as its key, its result and the type of its link
        links = (k for k, one in enumerate(held) if type(one) is type and one.__name__ == "_lru_list_elem")
        pairs = [(held[k - 2], held[k - 1]) for k in itertools.islice(links, function.cache_info().currsize)]
    results = {}
    for key, result in pairs:
        parts = key if isinstance(key, tuple) else (key,)
        plain = tuple(part for part in parts if isinstance(part, (*SCALARS, os.PathLike)))
        results[plain[0] if len(plain) == 1 else plain] = result
    return results


def _file_of(definition: Any) -> str:
    return getattr(sys.modules.get(definition.__module__), "__file__", None) or ""


def is_library(value: Any) -> bool:
    """Whether a function, or an object's class, comes from an installed package rather than from the user."""
    return _is_installed(_file_of(value if inspect.isroutine(value) else type(value)))


def _is_installed(file: str) -> bool:
    elsewhere = any(f"{os.sep}{kind}-packages{os.sep}" in file for kind in ("site", "dist"))  # as with --user
    return elsewhere or file.startswith((*_INSTALLED, __file__.rpartition("diagnose")[0], "<frozen"))


@functools.cache
def _global_names(code: types.CodeType) -> list[str]:
    names = [
        one.argval for one in dis.get_instructions(code) if one.opname in ("LOAD_GLOBAL", "STORE_GLOBAL")
    ]
    inner = (constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return names + [name for nested in inner for name in _global_names(nested)]
