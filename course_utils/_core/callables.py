"""Finding the modules and functions that a transform may call, without running it."""

import types
from collections.abc import Iterator
from itertools import islice
from typing import Any

from .introspection import members

MAX_SEARCHED_ITEMS = 100  # of a list or a dict, which may as well hold a million file names
_LIBRARIES = ("torch", "kornia", "course_utils")  # whose own methods call nothing of the user's


def nested_callables(*roots: Any) -> list[Any]:
    """Return the roots, and what they hold or name that can be called, at any depth."""
    found = {id(root): root for root in roots}
    queue = list(roots)
    while queue:
        for item in _callables_in(_references(queue.pop()), depth=2):
            if id(item) not in found:
                found[id(item)] = item
                queue.append(item)
    return list(found.values())


def _references(node: Any) -> list[Any]:
    values = [value for _, value in members(node)]
    if isinstance(node, types.MethodType):
        return [node.__func__, node.__self__, *_references(node.__self__)]
    if not isinstance(node, types.FunctionType):
        users_classes = [
            kind for kind in type(node).__mro__[:-1] if not kind.__module__.startswith(_LIBRARIES)
        ]
        return values + [value for kind in users_classes for value in vars(kind).values()]
    # A function reaches things by name: `crop` at the top of its script, or `config.crop`.
    names = node.__code__.co_names
    named = [node.__globals__[name] for name in names if name in node.__globals__]
    holders = [vars(holder) for holder in values + named if hasattr(holder, "__dict__")]
    named += [holder[name] for holder in holders for name in names if name in holder]
    # The functions of other modules are not followed, or this would search whole libraries.
    return values + [
        value for value in named if getattr(value, "__globals__", node.__globals__) is node.__globals__
    ]


def _callables_in(values: Any, depth: int) -> Iterator[Any]:
    """Yield the values that can be called, and those from `depth` levels of lists and dicts among them."""
    for value in values:
        if isinstance(value, dict | list | tuple):
            items = value.values() if isinstance(value, dict) else value
            yield from _callables_in(islice(items, MAX_SEARCHED_ITEMS if depth else 0), depth - 1)
        elif callable(value) and not isinstance(value, type):
            yield value
