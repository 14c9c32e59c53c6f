"""Finding the random generators that an object may draw from."""

import gc
import itertools
import types
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from .introspection import is_framework, is_library, members
from .rng import GENERATORS, global_generators, preserve_rng_state
from .state import COLLECTIONS, SCALARS, roots, walk

BLOCK = 256  # rows of a long collection that are searched together
_GENERATOR_TYPES = (*GENERATORS, np.random.Generator)
# What these refer to is found by name, or is the whole program.
_NOT_UNPACKED = (types.FunctionType, types.ModuleType, types.FrameType, types.CodeType, *COLLECTIONS)


def stored_generators(root: Any) -> list[Any]:
    """List each generator that `root` holds or that its code names, once. The global ones are left out."""
    return list(_search(root, {id(each): each for each in global_generators().values()}))


@contextmanager
def preserve_all_rng(*holders: Any) -> Iterator[None]:
    """Restore the generators that these objects hold, and the global ones of the CPU and of CUDA."""
    cuda = torch.random.fork_rng(enabled=torch.cuda.is_initialized())
    with preserve_rng_state(*stored_generators(holders)), cuda:
        yield


def _search(root: Any, seen: dict[int, Any]) -> Iterator[Any]:
    """Searching each of a million records would be slow, and would make a forked worker copy them all.

    So a block of rows is passed over if it has only the types of an earlier block without a generator.
    """
    for node in walk(roots(root=root), skip=_holds_nothing, more=_hidden_references, seen=seen):
        if isinstance(node.value, GENERATORS):
            yield node.value
        rows = _rows(node.value)
        if len(rows) <= BLOCK:
            continue
        fruitless: set[type] = set()
        remaining = iter(rows)
        while block := list(itertools.islice(remaining, BLOCK)):
            kinds = _types_in(block)
            if not kinds <= fruitless:
                found = list(_search(block, seen))
                yield from found
                if not found:
                    fruitless |= {kind for kind in kinds if not issubclass(kind, _GENERATOR_TYPES)}


def _types_in(rows: list[Any]) -> set[type]:
    """Return the types of the rows and of their fields. This runs at the speed of C."""
    fields = gc.get_referents(*rows)
    fields += gc.get_referents(*[field for field in fields if type(field) is dict and len(field) < BLOCK])
    return set(map(type, rows + fields))


def _rows(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype == object:
        return value.ravel()
    if isinstance(value, dict):
        return dict.values(value)
    return value if isinstance(value, (*COLLECTIONS, set, frozenset)) else ()


def _holds_nothing(value: Any) -> bool:
    return isinstance(value, (*SCALARS, torch.Tensor))


def _hidden_references(value: Any) -> Iterable[Any]:
    """Return what the walk would leave out, because it is seldom the state of a dataset."""
    if len(rows := _rows(value)):
        return rows if len(rows) <= BLOCK else ()
    if isinstance(value, DataLoader):
        return [member for _, member in members(value)]
    if isinstance(value, types.FunctionType) and is_library(value) and not is_framework(value.__module__):
        named = (value.__globals__.get(name) for name in value.__code__.co_names)
        return [each for each in named if isinstance(each, (*_GENERATOR_TYPES, types.FunctionType))]
    # A property, an iterator and a paused generator function have no attributes to go by.
    is_built_in = type(value).__module__ in ("builtins", "itertools", "_thread")
    return gc.get_referents(value) if is_built_in and not isinstance(value, _NOT_UNPACKED) else ()
