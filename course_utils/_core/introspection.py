"""What an arbitrary Python object holds, without running any of its code."""

import dis
import functools
import inspect
import os
import sys
import sysconfig
import types
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

_FRAMEWORKS = ("torch", "numpy", "torchvision")
_LIBRARY_PREFIXES = (
    *{sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")},
    __file__.rpartition("_core")[0],  # the path of course_utils/
    "<frozen",
)
_BOUND_METHOD_TYPES = ("method", "builtin_function_or_method", "cython_function_or_method")


def members(node: Any) -> Iterator[tuple[str, Any]]:
    """Yield what an object refers to through attributes, closures and the like, but not a container's items.

    Each value comes with the text to append to the object's path, such as ".rng". The text is empty for a
    step that a user would not write, such as that from an instance to its class.
    """
    if isinstance(node, np.random.Generator):
        yield "", node.bit_generator
    elif isinstance(node, functools.partial):
        yield ".func", node.func
        yield ".args", node.args
        yield ".keywords", node.keywords
    elif isinstance(node, types.FunctionType):
        yield from _function_members(node)
    elif isinstance(node, type):
        yield from _class_members(node)
    elif type(node).__name__ in _BOUND_METHOD_TYPES:
        yield ".__self__", getattr(node, "__self__", None)  # such as the rng in self.draw = rng.random
    else:
        yield from _instance_members(node)


def _function_members(function: types.FunctionType) -> Iterator[tuple[str, Any]]:
    yield ".__defaults__", function.__defaults__
    yield ".__kwdefaults__", function.__kwdefaults__
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # the variable is not yet assigned
            yield f".<closure>.{name}", cell.cell_contents


def _class_members(cls: type) -> Iterator[tuple[str, Any]]:
    """Yield a class's attributes and bases, unless it belongs to the standard library or a framework."""
    if is_framework(cls.__module__):
        return
    for name, value in list(vars(cls).items()):
        yield f".{name}", value
    for base in cls.__bases__:
        yield "", base


def _attributes(instance: Any) -> dict[str, Any]:
    try:
        return dict(object.__getattribute__(instance, "__dict__"))
    except AttributeError:
        return {}


def _instance_members(instance: Any) -> Iterator[tuple[str, Any]]:
    for name, value in _attributes(instance).items():
        yield "" if name == "__wrapped__" else f".{name}", value
    for cls in type(instance).__mro__:
        if "__slots__" not in vars(cls):
            continue
        for name, member in vars(cls).items():
            if isinstance(member, types.MemberDescriptorType):
                with suppress(AttributeError):  # the slot is empty
                    yield f".{name}", member.__get__(instance)
    yield "", type(instance)


def named_by(function: types.FunctionType, is_holder: Callable[[Any], bool]) -> Iterator[tuple[str, Any]]:
    """Yield the globals that a function uses, and what it takes from a module or another holder by name.

    The attribute in `helpers.rng` is found if the code has both names.
    """
    names, variables = _names_in(function.__code__)
    found = [(name, function.__globals__[name]) for name in variables if name in function.__globals__]
    yield from found
    found += [(suffix.rpartition(".")[2], value) for suffix, value in _function_members(function)]
    found += [(name, sys.modules[name]) for name in names if name in sys.modules]  # for an import inside it
    searched = set()
    for path, holder in found:
        is_module = isinstance(holder, types.ModuleType)
        if id(holder) not in searched and (not is_library(holder) if is_module else is_holder(holder)):
            searched.add(id(holder))
            held = _attributes(holder)
            taken = [(f"{path}.{name}", held[name]) for name in names if name in held]
            found += taken
            yield from taken


@functools.lru_cache(maxsize=4096)
def _names_in(code: types.CodeType) -> tuple[list[str], list[str]]:
    """Return all the names in the code and in the functions nested in it, and those of global variables."""
    names = list(code.co_names)
    variables = [one.argval for one in dis.get_instructions(code) if one.opname.endswith("_GLOBAL")]
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            names += _names_in(constant)[0]
            variables += _names_in(constant)[1]
    return names, variables


def is_framework(module: str | None) -> bool:
    """Tell whether a module belongs to the standard library, torch, torchvision or NumPy."""
    package = str(module).partition(".")[0]
    return package in sys.stdlib_module_names or package in _FRAMEWORKS


def is_library(value: Any) -> bool:
    """Tell whether a module, a function, a class or an object's class is a library's, not the user's."""
    if not isinstance(value, types.ModuleType):
        definition = value if isinstance(value, type) or inspect.isroutine(value) else type(value)
        value = sys.modules.get(getattr(definition, "__module__", ""))
    elif value.__name__ in sys.builtin_module_names:
        return True
    return is_library_file(_attributes(value).get("__file__") or "")


@functools.cache
def is_library_file(file: str) -> bool:
    """Tell whether a source file belongs to an installed package or to Python itself."""
    # Packages may also be installed outside this environment's folders, as with `pip install --user`.
    in_packages_folder = any(f"{os.sep}{kind}-packages{os.sep}" in file for kind in ("site", "dist"))
    return in_packages_folder or file.startswith(_LIBRARY_PREFIXES)
