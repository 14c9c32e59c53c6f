"""What an arbitrary Python object holds, without running any of its code."""

import functools
import sys
import types
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np


def members(node: Any) -> Iterator[tuple[str, Any]]:
    """Attributes, closures and the like, each with what to append to the object's path. Not items."""
    if isinstance(node, np.random.Generator):
        yield "", node.bit_generator
    elif isinstance(node, functools.partial):
        yield from ((".func", node.func), (".args", node.args), (".keywords", node.keywords))
    elif isinstance(node, types.FunctionType):
        yield from ((".__defaults__", node.__defaults__), (".__kwdefaults__", node.__kwdefaults__))
        for name, cell in zip(node.__code__.co_freevars, node.__closure__ or (), strict=True):
            with suppress(ValueError):  # not yet assigned
                yield f".<closure>.{name}", cell.cell_contents
    elif isinstance(node, type):
        package = node.__module__.partition(".")[0]
        if package not in sys.stdlib_module_names and package not in ("torch", "numpy", "torchvision"):
            yield from ((f".{name}", value) for name, value in list(vars(node).items()))
            yield from (("", base) for base in node.__bases__)
    elif type(node).__name__ in ("method", "builtin_function_or_method", "cython_function_or_method"):
        yield ".__self__", getattr(node, "__self__", None)  # such as self.draw = rng.random
    else:
        with suppress(AttributeError):
            for name, value in list(object.__getattribute__(node, "__dict__").items()):
                yield "" if name == "__wrapped__" else f".{name}", value
        for cls in type(node).__mro__:
            if "__slots__" in vars(cls):
                for name, member in vars(cls).items():
                    if isinstance(member, types.MemberDescriptorType):
                        with suppress(AttributeError):  # an empty slot
                            yield f".{name}", member.__get__(node)
        yield "", type(node)
