"""Finding the state that a read of a dataset can reach: its attributes, and the globals that it names."""

import itertools
import logging
import os
import sys
import types
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from .._core.introspection import members
from .._core.rng import GENERATORS, global_generators, stored_generators

_SCALARS = (str, bytes, int, float, type(None), np.generic)
_NOT_ENTERED = (*_SCALARS, np.ndarray, torch.Tensor, os.PathLike, types.ModuleType, logging.Logger)
_MAX_NODES = 20_000
_MAX_ITEMS = 64  # of one collection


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
        elif isinstance(node, types.FunctionType) and not _is_from_library(node):
            queue.extend(node.__globals__.get(name) for name in node.__code__.co_names)


def _is_from_library(function: types.FunctionType) -> bool:
    package = function.__globals__.get("__name__", "").partition(".")[0]
    return (
        package in (*sys.stdlib_module_names, "course_utils") or "-packages" in function.__code__.co_filename
    )
