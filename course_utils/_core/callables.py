"""Finding the modules and functions that a transform may call, without running it."""

from typing import Any

from .introspection import is_library
from .state import COLLECTIONS, roots, walk


def nested_callables(root: Any) -> list[Any]:
    """Return the root, and what it holds or names that can be called, at any depth."""
    return [node.value for node in walk(roots(root=root), skip=_calls_nothing) if callable(node.value)]


def _calls_nothing(value: Any) -> bool:
    """Tell whether this is data, or a library's class, whose own methods call nothing of the user's."""
    if isinstance(value, COLLECTIONS):
        return not value
    return is_library(value) if isinstance(value, type) else not callable(value)
