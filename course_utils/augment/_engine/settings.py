"""A pipeline in plain data, by which a replay can tell whether it is on the same one."""

import inspect
import re
from typing import Any

from torch import nn

from .external import Outside

# Each transform of a pipeline, at any depth, as a dict of its "name" and its "settings".
Settings = list[dict[str, Any]]
# A replay may differ in these settings, as when a mask is warped apart from its image.
_FREE_SETTINGS = {
    "antialias",
    "backend",
    "fill",
    "interpolation",
    "labels_getter",
    "merge_warps",
    "p",
    "swap",
}


def list_settings(parts: list[Any], prefix: str = "") -> Settings:
    entries: Settings = []
    for part in parts:
        name = prefix + type(part).__name__
        if hasattr(part, "_inner_parts"):
            entries.append({"name": name, "settings": _own_settings(part)})
            entries += list_settings(part._inner_parts(), f"{name}.")
        else:
            entries.append({"name": name, "settings": {"function": display_name(part)}})
    return entries


def display_name(part: nn.Module) -> str:
    """Return a function's name, or a module's with its settings, in words that every process agrees on."""
    inner = part.function if isinstance(part, Outside) else part
    if isinstance(inner, nn.Module) and type(inner).__module__.startswith("torch"):
        return re.sub(" at 0x[0-9a-fA-F]+", "", " ".join(repr(inner).split()))
    return getattr(inner, "__name__", type(inner).__name__)


def _own_settings(part: nn.Module) -> dict[str, str]:
    """Return the attributes that are arguments of a constructor. A subclass may keep others, that change."""
    constructors = [vars(kind).get("__init__") for kind in type(part).__mro__]
    arguments = {
        name for init in filter(inspect.isfunction, constructors) for name in init.__code__.co_varnames
    }
    compared = arguments - _FREE_SETTINGS
    return {
        name: repr(value)
        for name, value in vars(part).items()
        if name in compared and isinstance(value, int | float | str | tuple | None)
    }
