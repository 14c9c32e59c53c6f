"""What an arbitrary Python object holds, without running any of its code."""

import functools
import sys
import types
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

_FRAMEWORKS = ("torch", "numpy", "torchvision")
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
    package = cls.__module__.partition(".")[0]
    if package in sys.stdlib_module_names or package in _FRAMEWORKS:
        return
    for name, value in list(vars(cls).items()):
        yield f".{name}", value
    for base in cls.__bases__:
        yield "", base


def _instance_members(instance: Any) -> Iterator[tuple[str, Any]]:
    with suppress(AttributeError):  # it has no __dict__
        for name, value in list(object.__getattribute__(instance, "__dict__").items()):
            suffix = "" if name == "__wrapped__" else f".{name}"
            yield suffix, value
    for cls in type(instance).__mro__:
        if "__slots__" not in vars(cls):
            continue
        for name, member in vars(cls).items():
            if isinstance(member, types.MemberDescriptorType):
                with suppress(AttributeError):  # the slot is empty
                    yield f".{name}", member.__get__(instance)
    yield "", type(instance)
