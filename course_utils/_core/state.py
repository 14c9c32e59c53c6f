"""The walk over all that an object holds or names. Of a long collection, it visits only some rows."""

import functools
import gc
import itertools
import logging
import os
import pathlib
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from multiprocessing.managers import BaseManager, BaseProxy
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
from torch import Tensor
from torch.utils.data import DataLoader

from .introspection import is_library, is_library_file, members, named_by
from .rng import GENERATORS

SCALARS = (str, bytes, int, float, complex, type(None), np.generic)
COLLECTIONS = (list, tuple, deque, dict)
ARRAYS = (Tensor, np.ndarray)
_MACHINERY = (types.ModuleType, logging.Logger, DataLoader, BaseManager, BaseProxy)
_OPAQUE = (*SCALARS, *ARRAYS, *GENERATORS, *_MACHINERY, PIL.Image.Image, pathlib.PurePath)
_MAX_NODES = 100_000
_MAX_FULLY_VISITED_ROWS = 256  # of one collection
_MAX_FULLY_VISITED_NESTED_ROWS = 4096  # of a collection and its siblings together
_SAMPLED_ROWS = 16  # of a collection that is not visited in full
_MAX_COLUMNS = 16

Skip = Callable[[Any], bool]


class Node(NamedTuple):
    """One value that `walk` has reached, and where it is."""

    path: str
    """How to reach the value, such as `"dataset.records[3]['boxes']"`."""
    value: Any
    owner_path: str
    """The path of the attribute that holds this row or part of a row, such as `"dataset.records"`.

    For an attribute itself, it equals `path`.
    """
    name: str
    """The last name of an attribute or a variable in the path, such as `"records"`."""
    internal: bool = False
    """Whether it is a library's private state, such as the last parameters that a transform drew."""
    siblings: int = 1
    """About how many nodes like this one there are, judging by the lengths of the collections around it."""
    weight: float = 1
    """How many of those nodes this one stands for, if only some of them are visited."""

    @property
    def is_attribute(self) -> bool:
        """Whether it is an attribute or a variable, as opposed to a row of one or a part of a row."""
        return self.path == self.owner_path


def roots(**values: Any) -> list[Node]:
    """Return nodes from which to start a walk. Each keyword becomes the start of a path."""
    return [Node(name, value, owner_path=name, name="") for name, value in values.items()]


def walk(
    start: Iterable[Node],
    keys: Iterable[Any] = (),
    *,
    skip: Skip = lambda _: False,
    more: Callable[[Any], Iterable[Any]] | None = None,
    parts: Callable[[Any], Iterable[Any]] | None = None,
    seen: dict[int, Any] | None = None,
) -> Iterator[Node]:
    """Yield each reachable object once, breadth first.

    Args:
        start: The nodes to start from.
        keys: The rows to visit wherever they exist.
        skip: Says which values to leave out, with all that they hold unless some code names it.
        more: Gives a value's rows, and whatever else to visit, in place of a sample. It lifts every limit.
        parts: Gives all that is to be visited of a value, even of a class. It lifts every limit too.
        seen: The objects to pass over, by id, to which the walk adds. Holding them keeps their ids unique.
    """
    queue = deque(start)
    keys = list(keys)
    seen = {} if seen is None else seen
    paths: set[str] = set()
    for _ in itertools.count() if more or parts else range(_MAX_NODES):
        if not queue:
            return
        node = queue.popleft()
        value = node.value
        if not isinstance(value, SCALARS):
            if id(value) in seen:
                continue
            seen[id(value)] = value
        if parts:
            yield node
            queue.extend(Node(node.path, each, node.path, "") for each in parts(value))
            continue
        if isinstance(value, type):
            # A class's attributes get the paths of the instance's, unless the instance overrides them.
            found = _member_nodes(node, skip)
            queue.extend(one for one in found if more or one.path == node.path or one.path not in paths)
            continue
        paths.add(node.path)
        yield node
        if not isinstance(value, _OPAQUE) and type(value) not in COLLECTIONS:
            queue.extend(_member_nodes(node, skip))
        if more:
            queue.extend(Node(node.path, each, node.path, "") for each in more(value) if not skip(each))
        elif length(value):
            queue.extend(_row_nodes(node, keys, skip))


def references(value: Any) -> list[tuple[str, Any]]:
    """Return, each with its name, what an object holds or names other than its rows."""
    (node,) = roots(value=value)
    return [(found.path, found.value) for found in _member_nodes(node, lambda _: False)]


def length(value: Any) -> int:
    """Return the number of rows of a collection or an array, and 0 for anything else."""
    has_rows = isinstance(value, COLLECTIONS) or (isinstance(value, ARRAYS) and value.ndim > 0)
    return len(value) if has_rows else 0


def row(node: Node, key: Any, weight: float = 1, skip: Skip | None = None) -> Node | None:
    """Return the node of `node.value[key]`, or None if there is no such row."""
    value = node.value
    if isinstance(value, dict):
        if not dict.__contains__(value, key):
            return None
        item = dict.__getitem__(value, key)  # a subclass, such as an LRU cache, might count this as a use
    elif isinstance(key, int) and 0 <= key < length(value):
        item = value[key]
    else:
        return None
    if skip and skip(item):
        return None
    child = node._replace(path=f"{node.path}[{key!r}]", value=item, weight=node.weight * weight)
    # A few columns, as in {"images": ..., "labels": ...} or (images, labels), count as attributes.
    could_be_column = isinstance(key, str) or isinstance(value, tuple)
    if node.is_attribute and len(value) <= _MAX_COLUMNS and could_be_column:
        return child._replace(owner_path=child.path)
    return child._replace(siblings=node.siblings * len(value))


def _row_nodes(node: Node, keys: list[Any], skip: Skip) -> Iterator[Node]:
    """Return the rows to visit: a sample that stands for them all, and in an attribute the rows `keys`."""
    count = len(node.value)
    weights = dict.fromkeys(keys, 0.0) if node.is_attribute else {}
    sampled = _sampled_keys(node)
    weights |= {key: count / len(sampled) for key in sampled}
    return (found for key, weight in weights.items() if (found := row(node, key, weight, skip)))


def _sampled_keys(node: Node) -> list[Any]:
    """Return all the keys of a short collection and some of a long one. An array of numbers gives none."""
    value = node.value
    if not (isinstance(value, COLLECTIONS) or getattr(value, "dtype", None) == np.dtype(object)):
        return []
    count = len(value)
    is_short = count <= _MAX_FULLY_VISITED_ROWS and count * node.siblings <= _MAX_FULLY_VISITED_NESTED_ROWS
    visited = count if is_short else min(count, _SAMPLED_ROWS)
    if isinstance(value, dict):
        return list(itertools.islice(value, visited))
    return [count * k // visited for k in range(visited)]


def _member_nodes(node: Node, skip: Skip) -> Iterator[Node]:
    """Yield an object's attributes, and the globals, closure or cache of a function."""
    value = node.value
    internal = node.internal
    if isinstance(value, types.FunctionType):
        internal = is_library_file(value.__code__.co_filename)
        for path, named in () if internal else named_by(value, skip):
            if not skip(named):
                yield Node(path, named, owner_path=path, name=path.rpartition(".")[2])
    elif isinstance(value, functools._lru_cache_wrapper):
        if not is_library(value):
            path = f"{node.path}.<cache>"
            yield Node(path, _cached_results(value), owner_path=path, name="<cache>")
    elif isinstance(value, types.MethodType):
        yield node._replace(value=value.__func__)
    elif not isinstance(value, type | types.SimpleNamespace):
        internal = is_library(type(value)) and (callable(value) or internal)
    # A dataset has attributes of its own even when it is a row, as in `ConcatDataset.datasets[0]`.
    gives_items = hasattr(type(value), "__getitem__") or hasattr(type(value), "__iter__")
    has_attributes = node.is_attribute or (gives_items and not isinstance(value, Mapping))
    for suffix, member in members(value):
        if isinstance(value, type) and suffix.startswith(".__") and not callable(member):  # such as __doc__
            continue
        if suffix != ".__self__" and skip(member):  # a method cannot be followed without its object
            continue
        path = node.path + suffix
        yield node._replace(
            path=path,
            value=member,
            owner_path=path if has_attributes else node.owner_path,
            name=suffix.rpartition(".")[2] or node.name,
            internal=internal,
        )


def _cached_results(function: Any) -> dict[Any, Any]:
    """Return the results in an lru_cache, by their plain arguments. Only `gc` can get at them."""
    held = gc.get_referents(function)
    if function.cache_info().maxsize is None:
        caches = [one for one in held if type(one) is dict and one is not vars(function)]
        pairs = [pair for cache in caches for pair in cache.items()]
    else:  # each entry appears as its key, its result and the type of its link
        links = (k for k, one in enumerate(held) if type(one) is type and one.__name__ == "_lru_list_elem")
        pairs = [(held[k - 2], held[k - 1]) for k in itertools.islice(links, function.cache_info().currsize)]
    results = {}
    for key, result in pairs:
        parts = key if isinstance(key, tuple) else (key,)
        plain = tuple(part for part in parts if isinstance(part, (*SCALARS, os.PathLike)))
        results[plain[0] if len(plain) == 1 else plain] = result
    return results
