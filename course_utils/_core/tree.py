"""Walking nested dicts, tuples and lists."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

Path = tuple[Any, ...]


def children(node: Any) -> dict[Any, Any] | None:
    """A container's children by key, or None for a leaf."""
    if isinstance(node, Mapping):
        return dict(node)
    if isinstance(node, tuple | list):
        return dict(enumerate(node))
    return None


def rebuild(like: Any, values: Iterable[Any]) -> Any:
    """A new container of the same kind and keys as `like`."""
    if isinstance(like, Mapping):
        result = copy.copy(like) if isinstance(like, dict) else {}
        result.update(zip(like, values, strict=True))
        return result
    if hasattr(like, "_fields"):
        return type(like)(*values)
    return type(like)(values)


def leaves(node: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Every leaf, with the keys that lead to it."""
    below = children(node)
    if below is None:
        yield path, node
    else:
        for key, child in below.items():
            yield from leaves(child, (*path, key))


def map_leaves(function: Callable[[Path, Any], Any], node: Any, path: Path = ()) -> Any:
    """The same nesting, in new containers, with `function(path, leaf)` for each leaf."""
    below = children(node)
    if below is None:
        return function(path, node)
    return rebuild(node, [map_leaves(function, child, (*path, key)) for key, child in below.items()])


def show(path: Path, root: str = "sample") -> str:
    """A path as the user would type it."""
    return root + "".join(f"[{key!r}]" for key in path)
