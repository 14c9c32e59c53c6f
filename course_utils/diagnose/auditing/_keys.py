"""The keys by which `audit`'s arguments name the parts of a sample."""

from collections.abc import Iterable, Mapping
from typing import Any

from ..._core.tree import Path, children

NamedMasks = dict[Path, set[int] | None]  # each mask's allowed ids, if they are known


def named_masks(masks: Any) -> NamedMasks:
    """Validate the `masks` argument, and return it as paths with their ids."""
    named: NamedMasks = dict.fromkeys(named_paths("masks", masks))
    for key, ids in masks.items() if isinstance(masks, Mapping) else ():
        if not isinstance(ids, Iterable):
            raise TypeError(f"masks[{key!r}] must list the allowed ids, such as range(21); got {ids!r}.")
        named[named_paths("masks", [key])[0]] = set(map(int, ids))
    return named


def named_paths(name: str, keys: Any) -> list[Path]:
    """Validate an argument that lists keys, and return them as paths."""
    keys = [keys] if isinstance(keys, str | int) else keys
    if not isinstance(keys, Iterable) or hasattr(keys, "shape"):
        raise TypeError(f"{name} must list keys, such as [1] or [{name!r}]; got a {type(keys).__name__}.")
    return [key if isinstance(key, tuple) else (key,) for key in keys]


def by_position(path: Path, node: Any) -> Path:
    """Return the path with a named tuple's fields, and indices from the end, as plain indices."""
    keys = []
    for key in path:
        if key in getattr(node, "_fields", ()):
            key = node._fields.index(key)
        elif isinstance(node, tuple | list) and isinstance(key, int) and -len(node) <= key < 0:
            key += len(node)
        keys.append(key)
        node = (children(node) or {}).get(key)
    return tuple(keys)
