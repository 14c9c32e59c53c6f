"""Walking nested dicts, tuples, lists and dataclasses."""

import copy
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import PIL.Image
from torch import Tensor

# The keys and indices that lead from the root to a node.
Path = tuple[Any, ...]


class Attribute(str):
    """The key of a dataclass's field."""


class SampleList(list[Any]):
    """A list with one entry for each sample, where the shapes alone would not tell."""


class BatchList(list[Any]):
    """A list in which each entry is a whole batch, where the shapes alone would not tell."""


def children(node: Any) -> dict[Any, Any] | None:
    """Return a container's children by key, or None for a leaf. A dataclass without arrays is a leaf."""
    kind = _container_kind(type(node))  # type: ignore[arg-type]
    if kind is None:
        return None
    if kind == "mapping":
        return dict(node)
    if kind == "sequence":
        return dict(enumerate(node))
    return attributes(node) if _holds_array(node, set()) else None


@lru_cache(maxsize=256)  # every transform call asks this of every node
def _container_kind(kind: type) -> str | None:
    if issubclass(kind, Mapping):
        return "mapping"
    if issubclass(kind, tuple | list):
        return "sequence"
    return "dataclass" if dataclasses.is_dataclass(kind) else None


def attributes(node: Any) -> dict[Any, Any] | None:
    """Return the fields of a dataclass and whatever else was set on it, or None for any other object."""
    if not dataclasses.is_dataclass(type(node)):
        return None
    names = [field.name for field in dataclasses.fields(node)] + list(getattr(node, "__dict__", ()))
    return {Attribute(name): getattr(node, name) for name in names if hasattr(node, name)}


def _holds_array(node: Any, seen: set[int]) -> bool:
    """`seen` holds the containers searched so far, since labels may refer to one another."""
    if isinstance(node, Tensor | np.ndarray | PIL.Image.Image):
        return True
    if id(node) in seen:
        return False
    items = children(node) if isinstance(node, Mapping | tuple | list) else attributes(node)
    if items is None:
        return False
    seen.add(id(node))
    return any(_holds_array(child, seen) for child in items.values())


def rebuild(like: Any, values: Iterable[Any]) -> Any:
    """Put `values` into a new container of the same kind and keys as `like`."""
    if type(like) is dict:
        return dict(zip(like, values, strict=True))
    if isinstance(like, Mapping):
        result = copy.copy(like) if isinstance(like, dict) else {}
        mirrored = getattr(result, "__dict__", {})  # some dicts offer their items as attributes too
        for key, value in zip(like, values, strict=True):
            result[key] = value
            if key in mirrored:
                mirrored[key] = value
        return result
    if hasattr(like, "_fields"):  # a named tuple
        return type(like)(*values)
    if isinstance(like, tuple | list):
        return type(like)(values)
    instance = copy.copy(like)  # calling a dataclass would run its __post_init__ a second time
    for name, value in zip(attributes(like) or {}, values, strict=True):
        object.__setattr__(instance, str(name), value)  # it may be frozen
    return instance


def node_at(tree: Any, path: Path) -> Any:
    for key in path:
        tree = getattr(tree, key) if isinstance(key, Attribute) else tree[key]
    return tree


def leaves(node: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yield every leaf, with the keys that lead to it."""
    items = children(node)
    if items is None:
        yield path, node
    else:
        for key, child in items.items():
            yield from leaves(child, (*path, key))


def map_leaves(function: Callable[[Path, Any], Any], node: Any, path: Path = ()) -> Any:
    """Return the same nesting, in new containers, with each leaf replaced by `function(path, leaf)`."""
    items = children(node)
    if items is None:
        return function(path, node)
    return rebuild(node, [map_leaves(function, child, (*path, key)) for key, child in items.items()])


def show(path: Path, root: str = "sample") -> str:
    """Write a path as the user would type it, such as `sample['boxes'][0]`."""
    return root + "".join(f".{key}" if isinstance(key, Attribute) else f"[{key!r}]" for key in path)
