"""Finding the random generators that an object holds."""

import functools
import itertools
import random
import sys
import types
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import torch

_GENERATORS = (torch.Generator, random.Random, np.random.RandomState, np.random.BitGenerator)
_OPAQUE = (str, bytes, int, float, type(None), torch.Tensor, np.generic, types.ModuleType)
_LONG = 1000


def stored_generators(root: Any) -> list[Any]:
    """Each generator reachable from `root`, once, in a repeatable order."""
    return list(_walk(root, {}))


def _walk(root: Any, seen: dict[int, Any]) -> Iterator[Any]:
    queue = deque([root])
    while queue:
        node = queue.popleft()
        if isinstance(node, _OPAQUE) or id(node) in seen:
            continue
        seen[id(node)] = node
        if isinstance(node, _GENERATORS):
            yield node
            continue
        queue.extend(_attributes(node))
        items = node.values() if isinstance(node, dict) else node
        if isinstance(node, np.ndarray):
            items = node.ravel() if node.dtype == object else ()
        elif not isinstance(node, dict | list | tuple | set | frozenset | deque):
            continue
        # Touching each of a million records would make a forked worker copy them all. So the rest of a
        # long collection is searched only if its start holds a generator.
        if len(items) > _LONG:
            found = list(_walk(list(itertools.islice(items, _LONG)), seen))
            yield from found
            if not found:
                continue
        queue.extend(items)


def _attributes(node: Any) -> Iterator[Any]:
    if isinstance(node, np.random.Generator):
        yield node.bit_generator
    elif isinstance(node, functools.partial):
        yield from (node.func, node.args, node.keywords)
    elif isinstance(node, types.FunctionType):
        yield from (node.__defaults__, node.__kwdefaults__)
        for cell in node.__closure__ or ():
            with suppress(ValueError):  # not yet assigned
                yield cell.cell_contents
    elif isinstance(node, type):
        package = node.__module__.partition(".")[0]
        if package not in sys.stdlib_module_names and package not in ("torch", "numpy", "torchvision"):
            yield from (*vars(node).values(), *node.__bases__)
    elif type(node).__name__ in ("method", "builtin_function_or_method", "cython_function_or_method"):
        yield getattr(node, "__self__", None)  # such as self.draw = rng.random
    else:
        yield type(node)
        with suppress(AttributeError):
            yield from object.__getattribute__(node, "__dict__").values()
        for cls in type(node).__mro__:
            if "__slots__" in vars(cls):
                for member in vars(cls).values():
                    if isinstance(member, types.MemberDescriptorType):
                        with suppress(AttributeError):  # an empty slot
                            yield member.__get__(node)
