"""Treating dataclasses and namespaces as dicts, so that the checks can reach their fields."""

import copy
import types
from collections.abc import Mapping
from typing import Any

from ..._core.tree import attributes, children, rebuild


class _Fields(dict[str, Any]):
    """The attributes of `owner`."""

    owner: Any


def objects_to_dicts(tree: Any) -> Any:
    """Return the tree with each dataclass and namespace replaced by a dict of its fields."""
    own = vars(tree) if isinstance(tree, types.SimpleNamespace) else attributes(tree)
    if own is None or isinstance(tree, Mapping):
        below = children(tree)
        return tree if below is None else rebuild(tree, map(objects_to_dicts, below.values()))
    fields = _Fields({str(name): objects_to_dicts(value) for name, value in own.items()})
    fields.owner = tree
    return fields


def dicts_to_objects(tree: Any) -> Any:
    """Undo `objects_to_dicts`, making copies of the original objects."""
    if isinstance(tree, _Fields):
        owner = copy.copy(tree.owner)
        for name, value in tree.items():
            object.__setattr__(owner, name, dicts_to_objects(value))  # it may be frozen
        return owner
    below = children(tree)
    return tree if below is None else rebuild(tree, map(dicts_to_objects, below.values()))
