"""Treating dataclasses and namespaces as dicts, so that the checks can reach their fields."""

import copy
import dataclasses
import types
from typing import Any

from ..._core.tree import Path, children, map_leaves, rebuild


class _Fields(dict[str, Any]):
    """The attributes of `owner`."""

    owner: Any


def objects_to_dicts(tree: Any) -> Any:
    """Return the tree with each dataclass and namespace replaced by a dict of its fields."""

    def convert(_: Path, leaf: Any) -> Any:
        if isinstance(leaf, types.SimpleNamespace):
            names = list(vars(leaf))
        elif dataclasses.is_dataclass(type(leaf)):
            names = [field.name for field in dataclasses.fields(leaf) if hasattr(leaf, field.name)]
        else:
            return leaf
        fields = _Fields({name: objects_to_dicts(getattr(leaf, name)) for name in names})
        fields.owner = leaf
        return fields

    return map_leaves(convert, tree)


def dicts_to_objects(tree: Any) -> Any:
    """Undo `objects_to_dicts`, making copies of the original objects."""
    if isinstance(tree, _Fields):
        owner = copy.copy(tree.owner)
        for name, value in tree.items():
            object.__setattr__(owner, name, dicts_to_objects(value))  # it may be frozen
        return owner
    below = children(tree)
    return tree if below is None else rebuild(tree, map(dicts_to_objects, below.values()))
