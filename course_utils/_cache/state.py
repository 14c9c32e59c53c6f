"""Finding the state that a read of a dataset can reach: its attributes, and the globals that it names."""

import itertools
import logging
import os
import sys
import types
import zlib
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from .._core.introspection import members
from .._core.rng import GENERATORS, global_generators, stored_generators
from ..targets import unwrap

_SCALARS = (str, bytes, int, float, type(None), np.generic)
_NOT_ENTERED = (*_SCALARS, np.ndarray, torch.Tensor, os.PathLike, types.ModuleType, logging.Logger)
_MAX_NODES = 20_000
_MAX_ITEMS = 64  # of one collection
_MAX_VALUES = 2**16  # of one array


class Snapshot:
    """The state of a dataset at one moment."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        self.nodes = list(walk(dataset))  # kept, so that their ids are not reused
        self._fingerprints = list(map(_fingerprint, self.nodes))

    def has_changed(self) -> bool:
        return list(map(_fingerprint, walk(self._dataset))) != self._fingerprints


def reachable_generators(dataset: Any) -> list[Any]:
    """List the random generators that a read may draw from, once each."""
    named = [node for node in walk(dataset) if isinstance(node, GENERATORS)]
    found = [*global_generators().values(), *stored_generators(dataset), *named]
    return list({id(generator): generator for generator in found}.values())


def walk(root: Any) -> Iterator[Any]:
    """Yield what an object holds and what its code names, with only the start of a long collection."""
    queue = deque([root])
    seen: dict[int, Any] = {}  # it holds the objects too, so that their ids are not reused
    while queue and len(seen) < _MAX_NODES:
        node = queue.popleft()
        if id(node) in seen and not isinstance(node, _SCALARS):
            continue
        seen[id(node)] = node
        yield node
        if isinstance(node, _NOT_ENTERED):
            continue
        queue.extend(value for _, value in members(node))
        if isinstance(node, dict | list | tuple | deque):
            queue.extend(itertools.islice(node.values() if isinstance(node, dict) else node, _MAX_ITEMS))
        elif isinstance(node, types.MethodType):
            queue.append(node.__func__)
        elif isinstance(node, types.FunctionType) and not is_from_library(node.__code__, node.__globals__):
            queue.extend(node.__globals__.get(name) for name in node.__code__.co_names)


def is_from_library(code: types.CodeType, names: dict[str, Any]) -> bool:
    """Tell whether code is not the user's own. `names` are its globals."""
    package = names.get("__name__", "").partition(".")[0]
    return package in sys.stdlib_module_names or package == "course_utils" or "-packages" in code.co_filename


def _fingerprint(node: Any) -> Any:
    """Return something that changes when the node itself does."""
    if (
        isinstance(node, torch.Tensor)
        and node.layout == torch.strided
        and node.is_cpu
        and node.is_contiguous()
    ):
        return _fingerprint(unwrap(node).detach().view(-1)[:_MAX_VALUES].to(torch.cdouble).numpy())
    if isinstance(node, np.ndarray):
        return zlib.crc32(node.flat[:_MAX_VALUES].tobytes())
    if isinstance(node, bytearray):
        return zlib.crc32(node)
    if isinstance(node, dict | list | set | deque):
        return len(node)
    return id(node)
